//! Believes a trusted proxy about who its client is, and whether that client used TLS.

use std::net::{IpAddr, SocketAddr};

use crate::clients::Trusted;
use crate::handler::Handler;
use crate::message::syntax::split_once;
use crate::message::{Request, Response};

pub struct RealAddress<H> {
    pub trusted: Trusted,
    /// The header that lists the addresses, in lower case.
    pub header: Option<String>,
    pub inner: H,
}

impl<H: Handler> Handler for RealAddress<H> {
    #[inline]
    fn handle(&self, request: &mut Request) -> impl Future<Output = Response> {
        if let Some(header) =
            self.header.as_ref().filter(|_| self.trusted.contains(request.peer.ip()))
        {
            believe(&self.trusted, header, request);
        }
        self.inner.handle(request)
    }
}

fn believe(trusted: &Trusted, header: &str, request: &mut Request) {
    request.relay = Some(request.peer.ip());
    let is_standard = header == "forwarded";
    let hops = request.headers.joined(header).unwrap_or_default();
    // Each proxy adds to the end. Whatever stands before the first stranger is that stranger's word.
    for hop in from_last(&hops) {
        let named = if is_standard { parameter(hop, "for") } else { Some(hop) };
        let Some(client) = named.and_then(address) else { break };
        request.peer = SocketAddr::new(client.ip().to_canonical(), client.port());
        if !trusted.contains(request.peer.ip()) {
            break;
        }
    }
    let schemes = request.headers.joined("x-forwarded-proto");
    let scheme = match is_standard {
        true => from_last(&hops).next().and_then(|hop| parameter(hop, "proto")),
        false => schemes.as_deref().and_then(|schemes| from_last(schemes).next()),
    };
    request.is_encrypted =
        scheme.map_or(request.is_encrypted, |it| it.eq_ignore_ascii_case(b"https"));
}

fn from_last(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.rsplit(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// A value in an element of `Forwarded` (RFC 7239).
fn parameter<'a>(element: &'a [u8], wanted: &str) -> Option<&'a [u8]> {
    let mut pairs = element.split(|&byte| byte == b';').filter_map(|pair| split_once(pair, b'='));
    let (_, value) =
        pairs.find(|(name, _)| name.trim_ascii().eq_ignore_ascii_case(wanted.as_bytes()))?;
    Some(value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(value))
}

/// With port 0 where none is given.
fn address(text: &[u8]) -> Option<SocketAddr> {
    let text = str::from_utf8(text).ok()?;
    let bare = text.trim_matches(['[', ']']).parse().map(|address: IpAddr| (address, 0).into());
    bare.or_else(|_| text.parse()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_client_is_the_last_address_that_is_not_trusted() {
        let trusted = Trusted::new(&["10.0.0.0/8".parse().unwrap()]);
        for (header, value, client) in [
            ("x-forwarded-for", "198.51.100.9, 192.0.2.1, 10.0.0.2", "192.0.2.1"),
            ("x-forwarded-for", "192.0.2.1:4000,", "192.0.2.1"),
            ("x-forwarded-for", "192.0.2.1, unknown, 10.0.0.2", "10.0.0.2"),
            ("x-forwarded-for", "", "10.0.0.1"),
            ("x-real-ip", "::ffff:192.0.2.1", "192.0.2.1"),
            ("forwarded", r#"for=192.0.2.1, proto=https;For="[2001:db8::1]:9""#, "2001:db8::1"),
        ] {
            let mut request = Request { peer: ([10, 0, 0, 1], 1).into(), ..Request::default() };
            request.headers.append(header, value);
            believe(&trusted, header, &mut request);
            assert_eq!(request.peer.ip().to_string(), client, "{value}");
            assert_eq!(request.is_encrypted, value.contains("https"));
        }
    }
}
