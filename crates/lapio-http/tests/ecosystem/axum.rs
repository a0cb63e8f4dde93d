//! The extractors that need more of a server than a request and a response.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::{ConnectInfo, WebSocketUpgrade};
use axum::response::Response;
use axum::routing::get;
use futures_util::{SinkExt, StreamExt};
use lapio::compat::Io;
use lapio::net::TcpStream;
use lapio::server::Server;
use lapio_http::tower::from_service;
use lapio_http::{HttpConfig, HttpServer};
use tokio_tungstenite::tungstenite::protocol::Message;

/// Says who the client is, and echoes two messages.
async fn greet(ConnectInfo(peer): ConnectInfo<SocketAddr>, upgrade: WebSocketUpgrade) -> Response {
    upgrade.on_upgrade(async move |mut socket| {
        socket.send(peer.to_string().into()).await.unwrap();
        for _ in 0..2 {
            let message = socket.recv().await.unwrap().unwrap();
            socket.send(message).await.unwrap();
        }
    })
}

/// Runs `test` on a loop that serves the router, and that has entered a tokio runtime.
fn with_server(test: impl AsyncFnOnce(TcpStream)) {
    let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
    let _entered = tokio.enter();
    lapio::run(async {
        let http = HttpServer::open(HttpConfig::default()).await.unwrap();
        let server = Server::new().listen("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(server.local_addrs()[0]).await.unwrap();
        let router = Router::new().route("/", get(greet));
        lapio::spawn(async move { http.serve(server, from_service(router)).await });
        test(stream).await;
    });
}

#[test]
fn a_websocket_knows_its_client_and_ends_with_its_service() {
    with_server(async |stream| {
        let address = stream.local_addr().unwrap();
        let opening = tokio_tungstenite::client_async("ws://localhost/", Io::from(stream));
        let (mut socket, _) = opening.await.unwrap();
        assert_eq!(socket.next().await.unwrap().unwrap(), Message::text(address.to_string()));
        for message in [Message::text("hello"), Message::binary(crate::noise(300_000))] {
            socket.send(message.clone()).await.unwrap();
            assert!(socket.next().await.unwrap().unwrap() == message);
        }
        assert!(socket.next().await.unwrap().is_err());
    });
}

#[cfg(unix)]
#[test]
fn the_same_route_takes_a_websocket_over_http2() {
    with_server(async |stream| {
        let address = stream.local_addr().unwrap().to_string();
        let (mut client, connection) = h2::client::handshake(Io::from(stream)).await.unwrap();
        lapio::spawn(connection);
        let request = http::Request::connect("http://a/").header("sec-websocket-version", "13");
        let request = request.extension(h2::ext::Protocol::from("websocket")).body(()).unwrap();
        let (response, _sending) = client.send_request(request, false).unwrap();
        let (head, mut receiving) = response.await.unwrap().into_parts();
        assert!(head.status == 200 && !head.headers.contains_key("sec-websocket-accept"));
        let frame = [&[0x81, address.len() as u8], address.as_bytes()].concat();
        assert_eq!(receiving.data().await.unwrap().unwrap(), frame);
    });
}
