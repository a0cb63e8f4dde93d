//! `Host`: one simulated machine.

use super::Main;
use super::running::{self, MAIN};
use crate::runtime::scheduler::AtDrain;
use crate::signal::Signal;
use crate::task::{self, JoinHandle, Priority};
use lapio_driver::proactor::sim::{HostId, Simulation};
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

/// A machine with a loop, an address and a disk of its own. Others reach it by name.
///
/// This value only names the host: dropping it does nothing, and it means nothing in another
/// simulation. Every method but `ip` panics outside one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Host(HostId);

impl Host {
    /// Adds a host with an empty disk.
    ///
    /// # Panics
    ///
    /// If `name` is taken (as `main` and `localhost` are), or is not a host name.
    #[track_caller]
    pub fn new(name: &str) -> Host {
        match running::current().add_host(name) {
            Ok(host) => Host(host),
            Err(message) => panic!("{message}"),
        }
    }

    /// The host that the calling code runs on.
    #[track_caller]
    pub fn current() -> Host {
        Host(running::current().host.get())
    }

    /// The address that other hosts reach it at.
    pub fn ip(self) -> IpAddr {
        Simulation::ip(self.0)
    }

    /// Runs `program` as a task on the host, booting it first if it has crashed or was killed.
    ///
    /// Hosts are like threads: a socket, a file or an operation stays on the one that made it,
    /// which is why what goes in and what comes out must be `Send`.
    #[track_caller]
    pub fn spawn<T>(self, program: impl AsyncFnOnce() -> T + Send + 'static) -> Process<T>
    where
        T: Send + 'static,
    {
        let (run, site) = (running::current(), std::panic::Location::caller());
        let program = async { program().await };
        let task =
            run.on(self.0, |_| task::spawn_as(site, Priority::Normal, AtDrain::Drop, program));
        run.world.wake(self.0);
        Process(task)
    }

    /// Runs a program's `main` on the host, booting it first if need be. Unlike a task it may block, in
    /// [`run`](crate::run), [`Op::wait`](crate::Op::wait) or [`Server::run`](crate::server::Server::run),
    /// and may call [`Builder::init`](crate::runtime::Builder::init). When it returns, the host's
    /// program has exited.
    ///
    /// The loops of a `Server`, two unless it says, are all the host's one loop, on which the seed picks
    /// among their tasks. A crash unwinds `main`, so it must not catch that for good.
    ///
    /// All programs take turns on one thread, which a scoped thread-local cannot survive. So
    /// [`Main::new`] is `unsafe`:
    ///
    /// ```
    /// use lapio::sim::{Host, Main, Simulator};
    ///
    /// fn program() -> std::io::Result<()> {
    ///     lapio::fs::write("/note", "done").wait()
    /// }
    ///
    /// Simulator::new().check(0..3, async || {
    ///     // SAFETY: it uses no scoped thread-local.
    ///     let main = unsafe { Main::new(program) };
    ///     Host::new("host").spawn_main(main).await.unwrap().unwrap();
    /// });
    /// ```
    ///
    /// ```compile_fail,E0133
    /// lapio::sim::Main::new(|| ());
    /// ```
    ///
    /// # Panics
    ///
    /// If the host is `main`, which runs the scenario.
    #[track_caller]
    pub fn spawn_main<T>(self, main: Main<impl FnOnce() -> T + Send + 'static>) -> Process<T>
    where
        T: Send + 'static,
    {
        assert!(self.0 != MAIN, "the host `main` runs the scenario: add another for the program");
        let (run, site) = (running::current(), std::panic::Location::caller());
        let task = run.on(self.0, |_| super::program::spawn(site, main));
        run.world.wake(self.0);
        Process(task)
    }

    /// Sends its program a signal. If no [`Signals`](crate::signal::Signals) has ever watched for it, the
    /// default action follows, which for most is to [`kill`](Self::kill) the program.
    ///
    /// # Panics
    ///
    /// If that would kill the caller's own host, or `main`.
    #[track_caller]
    pub fn signal(self, signal: Signal) {
        let is_caught = running::current().world.signal(self.0, signal);
        if !is_caught && !matches!(signal, Signal::Child | Signal::WindowChange) {
            self.kill();
        }
    }

    /// Cuts the power, until the next [`spawn`](Self::spawn).
    ///
    /// The host's tasks are dropped, but their destructors reach neither the network nor the disk.
    /// Peers hear nothing. Whatever was not synced, a folder's names included, is kept, lost or torn
    /// as the seed decides.
    ///
    /// # Panics
    ///
    /// If the host is the caller's own, or `main`.
    #[track_caller]
    pub fn crash(self) {
        self.stop("crash", Simulation::crash);
    }

    /// Kills its program, as `SIGKILL` does, until the next [`spawn`](Self::spawn).
    ///
    /// The host's tasks are dropped, and their destructors reach nothing. But unlike at a
    /// [`crash`](Self::crash), peers get a reset, connects are refused, and what was written stays
    /// readable, though no safer from a later crash than it was.
    ///
    /// # Panics
    ///
    /// If the host is the caller's own, or `main`.
    #[track_caller]
    pub fn kill(self) {
        self.stop("kill", Simulation::kill);
    }

    #[track_caller]
    fn stop(self, verb: &str, stop: fn(&Simulation, HostId)) {
        let run = running::current();
        assert!(self.0 != MAIN, "the host `main` runs the scenario: add another one to {verb}");
        assert!(self.0 != run.host.get(), "a host cannot {verb} itself: have the scenario do it");
        stop(&run.world, self.0);
        run.drop_loop(self.0);
    }

    /// Runs none of its tasks for `duration`, as when it swaps or is sent `SIGSTOP`. Its clocks go
    /// on, and its kernel takes connections and bytes. The caller's own host stops after this turn.
    #[track_caller]
    pub fn pause(self, duration: Duration) {
        running::current().world.pause(self.0, duration);
    }

    /// Makes its calendar clock jump to `time`, and go on from there. As in earnest, that moves
    /// neither its monotonic clock nor its timers.
    ///
    /// # Panics
    ///
    /// If `time` is before 1970, or after 2262.
    #[track_caller]
    pub fn set_system_time(self, time: SystemTime) {
        let date = time.duration_since(SystemTime::UNIX_EPOCH).ok();
        let date = date.filter(|date| i64::try_from(date.as_nanos()).is_ok());
        running::current().world.set_date(self.0, date.expect("Linux has dates from 1970 to 2262"));
    }

    /// Has both of its clocks, and so its timers, run at `rate` times the true rate from now on:
    /// 1.01 gains a second in a hundred.
    ///
    /// # Panics
    ///
    /// Unless `rate` is from 0.001 to 1000.
    #[track_caller]
    pub fn set_clock_rate(self, rate: f64) {
        assert!(
            (0.001..=1000.0).contains(&rate),
            "a clock's rate is from 0.001 to 1000: not {rate}"
        );
        running::current().world.set_clock_rate(self.0, rate);
    }

    /// Loses every packet between this host and `other`, until [`heal`](Self::heal).
    ///
    /// # Panics
    ///
    /// If they are the same.
    #[track_caller]
    pub fn partition(self, other: Host) {
        assert!(self != other, "a host cannot be cut off from itself");
        running::current().world.partition(self.0, other.0, false);
    }

    /// Loses every packet from this host `to` another, until [`heal`](Self::heal).
    ///
    /// Datagrams still come the other way. So do a stream's next bytes, but it then stalls, since
    /// nothing acknowledges them. No connect succeeds in either direction.
    ///
    /// # Panics
    ///
    /// If they are the same.
    #[track_caller]
    pub fn partition_one_way(self, to: Host) {
        assert!(self != to, "a host cannot be cut off from itself");
        running::current().world.partition(self.0, to.0, true);
    }

    /// Slows the way from this host `to` another, but not the way back. Each packet takes at least
    /// `latency`, and all of them share `bytes_per_second`. `Duration::ZERO` with `u64::MAX` makes it
    /// fast again.
    ///
    /// # Panics
    ///
    /// If they are the same, or `bytes_per_second` is zero.
    #[track_caller]
    pub fn set_link(self, to: Host, latency: Duration, bytes_per_second: u64) {
        assert!(self != to, "a host has no link to itself");
        assert!(bytes_per_second > 0, "for a link that carries nothing, use `partition_one_way`");
        running::current().world.set_link(self.0, to.0, latency, bytes_per_second);
    }

    /// Ends a partition, in both directions. As in earnest, a stream gets going again only at its next
    /// retransmission.
    #[track_caller]
    pub fn heal(self, other: Host) {
        running::current().world.heal(self.0, other.0);
    }

    /// Flips a bit of the byte at `offset` in a file on its disk. Nothing else about the file changes.
    ///
    /// # Errors
    ///
    /// If there is no such file, or no such byte.
    #[track_caller]
    pub fn corrupt(self, path: impl AsRef<Path>, offset: u64) -> io::Result<()> {
        running::current().world.corrupt(self.0, path.as_ref(), offset)
    }

    /// Sets how much its disk holds (1 GiB). A write that needs more fails with `StorageFull`.
    #[track_caller]
    pub fn set_disk_size(self, bytes: u64) {
        running::current().world.set_disk_size(self.0, bytes);
    }
}

/// A program on a [`Host`]. It awaits to the program's output, or to `None` if the host crashed
/// or was killed first. Dropping it lets the program run on.
#[derive(Debug)]
pub struct Process<T>(JoinHandle<T>);

impl<T> Future for Process<T> {
    type Output = Option<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        Pin::new(&mut self.0).poll(cx).map(Result::ok)
    }
}
