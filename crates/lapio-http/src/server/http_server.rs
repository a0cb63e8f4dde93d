//! The server: open it, run it, reload it, stop it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;
use std::{fmt, future, io};

use futures_util::future::{join3, select};
use lapio::server::{Server, Shutdown};

use super::admin::Reloads;
use super::current::Hosted;
use super::http3::Runs;
use super::https::Https;
use super::log::Writers;
use super::opened::Opened;
use super::transport::{Follower, Settings, Shared, Transport};
use crate::config::Config;
use crate::handler::Handler;
use crate::handlers::auth;
use crate::off_loop::off_loop;
use crate::reload::Reloadable;

/// Serves a [`Config`] over HTTP/1.1, HTTP/2 and HTTP/3. A [`Handler`] answers wherever that names no folder,
/// backend or redirect, behind its passwords, limits and headers.
///
/// Clones are handles to the same server, and can be used from any thread. Dropping one stops nothing.
/// For a program that is only a server, [`run_with`](crate::run_with) is shorter.
///
/// ```no_run
/// use lapio::server::Server;
/// use lapio_http::{Config, HttpServer, Request};
///
/// lapio::run(async {
///     let http = HttpServer::open(Config::default()).await?;
///     http.serve(Server::new().listen("127.0.0.1:8080")?, async |_: &mut Request| "Hello\n").await
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct HttpServer {
    pub(super) shared: Arc<Shared>,
    pub(super) opened: Arc<Reloadable<Opened>>,
    pub(super) reloads: Arc<Reloads>,
    pub(super) https: Arc<Https>,
    pub(super) runs: Arc<Runs>,
    has_handler: bool,
}

impl HttpServer {
    /// Checks `config`, reads the files that it names, and opens the log. An error names the setting or
    /// the file at fault.
    pub async fn open(config: Config) -> io::Result<Self> {
        HttpServer::start(config, true).await
    }

    /// Serves on the addresses and loops of `server`, and blocks until [`stop`](Self::stop), or the
    /// shutdown token of `server`, has taken effect. The limit on connections is that of the [`Config`].
    ///
    /// `handler` is called once on each loop, to make that loop's handler.
    pub fn run<H: Handler>(
        &self,
        server: Server,
        handler: impl Fn() -> H + Sync,
    ) -> io::Result<()> {
        self.run_loops(server, |_| Hosted::new(self, handler()))
    }

    /// As [`run`](Self::run), on the current loop alone. Dropping the future ends the connections.
    pub async fn serve(&self, server: Server, handler: impl Handler) -> io::Result<()> {
        self.serve_here(server, Hosted::new(self, handler)).await
    }

    /// Reads the certificates and the passwords again, and reopens the log. No connection is dropped.
    /// What cannot be loaded stays as it was, and gives one of the returned errors.
    #[must_use = "the errors say what was not reloaded"]
    pub async fn reload(&self) -> Vec<io::Error> {
        let opened = self.opened.get();
        let mut outcomes = vec![self.https.reload(&opened.model).await];
        outcomes.extend(self.shared.transport.get().log.reopen().await.into_iter().map(Err));
        for (path, users) in opened.users.iter() {
            outcomes.push(auth::load(path, auth::Occasion::Reload).await.map(|new| users.set(new)));
        }
        self.arrange_http3().await;
        outcomes.into_iter().filter_map(Result::err).collect()
    }

    /// Puts another configuration in force. No connection is dropped, and each has the new sites from its
    /// next request on. The addresses, the loops and the limit on connections stay as they were.
    ///
    /// On an error nothing has changed, and if the future is dropped, all or nothing has. Pass on a failure
    /// to make the configuration too, so that the metrics show that an older one is in force.
    pub async fn reconfigure(&self, config: io::Result<Config>) -> io::Result<()> {
        let outcome = async { self.apply(config?).await }.await;
        self.reloads.count(outcome.is_ok());
        outcome
    }

    /// Stops accepting and closes idle connections. Responses under way get `grace` to finish, and
    /// are then reset.
    pub fn stop(&self, grace: Duration) {
        self.shared.shutdown.trigger(grace);
    }

    /// As [`stop`](Self::stop), while another process goes on accepting from the same sockets. No
    /// connection is closed on which a request could be on its way.
    pub fn hand_over(&self, grace: Duration) {
        self.shared.is_handing_over.store(true, Release);
        self.stop(grace);
    }

    pub(super) async fn start(config: Config, has_handler: bool) -> io::Result<Self> {
        let (opened, certificates) = Opened::prepare(config, has_handler, None).await?;
        certificates.make_folder().await?;
        let settings = Settings::of(&opened.model);
        let log = Writers::open(&settings.logs, &Writers::default()).await?;
        let shared = Arc::new(Shared::new(Transport { settings, log }));
        let https = Https::new(shared.clone(), certificates)?.into();
        let (opened, reloads) = (Reloadable::new(opened).into(), Arc::default());
        let runs = Runs::new(&shared).into();
        Ok(HttpServer { shared, opened, reloads, https, runs, has_handler })
    }

    async fn apply(&self, config: Config) -> io::Result<()> {
        let earlier = self.opened.get();
        let (opened, certificates) =
            Opened::prepare(config, self.has_handler, Some((&earlier, &self.https))).await?;
        certificates.make_folder().await?;
        let (current, settings) = (self.shared.transport.get(), Settings::of(&opened.model));
        let log = Writers::open(&settings.logs, &current.log).await?;
        // Nothing waits from here on, so that all of it takes effect or none.
        self.https.install(certificates)?;
        if settings != current.settings {
            self.shared.transport.set(Transport { settings, log });
        }
        self.opened.set(opened);
        let server = self.clone();
        Ok(lapio::spawn(async move { server.arrange_http3().await }).await?)
    }

    /// `handler` is given the index of its loop.
    pub(super) fn run_loops<H: Handler>(
        &self,
        server: Server,
        handler: impl Fn(usize) -> H + Sync,
    ) -> io::Result<()> {
        let token = server.shutdown_token();
        let ports = self.runs.begin(&self.shared, server.local_addrs(), server.loop_count()?);
        let outcome = self.govern(server).run(|index| {
            if index == 0 {
                lapio::spawn(self.clone().attend(token.clone()));
            }
            Follower::new(self.shared.clone(), ports.clone(), index, handler(index))
        });
        self.shared.transport.get().log.finish();
        outcome.inspect_err(|_| token.trigger(Duration::ZERO))
    }

    pub(super) async fn serve_here(&self, server: Server, handler: impl Handler) -> io::Result<()> {
        let ports = self.runs.begin(&self.shared, server.local_addrs(), 1);
        let connections = Follower::new(self.shared.clone(), ports, 0, handler);
        let (token, log) = (server.shutdown_token(), connections.log());
        let attending = Box::pin(async {
            self.clone().attend(token.clone()).await;
            future::pending().await
        });
        let serving = pin!(self.govern(server).serve(connections));
        let (outcome, _) = select(serving, attending).await.factor_first();
        log.borrow().iter().for_each(|log| log.flush());
        let transport = self.shared.transport.get();
        if !transport.log.is_empty() {
            off_loop(move || transport.log.finish()).await?;
        }
        outcome.inspect_err(|_| token.trigger(Duration::ZERO))
    }

    /// What goes on beside the connections: UDP ports are opened, certificates are renewed, and the
    /// program's token is obeyed.
    async fn attend(self, token: Shutdown) {
        let obeying = async {
            token.triggered().await;
            self.stop(token.grace());
        };
        join3(obeying, self.arrange_http3(), self.https.renew()).await;
    }

    fn govern(&self, server: Server) -> Server {
        let most = self.shared.transport.get().settings.limits.connections;
        server.max_connections(most).shutdown(self.shared.shutdown.clone())
    }
}

impl fmt::Debug for HttpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = &self.shared.transport.get().settings;
        f.debug_struct("HttpServer").field("settings", settings).finish_non_exhaustive()
    }
}
