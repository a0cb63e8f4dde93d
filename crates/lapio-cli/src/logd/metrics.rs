//! What has been counted for each listener, and its page in Prometheus's text format.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Changed by one thread only, so it needs no locked instruction.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn add(&self, amount: u64) {
        self.0.store(self.get() + amount, Relaxed);
    }

    pub fn subtract(&self, amount: u64) {
        self.0.store(self.get() - amount, Relaxed);
    }
}

/// One socket that logd listens on.
#[derive(Default)]
pub struct Listener {
    /// Its place in [`Metrics`].
    pub index: usize,
    /// As its flag is named, such as `tcp`.
    pub protocol: &'static str,
    pub address: String,
    pub received: Counter,
    pub written: Counter,
    pub filtered: Counter,
    pub dropped: Counter,
    pub cut: Counter,
    pub open_connections: Counter,
    pub failed_connections: Counter,
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.protocol, self.address)
    }
}

type Series = (&'static str, &'static str, fn(&Listener) -> &Counter);

/// A name that ends in `_total` is a counter.
const SERIES: [Series; 7] = [
    ("received_total", "Messages that arrived, dropped ones included.", |l| &l.received),
    ("written_total", "Records that the output has taken.", |l| &l.written),
    ("filtered_total", "Messages left out for their severity.", |l| &l.filtered),
    ("dropped_total", "Datagrams that there was no room for.", |l| &l.dropped),
    ("cut_total", "Records that are marked as truncated.", |l| &l.cut),
    ("open_connections", "Connections open now.", |l| &l.open_connections),
    ("failed_connections_total", "Connections ended by a fault.", |l| &l.failed_connections),
];

/// Shows as the page that Prometheus reads.
#[derive(Clone, Default)]
pub struct Metrics {
    pub listeners: Vec<Arc<Listener>>,
}

impl Metrics {
    pub fn add(&mut self, protocol: &'static str, address: impl fmt::Display) -> Arc<Listener> {
        let (index, address) = (self.listeners.len(), address.to_string());
        let listener = Arc::new(Listener { index, protocol, address, ..Listener::default() });
        self.listeners.push(listener.clone());
        listener
    }

    /// The records that the output has yet to take. Only the loop gets an exact answer.
    pub fn unwritten(&self) -> u64 {
        let settled = |l: &Listener| l.written.get() + l.filtered.get() + l.dropped.get();
        self.listeners.iter().map(|l| l.received.get().saturating_sub(settled(l))).sum()
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, help, counter) in SERIES {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            writeln!(f, "# HELP lapio_logd_{name} {help}\n# TYPE lapio_logd_{name} {kind}")?;
            for listener in &self.listeners {
                let label = listener.to_string();
                let label = label.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
                let value = counter(listener).get();
                writeln!(f, r#"lapio_logd_{name}{{listener="{label}"}} {value}"#)?;
            }
        }
        Ok(())
    }
}
