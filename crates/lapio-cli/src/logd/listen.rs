//! Opening the sockets that the flags name.

use super::feed::{Connection, Udp};
use super::framing::Framer;
use super::input::{Input, SharedIntake};
use super::limits::{BACKLOG, KEEPALIVE, UDP_BUFFER_BYTES};
use super::{Args, failed, os};
use lapio::reactor::{Acceptor, HandlerId, Interest, Reactor};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, UdpSocket};

/// Sockets that are bound, and not yet served.
pub struct Sockets {
    tcp: Vec<TcpListener>,
    udp: Vec<UdpSocket>,
    local: Vec<os::LocalSocket>,
}

impl Sockets {
    pub fn bind(args: &Args) -> io::Result<Sockets> {
        let tcp = args.tcp().iter().map(|&a| bind_tcp(a).map_err(|e| explain("tcp", a, e)));
        let udp = args.udp().iter().map(|&a| bind_udp(a).map_err(|e| explain("udp", a, e)));
        let local = args.unix.iter().map(|path| {
            os::LocalSocket::bind(path, args.max_frame as usize)
                .map_err(|error| failed(format_args!("listen on unix {}", path.display()), error))
        });
        Ok(Sockets {
            tcp: tcp.collect::<io::Result<_>>()?,
            udp: udp.collect::<io::Result<_>>()?,
            local: local.collect::<io::Result<_>>()?,
        })
    }

    /// Registers a handler for each socket, says so, and returns the acceptors.
    pub fn serve(
        self,
        args: &Args,
        intake: &SharedIntake,
        reactor: &mut Reactor,
    ) -> io::Result<Vec<HandlerId>> {
        let (framing, max_frame) = (args.framing, args.max_frame as usize);
        let sockets = self.tcp.len() + self.udp.len() + self.local.len();
        let (mut acceptors, mut banner) = (Vec::new(), String::new());
        for listener in self.tcp {
            banner += &format!("listening on tcp {}\n", listener.local_addr()?);
            let intake = intake.clone();
            let mut acceptor = Acceptor::new(listener, move |reactor, stream, peer| {
                // What the sender has already sent is worth reading even if this fails.
                let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
                let _ = SockRef::from(&stream).set_tcp_keepalive(&keepalive);
                let framer = Framer::new(framing, max_frame);
                Input::register(Connection { stream, peer, framer }, &intake, reactor)
            })?;
            acceptor.set_max_handlers(sockets.saturating_add(args.max_connections as usize));
            acceptors.push(reactor.register(acceptor, Interest::READ)?);
        }
        for socket in self.udp {
            banner += &format!("listening on udp {}\n", socket.local_addr()?);
            Input::register(Udp::new(socket, max_frame)?, intake, reactor)?;
        }
        for (socket, path) in self.local.into_iter().zip(&args.unix) {
            banner += &format!("listening on unix {}\n", path.display());
            Input::register(socket, intake, reactor)?;
        }
        crate::diagnostics::say(banner);
        Ok(acceptors)
    }
}

fn bind_tcp(addr: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(addr), Type::STREAM, None)?;
    socket.set_reuse_address(os::REUSE_ADDRESS)?;
    socket.bind(&addr.into())?;
    socket.listen(BACKLOG as i32)?;
    Ok(socket.into())
}

fn bind_udp(addr: SocketAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(addr)?;
    socket.set_nonblocking(true)?;
    // Some systems refuse a size past their limit instead of granting the limit.
    let _ = SockRef::from(&socket).set_recv_buffer_size(UDP_BUFFER_BYTES);
    Ok(socket)
}

fn explain(protocol: &str, addr: SocketAddr, error: io::Error) -> io::Error {
    let hint = match error.kind() {
        ErrorKind::AddrInUse => {
            format!("stop what listens there, or give --{protocol} another port")
        }
        ErrorKind::PermissionDenied => {
            format!(
                "low ports need privilege; try --{protocol} {}",
                SocketAddr::new(addr.ip(), 5514)
            )
        }
        _ => format!("--{protocol} needs an address of this machine, or 0.0.0.0 for all"),
    };
    io::Error::new(error.kind(), format!("cannot listen on {protocol} {addr}: {error} ({hint})"))
}
