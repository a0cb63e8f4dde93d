//! Telling a TLS failure from an I/O error, and saying what it means.

use rustls::{AlertDescription as Alert, CertificateError, Error, InvalidMessage};
use std::io;

/// The TLS failure that `error` stands for, or `None` if it was the connection under it that failed.
pub fn error_of(error: &io::Error) -> Option<&Error> {
    error.get_ref()?.downcast_ref()
}

/// A failure in words for whoever reads the log. rustls's own are for those who know the protocol.
pub fn explain(error: &Error) -> String {
    let plain = match error {
        Error::InvalidMessage(
            InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
        ) => "the peer does not speak TLS",
        Error::NoCertificatesPresented => "the peer showed no certificate",
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            "the peer's certificate is not from an authority that is trusted here"
        }
        Error::PeerIncompatible(why) => {
            return format!("the peer has no TLS version or cipher in common with us ({why:?})");
        }
        Error::NoApplicationProtocol | Error::AlertReceived(Alert::NoApplicationProtocol) => {
            "the peer has no application protocol (ALPN) in common with us"
        }
        Error::DecryptError => "a record from the peer was damaged or forged",
        Error::AlertReceived(Alert::UnknownCA) => {
            "the peer does not trust the authority that issued our certificate"
        }
        Error::AlertReceived(Alert::CertificateExpired) => {
            "the peer says that our certificate has expired"
        }
        Error::AlertReceived(Alert::BadCertificate | Alert::CertificateUnknown) => {
            "the peer refused our certificate (does it have the name that the peer asked for?)"
        }
        Error::AlertReceived(Alert::CertificateRequired) => "the peer requires a certificate",
        Error::AlertReceived(Alert::HandshakeFailure | Alert::ProtocolVersion) => {
            "the peer accepts none of our TLS versions or ciphers, or requires a certificate"
        }
        _ => return error.to_string(),
    };
    plain.into()
}
