//! Asks another service whether to let a request in, as Authelia and oauth2-proxy expect to be asked.

use http::StatusCode;

use super::proxy::spelling;
use super::{Erased, headers};
use crate::handler::Handler;
use crate::message::{Headers, Request, Response};

/// They describe a body or a version of the page, which the service is not asked for.
const WITHHELD: [&str; 4] = ["content-", "if-", "range", "upgrade"];

pub struct ForwardAuth<H> {
    pub service: Option<Service>,
    /// What the service says of the user.
    pub vouched: Box<[String]>,
    /// Those, and what the same backend is told so on other paths. No client may send these.
    pub reserved: Box<[String]>,
    pub inner: H,
}

pub struct Service {
    pub target: String,
    pub backend: Box<dyn Erased>,
}

impl<H: Handler> Handler for ForwardAuth<H> {
    async fn handle(&self, request: &mut Request) -> Response {
        self.reserved.iter().for_each(|name| headers::remove_spellings(&mut request.headers, name));
        match &self.service {
            Some(service) => Box::pin(self.guard(service, request)).await,
            None => self.inner.handle(request).await,
        }
    }
}

impl<H: Handler> ForwardAuth<H> {
    /// Only a 2xx lets a request in. Any other answer, such as a redirect to a login page, is the client's.
    async fn guard(&self, service: &Service, request: &mut Request) -> Response {
        // The service may have rules by path, and must not read the path otherwise than this server.
        if spelling::readings(request.path()).is_none() {
            return StatusCode::BAD_REQUEST.into();
        }
        let mut question = question(request, &service.target);
        let verdict = service.backend.answer(&mut question).await;
        if !verdict.status.is_success() {
            (request.failure, request.routing.backend) =
                (question.failure, question.routing.backend);
            request.is_answered_by_backend = question.is_answered_by_backend;
            return verdict;
        }
        let vouched = request.routing.vouched.insert(Box::default());
        for name in &self.vouched {
            verdict.headers.get_all(name).for_each(|value| vouched.append(name, value));
        }
        // The service may have renewed the session.
        let cookies: Vec<Box<[u8]>> =
            verdict.headers.get_all("set-cookie").map(Into::into).collect();
        drop((verdict, question));
        let mut response = self.inner.handle(request).await;
        cookies.iter().for_each(|cookie| response.headers.append("Set-Cookie", cookie));
        response
    }
}

fn question(request: &Request, target: &str) -> Request {
    let mut question = Request::new(http::Method::GET, target);
    (question.peer, question.relay) = (request.peer, request.relay);
    question.is_encrypted = request.is_encrypted;
    for (name, value) in request.headers.fields() {
        let starts_with =
            |it: &&str| name.get(..it.len()).is_some_and(|n| n.eq_ignore_ascii_case(it.as_bytes()));
        if !WITHHELD.iter().any(starts_with) {
            question.headers.push_checked(name, value);
        }
    }
    let host = request.headers.get("host").unwrap_or_default();
    let mut said = Headers::new();
    // The name that chose the site, and not one that a proxy in front has passed on.
    said.append("X-Forwarded-Host", host);
    said.append("X-Forwarded-Method", request.method.as_str());
    said.append("X-Forwarded-Uri", request.target());
    said.append("X-Original-Method", request.method.as_str());
    said.append(
        "X-Original-URL",
        [request.scheme().as_bytes(), b"://", host, request.target().as_bytes()].concat(),
    );
    question.routing.vouched = Some(said.into());
    question
}
