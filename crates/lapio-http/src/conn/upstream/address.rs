//! Where a backend listens.

use std::path::PathBuf;
use std::str::FromStr;
use std::{fmt, io};

use http::Uri;

use super::os;
use crate::error::invalid;

/// `http://HOST[:PORT]`, `https://HOST[:PORT]` or `unix:PATH`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Address {
    /// `authority` is the host and the port, with an IPv6 address in brackets.
    Tcp {
        /// The host and the port.
        authority: String,
        /// Whether it speaks TLS.
        is_encrypted: bool,
    },
    /// The path of a Unix socket.
    Unix(PathBuf),
}

impl Address {
    /// The `Host` of a request that came with none.
    pub(super) fn authority(&self) -> &str {
        if let Address::Tcp { authority, .. } = self { authority } else { "localhost" }
    }

    /// The name that its certificate must have, if it speaks TLS.
    pub(super) fn tls_name(&self) -> Option<&str> {
        let Address::Tcp { authority, is_encrypted: true } = self else { return None };
        authority.rsplit_once(':').map(|(host, _)| host)
    }
}

impl FromStr for Address {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        let text = text.trim();
        let refuse = |why: &str| invalid(format!("{text:?} is not a backend: {why}"));
        if let Some(path) = text.strip_prefix("unix:") {
            return match path.strip_prefix("//").unwrap_or(path) {
                _ if !os::HAS_UNIX_SOCKETS => Err(refuse("this system has no Unix sockets")),
                "" => Err(refuse("a path must follow, as in unix:/run/app.sock")),
                path => Ok(Address::Unix(path.into())),
            };
        }
        let expected = || refuse("write http://HOST:PORT, https://HOST:PORT or unix:PATH");
        let url: Uri = text.parse().map_err(|_| expected())?;
        let (is_encrypted, usual_port) = match url.scheme_str() {
            Some("http") => (false, 80),
            Some("https") => (true, 443),
            _ => return Err(expected()),
        };
        let authority = url.authority().filter(|it| !it.host().is_empty()).ok_or_else(expected)?;
        if url.path() != "/" || text.contains(['?', '#']) {
            return Err(refuse("leave out the path, since a request's own goes on unchanged"));
        } else if authority.as_str().contains('@') {
            return Err(invalid("a backend's URL cannot hold a user or a password"));
        }
        let host = authority.host();
        let port = match authority.port_u16() {
            None if authority.as_str() == host => usual_port,
            Some(port @ 1..) => port,
            _ => return Err(refuse("its port must be 1 to 65535")),
        };
        Ok(Address::Tcp { authority: format!("{host}:{port}"), is_encrypted })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Address::Tcp { authority, is_encrypted: false } => write!(f, "http://{authority}"),
            Address::Tcp { authority, is_encrypted: true } => write!(f, "https://{authority}"),
            Address::Unix(path) => write!(f, "unix:{}", path.display()),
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
            ("http://app:0", "1 to 65535"),
            ("http://app:70000", "1 to 65535"),
            ("http://me:secret@app", "a user or a password"),
        ] {
            let error = text.parse::<Address>().unwrap_err().to_string();
            assert!(error.contains(message), "{text}: {error}");
        }
    }
}
