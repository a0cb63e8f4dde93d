//! A small application: JSON routes by `matchit`, an upload, server-sent events and static files.
//!
//! usage: app [FOLDER [ADDRESS]]
//!
//! ```sh
//! curl localhost:8080/sum -d '[1, 2, 3]'
//! curl localhost:8080/upload -T Cargo.lock
//! curl localhost:8080/greet/you
//! curl localhost:8080/events
//! curl localhost:8080/static/Cargo.toml
//! ```

use std::time::Duration;
use std::{env, io};

use futures_util::{StreamExt, stream};
use lapio_http::{Body, Config, Handler, Method, Request, Response, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::json;

enum Route {
    Sum,
    Upload,
    Events,
    Greet,
}

fn routes() -> impl Handler {
    let mut router = matchit::Router::new();
    for (path, method, route) in [
        ("/sum", Method::POST, Route::Sum),
        ("/upload", Method::PUT, Route::Upload),
        ("/events", Method::GET, Route::Events),
        ("/greet/{name}", Method::GET, Route::Greet),
    ] {
        router.insert(path, (method, route)).expect("the routes do not overlap");
    }
    async move |request: &mut Request| {
        let Ok(found) = router.at(request.path()) else { return StatusCode::NOT_FOUND.into() };
        match found.value {
            (method, _) if method != request.method() => {
                Response::from(StatusCode::METHOD_NOT_ALLOWED).with_header("Allow", method.as_str())
            }
            (_, Route::Sum) => sum(request).await.into(),
            (_, Route::Upload) => upload(request).await.into(),
            (_, Route::Events) => events(request),
            (_, Route::Greet) => {
                let name = percent_decode_str(found.params.get("name").unwrap_or_default());
                reply(json!({ "hello": name.decode_utf8_lossy() }))
            }
        }
    }
}

async fn sum(request: &mut Request) -> io::Result<Response> {
    Ok(match serde_json::from_slice::<Vec<f64>>(&request.body().read_all().await?) {
        Ok(numbers) => reply(json!({ "sum": numbers.iter().sum::<f64>() })),
        Err(error) => {
            reply(json!({ "error": error.to_string() })).with_status(StatusCode::BAD_REQUEST)
        }
    })
}

/// Takes the same memory whatever the size: the client is held back until each chunk has been used.
async fn upload(request: &mut Request) -> io::Result<Response> {
    request.set_body_limit(8 << 30);
    let (mut bytes, mut hash) = (0, xxhash_rust::xxh3::Xxh3::new());
    while let Some(chunk) = request.body().next().await? {
        bytes += chunk.len() as u64;
        hash.update(&chunk);
    }
    Ok(reply(json!({ "bytes": bytes, "xxh3": format!("{:016x}", hash.digest()) })))
}

/// The stream is dropped when the client leaves, and ends when the server stops.
fn events(request: &Request) -> Response {
    let ticks = stream::iter(0..).then(async |tick| {
        lapio::time::sleep(Duration::from_secs(u64::from(tick > 0))).await;
        Ok(format!("data: tick {tick}\n\n"))
    });
    let body = Body::stream(ticks.take_until(request.stopping()));
    Response::ok("text/event-stream", body).with_header("Cache-Control", "no-store")
}

fn reply(value: serde_json::Value) -> Response {
    Response::ok("application/json", value.to_string())
}

fn main() -> io::Result<()> {
    let mut config = Config::default();
    config.path("/static")?.root(env::args().nth(1).unwrap_or(".".into()));
    config.listen.extend(env::args().nth(2));
    lapio_http::run_with(config, routes)
}
