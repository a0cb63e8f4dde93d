//! What a connection keeps for one request's stream, until it has handed all of the response to QUIC.

use std::time::Duration;

use bytes::Bytes;
use quinn_proto::StreamId;
use smallvec::SmallVec;

use super::{Quic, code};
use crate::conn::stream::{Stage, Upload};
use crate::message::{Request, Share};
use crate::proto::h3::{Code, Head, RequestStream};
use crate::proto::request::DEFAULT_URGENCY;

pub struct Exchange {
    pub id: StreamId,
    /// `None` once nothing more is to be read.
    pub reader: Option<RequestStream>,
    pub intake: Intake,
    /// The bytes of its body since the last look at its progress.
    pub lately_received: usize,
    /// It was undecided at the last look.
    pub is_overdue: bool,
    pub stage: Stage,
    pub share: Option<Box<Share>>,
    pub reply: Reply,
    /// Whether one `DATA` frame has been announced for all of the body.
    pub is_framed: bool,
    /// What the client's windows keep out, and the size of the memory that it lies in.
    unsent: SmallVec<[Bytes; 2]>,
    pub blocked: usize,
    pub urgency: u8,
    /// When it last had a turn to send.
    pub turn: u64,
    /// Its body has had nothing to give in this pass.
    pub is_waiting: bool,
    /// How long it has been waiting for the client: for the head, for a window, or for the end of a
    /// body that nobody reads.
    pub stalled: Duration,
}

/// What becomes of the bytes that the client sends.
pub enum Intake {
    Head,
    /// A `GET` or `HEAD` that declares no length. Many clients end its stream in a later packet, and it
    /// must not reach a backend as one with a body.
    Undecided(Box<Request>, Head),
    /// With those that the handler has yet to take.
    Body(Box<Upload>, usize),
    /// With those that have been thrown away.
    Skipped(u64),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reply {
    Open,
    /// Only what is unsent is left.
    Ending,
    Ended,
}

impl Exchange {
    #[inline]
    pub fn new(id: StreamId) -> Self {
        Exchange {
            id,
            reader: Some(RequestStream::default()),
            intake: Intake::Head,
            lately_received: 0,
            is_overdue: false,
            stage: Stage::Empty,
            share: None,
            reply: Reply::Open,
            is_framed: false,
            unsent: SmallVec::new(),
            blocked: 0,
            urgency: DEFAULT_URGENCY,
            turn: 0,
            is_waiting: false,
            stalled: Duration::ZERO,
        }
    }

    pub fn upload(&mut self) -> Option<&mut Upload> {
        if let Intake::Body(upload, _) = &mut self.intake { Some(upload) } else { None }
    }

    /// Whether its handler has yet to be called.
    pub fn awaits_head(&self) -> bool {
        self.reader.is_some() && matches!(self.intake, Intake::Head | Intake::Undecided(..))
    }

    pub fn held_bytes(&self) -> usize {
        self.reader.as_ref().map_or(0, RequestStream::held_bytes)
    }

    pub fn is_answered(&self) -> bool {
        self.reply == Reply::Ended
    }

    #[inline]
    pub fn is_over(&self) -> bool {
        self.is_answered() && self.reader.is_none()
    }

    #[inline]
    pub fn queue(&mut self, bytes: Bytes) {
        self.blocked += bytes.len();
        self.unsent.push(bytes);
    }

    /// Gives QUIC what the client's windows allow, and then the end, if that is all.
    #[inline]
    pub fn flush(&mut self, quic: &mut Quic) {
        let mut stream = quic.send_stream(self.id);
        // If the client has stopped the stream, an event says so.
        if !self.unsent.is_empty()
            && let Ok(written) = stream.write_chunks(&mut self.unsent)
        {
            self.unsent.drain(..written.chunks);
            self.stalled = Duration::ZERO;
        }
        if self.unsent.is_empty() {
            self.blocked = 0;
            if self.reply == Reply::Ending {
                let _ = stream.finish();
                (self.reply, self.share) = (Reply::Ended, None);
            }
        }
    }

    /// Ends both directions, so that the client can tell that the response is not whole.
    pub fn abort(&mut self, why: Code, quic: &mut Quic) {
        let _ = quic.send_stream(self.id).reset(code(why));
        self.stop_reading(why, quic);
        *self = Exchange { reader: None, reply: Reply::Ended, ..Exchange::new(self.id) };
    }

    /// A handler that is reading the body sees it cut short.
    pub fn stop_reading(&mut self, why: Code, quic: &mut Quic) {
        let _ = quic.recv_stream(self.id).stop(code(why));
        (self.reader, self.intake) = (None, Intake::Skipped(0));
    }

    /// Among equally urgent responses, those that were made in one piece go first, in the order of their
    /// requests. Those that are still being fed may never end, so they take turns, a packet at a time.
    pub fn set_urgency(&mut self, urgency: u8, quic: &mut Quic) {
        const PLACES: i32 = 1 << 24;
        self.urgency = urgency;
        let place = match self.stage {
            Stage::Sending(..) => PLACES - 1,
            _ => (self.id.index() % PLACES as u64) as i32,
        };
        let priority = (i32::from(DEFAULT_URGENCY) - i32::from(urgency)) * PLACES - place;
        let _ = quic.send_stream(self.id).set_priority(priority);
    }
}
