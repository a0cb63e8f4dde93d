//! Requests to other servers. A [`Pool`] asks one, for the proxy or the client. [`Upstream`] is the
//! proxy's handler: it chooses a backend, spools the bodies, and tries another where that is safe.

mod address;
mod ask;
mod backends;
mod balance;
mod cgi;
mod checks;
mod descriptors;
mod download;
mod exchange;
mod gather;
mod health;
mod http2;
mod login;
mod os;
mod places;
mod pool;
mod settings;
mod socket;
mod spool;
mod tunnel;
mod upload;

use std::io;
use std::rc::Rc;
use std::sync::Arc;

use http::StatusCode;
use smallvec::SmallVec;

pub use self::address::Address;
pub use self::ask::Outgoing;
pub use self::backends::{Backends, Report, Role, Tls, client_tls};
use self::balance::Balancer;
use self::download::Download;
use self::exchange::{Failure, Rest};
use self::gather::Unsized;
use self::places::{Active, Place, Places};
pub use self::pool::Pool;
pub use self::settings::{Balance, Settings};
use self::socket::Socket;
use self::spool::Claim;
use crate::error::Warnings;
use crate::handler::Handler;
use crate::message::{BackendUse, Body, BodyFault, Request, Response};

/// Has each request answered by one of the backends, as it is. An `Upgrade` header asks for one.
pub struct Upstream {
    backends: Arc<Backends>,
    pools: Vec<Rc<Pool>>,
    balancer: Balancer,
    places: Places,
    warnings: Warnings,
}

impl Upstream {
    pub fn new(backends: Arc<Backends>) -> Self {
        let indices = 0..backends.settings.backends.len();
        let pools: Vec<_> = indices.map(|index| Pool::new(backends.clone(), index)).collect();
        if let Some((target, interval)) = &backends.settings.health_check {
            for pool in &pools {
                lapio::spawn(checks::run(Rc::downgrade(pool), target.clone(), *interval));
            }
        }
        let balancer = Balancer::new(backends.settings.balance, &pools);
        Upstream { backends, pools, balancer, places: Places::new(), warnings: Warnings::default() }
    }

    /// A backend that speaks HTTP/2 has no worker to hold, and may answer while an upload goes on.
    fn gathers(&self, request: &Request) -> bool {
        self.backends.settings.buffer
            && !request.body.is_in_memory()
            && self.pools.iter().any(|pool| match pool.speaks_http2() {
                Some(speaks_http2) => !speaks_http2,
                None => !(pool.may_speak_http2() && request.is_grpc()),
            })
    }

    /// Gives up on a request through no fault of a backend's.
    fn refuse(&self, request: &mut Request, status: StatusCode, cause: &str) -> Response {
        self.warnings.emit(cause);
        request.failure = Some(cause.into());
        status.into()
    }

    async fn gather(&self, request: &mut Request) -> Result<Option<Unsized>, Response> {
        let claim = Claim::new(&self.backends, request);
        let claim = if request.body.remaining().is_none() { claim.for_unsized() } else { claim };
        match gather::gather(&mut request.body, claim).await {
            Ok(progress) => {
                // Trailers that were announced and never came must not cost it its length.
                if request.body.remaining().is_some() {
                    request.headers.remove("trailer");
                }
                Ok(progress)
            }
            Err(gather::Failure::Client(error)) => Err(unreadable(error)),
            Err(gather::Failure::NoRoom) => {
                let cause = "neither the spool nor memory has room for an upload with no length";
                Err(self.refuse(request, StatusCode::SERVICE_UNAVAILABLE, cause))
            }
        }
    }

    /// The first response that a backend gives, or else the one that tells of the failure.
    async fn ask(
        &self,
        request: &mut Request,
        place: &mut Place,
    ) -> Result<(Response, Rest), Response> {
        let mut outgoing = Outgoing::take_from(request);
        let (mut failed, mut status) = (SmallVec::<[usize; 2]>::new(), StatusCode::BAD_GATEWAY);
        let (mut private, client) = (login::take(request, &self.pools), request.peer.ip());
        while let Some(index) = (private.as_ref().map(|&(index, _)| index))
            .or_else(|| self.balancer.choose(&self.pools, client, &failed))
        {
            if self.backends.settings.balance == Balance::LeastRequests {
                place.active = Some(Active::new(&self.backends, index));
            }
            let pool = &self.pools[index];
            request.routing.backend =
                Some(BackendUse { address: pool.name.clone(), time: Default::default() });
            match pool.ask(request, &outgoing, private.take().map(|(_, link)| link)).await {
                Ok(answer) => {
                    pool.note_answer();
                    request.failure = None;
                    return Ok(answer);
                }
                Err(Failure::Client(error)) => return Err(unreadable(error)),
                Err(Failure::Unreachable(error))
                    if error.kind() == io::ErrorKind::QuotaExceeded =>
                {
                    let status = StatusCode::SERVICE_UNAVAILABLE;
                    return Err(self.refuse(request, status, &error.to_string()));
                }
                Err(Failure::Unreachable(error)) => {
                    status = blame(pool, &error, request);
                    pool.mark_down();
                }
                Err(Failure::Unanswered(error)) if outgoing.may_repeat => {
                    // Only once, or a request that crashes a backend would crash them all.
                    (status, outgoing.may_repeat) = (blame(pool, &error, request), false);
                }
                Err(failure) => return Err(blame(pool, &failure.into_error(), request).into()),
            }
            failed.push(index);
        }
        Err(status.into())
    }

    fn pass_on(&self, request: &Request, response: Response, rest: Rest, place: Place) -> Response {
        let Settings { buffer, timeout, .. } = self.backends.settings;
        match rest {
            Rest::Nothing => response,
            Rest::Body(body) => {
                let claim = Claim::new(&self.backends, request);
                response.with_body(Download::body(body, claim, buffer, place))
            }
            Rest::Stream(mut body) => {
                let len = body.len;
                body.place = Some(place);
                response.with_body(Body::of_parts(body, len))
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
        let Some(mut place) = self.places.take(request).await else {
            let cause = "too many requests are waiting for backends";
            return self.refuse(request, StatusCode::SERVICE_UNAVAILABLE, cause);
        };
        let mut unsized_body = None;
        if self.gathers(request) {
            match Box::pin(self.gather(request)).await {
                Ok(progress) => unsized_body = progress,
                Err(refusal) => return refusal,
            }
        }
        if request.body.remaining().is_none() && self.pools[0].address().is_fastcgi() {
            let cause = "PHP needs the length of an upload that was not spooled, or that has trailers \
                         (see buffer and spool-size)";
            let advice = "411 Length Required: send this upload with a Content-Length\n";
            return self.refuse(request, StatusCode::LENGTH_REQUIRED, cause).with_body(advice);
        }
        match self.ask(request, &mut place).await {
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
