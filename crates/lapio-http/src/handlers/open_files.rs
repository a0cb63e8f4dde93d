//! Keeps a few HTTP/2 connections from holding every descriptor with downloads that they do not read.

use std::sync::{Arc, LazyLock};

use http::{StatusCode, Version};

use super::Erased;
use crate::limits::http2::DESCRIPTORS_PER_DOWNLOAD;
use crate::message::{Quota, Request, Response};
use crate::os;

/// For the whole process, as descriptors are.
static DOWNLOADS: LazyLock<Arc<Quota>> = LazyLock::new(|| {
    Quota::new(os::descriptor_limit().unwrap_or(usize::MAX) / DESCRIPTORS_PER_DOWNLOAD)
});

/// Counts the response's file, if it has one, until it has been sent. False if the connection has
/// its share open already: then drop the response, and [`answer_in_turn`].
#[inline]
pub fn hold(request: &mut Request, response: &Response) -> bool {
    if request.version < Version::HTTP_2 || response.body.is_in_memory() || request.is_head() {
        return true;
    }
    request.share = request.share.take().or_else(|| DOWNLOADS.try_take(request).map(Box::new));
    request.share.is_some()
}

/// Waits for one of the connection's other downloads to end.
pub async fn answer_in_turn(files: &dyn Erased, request: &mut Request) -> Response {
    request.share = DOWNLOADS.take(request).await.map(Box::new);
    match request.share {
        Some(_) => files.answer(request).await,
        None => StatusCode::SERVICE_UNAVAILABLE.into(),
    }
}
