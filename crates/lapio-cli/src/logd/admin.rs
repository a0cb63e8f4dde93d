//! `/health` and `/metrics`.

use super::limits::ADMIN_CONNECTIONS;
use super::server::Server;
use lapio_http::{Admin, HttpConfig, HttpServer};
use std::io;
use std::net::TcpListener;
use std::rc::Rc;

/// Serves them for as long as the loop runs.
pub async fn serve(listeners: Vec<TcpListener>, server: Rc<Server>) {
    if let Err(error) = try_serve(listeners, server).await {
        tracing::error!("health and metrics are no longer served: {error}");
    }
}

async fn try_serve(listeners: Vec<TcpListener>, server: Rc<Server>) -> io::Result<()> {
    let mut config = HttpConfig::default();
    config.limits.connections = ADMIN_CONNECTIONS;
    let sockets =
        listeners.into_iter().fold(lapio::server::Server::new(), lapio::server::Server::listener);
    let counted = server.clone();
    let pages = Admin::new(async move || server.trouble(), move || counted.metrics());
    HttpServer::open(config).await?.serve(sockets, pages).await
}
