//! Opening the sockets that the flags name, or adopting those that systemd has opened.

use super::DatagramSocket;
use crate::activation::Inherited;
use crate::logd::args::ServerArgs;
use crate::logd::limits::{BACKLOG, UDP_BUFFER_BYTES};
use crate::logd::metrics::{Listener, Listeners};
use crate::logd::{failed, os};
use lapio::net::{BindOptions, TcpListener, UdpSocket};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

const DEFAULT_ADDR: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 5514);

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

/// A TCP listener for messages.
pub struct Port {
    pub socket: TcpListener,
    pub protocol: Protocol,
    pub listener: Arc<Listener>,
}

/// Sockets that are bound, and not yet served.
#[derive(Default)]
pub struct Sockets {
    pub listeners: Listeners,
    pub admin: Vec<std::net::TcpListener>,
    pub(super) streams: Vec<Port>,
    pub(super) datagrams: Vec<(DatagramSocket, Arc<Listener>)>,
}

impl Sockets {
    /// A flag whose port or path is that of an inherited socket describes that socket.
    pub async fn open(args: &ServerArgs, inherited: Inherited) -> io::Result<Sockets> {
        let (streams, udp) = addresses(args, &inherited);
        let (mut tcp, mut sockets) = (Vec::new(), Sockets::default());

        let (mut adopted, mut options) = (Vec::new(), BindOptions::new());
        options
            .beside(&streams.iter().map(|&(_, addr)| addr).collect::<Vec<_>>())
            .backlog(BACKLOG as u32);
        for listener in inherited.tcp {
            let port = listener.local_addr()?.port();
            let named = streams.iter().find(|(_, addr)| addr.port() == port);
            match named.map_or(Protocol::Tcp, |&(protocol, _)| protocol) {
                Protocol::Admin => sockets.admin.push(listener),
                protocol => tcp.push((TcpListener::from_std(listener)?, protocol)),
            }
            adopted.push(port);
        }
        for &(protocol, addr) in streams.iter().filter(|(_, addr)| !adopted.contains(&addr.port()))
        {
            let explain = |error| explain(protocol.name(), addr, error);
            match protocol {
                Protocol::Admin => sockets.admin.push(options.listen_std(addr).map_err(explain)?),
                _ => tcp.push((options.listen(addr).map_err(explain)?, protocol)),
            }
        }

        // Plain syslog comes first, for scripts that read the banner.
        let (plain, others) = tcp.into_iter().partition(|&(_, protocol)| protocol == Protocol::Tcp);
        sockets.add_streams(plain)?;
        sockets.add_udp(&udp, inherited.udp)?;
        for (socket, name) in os::local_sockets(&args.unix, inherited.unix).await? {
            sockets
                .datagrams
                .push((DatagramSocket::Local(socket), sockets.listeners.add("unix", name)));
        }
        sockets.add_streams(others)?;
        Ok(sockets)
    }

    fn add_streams(&mut self, sockets: Vec<(TcpListener, Protocol)>) -> io::Result<()> {
        for (socket, protocol) in sockets {
            let listener = self.listeners.add(protocol.name(), socket.local_addr()?);
            self.streams.push(Port { socket, protocol, listener });
        }
        Ok(())
    }

    fn add_udp(
        &mut self,
        named: &[SocketAddr],
        inherited: Vec<std::net::UdpSocket>,
    ) -> io::Result<()> {
        let mut sockets =
            inherited.into_iter().map(UdpSocket::from_std).collect::<io::Result<Vec<_>>>()?;
        let ports = sockets.iter().map(|socket| Ok(socket.local_addr()?.port()));
        let adopted = ports.collect::<io::Result<Vec<_>>>()?;
        for &addr in named.iter().filter(|addr| !adopted.contains(&addr.port())) {
            let socket =
                BindOptions::new().beside(named).recv_buffer_size(UDP_BUFFER_BYTES).udp(addr);
            sockets.push(socket.map_err(|error| explain("udp", addr, error))?);
        }
        for socket in sockets {
            let listener = self.listeners.add("udp", socket.local_addr()?);
            self.datagrams.push((DatagramSocket::Udp(socket), listener));
        }
        Ok(())
    }
}

/// The TCP ports with what is spoken on each, and the UDP ports.
fn addresses(
    args: &ServerArgs,
    inherited: &Inherited,
) -> (Vec<(Protocol, SocketAddr)>, Vec<SocketAddr>) {
    let named = [&args.tcp, &args.udp, &args.tcp_udp, &args.tls, &args.relp, &args.relp_tls];
    let has_none =
        named.iter().all(|list| list.is_empty()) && args.unix.is_empty() && inherited.is_empty();
    let both = if has_none { &[DEFAULT_ADDR] } else { &args.tcp_udp[..] };
    let streams = [
        (Protocol::Tcp, &args.tcp[..]),
        (Protocol::Tcp, both),
        (Protocol::Tls, &args.tls),
        (Protocol::Relp, &args.relp),
        (Protocol::RelpTls, &args.relp_tls),
        (Protocol::Admin, args.admin_listen.as_slice()),
    ];
    let streams = streams.iter().flat_map(|&(kind, list)| list.iter().map(move |&a| (kind, a)));
    (streams.collect(), [&args.udp[..], both].concat())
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

#[cfg(test)]
mod tests {
    use super::*;
    use clap::{Args as _, FromArgMatches};

    #[test]
    fn default_address_is_used_only_when_none_is_given() {
        let addresses = |words: &[&str]| {
            let command = ServerArgs::augment_args(clap::Command::new("logd").no_binary_name(true));
            let matches = command.mut_args(|arg| arg.env(None)).get_matches_from(words);
            addresses(&ServerArgs::from_arg_matches(&matches).unwrap(), &Inherited::default())
        };
        let (streams, udp) = addresses(&[]);
        assert!(streams == [(Protocol::Tcp, DEFAULT_ADDR)] && udp == [DEFAULT_ADDR]);
        let (streams, udp) = addresses(&["--udp", "514,:515"]);
        assert!(streams.is_empty());
        assert_eq!(udp, [([127, 0, 0, 1], 514).into(), ([0, 0, 0, 0], 515).into()]);
    }
}
