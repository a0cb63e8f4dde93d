//! `TcpStream`.

use super::address::inet;
use super::endpoint::Endpoint;
use super::{Detached, ToAddress, detached, methods};
use crate::Buf;
use crate::engine::EndpointKind;
use crate::op::{Op, outcome};
use lapio_driver::proactor::{Handle, HandleKind, Outcome, SocketOption, Source};
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

/// A TCP connection.
///
/// Sends go out whole and in call order, and receives are served in call order. Errors stick:
/// first come the bytes that had arrived, then the error, every time.
///
/// Clones share the connection. Dropping the last clone and the last pending receive does what
/// [`close`](Self::close) does.
///
/// ```
/// use lapio::net::{TcpListener, TcpStream};
///
/// lapio::run(async {
///     let listener = TcpListener::bind("127.0.0.1:0")?;
///     let client = TcpStream::connect(listener.local_addr()?).await?;
///     let (server, _) = listener.accept().await?;
///     client.send("hello\nworld").await?;
///     assert_eq!(server.recv_until("\n", 100).await?, b"hello\n");
///     assert_eq!(server.recv_exact(5).await?, b"world");
///     std::io::Result::Ok(())
/// })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct TcpStream(pub(crate) Endpoint);

impl TcpStream {
    /// Connects to `address`. A name is looked up off the loop, and its addresses race, IPv6 and IPv4
    /// by turns: the next starts when one fails or has been silent for 250 ms (RFC 8305).
    /// Dropping the operation closes whatever it made.
    pub fn connect(address: impl ToAddress) -> Op<TcpStream> {
        TcpStream::connect_from(None, address)
    }

    pub(super) fn connect_from(source: Option<Box<Source>>, to: impl ToAddress) -> Op<TcpStream> {
        let target = to.target();
        Op::start(
            |engine| Ok(engine.connect(target?, source)),
            outcome!(Outcome::Opened(stream) => TcpStream::connected(stream)),
        )
    }

    /// Takes over a connection, blocking or not.
    pub fn from_std(stream: std::net::TcpStream) -> io::Result<TcpStream> {
        lapio_driver::os::adopt(stream, HandleKind::Socket).map(TcpStream::new)
    }

    pub(super) fn connected(handle: Handle) -> TcpStream {
        let stream = TcpStream::new(handle);
        stream.0.with(crate::engine::Engine::note_connected);
        stream
    }

    pub(crate) fn new(handle: Handle) -> TcpStream {
        TcpStream(Endpoint::new(handle, EndpointKind::Tcp))
    }

    /// A server's listener may be on a Unix socket, whose peers alone have no address and no port.
    pub(crate) fn accepted(handle: Handle, peer: SocketAddr) -> TcpStream {
        let is_local = peer.port() == 0 && peer.ip().is_unspecified();
        TcpStream(Endpoint::new(
            handle,
            if is_local { EndpointKind::Local } else { EndpointKind::Tcp },
        ))
    }

    methods::receive_methods!();
    methods::send_methods!();
    methods::connection_methods!();
    methods::timeout_methods!();
    methods::buffer_methods!();

    /// Takes the connection off this loop once its sends are out, so that it can go to another.
    ///
    /// No byte is lost: what has arrived but has not been returned goes with it. Clones and pending
    /// receives fail from now on. Dropping the operation [closes](Self::close) the connection.
    pub fn detach(self) -> Op<Detached> {
        self.0.detach(detached::as_detached::<TcpStream>)
    }

    /// As [`detach`](Self::detach), but gives a blocking `std` stream, and the bytes that come
    /// before anything that is read from it. It fails if the connection has.
    ///
    /// An [encrypted](Self::is_encrypted) stream is refused, with `Unsupported`, and its clones go on.
    pub fn into_std(self) -> Op<(std::net::TcpStream, Buf)> {
        if self.is_encrypted() {
            let message = "a stream that has started TLS cannot become a `std` stream";
            return Op::start(
                |_| Err(io::Error::new(io::ErrorKind::Unsupported, message)),
                |_| unreachable!(),
            );
        }
        self.0.detach(|parts| {
            detached::with_bytes(parts, lapio_driver::os::disown::<std::net::TcpStream>)
        })
    }

    /// Whether the connection has started TLS, so that this handle sends and receives plaintext.
    pub fn is_encrypted(&self) -> bool {
        self.0.with(|engine, key| engine.is_encrypted(key))
    }

    /// Sends small segments at once rather than joining them (`TCP_NODELAY`).
    pub fn set_nodelay(&self, nodelay: bool) -> io::Result<()> {
        self.0.set_option(SocketOption::NoDelay, nodelay)
    }

    /// Whether `TCP_NODELAY` is on.
    pub fn nodelay(&self) -> io::Result<bool> {
        self.0.option(SocketOption::NoDelay).map(|value| value != 0)
    }

    /// Has the kernel probe a silent peer, and fail the connection with `TimedOut` if it has gone.
    /// It is off by default.
    pub fn set_keepalive(&self, keepalive: Option<Keepalive>) -> io::Result<()> {
        if let Some(Keepalive { idle, interval, probes }) = keepalive {
            let seconds = |span: Duration| span.as_nanos().div_ceil(1_000_000_000);
            let settings = [
                (SocketOption::KeepAliveIdle, "idle", seconds(idle), 32_767),
                (SocketOption::KeepAliveInterval, "interval", seconds(interval), 32_767),
                (SocketOption::KeepAliveProbes, "probes", probes.into(), 127),
            ];
            for (option, name, value, most) in settings {
                if !(1..=most).contains(&value) {
                    let message = format!("keepalive's `{name}` must be 1 to {most}, not {value}");
                    return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
                }
                self.0.set_option(option, value as usize)?;
            }
        }
        self.0.set_option(SocketOption::KeepAlive, keepalive.is_some())
    }

    /// The keepalive settings, if it is on.
    pub fn keepalive(&self) -> io::Result<Option<Keepalive>> {
        if self.0.option(SocketOption::KeepAlive)? == 0 {
            return Ok(None);
        }
        let span =
            |option| self.0.option(option).map(|seconds| Duration::from_secs(seconds as u64));
        Ok(Some(Keepalive {
            idle: span(SocketOption::KeepAliveIdle)?,
            interval: span(SocketOption::KeepAliveInterval)?,
            probes: self.0.option(SocketOption::KeepAliveProbes)? as u32,
        }))
    }

    /// Has the kernel accept no more once it holds this many bytes that it has yet to send
    /// (`TCP_NOTSENT_LOWAT`), so that the program can choose late what goes next. Bytes in flight do not
    /// count, so it costs no speed. It is `Unsupported` on systems other than Linux.
    pub fn set_unsent_limit(&self, bytes: usize) -> io::Result<()> {
        self.0.set_option(SocketOption::UnsentLimit, bytes)
    }

    /// Has the kernel report input only once this many bytes have arrived, or the stream has ended
    /// (`SO_RCVLOWAT`), so that a flow of small packets wakes the loop less often. Fewer wait until it is
    /// lowered: 1 is the default. It is `Unsupported` on systems other than Linux.
    pub fn set_low_water(&self, bytes: usize) -> io::Result<()> {
        self.0.set_option(SocketOption::LowWater, bytes)
    }

    /// Takes Reno for its congestion control (`TCP_CONGESTION`), whatever the system's is. That suits
    /// loopback, where BBR's timers only cost CPU. It is `Unsupported` on systems other than Linux.
    pub fn use_reno(&self) -> io::Result<()> {
        self.0.set_option(SocketOption::Reno, true)
    }

    /// Sets how many hops a packet may take.
    pub fn set_ttl(&self, hops: u32) -> io::Result<()> {
        self.0.set_option(SocketOption::Ttl, hops as usize)
    }

    /// How many hops a packet may take.
    pub fn ttl(&self) -> io::Result<u32> {
        self.0.option(SocketOption::Ttl).map(|hops| hops as u32)
    }

    /// The bytes that the kernel has taken, and the peer's has yet to acknowledge. It fails where the
    /// system will not say, as on Windows.
    pub fn unacknowledged_bytes(&self) -> io::Result<usize> {
        // There the request only shows whether the peer makes progress, which is no count of bytes.
        if cfg!(windows) && crate::runtime::backend() != crate::runtime::Backend::Sim {
            let message = "Windows does not say how many bytes are unacknowledged";
            return Err(io::Error::new(io::ErrorKind::Unsupported, message));
        }
        let request = |socket| lapio_driver::proactor::Request::Unacknowledged { socket };
        self.0.call(request).map(crate::op::outcome!(Outcome::Count(count) => count))
    }

    /// This end's address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_address().map(inet)
    }

    /// The other end's address.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.0.peer_address().map(inet)
    }
}

methods::frame_source!(TcpStream);

/// When the kernel probes a silent peer. Spans are rounded up to whole seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keepalive {
    /// The silence before the first probe.
    pub idle: Duration,
    /// The time between probes.
    pub interval: Duration,
    /// How many must go unanswered.
    pub probes: u32,
}

impl Default for Keepalive {
    /// Notices a dead peer in two minutes: six probes, ten seconds apart, after one minute.
    fn default() -> Keepalive {
        Keepalive { idle: Duration::from_secs(60), interval: Duration::from_secs(10), probes: 6 }
    }
}
