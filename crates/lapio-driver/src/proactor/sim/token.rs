//! What a virtual [`Handle`] holds in place of a descriptor.

use super::world::World;
use crate::mailbox::Mailbox;
use crate::proactor::Handle;
use crate::slots::Key;
use std::sync::Arc;
use std::{fmt, io};

#[derive(Clone, Copy, Debug)]
pub(super) enum Object {
    Socket(Key),
    File(Key),
}

/// A handle may be dropped on any thread, and while the world is borrowed. So dropping only leaves
/// word, which the world reads before it does anything else.
pub(crate) struct Token {
    object: Object,
    dropped: Arc<Mailbox<Object>>,
}

impl Drop for Token {
    fn drop(&mut self) {
        let _ = self.dropped.post(self.object);
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.object.fmt(f)
    }
}

impl World {
    pub fn token(&self, object: Object) -> Token {
        Token { object, dropped: self.dropped.clone() }
    }

    /// Closes the sockets and files whose last handle has gone.
    pub fn close_dropped(&mut self) {
        let mut dropped = Vec::new();
        self.dropped.collect(&mut dropped);
        for object in dropped {
            match object {
                Object::Socket(socket) => self.close_socket(socket),
                Object::File(file) => self.close_file(file),
            }
        }
    }

    pub fn socket_of(&self, handle: &Handle) -> io::Result<Key> {
        match self.object_of(handle) {
            Some(Object::Socket(socket)) if self.sockets.get(socket).is_some() => Ok(socket),
            _ => Err(foreign()),
        }
    }

    pub fn file_of(&self, handle: &Handle) -> io::Result<Key> {
        match self.object_of(handle) {
            Some(Object::File(file)) if self.files.get(file).is_some() => Ok(file),
            _ => Err(foreign()),
        }
    }

    fn object_of(&self, handle: &Handle) -> Option<Object> {
        let token =
            handle.token::<Token>().filter(|token| Arc::ptr_eq(&token.dropped, &self.dropped));
        token.map(|token| token.object)
    }
}

fn foreign() -> io::Error {
    let message = "the simulator cannot use a socket, a pipe or a file that it did not make: \
                   open it through lapio, inside the simulation";
    io::Error::new(io::ErrorKind::Unsupported, message)
}
