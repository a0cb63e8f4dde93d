//! A small application: a JSON route, an upload, server-sent events and static files.
//!
//! usage: app [FOLDER [ADDRESS]]
//!
//! ```sh
//! curl localhost:8080/sum -d '[1, 2, 3]'
//! curl localhost:8080/upload -T Cargo.lock
//! curl localhost:8080/events
//! curl localhost:8080/static/Cargo.toml
//! ```

use std::time::Duration;
use std::{env, io};

use lapio_http::{Body, Config, Method, Request, Response, StatusCode};
use serde_json::json;

async fn routes(request: &mut Request) -> Response {
    match (request.method(), request.path()) {
        (&Method::POST, "/sum") => sum(request).await.into(),
        (&Method::PUT, "/upload") => upload(request).await.into(),
        (&Method::GET, "/events") => events(),
        _ => StatusCode::NOT_FOUND.into(),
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

fn events() -> Response {
    let (mut sender, body) = Body::channel();
    lapio::spawn(async move {
        let mut tick = 0;
        // Sending fails once the client has left.
        while sender.send(format!("data: tick {tick}\n\n")).await.is_ok() {
            lapio::time::sleep(Duration::from_secs(1)).await;
            tick += 1;
        }
    });
    Response::ok("text/event-stream", body).with_header("Cache-Control", "no-store")
}

fn reply(value: serde_json::Value) -> Response {
    Response::ok("application/json", value.to_string())
}

fn main() -> io::Result<()> {
    let mut config = Config::default();
    config.path("/static")?.root(env::args().nth(1).unwrap_or(".".into()));
    config.listen.extend(env::args().nth(2));
    lapio_http::run_with(config, || routes)
}
