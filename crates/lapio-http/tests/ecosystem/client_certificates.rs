//! Paths that let in only the holders of some certificates.

use std::fs;
use std::sync::Arc;

use lapio::compat::Io;
use lapio::net::TcpStream;
use lapio::server::Server;
use lapio::tls::{Identity, TlsStream, Trust};
use lapio_http::{Config, HttpServer, Request, Response, TlsFiles};

/// The status and the body of a `GET` over HTTP/1.
async fn get(stream: &TcpStream, path: &str) -> (String, Vec<u8>) {
    drop(stream.send(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n")));
    let head = stream.recv_until("\r\n\r\n", 4096).await.unwrap();
    let head = str::from_utf8(&head).unwrap();
    let len = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")).unwrap();
    (head[9..12].into(), stream.recv_exact(len.parse().unwrap()).await.unwrap().to_vec())
}

#[test]
fn each_path_lets_in_those_that_its_own_file_trusts_until_that_changes() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name);
    let [_, staff, _] = ["server", "staff", "partner"].map(|name| {
        let issued = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        fs::write(file(name), issued.cert.pem() + &issued.signing_key.serialize_pem()).unwrap();
        fs::write(file(&format!("{name}-ca")), issued.cert.pem()).unwrap();
        issued.cert.der().to_vec()
    });
    let mut config = Config::default();
    config.allow_http = true;
    config.path("/staff").unwrap().tls_client_ca(Some(file("staff-ca")));
    config.path("/staff/name").unwrap().headers(vec!["X-User: {user}".parse().unwrap()]);
    config.path("/name").unwrap().headers(vec!["X-User: <{user}>".parse().unwrap()]);
    config.path("/partner").unwrap().tls_client_ca(Some(file("partner-ca")));

    lapio::run(async {
        let error = HttpServer::open(config.clone()).await.unwrap_err().to_string();
        assert!(error.contains("--tls-client-ca needs"), "{error}");
        config.tls = Some(TlsFiles::new(file("server"), file("server")));
        let http = HttpServer::open(config).await.unwrap();
        let server = Server::new().listen("127.0.0.1:0").unwrap();
        let (address, serving) = (server.local_addrs()[0], http.clone());
        let handler =
            async |it: &mut Request| Response::ok("a/b", it.client_certificates().concat());
        lapio::spawn(async move { serving.serve(server, handler).await });
        let connect = async |name: Option<&str>, protocol: &str| {
            let identity = match name {
                Some(name) => Some(Identity::load(file(name), file(name)).await.unwrap()),
                None => None,
            };
            let mut config = Trust::load(file("server-ca")).await.unwrap().client_config(identity);
            config.alpn_protocols = vec![protocol.into()];
            let stream = TcpStream::connect(address).await.unwrap();
            TlsStream::connect(stream.clone(), "localhost", Arc::new(config)).await.unwrap();
            stream
        };

        for stranger in
            [connect(None, "http/1.1").await, TcpStream::connect(address).await.unwrap()]
        {
            assert_eq!(get(&stranger, "/").await, ("200".into(), vec![]));
            assert_eq!(get(&stranger, "/staff").await.0, "403");
        }
        let io = Io::from(connect(Some("staff"), "h2").await);
        let (mut client, connection) = h2::client::handshake(io).await.unwrap();
        lapio::spawn(connection);
        let member = connect(Some("staff"), "http/1.1").await;
        assert_eq!(get(&member, "/staff").await, ("200".into(), staff));
        // Only a path that has checked the certificate knows whose it is.
        for (path, user) in [("/staff/name", "CN=rcgen self signed cert"), ("/name", "<>")] {
            let request = http::Request::get(format!("https://localhost{path}")).body(());
            let (response, _) = client.send_request(request.unwrap(), true).unwrap();
            assert_eq!(response.await.unwrap().headers()["x-user"], user);
        }
        let mut expect = async |path, status: &str| {
            assert_eq!(get(&member, path).await.0, status, "{path}");
            let request = http::Request::get(format!("https://localhost{path}")).body(());
            let (response, _) = client.send_request(request.unwrap(), true).unwrap();
            assert_eq!(response.await.unwrap().status().as_str(), status, "{path}");
        };
        expect("/staff", "200").await;
        expect("/partner", "403").await;
        fs::copy(file("partner-ca"), file("staff-ca")).unwrap();
        assert!(http.reload().await.is_empty());
        expect("/staff", "403").await;
    });
}
