//! The state of one stream, listener or datagram socket.
//!
//! | Phase | Entered when | Input | Output |
//! |---|---|---|---|
//! | `Open` | it is made | goes to the inbox | is queued |
//! | `Flushing` | it is closed, or its last user goes | is discarded | what was queued, then FIN |
//! | `Lingering` | the FIN is sent | is discarded | waits in the kernel to be acknowledged |
//! | `Detaching` | it is to leave the loop | is kept, to go with it | what was queued |
//! | `Closed` | that is done, or it fails | | |
//!
//! The entry itself stays until it is closed and has no users.

use super::cipher::Cipher;
use super::inbox::{Feed, Inbox};
use super::outbox::Outbox;
use super::{Engine, limits};
use lapio_driver::proactor::{Handle, Outcome, Request};
use lapio_driver::slots::Key;
use std::io;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EndpointKind {
    /// A stream whose sent bytes can still be lost until the peer acknowledges them.
    Tcp,
    /// A Unix stream.
    Local,
    /// A stream that runs one way.
    Pipe,
    Listener,
    Udp,
    /// A Unix datagram socket.
    Datagram,
}

impl EndpointKind {
    pub(super) fn is_stream(self) -> bool {
        matches!(self, Self::Tcp | Self::Local | Self::Pipe)
    }

    /// Whether it is a stream that runs both ways.
    pub(super) fn is_connection(self) -> bool {
        matches!(self, Self::Tcp | Self::Local)
    }
}

pub(super) enum Phase {
    Open,
    Flushing,
    Lingering(super::closing::Linger),
    Detaching(Box<super::detach::Detaching>),
    Closed,
}

/// A span in whole milliseconds, rounded up, of at most 49 days. Every connection holds two.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Millis(u32);

impl Millis {
    pub const FOREVER: Millis = Millis(u32::MAX);

    pub fn duration(self) -> Duration {
        Duration::from_millis(self.0.into())
    }
}

impl From<Duration> for Millis {
    #[inline]
    fn from(span: Duration) -> Millis {
        let whole = span.as_secs().saturating_mul(1000);
        let millis = whole.saturating_add(span.subsec_nanos().div_ceil(1_000_000).into());
        Millis(millis.try_into().unwrap_or(u32::MAX))
    }
}

pub(super) struct Endpoint {
    /// `None` once `Closed`.
    pub handle: Option<Handle>,
    pub kind: EndpointKind,
    pub phase: Phase,
    /// The user's handles, and receives that have not returned.
    pub users: u32,
    pub inbox: Inbox,
    /// `None` whenever nothing is queued, so that an idle stream is small.
    pub outbox: Option<Box<Outbox>>,
    pub cipher: Option<Box<dyn Cipher>>,
    pub send_error: Option<io::Error>,
    /// A shutdown has been called for, and so nothing more may be sent.
    pub write_shut: bool,
    pub fin_sent: bool,
    /// `sendfile` and `splice` can swallow a reset, so an end of stream needs checking.
    pub sent_a_file: bool,
    /// A task's small sends are held until it waits.
    pub coalesces: bool,
    /// It was made by a connect, and nothing has been sent or received since.
    pub is_unused: bool,
    pub max_queued_bytes: usize,
    pub send_timeout: Millis,
    pub linger: Millis,
    /// Its share of a server's limit, once the task that had it has ended.
    pub place: Option<super::Place>,
}

impl Endpoint {
    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    /// What holds whenever the engine is not in the middle of a step. Only debug builds check.
    #[inline]
    pub fn assert_consistent(&self) {
        let (inbox, is_closed) = (&self.inbox, matches!(self.phase, Phase::Closed));
        debug_assert_eq!(self.handle.is_none(), is_closed, "only closing gives up the handle");
        debug_assert!(!is_closed || (self.outbox.is_none() && inbox.feed == Feed::Ended));
        debug_assert!(self.fin_sent || !matches!(self.phase, Phase::Lingering(_)));
        debug_assert!(inbox.first_waiting.is_none() || inbox.last.is_some());
        debug_assert!(inbox.last.is_none() || self.users > 0, "a receive is a user");
        debug_assert!(inbox.searched <= inbox.bytes.len());
        if let Some(outbox) = self.outbox.as_ref().filter(|_| self.kind.is_stream()) {
            debug_assert!(outbox.is_held != outbox.request.is_some(), "nothing would move it");
            debug_assert!(!self.is_unused);
        }
    }

    /// The handle of an endpoint that has work in progress.
    #[inline]
    pub fn live_handle(&self) -> &Handle {
        self.handle.as_ref().expect("closing ends all work")
    }
}

pub(super) fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::NotConnected, "it has been closed")
}

impl Engine {
    /// Takes over `handle`, with one user.
    pub fn add_endpoint(&mut self, handle: Handle, kind: EndpointKind) -> Key {
        self.endpoints.insert(Endpoint {
            handle: Some(handle),
            kind,
            phase: Phase::Open,
            users: 1,
            inbox: Inbox::default(),
            outbox: None,
            cipher: None,
            send_error: None,
            write_shut: false,
            fin_sent: false,
            sent_a_file: false,
            coalesces: false,
            is_unused: false,
            max_queued_bytes: limits::QUEUED_BYTES,
            send_timeout: Millis::FOREVER,
            linger: limits::LINGER.into(),
            place: None,
        })
    }

    #[inline]
    pub fn add_endpoint_user(&mut self, key: Key) {
        let users = &mut self.endpoints[key].users;
        *users = users.checked_add(1).expect("fewer than 2³² handles");
    }

    #[inline]
    pub fn remove_endpoint_user(&mut self, key: Key) {
        let endpoint = &mut self.endpoints[key];
        endpoint.assert_consistent();
        endpoint.users -= 1;
        match endpoint.phase {
            _ if endpoint.users > 0 => {}
            Phase::Open => self.begin_closing(key, None),
            Phase::Closed => drop(self.endpoints.remove(key)),
            Phase::Flushing | Phase::Lingering(_) | Phase::Detaching(_) => {}
        }
    }

    pub fn endpoint_handle(&self, key: Key) -> io::Result<Handle> {
        self.endpoints[key].handle.clone().ok_or_else(closed)
    }

    /// Runs a request that never waits on the endpoint's socket.
    pub fn call_on(
        &mut self,
        key: Key,
        request: impl FnOnce(Handle) -> Request,
    ) -> io::Result<Outcome> {
        let handle = self.endpoint_handle(key)?;
        self.proactor.call(request(handle))
    }

    /// A TCP socket has no peer once it has been reset.
    pub(super) fn is_connected(&mut self, key: Key) -> bool {
        self.call_on(key, |socket| Request::PeerAddress { socket }).is_ok()
    }

    pub fn note_connected(&mut self, key: Key) {
        self.endpoints[key].is_unused = true;
    }

    pub fn set_max_queued_bytes(&mut self, key: Key, most: usize) {
        self.endpoints[key].max_queued_bytes = most;
    }

    pub fn set_send_timeout(&mut self, key: Key, timeout: Option<Duration>) {
        self.endpoints[key].send_timeout = timeout.map_or(Millis::FOREVER, Millis::from);
        self.watch_progress(key);
    }

    pub fn set_linger(&mut self, key: Key, linger: Duration) {
        self.endpoints[key].linger = linger.into();
        self.watch_progress(key);
    }
}
