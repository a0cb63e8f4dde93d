//! HTTP/3 load in short slices: `h3-load ADDRESS CONNECTIONS SECONDS MODE STREAMS FOLDER`.
//!
//! Each line of input asks for one slice, and a count is printed. Requests are for `/N.bin` at
//! random, and every byte of each reply is compared with the file in `FOLDER`.
//!
//! - `get` keeps `STREAMS` requests going on each connection, and counts the replies.
//! - `visit` makes a full handshake for each request, and counts those.
//! - `idle` adds `CONNECTIONS` that make one request each, and counts all that are still open.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use bytes::{Buf, Bytes};
use quinn::crypto::rustls::QuicClientConfig;
use quinn::{Connection, Endpoint, RecvStream, SendStream, TokioRuntime};
use tls_load::{client_config, run_slices};
use tokio::task::JoinSet;
use tools::{argument, loopback_argument, seconds_argument};

// From RFC 9114.
const DATA: u64 = 0;
const HEADERS: u64 = 1;
const NO_ERROR: u32 = 0x100;
/// A control stream with empty settings, which leave QPACK with its static table alone.
const CONTROL_STREAM: [u8; 3] = [0, 4, 0];
/// How a field section then begins if its status is 200 (RFC 9204, appendix A).
const STATUS_200: [u8; 3] = [0, 0, 0xc0 | 25];
/// So that the load drops nothing that the server would have to send again.
const RECEIVE_BUFFER: usize = 4 << 20;

struct File {
    request: Bytes,
    content: Vec<u8>,
}

fn read_files(folder: &Path) -> &'static [File] {
    let file = |number: usize| {
        let content = std::fs::read(folder.join(format!("{number}.bin"))).ok()?;
        let path = format!("/{number}.bin");
        // GET, https, an authority and a path.
        let fields =
            [b"\0\0\xd1\xd7\x50\x09localhost\x51", &[path.len() as u8][..], path.as_bytes()];
        let fields = fields.concat();
        let request = [&[HEADERS as u8, fields.len() as u8], &fields[..]].concat().into();
        Some(File { request, content })
    };
    Vec::from_iter((0..).map_while(file)).leak()
}

/// A UDP socket of its own, as each visitor has.
fn endpoint() -> io::Result<Endpoint> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    socket2::SockRef::from(&socket).set_recv_buffer_size(RECEIVE_BUFFER)?;
    let mut tls = client_config(false);
    tls.alpn_protocols = vec![b"h3".to_vec()];
    let tls = QuicClientConfig::try_from(tls).map_err(io::Error::other)?;
    let mut endpoint = Endpoint::new(Default::default(), None, socket, Arc::new(TokioRuntime))?;
    endpoint.set_default_client_config(quinn::ClientConfig::new(Arc::new(tls)));
    Ok(endpoint)
}

struct Client {
    connection: Connection,
    /// Closing it would be an error.
    _control: SendStream,
}

impl Client {
    async fn connect(endpoint: &Endpoint, address: SocketAddr) -> io::Result<Self> {
        let connection = endpoint.connect(address, "localhost").map_err(io::Error::other)?.await?;
        let mut control = connection.open_uni().await?;
        control.write_all(&CONTROL_STREAM).await?;
        Ok(Self { connection, _control: control })
    }
}

async fn get(connection: &Connection, files: &[File]) -> io::Result<()> {
    let file = &files[fastrand::usize(..files.len())];
    let (mut request, stream) = connection.open_bi().await?;
    request.write_chunk(file.request.clone()).await?;
    request.finish()?;
    let mut reply = Reply { stream, unread: Bytes::new() };
    let (mut head, mut expected) = (Vec::new(), &file.content[..]);
    while reply.has_more().await? {
        let (kind, mut left) = (reply.varint().await?, reply.varint().await? as usize);
        while left > 0 {
            let piece = reply.take(left).await?;
            left -= piece.len();
            match kind {
                HEADERS => head.extend_from_slice(&piece),
                DATA if !head.starts_with(&STATUS_200) => return Err(wrong("status")),
                DATA => {
                    expected = expected.strip_prefix(&piece[..]).ok_or_else(|| wrong("bytes"))?
                }
                _ => {}
            }
        }
    }
    if expected.is_empty() { Ok(()) } else { Err(wrong("length")) }
}

fn wrong(what: &str) -> io::Error {
    io::Error::other(format!("the server answered with the wrong {what}"))
}

struct Reply {
    stream: RecvStream,
    unread: Bytes,
}

impl Reply {
    async fn has_more(&mut self) -> io::Result<bool> {
        while self.unread.is_empty() {
            let Some(chunk) = self.stream.read_chunk(usize::MAX, true).await? else {
                return Ok(false);
            };
            self.unread = chunk.bytes;
        }
        Ok(true)
    }

    /// At least one byte.
    async fn take(&mut self, most: usize) -> io::Result<Bytes> {
        if !self.has_more().await? {
            return Err(wrong("length of a frame"));
        }
        Ok(self.unread.split_to(most.min(self.unread.len())))
    }

    async fn varint(&mut self) -> io::Result<u64> {
        let first = self.take(1).await?.get_u8();
        let mut value = u64::from(first & 0x3f);
        for _ in 1..1 << (first >> 6) {
            value = value << 8 | u64::from(self.take(1).await?.get_u8());
        }
        Ok(value)
    }
}

/// Does `step` at least once, and counts how often.
async fn repeat<F>(end: Instant, step: impl Fn() -> F) -> io::Result<u64>
where
    F: Future<Output = io::Result<()>>,
{
    let mut count = 0;
    while count == 0 || Instant::now() < end {
        step().await?;
        count += 1;
    }
    Ok(count)
}

async fn visit(endpoint: &Endpoint, address: SocketAddr, files: &[File]) -> io::Result<()> {
    let client = Client::connect(endpoint, address).await?;
    get(&client.connection, files).await?;
    client.connection.close(NO_ERROR.into(), b"");
    Ok(())
}

fn main() -> io::Result<()> {
    let (address, connections) = (loopback_argument(1), argument::<usize>(2));
    let (mode, streams) = (argument::<String>(4), argument::<usize>(5));
    let files = read_files(&argument::<PathBuf>(6));
    let (mut endpoints, mut clients) = (Vec::new(), Vec::new());
    run_slices(seconds_argument(3), async |end| {
        while endpoints.len() < connections {
            endpoints.push(endpoint()?);
        }
        let mut tasks = JoinSet::new();
        for (index, endpoint) in endpoints.iter().cloned().enumerate() {
            match mode.as_str() {
                "get" => {
                    if clients.len() == index {
                        clients.push(Client::connect(&endpoint, address).await?);
                    }
                    for connection in vec![clients[index].connection.clone(); streams] {
                        tasks.spawn(async move { repeat(end, || get(&connection, files)).await });
                    }
                }
                "visit" => {
                    tasks.spawn(
                        async move { repeat(end, || visit(&endpoint, address, files)).await },
                    );
                }
                "idle" => {
                    let client = Client::connect(&endpoint, address).await?;
                    get(&client.connection, files).await?;
                    clients.push(client);
                }
                _ => return Err(io::Error::other("the mode is get, visit or idle")),
            }
        }
        if mode == "idle" {
            let open = clients.iter().filter(|client| client.connection.close_reason().is_none());
            tasks.spawn(std::future::ready(Ok(open.count() as u64)));
        }
        Ok(tasks)
    })
}
