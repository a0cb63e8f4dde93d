//! Shows an ACME authority that this server has a name.

use std::sync::{Arc, Mutex, PoisonError};

use crate::handler::Handler;
use crate::message::{Request, Response};

#[derive(Clone, Debug)]
pub enum Proof {
    /// For `http-01`.
    Page { token: String, text: String },
    /// For `tls-alpn-01`.
    #[cfg(feature = "tls")]
    Certificate(lapio::tls::Identity),
}

/// The proof of the order that is under way.
#[derive(Clone, Debug, Default)]
pub struct Proofs(Arc<Mutex<Option<Proof>>>);

/// Answers the authority before any site or rule can redirect it, or ask it for a password. Any
/// other token is the site's own affair.
pub struct ShowProof<H> {
    pub proofs: Option<Proofs>,
    pub inner: H,
}

impl Proofs {
    /// Until the result is dropped.
    pub fn show(&self, proof: Proof) -> impl Drop {
        struct Shown<'a>(&'a Proofs);

        impl Drop for Shown<'_> {
            fn drop(&mut self) {
                self.0.set(None);
            }
        }
        self.set(Some(proof));
        Shown(self)
    }

    pub fn current(&self) -> Option<Proof> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn set(&self, proof: Option<Proof>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = proof;
    }

    fn page_for(&self, request: &Request) -> Option<Response> {
        let asked = request.target().strip_prefix("/.well-known/acme-challenge/")?;
        match self.current()? {
            Proof::Page { token, text } if token == asked => Some(Response::ok("text/plain", text)),
            _ => None,
        }
    }
}

impl<H: Handler> Handler for ShowProof<H> {
    async fn handle(&self, request: &mut Request) -> Response {
        if let Some(page) = self.proofs.as_ref().and_then(|proofs| proofs.page_for(request)) {
            return page;
        }
        self.inner.handle(request).await
    }
}
