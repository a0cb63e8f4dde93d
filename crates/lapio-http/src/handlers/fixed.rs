//! The same answer for every request.

use std::io;
use std::str::FromStr;

use bytes::Bytes;
use http::StatusCode;
use lapio::Buf;

use super::headers;
use crate::error::invalid;
use crate::message::{Request, Response};

/// A fixed answer, parsed from `STATUS`, `STATUS text`, or `text` for a 200.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fixed {
    status: StatusCode,
    text: Bytes,
}

impl FromStr for Fixed {
    type Err = io::Error;

    fn from_str(typed: &str) -> io::Result<Self> {
        let (first, rest) = typed.split_once(' ').unwrap_or((typed, ""));
        let (status, text) = first.parse().map_or((StatusCode::OK, typed), |status| (status, rest));
        headers::refuse_variables(text, "the text is sent as it is")?;
        match status.as_u16() {
            300..400 => Err(invalid("that status needs a URL (use redirect)")),
            204 | 205 if !text.is_empty() => Err(invalid("that status can have no text")),
            444 => Err(invalid("every request gets an answer (write 403 or 404)")),
            200..600 => Ok(Fixed { status, text: Bytes::copy_from_slice(text.as_bytes()) }),
            _ => Err(invalid("expected a status from 200 to 599, then any text")),
        }
    }
}

impl Fixed {
    /// An error with no text gets its page, as any other does.
    pub(crate) fn answer(&self, request: &mut Request, content_type: &str) -> Response {
        if self.text.is_empty() {
            return if self.status.is_success() {
                Response::new(self.status)
            } else {
                self.status.into()
            };
        }
        request.is_answered_by_backend = true;
        Response::ok(content_type, Buf::from(self.text.clone())).with_status(self.status)
    }
}
