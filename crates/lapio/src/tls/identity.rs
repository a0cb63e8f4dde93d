//! `Identity`.

use super::certificate::Fields;
use super::source::Source;
use super::{pem, provider};
use rustls::sign::CertifiedKey;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;
use std::{fmt, io};

/// A chain of certificates, and the private key of its first.
///
/// No error, log line or `Debug` text holds any part of the key.
#[derive(Clone)]
pub struct Identity {
    key: Arc<CertifiedKey>,
    names: Arc<[String]>,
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
        let chain = Source::text("certificate", chain.as_ref());
        Identity::new(&chain, &Source::text("key", key.as_ref()))
    }

    fn new(chain: &Source, key: &Source) -> io::Result<Identity> {
        let certificates = chain.certificates()?;
        let fields = Fields::of(&certificates[0])
            .ok_or_else(|| chain.fault("it is not a valid X.509 certificate"))?;
        let (names, Fields { valid_from, expires, public_key, .. }) =
            (fields.names().into(), fields);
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

    /// The bytes of the first certificate's serial number, as it encodes them.
    pub fn serial_number(&self) -> &[u8] {
        Fields::of(&self.key.cert[0]).and_then(|it| it.serial_number()).unwrap_or_default()
    }

    /// The identifier of the key that signed the first certificate, if that has one. With the serial
    /// number, it is how an ACME authority knows a certificate (RFC 9773 §4.1).
    pub fn authority_key_id(&self) -> Option<&[u8]> {
        Fields::of(&self.key.cert[0])?.authority_key_id()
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
