//! A download service that stays on tokio and axum, and takes only its files from lapio.
//!
//! ```sh
//! cargo run -p example-axum --bin downloads -- 127.0.0.1:8080 FOLDER
//! curl -O -C - http://127.0.0.1:8080/NAME
//! ```
//!
//! It serves every regular file below the folder, and follows symbolic links.

use axum::Router;
use axum::body::Body;
use axum::extract::{self, State};
use axum::http::header::{ACCEPT_RANGES, CONTENT_RANGE, CONTENT_TYPE, IF_RANGE, RANGE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http_range_header::{RangeUnsatisfiableError::Unsatisfiable, parse_range_header};
use lapio::compat::fs::{self, FileBody}; // in place of `tokio::fs`
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;

async fn download(
    State(root): State<PathBuf>,
    extract::Path(name): extract::Path<PathBuf>,
    headers: HeaderMap,
) -> Result<Response, StatusCode> {
    if !name.components().all(|part| matches!(part, Component::Normal(_))) {
        return Err(StatusCode::NOT_FOUND);
    }
    respond(&root.join(name), &headers).await.map_err(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => StatusCode::NOT_FOUND,
        ErrorKind::InvalidInput | ErrorKind::InvalidFilename => StatusCode::NOT_FOUND,
        ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    })
}

async fn respond(path: &Path, headers: &HeaderMap) -> io::Result<Response> {
    // Opening a FIFO would wait for its writer.
    if !fs::metadata(path).await?.is_file() {
        return Err(ErrorKind::NotFound.into());
    }
    let file = fs::File::open(path).await?;
    let len = file.metadata().await?.len();
    let common = [(ACCEPT_RANGES, "bytes"), (CONTENT_TYPE, "application/octet-stream")];
    // A server may answer any range with the whole file, and must if it cannot check `If-Range`.
    let asked = headers.get(RANGE).filter(|_| !headers.contains_key(IF_RANGE));
    let ranges = asked.and_then(|value| parse_range_header(value.to_str().ok()?).ok());
    Ok(match ranges.map(|ranges| ranges.validate(len)) {
        Some(Ok(ranges)) if ranges.len() == 1 => {
            let range = &ranges[0];
            let sent = [(CONTENT_RANGE, format!("bytes {}-{}/{len}", range.start(), range.end()))];
            let body = Body::new(FileBody::new(file, range.clone()).await?);
            (StatusCode::PARTIAL_CONTENT, common, sent, body).into_response()
        }
        Some(Err(Unsatisfiable)) => {
            let whole = [(CONTENT_RANGE, format!("bytes */{len}"))];
            (StatusCode::RANGE_NOT_SATISFIABLE, whole).into_response()
        }
        _ => (common, Body::new(FileBody::new(file, ..).await?)).into_response(),
    })
}

async fn serve(address: &str, root: &str) -> io::Result<()> {
    let named = |what| move |error| io::Error::other(format!("{what}: {error}"));
    fs::read_dir(root).await.map(drop).map_err(named(root))?;
    let listener = tokio::net::TcpListener::bind(address).await.map_err(named(address))?;
    println!("listening on {}", listener.local_addr()?);
    axum::serve(listener, Router::new().route("/{*name}", get(download)).with_state(root.into()))
        .await
}

fn main() -> io::Result<ExitCode> {
    let [address, root] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        eprintln!("usage: downloads ADDRESS FOLDER");
        return Ok(ExitCode::from(2));
    };
    if let Err(error) = tokio::runtime::Runtime::new()?.block_on(serve(address, root)) {
        eprintln!("downloads: {error}");
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}
