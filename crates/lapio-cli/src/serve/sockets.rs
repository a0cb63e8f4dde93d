//! The listening sockets, which outlast configurations and even processes.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;

use lapio::net::BindOptions;
use lapio_http::config::values::DEFAULT_ADDRESS;

use super::control::Process;

const LISTEN: &str = "--listen";
const ADMIN_LISTEN: &str = "--admin-listen";
/// The name of a socket from systemd. No setting closes one.
const ACTIVATED: &str = "systemd";

#[derive(Clone)]
pub struct Socket {
    /// The flag and the address that asked for it, by which later settings find it again.
    pub name: String,
    pub listener: Arc<TcpListener>,
}

#[derive(Clone, Default)]
pub struct Sockets(pub Vec<Socket>);

impl Socket {
    pub fn activated(listener: TcpListener) -> Self {
        Socket { name: ACTIVATED.into(), listener: listener.into() }
    }

    pub fn is_admin(&self) -> bool {
        self.name.starts_with(ADMIN_LISTEN)
    }
}

impl Sockets {
    /// The sockets that `process` asks for: those of these that still fit, and new ones. This blocks.
    pub fn rearranged(&self, process: &Process) -> io::Result<Sockets> {
        let (activated, mut spare): (Vec<_>, Vec<_>) =
            self.0.iter().cloned().partition(|it| it.name == ACTIVATED);
        let default =
            (process.listen.is_empty() && activated.is_empty()).then_some(DEFAULT_ADDRESS);
        let public =
            process.listen.iter().map(String::as_str).chain(default).map(|it| (LISTEN, it));
        let admin = process.admin_listen.as_deref().map(|it| (ADMIN_LISTEN, it));
        let wanted: Vec<_> = public.chain(admin).collect();
        let all: Vec<SocketAddr> = wanted.iter().filter_map(|(_, it)| it.parse().ok()).collect();
        let mut sockets = Vec::new();
        for (flag, address) in wanted {
            let name = format!("{flag} {address}");
            let is_there = |socket: &Socket| {
                let at = socket.listener.local_addr();
                socket.name.starts_with(flag) && at.is_ok_and(|at| address.parse() == Ok(at))
            };
            let listener = match spare.iter().position(|it| it.name == name || is_there(it)) {
                Some(index) => spare.remove(index).listener,
                None => bind(address, &all)
                    .map_err(|error| self.cannot_listen(flag, address, &error))?
                    .into(),
            };
            sockets.push(Socket { name, listener });
        }
        Ok(Sockets([sockets, activated].concat()))
    }

    /// Those that only systemd can bind.
    pub fn into_activated(self) -> Sockets {
        Sockets(self.0.into_iter().filter(|socket| socket.name == ACTIVATED).collect())
    }

    pub fn public(&self) -> impl Iterator<Item = &TcpListener> {
        self.0.iter().filter(|socket| !socket.is_admin()).map(|socket| &*socket.listener)
    }

    pub fn public_addresses(&self) -> io::Result<Vec<SocketAddr>> {
        self.public().map(TcpListener::local_addr).collect()
    }

    pub fn admin(&self) -> Option<&TcpListener> {
        self.0.iter().find(|socket| socket.is_admin()).map(|socket| &*socket.listener)
    }

    /// Those that `other` lacks.
    pub fn without(&self, other: &Sockets) -> Sockets {
        let is_shared =
            |socket: &Socket| other.0.iter().any(|it| Arc::ptr_eq(&it.listener, &socket.listener));
        Sockets(self.0.iter().filter(|socket| !is_shared(socket)).cloned().collect())
    }

    fn cannot_listen(&self, flag: &str, address: &str, error: &io::Error) -> io::Error {
        let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
        let number = port.parse::<u16>().ok();
        let next =
            number.filter(|port| (1024..u16::MAX).contains(port)).map_or(8080, |port| port + 1);
        let is_ours =
            self.0.iter().any(|it| it.listener.local_addr().ok().map(|it| it.port()) == number);
        let why = match error.kind() {
            ErrorKind::AddrInUse if is_ours => {
                "this server has that port under another address (changing it takes a restart)"
                    .into()
            }
            ErrorKind::AddrInUse => format!("the address is in use (try {flag} {host}:{next})"),
            ErrorKind::PermissionDenied => format!("permission denied (try {flag} {host}:{next})"),
            ErrorKind::AddrNotAvailable => {
                format!("this machine has no such address (try {flag} 127.0.0.1:{port})")
            }
            _ => format!("{error} (try {flag} 127.0.0.1:{port})"),
        };
        io::Error::new(error.kind(), format!("cannot listen on {address}: {why}"))
    }
}

/// At the first of a name's addresses that works.
fn bind(address: &str, beside: &[SocketAddr]) -> io::Result<TcpListener> {
    let mut bound = Err(ErrorKind::AddrNotAvailable.into());
    for candidate in address.to_socket_addrs()? {
        bound = BindOptions::new().beside(beside).listen_std(candidate);
        // Moving on from a port in use would leave two servers behind one name.
        if bound.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::AddrInUse) {
            break;
        }
    }
    bound
}
