//! The backends of one rule, as all loops share them.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use lapio::tls::rustls::{ClientConfig, RootCertStore};

use super::address::Address;
use super::settings::Settings;
use super::spool;
use crate::error::invalid;
use crate::limits;

pub struct Backends {
    pub(super) settings: Settings,
    pub(super) tls: Option<Tls>,
    pub(super) role: Role,
    /// One for each of the settings' backends.
    pub(super) counts: Vec<Counts>,
}

/// Who makes the requests.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Its servers are near, its requests are many, and failures are for its operator to see.
    Proxy,
    Client,
}

/// One trust, and what is offered with it.
#[derive(Clone)]
pub struct Tls {
    pub(super) any_version: Arc<ClientConfig>,
    pub(super) http1: Arc<ClientConfig>,
}

#[derive(Default)]
#[repr(align(128))]
pub(super) struct Counts {
    pub requests: AtomicU64,
    pub failures: AtomicU64,
    pub is_down: AtomicBool,
    /// Requests under way, where they are balanced by that.
    pub active: AtomicU64,
    /// Health checks in a row.
    pub failed_checks: AtomicU32,
    pub next_check: Mutex<Option<Instant>>,
}

pub struct Report<'a> {
    pub address: &'a Address,
    /// Attempts, so a request that is sent again counts again.
    pub requests: u64,
    pub failures: u64,
    /// It was marked down, and has not answered since.
    pub is_down: bool,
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
        let tls = if needs_tls {
            Some(Tls::new(&*client_tls(settings.ca.as_deref()).await?))
        } else {
            None
        };
        Ok(Backends::new(settings, tls))
    }

    pub fn new(settings: Settings, tls: Option<Tls>) -> Self {
        let counts = settings.backends.iter().map(|_| Counts::default()).collect();
        Backends { settings, tls, role: Role::Proxy, counts }
    }

    pub fn in_role(self, role: Role) -> Self {
        Backends { role, ..self }
    }

    pub fn reports(&self) -> impl Iterator<Item = Report<'_>> {
        self.settings.backends.iter().zip(&self.counts).map(|(address, counts)| Report {
            address,
            requests: counts.requests.load(Relaxed),
            failures: counts.failures.load(Relaxed),
            is_down: counts.is_down.load(Relaxed) || counts.fails_its_checks(),
        })
    }
}

impl Counts {
    pub fn fails_its_checks(&self) -> bool {
        self.failed_checks.load(Relaxed) >= limits::proxy::FAILED_CHECKS
    }
}

impl Tls {
    /// Offers HTTP/2 and HTTP/1.1, unless `config` names protocols.
    pub fn new(config: &ClientConfig) -> Self {
        let (mut any_version, mut http1) = (config.clone(), config.clone());
        if config.alpn_protocols.is_empty() {
            any_version.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        }
        http1.alpn_protocols = vec![b"http/1.1".into()];
        Tls { any_version: any_version.into(), http1: http1.into() }
    }
}

/// Trusts the authorities in `ca`, or else the system's.
pub async fn client_tls(ca: Option<&Path>) -> io::Result<Arc<ClientConfig>> {
    let config = match ca {
        Some(path) => lapio::tls::Trust::load(path).await?.client_config(None),
        None => lapio::tls::client_config(system_roots().await?, None),
    };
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
