//! The native Proactor on Linux: one io_uring per loop, and one `io_uring_enter` per turn.
//!
//! A request takes the first of these ways that is open to it: its own opcode; a poll on the ring
//! and then a system call; the thread pool. So a kernel that lacks something loses only speed.
//!
//! - The ring has `SINGLE_ISSUER` and `DEFER_TASKRUN` where the kernel has them. Nothing is linked,
//!   so deferring never delays a first step.
//! - Receives take their memory from a ring of 32 KiB buffers, so an idle connection holds none. It
//!   offers 32 of them, and up to 256 while a turn needs more. A short message is copied out and
//!   its buffer goes straight back; a long one keeps its buffer and the ring gets a new one. A
//!   receive is multishot only where the kernel can end it after a set number of bytes (Linux
//!   6.17), since an unlimited one lets a single sender empty the ring.
//! - All I/O on a file that is open for writing goes to the pool, unless it is direct: the kernel's
//!   workers let go of a file only after they report, and it must be closed when `close` says so.
//! - A buffer of up to 16 KiB that direct reads keep coming back to is registered with the ring,
//!   which spares pinning its pages each time.
//! - While a loop accepts over 5,000 connections a second, and has 16 or more open, it waits up to
//!   100 µs for a batch of completions: a short connection would otherwise wake it three times.
//! - Held sends to four or more sockets share one system call, on a second, small ring. No other
//!   load is ever made to wait.
//!
//! # What differs between kernels
//!
//! | The kernel | lapio |
//! |---|---|
//! | cannot limit a multishot receive before 6.17, and says `EINVAL` | receives one buffer at a time |
//! | has no buffer rings before 5.19, and on 5.19 takes a length of 0 literally | polls and calls `recv`; always gives the length |
//! | ends a ring's poll for writing when the peer sends FIN, unless it has a recent fix | switches to a multishot poll, which reports only changes |
//! | may count a wait on a ring as iowait, and before 6.15 cannot be asked not to | moves a wait of over 5 ms to `poll` |
//! | may return 0 from `RWF_NOWAIT` before the end of a file, on 5.9 and 5.10 | does not read inline there |
//! | returns short from `RWF_NOWAIT` at the first page that is not cached | reads the rest in the background |
//! | gives a process its page size through `/proc` alone before 6.4, and not after it has dropped privileges | asks the C library |
//! | passes a new connection's network error through `accept` | accepts the next one |
//! | shares a ring's queues with a forked child | leaves them alone when the child exits. A child must not use its parent's loop, so fork before the first use of lapio. |

mod buffers;
mod burst;
mod entry;
mod gathering;
mod notifier;
mod registered;
mod ring;

use super::backend::{Backend, ByKey, Completions, Finished, cancelled};
use super::offload::Offload;
use super::{Handle, Offer, Outcome, Request, perform};
use crate::os;
use crate::parker::Parker;
use crate::slots::Key;
use buffers::ProvidedBuffers;
use burst::Burst;
use entry::Receives;
use gathering::Gathering;
use io_uring::{cqueue, opcode};
use registered::RegisteredBuffers;
use ring::Ring;
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

/// The `user_data` of a cancel, whose own result says nothing that its target's does not.
const CANCEL: u64 = 0;
/// Requests that may occupy the kernel's workers for one device. The rest go to the thread pool,
/// which works through its queue whether or not the loop turns.
const WORKERS_PER_DEVICE: usize = 32;
/// How long to wait for the kernel to let go of requests, when closing a socket or the ring.
const LETTING_GO: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Native,
    /// A read into a registered buffer.
    Registered,
    Multishot,
    Poll,
    /// A multishot poll, which reports only changes. It takes over from a `Poll` that would end at
    /// once each time, with a false alarm, and is cancelled at the first real event.
    Watch,
}

struct InFlight {
    key: Key,
    request: Request,
    way: Way,
    cancelled: bool,
    /// It counts against `WORKERS_PER_DEVICE`.
    on_worker: bool,
}

pub(super) struct Uring {
    ring: Ring,
    in_flight: ByKey<InFlight>,
    in_flight_count: usize,
    gathering: Gathering,
    buffers: Option<ProvidedBuffers>,
    registered: RegisteredBuffers,
    receives: Receives,
    burst: Burst,
    /// The device of each request that is on a kernel worker.
    busy_devices: Vec<u64>,
    offload: Offload,
    /// The process that made the ring.
    process: u32,
}

impl Uring {
    pub fn new(entries: u32) -> io::Result<Uring> {
        let ring = Ring::new(entries)?;
        // SAFETY: `drop` frees the buffers only with nothing in flight.
        let buffers = unsafe { ProvidedBuffers::register(&ring) }.ok();
        let receives = if buffers.is_some() { Receives::Limited } else { Receives::Polled };
        let offload = Offload::new(ring.waker());
        Ok(Uring {
            ring,
            in_flight: ByKey::new(),
            in_flight_count: 0,
            gathering: Gathering::default(),
            buffers,
            registered: RegisteredBuffers::default(),
            receives,
            burst: Burst::default(),
            busy_devices: Vec::new(),
            offload,
            process: std::process::id(),
        })
    }

    /// Queues the next step of a stored request, as a poll if `poll` says so or there is no opcode.
    #[inline]
    fn issue(&mut self, key: Key, poll: bool) {
        let flight = self.in_flight.get_mut(key).expect("the request is stored");
        let index = match &mut flight.request {
            Request::Read { file, buffer: Some(buffer), .. } if file.traits().flags.direct => {
                self.registered.index_of(&self.ring, buffer)
            }
            _ => None,
        };
        let native =
            (!poll).then(|| entry::native(&mut flight.request, self.receives, index)).flatten();
        let (entry, way) =
            match (native.filter(|entry| self.ring.has(entry.get_opcode() as u8)), &flight.request)
            {
                (Some(entry), Request::Recv { .. }) if self.receives == Receives::Limited => {
                    (entry, Way::Multishot)
                }
                (Some(entry), _) if index.is_some() => (entry, Way::Registered),
                (Some(entry), _) => (entry, Way::Native),
                (None, request) => match request.readiness() {
                    Some((handle, interest)) => (entry::poll(handle, interest).build(), Way::Poll),
                    None => {
                        let request = self.retire(key);
                        return self.offload.start(key, request);
                    }
                },
            };
        flight.way = way;
        // SAFETY: the entry names only the request's buffer and handle, and the request stays in
        // `in_flight` until the entry's last completion, or is leaked.
        unsafe { self.ring.push(entry.user_data(key.to_bits())) };
    }

    #[cold]
    fn watch(&mut self, key: Key) {
        let flight = self.in_flight.get_mut(key).expect("the request is stored");
        let (handle, interest) = flight.request.readiness().expect("it was polled");
        let entry = entry::poll(handle, interest).multi(true).build();
        flight.way = Way::Watch;
        // SAFETY: as in `issue`.
        unsafe { self.ring.push(entry.user_data(key.to_bits())) };
    }

    /// Ends a request's entry. Unless the request is marked as cancelled, it is then issued again.
    fn interrupt(&mut self, key: Key) {
        let cancel = opcode::AsyncCancel::new(key.to_bits()).build().user_data(CANCEL);
        // SAFETY: a cancel refers to no memory.
        unsafe { self.ring.push(cancel) };
    }

    /// Takes out a request that the kernel has no entry for.
    #[inline]
    fn retire(&mut self, key: Key) -> Request {
        let flight = self.in_flight.remove(key).expect("the request is stored");
        self.in_flight_count -= 1;
        if flight.on_worker {
            let device = flight.request.file().map(|file| file.traits().metadata.device);
            let at = self.busy_devices.iter().position(|&busy| Some(busy) == device);
            self.busy_devices.swap_remove(at.expect("it was counted"));
        }
        flight.request
    }

    fn reap(&mut self, done: &mut Completions) {
        while let Some(completion) = self.ring.next_completion() {
            if let Some(key) = Key::from_bits(completion.user_data()) {
                self.complete(key, &completion, done);
            }
        }
    }

    #[inline]
    fn complete(&mut self, key: Key, completion: &cqueue::Entry, done: &mut Completions) {
        let flight = self.in_flight.get_mut(key).expect("a request outlives its entry");
        let (request, code) = (&mut flight.request, completion.result());
        let data = cqueue::buffer_select(completion.flags()).map(|id| {
            let buffers = self.buffers.as_mut().expect("the kernel picked one of them");
            // SAFETY: this completion says so.
            unsafe { buffers.take(id, code.max(0) as usize) }
        });
        let mut poll = matches!(flight.way, Way::Poll | Way::Watch);
        let is_false_alarm = poll && entry::is_false_alarm(request, code);
        match (cqueue::more(completion.flags()), poll) {
            (true, false) => {
                let result = Ok(Outcome::Data(data.expect("a receive goes on only after data")));
                return done.push_back(Finished { key, result, last: false });
            }
            (true, true) if is_false_alarm => return,
            (true, true) => return self.interrupt(key),
            (false, _) if is_false_alarm && !flight.cancelled => return self.watch(key),
            (false, _) => {}
        }
        let result = match (usize::try_from(code), &*request) {
            (Ok(_), _) if poll && flight.cancelled => None,
            (Ok(_), _) if poll => perform::unless_it_would_block(request),
            (Ok(_), Request::Recv { .. }) => Some(Ok(Outcome::Data(data.unwrap_or_default()))),
            // SAFETY: `count` is this request's result.
            (Ok(count), _) => unsafe { entry::outcome(request, count) },
            // No buffer was on offer. A plain receive makes progress even if other streams take
            // every buffer again before this one is asked.
            (Err(_), Request::Recv { .. }) if -code == libc::ENOBUFS => {
                self.buffers.iter_mut().for_each(ProvidedBuffers::note_shortage);
                perform::unless_it_would_block(request)
            }
            // The buffer lost its slot before the kernel came to the read.
            (Err(_), _) if -code == libc::EFAULT && flight.way == Way::Registered => {
                if let Request::Read { buffer: Some(buffer), .. } = request {
                    self.registered.forget(buffer);
                }
                None
            }
            (Err(_), _) => match -code {
                libc::EINVAL if flight.way == Way::Multishot => {
                    self.receives = Receives::Single;
                    None
                }
                libc::EAGAIN => {
                    poll = true;
                    None
                }
                // The kernel cannot start a worker. Asking it again would spin, so the pool tries.
                libc::ECANCELED if request.file().is_some() => {
                    poll = true;
                    None
                }
                libc::ECANCELED | libc::EINTR => None,
                errno => Some(Err(io::Error::from_raw_os_error(errno))),
            },
        };
        match result.or_else(|| flight.cancelled.then(cancelled)) {
            Some(result) => {
                self.retire(key);
                done.push_back(Finished::last(key, result));
            }
            None => self.issue(key, poll),
        }
    }

    /// Turns the ring until `settled`, and says whether that happened in time.
    fn settle(&mut self, done: &mut Completions, settled: impl Fn(&mut Self) -> bool) -> bool {
        let mut deadline = None;
        while !settled(self) {
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + LETTING_GO);
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() || self.ring.wait(1, Some(left)).is_err() {
                return false;
            }
            self.reap(done);
        }
        true
    }
}

impl Backend for Uring {
    fn attempt(&mut self, request: &mut Request) -> Option<io::Result<Outcome>> {
        if let Request::Accept { .. } = request {
            self.gathering.note_accept(Instant::now);
        }
        perform::attempt(request)
    }

    fn try_send(&mut self, to: &Handle, pieces: &[IoSlice<'_>], more: bool) -> io::Result<usize> {
        os::socket::try_send(to, pieces, more)
    }

    fn try_send_each(&mut self, offers: &[Offer<'_>], results: &mut Vec<io::Result<usize>>) {
        let before = results.len();
        if self.ring.has(opcode::Send::CODE) {
            self.burst.send(offers, results);
        }
        let rest = offers[results.len() - before..].iter();
        results.extend(rest.map(|it| os::socket::try_send(it.socket, &it.pieces, it.more)));
    }

    fn start(&mut self, key: Key, request: Request, _: &mut Completions) {
        let device = entry::worker_device(&request);
        if let Some(device) = device {
            let busy = self.busy_devices.iter().filter(|&&busy| busy == device).count();
            if busy >= WORKERS_PER_DEVICE {
                return self.offload.start(key, request);
            }
            self.busy_devices.push(device);
        }
        let on_worker = device.is_some();
        let flight = InFlight { key, request, way: Way::Native, cancelled: false, on_worker };
        self.in_flight.insert(key, flight);
        self.in_flight_count += 1;
        self.issue(key, false);
    }

    fn submit(&mut self) {
        self.ring.submit();
    }

    fn cancel(&mut self, key: Key, _: &mut Completions) {
        let Some(flight) = self.in_flight.get_mut(key) else { return self.offload.cancel(key) };
        if !std::mem::replace(&mut flight.cancelled, true) {
            self.interrupt(key);
        }
    }

    fn release(&mut self, _: &Handle, cancelled: &[Key], done: &mut Completions) {
        // A request holds its socket open. Sockets' requests only wait in the kernel's poll, so
        // their cancels complete within the call that submits them.
        self.settle(done, |uring| {
            cancelled.iter().all(|&key| uring.in_flight.get_mut(key).is_none_or(|f| f.key != key))
        });
    }

    fn descriptor(&mut self) -> io::Result<super::LoopDescriptor> {
        self.ring.notifier()?.try_clone()
    }

    fn arm(&mut self, trigger: super::Trigger, _: &mut Completions) -> io::Result<bool> {
        Ok(self.ring.arm(trigger))
    }

    fn wait(&mut self, timeout: Option<Duration>, done: &mut Completions) -> io::Result<()> {
        // `release` reaps too, and may have swallowed a wake-up that was meant for this wait.
        let timeout = if self.ring.take_woken() { Some(Duration::ZERO) } else { timeout };
        if self.gathering.is_due(self.in_flight_count, Instant::now) {
            let moment = timeout.unwrap_or(Duration::MAX).min(gathering::LONGEST_WAIT);
            self.ring.wait(gathering::BATCH, Some(moment))?;
        } else {
            self.ring.wait(1, timeout)?;
        }
        self.reap(done);
        self.ring.take_woken();
        self.offload.collect(done);
        Ok(())
    }

    fn waker(&self) -> Waker {
        self.offload.parker.clone().into()
    }

    fn parker(&self) -> Option<Arc<Parker>> {
        Some(self.offload.parker.clone())
    }
}

impl Drop for Uring {
    fn drop(&mut self) {
        // A forked child that exits comes here, and the ring's queues are its parent's memory too.
        // The kernel writes only to the parent's copy of a buffer.
        if self.process != std::process::id() {
            return;
        }
        let done = &mut Completions::new();
        let flights = self.in_flight.values();
        let reads = flights.filter(|flight| !matches!(flight.request, Request::Write { .. }));
        for key in reads.map(|flight| flight.key).collect::<Vec<_>>() {
            self.cancel(key, done);
        }
        if !self.settle(done, |uring| uring.in_flight.values().next().is_none()) {
            // The kernel may yet write to these.
            std::mem::forget(std::mem::replace(&mut self.in_flight, ByKey::new()));
            std::mem::forget(self.buffers.take());
        }
    }
}
