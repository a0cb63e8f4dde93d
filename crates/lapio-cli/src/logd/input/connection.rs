//! The event handler of one TCP connection: when it is read, written and closed.

use super::decoder::Decoder;
use super::{Intake, Phase, SharedIntake};
use crate::logd::limits::{
    BURST_BYTES, GOODBYE_PATIENCE, HANDSHAKE_TIMEOUT, READ_BYTES, STOP_AFTER_BURST, STOP_LINGER,
    STOP_LINGER_BYTES, STOP_QUIET,
};
use crate::logd::os;
use lapio::reactor::{Context, EventHandler, Interest, Reactor, Source};
use socket2::SockRef;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};
use std::{fmt, mem};

#[derive(Clone, Copy)]
enum Stage {
    Serving,
    /// The server is stopping. A sender that has closed may have much in flight, so it is read on.
    Lingering {
        until: Instant,
        bytes_left: usize,
    },
    /// Reading what the kernel already holds.
    Draining {
        reads_left: usize,
    },
    /// Reading is over, and only replies are left.
    Closing,
}

pub struct Connection {
    stream: TcpStream,
    decoder: Decoder,
    intake: SharedIntake,
    stage: Stage,
    /// Set while it is in the queue for room in the spool.
    waiting_since: Option<Instant>,
    /// When it last had much to read at once, moved on by its waits for room since.
    last_burst: Option<Instant>,
    is_in_awaiting_sync: bool,
}

impl Connection {
    pub(super) fn register(
        stream: TcpStream,
        decoder: Decoder,
        intake: &SharedIntake,
        reactor: &mut Reactor,
    ) -> io::Result<()> {
        let listener = decoder.origin.listener.clone();
        let connection = Connection {
            stream,
            decoder,
            intake: intake.clone(),
            stage: Stage::Serving,
            waiting_since: None,
            last_burst: None,
            is_in_awaiting_sync: false,
        };
        let id = reactor.register(connection, Interest::READ)?;
        listener.open_connections.add(1);
        intake.borrow_mut().opened_connections += 1;
        reactor.with_handler(id, |connection: &mut Connection, cx| {
            cx.set_timeout((!connection.decoder.is_established()).then_some(HANDSHAKE_TIMEOUT));
            connection.follow_phase(cx)
        });
        Ok(())
    }

    pub(super) fn follow_phase(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        self.act(cx, |this, intake, cx| match (intake.phase, this.stage) {
            (Phase::Serving, _) | (_, Stage::Draining { .. } | Stage::Closing) => {}
            _ if this.decoder.is_reliable() => this.stop_reading(false, intake),
            (Phase::Stopping, _) => {
                // Its next turn adds the whole of a wait that has begun.
                let until = this.waiting_since.unwrap_or_else(Instant::now) + STOP_LINGER;
                this.stage = Stage::Lingering { until, bytes_left: STOP_LINGER_BYTES };
                cx.set_timeout(Some(this.allowed_silence()));
            }
            (Phase::Hurrying, _) => this.drain(intake, cx),
        })
    }

    /// There is room in the spool, and it is first in the queue.
    pub(super) fn take_turn(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        self.act(cx, |this, intake, cx| {
            let waited = this.waiting_since.take().map_or(Duration::ZERO, |since| since.elapsed());
            if let Stage::Lingering { until, .. } = &mut this.stage {
                *until += waited;
            }
            this.last_burst = this.last_burst.map(|burst| burst + waited);
            this.read(intake, cx);
        })
    }

    pub(super) fn on_synced(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        self.is_in_awaiting_sync = false;
        self.act(cx, |_, _, _| {})
    }

    /// Makes a change, sends what it can, and then waits for whatever is needed next.
    fn act(
        &mut self,
        cx: &mut Context<'_>,
        change: impl FnOnce(&mut Self, &mut Intake, &mut Context<'_>),
    ) -> io::Result<()> {
        let shared = self.intake.clone();
        let intake = &mut *shared.borrow_mut();
        change(self, intake, cx);
        if let Err(fault) = self.decoder.check_sync(intake.durability) {
            self.fail(&fault, intake);
        }
        let is_closing = matches!(self.stage, Stage::Closing);
        self.decoder.reply(intake.durability, is_closing);
        self.send();

        let has_unsent = !self.decoder.unsent.is_empty();
        if self.decoder.awaits_sync() {
            if !mem::replace(&mut self.is_in_awaiting_sync, true) {
                intake.awaiting_sync.push(cx.id());
            }
        } else if is_closing && has_unsent {
            cx.set_timeout(Some(GOODBYE_PATIENCE));
        } else if is_closing {
            cx.close();
        }
        let reads = !is_closing && self.waiting_since.is_none() && self.decoder.has_room();
        cx.set_interest(match (has_unsent, reads) {
            (true, _) => Interest::WRITE,
            (false, true) => Interest::READ,
            (false, false) => Interest::NONE,
        })
    }

    fn wait_for_room(&mut self, intake: &mut Intake, cx: &mut Context<'_>) {
        if self.waiting_since.is_none() {
            self.waiting_since = Some(Instant::now());
            intake.waiting.push_back(cx.id());
        }
    }

    fn read(&mut self, intake: &mut Intake, cx: &mut Context<'_>) {
        let is_draining = match self.stage {
            Stage::Closing => return,
            stage => matches!(stage, Stage::Draining { .. }),
        };
        let len = match self.stream.read(&mut intake.buffer[..READ_BYTES]) {
            // While draining, the end may be of our own making. In TLS a sender announces its own.
            Ok(0) => {
                return self.stop_reading(!is_draining && !self.decoder.is_encrypted(), intake);
            }
            Ok(len) => len,
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock if !is_draining => return,
                ErrorKind::Interrupted => return self.wait_for_room(intake, cx),
                // Health checks end their connections with a reset.
                ErrorKind::WouldBlock | ErrorKind::ConnectionReset => {
                    return self.stop_reading(false, intake);
                }
                _ => return self.fail(&error, intake),
            },
        };
        intake.pace.note_stream(len);
        if len >= BURST_BYTES {
            self.last_burst = Some(Instant::now());
        }
        match self.decoder.push(&intake.buffer[..len], &mut intake.sink) {
            Ok(false) => self.count_read(len, intake, cx),
            Ok(true) => self.stop_reading(true, intake),
            Err(fault) => self.fail(&fault, intake),
        }
    }

    /// Moves a stop along, so that no sender can hold it up for ever.
    fn count_read(&mut self, len: usize, intake: &mut Intake, cx: &mut Context<'_>) {
        match &mut self.stage {
            Stage::Serving | Stage::Closing => {}
            Stage::Lingering { until, bytes_left }
                if len < *bytes_left && Instant::now() < *until =>
            {
                *bytes_left -= len;
                cx.set_timeout(Some(self.allowed_silence()));
            }
            Stage::Lingering { .. } => {
                let origin = &self.decoder.origin;
                intake.report_fault(format_args!(
                    "{}: closing the connection of {}, which is still sending",
                    origin.listener, origin.peer
                ));
                self.drain(intake, cx);
            }
            Stage::Draining { reads_left: 0 } => self.stop_reading(false, intake),
            Stage::Draining { reads_left } => {
                *reads_left -= 1;
                self.wait_for_room(intake, cx);
            }
        }
    }

    /// How long a stop waits for more. A burst can overflow the kernel's buffer, and the sender is
    /// then silent until its timer has it send the lost segments again.
    fn allowed_silence(&self) -> Duration {
        let left = |burst: Instant| STOP_AFTER_BURST.saturating_sub(burst.elapsed());
        self.last_burst.map_or(Duration::ZERO, left).max(STOP_QUIET)
    }

    fn drain(&mut self, intake: &mut Intake, cx: &mut Context<'_>) {
        os::refuse_more(&self.stream);
        let held = SockRef::from(&self.stream).recv_buffer_size().unwrap_or(0);
        // One more for the remainder, and one for what the kernel takes past its limit.
        self.stage = Stage::Draining { reads_left: held / READ_BYTES + 2 };
        self.wait_for_room(intake, cx);
    }

    fn stop_reading(&mut self, clean: bool, intake: &mut Intake) {
        self.stage = Stage::Closing;
        self.decoder.finish(clean, &mut intake.sink);
    }

    fn fail(&mut self, fault: &dyn fmt::Display, intake: &mut Intake) {
        let origin = &self.decoder.origin;
        origin.listener.failed_connections.add(1);
        intake.report_fault(format_args!(
            "{}: ended the connection of {}: {fault}",
            origin.listener, origin.peer
        ));
        self.stop_reading(false, intake);
    }

    fn send(&mut self) {
        let unsent = &mut self.decoder.unsent;
        if unsent.is_empty() {
            return;
        }
        match self.stream.write(unsent) {
            Ok(len) if len < unsent.len() => drop(unsent.drain(..len)),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            // After a failure, what the sender had sent is still read, up to the same failure.
            Ok(_) | Err(_) => *unsent = Vec::new(),
        }
    }
}

impl EventHandler for Connection {
    fn source(&self) -> Source<'_> {
        Source::from(&self.stream)
    }

    fn on_readable(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        self.act(cx, |this, intake, cx| match intake.must_wait() {
            true => this.wait_for_room(intake, cx),
            false => this.read(intake, cx),
        })
    }

    fn on_writable(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        self.act(cx, |_, _, _| {})
    }

    fn on_timeout(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        // Time in the queue is the server's doing, and is not held against the sender.
        let is_waiting = self.waiting_since.is_some();
        self.act(cx, |this, intake, cx| match this.stage {
            Stage::Serving if this.decoder.is_established() => {}
            Stage::Serving if is_waiting => cx.set_timeout(Some(HANDSHAKE_TIMEOUT)),
            Stage::Serving => {
                let fault = format!("it did not finish its handshake in {HANDSHAKE_TIMEOUT:?}");
                this.fail(&fault, intake);
            }
            Stage::Lingering { .. } if is_waiting => cx.set_timeout(Some(STOP_QUIET)),
            Stage::Lingering { .. } => this.drain(intake, cx),
            Stage::Closing if !this.decoder.awaits_sync() => cx.close(),
            Stage::Draining { .. } | Stage::Closing => {}
        })
    }

    fn on_close(mut self: Box<Self>, _: &mut Reactor, error: Option<io::Error>) {
        let shared = self.intake.clone();
        let intake = &mut *shared.borrow_mut();
        if let Some(error) = error {
            self.fail(&error, intake);
        }
        self.decoder.origin.listener.open_connections.subtract(1);
        intake.closed_connections += 1;
    }
}
