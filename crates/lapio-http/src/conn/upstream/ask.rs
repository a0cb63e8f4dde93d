//! Asks one server: finds a connection, and tries another where that is safe.

use std::io;
use std::rc::Rc;

use http::StatusCode;
use lapio::{Buf, time};

use super::cgi::Cgi;
use super::exchange::{self, Exchange, Failure, Rest};
use super::http2;
use super::login::{self, Owner};
use super::pool::{Link, Pool};
use crate::limits::client::REFUSALS;
use crate::message::{Request, Response};

/// A request's body if that is in memory, and what follows from it.
pub struct Outgoing {
    pub whole: Option<Buf>,
    /// A server may have acted on a request that it never answered.
    pub may_repeat: bool,
}

enum Route {
    Http1(Link),
    Http2(Rc<http2::Connection>),
}

/// Where a connection came from.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    New,
    Kept,
    /// The client has logged in on it.
    Private,
}

impl Outgoing {
    #[inline]
    pub fn take_from(request: &mut Request) -> Self {
        let whole = request.body.take_bytes(usize::MAX);
        Outgoing { may_repeat: whole.is_some() && request.method.is_idempotent(), whole }
    }
}

impl Pool {
    /// `private` is a connection that the request must use. The failure is never `Refused`.
    pub async fn ask(
        self: &Rc<Self>,
        request: &mut Request,
        outgoing: &Outgoing,
        mut private: Option<Link>,
    ) -> Result<(Response, Rest), Failure> {
        let (whole, mut is_repeated, mut refusals) = (outgoing.whole.as_ref(), false, 0);
        loop {
            self.note_attempt();
            // HTTP/2 has neither upgrades nor logins of a connection.
            let may_multiplex = self.may_speak_http2()
                && !(request.headers.get("upgrade").is_some() || login::logs_in(request));
            let (route, source) = if let Some(link) = private.take() {
                (Route::Http1(link), Source::Private)
            } else if may_multiplex && let Some(connection) = self.multiplexed() {
                (Route::Http2(connection), Source::Kept)
            } else if !(is_repeated || (may_multiplex && self.speaks_http2() == Some(true)))
                && let Some(link) = self.take_idle(outgoing.may_repeat)
            {
                (Route::Http1(link), Source::Kept)
            } else {
                (
                    Box::pin(self.open(may_multiplex)).await.map_err(Failure::Unreachable)?,
                    Source::New,
                )
            };
            let answer = match route {
                Route::Http1(link) => self.ask_on(link, source, request, whole).await,
                Route::Http2(connection) => http2::ask(self, connection, request, whole).await,
            };
            match answer {
                // The server closed a kept connection as the request set out, as it may.
                Err(Failure::Unanswered(_))
                    if outgoing.may_repeat && source != Source::New && !is_repeated =>
                {
                    is_repeated = true;
                }
                Err(Failure::Refused(_)) if refusals < REFUSALS => refusals += 1,
                Err(Failure::Refused(error)) => return Err(Failure::Backend(error)),
                answer => return answer,
            }
        }
    }

    async fn open(&self, may_multiplex: bool) -> io::Result<Route> {
        let patience = self.connect_timeout();
        let opening = async {
            // Requests that can share a connection wait for the one that is being made.
            let may_share = || may_multiplex && self.speaks_http2() != Some(false);
            let turn = if may_share() { Some(self.connecting.lock().await) } else { None };
            if may_multiplex && let Some(connection) = self.multiplexed() {
                return Ok(Route::Http2(connection));
            }
            let _turn = turn.filter(|_| may_share());
            Ok(match self.connect(may_multiplex).await? {
                (socket, true) => Route::Http2(self.start_multiplexed(socket).await?),
                (socket, false) => Route::Http1(Link::first(socket)),
            })
        };
        time::timeout(patience, opening).await.unwrap_or_else(|_| {
            let message = format!("cannot connect: it took over {patience:?}");
            Err(io::Error::new(io::ErrorKind::TimedOut, message))
        })
    }

    async fn ask_on(
        self: &Rc<Self>,
        link: Link,
        source: Source,
        request: &mut Request,
        whole: Option<&Buf>,
    ) -> Result<(Response, Rest), Failure> {
        let cgi = self.address().is_fastcgi().then(|| Cgi::new(link.id));
        let mut exchange = Exchange::start(self.clone(), link, cgi, request, whole);
        let (head, headers) = exchange.read_head(request).await?;
        // Some servers say this as they close an idle connection.
        let is_farewell = head.status == StatusCode::REQUEST_TIMEOUT && !head.keep_alive;
        if is_farewell && source != Source::New && whole.is_some() {
            return Err(Failure::Unanswered(exchange::closed("as idle, with a 408")));
        }
        // PHP keeps no login from one request to the next.
        if !self.address().is_fastcgi() {
            exchange.owner =
                Owner::after(request, source == Source::Private, head.status, &headers);
        }
        exchange.into_response(request, head, headers)
    }
}
