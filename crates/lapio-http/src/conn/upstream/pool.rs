//! One server as one loop knows it: its connections, and its health.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use lapio::{Buf, Op, time};
use tokio::sync::Mutex;

use super::address::Address;
use super::backends::{Backends, Counts, Role};
use super::exchange::Failure;
use super::health::Health;
use super::socket::Socket;
use super::{descriptors, http2};
use crate::error::{Warnings, context};
use crate::limits::{FLOOR_FILL_BYTES, WORKER_HOLD, client, proxy as limits};
use crate::proto::fastcgi::RequestId;

pub struct Pool {
    backends: Arc<Backends>,
    index: usize,
    /// For the access log.
    pub name: Rc<str>,
    /// The one that was used last comes last, and is taken first, so that a surplus expires.
    idle: RefCell<Vec<(Link, Instant)>>,
    is_swept: Cell<bool>,
    multiplexed: RefCell<Vec<Rc<http2::Connection>>>,
    /// What it chose when it last had the choice.
    speaks_http2: Cell<Option<bool>>,
    requires_http1: Cell<bool>,
    /// Held while a connection is made that may turn out to be HTTP/2.
    pub(super) connecting: Mutex<()>,
    pub(super) health: Health,
    warnings: Warnings,
}

/// A connection that is ready for a request.
pub struct Link {
    pub socket: Socket,
    /// Started ahead of the request, so that it shows whether the backend has closed meanwhile.
    pub receiving: Op<Buf>,
    /// That of its next request, in FastCGI.
    pub id: RequestId,
}

impl Link {
    pub fn new(socket: Socket) -> Self {
        Link { receiving: socket.recv(), socket, id: RequestId::FIRST }
    }

    /// A crowd of new connections would each read ahead, before any client has read.
    pub fn first(socket: Socket) -> Self {
        Link { receiving: socket.recv_at_most(FLOOR_FILL_BYTES), socket, id: RequestId::FIRST }
    }

    /// Bytes that nobody asked for must never be taken for the next client's response.
    pub fn is_silent(&mut self) -> bool {
        (&mut self.receiving).now_or_never().is_none()
    }
}

impl Pool {
    pub fn new(backends: Arc<Backends>, index: usize) -> Rc<Self> {
        let name = backends.settings.backends[index].to_string().into();
        let speaks_http2 = Cell::new(backends.settings.backends[index].is_h2c().then_some(true));
        let (idle, is_swept, multiplexed, connecting, health, warnings) = Default::default();
        Rc::new(Pool {
            backends,
            index,
            name,
            idle,
            is_swept,
            multiplexed,
            speaks_http2,
            requires_http1: Cell::new(false),
            connecting,
            health,
            warnings,
        })
    }

    pub fn address(&self) -> &Address {
        &self.backends.settings.backends[self.index]
    }

    pub fn timeout(&self) -> Duration {
        self.backends.settings.timeout
    }

    pub fn connect_timeout(&self) -> Duration {
        self.backends.settings.connect_timeout
    }

    pub fn is_for_proxy(&self) -> bool {
        self.backends.role == Role::Proxy
    }

    pub fn speaks_http2(&self) -> Option<bool> {
        self.speaks_http2.get()
    }

    pub fn may_speak_http2(&self) -> bool {
        self.address().may_speak_http2() && !self.requires_http1.get()
    }

    /// IIS offers HTTP/2, and then asks for this where it wants a login or a certificate.
    pub fn require_http1(&self) {
        self.requires_http1.set(true);
        self.speaks_http2.set(Some(false));
    }

    /// Also says whether the connection is for HTTP/2. Fails with `QuotaExceeded`, through no fault of
    /// the server's, if descriptors are short.
    pub async fn connect(&self, may_be_http2: bool) -> io::Result<(Socket, bool)> {
        let _opening = descriptors::reserve()?;
        let tls = self.backends.tls.as_ref();
        let tls = tls.map(|tls| if may_be_http2 { &tls.any_version } else { &tls.http1 });
        let connected = Socket::connect(self.address(), tls).await;
        let (socket, chose_http2) = connected.map_err(|error| context("cannot connect", error))?;
        socket.set_send_timeout(self.timeout());
        let is_http2 = may_be_http2 && (chose_http2 || self.address().is_h2c());
        if may_be_http2 {
            self.speaks_http2.set(Some(is_http2));
        }
        Ok((socket, is_http2))
    }

    /// An HTTP/2 connection with room for a request.
    pub fn multiplexed(&self) -> Option<Rc<http2::Connection>> {
        let mut all = self.multiplexed.borrow_mut();
        all.retain(|connection| !connection.with(|protocol| protocol.is_retired()));
        all.iter().find(|connection| connection.with(|protocol| protocol.has_room())).cloned()
    }

    pub async fn start_multiplexed(&self, socket: Socket) -> io::Result<Rc<http2::Connection>> {
        let window = if self.is_for_proxy() { client::PROXY_WINDOW } else { client::WINDOW };
        // A server says which requests crossed its close, so these can be kept for long.
        let connection = http2::Connection::open(socket, window, client::IDLE_TIME).await;
        let connection = connection.map_err(|error| context("cannot connect", error))?;
        self.multiplexed.borrow_mut().push(connection.clone());
        Ok(connection)
    }

    /// A request that cannot be repeated gets only one that the backend is not about to close.
    pub fn take_idle(&self, may_repeat: bool) -> Option<Link> {
        let is_fit = |since: Instant| may_repeat || time::now() < since + limits::FRESH_TIME;
        let mut idle = self.idle.borrow_mut();
        if self.address().is_fastcgi() && !may_repeat {
            // A worker may retire after any request. Closing one frees it for the new connection.
            idle.pop();
            return None;
        }
        let fit = std::iter::from_fn(|| idle.pop_if(|(_, since)| is_fit(*since)));
        fit.map(|(link, _)| link).find_map(|mut link| link.is_silent().then_some(link))
    }

    pub fn keep(self: &Rc<Self>, socket: Socket, id: RequestId) {
        let mut idle = self.idle.borrow_mut();
        if idle.len() < limits::IDLE_CONNECTIONS {
            idle.push((Link { id, ..Link::new(socket) }, time::now()));
            if !self.is_swept.replace(true) {
                let (period, idle_time) = match self.is_for_proxy() {
                    _ if self.address().is_fastcgi() => (WORKER_HOLD / 2, WORKER_HOLD),
                    true => (limits::IDLE_SWEEP, limits::IDLE_TIME),
                    false => (limits::IDLE_SWEEP, client::IDLE_TIME),
                };
                lapio::spawn(sweep(Rc::downgrade(self), period, idle_time));
            }
        }
    }

    pub fn is_available(&self) -> bool {
        self.health.is_available() && !self.counts().fails_its_checks()
    }

    pub fn active(&self) -> u64 {
        self.counts().active.load(Relaxed)
    }

    pub fn note_attempt(&self) {
        self.counts().requests.fetch_add(1, Relaxed);
    }

    pub fn note_answer(&self) {
        self.health.note_answer();
        // Another loop may have set it, or this one's pool from before a reload.
        if self.counts().is_down.load(Relaxed) {
            self.counts().is_down.store(false, Relaxed);
        }
    }

    /// Gives the cause as it was logged.
    pub fn note_failure(&self, error: &io::Error) -> String {
        self.counts().failures.fetch_add(1, Relaxed);
        if self.health.note_failure() {
            self.mark_down();
        }
        let cause = format!("backend {}: {error}", self.address());
        self.warnings.emit(&cause);
        cause
    }

    /// For a failure that comes after the head of the response.
    pub fn report(&self, failure: Failure) -> io::Error {
        match failure {
            Failure::Client(error) => error,
            // Not the error itself, or a TLS failure would be taken for one of the client's.
            _ if self.is_for_proxy() => io::Error::other(self.note_failure(&failure.into_error())),
            _ => context(self.address(), failure.into_error()),
        }
    }

    pub fn mark_down(&self) {
        self.health.mark_down();
        self.counts().is_down.store(true, Relaxed);
    }

    pub(super) fn counts(&self) -> &Counts {
        &self.backends.counts[self.index]
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.multiplexed.take().iter().for_each(|it| it.with(|protocol| protocol.retire()));
    }
}

/// Closes the connections that have expired or ended, for as long as there are any.
async fn sweep(pool: Weak<Pool>, period: Duration, idle_time: Duration) {
    loop {
        time::sleep(period).await;
        let Some(pool) = pool.upgrade() else { return };
        let (mut idle, next_sweep) = (pool.idle.borrow_mut(), time::now() + period);
        idle.retain_mut(|(link, since)| *since + idle_time > next_sweep && link.is_silent());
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
