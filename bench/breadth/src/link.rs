//! Connections on loopback, made before the clocks start, and what their peers do.

use crate::meter::TOKIO;
use lapio::tls::rustls::{self, ClientConfig, ClientConnection, ServerConfig, StreamOwned};
use rustix::net::sockopt::{set_socket_linger, set_tcp_congestion};
use std::io::{ErrorKind, Read, Result, Write};
use std::net::{TcpListener, TcpStream};
use std::{os::unix::net::UnixStream, sync::Arc, sync::LazyLock, thread, time::Duration};

/// The ends of the side under test, and those of its peer.
pub type Ends<S, P = Remote<TcpStream>> = (Vec<S>, Vec<P>);

pub trait Peer: Read + Write + Send {}
impl<P: Read + Write + Send> Peer for P {}

/// A peer naps rather than blocks, so that the side never pays to wake it, as over a network.
pub fn patiently<T>(mut call: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                thread::sleep(Duration::from_micros(10))
            }
            result => return result,
        }
    }
}

pub struct Remote<S>(pub S);

impl<S: Read> Read for Remote<S> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        patiently(|| self.0.read(buffer))
    }
}

impl<S: Write> Write for Remote<S> {
    fn write(&mut self, data: &[u8]) -> Result<usize> {
        patiently(|| self.0.write(data))
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

pub fn tcp<S>(count: usize, adopt: fn(TcpStream) -> Result<S>) -> Result<Ends<S>> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let pair = |_| {
        let (theirs, ours) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0);
        for end in [&ours, &theirs] {
            end.set_nodelay(true).and(end.set_nonblocking(true))?;
            // BBR's pacing moves a sender's work to timers, on anyone's clock.
            set_tcp_congestion(end, "reno")?;
        }
        // Or thousands would pile up in TIME_WAIT.
        set_socket_linger(&theirs, Some(Duration::ZERO))?;
        Ok((adopt(ours)?, Remote(theirs)))
    };
    (0..count).map(pair).collect()
}

pub fn unix<S>(count: usize, adopt: fn(UnixStream) -> Result<S>) -> Result<Ends<S, impl Peer>> {
    let pair = |(ours, theirs): (UnixStream, UnixStream)| {
        ours.set_nonblocking(true)
            .and(theirs.set_nonblocking(true))
            .and(Ok((adopt(ours)?, Remote(theirs))))
    };
    (0..count).map(|_| pair(UnixStream::pair()?)).collect()
}

pub fn lapio_tcp(count: usize) -> Result<Ends<lapio::net::TcpStream>> {
    tcp(count, lapio::net::TcpStream::from_std)
}

pub fn tokio_tcp(count: usize) -> Result<Ends<tokio::net::TcpStream>> {
    tcp(count, tokio::net::TcpStream::from_std)
}

pub fn blocking_tcp(count: usize) -> Result<Ends<TcpStream>> {
    tcp(count, |stream| stream.set_nonblocking(false).and(Ok(stream)))
}

/// Both runtimes use the same configuration, and so the same provider.
static TLS: LazyLock<(Arc<ServerConfig>, Arc<ClientConfig>)> = LazyLock::new(|| {
    let (made, mut roots) =
        (rcgen::generate_simple_self_signed(["x".into()]).unwrap(), rustls::RootCertStore::empty());
    let identity =
        lapio::tls::Identity::from_pem(made.cert.pem(), made.signing_key.serialize_pem()).unwrap();
    roots.add(made.cert.der().clone()).unwrap();
    (
        lapio::tls::server_config([identity], None).unwrap().into(),
        lapio::tls::client_config(roots, None).into(),
    )
});

fn secure<S, T>(ends: Ends<S>, accept: fn(S) -> Result<T>) -> Result<Ends<T, impl Peer>> {
    let pair = |(ours, mut theirs)| {
        let mut client = ClientConnection::new(TLS.1.clone(), "x".try_into().unwrap()).unwrap();
        let peer = thread::spawn(move || {
            client.complete_io(&mut theirs).and(Ok(StreamOwned::new(client, theirs)))
        });
        Ok((accept(ours)?, peer.join().unwrap()?))
    };
    ends.0.into_iter().zip(ends.1).map(pair).collect()
}

pub fn lapio_tls(count: usize) -> Result<Ends<lapio::net::TcpStream, impl Peer>> {
    secure(lapio_tcp(count)?, |tcp| {
        Ok(lapio::run(lapio::tls::TlsStream::accept(tcp, TLS.0.clone()))?.into())
    })
}

pub fn tokio_tls(
    count: usize,
) -> Result<Ends<tokio_rustls::server::TlsStream<tokio::net::TcpStream>, impl Peer>> {
    secure(tokio_tcp(count)?, |tcp| {
        TOKIO.block_on(tokio_rustls::TlsAcceptor::from(TLS.0.clone()).accept(tcp))
    })
}

pub fn expect(peer: &mut impl Read, message: &[u8]) -> Result<()> {
    let got = &mut [0; 1024][..message.len()];
    peer.read_exact(got).map(|()| assert!(got == message, "a message is wrong"))
}

/// Keeps one request in flight on each connection, and checks each reply.
pub fn ask(peers: &mut [impl Peer], request: &[u8], reply: &[u8], rounds: usize) -> Result<()> {
    peers.iter_mut().try_for_each(|peer| peer.write_all(request))?;
    for _ in 1..rounds {
        peers
            .iter_mut()
            .try_for_each(|peer| expect(peer, reply).and_then(|()| peer.write_all(request)))?;
    }
    peers.iter_mut().try_for_each(|peer| expect(peer, reply))
}

pub fn pour(mut to: impl Write, chunk: &[u8], total: usize) -> Result<()> {
    (0..total / chunk.len()).try_for_each(|_| to.write_all(chunk)).and(to.flush())
}

/// Reads exactly `left` bytes, and shows them to `look`.
pub fn drain(mut from: impl Read, mut left: usize, mut look: impl FnMut(&mut [u8])) -> Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while left > 0 {
        let count = from.read(&mut buffer)?;
        look(&mut buffer[..take(&mut left, count)]);
    }
    Ok(())
}

/// Takes a read's `count`, which must be neither the end nor too much, from what is `left`.
pub fn take(left: &mut usize, count: usize) -> usize {
    *left = left
        .checked_sub(count)
        .filter(|_| count > 0)
        .expect("the bytes that came are too many or too few");
    count
}
