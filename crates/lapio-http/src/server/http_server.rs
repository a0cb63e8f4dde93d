//! A server for any handler: start it, reload it, stop it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use lapio::server::{Server, Shutdown};
use lapio::tls::rustls::ServerConfig;

use super::config::HttpConfig;
use super::log::{self, Log};
use super::metrics::Registry;
use super::tls;
use crate::conn::{self, Connections, Journal};
use crate::counters::{Counters, Metric};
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
    config: Arc<HttpConfig>,
    tls: Option<Arc<Reloadable<ServerConfig>>>,
    log: Option<Arc<log::Writer>>,
    /// The log keeps its own count of drops, which is copied here to be shown.
    log_counters: Arc<Counters>,
    metrics: Arc<Registry>,
    shutdown: Shutdown,
}

impl HttpServer {
    /// Reads the certificate and opens the log. An error names the file at fault.
    pub async fn open(config: HttpConfig) -> io::Result<Self> {
        let metrics = Arc::<Registry>::default();
        let target = config.access_log.clone();
        let log = off_loop(move || log::Writer::start(target)).await??;
        let tls = match &config.tls {
            Some(files) => Some(Arc::new(Reloadable::new(tls::load(files).await?))),
            None => None,
        };
        let (log_counters, shutdown) = (metrics.register(), Shutdown::new());
        Ok(HttpServer { config: config.into(), tls, log, log_counters, metrics, shutdown })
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
        let outcome = self.govern(server).run(|_| self.connections(handler()).0);
        self.log.iter().for_each(|log| log.finish());
        outcome
    }

    /// As [`run`](Self::run), on the current loop alone. Dropping the future ends the connections.
    pub async fn serve(&self, server: Server, handler: impl Handler) -> io::Result<()> {
        let (connections, log) = self.connections(handler);
        let outcome = self.govern(server).serve(connections).await;
        log.iter().for_each(|log| log.flush());
        if let Some(log) = self.log.clone() {
            off_loop(move || log.finish()).await?;
        }
        outcome
    }

    /// Answers `/health` and `/metrics` on the current loop, in plain HTTP and with no password. It
    /// goes on after [`stop`](Self::stop), to report that, and ends when the future is dropped.
    pub async fn serve_admin(&self, server: Server) -> io::Result<()> {
        self.serve_admin_checking(server, async || None).await
    }

    /// Reads the certificate again, and reopens the log. No connection is dropped. What cannot be
    /// loaded stays as it was, and gives one of the returned errors.
    #[must_use = "the errors say what was not reloaded"]
    pub async fn reload(&self) -> Vec<io::Error> {
        let mut errors = Vec::new();
        if let Some((current, files)) = self.tls.as_ref().zip(self.config.tls.as_ref()) {
            errors.extend(tls::load(files).await.map(|new| current.set(new)).err());
        }
        if let Some(log) = self.log.clone() {
            errors.extend(off_loop(move || log.reopen()).await.flatten().err());
        }
        errors
    }

    /// Stops accepting and closes idle connections. Responses under way get `grace` to finish, and
    /// are then reset.
    pub fn stop(&self, grace: Duration) {
        self.shutdown.trigger(grace);
    }

    /// `trouble` says what else is wrong, if anything is.
    pub(super) async fn serve_admin_checking(
        &self,
        server: Server,
        trouble: impl AsyncFn() -> Option<&'static str> + 'static,
    ) -> io::Result<()> {
        let (shutdown, metrics) = (self.shutdown.clone(), self.metrics.clone());
        let (log, log_counters) = (self.log.clone(), self.log_counters.clone());
        let admin = Admin::new(
            async move || match shutdown.is_triggered() {
                true => Some("stopping"),
                false => trouble().await,
            },
            move || {
                let dropped = log.as_ref().map_or(0, |log| log.dropped());
                log_counters.set(Metric::LogDrops, dropped);
                metrics.to_string()
            },
        );
        let connections = Connections::new(admin, conn::Settings::default());
        server.max_connections(limits::ADMIN_CONNECTIONS).serve(connections).await
    }

    /// Counters for one loop, which the server's metrics include.
    pub(super) fn new_counters(&self) -> Arc<Counters> {
        self.metrics.register()
    }

    fn govern(&self, server: Server) -> Server {
        server.max_connections(self.config.limits.connections).shutdown(self.shutdown.clone())
    }

    fn connections<H: Handler>(&self, handler: H) -> (Connections<H>, Option<Rc<Log>>) {
        let counters = self.new_counters();
        let log = self.log.clone().map(|log| Log::new(log, self.config.log_format));
        let settings = conn::Settings {
            limits: self.config.limits.clone(),
            tls: self.tls.clone(),
            shutdown: Some(self.shutdown.clone()),
            counters,
            journal: log.clone().map(|log| log as Rc<dyn Journal>),
        };
        (Connections::new(handler, settings), log)
    }
}

impl fmt::Debug for HttpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpServer").field("config", &self.config).finish_non_exhaustive()
    }
}
