//! Requests in flight. One on a socket waits until the socket can serve it. Any other takes a
//! while, and has its effect at the end.

use super::trace::note;
use super::world::{Event, HostId, World};
use super::{limits, process};
use crate::proactor::PathChange::{Replace, Write};
use crate::proactor::backend::{ByKey, Finished, cancelled};
use crate::proactor::{Outcome, Request};
use crate::slots::Key;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

pub(super) struct Pending {
    pub host: HostId,
    /// What the host's loop knows it by.
    key: Key,
    pub request: Request,
    socket: Option<Key>,
    started: Instant,
}

impl World {
    pub fn start(&mut self, host: HostId, key: Key, request: Request) {
        // A request with a foreign handle takes the other road, and is refused at its end.
        let socket = request.readiness().and_then(|(handle, _)| self.socket_of(handle).ok());
        let id = self.pending.insert(Pending { host, key, request, socket, started: self.now });
        self.hosts[host].requests.insert(key, id);
        if let Some(socket) = socket {
            self.sockets[socket].waiting.push(id);
            self.stirred.push_back(socket);
        } else {
            let what = |world: &World| {
                world.describe(&world.pending[id].request).unwrap_or_else(|| "a file".to_owned())
            };
            let at = self.after(host, limits::WORK, what);
            self.schedule(at, Event::Finish(id));
        }
    }

    /// Does the request at the call, unless its socket is not ready.
    pub fn try_now(&mut self, host: HostId, request: &mut Request) -> Option<io::Result<Outcome>> {
        let result = self.perform_traced(host, request, self.now);
        Some(result).filter(|result| !would_block(result))
    }

    pub fn retry_waiting(&mut self, socket: Key) {
        let waiting = self.sockets.get(socket).map(|socket| socket.waiting.clone());
        waiting.into_iter().flatten().for_each(|id| self.finish(id));
    }

    /// Completes a request, unless it was cancelled or its socket is not ready.
    pub fn finish(&mut self, id: Key) {
        let Some(pending) = self.pending.get_mut(id) else { return };
        let (host, started, may_wait) = (pending.host, pending.started, pending.socket.is_some());
        let mut request = std::mem::replace(&mut pending.request, Request::Close { file: None });
        if let Request::Compute { work } = &mut request {
            return self.compute(id, work.take().expect("work runs once"));
        }
        match self.perform_traced(host, &mut request, started) {
            result if may_wait && would_block(&result) => self.pending[id].request = request,
            result => self.complete(id, result),
        }
    }

    /// A blocking call runs all at once, and is reported when the time that it spent has passed.
    /// What is left in its place until then does nothing.
    fn compute(&mut self, id: Key, work: Box<dyn FnOnce() + Send>) {
        let host = self.pending[id].host;
        self.enter(host);
        let result = process::run_blocking(work);
        note!(self, host, "blocking call: {}", if result.is_ok() { "ok" } else { "hung" });
        match result {
            Ok(Duration::ZERO) | Err(_) => self.complete(id, result.map(|_| Outcome::Done)),
            Ok(spent) => {
                let at = self.now + self.hosts[host].clock.true_span(spent);
                self.schedule(at, Event::Finish(id));
            }
        }
    }

    /// Half of all cancels take a while, during which the request may still complete.
    pub fn cancel(&mut self, host: HostId, key: Key) {
        let Some(&mut id) = self.hosts[host].requests.get_mut(key) else { return };
        if self.random.coin() {
            return self.cancel_now(id);
        }
        let at = self.now + self.random.within(limits::LATE_CANCEL);
        self.schedule(at, Event::Cancel(id));
    }

    pub fn cancel_now(&mut self, id: Key) {
        if let Some(Pending { host, request, .. }) = self.pending.get(id) {
            if let Some(what) = self.tracer.as_ref().and_then(|_| self.describe(request)) {
                note!(self, *host, "{what}: cancelled");
            }
            self.complete(id, cancelled());
        }
    }

    fn complete(&mut self, id: Key, result: io::Result<Outcome>) {
        let Pending { host, key, socket, request, .. } =
            self.pending.remove(id).expect("it is in flight");
        if let Some(socket) = socket.and_then(|socket| self.sockets.get_mut(socket)) {
            socket.waiting.retain(|waiting| *waiting != id);
        }
        self.hosts[host].requests.remove(key);
        self.hosts[host].completed.push_back(Finished::last(key, result));
        discard(request);
    }

    /// Ends a stopped program's requests, unreported. A write in flight may have been done.
    pub fn cut_requests_short(&mut self, host: HostId) {
        let requests = std::mem::replace(&mut self.hosts[host].requests, ByKey::new());
        for &id in requests.values() {
            let mut pending = self.pending.remove(id).expect("it is in flight");
            let is_write = matches!(
                pending.request,
                Request::Write { .. }
                    | Request::Append { .. }
                    | Request::ChangePath { change: Write(_) | Replace(_), .. }
                    | Request::Copy { .. }
            );
            if is_write && self.random.coin() {
                // It joins the unsynced changes, and shares their fate.
                let _ = self.perform(host, &mut pending.request, pending.started);
            }
            discard(pending.request);
        }
        self.hosts[host].completed.clear();
    }
}

/// Drops a request that was not done. A blocking call's destructors are a user's code too.
fn discard(request: Request) {
    if let Request::Compute { work: Some(work) } = request {
        let _ = process::run_blocking(Box::new(|| drop(work)));
    }
}

pub(super) fn would_block<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}
