//! Loading certificates, keys and trusted roots, with errors that name the file and its fault.

use super::certificate::Fields;
use super::{invalid, pem, provider};
use crate::Buf;
use crate::fs::File;
use rustls::RootCertStore;
use rustls::sign::CertifiedKey;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;
use std::{fmt, io};

const LARGEST_FILE: u64 = 16 << 20;

/// A chain of certificates, and the private key of its first.
///
/// No error, log line or `Debug` text holds any part of the key.
#[derive(Clone)]
pub struct Identity {
    key: Arc<CertifiedKey>,
    names: Vec<String>,
    valid_from: SystemTime,
    expires: SystemTime,
}

impl Identity {
    /// Reads two PEM files, which may be the same one. A certificate that has expired is loaded,
    /// with a warning through `tracing`.
    pub async fn load(chain: impl AsRef<Path>, key: impl AsRef<Path>) -> io::Result<Identity> {
        let chain = Source::file("certificate", chain.as_ref()).await?;
        chain.certificates()?;
        Identity::new(&chain, &Source::file("key", key.as_ref()).await?)
    }

    /// As [`load`](Self::load), from PEM text in memory.
    pub fn from_pem(chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> io::Result<Identity> {
        let source =
            |name: &str, text| Source { name: name.into(), text: Buf::copy_from_slice(text) };
        Identity::new(&source("the certificate", chain.as_ref()), &source("the key", key.as_ref()))
    }

    fn new(chain: &Source, key: &Source) -> io::Result<Identity> {
        let certificates = chain.certificates()?;
        let Fields { names, valid_from, expires, public_key } = Fields::of(&certificates[0])
            .ok_or_else(|| chain.fault("it is not a valid X.509 certificate"))?;
        let private_key = pem::key(&key.text).map_err(|problem| key.fault(problem))?;
        let signer = provider().key_provider.load_private_key(private_key).map_err(|_| {
            key.fault("it is not RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519")
        })?;
        // rustls's own comparison refuses a version 1 certificate, which clients accept.
        if signer.public_key().is_some_and(|own| *own != *public_key) {
            return Err(key.fault(format_args!(
                "it does not belong to the first certificate in {} (the key's own comes first)",
                chain.name.strip_prefix("the certificate ").unwrap_or("the chain"),
            )));
        }
        if let Ok(expiry) = der::DateTime::from_system_time(expires)
            && expires < SystemTime::now()
        {
            tracing::warn!("{} expired at {expiry}, and peers will refuse it", chain.name);
        }
        Ok(Identity {
            key: Arc::new(CertifiedKey::new(certificates, signer)),
            names,
            valid_from,
            expires,
        })
    }

    /// The [names in](super::names_in) the first certificate. A wildcard starts with `*.`.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// When the first certificate starts to be valid.
    pub fn valid_from(&self) -> SystemTime {
        self.valid_from
    }

    /// When the first certificate stops being valid.
    pub fn expires(&self) -> SystemTime {
        self.expires
    }

    /// The chain and the key, as a certificate resolver of one's own returns them.
    pub fn certified_key(&self) -> &Arc<CertifiedKey> {
        &self.key
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut identity = f.debug_struct("Identity");
        identity.field("names", &self.names).field("expires", &self.expires).finish_non_exhaustive()
    }
}

/// Reads a PEM file of the authorities to trust, such as `/etc/ssl/certs/ca-certificates.crt`.
pub async fn load_roots(path: impl AsRef<Path>) -> io::Result<RootCertStore> {
    let source = Source::file("CA bundle", path.as_ref()).await?;
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(source.certificates()?) {
        (0, _) => return Err(source.fault("it holds no valid X.509 certificate")),
        (_, 0) => {}
        (_, bad) => tracing::warn!("{}: {bad} of its certificates cannot be read", source.name),
    }
    Ok(roots)
}

/// PEM text, and what messages call it.
struct Source {
    name: String,
    text: Buf,
}

impl Source {
    async fn file(role: &str, path: &Path) -> io::Result<Source> {
        let path_text = path.to_string_lossy();
        if path_text.contains("-----BEGIN") {
            let message = format!("cannot use the {role}: give its file's name, not its PEM text");
            return Err(invalid(message));
        }
        let name = format!("the {role} {path_text}");
        match read(path).await {
            Ok(text) => Ok(Source { name, text }),
            Err(error) => Err(io::Error::new(error.kind(), format!("cannot use {name}: {error}"))),
        }
    }

    fn certificates(&self) -> io::Result<Vec<rustls::pki_types::CertificateDer<'static>>> {
        pem::certificates(&self.text).map_err(|problem| self.fault(problem))
    }

    fn fault(&self, problem: impl fmt::Display) -> io::Error {
        invalid(format_args!("cannot use {}: {problem}", self.name))
    }
}

async fn read(path: &Path) -> io::Result<Buf> {
    let file = File::open(path).await?;
    let metadata = *file.opened_metadata();
    if !metadata.is_file() || metadata.len() > LARGEST_FILE {
        let limit = LARGEST_FILE >> 20;
        return Err(invalid(format!("it is not a regular file of at most {limit} MiB")));
    }
    file.read_at(0, metadata.len() as usize).await
}
