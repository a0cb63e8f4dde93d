//! lapio's records against rustls's own, which runs on a thread with a blocking socket.

use crate::harness::Case;
use crate::peers::*;
use crate::support::*;
use lapio::tls::rustls::crypto::aws_lc_rs::cipher_suite::*;
use lapio::tls::rustls::crypto::{CipherSuiteCommon, CryptoProvider};
use lapio::tls::rustls::{self, ClientConfig, ClientConnection, Connection, NamedGroup};
use lapio::tls::rustls::{
    ServerConfig, ServerConnection, SignatureAlgorithm, SupportedCipherSuite,
};
use lapio::tls::{self, TlsStream};
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(every_suite_works_as_client_and_as_server),
        Case::task(key_exchange_is_post_quantum),
        Case::task(key_updates_are_followed_and_answered),
        Case::task(key_is_renewed_at_its_limit),
        Case::task(tls12_stream_fails_at_its_keys_limit),
    ]
}

/// As a user might make them: with one suite, and without leave to take the keys from rustls.
fn configs_with(suite: SupportedCipherSuite) -> Configs {
    let identity = issue(&["localhost"]);
    let provider = CryptoProvider { cipher_suites: vec![suite], ..(*tls::provider()).clone() };
    let (provider, versions) = (Arc::new(provider), [suite.version()]);
    let client = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&versions)
        .unwrap()
        .with_root_certificates(trusting([&identity]))
        .with_no_client_auth();
    let key = rustls::sign::SingleCertAndKey::from(identity.certified_key().clone());
    let server = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(key));
    Configs { client, server }
}

/// rustls's end of a connection.
struct Peer {
    tls: Connection,
    socket: std::net::TcpStream,
}

impl Peer {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.tls.writer().write_all(bytes)?;
        while self.tls.wants_write() {
            self.tls.write_tls(&mut self.socket)?;
        }
        Ok(())
    }

    /// All the data up to `close_notify`, and how many bytes of records it came in.
    fn recv_to_end(&mut self) -> io::Result<(Vec<u8>, usize)> {
        let (mut all, mut on_the_wire) = (Vec::new(), 0);
        while let Err(error) = self.tls.reader().read_to_end(&mut all) {
            if error.kind() != io::ErrorKind::WouldBlock {
                return Err(error);
            }
            on_the_wire += self.tls.read_tls(&mut self.socket)?;
            self.tls.process_new_packets().map_err(io::Error::other)?;
        }
        Ok((all, on_the_wire))
    }
}

async fn against_rustls<T: Send + 'static>(
    configs: Configs,
    as_server: bool,
    peer: impl FnOnce(Peer) -> io::Result<T> + Send + 'static,
) -> io::Result<(TlsStream, JoinHandle<io::Result<T>>)> {
    let (stream, mut socket) = std_pair().await?;
    let (client, server) = (Arc::new(configs.client), Arc::new(configs.server));
    let mut tls: Connection = match as_server {
        true => {
            ClientConnection::new(client.clone(), "localhost".try_into().unwrap()).unwrap().into()
        }
        false => ServerConnection::new(server.clone()).unwrap().into(),
    };
    let thread = thread::spawn(move || {
        tls.set_buffer_limit(None);
        tls.complete_io(&mut socket)?;
        peer(Peer { tls, socket })
    });
    let stream = match as_server {
        true => TlsStream::accept(stream, server).await?,
        false => TlsStream::connect(stream, "localhost", client).await?,
    };
    Ok((stream, thread))
}

async fn every_suite_works_as_client_and_as_server() -> io::Result<()> {
    let mut suites = tls::provider().cipher_suites.clone();
    suites.retain(|suite| suite.usable_for_signature_algorithm(SignatureAlgorithm::ECDSA));
    assert_eq!(suites.len(), 6);
    for (suite, as_server) in suites.into_iter().flat_map(|suite| [(suite, true), (suite, false)]) {
        let echo = |mut peer: Peer| {
            let (all, _) = peer.recv_to_end()?;
            peer.send(&all)?;
            peer.tls.send_close_notify();
            peer.send(b"")
        };
        let (stream, peer) = against_rustls(configs_with(suite), as_server, echo).await?;
        assert_eq!(stream.protocol_version(), suite.version().version);
        drop(stream.send(pattern(1, 300_000)));
        drop(stream.shutdown_write());
        assert_bytes(&recv_to_end(&stream).await?, &pattern(1, 300_000));
        peer.join().unwrap()?;
    }
    Ok(())
}

async fn key_exchange_is_post_quantum() -> io::Result<()> {
    for as_server in [true, false] {
        let group = |peer: Peer| Ok(peer.tls.negotiated_key_exchange_group().unwrap().name());
        let (_stream, peer) = against_rustls(Configs::new(), as_server, group).await?;
        assert_eq!(peer.join().unwrap()?, NamedGroup::X25519MLKEM768);
    }
    Ok(())
}

/// The bytes of a TLS 1.3 record with this much content.
const fn record(content: usize) -> usize {
    5 + content + 1 + 16
}

async fn key_updates_are_followed_and_answered() -> io::Result<()> {
    for as_server in [true, false] {
        let mut configs = Configs::new();
        configs.server.send_tls13_tickets = 0;
        let updating = |mut peer: Peer| {
            peer.send(b"old, ")?;
            peer.tls.refresh_traffic_keys().unwrap();
            peer.send(b"new")?;
            peer.recv_to_end()
        };
        let (stream, peer) = against_rustls(configs, as_server, updating).await?;
        assert_eq!(stream.recv_exact(8).await?, b"old, new");
        drop(stream.send("reply"));
        stream.close().await?;
        let (key_update, close_notify) = (record(5), record(2));
        assert_eq!(peer.join().unwrap()?, (b"reply".into(), key_update + record(5) + close_notify));
    }
    Ok(())
}

/// Configurations that may protect only four records with one key.
fn with_short_lived_keys(suite: SupportedCipherSuite) -> Configs {
    let common =
        |common: &CipherSuiteCommon| CipherSuiteCommon { confidentiality_limit: 4, ..*common };
    let mut configs = configs_with(match suite {
        SupportedCipherSuite::Tls13(suite) => {
            let suite = rustls::Tls13CipherSuite { common: common(&suite.common), ..*suite };
            SupportedCipherSuite::Tls13(Box::leak(Box::new(suite)))
        }
        SupportedCipherSuite::Tls12(suite) => {
            let suite = rustls::Tls12CipherSuite { common: common(&suite.common), ..*suite };
            SupportedCipherSuite::Tls12(Box::leak(Box::new(suite)))
        }
    });
    configs.server.send_tls13_tickets = 0;
    configs
}

async fn key_is_renewed_at_its_limit() -> io::Result<()> {
    let configs = with_short_lived_keys(TLS13_AES_128_GCM_SHA256);
    let reader = |mut peer: Peer| peer.send(b"!").and_then(|()| peer.recv_to_end());
    let (stream, peer) = against_rustls(configs, true, reader).await?;
    stream.recv().await?;
    drop(stream.send(pattern(1, 10 << 14)));
    stream.close().await?;
    let (all, on_the_wire) = peer.join().unwrap()?;
    assert_bytes(&all, &pattern(1, 10 << 14));
    // Each key protects three records of data, and then its own update.
    assert_eq!(on_the_wire, 10 * record(1 << 14) + 3 * record(5) + record(2));
    Ok(())
}

async fn tls12_stream_fails_at_its_keys_limit() -> io::Result<()> {
    let configs = with_short_lived_keys(TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256);
    let (stream, peer) = against_rustls(configs, true, |mut peer| peer.recv_to_end()).await?;
    // The handshake's last message was the first record.
    stream.send("second").await?;
    stream.send("third").await?;
    let error = stream.send("fourth").await.unwrap_err();
    assert!(error.to_string().contains("TLS 1.2 has no new one"), "{error}");
    drop(stream);
    assert!(lapio::spawn_blocking(|| peer.join().unwrap()).await.unwrap().is_err());
    Ok(())
}
