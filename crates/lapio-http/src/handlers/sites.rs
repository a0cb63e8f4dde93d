//! Chooses a site by the name that a request asks for.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::rc::Rc;
use std::str::FromStr;
use std::{fmt, io};

use http::StatusCode;
use smallvec::SmallVec;

use super::error_page::error_page;
use crate::counters::SiteCounters;
use crate::error::invalid;
use crate::handler::Handler;
use crate::message::{LocalAddress, Request, Response};

/// A site's name, or `*.example.com` for every name below one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host(String);

impl FromStr for Host {
    type Err = io::Error;

    fn from_str(typed: &str) -> io::Result<Self> {
        let bare = typed.split_once("://").map_or(typed, |(_, rest)| rest);
        let host = bare.trim().trim_end_matches('/').trim_end_matches('.').to_ascii_lowercase();
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        };
        if let Ok(address) = host.trim_matches(['[', ']']).parse::<std::net::Ipv6Addr>() {
            return Ok(Host(format!("[{address}]")));
        }
        let advice = match &host {
            host if matches!(&**host, "_" | "default_server") => {
                "the top of the file answers for every name that no site has"
            }
            host if host.strip_prefix("*.").unwrap_or(host).split('.').all(is_label) => {
                return Ok(Host(host.clone()));
            }
            host if !host.is_ascii() => "write it as browsers send it, with xn--",
            host if host.contains(':') => "a site answers on every port, so leave that out",
            _ => "write example.com, or *.example.com",
        };
        Err(invalid(format!("{typed:?} is not a host name ({advice})")))
    }
}

impl Host {
    /// The names of which a certificate needs one to be good for it, in lower case.
    pub(crate) fn certified_names(&self) -> impl Iterator<Item = String> {
        let wildcard = self.0.find('.').map(|dot| format!("*{}", &self.0[dot..]));
        wildcard.into_iter().chain([self.0.trim_matches(['[', ']']).into()])
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub struct Site<H> {
    /// `None` if it is the only one, and has no name.
    pub counters: Option<Rc<SiteCounters>>,
    /// With any, it answers there alone.
    pub addresses: Box<[SocketAddr]>,
    pub handler: H,
}

pub struct Sites<H> {
    sites: Vec<Site<H>>,
    /// A wildcard is kept without its star, as `.example.com`.
    named: HashMap<Box<[u8]>, usize>,
    /// The one for every other name.
    default: Option<usize>,
    /// The whole server's addresses, and those of all sites that have their own.
    addresses: Option<[Vec<SocketAddr>; 2]>,
}

/// Whether a listener at `listening` takes the connections that arrive at `address`.
pub fn takes(listening: &SocketAddr, address: &SocketAddr) -> bool {
    let (own, arrived) = (listening.ip(), address.ip().to_canonical());
    listening.port() == address.port()
        && (own == arrived || (own.is_unspecified() && (own.is_ipv6() || arrived.is_ipv4())))
}

impl<H> Sites<H> {
    /// A site with no hosts is the default. `shared` are the addresses of the whole server.
    pub fn new<'a>(
        all: impl Iterator<Item = (&'a [Host], Site<H>)>,
        shared: Vec<SocketAddr>,
    ) -> Self {
        let mut sites =
            Sites { sites: Vec::new(), named: HashMap::new(), default: None, addresses: None };
        for (index, (hosts, site)) in all.enumerate() {
            let names = hosts.iter().map(|host| host.0.trim_start_matches('*').as_bytes().into());
            sites.named.extend(names.map(|name| (name, index)));
            sites.default = sites.default.or(hosts.is_empty().then_some(index));
            sites.sites.push(site);
        }
        let own: BTreeSet<_> =
            sites.sites.iter().flat_map(|site| &site.addresses).copied().collect();
        sites.addresses = (!own.is_empty()).then(|| [shared, own.into_iter().collect()]);
        sites
    }

    /// A site with no address of its own answers wherever a connection is not for other sites alone.
    #[inline]
    fn is_reached(&self, site: &Site<H>, request: &Request) -> bool {
        let Some([shared, reserved]) = &self.addresses else { return true };
        let arrived = request.existing_connection_state::<LocalAddress>();
        let is_at = |all: &[SocketAddr]| {
            arrived.as_ref().is_some_and(|at| all.iter().any(|it| takes(it, &at.0)))
        };
        if site.addresses.is_empty() {
            is_at(shared) || !is_at(reserved)
        } else {
            is_at(&site.addresses)
        }
    }

    #[inline]
    fn choose(&self, request: &Request) -> Option<&Site<H>> {
        let host = (!self.named.is_empty()).then(|| request.headers.get("host")).flatten();
        host.and_then(|host| self.named_by(host)).or(self.default).map(|index| &self.sites[index])
    }

    fn named_by(&self, host: &[u8]) -> Option<usize> {
        let port = host.iter().rposition(|&byte| byte == b':').filter(|_| !host.ends_with(b"]"));
        let host = &host[..port.unwrap_or(host.len())];
        let mut name = SmallVec::<[u8; 256]>::from_slice(host.strip_suffix(b".").unwrap_or(host));
        name.make_ascii_lowercase();
        // No name is longer, and this bounds the work below.
        (name.len() < 256).then_some(())?;
        let mut starts = (0..name.len()).filter(|&at| at == 0 || name[at] == b'.');
        starts.find_map(|at| self.named.get(&name[at..])).copied()
    }
}

impl<H: Handler> Handler for Sites<H> {
    async fn handle(&self, request: &mut Request) -> Response {
        let Some(site) = self.choose(request).filter(|site| self.is_reached(site, request)) else {
            return error_page(request, StatusCode::NOT_FOUND, "");
        };
        request.site.clone_from(&site.counters);
        site.handler.handle(request).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exact_name_comes_before_the_nearest_wildcard() {
        let hosts =
            ["*.example.com", "HTTPS://Example.com/", "*.b.example.com", "a.b.example.com", "::1"];
        let hosts = hosts.map(|host| [host.parse().unwrap()]);
        let sites = Sites::new(
            hosts.iter().map(|hosts| {
                (&hosts[..], Site { counters: None, addresses: [].into(), handler: () })
            }),
            Vec::new(),
        );
        for (asked, expected) in [
            ("EXAMPLE.com.:8080", Some(1)),
            ("b.example.com", Some(0)),
            ("x.y.example.com", Some(0)),
            ("x.b.example.com", Some(2)),
            ("a.b.example.com:", Some(3)),
            ("[::1]", Some(4)),
            ("[::1]:80", Some(4)),
            ("notexample.com", None),
            ("example.com.example.net", None),
            ("", None),
        ] {
            assert_eq!(sites.named_by(asked.as_bytes()), expected, "{asked}");
        }
    }

    #[test]
    fn a_bad_name_says_what_to_write() {
        for (typed, advice) in [
            ("a.b:80", "every port"),
            ("bücher.example", "xn--"),
            ("a.*", "*.example"),
            ("", "write"),
        ] {
            assert!(typed.parse::<Host>().unwrap_err().to_string().contains(advice), "{typed}");
        }
    }
}
