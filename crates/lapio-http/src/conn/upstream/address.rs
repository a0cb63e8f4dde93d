//! Where a backend listens.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, io};

use http::Uri;

use super::os;
use crate::error::invalid;
use crate::limits::proxy::WEIGHT;

/// `http://HOST[:PORT]`, `https://HOST[:PORT]` or `unix:PATH`, or for HTTP/2 with no TLS
/// `h2c://HOST[:PORT]` or `h2c+unix:PATH`. Its share of the requests may follow, as ` weight=3`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub(super) endpoint: Endpoint,
    scheme: Scheme,
    weight: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Endpoint {
    /// The host and the port, with an IPv6 address in brackets.
    Tcp(String),
    Unix(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Scheme {
    Http,
    Https,
    H2c,
    FastCgi,
}

impl Address {
    pub(crate) fn without_weight(&self) -> Self {
        Address { weight: 1, ..self.clone() }
    }

    /// The scheme and the authority of a URL.
    pub(crate) fn of_origin(origin: &str) -> io::Result<Self> {
        let refuse = |why| invalid(format!("{origin:?} cannot start a URL: {why}"));
        Address::of_url(origin, "write http://HOST, https://HOST or h2c://HOST").map_err(refuse)
    }

    pub(crate) fn through_unix_socket(self, path: &Path) -> io::Result<Self> {
        match self.scheme {
            Scheme::Https => Err(invalid("there is no TLS on a Unix socket: write http://")),
            _ => Ok(Address { endpoint: Endpoint::Unix(path.into()), ..self }),
        }
    }

    /// The `Host` of a request that came with none.
    pub(crate) fn authority(&self) -> &str {
        if let Endpoint::Tcp(authority) = &self.endpoint { authority } else { "localhost" }
    }

    /// The name that its certificate must have, if it speaks TLS.
    pub(crate) fn tls_name(&self) -> Option<&str> {
        let (host, _) = self.authority().rsplit_once(':')?;
        (self.scheme == Scheme::Https).then_some(host)
    }

    pub(super) fn may_speak_http2(&self) -> bool {
        matches!(self.scheme, Scheme::Https | Scheme::H2c)
    }

    pub(super) fn is_h2c(&self) -> bool {
        self.scheme == Scheme::H2c
    }

    /// The same place, where a FastCGI server listens.
    pub(crate) fn for_fastcgi(&self) -> Self {
        Address { scheme: Scheme::FastCgi, ..self.clone() }
    }

    pub(super) fn is_fastcgi(&self) -> bool {
        self.scheme == Scheme::FastCgi
    }

    pub(super) fn weight(&self) -> u32 {
        self.weight
    }

    fn of_url(text: &str, expected: &'static str) -> Result<Self, &'static str> {
        let url: Uri = text.parse().or(Err(expected))?;
        let (scheme, usual_port) = match url.scheme_str() {
            Some("http") => (Scheme::Http, 80),
            Some("https") => (Scheme::Https, 443),
            Some(other) if other.eq_ignore_ascii_case("h2c") => (Scheme::H2c, 80),
            Some("grpc" | "grpcs") => return Err("gRPC needs only h2c://HOST:PORT, or https://"),
            _ => return Err(expected),
        };
        let authority = url.authority().filter(|it| !it.host().is_empty()).ok_or(expected)?;
        if url.path() != "/" || text.contains(['?', '#']) {
            return Err("leave out the path, since a request's own goes on unchanged");
        }
        let host = authority.host();
        let port = match authority.port_u16() {
            None if authority.as_str() == host => usual_port,
            Some(port @ 1..) => port,
            _ => return Err("its port must be 1 to 65535"),
        };
        let endpoint = Endpoint::Tcp(format!("{}:{port}", host.to_ascii_lowercase()));
        Ok(Address { endpoint, scheme, weight: 1 })
    }

    fn of_socket(path: &str, scheme: Scheme) -> Result<Self, &'static str> {
        match path.strip_prefix("//").unwrap_or(path) {
            _ if !os::HAS_UNIX_SOCKETS => Err("this system has no Unix sockets"),
            "" => Err("a path must follow, as in unix:/run/app.sock"),
            path => Ok(Address { endpoint: Endpoint::Unix(path.into()), scheme, weight: 1 }),
        }
    }
}

impl FromStr for Address {
    type Err = io::Error;

    fn from_str(typed: &str) -> io::Result<Self> {
        let typed = typed.trim();
        let refuse = |why: &str| invalid(format!("{typed:?} is not a backend: {why}"));
        let (text, weight) = typed.rsplit_once(" weight=").unwrap_or((typed, "1"));
        let weight = weight.parse().ok().filter(|weight| (1..=WEIGHT).contains(weight));
        let weight = weight.ok_or_else(|| refuse(&format!("its weight must be 1 to {WEIGHT}")))?;
        let text = text.trim_end();
        let address = if let Some(path) = text.strip_prefix("unix:") {
            Address::of_socket(path, Scheme::Http)
        } else if let Some(path) = text.strip_prefix("h2c+unix:") {
            Address::of_socket(path, Scheme::H2c)
        } else if text.contains('@') {
            return Err(invalid("a backend's URL cannot hold a user or a password"));
        } else {
            Address::of_url(text, "write http://HOST:PORT, https://HOST:PORT or unix:PATH")
        };
        Ok(Address { weight, ..address.map_err(refuse)? })
    }
}

/// Without its weight.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.endpoint, self.scheme) {
            (Endpoint::Tcp(authority), Scheme::Http) => write!(f, "http://{authority}"),
            (Endpoint::Tcp(authority), Scheme::Https) => write!(f, "https://{authority}"),
            (Endpoint::Tcp(authority), Scheme::H2c) => write!(f, "h2c://{authority}"),
            (Endpoint::Tcp(authority), Scheme::FastCgi) => write!(f, "fastcgi://{authority}"),
            (Endpoint::Unix(path), Scheme::H2c) => write!(f, "h2c+unix:{}", path.display()),
            (Endpoint::Unix(path), _) => write!(f, "unix:{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_read_as_people_write_it() {
        for (text, address) in [
            (" HTTP://app:3000/ ", "http://app:3000"),
            ("http://10.0.0.1", "http://10.0.0.1:80"),
            ("https://[::1]", "https://[::1]:443"),
            ("H2C://App:50051  weight=3", "h2c://app:50051"),
            #[cfg(unix)]
            ("h2c+unix:/run/a b.sock weight=2", "h2c+unix:/run/a b.sock"),
            #[cfg(unix)]
            ("unix:///run/app.sock", "unix:/run/app.sock"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), address);
        }
    }

    #[test]
    fn a_bad_url_says_what_to_write() {
        for (text, message) in [
            ("localhost:3000", "write http://"),
            ("ftp://app", "write http://"),
            ("http://:80", "write http://"),
            ("http://app/v1", "leave out the path"),
            ("grpc://app", "h2c://"),
            ("http://app weight=0", "weight must be 1 to"),
            ("http://app:0", "1 to 65535"),
            ("http://app:70000", "1 to 65535"),
            ("http://me:secret@app", "a user or a password"),
        ] {
            let error = text.parse::<Address>().unwrap_err().to_string();
            assert!(error.contains(message), "{text}: {error}");
        }
    }
}
