//! What each loop counts for itself. The server adds the loops up.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::StatusCode;

#[derive(Clone, Copy)]
pub enum Metric {
    Status2xx,
    Status3xx,
    Status4xx,
    Status5xx,
    SentBytes,
    Connections,
    OpenConnections,
    Evicted,
    Refused,
    TlsFailures,
    CacheHits,
    CacheMisses,
    CacheBytes,
    CacheFiles,
    ReadAheadBytes,
    LogDrops,
}

impl Metric {
    pub const COUNT: usize = Metric::LogDrops as usize + 1;
}

/// Written by one thread only, so it needs no locked instruction; aligned to share no cache line.
#[derive(Default)]
#[repr(align(128))]
pub struct Counters([AtomicU64; Metric::COUNT]);

impl Counters {
    pub fn get(&self, metric: Metric) -> u64 {
        self.0[metric as usize].load(Relaxed)
    }

    pub fn set(&self, metric: Metric, value: u64) {
        self.0[metric as usize].store(value, Relaxed);
    }

    pub fn add(&self, metric: Metric, amount: u64) {
        self.set(metric, self.get(metric) + amount);
    }

    pub fn subtract(&self, metric: Metric, amount: u64) {
        self.set(metric, self.get(metric) - amount);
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
