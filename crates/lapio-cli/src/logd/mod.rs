//! `lapio logd`: a syslog server that writes JSON Lines, on the public Reactor.
//!
//! Bytes come from a `feed`, are cut up by `framing`, parsed by `syslog` and formatted by `record`,
//! all on the loop in `server`. The `spool` then carries them to the `writer`, the one thread that
//! waits for the `output`.

mod args;
mod feed;
mod framing;
mod input;
mod limits;
mod listen;
mod os;
mod output;
mod pace;
mod record;
mod server;
mod spool;
mod syslog;
mod writer;

pub use args::Args;

/// Serves until a signal asks it to stop.
pub fn run(args: Args) -> std::io::Result<()> {
    server::Server::start(&args)?.run()
}

/// Puts what was being done before an error's own words.
fn failed(doing: impl std::fmt::Display, error: std::io::Error) -> std::io::Error {
    std::io::Error::new(error.kind(), format!("cannot {doing}: {error}"))
}
