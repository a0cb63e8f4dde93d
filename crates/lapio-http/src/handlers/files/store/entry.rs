//! What is known about one key, and the evidence that it is still so.

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use lapio::fs::{self, Metadata};

use super::root;
use crate::handlers::files::conditions::Validators;
use crate::message::{Piece, SharedHeaders};

pub struct Entry {
    pub kind: Kind,
    /// `None` if nothing could show a change, so the entry serves one request only.
    pub(super) witness: Option<Rc<Witness>>,
    /// When the last look at the file itself began.
    pub(super) confirmed: Cell<Instant>,
    pub(super) refreshing: Cell<bool>,
    /// It has been asked for since the cache last looked at it for room.
    pub(super) used: Cell<bool>,
}

pub enum Kind {
    File(Box<Content>),
    /// With its path, free of symlinks.
    Folder(Arc<Path>),
    Missing,
}

pub struct Content {
    pub body: Piece,
    pub validators: Validators,
    /// Those of a response that has the whole file, as it is.
    pub headers: Rc<SharedHeaders>,
    /// The path that was opened, free of symlinks.
    pub(super) real: Arc<Path>,
}

/// A path whose metadata changes when the entry goes out of date: the file itself, or the folder in
/// which a missing one would appear. The missing files of a folder share one witness, and one `stat`.
pub struct Witness {
    /// As the operator and the client named it, so that a change to any part of it is seen.
    pub path: Arc<Path>,
    pub metadata: Metadata,
    /// The turn in which the last successful check began.
    pub turn: Cell<u64>,
}

impl Witness {
    pub async fn holds(&self) -> bool {
        let turn = lapio::runtime::turn();
        if self.turn.get() == turn {
            return true;
        }
        let current = fs::revalidate(&self.path, &self.metadata).await;
        let holds = current.is_ok_and(|current| current == self.metadata);
        if holds {
            self.turn.set(turn);
        }
        holds
    }
}

impl Entry {
    pub(super) fn new(kind: Kind, witness: Option<Rc<Witness>>, confirmed: Instant) -> Rc<Self> {
        Rc::new(Entry {
            kind,
            witness,
            confirmed: Cell::new(confirmed),
            refreshing: Cell::new(false),
            used: Cell::new(false),
        })
    }

    pub fn content(&self) -> Option<&Content> {
        match &self.kind {
            Kind::File(content) => Some(content),
            _ => None,
        }
    }

    pub(super) fn holds_descriptor(&self) -> bool {
        self.content().is_some_and(|content| matches!(content.body, Piece::File(..)))
    }

    /// Roughly the memory that caching this entry under a key of `key_len` bytes takes.
    pub(super) fn cost(&self, key_len: usize) -> usize {
        let content = self.content().map_or(0, |content| {
            let body = if self.holds_descriptor() { 0 } else { content.body.len() as usize };
            size_of::<Content>() + content.headers.cost() + body
        });
        let paths = self.witness.as_ref().map_or(0, |witness| 2 * witness.path.as_os_str().len());
        size_of::<Entry>() + size_of::<Witness>() + 128 + key_len + paths + content
    }

    /// Checks what `stat` cannot: that the file is still where it was allowed to be, and that its
    /// bytes were not changed through a mapping.
    pub(super) async fn reconfirm(&self, metadata: &Metadata) -> bool {
        let began = lapio::time::now();
        let (real, body) = match &self.kind {
            Kind::File(content) => (&content.real, Some(&content.body)),
            Kind::Folder(real) => (real, None),
            Kind::Missing => return true,
        };
        let Ok(file) = root::open_exactly(real).await else { return false };
        if file.opened_metadata() != metadata {
            return false;
        }
        if let Some(Piece::Bytes(held)) = body
            && !file.read_at(0, held.len()).await.is_ok_and(|read| read[..] == held[..])
        {
            return false;
        }
        self.confirmed.set(began);
        true
    }
}
