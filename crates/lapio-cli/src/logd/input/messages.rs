//! From a connection's bytes to records, and back to the bytes of its replies. There is no I/O here.

use super::stream::Stream;
use crate::logd::framing::Frame;
use crate::logd::relp::{Session, Store};
use crate::logd::sink::{Origin, Sink};

/// Why a connection cannot go on, as a clause about its sender.
pub type Fault = String;

pub enum Messages {
    Syslog(Stream),
    Relp(Session),
}

impl Messages {
    pub fn relp(&mut self) -> Option<&mut Session> {
        match self {
            Messages::Syslog(_) => None,
            Messages::Relp(session) => Some(session),
        }
    }

    /// How much of an unfinished message it holds.
    pub fn unfinished(&self) -> usize {
        match self {
            Messages::Syslog(stream) => stream.framer.unfinished().len(),
            Messages::Relp(session) => session.unfinished().len(),
        }
    }

    /// Whether it has more to record with no more bytes.
    pub fn has_backlog(&self) -> bool {
        matches!(self, Messages::Syslog(stream) if stream.has_backlog())
    }

    /// Whether it holds lines that a NUL may yet join into one message.
    pub fn holds_lines(&self) -> bool {
        matches!(self, Messages::Syslog(stream) if stream.framer.held_lines() > 0)
    }

    /// Records each of those lines as a message.
    pub fn release_lines(&mut self, origin: &Origin, sink: &mut Sink) {
        if let Messages::Syslog(stream) = self {
            stream.framer.settle(&mut |frame| sink.record(frame, origin));
        }
    }

    /// Records the messages that `bytes` complete, whose acknowledgements wait for `ticket`.
    pub fn push(
        &mut self,
        bytes: &[u8],
        ticket: u64,
        origin: &Origin,
        sink: &mut Sink,
    ) -> Result<(), Fault> {
        match self {
            Messages::Syslog(stream) => {
                stream.push(bytes, &mut |frame| sink.record(frame, origin))?;
                // A write that ends at its only LF is a whole message, and need not wait for a NUL.
                if stream.framer.unfinished().ends_with(b"\n") && stream.framer.held_lines() == 1 {
                    self.release_lines(origin, sink);
                }
                Ok(())
            }
            Messages::Relp(session) => {
                session.push(bytes, &mut (ticket, origin, sink)).map_err(|fault| fault.to_string())
            }
        }
    }

    /// There will be no more bytes. `clean` says that the sender chose that.
    pub fn finish(&mut self, clean: bool, origin: &Origin, sink: &mut Sink) {
        match self {
            Messages::Syslog(stream) => stream.finish(clean, |frame| sink.record(frame, origin)),
            Messages::Relp(session) => session.close(),
        }
    }
}

impl Store for (u64, &Origin, &mut Sink) {
    fn store(&mut self, frame: Option<Frame<'_>>) -> u64 {
        let (ticket, origin, sink) = self;
        frame.into_iter().for_each(|frame| sink.record(frame, origin));
        *ticket
    }
}
