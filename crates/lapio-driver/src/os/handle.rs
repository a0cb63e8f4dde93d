//! A counted reference to an open socket or file.

use super::{Metadata, OpenFlags};
use crate::os::{self, Descriptor};
use crate::threads::{self, Lane};
use std::io;
use std::sync::{Arc, RwLock};

/// An open socket, pipe or file. It closes when the last clone is dropped, and every request in
/// flight holds a clone, so a descriptor's number is never reused under one.
#[derive(Clone, Debug)]
pub struct Handle(Arc<Open>);

#[derive(Debug)]
struct Open {
    /// `None` while closing, and for what the simulator made.
    descriptor: Option<Descriptor>,
    kind: HandleKind,
    file: Option<Box<FileTraits>>,
    #[cfg(target_os = "linux")]
    is_corked: std::sync::atomic::AtomicBool,
    /// What the simulator keeps in place of a descriptor.
    #[cfg(feature = "sim")]
    token: Option<std::panic::AssertUnwindSafe<Box<dyn std::any::Any + Send + Sync>>>,
}

impl Open {
    fn new(descriptor: Option<Descriptor>, kind: HandleKind, file: Option<FileTraits>) -> Open {
        Open {
            descriptor,
            kind,
            file: file.map(Box::new),
            #[cfg(target_os = "linux")]
            is_corked: false.into(),
            #[cfg(feature = "sim")]
            token: None,
        }
    }
}

/// How a handle's bytes move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandleKind {
    /// A non-blocking socket.
    Socket,
    /// Any other non-blocking stream.
    Pipe,
    /// A stream that must stay blocking because other processes share it. Threads serve it.
    Blocking,
    /// A file, read and written by position.
    File,
}

impl HandleKind {
    /// Whether such a stream can say that it is readable, and then be read without waiting.
    #[inline]
    pub fn reports_readiness(self) -> bool {
        self == HandleKind::Socket || (cfg!(unix) && self == HandleKind::Pipe)
    }
}

/// What kind of file system a file is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Volume {
    /// No disk at all.
    Memory,
    /// A local disk.
    Disk,
    /// A local union of others, which hides their page cache.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has one"))]
    Overlay,
    /// Network, FUSE or unknown: any call may wait.
    Remote,
}

/// What was learnt of a file when it was opened, which decides what may be done inline.
#[derive(Debug)]
pub(crate) struct FileTraits {
    pub metadata: Metadata,
    pub flags: OpenFlags,
    pub volume: Volume,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux tells"))]
    pub cache: os::CacheKnowledge,
    /// Some systems can only allocate by setting the length, which must not undo a write made
    /// meanwhile. An allocation has this to itself, and what else can grow the file shares it.
    pub length: RwLock<()>,
}

impl FileTraits {
    /// Closing a written file may start its write-back, and closing a remote one is a round trip.
    /// The last close of a deleted one frees all its blocks.
    pub fn closes_at_once(&self, descriptor: &Descriptor) -> bool {
        let has_no_work = self.volume == Volume::Memory
            || (self.volume != Volume::Remote && !self.flags.writes());
        has_no_work && !os::is_deleted(descriptor)
    }
}

impl Handle {
    pub(crate) fn new(descriptor: impl Into<Descriptor>, kind: HandleKind) -> Handle {
        Handle(Arc::new(Open::new(Some(descriptor.into()), kind, None)))
    }

    pub(crate) fn for_file(descriptor: impl Into<Descriptor>, traits: FileTraits) -> Handle {
        Handle(Arc::new(Open::new(Some(descriptor.into()), HandleKind::File, Some(traits))))
    }

    /// How its bytes move.
    #[inline]
    pub fn kind(&self) -> HandleKind {
        self.0.kind
    }

    /// Hints that it is about to be used.
    #[inline]
    pub fn load_soon(&self) {
        os::load_soon(&self.0.kind);
    }

    /// A file's metadata, as it was at the open.
    pub fn opened_metadata(&self) -> &Metadata {
        &self.traits().metadata
    }

    /// How a file was opened.
    pub fn open_flags(&self) -> &OpenFlags {
        &self.traits().flags
    }

    #[inline]
    pub(crate) fn traits(&self) -> &FileTraits {
        self.0.file.as_ref().expect("the handle is a file's")
    }

    #[inline]
    pub(crate) fn descriptor(&self) -> &Descriptor {
        self.0.descriptor.as_ref().expect("a simulated socket or file has no descriptor")
    }

    /// Whether a long `sendfile` is holding back this socket's part-filled packets.
    #[cfg(target_os = "linux")]
    pub(crate) fn is_corked(&self) -> &std::sync::atomic::AtomicBool {
        &self.0.is_corked
    }

    /// Whether it has a clone.
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// The descriptor of a handle that has no clone.
    pub(crate) fn into_descriptor(self) -> io::Result<Descriptor> {
        if self.0.descriptor.is_none() {
            let message = "a simulated socket or pipe has no descriptor to give to `std`";
            return Err(io::Error::new(io::ErrorKind::Unsupported, message));
        }
        let descriptor = Arc::into_inner(self.0).and_then(|mut open| open.descriptor.take());
        descriptor.ok_or_else(|| io::Error::other("the socket is simulated, or still in use"))
    }

    /// Closes it on this thread and reports the result, unless a request still holds it.
    pub(crate) fn close(self) -> io::Result<()> {
        Arc::into_inner(self.0)
            .and_then(|mut open| open.descriptor.take())
            .map_or(Ok(()), os::close)
    }
}

#[cfg(feature = "sim")]
impl Handle {
    pub(crate) fn simulated(
        token: impl Send + Sync + 'static,
        kind: HandleKind,
        file: Option<FileTraits>,
    ) -> Handle {
        let mut open = Open::new(None, kind, file);
        open.token = Some(std::panic::AssertUnwindSafe(Box::new(token)));
        Handle(Arc::new(open))
    }

    pub(crate) fn token<T: 'static>(&self) -> Option<&T> {
        self.0.token.as_ref()?.0.downcast_ref()
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        if let Some(file) = &self.file
            && let Some(descriptor) = self.descriptor.take_if(|open| !file.closes_at_once(open))
        {
            threads::run_detached(Lane::Names(file.metadata.device), || drop(descriptor));
        }
    }
}
