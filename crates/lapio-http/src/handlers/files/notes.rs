//! What the handler keeps with each cached file, so that a request only has to pick from it.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use super::Site;
use super::conditions::Validators;
use crate::cache::{Absence, Version};
use crate::message::{Headers, SharedHeaders};

pub struct Notes {
    pub plain: Heads,
    pub validators: Validators,
    /// The siblings that are known to be missing, one bit for each encoding, and the evidence.
    pub missing_siblings: Cell<u8>,
    pub absence: RefCell<Option<Absence>>,
    /// Made when the file is first considered as another's sibling.
    pub as_sibling: OnceCell<Box<Sibling>>,
}

pub struct Sibling {
    pub heads: Heads,
    /// The length of the original, as far as the format records it.
    pub stated_len: Option<u32>,
}

/// The headers of one representation.
pub struct Heads {
    pub whole: Rc<SharedHeaders>,
    not_modified: OnceCell<Rc<SharedHeaders>>,
}

impl Notes {
    /// With the memory that they may come to take.
    pub fn new(site: &Site, key: &[u8], version: Version) -> (Self, usize) {
        let Version { hash, is_exact, modified, seen } = version;
        let validators = Validators::new(hash, is_exact, modified, seen);
        let plain = Heads::new(site.file_headers(key, &validators, None));
        let cost = 2 * plain.whole.cost();
        let (missing_siblings, absence, as_sibling) = Default::default();
        (Notes { plain, validators, missing_siblings, absence, as_sibling }, cost)
    }
}

impl Heads {
    pub fn new(whole: Rc<SharedHeaders>) -> Self {
        Heads { whole, not_modified: OnceCell::new() }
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
