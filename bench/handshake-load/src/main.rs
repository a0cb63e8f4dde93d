//! New TLS visitors, in short slices, so that several servers can take turns many times a second.
//!
//! usage: handshake-load ADDRESS CONNECTIONS SECONDS full|resumed
//! Each line of input asks for one slice, and the count of its visits is printed.
//! A visit is a TLS 1.3 handshake with X25519 and AES-128-GCM, which every server here has, and one `GET /0.bin`.

use lapio::net::TcpStream;
use lapio::task::JoinSet;
use lapio::tls::rustls::client::Resumption;
use lapio::tls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use lapio::tls::rustls::crypto::CryptoProvider;
use lapio::tls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use lapio::tls::rustls::{
    CipherSuite, ClientConfig, DigitallySignedStruct, Error, NamedGroup, SignatureScheme,
};
use lapio::tls::{self, TlsStream};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

const REQUEST: &str = "GET /0.bin HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
const PATIENCE: Duration = Duration::from_secs(10);

fn main() -> io::Result<()> {
    let usage =
        || io::Error::other("usage: handshake-load ADDRESS CONNECTIONS SECONDS full|resumed");
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [address, connections, seconds, kind] = &arguments[..] else { return Err(usage()) };
    let address: SocketAddr = address.parse().map_err(|_| usage())?;
    assert!(address.ip().is_loopback(), "load goes to loopback only");
    let connections: usize = connections.parse().map_err(|_| usage())?;
    let length = Duration::from_secs_f64(seconds.parse().map_err(|_| usage())?);
    let resumes = match kind.as_str() {
        "full" => false,
        "resumed" => true,
        _ => return Err(usage()),
    };

    // Each connection is a visitor of its own, who keeps its own tickets.
    let configs: Vec<_> = (0..connections).map(|_| config(resumes)).collect();
    for (slice, line) in io::stdin().lines().enumerate() {
        line?;
        let (must_resume, end) = (resumes && slice > 0, Instant::now() + length);
        let visitors =
            configs.iter().map(|config| keep_visiting(address, config.clone(), must_resume, end));
        let visits = lapio::run(async {
            lapio::time::timeout(length + PATIENCE, JoinSet::from_iter(visitors).join_all()).await
        })?;
        println!("{}", visits.into_iter().sum::<io::Result<u64>>()?);
    }
    Ok(())
}

async fn keep_visiting(
    address: SocketAddr,
    config: Arc<ClientConfig>,
    must_resume: bool,
    end: Instant,
) -> io::Result<u64> {
    let mut visits = 0;
    while visits == 0 || Instant::now() < end {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let stream = TlsStream::connect(stream, "localhost", config.clone()).await?;
        if must_resume && !stream.is_resumed() {
            return Err(io::Error::other("the server did not resume the session"));
        }
        stream.send(REQUEST).await?;
        if stream.recv_exact(12).await? != b"HTTP/1.1 200" {
            return Err(io::Error::other("the server did not answer with 200"));
        }
        loop {
            match stream.recv().await {
                Ok(part) if !part.is_empty() => {}
                // Not every server sends `close_notify`.
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
                _ => break,
            }
        }
        visits += 1;
    }
    Ok(visits)
}

fn config(resumes: bool) -> Arc<ClientConfig> {
    let mut provider = CryptoProvider::clone(&tls::provider());
    provider.kx_groups.retain(|group| group.name() == NamedGroup::X25519);
    provider.cipher_suites.retain(|suite| suite.suite() == CipherSuite::TLS13_AES_128_GCM_SHA256);
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .expect("the provider has TLS 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Unchecked))
        .with_no_client_auth();
    config.enable_secret_extraction = true;
    if !resumes {
        config.resumption = Resumption::disabled();
    }
    Arc::new(config)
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
        tls::provider().signature_verification_algorithms.supported_schemes()
    }
}
