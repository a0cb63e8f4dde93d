//! The unidirectional streams: the server's control stream, and all of the client's.

use lapio::BufMut;
use quinn_proto::{Dir, ReadError, StreamId, VarInt, WriteError};

use super::{Quic, Session, code};
use crate::conn::stream::Stage;
use crate::conn::websocket;
use crate::handler::Handler;
use crate::proto::h3::{Code, Error, Notice, send};

pub struct Control {
    id: StreamId,
    /// What flow control has yet to let through.
    unsent: Vec<u8>,
}

impl Control {
    pub fn open(quic: &mut Quic) -> Result<Self, Error> {
        let refused = Error::connection(Code::StreamCreation, "the control stream is not allowed");
        let id = quic.streams().open(Dir::Uni).ok_or(refused)?;
        let _ = quic.send_stream(id).set_priority(i32::MAX);
        let mut control = Control { id, unsent: Vec::new() };
        control.write(|out| send::control_stream(websocket::is_offered(), out));
        control.flush(quic);
        Ok(control)
    }

    pub fn go_away(&mut self, first_refused: u64) {
        self.write(|out| send::goaway(first_refused, out));
    }

    #[inline]
    pub fn flush(&mut self, quic: &mut Quic) {
        if !self.unsent.is_empty() {
            self.unsent.drain(..quic.send_stream(self.id).write(&self.unsent).unwrap_or(0));
        }
    }

    /// Whether the window that all streams share is used up.
    pub fn is_connection_blocked(&self, quic: &mut Quic) -> bool {
        quic.send_stream(self.id).write(&[]) == Err(WriteError::Blocked)
    }

    fn write(&mut self, frame: impl FnOnce(&mut BufMut)) {
        let mut bytes = BufMut::with_capacity(32);
        frame(&mut bytes);
        self.unsent.extend_from_slice(&bytes);
    }
}

impl<H: Handler> Session<'_, H> {
    pub(super) fn read_unidirectional(
        &mut self,
        id: StreamId,
        quic: &mut Quic,
    ) -> Result<(), Error> {
        loop {
            let mut stream = quic.recv_stream(id);
            let mut input = match stream.read(true).map(|mut chunks| chunks.next(usize::MAX)) {
                Ok(Ok(Some(chunk))) => chunk.bytes,
                Ok(Ok(None) | Err(ReadError::Reset(_))) => {
                    return self.peer.close(id.into(), self.now);
                }
                Ok(Err(ReadError::Blocked)) | Err(_) => return Ok(()),
            };
            while let Some(notice) = self.peer.read(id.into(), &mut input, self.now)? {
                match notice {
                    Notice::Unwanted => {
                        let _ = quic.recv_stream(id).stop(code(Code::StreamCreation));
                        return Ok(());
                    }
                    Notice::Priority { stream, urgency } => {
                        let id = VarInt::from_u64(stream).ok().map(StreamId::from);
                        if let Some(index) = id.and_then(|id| self.index_of(id)) {
                            self.streams[index].set_urgency(urgency, quic);
                        }
                    }
                }
            }
        }
    }

    /// The client wants no more of what the server sends on a stream.
    pub(super) fn note_stopped(&mut self, id: StreamId, quic: &mut Quic) -> Result<(), Error> {
        if id.dir() == Dir::Uni {
            return Err(Error::connection(Code::ClosedCriticalStream, "a critical stream closed"));
        }
        match self.index_of(id).map(|index| &mut self.streams[index]) {
            Some(stream) if !stream.is_answered() => {
                // As in HTTP/2, this is how a client says that a response's head was all that it wanted.
                let has_head = !stream.awaits_head() && !matches!(stream.stage, Stage::Handling(_));
                stream.abort(Code::RequestCancelled, quic);
                if !has_head {
                    self.peer.allowance.count_reset(self.now)?;
                }
            }
            _ => drop(quic.send_stream(id).reset(code(Code::RequestCancelled))),
        }
        Ok(())
    }
}
