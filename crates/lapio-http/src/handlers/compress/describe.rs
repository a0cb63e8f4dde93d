//! What headers say about compression: whether a response may have it, and that it has had it.

use super::tags;
use crate::limits::compress::SMALLEST_BYTES;
use crate::message::syntax::{has_item, media_type, split_once};
use crate::message::{Headers, Response};

/// Whether a client that accepts it could be sent this response compressed.
pub fn may_compress(response: &Response) -> bool {
    let headers = &response.headers;
    response.has_content()
        && response.status != http::StatusCode::PARTIAL_CONTENT
        && response.body.remaining().is_none_or(|len| len >= SMALLEST_BYTES)
        && headers.get("content-encoding").is_none()
        && headers.get("content-type").is_some_and(gains)
        && !headers.get_all("cache-control").any(|list| has_item(list, "no-transform"))
}

fn gains(content_type: &[u8]) -> bool {
    const OTHERS: [&str; 19] = [
        "application/javascript",
        "application/json",
        "application/sql",
        "application/toml",
        "application/vnd.apple.mpegurl",
        "application/vnd.ms-fontobject",
        "application/wasm",
        "application/x-javascript",
        "application/x-ndjson",
        "application/x-sh",
        "application/xml",
        "application/yaml",
        "application/font-sfnt",
        "font/collection",
        "font/otf",
        "font/ttf",
        "image/bmp",
        "image/vnd.microsoft.icon",
        "image/x-icon",
    ];
    let essence = media_type(content_type);
    let is = |text: &[u8], known: &str| text.eq_ignore_ascii_case(known.as_bytes());
    match (split_once(essence, b'/'), split_once(essence, b'+')) {
        // Events would tie up a compressor for hours, to save a few bytes of each.
        (Some((kind, subtype)), _) if is(kind, "text") => !is(subtype, "event-stream"),
        (_, Some((_, syntax))) => is(syntax, "json") || is(syntax, "xml"),
        _ => OTHERS.iter().any(|known| is(essence, known)),
    }
}

pub fn as_varying(headers: &mut Headers) {
    let says_so = |list| has_item(list, "accept-encoding") || has_item(list, "*");
    if !headers.get_all("vary").any(says_so) {
        headers.push_checked(b"Vary", b"Accept-Encoding");
    }
}

pub fn as_encoded(headers: &mut Headers, encoding: &str, is_repeatable: bool) {
    const OF_THE_ORIGINAL: [&str; 7] = [
        "accept-ranges",
        "content-digest",
        "content-length",
        "content-md5",
        "digest",
        "etag",
        "repr-digest",
    ];
    let tag = headers.get("etag").and_then(|tag| tags::encoded(tag, encoding, is_repeatable));
    headers.retain(|name, _| {
        !OF_THE_ORIGINAL.iter().any(|it| name.eq_ignore_ascii_case(it.as_bytes()))
    });
    if let Some(tag) = tag {
        headers.push_checked(b"ETag", &tag);
    }
    headers.push_checked(b"Content-Encoding", encoding.as_bytes());
    as_varying(headers);
}

#[cfg(test)]
mod tests {
    use super::gains;

    #[test]
    fn text_gains_and_what_is_packed_already_does_not() {
        for kind in ["TEXT/html; charset=utf-8", "image/svg+xml", "application/wasm", "font/ttf"] {
            assert!(gains(kind.as_bytes()), "{kind}");
        }
        for kind in ["", "image/png", "font/woff2", "application/epub+zip", "text/event-stream ;a"]
        {
            assert!(!gains(kind.as_bytes()), "{kind}");
        }
    }
}
