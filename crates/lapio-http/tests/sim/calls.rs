//! The client, alone and through the proxy, in both versions of HTTP.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use lapio::net::{TcpListener, TcpStream};
use lapio::server::Server;
use lapio::sim::{self, Faults, Host, Simulator};
use lapio::time::{sleep, timeout};
use lapio_http::{Body, Client, ClientConfig, Config, FileServer, Handler, Headers, HttpServer};
use lapio_http::{Method, Request, Response, StatusCode};

use crate::pause;

pub const SECOND: Duration = Duration::from_secs(1);
const SCHEMES: [&str; 2] = ["http", "h2c"];

pub async fn start(name: &str, handler: impl Handler + Send) -> Host {
    let host = Host::new(name);
    host.spawn(async move || {
        let server = Server::new().listen("0.0.0.0:80").unwrap();
        HttpServer::open(Config::default()).await.unwrap().serve(server, handler).await
    });
    sleep(SECOND).await;
    host
}

pub async fn start_proxy(backends: &[&str], change: impl FnOnce(&mut Config)) {
    let mut config = Config::default();
    config.proxy = backends.iter().map(|url| url.parse().unwrap()).collect();
    change(&mut config);
    Host::new("proxy").spawn(async move || {
        let server = Server::new().listen("0.0.0.0:80").unwrap();
        FileServer::open(config).await.unwrap().serve(server).await
    });
    sleep(SECOND).await;
}

pub async fn text(response: io::Result<Response>) -> String {
    String::from_utf8(response.unwrap().body().read_all().await.unwrap().to_vec()).unwrap()
}

fn trailer(value: &str) -> Headers {
    let mut trailers = Headers::new();
    trailers.append("Sum", value);
    trailers
}

async fn echo(request: &mut Request) -> Response {
    Response::ok("a/b", std::mem::take(request.body()))
}

/// Says what it was asked, or redirects as its query says: `?302=URL`.
async fn describe(request: &mut Request) -> Response {
    let body = request.body().read_all().await.unwrap();
    if let Some((status, location)) = request.query().and_then(|query| query.split_once('=')) {
        return Response::new(status.parse().unwrap()).with_header("Location", location);
    }
    let names = ["host", "authorization", "cookie", "x-key", "accept", "content-type"];
    let values =
        names.map(|name| request.headers().get(name).unwrap_or(b"-").escape_ascii().to_string());
    format!(
        "{} {} {} {}",
        request.method(),
        request.target(),
        values.join(" "),
        body.escape_ascii()
    )
    .into()
}

async fn accept(listener: &TcpListener) -> TcpStream {
    let (stream, _) = listener.accept().await.unwrap();
    stream.recv_until("\r\n\r\n", 4096).await.unwrap();
    stream
}

/// One request of a random kind. An error is allowed, and a wrong byte is not.
async fn exchange(client: &Client, origin: &str) -> io::Result<()> {
    let (id, len) = (sim::random(0..1 << 60), [0, 5, 20_000, 300_000][sim::random(0..4) as usize]);
    let content: Vec<u8> = (0..len).map(|at| ((at + id) % 251) as u8).collect();
    let (is_streamed, whole) = (sim::random(0..2) == 0, content.clone());
    let body = if is_streamed {
        let (mut sender, body) = Body::channel();
        lapio::spawn(async move {
            for part in whole.chunks(70_000) {
                pause(3).await;
                sender.send(part.to_vec()).await?;
            }
            sender.finish_with(trailer(&id.to_string()));
            io::Result::Ok(())
        });
        body
    } else {
        whole.into()
    };
    let method = [Method::POST, Method::PUT][sim::random(0..2) as usize].clone();
    let mut response =
        client.send(Request::new(method, &format!("{origin}/{id}")).with_body(body)).await?;
    if response.status() != StatusCode::OK {
        return Err(io::Error::other(response.status().to_string()));
    }
    assert!(response.body().read_all().await? == content[..], "{id} is wrong");
    let sum = response.body().trailers().and_then(|trailers| trailers.get("sum"));
    assert_eq!(sum, is_streamed.then(|| id.to_string()).as_deref().map(str::as_bytes));
    Ok(())
}

/// Many requests at once, straight or through the proxy. Gives those that failed.
async fn crowd(faults: Faults) -> Vec<io::Error> {
    let seen = Arc::new(Mutex::new(HashSet::new()));
    start("app", async move |request: &mut Request| {
        let is_new = seen.lock().unwrap().insert(request.target().to_owned());
        assert!(is_new || request.method() != Method::POST, "a POST was sent twice");
        echo(request).await
    })
    .await;
    let scheme = || SCHEMES[sim::random(0..2) as usize];
    start_proxy(&[&format!("{}://app", scheme())], |_| {}).await;
    sim::set_faults(faults);
    let origin = format!("{}://{}", scheme(), ["app", "proxy"][sim::random(0..2) as usize]);
    let client = Client::new();
    let calls = (0..8).map(async |_| {
        pause(20).await;
        timeout(3600 * SECOND, exchange(&client, &origin)).await.expect("it is stuck").err()
    });
    join_all(calls).await.into_iter().flatten().collect()
}

#[test]
fn bodies_and_trailers_pass_both_ways_at_once() {
    Simulator::new().check(0..24, async || {
        let failures = crowd(Faults::NONE).await;
        assert!(failures.is_empty(), "{failures:?}");
    });
}

#[test]
fn no_body_is_wrong_and_no_post_is_repeated_through_faults() {
    Simulator::new().must_reach("a call fails").check(0..60, async || {
        lapio::testing::sometimes("a call fails", !crowd(Faults::COMMON).await.is_empty());
    });
}

#[test]
fn a_request_goes_on_unawaited_and_is_cancelled_when_dropped() {
    Simulator::new().check(0..3, async || {
        let listener = TcpListener::bind("0.0.0.0:80").unwrap();
        let call = Client::new().get("http://main/");
        let server = accept(&listener).await;
        drop(call);
        assert!(timeout(SECOND, server.recv()).await.unwrap().is_err());
    });
}

#[test]
fn requests_share_their_connections() {
    Simulator::new().check(0..3, async || {
        start("app", async |request: &mut Request| request.peer().to_string()).await;
        for (origin, connections) in [("http://app", 20), ("h2c://app", 1)] {
            let (client, mut peers) = (Client::new(), HashSet::new());
            for _ in 0..3 {
                for call in (0..20).map(|_| client.get(origin)).collect::<Vec<_>>() {
                    peers.insert(text(call.await).await);
                }
                sleep(10 * SECOND).await;
            }
            assert_eq!(peers.len(), connections);
        }
    });
}

#[test]
fn more_requests_than_a_connection_carries_all_succeed() {
    Simulator::new().check(0..2, async || {
        start("app", async |_: &mut Request| {
            sleep(SECOND).await;
            "ok"
        })
        .await;
        let client = Client::new();
        for call in (0..350).map(|_| client.post("h2c://app", "a/b", "c")).collect::<Vec<_>>() {
            assert_eq!(text(call.await).await, "ok");
        }
    });
}

#[test]
fn a_response_that_nobody_reads_holds_up_no_other() {
    Simulator::new().check(0..1, async || {
        start("app", async |_: &mut Request| Response::ok("a/b", vec![1; 5 << 20])).await;
        let client = Client::new();
        let _unread = client.get("h2c://app").await.unwrap();
        assert_eq!(text(client.get("h2c://app").await).await.len(), 5 << 20);
    });
}

#[test]
fn a_post_that_crosses_a_goaway_is_sent_again_with_its_streamed_body() {
    Simulator::new().check(0..3, async || {
        let listener = TcpListener::bind("0.0.0.0:80").unwrap();
        let body = Body::stream(futures_util::stream::iter(["a", "b"].map(Ok)));
        let call = Client::new().post("h2c://main", "a/b", body);
        let first = accept(&listener).await;
        drop(first.send(&b"\0\0\0\x04\0\0\0\0\0"[..]));
        sleep(SECOND).await;
        drop(listener);
        let server = Server::new().listen("0.0.0.0:80").unwrap();
        lapio::spawn(async {
            HttpServer::open(Config::default()).await?.serve(server, echo).await
        });
        drop(first.send(&b"\0\0\x08\x07\0\0\0\0\0\0\0\0\0\0\0\0\0"[..]));
        assert_eq!(text(call.await).await, "ab");
    });
}

#[test]
fn a_server_that_requires_http1_is_asked_again_in_that() {
    Simulator::new().check(0..3, async || {
        let listener = TcpListener::bind("0.0.0.0:80").unwrap();
        let call = Client::new().post("h2c://main", "a/b", "c");
        let first = accept(&listener).await;
        drop(first.send(&b"\0\0\0\x04\0\0\0\0\0"[..]));
        sleep(SECOND).await;
        drop(first.send(&b"\0\0\x04\x03\0\0\0\0\x01\0\0\0\x0d"[..]));
        drop(accept(&listener).await.send("HTTP/1.1 204 OK\r\n\r\n"));
        assert_eq!(call.await.unwrap().status(), 204);
    });
}

#[test]
fn an_upload_that_keeps_moving_may_take_longer_than_the_timeout() {
    Simulator::new().check(0..1, async || {
        let app = start("app", async |request: &mut Request| {
            request.body().read_all().await.map(|body| body.len().to_string())
        });
        Host::current().set_link(app.await, SECOND / 100, 10_000);
        for scheme in SCHEMES {
            let call = Client::new().post(&format!("{scheme}://app"), "a/b", vec![0; 2_000_000]);
            assert_eq!(text(call.await).await, "2000000");
        }
    });
}

#[test]
fn a_request_that_was_never_answered_is_repeated_only_if_that_is_safe() {
    for (method, is_repeated) in [(Method::PUT, true), (Method::POST, false)] {
        Simulator::new().check(0..3, async || {
            let (listener, client) = (TcpListener::bind("0.0.0.0:80").unwrap(), Client::new());
            let (first, kept) = (client.get("http://main"), accept(&listener).await);
            drop(kept.send("HTTP/1.1 204 OK\r\n\r\n"));
            first.await.unwrap();
            let call = client.send(Request::new(method.clone(), "http://main"));
            kept.recv().await.unwrap();
            drop(kept);
            lapio::spawn(
                async move { accept(&listener).await.send("HTTP/1.1 204 OK\r\n\r\n").await },
            );
            assert_eq!(call.await.is_ok(), is_repeated);
        });
    }
}

#[test]
fn silence_and_a_body_that_is_cut_short_are_errors_that_name_the_server() {
    Simulator::new().check(0..3, async || {
        start("app", async |request: &mut Request| {
            let (mut sender, body) = Body::channel();
            let stall = sleep(if request.path() == "/cut" { SECOND } else { 3600 * SECOND });
            if request.path() == "/silent" {
                stall.await;
                return Response::new(StatusCode::OK);
            }
            lapio::spawn(async move { (sender.send("a").await, stall.await) });
            Response::ok("a/b", body)
        })
        .await;
        for scheme in SCHEMES {
            for (path, is_late) in [("silent", true), ("stalled", true), ("cut", false)] {
                let call = Client::new().get(&format!("{scheme}://app/{path}"));
                let error = async { call.await?.body().read_all().await }.await.unwrap_err();
                assert_eq!(error.kind() == ErrorKind::TimedOut, is_late, "{error}");
                assert!(error.to_string().starts_with(&format!("{scheme}://app")), "{error}");
            }
        }
    });
}

#[test]
fn a_redirect_carries_no_credentials_to_another_origin() {
    Simulator::new().check(0..1, async || {
        start("app", describe).await;
        start("other", describe).await;
        for (query, expected) in [
            ("307=/a", "POST /a app secret secret secret secret a/b c"),
            ("302=http://APP:80/a", "GET /a app secret secret secret secret - "),
            ("308=//other/a", "POST /a other - - - secret a/b c"),
            ("303=//other/?302=//app/a", "GET /a app - - - secret - "),
        ] {
            let mut request = Request::new(Method::POST, &format!("http://app/?{query}"));
            for name in ["Authorization", "Cookie", "X-Key", "Accept"] {
                request.headers_mut().append(name, "secret");
            }
            let call =
                Client::new().send(request.with_header("Content-Type", "a/b").with_body("c"));
            assert_eq!(text(call.await).await, expected);
        }
    });
}

#[test]
fn a_redirect_that_cannot_or_must_not_be_followed_is_not() {
    Simulator::new().check(0..1, async || {
        start("app", describe).await;
        let chain = |len| format!("http://app/{}", "?302=/".repeat(len));
        assert!(Client::new().get(&chain(10)).await.is_ok());
        for (url, cause) in [(&*chain(11), "over 10 times"), ("http://app?302=file:///a", "no URL")]
        {
            let error = Client::new().get(url).await.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
        let streamed = Body::stream(futures_util::stream::iter([Ok("a")]));
        assert_eq!(
            Client::new().post("http://app?307=/", "a/b", streamed).await.unwrap().status(),
            307
        );
        let mut config = ClientConfig::default();
        config.redirects = 0;
        assert_eq!(Client::with_config(config).get(&chain(1)).await.unwrap().status(), 302);
    });
}

#[test]
fn a_request_that_cannot_be_sent_says_why() {
    Simulator::new().check(0..1, async || {
        let get = |url| Request::new(Method::GET, url);
        for (request, cause) in [
            (get("app/a"), "must start with http://"),
            (get("ftp://app"), "write http://HOST"),
            (get("http://a\r\nB: c/"), "cannot start a URL"),
            (get("http://me:secret@app"), "set Authorization"),
            (get("http://app").with_header("A", "b\r\nC: d"), "cannot carry"),
            (get("http://main/?secret"), "http://main: cannot connect"),
        ] {
            let error = Client::new().send(request).await.unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("secret"), "{error}");
        }
    });
}

#[cfg(feature = "compress")]
#[test]
fn a_compressed_body_is_whole_and_within_its_limit_or_an_error() {
    use std::io::Read;

    let plain: Vec<u8> = (0..300_000_u32).map(|at| (at.wrapping_mul(at) / 7 % 23) as u8).collect();
    let encoders: [(&str, Box<dyn Read>); 3] = [
        ("gzip", Box::new(flate2::read::GzEncoder::new(&plain[..], Default::default()))),
        ("br", Box::new(brotli::CompressorReader::new(&plain[..], 4096, 2, 18))),
        ("zstd", Box::new(zstd::stream::read::Encoder::new(&plain[..], 1).unwrap())),
    ];
    for (encoding, mut encoder) in encoders {
        let mut packed = Vec::new();
        encoder.read_to_end(&mut packed).unwrap();
        Simulator::new().check(0..2, async || {
            let listener = TcpListener::bind("0.0.0.0:80").unwrap();
            for (cut, limit, is_whole) in
                [(0, 300_000, true), (1, 300_000, false), (0, 299_999, false)]
            {
                let mut config = ClientConfig::default();
                config.decompressed_bytes = limit;
                let call = Client::with_config(config).get("http://main");
                let (server, sent) =
                    (accept(&listener).await, packed[..packed.len() - cut].to_vec());
                lapio::spawn(async move {
                    drop(
                        server.send(format!(
                            "HTTP/1.0 200 OK\r\nContent-Encoding: {encoding}\r\n\r\n"
                        )),
                    );
                    for part in sent.chunks(sim::random(1..sent.len() as u64 / 9) as usize) {
                        drop(server.send(part.to_vec()));
                        pause(5).await;
                    }
                });
                let mut response = call.await.unwrap();
                assert_eq!(response.headers().get("content-encoding"), None);
                let body = response.body().read_all().await;
                assert_eq!(
                    body.is_ok(),
                    is_whole,
                    "{encoding} {cut} {limit}: {:?}",
                    body.as_ref().err()
                );
                assert!(body.is_err() || body.is_ok_and(|body| body == plain[..]));
            }
        });
    }
}
