//! The life of the server: start, serve, reload, and stop without losing what was received.

use super::certificates::{self, Expiry};
use super::control::{Control, Phase};
use super::input::{Inputs, Shared, Sockets};
use super::limits::{CONNECTIONS, FEW_CONNECTIONS, SPARE_DESCRIPTORS, STOP_STALL_HURRIED};
use super::metrics::{self, Listeners};
use super::outputs::Outputs;
use super::settings::{Kind, Settings};
use super::{admin, os};
use crate::activation::Inherited;
use crate::diagnostics::say;
use futures_lite::FutureExt;
use std::cell::RefCell;
use std::future::pending;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

pub struct Server {
    shared: Arc<Shared>,
    listeners: Listeners,
    outputs: Outputs,
    expiry: RefCell<Option<Expiry>>,
}

/// Reads what the settings name. It opens no port and makes no file, so it can run beside the server.
pub async fn check(settings: &Settings) -> io::Result<()> {
    certificates::for_listeners(&settings.server).await?;
    for output in &settings.outputs {
        match &output.kind {
            Kind::Files(files) => files.check().await?,
            Kind::Relay(forwarding) => drop(certificates::for_relay(forwarding).await?),
        }
    }
    Ok(())
}

/// Serves until `control` asks for a stop, and all that was received is on the disk.
pub async fn run(
    settings: Settings,
    inherited: Inherited,
    control: Arc<Control>,
    read_again: impl AsyncFn() -> io::Result<Settings>,
) -> io::Result<()> {
    let (tls, expiry) = certificates::for_listeners(&settings.server).await?.unzip();
    // Sockets come before outputs, so that a second server on the same address never touches those.
    let mut sockets = Sockets::open(&settings.server, inherited).await?;
    let (listeners, shared) =
        (sockets.listeners.clone(), Shared::new(&settings, control.clone(), tls));
    let descriptors = crate::os::descriptor_limit().soft.map_or(usize::MAX, |n| n as usize);
    let outputs = Outputs::new(shared.clone(), listeners.clone(), descriptors);
    // Opening a named pipe waits for its reader, and a signal must be able to end that wait.
    let given_up = async {
        control.past(Phase::Serving).await;
        lapio::time::sleep(STOP_STALL_HURRIED).await;
        Err(io::Error::other("stopped before the output could be opened"))
    };
    outputs.apply(&settings.outputs).or(given_up).await?;
    let server = Rc::new(Server { shared, listeners, outputs, expiry: expiry.into() });

    let mut banner: String =
        server.listeners.0.iter().map(|l| format!("listening on {l}\n")).collect();
    for listener in &sockets.admin {
        banner += &format!("listening on admin {}\n", listener.local_addr()?);
    }
    if !sockets.admin.is_empty() {
        lapio::spawn(admin::serve(std::mem::take(&mut sockets.admin), server.clone()));
    }
    let mut inputs = Inputs::new(&settings, &server.shared)?;
    let reserved = os::open_descriptors() + server.outputs.descriptors() + SPARE_DESCRIPTORS;
    let (room, wanted) =
        (descriptors.saturating_sub(reserved).max(1), settings.server.max_connections);
    inputs.serve(sockets, room.min(wanted.unwrap_or(CONNECTIONS)));
    say(banner);
    if room < wanted.unwrap_or(FEW_CONNECTIONS) {
        tracing::warn!("there are descriptors for only {room} connections (raise ulimit -n)");
    }
    let uses_relp = !settings.server.relp.is_empty() || !settings.server.relp_tls.is_empty();
    if uses_relp && !server.outputs.can_sync() {
        tracing::warn!("the output is not a file, so RELP acknowledges what is only written");
    }

    let life = async {
        control.past(Phase::Serving).await;
        inputs.stop(room).await;
        server.outputs.finish().await
    };
    let upkeep =
        server.outputs.supervise().or(server.reopen()).or(server.reload(&settings, read_again));
    life.or(async { match upkeep.await {} }).await?;
    match server.shared.cut_off.get() {
        0 => Ok(()),
        count => Err(io::Error::other(format!(
            "records may be lost: the stop cut off {count} of its senders (RELP would send them again)"
        ))),
    }
}

impl Server {
    async fn reopen(&self) -> std::convert::Infallible {
        loop {
            self.shared.control.reopen.notified().await;
            self.outputs.reopen();
        }
    }

    async fn reload(
        &self,
        first: &Settings,
        read: impl AsyncFn() -> io::Result<Settings>,
    ) -> std::convert::Infallible {
        let control = &self.shared.control;
        let reloads = async {
            loop {
                control.reload.notified().await;
                let applied = async { self.apply(first, read().await?).await };
                if let Err(error) = applied.await {
                    tracing::error!(
                        "cannot reload the settings: {error}; those loaded before stay in use"
                    );
                }
            }
        };
        // No output may be added while the others are ending.
        control.past(Phase::Serving).or(reloads).await;
        pending().await
    }

    async fn apply(&self, first: &Settings, new: Settings) -> io::Result<()> {
        let mut fixed = first.server.clone();
        let (old, args) = (&mut fixed, &new.server);
        (old.tls_cert, old.tls_key, old.tls_client_ca) =
            (args.tls_cert.clone(), args.tls_key.clone(), args.tls_client_ca.clone());
        if fixed != new.server {
            return Err(io::Error::other(
                "only outputs and certificates can change without a restart",
            ));
        }
        let tls = certificates::for_listeners(&new.server).await?;
        self.outputs.apply(&new.outputs).await?;
        say(if tls.is_some() {
            "reloaded the certificates and the outputs"
        } else {
            "reloaded the outputs"
        });
        let (tls, expiry) = tls.unzip();
        self.shared.tls.send_replace(tls);
        self.expiry.replace(expiry);
        Ok(())
    }

    /// Why messages are not getting to the disk, if they are not.
    pub fn trouble(&self) -> Option<&'static str> {
        let is_stopping = self.shared.control.phase() > Phase::Serving;
        (is_stopping.then_some("stopping"))
            .or_else(|| self.outputs.statuses().iter().find_map(|status| status.trouble()))
            .or_else(|| self.shared.trouble())
    }

    pub fn metrics(&self) -> String {
        let mut expiries: Vec<_> =
            self.expiry.borrow().iter().cloned().chain(self.outputs.expiries()).collect();
        expiries.sort();
        expiries.dedup_by(|a, b| a.0 == b.0);
        metrics::page(&self.listeners, &self.outputs.statuses(), &expiries)
    }
}
