//! An unmodified axum `Router` on all cores, over rustls, with HTTP/1.1, HTTP/2 and WebSockets.
//!
//! ```sh
//! openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -out cert.pem -keyout key.pem
//! cargo run -p example-axum -- 127.0.0.1:8443 cert.pem key.pem http://127.0.0.1:8080/
//! curl -k https://127.0.0.1:8443/
//! ```
//!
//! `/echo` is a WebSocket, and `/upstream` fetches the URL with reqwest. Each loop hosts a tokio of
//! its own, for reqwest's connections and the WebSockets' tasks.

mod app;

use axum::Router;
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use lapio::compat::{Executor, Io, Timer};
use lapio::net::TcpStream;
use lapio::server::Server;
use lapio::time::timeout;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::rustls::{ServerConfig, crypto::ring};

type Error = Box<dyn std::error::Error + Send + Sync>;

/// How long a client may take over its handshake, or over taking what was sent.
const PATIENCE: Duration = Duration::from_secs(30);

async fn connection(stream: TcpStream, tls: TlsAcceptor, router: Router) -> Result<(), Error> {
    stream.set_nodelay(true)?;
    stream.set_send_timeout(Some(PATIENCE));
    let io = TokioIo::new(timeout(PATIENCE, tls.accept(Io::from(stream))).await??);
    let mut http = auto::Builder::new(Executor::current());
    http.http1().timer(Timer::current()).http2().timer(Timer::current());
    http.serve_connection_with_upgrades(io, TowerToHyperService::new(router)).await
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is the lightest to build")]
fn acceptor(cert: &str, key: &str) -> Result<TlsAcceptor, Error> {
    let chain = CertificateDer::pem_file_iter(cert).and_then(Iterator::collect);
    let chain = chain.map_err(|error| format!("cannot read {cert}: {error}"))?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(|e| format!("cannot read {key}: {e}"))?;
    let mut config = ServerConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

fn serve(address: &str, cert: &str, key: &str, upstream: &str) -> Result<(), Error> {
    let upstream: reqwest::Url =
        upstream.parse().map_err(|error| format!("{upstream} is no URL: {error}"))?;
    let tls = acceptor(cert, key)?;
    let loops = lapio::runtime::Builder::new().host_tokio();
    let server = Server::new().runtime(loops).listen(address)?;
    println!("listening on {}", server.local_addrs()[0]);
    Ok(server.run(|_loop| {
        let (tls, router) = (tls.clone(), app::router(upstream.clone()));
        move |stream, peer| {
            let serving = connection(stream, tls.clone(), router.clone());
            async move { serving.await.unwrap_or_else(|error| eprintln!("{peer}: {error}")) }
        }
    })?)
}

fn main() -> ExitCode {
    let [address, cert, key, upstream] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        eprintln!("usage: example-axum ADDRESS CERT.pem KEY.pem UPSTREAM_URL");
        return ExitCode::from(2);
    };
    if let Err(error) = serve(address, cert, key, upstream) {
        eprintln!("example-axum: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
