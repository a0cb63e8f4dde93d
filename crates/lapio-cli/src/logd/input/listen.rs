//! Opening the sockets that the flags name, or adopting those that systemd has opened.

use super::decoder::{Decoder, Messages};
use super::stream::Stream;
use super::tls::Tls;
use super::{Connection, DatagramSocket, Datagrams, SharedIntake};
use crate::activation::Inherited;
use crate::logd::certificates::Certificates;
use crate::logd::framing::Framer;
use crate::logd::limits::{BACKLOG, KEEPALIVE, UDP_BUFFER_BYTES};
use crate::logd::metrics::{Listener, Metrics};
use crate::logd::record::Peer;
use crate::logd::relp::Session;
use crate::logd::sink::Origin;
use crate::logd::{Args, failed, os};
use lapio::net::BindOptions;
use lapio::reactor::{Acceptor, HandlerId, Interest, Reactor};
use socket2::{SockRef, TcpKeepalive};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;

/// What is spoken on a TCP port.
#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Tcp,
    Tls,
    Relp,
    RelpTls,
    /// HTTP, for health and metrics.
    Admin,
}

impl Protocol {
    /// The name of its flag.
    fn name(self) -> &'static str {
        match self {
            Protocol::Tcp => "tcp",
            Protocol::Tls => "tls",
            Protocol::Relp => "relp",
            Protocol::RelpTls => "relp-tls",
            Protocol::Admin => "admin-listen",
        }
    }
}

/// Sockets that are bound, and not yet served.
#[derive(Default)]
pub struct Sockets {
    pub metrics: Metrics,
    pub admin: Vec<TcpListener>,
    streams: Vec<(TcpListener, Protocol, Arc<Listener>)>,
    datagrams: Vec<(Box<dyn DatagramSocket>, Arc<Listener>)>,
}

impl Sockets {
    /// A flag whose port or path is that of an inherited socket describes that socket.
    pub fn open(args: &Args, inherited: Inherited) -> io::Result<Sockets> {
        let (streams, udp) = args.addresses(&inherited);
        let (mut tcp, mut sockets) = (Vec::new(), Sockets::default());

        let (mut adopted, mut options) = (Vec::new(), BindOptions::new());
        options
            .beside(&streams.iter().map(|&(_, addr)| addr).collect::<Vec<_>>())
            .backlog(BACKLOG as u32);
        for listener in inherited.tcp {
            let port = listener.local_addr()?.port();
            let named = streams.iter().find(|(_, addr)| addr.port() == port);
            tcp.push((listener, named.map_or(Protocol::Tcp, |&(protocol, _)| protocol)));
            adopted.push(port);
        }
        for &(protocol, addr) in streams.iter().filter(|(_, addr)| !adopted.contains(&addr.port()))
        {
            let listener = options.listen_std(addr);
            tcp.push((listener.map_err(|error| explain(protocol.name(), addr, error))?, protocol));
        }

        // The kinds that every release has had come first, for scripts that read the banner.
        let (plain, others) = tcp.into_iter().partition(|&(_, protocol)| protocol == Protocol::Tcp);
        sockets.add_streams(plain)?;
        sockets.add_udp(&udp, inherited.udp)?;
        for (socket, name) in os::local_sockets(&args.unix, inherited.unix)? {
            sockets.datagrams.push((socket, sockets.metrics.add("unix", name)));
        }
        sockets.add_streams(others)?;
        Ok(sockets)
    }

    fn add_streams(&mut self, listeners: Vec<(TcpListener, Protocol)>) -> io::Result<()> {
        for (socket, protocol) in listeners {
            if protocol == Protocol::Admin {
                self.admin.push(socket);
            } else {
                let listener = self.metrics.add(protocol.name(), socket.local_addr()?);
                self.streams.push((socket, protocol, listener));
            }
        }
        Ok(())
    }

    fn add_udp(&mut self, named: &[SocketAddr], mut sockets: Vec<UdpSocket>) -> io::Result<()> {
        let ports = sockets.iter().map(|socket| Ok(socket.local_addr()?.port()));
        let adopted = ports.collect::<io::Result<Vec<_>>>()?;
        for &addr in named.iter().filter(|addr| !adopted.contains(&addr.port())) {
            let socket =
                BindOptions::new().beside(named).recv_buffer_size(UDP_BUFFER_BYTES).udp_std(addr);
            sockets.push(socket.map_err(|error| explain("udp", addr, error))?);
        }
        for socket in sockets {
            socket.set_nonblocking(true)?;
            let listener = self.metrics.add("udp", socket.local_addr()?);
            self.datagrams.push((Box::new(socket), listener));
        }
        Ok(())
    }

    /// Registers a handler for each socket, and returns the acceptors.
    pub fn serve(
        self,
        args: &Args,
        certificates: Option<&Certificates>,
        intake: &SharedIntake,
        reactor: &mut Reactor,
    ) -> io::Result<Vec<HandlerId>> {
        let (framing, max_frame, mut acceptors) = (args.framing, args.max_frame, Vec::new());
        for (socket, protocol, listener) in self.streams {
            let is_encrypted = matches!(protocol, Protocol::Tls | Protocol::RelpTls);
            let certificates = is_encrypted
                .then(|| certificates.cloned().expect("the flags for TLS require a certificate"));
            let intake = intake.clone();
            let acceptor = Acceptor::new(socket, move |reactor, stream, peer| {
                // What the sender has already sent is worth reading even if these fail.
                let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
                let _ = SockRef::from(&stream).set_tcp_keepalive(&keepalive);
                let _ = stream.set_nodelay(true);
                let tls = certificates.as_ref().map(|all| Tls::new(all.current())).transpose()?;
                let messages = match protocol {
                    Protocol::Relp | Protocol::RelpTls => Messages::Relp(Session::new(max_frame)),
                    _ => Messages::Syslog(Stream::new(Framer::new(framing, max_frame))),
                };
                let origin = Origin { listener: listener.clone(), peer: Peer::new(Some(peer)) };
                Connection::register(stream, Decoder::new(origin, tls, messages), &intake, reactor)
            })?;
            acceptors.push(reactor.register(acceptor, Interest::READ)?);
        }
        for (socket, listener) in self.datagrams {
            Datagrams::register(socket, listener, max_frame, intake, reactor)?;
        }
        Ok(acceptors)
    }
}

fn explain(flag: &str, addr: SocketAddr, error: io::Error) -> io::Error {
    let hint = match error.kind() {
        ErrorKind::AddrInUse => format!("stop what listens there, or give --{flag} another port"),
        ErrorKind::PermissionDenied => {
            format!("low ports need privilege; try --{flag} {}", SocketAddr::new(addr.ip(), 5514))
        }
        _ => format!("--{flag} needs an address of this machine, or 0.0.0.0 for all"),
    };
    failed(
        format_args!("listen on {flag} {addr}"),
        io::Error::new(error.kind(), format!("{error} ({hint})")),
    )
}
