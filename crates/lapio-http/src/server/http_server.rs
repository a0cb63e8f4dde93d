//! A server for any handler: start it, reload it, stop it.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use lapio::server::Server;
use lapio::tls::Identity;

use super::certificates::{self, Origin};
use super::config::{AccessLog, HttpConfig, TlsFiles};
use super::log;
use super::metrics::Page;
use super::model::Model;
use super::transport::{Follower, Settings, Shared, Transport};
use crate::cache::secrets;
use crate::conn::{self, Connections};
use crate::handler::Handler;
use crate::handlers::admin::Admin;
use crate::limits;
use crate::off_loop::off_loop;
use crate::reload::Reloadable;

/// Serves a [`Handler`] over HTTP/1.1, HTTP/2 and TLS, with limits, timeouts, an access log and a
/// graceful stop. Clones are handles to the same server, and can be used from any thread. Dropping one
/// stops nothing.
///
/// ```no_run
/// use lapio::server::Server;
/// use lapio_http::{HttpConfig, HttpServer, Request};
///
/// let http = lapio::run(HttpServer::open(HttpConfig::default()))?;
/// http.run(Server::new().listen("127.0.0.1:8080")?, || async |_: &mut Request| "Hello\n")?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct HttpServer {
    pub(super) shared: Arc<Shared>,
    tls_files: Arc<Reloadable<Vec<TlsFiles>>>,
}

impl HttpServer {
    /// Reads the certificate and opens the log. An error names the file at fault.
    pub async fn open(config: HttpConfig) -> io::Result<Self> {
        let model = Model { http: config, ..Model::default() };
        HttpServer::start(&model, certificates::load(model.all_certificates()).await?).await
    }

    /// Serves on the addresses and loops of `server`, and blocks until [`stop`](Self::stop) has
    /// taken effect. The connection limit and the shutdown token of `server` are replaced.
    ///
    /// `handler` is called once on each loop, to make that loop's handler.
    pub fn run<H: Handler>(
        &self,
        server: Server,
        handler: impl Fn() -> H + Sync,
    ) -> io::Result<()> {
        let outcome = self.govern(server).run(|_| Follower::new(self.shared.clone(), handler()));
        self.log().iter().for_each(|log| log.finish());
        outcome
    }

    /// As [`run`](Self::run), on the current loop alone. Dropping the future ends the connections.
    pub async fn serve(&self, server: Server, handler: impl Handler) -> io::Result<()> {
        let connections = Follower::new(self.shared.clone(), handler);
        let log = connections.log.clone();
        let outcome = self.govern(server).serve(connections).await;
        log.borrow().iter().for_each(|log| log.flush());
        if let Some(log) = self.log() {
            off_loop(move || log.finish()).await?;
        }
        outcome
    }

    /// Answers `/health` and `/metrics` on the current loop, in plain HTTP and with no password. It
    /// goes on after [`stop`](Self::stop), to report that, and ends when the future is dropped.
    pub async fn serve_admin(&self, server: Server) -> io::Result<()> {
        self.serve_admin_with(server, async || None, |_| ()).await
    }

    /// Reads the certificate again, and reopens the log. No connection is dropped. What cannot be
    /// loaded stays as it was, and gives one of the returned errors.
    #[must_use = "the errors say what was not reloaded"]
    pub async fn reload(&self) -> Vec<io::Error> {
        let identities = certificates::load(self.tls_files.get().iter()).await;
        let renewed = identities.and_then(|identities| match identities.is_empty() {
            true => Ok(()),
            false => self.shared.certificates.set(Origin::Files, identities),
        });
        [renewed, self.reopen_log().await].into_iter().filter_map(Result::err).collect()
    }

    /// Opens the log's file again, after it has been renamed.
    async fn reopen_log(&self) -> io::Result<()> {
        let transport = self.shared.transport.get();
        let Some(log) = transport.log.clone() else { return Ok(()) };
        off_loop(move || log.reopen()).await??;
        hide(&transport.settings.access_log).await;
        Ok(())
    }

    /// Stops accepting and closes idle connections. Responses under way get `grace` to finish, and
    /// are then reset.
    pub fn stop(&self, grace: Duration) {
        self.shared.shutdown.trigger(grace);
    }

    pub(super) async fn start(model: &Model, identities: Vec<Identity>) -> io::Result<Self> {
        let log = open_log(&model.http.access_log).await?;
        let shared = Arc::new(Shared::new(Transport { settings: Settings::of(model), log }));
        let server = HttpServer { shared, tls_files: Arc::new(Reloadable::new(Vec::new())) };
        server.set_certificates(model, identities)?;
        Ok(server)
    }

    /// Serves later connections as `model` says. On an error nothing has changed.
    pub(super) async fn apply(&self, model: &Model, identities: Vec<Identity>) -> io::Result<()> {
        let (current, settings) = (self.shared.transport.get(), Settings::of(model));
        let log = match settings.access_log == current.settings.access_log {
            true => self.reopen_log().await.map(|()| current.log.clone())?,
            false => open_log(&settings.access_log).await?,
        };
        self.set_certificates(model, identities)?;
        if settings != current.settings {
            self.shared.transport.set(Transport { settings, log });
        }
        Ok(())
    }

    /// `trouble` says what else is wrong, if anything is, and `more` adds to the metrics.
    pub(super) async fn serve_admin_with(
        &self,
        server: Server,
        trouble: impl AsyncFn() -> Option<&'static str> + 'static,
        more: impl Fn(&mut Page) + 'static,
    ) -> io::Result<()> {
        let (watched, shared) = (self.shared.clone(), self.shared.clone());
        let admin = Admin::new(
            async move || match watched.is_going_down() {
                true => Some("stopping"),
                false => trouble().await,
            },
            move || {
                let (mut page, transport) = (Page::default(), shared.transport.get());
                shared.metrics.describe(&mut page, transport.settings.is_timed);
                page.family("log_dropped_lines_total", "Access log lines that were not written.");
                page.sample("", &[], transport.log.as_ref().map_or(0, |log| log.dropped()));
                if transport.settings.has_tls {
                    page.certificates(&shared.certificates.all());
                }
                more(&mut page);
                page.text
            },
        );
        let connections = Connections::new(admin, conn::Settings::default());
        server.max_connections(limits::ADMIN_CONNECTIONS).serve(connections).await
    }

    fn set_certificates(&self, model: &Model, identities: Vec<Identity>) -> io::Result<()> {
        if model.has_tls() {
            self.shared.certificates.set(Origin::Files, identities)?;
        }
        self.tls_files.set(model.all_certificates().cloned().collect());
        Ok(())
    }

    fn govern(&self, server: Server) -> Server {
        let most = self.shared.transport.get().settings.limits.connections;
        server.max_connections(most).shutdown(self.shared.shutdown.clone())
    }

    fn log(&self) -> Option<Arc<log::Writer>> {
        self.shared.transport.get().log.clone()
    }
}

async fn open_log(log: &AccessLog) -> io::Result<Option<Arc<log::Writer>>> {
    let target = log.clone();
    let writer = off_loop(move || log::Writer::start(target)).await??;
    hide(log).await;
    Ok(writer)
}

async fn hide(log: &AccessLog) {
    if let AccessLog::File(path) = log {
        secrets::declare(path).await;
    }
}

impl fmt::Debug for HttpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = &self.shared.transport.get().settings;
        f.debug_struct("HttpServer").field("settings", settings).finish_non_exhaustive()
    }
}
