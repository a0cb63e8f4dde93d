//! The few fields of an X.509 certificate (RFC 5280 §4.1) that a server needs of its own. rustls
//! tells neither the expiry nor anything of a version 1 certificate.

use der::asn1::{AnyRef, GeneralizedTime, UtcTime};
use der::{Decode, Reader, SliceReader};
use rustls::pki_types::CertificateDer;
use std::net::IpAddr;
use std::time::SystemTime;

const VERSION: u8 = 0xa0;
const EXTENSIONS: u8 = 0xa3;
const DNS_NAME: u8 = 0x82;
const IP_ADDRESS: u8 = 0x87;
/// The object identifiers 2.5.4.3 and 2.5.29.17.
const COMMON_NAME: &[u8] = &[0x55, 0x04, 0x03];
const ALTERNATIVE_NAMES: &[u8] = &[0x55, 0x1d, 0x11];

/// The names that `certificate` is for: its host names and then its IP addresses, or else its
/// subject's common name. It is empty if there is none, or if this is not a certificate.
pub fn names_in(certificate: &CertificateDer<'_>) -> Vec<String> {
    Fields::of(certificate).map(|fields| fields.names).unwrap_or_default()
}

pub(super) struct Fields<'a> {
    pub names: Vec<String>,
    pub valid_from: SystemTime,
    pub expires: SystemTime,
    /// The whole `SubjectPublicKeyInfo`.
    pub public_key: &'a [u8],
}

impl Fields<'_> {
    pub fn of(certificate: &[u8]) -> Option<Fields<'_>> {
        let fields = parts(parts(certificate)?.first()?)?;
        let start = usize::from(fields.first()?[0] == VERSION);
        let [_serial, _algorithm, _issuer, validity, subject, public_key, rest @ ..] =
            &fields[start..]
        else {
            return None;
        };
        let mut names = match rest.iter().find(|field| field[0] == EXTENSIONS) {
            Some(extensions) => alternative_names(content(extensions)?)?,
            None => Vec::new(),
        };
        if names.is_empty() {
            let attributes = parts(subject)?.into_iter().filter_map(parts).flatten();
            names.extend(value_of(attributes, COMMON_NAME).map(text));
        }
        let [valid_from, expires] = parts(validity)?[..] else { return None };
        // The format allows dates before 1970, which the parser does not.
        let valid_from = time(valid_from).unwrap_or(SystemTime::UNIX_EPOCH);
        Some(Fields { names, valid_from, expires: time(expires)?, public_key })
    }
}

fn alternative_names(extensions: &[u8]) -> Option<Vec<String>> {
    let names = value_of(parts(extensions)?, ALTERNATIVE_NAMES).map_or(Some(vec![]), parts)?;
    let of_kind = |kind| names.iter().filter(move |name| name[0] == kind).flat_map(|n| content(n));
    let addresses = of_kind(IP_ADDRESS).filter_map(|octets| {
        let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
        v4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()
    });
    Some(of_kind(DNS_NAME).map(text).chain(addresses.map(|ip| ip.to_string())).collect())
}

/// Attributes and extensions both start with an identifier, and end with their value.
fn value_of<'a>(entries: impl IntoIterator<Item = &'a [u8]>, id: &[u8]) -> Option<&'a [u8]> {
    entries.into_iter().filter_map(parts).find_map(|entry| match entry[..] {
        [first, .., last] if content(first) == Some(id) => content(last),
        _ => None,
    })
}

fn time(encoded: &[u8]) -> Option<SystemTime> {
    let short = UtcTime::from_der(encoded).map(|time| time.to_system_time());
    short.or_else(|_| GeneralizedTime::from_der(encoded).map(|time| time.to_system_time())).ok()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A value without its tag and length.
fn content(encoded: &[u8]) -> Option<&[u8]> {
    AnyRef::from_der(encoded).ok().map(|value| value.value())
}

/// The values inside a sequence or a set, each with its tag and length.
fn parts(encoded: &[u8]) -> Option<Vec<&[u8]>> {
    let mut reader = SliceReader::new(content(encoded)?).ok()?;
    std::iter::from_fn(|| (!reader.is_finished()).then(|| reader.tlv_bytes().ok())).collect()
}
