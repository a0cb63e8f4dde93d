//! Active health checks. Each loop offers to make the next, so they go on whichever loops are busy,
//! but a backend gets only one in each interval.

use std::rc::{Rc, Weak};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::{Method, StatusCode};
use lapio::time;

use super::ask::Outgoing;
use super::pool::Pool;
use crate::limits::proxy::FAILED_CHECKS;
use crate::message::Request;

/// Asks for `target` until the pool is dropped.
pub async fn run(pool: Weak<Pool>, target: String, interval: Duration) {
    while let Some(pool) = pool.upgrade() {
        let now = time::now();
        let (is_due, next) = {
            let mut next = pool.counts().next_check.lock().unwrap_or_else(PoisonError::into_inner);
            (
                next.take_if(|next| *next <= now).is_some() || next.is_none(),
                *next.get_or_insert(now + interval),
            )
        };
        if is_due {
            let late = |_| Err(format!("it took over {interval:?}"));
            record(
                &pool,
                time::timeout(interval, check(&pool, &target)).await.unwrap_or_else(late),
            );
        }
        drop(pool);
        time::sleep_until(next).await;
    }
}

async fn check(pool: &Rc<Pool>, target: &str) -> Result<(), String> {
    let mut request = Request::new(Method::GET, target);
    request.headers.append("User-Agent", "lapio health check");
    let outgoing = Outgoing::take_from(&mut request);
    match pool.ask(&mut request, &outgoing, None).await {
        Ok((response, _)) if response.status < StatusCode::BAD_REQUEST => Ok(()),
        Ok((response, _)) => Err(format!("it answered {}", response.status)),
        Err(failure) => Err(failure.into_error().to_string()),
    }
}

fn record(pool: &Pool, outcome: Result<(), String>) {
    let (failed, address) = (&pool.counts().failed_checks, pool.address());
    match outcome {
        Ok(()) => {
            pool.note_answer();
            if failed.swap(0, Relaxed) >= FAILED_CHECKS {
                tracing::warn!("backend {address} passes its health check again");
            }
        }
        Err(cause) if failed.fetch_add(1, Relaxed) + 1 == FAILED_CHECKS => {
            tracing::warn!(
                "backend {address} is marked down, as it fails its health check: {cause}"
            );
        }
        Err(_) => {}
    }
}
