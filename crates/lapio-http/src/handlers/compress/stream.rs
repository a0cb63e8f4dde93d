//! Compresses a response that is not a file, as it is sent.

use std::sync::Arc;
use std::{io, mem};

use futures_util::stream;

use super::codec::{self, Encoder};
use super::{Effort, describe};
use crate::limits::compress::IN_PLACE_BYTES;
use crate::message::{Body, Part, Piece, Quota, Request, Response, Share};
use crate::off_loop::off_loop;

struct State {
    original: Body,
    encoding: &'static str,
    /// Made on a pool thread, with the first chunk.
    encoder: Option<Encoder>,
    is_finished: bool,
    _share: Share,
}

/// Holds nothing back: each chunk is sent on as soon as it is compressed. If the original fails, so
/// does this, and the format's own end is missing too. False if it is to be sent as it is.
pub fn compress(
    request: &Request,
    response: &mut Response,
    encoding: &'static str,
    compressors: &Arc<Quota>,
) -> bool {
    if could_reveal_a_secret(request) {
        return false;
    } else if let Some(whole) = response.body.take_bytes(IN_PLACE_BYTES) {
        if let Some(packed) = codec::compress_short(encoding, &whole) {
            describe::as_encoded(&mut response.headers, encoding, false);
            response.body = packed.into();
            return true;
        }
        response.body = whole.into();
    }
    let share = if compressors.is_spent() { None } else { compressors.try_take(request) };
    let Some(_share) = share else { return false };
    describe::as_encoded(&mut response.headers, encoding, false);
    let original = mem::take(&mut response.body);
    let state = State { original, encoding, encoder: None, is_finished: false, _share };
    response.body = Body::of_parts(stream::try_unfold(state, next_part), None);
    true
}

/// Another site can have a browser ask for a user's page with text of that site's choice in it, and
/// learn from the compressed size whether the text repeats a secret (BREACH).
fn could_reveal_a_secret(request: &Request) -> bool {
    let headers = &request.headers;
    headers.get("sec-fetch-site").is_some_and(|site| site == b"cross-site")
        && (headers.get("cookie").is_some() || headers.get("authorization").is_some())
}

async fn next_part(mut state: State) -> io::Result<Option<(Part, State)>> {
    if state.is_finished {
        return Ok(state.original.take_trailers().map(|it| (Part::Trailers(it), state)));
    }
    let input = state.original.next().await?.unwrap_or_default();
    let (encoder, encoding) = (state.encoder.take(), state.encoding);
    let is_last = state.original.is_finished();
    let work = off_loop(move || {
        let len = is_last.then_some(input.len() as u64);
        let mut encoder = encoder.map_or_else(|| Encoder::new(encoding, Effort::Quick, len), Ok)?;
        io::Result::Ok(match is_last {
            true => (encoder.finish(&input)?, None),
            false => (encoder.push(&input)?, Some(encoder)),
        })
    });
    let (output, encoder) = work.await??;
    let state = State { encoder, is_finished: is_last, ..state };
    Ok(Some((Part::Piece(Piece::Bytes(output.into())), state)))
}
