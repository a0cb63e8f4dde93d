//! Where sockets cannot be passed to another process.

use std::net::SocketAddr;

use lapio::net::Datagram;

#[derive(Default)]
pub struct Succession(());

impl Succession {
    pub fn has_channel(&self) -> bool {
        false
    }

    pub fn has_predecessors(&self) -> bool {
        false
    }

    pub fn pass_back(&self, _: SocketAddr, _: &Datagram, _: &[u8]) -> bool {
        false
    }

    pub async fn receive(&self, _: impl Fn(SocketAddr, Datagram)) {}
}
