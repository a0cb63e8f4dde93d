//! Where frames go: each is parsed, filtered, counted and handed to the spool as a record.

use super::framing::{Frame, SLACK};
use super::metrics::Listener;
use super::output::Spool;
use super::record::{Peer, Recorder, Text};
use super::zlib;
use jiff::Timestamp;
use std::sync::Arc;

/// Who a frame came from, and by which listener.
pub struct Origin {
    pub listener: Arc<Listener>,
    pub peer: Peer,
}

pub struct Sink {
    pub recorder: Recorder,
    pub spool: Spool,
    /// The code of the mildest severity that is kept.
    pub mildest: u8,
    pub max_frame: usize,
}

impl Sink {
    /// Notes that the next frames have just been read.
    pub fn arrived(&mut self) {
        self.recorder.arrived(Timestamp::now());
        self.spool.set_day(self.recorder.today());
    }

    pub fn record(&mut self, frame: Frame<'_>, Origin { listener, peer }: &Origin) {
        let unpacked = zlib::unpack_message(frame.bytes, self.max_frame + SLACK);
        let frame = match unpacked.as_ref().and_then(|text| Frame::new(text, self.max_frame)) {
            Some(inner) => Frame { cut: inner.cut || frame.cut, ..inner },
            None => frame,
        };
        let text = Text::decode(frame);
        let message = self.recorder.parse(&text);
        listener.received.add(1);
        if message.level().is_some_and(|level| level > self.mildest) {
            return listener.filtered.add(1);
        }
        listener.cut.add(frame.cut.into());
        let write = |out: &mut Vec<u8>| self.recorder.write(&text, &message, peer, out);
        self.spool.append(listener.index, (&message, peer), write);
    }
}
