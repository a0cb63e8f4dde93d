//! Certificates, configurations and connected pairs.

use crate::support::*;
use futures_lite::future::zip;
use lapio::net::TcpStream;
use lapio::tls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use lapio::tls::{self, Identity, TlsStream};
use std::io;
use std::sync::Arc;

/// A new self-signed identity.
pub fn issue(names: &[&str]) -> Identity {
    let names: Vec<String> = names.iter().map(|name| name.to_string()).collect();
    let issued = rcgen::generate_simple_self_signed(names).unwrap();
    Identity::from_pem(issued.cert.pem(), issued.signing_key.serialize_pem()).unwrap()
}

pub fn trusting<'a>(identities: impl IntoIterator<Item = &'a Identity>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    for identity in identities {
        roots.add(identity.certified_key().cert[0].clone()).unwrap();
    }
    roots
}

/// A client, and a server for `localhost` that it trusts.
#[derive(Clone)]
pub struct Configs {
    pub client: ClientConfig,
    pub server: ServerConfig,
}

impl Configs {
    pub fn new() -> Configs {
        let identity = issue(&["localhost"]);
        let client = tls::client_config(trusting([&identity]), None);
        Configs { client, server: tls::server_config([identity], None).unwrap() }
    }

    /// What the client's and the server's handshake come to.
    pub async fn shake(
        &self,
        name: &str,
        (near, far): (TcpStream, TcpStream),
    ) -> (io::Result<TlsStream>, io::Result<TlsStream>) {
        let client = TlsStream::connect(near, name, Arc::new(self.client.clone()));
        zip(client, TlsStream::accept(far, Arc::new(self.server.clone()))).await
    }

    pub async fn pair(&self) -> io::Result<(TlsStream, TlsStream)> {
        let (client, server) = self.shake("localhost", narrow_pair().await?).await;
        Ok((client?, server?))
    }
}

pub async fn tls_pair() -> io::Result<(TlsStream, TlsStream)> {
    Configs::new().pair().await
}

/// A client and a server whose records pass through the test.
pub struct Tapped {
    pub client: TlsStream,
    pub server: TlsStream,
    pub to_client: TcpStream,
    pub to_server: TcpStream,
}

impl Tapped {
    /// From the end of the handshake on, only what the test forwards gets through.
    pub async fn new() -> io::Result<Tapped> {
        let ((near, to_client), (to_server, far)) = (pair().await?, pair().await?);
        let forward = async |from: &TcpStream, to: &TcpStream| loop {
            drop(to.send(from.recv().await.unwrap()));
        };
        let relay =
            async { zip(forward(&to_client, &to_server), forward(&to_server, &to_client)).await.0 };
        let connect = async {
            let (client, server) = Configs::new().shake("localhost", (near, far)).await;
            let (client, server) = (client?, server?);
            // The session tickets come before this.
            server.send("!").await?;
            client.recv_exact(1).await?;
            io::Result::Ok((client, server))
        };
        let (client, server) = futures_lite::future::or(connect, relay).await?;
        Ok(Tapped { client, server, to_client, to_server })
    }

    /// The next record that the client has sent.
    pub async fn record(&self) -> io::Result<Vec<u8>> {
        let header = self.to_client.recv_exact(5).await?;
        let len = u16::from_be_bytes([header[3], header[4]]);
        Ok([&header[..], &self.to_client.recv_exact(len.into()).await?].concat())
    }
}
