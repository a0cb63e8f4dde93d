//! What has been counted for each listener and output, and its page in Prometheus's text format.

use super::output::Status;
use std::fmt::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn add(&self, amount: u64) {
        if amount > 0 {
            self.0.fetch_add(amount, Relaxed);
        }
    }

    pub fn subtract(&self, amount: u64) {
        self.0.fetch_sub(amount, Relaxed);
    }
}

/// What one read came to. It is added to its listener's counters all at once.
#[derive(Default)]
pub struct Tally {
    pub received: u64,
    pub filtered: u64,
    pub dropped: u64,
    pub cut: u64,
}

/// One socket that logd listens on.
#[derive(Default)]
pub struct Listener {
    /// Its place in [`Listeners`].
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

impl Listener {
    pub fn add(&self, tally: Tally) {
        self.received.add(tally.received);
        self.filtered.add(tally.filtered);
        self.dropped.add(tally.dropped);
        self.cut.add(tally.cut);
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.protocol, self.address)
    }
}

#[derive(Clone, Default)]
pub struct Listeners(pub Vec<Arc<Listener>>);

impl Listeners {
    pub fn add(&mut self, protocol: &'static str, address: impl fmt::Display) -> Arc<Listener> {
        let (index, address) = (self.0.len(), address.to_string());
        let listener = Arc::new(Listener { index, protocol, address, ..Listener::default() });
        self.0.push(listener.clone());
        listener
    }
}

/// A name that ends in `_total` is a counter.
type Series<T> = (&'static str, &'static str, fn(&T) -> &Counter);

const OF_LISTENERS: [Series<Listener>; 7] = [
    ("received_total", "Messages that arrived, dropped ones included.", |l| &l.received),
    ("written_total", "Messages that their first output has taken.", |l| &l.written),
    ("filtered_total", "Messages that no output wanted.", |l| &l.filtered),
    ("dropped_total", "Datagrams that there was no room for.", |l| &l.dropped),
    ("cut_total", "Records that are marked as truncated.", |l| &l.cut),
    ("open_connections", "Connections open now.", |l| &l.open_connections),
    ("failed_connections_total", "Connections ended by a fault.", |l| &l.failed_connections),
];

const OF_OUTPUTS: [Series<Status>; 2] = [
    ("output_written_total", "Records that an output has taken.", |o| &o.written),
    ("output_dropped_total", "Datagrams that an output had no room for.", |o| &o.dropped),
];

const OF_RELAYS: [Series<Status>; 4] = [
    ("forwarded_total", "Messages that the next server has taken.", |o| &o.forwarded),
    ("forward_connected", "Whether there is a connection to it.", |o| &o.connected),
    ("queue_bytes", "What the queue holds for it.", |o| &o.backlog),
    ("queue_damaged_total", "Places in the queue that could not be read.", |o| &o.damaged),
];

/// `certificates` has each one's file, and when it expires.
pub fn page(
    listeners: &Listeners,
    outputs: &[Arc<Status>],
    certificates: &[(String, SystemTime)],
) -> String {
    let mut page = String::new();
    for (name, help, counter) in OF_LISTENERS {
        series(
            &mut page,
            name,
            help,
            "listener",
            listeners.0.iter().map(|l| (l.to_string(), counter(l).get())),
        );
    }
    for (all, only_relays) in [(&OF_OUTPUTS[..], false), (&OF_RELAYS, true)] {
        for (name, help, counter) in all {
            let outputs = outputs.iter().filter(|output| output.is_relay || !only_relays);
            series(
                &mut page,
                name,
                help,
                "output",
                outputs.map(|o| (o.name.clone(), counter(o).get())),
            );
        }
    }
    let seconds = |time: &SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let expiries = certificates.iter().map(|(file, time)| (file.clone(), seconds(time)));
    series(
        &mut page,
        "certificate_expiry_timestamp_seconds",
        "When a certificate expires.",
        "file",
        expiries,
    );
    page
}

fn series(
    page: &mut String,
    name: &str,
    help: &str,
    key: &str,
    samples: impl Iterator<Item = (String, u64)>,
) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let _ = writeln!(page, "# HELP lapio_logd_{name} {help}\n# TYPE lapio_logd_{name} {kind}");
    for (label, value) in samples {
        let label = label.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let _ = writeln!(page, r#"lapio_logd_{name}{{{key}="{label}"}} {value}"#);
    }
}
