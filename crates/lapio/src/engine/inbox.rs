//! What has arrived on an endpoint, and the one request that brings more.
//!
//! The kernel delivers to the inbox, never to an operation, so dropping an operation loses nothing.

use super::datagram::take_one;
use super::detach::detached;
use super::endpoint::{EndpointKind, Phase};
use super::intake::Intake;
use super::{Alarm, Engine, Purpose, duplicate};
use lapio_driver::buf::{Buf, BufMut, join};
use lapio_driver::proactor::{Outcome, Request, Started};
use lapio_driver::reactor::ACCEPT_PAUSE;
use lapio_driver::slots::Key;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::mem;

/// What a receive asks for.
pub(crate) enum Want {
    /// Whatever has arrived: bytes, a connection or a datagram.
    Any,
    /// All the datagrams that one system call brought.
    Datagrams,
    /// As `Any`, but no more than this is returned, or taken from the kernel.
    AtMost(usize),
    Exact(usize),
    Until {
        delimiter: Buf,
        max: usize,
    },
    /// As much as fits. It is copied in only on return, so that it can still be put back.
    Into(BufMut),
    /// No bytes, once there may be some to take, from the inbox or from the kernel.
    Readable,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Feed {
    #[default]
    Idle,
    InFlight(Key),
    /// A listener is resting until descriptors are free again.
    Paused,
    /// The kernel has reported the end of the stream, or an error.
    Ended,
}

#[derive(Default)]
pub(super) struct Inbox {
    pub bytes: Buf,
    /// Connections or datagrams.
    #[expect(clippy::box_collection, reason = "keeps a stream's entry small")]
    items: Option<Box<VecDeque<io::Result<Outcome>>>>,
    /// What follows the bytes or the items, for good.
    pub error: Option<io::Error>,
    pub feed: Feed,
    pub intake: Intake,
    /// The peer has said through the cipher that nothing follows, whatever the socket does next.
    pub is_complete: bool,
    /// How many of `bytes` the first waiting receiver has searched for its delimiter.
    pub searched: usize,
    pub first_waiting: Option<Key>,
    pub last: Option<Key>,
    /// The serial of the latest receive to have returned something.
    pub returned: u64,
    /// It is in `stale_inboxes`.
    pub stale: bool,
}

/// What an inbox holds, on its way to another.
#[derive(Default)]
pub(crate) struct Unreceived {
    pub bytes: Buf,
    pub items: VecDeque<io::Result<Outcome>>,
    pub error: Option<io::Error>,
    ended: bool,
    is_complete: bool,
}

impl Inbox {
    /// Removes what `want` asks for, if it is there or never will be.
    #[inline]
    pub fn take(&mut self, want: &Want) -> Option<io::Result<Outcome>> {
        if let Some(items) = self.items.as_mut().filter(|items| !items.is_empty()) {
            return match want {
                Want::Datagrams => items.pop_front(),
                _ => take_one(items),
            };
        }
        let (count, have) = (self.share(want), self.bytes.len());
        if let (None, Want::Until { delimiter, max }) = (count, want)
            && have >= *max
        {
            let message = format!("no {delimiter:?} within {max} bytes");
            return Some(Err(io::Error::new(ErrorKind::InvalidData, message)));
        }
        Some(match (count, &self.error, want) {
            (Some(count), ..) => Ok(Outcome::Data(self.bytes.split_to(count))),
            (None, Some(error), _) => Err(duplicate(error)),
            _ if self.feed != Feed::Ended && !self.is_complete => return None,
            (None, None, Want::Any | Want::AtMost(_) | Want::Into(_) | Want::Readable) => {
                Ok(Outcome::Data(Buf::new()))
            }
            (None, None, _) if have == 0 => {
                Err(io::Error::new(ErrorKind::UnexpectedEof, "the stream has ended"))
            }
            (None, None, _) => {
                let message = format!("the stream ended early, with {have} bytes left to receive");
                Err(io::Error::new(ErrorKind::UnexpectedEof, message))
            }
        })
    }

    /// How many of the bytes are `want`'s, if they are enough for it.
    #[inline(always)]
    pub fn share(&mut self, want: &Want) -> Option<usize> {
        let have = self.bytes.len();
        match want {
            Want::Any | Want::Datagrams => (have > 0).then_some(have),
            Want::AtMost(len) => (have > 0).then_some(have.min(*len)),
            Want::Readable => (have > 0 || self.intake.seems_readable()).then_some(0),
            Want::Exact(len) => (have >= *len).then_some(*len),
            Want::Into(buffer) => (have > 0).then(|| have.min(buffer.capacity() - buffer.len())),
            Want::Until { delimiter, max } => self.search(delimiter, *max),
        }
    }

    /// Where the first `delimiter` within `max` bytes ends. No byte is searched again and again.
    #[inline]
    fn search(&mut self, delimiter: &[u8], max: usize) -> Option<usize> {
        let start = self.searched.saturating_sub(delimiter.len());
        self.searched = self.bytes.len().min(max);
        let bytes = &self.bytes[start..self.searched];
        let end = match delimiter {
            [only] => memchr::memchr(*only, bytes).map(|at| at + 1),
            // Setting up a search for a string costs more than finding the end of a line.
            [.., last] if delimiter.len() <= 4 => memchr::memchr_iter(*last, bytes)
                .map(|at| at + 1)
                .find(|&end| bytes[..end].ends_with(delimiter)),
            _ => memchr::memmem::find(bytes, delimiter).map(|at| at + delimiter.len()),
        };
        Some(start + end?)
    }

    /// Undoes a `take`.
    pub fn put_back(&mut self, result: io::Result<Outcome>, kind: EndpointKind) {
        match result {
            Ok(Outcome::Data(data)) => self.bytes = join(data, mem::take(&mut self.bytes)),
            // A stream's errors follow from its state, and will come again.
            _ if kind.is_stream() => {}
            // A socket that is closed or detached will give this error again too.
            Err(error) if error.kind() == ErrorKind::NotConnected => {}
            item => self.items.get_or_insert_default().push_front(item),
        }
    }

    /// Ends the input with `error`, after what has already arrived.
    pub fn fail(&mut self, error: io::Error) {
        self.error.get_or_insert(error);
    }

    /// Takes out all that has arrived, and fails later receives.
    pub fn pack(&mut self) -> Unreceived {
        Unreceived {
            bytes: mem::take(&mut self.bytes),
            items: std::iter::from_fn(|| take_one(self.items.as_mut()?)).collect(),
            error: self.error.replace(detached()),
            ended: mem::replace(&mut self.feed, Feed::Ended) == Feed::Ended,
            is_complete: self.is_complete,
        }
    }

    /// Fills a new inbox.
    pub fn unpack(&mut self, Unreceived { bytes, items, error, ended, is_complete }: Unreceived) {
        (self.bytes, self.error, self.is_complete) = (bytes, error, is_complete);
        self.items = (!items.is_empty()).then(|| Box::new(items));
        self.feed = if ended { Feed::Ended } else { Feed::Idle };
    }

    /// Drops what has arrived.
    pub fn discard(&mut self) {
        (self.bytes, self.items, self.searched) = (Buf::new(), None, 0);
    }
}

impl Engine {
    /// Gets more input at once, or starts the endpoint's one request for it.
    pub(super) fn feed(&mut self, key: Key) {
        let endpoint = &mut self.endpoints[key];
        endpoint.is_unused = false;
        debug_assert!(endpoint.inbox.feed == Feed::Idle, "an inbox has one request at a time");
        let handle = || endpoint.live_handle().clone();
        let request = match endpoint.kind {
            EndpointKind::Tcp | EndpointKind::Local | EndpointKind::Pipe => {
                let Some(request) = self.read_or_request(key) else { return };
                request
            }
            EndpointKind::Udp | EndpointKind::Datagram => {
                Request::RecvFrom { is_udp: endpoint.kind == EndpointKind::Udp, socket: handle() }
            }
            EndpointKind::Listener => Request::Accept { listener: handle() },
        };
        match self.proactor.start(request, || Purpose::Inbox(key)) {
            Started::InFlight(request) => self.endpoints[key].inbox.feed = Feed::InFlight(request),
            Started::Done(result) => {
                let is_datagram =
                    matches!(result, Ok(Outcome::Datagram(..) | Outcome::Datagrams(_)));
                self.direct_reads += u64::from(is_datagram);
                self.store(key, result);
            }
        }
    }

    #[inline]
    pub(super) fn on_received(&mut self, key: Key, result: io::Result<Outcome>, last: bool) {
        let Some(endpoint) = self.endpoints.get_mut(key).filter(|e| e.handle.is_some()) else {
            return;
        };
        endpoint.assert_consistent();
        // A reply is likely to follow.
        endpoint.live_handle().load_soon();
        if last {
            endpoint.inbox.feed = Feed::Idle;
        }
        let inbox = &mut endpoint.inbox;
        if let Ok(Outcome::Data(data)) = &result {
            inbox.intake.note_received(data.len());
        }
        let is_blank = inbox.bytes.is_empty() && inbox.error.is_none() && endpoint.cipher.is_none();
        match result {
            Ok(Outcome::Data(data)) if is_blank && !data.is_empty() => inbox.bytes = data,
            Ok(Outcome::Done) => inbox.intake.note_readable(),
            result => self.store(key, result),
        }
        match self.endpoints[key].phase {
            Phase::Open => self.announce(key),
            Phase::Detaching(_) => self.wake_detacher(key),
            Phase::Flushing | Phase::Lingering(_) => self.discard_input(key),
            Phase::Closed => {}
        }
    }

    #[inline]
    pub(super) fn store(&mut self, key: Key, result: io::Result<Outcome>) {
        match self.endpoints[key].cipher {
            None => self.store_plain(key, result),
            Some(_) => self.store_encrypted(key, result),
        }
    }

    pub(super) fn store_plain(&mut self, key: Key, result: io::Result<Outcome>) {
        let endpoint = &mut self.endpoints[key];
        let inbox = &mut endpoint.inbox;
        match result {
            Ok(Outcome::Data(data)) if data.is_empty() => {
                inbox.feed = Feed::Ended;
                if let Some(reset) = self.reset_behind_end(key) {
                    self.endpoints[key].inbox.fail(reset);
                }
            }
            // Nothing may follow an error.
            Ok(Outcome::Data(_)) if inbox.error.is_some() => {}
            Ok(Outcome::Data(data)) => inbox.bytes = join(mem::take(&mut inbox.bytes), data),
            // A detach cancelled the request.
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if endpoint.kind.is_stream() => {
                inbox.feed = Feed::Ended;
                inbox.fail(error);
            }
            Err(error) if endpoint.kind == EndpointKind::Listener && !is_hang_up(&error) => {
                self.pause_accepting(key, error);
            }
            item => inbox.items.get_or_insert_default().push_back(item),
        }
    }

    /// The kernel reports a reset once. If a send got that report, a receive sees a plain end.
    fn reset_behind_end(&mut self, key: Key) -> Option<io::Error> {
        let endpoint = &self.endpoints[key];
        // A send that is in flight may have got the report, and not yet said so.
        let may_be_hidden = endpoint.sent_a_file
            || (endpoint.kind == EndpointKind::Tcp && endpoint.outbox.is_some());
        let is_heard = matches!(endpoint.phase, Phase::Open | Phase::Detaching(_));
        match &endpoint.send_error {
            // A broken pipe is what a reset gives after the peer's FIN, so the end was real.
            Some(error) if error.kind() != ErrorKind::BrokenPipe => Some(duplicate(error)),
            _ if may_be_hidden && !endpoint.fin_sent && is_heard => {
                (!self.is_connected(key)).then(|| ErrorKind::ConnectionReset.into())
            }
            _ => None,
        }
    }

    /// Rests a listener, so that a lasting failure does not make an accept loop spin.
    fn pause_accepting(&mut self, key: Key, error: io::Error) {
        let inbox = &mut self.endpoints[key].inbox;
        inbox.feed = Feed::Paused;
        // A shortage passes, and the usual accept loop would end at its first error.
        if lapio_driver::os::is_exhaustion(&error) {
            self.warnings.push(format!("cannot accept a connection, and will try again: {error}"));
        } else {
            inbox.items.get_or_insert_default().push_back(Err(error));
        }
        self.set_alarm(ACCEPT_PAUSE, Alarm::ResumeAccepting(key));
    }

    pub(super) fn resume_accepting(&mut self, key: Key) {
        if let Some(listener) = self.endpoints.get_mut(key).filter(|listener| listener.is_open()) {
            listener.inbox.feed = Feed::Idle;
            self.serve(key);
        }
    }
}

/// Whether an accept failed because its client had given up, which says nothing of the next.
fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset)
}
