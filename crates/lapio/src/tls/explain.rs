//! Telling a TLS failure from an I/O error, and saying what it means.

use crate::engine::Cause;
use rustls::pki_types::UnixTime;
use rustls::{AlertDescription as Alert, CertificateError, Error, InvalidMessage};
use rustls::{PeerIncompatible, PeerMisbehaved};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

/// What an `io::Error` holds of a TLS failure, so that it reads as [`explain`] says.
#[derive(Debug)]
struct Failure(Error);

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&explain(&self.0))
    }
}

// rustls's error is not its source, or a report of the whole chain would show that text after all.
impl std::error::Error for Failure {}

pub(super) fn failure(error: impl Into<Error>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, Cause(Arc::new(Failure(error.into()))))
}

/// The TLS failure that `error` stands for, or `None` if it was the connection under it that failed.
pub fn error_of(error: &io::Error) -> Option<&Error> {
    let Cause(cause) = error.get_ref()?.downcast_ref()?;
    cause.downcast_ref().map(|Failure(error)| error)
}

/// A failure in words for whoever reads the log, as a stream's errors give it. rustls's own are for
/// those who know the protocol.
pub fn explain(error: &Error) -> String {
    let plain = match error {
        Error::InvalidCertificate(fault) => {
            return format!("the peer's certificate {}", certificate_fault(fault));
        }
        Error::AlertReceived(alert) => return format!("the peer {}", complaint(*alert)),
        Error::General(text) => text,
        Error::Other(other) => return other.to_string(),
        Error::InvalidMessage(
            InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
        ) => "the peer does not speak TLS",
        Error::InvalidMessage(InvalidMessage::HandshakePayloadTooLarge) => {
            "the peer's TLS handshake is too long"
        }
        Error::InvalidMessage(_) => "the peer sent a malformed TLS message",
        Error::InappropriateMessage { .. } | Error::InappropriateHandshakeMessage { .. } => {
            "the peer sent a TLS message out of turn"
        }
        Error::PeerMisbehaved(PeerMisbehaved::TooManyRenegotiationRequests) => {
            "the peer asked to renegotiate, which is not allowed"
        }
        Error::PeerMisbehaved(_) => "the peer broke the rules of TLS",
        Error::PeerSentOversizedRecord => "the peer sent a TLS record that is too long",
        Error::NoCertificatesPresented => "the peer showed no certificate",
        Error::PeerIncompatible(why) => {
            use PeerIncompatible::*;
            let lacks = match why {
                NoCipherSuitesInCommon => "cipher",
                NoKxGroupsInCommon => "key exchange",
                NoSignatureSchemesInCommon => "kind of key",
                _ => "TLS version or cipher",
            };
            return format!("the peer has no {lacks} in common with us");
        }
        Error::NoApplicationProtocol => return explain(&Error::AlertReceived(NO_PROTOCOL)),
        Error::DecryptError => "a record from the peer was damaged or forged",
        Error::InvalidCertRevocationList(_) => "a list of revoked certificates cannot be used",
        Error::InconsistentKeys(_) => "the key does not belong to the certificate",
        Error::InvalidEncryptedClientHello(_) => "the hello cannot be encrypted (ECH)",
        // The rest hold no value, and have words of their own.
        _ => return error.to_string(),
    };
    plain.into()
}

const NO_PROTOCOL: Alert = Alert::NoApplicationProtocol;

fn certificate_fault(fault: &CertificateError) -> String {
    use CertificateError::*;
    let plain = match fault {
        ExpiredContext { not_after, .. } => return format!("expired at {}", date(*not_after)),
        NotValidYetContext { not_before, .. } => {
            return format!("is not valid until {} (is the clock right?)", date(*not_before));
        }
        NotValidForNameContext { expected, presented } => {
            return format!("is not for {}{}", expected.to_str(), other_names(presented));
        }
        Other(other) => match other.0.downcast_ref() {
            Some(fault) => chain_fault(fault),
            None => return format!("was refused: {other}"),
        },
        UnknownIssuer => "is not from an authority that is trusted here",
        Expired => "has expired",
        NotValidYet => "is not valid yet",
        NotValidForName => "is for another name",
        BadEncoding => "is malformed",
        BadSignature => "has a false signature, or the peer does not have its key",
        Revoked => "has been revoked",
        UnknownRevocationStatus | ExpiredRevocationList | ExpiredRevocationListContext { .. } => {
            "cannot be checked against a current list of those that are revoked"
        }
        UnhandledCriticalExtension => UNKNOWN_EXTENSION,
        InvalidPurpose | InvalidPurposeContext { .. } => {
            "is not for this use (a server's needs serverAuth, and a client's clientAuth)"
        }
        UnsupportedSignatureAlgorithmContext { .. }
        | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => UNKNOWN_ALGORITHM,
        _ => "was refused",
    };
    plain.into()
}

const UNKNOWN_ALGORITHM: &str =
    "has a kind of signature or key that is not supported, such as SHA-1";
const UNKNOWN_EXTENSION: &str = "has a critical extension that is not known here";

fn chain_fault(fault: &webpki::Error) -> &'static str {
    use webpki::Error::*;
    match fault {
        CaUsedAsEndEntity => "is self-signed or an authority's, and is not named as trusted here",
        UnsupportedCertVersion => "or one in its chain is version 1, and is not trusted here",
        EndEntityUsedAsCa => "was signed by a certificate that is not an authority's",
        NameConstraintViolation => "has a name that its authority may not vouch for",
        PathLenConstraintViolated | MaximumPathDepthExceeded => "has too long a chain",
        UnsupportedSignatureAlgorithmContext(_) => UNKNOWN_ALGORITHM,
        UnsupportedCriticalExtension => UNKNOWN_EXTENSION,
        _ => "or one in its chain is malformed",
    }
}

/// The peer chose these, so they are escaped and few. The library writes a host as `DnsName("a")`.
fn other_names(presented: &[String]) -> String {
    let shown = presented.iter().filter_map(|name| {
        let name = name.strip_prefix("DnsName(").or(name.strip_prefix("IpAddress("))?;
        Some(name.trim_matches(['"', ')']).escape_default().take(253).collect::<String>())
    });
    let shown: Vec<_> = shown.take(5).collect();
    match shown.len() {
        0 => ": it has no subjectAltName for a host".into(),
        count if count < presented.len() => format!(", but for {} and others", shown.join(", ")),
        _ => format!(", but for {}", shown.join(", ")),
    }
}

fn complaint(alert: Alert) -> String {
    let plain = match alert {
        NO_PROTOCOL => "has no application protocol (ALPN) in common with us",
        Alert::UnknownCA => "does not trust the authority that issued our certificate",
        Alert::CertificateExpired => "says that our certificate has expired",
        Alert::CertificateRevoked => "says that our certificate has been revoked",
        Alert::BadCertificate | Alert::CertificateUnknown | Alert::UnsupportedCertificate => {
            "refused our certificate (does it have the name that the peer asked for?)"
        }
        Alert::CertificateRequired => "requires a certificate",
        Alert::HandshakeFailure | Alert::ProtocolVersion | Alert::InsufficientSecurity => {
            "accepts none of our TLS versions or ciphers, or requires a certificate"
        }
        Alert::DecryptError => "could not verify our signature, or our certificate's",
        Alert::BadRecordMac => "says that a record from us was damaged or forged",
        Alert::UnrecognisedName => "does not serve the name that we asked for",
        Alert::AccessDenied => "denied us access",
        Alert::InternalError => "has had an internal error",
        other => return format!("ended the connection with TLS alert {}", u8::from(other)),
    };
    plain.into()
}

fn date(time: UnixTime) -> String {
    let date = der::DateTime::from_unix_duration(Duration::from_secs(time.as_secs()));
    date.map_or_else(|_| "an impossible date".into(), |date| date.to_string())
}
