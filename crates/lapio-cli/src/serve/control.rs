//! The loop that obeys signals and answers health checks. It has a thread of its own, so that it
//! responds however busy the others are.

use std::process::Child;
use std::sync::mpsc;
use std::time::Duration;
use std::{io, mem, thread};

use futures_lite::future;
use lapio::runtime;
use lapio::server::{Listening, Server, Shutdown};
use lapio::signal::{Signal, Signals};
use lapio::task::JoinHandle;
use lapio_http::command::WebServer;

use super::args::Flags;
use super::os::{notice, succession};
use super::settings::{Args, Settings};
use super::sockets::Sockets;
use crate::diagnostics::{self, say};

const SIGNALS: [Signal; 5] =
    [Signal::Interrupt, Signal::Terminate, Signal::Hangup, Signal::User1, Signal::User2];
/// How long a health check may go on at an address that is being given up.
const ADMIN_GRACE: Duration = Duration::from_secs(1);

pub struct Control {
    args: Args,
    flags: Flags,
    web: WebServer,
    sockets: Sockets,
    listening: Listening,
    admin: Shutdown,
    phase: Phase,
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

impl Control {
    pub fn new(
        args: Args,
        flags: Flags,
        web: WebServer,
        sockets: Sockets,
        listening: Listening,
    ) -> Self {
        Control {
            args,
            flags,
            web,
            sockets,
            listening,
            admin: Shutdown::new(),
            phase: Phase::Serving,
        }
    }

    /// Returns once signals are being handled, with the way into its loop.
    pub fn start(self, runtime: runtime::Builder) -> io::Result<runtime::Handle> {
        let (report, started) = mpsc::channel();
        thread::Builder::new().name("lapio-control".into()).spawn(move || {
            match runtime.init().and_then(|()| Signals::new(&SIGNALS)) {
                Ok(signals) => {
                    let _ = report.send(Ok(runtime::Handle::current()));
                    lapio::run(self.obey(signals));
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        started.recv().map_err(io::Error::other)?
    }

    async fn obey(mut self, signals: Signals) {
        self.serve_admin();
        let mut upgrade: Option<JoinHandle<io::Result<Child>>> = None;
        loop {
            let successor = async {
                let Some(starting) = &mut upgrade else { return future::pending().await };
                Event::Successor(starting.await.map_err(io::Error::from).flatten())
            };
            let event = future::or(successor, async { Event::Signal(signals.recv().await) }).await;
            match event {
                Event::Signal(Err(_)) => return,
                Event::Signal(Ok(Signal::User1)) => self.reopen_log().await,
                Event::Signal(Ok(Signal::Hangup | Signal::User2))
                    if upgrade.is_some() || self.phase != Phase::Serving =>
                {
                    tracing::warn!("a signal was ignored, since this process is on its way out");
                }
                Event::Signal(Ok(Signal::Hangup)) => self.reload().await,
                Event::Signal(Ok(Signal::User2)) => {
                    let sockets = self.sockets.clone();
                    let start = move || succession::start_successor(&sockets);
                    upgrade = Some(lapio::spawn(blocking(start)));
                }
                Event::Signal(Ok(signal)) => self.stop(signal),
                Event::Successor(started) => {
                    upgrade = None;
                    self.hand_over(started);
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
        let errors = self.web.refresh().await;
        errors
            .iter()
            .for_each(|error| tracing::error!("{error}; the one loaded before stays in use"));
        errors.is_empty()
    }

    async fn reload(&mut self) {
        notice::reloading();
        let applied = self.apply().await;
        self.web.count_reload(applied.is_ok());
        match applied {
            Ok(news) => say(format_args!("Reloaded\n{news}")),
            Err(error) => {
                // A mistake elsewhere must not keep a locked user in, or a renewed certificate out.
                let others = self.web.refresh().await;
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
        let (Settings { mut flags, model }, sockets) = blocking(move || {
            let settings = args.load()?;
            sockets.rearranged(&settings.flags).map(|sockets| (settings, sockets))
        })
        .await?;
        let (added, removed) = (sockets.without(&self.sockets), self.sockets.without(&sockets));
        let listeners = added.public().map(|it| it.try_clone()).collect::<io::Result<Vec<_>>>()?;
        let news = super::addresses(&added, &model)?;
        self.web.apply(model).await?;

        listeners.into_iter().try_for_each(|listener| self.listening.add(listener))?;
        removed.public().try_for_each(|listener| self.listening.remove(listener.local_addr()?))?;
        self.sockets = sockets;
        if added.admin().or(removed.admin()).is_some() {
            self.serve_admin();
        }
        keep("threads", &mut flags.threads, &self.flags.threads);
        keep("backend", &mut flags.backend, &self.flags.backend);
        keep(
            "max-connections",
            &mut flags.limits.max_connections,
            &self.flags.limits.max_connections,
        );
        self.flags = flags;
        Ok(news)
    }

    fn hand_over(&mut self, started: io::Result<Child>) {
        match started {
            Ok(mut successor) if self.phase == Phase::Stopping => drop(successor.kill()),
            Ok(successor) => {
                notice::succeeded_by(successor.id());
                (self.phase, self.sockets) = (Phase::Replaced, Sockets::default());
                self.serve_admin();
                let (web, grace) = (self.web.clone(), self.flags.operation.upgrade_timeout);
                say(format_args!(
                    "Process {} has taken over. Finishing transfers, for up to {grace:?}.",
                    successor.id()
                ));
                web.hand_over(grace);
                succession::watch(successor);
            }
            Err(error) => {
                self.web.count_reload(false);
                tracing::error!("cannot upgrade: {error}; this one goes on serving");
            }
        }
    }

    fn stop(&mut self, signal: Signal) {
        let grace = self.flags.operation.shutdown_timeout;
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
                self.web.http().stop(grace);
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
