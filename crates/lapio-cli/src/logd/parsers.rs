//! The values of settings, as people type them.

use super::syslog::SEVERITIES;
use crate::values;
use jiff::SignedDuration;
use lapio::runtime::Backend;
use std::convert::Infallible;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

pub fn address(text: &str) -> Result<SocketAddr, String> {
    let hint = "try 127.0.0.1:5514, or :5514 for every interface";
    let text = values::address(text).map_err(|_| format!("it needs a port ({hint})"))?;
    let found = text.to_socket_addrs().map_err(|error| format!("{error} ({hint})"))?;
    // Senders that are told `localhost` mostly use IPv4.
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| format!("it has no address ({hint})"))
}

pub fn frame_size(text: &str) -> Result<usize, &'static str> {
    let size = values::size(text).ok().filter(|size| (480..=1 << 20).contains(size));
    size.ok_or("expected a size from 480 to 1M, such as 64K")
}

pub fn file_size(text: &str) -> Result<u64, &'static str> {
    // Far more likely than a file of 100 bytes is a forgotten unit.
    let size = values::size(text).ok().filter(|&size| size >= 1024);
    size.map(|size| size as u64).ok_or("expected a size of at least 1K, such as 100M")
}

pub fn period(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let named =
        [("hourly", "1h"), ("daily", "1d"), ("weekly", "7d")].into_iter().find(|n| n.0 == text);
    let time = values::duration(named.map_or(&text, |(_, time)| time)).ok();
    let has_unit = text.ends_with(|last: char| last.is_ascii_alphabetic());
    time.filter(|time| has_unit && time.as_secs() > 0 && time.subsec_nanos() == 0)
        .ok_or("expected a time in whole seconds, such as 15m, 1h or 7d")
}

pub fn severity(text: &str) -> Result<u8, String> {
    let text = text.trim().to_ascii_lowercase();
    let name = match &*text {
        "emergency" => "emerg",
        "critical" => "crit",
        "error" => "err",
        "warn" => "warning",
        name => name,
    };
    let found =
        (0..).zip(SEVERITIES).find(|&(code, known)| known == name || name.parse() == Ok(code));
    found.map(|(code, _)| code).ok_or_else(|| format!("expected one of {}", SEVERITIES.join(", ")))
}

pub fn interval(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim();
    let parsed = if text.eq_ignore_ascii_case("off") {
        Some(Duration::MAX)
    } else if let Ok(seconds) = text.parse() {
        Duration::try_from_secs_f64(seconds).ok()
    } else {
        text.parse::<SignedDuration>().ok().and_then(|signed| signed.try_into().ok())
    };
    parsed.ok_or("expected a time such as 200ms or 5s, or off")
}

pub fn path(text: &str) -> Result<PathBuf, Infallible> {
    Ok(text.into())
}

pub fn count<const MOST: usize>(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=MOST).contains(count));
    count.ok_or_else(|| format!("expected a number from 1 to {MOST}"))
}

pub fn queue_size(text: &str) -> Result<u64, &'static str> {
    file_size(text).map_err(|_| "expected a size of at least 1K, such as 10G")
}

pub fn switch(text: &str) -> Result<bool, &'static str> {
    match text.trim() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err("expected true or false"),
    }
}

pub fn choice<T: clap::ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(text.trim(), true).map_err(|_| {
        let values = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
        format!("expected one of {}", names.join(", "))
    })
}

/// The best backend that works, or one by name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BackendChoice(pub Option<Backend>);

pub fn backend(name: &str) -> Result<BackendChoice, String> {
    if name.is_empty() || name.eq_ignore_ascii_case("auto") {
        return Ok(BackendChoice(None));
    }
    name.parse().map(|backend| BackendChoice(Some(backend))).map_err(|error| format!("{error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_periods_and_severities_are_read_as_people_write_them() {
        assert_eq!(["64K", "65536", "64 KiB"].map(frame_size), [Ok(65_536); 3]);
        assert_eq!(["1d", "24h", "Daily"].map(period), [Ok(Duration::from_secs(86_400)); 3]);
        assert!(["warning", "WARN", "4"].iter().all(|text| severity(text) == Ok(4)));
        assert!(frame_size("2M").is_err() && file_size("100").is_err() && severity("8").is_err());
        assert!(["0s", "500ms", "7"].iter().all(|text| period(text).is_err()));
    }

    #[test]
    fn interval_is_read_as_people_write_it() {
        for (text, millis) in [("0", 0), ("2", 2000), ("0.5", 500), ("200ms", 200), ("1 m", 60_000)]
        {
            assert_eq!(interval(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        assert_eq!(interval("OFF"), Ok(Duration::MAX));
        assert!(["", "-1", "-1s", "soon", "NaN"].iter().all(|text| interval(text).is_err()));
    }
}
