//! Requests and responses that are sent and read piece by piece, alike in every version of HTTP.

use std::io::{Read, Write};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use tokio::runtime::{Builder, Runtime};

use super::{Client, PATIENCE, Protocol, Quic, QuicStream, Raw, Reply, h3};

pub type Failure = Box<dyn std::error::Error + Send + Sync>;
pub type Fields<'a> = &'a [(&'a str, &'a str)];

/// Waits for `future`. Connections are kept going by a thread of their own, also between such waits.
pub fn wait<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        std::thread::spawn(|| RUNTIME.block_on(std::future::pending::<()>()));
        Builder::new_current_thread().enable_all().build().unwrap()
    });
    RUNTIME.handle().block_on(async { tokio::time::timeout(PATIENCE, future).await.unwrap() })
}

/// In HTTP/1, each request gets a connection of its own.
pub struct Connection(Client, Link);

enum Link {
    Http1,
    Http2(SendRequest<Bytes>),
    Http3(Arc<Quic>),
}

/// Dropping it gives up the request.
pub struct Exchange {
    wire: Box<dyn Wire>,
    /// Those of the response, once its body has been read.
    pub trailers: Vec<(String, String)>,
}

/// One request in one version's framing.
pub trait Wire: Send {
    fn send(&mut self, bytes: &[u8]) -> Result<(), Failure>;
    fn end(&mut self, trailers: Fields) -> Result<(), Failure>;
    fn next(&mut self) -> Result<Option<Part>, Failure>;
}

pub enum Part {
    /// A head, whose first field is `:status`, or the trailers.
    Fields(Vec<(String, String)>),
    Data(Vec<u8>),
}

impl Client {
    pub fn connect(&self) -> Connection {
        let link = match self.protocol {
            Protocol::Http1 => Link::Http1,
            Protocol::Http2 => Link::Http2(wait(self.connect_http2())),
            Protocol::Http3 => Link::Http3(self.connect_quic().unwrap()),
        };
        Connection(self.clone(), link)
    }
}

impl Connection {
    pub fn get(&self, target: &str) -> Reply {
        self.ask(target).reply().unwrap()
    }

    /// Sends a `GET`.
    pub fn ask(&self, target: &str) -> Exchange {
        self.open("GET", target, &[], true).unwrap()
    }

    /// Sends the head of a `POST`.
    pub fn post(&self, target: &str, headers: Fields) -> Exchange {
        self.open("POST", target, headers, false).unwrap()
    }

    pub fn open(
        &self,
        method: &str,
        target: &str,
        headers: Fields,
        is_last: bool,
    ) -> Result<Exchange, Failure> {
        let Connection(client, link) = self;
        let wire: Box<dyn Wire> = match link {
            Link::Http1 => {
                let is_chunked = !is_last && headers.iter().all(|it| it.0 != "content-length");
                let own =
                    [("host", client.host), ("te", "trailers"), ("transfer-encoding", "chunked")];
                let lines = lines(&[&own[..2 + usize::from(is_chunked)], headers].concat());
                let mut raw = Raw::new(super::connect(client.address));
                raw.send(format!("{method} {target} HTTP/1.1\r\n{lines}"));
                Box::new(Http1 { raw, is_chunked, reading: Reading::Head })
            }
            Link::Http2(sender) => {
                let url = format!("{}://{}{target}", client.scheme(), client.host);
                let mut request = http::Request::builder().method(method).uri(url).body(())?;
                *request.headers_mut() = header_map(headers);
                let (head, sending) =
                    wait(sender.clone().ready())?.send_request(request, is_last)?;
                Box::new(Http2 { sending, head: Some(head), body: None })
            }
            Link::Http3(quic) => {
                Box::new(quic.open(&h3::request(method, client.host, target, headers), is_last)?)
            }
        };
        Ok(Exchange { wire, trailers: Vec::new() })
    }

    pub fn quic(&self) -> &Arc<Quic> {
        let Link::Http3(quic) = &self.1 else { panic!("it is not HTTP/3") };
        quic
    }
}

impl From<QuicStream> for Exchange {
    fn from(stream: QuicStream) -> Self {
        Exchange { wire: Box::new(stream), trailers: Vec::new() }
    }
}

impl Exchange {
    /// A failure shows in the response, as a server need not read all of a request.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        if !bytes.as_ref().is_empty() {
            let _ = self.wire.send(bytes.as_ref());
        }
        self
    }

    pub fn end(&mut self, trailers: Fields) -> &mut Self {
        let _ = self.wire.end(trailers);
        self
    }

    pub fn head(&mut self) -> Result<Reply, Failure> {
        let Some(Part::Fields(mut headers)) = self.wire.next()? else { panic!("it has no head") };
        let (name, status) = headers.remove(0);
        assert_eq!(name, ":status");
        Ok(Reply { status: status.parse()?, headers, body: Vec::new() })
    }

    /// The next piece of the body.
    pub fn data(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        loop {
            match self.wire.next()? {
                Some(Part::Fields(trailers)) => self.trailers = trailers,
                Some(Part::Data(data)) if data.is_empty() => {}
                Some(Part::Data(data)) => return Ok(Some(data)),
                None => return Ok(None),
            }
        }
    }

    pub fn body(&mut self, mut head: Reply) -> Result<Reply, Failure> {
        while let Some(data) = self.data()? {
            head.body.extend_from_slice(&data);
        }
        let declared = head.header("content-length").parse().unwrap_or(head.body.len());
        assert!(head.body.is_empty() || declared == head.body.len(), "its length is wrong");
        Ok(head)
    }

    pub fn reply(&mut self) -> Result<Reply, Failure> {
        let head = self.head()?;
        self.body(head)
    }
}

struct Http1 {
    raw: Raw<std::net::TcpStream>,
    is_chunked: bool,
    reading: Reading,
}

enum Reading {
    Head,
    Bytes(usize),
    Chunks,
}

fn lines(fields: Fields) -> String {
    fields.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect::<String>() + "\r\n"
}

impl Wire for Http1 {
    fn send(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        let chunk = [format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat();
        Ok(self.raw.0.get_mut().write_all(if self.is_chunked { &chunk } else { bytes })?)
    }

    fn end(&mut self, trailers: Fields) -> Result<(), Failure> {
        let end = if self.is_chunked { format!("0\r\n{}", lines(trailers)) } else { "".into() };
        Ok(self.raw.0.get_mut().write_all(end.as_bytes())?)
    }

    fn next(&mut self) -> Result<Option<Part>, Failure> {
        Ok(Some(match &mut self.reading {
            Reading::Head => {
                let mut head = self.raw.head();
                let len = head.header("content-length").parse();
                self.reading = len.map_or(Reading::Chunks, Reading::Bytes);
                head.headers.insert(0, (":status".into(), head.status.to_string()));
                Part::Fields(head.headers)
            }
            Reading::Bytes(0) => return Ok(None),
            Reading::Bytes(left) => {
                let mut data = vec![0; (*left).min(64 << 10)];
                *left -= data.len();
                self.raw.0.read_exact(&mut data)?;
                Part::Data(data)
            }
            Reading::Chunks => match self.raw.chunk()? {
                Some(data) => Part::Data(data),
                None => {
                    self.reading = Reading::Bytes(0);
                    Part::Fields(self.raw.fields())
                }
            },
        }))
    }
}

struct Http2 {
    sending: h2::SendStream<Bytes>,
    head: Option<ResponseFuture>,
    body: Option<h2::RecvStream>,
}

fn header_map(fields: Fields) -> http::HeaderMap {
    fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

impl Wire for Http2 {
    fn send(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        Ok(self.sending.send_data(Bytes::copy_from_slice(bytes), false)?)
    }

    fn end(&mut self, trailers: Fields) -> Result<(), Failure> {
        match trailers {
            [] => Ok(self.sending.send_data(Bytes::new(), true)?),
            _ => Ok(self.sending.send_trailers(header_map(trailers))?),
        }
    }

    fn next(&mut self) -> Result<Option<Part>, Failure> {
        let fields = |map: &http::HeaderMap| {
            Vec::from_iter(map.iter().map(|it| (it.0.to_string(), it.1.to_str().unwrap().into())))
        };
        if let Some(head) = self.head.take() {
            let (head, body) = wait(head)?.into_parts();
            self.body = Some(body);
            let status = vec![(":status".into(), head.status.as_str().into())];
            return Ok(Some(Part::Fields([status, fields(&head.headers)].concat())));
        }
        let Some(body) = &mut self.body else { return Ok(None) };
        if let Some(data) = wait(body.data()).transpose()? {
            body.flow_control().release_capacity(data.len())?;
            return Ok(Some(Part::Data(data.into())));
        }
        let trailers = wait(self.body.take().unwrap().trailers())?;
        Ok(trailers.map(|trailers| Part::Fields(fields(&trailers))))
    }
}
