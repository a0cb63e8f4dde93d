//! New TLS visitors, in short slices: `handshake-load ADDRESS CONNECTIONS SECONDS full|resumed`.
//!
//! Each line of input asks for one slice, and the count of its visits is printed. A visit is a
//! handshake and one `GET /0.bin`.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use rustls::HandshakeKind;
use tls_load::{client_config, run_slices};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tools::{argument, loopback_argument, seconds_argument};

const REQUEST: &[u8] = b"GET /0.bin HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";

fn main() -> io::Result<()> {
    let (address, connections) = (loopback_argument(1), argument::<usize>(2));
    let resumes = argument::<String>(4) == "resumed";
    // Each connection is a visitor of its own, who keeps its own tickets.
    let visitors: Vec<TlsConnector> =
        (0..connections).map(|_| Arc::new(client_config(resumes)).into()).collect();
    let mut has_tickets = false;
    run_slices(seconds_argument(3), async |end| {
        let must_resume = std::mem::replace(&mut has_tickets, resumes);
        let visit = |visitor| keep_visiting(address, visitor, must_resume, end);
        Ok(visitors.iter().cloned().map(visit).collect())
    })
}

async fn keep_visiting(
    address: SocketAddr,
    visitor: TlsConnector,
    must_resume: bool,
    end: Instant,
) -> io::Result<u64> {
    let (mut visits, mut reply) = (0, Vec::new());
    while visits == 0 || Instant::now() < end {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let name = "localhost".try_into().map_err(io::Error::other)?;
        let mut stream = visitor.connect(name, stream).await?;
        if must_resume && stream.get_ref().1.handshake_kind() != Some(HandshakeKind::Resumed) {
            return Err(io::Error::other("the server did not resume the session"));
        }
        stream.write_all(REQUEST).await?;
        reply.clear();
        match stream.read_to_end(&mut reply).await {
            // Not every server sends `close_notify`.
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
            _ if reply.starts_with(b"HTTP/1.1 200") => visits += 1,
            _ => return Err(io::Error::other("the server did not answer with 200")),
        }
    }
    Ok(visits)
}
