//! The one store of a server's certificates, which can change while it runs.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use lapio::tls::rustls::ServerConfig;
use lapio::tls::rustls::server::{ClientHello, ResolvesServerCert};
use lapio::tls::rustls::sign::CertifiedKey;
use lapio::tls::{self, Identity, Trust};

use super::client_trust::ClientTrust;
use super::key_cache::KeyCache;
use crate::cache::secrets;
use crate::config::TlsFiles;
use crate::handlers::auth::CertificateCheck;
use crate::handlers::proofs::{Proof, Proofs};
use crate::reload::Reloadable;

/// What an ACME authority asks for in a handshake, to be shown a proof (RFC 8737).
const ACME_PROTOCOL: &[u8] = b"acme-tls/1";

/// Where certificates come from. Where two have a name, the earlier source's is used.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Files,
    Acme,
}

#[derive(Default)]
pub struct Certificates {
    identities: Mutex<BTreeMap<Origin, Vec<Identity>>>,
    /// Made when it is first needed, so that plain HTTP sets up no cryptography.
    config: OnceLock<Arc<Reloadable<ServerConfig>>>,
    pub proofs: Proofs,
    /// A change reaches handshakes with the next [`set`](Self::set).
    pub clients: ClientTrust,
}

#[derive(Debug)]
struct ProofOrCertificate(Proofs, Arc<dyn ResolvesServerCert>);

pub async fn load(all: &[TlsFiles], cache: &KeyCache) -> io::Result<Vec<Identity>> {
    let (mut identities, mut failure) = (Vec::with_capacity(all.len()), Ok(()));
    for files in all {
        match cache.get_or(files, Identity::load(&files.certificate, &files.key)).await {
            Ok(identity) => identities.push(identity),
            Err(error) => {
                failure = Err(error);
                break;
            }
        }
    }
    // Only those that loaded: a mistaken path, such as a site's folder, would be hidden for good.
    secrets::declare_all(all[..identities.len()].iter().map(|files| &*files.key)).await;
    failure.map(|()| identities)
}

impl Certificates {
    /// Replaces those of one origin, for every later handshake.
    pub fn set(&self, origin: Origin, identities: Vec<Identity>) -> io::Result<()> {
        let mut current = self.identities.lock().unwrap_or_else(PoisonError::into_inner);
        let mut all = current.clone();
        all.insert(origin, identities);
        let shown = all.values().flatten().cloned();
        let mut config = match &self.clients.all()[..] {
            [] => tls::server_config(shown, None)?,
            trusted => Trust::optional_server_config(trusted, shown)?,
        };
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        if all.contains_key(&Origin::Acme) {
            config.alpn_protocols.push(ACME_PROTOCOL.into());
            config.cert_resolver =
                Arc::new(ProofOrCertificate(self.proofs.clone(), config.cert_resolver));
        }
        match self.config.get() {
            Some(shared) => shared.set(config),
            None => drop(self.config.set(Arc::new(Reloadable::new(config)))),
        }
        *current = all;
        Ok(())
    }

    pub fn client_check(&self, file: &Path) -> CertificateCheck {
        self.clients.check(file)
    }

    /// What connections shake hands with, once there has been a [`set`](Self::set).
    pub fn config(&self) -> Option<Arc<Reloadable<ServerConfig>>> {
        self.config.get().cloned()
    }

    pub fn all(&self) -> Vec<Identity> {
        let all = self.identities.lock().unwrap_or_else(PoisonError::into_inner);
        all.values().flatten().cloned().collect()
    }
}

impl ResolvesServerCert for ProofOrCertificate {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        if !hello.alpn().is_some_and(|offered| offered.eq([ACME_PROTOCOL])) {
            return self.1.resolve(hello);
        }
        let Proof::Certificate(proof) = self.0.current()? else { return None };
        let is_asked_for = proof.names().iter().any(|name| hello.server_name() == Some(name));
        is_asked_for.then(|| proof.certified_key().clone())
    }
}
