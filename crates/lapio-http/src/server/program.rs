//! A whole program in one call: it opens a server, listens, and obeys signals.

use std::io::{self, Write};
use std::sync::Mutex;

use lapio::runtime;
use lapio::server::Server;
use lapio::signal::{Signal, Signals};

use super::HttpServer;
use super::current::{Current, Hosted};
use crate::config::{Config, values};
use crate::error::{context, invalid};
use crate::handler::Handler;

/// Serves `config` until Ctrl-C or `SIGTERM`, at its addresses, which it names on standard error.
///
/// Transfers then get [`Config::shutdown_timeout`] to finish, and a second Ctrl-C ends the process.
/// `SIGHUP` and `SIGUSR1` [reload](HttpServer::reload) the certificates, the passwords and the log.
///
/// ```no_run
/// fn main() -> std::io::Result<()> {
///     lapio_http::run(lapio_http::Config::new("public"))
/// }
/// ```
pub fn run(config: Config) -> io::Result<()> {
    run_program(config, false, |http| Current::new(http, None))
}

/// As [`run`], with a handler that answers wherever `config` names no folder, backend or redirect.
/// `handler` is called once on each loop, to make that loop's.
pub fn run_with<H: Handler>(config: Config, handler: impl Fn() -> H + Sync) -> io::Result<()> {
    run_program(config, true, |http| Hosted::new(http, handler()))
}

fn run_program<H: Handler>(
    config: Config,
    has_handler: bool,
    handler: impl Fn(&HttpServer) -> H + Sync,
) -> io::Result<()> {
    let runtime =
        config.backend.into_iter().fold(config.runtime.clone(), runtime::Builder::backend);
    let mut server = Server::new().runtime(runtime).loops(config.threads.map_or(0, Into::into));
    if let Some(limit) = crate::os::descriptor_limit() {
        server = server.descriptor_limit(limit);
    }
    let addresses = config.addresses();
    let default = addresses.is_empty().then_some(values::DEFAULT_ADDRESS);
    let server = addresses.iter().map(String::as_str).chain(default).try_fold(server, listen)?;
    let admin = config.admin_listen.as_deref().map(|it| listen(Server::new(), it)).transpose()?;
    let scheme = if config.has_tls() { "https" } else { "http" };
    let urls: String =
        server.local_addrs().iter().map(|it| format!("{scheme}://{it}/\n")).collect();

    let (http, admin) = (lapio::run(HttpServer::start(config, has_handler))?, Mutex::new(admin));
    http.run_loops(server, |index| {
        if index == 0 {
            match Signals::new(&[
                Signal::Interrupt,
                Signal::Terminate,
                Signal::Hangup,
                Signal::User1,
            ]) {
                Ok(signals) => drop(lapio::spawn(obey(http.clone(), signals))),
                Err(error) => tracing::error!("a signal will end the process at once: {error}"),
            }
            if let Some(admin) = admin.lock().ok().and_then(|mut admin| admin.take()) {
                let http = http.clone();
                lapio::spawn(async move { http.serve_admin(admin).await });
            }
            let _ = io::stderr().write_all(urls.as_bytes());
        }
        handler(&http)
    })
}

fn listen(server: Server, typed: &str) -> io::Result<Server> {
    let listening = values::address(typed).map_err(invalid).and_then(|it| server.listen(&*it));
    listening.map_err(|error| context(format_args!("cannot listen on {typed}"), error))
}

async fn obey(http: HttpServer, signals: Signals) {
    while let Ok(signal) = signals.recv().await {
        match signal {
            Signal::Interrupt if http.shared.shutdown.is_triggered() => std::process::exit(130),
            Signal::Interrupt | Signal::Terminate => {
                http.stop(http.opened.get().model.config.shutdown_timeout);
            }
            _ => {
                // In a task of its own, so that a stop never waits for it.
                let http = http.clone();
                lapio::spawn(async move {
                    for error in http.reload().await {
                        tracing::error!("{error}; the one loaded before stays in use");
                    }
                });
            }
        }
    }
}
