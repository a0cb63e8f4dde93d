//! What each loop counts for itself. The server adds the loops up.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::StatusCode;

#[derive(Clone, Copy)]
pub enum Metric {
    Status2xx,
    Status3xx,
    Status4xx,
    Status5xx,
    SentBytes,
    ResponseMicros,
    Connections,
    Http3Connections,
    OpenConnections,
    Evicted,
    Refused,
    LimitedConnections,
    LimitedRequests,
    TlsFailures,
    Retries,
    CacheHits,
    CacheMisses,
    CacheBytes,
    CacheFiles,
    ReadAheadBytes,
}

impl Metric {
    pub const COUNT: usize = Metric::ReadAheadBytes as usize + 1;
}

/// The upper ends of the buckets that responses are timed into, in microseconds.
pub const TIME_BUCKETS: [u64; 14] = [
    250,
    1000,
    2500,
    5000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    10_000_000,
    u64::MAX,
];

/// Written by one thread only, so it needs no locked instruction; aligned to share no cache line.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Counters {
    values: [AtomicU64; Metric::COUNT],
    timed: [AtomicU64; TIME_BUCKETS.len()],
}

/// What one loop counts for one site.
#[derive(Debug)]
pub struct SiteCounters {
    pub name: String,
    pub counters: Arc<Counters>,
}

impl Counters {
    pub fn get(&self, metric: Metric) -> u64 {
        self.values[metric as usize].load(Relaxed)
    }

    pub fn set(&self, metric: Metric, value: u64) {
        self.values[metric as usize].store(value, Relaxed);
    }

    pub fn add(&self, metric: Metric, amount: u64) {
        self.set(metric, self.get(metric) + amount);
    }

    pub fn subtract(&self, metric: Metric, amount: u64) {
        self.set(metric, self.get(metric) - amount);
    }

    /// The responses in one of the [`TIME_BUCKETS`].
    pub fn timed(&self, bucket: usize) -> u64 {
        self.timed[bucket].load(Relaxed)
    }

    pub fn count_time(&self, taken: Duration) {
        let micros = taken.as_micros() as u64;
        let bucket = TIME_BUCKETS.partition_point(|&end| end < micros);
        self.timed[bucket].store(self.timed(bucket) + 1, Relaxed);
        self.add(Metric::ResponseMicros, micros);
    }

    pub fn count_response(&self, status: StatusCode, bytes: u64) {
        let class = match status.as_u16() {
            ..300 => Metric::Status2xx,
            300..400 => Metric::Status3xx,
            400..500 => Metric::Status4xx,
            500.. => Metric::Status5xx,
        };
        self.add(class, 1);
        self.add(Metric::SentBytes, bytes);
    }
}
