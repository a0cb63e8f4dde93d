//! Connections to backends, as a handler: it chooses a backend, and tries again where that is safe.

mod address;
mod backends;
mod exchange;
mod os;
mod pool;
mod socket;
mod tunnel;
mod upload;

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use http::StatusCode;
use smallvec::SmallVec;

pub use self::address::Address;
pub use self::backends::{Backends, Report, Settings, client_tls};
use self::exchange::{Exchange, Failure};
use self::pool::{Link, Pool};
use crate::error::Warnings;
use crate::handler::Handler;
use crate::limits;
use crate::message::{BodyFault, Request, Response};

/// Has each request answered by one of the backends, as it is. An `Upgrade` header asks for one.
pub struct Upstream {
    pools: Vec<Rc<Pool>>,
    /// Whose turn it is.
    next: Cell<usize>,
    warnings: Warnings,
}

impl Upstream {
    pub fn new(backends: Arc<Backends>) -> Self {
        let indices = 0..backends.settings.backends.len();
        let pools = indices.map(|index| Pool::new(backends.clone(), index)).collect();
        Upstream { pools, next: Cell::new(0), warnings: Warnings::default() }
    }

    /// The next backend that has not failed this request. One that rests is the last resort.
    fn choose(&self, failed: &[usize]) -> Option<usize> {
        let next = self.next.get();
        let in_turn = (next..self.pools.len()).chain(0..next);
        let mut untried = in_turn.filter(|index| !failed.contains(index));
        let chosen = untried.clone().find(|&index| self.pools[index].take_turn());
        chosen.or_else(|| untried.next()).inspect(|chosen| self.next.set(chosen + 1))
    }

    /// Each exchange and each tunnel holds its pool, which counts them.
    fn is_full(&self) -> bool {
        let exchanges: usize = self.pools.iter().map(|pool| Rc::strong_count(pool) - 1).sum();
        exchanges >= limits::proxy::EXCHANGES
    }
}

impl Handler for Upstream {
    async fn handle(&self, request: &mut Request) -> Response {
        if self.is_full() {
            let cause = "too many requests are waiting for backends";
            self.warnings.emit(cause);
            request.failure = Some(cause.into());
            return StatusCode::SERVICE_UNAVAILABLE.into();
        }
        let whole = request.body.take_bytes(usize::MAX);
        // A backend may have acted on a request that it never answered.
        let mut may_repeat = whole.is_some() && request.method.is_idempotent();
        let (mut failed, mut status) = (SmallVec::<[usize; 2]>::new(), StatusCode::BAD_GATEWAY);
        let mut needs_new_link = false;
        while let Some(index) = self.choose(&failed) {
            let pool = self.pools[index].clone();
            pool.note_attempt();
            let idle = if needs_new_link { None } else { pool.take_idle() };
            let was_idle = idle.is_some();
            let link = match idle {
                Some(link) => link,
                None => match Box::pin(pool.connect()).await {
                    Ok(link) => link,
                    Err(error) => {
                        status = blame(&pool, &error, request);
                        pool.rest();
                        failed.push(index);
                        continue;
                    }
                },
            };
            match attempt(pool, link, was_idle, request, whole.as_ref()).await {
                Ok(response) => {
                    self.pools[index].note_answer();
                    request.failure = None;
                    return response;
                }
                // The backend closed a kept connection as the request set out, as it may.
                Err(Failure::Unanswered(_)) if may_repeat && was_idle => needs_new_link = true,
                Err(Failure::Unanswered(error)) if may_repeat => {
                    // Only once, or a request that crashes a backend would crash them all.
                    (status, may_repeat) = (blame(&self.pools[index], &error, request), false);
                    failed.push(index);
                }
                Err(Failure::Unanswered(error) | Failure::Backend(error)) => {
                    return blame(&self.pools[index], &error, request).into();
                }
                Err(Failure::Client(error)) if BodyFault::of(&error).is_some() => {
                    return error.into();
                }
                Err(Failure::Client(_)) => return StatusCode::BAD_REQUEST.into(),
            }
        }
        status.into()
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
    let answer = attempt(pool, link, false, &mut request, whole.as_ref()).await;
    answer.map_err(|(Failure::Unanswered(it) | Failure::Backend(it) | Failure::Client(it))| it)
}

async fn attempt(
    pool: Rc<Pool>,
    link: Link,
    was_idle: bool,
    request: &mut Request,
    whole: Option<&lapio::Buf>,
) -> Result<Response, Failure> {
    let mut exchange = Exchange::start(pool, link, request, whole);
    let (head, headers) = exchange.read_head().await?;
    // Some servers say this as they close an idle connection.
    if was_idle && whole.is_some() && head.status == StatusCode::REQUEST_TIMEOUT && !head.keep_alive
    {
        return Err(Failure::Unanswered(exchange::closed("as idle, with a 408")));
    }
    exchange.into_response(request, head, headers)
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
