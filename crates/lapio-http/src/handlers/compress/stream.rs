//! Compresses a response that is not a file, as it is sent.

use std::pin::pin;
use std::sync::Arc;
use std::{io, mem};

use futures_util::future::{Either, select};
use futures_util::stream;
use lapio::Buf;
use lapio::task::yield_now;

use super::codec::{self, Encoder};
use super::{Effort, describe};
use crate::buffers::join;
use crate::limits::compress::{IN_PLACE_BYTES, WHOLE_BYTES, WHOLE_PIECES};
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

/// Holds nothing back: what has arrived is sent on as soon as it is compressed. If the original fails,
/// so does this, and the format's own end is missing too. False if it is to be sent as it is.
pub fn compress(
    request: &Request,
    response: &mut Response,
    encoding: &'static str,
    compressors: &Arc<Quota>,
) -> bool {
    if could_reveal_a_secret(request) {
        return false;
    } else if let Some(whole) = response.body.take_bytes(IN_PLACE_BYTES) {
        if let Some(packed) = codec::compress_whole(encoding, &whole) {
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
    let mut input = state.original.next().await?.unwrap_or_default();
    let (encoder, encoding) = (state.encoder.take(), state.encoding);
    if encoder.is_none() {
        input = with_arrived(input, &mut state.original).await;
    }
    let is_last = state.original.is_finished();
    let is_whole = is_last && encoder.is_none() && input.len() <= WHOLE_BYTES;
    let is_short = is_whole && input.len() <= IN_PLACE_BYTES;
    let (output, encoder) = match is_short.then(|| codec::compress_whole(encoding, &input)) {
        Some(Some(output)) => (output, None),
        _ => {
            // The input comes back, so that its block returns to the pool of the thread that needs it.
            let work = move || {
                let whole = is_whole.then(|| codec::compress_whole(encoding, &input)).flatten();
                let encode = || encode(encoder, encoding, &input, is_last);
                (whole.map_or_else(encode, |output| Ok((output, None))), input)
            };
            off_loop(work).await?.0?
        }
    };
    let state = State { encoder, is_finished: is_last, ..state };
    Ok(Some((Part::Piece(Piece::Bytes(output.into())), state)))
}

/// Adds to the first piece those that have arrived behind it. They are often all the rest, and a whole
/// body is cheaper to compress. A failure is left for the next read, which gets it again.
async fn with_arrived(mut input: Buf, body: &mut Body) -> Buf {
    for _ in 1..WHOLE_PIECES {
        let least = input.len() as u64 + body.remaining().unwrap_or(0);
        if body.is_finished() || least > WHOLE_BYTES as u64 {
            break;
        }
        match select(pin!(body.next()), pin!(look_at_sockets())).await {
            Either::Left((Ok(Some(piece)), _)) => input = join(input, piece),
            _ => break,
        }
    }
    input
}

/// A body may take two polls to ask for its next bytes, which then come in a turn of the loop.
async fn look_at_sockets() {
    for _ in 0..3 {
        yield_now().await;
    }
}

/// Gives the output for one piece, and the encoder if there are more.
fn encode(
    encoder: Option<Encoder>,
    encoding: &str,
    input: &[u8],
    is_last: bool,
) -> io::Result<(Vec<u8>, Option<Encoder>)> {
    let len = is_last.then_some(input.len() as u64);
    let mut encoder = encoder.map_or_else(|| Encoder::new(encoding, Effort::Quick, len), Ok)?;
    Ok(match is_last {
        true => (encoder.finish(input)?, None),
        false => (encoder.push(input)?, Some(encoder)),
    })
}
