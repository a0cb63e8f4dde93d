//! hyper's hello-world, which is the same code on both runtimes.
use std::convert::Infallible;

use hyper::rt::{Read, Timer, Write};
use hyper::server::conn::http1;
use hyper::service::service_fn;

/// The answer to any request.
pub async fn hello<Request>(_: Request) -> Result<hyper::Response<String>, Infallible> {
    Ok(hyper::Response::new(String::from("Hello, World!")))
}

/// Serves one connection. With a timer, hyper limits the wait for each request's head.
pub async fn serve(io: impl Read + Write + Unpin, timer: impl Timer + Send + Sync + 'static) {
    // An error is the client leaving.
    let _ = http1::Builder::new().timer(timer).serve_connection(io, service_fn(hello)).await;
}

/// Where to listen: the last argument.
pub fn address() -> String {
    std::env::args().skip(1).next_back().expect("give the address to listen on")
}
