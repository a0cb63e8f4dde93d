//! NTLM and Negotiate log in a connection, not a request. So a connection to a backend that has
//! carried either stays with the client's connection, and ends with it.
//!
//! An HTTP/2 connection, or a trusted proxy's, may carry the requests of many users. There the
//! backend's connection is kept only from a challenge to its answer, and never once it is logged in.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::{Rc, Weak};

use http::{StatusCode, Version};

use super::pool::{Link, Pool};
use super::socket::Socket;
use crate::limits::proxy::PRIVATE_CONNECTIONS;
use crate::message::syntax::items;
use crate::message::{Headers, Request};
use crate::proto::fastcgi::RequestId;

/// Those of one client connection, oldest first.
#[derive(Default)]
struct Logins(RefCell<Vec<Login>>);

struct Login {
    pool: Weak<Pool>,
    link: Link,
    /// Who must answer a challenge, where the client's connection may be shared.
    challenged: Option<IpAddr>,
}

/// Where a connection goes after its response.
pub enum Owner {
    Anyone,
    Client(Private),
    Nobody,
}

pub struct Private {
    logins: Weak<Logins>,
    challenged: Option<IpAddr>,
}

/// The connection that this request must use, and the index of its pool.
#[inline]
pub fn take(request: &Request, pools: &[Rc<Pool>]) -> Option<(usize, Link)> {
    let logins = request.existing_connection_state::<Logins>()?;
    let mut logins = logins.0.borrow_mut();
    logins.retain_mut(|login| login.pool.strong_count() > 0 && login.link.is_silent());
    let (at, index) = logins.iter().enumerate().find_map(|(at, login)| {
        let is_entitled = match login.challenged {
            Some(client) => client == request.peer.ip() && logs_in(request),
            None => !may_be_shared(request),
        };
        let index = pools.iter().position(|pool| Rc::as_ptr(pool) == login.pool.as_ptr());
        Some((at, index.filter(|_| is_entitled)?))
    })?;
    Some((index, logins.remove(at).link))
}

impl Owner {
    #[inline]
    pub fn after(request: &Request, was_private: bool, status: StatusCode, of: &Headers) -> Self {
        if !(was_private || logs_in(request)) {
            return Owner::Anyone;
        }
        let challenged = may_be_shared(request).then(|| request.peer.ip());
        let has_challenge = status == StatusCode::UNAUTHORIZED
            && (of.get_all("www-authenticate").flat_map(items))
                .any(|it| is_connection_scheme(it) && it.contains(&b' '));
        if challenged.is_some() && !has_challenge {
            return Owner::Nobody;
        }
        Owner::Client(Private { logins: Rc::downgrade(&request.connection_state()), challenged })
    }

    #[inline]
    pub fn keep(&self, pool: &Rc<Pool>, socket: Socket, id: RequestId) {
        match self {
            Owner::Anyone => pool.keep(socket, id),
            Owner::Client(Private { logins, challenged }) => {
                let Some(logins) = logins.upgrade() else { return };
                let mut logins = logins.0.borrow_mut();
                if logins.len() == PRIVATE_CONNECTIONS {
                    logins.remove(0);
                }
                let (pool, link) = (Rc::downgrade(pool), Link::new(socket));
                logins.push(Login { pool, link, challenged: *challenged });
            }
            Owner::Nobody => {}
        }
    }
}

fn may_be_shared(request: &Request) -> bool {
    request.version >= Version::HTTP_2 || request.relay.is_some()
}

#[inline]
pub fn logs_in(request: &Request) -> bool {
    let all = request.headers.joined("authorization");
    all.is_some_and(|all| items(&all).any(is_connection_scheme))
}

/// Only the start is compared, as lenient servers do. Windows also knows Negotiate by two more names.
fn is_connection_scheme(value: &[u8]) -> bool {
    let starts_with = |it: &[u8]| value.get(..it.len()).is_some_and(|v| v.eq_ignore_ascii_case(it));
    [&b"ntlm"[..], b"negotiate", b"nego2", b"kerberos"].into_iter().any(starts_with)
}
