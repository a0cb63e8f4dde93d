//! WebSockets through tungstenite, in the clear and over TLS.

use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use lapio::compat::Io;
use lapio::net::TcpStream;
use lapio::server::Server;
use lapio::tls::rustls::RootCertStore;
use lapio::tls::{self, TlsStream};
use lapio_http::{HttpConfig, HttpServer, Request, Response, StatusCode, TlsFiles};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Message, Role};

async fn echo(request: &mut Request) -> Result<Response, StatusCode> {
    let key = request.headers().get("sec-websocket-key").ok_or(StatusCode::BAD_REQUEST)?;
    let response = Response::upgrade("websocket", async |stream| {
        let socket = WebSocketStream::from_raw_socket(Io::from(stream), Role::Server, None).await;
        let (outgoing, incoming) = socket.split();
        let _ = incoming.forward(outgoing).await;
    });
    Ok(response.with_header("Sec-WebSocket-Accept", derive_accept_key(key)))
}

#[test]
fn messages_are_echoed_in_the_clear_and_over_tls() {
    let issued = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let pem = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&pem, issued.cert.pem() + &issued.signing_key.serialize_pem()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(issued.cert.der().clone()).unwrap();
    let trusting = Arc::new(tls::client_config(roots, None));

    lapio::run(async {
        let mut config = HttpConfig::default();
        config.tls = Some(TlsFiles::new(pem.path(), pem.path()));
        config.allow_http = true;
        let http = HttpServer::open(config).await.unwrap();
        let server = Server::new().listen("127.0.0.1:0").unwrap();
        let address = server.local_addrs()[0];
        lapio::spawn(async move { http.serve(server, echo).await });
        for is_encrypted in [false, true] {
            let stream = TcpStream::connect(address).await.unwrap();
            if is_encrypted {
                TlsStream::connect(stream.clone(), "localhost", trusting.clone()).await.unwrap();
            }
            let opening = tokio_tungstenite::client_async("ws://localhost/", Io::from(stream));
            let (mut socket, _) = opening.await.unwrap();
            for message in [Message::text("hello"), Message::binary(crate::noise(300_000))] {
                socket.send(message.clone()).await.unwrap();
                assert!(socket.next().await.unwrap().unwrap() == message);
            }
        }
    });
}
