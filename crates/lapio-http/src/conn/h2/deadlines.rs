//! When an HTTP/2 connection, or one of its streams, has waited long enough.

use std::mem;
use std::task::Context;
use std::time::Duration;

use futures_util::FutureExt;
use lapio::time::{self, Sleep};

use super::{Batch, End, Session};
use crate::conn::waiting::Ticket;
use crate::handler::Handler;
use crate::limits::http2::{GOAWAY_WAIT, LINGER, PROGRESS_CHECKS};

#[derive(Default)]
pub struct Deadlines<'a> {
    ticket: Option<Ticket<'a>>,
    /// The next look at the streams' progress.
    check: Option<Box<Sleep>>,
    /// The next look at the streams that are answered, and whose clients are still sending.
    linger: Option<Box<Sleep>>,
    /// The end of the wait for the client to acknowledge a stop.
    stop: Option<Box<Sleep>>,
    /// Whether a send has had to wait since the last look.
    pub socket_was_busy: bool,
}

impl Deadlines<'_> {
    /// Only a request restarts the idle time: pings and settings do not.
    #[inline]
    pub fn note_request(&mut self) {
        self.ticket = None;
    }
}

fn has_passed(timer: &mut Option<Box<Sleep>>, wait: Duration, cx: &mut Context) -> bool {
    let has_passed = timer.get_or_insert_with(|| Box::new(time::sleep(wait))).poll_unpin(cx);
    timer.take_if(|_| has_passed.is_ready()).is_some()
}

impl<H: Handler> Session<'_, H> {
    pub(super) fn check_deadlines(&mut self, batch: &mut Batch, cx: &mut Context) -> Option<End> {
        // Another pass follows at once.
        if batch.takes_data && batch.is_full() && !self.resources.waits.is_stopping() {
            return None;
        }
        let interval = self.resources.limits.send_timeout / PROGRESS_CHECKS;
        while !self.protocol.is_idle() && has_passed(&mut self.deadlines.check, interval, cx) {
            self.check_progress(interval, batch);
        }
        while self.protocol.is_lingering() && has_passed(&mut self.deadlines.linger, LINGER, cx) {
            self.protocol.check_lingering(batch.frames());
        }
        self.deadlines.check.take_if(|_| self.protocol.is_idle());

        if !self.protocol.is_leaving() && self.has_wait_ended(cx) {
            if !self.protocol.is_established() {
                return Some(End::AtOnce);
            } else if !self.resources.waits.is_stopping() {
                self.protocol.go_away(batch.frames());
                return Some(End::AtOnce);
            }
            self.deadlines.ticket = None;
            self.protocol.announce_stop(batch.frames());
        }
        if self.protocol.awaits_acknowledgement()
            && has_passed(&mut self.deadlines.stop, GOAWAY_WAIT, cx)
        {
            self.protocol.go_away(batch.frames());
        }
        self.protocol.is_finished().then_some(End::Stopped)
    }

    /// Waits on the list that suits the connection's state.
    fn has_wait_ended(&mut self, cx: &mut Context) -> bool {
        let waits = &self.resources.waits;
        let list = if !self.protocol.is_established() {
            &waits.handshakes
        } else if !self.protocol.is_idle() {
            &waits.busy
        } else if self.protocol.is_within_head() {
            &waits.heads
        } else if waits.is_stopping() {
            &waits.busy
        } else {
            &waits.idle
        };
        self.deadlines.ticket.take_if(|ticket| !ticket.is_on(list));
        self.deadlines.ticket.get_or_insert_with(|| list.ticket()).poll_ended(cx).is_ready()
    }

    fn check_progress(&mut self, interval: Duration, batch: &mut Batch) {
        let was_busy = mem::replace(&mut self.deadlines.socket_was_busy, self.sending.is_some());
        self.protocol.check_progress(was_busy, batch.frames());
        for upload in self.protocol.streams().iter_mut().filter_map(|it| it.value.upload.as_mut()) {
            upload.check_progress(interval, self.resources.limits.body_timeout);
        }
    }
}
