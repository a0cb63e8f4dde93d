//! The Proactor: "read ten bytes, then tell me".
//!
//! A [`Request`] owns its buffer and a reference to its handle. Its life:
//!
//! | State | Who holds the request | What ends the state |
//! |---|---|---|
//! | attempted | the caller's stack | it finishes at once ([`Started::Done`]), or gets a slot |
//! | in flight | the backend, the kernel or a pool thread | its last [`Completion`] |
//! | cancelling | the same: a cancel frees nothing, and may lose the race | its last `Completion` |
//! | completed | nobody; the slot waits | [`Proactor::next_completion`] frees the slot |

mod backend;
mod choice;
mod courtesy;
#[cfg(unix)]
mod emulated;
mod hosted;
#[cfg(windows)]
mod iocp;
mod offload;
mod perform;
mod platform;
mod request;
#[cfg(feature = "sim")]
pub mod sim;
#[cfg(target_os = "linux")]
mod uring;

pub use crate::os::{
    Address, BindFlags, Group, PairKind, SocketKind, SocketOption, Source, StandardStream,
};
pub use crate::os::{Attribute, DirCursor, FileTimes, Lock, ScanEntry};
pub use crate::os::{Datagram, Envelope, Segment};
pub use crate::os::{DirEntry, FileKind, Metadata, OpenFlags, PathChange};
pub(crate) use crate::os::{FileTraits, Volume};
pub use crate::os::{Handle, HandleKind, Spliced};
pub use crate::os::{Signal, signal_from_byte};
pub use backend::Offer;
pub use choice::{BackendKind, Config};
pub use hosted::{LoopDescriptor, Trigger};
pub use request::{Outcome, Request};

use crate::buf::BufMut;
use crate::os::Splicer;
use crate::parker::Parker;
use crate::slots::{Key, Slots};
use crate::spin::{self, Spinner};
use backend::{Backend, Completions};
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};

/// What became of a request at the call.
pub enum Started {
    /// It finished without waiting.
    Done(io::Result<Outcome>),
    /// It is in flight, and will get a last [`Completion`].
    InFlight(Key),
}

/// News of a request in flight.
pub struct Completion<T> {
    /// What the caller said the request is for.
    pub purpose: T,
    /// What it came to.
    pub result: io::Result<Outcome>,
    /// False when the request stays in flight, which only a [`Request::Recv`] may.
    pub last: bool,
}

/// Starts requests on one backend and reports their completions, each with its purpose `T`.
pub struct Proactor<T> {
    kind: BackendKind,
    backend: Box<dyn Backend>,
    parker: Option<Arc<Parker>>,
    spinner: Spinner,
    courtesy: courtesy::Courtesy,
    purposes: Slots<T>,
    completions: Completions,
    passed_over: Vec<io::Error>,
    splicer: Splicer,
}

impl<T: Copy> Proactor<T> {
    /// Starts the backend that `config` names, or else the best one that works here.
    pub fn new(config: &Config) -> io::Result<Self> {
        let mut passed_over = Vec::new();
        let (kind, backend) = config.open(&mut passed_over)?;
        let (parker, (spinner, purposes, completions)) = (backend.parker(), Default::default());
        let (splicer, courtesy) = Default::default();
        Ok(Proactor {
            kind,
            backend,
            parker,
            spinner,
            courtesy,
            purposes,
            completions,
            passed_over,
            splicer,
        })
    }

    /// Why each better backend could not start. The Proactor logs nothing itself, since the log may
    /// be written through it.
    pub fn take_passed_over(&mut self) -> Vec<io::Error> {
        std::mem::take(&mut self.passed_over)
    }

    /// Which backend this is.
    pub fn kind(&self) -> BackendKind {
        self.kind
    }

    /// Runs a request that never waits, such as a bind or a socket option.
    pub fn call(&mut self, mut request: Request) -> io::Result<Outcome> {
        self.backend.attempt(&mut request).expect("the request is one that never waits")
    }

    /// Looks a name up on this thread, which waits. Only binding does that, as it returns no `Op`.
    pub fn look_up(&mut self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        self.backend.look_up(host, port)
    }

    /// Finishes `request` now if that takes no waiting. Otherwise it is in flight, and reaches the
    /// kernel at the next [`submit`](Self::submit) or [`wait`](Self::wait).
    #[inline]
    pub fn start(&mut self, mut request: Request, purpose: impl FnOnce() -> T) -> Started {
        if let Some(result) = self.backend.attempt(&mut request) {
            return Started::Done(result);
        }
        let key = self.purposes.insert(purpose());
        self.backend.start(key, request, &mut self.completions);
        Started::InFlight(key)
    }

    /// Hands a stream as much of `pieces` as it takes without waiting. `more` says that something
    /// follows at once, so a part-filled packet should wait for it.
    #[inline]
    pub fn try_send(
        &mut self,
        stream: &Handle,
        pieces: &[IoSlice<'_>],
        more: bool,
    ) -> io::Result<usize> {
        self.backend.try_send(stream, pieces, more)
    }

    /// As [`try_send`](Self::try_send) to several sockets, in one system call where that is
    /// possible. It appends the results in order.
    pub fn try_send_each(&mut self, offers: &[Offer<'_>], results: &mut Vec<io::Result<usize>>) {
        self.backend.try_send_each(offers, results);
    }

    /// Whether [`splice`](Self::splice) may be called.
    #[inline]
    pub fn can_splice(&self) -> bool {
        #[cfg(feature = "sim")]
        if self.kind == BackendKind::Sim {
            return false;
        }
        cfg!(target_os = "linux")
    }

    /// Moves at most `len` bytes from one socket to another inside the kernel, without waiting.
    /// `from` has no [`Request::Recv`] in flight.
    pub fn splice(&mut self, from: &Handle, to: &Handle, len: usize) -> Spliced {
        self.splicer.splice(from, to, len)
    }

    /// Appends at most `len` bytes that have arrived on a stream to `buffer`, which has room for
    /// them. Only for a stream that [reports readiness](HandleKind::reports_readiness), and has no
    /// [`Request::Recv`] in flight.
    #[inline]
    pub fn try_recv(
        &mut self,
        stream: &Handle,
        buffer: &mut BufMut,
        len: usize,
    ) -> io::Result<usize> {
        self.backend.try_recv(stream, buffer, len)
    }

    /// Sends some of `segments` without waiting, from the first on, and says how many. An error is
    /// that of the first, as from a [`Request::SendTo`].
    #[inline]
    pub fn try_send_datagrams(
        &mut self,
        socket: &Handle,
        segments: &[Segment<'_>],
    ) -> io::Result<usize> {
        self.backend.try_send_datagrams(socket, segments)
    }

    /// Gives every started request to the kernel or a pool thread.
    pub fn submit(&mut self) {
        self.backend.submit();
    }

    /// Asks a request to end early. It still completes, perhaps with a real result.
    pub fn cancel(&mut self, key: Key) {
        if self.purposes.get(key).is_some() {
            self.backend.cancel(key, &mut self.completions);
        }
    }

    /// Cancels `requests` and lets go of the socket they are on, so that dropping its last
    /// `Handle` closes it there and then.
    pub fn release(&mut self, handle: &Handle, requests: &[Key]) {
        requests.iter().for_each(|&key| self.cancel(key));
        self.backend.release(handle, requests, &mut self.completions);
    }

    /// Submits, then waits until a request completes, the waker is woken or `timeout` passes.
    /// It may return sooner.
    pub fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let Proactor { backend, parker, spinner, courtesy, purposes, completions, .. } = self;
        let mut timeout = if completions.is_empty() { timeout } else { Some(Duration::ZERO) };
        let Some(parker) = parker else { return backend.wait(timeout, completions) };
        if timeout != Some(Duration::ZERO) && spin::take_expectation() {
            // A lasting failure shows at the wait below.
            let has_news = || {
                let is_woken = parker.unpark();
                let _ = backend.wait(Some(Duration::ZERO), completions);
                is_woken || !completions.is_empty()
            };
            let Err(spent) = spinner.spin(timeout, has_news) else { return Ok(()) };
            timeout = timeout.map(|timeout| timeout.saturating_sub(spent));
        }
        if cfg!(target_os = "linux")
            && timeout != Some(Duration::ZERO)
            && purposes.len() >= courtesy::CROWD
            && courtesy.yields(&courtesy::COMPLETIONS, Instant::now)
        {
            let began = Instant::now();
            backend.submit();
            std::thread::yield_now();
            timeout = timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
        }
        if timeout != Some(Duration::ZERO) && parker.park() {
            backend.wait(timeout, completions)?;
            // If there was a wake-up, it may be for a reply that came after the backend had looked.
            if !parker.unpark() {
                return Ok(());
            }
        } else {
            parker.unpark();
        }
        backend.wait(Some(Duration::ZERO), completions)
    }

    /// For a loop that is about to sleep somewhere other than in [`wait`](Self::wait): has the
    /// waker reach the backend's descriptor. It is false if the loop has been woken, and must not
    /// sleep.
    pub fn park(&self) -> bool {
        self.parker.as_ref().is_none_or(|parker| parker.park())
    }

    /// The oldest completion not yet reported.
    #[inline]
    pub fn next_completion(&mut self) -> Option<Completion<T>> {
        let backend::Finished { key, result, last } = self.completions.pop_front()?;
        let purpose = self.purposes[key];
        self.courtesy.note_completion(&courtesy::COMPLETIONS);
        if last {
            self.purposes.remove(key);
        }
        Some(Completion { purpose, result, last })
    }

    /// How many requests have yet to report their last completion.
    pub fn in_flight(&self) -> usize {
        self.purposes.len()
    }

    /// Ends the current or the next [`wait`](Self::wait), from any thread.
    pub fn waker(&self) -> Waker {
        self.backend.waker()
    }

    /// The backend's monotonic clock.
    #[inline]
    pub fn now(&self) -> Instant {
        self.backend.now()
    }

    /// What is to pick among ready tasks, if the backend is the simulator.
    #[cfg(feature = "sim")]
    pub fn task_order(&mut self) -> Option<sim::Random> {
        self.backend.task_order()
    }

    /// The backend's calendar clock.
    pub fn system_time(&self) -> SystemTime {
        self.backend.system_time()
    }
}
