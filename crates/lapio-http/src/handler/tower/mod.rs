//! tower's services as handlers, and handlers as tower's services. It needs the feature `tower`.
//!
//! ```no_run
//! use axum::{Router, routing::get};
//! use lapio::server::Server;
//! use lapio_http::tower::{from_service, into_service};
//! use lapio_http::{Config, FileServer, HttpConfig, HttpServer};
//!
//! // lapio's files behind an axum router, which can be served by tokio...
//! let files = lapio::run(FileServer::open(Config::new("public")))?;
//! let router: Router = Router::new()
//!     .route("/api/ping", get(async || "pong"))
//!     .fallback_service(into_service(move || files.handler())?);
//!
//! // ...or by lapio.
//! let http = lapio::run(HttpServer::open(HttpConfig::default()))?;
//! http.run(Server::new().listen("127.0.0.1:8080")?, || from_service(router.clone()))?;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! Bodies stream both ways, with back-pressure, and trailers and a request's extensions pass. The
//! feature `axum` adds what its `WebSocketUpgrade` and `ConnectInfo` need.

mod body;
mod service;
#[cfg(feature = "axum")]
mod upgrade;

use std::error::Error;
use std::future::poll_fn;
use std::io;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tower_service::Service;

pub use self::body::SendBody;
pub use self::service::{HandlerService, into_service};
use super::Handler;
use crate::message::{Headers, Request, Response};

type BoxError = Box<dyn Error + Send + Sync>;

/// A handler that calls `service`, such as an axum `Router` or a tonic service.
///
/// Each request has the client's [`SocketAddr`](std::net::SocketAddr) among its extensions. An error
/// of the service is logged, and gives a 500. A service that uses tokio's timers or sockets needs loops
/// that have entered a tokio runtime (`enter_tokio` on [`lapio::runtime::Builder`]).
pub fn from_service<S, B>(service: S) -> impl Handler
where
    S: Service<http::Request<SendBody>, Response = http::Response<B>> + Clone + 'static,
    S::Error: Into<BoxError>,
    B: http_body::Body<Error: Into<BoxError>> + 'static,
{
    async move |request: &mut Request| {
        let Ok(uri) = request.target().parse() else { return Ok(StatusCode::BAD_REQUEST.into()) };
        let mut outer = http::Request::new(SendBody::new(std::mem::take(&mut request.body)));
        (*outer.method_mut(), *outer.uri_mut()) = (request.method.clone(), uri);
        (*outer.version_mut(), *outer.headers_mut()) = (request.version, to_map(&request.headers));
        *outer.extensions_mut() = request.extensions.clone();
        outer.extensions_mut().insert(request.peer);
        #[cfg(feature = "axum")]
        let pipe = prepare_for_axum(&mut outer, request).await?;

        let mut service = service.clone();
        poll_fn(|cx| service.poll_ready(cx)).await.map_err(io::Error::other)?;
        let (head, body) = service.call(outer).await.map_err(io::Error::other)?.into_parts();
        let response = Response::new(head.status).with_body(body::local(body));
        #[cfg(feature = "axum")]
        let response = Response { on_upgrade: pipe.map(upgrade::Pipe::into_take_over), ..response };
        io::Result::Ok(Response { headers: from_map(&head.headers), ..response })
    }
}

/// Adds the extensions that axum's own server does.
#[cfg(feature = "axum")]
async fn prepare_for_axum(
    outer: &mut http::Request<SendBody>,
    request: &Request,
) -> io::Result<Option<upgrade::Pipe>> {
    outer.extensions_mut().insert(axum::extract::ConnectInfo(request.peer));
    if request.headers.get("upgrade").is_none() || request.version == http::Version::HTTP_10 {
        return Ok(None);
    }
    let (on_upgrade, pipe) = Box::pin(upgrade::prepare()).await?;
    outer.extensions_mut().insert(on_upgrade);
    // A WebSocket over HTTP/2 already has the method and the headers of this version.
    *outer.version_mut() = http::Version::HTTP_11;
    Ok(Some(pipe))
}

fn to_map(headers: &Headers) -> HeaderMap {
    // Both types allow the same bytes, so nothing is left out.
    let convert =
        |(name, value)| HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(value).ok());
    headers.fields().filter_map(convert).collect()
}

fn from_map(map: &HeaderMap) -> Headers {
    let mut headers = Headers::new();
    map.iter().for_each(|(name, value)| headers.append(name.as_str(), value));
    headers
}
