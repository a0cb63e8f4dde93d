//! Whose client certificates let in where.
//!
//! A handshake takes a certificate from any of the configuration's files, or none, since one connection
//! may ask for guarded and open paths alike. Each guarded path then judges by its own file.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use lapio::tls::Trust;
use lapio::tls::rustls::pki_types::CertificateDer;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use crate::config::model::Model;
use crate::handlers::auth::CertificateCheck;
use crate::message::Request;
use crate::reload::Reloadable;

pub type ByFile = BTreeMap<PathBuf, Trust>;

pub struct ClientTrust(Arc<Reloadable<ByFile>>);

/// What each file has said of a connection's certificate.
#[derive(Default)]
struct Verdicts(RefCell<BTreeMap<PathBuf, Verdict>>);

/// The version of the files, and the certificate's subject if it is trusted.
type Verdict = (u64, Option<Rc<str>>);

pub async fn load(model: &Model) -> io::Result<ByFile> {
    let mut all = ByFile::new();
    for path in model.routes().filter_map(|route| route.settings.tls_client_ca.as_ref()) {
        if !all.contains_key(path) {
            all.insert(path.clone(), Trust::load(path).await?);
        }
    }
    Ok(all)
}

impl ClientTrust {
    /// Open connections are judged again at their next request.
    pub fn set(&self, all: ByFile) {
        self.0.set(all);
    }

    pub fn all(&self) -> Vec<Trust> {
        self.0.get().values().cloned().collect()
    }

    pub fn check(&self, file: &Path) -> CertificateCheck {
        let (all, file) = (self.0.clone(), file.to_owned());
        Box::new(move |request: &Request| {
            let (verdicts, version) = (request.connection_state::<Verdicts>(), all.version());
            let known = verdicts.0.borrow().get(&file).cloned().filter(|&(at, _)| at == version);
            known.map(|(_, subject)| subject).unwrap_or_else(|| {
                let chain = request.client_certificates().into_iter().map(CertificateDer::from);
                let chain: Vec<_> = chain.collect();
                let is_trusted = all.get().get(&file).is_some_and(|it| it.accepts_client(&chain));
                let subject =
                    chain.first().filter(|_| is_trusted).map(|own| subject_of(own).into());
                verdicts.0.borrow_mut().insert(file.clone(), (version, subject.clone()));
                subject
            })
        })
    }
}

/// As RFC 4514 writes it, with control characters escaped.
fn subject_of(certificate: &[u8]) -> String {
    Certificate::from_der(certificate)
        .map(|it| it.tbs_certificate().subject().to_string())
        .unwrap_or_default()
}

impl Default for ClientTrust {
    fn default() -> Self {
        ClientTrust(Arc::new(Reloadable::new(ByFile::new())))
    }
}
