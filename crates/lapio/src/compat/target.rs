//! What an `Io` reads and writes, as calls on its home engine.

use crate::engine::{Begun, Engine, Want};
use crate::fs::File;
use crate::{Buf, BufMut};
use lapio_driver::slots::Key;
use std::io::IoSlice;

/// How much of a file one read fetches.
const FILE_CHUNK: usize = 64 << 10;

/// The `Io` counts as one of the users of what the key names.
#[derive(Clone, Copy)]
pub(super) enum Target {
    Socket(Key),
    Pipe(Key),
    File { key: Key, position: u64 },
}

impl Target {
    /// A file's reads and writes share a position, so each must wait for the other.
    #[inline]
    pub fn is_file(self) -> bool {
        matches!(self, Target::File { .. })
    }

    /// Notes that the caller has read or written `count` bytes.
    #[inline]
    pub fn advance(&mut self, count: usize) {
        if let Target::File { position, .. } = self {
            *position += count as u64;
        }
    }

    #[inline]
    pub fn receive(self, engine: &mut Engine) -> Begun {
        match self {
            Target::Socket(key) | Target::Pipe(key) => engine.receive(key, Want::Any),
            Target::File { key, position } => {
                let buffer = BufMut::with_capacity(FILE_CHUNK);
                File::begin_read(engine, key, position, FILE_CHUNK, buffer)
                    .unwrap_or_else(Begun::failed)
            }
        }
    }

    /// Hands the kernel what it takes of `pieces` without waiting.
    #[inline]
    pub fn try_send(self, engine: &mut Engine, pieces: &[IoSlice<'_>]) -> usize {
        match self {
            Target::Socket(key) | Target::Pipe(key) => engine.try_send(key, pieces),
            Target::File { .. } => 0,
        }
    }

    pub fn send(self, engine: &mut Engine, data: Buf) -> Begun {
        match self {
            Target::Socket(key) | Target::Pipe(key) => engine.send(key, data),
            Target::File { key, position } => {
                match engine.file_handle(key).is_ok_and(|file| file.open_flags().append) {
                    true => File::begin_append(engine, key, &mut { data }),
                    false => File::begin_write(engine, key, position, data),
                }
            }
        }
    }

    /// Tells the other end that nothing more will come.
    pub fn end_output(self, engine: &mut Engine) -> Begun {
        match self {
            Target::Socket(key) => engine.shutdown_write(key),
            Target::Pipe(key) => engine.close(key),
            Target::File { .. } => Begun::OK,
        }
    }

    /// Gives up the `Io`'s share, and gives a stream back what was `unread`.
    pub fn release(self, engine: &mut Engine, unread: Buf) {
        match self {
            Target::Socket(key) | Target::Pipe(key) => {
                if !unread.is_empty() {
                    engine.unread(key, unread);
                }
                engine.remove_endpoint_user(key);
            }
            Target::File { key, .. } => engine.remove_file_user(key),
        }
    }
}
