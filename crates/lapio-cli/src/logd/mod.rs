//! `lapio logd`: a syslog server and relay, on lapio's tasks, sockets and files.
//!
//! Bytes come from an `input`, are cut up by `framing` or `relp`, and are parsed by `syslog`. The
//! `sink` formats each message for every output whose `filter` admits it, and hands them over in
//! chunks. Each `output` is a task that writes files, or the queue of a `relay`.

mod admin;
mod args;
mod certificates;
mod control;
mod filter;
mod framing;
mod input;
mod limits;
mod metrics;
mod os;
mod output;
mod outputs;
mod parsers;
mod record;
mod relay;
mod relp;
mod server;
mod settings;
#[cfg(all(test, target_os = "linux"))]
mod simulated;
mod sink;
mod syslog;
mod text;
mod zlib;

pub use args::Args;

use self::control::Control;
use self::settings::Settings;
use crate::activation::Inherited;
use crate::diagnostics::{self, say};
use lapio::signal::{Signal, Signals};
use std::io;
use std::sync::Arc;

/// Serves until a signal asks it to stop.
pub fn run(args: Args, inherited: Inherited) -> io::Result<()> {
    let settings = Settings::read(&args)?;
    crate::os::raise_descriptor_limit();
    settings.runtime().init()?;
    if args.check {
        return lapio::run(server::check(&settings)).map(|()| say("the settings are good"));
    }
    lapio::run(async {
        // Signals come before the sockets, whose senders a default action would abandon.
        let control = Arc::<Control>::default();
        lapio::spawn(obey(Signals::new(os::SIGNALS)?, control.clone()));
        let read_again = async || {
            let args = args.clone();
            lapio::spawn_blocking(move || Settings::read(&args)).await?
        };
        if let Err(error) = server::run(settings, inherited, control, read_again).await {
            // Returning would wait for a write to an output that has been given up on.
            say(format_args!("lapio: {error}"));
            diagnostics::exit(1);
        }
        Ok(())
    })
}

async fn obey(signals: Signals, control: Arc<Control>) {
    while let Ok(signal) = signals.recv().await {
        match signal {
            Signal::User1 => control.reopen.notify_one(),
            Signal::Hangup => {
                control.reopen.notify_one();
                control.reload.notify_one();
            }
            // It is meant for `lapio serve`, and must not kill logd.
            Signal::User2 => tracing::warn!(
                "SIGUSR2 does nothing: restart logd to upgrade it (sockets from systemd leave no gap)"
            ),
            _ => control.ask_to_stop(),
        }
    }
}

/// Puts what was being done before an error's own words.
fn failed(doing: impl std::fmt::Display, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {doing}: {error}"))
}

/// Waits for what a killed logd may still hold. Says whether it came free in time.
async fn outwait_predecessor(is_free: impl AsyncFn() -> io::Result<bool>) -> io::Result<bool> {
    let deadline = lapio::time::now() + limits::PREDECESSOR_PATIENCE;
    while !is_free().await? {
        if lapio::time::now() >= deadline {
            return Ok(false);
        }
        lapio::time::sleep(limits::PREDECESSOR_RETRY).await;
    }
    Ok(true)
}

/// Ends at `deadline`, if there is one.
async fn until(deadline: Option<std::time::Instant>) {
    match deadline {
        Some(deadline) => lapio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
