//! The event handler of one TCP connection: when it is read, written and closed.

use super::decoder::Decoder;
use super::{Intake, Phase, SharedIntake};
use crate::logd::limits::{
    BURST_BYTES, FIRST_MESSAGE_DELAY, GOODBYE_PATIENCE, HANDSHAKE_TIMEOUT, LONG_MESSAGE_BYTES,
    LONG_MESSAGE_TIMEOUT, READ_BYTES, STOP_AFTER_BURST, STOP_HINT, STOP_LINGER, STOP_LINGER_BYTES,
    STOP_QUIET,
};
use crate::logd::os;
use lapio::reactor::{Context, EventHandler, Interest, Reactor, Source};
use socket2::SockRef;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};
use std::{fmt, mem};

#[derive(Clone, Copy)]
enum Stage {
    Serving,
    /// It is to be closed. A sender that has closed may have much in flight, so it is read on.
    Lingering {
        /// Moved on by its waits for the server.
        since: Instant,
        bytes_left: usize,
    },
    /// Reading what the kernel already holds.
    Draining {
        reads_left: usize,
    },
    /// Reading is over, and only replies are left.
    Closing,
}

/// The right to hold a long unfinished message, which only a few have at once.
#[derive(Clone, Copy, PartialEq)]
enum Slot {
    None,
    Awaited,
    Held,
}

pub struct Connection {
    stream: TcpStream,
    decoder: Decoder,
    intake: SharedIntake,
    stage: Stage,
    slot: Slot,
    /// Set while it is in the queue for room in the spool, or for a slot.
    waiting_since: Option<Instant>,
    /// It came past `--max-connections`.
    is_excess: bool,
    /// It has sent a FIN, which tells the sender to go elsewhere.
    has_hinted: bool,
    /// It stopped reading while the sender may have had more.
    is_cut_off: bool,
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
        let is_excess = intake.borrow().is_full() && intake.borrow().phase == Phase::Serving;
        let connection = Connection {
            stream,
            decoder,
            intake: intake.clone(),
            stage: Stage::Serving,
            slot: Slot::None,
            waiting_since: None,
            is_excess,
            has_hinted: false,
            is_cut_off: false,
            last_burst: None,
            is_in_awaiting_sync: false,
        };
        let id = reactor.register(connection, Interest::READ)?;
        listener.open_connections.add(1);
        intake.borrow_mut().opened_connections += 1;
        reactor.with_handler(id, |connection: &mut Connection, cx| {
            if is_excess {
                let intake = &mut *intake.borrow_mut();
                intake.excess_connections += 1;
                connection
                    .report(&"it is past --max-connections (raise that, or ulimit -n)", intake);
            }
            cx.set_timeout((!connection.decoder.is_established()).then_some(HANDSHAKE_TIMEOUT));
            connection.follow_phase(cx)
        });
        Ok(())
    }

    pub(super) fn follow_phase(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        self.act(cx, |this, intake, cx| match (intake.phase, this.stage) {
            (_, Stage::Draining { .. } | Stage::Closing) => {}
            (Phase::Serving, _) if !this.is_excess => {}
            _ if this.decoder.is_reliable() => this.stop_reading(false, intake),
            (Phase::GivingUp, _) => this.drain(intake, cx),
            _ => {
                // Its next turn adds the whole of a wait that has begun.
                let since = this.waiting_since.unwrap_or_else(Instant::now);
                this.stage = Stage::Lingering { since, bytes_left: STOP_LINGER_BYTES };
                this.linger(0, intake, cx);
            }
        })
    }

    /// There is room in the spool, and it is first in the queue.
    pub(super) fn take_turn(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        self.act(cx, |this, intake, cx| {
            let waited = this.waiting_since.take().map_or(Duration::ZERO, |since| since.elapsed());
            if let Stage::Lingering { since, .. } = &mut this.stage {
                *since += waited;
            }
            this.last_burst = this.last_burst.map(|burst| burst + waited);
            this.read(intake, cx);
        })
    }

    /// A slot is free, and it is first in the queue.
    pub(super) fn take_slot(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        self.act(cx, |this, intake, cx| {
            if this.slot == Slot::Awaited {
                this.slot = Slot::Held;
                intake.free_slots -= 1;
                intake.waiting.push_back(cx.id());
                if matches!(this.stage, Stage::Serving) {
                    cx.set_timeout(Some(LONG_MESSAGE_TIMEOUT));
                }
            }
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

    /// How much it may read now without passing the budget for unfinished messages. `None` if it
    /// has to wait for a slot.
    fn allowance(&mut self, intake: &mut Intake, cx: &mut Context<'_>) -> Option<usize> {
        if self.slot == Slot::None && intake.free_slots > 0 && intake.awaiting_slot.is_empty() {
            self.slot = Slot::Held;
            intake.free_slots -= 1;
        }
        if self.slot == Slot::Held || matches!(self.stage, Stage::Draining { .. }) {
            return Some(READ_BYTES);
        }
        let room = LONG_MESSAGE_BYTES.saturating_sub(self.decoder.unfinished());
        if room == 0 {
            (self.slot, self.waiting_since) = (Slot::Awaited, Some(Instant::now()));
            intake.awaiting_slot.push_back(cx.id());
        }
        (room > 0).then_some(room)
    }

    fn read(&mut self, intake: &mut Intake, cx: &mut Context<'_>) {
        if matches!(self.stage, Stage::Closing) {
            return;
        }
        let Some(allowance) = self.allowance(intake, cx) else { return };
        let (before, held_lines) = (self.decoder.unfinished(), self.decoder.holds_lines());
        self.read_up_to(allowance, intake, cx);
        let after = self.decoder.unfinished();
        if after < LONG_MESSAGE_BYTES && self.slot == Slot::Held {
            self.slot = Slot::None;
            intake.free_slots += 1;
        }
        if !matches!(self.stage, Stage::Serving) {
            return;
        }
        if self.decoder.holds_lines() {
            if !held_lines {
                cx.set_timeout(Some(FIRST_MESSAGE_DELAY));
            }
        } else if self.slot == Slot::Held && !(LONG_MESSAGE_BYTES..=after).contains(&before) {
            cx.set_timeout(Some(LONG_MESSAGE_TIMEOUT));
        }
    }

    fn read_up_to(&mut self, most: usize, intake: &mut Intake, cx: &mut Context<'_>) {
        let has_backlog = self.decoder.has_backlog();
        let len = if has_backlog { Some(0) } else { self.receive(most, intake, cx) };
        let Some(len) = len else { return };
        match self.decoder.push(&intake.buffer[..len], &mut intake.sink) {
            Ok(false) => self.linger(len, intake, cx),
            Ok(true) => self.stop_reading(true, intake),
            Err(fault) => self.fail(&fault, intake),
        }
        if self.decoder.has_backlog() {
            self.wait_for_room(intake, cx);
        }
    }

    /// Reads into the shared buffer, and returns how much came, if anything did.
    fn receive(&mut self, most: usize, intake: &mut Intake, cx: &mut Context<'_>) -> Option<usize> {
        let is_draining = matches!(self.stage, Stage::Draining { .. });
        match self.stream.read(&mut intake.buffer[..most]) {
            // Once it is being closed, the end may be of our own making. In TLS a sender announces its own.
            Ok(0) => {
                let is_clean = !is_draining && !self.has_hinted && !self.decoder.is_encrypted();
                self.stop_reading(is_clean, intake);
            }
            Ok(len) => {
                intake.pace.note_stream(len);
                if len >= BURST_BYTES {
                    self.last_burst = Some(Instant::now());
                }
                return Some(len);
            }
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock if !is_draining => {}
                ErrorKind::Interrupted => self.wait_for_room(intake, cx),
                // Health checks end their connections with a reset.
                ErrorKind::WouldBlock | ErrorKind::ConnectionReset => {
                    self.stop_reading(false, intake);
                }
                _ => self.fail(&error, intake),
            },
        }
        None
    }

    /// Moves a close along after a read of `len` bytes, so that no sender can hold it up for ever.
    fn linger(&mut self, len: usize, intake: &mut Intake, cx: &mut Context<'_>) {
        let patience = if intake.phase == Phase::Hurrying { STOP_QUIET } else { STOP_LINGER };
        match &mut self.stage {
            Stage::Serving | Stage::Closing => {}
            Stage::Lingering { since, bytes_left }
                if len == 0 || (len < *bytes_left && since.elapsed() < patience) =>
            {
                *bytes_left -= len;
                // rsyslog and syslog-ng look for a FIN before they write, and so lose nothing. It
                // does not come at once, since it makes some kinds of `nc` drop their input.
                let is_due = self.is_excess || (len > 0 && since.elapsed() >= STOP_HINT);
                if is_due && !self.has_hinted && self.decoder.is_established() {
                    self.decoder.reply(intake.durability, false);
                    self.send();
                    self.has_hinted = self.stream.shutdown(Shutdown::Write).is_ok();
                }
                cx.set_timeout(Some(match intake.phase {
                    Phase::Serving => STOP_AFTER_BURST,
                    Phase::Stopping => self.retransmission_time().max(STOP_QUIET),
                    Phase::Hurrying | Phase::GivingUp => STOP_QUIET,
                }));
            }
            Stage::Lingering { .. } => {
                self.cut_off(intake);
                self.drain(intake, cx);
            }
            Stage::Draining { reads_left } => {
                let left = reads_left.checked_sub((len > 0).into());
                if len > 0 && intake.phase != Phase::GivingUp {
                    self.cut_off(intake);
                }
                let Some(reads_left) = left else { return self.stop_reading(false, intake) };
                self.stage = Stage::Draining { reads_left };
                self.wait_for_room(intake, cx);
            }
        }
    }

    /// A burst can overflow the kernel's buffer, and the sender is then silent until its timer has
    /// it send the lost segments again. This is how much longer that may take.
    fn retransmission_time(&self) -> Duration {
        let left = |burst: Instant| STOP_AFTER_BURST.saturating_sub(burst.elapsed());
        self.last_burst.map_or(Duration::ZERO, left)
    }

    fn cut_off(&mut self, intake: &mut Intake) {
        if !mem::replace(&mut self.is_cut_off, true) {
            intake.cut_off += usize::from(intake.phase != Phase::Serving);
            self.report(&"it was still sending, and the rest is lost", intake);
        }
    }

    fn drain(&mut self, intake: &mut Intake, cx: &mut Context<'_>) {
        os::refuse_more(&self.stream);
        let held = SockRef::from(&self.stream).recv_buffer_size().unwrap_or(0);
        // One more for the remainder, and one for what the kernel takes past its limit.
        self.stage = Stage::Draining { reads_left: held / READ_BYTES + 2 };
        if self.slot == Slot::Awaited {
            (self.slot, self.waiting_since) = (Slot::None, None);
        }
        self.wait_for_room(intake, cx);
    }

    fn stop_reading(&mut self, clean: bool, intake: &mut Intake) {
        self.stage = Stage::Closing;
        self.decoder.finish(clean, &mut intake.sink);
        intake.free_slots += usize::from(mem::replace(&mut self.slot, Slot::None) == Slot::Held);
    }

    fn fail(&mut self, fault: &dyn fmt::Display, intake: &mut Intake) {
        self.report(fault, intake);
        self.stop_reading(false, intake);
    }

    fn report(&self, fault: &dyn fmt::Display, intake: &mut Intake) {
        let origin = &self.decoder.origin;
        origin.listener.failed_connections.add(1);
        intake.report_fault(format_args!(
            "{}: ended the connection of {}: {fault}",
            origin.listener, origin.peer
        ));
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
            Stage::Serving if this.decoder.holds_lines() && is_waiting => {
                cx.set_timeout(Some(FIRST_MESSAGE_DELAY));
            }
            Stage::Serving if this.decoder.holds_lines() => {
                this.decoder.release_lines(&mut intake.sink);
                cx.set_timeout(Some(LONG_MESSAGE_TIMEOUT));
            }
            Stage::Serving if this.slot == Slot::Held && this.decoder.is_established() => {
                if is_waiting || intake.awaiting_slot.is_empty() {
                    return cx.set_timeout(Some(LONG_MESSAGE_TIMEOUT));
                }
                let fault = format!(
                    "it left a long message unfinished for {LONG_MESSAGE_TIMEOUT:?} while others waited"
                );
                this.fail(&fault, intake);
            }
            Stage::Serving if this.decoder.is_established() => {}
            Stage::Serving if is_waiting => cx.set_timeout(Some(HANDSHAKE_TIMEOUT)),
            Stage::Serving => {
                let fault = format!("it did not finish its handshake in {HANDSHAKE_TIMEOUT:?}");
                this.fail(&fault, intake);
            }
            Stage::Lingering { .. } if is_waiting => cx.set_timeout(Some(STOP_QUIET)),
            Stage::Lingering { .. } => {
                if intake.phase == Phase::Hurrying && !this.retransmission_time().is_zero() {
                    this.cut_off(intake);
                }
                this.drain(intake, cx);
            }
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
        intake.excess_connections -= usize::from(self.is_excess);
    }
}
