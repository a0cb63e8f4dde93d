//! `lapio logd`: a syslog server that writes JSON Lines, on the public Reactor.
//!
//! Bytes come from an `input`, are cut up by `framing` or `relp`, parsed by `syslog` and formatted
//! by `record`, all on the loop in `server`. The `sink` then hands them to the `output`, whose
//! thread is the only one that waits for the disk.

mod admin;
mod args;
mod certificates;
mod framing;
mod input;
mod limits;
mod metrics;
mod os;
mod output;
mod record;
mod relp;
mod server;
mod sink;
mod syslog;
mod zlib;

pub use args::Args;

use crate::activation::Inherited;
use std::io;

/// Serves until a signal asks it to stop.
pub fn run(args: Args, inherited: Inherited) -> io::Result<()> {
    server::Server::start(&args, inherited)?.run()
}

/// Puts what was being done before an error's own words.
fn failed(doing: impl std::fmt::Display, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {doing}: {error}"))
}
