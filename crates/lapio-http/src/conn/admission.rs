//! What happens before a connection is served: learning whose it is, and counting it against them.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, PoisonError};

use lapio::Buf;
use lapio::net::TcpStream;

use crate::buffers::join;
use crate::clients::{self, Trusted};
use crate::proto::proxy_header::{self, Parsed};

/// Who may connect, and how.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Admission {
    /// They speak for many clients, so they have no limit of their own.
    pub trusted: Trusted,
    /// Whether the connections of trusted proxies start with a header of the PROXY protocol.
    pub proxy_protocol: bool,
    /// The connections that one client may have open.
    pub client_connections: Option<NonZeroUsize>,
}

/// How many connections each client has, on all loops. Only a client that has one takes memory.
#[derive(Default)]
pub struct OpenByClient(Mutex<HashMap<IpAddr, usize>>);

/// One connection in that count, until it is dropped.
pub struct Counted(Arc<OpenByClient>, IpAddr);

impl Admission {
    pub(crate) fn checks_nothing(&self) -> bool {
        !self.proxy_protocol && self.client_connections.is_none()
    }

    pub(crate) fn expects_header_from(&self, peer: SocketAddr) -> bool {
        self.proxy_protocol && self.trusted.contains(peer.ip().to_canonical())
    }

    pub(crate) fn limit_of(&self, client: SocketAddr) -> Option<NonZeroUsize> {
        self.client_connections.filter(|_| !self.trusted.contains(client.ip().to_canonical()))
    }
}

impl OpenByClient {
    /// `None` if the client has `most` already.
    pub fn count(self: &Arc<Self>, client: SocketAddr, most: NonZeroUsize) -> Option<Counted> {
        let client = clients::subscriber(client.ip().to_canonical());
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *Some(all.entry(client).or_default()).filter(|open| **open < most.get())? += 1;
        Some(Counted(self.clone(), client))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let mut all = self.0.0.lock().unwrap_or_else(PoisonError::into_inner);
        match all.get_mut(&self.1) {
            Some(open @ 2..) => *open -= 1,
            _ => drop(all.remove(&self.1)),
        }
    }
}

/// Takes the PROXY protocol's header off the stream. It is `Incomplete` if the stream ends first.
pub async fn read_proxy_header(stream: &TcpStream) -> Parsed {
    let mut received = Buf::new();
    while let Some(more) = stream.recv().await.ok().filter(|more| !more.is_empty()) {
        received = join(received, more);
        match proxy_header::parse(&received) {
            Parsed::Incomplete => {}
            Parsed::Invalid => return Parsed::Invalid,
            header @ Parsed::Header(len, _) => {
                received.advance(len);
                stream.unread(received);
                return header;
            }
        }
    }
    Parsed::Incomplete
}
