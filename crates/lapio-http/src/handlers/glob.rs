//! Paths by their form, such as `*.php`, where a prefix will not do.

use std::cmp::Ordering;
use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, io};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::rules::folded;
use crate::error::invalid;

/// It stands for the paths that it matches in any letter case, and for all below them. Longer ones sort later.
#[derive(Clone, Debug)]
pub struct Glob {
    text: String,
    matcher: Arc<GlobSet>,
}

impl FromStr for Glob {
    type Err = io::Error;

    fn from_str(typed: &str) -> io::Result<Self> {
        let text = String::from_utf8_lossy(&folded(typed.trim().as_bytes())).into_owned();
        let is_regex = text.contains(['\\', '^', '$', '(', '|', '+']) || text.contains(".*/");
        if !text.starts_with(['/', '*']) || text.ends_with('/') || is_regex {
            return Err(invalid(format!(
                "{typed:?} is not a path such as /docs, or a glob such as *.php"
            )));
        }
        let mut set = GlobSetBuilder::new();
        for pattern in [&text, &format!("{text}/*")] {
            set.add(GlobBuilder::new(pattern).build().map_err(invalid)?);
        }
        Ok(Glob { matcher: set.build().map_err(invalid)?.into(), text })
    }
}

impl Glob {
    /// Whether a name of a rule is meant as one. `/docs/*` is a prefix.
    pub fn is_one(typed: &str) -> bool {
        typed.trim().trim_end_matches("/*").contains('*')
    }

    /// `key` is [`folded`].
    pub fn matches(&self, key: &[u8]) -> bool {
        self.matcher.is_match(&*String::from_utf8_lossy(key))
    }

    /// Whether it matches all that `other` does, as `*.php` does for `/uploads/*.php`.
    pub fn covers(&self, other: &Glob) -> bool {
        self.matcher.is_match(&other.text)
    }

    /// Whether it matches a file with this name in some folder, and not the folder too.
    pub fn picks(&self, name: &str) -> bool {
        let last = self.text.rsplit('/').next().unwrap_or_default();
        let last = GlobBuilder::new(last).case_insensitive(true).build();
        last.is_ok_and(|last| last.compile_matcher().is_match(name))
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl Ord for Glob {
    fn cmp(&self, other: &Glob) -> Ordering {
        (self.text.len(), &self.text).cmp(&(other.text.len(), &other.text))
    }
}

impl PartialOrd for Glob {
    fn partial_cmp(&self, other: &Glob) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Glob {
    fn eq(&self, other: &Glob) -> bool {
        self.text == other.text
    }
}

impl Eq for Glob {}
