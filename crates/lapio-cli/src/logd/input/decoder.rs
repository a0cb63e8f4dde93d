//! From a connection's bytes to records, and back to the bytes of its replies. There is no I/O here.

use super::stream::Stream;
use super::tls::Tls;
use crate::logd::framing::Frame;
use crate::logd::limits::HELD_REPLY_BYTES;
use crate::logd::output::Durability;
use crate::logd::relp::{Session, Store};
use crate::logd::sink::{Origin, Sink};

/// Why a connection cannot go on, as a clause about its sender.
pub type Fault = String;

pub enum Messages {
    Syslog(Stream),
    Relp(Session),
}

pub struct Decoder {
    pub origin: Origin,
    tls: Option<Tls>,
    messages: Messages,
    has_read: bool,
    /// The sender has closed its TLS session.
    has_ended: bool,
    /// Bytes for the socket.
    pub unsent: Vec<u8>,
}

impl Decoder {
    pub fn new(origin: Origin, tls: Option<Tls>, messages: Messages) -> Decoder {
        Decoder { origin, tls, messages, has_read: false, has_ended: false, unsent: Vec::new() }
    }

    /// Whether the handshakes are over. Plain syslog has none.
    pub fn is_established(&self) -> bool {
        self.tls.as_ref().is_none_or(Tls::is_established)
            && self.relp().is_none_or(Session::is_open)
    }

    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    /// Whether the sender sends again what was not acknowledged.
    pub fn is_reliable(&self) -> bool {
        self.relp().is_some()
    }

    pub fn awaits_sync(&self) -> bool {
        self.relp().is_some_and(|session| session.held_len() > 0)
    }

    /// A sender that is owed much, or does not read its replies, is not read.
    pub fn has_room(&self) -> bool {
        self.unsent.is_empty() && self.relp().is_none_or(|s| s.held_len() < HELD_REPLY_BYTES)
    }

    /// How much of an unfinished message it holds.
    pub fn unfinished(&self) -> usize {
        match &self.messages {
            Messages::Syslog(stream) => stream.framer.unfinished().len(),
            Messages::Relp(session) => session.unfinished().len(),
        }
    }

    /// Whether it has more to record with no more bytes.
    pub fn has_backlog(&self) -> bool {
        matches!(&self.messages, Messages::Syslog(stream) if stream.has_backlog())
    }

    /// Whether it holds lines that a NUL may yet join into one message.
    pub fn holds_lines(&self) -> bool {
        matches!(&self.messages, Messages::Syslog(stream) if stream.framer.held_lines() > 0)
    }

    /// Records each of those lines as a message.
    pub fn release_lines(&mut self, sink: &mut Sink) {
        if let Messages::Syslog(stream) = &mut self.messages {
            sink.arrived();
            stream.framer.settle(&mut |frame| sink.record(frame, &self.origin));
        }
    }

    /// Records the messages that `bytes` complete. Returns whether the sender has said goodbye.
    pub fn push(&mut self, bytes: &[u8], sink: &mut Sink) -> Result<bool, Fault> {
        self.decode(bytes, sink)?;
        // A write that ends at its only LF is a whole message, and need not wait for a NUL.
        if let Messages::Syslog(Stream { framer, .. }) = &self.messages
            && framer.unfinished().ends_with(b"\n")
            && framer.held_lines() == 1
        {
            self.release_lines(sink);
        }
        Ok((self.has_ended || self.messages.has_ended()) && !self.has_backlog())
    }

    fn decode(&mut self, mut bytes: &[u8], sink: &mut Sink) -> Result<(), Fault> {
        let is_first = !std::mem::replace(&mut self.has_read, true);
        let Decoder { origin, messages, .. } = self;
        sink.arrived();
        let Some(tls) = self.tls.as_mut().filter(|_| !bytes.is_empty()) else {
            // The record that starts a handshake, with the type of a client's hello.
            if is_first && matches!(bytes, [0x16, 3, 0..=4, _, _, 1, ..]) {
                return Err("it speaks TLS, and this listener does not (see --tls)".into());
            }
            return messages.push(bytes, origin, sink);
        };
        while !bytes.is_empty() && !self.has_ended {
            let was_established = tls.is_established();
            let decrypted = tls.decrypt(&mut bytes);
            if !was_established && let Some(name) = tls.peer_name() {
                origin.peer.set_name(name);
            }
            self.has_ended = tls.read(|text| messages.push(text, origin, sink))?;
            decrypted.map_err(|why| format!("TLS failed: {why}"))?;
        }
        Ok(())
    }

    /// There will be no more bytes. `clean` says that the sender chose that.
    pub fn finish(&mut self, clean: bool, sink: &mut Sink) {
        sink.arrived();
        match &mut self.messages {
            Messages::Syslog(stream) => stream.finish(clean, |f| sink.record(f, &self.origin)),
            Messages::Relp(session) => session.close(),
        }
    }

    /// Ends the session if a sync that failed had any of its messages: the sender must not forget them.
    pub fn check_sync(&mut self, durability: Durability) -> Result<(), Fault> {
        if let Messages::Relp(session) = &mut self.messages
            && session.oldest_ticket().is_some_and(|ticket| ticket <= durability.failed)
        {
            session.abandon();
            return Err("a sync failed, so it must send its last messages again".into());
        }
        Ok(())
    }

    /// Adds to `unsent` what may now be sent, and with `is_ending` the goodbye after the last of it.
    pub fn reply(&mut self, durability: Durability, is_ending: bool) {
        if let Messages::Relp(session) = &mut self.messages {
            session.release(durability.synced, |replies| match &mut self.tls {
                Some(tls) => tls.write(replies),
                None => self.unsent.extend(replies),
            });
        }
        let is_last = is_ending && !self.awaits_sync();
        if let Some(tls) = &mut self.tls {
            if is_last {
                tls.close();
            }
            tls.take_output(&mut self.unsent);
        }
    }

    fn relp(&self) -> Option<&Session> {
        match &self.messages {
            Messages::Syslog(_) => None,
            Messages::Relp(session) => Some(session),
        }
    }
}

impl Messages {
    fn push(&mut self, bytes: &[u8], origin: &Origin, sink: &mut Sink) -> Result<(), Fault> {
        match self {
            Messages::Syslog(stream) => stream.push(bytes, &mut |frame| sink.record(frame, origin)),
            Messages::Relp(session) => {
                session.push(bytes, &mut (origin, sink)).map_err(|fault| fault.to_string())
            }
        }
    }

    fn has_ended(&self) -> bool {
        matches!(self, Messages::Relp(session) if session.is_closed())
    }
}

impl Store for (&Origin, &mut Sink) {
    fn store(&mut self, frame: Option<Frame<'_>>) -> u64 {
        let (origin, sink) = self;
        // First, so that the ticket is that of the chunk which gets the record.
        let ticket = sink.spool.ask_for_sync();
        frame.into_iter().for_each(|frame| sink.record(frame, origin));
        ticket
    }
}
