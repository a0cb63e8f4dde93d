//! `Server`: its settings, and its threads.

use super::balance::{Balancer, Limits, Loop};
use super::listeners::Listeners;
use super::listening::{Changes, Listening};
use super::{Service, Shutdown};
use crate::net::ToAddress;
use crate::runtime::{self, current, sim_hooks};
use crate::time;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;
use std::{mem, panic, thread};

const DEFAULT_MAX_CONNECTIONS: usize = 10_000;
/// A seed must do the same on every machine.
const SIMULATED_CORES: NonZeroUsize = NonZeroUsize::new(2).unwrap();

/// Accepts TCP connections and spreads them over loops. Dropping it closes its listeners.
#[derive(Debug)]
#[must_use = "a server accepts nothing until `run` or `serve`"]
pub struct Server {
    listeners: Listeners,
    listening: (Listening, Changes),
    loops: Option<NonZeroUsize>,
    pin_loops: bool,
    runtime: runtime::Builder,
    limits: Limits,
    shutdown: Shutdown,
}

impl Server {
    /// A server with no listeners yet.
    pub fn new() -> Server {
        Server {
            listeners: Listeners::default(),
            listening: Listening::new(),
            loops: None,
            pin_loops: false,
            runtime: runtime::Builder::new(),
            limits: Limits { connections: DEFAULT_MAX_CONNECTIONS, descriptors: None },
            shutdown: Shutdown::new(),
        }
    }

    /// Listens at one more address, from now on. Connections wait until the server runs.
    ///
    /// `[::]:80` takes IPv4 too where that is the system's default, unless the server also listens
    /// at an IPv4 address with that port.
    pub fn listen(mut self, address: impl ToAddress) -> io::Result<Server> {
        self.listeners.bind(address)?;
        Ok(self)
    }

    /// Takes over one more listener.
    pub fn listener(mut self, listener: std::net::TcpListener) -> Server {
        self.listeners.adopt(listener);
        self
    }

    /// Takes over a listener on a Unix socket. Its connections are served as
    /// `TcpStream`s, with `0.0.0.0:0` as their peer.
    #[cfg(unix)]
    pub fn unix_listener(mut self, listener: std::os::unix::net::UnixListener) -> Server {
        self.listeners.adopt_unix(listener);
        self
    }

    /// Sets how many loops [`run`](Self::run) starts. With 0, the default, there is one per core.
    pub fn loops(mut self, loops: usize) -> Server {
        self.loops = NonZeroUsize::new(loops);
        self
    }

    /// Keeps each loop that [`run`](Self::run) starts on a core of its own, out of those that the
    /// process may use. With more loops than cores they share. It is off by default, and helps only
    /// where nothing else needs those cores. On macOS `run` fails with `Unsupported`.
    ///
    /// lapio's pool threads stay free, but on Unix a thread that a loop's own code starts is pinned
    /// with it.
    pub fn pin_loops(mut self, pin: bool) -> Server {
        self.pin_loops = pin;
        self
    }

    /// Sets up the loops that [`run`](Self::run) starts.
    pub fn runtime(mut self, runtime: runtime::Builder) -> Server {
        self.runtime = runtime;
        self
    }

    /// Limits the connections on all loops together (10,000), those that are closed and still
    /// linger included. At the limit each loop is asked to [make room](Service::make_room), and if
    /// none can, the newcomer is [refused](Service::refuse).
    pub fn max_connections(mut self, most: usize) -> Server {
        self.limits.connections = most;
        self
    }

    /// Keeps connections clear of the process's limit on descriptors, whatever else uses those.
    ///
    /// With seven eighths of `limit` in use, each newcomer has a loop [make room](Service::make_room)
    /// for up to 16. With fifteen sixteenths, it is [refused](Service::refuse) if no loop can. This is
    /// off by default, and does nothing on Windows or in the simulator.
    pub fn descriptor_limit(mut self, limit: usize) -> Server {
        self.limits.descriptors = Some(limit);
        self
    }

    /// Stops the server when `token` is triggered. A server that fails triggers it too.
    pub fn shutdown(mut self, token: Shutdown) -> Server {
        self.shutdown = token;
        self
    }

    /// The token that stops it.
    pub fn shutdown_token(&self) -> Shutdown {
        self.shutdown.clone()
    }

    /// The addresses that it listens at, in the order they were given.
    pub fn local_addrs(&self) -> &[SocketAddr] {
        &self.listeners.addresses
    }

    /// How many loops [`run`](Self::run) starts.
    pub fn loop_count(&self) -> io::Result<usize> {
        let cores = || match sim_hooks::is_in_main() {
            true => Ok(SIMULATED_CORES),
            false => thread::available_parallelism(),
        };
        self.loops.map_or_else(cores, Ok).map(NonZeroUsize::get)
    }

    /// A handle with which to change the listeners while the server runs.
    pub fn listening(&self) -> Listening {
        self.listening.0.clone()
    }

    /// Serves on the current loop alone, until the shutdown has run its course. At the deadline,
    /// or if this future is dropped, the connections' tasks are dropped.
    pub async fn serve(self, service: impl Service) -> io::Result<()> {
        let listeners = self.listeners.into_handles()?;
        let balancer = Balancer::new(1, self.limits, self.shutdown, self.listening.1);
        Loop::new(&balancer, 0, service).serve(listeners).await.map(drop)
    }

    /// Serves on a thread per loop, and blocks until the shutdown has run its course. At the
    /// deadline the connections' tasks are dropped, and streams with sends still queued are reset.
    ///
    /// No loop ends while another has connections.
    ///
    /// `factory` is called once on each loop, with its index, so the service need not be `Send`.
    ///
    /// # Panics
    ///
    /// Inside a task, where [`serve`](Self::serve) is the way. If `factory` panics.
    #[track_caller]
    pub fn run<S: Service>(self, factory: impl Fn(usize) -> S + Sync) -> io::Result<()> {
        current::assert_outside_loop("Server::run", "use `Server::serve(..).await` instead");
        let (is_simulated, loops) = (sim_hooks::is_in_main(), self.loop_count()?);
        let mut listeners = self.listeners.into_handles()?;
        let (shutdown, changes) = (self.shutdown.clone(), self.listening.1.clone());
        let balancer = Balancer::new(loops, self.limits, shutdown, changes);
        // Nothing is sent: the channel closes when the last loop has let go of it.
        let (busy, all_done) = async_channel::bounded::<()>(1);
        // The first loop accepts, so that with one loop no connection changes threads.
        let shares: Vec<_> =
            (0..loops).map(|it| (it, mem::take(&mut listeners), busy.clone())).collect();
        drop(busy);
        let serve = async |(index, listeners, busy)| {
            let _stop_the_others = StopOnDrop(&self.shutdown);
            let deadline = Loop::new(&balancer, index, factory(index)).serve(listeners).await?;
            current::engine(|engine| engine.give_up_at(deadline));
            // Another loop's connections may still need this one's tasks.
            drop(busy);
            let _ = time::timeout_at(deadline, all_done.recv()).await;
            Ok(())
        };
        if is_simulated {
            self.runtime.init()?;
            let all = shares.into_iter().map(|share| Box::pin(serve(share)));
            return crate::run(join_in_any_order(all.collect()));
        }
        let run_loop = |index, share| {
            let _stop_the_others = StopOnDrop(&self.shutdown);
            if self.pin_loops {
                lapio_driver::os::pin_thread(index).map_err(|error| {
                    lapio_driver::os::explained(
                        format!("cannot pin a loop to a core: {error}"),
                        error,
                    )
                })?;
            }
            self.runtime.init()?;
            crate::run(serve(share))
        };
        thread::scope(|scope| {
            let _stop_those_started = StopOnDrop(&self.shutdown);
            let start = |(index, share)| {
                let thread = thread::Builder::new().name(format!("lapio-loop-{index}"));
                thread.spawn_scoped(scope, move || run_loop(index, share))
            };
            let threads =
                shares.into_iter().enumerate().map(start).collect::<io::Result<Vec<_>>>()?;
            let ended = threads.into_iter().map(|thread| thread.join());
            let results: Vec<_> =
                ended.map(|end| end.unwrap_or_else(|p| panic::resume_unwind(p))).collect();
            results.into_iter().collect()
        })
    }
}

/// Awaits them all, polling them in an order that the simulator's seed picks, and gives the first error.
async fn join_in_any_order(
    mut all: Vec<impl Future<Output = io::Result<()>> + Unpin>,
) -> io::Result<()> {
    let mut errors = Vec::new();
    poll_fn(|cx| {
        let first = sim_hooks::random(all.len());
        all.rotate_left(first);
        all.retain_mut(|one| {
            Pin::new(one).poll(cx).map(|end| errors.extend(end.err())).is_pending()
        });
        if all.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    errors.into_iter().next().map_or(Ok(()), Err)
}

impl Default for Server {
    fn default() -> Server {
        Server::new()
    }
}

struct StopOnDrop<'a>(&'a Shutdown);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.trigger(Duration::ZERO);
    }
}
