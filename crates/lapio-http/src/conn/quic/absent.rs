//! In place of QUIC, without the feature `http3`.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use lapio::server::Shutdown;

pub struct Ports;

impl Ports {
    pub fn new(_: Shutdown, _: Arc<AtomicBool>) -> Arc<Self> {
        Arc::new(Ports)
    }

    pub fn begin(&self, _: &[SocketAddr], _: usize) {}

    pub async fn arrange(&self, _: impl Fn() -> bool) {}

    pub fn is_open_at(&self, _: impl FnOnce() -> io::Result<SocketAddr>) -> bool {
        false
    }
}
