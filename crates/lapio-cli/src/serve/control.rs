//! The loop that obeys signals and answers health checks. It has a thread of its own, so that it
//! responds however busy the others are.

use std::num::NonZeroUsize;
use std::process::Child;
use std::sync::mpsc;
use std::time::Duration;
use std::{io, mem, thread};

use futures_lite::future;
use lapio::runtime;
use lapio::server::{Listening, Server, Shutdown};
use lapio::signal::{Signal, Signals};
use lapio::task::JoinHandle;
use lapio_http::{Config, FileServer};
use tokio::sync::oneshot;

use super::args::Args;
use super::os::{notice, succession};
use super::settings;
use super::sockets::Sockets;
use crate::diagnostics::{self, say};

const STOPS: [Signal; 2] = [Signal::Interrupt, Signal::Terminate];
const CHANGES: [Signal; 3] = [Signal::Hangup, Signal::User1, Signal::User2];
/// How long a health check may go on at an address that is being given up.
const ADMIN_GRACE: Duration = Duration::from_secs(1);
/// How many successors that have died a process replaces, before it leaves that to the service manager.
const REPLACEMENTS: usize = 3;

pub struct Control {
    args: Args,
    process: Process,
    web: FileServer,
    sockets: Sockets,
    listening: Listening,
    admin: Shutdown,
    phase: Phase,
}

/// The process that is to take over, or has.
#[derive(Default)]
struct Successor {
    starting: Option<JoinHandle<io::Result<Child>>>,
    /// Brings the news, if it fails once it has taken over.
    failure: Option<oneshot::Receiver<(String, Child)>>,
    /// The one that has failed. Until another has taken over, its status is left for a service manager,
    /// which gets it if this process exits, and so knows to restart the service.
    dead: Option<Child>,
    failures: usize,
}

/// The settings that the command acts on itself.
pub struct Process {
    pub listen: Vec<String>,
    pub admin_listen: Option<String>,
    pub has_tls: bool,
    threads: Option<NonZeroUsize>,
    backend: Option<runtime::Backend>,
    max_connections: usize,
    shutdown_timeout: Duration,
    upgrade_timeout: Duration,
}

#[derive(PartialEq)]
enum Phase {
    Serving,
    /// Another process has the sockets, and this one finishes its transfers.
    Replaced,
    Stopping,
}

enum Event {
    Signal(io::Result<Signal>),
    Successor(io::Result<Child>),
    SuccessorFailed(String),
}

impl Process {
    pub fn of(config: &Config) -> Self {
        Process {
            listen: config.addresses(),
            admin_listen: config.admin_listen.clone(),
            has_tls: config.has_tls(),
            threads: config.threads,
            backend: config.backend,
            max_connections: config.limits.connections,
            shutdown_timeout: config.shutdown_timeout,
            upgrade_timeout: config.upgrade_timeout,
        }
    }
}

impl Control {
    pub fn new(
        args: Args,
        process: Process,
        web: FileServer,
        sockets: Sockets,
        listening: Listening,
    ) -> Self {
        Control {
            args,
            process,
            web,
            sockets,
            listening,
            admin: Shutdown::new(),
            phase: Phase::Serving,
        }
    }

    /// Returns once signals are being handled.
    pub fn start(self, runtime: runtime::Builder) -> io::Result<()> {
        let (report, started) = mpsc::channel();
        thread::Builder::new().name("lapio-control".into()).spawn(move || {
            match runtime.init().and_then(|()| Ok((Signals::new(&STOPS)?, Signals::new(&CHANGES)?)))
            {
                Ok((stops, changes)) => {
                    let _ = report.send(Ok(()));
                    lapio::run(self.obey(stops, changes));
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        started.recv().map_err(io::Error::other)?
    }

    async fn obey(mut self, stops: Signals, changes: Signals) {
        self.serve_admin();
        let mut successor = Successor::default();
        // A stop does not wait for a reload: that is dropped, having changed nothing.
        while let Ok(signal) = future::or(stops.recv(), self.follow(&changes, &mut successor)).await
        {
            self.stop(signal);
        }
    }

    /// Obeys the signals that change the server, one at a time. It ends only if they cannot be received.
    async fn follow(&mut self, changes: &Signals, successor: &mut Successor) -> io::Result<Signal> {
        loop {
            let signal = async { Event::Signal(changes.recv().await) };
            match future::or(successor.next(), signal).await {
                Event::Signal(Err(error)) => return Err(error),
                Event::Signal(Ok(Signal::User1)) => self.reopen_log().await,
                Event::Signal(Ok(_))
                    if successor.starting.is_some() || self.phase != Phase::Serving =>
                {
                    tracing::warn!("a signal was ignored, since this process is on its way out");
                }
                Event::Signal(Ok(Signal::User2)) => successor.start(&self.sockets, &self.web),
                Event::Signal(Ok(_)) => self.reload().await,
                Event::Successor(started) => self.hand_over(started, successor).await,
                Event::SuccessorFailed(news) => self.replace(&news, successor),
            }
        }
    }

    /// In place of the one before, if there was one.
    fn serve_admin(&mut self) {
        mem::take(&mut self.admin).trigger(ADMIN_GRACE);
        let Some(listener) = self.sockets.admin().map(|listener| listener.try_clone()) else {
            return;
        };
        let (web, server) = (self.web.clone(), Server::new().shutdown(self.admin.clone()));
        lapio::spawn(async move {
            if let Err(error) = async { web.serve_admin(server.listener(listener?)).await }.await {
                tracing::error!("health and metrics are no longer served: {error}");
            }
        });
    }

    /// It also reads the certificates and passwords again, but leaves the configuration alone, which
    /// somebody may be editing when the log is rotated.
    async fn reopen_log(&self) {
        if self.refresh().await {
            say("Reloaded the log, certificates and passwords");
        }
    }

    /// Says whether all went well.
    async fn refresh(&self) -> bool {
        let errors = self.web.reload().await;
        errors
            .iter()
            .for_each(|error| tracing::error!("{error}; the one loaded before stays in use"));
        errors.is_empty()
    }

    async fn reload(&mut self) {
        notice::reloading();
        match self.apply().await {
            Ok(news) => say(format_args!("Reloaded\n{news}")),
            Err(error) => {
                // A mistake elsewhere must not keep a locked user in, or a renewed certificate out.
                let others = self.web.reload().await;
                for other in others.iter().filter(|other| other.to_string() != error.to_string()) {
                    tracing::error!("{other}; the one loaded before stays in use");
                }
                tracing::error!("{error}; the configuration loaded before stays in use");
            }
        }
        notice::ready();
    }

    /// Gives the lines that name any new addresses.
    async fn apply(&mut self) -> io::Result<String> {
        let (args, sockets) = (self.args.clone(), self.sockets.clone());
        let loading = blocking(move || {
            let config = settings::load(&args)?;
            let process = Process::of(&config);
            let new = sockets.rearranged(&process)?;
            let added = new.without(&sockets);
            let listeners =
                added.public().map(|it| it.try_clone()).collect::<io::Result<Vec<_>>>()?;
            Ok((config, (process, new, added, listeners)))
        });
        let (config, rest) = match loading.await {
            Ok((config, rest)) => (Ok(config), Some(rest)),
            Err(error) => (Err(error), None),
        };
        self.web.reconfigure(config).await?;
        let (mut process, sockets, added, listeners) = rest.expect("it was loaded, or not applied");
        let removed = self.sockets.without(&sockets);

        listeners.into_iter().try_for_each(|listener| self.listening.add(listener))?;
        removed.public().try_for_each(|listener| self.listening.remove(listener.local_addr()?))?;
        self.sockets = sockets;
        if added.admin().or(removed.admin()).is_some() {
            self.serve_admin();
        }
        keep("threads", &mut process.threads, &self.process.threads);
        keep("backend", &mut process.backend, &self.process.backend);
        keep("max-connections", &mut process.max_connections, &self.process.max_connections);
        self.process = process;
        self.web.listen_http3(&self.sockets.public_addresses()?).await;
        super::addresses(&added, &self.process, &self.web)
    }

    async fn hand_over(&mut self, started: io::Result<Child>, successor: &mut Successor) {
        match started {
            Ok(mut process) if self.phase == Phase::Stopping => drop(process.kill()),
            Ok(process) if self.phase == Phase::Replaced => {
                say(format_args!("Process {} has taken over.", successor.follow(process)));
            }
            Ok(process) => {
                let (id, grace) = (successor.follow(process), self.process.upgrade_timeout);
                // Any other that this process kept would stay open when the successor closed it.
                self.sockets = mem::take(&mut self.sockets).into_activated();
                self.phase = Phase::Replaced;
                self.serve_admin();
                say(format_args!(
                    "Process {id} has taken over. Finishing transfers, for up to {grace:?}."
                ));
                self.web.hand_over(grace);
            }
            Err(error) if self.phase == Phase::Replaced => give_way(&error.to_string()),
            Err(error) => {
                let words = format!("cannot upgrade: {error}; this one goes on serving");
                // It counts as a reload that failed.
                let _ = self.web.reconfigure(Err(error)).await;
                tracing::error!("{words}");
            }
        }
    }

    /// A service manager hears only of the end of its own children, so it takes the service for running
    /// until this process has gone too. To exit would cut its transfers, so it does the manager's job.
    fn replace(&self, news: &str, successor: &mut Successor) {
        if self.phase == Phase::Stopping || !notice::has_manager() {
            tracing::error!("{news}; this one accepts no clients, so start the server again");
            if !notice::has_manager() {
                successor.collect_dead();
            }
        } else if successor.failures <= REPLACEMENTS {
            tracing::error!("{news}; this one starts another");
            successor.start(&self.sockets, &self.web);
        } else {
            give_way(news);
        }
    }

    fn stop(&mut self, signal: Signal) {
        let grace = self.process.shutdown_timeout;
        match mem::replace(&mut self.phase, Phase::Stopping) {
            Phase::Stopping if signal == Signal::Interrupt => diagnostics::exit(130),
            Phase::Stopping => return,
            // The server has been given its deadline, which is a later one.
            Phase::Replaced => drop(lapio::spawn(async move {
                lapio::time::sleep(grace).await;
                diagnostics::exit(0)
            })),
            Phase::Serving => {
                notice::stopping();
                self.sockets = Sockets::default();
                self.web.stop(grace);
            }
        }
        lapio::spawn(async move {
            // Most stops take no time, and need no words.
            lapio::time::sleep(Duration::from_millis(300)).await;
            say(format_args!("Finishing transfers, for up to {grace:?}. Ctrl-C stops at once."));
        });
    }
}

impl Successor {
    fn start(&mut self, sockets: &Sockets, web: &FileServer) {
        let (sockets, web) = (sockets.clone(), web.clone());
        let start = move || succession::start_successor(&sockets, &web);
        self.starting = Some(lapio::spawn(blocking(start)));
    }

    /// Makes `process` the service's main one, and gives its id.
    fn follow(&mut self, process: Child) -> u32 {
        let (id, (report, failure)) = (process.id(), oneshot::channel());
        notice::succeeded_by(id);
        self.collect_dead();
        succession::watch(process, |news, dead| drop(report.send((news, dead))));
        self.failure = Some(failure);
        id
    }

    fn collect_dead(&mut self) {
        drop(self.dead.take().map(|mut dead| dead.try_wait()));
    }

    /// Safe to cancel.
    async fn next(&mut self) -> Event {
        if let Some(starting) = &mut self.starting {
            let started = starting.await.map_err(io::Error::from).flatten();
            self.starting = None;
            return Event::Successor(started);
        } else if let Some(failure) = &mut self.failure {
            let news = failure.await;
            self.failure = None;
            if let Ok((news, dead)) = news {
                (self.dead, self.failures) = (Some(dead), self.failures + 1);
                return Event::SuccessorFailed(news);
            }
        }
        future::pending().await
    }
}

fn give_way(cause: &str) -> ! {
    tracing::error!("{cause}; this one exits, so that the service can be restarted");
    diagnostics::exit(1)
}

/// For a setting that cannot change in a running process.
fn keep<T: Clone + PartialEq>(name: &str, new: &mut T, old: &T) {
    if mem::replace(new, old.clone()) != *old {
        tracing::warn!(
            "{name} stays as it was until a new process starts (SIGUSR2 starts one, with no gap)"
        );
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    lapio::spawn_blocking(work).await?
}
