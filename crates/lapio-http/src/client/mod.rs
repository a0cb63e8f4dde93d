//! An HTTP client, on the connections that the proxy uses.

mod config;
#[cfg(feature = "compress")]
mod decompress;
mod redirect;
mod url;

use std::cell::{OnceCell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, io, mem};

use futures_util::FutureExt;
use hashlink::LruCache;
use http::Method;
use lapio::task::JoinHandle;

pub use self::config::ClientConfig;
use self::url::Url;
use crate::conn::upstream::{self, Address, Backends, Outgoing, Pool, Role, Tls};
use crate::error::{context, invalid};
use crate::limits::client::ORIGINS;
use crate::message::{Body, Request, Response};

const USER_AGENT: &[u8] = concat!("lapio/", env!("CARGO_PKG_VERSION")).as_bytes();

/// Makes requests in HTTP/1.1 and HTTP/2, and keeps its connections for the next.
///
/// Clones share the connections. Like a socket it stays on its loop, so make one for each.
///
/// ```no_run
/// # lapio::run(async {
/// let client = lapio_http::Client::new();
/// let mut response = client.get("http://127.0.0.1:8080/hello").await?;
/// println!("{}: {:?}", response.status(), response.body().read_all().await?);
/// # std::io::Result::Ok(())
/// # })?;
/// # std::io::Result::Ok(())
/// ```
///
/// # Retries
///
/// A request is sent again if an HTTP/2 server has refused it unread. It is also sent again, once,
/// if a kept connection ends before the first byte of a response, its method is idempotent and its
/// body is bytes. Any other request takes no HTTP/1.1 connection that has been unused for 0.8 s,
/// since the server may be closing it.
///
/// # Redirects
///
/// Any header may be a credential, so another origin gets only `Accept`, `Accept-Encoding`,
/// `Accept-Language`, `Cache-Control`, `Range`, `User-Agent` and the content's type, encoding and
/// language. A 307 or 308 for a body that was streamed is not followed, and is the response.
///
/// # Limits
///
/// Connections are kept for 1,024 origins, each for up to 50 s unused: 256 of HTTP/1.1 for one
/// origin. An HTTP/2 connection carries 256 requests, with 4 MiB unread for each, and more get
/// another. A response's head may have 32 KiB and 1,000 headers.
#[derive(Clone)]
pub struct Client(Rc<Shared>);

struct Shared {
    config: ClientConfig,
    tls: OnceCell<Tls>,
    /// By the origin, as it was written.
    pools: RefCell<LruCache<Box<str>, Rc<Pool>>>,
}

/// A request that is under way. It gives the response once its head has come, whatever the status.
///
/// Dropping it cancels the request, though the server may have acted on it.
#[must_use = "dropping a call cancels its request"]
pub struct Call(State);

enum State {
    Ended(Option<io::Result<Response>>),
    Running(JoinHandle<io::Result<Response>>),
}

impl Client {
    /// A client with the default [`ClientConfig`].
    pub fn new() -> Self {
        Client::with_config(ClientConfig::default())
    }

    /// A client with these settings.
    pub fn with_config(config: ClientConfig) -> Self {
        let pools = RefCell::new(LruCache::new(ORIGINS));
        Client(Rc::new(Shared { config, tls: OnceCell::new(), pools }))
    }

    /// Starts a `GET`.
    pub fn get(&self, url: &str) -> Call {
        self.send(Request::new(Method::GET, url))
    }

    /// Starts a `POST` of this content.
    pub fn post(&self, url: &str, content_type: &str, body: impl Into<Body>) -> Call {
        let request = Request::new(Method::POST, url).with_header("Content-Type", content_type);
        self.send(request.with_body(body))
    }

    /// Starts a request whose target is a URL: `http://`, `https://`, or `h2c://` for HTTP/2 with no
    /// TLS. It goes on whether or not the call is awaited.
    pub fn send(&self, request: Request) -> Call {
        let mut running = Box::pin(self.0.clone().run(request));
        // A task would not begin until its caller next waits.
        Call(match running.poll_unpin(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => State::Ended(Some(outcome)),
            Poll::Pending => State::Running(lapio::spawn(running)),
        })
    }
}

impl Shared {
    async fn run(self: Rc<Self>, mut request: Request) -> io::Result<Response> {
        let decompresses = self.complete(&mut request)?;
        let (mut text, mut outgoing) =
            (mem::take(&mut request.target), Outgoing::take_from(&mut request));
        for redirects in 0.. {
            let url = Url::split(&text)?;
            // The path and the query may be secret.
            let failed = |error| context(url.origin, error);
            let pool = self.pool(url.origin).await?;
            request.target = url.target();
            if request.headers.get("host").is_none() {
                request.headers.push_checked(b"Host", url.authority.as_bytes());
            }
            let answer = pool.ask(&mut request, &outgoing, None).await;
            let (response, rest) = answer.map_err(|failure| failed(failure.into_error()))?;
            let next = match self.config.redirects {
                0 => None,
                _ => redirect::follow(&url, &response, &mut request, &mut outgoing)
                    .map_err(failed)?,
            };
            match next {
                None => return self.finish(rest.attach_to(response), &request, decompresses),
                Some(_) if redirects == self.config.redirects => {
                    return Err(failed(io::Error::other(format!(
                        "it redirects over {redirects} times"
                    ))));
                }
                Some(next) => text = next,
            }
        }
        unreachable!("the redirects are counted")
    }

    /// Checks a request, and adds the usual headers. Says whether it has asked for compression.
    fn complete(&self, request: &mut Request) -> io::Result<bool> {
        let headers = &mut request.headers;
        if headers.has_refused() {
            return Err(invalid("a header has a name or a value that HTTP cannot carry"));
        } else if request.method == Method::CONNECT || headers.get("upgrade").is_some() {
            return Err(invalid("the client makes no tunnels or upgrades"));
        }
        if headers.get("user-agent").is_none() {
            headers.push_checked(b"User-Agent", USER_AGENT);
        }
        // A range of a compressed body cannot be decompressed.
        #[cfg(feature = "compress")]
        if self.config.decompressed_bytes > 0
            && headers.get("accept-encoding").is_none()
            && headers.get("range").is_none()
            && request.method != Method::HEAD
        {
            headers.push_checked(b"Accept-Encoding", decompress::ACCEPTED);
            return Ok(true);
        }
        Ok(false)
    }

    fn finish(
        &self,
        mut response: Response,
        request: &Request,
        decompresses: bool,
    ) -> io::Result<Response> {
        if decompresses {
            #[cfg(feature = "compress")]
            decompress::decompress(&mut response, self.config.decompressed_bytes)?;
        }
        if let Some(len) = response.body.remaining().filter(|_| response.has_content()) {
            response
                .headers
                .push_checked(b"Content-Length", itoa::Buffer::new().format(len).as_bytes());
        }
        if request.is_head() {
            response.body = Body::empty();
        }
        Ok(response)
    }

    async fn pool(&self, origin: &str) -> io::Result<Rc<Pool>> {
        let known = self.pools.borrow_mut().get(origin).cloned();
        match known {
            Some(pool) => Ok(pool),
            None => Box::pin(self.add_pool(origin)).await,
        }
    }

    async fn add_pool(&self, origin: &str) -> io::Result<Rc<Pool>> {
        let ClientConfig { connect_timeout, timeout, .. } = self.config;
        let mut address = Address::of_origin(origin)?;
        if let Some(path) = &self.config.unix_socket {
            address = address.through_unix_socket(path)?;
        }
        if address.tls_name().is_some() && self.tls.get().is_none() {
            let config = match &self.config.tls {
                Some(config) => config.clone(),
                None => upstream::client_tls(None).await?,
            };
            self.tls.get_or_init(|| Tls::new(&config));
        }
        let settings = upstream::Settings {
            backends: vec![address],
            connect_timeout,
            timeout,
            ..Default::default()
        };
        let backends = Backends::new(settings, self.tls.get().cloned()).in_role(Role::Client);
        // Another request may have made it meanwhile.
        let mut pools = self.pools.borrow_mut();
        let pool = pools.get(origin).cloned().unwrap_or_else(|| Pool::new(Arc::new(backends), 0));
        pools.insert(origin.into(), pool.clone());
        Ok(pool)
    }
}

impl Future for Call {
    type Output = io::Result<Response>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        Poll::Ready(match &mut self.0 {
            State::Ended(outcome) => outcome.take().expect("polled after it finished"),
            State::Running(task) => {
                let outcome = ready!(task.poll_unpin(cx));
                self.0 = State::Ended(None);
                outcome.unwrap_or_else(|error| Err(io::Error::other(error.to_string())))
            }
        })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if let State::Running(task) = &self.0 {
            task.abort();
        }
    }
}

impl Default for Client {
    fn default() -> Self {
        Client::new()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Client").field("config", &self.0.config).finish_non_exhaustive()
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Call").finish_non_exhaustive()
    }
}
