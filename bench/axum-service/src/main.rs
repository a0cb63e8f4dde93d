//! Answers every request with what Redis has under the key `page`, or with a file, on one thread.
//!
//! ```text
//! axum-service tokio|hosted|lapio redis://HOST:PORT|FILE ADDRESS
//! ```
//!
//! `hosted` is axum's own server within `host_tokio`, and `lapio` is lapio's server.

use axum::Router;
use axum::body::Bytes;
use lapio::compat::on_this_thread;
use lapio::server::Server;
use lapio_http::{Config, HttpServer};
use redis::AsyncCommands;
use std::error::Error;
use std::path::Path;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

async fn router(source: &str, is_lapio: bool) -> Result<Router> {
    if source.starts_with("redis://") {
        let redis = redis::Client::open(source)?.get_multiplexed_async_connection().await?;
        let get = async move || redis.clone().get::<_, Vec<u8>>("page").await.unwrap();
        return Ok(Router::new().fallback(get));
    }
    let path = Path::new(source.to_owned().leak());
    let on_lapio =
        move || on_this_thread(async move { Bytes::from(lapio::fs::read(path).await.unwrap()) });
    Ok(match is_lapio {
        true => Router::new().fallback(on_lapio),
        false => Router::new().fallback(async move || tokio::fs::read(path).await.unwrap()),
    })
}

async fn by_axum(source: &str, address: &str, is_lapio: bool) -> Result<()> {
    let router = router(source, is_lapio).await?;
    Ok(axum::serve(tokio::net::TcpListener::bind(address).await?, router).await?)
}

async fn by_lapio(source: &str, address: &str) -> Result<()> {
    let handler = lapio_http::tower::from_service(router(source, true).await?);
    let http = HttpServer::open(Config::default()).await?;
    Ok(http.serve(Server::new().listen(address)?, handler).await?)
}

fn main() -> Result<()> {
    let [runtime, source, address] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: axum-service tokio|hosted|lapio redis://HOST:PORT|FILE ADDRESS".into());
    };
    if runtime == "tokio" {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        return tokio.block_on(by_axum(source, address, false));
    }
    lapio::runtime::Builder::new().host_tokio().init()?;
    match runtime.as_str() {
        "hosted" => lapio::run(by_axum(source, address, true)),
        _ => lapio::run(by_lapio(source, address)),
    }
}
