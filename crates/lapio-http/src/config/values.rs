//! Addresses, times and sizes, as people type them. An error says what is expected.

use std::num::NonZeroU32;
use std::time::Duration;

/// Longer waits are no use, and far longer ones overflow the clock.
const LONGEST_TIME: Duration = Duration::from_secs(365 * 24 * 3600);

/// Where a server listens unless it is told.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8080";

/// Gives `HOST:PORT`, also for `PORT` (this machine only) and `:PORT` (every IPv4 address).
pub fn address(typed: &str) -> Result<String, String> {
    let typed = typed.trim();
    let bare = typed.split_once("://").map_or(typed, |(_, rest)| rest.trim_end_matches('/'));
    let (host, port) = match bare.rsplit_once(':') {
        Some(("" | "*", port)) => ("0.0.0.0", port),
        Some(parts) => parts,
        None => ("127.0.0.1", bare),
    };
    if port.parse::<u16>().is_err() || (host.contains(':') && !host.starts_with('[')) {
        return Err("expected an address with a port, such as 127.0.0.1:8080 or [::1]:8080".into());
    }
    Ok(format!("{host}:{port}"))
}

/// Such as `500ms`, `30s`, `5m`, `2h` or `1d`. A number alone is seconds.
pub fn duration(typed: &str) -> Result<Duration, String> {
    if typed.trim_end().ends_with('M') {
        return Err("M could be minutes or months (write m for minutes, or d for days)".into());
    }
    let (minute, hour, day) = (60.0, 3600.0, 86_400.0);
    let units = [
        ("ms", 0.001),
        ("", 1.0),
        ("s", 1.0),
        ("m", minute),
        ("min", minute),
        ("h", hour),
        ("d", day),
    ];
    let seconds = quantity(&typed.to_ascii_lowercase(), &units);
    let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|&time| time <= LONGEST_TIME)
        .ok_or_else(|| "expected a time such as 500ms, 30s or 5m, of at most a year".into())
}

/// A [`duration`] that is not zero.
pub fn timeout(typed: &str) -> Result<Duration, String> {
    Some(duration(typed)?)
        .filter(|time| !time.is_zero())
        .ok_or_else(|| "a timeout cannot be zero (give a long one, such as 24h)".into())
}

/// A count, and the time that it is for: `10/s`, `10r/s` or `300/5m`.
pub fn rate(typed: &str) -> Result<(NonZeroU32, Duration), String> {
    let parsed = typed.split_once('/').and_then(|(count, time)| {
        let one = if time.trim().starts_with(char::is_alphabetic) { "1" } else { "" };
        count.trim().trim_end_matches('r').parse().ok().zip(timeout(&format!("{one}{time}")).ok())
    });
    parsed.ok_or_else(|| "expected a rate such as 10/s or 300/5m".into())
}

/// Units are powers of 1,024, however they are spelt.
pub fn size(typed: &str) -> Result<usize, String> {
    let units = [("", 1.0), ("k", 1024.0), ("m", 1024f64.powi(2)), ("g", 1024f64.powi(3))];
    let typed = typed.trim().to_ascii_lowercase();
    let bytes = quantity(typed.trim_end_matches("ib").trim_end_matches('b'), &units);
    bytes
        .map(|bytes| bytes as usize)
        .ok_or_else(|| "expected a size such as 512K, 64M or 1G".into())
}

fn quantity(typed: &str, units: &[(&str, f64)]) -> Option<f64> {
    let typed = typed.trim();
    let digits = typed.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(typed.len());
    let (number, unit) = typed.split_at(digits);
    let (_, scale) = units.iter().find(|(name, _)| *name == unit.trim_start())?;
    Some(number.parse::<f64>().ok()? * scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_may_be_short_or_pasted() {
        for (typed, expected) in [
            ("8080", "127.0.0.1:8080"),
            (":80", "0.0.0.0:80"),
            (" [::1]:80", "[::1]:80"),
            ("http://localhost:3000/", "localhost:3000"),
        ] {
            assert_eq!(address(typed).as_deref(), Ok(expected));
        }
        for typed in ["", "localhost", "0.0.0.0", "::1", "127.0.0.1:99999"] {
            assert!(address(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn a_rate_is_a_count_and_a_time() {
        for typed in ["10/m", "10r/m", " 10 / 60s", "10/min"] {
            assert_eq!(
                rate(typed),
                Ok((10.try_into().unwrap(), Duration::from_secs(60))),
                "{typed}"
            );
        }
        assert!(["10", "10/", "0/s", "10/0", "/s"].iter().all(|typed| rate(typed).is_err()));
    }

    #[test]
    fn times_and_sizes_take_the_usual_units() {
        for typed in ["90", "90s", "1.5m", " 90 S", "90000ms"] {
            assert_eq!(timeout(typed), Ok(Duration::from_secs(90)), "{typed}");
        }
        for typed in ["2097152", "2M", "2 MiB", "2mb", "2048k"] {
            assert_eq!(size(typed), Ok(2 << 20), "{typed}");
        }
        for typed in ["", "-1", "1,5", "soon", "9999999999999999h"] {
            assert!(duration(typed).is_err() && size(typed).is_err(), "{typed}");
        }
        assert!(timeout("0").is_err());
    }
}
