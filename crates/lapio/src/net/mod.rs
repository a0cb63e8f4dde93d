//! Sockets.

mod address;
mod bind_options;
mod datagram;
pub(crate) mod detached;
pub(crate) mod endpoint;
mod listener;
pub(crate) mod methods;
pub(crate) mod relay;
mod stream;
mod udp;
#[cfg(unix)]
mod unix;

pub(crate) use address::inet;
pub use address::{ToAddress, lookup_host};
pub use bind_options::BindOptions;
pub(crate) use bind_options::takes_in;
pub use datagram::{Datagram, Ecn};
pub use detached::Detached;
pub use listener::TcpListener;
pub use relay::{Connection, Splice, relay, splice};
pub use stream::{Keepalive, TcpStream};
pub use udp::UdpSocket;
#[cfg(unix)]
pub use unix::{UnixDatagram, UnixListener, UnixStream};
