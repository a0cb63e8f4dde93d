//! A server's listening sockets, before they join a loop.

use crate::net::{self, BindOptions, ToAddress, endpoint};
use crate::op::outcome;
use crate::runtime::current;
use lapio_driver::proactor::{Handle, HandleKind, Outcome, Request, SocketKind};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;

#[derive(Debug, Default)]
pub(super) struct Listeners {
    /// In the order they were given.
    pub addresses: Vec<SocketAddr>,
    sockets: Vec<Listener>,
}

#[derive(Debug)]
struct Listener {
    /// An adopted listener's failure waits until the server runs.
    socket: io::Result<Handle>,
    /// `None` if it was adopted.
    bound_at: Option<SocketAddr>,
}

impl Listeners {
    pub fn bind(&mut self, address: impl ToAddress) -> io::Result<()> {
        let socket = endpoint::bind_first(address.target()?, |at| self.bind_at(net::inet(at)))?;
        let request = Request::LocalAddress { socket: socket.clone() };
        let address = current::try_engine(|engine| engine.proactor.call(request))
            .map(outcome!(Outcome::Address(address) => net::inet(address)))?;
        self.addresses.push(address);
        self.sockets.push(Listener { socket: Ok(socket), bound_at: Some(address) });
        Ok(())
    }

    fn bind_at(&mut self, address: SocketAddr) -> io::Result<Handle> {
        let is_first_v4 = |wide| !self.addresses.iter().any(|&other| net::takes_in(wide, other));
        let is_in_the_way = |wide: &SocketAddr| net::takes_in(*wide, address) && is_first_v4(*wide);
        for listener in &mut self.sockets {
            // A socket at `[::]` cannot let go of IPv4 once it is bound, so it is bound again.
            if let Some(wide) = listener.bound_at.filter(is_in_the_way) {
                listener.socket = Err(ErrorKind::AddrInUse.into());
                let again = BindOptions::new().only_v6(true).bind(wide, SocketKind::Listener)?;
                listener.socket = Ok(again);
            }
        }
        BindOptions::new().beside(&self.addresses).bind(address, SocketKind::Listener)
    }

    pub fn adopt(&mut self, listener: std::net::TcpListener) {
        self.addresses.extend(listener.local_addr());
        let socket = lapio_driver::os::adopt(listener, HandleKind::Socket);
        self.sockets.push(Listener { socket, bound_at: None });
    }

    #[cfg(unix)]
    pub fn adopt_unix(&mut self, listener: std::os::unix::net::UnixListener) {
        let socket = lapio_driver::os::adopt(listener, HandleKind::Socket);
        self.sockets.push(Listener { socket, bound_at: None });
    }

    pub fn into_handles(self) -> io::Result<Vec<Handle>> {
        if self.sockets.is_empty() {
            let message = "the server has no listener: call `listen` first";
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        self.sockets.into_iter().map(|listener| listener.socket).collect()
    }
}
