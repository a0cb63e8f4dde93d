//! The contract that every backend keeps. No backend's quirk leaks above it.

use super::{Handle, Outcome, Request};
use crate::buf::BufMut;
use crate::parker::Parker;
use crate::slots::Key;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};

/// A backend starts requests, cancels them and reports completions. Order, queues and what
/// dropping means are kept above it, once for all backends.
///
/// - Every started request gets exactly one last completion, and its buffer and handle are kept
///   until then. If the backend is dropped first, what the kernel may still touch is leaked.
/// - A stream has at most one `Recv` and one `Send` or `SendFile` in flight.
/// - A full queue, a signal or a missing kernel feature is never a request's error.
/// - No method but `wait` waits for a peer or a disk.
pub(super) trait Backend {
    /// Finishes `request` if that takes bounded work and no waiting. It may make progress and still
    /// return `None`. Requests that never wait always finish here.
    fn attempt(&mut self, request: &mut Request) -> Option<io::Result<Outcome>>;

    /// Writes to a stream without waiting, or fails with `WouldBlock`.
    fn try_send(
        &mut self,
        stream: &Handle,
        pieces: &[IoSlice<'_>],
        more: bool,
    ) -> io::Result<usize>;

    /// Makes each offer as `try_send` would, and appends its result. No two are to one socket.
    fn try_send_each(&mut self, offers: &[Offer<'_>], results: &mut Vec<io::Result<usize>>) {
        results.extend(offers.iter().map(|it| self.try_send(it.socket, &it.pieces, it.more)));
    }

    /// Appends at most `len` of a stream's bytes without waiting, or fails with `WouldBlock`. The
    /// stream reports readiness and has no `Recv` in flight, and `buffer` has the room.
    fn try_recv(&mut self, stream: &Handle, buffer: &mut BufMut, len: usize) -> io::Result<usize> {
        crate::os::socket::recv_into(stream, buffer, len)
    }

    /// Sends some of `segments` without waiting, from the first on, and says how many. An error is
    /// that of the first, as from a `SendTo`.
    fn try_send_datagrams(
        &mut self,
        socket: &Handle,
        segments: &[super::Segment<'_>],
    ) -> io::Result<usize> {
        crate::os::datagram::send(socket, segments)
    }

    /// Takes over a request that `attempt` did not finish.
    fn start(&mut self, key: Key, request: Request, done: &mut Completions);

    /// Returns once the kernel or the thread pool has every started file request.
    fn submit(&mut self);

    /// Asks a request to end early, with [`cancelled`]. It may have completed already.
    fn cancel(&mut self, key: Key, done: &mut Completions);

    /// Drops the backend's and the kernel's references to a socket, whose `cancelled` requests
    /// are all that it has in flight.
    fn release(&mut self, handle: &Handle, cancelled: &[Key], done: &mut Completions);

    /// Submits, waits for a completion, a wake-up or `timeout`, and reports what has completed.
    /// It may return early, with nothing.
    fn wait(&mut self, timeout: Option<Duration>, done: &mut Completions) -> io::Result<()>;

    /// Ends the current `wait`, or else the next one that would block.
    fn waker(&self) -> Waker;

    /// What `waker` goes through, if anything. The caller of `wait` parks and unparks it.
    fn parker(&self) -> Option<Arc<Parker>> {
        None
    }

    /// The one call that may wait for the network.
    fn look_up(&mut self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        super::perform::look_up(host, port)
    }

    /// For another event loop to watch, in place of a `wait` that blocks.
    fn descriptor(&mut self) -> io::Result<super::LoopDescriptor> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "the simulator has no descriptors"))
    }

    /// Submits, and has the descriptor become ready at the next completion or wake-up. It is false if
    /// there is something for `wait` to report already.
    fn arm(&mut self, _: super::Trigger, _done: &mut Completions) -> io::Result<bool> {
        Ok(true)
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn system_time(&self) -> SystemTime {
        SystemTime::now()
    }

    #[cfg(feature = "sim")]
    fn task_order(&mut self) -> Option<super::sim::Random> {
        None
    }
}

/// Bytes for one socket, as one of several that [`Proactor::try_send_each`](super::Proactor) sends.
pub struct Offer<'a> {
    /// A stream socket.
    pub socket: &'a Handle,
    /// At most `IOV_MAX` pieces, and under 2 GiB in all.
    pub pieces: smallvec::SmallVec<[IoSlice<'a>; 2]>,
    /// Something follows at once, so a part-filled packet should wait for it.
    pub more: bool,
}

pub(super) type Completions = VecDeque<Finished>;

pub(super) struct Finished {
    pub key: Key,
    pub result: io::Result<Outcome>,
    pub last: bool,
}

impl Finished {
    pub fn last(key: Key, result: io::Result<Outcome>) -> Finished {
        Finished { key, result, last: true }
    }
}

/// The result of a request whose cancel won. No other request ends with this kind of error.
pub(super) fn cancelled() -> io::Result<Outcome> {
    Err(io::ErrorKind::Interrupted.into())
}

/// A backend's own state for each request in flight, found by the request's key.
pub(super) struct ByKey<T>(Vec<Option<T>>);

impl<T> ByKey<T> {
    pub fn new() -> Self {
        ByKey(Vec::new())
    }

    #[inline]
    pub fn insert(&mut self, key: Key, state: T) -> &mut T {
        if self.0.len() <= key.index() {
            self.0.resize_with(key.index() + 1, || None);
        }
        self.0[key.index()].insert(state)
    }

    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.0.get_mut(key.index())?.as_mut()
    }

    #[inline]
    pub fn remove(&mut self, key: Key) -> Option<T> {
        self.0.get_mut(key.index())?.take()
    }

    #[allow(dead_code, reason = "not every platform has a native backend")]
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten()
    }
}
