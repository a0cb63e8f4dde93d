//! Which messages an output takes.

use super::record::Peer;
use super::syslog::{DEFAULT_PRIORITY, FACILITIES, Message};
use glob::{MatchOptions, Pattern};
use std::str::FromStr;

/// A facility's code, to take or, after `!`, to leave out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Facility {
    code: usize,
    excludes: bool,
}

/// A glob, likewise.
#[derive(Clone, Debug, PartialEq)]
pub struct Name {
    pattern: Pattern,
    excludes: bool,
}

fn without_mark(text: &str) -> (bool, &str) {
    text.trim().strip_prefix('!').map_or((false, text.trim()), |rest| (true, rest.trim_start()))
}

impl FromStr for Facility {
    type Err = String;

    fn from_str(text: &str) -> Result<Facility, String> {
        let (excludes, name) = without_mark(text);
        let code = FACILITIES.iter().position(|known| known.eq_ignore_ascii_case(name));
        let code = code.or(name.parse().ok().filter(|&code| code < FACILITIES.len()));
        let code = code.ok_or_else(|| format!("expected one of {}", FACILITIES.join(", ")))?;
        Ok(Facility { code, excludes })
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Name, String> {
        let (excludes, glob) = without_mark(text);
        if glob.is_empty() || glob.contains(',') {
            return Err(r#"expected one name or glob (for several, write ["web*", "db1"])"#.into());
        }
        Ok(Name { pattern: Pattern::new(glob).map_err(|error| error.to_string())?, excludes })
    }
}

#[derive(Clone)]
pub struct Filter {
    /// The code of the mildest severity that is taken.
    mildest: u8,
    /// A bit for each facility that is.
    facilities: u32,
    hosts: Vec<Name>,
    apps: Vec<Name>,
}

impl Filter {
    pub fn new(
        mildest: Option<u8>,
        facilities: &[Facility],
        hosts: &[Name],
        apps: &[Name],
    ) -> Filter {
        let is_taken =
            |code: &usize| passes(facilities.iter().map(|it| (it.excludes, it.code == *code)));
        Filter {
            mildest: mildest.unwrap_or(u8::MAX),
            facilities: (0..FACILITIES.len()).filter(is_taken).map(|code| 1 << code).sum(),
            hosts: hosts.into(),
            apps: apps.into(),
        }
    }

    #[inline]
    pub fn admits(&self, message: &Message<'_>, peer: &Peer) -> bool {
        let named = |names: &[Name], name: &str| {
            let options = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
            passes(names.iter().map(|it| (it.excludes, it.pattern.matches_with(name, options))))
        };
        message.level().is_none_or(|level| level <= self.mildest)
            && self.facilities & 1 << (message.priority.unwrap_or(DEFAULT_PRIORITY) / 8) != 0
            && named(&self.hosts, message.host.unwrap_or(peer.ip()))
            && named(&self.apps, message.app.unwrap_or_default())
    }
}

/// Each rule says whether it excludes, and whether it matches. With none that includes, all is taken.
fn passes(rules: impl Iterator<Item = (bool, bool)>) -> bool {
    let mut is_included = None;
    for (excludes, matches) in rules {
        match excludes {
            true if matches => return false,
            true => {}
            false => *is_included.get_or_insert(false) |= matches,
        }
    }
    is_included.unwrap_or(true)
}
