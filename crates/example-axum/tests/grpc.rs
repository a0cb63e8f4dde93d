//! A tonic service as a handler of lapio-http, called by tonic's client over hyper.

use std::convert::Infallible;

use bytes::{Buf, BufMut, Bytes};
use futures_util::{StreamExt, stream};
use lapio::compat::{Executor, Io};
use lapio::net::TcpStream;
use lapio::server::Server;
use lapio_http::tower::{SendBody, from_service};
use lapio_http::{HttpConfig, HttpServer};
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::{Code, Request, Response, Status, Streaming};
use tower::service_fn;

/// Messages are their bytes, which spares the test a protobuf compiler.
struct Raw;

impl Codec for Raw {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Raw;
    type Decoder = Raw;

    fn encoder(&mut self) -> Raw {
        Raw
    }

    fn decoder(&mut self) -> Raw {
        Raw
    }
}

impl Encoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, out: &mut EncodeBuf) -> Result<(), Status> {
        out.put(message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, input: &mut DecodeBuf) -> Result<Option<Bytes>, Status> {
        Ok(Some(input.copy_to_bytes(input.remaining())))
    }
}

/// What tonic generates for a service with two methods, each of which echoes all but an empty message.
async fn echo(
    request: hyper::Request<SendBody>,
) -> Result<hyper::Response<tonic::body::Body>, Infallible> {
    fn check(message: Bytes) -> Result<Bytes, Status> {
        Some(message).filter(|it| !it.is_empty()).ok_or_else(|| Status::invalid_argument("empty"))
    }
    let one = async |request: Request<Bytes>| check(request.into_inner()).map(Response::new);
    let each = async |request: Request<Streaming<Bytes>>| {
        Ok(Response::new(request.into_inner().map(|message| check(message?))))
    };
    let mut grpc = tonic::server::Grpc::new(Raw);
    Ok(match request.uri().path() {
        "/Echo/One" => grpc.unary(service_fn(one), request).await,
        _ => grpc.streaming(service_fn(each), request).await,
    })
}

#[test]
fn unary_and_streaming_calls_get_their_messages_and_their_status() {
    lapio::run(async {
        let http = HttpServer::open(HttpConfig::default()).await.unwrap();
        let server = Server::new().listen("127.0.0.1:0").unwrap();
        let io = Io::from(TcpStream::connect(server.local_addrs()[0]).await.unwrap());
        lapio::spawn(async move { http.serve(server, from_service(service_fn(echo))).await });
        let handshake = hyper::client::conn::http2::handshake(Executor::current(), io);
        let (sender, connection) = handshake.await.unwrap();
        lapio::spawn(connection);
        let transport = service_fn(|request| sender.clone().send_request(request));
        let mut client = tonic::client::Grpc::with_origin(transport, "http://a".parse().unwrap());
        let [one, each] = ["/Echo/One", "/Echo/Each"].map(|path| move || path.parse().unwrap());

        let large = Bytes::from(vec![7; 3 << 20]);
        let reply = client.unary(Request::new(large.clone()), one(), Raw).await;
        assert!(reply.unwrap().into_inner() == large);
        let refusal = client.unary(Request::new(Bytes::new()), one(), Raw).await.unwrap_err();
        assert_eq!((refusal.code(), refusal.message()), (Code::InvalidArgument, "empty"));

        let (outgoing, messages) = async_channel::unbounded();
        let call = client.streaming(Request::new(messages), each(), Raw).await;
        let mut incoming = call.unwrap().into_inner();
        for message in ["a", "b"] {
            outgoing.send(message.into()).await.unwrap();
            assert_eq!(incoming.message().await.unwrap().unwrap(), message);
        }
        drop(outgoing);
        assert_eq!(incoming.message().await.unwrap(), None);

        let messages = stream::iter(["a".into(), Bytes::new()]);
        let call = client.streaming(Request::new(messages), each(), Raw).await;
        let mut incoming = call.unwrap().into_inner();
        assert_eq!(incoming.message().await.unwrap().unwrap(), "a");
        assert_eq!(incoming.message().await.unwrap_err().code(), Code::InvalidArgument);
    });
}
