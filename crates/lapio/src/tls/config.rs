//! rustls configurations with lapio's defaults.

use super::choice::ByName;
use super::{Identity, invalid};
use rustls::client::WantsClientCert;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{ClientConfig, ConfigBuilder, NamedGroup, RootCertStore, ServerConfig, WantsVerifier};
use std::io;
use std::sync::{Arc, LazyLock};

/// The cryptography that lapio uses: AWS-LC, with post-quantum key exchange (X25519MLKEM768)
/// preferred, and then X25519 and P-256.
pub fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        let mut provider = aws_lc_rs::default_provider();
        // A server would prefer it to the share that a client has sent, which costs a round trip.
        provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
        Arc::new(provider)
    });
    PROVIDER.clone()
}

/// A server's configuration. With `client_roots`, each client must have a certificate from one.
///
/// A client gets the identity that has the name it asks for, or else a wildcard for it, or else
/// the first. Of several it gets the first that is valid at that moment, and whose kind of key it
/// supports.
///
/// A session can be resumed on any loop that shares the configuration, for 6 to 12 hours. A new
/// configuration resumes none, so a client that it would refuse cannot come back that way.
pub fn server_config(
    identities: impl IntoIterator<Item = Identity>,
    client_roots: Option<RootCertStore>,
) -> io::Result<ServerConfig> {
    let verifier = match client_roots {
        Some(roots) => WebPkiClientVerifier::builder_with_provider(roots.into(), provider())
            .build()
            .map_err(invalid)?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    server_with(identities, verifier)
}

pub(super) fn server_with(
    identities: impl IntoIterator<Item = Identity>,
    verifier: Arc<dyn ClientCertVerifier>,
) -> io::Result<ServerConfig> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(invalid)?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(ByName::new(identities)));
    config.ticketer = aws_lc_rs::Ticketer::new().map_err(io::Error::other)?;
    config.enable_secret_extraction = true;
    Ok(config)
}

/// A client's configuration, which trusts `roots`, and shows `identity` if a server asks for one.
pub fn client_config(roots: RootCertStore, identity: Option<Identity>) -> ClientConfig {
    finish_client(client_builder().with_root_certificates(roots), identity)
}

pub(super) fn client_builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    let mut provider = CryptoProvider::clone(&provider());
    // Some servers have nothing else.
    provider.kx_groups.push(aws_lc_rs::kx_group::SECP384R1);
    ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .expect("the provider has both versions")
}

pub(super) fn finish_client(
    builder: ConfigBuilder<ClientConfig, WantsClientCert>,
    identity: Option<Identity>,
) -> ClientConfig {
    let mut config = match identity {
        Some(identity) => {
            let key = rustls::sign::SingleCertAndKey::from(identity.certified_key().clone());
            builder.with_client_cert_resolver(Arc::new(key))
        }
        None => builder.with_no_client_auth(),
    };
    config.enable_secret_extraction = true;
    config
}
