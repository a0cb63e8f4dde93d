//! Connections to backends, as a handler: it chooses a backend, and tries again where that is safe.

mod address;
mod backends;
mod descriptors;
mod download;
mod exchange;
mod gather;
mod login;
mod os;
mod places;
mod pool;
mod socket;
mod spool;
mod tunnel;
mod upload;

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use http::StatusCode;
use lapio::Buf;
use smallvec::SmallVec;

pub use self::address::Address;
pub use self::backends::{Backends, Report, Settings, client_tls};
use self::download::Download;
use self::exchange::{Exchange, Failure, Rest, sized};
use self::gather::Unsized;
use self::login::Owner;
use self::places::{Place, Places};
use self::pool::{Link, Pool};
use self::socket::Socket;
use self::spool::Claim;
use crate::error::Warnings;
use crate::handler::Handler;
use crate::message::{BackendUse, Body, BodyFault, Request, Response};

/// Has each request answered by one of the backends, as it is. An `Upgrade` header asks for one.
pub struct Upstream {
    backends: Arc<Backends>,
    pools: Vec<Rc<Pool>>,
    /// Whose turn it is.
    next: Cell<usize>,
    places: Places,
    warnings: Warnings,
}

/// Where a connection came from.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    New,
    Idle,
    /// The client has logged in on it.
    Private,
}

impl Upstream {
    pub fn new(backends: Arc<Backends>) -> Self {
        let indices = 0..backends.settings.backends.len();
        let pools = indices.map(|index| Pool::new(backends.clone(), index)).collect();
        let (next, warnings) = Default::default();
        Upstream { backends, pools, next, places: Places::new(), warnings }
    }

    /// The next backend that has not failed this request. One that is down is the last resort.
    fn choose(&self, failed: &[usize]) -> Option<usize> {
        let next = self.next.get();
        let in_turn = (next..self.pools.len()).chain(0..next);
        let mut untried = in_turn.filter(|index| !failed.contains(index));
        let chosen = untried.clone().find(|&index| self.pools[index].take_turn());
        chosen.or_else(|| untried.next()).inspect(|chosen| self.next.set(chosen + 1))
    }

    /// Gives up on a request through no fault of a backend's.
    fn refuse(&self, request: &mut Request, status: StatusCode, cause: &str) -> Response {
        self.warnings.emit(cause);
        request.failure = Some(cause.into());
        status.into()
    }

    async fn gather(&self, request: &mut Request) -> Result<Option<Unsized>, Response> {
        let claim = Claim::new(&self.backends, request);
        match gather::gather(&mut request.body, claim).await {
            Ok(progress) => Ok(progress),
            Err(gather::Failure::Client(error)) => Err(unreadable(error)),
            Err(gather::Failure::NoRoom) => {
                let cause = "neither the spool nor memory has room for an upload with no length";
                Err(self.refuse(request, StatusCode::SERVICE_UNAVAILABLE, cause))
            }
        }
    }

    /// The first response that a backend gives, or else the one that tells of the failure.
    async fn ask(&self, request: &mut Request) -> Result<(Response, Rest), Response> {
        let whole = request.body.take_bytes(usize::MAX);
        // A backend may have acted on a request that it never answered.
        let mut may_repeat = whole.is_some() && request.method.is_idempotent();
        let (mut failed, mut status) = (SmallVec::<[usize; 2]>::new(), StatusCode::BAD_GATEWAY);
        let (mut private, mut needs_new_link) = (login::take(request, &self.pools), false);
        while let Some(index) = private.as_ref().map(|it| it.0).or_else(|| self.choose(&failed)) {
            let pool = &self.pools[index];
            pool.note_attempt();
            request.routing.backend =
                Some(BackendUse { address: pool.name.clone(), time: Default::default() });
            let (link, source) = if let Some((_, link)) = private.take() {
                (link, Source::Private)
            } else if !needs_new_link && let Some(link) = pool.take_idle(may_repeat) {
                (link, Source::Idle)
            } else {
                match Box::pin(pool.connect()).await {
                    Ok(link) => (link, Source::New),
                    Err(error) if error.kind() == io::ErrorKind::QuotaExceeded => {
                        let status = StatusCode::SERVICE_UNAVAILABLE;
                        return Err(self.refuse(request, status, &error.to_string()));
                    }
                    Err(error) => {
                        status = blame(pool, &error, request);
                        pool.mark_down();
                        failed.push(index);
                        continue;
                    }
                }
            };
            match attempt(pool.clone(), link, source, request, whole.as_ref()).await {
                Ok(answer) => {
                    pool.note_answer();
                    request.failure = None;
                    return Ok(answer);
                }
                // The backend closed a kept connection as the request set out, as it may.
                Err(Failure::Unanswered(_)) if may_repeat && source != Source::New => {
                    needs_new_link = true;
                }
                Err(Failure::Unanswered(error)) if may_repeat => {
                    // Only once, or a request that crashes a backend would crash them all.
                    (status, may_repeat) = (blame(pool, &error, request), false);
                    failed.push(index);
                }
                Err(Failure::Unanswered(error) | Failure::Backend(error)) => {
                    return Err(blame(pool, &error, request).into());
                }
                Err(Failure::Client(error)) => return Err(unreadable(error)),
            }
        }
        Err(status.into())
    }

    fn pass_on(&self, request: &Request, response: Response, rest: Rest, place: Place) -> Response {
        let Settings { buffer, timeout, .. } = self.backends.settings;
        match rest {
            Rest::Nothing => response,
            Rest::Body(body) => {
                let (len, claim) = (body.len(), Claim::new(&self.backends, request));
                let download = Download::new(body, claim, buffer, place);
                response.with_body(sized(Body::stream(download), len))
            }
            Rest::Tunnel(backend) => {
                let mut upgrade = Response::upgrade("", async move |client| {
                    let _place = place;
                    tunnel::run(&Socket::Tcp(client), &backend, timeout).await;
                });
                upgrade.headers = response.headers;
                upgrade
            }
        }
    }
}

impl Handler for Upstream {
    async fn handle(&self, request: &mut Request) -> Response {
        let Some(place) = self.places.take(request).await else {
            let cause = "too many requests are waiting for backends";
            return self.refuse(request, StatusCode::SERVICE_UNAVAILABLE, cause);
        };
        let mut unsized_body = None;
        if self.backends.settings.buffer && !request.body.is_in_memory() {
            match Box::pin(self.gather(request)).await {
                Ok(progress) => unsized_body = progress,
                Err(refusal) => return refusal,
            }
        }
        match self.ask(request).await {
            Ok((response, _))
                if unsized_body.is_some_and(|body| !body.has_ended())
                    && response.status < StatusCode::BAD_REQUEST =>
            {
                let cause = "a backend answered without reading an upload that had no length, \
                             and no room in the spool (raise spool-size, or set buffer = false)";
                self.refuse(request, StatusCode::BAD_GATEWAY, cause)
            }
            Ok((response, rest)) => self.pass_on(request, response, rest, place),
            Err(refusal) => refusal,
        }
    }
}

/// Asks one server, once, on a connection of its own. The request's body must be in memory.
#[cfg(feature = "acme")]
pub async fn fetch(
    server: Address,
    tls: &Arc<lapio::tls::rustls::ClientConfig>,
    mut request: Request,
) -> io::Result<Response> {
    let usual = Settings::default();
    // The caller has a deadline of its own.
    let settings = Settings { backends: vec![server], connect_timeout: usual.timeout, ..usual };
    let pool = Pool::new(Arc::new(Backends::new(settings, Some(tls.clone()))), 0);
    let (link, whole) = (pool.connect().await?, request.body.take_bytes(usize::MAX));
    match attempt(pool, link, Source::New, &mut request, whole.as_ref()).await {
        Ok((response, Rest::Body(mut body))) => {
            let next =
                move |cx: &mut std::task::Context| body.poll_chunk(None, cx).map(Result::transpose);
            Ok(response.with_body(Body::stream(futures_util::stream::poll_fn(next))))
        }
        Ok((response, _)) => Ok(response),
        Err(Failure::Unanswered(it) | Failure::Backend(it) | Failure::Client(it)) => Err(it),
    }
}

async fn attempt(
    pool: Rc<Pool>,
    link: Link,
    source: Source,
    request: &mut Request,
    whole: Option<&Buf>,
) -> Result<(Response, Rest), Failure> {
    let mut exchange = Exchange::start(pool, link, request, whole);
    let (head, headers) = exchange.read_head().await?;
    // Some servers say this as they close an idle connection.
    let is_farewell = head.status == StatusCode::REQUEST_TIMEOUT && !head.keep_alive;
    if is_farewell && source != Source::New && whole.is_some() {
        return Err(Failure::Unanswered(exchange::closed("as idle, with a 408")));
    }
    exchange.owner = Owner::after(request, source == Source::Private, head.status, &headers);
    exchange.into_response(request, head, headers)
}

/// The answer to a request whose body could not be read. A client that has left needs none.
fn unreadable(error: io::Error) -> Response {
    let has_left = error.kind() == io::ErrorKind::UnexpectedEof && BodyFault::of(&error).is_none();
    if has_left { StatusCode::BAD_REQUEST.into() } else { error.into() }
}

/// Counts and logs a backend's failure, and gives the status that it earns.
fn blame(pool: &Pool, error: &io::Error, request: &mut Request) -> StatusCode {
    request.failure = Some(pool.note_failure(error).into());
    match error.kind() {
        io::ErrorKind::TimedOut => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::BAD_GATEWAY,
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::limits;

    #[test]
    fn past_the_limit_on_exchanges_a_request_is_refused_at_once() {
        lapio::sim::Simulator::new().check(0..1, async || {
            let _silent = lapio::net::TcpListener::bind("127.0.0.1:80").unwrap();
            let backends = vec!["http://127.0.0.1".parse().unwrap()];
            let backends = Backends::new(Settings { backends, ..Settings::default() }, None);
            let upstream = Upstream::new(Arc::new(backends));
            let ask = || Box::pin(async { upstream.handle(&mut Request::default()).await.status });
            let mut waiting: Vec<_> = (0..limits::proxy::EXCHANGES).map(|_| ask()).collect();
            assert!(waiting.iter_mut().all(|request| request.now_or_never().is_none()));
            assert_eq!(ask().now_or_never(), Some(StatusCode::SERVICE_UNAVAILABLE));
            waiting.pop();
            assert_eq!(ask().now_or_never(), None);
        });
    }
}
