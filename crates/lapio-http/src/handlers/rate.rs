//! Limits how often each client may ask.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use hashlink::LruCache;
use http::StatusCode;

use crate::counters::{Counters, Metric};
use crate::handler::Handler;
use crate::message::{Request, Response};
use crate::{clients, limits};

/// How fast one client may ask.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    /// The time that earns one request.
    pub interval: Duration,
    /// The requests that can be saved up.
    pub burst: NonZeroU32,
    /// Rules whose rates are equal, this included, draw on one allowance.
    pub name: String,
}

/// The allowance of each client, for all loops.
pub struct Allowances {
    rate: Rate,
    /// When each client's allowance will be full again, which is all that there is to know of it.
    full_at: [Mutex<LruCache<IpAddr, Instant, RandomState>>; limits::RATE_SHARDS],
    spread: RandomState,
}

impl Allowances {
    pub fn new(rate: Rate) -> Self {
        let most = limits::RATED_CLIENTS / limits::RATE_SHARDS;
        let shard = |_| Mutex::new(LruCache::with_hasher(most, RandomState::new()));
        Allowances { rate, full_at: std::array::from_fn(shard), spread: RandomState::new() }
    }

    /// Takes one request from a client's allowance, or says how long it is until there is one.
    fn take(&self, client: IpAddr, now: Instant) -> Result<(), Duration> {
        let client = clients::subscriber(client);
        let shard = &self.full_at[self.spread.hash_one(client) as usize % limits::RATE_SHARDS];
        let mut shard = shard.lock().unwrap_or_else(PoisonError::into_inner);
        let full_at = shard.get(&client).map_or(now, |&at| at.max(now)) + self.rate.interval;
        let wait = (full_at - now)
            .saturating_sub(self.rate.interval.saturating_mul(self.rate.burst.get()));
        if !wait.is_zero() {
            return Err(wait);
        }
        shard.insert(client, full_at);
        Ok(())
    }
}

pub struct RateLimit<H> {
    pub allowances: Option<Arc<Allowances>>,
    pub counters: Arc<Counters>,
    pub inner: H,
}

impl<H: Handler> Handler for RateLimit<H> {
    async fn handle(&self, request: &mut Request) -> Response {
        if let Some(allowances) = &self.allowances
            && let address = Arc::as_ptr(allowances).addr()
            && std::mem::replace(&mut request.routing.allowance, address) != address
            && let Err(wait) = allowances.take(request.peer.ip(), lapio::time::now())
        {
            self.counters.add(Metric::LimitedRequests, 1);
            let mut refusal = Response::from(StatusCode::TOO_MANY_REQUESTS);
            refusal.headers.insert("Retry-After", wait.as_secs_f64().ceil().to_string());
            return refusal;
        }
        self.inner.handle(request).await
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn allowances(burst: u32) -> Allowances {
        Allowances::new(Rate {
            interval: SECOND,
            burst: burst.try_into().unwrap(),
            name: "".into(),
        })
    }

    #[test]
    fn a_client_gets_its_burst_and_then_its_rate() {
        let (allowances, start) = (allowances(2), Instant::now());
        let take = |client: u8, millis| {
            allowances.take([192, 0, 2, client].into(), start + SECOND * millis / 1000)
        };
        assert_eq!(
            [take(1, 0), take(1, 0), take(1, 250), take(2, 250)],
            [Ok(()), Ok(()), Err(SECOND * 3 / 4), Ok(())]
        );
        assert_eq!([take(1, 1000), take(1, 1000)], [Ok(()), Err(SECOND)]);
        assert_eq!([(); 3].map(|()| take(1, 60_000)), [Ok(()), Ok(()), Err(SECOND)]);
    }

    #[test]
    fn a_crowd_takes_bounded_memory_and_does_not_free_one_who_keeps_asking() {
        let (allowances, now, eager) = (allowances(1), Instant::now(), [192, 0, 2, 1].into());
        assert!(allowances.take(eager, now).is_ok());
        for other in 0..limits::RATED_CLIENTS as u32 * 5 / 4 {
            assert!(allowances.take(Ipv4Addr::from_bits(other).into(), now).is_ok());
            assert!(other % 1000 != 0 || allowances.take(eager, now).is_err());
        }
        let kept: usize = allowances.full_at.iter().map(|shard| shard.lock().unwrap().len()).sum();
        assert!(kept <= limits::RATED_CLIENTS);
    }
}
