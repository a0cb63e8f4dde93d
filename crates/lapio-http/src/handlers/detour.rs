//! Applies a site's rules again, to a target that a rewrite or a backend has put in place of the client's.

use std::mem;

use http::{Method, StatusCode};

use super::rules::Rules;
use crate::error::Warnings;
use crate::handler::Handler;
use crate::limits;
use crate::message::{Detour, Headers, Request, Response};

thread_local!(static WARNINGS: Warnings = Warnings::default());

/// Goes on for as long as a rule leaves the answer to another.
pub async fn follow<H: Handler>(rules: &Rules<H>, request: &mut Request) -> Response {
    for _ in 0..limits::DETOURS {
        request.is_answered_by_backend = false;
        let response = match request.routing.detour.take() {
            Some(Detour::Handover(said)) => take_over(rules, request, &said).await,
            _ => rules.answer(request).await,
        };
        if request.routing.detour.is_none() {
            return response;
        }
    }
    note(request, "a request was rewritten or handed over too often, so its rules go in a circle");
    rules.refuse(request, StatusCode::INTERNAL_SERVER_ERROR)
}

async fn take_over<H: Handler>(
    rules: &Rules<H>,
    request: &mut Request,
    said: &Headers,
) -> Response {
    if !rules.is_internal(request.path()) {
        let status = refuse(request, "X-Accel-Redirect names a path that is not internal").status;
        return rules.refuse(request, status);
    }
    request.routing.is_handed_over = true;
    // The backend has dealt with the method and the body. What is left is to fetch a file.
    let fetch = if request.is_head() { Method::HEAD } else { Method::GET };
    let (method, body) = (mem::replace(&mut request.method, fetch), mem::take(&mut request.body));
    let mut response = rules.answer(request).await;
    (request.method, request.body) = (method, body);
    let is_file = response.status.is_success() || response.status == StatusCode::NOT_MODIFIED;
    // Several ranges come in a type of their own.
    let has_parts =
        response.headers.get("content-type").is_some_and(|it| it.starts_with(b"multipart/"));
    for (name, value) in said.iter() {
        match name {
            "Set-Cookie" => response.headers.append(name, value),
            "Content-Type" if has_parts => {}
            _ if is_file => response.headers.insert(name, value),
            _ => {}
        }
    }
    response
}

/// For a backend's handover that cannot be followed.
pub fn refuse(request: &mut Request, cause: &str) -> Response {
    note(request, cause);
    StatusCode::BAD_GATEWAY.into()
}

fn note(request: &mut Request, cause: &str) {
    WARNINGS.with(|warnings| warnings.emit(cause));
    (request.failure, request.is_answered_by_backend) = (Some(cause.into()), false);
}
