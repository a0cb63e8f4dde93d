//! Threading models for servers.
//!
//! | Model | How |
//! |---|---|
//! | One loop | [`Server::serve`], or [`Server::run`] with one loop |
//! | A loop that reads and writes, and threads that compute | [`Workers`], inside either |
//! | An acceptor that feeds several loops, least loaded first | [`Server::run`] |
//!
//! ```
//! use lapio::net::TcpStream;
//! use lapio::server::{Server, Shutdown};
//! use std::{cell::Cell, io::Read, time::Duration};
//!
//! let shutdown = Shutdown::new();
//! let server = Server::new().listen("127.0.0.1:0")?.loops(2).shutdown(shutdown.clone());
//! let address = server.local_addrs()[0];
//! let running = std::thread::spawn(|| {
//!     server.run(|_loop_index| {
//!         let visits = Cell::new(0); // each loop has its own, so there is no lock
//!         move |stream: TcpStream, _peer| {
//!             visits.set(visits.get() + 1);
//!             let greeting = stream.send(format!("visit {}", visits.get()));
//!             async move { drop(greeting.await) }
//!         }
//!     })
//! });
//!
//! let mut greeting = String::new();
//! std::net::TcpStream::connect(address)?.read_to_string(&mut greeting)?;
//! assert_eq!(greeting, "visit 1");
//! shutdown.trigger(Duration::from_secs(5));
//! running.join().unwrap()?;
//! # std::io::Result::Ok(())
//! ```
//!
//! # Limits and shutdown
//!
//! | Under overload | What happens |
//! |---|---|
//! | `max_connections` (10,000) is reached | each loop's `make_room` is asked to close an idle one; if none can, `refuse` gets the newcomer |
//! | Closed connections linger for peers that do not read | they count against the limit; one whose peer has every byte gives way to a newcomer |
//! | Evicted or refused connections linger | a loop makes no more room once 32 keep the server over its limit, and cuts short all but its latest 32 refusals |
//! | The workers' queue is full | `submit` and `answer` wait, so reading stops and TCP pushes back; `try_submit` refuses at once |
//! | A client does not read its replies | `answer` reads at most 16 requests ahead |
//! | A loop has 1,024 connections on their way to it | accepting pauses, and clients wait in the backlog |
//! | Descriptors run out | accepting pauses for 50 ms at a time |
//!
//! `[::]:80` takes IPv4 too where that is the system's default, unless the server also listens at
//! an IPv4 address with that port. `BindOptions::beside` gives other sockets the same rule, and
//! `listen_std` and `udp_std` bind them for a Reactor.
//!
//! `Shutdown::trigger(grace)` stops accepting from any thread. Connections can await `triggered` to
//! end at a good moment, and those still open after `grace` are dropped.

mod balance;
mod builder;
mod connections;
mod descriptors;
mod listeners;
mod listening;
mod shutdown;
mod workers;

pub use builder::Server;
pub use listening::Listening;
pub use shutdown::Shutdown;
pub use workers::{Computation, Workers};

use crate::net::TcpStream;
use std::net::SocketAddr;

/// What one loop does with its connections. A closure that takes a stream and its peer, and returns
/// a future, is one.
pub trait Service {
    /// Serves a connection, which counts against the limit until the future ends and, if the stream
    /// is closed by then, until it has stopped lingering. If it panics, only that connection is lost.
    fn serve(&self, stream: TcpStream, peer: SocketAddr) -> impl Future<Output = ()> + 'static;

    /// Asked at the connection limit: ends one connection that can be spared, such as an idle one,
    /// and says whether there was one.
    fn make_room(&self) -> bool {
        false
    }

    /// Turns away a connection for which no loop had room. By default it is reset.
    ///
    /// It does not count against the limit. Instead, only a loop's latest 32 may linger.
    fn refuse(&self, stream: TcpStream) {
        stream.abort();
    }

    /// What the loop does beside its connections, such as serving datagrams. A shutdown waits for it
    /// as for a connection, and drops it at the deadline.
    fn run_beside(&self) -> impl Future<Output = ()> + 'static {
        async {}
    }
}

impl<F, Serving> Service for F
where
    F: Fn(TcpStream, SocketAddr) -> Serving,
    Serving: Future<Output = ()> + 'static,
{
    fn serve(&self, stream: TcpStream, peer: SocketAddr) -> impl Future<Output = ()> + 'static {
        self(stream, peer)
    }
}
