//! Clients that send exactly what they are told to, in each version of HTTP, with or without TLS.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use bytes::Bytes;
use h2::client::SendRequest;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{Failure, PATIENCE, Quic, quic_config};

#[derive(Debug, PartialEq)]
pub struct Reply {
    pub status: u16,
    /// With their names in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Reply {
    /// All lines with this name, joined. Empty if there is none.
    pub fn header(&self, name: &str) -> String {
        let lines = self.headers.iter().filter(|(known, _)| known == name);
        lines.map(|(_, value)| value.as_str()).collect::<Vec<_>>().join(", ")
    }

    pub fn location(&self) -> (u16, String) {
        (self.status, self.header("location"))
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn assert(&self, status: u16, body: impl AsRef<[u8]>) {
        let start = String::from_utf8_lossy(&self.body[..self.body.len().min(80)]);
        assert_eq!(self.status, status, "{start:?}");
        assert!(self.body == body.as_ref(), "wrong body of {} bytes: {start:?}", self.body.len());
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http1,
    Http2,
    Http3,
}

/// Makes a new connection for each request.
#[derive(Clone)]
pub struct Client {
    pub(super) address: SocketAddr,
    pub protocol: Protocol,
    tls: Option<Arc<ClientConfig>>,
    pub(super) host: &'static str,
    /// The name in its handshakes, if that is not `host`.
    pub(super) server_name: Option<&'static str>,
}

impl Client {
    pub fn new(address: SocketAddr, protocol: Protocol) -> Client {
        Client { address, protocol, tls: None, host: "localhost", server_name: None }
    }

    /// Asks for another site, in its requests and its handshakes.
    pub fn naming(&self, host: &'static str) -> Client {
        Client { host, ..self.clone() }
    }

    /// Goes to another of the server's addresses.
    pub fn at(&self, address: SocketAddr) -> Client {
        Client { address, ..self.clone() }
    }

    /// Shows this certificate when the server asks for one.
    pub fn presenting(&self, identity: &rcgen::CertifiedKey<rcgen::KeyPair>) -> Client {
        let (mut config, chain) = (Arc::unwrap_or_clone(self.tls()), identity.cert.der().clone());
        let key = identity.signing_key.serialize_der().try_into().unwrap();
        let key = CertifiedKey::from_der(vec![chain], key, config.crypto_provider()).unwrap();
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(key));
        Client { tls: Some(config.into()), ..self.clone() }
    }

    /// Speaks TLS, and trusts only this certificate.
    pub fn trusting(self, certificate: &rcgen::Certificate) -> Client {
        self.trusting_any(&[certificate])
    }

    pub fn trusting_any(self, certificates: &[&rcgen::Certificate]) -> Client {
        let mut roots = RootCertStore::empty();
        certificates.iter().for_each(|certificate| roots.add(certificate.der().clone()).unwrap());
        #[allow(deprecated, reason = "it is the provider that the server uses")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let mut config = builder.unwrap().with_root_certificates(roots).with_no_client_auth();
        let protocol = match self.protocol {
            Protocol::Http1 => "http/1.1",
            Protocol::Http2 => "h2",
            Protocol::Http3 => "h3",
        };
        config.alpn_protocols = vec![protocol.into()];
        Client { tls: Some(Arc::new(config)), server_name: None, ..self }
    }

    pub fn tls(&self) -> Arc<ClientConfig> {
        self.tls.clone().expect("it trusts a certificate")
    }

    fn server_name(&self) -> &'static str {
        self.server_name.unwrap_or_else(|| self.host.split(':').next().unwrap())
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    pub fn get(&self, target: &str) -> Reply {
        self.get_with(target, &[])
    }

    pub fn get_with(&self, target: &str, headers: &[(&str, &str)]) -> Reply {
        self.request("GET", target, headers)
    }

    pub fn request(&self, method: &str, target: &str, headers: &[(&str, &str)]) -> Reply {
        if self.protocol == Protocol::Http3 {
            return self.connect().open(method, target, headers, true).unwrap().reply().unwrap();
        } else if self.protocol == Protocol::Http2 {
            return block_on(async {
                let url = format!("http://{}{target}", self.host);
                let response = send_http2(&self.connect_http2().await, method, &url, headers).await;
                finish_http2(response.unwrap()).await.unwrap()
            });
        }
        let lines: String =
            headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let request = format!(
            "{method} {target} HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n{lines}\r\n",
            self.host
        );
        match self.tls {
            Some(_) => self.connect_tls().send(request).last_reply(method == "HEAD"),
            None => Raw::new(connect(self.address)).send(request).last_reply(method == "HEAD"),
        }
    }

    pub fn connect_tls(&self) -> Raw<StreamOwned<ClientConnection, TcpStream>> {
        let session = ClientConnection::new(self.tls(), self.server_name().try_into().unwrap());
        Raw::new(StreamOwned::new(session.unwrap(), connect(self.address)))
    }

    pub fn connect_quic(&self) -> Result<Arc<Quic>, Failure> {
        Quic::connect(self.address, self.server_name(), quic_config(self.tls()))
    }

    pub async fn connect_http2(&self) -> SendRequest<Bytes> {
        async fn handshake(
            io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        ) -> SendRequest<Bytes> {
            // Room for many streams to be left unread, while another is read.
            let handshake =
                h2::client::Builder::new().initial_connection_window_size(1 << 30).handshake(io);
            let (sender, connection) = handshake.await.unwrap();
            tokio::spawn(connection);
            sender
        }
        let stream = tokio::net::TcpStream::connect(self.address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let Some(config) = self.tls.clone() else { return handshake(stream).await };
        let connecting = tokio_rustls::TlsConnector::from(config)
            .connect(self.server_name().try_into().unwrap(), stream);
        let stream = connecting.await.unwrap();
        assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
        handshake(stream).await
    }
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, future).await.unwrap() })
}

/// Sends a request, and waits for the head of its response.
pub async fn start_http2(
    sender: &SendRequest<Bytes>,
    method: &str,
    target: &str,
    headers: &[(&str, &str)],
) -> Result<http::Response<h2::RecvStream>, h2::Error> {
    send_http2(sender, method, &format!("http://localhost{target}"), headers).await
}

async fn send_http2(
    sender: &SendRequest<Bytes>,
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
) -> Result<http::Response<h2::RecvStream>, h2::Error> {
    let request = http::Request::builder().method(method).uri(url);
    let request = headers
        .iter()
        .fold(request, |request, &(name, value)| request.header(name, value.as_bytes()));
    sender.clone().ready().await?.send_request(request.body(()).unwrap(), true)?.0.await
}

pub async fn finish_http2(response: http::Response<h2::RecvStream>) -> Result<Reply, h2::Error> {
    let (head, mut stream) = response.into_parts();
    let mut body = Vec::new();
    while let Some(data) = stream.data().await.transpose()? {
        stream.flow_control().release_capacity(data.len())?;
        body.extend_from_slice(&data);
    }
    let headers =
        head.headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()));
    Ok(Reply { status: head.status.as_u16(), headers: headers.collect(), body })
}

pub fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// An HTTP/1 connection.
pub struct Raw<S>(pub BufReader<S>);

impl<S: Read + Write> Raw<S> {
    pub fn new(stream: S) -> Self {
        Raw(BufReader::new(stream))
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    pub fn ask(&mut self, target: &str) -> &mut Self {
        self.send(format!("GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n"))
    }

    pub fn head(&mut self) -> Reply {
        let status = self.0.by_ref().lines().next().expect("closed with no reply").unwrap();
        let status = status.strip_prefix("HTTP/1.1 ").unwrap()[..3].parse().unwrap();
        Reply { status, headers: self.fields(), body: Vec::new() }
    }

    /// Those up to an empty line.
    pub fn fields(&mut self) -> Vec<(String, String)> {
        let lines = self.0.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        Vec::from_iter(lines.map(|line| {
            let (name, value) = line.split_once(": ").unwrap();
            (name.to_lowercase(), value.into())
        }))
    }

    pub fn body(&mut self, mut head: Reply) -> io::Result<Reply> {
        head.body = vec![0; head.header("content-length").parse().unwrap_or(0)];
        self.0.read_exact(&mut head.body).map(|()| head)
    }

    /// `None` for the last, which is followed by fields.
    pub fn chunk(&mut self) -> io::Result<Option<Vec<u8>>> {
        let line = self.0.by_ref().lines().next().ok_or(io::ErrorKind::UnexpectedEof)??;
        let len @ 1.. = usize::from_str_radix(&line, 16).map_err(io::Error::other)? else {
            return Ok(None);
        };
        let mut data = vec![0; len + 2];
        self.0.read_exact(&mut data)?;
        data.truncate(len);
        Ok(Some(data))
    }

    pub fn reply(&mut self) -> Reply {
        let head = self.head();
        self.body(head).unwrap()
    }

    /// A reply after which the server must close, with not a byte more.
    pub fn last_reply(&mut self, head_only: bool) -> Reply {
        let mut reply = if head_only { self.head() } else { self.reply() };
        if !head_only && reply.header("transfer-encoding") == "chunked" {
            reply.body = std::iter::from_fn(|| self.chunk().unwrap()).flatten().collect();
            self.fields();
        }
        self.assert_closed();
        reply
    }

    #[track_caller]
    pub fn assert_closed(&mut self) {
        assert_eq!(String::from_utf8_lossy(self.0.fill_buf().unwrap()), "");
    }
}
