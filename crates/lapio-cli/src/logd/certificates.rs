//! The certificates of the TLS listeners, which a thread of their own loads and reloads.

use super::Args;
use crate::diagnostics::say;
use lapio::tls::rustls::ServerConfig;
use lapio::tls::{self, Identity, Trust};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::{io, thread};

#[derive(Clone)]
pub struct Certificates {
    current: Arc<Mutex<Arc<ServerConfig>>>,
    reloads: mpsc::SyncSender<()>,
}

impl Certificates {
    /// `None` if no listener needs any.
    pub fn load(args: &Args) -> io::Result<Option<Certificates>> {
        let (Some(chain), Some(key)) = (args.tls_cert.clone(), args.tls_key.clone()) else {
            return Ok(None);
        };
        if !args.uses_tls() {
            tracing::warn!("nothing is encrypted: --tls-cert is only for --tls and --relp-tls");
            return Ok(None);
        }
        let files = Files { chain, key, client_ca: args.tls_client_ca.clone() };
        let (runtime, (report, loaded)) = (args.runtime(), mpsc::channel());
        thread::Builder::new().name("logd-certificates".into()).spawn(move || {
            let config = match runtime.init().and_then(|()| lapio::run(files.load())) {
                Ok(config) => config,
                Err(error) => return drop(report.send(Err(error))),
            };
            let (current, (reloads, requests)) =
                (Arc::new(Mutex::new(config)), mpsc::sync_channel(1));
            let _ = report.send(Ok(Certificates { current: current.clone(), reloads }));
            for () in requests {
                match lapio::run(files.load()) {
                    Ok(config) => {
                        *current.lock().unwrap_or_else(PoisonError::into_inner) = config;
                        say("reloaded the certificates");
                    }
                    Err(error) => tracing::error!("{error}; those loaded before stay in use"),
                }
            }
        })?;
        loaded.recv().map_err(io::Error::other)?.map(Some)
    }

    pub fn current(&self) -> Arc<ServerConfig> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Returns at once. Open connections keep the certificates that they began with.
    pub fn reload(&self) {
        let _ = self.reloads.try_send(());
    }
}

struct Files {
    chain: PathBuf,
    key: PathBuf,
    client_ca: Option<PathBuf>,
}

impl Files {
    async fn load(&self) -> io::Result<Arc<ServerConfig>> {
        let identity = Identity::load(&self.chain, &self.key).await?;
        let mut config = match &self.client_ca {
            Some(path) => Trust::load(path).await?.server_config([identity])?,
            None => tls::server_config([identity], None)?,
        };
        // A sender that never reads would close with its tickets unread. That resets the
        // connection, and discards the messages that it had yet to send.
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }
}
