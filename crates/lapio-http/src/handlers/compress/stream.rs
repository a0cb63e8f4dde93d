//! Compresses a response that is not a file, as it is sent.

use std::io;

use futures_util::stream;
use tokio::sync::OwnedSemaphorePermit;

use super::Effort;
use super::codec::Encoder;
use crate::message::Body;
use crate::off_loop::off_loop;

struct State {
    original: Body,
    encoding: &'static str,
    /// Made on a pool thread, with the first chunk.
    encoder: Option<Encoder>,
    _permit: OwnedSemaphorePermit,
}

/// Holds nothing back: each chunk is sent on as soon as it is compressed. If the original fails, so
/// does this, and the format's own end is missing too.
pub fn compress(original: Body, encoding: &'static str, permit: OwnedSemaphorePermit) -> Body {
    let state = State { original, encoding, encoder: None, _permit: permit };
    Body::stream(stream::try_unfold(Some(state), async |state| match state {
        Some(state) => next_chunk(state).await.map(Some),
        None => Ok(None),
    }))
}

async fn next_chunk(mut state: State) -> io::Result<(Vec<u8>, Option<State>)> {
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
    Ok((output, encoder.map(|encoder| State { encoder: Some(encoder), ..state })))
}
