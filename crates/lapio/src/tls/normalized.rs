//! A peer's certificate, in the one form that webpki takes.
//!
//! Plain `openssl` makes certificates that are version 1, that name their host only in the subject,
//! or that are marked as an authority's. webpki refuses all three. A second validator for them
//! would have to get chains, dates, purposes and name constraints right again. So webpki is given
//! an equivalent certificate, and only the signature is checked against the bytes that were signed.

use super::certificate::{ALTERNATIVE_NAMES, BASIC_CONSTRAINTS, DNS_NAME, EXTENSIONS, IP_ADDRESS};
use super::certificate::{Fields, VERSION, value_if};
use der::{Encode, Length};
use rustls::pki_types::{AlgorithmIdentifier, CertificateDer, DnsName, InvalidSignature};
use rustls::pki_types::{SignatureVerificationAlgorithm as Algorithm, TrustAnchor, UnixTime};
use rustls::{CertificateError, OtherError};
use std::net::IpAddr;
use std::sync::Arc;
use webpki::{EndEntityCert, KeyUsage};

const VERSION_3: &[u8] = &[VERSION, 3, 2, 1, 2];
const OCTET_STRING: u8 = 0x04;
const OBJECT_IDENTIFIER: u8 = 0x06;
const SEQUENCE: u8 = 0x30;

/// Which end of a connection a certificate stands for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Client,
    Server,
}

pub(super) struct Normalized<'a> {
    pub original: Fields<'a>,
    /// Version 3, with no basic constraints, and with its host as an alternative name.
    pub certificate: CertificateDer<'static>,
    /// The part of `certificate` that stands for `original.signed`.
    signed: Vec<u8>,
}

impl<'a> Normalized<'a> {
    pub fn of(certificate: &'a [u8], role: Role) -> Result<Self, CertificateError> {
        let original = Fields::of(certificate).ok_or(CertificateError::BadEncoding)?;
        let mut extensions = original.extensions.clone();
        extensions.retain(|extension| value_if(extension, BASIC_CONSTRAINTS).is_none());
        let host = host_extension(&original, role);
        extensions.extend(host.as_deref());
        let fields = [
            original.version.unwrap_or(VERSION_3),
            &original.basic.concat(),
            &encode(EXTENSIONS, &[&encode(SEQUENCE, &extensions)]),
        ];
        let (signed, [algorithm, signature]) = (encode(SEQUENCE, &fields), original.signature);
        let certificate = encode(SEQUENCE, &[&signed, algorithm, signature]).into();
        Ok(Normalized { original, certificate, signed })
    }

    /// Checks all but the name: that a chain leads to one of `authorities`, and allows this use.
    pub fn verify_chain(
        &self,
        role: Role,
        intermediates: &[CertificateDer<'_>],
        authorities: &[TrustAnchor<'_>],
        algorithms: &[&dyn Algorithm],
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let (normalized, original) = (&self.signed[..], self.original.signed);
        let algorithms =
            algorithms.iter().map(|&algorithm| AsSigned { algorithm, normalized, original });
        let algorithms: Vec<_> = algorithms.collect();
        let algorithms: Vec<_> = algorithms.iter().map(|it| it as &dyn Algorithm).collect();
        let usage = match role {
            Role::Client => KeyUsage::client_auth(),
            Role::Server => KeyUsage::server_auth(),
        };
        let leaf = EndEntityCert::try_from(&self.certificate).map_err(fault)?;
        let chain =
            leaf.verify_for_usage(&algorithms, authorities, intermediates, now, usage, None, None);
        chain.map(drop).map_err(fault)
    }
}

/// The common name as an alternative name, if the certificate has no such extension (RFC 6125
/// §6.4.4). That also puts it under its authority's name constraints, which a client's bare `web1`
/// is not meant to be.
fn host_extension(fields: &Fields<'_>, role: Role) -> Option<Vec<u8>> {
    let name = fields.common_name().filter(|_| fields.extension(ALTERNATIVE_NAMES).is_none())?;
    let is_host = DnsName::try_from(name.strip_prefix("*.").unwrap_or(&name)).is_ok();
    let name = match name.parse() {
        Ok(IpAddr::V4(address)) => encode(IP_ADDRESS, &[&address.octets()]),
        Ok(IpAddr::V6(address)) => encode(IP_ADDRESS, &[&address.octets()]),
        _ if is_host && (role == Role::Server || name.contains('.')) => {
            encode(DNS_NAME, &[name.as_bytes()])
        }
        _ => return None,
    };
    let value = encode(OCTET_STRING, &[&encode(SEQUENCE, &[&name])]);
    Some(encode(SEQUENCE, &[&encode(OBJECT_IDENTIFIER, &[ALTERNATIVE_NAMES]), &value]))
}

fn encode(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let length = Length::try_from(content.len()).and_then(|length| length.to_der());
    [&[tag][..], &length.expect("a handshake message is at most 64 KiB"), &content].concat()
}

/// Checks the signature on the normalized certificate as one on the original. The normalized one
/// is no authority, so a peer gains nothing by sending it as an intermediate.
#[derive(Debug)]
struct AsSigned<'a> {
    algorithm: &'a dyn Algorithm,
    normalized: &'a [u8],
    original: &'a [u8],
}

impl Algorithm for AsSigned<'_> {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let message = if message == self.normalized { self.original } else { message };
        self.algorithm.verify_signature(key, message, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}

/// The variant decides which alert the peer gets.
fn fault(error: webpki::Error) -> CertificateError {
    use webpki::Error::*;
    match error {
        // An authority with the issuer's name and another key is not the issuer.
        UnknownIssuer
        | InvalidSignatureForPublicKey
        | UnsupportedSignatureAlgorithmForPublicKeyContext(_) => CertificateError::UnknownIssuer,
        CertExpired { time, not_after } => CertificateError::ExpiredContext { time, not_after },
        CertNotValidYet { time, not_before } => {
            CertificateError::NotValidYetContext { time, not_before }
        }
        InvalidCertValidity => CertificateError::Expired,
        RequiredEkuNotFoundContext(_) => CertificateError::InvalidPurpose,
        other => CertificateError::Other(OtherError(Arc::new(other))),
    }
}
