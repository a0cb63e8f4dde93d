//! What the server has counted, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::{Arc, Mutex, PoisonError};

use crate::counters::{Counters, Metric, TIME_BUCKETS};

const CLASSES: [(Metric, &str); 4] = [
    (Metric::Status2xx, "2xx"),
    (Metric::Status3xx, "3xx"),
    (Metric::Status4xx, "4xx"),
    (Metric::Status5xx, "5xx"),
];

/// The series that have no label, with their names and their help.
const SERIES: &[(Metric, &str, &str)] = &[
    (Metric::Connections, "connections_total", "Connections served."),
    (Metric::Http3Connections, "http3_connections_total", "Those of them that were HTTP/3."),
    (Metric::OpenConnections, "open_connections", "Connections open now."),
    (Metric::Evicted, "evicted_connections_total", "Waiting connections closed to make room."),
    (Metric::Refused, "refused_connections_total", "Connections turned away at the limit."),
    (Metric::LimitedConnections, "limited_connections_total", "Connections past a client's limit."),
    (Metric::LimitedRequests, "limited_requests_total", "Requests past a client's rate."),
    (Metric::TlsFailures, "tls_failures_total", "Connections ended by a TLS error."),
    (Metric::Retries, "http3_retries_total", "Handshakes told to prove their address first."),
    (Metric::CacheHits, "cache_hits_total", "Lookups answered from the cache."),
    (Metric::CacheMisses, "cache_misses_total", "Lookups that went to the file system."),
    (Metric::CacheBytes, "cache_bytes", "Memory held by the cache."),
    (Metric::CacheFiles, "cache_open_files", "Descriptors held by the cache."),
    (Metric::ReadAheadBytes, "read_ahead_bytes", "The part of the read-ahead budget in use."),
];

/// The counters of every thread: for the whole server, and for each site.
#[derive(Default)]
pub struct Registry(Mutex<BTreeMap<Option<String>, Vec<Arc<Counters>>>>);

/// The page that Prometheus reads.
#[derive(Default)]
pub struct Page {
    pub text: String,
    family: String,
}

type Labels<'a> = [(&'a str, &'a str)];
/// The counters of each loop, for the series with these labels.
type Group<'a> = (Vec<(&'a str, &'a str)>, &'a [Arc<Counters>]);

fn sum(all: &[Arc<Counters>], metric: Metric) -> u64 {
    all.iter().map(|counters| counters.get(metric)).sum()
}

impl Registry {
    pub fn register(&self, site: Option<&str>) -> Arc<Counters> {
        let counters = Arc::<Counters>::default();
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.entry(site.map(Into::into)).or_default().push(counters.clone());
        counters
    }

    pub fn describe(&self, page: &mut Page, is_timed: bool) {
        let mut sites = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let whole = sites.remove(&None).unwrap_or_default();
        page.responses("", &[(Vec::new(), &whole)], is_timed);
        let named = sites
            .iter()
            .filter_map(|(site, all)| Some((vec![("site", site.as_deref()?)], &all[..])));
        if !sites.is_empty() {
            page.responses("site_", &named.collect::<Vec<_>>(), is_timed);
        }
        for &(metric, name, help) in SERIES {
            page.family(name, help);
            page.sample("", &[], sum(&whole, metric));
        }
    }
}

impl Page {
    /// Starts a family of samples. Its name tells its type.
    pub fn family(&mut self, name: &str, help: &str) {
        let kind = match name {
            _ if name.ends_with("_total") => "counter",
            _ if name.ends_with("_duration_seconds") => "histogram",
            _ => "gauge",
        };
        self.family = format!("lapio_http_{name}");
        self.text += &format!("# HELP {0} {help}\n# TYPE {0} {kind}\n", self.family);
    }

    pub fn sample(&mut self, suffix: &str, labels: &Labels, value: impl Display) {
        let escaped =
            |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let pairs = labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escaped(text)));
        let pairs = pairs.collect::<Vec<_>>().join(",");
        let labels = if pairs.is_empty() { pairs } else { format!("{{{pairs}}}") };
        writeln!(self.text, "{}{suffix}{labels} {value}", self.family).expect("a string grows");
    }

    /// Each name has the time of the first of its certificates to expire.
    #[cfg(feature = "tls")]
    pub fn certificates(&mut self, all: &[lapio::tls::Identity]) {
        let mut expiries = BTreeMap::new();
        for identity in all {
            let time = identity
                .expires()
                .duration_since(std::time::UNIX_EPOCH)
                .unwrap_or_default()
                .as_secs();
            let first =
                expiries.entry(identity.names().first().map_or("", String::as_str)).or_insert(time);
            *first = time.min(*first);
        }
        self.family(
            "certificate_expiry_timestamp_seconds",
            "When a certificate stops being valid.",
        );
        expiries.iter().for_each(|(name, time)| self.sample("", &[("name", name)], time));
    }

    #[cfg(feature = "proxy")]
    pub fn backends<'a>(
        &mut self,
        reports: impl Iterator<Item = crate::conn::upstream::Report<'a>>,
    ) {
        let mut sums = BTreeMap::<String, [u64; 3]>::new();
        for report in reports {
            let [requests, failures, resting] = sums.entry(report.address.to_string()).or_default();
            *requests += report.requests;
            *failures += report.failures;
            *resting |= u64::from(report.is_down);
        }
        let families = [
            ("backend_requests_total", "Requests passed to a backend."),
            ("backend_failures_total", "Requests that a backend failed to answer."),
            ("backend_resting", "1 while a backend is passed over, after a failure."),
        ];
        for (index, (name, help)) in families.into_iter().enumerate().filter(|_| !sums.is_empty()) {
            self.family(name, help);
            sums.iter()
                .for_each(|(address, it)| self.sample("", &[("backend", address)], it[index]));
        }
    }

    fn responses(&mut self, prefix: &str, groups: &[Group], is_timed: bool) {
        self.family(&format!("{prefix}responses_total"), "Responses, by class of status.");
        for (labels, all) in groups {
            for (metric, class) in CLASSES {
                self.sample("", &[labels, &[("class", class)][..]].concat(), sum(all, metric));
            }
        }
        self.family(&format!("{prefix}sent_bytes_total"), "Bytes of response bodies.");
        groups
            .iter()
            .for_each(|(labels, all)| self.sample("", labels, sum(all, Metric::SentBytes)));
        if is_timed {
            let help = "Time from a request's head to the last of its response.";
            self.family(&format!("{prefix}response_duration_seconds"), help);
            groups.iter().for_each(|(labels, all)| self.times(labels, all));
        }
    }

    fn times(&mut self, labels: &Labels, all: &[Arc<Counters>]) {
        let (seconds, mut count) = (|micros: u64| micros as f64 / 1e6, 0);
        for (bucket, end) in TIME_BUCKETS.into_iter().enumerate() {
            count += all.iter().map(|counters| counters.timed(bucket)).sum::<u64>();
            let end = if end == u64::MAX { "+Inf".into() } else { seconds(end).to_string() };
            self.sample("_bucket", &[labels, &[("le", &*end)]].concat(), count);
        }
        self.sample("_sum", labels, seconds(sum(all, Metric::ResponseMicros)));
        self.sample("_count", labels, count);
    }
}
