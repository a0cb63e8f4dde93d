//! Where a server offers HTTP/3: beside each TCP listener, for as long as the configuration has HTTPS.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::HttpServer;
use super::transport::Shared;
use crate::conn::Ports;

/// The sockets of each call to `run` or `serve`, since each has its own addresses and handler.
pub struct Runs {
    /// Made beforehand, so that a program can prepare them.
    first: Arc<Ports>,
    /// `None` until the first has begun.
    later: Mutex<Option<Vec<Weak<Ports>>>>,
}

impl Runs {
    pub fn new(shared: &Shared) -> Self {
        Runs { first: ports(shared), later: Mutex::default() }
    }

    pub fn begin(&self, shared: &Shared, addresses: &[SocketAddr], loops: usize) -> Arc<Ports> {
        let mut later = self.later.lock().unwrap_or_else(PoisonError::into_inner);
        let own = if later.is_some() { ports(shared) } else { self.first.clone() };
        let later = later.get_or_insert_default();
        later.retain(|ports| ports.strong_count() > 0);
        later.extend((!Arc::ptr_eq(&own, &self.first)).then(|| Arc::downgrade(&own)));
        own.begin(addresses, loops);
        own
    }

    fn all(&self) -> Vec<Arc<Ports>> {
        let later = self.later.lock().unwrap_or_else(PoisonError::into_inner);
        later.iter().flatten().filter_map(Weak::upgrade).chain([self.first.clone()]).collect()
    }
}

fn ports(shared: &Shared) -> Arc<Ports> {
    Ports::new(shared.shutdown.clone(), shared.is_handing_over.clone())
}

impl HttpServer {
    /// Opens and retires sockets, to suit the configuration.
    pub(super) async fn arrange_http3(&self) {
        for ports in self.runs.all() {
            ports.arrange(|| self.shared.transport.get().settings.has_http3).await;
        }
    }

    /// Offers HTTP/3 at these addresses, in place of those that the server was started with. It is for a
    /// program that changes its TCP listeners, or that wants the UDP ports open before it runs.
    ///
    /// Connections at an address that is left out are served to their end.
    #[cfg(feature = "http3")]
    pub async fn listen_http3(&self, addresses: &[SocketAddr]) {
        self.runs.first.set_addresses(addresses);
        self.arrange_http3().await;
    }

    /// What the process that this one [hands over](Self::hand_over) to is to [adopt](Self::adopt_http3):
    /// the UDP sockets, and channels on which it passes back the packets of older connections.
    #[cfg(all(feature = "http3", unix))]
    pub fn http3_descriptors(&self) -> std::io::Result<Vec<std::os::fd::OwnedFd>> {
        self.runs.first.bequeath()
    }

    /// Takes one of [those](Self::http3_descriptors), or a UDP socket from a service manager, before
    /// the server runs. A socket serves HTTP/3 if a TCP listener has the same address.
    #[cfg(all(feature = "http3", unix))]
    pub fn adopt_http3(&self, descriptor: impl Into<std::os::fd::OwnedFd>) -> std::io::Result<()> {
        self.runs.first.inherit(descriptor.into())
    }
}
