//! Decompresses a response's body as it arrives, a bounded step at a time.

use std::cell::RefCell;
use std::io::{self, ErrorKind, Read};
use std::mem;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use futures_util::{StreamExt, stream};
use lapio::{Buf, BufMut};

use crate::error::context;
use crate::limits::client::DECOMPRESSED_BYTES;
use crate::message::{Body, Part, Piece, Response};

pub const ACCEPTED: &[u8] = b"gzip, br, zstd";

/// The decoders pull their input. This tells them `WouldBlock` until the next chunk is there.
#[derive(Clone, Default)]
struct Input(Rc<RefCell<(Buf, bool)>>);

struct Decompressing {
    body: Body,
    input: Input,
    /// Gone once it has reached its end.
    decoder: Option<Box<dyn Read>>,
    given: u64,
    limit: u64,
    owes_turn: bool,
}

/// Leaves a response whose encoding is none of [`ACCEPTED`] as it is.
pub fn decompress(response: &mut Response, limit: u64) -> io::Result<()> {
    let Some(encoding) = response.headers.joined("content-encoding") else { return Ok(()) };
    let input = Input::default();
    let decoder: Box<dyn Read> = match &encoding.to_ascii_lowercase()[..] {
        _ if response.body.remaining() == Some(0) => return Ok(()),
        b"gzip" | b"x-gzip" => Box::new(flate2::read::MultiGzDecoder::new(input.clone())),
        b"br" => Box::new(brotli::Decompressor::new(input.clone(), 4096)),
        b"zstd" => {
            let mut decoder = zstd::Decoder::new(input.clone())?;
            // The 8 MiB of RFC 9659.
            decoder.window_log_max(23)?;
            Box::new(decoder)
        }
        _ => return Ok(()),
    };
    response.headers.remove("content-encoding");
    let (body, decoder) = (mem::take(&mut response.body), Some(decoder));
    let mut state = Decompressing { body, input, decoder, given: 0, limit, owes_turn: false };
    let parts = stream::poll_fn(move |cx| state.poll_part(cx).map(Result::transpose));
    response.body = Body::of_parts(parts, None);
    Ok(())
}

impl Decompressing {
    fn poll_part(&mut self, cx: &mut Context) -> Poll<io::Result<Option<Part>>> {
        if mem::take(&mut self.owes_turn) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        while let Some(decoder) = &mut self.decoder {
            let mut output = BufMut::with_capacity(DECOMPRESSED_BYTES);
            output.resize(DECOMPRESSED_BYTES, 0);
            match decoder.read(&mut output) {
                Ok(0) => self.decoder = None,
                Ok(len) => {
                    (self.given, self.owes_turn) =
                        (self.given + len as u64, len > output.len() / 4);
                    if self.given > self.limit {
                        let message = format!(
                            "the body decompresses to over {} bytes (raise decompressed_bytes)",
                            self.limit
                        );
                        return Poll::Ready(Err(io::Error::new(ErrorKind::FileTooLarge, message)));
                    }
                    let bytes = Buf::copy_from_slice(&output[..len]);
                    return Poll::Ready(Ok(Some(Part::Piece(Piece::Bytes(bytes)))));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let chunk = ready!(self.body.poll_next_unpin(cx)).transpose()?;
                    let has_ended = chunk.is_none();
                    self.input.0.replace((chunk.unwrap_or_default(), has_ended));
                }
                Err(error) => {
                    return Poll::Ready(Err(context("cannot decompress the body", error)));
                }
            }
        }
        match ready!(self.body.poll_part(cx)).transpose()? {
            Some(Part::Piece(_)) => {
                let message = "cannot decompress the body: it goes on after its end";
                Poll::Ready(Err(io::Error::new(ErrorKind::InvalidData, message)))
            }
            end => Poll::Ready(Ok(end)),
        }
    }
}

impl Read for Input {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let (bytes, has_ended) = &mut *self.0.borrow_mut();
        if bytes.is_empty() && !*has_ended {
            return Err(ErrorKind::WouldBlock.into());
        }
        (&bytes[..]).read(out).inspect(|&len| bytes.advance(len))
    }
}
