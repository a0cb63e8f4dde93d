//! The life of the server: start, serve, and stop without losing what was received.

use super::admin::Pages;
use super::certificates::Certificates;
use super::input::{self, Intake, Phase, SharedIntake, Sockets};
use super::limits::{BACKLOG, SPARE_DESCRIPTORS, STOP_QUIET, STOP_STALL, STOP_STALL_HURRIED};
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
use std::sync::atomic::{AtomicUsize, Ordering};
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
        if !sockets.admin.is_empty() {
            let (output, stops) = (writer.status().clone(), stops.clone());
            let pages = Pages { metrics: metrics.clone(), output, stops };
            pages.spawn(std::mem::take(&mut sockets.admin), args.runtime())?;
        }

        let spool = Spool::new(writer, args.output_template.clone(), metrics.listeners.len());
        let sink = Sink { recorder: Recorder::new(zone), spool, mildest: args.severity };
        let intake = Intake::new(sink, args.max_frame);
        let acceptors = sockets.serve(args, certificates.as_ref(), &intake, &mut reactor)?;
        let acceptors = acceptors.into_iter().map(|id| (id, BACKLOG + 1)).collect();
        let taken = os::open_descriptors().max(reactor.handler_count());
        let room = descriptors.saturating_sub(taken + max_open_files + SPARE_DESCRIPTORS).max(1);

        say(banner);
        if room < args.max_connections as usize {
            tracing::warn!(
                "there are descriptors for only {room} connections, fewer than --max-connections; \
                 more senders wait (raise ulimit -n)"
            );
        }
        if args.uses_relp() && !can_sync {
            tracing::warn!("the output is not a file, so RELP acknowledges what is only written");
        }
        let mut server =
            Server { reactor, intake, metrics, acceptors, room, stops, writer_finished: false };
        server.limit_connections(room.min(args.max_connections as usize));
        Ok(server)
    }

    pub fn run(mut self) -> io::Result<()> {
        let outcome = self.serve().and_then(|()| self.stop());
        outcome.map_err(|error| match self.count_losses() {
            0 => error,
            lost => io::Error::other(format!("{error}: up to {lost} records are lost")),
        })
    }

    fn serve(&mut self) -> io::Result<()> {
        while self.stops.load(Ordering::Relaxed) == 0 {
            self.turn(None)?;
            if let Some(rest) = self.intake.borrow_mut().pace.rest(Instant::now()) {
                std::thread::sleep(rest);
            }
        }
        Ok(())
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
        input::stop_connections(Phase::Hurrying, &self.intake, &mut self.reactor);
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
        let intake = self.intake.borrow();
        intake.opened_connections - intake.closed_connections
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
