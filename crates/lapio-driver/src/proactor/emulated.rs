//! The Proactor emulated on a Reactor: wait until a socket is ready, then do the request.
//! Files go to the thread pool.

use super::backend::{Backend, ByKey, Completions, Finished, cancelled};
use super::offload::Offload;
use super::{Handle, HandleKind, Outcome, Request, perform};
use crate::buf::RECV_BLOCK;
use crate::os;
use crate::parker::Parker;
use crate::reactor::{Demultiplexer, Event, Interest};
use crate::slots::Key;
use smallvec::SmallVec;
use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

type Waiting = SmallVec<[Key; 2]>;

/// A socket that the demultiplexer knows, and the requests waiting on it.
struct Watch {
    handle: Handle,
    registered: Interest,
    /// It is sure to be released before it closes: it is a socket, or has been received from. Any
    /// other descriptor would stay registered, and open, for ever.
    gets_released: bool,
    /// What its `Recv` has brought so far.
    received: u32,
    readers: Waiting,
    writers: Waiting,
}

impl Watch {
    fn waiting(&mut self, interest: Interest) -> &mut Waiting {
        if interest.is_read() { &mut self.readers } else { &mut self.writers }
    }

    /// Only a socket is read ahead. What is left in a pipe may be meant for another process.
    #[inline]
    fn is_receiving(&self, request: Option<&mut Request>) -> bool {
        matches!(request, Some(Request::Recv { .. })) && self.handle.kind() == HandleKind::Socket
    }

    /// Receives for the one reader, and says whether that ends its request. Like io_uring's, it goes
    /// on until it has brought a block's worth, which spares starting one for each short message.
    #[inline]
    fn receive(&mut self, key: Key, done: &mut Completions) -> bool {
        let result = match os::socket::recv(&self.handle) {
            Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => return false,
            result => result,
        };
        let count = result.as_ref().map_or(0, |data| data.len());
        self.received += count as u32;
        let last = count == 0 || self.received as usize >= RECV_BLOCK;
        if last {
            self.readers.clear();
        }
        done.push_back(Finished { key, result: result.map(Outcome::Data), last });
        last
    }
}

pub(super) struct Emulated {
    demultiplexer: Box<dyn Demultiplexer>,
    requests: ByKey<Request>,
    /// By descriptor number, which is also the token.
    watches: Vec<Option<Watch>>,
    events: Vec<Event>,
    offload: Offload,
}

fn number(handle: &Handle) -> usize {
    handle.descriptor().as_raw_fd() as usize
}

impl Emulated {
    pub fn new(demultiplexer: Box<dyn Demultiplexer>) -> Emulated {
        let offload = Offload::new(demultiplexer.waker());
        let (watches, events) = (Vec::new(), Vec::new());
        Emulated { demultiplexer, requests: ByKey::new(), watches, events, offload }
    }

    /// Makes the registration match the requests that wait.
    ///
    /// With `keep_reading`, read interest stays on though nobody is reading: the next receive
    /// usually comes before the next message, and then neither costs a system call.
    fn update(&mut self, number: usize, keep_reading: bool, done: &mut Completions) {
        let Some(watch) = &mut self.watches[number] else { return };
        let read = !watch.readers.is_empty() || (keep_reading && watch.registered.is_read());
        let wanted = match (read, !watch.writers.is_empty()) {
            (true, true) => Interest::READ | Interest::WRITE,
            (true, false) => Interest::READ,
            (false, true) => Interest::WRITE,
            (false, false) => return self.forget(number, cancelled, done),
        };
        let (source, token) = (watch.handle.descriptor().into(), number as u64);
        let result = match watch.registered {
            registered if registered == wanted => return,
            Interest::NONE => self.demultiplexer.register(source, token, wanted),
            _ => self.demultiplexer.modify(source, token, wanted),
        };
        match result {
            Ok(()) => watch.registered = wanted,
            Err(error) => {
                self.forget(number, || Err(os::copy_error(&error)), done);
            }
        }
    }

    /// Stops watching a socket, and ends each of its requests with `result`.
    fn forget(
        &mut self,
        number: usize,
        result: impl Fn() -> io::Result<Outcome>,
        done: &mut Completions,
    ) {
        let Some(watch) = self.watches.get_mut(number).and_then(Option::take) else { return };
        if watch.registered != Interest::NONE {
            // It is open and registered, so this has no way to fail.
            let _ = self.demultiplexer.deregister(watch.handle.descriptor().into());
        }
        for key in watch.readers.into_iter().chain(watch.writers) {
            self.requests.remove(key);
            done.push_back(Finished::last(key, result()));
        }
    }

    /// Waits, and says how many sources were ready.
    #[inline]
    fn handle_events(
        &mut self,
        timeout: Option<Duration>,
        done: &mut Completions,
    ) -> io::Result<usize> {
        let mut events = std::mem::take(&mut self.events);
        self.demultiplexer.wait(&mut events, timeout)?;
        let count = events.len();
        events.drain(..).for_each(|event| self.on_event(event, done));
        self.events = events;
        Ok(count)
    }

    fn on_event(&mut self, event: Event, done: &mut Completions) {
        let number = event.token() as usize;
        let Some(Some(watch)) = self.watches.get_mut(number) else { return };
        let unwanted = event.is_readable() && watch.readers.is_empty();
        if event.is_readable() {
            match watch.readers[..] {
                [key] if watch.is_receiving(self.requests.get_mut(key)) => {
                    if watch.receive(key, done) {
                        self.requests.remove(key);
                    }
                }
                _ => perform_in_order(&mut watch.readers, &mut self.requests, done),
            }
        }
        if event.is_writable() {
            perform_in_order(&mut watch.writers, &mut self.requests, done);
        }
        let keep_reading = !unwanted && watch.gets_released;
        self.update(number, keep_reading, done);
    }
}

/// Does the waiting requests, oldest first, until one would block.
fn perform_in_order(waiting: &mut Waiting, requests: &mut ByKey<Request>, done: &mut Completions) {
    let mut finished = 0;
    for &key in waiting.iter() {
        let request = requests.get_mut(key).expect("a waiting request is stored");
        let Some(result) = perform::unless_it_would_block(request) else { break };
        requests.remove(key);
        done.push_back(Finished::last(key, result));
        finished += 1;
    }
    waiting.drain(..finished);
}

impl Backend for Emulated {
    fn attempt(&mut self, request: &mut Request) -> Option<io::Result<Outcome>> {
        perform::attempt(request)
    }

    fn try_send(&mut self, to: &Handle, pieces: &[IoSlice<'_>], more: bool) -> io::Result<usize> {
        os::socket::try_send(to, pieces, more)
    }

    fn start(&mut self, key: Key, request: Request, done: &mut Completions) {
        let Some((handle, interest)) = request.readiness() else {
            return self.offload.start(key, request);
        };
        let number = number(handle);
        if self.watches.len() <= number {
            self.watches.resize_with(number + 1, || None);
        }
        let watch = self.watches[number].get_or_insert_with(|| Watch {
            handle: handle.clone(),
            registered: Interest::NONE,
            gets_released: handle.kind() == HandleKind::Socket,
            received: 0,
            readers: Waiting::new(),
            writers: Waiting::new(),
        });
        if let Request::Recv { .. } = request {
            (watch.gets_released, watch.received) = (true, 0);
        }
        watch.waiting(interest).push(key);
        self.requests.insert(key, request);
        self.update(number, true, done);
    }

    fn submit(&mut self) {
        // `start` has already handed every file request to the pool.
    }

    fn cancel(&mut self, key: Key, done: &mut Completions) {
        let Some(request) = self.requests.remove(key) else { return self.offload.cancel(key) };
        let (handle, interest) = request.readiness().expect("it was waiting on a socket");
        let watch = self.watches[number(handle)].as_mut().expect("its socket is watched");
        watch.waiting(interest).retain(|waiting| *waiting != key);
        self.update(number(handle), false, done);
        done.push_back(Finished::last(key, cancelled()));
    }

    fn release(&mut self, handle: &Handle, _: &[Key], done: &mut Completions) {
        self.forget(number(handle), cancelled, done);
    }

    fn descriptor(&mut self) -> io::Result<super::LoopDescriptor> {
        if self.demultiplexer.descriptor().is_none() {
            let mut native = crate::reactor::Mechanism::default().open()?;
            for watch in self.watches.iter().flatten().filter(|it| it.registered != Interest::NONE)
            {
                let (source, token) = (watch.handle.descriptor().into(), number(&watch.handle));
                native.register(source, token as u64, watch.registered)?;
            }
            self.offload.parker.redirect(native.waker());
            self.demultiplexer = native;
        }
        self.demultiplexer.descriptor().expect("the best mechanism has one").try_clone_to_owned()
    }

    /// A source that stays ready makes no new edge, so only a wait that finds nothing will do.
    fn arm(&mut self, _: super::Trigger, done: &mut Completions) -> io::Result<bool> {
        Ok(self.handle_events(Some(Duration::ZERO), done)? == 0)
    }

    fn wait(&mut self, timeout: Option<Duration>, done: &mut Completions) -> io::Result<()> {
        self.handle_events(timeout, done)?;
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
