//! What becomes of a request when it is redirected (RFC 9110, section 15.4).

use std::io;

use http::{Method, StatusCode};
use lapio::Buf;

use super::url::Url;
use crate::conn::upstream::{Address, Outgoing};
use crate::message::{Request, Response};

/// Any other header may be a credential, as `X-Api-Key` is, so only these go to another origin.
const HARMLESS: [&str; 9] = [
    "accept",
    "accept-encoding",
    "accept-language",
    "cache-control",
    "content-encoding",
    "content-language",
    "content-type",
    "range",
    "user-agent",
];

/// Makes `request` the next one, and gives its URL. `None` if the response is to stand: it is no
/// redirect, or it asks again for a body that was streamed.
pub fn follow(
    from: &Url,
    response: &Response,
    request: &mut Request,
    outgoing: &mut Outgoing,
) -> io::Result<Option<String>> {
    let becomes_get = match response.status {
        StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => request.method == Method::POST,
        StatusCode::SEE_OTHER => !request.is_head(),
        StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => false,
        _ => return Ok(None),
    };
    let can_be_sent = becomes_get || outgoing.whole.is_some();
    let Some(location) = response.headers.get("location").filter(|_| can_be_sent) else {
        return Ok(None);
    };
    let unusable = || {
        let message = format!(
            "it redirects to \"{:.200}\", which is no URL of HTTP",
            location.escape_ascii().to_string()
        );
        io::Error::new(io::ErrorKind::InvalidData, message)
    };
    let next = from.join(location).ok_or_else(unusable)?;
    let origin = Url::split(&next)
        .and_then(|next| Address::of_origin(next.origin))
        .map_err(|_| unusable())?;
    if becomes_get {
        (request.method, *outgoing) =
            (Method::GET, Outgoing { whole: Some(Buf::new()), may_repeat: true });
        let is_content =
            |name: &[u8]| name.get(..8).is_some_and(|it| it.eq_ignore_ascii_case(b"content-"));
        request.headers.retain(|name, _| !is_content(name));
    }
    if origin != Address::of_origin(from.origin)? {
        request
            .headers
            .retain(|name, _| HARMLESS.iter().any(|it| name.eq_ignore_ascii_case(it.as_bytes())));
    }
    Ok(Some(next))
}
