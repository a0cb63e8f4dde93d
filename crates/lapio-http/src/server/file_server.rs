//! The static web server: a preset with one site and one folder.

use std::io;
use std::time::Duration;

use lapio::server::Server;

use super::config::Config;
use super::web_server::WebServer;
use crate::handler::Handler;
use crate::handlers::path;

/// A static web server. Clones are handles to the same server, and can be used from any thread.
/// Dropping one stops nothing.
#[derive(Clone, Debug)]
pub struct FileServer {
    base_path: String,
    web: WebServer,
}

impl FileServer {
    /// Checks `config`, reads the certificate and the passwords, and opens the log. An error names
    /// the setting or the file at fault.
    pub async fn open(config: Config) -> io::Result<Self> {
        let config = config.normalized()?;
        Ok(FileServer {
            base_path: config.base_path.clone(),
            web: WebServer::open(config.into()).await?,
        })
    }

    /// The files as a handler for the current loop, with a cache of its own, for use in a server of
    /// one's own. They appear under [`Config::base_path`], and any other path gets a 404.
    pub fn handler(&self) -> impl Handler + use<> {
        self.web.handler()
    }

    /// The URL path of the root, such as `/` or `/docs/`.
    pub fn base_url_path(&self) -> String {
        format!("{}/", path::encode(self.base_path.as_bytes()))
    }

    /// Serves on the addresses and loops of `server`, and blocks until [`stop`](Self::stop) has
    /// taken effect. The connection limit and the shutdown token of `server` are replaced.
    pub fn run(&self, server: Server) -> io::Result<()> {
        self.web.http().run(server, || self.handler())
    }

    /// As [`run`](Self::run), on the current loop alone. Dropping the future ends the connections.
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
    pub async fn serve(&self, server: Server) -> io::Result<()> {
        self.web.http().serve(server, self.handler()).await
    }

    /// Answers `/health` and `/metrics` on the current loop, in plain HTTP and with no password. It
    /// goes on after [`stop`](Self::stop), to report that, and ends when the future is dropped.
    pub async fn serve_admin(&self, server: Server) -> io::Result<()> {
        self.web.serve_admin(server).await
    }

    /// Reads the certificate and the passwords again, and reopens the log. No connection is
    /// dropped. What cannot be loaded stays as it was, and gives one of the returned errors.
    #[must_use = "the errors say what was not reloaded"]
    pub async fn reload(&self) -> Vec<io::Error> {
        self.web.refresh().await
    }

    /// Stops accepting and closes idle connections. Responses under way get `grace` to finish, and
    /// are then reset.
    pub fn stop(&self, grace: Duration) {
        self.web.http().stop(grace);
    }
}
