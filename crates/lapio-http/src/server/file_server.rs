//! The static web server: a preset of handlers on an [`HttpServer`].

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use lapio::server::Server;

use super::config::{AccessLog, Config, HttpConfig};
use super::http_server::HttpServer;
use crate::handler::Handler;
use crate::handlers::auth::{self, Auth, Users};
use crate::handlers::cors::Cors;
use crate::handlers::files::{self, Files, Site};
use crate::handlers::headers::AddHeaders;
use crate::handlers::path;
use crate::handlers::redirect::ToHttps;
use crate::reload::Reloadable;

/// A static web server. Clones are handles to the same server, and can be used from any thread.
/// Dropping one stops nothing.
#[derive(Clone)]
pub struct FileServer {
    config: Arc<Config>,
    http: HttpServer,
    site: Arc<Site>,
    users: Option<Arc<Reloadable<Users>>>,
}

impl FileServer {
    /// Checks `config`, reads the certificate and the passwords, and opens the log. An error names
    /// the setting or the file at fault.
    pub async fn open(config: Config) -> io::Result<Self> {
        let config = config.normalized()?;
        let http = HttpServer::open(http_config(config.clone())).await?;
        let site = Arc::new(Site::open(site_settings(config.clone())).await?);
        let users = match &config.htpasswd {
            Some(path) => Some(Arc::new(Reloadable::new(auth::load(path).await?))),
            None => None,
        };
        Ok(FileServer { config: config.into(), http, site, users })
    }

    /// The files as a handler for the current loop, with a cache of its own, for use in a server of
    /// one's own. They appear under [`Config::base_path`], and any other path gets a 404.
    pub fn handler(&self) -> impl Handler + use<> {
        // A request passes through these from the last to the first.
        let (config, is_exempt) = (&self.config, Files::is_open_to_all);
        let inner = Files::new(self.site.clone(), self.http.new_counters());
        let inner = Auth::new(self.users.clone(), is_exempt, inner);
        let inner = ToHttps { is_offered: config.tls.is_some(), is_exempt, inner };
        let inner = AddHeaders::new(&config.headers, inner);
        Cors { origins: config.cors.clone(), inner }
    }

    /// The URL path of the root, such as `/` or `/docs/`.
    pub fn base_url_path(&self) -> String {
        format!("{}/", path::encode(self.config.base_path.as_bytes()))
    }

    /// Serves on the addresses and loops of `server`, and blocks until [`stop`](Self::stop) has
    /// taken effect. The connection limit and the shutdown token of `server` are replaced.
    pub fn run(&self, server: Server) -> io::Result<()> {
        self.http.run(server, || self.handler())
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
        self.http.serve(server, self.handler()).await
    }

    /// Answers `/health` and `/metrics` on the current loop, in plain HTTP and with no password. It
    /// goes on after [`stop`](Self::stop), to report that, and ends when the future is dropped.
    pub async fn serve_admin(&self, server: Server) -> io::Result<()> {
        let site = self.site.clone();
        let trouble =
            async move || (!site.exists().await).then_some("the folder to serve is missing");
        self.http.serve_admin_checking(server, trouble).await
    }

    /// Reads the certificate and the passwords again, and reopens the log. No connection is
    /// dropped. What cannot be loaded stays as it was, and gives one of the returned errors.
    #[must_use = "the errors say what was not reloaded"]
    pub async fn reload(&self) -> Vec<io::Error> {
        let mut errors = self.http.reload().await;
        if let Some((current, path)) = self.users.as_ref().zip(self.config.htpasswd.as_ref()) {
            errors.extend(auth::load(path).await.map(|new| current.set(new)).err());
        }
        errors
    }

    /// Stops accepting and closes idle connections. Responses under way get `grace` to finish, and
    /// are then reset.
    pub fn stop(&self, grace: Duration) {
        self.http.stop(grace);
    }
}

fn http_config(config: Config) -> HttpConfig {
    let Config { tls, access_log, log_format, limits, .. } = config;
    HttpConfig { tls, access_log, log_format, limits }
}

fn site_settings(config: Config) -> files::Settings {
    let log = if let AccessLog::File(log) = config.access_log { Some(log) } else { None };
    let secrets = [config.tls.map(|tls| tls.key), config.htpasswd, log];
    files::Settings {
        root: config.root,
        base_path: config.base_path,
        index: config.index,
        list: config.list,
        spa: config.spa,
        spa_folder: String::new(),
        charset: config.charset,
        clean_urls: config.clean_urls,
        precompressed: config.precompressed,
        dotfiles: config.dotfiles,
        external_symlinks: config.external_symlinks,
        headers: config.headers,
        limits: config.limits,
        secrets: secrets.into_iter().flatten().collect(),
    }
}

impl fmt::Debug for FileServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileServer").field("config", &self.config).finish_non_exhaustive()
    }
}
