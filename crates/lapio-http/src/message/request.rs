//! A request, whichever protocol carried it.

use std::cell::OnceCell;
use std::future::pending;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;

use http::{Extensions, Method, Version};
use lapio::server::Shutdown;

use super::syntax::is_target;
use super::{Body, ClientCertificates, ConnectionState, Headers, Hints, Routing, Share};
use crate::counters::SiteCounters;
use crate::error::invalid;
use crate::limits;

/// A request. Its head has been read and checked, and its body is read as the handler asks for it.
#[derive(Debug)]
pub struct Request {
    pub(crate) method: Method,
    pub(crate) target: String,
    /// What the client sent, if a handler has changed the target since.
    pub(crate) sent_target: Option<Box<str>>,
    pub(crate) version: Version,
    pub(crate) headers: Headers,
    pub(crate) body: Body,
    pub(crate) peer: SocketAddr,
    pub(crate) is_encrypted: bool,
    /// Who logged in, for the access log.
    pub(crate) user: Option<Rc<str>>,
    /// The trusted proxy that passed it on, if one did.
    pub(crate) relay: Option<IpAddr>,
    /// Why no backend answered it, for the access log.
    pub(crate) failure: Option<Rc<str>>,
    pub(crate) is_answered_by_backend: bool,
    /// The site that took it, on a server that has sites.
    pub(crate) site: Option<Rc<SiteCounters>>,
    pub(crate) routing: Routing,
    pub(crate) extensions: Extensions,
    /// A place that a stream holds until the response has been sent.
    pub(crate) share: Option<Box<Share>>,
    /// An HTTP/1 connection has none until a handler asks for it.
    pub(crate) connection: OnceCell<ConnectionState>,
    pub(crate) shutdown: Option<Shutdown>,
    pub(crate) hints: Option<Rc<Hints>>,
}

impl Request {
    /// A request with no headers and no body, with which to call a handler in a test. For a
    /// [`Client`](crate::Client), the target is a URL.
    pub fn new(method: Method, target: &str) -> Self {
        Request {
            method,
            target: target.into(),
            sent_target: None,
            version: Version::HTTP_11,
            headers: Headers::new(),
            body: Body::empty(),
            peer: (Ipv4Addr::UNSPECIFIED, 0).into(),
            is_encrypted: false,
            user: None,
            relay: None,
            failure: None,
            is_answered_by_backend: false,
            site: None,
            routing: Routing::default(),
            extensions: Extensions::new(),
            share: None,
            connection: OnceCell::new(),
            shutdown: None,
            hints: None,
        }
    }

    /// Adds a header, beside any others of that name.
    pub fn with_header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers.append(name, value);
        self
    }

    /// Sets the body.
    pub fn with_body(mut self, body: impl Into<Body>) -> Self {
        self.body = body.into();
        self
    }

    /// The method. A handler may answer `HEAD` as it does `GET`: the body is left out for it.
    #[inline]
    pub fn method(&self) -> &Method {
        &self.method
    }

    /// The path and the query as the client sent them, still percent-encoded.
    #[inline]
    pub fn target(&self) -> &str {
        &self.target
    }

    /// Replaces the path and the query, for a handler that calls another. The access log keeps the
    /// client's. It fails unless `target` starts with `/`, and has no space or control character.
    pub fn set_target(&mut self, target: impl Into<String>) -> io::Result<()> {
        let target = target.into();
        if !(target.starts_with('/') && is_target(target.as_bytes())) {
            return Err(invalid(format_args!(
                "{target:?} cannot be a target: start it with `/`, and percent-encode spaces and control characters"
            )));
        }
        let replaced = std::mem::replace(&mut self.target, target);
        self.sent_target.get_or_insert_with(|| replaced.into());
        Ok(())
    }

    /// The target up to its query, still percent-encoded.
    #[inline]
    pub fn path(&self) -> &str {
        let query = self.target.bytes().position(|byte| byte == b'?');
        &self.target[..query.unwrap_or(self.target.len())]
    }

    /// What follows the `?`, still percent-encoded.
    pub fn query(&self) -> Option<&str> {
        self.query_with_mark().strip_prefix('?')
    }

    /// The version of HTTP.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The headers. In HTTP/2 and 3, `:authority` is among them as `host`, and cookies are joined.
    #[inline]
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    /// The headers, for a handler that changes them before it calls another.
    pub fn headers_mut(&mut self) -> &mut Headers {
        &mut self.headers
    }

    /// The body. A client that sent `Expect: 100-continue` is told to go on when it is first read.
    /// [`std::mem::take`] moves it to another task, or into the response.
    pub fn body(&mut self) -> &mut Body {
        &mut self.body
    }

    /// Replaces [`Limits::body_bytes`](crate::Limits::body_bytes) for this request. Call it before
    /// reading the body.
    pub fn set_body_limit(&mut self, bytes: u64) {
        self.body.set_limit(bytes);
    }

    /// The client's address.
    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// Whether the request came over TLS.
    pub fn is_encrypted(&self) -> bool {
        self.is_encrypted
    }

    /// A copy of the chain that the client presented and the server verified, in DER, its own
    /// certificate first. It is empty unless the server asks for one.
    pub fn client_certificates(&self) -> Vec<Vec<u8>> {
        self.existing_connection_state::<ClientCertificates>()
            .map_or_else(Vec::new, |it| it.0.clone())
    }

    /// Sends `103 Early Hints` with these headers, usually `Link`, while the handler goes on.
    ///
    /// Many HTTP/1.1 libraries take a 103 for the response. So there it goes only to a request with
    /// `Sec-Fetch-Mode`, which browsers send. Up to 32 are sent, and none with a header that is not valid.
    pub fn send_early_hints(&self, headers: Headers) {
        let is_understood = self.version >= Version::HTTP_2
            || (self.version == Version::HTTP_11 && self.headers.get("sec-fetch-mode").is_some());
        if let Some(hints) = self.hints.as_ref().filter(|_| is_understood) {
            hints.push(headers);
        }
    }

    /// Values that one handler leaves for the next, by their type.
    pub fn extensions(&self) -> &Extensions {
        &self.extensions
    }

    /// The same, to be changed.
    pub fn extensions_mut(&mut self) -> &mut Extensions {
        &mut self.extensions
    }

    /// The one `T` of the client's connection, which all of its requests share. It is made at the
    /// first call, and the connection drops it when it ends or is upgraded.
    pub fn connection_state<T: Default + 'static>(&self) -> Rc<T> {
        self.connection.get_or_init(Default::default).get_or_default()
    }

    /// The same, if it has been made.
    #[inline]
    pub fn existing_connection_state<T: 'static>(&self) -> Option<Rc<T>> {
        self.connection.get()?.get()
    }

    /// Ready once the server begins to stop. An event stream or a WebSocket can take it along, and
    /// end itself cleanly within the grace.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + use<> {
        let shutdown = self.shutdown.clone();
        async move {
            match shutdown {
                Some(shutdown) => shutdown.triggered().await,
                None => pending().await,
            }
        }
    }

    /// The target as the client sent it.
    #[inline]
    pub(crate) fn sent_target(&self) -> &str {
        self.sent_target.as_deref().unwrap_or(&self.target)
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.is_encrypted { "https" } else { "http" }
    }

    pub(crate) fn sent_path(&self) -> &str {
        self.sent_target().split('?').next().unwrap_or_default()
    }

    /// The query with its `?`, or nothing.
    pub(crate) fn query_with_mark(&self) -> &str {
        &self.target[self.path().len()..]
    }

    /// gRPC-Web is not: it needs neither HTTP/2 nor trailers.
    pub(crate) fn is_grpc(&self) -> bool {
        let rest =
            self.headers.get("content-type").and_then(|it| it.strip_prefix(b"application/grpc"));
        matches!(rest, Some([] | [b'+' | b';', ..]))
    }

    #[inline]
    pub(crate) fn is_head(&self) -> bool {
        self.method == Method::HEAD
    }

    /// Empties it for the next request of its connection, and keeps its memory unless that is a lot.
    pub(crate) fn clear(&mut self) {
        self.target.clear();
        self.target.shrink_to(limits::SPARE_HEAD_BYTES);
        self.headers.clear();
        (self.body, self.user, self.relay, self.failure) = (Body::empty(), None, None, None);
        (self.is_answered_by_backend, self.site, self.share) = (false, None, None);
        (self.sent_target, self.routing) = (None, Routing::default());
        self.extensions.clear();
    }
}

impl Default for Request {
    fn default() -> Self {
        Request::new(Method::GET, "/")
    }
}
