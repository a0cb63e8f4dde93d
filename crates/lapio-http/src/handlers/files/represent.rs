//! The response for a file that was found: its conditions and its ranges.

use std::ops::Range;

use http::StatusCode;
use xxhash_rust::xxh3::xxh3_128;

use super::conditions::Verdict;
use super::notes::Heads;
use super::range::{self, Selection};
use super::{Answer, File};
use crate::message::{Body, FileRange, Piece, Request, Response};

pub fn represent(request: &Request, sent: &File, heads: &Heads) -> Answer {
    let (validators, mut response) = (&sent.notes.validators, Response::new(StatusCode::OK));
    match validators.evaluate(request) {
        Verdict::Send => response.headers = heads.whole.clone().into(),
        Verdict::NotModified => {
            response.headers = heads.not_modified().clone().into();
            return Ok(response.with_status(StatusCode::NOT_MODIFIED));
        }
        Verdict::PreconditionFailed => return Err(StatusCode::PRECONDITION_FAILED),
    }
    let len = sent.body.len();
    Ok(match validators.range(request).map(|header| range::select(&header, len)) {
        Some(Selection::Unsatisfiable) => Response::from(StatusCode::RANGE_NOT_SATISFIABLE)
            .with_formatted("Content-Range", format_args!("bytes */{len}")),
        Some(Selection::Parts(parts)) if parts.len() == 1 => response
            .with_status(StatusCode::PARTIAL_CONTENT)
            .with_formatted("Content-Range", content_range(&parts[0], len))
            .with_body(sent.body.slice(parts[0].clone())),
        // With an encoding, a client would try to decode the multipart body as a whole.
        Some(Selection::Parts(parts)) if response.headers.get("content-encoding").is_none() => {
            multipart(response, sent, &parts)
        }
        _ => response.with_body(sent.body.clone()),
    })
}

fn content_range(part: &Range<u64>, len: u64) -> impl std::fmt::Display {
    std::fmt::from_fn(move |f| write!(f, "bytes {}-{}/{len}", part.start, part.end - 1))
}

fn multipart(mut response: Response, file: &File, parts: &[Range<u64>]) -> Response {
    // A file cannot hold a hash of its own tag, which follows from its bytes or its change time.
    let boundary = format!("{:032x}", xxh3_128(file.notes.validators.etag()));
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
    FileRange::bind_together(pieces.iter_mut().filter_map(|piece| match piece {
        Piece::File(range) => Some(range),
        Piece::Bytes(_) => None,
    }));
    response.headers.insert("Content-Type", format!("multipart/byteranges; boundary={boundary}"));
    response.with_status(StatusCode::PARTIAL_CONTENT).with_body(Body::joining(pieces))
}
