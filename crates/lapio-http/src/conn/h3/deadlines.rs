//! When an HTTP/3 connection, or one of its streams, has waited long enough.

use std::mem;
use std::sync::atomic::Ordering::Acquire;
use std::task::Context;
use std::time::{Duration, Instant};

use http::StatusCode;
use quinn_proto::{Dir, Side, StreamId};

use super::{FINISHED, Quic, Session};
use crate::conn::waiting::Ticket;
use crate::handler::Handler;
use crate::limits::http2::{GOAWAY_WAIT, PROGRESS_CHECKS};
use crate::limits::http3::{CHECK_INTERVAL, HANDOVER_STAY, LEAST_GOAWAY_WAIT, STREAM_END_WAIT};
use crate::proto::h3::{Code, Error, send};

#[derive(Default)]
pub struct Deadlines<'a> {
    ticket: Option<Ticket<'a>>,
    /// The next look at the streams' progress.
    check: Option<Instant>,
    /// The next look at the requests that are undecided.
    decision: Option<Instant>,
    /// How far the client had got with acknowledging at the last look, and for how long it has been there.
    released: usize,
    stalled: Duration,
    /// What is next done towards the connection's end, and when.
    leaving: Option<(Step, Instant)>,
}

/// A graceful end (RFC 9114, section 5.2).
#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// Tells the client to ask no more. What is on its way is still answered.
    Announce,
    /// Names the last request that is.
    Refuse,
    /// Once the client has had all of its responses for a moment.
    Close,
}

impl Deadlines<'_> {
    /// Only a request restarts the idle time.
    #[inline]
    pub fn note_request(&mut self) {
        self.ticket = None;
    }

    /// The stream's end may have been lost, and have to be sent again.
    pub fn note_undecided(&mut self, now: Instant, rtt: Duration) {
        self.decision.get_or_insert(now + (4 * rtt).max(STREAM_END_WAIT));
    }

    #[inline]
    pub fn is_decision_due(&mut self, now: Instant) -> bool {
        self.decision.take_if(|due| *due <= now).is_some()
    }

    pub fn leave_soon(&mut self, now: Instant) {
        self.leaving = Some((Step::Announce, now + GOAWAY_WAIT));
    }

    #[inline]
    pub fn has_gone_away(&self) -> bool {
        matches!(self.leaving, Some((Step::Close, _)))
    }

    #[inline]
    pub fn next(&self) -> Option<Instant> {
        // A busy connection closes after the packet that makes it idle.
        let leaving = self.leaving.filter(|_| !(self.has_gone_away() && self.check.is_some()));
        [self.check, self.decision, leaving.map(|(_, due)| due)].into_iter().flatten().min()
    }
}

impl<H: Handler> Session<'_, H> {
    pub(super) fn check_deadlines(
        &mut self,
        quic: &mut Quic,
        cx: &mut Context,
    ) -> Result<(), Error> {
        let limits = &self.server.resources.limits;
        let interval = (limits.send_timeout / PROGRESS_CHECKS).min(CHECK_INTERVAL);
        let was_busy = self.deadlines.check.is_some();
        if self.deadlines.check.take_if(|due| *due <= self.now).is_some() {
            self.check_progress(interval, quic)?;
        }
        // One is the control stream. The others count until the client has acknowledged their end.
        let is_busy = !self.streams.is_empty() || quic.streams().send_streams() > 1;
        if is_busy {
            self.deadlines.check.get_or_insert(self.now + interval);
        } else if was_busy {
            (self.deadlines.check, self.deadlines.stalled) = (None, Duration::ZERO);
            self.streams = Vec::new();
        }
        if self.deadlines.leaving.is_none() && self.has_wait_ended(quic, cx) {
            self.begin_to_leave()?;
        }
        let Some((step, due)) = self.deadlines.leaving else { return Ok(()) };
        let wait = match self.server.resources.waits.is_handing_over.load(Acquire) {
            true => GOAWAY_WAIT,
            false => (4 * quic.rtt()).clamp(LEAST_GOAWAY_WAIT, GOAWAY_WAIT),
        };
        let next = match step {
            Step::Close if is_busy || was_busy => Step::Close,
            _ if self.now < due => return Ok(()),
            Step::Announce => self.go_away(send::LAST_STREAM_ID, Step::Refuse),
            Step::Refuse => self.go_away(self.first_unseen(), Step::Close),
            Step::Close => return Err(FINISHED),
        };
        self.deadlines.leaving = Some((next, self.now + wait));
        Ok(())
    }

    fn begin_to_leave(&mut self) -> Result<(), Error> {
        let waits = &self.server.resources.waits;
        self.deadlines.ticket = None;
        if self.control.is_none() || !waits.is_stopping() {
            self.go_away(self.first_unseen(), Step::Close);
            return Err(FINISHED);
        }
        let grace = waits.shutdown.as_ref().filter(|_| waits.is_handing_over.load(Acquire));
        let stay = grace.map_or(Duration::ZERO, |it| HANDOVER_STAY.min(it.grace() / 2));
        self.deadlines.leaving = Some((Step::Announce, self.now + stay));
        Ok(())
    }

    fn go_away(&mut self, first_refused: u64, next: Step) -> Step {
        self.control.iter_mut().for_each(|control| control.go_away(first_refused));
        next
    }

    fn first_unseen(&self) -> u64 {
        StreamId::new(Side::Client, Dir::Bi, self.next_index).into()
    }

    /// Waits on the list that suits the connection's state.
    fn has_wait_ended(&mut self, quic: &mut Quic, cx: &mut Context) -> bool {
        let waits = &self.server.resources.waits;
        let unfinished = quic.streams().send_streams().saturating_sub(1);
        let list = if self.control.is_none() {
            &waits.handshakes
        } else if waits.is_stopping()
            || unfinished > self.streams.len()
            || self.streams.iter().any(|stream| !stream.awaits_head())
        {
            &waits.busy
        } else if self.streams.is_empty() {
            &waits.idle
        } else {
            &waits.heads
        };
        self.deadlines.ticket.take_if(|ticket| !ticket.is_on(list));
        self.deadlines.ticket.get_or_insert_with(|| list.ticket()).poll_ended(cx).is_ready()
    }

    /// Called after each `interval` in which the connection was busy.
    fn check_progress(&mut self, interval: Duration, quic: &mut Quic) -> Result<(), Error> {
        let (limits, released) = (&self.server.resources.limits, self.account.released());
        // QUIC's own idle timeout, which the client may have set lower, knows nothing of a slow handler.
        quic.ping();
        let has_progressed = mem::replace(&mut self.deadlines.released, released) != released;
        let blocked = self.streams.iter().map(|stream| stream.blocked).sum();
        let is_owed = self.streams.is_empty() || self.account.held() > blocked;
        let stalled = &mut self.deadlines.stalled;
        *stalled = if is_owed && !has_progressed { *stalled + interval } else { Duration::ZERO };
        if *stalled > limits.send_timeout {
            return Err(Error::connection(Code::RequestCancelled, "nothing is being acknowledged"));
        }
        // A stream that only waits for its share of the connection's window is not at fault.
        let are_taking_turns = has_progressed
            && self.control.as_ref().is_some_and(|it| it.is_connection_blocked(quic));
        for index in 0..self.streams.len() {
            let stream = &mut self.streams[index];
            stream.lately_received = 0;
            stream
                .upload()
                .into_iter()
                .for_each(|it| it.check_progress(interval, limits.body_timeout));
            let is_unread = stream.is_answered() && stream.upload().is_none();
            if stream.awaits_head() || is_unread || (stream.blocked > 0 && !are_taking_turns) {
                stream.stalled += interval;
                stream.stage.shed();
            }
            if stream.awaits_head() && stream.stalled > limits.head_timeout {
                stream.stop_reading(Code::NoError, quic);
                self.refuse_unread(index, StatusCode::REQUEST_TIMEOUT, quic);
            } else if is_unread && stream.stalled > interval {
                stream.stop_reading(Code::NoError, quic);
            } else if stream.blocked > 0 && stream.stalled > limits.send_timeout {
                stream.abort(Code::RequestCancelled, quic);
            }
        }
        self.streams.retain(|stream| !stream.is_over());
        Ok(())
    }
}
