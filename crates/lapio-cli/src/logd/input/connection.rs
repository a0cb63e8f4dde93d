//! The task of one connection: when it is read, answered and closed.

use super::accept::Accepted;
use super::intake::Intake;
use super::listen::Protocol;
use super::messages::{Fault, Messages};
use super::stream::Stream;
use crate::logd::control::Phase;
use crate::logd::framing::Framer;
use crate::logd::limits::*;
use crate::logd::output::Receipt;
use crate::logd::record::Peer;
use crate::logd::relp::Session;
use crate::logd::sink::{Delivery, Origin};
use crate::logd::until;
use futures_lite::FutureExt;
use lapio::net::{Keepalive, TcpStream};
use lapio::time::{now, sleep, timeout_at};
use lapio::tls::TlsStream;
use lapio::{Buf, Op};
use std::collections::VecDeque;
use std::fmt;
use std::future::{pending, poll_fn};
use std::io::{self, ErrorKind};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};
use tokio::sync::OwnedSemaphorePermit;

enum Event {
    Received(io::Result<Buf>),
    /// Whether the messages of the oldest read are on the disk, or never will be.
    Stored(bool),
    /// The sender has taken its replies.
    Sent,
    Stop,
    Timeout,
}

/// Whether the sender ended the stream itself, so that its last message is whole.
type End = Result<bool, Fault>;

struct Connection {
    stream: TcpStream,
    intake: Rc<Intake>,
    origin: Origin,
    messages: Messages,
    reads: u64,
    /// The receipts of each read whose messages are yet to be acknowledged.
    unsettled: VecDeque<(u64, Vec<Receipt>)>,
    /// Replies that the sender has no room for.
    sending: Option<Op<()>>,
    /// The right to hold a long unfinished message.
    slot: Option<OwnedSemaphorePermit>,
    /// When it last had much to read at once.
    last_burst: Option<Instant>,
    /// All its waits for the server, which [`Self::clock`] leaves out.
    waited: Duration,
}

pub async fn serve(stream: TcpStream, accepted: Accepted, intake: Rc<Intake>) {
    let Accepted { peer, protocol, listener, is_excess, place: _place } = accepted;
    // What the sender has already sent is worth reading even if these fail.
    let _ = stream.set_keepalive(Some(Keepalive {
        idle: KEEPALIVE,
        interval: KEEPALIVE / 4,
        probes: 9,
    }));
    let _ = stream.set_nodelay(true);
    stream.set_linger(GOODBYE_PATIENCE);
    let (framing, max_frame) = (intake.shared.framing, intake.shared.max_frame);
    let (messages, delivery) = match protocol {
        Protocol::Relp | Protocol::RelpTls => {
            (Messages::Relp(Session::new(max_frame)), Delivery::Acknowledged)
        }
        _ => (Messages::Syslog(Stream::new(Framer::new(framing, max_frame))), Delivery::Patient),
    };
    listener.open_connections.add(1);
    let origin = Origin { listener, peer: Peer::new(Some(peer)), delivery };
    let (reads, unsettled, sending, slot, last_burst, waited) = Default::default();
    let mut this = Connection {
        stream,
        intake,
        origin,
        messages,
        reads,
        unsettled,
        sending,
        slot,
        last_burst,
        waited,
    };
    if is_excess {
        this.report(&"it is past --max-connections (raise that, or ulimit -n)");
    }
    let end = this.read_all(protocol, is_excess).await;
    let clean = end.unwrap_or_else(|fault| {
        this.report(&fault);
        false
    });
    this.intake.read(&this.origin.listener, |sink| this.messages.finish(clean, &this.origin, sink));
    this.slot = None;
    this.answer_rest().await;
    this.origin.listener.open_connections.subtract(1);
    let _ = this.stream.close().await;
}

impl Connection {
    /// The time by which its deadlines go. It stands still while the sender waits for the server.
    fn clock(&self) -> Instant {
        now() - self.waited
    }

    async fn read_all(&mut self, protocol: Protocol, is_excess: bool) -> End {
        let handshake_by = now() + HANDSHAKE_TIMEOUT;
        if matches!(protocol, Protocol::Tls | Protocol::RelpTls)
            && !Box::pin(self.shake_hands(handshake_by)).await?
        {
            return Ok(false);
        }
        if !is_excess && let Some(clean) = self.read_until_stop(handshake_by).await? {
            return Ok(clean);
        }
        match self.messages {
            // Its sender sends again what is not acknowledged.
            Messages::Relp(_) => Ok(false),
            Messages::Syslog(_) => Box::pin(self.linger(is_excess)).await,
        }
    }

    /// Says whether there is a session.
    async fn shake_hands(&mut self, deadline: Instant) -> Result<bool, Fault> {
        let shared = &self.intake.shared;
        let config = shared.tls.borrow().clone().expect("the flags for TLS require a certificate");
        let stopped = async {
            shared.control.past(Phase::Serving).await;
            sleep(STOP_HINT).await;
            Ok(Err(ErrorKind::UnexpectedEof.into()))
        };
        match timeout_at(deadline, TlsStream::accept(self.stream.clone(), config)).or(stopped).await
        {
            Ok(Ok(stream)) => {
                let names = stream.peer_certificates().first().map(lapio::tls::names_in);
                names
                    .into_iter()
                    .flatten()
                    .take(1)
                    .for_each(|name| self.origin.peer.set_name(name));
                Ok(true)
            }
            Ok(Err(error)) if is_hang_up(&error) => Ok(false),
            Ok(Err(error)) => Err(format!("TLS failed: {error}")),
            Err(_) => Err(no_handshake()),
        }
    }

    /// `None` if the server is stopping, and the sender has not ended the stream.
    async fn read_until_stop(&mut self, handshake_by: Instant) -> Result<Option<bool>, Fault> {
        let mut stop = pin!(self.intake.shared.control.past(Phase::Serving));
        let is_opening =
            |this: &mut Self| this.messages.relp().is_some_and(|session| !session.is_open());
        let mut deadline = is_opening(self).then_some(handshake_by);
        loop {
            match self.next(stop.as_mut(), deadline).await? {
                Event::Received(Ok(bytes)) if !bytes.is_empty() => {
                    let (before, held_lines) =
                        (self.messages.unfinished(), self.messages.holds_lines());
                    self.take(bytes).await?;
                    if self.messages.relp().is_some_and(|session| session.is_closed()) {
                        return Ok(Some(true));
                    }
                    let is_same_message =
                        (LONG_MESSAGE_BYTES..=self.messages.unfinished()).contains(&before);
                    deadline = match self.messages.holds_lines() {
                        _ if is_opening(self) => deadline,
                        true if held_lines => deadline,
                        true => Some(self.clock() + FIRST_MESSAGE_DELAY),
                        false if is_same_message && !held_lines => deadline,
                        false => self.long_message_deadline(),
                    };
                }
                Event::Received(Ok(_)) => return Ok(Some(true)),
                Event::Received(Err(error)) => return self.broken(error).map(Some),
                Event::Stored(is_stored) => self.settle(is_stored)?,
                Event::Sent => self.sending = None,
                Event::Stop => return Ok(None),
                Event::Timeout if is_opening(self) => return Err(no_handshake()),
                Event::Timeout if self.messages.holds_lines() => {
                    self.intake.read(&self.origin.listener, |sink| {
                        self.messages.release_lines(&self.origin, sink)
                    });
                    self.budget().await;
                    deadline = self.long_message_deadline();
                }
                Event::Timeout if self.intake.shared.awaiting_slot.get() > 0 => {
                    let time = LONG_MESSAGE_TIMEOUT;
                    return Err(format!(
                        "it left a long message unfinished for {time:?} while others waited"
                    ));
                }
                Event::Timeout => deadline = self.long_message_deadline(),
            }
        }
    }

    fn long_message_deadline(&self) -> Option<Instant> {
        self.slot.as_ref().map(|_| self.clock() + LONG_MESSAGE_TIMEOUT)
    }

    /// Reads on a connection that is to be closed, since a sender that has closed may have much in
    /// flight. No sender can make this last.
    async fn linger(&mut self, is_excess: bool) -> End {
        let control = self.intake.shared.control.clone();
        let (mut since, mut bytes_left, mut has_hinted) = (self.clock(), STOP_LINGER_BYTES, false);
        let mut phase = control.phase();
        let mut is_hint_due = is_excess;
        loop {
            // rsyslog and syslog-ng look for a FIN before they write, and so lose nothing. A stop
            // does not send it at once, since it makes some kinds of `nc` drop their input.
            if is_hint_due && !std::mem::replace(&mut has_hinted, true) {
                drop(self.stream.shutdown_write());
            }
            let (silence, patience) = match phase {
                Phase::Serving => (STOP_AFTER_BURST, STOP_LINGER),
                Phase::Stopping => (self.retransmission_time().max(STOP_QUIET), STOP_LINGER),
                Phase::Hurrying => (STOP_QUIET, STOP_QUIET),
            };
            match self.next(pin!(control.past(phase)), Some(self.clock() + silence)).await? {
                Event::Received(Ok(bytes)) if !bytes.is_empty() => {
                    bytes_left = bytes_left.saturating_sub(bytes.len());
                    self.take(bytes).await?;
                    if bytes_left == 0 || self.clock() - since >= patience {
                        return self.cut_off(phase);
                    }
                    is_hint_due = self.clock() - since >= STOP_HINT;
                }
                // After a FIN of ours, the end may be of our own making.
                Event::Received(Ok(_)) => return Ok(!has_hinted),
                Event::Received(Err(error)) => return self.broken(error),
                Event::Stop => (phase, since) = (control.phase(), self.clock()),
                Event::Timeout
                    if phase == Phase::Hurrying && !self.retransmission_time().is_zero() =>
                {
                    return self.cut_off(phase);
                }
                Event::Timeout => return Ok(false),
                Event::Stored(_) | Event::Sent => unreachable!("plain syslog has no replies"),
            }
        }
    }

    /// A burst can overflow the kernel's buffer, and the sender is then silent until its timer has
    /// it send the lost segments again. This is how much longer that may take.
    fn retransmission_time(&self) -> Duration {
        self.last_burst
            .map_or(Duration::ZERO, |burst| STOP_AFTER_BURST.saturating_sub(self.clock() - burst))
    }

    fn cut_off(&self, phase: Phase) -> End {
        self.intake.shared.cut_off.add((phase > Phase::Serving).into());
        Err("it was still sending, and the rest is lost".into())
    }

    fn broken(&self, error: io::Error) -> End {
        match error.kind() {
            _ if is_hang_up(&error) => Ok(false),
            ErrorKind::InvalidData if self.stream.is_encrypted() => {
                Err(format!("TLS failed: {error}"))
            }
            _ => Err(error.to_string()),
        }
    }

    /// Bytes are received only when they can be recorded at once. Until then they stay in the kernel.
    async fn next(
        &mut self,
        mut stop: Pin<&mut impl Future>,
        deadline: Option<Instant>,
    ) -> Result<Event, Fault> {
        let mut has_turn = false;
        loop {
            // A sender that is owed much, or does not take its replies, is not read.
            let is_owed_much =
                self.messages.relp().is_some_and(|session| session.held_len() >= HELD_REPLY_BYTES);
            let Connection { stream, intake, unsettled, sending, reads, waited, .. } = self;
            let received = async {
                match sending {
                    Some(send) => Some(send.await.map_or(Event::Sent, |()| Event::Sent)),
                    None if is_owed_much => pending().await,
                    None if *reads == 0
                        && let Some(end) = silent_end(stream).await =>
                    {
                        Some(end)
                    }
                    None => receive_while_room(stream, intake, has_turn).await,
                }
            };
            let stop = async {
                stop.as_mut().await;
                Some(Event::Stop)
            };
            let stored = async { Some(Event::Stored(oldest(unsettled).await)) };
            let timeout = async {
                until(deadline.map(|deadline| deadline + *waited)).await;
                Some(Event::Timeout)
            };
            if let Some(event) = stop.or(stored).or(received).or(timeout).await {
                return Ok(event);
            }
            self.await_turn().await?;
            has_turn = true;
        }
    }

    /// Waits for room in the outputs. What they store meanwhile is acknowledged.
    async fn await_turn(&mut self) -> Result<(), Fault> {
        let (intake, began) = (self.intake.clone(), now());
        let mut room = pin!(async {
            intake.room().await;
            None
        });
        while let Some(is_stored) =
            async { Some(oldest(&mut self.unsettled).await) }.or(room.as_mut()).await
        {
            self.settle(is_stored)?;
        }
        self.waited += now() - began;
        Ok(())
    }

    /// Records what was read.
    async fn take(&mut self, mut bytes: Buf) -> Result<(), Fault> {
        // The record that starts a handshake, with the type of a client's hello.
        if self.reads == 0 && matches!(bytes[..], [0x16, 3, 0..=4, _, _, 1, ..]) {
            return Err("it speaks TLS, and this listener does not (see --tls)".into());
        }
        let len = bytes.len();
        self.intake.pace.borrow_mut().note_stream(len);
        self.reads += 1;
        loop {
            let Connection { intake, origin, messages, reads, .. } = self;
            // Their block is let go before any wait.
            let (pushed, receipts) = intake.read(&origin.listener, |sink| {
                messages.push(&std::mem::take(&mut bytes), *reads, origin, sink)
            });
            if !receipts.is_empty() {
                self.unsettled.push_back((self.reads, receipts));
            }
            self.answer();
            pushed?;
            self.budget().await;
            // With more at hand it would go on for megabytes, while the outputs got no turn.
            if len > READ_BYTES / 2 || self.messages.has_backlog() {
                lapio::task::yield_now().await;
            }
            if !self.messages.has_backlog() {
                break;
            }
            self.await_turn().await?;
        }
        if len >= BURST_BYTES {
            self.last_burst = Some(self.clock());
        }
        Ok(())
    }

    /// Takes a slot if its unfinished message is long, or else gives it back.
    async fn budget(&mut self) {
        let shared = &self.intake.shared;
        if self.messages.unfinished() < LONG_MESSAGE_BYTES {
            self.slot = None;
        } else if self.slot.is_none() {
            let began = now();
            shared.awaiting_slot.add(1);
            self.slot = shared.slots.clone().acquire_owned().await.ok();
            shared.awaiting_slot.subtract(1);
            self.waited += now() - began;
        }
    }

    /// Sends the replies that wait for nothing.
    fn answer(&mut self) {
        let Messages::Relp(session) = &mut self.messages else { return };
        let settled = self.unsettled.front().map_or(u64::MAX, |(read, _)| read - 1);
        session.release(settled, |replies| {
            let send = self.stream.send(Buf::copy_from_slice(replies));
            self.sending = (self.stream.queued_bytes() > 0).then_some(send);
        });
    }

    /// Acts on the fate of the oldest read. If it is lost, the sender must not forget it.
    fn settle(&mut self, is_stored: bool) -> Result<(), Fault> {
        if !is_stored {
            self.unsettled.clear();
            self.messages.relp().into_iter().for_each(Session::abandon);
            return Err("a write or a sync failed, so it must send its last messages again".into());
        }
        self.unsettled.pop_front();
        // Those that the same sync covered share one reply.
        while self
            .unsettled
            .pop_front_if(|(_, receipts)| receipts.iter().all(Receipt::is_kept))
            .is_some()
        {}
        self.answer();
        Ok(())
    }

    async fn answer_rest(&mut self) {
        while !self.unsettled.is_empty() {
            let is_stored = oldest(&mut self.unsettled).await;
            self.settle(is_stored).unwrap_or_else(|fault| self.report(&fault));
        }
        self.answer();
    }

    fn report(&self, fault: &dyn fmt::Display) {
        let Origin { listener, peer, .. } = &self.origin;
        listener.failed_connections.add(1);
        self.intake
            .shared
            .report_fault(format_args!("{listener}: ended the connection of {peer}: {fault}"));
    }
}

/// Waits for a connection's first bytes, and leaves them unread. One that ends with none, as a health
/// check does, need not wait for room.
async fn silent_end(stream: &TcpStream) -> Option<Event> {
    match stream.recv_at_most(PEEKED_BYTES).await {
        Ok(first) if !first.is_empty() => {
            stream.unread(first);
            None
        }
        end => Some(Event::Received(end)),
    }
}

/// `None` as soon as the outputs are behind. With `has_turn` it tries once whatever the room.
async fn receive_while_room(
    stream: &TcpStream,
    intake: &Intake,
    mut has_turn: bool,
) -> Option<Event> {
    let mut receive = None;
    poll_fn(|cx| {
        if !(std::mem::take(&mut has_turn) || intake.has_room()) {
            return Poll::Ready(None);
        }
        let receive = receive.get_or_insert_with(|| stream.recv_at_most(READ_BYTES));
        receive.poll(cx).map(Event::Received).map(Some)
    })
    .await
}

/// Whether the oldest read's messages are on the disk of each output, once that is known.
async fn oldest(unsettled: &mut VecDeque<(u64, Vec<Receipt>)>) -> bool {
    let Some((_, receipts)) = unsettled.front_mut() else { return pending().await };
    for receipt in receipts {
        if !receipt.outcome().await {
            return false;
        }
    }
    true
}

/// Health checks end their connections with a reset, and many senders close TLS with no word.
fn is_hang_up(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe
    )
}

fn no_handshake() -> Fault {
    format!("it did not finish its handshake in {HANDSHAKE_TIMEOUT:?}")
}
