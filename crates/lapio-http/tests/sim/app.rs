//! A handler with a route for each thing that handlers can do, and a server for it.

use std::cell::Cell;
use std::future::pending;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use lapio::fs::File;
use lapio::server::Server;
use lapio::time::sleep;
use lapio_http::{Body, Headers, HttpConfig, HttpServer, Limits, Request, Response, StatusCode};

use crate::site;

pub const ADDRESS: &str = "127.0.0.1:80";

/// The server runs on the scenario's own host, so that a test can look at what its handlers do.
pub struct App {
    pub http: HttpServer,
    pub served: lapio::task::JoinHandle<io::Result<()>>,
    state: Rc<State>,
}

#[derive(Default)]
struct State {
    /// Each handler and each stream that waits for ever holds a clone.
    waiting: Rc<()>,
    produced: Cell<usize>,
}

impl App {
    pub async fn start(adjust: impl FnOnce(&mut Limits)) -> App {
        let mut config = HttpConfig::default();
        adjust(&mut config.limits);
        App::start_at(ADDRESS, config).await
    }

    pub async fn start_at(address: &str, config: HttpConfig) -> App {
        let (http, state) = (HttpServer::open(config).await.unwrap(), Rc::<State>::default());
        let (listener, server, shared) =
            (Server::new().listen(address), http.clone(), state.clone());
        let handler = async move |request: &mut Request| route(&shared, request).await;
        let served = lapio::spawn(async move { server.serve(listener?, handler).await });
        App { http, served, state }
    }

    pub fn waiting(&self) -> usize {
        Rc::strong_count(&self.state.waiting) - 1
    }

    /// The bytes that `/endless` and `/counted` have made.
    pub fn produced(&self) -> usize {
        self.state.produced.get()
    }
}

/// What `/bytes`, `/chunks` and `/file` give for `?LEN`.
pub fn content(len: usize) -> &'static [u8] {
    &site::content(2, 0)[..len]
}

async fn route(state: &Rc<State>, request: &mut Request) -> io::Result<Response> {
    let len = request.query().map_or(0, |len| len.parse().unwrap());
    let chunks = || stream::iter(content(len).chunks(7001)).map(Ok);
    let body = match request.path() {
        "/bytes" => content(len).into(),
        "/counted" => {
            state.produced.update(|produced| produced + len);
            content(len).into()
        }
        "/chunks" => Body::stream(chunks()),
        "/file" => Body::file(File::open(format!("{}/2", site::ROOT)).await?, 0..len as u64),
        "/short" => Body::stream(chunks()).with_len(len as u64 + 1),
        "/failing" => Body::stream(chunks().chain(stream::once(after_a_second(false)))),
        "/panicking" => Body::stream(chunks().chain(stream::once(after_a_second(true)))),
        "/echo" => std::mem::take(request.body()),
        "/read" => request.body().read_all().await?.into(),
        "/read-later" => {
            sleep(Duration::from_secs(len as u64)).await;
            request.body().read_all().await?.len().to_string().into()
        }
        "/length" => format!("{:?}", request.body().remaining()).into(),
        "/read-more" => {
            request.set_body_limit(len as u64);
            request.body().read_all().await?.into()
        }
        "/visits" => {
            let visits = request.connection_state::<(Cell<u8>, Cell<Rc<()>>)>();
            visits.0.update(|visits| visits + 1);
            visits.1.set(state.waiting.clone());
            visits.0.get().to_string().into()
        }
        "/signed" => {
            let mut trailers = Headers::new();
            trailers.append("X-Sum", "1");
            trailers.append("Content-Length", "1");
            Body::from(content(len)).with_trailers(trailers)
        }
        "/hinted" => {
            let hint = |link| {
                let mut headers = Headers::new();
                headers.append("Link", link);
                headers.append("Content-Length", "1");
                request.send_early_hints(headers);
            };
            hint("</first>");
            if len > 0 {
                sleep(Duration::from_secs(len as u64)).await;
            }
            hint("</last>");
            "page".into()
        }
        "/events" => {
            let (mut sender, body) = Body::channel();
            let stopping = request.stopping();
            lapio::spawn(async move {
                stopping.await;
                sender.send("bye").await.unwrap();
                sender.closed().await;
            });
            return Ok(Response::ok("text/event-stream", body));
        }
        "/slow" => after(Duration::from_secs(len as u64), "late").await.into(),
        "/panic" => panic!("on purpose"),
        "/panic-later" => after_a_second(true).await?.into(),
        "/hang" => {
            let _waiting = state.waiting.clone();
            pending().await
        }
        "/quiet" => {
            let ((mut sender, body), waiting) = (Body::channel(), state.waiting.clone());
            lapio::spawn(async move {
                let _waiting = (waiting, sender.send("first").await);
                sender.closed().await;
            });
            body
        }
        "/endless" => {
            let state = state.clone();
            Body::stream(stream::repeat_with(move || {
                state.produced.update(|produced| produced + 10_000);
                Ok(content(10_000))
            }))
        }
        "/reflect" => return Ok(Response::from("").with_header("X", "a\r\nSet-Cookie: b")),
        "/framing" => {
            let response = Response::ok("text/plain", Body::stream(chunks()));
            let response = response.with_header("Content-Length", len.to_string());
            return Ok(response.with_header("Transfer-Encoding", "gzip").with_header("Date", "x"));
        }
        "/upgrade" => {
            return Ok(Response::upgrade("shout", async |stream| {
                while let Ok(line) = stream.recv_until("\n", 100).await {
                    drop(stream.send(line.to_ascii_uppercase()));
                }
            }));
        }
        _ => return Ok(StatusCode::NOT_FOUND.into()),
    };
    Ok(Response::ok("application/octet-stream", body))
}

async fn after<T>(delay: Duration, value: T) -> T {
    sleep(delay).await;
    value
}

async fn after_a_second(panics: bool) -> io::Result<&'static [u8]> {
    assert!(after(Duration::from_secs(1), !panics).await, "on purpose");
    Err(io::Error::other("on purpose"))
}
