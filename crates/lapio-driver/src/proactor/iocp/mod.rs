//! The native Proactor on Windows: one I/O completion port per loop.
//!
//! A request is an overlapped call, or several in a row, made as it starts. What Windows cannot do
//! without making its caller wait goes to the thread pool.
//!
//! | Operation | Call |
//! |---|---|
//! | accept, connect | `AcceptEx`, `ConnectEx` |
//! | receive on a stream | a `WSARecv` of no bytes, then a plain receive, so an idle connection holds no buffer |
//! | send | a plain send, then `WSASend` for what did not fit |
//! | datagrams | a plain call, then `WSARecvFrom` or `WSASendTo`. As on macOS and FreeBSD they go one to a call, with no local address or ECN |
//! | `send_file` | a read and a send, 256 KiB at a time. Desktop editions run only two `TransmitFile` calls at once |
//! | file read or write | overlapped `ReadFile` or `WriteFile`, if it is direct or at most 256 KiB |
//! | pipes | overlapped `ReadFile` and `WriteFile` on a named pipe |
//! | what makes its caller wait, overlapped or not | the thread pool: open, flush, a write that extends the file, an append, a larger transfer, a compressed, encrypted or remote file, the standard streams |
//!
//! **Moving a socket.** A socket can join only one completion port, for life, and joins at its
//! first overlapped call. So a connection that `lapio::server` hands to a loop joins that loop's.
//! One that is detached later, or adopted from another runtime, still works: each wait then takes
//! an extra hop through a system thread.
//!
//! **Closing.** Windows has no count of the bytes that the peer has yet to acknowledge. A closed
//! stream lingers until its state is `FIN_WAIT_2`, which means that the peer has acknowledged the
//! FIN and so all before it. The state comes from `SIO_TCP_INFO`, or from the table of connections
//! where that is refused.
//!
//! # What Wine cannot test
//!
//! | Microsoft's documentation | Wine 8 | So this is untested |
//! |---|---|---|
//! | a close with a zero linger resets the connection, and the peer's receive fails | the receive reports a clean end | that a peer can tell a stream that was cut short |
//! | `SIO_TCP_INFO` tells a connection's state and progress | it is refused | lingering on it (the table of connections is tested), and a send timeout's patience with a slow reader |
//! | `TCP_KEEPIDLE` and its like time keepalive probes | they are refused | `set_keepalive` |
//! | a rename with POSIX semantics replaces a file that is open | access is denied | replacing a file that the server has open |
//! | `OBJ_DONT_REPARSE` refuses links and junctions | there are none to make | `follow_symlinks(false)`, and the server's rules for links |
//! | `CopyFileEx` reports its progress | it never does | the count that `fs::copy` returns |
//! | asking what device a file is on does not read the file | it does, which moves the access time | setting that time |
//! | unlocking a range that is not locked fails with `ERROR_NOT_LOCKED` | it fails with `ERROR_LOCK_VIOLATION` | taking the first to mean that a file had no lock |
//! | a file read that misses the cache stays pending | it finishes within the call | reads that overlap, cancelling one, and promise 5 on a slow disk |
//! | a volume says whether it is remote, and a file whether it is compressed | every volume is local NTFS | sending those to the pool |
//!
//! Closing the console, Ctrl-Break, typing at a console and short names that NTFS itself makes have
//! not been tried.

mod call;
mod forwarder;
mod port;

use super::backend::{Backend, ByKey, Completions, Finished, cancelled};
use super::offload::Offload;
use super::{Handle, Outcome, Request, perform};
use crate::buf::BufMut;
use crate::os::{self, opaque_cache};
use crate::parker::Parker;
use crate::slots::Key;
use call::Call;
use forwarder::Forwarder;
use port::Port;
use std::io::{self, IoSlice};
use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};
use windows_sys::Win32::Foundation::ERROR_OPERATION_ABORTED;
use windows_sys::Win32::System::IO::CancelIoEx;

/// How long to wait for the kernel to let go of requests, when closing a socket or the port.
const LETTING_GO: Duration = Duration::from_secs(1);

/// A request whose call the kernel has.
struct InFlight {
    key: Key,
    call: Call,
    _forwarder: Option<Forwarder>,
    cancelled: bool,
}

pub(super) struct Iocp {
    port: Port,
    in_flight: ByKey<InFlight>,
    /// The stream of each `SendFile` that is still reading its slice, or `None` once cancelled.
    /// `TransmitFile` is not used, as desktop editions of Windows run only two at a time.
    relays: ByKey<Option<Handle>>,
    offload: Offload,
    ended: Vec<Key>,
    from_pool: Completions,
}

impl Iocp {
    pub fn new() -> io::Result<Iocp> {
        let port = Port::new()?;
        let offload = Offload::new(port.waker());
        let (in_flight, relays) = (ByKey::new(), ByKey::new());
        let (ended, from_pool) = Default::default();
        Ok(Iocp { port, in_flight, relays, offload, ended, from_pool })
    }

    /// Makes the request's next call, or gives it to the pool.
    fn issue(&mut self, key: Key, request: Request, done: &mut Completions) {
        if !call::overlaps(&request) {
            return self.offload.start(key, request);
        }
        let mut call = Call::new(request);
        let forwarder = loop {
            // SAFETY: a key has one call at a time. This one stays in `in_flight` until its packet
            // has come, or is leaked, and so does its block in the port.
            let started = unsafe {
                let prepared = self.port.prepare(key, call.handle(), call.offset());
                prepared.and_then(|forwarder| call.start(self.port.block(key)).map(|()| forwarder))
            };
            let error = match started {
                Ok(forwarder) => break forwarder,
                Err(error) => error,
            };
            // The kernel may only have too many calls. A real error will come again in the pool.
            if call.request.file().is_some() && !os::file::is_end(&error) {
                return self.offload.start(key, call.request);
            }
            // SAFETY: that is the call's result.
            if let Some(result) = unsafe { call.outcome(Err(error)) } {
                return self.finish(key, result, done);
            }
        };
        self.port.expect_packet(key);
        self.in_flight.insert(key, InFlight { key, call, _forwarder: forwarder, cancelled: false });
    }

    fn complete(&mut self, key: Key, done: &mut Completions) {
        let mut flight = self.in_flight.remove(key).expect("a request outlives its call");
        // SAFETY: the port says that the call has ended.
        let result = match unsafe { flight.call.result(self.port.block(key)) } {
            Err(error) if flight.cancelled && os::is(&error, ERROR_OPERATION_ABORTED) => None,
            // SAFETY: that is the call's result.
            result => unsafe { flight.call.outcome(result) },
        };
        match result.or_else(|| flight.cancelled.then(cancelled)) {
            Some(result) => self.finish(key, result, done),
            None => self.issue(key, flight.call.request, done),
        }
    }

    /// Reports the result, unless it is a slice of a file that has yet to be sent.
    fn finish(&mut self, key: Key, result: io::Result<Outcome>, done: &mut Completions) {
        let result = match (self.relays.remove(key), result) {
            (Some(None), _) => cancelled(),
            (Some(_), Ok(Outcome::Filled(slice))) if slice.is_empty() => Ok(Outcome::Count(0)),
            (Some(Some(stream)), Ok(Outcome::Filled(slice))) => {
                return self.issue(key, Request::Send { stream, data: slice.freeze() }, done);
            }
            (_, result) => result,
        };
        done.push_back(Finished::last(key, result));
    }

    fn reap(&mut self, timeout: Option<Duration>, done: &mut Completions) -> io::Result<()> {
        let mut ended = mem::take(&mut self.ended);
        self.port.wait(timeout, &mut ended)?;
        ended.drain(..).for_each(|key| self.complete(key, done));
        self.ended = ended;
        Ok(())
    }

    /// Takes packets until `settled`, and says whether that happened in time.
    fn settle(&mut self, done: &mut Completions, settled: impl Fn(&mut Self) -> bool) -> bool {
        let mut deadline = None;
        while !settled(self) {
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + LETTING_GO);
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() || self.reap(Some(left), done).is_err() {
                return false;
            }
        }
        true
    }
}

impl Backend for Iocp {
    fn attempt(&mut self, request: &mut Request) -> Option<io::Result<Outcome>> {
        perform::attempt(request)
    }

    fn try_send(&mut self, to: &Handle, pieces: &[IoSlice<'_>], more: bool) -> io::Result<usize> {
        os::socket::try_send(to, pieces, more)
    }

    fn start(&mut self, key: Key, request: Request, done: &mut Completions) {
        match request {
            // A port cannot tell this, and need not: every send here waits for room by itself.
            Request::Ready { interest, .. } if !interest.is_read() => {
                done.push_back(Finished::last(key, Ok(Outcome::Done)));
            }
            Request::SendFile { stream, file, offset, len } => {
                let len = len.min(opaque_cache::SLICE) as usize;
                self.relays.insert(key, Some(stream));
                let buffer = Some(BufMut::with_capacity(len));
                self.issue(key, Request::Read { file, offset, len, buffer }, done);
                // A slice that was in memory goes out now, as any other send does.
                if self.port.claim_if_ended(key) {
                    self.complete(key, done);
                }
            }
            request => self.issue(key, request, done),
        }
    }

    fn submit(&mut self) {
        // `start` has already made every call.
    }

    fn cancel(&mut self, key: Key, _: &mut Completions) {
        if let Some(stream) = self.relays.get_mut(key) {
            *stream = None;
        }
        let Some(flight) = self.in_flight.get_mut(key) else { return self.offload.cancel(key) };
        if !mem::replace(&mut flight.cancelled, true) {
            // SAFETY: the handle is open, and the block is only compared. If the call has ended,
            // this fails, and its packet is on its way all the same.
            unsafe { CancelIoEx(flight.call.handle().descriptor().raw(), self.port.block(key)) };
        }
    }

    fn release(&mut self, _: &Handle, cancelled: &[Key], done: &mut Completions) {
        // A request holds its socket open. One that is reading a file has already let go of it.
        let holds =
            |flight: &mut InFlight, key| flight.key == key && flight.call.request.file().is_none();
        self.settle(done, |iocp| {
            !cancelled.iter().any(|&key| iocp.in_flight.get_mut(key).is_some_and(|f| holds(f, key)))
        });
    }

    /// A port is signalled for as long as it holds a packet.
    fn descriptor(&mut self) -> io::Result<super::LoopDescriptor> {
        self.port.duplicate()
    }

    fn wait(&mut self, timeout: Option<Duration>, done: &mut Completions) -> io::Result<()> {
        // `release` takes packets too, and may have swallowed a wake-up meant for this wait.
        let timeout = if self.port.take_woken() { Some(Duration::ZERO) } else { timeout };
        self.reap(timeout, done)?;
        self.port.take_woken();
        self.offload.collect(&mut self.from_pool);
        while let Some(Finished { key, result, .. }) = self.from_pool.pop_front() {
            self.finish(key, result, done);
        }
        Ok(())
    }

    fn waker(&self) -> Waker {
        self.offload.parker.clone().into()
    }

    fn parker(&self) -> Option<Arc<Parker>> {
        Some(self.offload.parker.clone())
    }
}

impl Drop for Iocp {
    fn drop(&mut self) {
        let done = &mut Completions::new();
        let flights = self.in_flight.values();
        let reads = flights.filter(|flight| !matches!(flight.call.request, Request::Write { .. }));
        for key in reads.map(|flight| flight.key).collect::<Vec<_>>() {
            self.cancel(key, done);
        }
        if !self.settle(done, |iocp| iocp.in_flight.values().next().is_none()) {
            // The kernel may yet write to these.
            mem::forget(mem::replace(&mut self.in_flight, ByKey::new()));
        }
    }
}
