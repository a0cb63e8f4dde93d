//! What the loads that use TLS share.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CipherSuite, ClientConfig, DigitallySignedStruct, Error, NamedGroup, SignatureScheme,
};
use tokio::task::{JoinSet, spawn_blocking};

const PATIENCE: Duration = Duration::from_secs(10);

/// Does a slice for each line of input, and prints the sum of its clients' counts. `clients` is told
/// when the slice ends. The runtime goes on between slices, so that QUIC's acknowledgements do.
pub fn run_slices(
    length: Duration,
    mut clients: impl AsyncFnMut(Instant) -> io::Result<JoinSet<io::Result<u64>>>,
) -> io::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        while let Some(line) = spawn_blocking(|| io::stdin().lines().next()).await? {
            line?;
            let slice = async {
                let counts = clients(Instant::now() + length).await?.join_all().await;
                counts.into_iter().sum::<io::Result<u64>>()
            };
            println!("{}", tokio::time::timeout(length + PATIENCE, slice).await??);
        }
        Ok(())
    })
}

/// TLS 1.3 with X25519 and AES-128-GCM, which every server here has.
pub fn client_config(resumes: bool) -> ClientConfig {
    let mut provider = default_provider();
    provider.kx_groups.retain(|group| group.name() == NamedGroup::X25519);
    provider.cipher_suites.retain(|suite| suite.suite() == CipherSuite::TLS13_AES_128_GCM_SHA256);
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("the provider has TLS 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Unchecked))
        .with_no_client_auth();
    if !resumes {
        config.resumption = Resumption::disabled();
    }
    config
}

/// Checking the server would cost more than the server's own work, and so keep it idle.
#[derive(Debug)]
struct Unchecked;

impl ServerCertVerifier for Unchecked {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        default_provider().signature_verification_algorithms.supported_schemes()
    }
}
