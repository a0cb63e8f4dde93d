//! The addresses that sites have for themselves, beside those of the whole server.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;

use super::{Config, Site, values};
use crate::error::invalid;
use crate::handlers::sites::takes;

impl Config {
    /// Each `HOST:PORT` to listen at: [`listen`](Self::listen), and then what only sites name.
    pub fn addresses(&self) -> Vec<String> {
        let shared = self.shared_addresses();
        let own: BTreeSet<_> = self.sites.values().flat_map(Site::addresses).flatten().collect();
        // The system would refuse a second socket where one for every address has the port.
        let is_in =
            |wide: &SocketAddr, it: &SocketAddr| wide.is_ipv4() == it.is_ipv4() && takes(wide, it);
        let is_new = |it: &&SocketAddr| {
            !shared.iter().chain(own.iter().filter(|wide| wide != it)).any(|wide| is_in(wide, it))
        };
        self.listen
            .iter()
            .cloned()
            .chain(own.iter().filter(is_new).map(ToString::to_string))
            .collect()
    }

    pub(crate) fn shared_addresses(&self) -> Vec<SocketAddr> {
        self.listen.iter().filter_map(|typed| numeric(typed).ok()).collect()
    }
}

impl Site {
    pub(super) fn addresses(&self) -> io::Result<Vec<SocketAddr>> {
        self.listen.iter().map(|typed| numeric(typed)).collect()
    }
}

/// A site's address is compared with the one at which each connection arrives.
pub fn numeric(typed: &str) -> io::Result<SocketAddr> {
    let address = values::address(typed).map_err(invalid)?.parse().ok();
    let address = address.filter(|it: &SocketAddr| it.port() != 0);
    address.ok_or_else(|| invalid(format!("a site needs an IP address and a port, not {typed}")))
}
