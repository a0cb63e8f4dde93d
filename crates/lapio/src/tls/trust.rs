//! Whom to trust: a bundle of public authorities, or certificates that the user has named.

use super::certificate::Fields;
use super::normalized::{Normalized, Role};
use super::source::Source;
use super::{Identity, config, provider};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error};
use rustls::{RootCertStore, ServerConfig, SignatureScheme};
use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

/// The most bytes of issuers' names that a server sends, for a client to choose its certificate by.
/// Past that it sends none, which lets the client show any.
const MOST_HINT_BYTES: usize = 16 << 10;

/// Reads a PEM bundle of public authorities, such as `/etc/ssl/certs/ca-certificates.crt`, whose
/// certificates are held to the rules of the web. For your own, use [`Trust`].
pub async fn load_roots(path: impl AsRef<Path>) -> io::Result<RootCertStore> {
    let (source, mut roots) =
        (Source::file("CA bundle", path.as_ref()).await?, RootCertStore::empty());
    take_each(&source, |certificate| roots.add(certificate).ok())?;
    Ok(roots)
}

/// Certificates that you have named as trusted: your own authorities, or the peers themselves.
///
/// A peer is accepted if it shows one of them, or one that an authority among them vouches for. A
/// certificate that is not an authority's vouches for no other. Dates and a server's name are
/// checked either way.
///
/// The peer's may be as plain `openssl` makes it: version 1, marked `CA:TRUE`, or with its host
/// only in the common name.
#[derive(Clone, Debug)]
pub struct Trust(Arc<Verifier>);

impl Trust {
    /// Reads a PEM file of certificates.
    pub async fn load(path: impl AsRef<Path>) -> io::Result<Trust> {
        Trust::new(&Source::file("CA bundle", path.as_ref()).await?)
    }

    /// As [`load`](Self::load), from PEM text in memory.
    pub fn from_pem(text: impl AsRef<[u8]>) -> io::Result<Trust> {
        Trust::new(&Source::text("CA bundle", text.as_ref()))
    }

    fn new(source: &Source) -> io::Result<Trust> {
        let (mut named, mut authorities) = (HashSet::new(), RootCertStore::empty());
        let mut issuers = BTreeSet::new();
        take_each(source, |certificate| {
            let fields = Fields::of(&certificate)?;
            if fields.is_authority() {
                authorities.add(certificate.clone()).ok()?;
                issuers.insert(fields.subject.to_vec());
            } else {
                issuers.insert(fields.issuer.to_vec());
            }
            named.insert(certificate.to_vec());
            Some(())
        })?;
        if issuers.iter().map(Vec::len).sum::<usize>() > MOST_HINT_BYTES {
            issuers.clear();
        }
        let issuers = issuers.into_iter().map(DistinguishedName::from).collect();
        let algorithms = provider().signature_verification_algorithms;
        Ok(Trust(Arc::new(Verifier { named, authorities, issuers, algorithms })))
    }

    /// As [`client_config`](super::client_config), for the servers that this trusts.
    pub fn client_config(&self, identity: Option<Identity>) -> ClientConfig {
        let builder = config::client_builder().dangerous();
        config::finish_client(builder.with_custom_certificate_verifier(self.0.clone()), identity)
    }

    /// As [`server_config`](super::server_config), for only the clients that this trusts.
    pub fn server_config(
        &self,
        identities: impl IntoIterator<Item = Identity>,
    ) -> io::Result<ServerConfig> {
        config::server_with(identities, self.0.clone())
    }

    /// A server's configuration that asks for a certificate from any of `all`, and also takes a client
    /// with none. [`accepts_client`](Self::accepts_client) then tells which of them trusts it.
    pub fn optional_server_config(
        all: &[Trust],
        identities: impl IntoIterator<Item = Identity>,
    ) -> io::Result<ServerConfig> {
        let mut issuers: Vec<_> = all.iter().flat_map(|trust| trust.0.issuers.clone()).collect();
        if all.iter().any(|trust| trust.0.issuers.is_empty())
            || issuers.iter().map(|name| name.as_ref().len()).sum::<usize>() > MOST_HINT_BYTES
        {
            issuers.clear();
        }
        let algorithms = provider().signature_verification_algorithms;
        config::server_with(
            identities,
            Arc::new(AnyOrNone { all: all.into(), issuers, algorithms }),
        )
    }

    /// Whether this trusts a client's chain now. Only a handshake shows that the chain is the client's own.
    pub fn accepts_client(&self, chain: &[CertificateDer<'_>]) -> bool {
        let now = crate::time::system_time().duration_since(UNIX_EPOCH).unwrap_or_default();
        let now = UnixTime::since_unix_epoch(now);
        chain
            .split_first()
            .is_some_and(|(own, rest)| self.0.verify(Role::Client, own, rest, now).is_ok())
    }
}

/// `take` gives `None` for a certificate that it cannot read. One such does not spoil a bundle.
fn take_each(
    source: &Source,
    take: impl FnMut(CertificateDer<'static>) -> Option<()>,
) -> io::Result<()> {
    let all = source.certificates()?;
    match (all.len(), all.into_iter().filter_map(take).count()) {
        (_, 0) => return Err(source.fault("it holds no valid X.509 certificate")),
        (count, taken) if taken == count => {}
        (count, taken) => {
            tracing::warn!("{}: {} of its certificates cannot be read", source.name, count - taken);
        }
    }
    Ok(())
}

#[derive(Debug)]
struct Verifier {
    named: HashSet<Vec<u8>>,
    authorities: RootCertStore,
    issuers: Vec<DistinguishedName>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// Gives the normalized certificate, whose name has yet to be checked.
    fn verify(
        &self,
        role: Role,
        shown: &[u8],
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<CertificateDer<'static>, CertificateError> {
        let leaf = Normalized::of(shown, role)?;
        if self.named.contains(shown) {
            check_dates(&leaf.original, now)?;
        } else {
            let (authorities, algorithms) = (&self.authorities.roots, self.algorithms.all);
            leaf.verify_chain(role, intermediates, authorities, algorithms, now)?;
        }
        Ok(leaf.certificate)
    }
}

fn check_dates(fields: &Fields<'_>, time: UnixTime) -> Result<(), CertificateError> {
    let unix = |time: SystemTime| {
        UnixTime::since_unix_epoch(time.duration_since(UNIX_EPOCH).unwrap_or_default())
    };
    match (unix(fields.valid_from), unix(fields.expires)) {
        (_, not_after) if time > not_after => {
            Err(CertificateError::ExpiredContext { time, not_after })
        }
        (not_before, _) if time < not_before => {
            Err(CertificateError::NotValidYetContext { time, not_before })
        }
        _ => Ok(()),
    }
}

/// The methods that both of rustls's traits have, which check that the peer holds its key.
macro_rules! signature_methods {
    ($role:expr) => {
        signature_methods!($role, verify_tls12_signature);
        signature_methods!($role, verify_tls13_signature);

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
    ($role:expr, $method:ident) => {
        fn $method(
            &self,
            message: &[u8],
            shown: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let leaf = Normalized::of(shown, $role)?;
            crypto::$method(message, &leaf.certificate, signature, &self.algorithms)
        }
    };
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let leaf = self.verify(Role::Server, shown, intermediates, now)?;
        rustls::client::verify_server_name(&ParsedCertificate::try_from(&leaf)?, name)?;
        Ok(ServerCertVerified::assertion())
    }

    signature_methods!(Role::Server);
}

impl ClientCertVerifier for Verifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.issuers
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(Role::Client, shown, intermediates, now)?;
        Ok(ClientCertVerified::assertion())
    }

    signature_methods!(Role::Client);
}

#[derive(Debug)]
struct AnyOrNone {
    all: Vec<Trust>,
    issuers: Vec<DistinguishedName>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientCertVerifier for AnyOrNone {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.issuers
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let mut reason = CertificateError::UnknownIssuer;
        for trust in &self.all {
            match trust.0.verify(Role::Client, shown, intermediates, now) {
                Ok(_) => return Ok(ClientCertVerified::assertion()),
                // The one that knows the issuer has the better reason.
                Err(CertificateError::UnknownIssuer) => {}
                Err(other) => reason = other,
            }
        }
        Err(reason.into())
    }

    signature_methods!(Role::Client);
}
