//! An ordinary service that takes orders: a JSON API on axum, a write-ahead log, a call to another
//! service, events across loops and a graceful stop. `tests/sim.rs` runs [`run`] as it is, with crashes.

mod api;
mod ledger;

pub use ledger::Order;

use lapio::runtime::Builder;
use lapio::server::Server;
use lapio::signal::{Signal, Signals};
use lapio_http::tower::from_service;
use lapio_http::{Config, HttpServer};
use ledger::{Keeper, Ledger};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

/// How long requests may go on after a signal.
const GRACE: Duration = Duration::from_secs(10);

pub struct Settings {
    pub listen: String,
    pub log: PathBuf,
    /// A service that answers `GET <prices>/<item>` with a number.
    pub prices: String,
}

/// Serves until Ctrl-C or `SIGTERM`, or until the disk fails.
pub fn run(settings: Settings) -> io::Result<()> {
    let server = Server::new().runtime(Builder::new().host_tokio()).listen(&*settings.listen)?;
    let http = lapio::run(HttpServer::open(Config::default()))?;
    let (ledger, keeper) = Ledger::new();
    let (keeper, failure) = (Mutex::new(Some(keeper)), Arc::new(OnceLock::new()));
    http.run(server, || {
        // Whichever loop starts first also keeps the ledger.
        if let Some(keeper) = keeper.lock().unwrap().take() {
            let (http, log, failure) = (http.clone(), settings.log.clone(), failure.clone());
            lapio::spawn(async move {
                drop(keep(&http, keeper, log).await.map_err(|error| failure.set(error)));
                http.stop(GRACE);
            });
        }
        from_service(api::router(ledger.clone(), &settings.prices))
    })?;
    failure.get().map_or(Ok(()), |error| Err(io::Error::new(error.kind(), error.to_string())))
}

async fn keep(http: &HttpServer, keeper: Keeper, log: PathBuf) -> io::Result<()> {
    let (signals, http) = (Signals::new(&[Signal::Interrupt, Signal::Terminate])?, http.clone());
    signals.recv().on_complete(move |_| {
        http.stop(GRACE);
        drop(signals);
    });
    keeper.run(&log).await
}
