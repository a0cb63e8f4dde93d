//! What the handler keeps with each cached file, so that a request only has to pick from it.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::conditions::Validators;
use super::{Site, charset, content_type};
use crate::cache::{Absence, Annotate, Version};
use crate::handlers::headers;
use crate::message::{Headers, SharedHeaders};

pub struct Notes {
    pub plain: Heads,
    pub validators: Validators,
    /// The siblings that are known to be missing, one bit for each encoding, and what shows that.
    pub missing_siblings: Cell<u8>,
    pub absence: RefCell<Option<Absence>>,
    /// Made when the file is first found to be another's sibling.
    pub as_sibling: RefCell<Option<Rc<Sibling>>>,
    /// Whether it is text that is not to be labelled UTF-8.
    pub has_own_charset: bool,
}

pub struct Sibling {
    /// The version of the original that it unpacks to.
    pub original: u64,
    pub heads: Heads,
}

/// The headers of one representation.
pub struct Heads {
    pub whole: Rc<SharedHeaders>,
    not_modified: OnceCell<Rc<SharedHeaders>>,
}

impl Annotate<Notes> for Arc<Site> {
    fn needs_start(&self, key: &[u8]) -> bool {
        self.settings.charset.as_deref().is_some_and(|name| charset::is_utf8(name.as_bytes()))
            && content_type::of(key).starts_with("text/")
    }

    fn annotate(&self, key: &[u8], version: Version, start: &[u8]) -> (Notes, usize) {
        let Version { hash, is_exact, modified, seen } = version;
        let (validators, essence) =
            (Validators::new(hash, is_exact, modified, seen), content_type::of(key));
        let has_own_charset = essence.starts_with("text/")
            && self.needs_start(key)
            && charset::is_other_than_utf8(essence, start);
        let plain = Heads::new(self, key, (essence, has_own_charset), &validators, None);
        let cost = 2 * plain.whole.cost();
        let (missing_siblings, absence, as_sibling) = Default::default();
        (Notes { plain, validators, missing_siblings, absence, as_sibling, has_own_charset }, cost)
    }
}

impl Heads {
    /// For the file `key`, or for its sibling in `encoding`.
    pub fn new(
        site: &Site,
        key: &[u8],
        (essence, has_own_charset): (&str, bool),
        validators: &Validators,
        encoding: Option<&str>,
    ) -> Self {
        let (settings, mut all) = (&site.settings, Headers::new());
        all.push_checked(b"ETag", validators.etag());
        all.append_formatted("Last-Modified", httpdate::HttpDate::from(validators.modified));
        for (name, value) in headers::matching(&settings.headers, Some(key)) {
            all.append(name, value);
        }
        // Also where there is no sibling: that spares looking for one, and one may yet appear.
        if settings.precompressed {
            all.push_checked(b"Vary", b"Accept-Encoding");
        }
        all.push_checked(b"Accept-Ranges", b"bytes");
        if all.get("content-type").is_none() {
            match &settings.charset {
                Some(charset) if essence.starts_with("text/") && !has_own_charset => {
                    all.append_formatted(
                        "Content-Type",
                        format_args!("{essence}; charset={charset}"),
                    );
                }
                _ => all.push_checked(b"Content-Type", essence.as_bytes()),
            }
        }
        if let Some(own) = content_type::own_encoding(key) {
            all.insert("Content-Encoding", own);
        }
        encoding.inspect(|encoding| all.append("Content-Encoding", encoding));
        Heads { whole: SharedHeaders::new(&all), not_modified: OnceCell::new() }
    }

    pub fn not_modified(&self) -> &Rc<SharedHeaders> {
        self.not_modified.get_or_init(|| {
            let content = ["Accept-Ranges", "Content-Encoding", "Content-Type"].map(str::as_bytes);
            let mut headers = Headers::from(self.whole.clone());
            headers.retain(|name, _| !content.iter().any(|it| name.eq_ignore_ascii_case(it)));
            SharedHeaders::new(&headers)
        })
    }
}
