//! The header of HAProxy's PROXY protocol, versions 1 and 2, with which a proxy says whose connection
//! it is passing on.

use std::net::{IpAddr, SocketAddr};

use crate::limits;

const TEXT_START: &[u8] = b"PROXY ";
const TEXT_BYTES: usize = 107;
const BINARY_START: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

#[derive(Debug, PartialEq)]
pub enum Parsed {
    Incomplete,
    Invalid,
    /// The bytes that it took, and the client. The proxy's own connections have none.
    Header(usize, Option<SocketAddr>),
}

pub fn parse(input: &[u8]) -> Parsed {
    let parsed = if input.starts_with(TEXT_START) {
        text(input)
    } else if let Some(rest) = input.strip_prefix(BINARY_START) {
        binary(rest)
    } else {
        let may_start = TEXT_START.starts_with(input) || BINARY_START.starts_with(input);
        may_start.then_some(Parsed::Incomplete)
    };
    parsed.unwrap_or(Parsed::Invalid)
}

fn text(input: &[u8]) -> Option<Parsed> {
    let Some(end) = input.iter().take(TEXT_BYTES).position(|&byte| byte == b'\n') else {
        return (input.len() < TEXT_BYTES).then_some(Parsed::Incomplete);
    };
    let line = str::from_utf8(&input[..end]).ok()?.strip_suffix('\r')?;
    let client = match line.split(' ').skip(1).collect::<Vec<_>>()[..] {
        ["UNKNOWN", ..] => None,
        ["TCP4" | "TCP6", address, _, port, _] => {
            Some(SocketAddr::new(address.parse().ok()?, port.parse().ok()?))
        }
        _ => return None,
    };
    Some(Parsed::Header(end + 1, client))
}

fn binary(input: &[u8]) -> Option<Parsed> {
    const LOCAL: u8 = 0x20;
    const PROXIED: u8 = 0x21;
    const TCP4: u8 = 0x11;
    const TCP6: u8 = 0x21;
    let Some((&[command, family, high, low], rest)) = input.split_first_chunk() else {
        return Some(Parsed::Incomplete);
    };
    let rest_len = usize::from(u16::from_be_bytes([high, low]));
    let len = BINARY_START.len() + 4 + rest_len;
    (matches!(command, LOCAL | PROXIED) && len <= limits::PROXY_HEADER_BYTES).then_some(())?;
    let Some(addresses) = rest.get(..rest_len) else { return Some(Parsed::Incomplete) };
    let client = match (command, family) {
        (PROXIED, TCP4) => Some(source::<4>(addresses)?),
        (PROXIED, TCP6) => Some(source::<16>(addresses)?),
        _ => None,
    };
    Some(Parsed::Header(len, client))
}

/// The two addresses come first, and then the two ports.
fn source<const N: usize>(addresses: &[u8]) -> Option<SocketAddr>
where
    IpAddr: From<[u8; N]>,
{
    let &[high, low, _, _] = addresses.get(2 * N..)?.first_chunk()?;
    Some(SocketAddr::new(IpAddr::from(*addresses.first_chunk()?), u16::from_be_bytes([high, low])))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_header_is_read_once_it_is_whole_and_no_further() {
        let binary = |rest: &[u8]| [BINARY_START, rest].concat();
        let v6 =
            [&[0x21, 0x21, 0, 36][..], &1u128.to_be_bytes(), &[7; 16], &[0, 9, 0, 80]].concat();
        for (header, client) in [
            (b"PROXY TCP4 192.0.2.1 10.0.0.1 4000 80\r\n".into(), Some("192.0.2.1:4000")),
            (b"PROXY TCP6 2001:db8::1 ::1 9 443\r\n".into(), Some("[2001:db8::1]:9")),
            (b"PROXY UNKNOWN\r\n".into(), None),
            (
                binary(b"\x21\x11\0\x0f\xc0\0\x02\x01\x0a\0\0\x01\x01\0\0\x50\x04\0\0"),
                Some("192.0.2.1:256"),
            ),
            (binary(&v6), Some("[::1]:9")),
            (binary(b"\x20\0\0\0"), None),
        ] {
            let expected = Parsed::Header(header.len(), client.map(|it| it.parse().unwrap()));
            assert_eq!(parse(&[&header[..], b"GET /\r\n"].concat()), expected);
            assert!((0..header.len()).all(|len| parse(&header[..len]) == Parsed::Incomplete));
        }
    }

    #[test]
    fn what_is_not_a_header_is_known_at_once() {
        let long = format!("PROXY UNKNOWN {}", "x".repeat(100));
        for input in ["G", "\x16\x03", "PROXY TCP4 a b 1 2\r\n", "PROXY UNKNOWN\n", &long] {
            assert_eq!(parse(input.as_bytes()), Parsed::Invalid, "{input}");
        }
        for rest in [&b"\x11\x11\0\0"[..], b"\x21\x11\xff\xff", b"\x21\x11\0\x01x"] {
            assert_eq!(parse(&[BINARY_START, rest].concat()), Parsed::Invalid);
        }
    }

    proptest! {
        #![proptest_config(crate::message::syntax::seeded())]

        #[test]
        fn a_header_never_takes_more_than_has_come(family: u8, len in 0..60u8, rest: Vec<u8>) {
            for start in [TEXT_START.into(), [BINARY_START, &[0x21, family & 0x31, 0, len]].concat()] {
                let input: Vec<u8> = [start, rest.clone()].concat();
                prop_assert!(!matches!(parse(&input), Parsed::Header(len, _) if len > input.len()));
            }
        }
    }
}
