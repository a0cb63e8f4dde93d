//! The server when a program brings no handler.

use std::io;
use std::ops::Deref;

use lapio::server::Server;

use super::HttpServer;
use super::current::Current;
use super::opened::Opened;
use crate::config::Config;
use crate::handler::Handler;
use crate::handlers::path;

/// An [`HttpServer`] with no handler of a program's own, as in `lapio serve`: every answer comes from the
/// folders, backends and redirects of its [`Config`].
///
/// ```no_run
/// use lapio::server::Server;
/// use lapio_http::{Config, FileServer};
///
/// lapio::run(async {
///     let files = FileServer::open(Config::new("public")).await?;
///     files.serve(Server::new().listen("127.0.0.1:8080")?).await
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct FileServer(HttpServer);

impl FileServer {
    /// As [`HttpServer::open`]. A site with nothing to serve is an error.
    pub async fn open(config: Config) -> io::Result<Self> {
        HttpServer::start(config, false).await.map(FileServer)
    }

    /// Finds what [`open`](Self::open) would, but makes no file, so it can run beside the server.
    pub async fn check(config: Config) -> io::Result<()> {
        Opened::prepare(config, false, None).await.map(drop)
    }

    /// As [`HttpServer::run`].
    pub fn run(&self, server: Server) -> io::Result<()> {
        self.run_loops(server, |_| self.handler())
    }

    /// As [`HttpServer::serve`].
    pub async fn serve(&self, server: Server) -> io::Result<()> {
        self.serve_here(server, self.handler()).await
    }

    /// Its sites as a handler for the current loop, with a cache of its own, for another handler to call.
    pub fn handler(&self) -> impl Handler + use<> {
        Current::new(self, None)
    }

    /// The URL path of the first site's folder, such as `/` or `/docs/`.
    pub fn base_url_path(&self) -> String {
        format!("{}/", path::encode(self.opened.get().model.sites[0].routes[0].base.as_bytes()))
    }
}

impl Deref for FileServer {
    type Target = HttpServer;

    fn deref(&self) -> &HttpServer {
        &self.0
    }
}
