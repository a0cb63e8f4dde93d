//! The sum of the loops' counters, in Prometheus's text format.

use std::fmt::{self, Display};
use std::sync::{Arc, Mutex, PoisonError};

use crate::counters::{Counters, Metric};

/// Each series with its name and its help. A name that ends in `_total` is a counter.
const SERIES: [(Metric, &str, &str); Metric::COUNT] = [
    (Metric::Status2xx, r#"responses_total{class="2xx"}"#, "Responses, by class of status."),
    (Metric::Status3xx, r#"responses_total{class="3xx"}"#, ""),
    (Metric::Status4xx, r#"responses_total{class="4xx"}"#, ""),
    (Metric::Status5xx, r#"responses_total{class="5xx"}"#, ""),
    (Metric::SentBytes, "sent_bytes_total", "Bytes of response bodies."),
    (Metric::Connections, "connections_total", "Connections served."),
    (Metric::OpenConnections, "open_connections", "Connections open now."),
    (Metric::Evicted, "evicted_connections_total", "Waiting connections closed to make room."),
    (Metric::Refused, "refused_connections_total", "Connections turned away at the limit."),
    (Metric::TlsFailures, "tls_failures_total", "Connections ended by a TLS error."),
    (Metric::CacheHits, "cache_hits_total", "Lookups answered from the cache."),
    (Metric::CacheMisses, "cache_misses_total", "Lookups that went to the file system."),
    (Metric::CacheBytes, "cache_bytes", "Memory held by the cache."),
    (Metric::CacheFiles, "cache_open_files", "Descriptors held by the cache."),
    (Metric::ReadAheadBytes, "read_ahead_bytes", "The part of the read-ahead budget in use."),
    (Metric::LogDrops, "log_dropped_lines_total", "Access log lines that were not written."),
];

/// The counters of every thread. Shows as the page that Prometheus reads.
#[derive(Default)]
pub struct Registry(Mutex<Vec<Arc<Counters>>>);

impl Registry {
    pub fn register(&self) -> Arc<Counters> {
        let counters = Arc::<Counters>::default();
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(counters.clone());
        counters
    }

    pub fn sum(&self, metric: Metric) -> u64 {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.iter().map(|counters| counters.get(metric)).sum()
    }
}

impl Display for Registry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (metric, series, help) in SERIES {
            if !help.is_empty() {
                let name = series.split_once('{').map_or(series, |(name, _)| name);
                let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
                writeln!(f, "# HELP lapio_http_{name} {help}\n# TYPE lapio_http_{name} {kind}")?;
            }
            writeln!(f, "lapio_http_{series} {}", self.sum(metric))?;
        }
        Ok(())
    }
}
