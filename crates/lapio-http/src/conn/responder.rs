//! Calls the handler, and sees to it that whatever comes of that can be sent.

use std::cell::RefCell;
use std::mem;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use futures_util::stream;
use http::StatusCode;
use lapio::Buf;
use tracing::{Span, field};

use super::waiting::Waits;
use crate::error::Warnings;
use crate::handler::Handler;
use crate::limits;
use crate::message::syntax::{decimal, is_about_connection};
use crate::message::{Body, Hints, Request, Response};

/// What answering a request needs to know about its connection.
#[derive(Clone, Copy)]
pub struct Client {
    pub address: IpAddr,
    pub port: u16,
    pub is_encrypted: bool,
    /// Whether the address that it came to has HTTP/3 as well.
    pub has_http3: bool,
    /// It is past a limit on connections, and is only to be told so.
    pub refusal: Option<StatusCode>,
}

pub struct Responder<H> {
    pub handler: H,
    #[expect(clippy::vec_box, reason = "it is the boxes that are used again")]
    spare_requests: RefCell<Vec<Box<Request>>>,
    warnings: Warnings,
}

impl Client {
    /// Says who a request is from. A handler may have changed that in the last one. Gives the place
    /// where its handler leaves early hints.
    #[inline]
    pub fn sign(self, request: &mut Request, waits: &Waits) -> Rc<Hints> {
        request.peer = SocketAddr::new(self.address, self.port);
        request.is_encrypted = self.is_encrypted;
        if request.shutdown.is_none() {
            request.shutdown.clone_from(&waits.shutdown);
        }
        request.hints.get_or_insert_default().clone()
    }

    /// Has the response name the port that the client asked for, which a router or a container may
    /// have mapped to ours. Behind a proxy, that port is the proxy's.
    #[inline]
    pub fn announce_http3(self, request: &Request, response: &mut Response) {
        if self.has_http3 && request.relay.is_none() && response.headers.get("alt-svc").is_none() {
            response.http3_port = request.headers.get("host").and_then(https_port);
        }
    }
}

impl<H: Handler> Responder<H> {
    pub fn new(handler: H) -> Self {
        Responder { handler, spare_requests: RefCell::default(), warnings: Warnings::default() }
    }

    /// An empty request, with the memory of an earlier one.
    pub fn blank_request(&self) -> Box<Request> {
        let spare = self.spare_requests.borrow_mut().pop();
        spare.unwrap_or_else(|| Box::new(Request::new(http::Method::GET, "")))
    }

    pub fn recycle(&self, mut request: Box<Request>) {
        request.clear();
        request.connection.take();
        let mut spare = self.spare_requests.borrow_mut();
        if spare.len() < limits::SPARE_HEADS {
            spare.push(request);
        }
    }

    /// Polls the handler's future. A panic, which its hook has reported, becomes a 500.
    #[inline]
    pub fn poll(
        &self,
        handling: Pin<&mut impl Future<Output = Response>>,
        may_upgrade: bool,
        span: &Span,
        cx: &mut Context,
    ) -> Poll<Response> {
        let _entered = span.enter();
        let mut response = match panic::catch_unwind(AssertUnwindSafe(|| handling.poll(cx))) {
            Ok(polled) => std::task::ready!(polled),
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into(),
        };
        if let Err(why) = settle(&mut response, may_upgrade) {
            self.warnings.emit(format_args!("a handler's response cannot be sent: {why}"));
            response = StatusCode::INTERNAL_SERVER_ERROR.into();
        }
        if !span.is_disabled() {
            span.record("status", response.status.as_u16());
        }
        Poll::Ready(response)
    }
}

/// What a request's handler runs in. The query is left out, since it may hold a secret.
#[inline]
pub fn span(request: &Request) -> Span {
    tracing::info_span!(
        target: "lapio_http",
        parent: None,
        "request",
        method = %request.method,
        path = request.path(),
        peer = %request.peer,
        status = field::Empty,
    )
}

#[inline]
fn https_port(host: &[u8]) -> Option<NonZeroU16> {
    let digits = host.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    match host.split_at(host.len() - digits) {
        ([.., b':'], port @ [_, ..]) => NonZeroU16::new(decimal(port)?.try_into().ok()?),
        _ => NonZeroU16::new(443),
    }
}

/// Takes out the headers that are the connection's to write.
#[inline]
fn settle(response: &mut Response, may_upgrade: bool) -> Result<(), &'static str> {
    let is_upgrade = response.status == StatusCode::SWITCHING_PROTOCOLS;
    response.on_upgrade.take_if(|_| !is_upgrade);
    if response.status.is_informational() && response.on_upgrade.is_none() {
        return Err("its status is not a final one");
    } else if is_upgrade && !may_upgrade {
        return Err("it is an upgrade, and the request did not ask for one");
    } else if !response.headers.has_own() {
        return Ok(());
    } else if response.headers.has_refused() {
        return Err("a header has a name or a value that HTTP cannot carry");
    }
    let is = |name: &[u8], known: &str| name.eq_ignore_ascii_case(known.as_bytes());
    let is_ours = |name: &[u8]| {
        is(name, "content-length") || (is_about_connection(name) && !is(name, "upgrade"))
    };
    if response.headers.own_fields().any(|(name, _)| is_ours(name)) {
        if let Some(len) = response.headers.get("content-length").and_then(decimal) {
            // A handler may answer `HEAD` with the length alone.
            let body = mem::take(&mut response.body);
            let is_empty = body.is_finished() && len > 0;
            let body = if is_empty { Body::stream::<Buf>(stream::empty()) } else { body };
            response.body = body.with_len(len);
        }
        response.headers.retain(|name, _| !is_ours(name));
    }
    if response.headers.get("trailer").is_some() {
        response.body.expect_trailers(true);
    }
    Ok(())
}
