//! The next server's URL.

use std::fmt;
use std::str::FromStr;

/// Each with whether it is RELP, whether it is encrypted, and its usual port.
const SCHEMES: [(&str, bool, bool, Option<u16>); 4] = [
    ("relp", true, false, None),
    ("relp-tls", true, true, None),
    ("tls", false, true, Some(6514)),
    ("tcp", false, false, Some(514)),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub is_relp: bool,
    pub is_encrypted: bool,
    /// An IPv6 address has its brackets.
    pub host: String,
    pub port: u16,
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Target, &'static str> {
        const EXPECTED: &str = "expected relp://HOST:PORT, or the same with relp-tls, tls or tcp";
        let (scheme, rest) = text.trim().split_once("://").ok_or(EXPECTED)?;
        let known = SCHEMES.into_iter().find(|known| known.0.eq_ignore_ascii_case(scheme));
        let (_, is_relp, is_encrypted, usual_port) = known.ok_or(EXPECTED)?;
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        let (host, port) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok().filter(|&port| port > 0)),
            None => (rest, usual_port),
        };
        let is_name = !host.is_empty()
            && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let inside = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        if !is_name && inside.is_none_or(|address| address.parse::<std::net::Ipv6Addr>().is_err()) {
            return Err(EXPECTED);
        }
        let port = port.ok_or("it needs a port, as in relp://logs.example.net:2514")?;
        Ok(Target { is_relp, is_encrypted, host: host.into(), port })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = SCHEMES.iter().find(|it| (it.1, it.2) == (self.is_relp, self.is_encrypted));
        write!(f, "{}://{}:{}", scheme.map_or("", |it| it.0), self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_as_people_write_them() {
        for (typed, meant) in [
            (" RELP://logs:2514/", "relp://logs:2514"),
            ("tls://[::1]", "tls://[::1]:6514"),
            ("tcp://10.0.0.1", "tcp://10.0.0.1:514"),
        ] {
            assert_eq!(typed.parse::<Target>().unwrap().to_string(), meant);
        }
        for typed in [
            "@@logs:514",
            "udp://logs:514",
            "relp://logs",
            "tcp://::1",
            "tcp://a:1/b",
            "tcp://:514",
        ] {
            assert!(typed.parse::<Target>().is_err(), "{typed}");
        }
    }
}
