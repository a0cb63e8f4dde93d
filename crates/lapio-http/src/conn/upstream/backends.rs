//! The backends of one rule, as all loops share them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use lapio::tls::rustls::{ClientConfig, RootCertStore};

use super::address::Address;
use super::spool;
use crate::error::invalid;
use crate::limits;

/// Where requests are passed to, and how.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Settings {
    /// They take turns.
    pub backends: Vec<Address>,
    /// The authorities that vouch for backends with TLS, in place of the system's.
    pub ca: Option<PathBuf>,
    /// For the lookup, the connection and the handshake together.
    pub connect_timeout: Duration,
    /// How long a backend may take over a response's head, be silent within its body, or leave a
    /// request's body unread.
    pub timeout: Duration,
    /// Whether bodies are spooled, so that a slow client holds no backend.
    pub buffer: bool,
    /// Where the spool's files are, in place of the system's folder for temporary files.
    pub spool_dir: Option<PathBuf>,
    /// The most that the spool's files hold, with those of all other backends.
    pub spool_bytes: u64,
}

pub struct Backends {
    pub(super) settings: Settings,
    pub(super) tls: Option<Arc<ClientConfig>>,
    /// One for each of the settings' backends.
    pub(super) counts: Vec<Counts>,
}

#[derive(Default)]
#[repr(align(128))]
pub(super) struct Counts {
    pub requests: AtomicU64,
    pub failures: AtomicU64,
    pub is_down: AtomicBool,
}

pub struct Report<'a> {
    pub address: &'a Address,
    /// Attempts, so a request that is sent again counts again.
    pub requests: u64,
    pub failures: u64,
    /// It was marked down, and has not answered since.
    pub is_down: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            backends: Vec::new(),
            ca: None,
            connect_timeout: Duration::from_secs(5),
            timeout: Duration::from_secs(60),
            buffer: true,
            spool_dir: None,
            spool_bytes: limits::proxy::SPOOL_BYTES,
        }
    }
}

impl Backends {
    /// Reads the authorities, if they are needed. It does not connect: a backend may start later.
    pub async fn open(settings: Settings) -> io::Result<Self> {
        if settings.backends.is_empty() {
            return Err(invalid("a proxy needs at least one backend"));
        }
        if settings.buffer && settings.spool_dir.is_some() {
            spool::create(settings.spool_dir.clone()).await?;
        }
        let needs_tls =
            settings.ca.is_some() || settings.backends.iter().any(|it| it.tls_name().is_some());
        let tls = if needs_tls { Some(client_tls(settings.ca.as_deref()).await?) } else { None };
        Ok(Backends::new(settings, tls))
    }

    pub(super) fn new(settings: Settings, tls: Option<Arc<ClientConfig>>) -> Self {
        let counts = settings.backends.iter().map(|_| Counts::default()).collect();
        Backends { settings, tls, counts }
    }

    pub fn reports(&self) -> impl Iterator<Item = Report<'_>> {
        self.settings.backends.iter().zip(&self.counts).map(|(address, counts)| Report {
            address,
            requests: counts.requests.load(Relaxed),
            failures: counts.failures.load(Relaxed),
            is_down: counts.is_down.load(Relaxed),
        })
    }
}

/// Trusts the authorities in `ca`, or else the system's.
pub async fn client_tls(ca: Option<&Path>) -> io::Result<Arc<ClientConfig>> {
    let mut config = match ca {
        Some(path) => lapio::tls::Trust::load(path).await?.client_config(None),
        None => lapio::tls::client_config(system_roots().await?, None),
    };
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(config))
}

async fn system_roots() -> io::Result<RootCertStore> {
    let found = crate::off_loop::off_loop(rustls_native_certs::load_native_certs).await?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        let cause = found.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
        return Err(invalid(format!(
            "the system has no authorities to check an https:// server with{cause}: name a CA file"
        )));
    }
    Ok(roots)
}
