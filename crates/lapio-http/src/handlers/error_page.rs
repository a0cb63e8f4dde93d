//! The page that a person sees in place of the one they asked for.

use http::StatusCode;

use super::path;
use crate::message::{Request, Response};

/// A response that says what `status` means: a page for a browser, and one line of text for any
/// other client. `home` is the key of the folder that it leads back to.
pub fn error_page(request: &Request, status: StatusCode, home: &str) -> Response {
    let mut response = Response::from(status);
    if !wants_html(request) {
        return response;
    }
    let (code, title) = (status.as_u16(), status.canonical_reason().unwrap_or("Error"));
    let (style, advice) = (include_str!("page.css"), advice(status));
    // Relative, so that it also works behind a proxy that takes a prefix off the path.
    let home =
        format!("{}{}/", path::way_up(request.sent_path(), 0), path::encode(home.as_bytes()));
    response.headers.insert("Content-Type", "text/html; charset=utf-8");
    response.with_header("Vary", "Accept").with_body(format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{code} {title}</title>\n<style>\n{style}</style>\n<main>\n\
         <h1><span>{code}</span> {title}</h1>\n<p>{advice}</p>\n\
         <p><a href=\"{home}\">Go to the home page</a></p>\n</main>\n"
    ))
}

/// Whether the client names HTML, as a browser does when it goes to a page.
pub fn wants_html(request: &Request) -> bool {
    request.headers.get_all("accept").any(|types| types.windows(9).any(|it| it == b"text/html"))
}

fn advice(status: StatusCode) -> &'static str {
    match status.as_u16() {
        400 => "This address is not valid.",
        401 => "This page needs a user name and a password. Reload it to try again.",
        403 => "This page may not be read.",
        404 => "There is nothing at this address. It may have moved, or the link may be mistyped.",
        405 => "This address does not take that kind of request.",
        408 => "The request took too long to arrive. Try again.",
        413 => "This upload is larger than the server takes.",
        429 => "There have been too many requests. Wait a moment, then try again.",
        502 | 504 => "The server behind this one did not answer. Try again in a moment.",
        503 => "The server is busy. Try again in a moment.",
        500.. => "Something went wrong on the server.",
        _ => "The server cannot answer this request.",
    }
}
