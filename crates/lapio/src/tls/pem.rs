//! Finds certificates and keys in PEM text, and says what is wrong with a file that has none.
//!
//! Either kind of file may hold a key, so every message is fixed text. The parser's own errors
//! quote their input, and are never shown.

use rustls::pki_types::pem::{Error, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

type Problem = &'static str;

pub fn certificates(file: &[u8]) -> Result<Vec<CertificateDer<'static>>, Problem> {
    let text = tidy(file);
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let error = match found {
        Ok(found) if !found.is_empty() => return Ok(found),
        Ok(_) => Error::NoItemsFound,
        Err(error) => error,
    };
    Err(match wrong_form(file, &text) {
        Some(problem) => problem,
        None if is_der(file) => {
            "it is DER, not PEM (convert it with openssl x509 -inform der -in FILE)"
        }
        None if text.contains("CERTIFICATE REQUEST-----") => {
            "it holds no PEM certificate, only a request for one (use what the authority sent back)"
        }
        None if text.contains("BEGIN PKCS7") => {
            "it is PKCS#7 (convert it with openssl pkcs7 -print_certs -in FILE)"
        }
        None => {
            damage(&error).unwrap_or("it holds no PEM certificate (certbot's is fullchain.pem)")
        }
    })
}

pub fn key(file: &[u8]) -> Result<PrivateKeyDer<'static>, Problem> {
    let text = tidy(file);
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|error| match wrong_form(file, &text) {
        Some(problem) => problem,
        None if is_der(file) => {
            "it is DER, not PEM (convert it with openssl pkey -inform der -in FILE)"
        }
        None if text.contains("BEGIN ENCRYPTED") || text.contains(",ENCRYPTED") => {
            "it is encrypted (remove the passphrase with openssl pkey)"
        }
        None if text.contains("BEGIN OPENSSH") => "it is an SSH key, not a certificate's",
        None => damage(&error).unwrap_or("it holds no PEM private key (certbot's is privkey.pem)"),
    })
}

/// The text without what editors, YAML and `cat` do to it: byte order marks, indentation, and one
/// file's last line joined to the next one's first.
fn tidy(file: &[u8]) -> String {
    let text = String::from_utf8_lossy(file).replace('\u{feff}', "");
    let text = text.replace("----------BEGIN", "-----\n-----BEGIN");
    let lines = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty());
    lines.flat_map(|line| [line, "\n"]).collect()
}

/// What is wrong with a file, whichever of the two it was meant to hold.
fn wrong_form(file: &[u8], text: &str) -> Option<Problem> {
    // A sequence with a long or an open length, whose first value is the version, 3.
    let is_pkcs12 = matches!(
        file,
        [0x30, 0x80, 2, 1, 3, ..]
            | [0x30, 0x82, _, _, 2, 1, 3, ..]
            | [0x30, 0x83, _, _, _, 2, 1, 3, ..]
    );
    if is_pkcs12 {
        Some("it is PKCS#12, not PEM (convert it with openssl pkcs12 -nodes -in FILE)")
    } else if matches!(file, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        Some("it is UTF-16 text (save it as UTF-8)")
    } else if text.lines().any(|line| line.contains("-----BEGIN") && line.contains("-----END")) {
        Some("its PEM text is all on one line (the BEGIN and END markers each need their own)")
    } else {
        None
    }
}

fn is_der(file: &[u8]) -> bool {
    use der::Decode;
    file.starts_with(&[0x30]) && der::asn1::AnyRef::from_der(file).is_ok()
}

fn damage(error: &Error) -> Option<Problem> {
    Some(match error {
        Error::NoItemsFound => return None,
        Error::MissingSectionEnd { .. } => "its PEM text is damaged: an END line is missing",
        Error::IllegalSectionStart { .. } => {
            "its PEM text is damaged: a BEGIN line does not end with five dashes"
        }
        _ => "its PEM text is damaged: what lies between BEGIN and END is not Base64",
    })
}
