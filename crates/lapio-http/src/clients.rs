//! Who counts as one client, and whose word about a client is believed.

use std::io;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;
use std::sync::Arc;

use ipnet::IpNet;
use smallvec::SmallVec;

use crate::error::invalid;

/// An address, or a range of them such as `10.0.0.0/8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Network(IpNet);

/// The proxies in front of this server.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trusted(Arc<[Network]>);

/// An address as text. For the usual kind, `Display` takes several times as long.
pub(crate) fn address_text(address: IpAddr) -> SmallVec<[u8; 16]> {
    let IpAddr::V4(address) = address else { return address.to_string().into_bytes().into() };
    let mut text = SmallVec::new();
    for octet in address.octets() {
        text.extend(itoa::Buffer::new().format(octet).bytes());
        text.push(b'.');
    }
    text.pop();
    text
}

impl FromStr for Network {
    type Err = io::Error;

    fn from_str(typed: &str) -> io::Result<Self> {
        let typed = typed.trim().replace(['[', ']'], "");
        let single = || typed.parse().map(|address: IpAddr| address.to_canonical().into());
        let expected = "expected an address, or a range such as 10.0.0.0/8 or fd00::/8";
        typed.parse().or_else(|_| single()).map(Network).map_err(|_| invalid(expected))
    }
}

impl Network {
    #[inline]
    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address)
    }
}

impl Trusted {
    /// Trusts every address in these.
    pub fn new(networks: &[Network]) -> Self {
        Trusted(networks.into())
    }

    #[inline]
    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(address))
    }
}

/// What a limit for each client counts by. One IPv6 subscriber can use a whole /64.
pub fn subscriber(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_is_an_address_or_a_range() {
        for (typed, inside, outside) in [
            ("10.1.2.3", "10.1.2.3", "10.1.2.4"),
            (" 10.1.2.3/8", "10.9.9.9", "11.0.0.1"),
            ("[::1]", "::1", "127.0.0.1"),
            ("::ffff:10.0.0.1", "10.0.0.1", "::1"),
        ] {
            let trusted = Trusted::new(&[typed.parse().unwrap()]);
            assert_eq!(
                [inside, outside].map(|it| trusted.contains(it.parse().unwrap())),
                [true, false]
            );
        }
        assert!(["", "example.com", "10.0.0.0/33"].iter().all(|it| it.parse::<Network>().is_err()));
    }

    #[test]
    fn an_ipv6_client_is_its_whole_subnet() {
        let [a, b, c] = ["2001:db8::1", "2001:db8::2:2", "2001:db8:0:1::1"]
            .map(|address| subscriber(address.parse().unwrap()));
        assert!(a == b && b != c);
    }
}
