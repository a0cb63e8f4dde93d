//! A stream of plain syslog, which its first two bytes may show to be compressed.

use crate::logd::framing::{Frame, Framer};
use crate::logd::limits::READ_BYTES;
use crate::logd::zlib::{self, Unpacker};
use std::mem;

enum Encoding {
    /// With the first byte, if that is all there has been.
    Unknown(Option<u8>),
    Text,
    Zlib(Box<Unpacker>),
}

pub struct Stream {
    pub framer: Framer,
    encoding: Encoding,
}

impl Stream {
    pub fn new(framer: Framer) -> Stream {
        Stream { framer, encoding: Encoding::Unknown(None) }
    }

    /// Whether a `push` of nothing has more to emit.
    pub fn has_backlog(&self) -> bool {
        matches!(&self.encoding, Encoding::Zlib(unpacker) if unpacker.has_more())
    }

    pub fn push(&mut self, bytes: &[u8], emit: &mut impl FnMut(Frame<'_>)) -> Result<(), String> {
        match &mut self.encoding {
            Encoding::Text => self.framer.push(bytes, emit),
            Encoding::Zlib(unpacker) => {
                let mut text = Vec::new();
                unpacker.feed(bytes);
                let unpacked = unpacker.unpack(&mut text, READ_BYTES);
                self.framer.push(&text, emit);
                unpacked.map_err(|error| format!("its compressed stream is damaged: {error}"))?;
            }
            Encoding::Unknown(first) => {
                let start = [first.as_slice(), bytes].concat();
                self.encoding = match start[..] {
                    [] | [0x78] => {
                        *first = start.first().copied();
                        return Ok(());
                    }
                    [first, second, ..] if zlib::is_header(first, second) && !is_line(&start) => {
                        Encoding::Zlib(Box::new(Unpacker::new()))
                    }
                    _ => Encoding::Text,
                };
                return self.push(&start, emit);
            }
        }
        Ok(())
    }

    /// Emits what is left when the stream ends. `clean` says that the sender ended it.
    pub fn finish(&mut self, clean: bool, mut emit: impl FnMut(Frame<'_>)) {
        if let Encoding::Unknown(first) = mem::replace(&mut self.encoding, Encoding::Text) {
            self.framer.push(first.as_slice(), &mut emit);
        }
        self.framer.finish(clean, emit);
    }
}

/// One of the headers, `x^`, could be the start of a line of text.
fn is_line(start: &[u8]) -> bool {
    start.ends_with(b"\n") && str::from_utf8(start).is_ok()
}
