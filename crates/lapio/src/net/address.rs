//! The forms in which an internet address may be given.

use crate::engine::{Begun, Engine, Target};
use crate::op::{Op, outcome};
use lapio_driver::proactor::{Address, Outcome, Request};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};

/// An address to bind or connect to: a [`SocketAddr`], `"host:port"`, a host and a port, or a slice
/// of addresses, best first.
///
/// It is sealed. Unlike with `std`'s `ToSocketAddrs`, connecting looks names up off the loop.
pub trait ToAddress: sealed::Sealed {}

impl<T: sealed::Sealed + ?Sized> ToAddress for T {}

pub(super) mod sealed {
    pub trait Sealed {
        fn target(&self) -> std::io::Result<crate::engine::Target>;
    }
}

use sealed::Sealed;

macro_rules! literal_addresses {
    ($($form:ty),*) => {$(
        impl Sealed for $form {
            fn target(&self) -> io::Result<Target> {
                Ok(Target::Address(Address::Inet(SocketAddr::from(*self))))
            }
        }
    )*};
}
literal_addresses!(SocketAddr, SocketAddrV4, SocketAddrV6);
literal_addresses!((IpAddr, u16), (Ipv4Addr, u16), (Ipv6Addr, u16));

impl Sealed for [SocketAddr] {
    fn target(&self) -> io::Result<Target> {
        Ok(Target::AnyOf(self.to_vec()))
    }
}

impl Sealed for (&str, u16) {
    fn target(&self) -> io::Result<Target> {
        let (host, port) = (self.0.trim(), self.1);
        match host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>() {
            Ok(ip) => (ip, port).target(),
            Err(_) => Ok(Target::Name { host: host.to_owned(), port }),
        }
    }
}

impl Sealed for (String, u16) {
    fn target(&self) -> io::Result<Target> {
        (self.0.as_str(), self.1).target()
    }
}

impl Sealed for str {
    fn target(&self) -> io::Result<Target> {
        if let Ok(address) = self.trim().parse::<SocketAddr>() {
            return address.target();
        }
        let parts = self.trim().rsplit_once(':');
        // In `::1:80` there is no telling where the address ends.
        let parts = parts.filter(|(host, _)| !host.is_empty() && !host.contains([':', '/']));
        match parts.and_then(|(host, port)| Some((host, port.parse::<u16>().ok()?))) {
            Some(host_and_port) => host_and_port.target(),
            None => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("{self:?} is not a host and a port, like localhost:80 or [::1]:80"),
            )),
        }
    }
}

impl Sealed for String {
    fn target(&self) -> io::Result<Target> {
        self.as_str().target()
    }
}

impl<T: Sealed + ?Sized> Sealed for &T {
    fn target(&self) -> io::Result<Target> {
        T::target(self)
    }
}

/// The addresses that `address` stands for. A name is looked up off the loop.
pub fn lookup_host(address: impl ToAddress) -> Op<Vec<SocketAddr>> {
    let target = address.target();
    let known = |addresses| Begun::Done(Ok(Outcome::Addresses(addresses)));
    let begin = |engine: &mut Engine| {
        Ok(match target? {
            Target::Address(address) => known(vec![inet(address)]),
            Target::AnyOf(addresses) => known(addresses),
            Target::Name { host, port } => engine.query(Request::Resolve { host, port }),
        })
    };
    Op::start(begin, outcome!(Outcome::Addresses(addresses) => addresses))
}

/// The address of a socket that is known to be an internet one.
pub(crate) fn inet(address: Address) -> SocketAddr {
    match address {
        Address::Inet(address) => address,
        Address::Unix(_) => SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(text: &str) -> String {
        match text.target() {
            Ok(Target::Address(address)) => inet(address).to_string(),
            Ok(Target::Name { host, port }) => format!("{host} port {port}"),
            Ok(Target::AnyOf(_)) => unreachable!(),
            Err(error) => format!("{:?}", error.kind()),
        }
    }

    #[test]
    fn text_is_an_address_a_name_or_an_error() {
        assert_eq!(describe(" 127.0.0.1:80\n"), "127.0.0.1:80");
        assert_eq!(describe("[::1]:80"), "[::1]:80");
        assert_eq!(describe("localhost:80"), "localhost port 80");
        for bad in ["", "localhost", ":80", "::1:80", "localhost:65536", "http://localhost:80"] {
            assert_eq!(describe(bad), "InvalidInput", "{bad:?}");
        }
    }
}
