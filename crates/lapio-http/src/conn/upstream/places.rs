//! Limits the requests that are under way, and shares that limit out among client connections.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use http::Version;

use super::backends::Backends;
use super::descriptors;
use crate::limits::proxy::{DESCRIPTORS_PER_STREAM, EXCHANGES};
use crate::message::{Quota, Request, Share};

/// Streams cost a client nothing, and this process a descriptor or two each.
static STREAMS: LazyLock<Arc<Quota>> =
    LazyLock::new(|| Quota::new(*descriptors::LIMIT / DESCRIPTORS_PER_STREAM));

/// Those of one set of backends on one loop.
pub struct Places(Arc<Quota>);

/// It is held from a request's first byte to its response's last.
pub struct Place {
    _exchange: Share,
    _stream: Option<Share>,
    pub active: Option<Active>,
}

/// Counts a request among those that one backend has under way.
pub struct Active(Arc<Backends>, usize);

impl Active {
    pub fn new(backends: &Arc<Backends>, index: usize) -> Self {
        backends.counts[index].active.fetch_add(1, Relaxed);
        Active(backends.clone(), index)
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        self.0.counts[self.1].active.fetch_sub(1, Relaxed);
    }
}

impl Places {
    pub fn new() -> Self {
        Places(Quota::new(EXCHANGES))
    }

    /// `None` if all are taken, or the request's connection has held its share for too long.
    #[inline]
    pub async fn take(&self, request: &Request) -> Option<Place> {
        if self.0.is_spent() {
            return None;
        }
        let _exchange = share(&self.0, request).await?;
        let is_stream = request.version >= Version::HTTP_2;
        let _stream = if is_stream { Some(share(&STREAMS, request).await?) } else { None };
        Some(Place { _exchange, _stream, active: None })
    }
}

#[inline]
async fn share(quota: &Arc<Quota>, request: &Request) -> Option<Share> {
    match quota.try_take(request) {
        None => Box::pin(quota.take(request)).await,
        share => share,
    }
}
