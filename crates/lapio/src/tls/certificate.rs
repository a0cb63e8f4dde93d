//! The fields of an X.509 certificate (RFC 5280 §4.1) that rustls does not tell: the dates, the
//! extensions, and anything at all of a version 1 certificate.

use der::asn1::{AnyRef, GeneralizedTime, UtcTime};
use der::{Decode, Reader, SliceReader};
use rustls::pki_types::CertificateDer;
use std::net::IpAddr;
use std::time::SystemTime;

pub(super) const VERSION: u8 = 0xa0;
pub(super) const EXTENSIONS: u8 = 0xa3;
pub(super) const DNS_NAME: u8 = 0x82;
pub(super) const IP_ADDRESS: u8 = 0x87;
const KEY_IDENTIFIER: u8 = 0x80;
const TRUE: &[u8] = &[0x01, 0x01, 0xff];
/// Object identifiers: 2.5.4.3, and 2.5.29.17, 19 and 35.
const COMMON_NAME: &[u8] = &[0x55, 0x04, 0x03];
pub(super) const ALTERNATIVE_NAMES: &[u8] = &[0x55, 0x1d, 0x11];
pub(super) const BASIC_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 0x13];
const AUTHORITY_KEY: &[u8] = &[0x55, 0x1d, 0x23];

/// The names that `certificate` is for: its host names and then its IP addresses, or else its
/// subject's common name. It is empty if there is none, or if this is not a certificate.
pub fn names_in(certificate: &CertificateDer<'_>) -> Vec<String> {
    Fields::of(certificate).map(|fields| fields.names()).unwrap_or_default()
}

/// Each slice is a whole value, with its tag and length.
pub(super) struct Fields<'a> {
    /// What the issuer signed.
    pub signed: &'a [u8],
    /// The signature's algorithm, and the signature.
    pub signature: [&'a [u8]; 2],
    /// `None` for version 1.
    pub version: Option<&'a [u8]>,
    /// The fields between the version and the extensions.
    pub basic: Vec<&'a [u8]>,
    pub extensions: Vec<&'a [u8]>,
    pub issuer: &'a [u8],
    pub subject: &'a [u8],
    pub public_key: &'a [u8],
    pub valid_from: SystemTime,
    pub expires: SystemTime,
}

impl<'a> Fields<'a> {
    pub fn of(certificate: &'a [u8]) -> Option<Fields<'a>> {
        let [signed, algorithm, signature] = parts(certificate)?[..] else { return None };
        let mut basic = parts(signed)?;
        let version = (basic.first()?[0] == VERSION).then(|| basic.remove(0));
        let extensions = match basic.pop_if(|field| field[0] == EXTENSIONS) {
            Some(extensions) => parts(content(extensions)?)?,
            None => Vec::new(),
        };
        let [_serial, _algorithm, issuer, validity, subject, public_key, ..] = basic[..] else {
            return None;
        };
        let [valid_from, expires] = parts(validity)?[..] else { return None };
        // The format allows dates before 1970, which the parser does not.
        let valid_from = time(valid_from).unwrap_or(SystemTime::UNIX_EPOCH);
        let (signature, expires) = ([algorithm, signature], time(expires)?);
        Some(Fields {
            signed,
            signature,
            version,
            basic,
            extensions,
            issuer,
            subject,
            public_key,
            valid_from,
            expires,
        })
    }

    pub fn names(&self) -> Vec<String> {
        let all = self.extension(ALTERNATIVE_NAMES).and_then(parts).unwrap_or_default();
        let of_kind = |kind| all.iter().filter(move |it| it[0] == kind).flat_map(|it| content(it));
        let addresses = of_kind(IP_ADDRESS).filter_map(|octets| {
            let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()
        });
        let names = of_kind(DNS_NAME).map(text).chain(addresses.map(|ip| ip.to_string()));
        let names: Vec<_> = names.collect();
        if names.is_empty() { self.common_name().into_iter().collect() } else { names }
    }

    pub fn common_name(&self) -> Option<String> {
        let mut attributes = parts(self.subject)?.into_iter().filter_map(parts).flatten();
        attributes.find_map(|attribute| value_if(attribute, COMMON_NAME)).map(text)
    }

    pub fn extension(&self, id: &[u8]) -> Option<&'a [u8]> {
        self.extensions.iter().find_map(|extension| value_if(extension, id))
    }

    /// Whether it may sign others. A root from before there were constraints says nothing either
    /// way, and differs from a server's self-signed certificate only in naming no host.
    pub fn is_authority(&self) -> bool {
        match self.extension(BASIC_CONSTRAINTS) {
            Some(constraints) => parts(constraints).is_some_and(|it| it.first() == Some(&TRUE)),
            None => self.issuer == self.subject && self.extension(ALTERNATIVE_NAMES).is_none(),
        }
    }

    pub fn serial_number(&self) -> Option<&'a [u8]> {
        content(self.basic[0])
    }

    pub fn authority_key_id(&self) -> Option<&'a [u8]> {
        let fields = parts(self.extension(AUTHORITY_KEY)?)?;
        content(fields.first().filter(|field| field[0] == KEY_IDENTIFIER)?)
    }
}

/// Attributes and extensions both start with an identifier, and end with their value.
pub(super) fn value_if<'a>(entry: &'a [u8], id: &[u8]) -> Option<&'a [u8]> {
    match parts(entry)?[..] {
        [first, .., last] if content(first) == Some(id) => content(last),
        _ => None,
    }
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
