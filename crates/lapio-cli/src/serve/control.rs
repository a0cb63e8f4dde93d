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

use super::args::Args;
use super::os::{notice, succession};
use super::settings;
use super::sockets::Sockets;
use crate::diagnostics::{self, say};

const STOPS: [Signal; 2] = [Signal::Interrupt, Signal::Terminate];
const CHANGES: [Signal; 3] = [Signal::Hangup, Signal::User1, Signal::User2];
/// How long a health check may go on at an address that is being given up.
const ADMIN_GRACE: Duration = Duration::from_secs(1);

pub struct Control {
    args: Args,
    process: Process,
    web: FileServer,
    sockets: Sockets,
    listening: Listening,
    admin: Shutdown,
    phase: Phase,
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
        let mut upgrade = None;
        // A stop does not wait for a reload: that is dropped, having changed nothing.
        while let Ok(signal) = future::or(stops.recv(), self.follow(&changes, &mut upgrade)).await {
            self.stop(signal);
        }
    }

    /// Obeys the signals that change the server, one at a time. It ends only if they cannot be received.
    async fn follow(
        &mut self,
        changes: &Signals,
        upgrade: &mut Option<JoinHandle<io::Result<Child>>>,
    ) -> io::Result<Signal> {
        loop {
            let successor = async {
                let Some(starting) = upgrade else { return future::pending().await };
                Event::Successor(starting.await.map_err(io::Error::from).flatten())
            };
            match future::or(successor, async { Event::Signal(changes.recv().await) }).await {
                Event::Signal(Err(error)) => return Err(error),
                Event::Signal(Ok(Signal::User1)) => self.reopen_log().await,
                Event::Signal(Ok(_)) if upgrade.is_some() || self.phase != Phase::Serving => {
                    tracing::warn!("a signal was ignored, since this process is on its way out");
                }
                Event::Signal(Ok(Signal::User2)) => {
                    let (sockets, web) = (self.sockets.clone(), self.web.clone());
                    let start = move || succession::start_successor(&sockets, &web);
                    *upgrade = Some(lapio::spawn(blocking(start)));
                }
                Event::Signal(Ok(_)) => self.reload().await,
                Event::Successor(started) => {
                    *upgrade = None;
                    self.hand_over(started).await;
                }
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

    async fn hand_over(&mut self, started: io::Result<Child>) {
        match started {
            Ok(mut successor) if self.phase == Phase::Stopping => drop(successor.kill()),
            Ok(successor) => {
                notice::succeeded_by(successor.id());
                (self.phase, self.sockets) = (Phase::Replaced, Sockets::default());
                self.serve_admin();
                let (web, grace) = (self.web.clone(), self.process.upgrade_timeout);
                say(format_args!(
                    "Process {} has taken over. Finishing transfers, for up to {grace:?}.",
                    successor.id()
                ));
                web.hand_over(grace);
                succession::watch(successor);
            }
            Err(error) => {
                let words = format!("cannot upgrade: {error}; this one goes on serving");
                // It counts as a reload that failed.
                let _ = self.web.reconfigure(Err(error)).await;
                tracing::error!("{words}");
            }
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
