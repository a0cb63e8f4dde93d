//! One backend as one loop knows it: its unused connections, and its health.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use lapio::{Buf, Op, time};

use super::address::Address;
use super::backends::{Backends, Counts};
use super::descriptors;
use super::socket::Socket;
use crate::error::{Warnings, context};
use crate::limits::{FLOOR_FILL_BYTES, proxy as limits};

pub struct Pool {
    backends: Arc<Backends>,
    index: usize,
    /// For the access log.
    pub name: Rc<str>,
    /// The one that was used last comes last, and is taken first, so that a surplus expires.
    idle: RefCell<Vec<(Link, Instant)>>,
    is_swept: Cell<bool>,
    failures_in_a_row: Cell<u32>,
    down_until: Cell<Option<Instant>>,
    warnings: Warnings,
}

/// A connection that is ready for a request.
pub struct Link {
    pub socket: Socket,
    /// Started ahead of the request, so that it shows whether the backend has closed meanwhile.
    pub receiving: Op<Buf>,
}

impl Link {
    pub fn new(socket: Socket) -> Self {
        Link { receiving: socket.recv(), socket }
    }

    /// Bytes that nobody asked for must never be taken for the next client's response.
    pub fn is_silent(&mut self) -> bool {
        (&mut self.receiving).now_or_never().is_none()
    }
}

impl Pool {
    pub fn new(backends: Arc<Backends>, index: usize) -> Rc<Self> {
        let (idle, is_swept, failures_in_a_row, down_until, warnings) = Default::default();
        let name = backends.settings.backends[index].to_string().into();
        Rc::new(Pool {
            backends,
            index,
            name,
            idle,
            is_swept,
            failures_in_a_row,
            down_until,
            warnings,
        })
    }

    pub fn address(&self) -> &Address {
        &self.backends.settings.backends[self.index]
    }

    pub fn timeout(&self) -> Duration {
        self.backends.settings.timeout
    }

    /// Fails with `QuotaExceeded`, through no fault of the backend's, if descriptors are short.
    pub async fn connect(&self) -> io::Result<Link> {
        let _opening = descriptors::reserve()?;
        let patience = self.backends.settings.connect_timeout;
        let connecting = Socket::connect(self.address(), self.backends.tls.as_ref());
        let late =
            |_| io::Error::new(io::ErrorKind::TimedOut, format!("it took over {patience:?}"));
        let socket = time::timeout(patience, connecting).await.map_err(late).flatten();
        let socket = socket.map_err(|error| context("cannot connect", error))?;
        socket.set_send_timeout(self.timeout());
        // A crowd of new connections would otherwise each read ahead, before any client has read.
        Ok(Link { receiving: socket.recv_at_most(FLOOR_FILL_BYTES), socket })
    }

    /// A request that cannot be repeated gets only one that the backend is not about to close.
    pub fn take_idle(&self, may_repeat: bool) -> Option<Link> {
        let is_fit = |since: Instant| may_repeat || time::now() < since + limits::FRESH_TIME;
        let mut idle = self.idle.borrow_mut();
        let fit = std::iter::from_fn(|| idle.pop_if(|(_, since)| is_fit(*since)));
        fit.map(|(link, _)| link).find_map(|mut link| link.is_silent().then_some(link))
    }

    pub fn keep(self: &Rc<Self>, socket: Socket) {
        let mut idle = self.idle.borrow_mut();
        if idle.len() < limits::IDLE_CONNECTIONS {
            idle.push((Link::new(socket), time::now()));
            if !self.is_swept.replace(true) {
                lapio::spawn(sweep(Rc::downgrade(self)));
            }
        }
    }

    /// Whether it may have the next request. After its time down it gets one, which decides on the others.
    pub fn take_turn(&self) -> bool {
        let Some(until) = self.down_until.get() else { return true };
        let now = time::now();
        if now >= until {
            self.down_until.set(Some(now + limits::DOWN_TIME));
        }
        now >= until
    }

    pub fn note_attempt(&self) {
        self.counts().requests.fetch_add(1, Relaxed);
    }

    pub fn note_answer(&self) {
        self.failures_in_a_row.set(0);
        self.down_until.set(None);
        // Another loop may have set it, or this one's pool from before a reload.
        if self.counts().is_down.load(Relaxed) {
            self.counts().is_down.store(false, Relaxed);
        }
    }

    /// One request's failure may be that request's own doing, so it takes several to mark it down.
    /// Gives the cause as it was logged.
    pub fn note_failure(&self, error: &io::Error) -> String {
        self.counts().failures.fetch_add(1, Relaxed);
        self.failures_in_a_row.update(|count| count.saturating_add(1));
        if self.failures_in_a_row.get() >= limits::FAILURES_BEFORE_DOWN {
            self.mark_down();
        }
        let cause = format!("backend {}: {error}", self.address());
        self.warnings.emit(&cause);
        cause
    }

    pub fn mark_down(&self) {
        self.down_until.set(Some(time::now() + limits::DOWN_TIME));
        self.counts().is_down.store(true, Relaxed);
    }

    fn counts(&self) -> &Counts {
        &self.backends.counts[self.index]
    }
}

/// Closes the connections that have expired or ended, for as long as there are any.
async fn sweep(pool: Weak<Pool>) {
    loop {
        time::sleep(limits::IDLE_SWEEP).await;
        let Some(pool) = pool.upgrade() else { return };
        let (mut idle, next_sweep) = (pool.idle.borrow_mut(), time::now() + limits::IDLE_SWEEP);
        idle.retain_mut(|(link, since)| {
            *since + limits::IDLE_TIME > next_sweep && link.is_silent()
        });
        if idle.is_empty() {
            return pool.is_swept.set(false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conn::upstream::Settings;

    #[test]
    fn an_answer_on_any_loop_shows_that_a_backend_is_back() {
        let backends = vec!["http://127.0.0.1:1".parse().unwrap()];
        let shared = Arc::new(Backends::new(Settings { backends, ..Settings::default() }, None));
        let is_down = || shared.reports().all(|report| report.is_down);
        lapio::run(async {
            Pool::new(shared.clone(), 0).mark_down();
            assert!(is_down());
            Pool::new(shared.clone(), 0).note_answer();
            assert!(!is_down());
        });
    }
}
