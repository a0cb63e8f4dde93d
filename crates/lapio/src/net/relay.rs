//! Passing what one stream receives to another: `relay` and `splice`.

use super::TcpStream;
use super::endpoint::Endpoint;
use crate::Op;
use crate::engine::{Engine, SpliceStep, Want};
use crate::time::sleep;
use futures_lite::future::{or, zip};
use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::time::Duration;

/// Movement is looked for this many times within the idle limit.
const CHECKS: u32 = 4;

/// A stream that runs both ways: TCP, Unix or TLS.
#[expect(private_bounds, reason = "it is sealed")]
pub trait Connection: HasEndpoint {}

pub(crate) trait HasEndpoint {
    fn endpoint(&self) -> &Endpoint;
}

impl Connection for TcpStream {}

impl HasEndpoint for TcpStream {
    fn endpoint(&self) -> &Endpoint {
        &self.0
    }
}

#[cfg(unix)]
impl Connection for super::UnixStream {}

#[cfg(unix)]
impl HasEndpoint for super::UnixStream {
    fn endpoint(&self) -> &Endpoint {
        &self.0
    }
}

/// Sends what each stream receives to the other, until both have ended. It gives the bytes that came
/// from `one`, and those that came from `other`.
///
/// - The end of one direction is passed on by `shutdown_write`, and the other goes on.
/// - If a receive fails, or no byte moves either way for `idle` (`TimedOut`, up to a quarter late),
///   both streams are reset, so that neither peer takes a part for the whole. If a send fails, what
///   that peer had sent is still passed on.
/// - Dropping it loses nothing: each byte has been sent on, or can still be received.
///
/// On Linux a fast flow with no TLS is not copied, but moved by `splice`.
///
/// ```
/// # use lapio::net::{TcpStream, relay};
/// # use std::time::Duration;
/// async fn proxy(client: TcpStream) -> std::io::Result<(u64, u64)> {
///     let server = TcpStream::connect("127.0.0.1:5432").await?;
///     relay(&client, &server, Duration::from_secs(300)).await
/// }
/// ```
pub async fn relay(
    one: &impl Connection,
    other: &impl Connection,
    idle: Duration,
) -> io::Result<(u64, u64)> {
    let (one, other) = (one.endpoint(), other.endpoint());
    if one.key() == other.key() {
        let message = "cannot relay a stream to itself: to echo, send what `recv` gives";
        return Err(io::Error::new(ErrorKind::InvalidInput, message));
    }
    let ways = [(one, other), (other, one)].map(|(from, to)| Way { from, to, moved: Cell::new(0) });
    let first_failure = Cell::new(None);
    let run = async |way: &Way<'_>| {
        if let Err(error) = way.forward().await {
            first_failure.set(first_failure.take().or(Some(error)));
        }
    };
    let both = async {
        zip(run(&ways[0]), run(&ways[1])).await;
        first_failure.take().map_or(Ok((ways[0].moved.get(), ways[1].moved.get())), Err)
    };
    or(both, async { Err(fail_when_idle(&ways, idle).await) }).await
}

/// What a call of [`splice`] came to.
#[derive(Debug)]
#[must_use]
pub enum Splice {
    /// Bytes have been received and sent. A failure to send them shows in the next call or send.
    Moved {
        /// How many.
        count: usize,
        /// Those that the socket had no room for, and that wait in memory. Mostly there are none.
        queued: usize,
    },
    /// Nothing has arrived. Call again once this is done.
    AwaitsInput(Op<()>),
    /// The destination is full. Call again once this is done.
    AwaitsRoom(Op<()>),
    /// The next bytes, or the end, must be received as usual. A later call may succeed.
    Declined,
}

/// Sends `to` at most `most` of the bytes that have arrived on `from`, without copying them or waiting.
///
/// It is for a long body whose length is known; [`relay`] passes on whole streams. It declines with TLS, and
/// on systems other than Linux. Dropping the operation that it gives loses nothing.
///
/// ```
/// # use lapio::net::{Splice, TcpStream, splice};
/// async fn pass_on(from: &TcpStream, to: &TcpStream, mut left: usize) -> std::io::Result<()> {
///     while left > 0 {
///         match splice(from, to, left) {
///             Splice::Moved { count, .. } => left -= count,
///             Splice::AwaitsInput(wait) | Splice::AwaitsRoom(wait) => wait.await?,
///             Splice::Declined => {
///                 let bytes = from.recv_exact(left.min(1 << 16)).await?;
///                 left -= bytes.len();
///                 to.send(bytes).await?;
///             }
///         }
///     }
///     Ok(())
/// }
/// ```
pub fn splice(from: &dyn Connection, to: &dyn Connection, most: usize) -> Splice {
    splice_between(from.endpoint(), to.endpoint(), most)
}

fn splice_between(from: &Endpoint, to: &Endpoint, most: usize) -> Splice {
    let mut step = SpliceStep::Declined;
    let begin = |engine: &mut Engine, key| {
        let begun;
        (step, begun) = engine.splice(key, to.key(), most);
        begun
    };
    let op = from.start(begin, drop);
    match step {
        SpliceStep::Moved { count, queued } => Splice::Moved { count, queued },
        SpliceStep::AwaitsInput => Splice::AwaitsInput(op),
        SpliceStep::AwaitsRoom => Splice::AwaitsRoom(op),
        SpliceStep::Declined => Splice::Declined,
    }
}

/// One direction.
struct Way<'a> {
    from: &'a Endpoint,
    to: &'a Endpoint,
    moved: Cell<u64>,
}

impl Way<'_> {
    /// Nothing more is received until the last is sent, which is the back-pressure.
    async fn forward(&self) -> io::Result<()> {
        let (from, to) = (self.from, self.to);
        loop {
            let is_in_bulk = from.with(|engine, key| engine.is_in_bulk(key));
            match if is_in_bulk { splice_between(from, to, usize::MAX) } else { Splice::Declined } {
                Splice::Moved { count, .. } => self.moved.update(|moved| moved + count as u64),
                Splice::AwaitsInput(input) => input.await.inspect_err(|_| self.abort())?,
                Splice::AwaitsRoom(room) => room.await?,
                Splice::Declined => {
                    let data = from.receive(Want::Any).await.inspect_err(|_| self.abort())?;
                    if data.is_empty() {
                        return to.start(Engine::shutdown_write, drop).await;
                    }
                    self.moved.update(|moved| moved + data.len() as u64);
                    to.send(data).await?;
                }
            }
        }
    }

    fn abort(&self) {
        self.from.abort();
        self.to.abort();
    }

    /// Changes whenever a byte comes in, or the peer takes one.
    fn position(&self) -> (u64, usize) {
        (self.moved.get(), self.to.with(Engine::output_backlog))
    }
}

/// Looking now and then spares the flow a reading of the clock for each piece.
async fn fail_when_idle(ways: &[Way<'_>; 2], idle: Duration) -> io::Error {
    let (mut last, mut checks_without) = ([(0, 0); 2], 0);
    while checks_without < CHECKS {
        sleep(idle / CHECKS).await;
        let now = ways.each_ref().map(Way::position);
        checks_without = if now == last { checks_without + 1 } else { 0 };
        last = now;
    }
    ways[0].abort();
    io::Error::new(ErrorKind::TimedOut, format!("no byte was relayed for {idle:?}"))
}
