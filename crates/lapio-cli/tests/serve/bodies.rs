//! Uploads, events and trailers in every version, for a program's own handler and through the proxy.

use std::net::SocketAddr;
use std::time::Duration;

use lapio::server::Shutdown;
use lapio_http::{Body, Config, HttpServer, Request, Response, TlsFiles};

use crate::support::*;

async fn handle(request: &mut Request) -> std::io::Result<Response> {
    Ok(match request.path() {
        "/echo" => Response::ok("text/event-stream", std::mem::take(request.body())),
        "/read" => Response::ok("text/plain", request.body().read_all().await?),
        "/broken" => {
            let failure = Err(std::io::Error::other("on purpose"));
            let chunks = futures_util::stream::iter([Ok(vec![0; 100_000]), failure]);
            Response::ok("text/plain", Body::stream(chunks))
        }
        _ => {
            let (version, peer) = (request.version(), request.peer().ip());
            format!("{version:?} {peer} {}", request.is_encrypted()).into()
        }
    })
}

/// A server for [`handle`] in this process.
pub struct Program {
    pub address: SocketAddr,
    http3: Client,
    token: Shutdown,
}

impl Program {
    pub fn start() -> Program {
        let (site, mut config) = (Site::new(&[]), Config::default());
        let certificate = site.certify("tls", &["localhost"]);
        config.tls = Some(TlsFiles::new(site.beside("tls.pem"), site.beside("tls.key")));
        (config.allow_http, config.limits.body_bytes) = (true, 2 << 20);
        let (http, token) = (lapio::run(HttpServer::open(config)).unwrap(), Shutdown::new());
        let (tcp, _) = port_pair();
        let address = tcp.local_addr().unwrap();
        lapio::run(http.listen_http3(&[address]));
        let server = lapio::server::Server::new().listener(tcp);
        std::thread::spawn({
            let server = server.loops(2).shutdown(token.clone());
            move || http.run(server, || handle)
        });
        Program {
            address,
            http3: Client::new(address, Protocol::Http3).trusting(&certificate),
            token,
        }
    }

    fn clients(&self) -> [Client; 3] {
        let [http1, http2] =
            [Protocol::Http1, Protocol::Http2].map(|it| Client::new(self.address, it));
        [http1, http2, self.http3.clone()]
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.token.trigger(Duration::ZERO);
    }
}

/// Calls `visit` for each version, with a connection to the program, and with one to a proxy for it.
fn each_way(flags: &[&str], visit: impl Fn(Connection)) {
    let program = Program::start();
    let backend = format!("--proxy=/=h2c://{}", program.address);
    let proxy = Server::start_all(lapio().args(["serve", &backend, "--max-body=2M"]).args(flags));
    for (is_proxied, clients) in [(false, program.clients()), (true, proxy.all_clients())] {
        for client in clients {
            println!("{:?}, proxied: {is_proxied}", client.protocol);
            visit(client.connect());
        }
    }
}

#[test]
fn a_handler_is_told_the_version_and_the_client() {
    let expected =
        ["HTTP/1.1 127.0.0.1 false", "HTTP/2.0 127.0.0.1 false", "HTTP/3.0 127.0.0.1 true"];
    let program = Program::start();
    assert_eq!(program.clients().map(|client| client.get("/").text()), expected);
}

#[test]
fn an_upload_arrives_whole_with_or_without_a_length() {
    each_way(&[], |connection| {
        for bytes in [0, 1, 20_000, 1_200_000].map(pattern) {
            let length = [("content-length", &*bytes.len().to_string())];
            for headers in [&length[..], &[]] {
                let (front, back) = bytes.split_at(bytes.len() / 3);
                let reply =
                    connection.post("/read", headers).send(front).send(back).end(&[]).reply();
                reply.unwrap().assert(200, &bytes);
            }
        }
    });
}

#[test]
fn an_upload_over_the_limit_gets_413_while_it_is_being_sent() {
    each_way(&[], |connection| {
        let declared = connection.post("/read", &[("content-length", "3000000")]).head();
        let undeclared = connection.post("/read", &[]).send(vec![0; (2 << 20) + 1]).head();
        assert_eq!([declared, undeclared].map(|head| head.unwrap().status), [413; 2]);
        assert_eq!(connection.get("/").status, 200);
    });
}

#[test]
fn events_pass_one_by_one_in_both_directions_and_then_trailers() {
    each_way(&["--buffer=false", "--compress"], |connection| {
        let mut exchange = connection.post("/echo", &[("accept-encoding", "gzip")]);
        assert_eq!(exchange.send("a\n\n").head().unwrap().status, 200);
        for (echo, next) in [("a\n\n", "b\n\n"), ("b\n\n", "c\n\n"), ("c\n\n", "")] {
            assert_eq!(exchange.data().unwrap().unwrap(), echo.as_bytes());
            exchange.send(next);
        }
        assert_eq!(exchange.end(&[("x-sum", "3")]).data().unwrap(), None);
        assert_eq!(exchange.trailers, [("x-sum".into(), "3".into())]);
    });
}

#[test]
fn a_body_that_fails_never_looks_whole() {
    each_way(&[], |connection| {
        let reply = connection.ask("/broken").reply();
        assert!(reply.as_ref().map_or(true, |reply| reply.status == 502), "it looks whole");
        assert_eq!(connection.get("/").status, 200);
    });
}
