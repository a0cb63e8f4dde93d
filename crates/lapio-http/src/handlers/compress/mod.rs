//! Compresses the responses of another handler: a file once for each version, the rest as they go.

mod cache;
#[cfg_attr(not(feature = "compress"), path = "no_codec.rs")]
mod codec;
mod describe;
mod sightings;
mod stream;
#[cfg(all(test, feature = "compress"))]
mod tests;
mod versions;

use std::mem;
use std::rc::Rc;
use std::sync::Arc;

use http::StatusCode;

pub use self::cache::Cache;
use self::versions::{Version, Versions};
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
        let encoding = self.versions.as_ref().and_then(|_| choose_encoding(request));
        let mut response = self.inner.handle(request).await;
        if let Some(versions) = &self.versions
            && let Some(version) = encode(versions, request, &mut response, encoding)
        {
            if !version.is_settled() {
                Box::pin(version.settle()).await;
            }
            version.apply(&mut response);
            describe::as_varying(&mut response.headers);
        }
        response
    }
}

fn choose_encoding(request: &mut Request) -> Option<&'static str> {
    let encoding = encoding::preferred(&request.headers.joined("accept-encoding")?).next()?.name;
    describe::add_original_tags(&mut request.headers, encoding);
    Some(encoding)
}

/// Does all that needs no waiting. For a file, it gives the version whose copy is to be sent.
fn encode(
    versions: &Versions,
    request: &Request,
    response: &mut Response,
    encoding: Option<&'static str>,
) -> Option<Rc<Version>> {
    if let (StatusCode::NOT_MODIFIED, Some(encoding)) = (response.status, encoding) {
        describe::as_not_modified(&mut response.headers, &request.headers, encoding);
    }
    if !describe::may_compress(response) {
        return None;
    }
    match (encoding, file_headers(response)) {
        (Some(encoding), Some(headers)) => {
            let known = versions.get(headers, encoding);
            if let Some(version) = known.or_else(|| versions.search(response, encoding)) {
                return Some(version);
            }
        }
        (Some(encoding), None) => {
            if let Ok(permit) = versions.cache.streams.clone().try_acquire_owned() {
                describe::as_encoded(&mut response.headers, encoding, false);
                response.body = stream::compress(mem::take(&mut response.body), encoding, permit);
            }
        }
        (None, _) => {}
    }
    describe::as_varying(&mut response.headers);
    None
}

/// The headers that stand for a file's version, if the response is a whole file.
fn file_headers(response: &Response) -> Option<&SharedHeaders> {
    let has_tag = |headers: &&SharedHeaders| {
        headers.iter().any(|(name, _)| name.eq_ignore_ascii_case(b"etag"))
    };
    response.headers.shared().filter(|_| response.status == StatusCode::OK).filter(has_tag)
}
