//! `lapio serve`: opens the sockets, says where it is serving, and obeys signals.

mod args;

use std::io::{self, ErrorKind};
use std::num::NonZeroUsize;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use lapio::runtime::{self, Backend};
use lapio::server::Server;
use lapio::signal::{Signal, Signals};
use lapio_http::FileServer;

pub use self::args::Args;
use crate::activation::Inherited;
use crate::diagnostics::{self, say};
use crate::os;

const DEFAULT_ADDRESS: &str = "127.0.0.1:8080";
const MOST_DEFAULT_CONNECTIONS: u64 = 100_000;
const MOST_THREADS: usize = 1024;

pub fn run(args: Args, inherited: Inherited) -> io::Result<()> {
    os::raise_descriptor_limit();
    let inherited = inherited.only_tcp()?;
    let mut runtime = runtime::Builder::new();
    if let Some(name) = args.backend.as_deref().filter(|name| !name.is_empty()) {
        runtime = runtime.backend(name.parse::<Backend>().map_err(io::Error::other)?);
    }
    runtime.init()?;

    let threads =
        args.threads.or(thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    if threads > MOST_THREADS {
        return Err(io::Error::other(format!("--threads can be at most {MOST_THREADS}")));
    }
    let mut config = args.config()?;
    let descriptors = os::descriptor_limit().soft;
    config.limits.connections = match args.limits.max_connections {
        Some(asked) => asked.get(),
        None => default_connections(descriptors),
    };
    if let Some(limit) = descriptors.filter(|&limit| limit < config.limits.connections as u64) {
        tracing::warn!(
            "only {limit} descriptors are allowed, fewer than --max-connections (raise ulimit -n)"
        );
    }
    let scheme = if config.tls.is_some() { "https" } else { "http" };
    let root = config.root.clone();
    let files = lapio::run(FileServer::open(config))?;

    let mut server = Server::new().loops(threads).runtime(runtime.clone());
    let default = (args.listen.is_empty() && inherited.is_empty()).then_some(DEFAULT_ADDRESS);
    for address in args.listen.iter().map(String::as_str).chain(default) {
        server =
            server.listen(address).map_err(|error| cannot_listen("--listen", address, &error))?;
    }
    server = inherited.into_iter().fold(server, Server::listener);
    let listen = |address| {
        Server::new()
            .listen(address)
            .map_err(|error| cannot_listen("--admin-listen", address, &error))
    };
    let admin = args.operation.admin_listen.as_deref().map(listen).transpose()?;

    let plural = if threads == 1 { "" } else { "s" };
    let backend = runtime::backend();
    let mut banner =
        format!("Serving {} on {backend} with {threads} thread{plural}\n", root.display());
    for address in server.local_addrs() {
        banner += &format!("  {scheme}://{address}{}\n", files.base_url_path());
    }
    for address in admin.iter().flat_map(Server::local_addrs) {
        banner +=
            &format!("Health and metrics\n  http://{address}/health\n  http://{address}/metrics\n");
    }
    start_control(files.clone(), admin, args.operation.shutdown_timeout, runtime)?;
    // Standard output is the access log's alone.
    say(banner);
    files.run(server)
}

/// Leaves a quarter of the descriptors for files.
pub fn default_connections(descriptors: Option<u64>) -> usize {
    descriptors.map_or(u64::MAX, |limit| limit / 4 * 3).min(MOST_DEFAULT_CONNECTIONS) as usize
}

fn cannot_listen(flag: &str, address: &str, error: &io::Error) -> io::Error {
    let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
    let next = port
        .parse::<u16>()
        .ok()
        .filter(|port| (1024..u16::MAX).contains(port))
        .map_or(8080, |port| port + 1);
    let why = match error.kind() {
        ErrorKind::AddrInUse => format!("the address is in use (try {flag} {host}:{next})"),
        ErrorKind::PermissionDenied => format!("permission denied (try {flag} {host}:{next})"),
        ErrorKind::AddrNotAvailable => {
            format!("this machine has no such address (try {flag} 127.0.0.1:{port})")
        }
        _ => format!("{error} (try {flag} 127.0.0.1:{port})"),
    };
    io::Error::new(error.kind(), format!("cannot listen on {address}: {why}"))
}

/// Starts the loop that takes signals and answers health checks. It has a thread of its own, so that
/// it responds however busy the others are.
fn start_control(
    files: FileServer,
    admin: Option<Server>,
    grace: Duration,
    runtime: runtime::Builder,
) -> io::Result<()> {
    let (report, started) = mpsc::channel();
    thread::Builder::new().name("lapio-control".into()).spawn(move || {
        let wanted = [Signal::Interrupt, Signal::Terminate, Signal::Hangup, Signal::User1];
        match runtime.init().and_then(|()| Signals::new(&wanted)) {
            Ok(signals) => {
                let _ = report.send(Ok(()));
                lapio::run(control(files, signals, admin, grace));
            }
            Err(error) => drop(report.send(Err(error))),
        }
    })?;
    started.recv().map_err(io::Error::other)?
}

async fn control(files: FileServer, signals: Signals, admin: Option<Server>, grace: Duration) {
    if let Some(admin) = admin {
        let files = files.clone();
        lapio::spawn(async move {
            if let Err(error) = files.serve_admin(admin).await {
                tracing::error!("health and metrics are no longer served: {error}");
            }
        });
    }
    let mut stopping = false;
    while let Ok(signal) = signals.recv().await {
        match signal {
            Signal::Hangup | Signal::User1 => reload(&files).await,
            Signal::Interrupt if stopping => diagnostics::exit(130),
            _ if stopping => {}
            _ => {
                stopping = true;
                files.stop(grace);
                lapio::spawn(async move {
                    // Most stops take no time, and need no words.
                    lapio::time::sleep(Duration::from_millis(300)).await;
                    say(format_args!(
                        "Finishing transfers, for up to {grace:?}. Ctrl-C stops at once."
                    ));
                });
            }
        }
    }
}

async fn reload(files: &FileServer) {
    let errors = files.reload().await;
    for error in &errors {
        tracing::error!("{error}; the one loaded before stays in use");
    }
    if errors.is_empty() {
        say("Reloaded");
    }
}
