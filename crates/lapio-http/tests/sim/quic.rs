//! An HTTP/3 client on `quinn-proto`, over the simulator's UDP.

use std::cell::RefCell;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use lapio::net::{Datagram, UdpSocket};
use lapio::time::{self, Sleep};
use lapio::tls::rustls::RootCertStore;
use lapio::{Buf, Op};
use quinn_proto::coding::Codec;
use quinn_proto::crypto::rustls::QuicClientConfig;
use quinn_proto::{
    ClientConfig, Connection, ConnectionError, ConnectionHandle, DatagramEvent, Dir, Endpoint,
    Event, ReadError, Side, StreamId, TransportConfig, VarInt, WriteError,
};

pub const DATA: u64 = 0;
const HEADERS: u64 = 1;
const GOAWAY: u64 = 7;

pub const NO_ERROR: u32 = 0x100;
pub const INTERNAL_ERROR: u32 = 0x102;
pub const EXCESSIVE_LOAD: u32 = 0x107;
pub const REQUEST_REJECTED: u32 = 0x10b;
pub const REQUEST_CANCELLED: u32 = 0x10c;
pub const REQUEST_INCOMPLETE: u32 = 0x10d;

#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    Reset(u32),
    Closed(u32),
    Lost(ConnectionError),
}

#[derive(Clone)]
pub struct Client(Rc<RefCell<State>>);

struct State {
    endpoint: Endpoint,
    handle: ConnectionHandle,
    quic: Connection,
    socket: UdpSocket,
    receiving: Op<Vec<Datagram>>,
    timer: Sleep,
    /// What has been read of the server's control stream.
    control: Vec<u8>,
    has_vanished: bool,
    failure: Option<Failure>,
    driver: Waker,
    waiting: Vec<Waker>,
}

/// A request's stream.
#[derive(Clone)]
pub struct Stream(Client, StreamId);

#[derive(Debug, Default, PartialEq)]
pub struct Reply {
    /// Those from 100 to 199 first.
    pub statuses: Vec<u16>,
    pub body: Vec<u8>,
    pub trailers: Vec<String>,
}

pub fn frame(kind: u64, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for number in [kind, payload.len() as u64] {
        VarInt::from_u64(number).unwrap().encode(&mut bytes);
    }
    [&bytes, payload].concat()
}

fn read_frame<'a>(rest: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    let (kind, len) = (VarInt::decode(rest).ok()?, VarInt::decode(rest).ok()?);
    Some((kind.into(), rest.split_off(..len.into_inner() as usize)?))
}

pub fn headers(fields: &[(&str, &str)]) -> Vec<u8> {
    let mut block = Vec::new();
    let fields = fields.iter().map(|&(name, value)| qpack::HeaderField::new(name, value));
    qpack::encode_stateless(&mut block, fields).unwrap();
    frame(HEADERS, &block)
}

impl Client {
    pub async fn connect(
        server: SocketAddr,
        roots: RootCertStore,
        transport: TransportConfig,
    ) -> Result<Client, Failure> {
        let mut tls = lapio::tls::client_config(roots, None);
        tls.alpn_protocols = vec![b"h3".into()];
        let mut config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).unwrap()));
        config.transport_config(transport.into());
        let seed = std::array::from_fn(|_| lapio::sim::random(0..256) as u8);
        let mut endpoint = Endpoint::new(Arc::default(), None, true, Some(seed));
        let (handle, quic) = endpoint.connect(time::now(), config, server, "a").unwrap();
        let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
        let client = Client(Rc::new(RefCell::new(State {
            endpoint,
            handle,
            quic,
            receiving: socket.recv_many(),
            socket,
            timer: time::sleep_until(time::now()),
            control: Vec::new(),
            has_vanished: false,
            failure: None,
            driver: Waker::noop().clone(),
            waiting: Vec::new(),
        })));
        let state = client.0.clone();
        lapio::spawn(poll_fn(move |cx| state.borrow_mut().drive(cx)));
        client
            .until(|quic| (!quic.is_handshaking() && !quic.is_closed()).then_some(Ok(())))
            .await?;
        let control = client.until(|quic| quic.streams().open(Dir::Uni).map(Ok)).await?;
        Stream(client.clone(), control).write(&[0, 4, 0]).await?;
        Ok(client)
    }

    /// Starts a request. `line` is a method and a target, and only a `POST` has a body.
    pub async fn start(&self, line: &str, fields: &[(&str, &str)]) -> Result<Stream, Failure> {
        let stream = self.open(line, fields).await?;
        if !line.starts_with("POST") {
            stream.end();
        }
        Ok(stream)
    }

    /// Sends a head, and leaves its stream open.
    pub async fn open(&self, line: &str, fields: &[(&str, &str)]) -> Result<Stream, Failure> {
        let (method, target) = line.split_once(' ').unwrap();
        let pseudo =
            [(":method", method), (":scheme", "https"), (":authority", "a"), (":path", target)];
        let id = self.until(|quic| quic.streams().open(Dir::Bi).map(Ok)).await?;
        let stream = Stream(self.clone(), id);
        stream.write(&headers(&[&pseudo, fields].concat())).await?;
        Ok(stream)
    }

    pub async fn get(&self, target: &str) -> Result<Reply, Failure> {
        self.start(&format!("GET {target}"), &[]).await?.reply().await
    }

    /// Goes on from another port, as behind a NAT that has forgotten it.
    pub fn rebind(&self) {
        let mut state = self.0.borrow_mut();
        state.socket = UdpSocket::bind("0.0.0.0:0").unwrap();
        state.receiving = state.socket.recv_many();
        state.quic.local_address_changed();
        state.driver.wake_by_ref();
    }

    pub fn close(&self) {
        self.with(|quic| quic.close(time::now(), NO_ERROR.into(), Default::default()));
    }

    /// Stops without a word.
    pub fn vanish(&self) {
        self.0.borrow_mut().has_vanished = true;
    }

    /// The stream id in the server's last `GOAWAY`.
    pub fn first_refused(&self) -> Option<u64> {
        let State { quic, control, .. } = &mut *self.0.borrow_mut();
        if let Ok(mut chunks) =
            quic.recv_stream(StreamId::new(Side::Server, Dir::Uni, 0)).read(true)
        {
            while let Ok(Some(chunk)) = chunks.next(usize::MAX) {
                control.extend_from_slice(&chunk.bytes);
            }
        }
        let mut rest = control.get(1..)?;
        let goaways = std::iter::from_fn(|| read_frame(&mut rest)).filter(|it| it.0 == GOAWAY);
        goaways.last().map(|(_, mut payload)| VarInt::decode(&mut payload).unwrap().into())
    }

    pub async fn closed(&self) -> Failure {
        self.until(|_| None::<Result<(), _>>).await.unwrap_err()
    }

    pub fn with<T>(&self, action: impl FnOnce(&mut Connection) -> T) -> T {
        let mut state = self.0.borrow_mut();
        state.driver.wake_by_ref();
        action(&mut state.quic)
    }

    /// Tries again after each event.
    async fn until<T>(
        &self,
        mut attempt: impl FnMut(&mut Connection) -> Option<Result<T, Failure>>,
    ) -> Result<T, Failure> {
        poll_fn(|cx| {
            let outcome = self.with(&mut attempt);
            let mut state = self.0.borrow_mut();
            let outcome = outcome.or_else(|| state.failure.clone().map(Err));
            state.waiting.extend(outcome.is_none().then(|| cx.waker().clone()));
            outcome.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

impl State {
    fn drive(&mut self, cx: &mut Context) -> Poll<()> {
        if self.has_vanished {
            return Poll::Ready(());
        }
        let (now, mut packet) = (time::now(), Vec::new());
        self.driver = cx.waker().clone();
        while let Poll::Ready(received) = self.receiving.poll_unpin(cx) {
            self.receiving = self.socket.recv_many();
            for datagram in received.unwrap_or_default() {
                let bytes = datagram.data[..].into();
                let event =
                    self.endpoint.handle(now, datagram.peer, None, None, bytes, &mut packet);
                if let Some(DatagramEvent::ConnectionEvent(_, event)) = event {
                    self.quic.handle_event(event);
                }
                packet.clear();
            }
        }
        self.quic.handle_timeout(now);
        while let Some(event) = self.quic.poll_endpoint_events() {
            let answer = self.endpoint.handle_event(self.handle, event);
            answer.into_iter().for_each(|answer| self.quic.handle_event(answer));
        }
        while let Some(event) = self.quic.poll() {
            if let Event::ConnectionLost { reason } = event {
                self.failure = Some(match reason {
                    ConnectionError::ApplicationClosed(it) => {
                        Failure::Closed(number(it.error_code))
                    }
                    other => Failure::Lost(other),
                });
            }
            self.waiting.drain(..).for_each(Waker::wake);
        }
        while let Some(transmit) = self.quic.poll_transmit(now, 1, &mut packet) {
            drop(self.socket.send_to(Buf::copy_from_slice(&packet), transmit.destination));
            packet.clear();
        }
        if let Some(due) = self.quic.poll_timeout() {
            self.timer.reset(due);
            if self.timer.poll_unpin(cx).is_ready() {
                cx.waker().wake_by_ref();
            }
        }
        if self.quic.is_drained() { Poll::Ready(()) } else { Poll::Pending }
    }
}

fn number(code: VarInt) -> u32 {
    code.into_inner().try_into().unwrap()
}

impl Stream {
    /// Sends bytes as they are, or as many of them as the server wants.
    pub async fn write(&self, mut bytes: &[u8]) -> Result<(), Failure> {
        let writing = self.0.until(|quic| {
            while !bytes.is_empty() {
                match quic.send_stream(self.1).write(bytes) {
                    Ok(len) => bytes = &bytes[len..],
                    Err(WriteError::Blocked) => return None,
                    Err(WriteError::Stopped(code)) => drop(quic.send_stream(self.1).reset(code)),
                    Err(WriteError::ClosedStream) => break,
                }
            }
            Some(Ok(()))
        });
        writing.await
    }

    pub fn end(&self) {
        let _ = self.0.with(|quic| quic.send_stream(self.1).finish());
    }

    pub fn id(&self) -> u64 {
        self.1.into()
    }

    /// Waits until the server wants no more of the request, and gives its code.
    pub async fn stopped(&self) -> Result<u32, Failure> {
        self.0.until(|quic| quic.send_stream(self.1).stopped().unwrap().map(number).map(Ok)).await
    }

    /// Gives up the request's body.
    pub fn reset(&self) {
        let _ = self.0.with(|quic| quic.send_stream(self.1).reset(REQUEST_CANCELLED.into()));
    }

    pub fn cancel(&self) {
        self.reset();
        let _ = self.0.with(|quic| quic.recv_stream(self.1).stop(REQUEST_CANCELLED.into()));
    }

    /// The stream's next bytes, frames and all.
    pub async fn read(&self) -> Result<Option<bytes::Bytes>, Failure> {
        let reading = self.0.until(|quic| {
            match quic.recv_stream(self.1).read(true).unwrap().next(usize::MAX) {
                Ok(chunk) => Some(Ok(chunk.map(|chunk| chunk.bytes))),
                Err(ReadError::Blocked) => None,
                Err(ReadError::Reset(code)) => Some(Err(Failure::Reset(number(code)))),
            }
        });
        reading.await
    }

    pub async fn reply(&self) -> Result<Reply, Failure> {
        self.reply_after(Vec::new()).await
    }

    /// The same, where `all` has been read already.
    pub async fn reply_after(&self, mut all: Vec<u8>) -> Result<Reply, Failure> {
        while let Some(bytes) = self.read().await? {
            all.extend_from_slice(&bytes);
        }
        let (mut rest, mut reply) = (&all[..], Reply::default());
        while !rest.is_empty() {
            let (kind, mut payload) = read_frame(&mut rest).expect("a frame is whole");
            assert!(reply.trailers.is_empty(), "a frame follows the trailers");
            let has_head = reply.statuses.last().is_some_and(|&status| status >= 200);
            if kind == DATA && has_head {
                reply.body.extend_from_slice(payload);
                continue;
            }
            assert_eq!(kind, HEADERS);
            let fields = qpack::decode_stateless(&mut payload, u64::MAX).unwrap().fields;
            let lines = fields.iter().map(|it| [&it.name[..], &it.value].join(&b'='));
            let lines = Vec::from_iter(lines.map(|line| String::from_utf8(line).unwrap()));
            if has_head {
                reply.trailers = lines;
            } else {
                reply.statuses.push(lines[0].strip_prefix(":status=").unwrap().parse().unwrap());
            }
        }
        Ok(reply)
    }
}
