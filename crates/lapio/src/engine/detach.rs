//! Taking a socket off its loop, with whatever it has received.
//!
//! The socket leaves when its sends are out, the kernel has given back its receive, and the
//! operation is polled. Until then, dropping the operation is a plain close.

use super::cipher::Cipher;
use super::endpoint::{EndpointKind, Millis, Phase, closed};
use super::inbox::{Feed, Unreceived};
use super::{Begun, Engine, Ticket, duplicate};
use lapio_driver::proactor::{Handle, Outcome};
use lapio_driver::slots::Key;
use std::any::Any;
use std::io;
use std::task::{Poll, Waker};

/// An endpoint that belongs to no loop.
pub(crate) struct Parts {
    pub handle: Handle,
    pub unreceived: Unreceived,
    pub cipher: Option<Box<dyn Cipher>>,
    kind: EndpointKind,
    /// `None` for a socket that has never been on a loop.
    sending: Option<Sending>,
}

impl Parts {
    pub fn new(handle: Handle, kind: EndpointKind) -> Parts {
        Parts { handle, unreceived: Unreceived::default(), cipher: None, kind, sending: None }
    }
}

struct Sending {
    write_shut: bool,
    fin_sent: bool,
    sent_a_file: bool,
    coalesces: bool,
    max_queued_bytes: usize,
    send_timeout: Millis,
    linger: Millis,
}

/// Makes the operation's result, which comes as `Outcome::Other`. It runs inside the engine.
pub(crate) type Finish = fn(Parts) -> io::Result<Box<dyn Any + Send>>;

pub(super) struct Detaching {
    finish: Finish,
    pub waker: Option<Waker>,
}

impl Engine {
    /// Takes the endpoint from all its handles.
    pub fn detach(&mut self, key: Key, finish: Finish) -> Begun {
        let endpoint = &mut self.endpoints[key];
        match &endpoint.send_error {
            Some(error) => return Begun::failed(duplicate(error)),
            None if !endpoint.is_open() => return Begun::failed(closed()),
            None => endpoint.phase = Phase::Detaching(Box::new(Detaching { finish, waker: None })),
        }
        if let Feed::InFlight(request) = endpoint.inbox.feed {
            self.proactor.cancel(request);
        }
        self.add_endpoint_user(key);
        self.turn_receivers_away(key);
        Begun::Pending(Ticket::Detach(key))
    }

    /// Something that a detach may be waiting for has happened.
    pub(super) fn wake_detacher(&mut self, key: Key) {
        if let Phase::Detaching(detaching) = &mut self.endpoints[key].phase {
            self.woken.extend(detaching.waker.take().map(super::Sleeper::Other));
        }
    }

    pub(super) fn poll_detach(&mut self, key: Key, waker: &Waker) -> Poll<io::Result<Outcome>> {
        let endpoint = &mut self.endpoints[key];
        let is_busy = endpoint.outbox.is_some() || matches!(endpoint.inbox.feed, Feed::InFlight(_));
        let result = match &mut endpoint.phase {
            Phase::Detaching(detaching) if is_busy => {
                detaching.waker = Some(waker.clone());
                return Poll::Pending;
            }
            Phase::Detaching(detaching) => {
                let finish = detaching.finish;
                finish(self.take_apart(key)).map(Outcome::Other)
            }
            _ => Err(endpoint.send_error.as_ref().map_or_else(closed, duplicate)),
        };
        self.remove_endpoint_user(key);
        Poll::Ready(result)
    }

    pub(super) fn abandon_detach(&mut self, key: Key) {
        if matches!(self.endpoints[key].phase, Phase::Detaching(_)) {
            self.begin_closing(key, None);
        }
        self.remove_endpoint_user(key);
    }

    fn take_apart(&mut self, key: Key) -> Parts {
        let endpoint = &mut self.endpoints[key];
        endpoint.phase = Phase::Closed;
        let handle = endpoint.handle.take().expect("it was not closed");
        self.proactor.release(&handle, &[]);
        let sending = Some(Sending {
            write_shut: endpoint.write_shut,
            fin_sent: endpoint.fin_sent,
            sent_a_file: endpoint.sent_a_file,
            coalesces: endpoint.coalesces,
            max_queued_bytes: endpoint.max_queued_bytes,
            send_timeout: endpoint.send_timeout,
            linger: endpoint.linger,
        });
        let (unreceived, cipher) = (endpoint.inbox.pack(), endpoint.cipher.take());
        Parts { handle, unreceived, cipher, kind: endpoint.kind, sending }
    }

    /// Takes over `parts`, with one user.
    pub fn attach(&mut self, parts: Parts) -> Key {
        let key = self.add_endpoint(parts.handle, parts.kind);
        let endpoint = &mut self.endpoints[key];
        endpoint.inbox.unpack(parts.unreceived);
        endpoint.cipher = parts.cipher;
        if let Some(sending) = parts.sending {
            endpoint.write_shut = sending.write_shut;
            endpoint.fin_sent = sending.fin_sent;
            endpoint.sent_a_file = sending.sent_a_file;
            endpoint.coalesces = sending.coalesces;
            endpoint.max_queued_bytes = sending.max_queued_bytes;
            endpoint.send_timeout = sending.send_timeout;
            endpoint.linger = sending.linger;
        }
        key
    }
}

pub(super) fn detached() -> io::Error {
    io::Error::new(io::ErrorKind::NotConnected, "it has been detached from this loop")
}
