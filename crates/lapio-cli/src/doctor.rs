//! `lapio doctor`: which backends work on this machine, and the limits that a server will meet.

use std::io::{self, Write};
use std::thread;

use lapio::runtime::Backend;

use crate::os;
use crate::serve::capacity::default_connections;

pub fn run() -> io::Result<()> {
    let mut report = format!("lapio {}\n\nBackends, best first\n", env!("CARGO_PKG_VERSION"));
    let mut best = None;
    for &backend in Backend::ALL {
        let state = match backend.probe() {
            Ok(()) if *best.get_or_insert(backend) == backend => "works (the default)".into(),
            Ok(()) => "works".into(),
            Err(error) => format!("does not work: {error}"),
        };
        report += &row(&backend.to_string(), &state);
    }
    if let Some(name) = std::env::var("LAPIO_BACKEND").ok().filter(|name| !name.is_empty()) {
        report += &match name.parse::<Backend>() {
            Ok(backend) => format!("  LAPIO_BACKEND asks for {backend}\n"),
            Err(error) => format!("  LAPIO_BACKEND is wrong: {error}\n"),
        };
    }

    let (descriptors, memlock) = (os::descriptor_limit(), os::locked_memory_limit());
    let show = |limit: Option<u64>, scale, unit| {
        limit.map_or("unlimited".into(), |n| format!("{}{unit}", n / scale))
    };
    let (soft, hard) = (show(descriptors.soft, 1, ""), show(descriptors.hard, 1, ""));
    let connections = default_connections(descriptors.hard);
    report += "\nLimits\n";
    report +=
        &row("descriptors", &format!("{soft}, which `lapio serve` raises to {hard} (ulimit -Hn)"));
    report += &row("connections", &format!("{connections} by default in `lapio serve`"));
    report += &row(
        "memlock",
        &format!(
            "{} (ulimit -l); io_uring's rings may count against it",
            show(memlock.soft, 1024, " KiB")
        ),
    );
    report += &row("cores", &thread::available_parallelism().map_or(1, usize::from).to_string());
    io::stdout().write_all(report.as_bytes())?;
    best.map(drop).ok_or_else(|| io::Error::other("no backend works on this machine"))
}

fn row(name: &str, text: &str) -> String {
    format!("  {name:<12} {text}\n")
}
