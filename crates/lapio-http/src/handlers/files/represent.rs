//! The response for a file that was found: its encoding, its conditions and its ranges.

use std::ops::Range;

use http::StatusCode;
use xxhash_rust::xxh3::xxh3_128;

use super::conditions::Verdict;
use super::encoding::{self, Encoding};
use super::range::{self, Selection};
use super::store::Content;
use super::{Answer, Files};
use crate::handlers::path;
use crate::limits;
use crate::message::{Body, Piece, Request, Response};

impl Files {
    /// Sends `original`, or the precompressed sibling that the client prefers.
    pub(super) async fn negotiate(
        &self,
        request: &Request,
        key: &[u8],
        original: &Content,
    ) -> Answer {
        if let Some(accepted) = request.headers.joined("accept-encoding")
            && self.settings().precompressed
        {
            for encoding in encoding::preferred(&accepted) {
                let sibling =
                    self.store.lookup(&path::join(&[key, encoding.suffix.as_bytes()])).await;
                if let Some(sibling) = sibling.as_ref().ok().and_then(|entry| entry.content())
                    && sibling.validators.modified + limits::SIBLING_LAG
                        >= original.validators.modified
                {
                    return represent(request, original, sibling, Some(encoding));
                }
            }
        }
        represent(request, original, original, None)
    }
}

fn represent(
    request: &Request,
    original: &Content,
    sent: &Content,
    encoding: Option<&Encoding>,
) -> Answer {
    let mut response = Response::new(StatusCode::OK);
    response.headers = original.headers.clone().into();
    if let Some(encoding) = encoding {
        let is_validator = |name: &[u8]| name == b"ETag" || name == b"Last-Modified";
        response.headers.retain(|name, _| !is_validator(name));
        for (name, value) in sent.headers.iter().filter(|(name, _)| is_validator(name)) {
            response.headers.push_checked(name, value);
        }
        response.headers.append("Content-Encoding", encoding.name);
    }
    match sent.validators.evaluate(request) {
        Verdict::Send => {}
        Verdict::NotModified => {
            let content = ["Accept-Ranges", "Content-Encoding", "Content-Type"].map(str::as_bytes);
            response
                .headers
                .retain(|name, _| !content.iter().any(|it| name.eq_ignore_ascii_case(it)));
            return Ok(response.with_status(StatusCode::NOT_MODIFIED));
        }
        Verdict::PreconditionFailed => return Err(StatusCode::PRECONDITION_FAILED),
    }
    let len = sent.body.len();
    Ok(match sent.validators.range(request).map(|header| range::select(&header, len)) {
        Some(Selection::Unsatisfiable) => Response::from(StatusCode::RANGE_NOT_SATISFIABLE)
            .with_formatted("Content-Range", format_args!("bytes */{len}")),
        Some(Selection::Parts(parts)) if parts.len() == 1 => response
            .with_status(StatusCode::PARTIAL_CONTENT)
            .with_formatted("Content-Range", content_range(&parts[0], len))
            .with_body(sent.body.slice(parts[0].clone())),
        // With an encoding, a client would try to decode the multipart body as a whole.
        Some(Selection::Parts(parts)) if encoding.is_none() => multipart(response, sent, &parts),
        _ => response.with_body(sent.body.clone()),
    })
}

fn content_range(part: &Range<u64>, len: u64) -> impl std::fmt::Display {
    std::fmt::from_fn(move |f| write!(f, "bytes {}-{}/{len}", part.start, part.end - 1))
}

fn multipart(mut response: Response, file: &Content, parts: &[Range<u64>]) -> Response {
    // A file cannot hold a hash of its own tag, which follows from its bytes or its change time.
    let boundary = format!("{:032x}", xxh3_128(file.validators.etag.as_bytes()));
    let content_type = response.headers.get("content-type").unwrap_or_default();
    let (content_type, mut pieces) = (String::from_utf8_lossy(content_type), Vec::new());
    for part in parts {
        let range = content_range(part, file.body.len());
        let head = format!(
            "\r\n--{boundary}\r\nContent-Type: {content_type}\r\nContent-Range: {range}\r\n\r\n"
        );
        pieces.extend([Piece::Bytes(head.into()), file.body.slice(part.clone())]);
    }
    pieces.push(Piece::Bytes(format!("\r\n--{boundary}--\r\n").into()));
    response.headers.insert("Content-Type", format!("multipart/byteranges; boundary={boundary}"));
    response.with_status(StatusCode::PARTIAL_CONTENT).with_body(Body::joining(pieces))
}
