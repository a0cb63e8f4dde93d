//! `/health` and `/metrics`, on a thread of their own, so that they answer however busy the loop is.

use super::limits::ADMIN_CONNECTIONS;
use super::metrics::Metrics;
use super::output::Status;
use lapio::runtime::Builder;
use lapio::server::Server;
use lapio_http::{Admin, HttpConfig, HttpServer};
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::{io, thread};

/// What the pages are made from.
pub struct Pages {
    pub metrics: Metrics,
    pub output: Arc<Status>,
    /// How many signals have asked for a stop.
    pub stops: Arc<AtomicUsize>,
    pub is_refusing: Arc<AtomicBool>,
}

impl Pages {
    /// Serves them for as long as the process lives.
    pub fn spawn(self, listeners: Vec<TcpListener>, runtime: Builder) -> io::Result<()> {
        let (report, started) = mpsc::channel();
        thread::Builder::new().name("logd-admin".into()).spawn(move || {
            if let Err(error) = runtime.init() {
                return drop(report.send(error));
            }
            drop(report);
            if let Err(error) = lapio::run(self.serve(listeners)) {
                tracing::error!("health and metrics are no longer served: {error}");
            }
        })?;
        started.recv().map_or(Ok(()), Err)
    }

    async fn serve(self, listeners: Vec<TcpListener>) -> io::Result<()> {
        let Pages { metrics, output, stops, is_refusing } = self;
        let trouble = async move || match stops.load(Ordering::Relaxed) {
            0 if is_refusing.load(Ordering::Relaxed) => Some("at --max-connections"),
            0 => output.trouble(),
            _ => Some("stopping"),
        };
        let mut config = HttpConfig::default();
        config.limits.connections = ADMIN_CONNECTIONS;
        let server = listeners.into_iter().fold(Server::new(), Server::listener);
        let pages = Admin::new(trouble, move || metrics.to_string());
        HttpServer::open(config).await?.serve(server, pages).await
    }
}
