//! What is known about one key.

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use smallvec::SmallVec;

use super::Moment;
use super::folder::Folder;
use super::validator::Validator;
use crate::limits;
use crate::message::Piece;

/// The fields are in this order so that those which a hit reads lie together.
#[repr(C)]
pub struct Entry<T> {
    /// Until then it is fresh with no further check.
    pub(super) trusted: Cell<Moment>,
    pub(super) view: u64,
    /// It has been asked for since the cache last looked at it for room.
    pub(super) is_used: Cell<bool>,
    pub(super) is_in_table: Cell<bool>,
    pub(super) is_refreshing: Cell<bool>,
    pub(super) key: SmallVec<[u8; 48]>,
    /// `None` if nothing could show a change, so the entry is not kept. It is dropped before the
    /// file, since a watch that was the last hold on a deleted file would free its blocks on the loop.
    pub(super) validator: Option<Rc<Validator>>,
    pub kind: Kind<T>,
    pub(super) loaded: Instant,
    /// Roughly the memory that keeping it takes.
    pub(super) cost: usize,
}

pub enum Kind<T> {
    File(Content<T>),
    Folder(Folder<T>),
    /// A file that is to be run, and never sent. With its path, free of symlinks.
    Script(Arc<Path>),
    Missing,
}

pub struct Content<T> {
    pub body: Piece,
    pub notes: T,
}

/// What tells one state of a file from another.
#[derive(Clone, Copy)]
pub struct Version {
    pub hash: u64,
    /// Whether other bytes are sure to have another hash.
    pub is_exact: bool,
    pub modified: SystemTime,
    pub seen: SystemTime,
}

impl<T> Entry<T> {
    pub(super) fn new(
        view: u64,
        key: &[u8],
        kind: Kind<T>,
        cost_of_notes: usize,
        validator: Option<Rc<Validator>>,
        began: Moment,
    ) -> Rc<Self> {
        let mut entry = Entry {
            trusted: Cell::new(began),
            view,
            is_used: Cell::new(false),
            is_in_table: Cell::new(false),
            is_refreshing: Cell::new(false),
            key: SmallVec::from_slice(key),
            kind,
            validator,
            loaded: began.time,
            cost: size_of::<Self>() + limits::ENTRY_OVERHEAD_BYTES + key.len() + cost_of_notes,
        };
        entry.cost += entry.bytes().map_or(0, <[u8]>::len);
        entry.cost += entry.validator.as_ref().map_or(0, |validator| validator.cost());
        Rc::new(entry)
    }

    #[inline]
    pub fn content(&self) -> Option<&Content<T>> {
        match &self.kind {
            Kind::File(content) => Some(content),
            _ => None,
        }
    }

    /// The file's bytes, if they are held in memory.
    pub(super) fn bytes(&self) -> Option<&[u8]> {
        if let Piece::Bytes(bytes) = &self.content()?.body { Some(bytes) } else { None }
    }

    /// Moves the bytes from the read's buffer, which is larger and belongs to a pool, to their own.
    pub(super) fn shrink(&mut self) {
        if let Kind::File(Content { body: Piece::Bytes(bytes), .. }) = &mut self.kind {
            *bytes = bytes.to_vec().into();
        }
    }

    pub(super) fn holds_descriptor(&self) -> bool {
        self.content().is_some_and(|content| matches!(content.body, Piece::File(..)))
    }
}
