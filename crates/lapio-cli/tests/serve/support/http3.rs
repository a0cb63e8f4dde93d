//! An HTTP/3 client that sends exactly what it is told to. QUIC is quinn's, and QPACK the `qpack` crate's.

use std::io::{self, IoSliceMut};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use quinn::crypto::rustls::QuicClientConfig;
use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, ConnectionError, Endpoint, ReadError, RecvStream, SendStream, VarInt};
use quinn_proto::coding::Codec;
use tokio::io::ReadBuf;

use super::exchange::{Failure, Fields, Part, Wire, wait};

/// The numbers of RFC 9114.
pub mod h3 {
    pub const DATA: u64 = 0;
    pub const HEADERS: u64 = 1;
    pub const SETTINGS: u64 = 4;
    pub const GOAWAY: u64 = 7;
    /// A type of frame or stream that will never have a meaning.
    pub const RESERVED: u64 = 0x21;

    pub const NO_ERROR: u64 = 0x100;
    pub const STREAM_CREATION_ERROR: u64 = 0x103;
    pub const CLOSED_CRITICAL_STREAM: u64 = 0x104;
    pub const FRAME_UNEXPECTED: u64 = 0x105;
    pub const FRAME_ERROR: u64 = 0x106;
    pub const EXCESSIVE_LOAD: u64 = 0x107;
    pub const REQUEST_REJECTED: u64 = 0x10b;
    pub const REQUEST_CANCELLED: u64 = 0x10c;
    pub const MESSAGE_ERROR: u64 = 0x10e;
    pub const DECOMPRESSION_FAILED: u64 = 0x200;

    pub fn varints(numbers: &[u64]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for &number in numbers {
            super::Codec::encode(&super::VarInt::from_u64(number).unwrap(), &mut bytes);
        }
        bytes
    }

    pub fn frame(kind: u64, payload: &[u8]) -> Vec<u8> {
        [&varints(&[kind, payload.len() as u64]), payload].concat()
    }

    pub fn headers(fields: &[(&str, &str)]) -> Vec<u8> {
        let mut block = Vec::new();
        let fields = fields.iter().map(|it| qpack::HeaderField::new(it.0.to_lowercase(), it.1));
        qpack::encode_stateless(&mut block, fields).unwrap();
        frame(HEADERS, &block)
    }

    pub fn request(method: &str, host: &str, target: &str, fields: &[(&str, &str)]) -> Vec<u8> {
        let pseudo =
            [(":method", method), (":scheme", "https"), (":authority", host), (":path", target)];
        headers(&[&pseudo, fields].concat())
    }
}

/// A connection, which is closed when it and its streams have been dropped.
pub struct Quic {
    pub endpoint: Endpoint,
    pub connection: quinn::Connection,
    pub control: Mutex<SendStream>,
    /// The stream id in each `GOAWAY` so far.
    pub goaways: Arc<Mutex<Vec<u64>>>,
    socket: Arc<Socket>,
}

pub struct QuicStream {
    pub sending: SendStream,
    frames: Frames,
    _connection: Arc<Quic>,
}

pub fn quic_config(tls: Arc<rustls::ClientConfig>) -> quinn::ClientConfig {
    let mut transport = quinn::TransportConfig::default();
    // As in HTTP/2, so that a response that is left unread soon stalls.
    transport.stream_receive_window(65_535_u32.into()).max_idle_timeout(None);
    let mut config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).unwrap()));
    config.transport_config(transport.into());
    config
}

pub fn quic_endpoint() -> Endpoint {
    endpoint_on(Socket::bind("127.0.0.1:0"))
}

fn endpoint_on(socket: Arc<Socket>) -> Endpoint {
    let runtime = Arc::new(quinn::TokioRuntime);
    wait(async { Endpoint::new_with_abstract_socket(Default::default(), None, socket, runtime) })
        .unwrap()
}

impl Quic {
    pub fn connect(
        address: SocketAddr,
        name: &str,
        config: quinn::ClientConfig,
    ) -> Result<Arc<Quic>, Failure> {
        let socket = Socket::bind("127.0.0.1:0");
        let endpoint = endpoint_on(socket.clone());
        wait(async {
            let connection = endpoint.connect_with(config, address, name)?.await?;
            let mut control = connection.open_uni().await?;
            control.write_all(&h3::varints(&[0, h3::SETTINGS, 0])).await?;
            let goaways = Arc::default();
            tokio::spawn(read_control(connection.clone(), Arc::clone(&goaways)));
            Ok(Arc::new(Quic { endpoint, connection, control: control.into(), goaways, socket }))
        })
    }

    /// Opens a request's stream with these bytes. With `is_last` its end is in the same packet.
    pub fn open(self: &Arc<Self>, bytes: &[u8], is_last: bool) -> Result<QuicStream, Failure> {
        let (quic, bytes) = (self.clone(), bytes.to_vec());
        // On the runtime's one thread, no packet can leave between the two.
        let opening = async move {
            let (mut sending, receiving) = quic.connection.open_bi().await?;
            // If the server has stopped reading, its response says why.
            if sending.write_all(&bytes).await.is_ok() && is_last {
                sending.finish()?;
            }
            Ok(QuicStream { sending, frames: Frames(receiving, Vec::new(), 0), _connection: quic })
        };
        wait(async { tokio::spawn(opening).await? })
    }

    /// Goes on from a new socket at this address.
    pub fn rebind(&self, address: &str) {
        self.endpoint.rebind_abstract(Socket::bind(address)).unwrap();
    }

    /// From now on no packet passes in either direction, as if the client had lost its network.
    pub fn cut_off(&self) {
        self.socket.is_cut_off.store(true, SeqCst);
    }

    /// The last datagram from its first address.
    pub fn last_sent(&self) -> Vec<u8> {
        self.socket.last_sent.lock().unwrap().clone()
    }

    /// Waits for the server to close the connection, and gives its code and its reason.
    pub fn closed(&self) -> (u64, String) {
        match wait(self.connection.closed()) {
            ConnectionError::ApplicationClosed(close) => {
                (close.error_code.into(), String::from_utf8_lossy(&close.reason).into())
            }
            other => panic!("{other}"),
        }
    }
}

impl Drop for Quic {
    fn drop(&mut self) {
        self.connection.close(VarInt::from_u64(h3::NO_ERROR).unwrap(), b"");
    }
}

async fn read_control(
    connection: quinn::Connection,
    goaways: Arc<Mutex<Vec<u64>>>,
) -> Result<(), Failure> {
    let mut stream = connection.accept_uni().await?;
    stream.read_exact(&mut [0]).await?;
    let mut frames = Frames(stream, Vec::new(), 0);
    while let Some((kind, payload)) = frames.next().await? {
        if kind == h3::GOAWAY {
            goaways.lock().unwrap().push(VarInt::decode(&mut &payload[..])?.into());
        }
    }
    Ok(())
}

/// The code with which the server has reset a stream, if that is what failed.
pub fn reset_code(failure: &Failure) -> Option<u64> {
    match failure.downcast_ref()? {
        ReadError::Reset(code) => Some(code.into_inner()),
        _ => None,
    }
}

impl QuicStream {
    /// Sends bytes as they are.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        Ok(wait(self.sending.write_all(bytes))?)
    }
}

impl Wire for QuicStream {
    fn send(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.write(&h3::frame(h3::DATA, bytes))
    }

    fn end(&mut self, trailers: Fields) -> Result<(), Failure> {
        if !trailers.is_empty() {
            self.write(&h3::headers(trailers))?;
        }
        Ok(self.sending.finish()?)
    }

    fn next(&mut self) -> Result<Option<Part>, Failure> {
        let Some((kind, payload)) = wait(self.frames.next())? else { return Ok(None) };
        if kind == h3::DATA {
            return Ok(Some(Part::Data(payload)));
        }
        assert_eq!(kind, h3::HEADERS);
        let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
        let fields = qpack::decode_stateless(&mut &payload[..], u64::MAX).unwrap().fields;
        Ok(Some(Part::Fields(fields.iter().map(|it| (text(&it.name), text(&it.value))).collect())))
    }
}

/// A stream, what has been read of it and not yet given, and what is left of a `DATA` frame.
struct Frames(RecvStream, Vec<u8>, usize);

impl Frames {
    /// The next frame's type and payload. That of `DATA` is given in pieces, as it comes.
    async fn next(&mut self) -> Result<Option<(u64, Vec<u8>)>, Failure> {
        let Frames(stream, held, data_left) = self;
        loop {
            if let len @ 1.. = held.len().min(*data_left) {
                *data_left -= len;
                let rest = held.split_off(len);
                return Ok(Some((h3::DATA, std::mem::replace(held, rest))));
            }
            let mut rest = &held[..];
            if let (Ok(kind), Ok(len)) = (VarInt::decode(&mut rest), VarInt::decode(&mut rest)) {
                let (kind, len) = (kind.into_inner(), len.into_inner() as usize);
                if kind == h3::DATA {
                    (*held, *data_left) = (rest.into(), len);
                    continue;
                } else if let Some((payload, rest)) = rest.split_at_checked(len) {
                    let payload = payload.to_vec();
                    *held = rest.into();
                    return Ok(Some((kind, payload)));
                }
            }
            let Some(chunk) = stream.read_chunk(usize::MAX, true).await? else {
                assert!(held.is_empty() && *data_left == 0, "a stream ended within a frame");
                return Ok(None);
            };
            held.extend_from_slice(&chunk.bytes);
        }
    }
}

/// quinn's own sets options that Wine lacks.
#[derive(Debug)]
struct Socket {
    udp: tokio::net::UdpSocket,
    is_cut_off: AtomicBool,
    last_sent: Mutex<Vec<u8>>,
}

#[derive(Debug)]
struct Writable(Arc<Socket>);

impl Socket {
    fn bind(address: &str) -> Arc<Socket> {
        let udp = wait(tokio::net::UdpSocket::bind(address)).unwrap();
        // With less, more packets have to be sent again.
        let _ = socket2::SockRef::from(&udp).set_recv_buffer_size(2 << 20);
        Arc::new(Socket { udp, is_cut_off: false.into(), last_sent: Mutex::default() })
    }
}

impl AsyncUdpSocket for Socket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn quinn::UdpPoller>> {
        Box::pin(Writable(self))
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        if self.is_cut_off.load(SeqCst) {
            return Ok(());
        }
        *self.last_sent.lock().unwrap() = transmit.contents.into();
        match self.udp.try_send_to(transmit.contents, transmit.destination) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(error),
            // Any other failure is a loss, which QUIC makes up for.
            _ => Ok(()),
        }
    }

    fn poll_recv(
        &self,
        cx: &mut Context,
        buffers: &mut [IoSliceMut],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let mut buffer = ReadBuf::new(&mut buffers[0]);
        let addr = ready!(self.udp.poll_recv_from(cx, &mut buffer))?;
        let len = buffer.filled().len();
        meta[0] = RecvMeta { addr, len, stride: len, ecn: None, dst_ip: None };
        Poll::Ready(Ok(usize::from(!self.is_cut_off.load(SeqCst))))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.udp.local_addr()
    }
}

impl quinn::UdpPoller for Writable {
    fn poll_writable(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.0.udp.poll_send_ready(cx)
    }
}
