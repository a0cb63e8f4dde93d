//! Carries an upgraded connection's bytes both ways.

use std::cell::Cell;
use std::io;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use lapio::net::{Splice, splice};
use lapio::time;

use super::socket::Socket;
use crate::limits::proxy::{TUNNEL_BULK_BYTES, TUNNEL_SILENCE};

/// One side's end is passed on, and the other may then be silent for `patience`. A failure, or too
/// long a silence, resets both.
pub async fn run(client: &Socket, backend: &Socket, patience: Duration) {
    let last_heard = Cell::new(time::now());
    let (up, down) = (copy(client, backend, &last_heard), copy(backend, client, &last_heard));
    let (up, down) = (pin!(up), pin!(down));
    let is_clean = match unless_silent(select(up, down), TUNNEL_SILENCE, &last_heard).await {
        Some(Either::Left((Ok(()), other)) | Either::Right((Ok(()), other))) => {
            matches!(unless_silent(other, patience, &last_heard).await, Some(Ok(())))
        }
        _ => false,
    };
    if !is_clean {
        client.abort();
        backend.abort();
    }
}

async fn copy(from: &Socket, to: &Socket, last_heard: &Cell<Instant>) -> io::Result<()> {
    let mut last_len = 0;
    loop {
        let spliced = match last_len >= TUNNEL_BULK_BYTES {
            true => splice(from.connection(), to.connection(), usize::MAX),
            false => Splice::Declined,
        };
        match spliced {
            Splice::AwaitsInput(wait) | Splice::AwaitsRoom(wait) => wait.await?,
            Splice::Moved { count, .. } => {
                last_heard.set(time::now());
                last_len = count;
            }
            Splice::Declined => {
                let bytes = from.recv().await?;
                last_heard.set(time::now());
                if bytes.is_empty() {
                    return to.shutdown_write().await;
                }
                last_len = bytes.len();
                to.send(bytes).await?;
            }
        }
    }
}

async fn unless_silent<F: Future + Unpin>(
    mut work: F,
    most: Duration,
    last_heard: &Cell<Instant>,
) -> Option<F::Output> {
    loop {
        let left = most.saturating_sub(time::now() - last_heard.get());
        if left.is_zero() {
            return None;
        } else if let Ok(output) = time::timeout(left, &mut work).await {
            return Some(output);
        }
    }
}
