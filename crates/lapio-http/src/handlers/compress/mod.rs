//! Compresses the responses of another handler: a file once for each version, the rest as they go.

mod cache;
mod codec;
mod describe;
mod sightings;
mod stream;
mod tags;
#[cfg(test)]
mod tests;
mod versions;

use std::sync::Arc;

use http::StatusCode;

pub use self::cache::Cache;
use self::versions::Versions;
use super::files::encoding;
use crate::handler::Handler;
use crate::message::{Request, Response, SharedHeaders};

pub struct Compress<H> {
    /// `None` if compression is off.
    versions: Option<Versions>,
    inner: H,
}

#[derive(Clone, Copy)]
enum Effort {
    /// For what is compressed anew for each client.
    Quick,
    Moderate,
    Thorough,
}

impl<H> Compress<H> {
    pub fn new(cache: Option<Arc<Cache>>, inner: H) -> Self {
        Compress { versions: cache.map(Versions::new), inner }
    }
}

impl<H: Handler> Handler for Compress<H> {
    async fn handle(&self, request: &mut Request) -> Response {
        let choice = self.versions.as_ref().and_then(|_| choose_encodings(request));
        let held = self.versions.as_ref().and_then(|_| tags::restore(request, choice));
        let mut response = self.inner.handle(request).await;
        let Some(versions) = &self.versions else { return response };
        if let (StatusCode::NOT_MODIFIED, Some(held)) = (response.status, held)
            && tags::name_held(&mut response.headers, &held)
        {
            describe::as_varying(&mut response.headers);
            return response;
        }
        let mut is_encoded = false;
        if describe::may_compress(&response) {
            match (choice, file_headers(&response)) {
                (Some([encoding, _]), Some(headers)) => {
                    let known = versions.get(headers, encoding);
                    if let Some(version) =
                        known.or_else(|| versions.search(&mut response, encoding))
                    {
                        if !version.is_settled() {
                            Box::pin(version.settle()).await;
                        }
                        is_encoded = version.apply(&mut response);
                    }
                }
                (Some([_, encoding]), None) => {
                    is_encoded =
                        stream::compress(request, &mut response, encoding, &versions.cache.streams);
                }
                (None, _) => {}
            }
            describe::as_varying(&mut response.headers);
        }
        if !is_encoded {
            tags::mark_unchanged(&mut response.headers);
        }
        response
    }
}

/// For a file, and for what is compressed anew each time. There zstd takes a fraction of Brotli's time.
fn choose_encodings(request: &Request) -> Option<[&'static str; 2]> {
    let accepted = request.headers.joined("accept-encoding")?;
    let mut names = encoding::preferred(&accepted).map(|encoding| encoding.name);
    let (first, has_weights) = (names.next()?, accepted.contains(&b';'));
    Some([first, names.next().filter(|&second| second == "zstd" && !has_weights).unwrap_or(first)])
}

/// The headers that stand for a file's version, if the response is a whole file.
fn file_headers(response: &Response) -> Option<&SharedHeaders> {
    let has_tag = |headers: &&SharedHeaders| {
        headers.iter().any(|(name, _)| name.eq_ignore_ascii_case(b"etag"))
    };
    response.headers.shared().filter(|_| response.status == StatusCode::OK).filter(has_tag)
}
