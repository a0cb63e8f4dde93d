//! The life of the server: start, serve, and stop without losing what was received.

use super::admin::Pages;
use super::certificates::Certificates;
use super::input::{self, Intake, Phase, SharedIntake, Sockets};
use super::limits::{
    BACKLOG, COMPLAINT_INTERVAL, CONNECTIONS, EXCESS_CONNECTIONS, FEW_CONNECTIONS, FULL_PATIENCE,
    SPARE_DESCRIPTORS, STOP_QUIET, STOP_STALL, STOP_STALL_HURRIED,
};
use super::metrics::Metrics;
use super::output::{Spool, WriterHandle};
use super::record::Recorder;
use super::sink::Sink;
use super::{Args, os};
use crate::activation::Inherited;
use crate::diagnostics::say;
use jiff::tz::TimeZone;
use lapio::reactor::{Acceptor, EventHandler, HandlerId, Interest, Reactor};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

pub struct Server {
    reactor: Reactor,
    intake: SharedIntake,
    metrics: Metrics,
    /// Each with how many more it accepts once the server is stopping: all that its backlog held.
    acceptors: Vec<(HandlerId, usize)>,
    /// How many connections there are descriptors for, once the output has been left its own.
    room: usize,
    /// Since when as many connections have been open as may be.
    full_since: Option<Instant>,
    /// When that was last warned of.
    warned_full: Option<Instant>,
    /// Whether it has been so for long enough that newcomers are turned away.
    is_refusing: Arc<AtomicBool>,
    /// How many signals have asked for a stop.
    stops: Arc<AtomicUsize>,
    writer_finished: bool,
}

impl Server {
    pub fn start(args: &Args, inherited: Inherited) -> io::Result<Server> {
        crate::os::raise_descriptor_limit();
        let descriptors = crate::os::descriptor_limit().soft.map_or(usize::MAX, |n| n as usize);
        let max_open_files = args.open_files(descriptors);
        let (zone, mut reactor) = (TimeZone::system(), Reactor::with_mechanism(args.backend)?);
        let (destination, rotation) = (args.destination(max_open_files), args.rotation(&zone)?);
        let certificates = Certificates::load(args)?;
        let writer = WriterHandle::spawn(args.sync_interval, reactor.remote())?;

        // Signals come before the sockets, whose senders a default action would abandon. Those come
        // before the output, so that a second server on the same address never touches that.
        let stops = watch_signals(&writer, certificates.clone(), &reactor)?;
        let mut sockets = Sockets::open(args, inherited)?;
        let metrics = sockets.metrics.clone();
        let can_sync = await_output(writer.open(destination, rotation, metrics.clone()), &stops)?;

        let mut banner: String =
            metrics.listeners.iter().map(|l| format!("listening on {l}\n")).collect();
        for listener in &sockets.admin {
            banner += &format!("listening on admin {}\n", listener.local_addr()?);
        }
        let is_refusing = Arc::<AtomicBool>::default();
        if !sockets.admin.is_empty() {
            let (output, stops) = (writer.status().clone(), stops.clone());
            let pages =
                Pages { metrics: metrics.clone(), output, stops, is_refusing: is_refusing.clone() };
            pages.spawn(std::mem::take(&mut sockets.admin), args.runtime())?;
        }

        let spool = Spool::new(writer, args.output_template.clone(), metrics.listeners.len());
        let (recorder, max_frame) = (Recorder::new(zone), args.max_frame);
        let intake = Intake::new(Sink { recorder, spool, mildest: args.severity, max_frame });
        let acceptors = sockets.serve(args, certificates.as_ref(), &intake, &mut reactor)?;
        let acceptors = acceptors.into_iter().map(|id| (id, BACKLOG + 1)).collect();
        let taken = os::open_descriptors().max(reactor.handler_count());
        let room = descriptors.saturating_sub(taken + max_open_files + SPARE_DESCRIPTORS).max(1);

        say(banner);
        let wanted = args.max_connections.map(|most| most as usize);
        if room < wanted.unwrap_or(FEW_CONNECTIONS) {
            tracing::warn!("there are descriptors for only {room} connections (raise ulimit -n)");
        }
        if args.uses_relp() && !can_sync {
            tracing::warn!("the output is not a file, so RELP acknowledges what is only written");
        }
        let most = room.min(wanted.unwrap_or(CONNECTIONS));
        intake.borrow_mut().max_connections = most;
        let mut server = Server {
            reactor,
            intake,
            metrics,
            acceptors,
            room,
            full_since: None,
            warned_full: None,
            is_refusing,
            stops,
            writer_finished: false,
        };
        server.limit_connections(most);
        Ok(server)
    }

    pub fn run(mut self) -> io::Result<()> {
        let outcome = self.serve().and_then(|()| self.stop());
        outcome.map_err(|error| match self.count_losses() {
            0 => error,
            lost => io::Error::other(format!("{error}: up to {lost} records are lost")),
        })?;
        match self.intake.borrow().cut_off {
            0 => Ok(()),
            count => Err(io::Error::other(format!(
                "records may be lost: the stop cut off {count} of its senders (RELP would send them again)"
            ))),
        }
    }

    fn serve(&mut self) -> io::Result<()> {
        while self.stops.load(Ordering::Relaxed) == 0 {
            let timeout = self.watch_limit();
            self.turn(timeout)?;
            if let Some(rest) = self.intake.borrow_mut().pace.rest(Instant::now()) {
                std::thread::sleep(rest);
            }
        }
        Ok(())
    }

    /// At the limit on connections senders wait in the backlog, in case that passes, and are then
    /// turned away. Returns when to call this again, at latest.
    fn watch_limit(&mut self) -> Option<Duration> {
        let (is_full, most) =
            (self.intake.borrow().is_full(), self.intake.borrow().max_connections);
        self.full_since = is_full.then(|| self.full_since.unwrap_or_else(Instant::now));
        if is_full && self.warned_full.is_none_or(|when| when.elapsed() >= COMPLAINT_INTERVAL) {
            self.warned_full = Some(Instant::now());
            tracing::warn!(
                "{most} connections are open (--max-connections), so further senders wait, and \
                 after {FULL_PATIENCE:?} are turned away"
            );
        }
        let left = self.full_since.map(|since| FULL_PATIENCE.saturating_sub(since.elapsed()));
        let is_refusing = left == Some(Duration::ZERO);
        if self.is_refusing.load(Ordering::Relaxed) != is_refusing {
            self.is_refusing.store(is_refusing, Ordering::Relaxed);
            self.limit_connections(most + if is_refusing { EXCESS_CONNECTIONS } else { 0 });
        }
        left.filter(|_| !is_refusing)
    }

    fn stop(&mut self) -> io::Result<()> {
        input::stop_connections(Phase::Stopping, &self.intake, &mut self.reactor);
        self.persist_until(Server::has_no_senders)?;
        // Last, as their senders cannot wait for a successor.
        input::drain_datagrams(&mut self.reactor);
        self.persist_until(|server| server.reactor.handler_count() == 0)?;
        self.intake.borrow_mut().sink.spool.close();
        self.persist_until(|server| server.writer_finished)
    }

    /// After the output has failed: how many records were not written, of all that the kernel took.
    fn count_losses(&mut self) -> u64 {
        self.intake.borrow_mut().sink.spool.abandon();
        input::stop_connections(Phase::GivingUp, &self.intake, &mut self.reactor);
        input::drain_datagrams(&mut self.reactor);
        self.accept_backlogs();
        while self.intake.borrow().can_serve_waiting() {
            input::serve_waiting(&self.intake, &mut self.reactor);
            self.accept_backlogs();
        }
        self.metrics.unwritten()
    }

    fn turn(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let flush = self.intake.borrow_mut().sink.spool.tick();
        let can_read = self.intake.borrow().can_serve_waiting().then_some(Duration::ZERO);
        self.reactor.handle_events([timeout, flush, can_read].into_iter().flatten().min())?;
        input::acknowledge(&self.intake, &mut self.reactor);
        input::serve_waiting(&self.intake, &mut self.reactor);
        let outcome = self.intake.borrow().sink.spool.writer().outcome();
        self.writer_finished = outcome.transpose()?.is_some();
        Ok(())
    }

    fn open_connections(&self) -> usize {
        self.intake.borrow().open_connections()
    }

    fn limit_connections(&mut self, most: usize) {
        let listeners = self.reactor.handler_count() - self.open_connections();
        for &(id, _) in &self.acceptors {
            self.reactor.with_handler(id, |acceptor: &mut Acceptor, _| {
                acceptor.set_max_handlers(listeners.saturating_add(most));
                Ok(())
            });
        }
    }

    fn has_no_senders(&mut self) -> bool {
        self.accept_backlogs();
        self.acceptors.is_empty() && self.open_connections() == 0
    }

    /// The kernel has acknowledged what senders in the backlog wrote, so they count as received.
    /// A listener stays open until they have all been accepted, as descriptors come free.
    fn accept_backlogs(&mut self) {
        self.limit_connections(self.room);
        let Server { acceptors, reactor, intake, .. } = self;
        acceptors.retain_mut(|(id, left)| {
            while *left > 0 {
                let before = intake.borrow().opened_connections;
                reactor.with_handler(*id, |acceptor: &mut Acceptor, cx| {
                    cx.set_interest(Interest::READ)?;
                    acceptor.on_readable(cx)
                });
                let accepted = intake.borrow().opened_connections - before;
                *left = left.saturating_sub(accepted);
                // It has paused for want of room. From now on only this function wakes it.
                if reactor.interest(*id) == Some(Interest::NONE) {
                    return reactor.with_handler(*id, |_: &mut Acceptor, cx| {
                        cx.set_timeout(None);
                        Ok(())
                    });
                }
                if accepted == 0 {
                    break;
                }
            }
            reactor.remove(*id);
            false
        });
    }

    /// Turns until `done`, unless the stop gets nowhere for too long.
    fn persist_until(&mut self, done: impl Fn(&mut Server) -> bool) -> io::Result<()> {
        let (mut progress, mut since) = ((0, 0), Instant::now());
        while !done(self) {
            let is_hurried = self.stops.load(Ordering::Relaxed) > 1;
            if is_hurried && self.intake.borrow().phase < Phase::Hurrying {
                input::stop_connections(Phase::Hurrying, &self.intake, &mut self.reactor);
            }
            let intake = self.intake.borrow();
            let now = (intake.sink.spool.status().progress(), intake.closed_connections);
            let patience = if is_hurried { STOP_STALL_HURRIED } else { STOP_STALL };
            if std::mem::replace(&mut progress, now) != now || intake.can_serve_waiting() {
                since = Instant::now();
            } else if since.elapsed() >= patience {
                return Err(io::Error::other(format!(
                    "gave up on the output, which has taken and synced nothing for {patience:?}"
                )));
            }
            drop(intake);
            self.turn(Some(STOP_QUIET))?;
        }
        Ok(())
    }
}

/// Returns the count of signals that have asked for a stop.
fn watch_signals(
    writer: &WriterHandle,
    certificates: Option<Certificates>,
    reactor: &Reactor,
) -> io::Result<Arc<AtomicUsize>> {
    let stops = Arc::<AtomicUsize>::default();
    let (counter, remote, reopen) = (stops.clone(), reactor.remote(), writer.reopener());
    os::watch_signals(move |request| match request {
        os::Request::Reopen => reopen(),
        os::Request::Reload => {
            reopen();
            certificates.iter().for_each(Certificates::reload);
        }
        os::Request::Upgrade => tracing::warn!(
            "SIGUSR2 does nothing: restart logd to upgrade it (sockets from systemd leave no gap)"
        ),
        os::Request::Stop => {
            counter.fetch_add(1, Ordering::Relaxed);
            remote.wake();
        }
    })?;
    Ok(stops)
}

/// Opening a named pipe waits for its reader, and a signal must be able to end that wait.
fn await_output(opened: Receiver<io::Result<bool>>, stops: &AtomicUsize) -> io::Result<bool> {
    loop {
        let is_stopping = stops.load(Ordering::Relaxed) > 0;
        match opened.recv_timeout(STOP_STALL_HURRIED) {
            Ok(opened) => return opened,
            Err(RecvTimeoutError::Timeout) if !is_stopping => {}
            Err(_) => return Err(io::Error::other("stopped before the output could be opened")),
        }
    }
}
