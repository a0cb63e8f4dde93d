//! The proxy between gRPC's own client and server.

use crate::support::*;

/// Is the server on a port that it is given, and then the client, through the proxy on another.
const PEERS: &str = r#"
import concurrent.futures, queue, sys, grpc

backend, proxy, *pair = sys.argv[1:]

def one(message, context):
    context.set_trailing_metadata([("sum", str(len(message)))])
    return message or context.abort(grpc.StatusCode.INVALID_ARGUMENT, "empty")

def each(messages, context):
    return (one(message, context) for message in messages)

server = grpc.server(concurrent.futures.ThreadPoolExecutor(8))
methods = {"One": grpc.unary_unary_rpc_method_handler(one), "Each": grpc.stream_stream_rpc_method_handler(each)}
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Echo", methods)])
if pair:
    server.add_secure_port(backend, grpc.ssl_server_credentials([[open(name, "rb").read() for name in pair]]))
else:
    server.add_insecure_port(backend)
server.start()

def code(call):
    try:
        call()
    except grpc.RpcError as error:
        return error.code().name

channel = grpc.insecure_channel(proxy, [("grpc.enable_http_proxy", 0)])
unary, outgoing = channel.unary_unary("/Echo/One"), queue.Queue()
incoming = channel.stream_stream("/Echo/Each")(iter(outgoing.get, None))
for message in b"a", b"b":
    outgoing.put(message)
    assert next(incoming) == message
for message in b"a", bytes(3 << 20):
    reply, call = unary.with_call(message)
    assert reply == message and dict(call.trailing_metadata())["sum"] == str(len(message))
assert all(call.result() == b"a" for call in [unary.future(b"a") for _ in range(200)])
outgoing.put(b"")
print(code(lambda: next(incoming)), code(lambda: unary(b"")), code(lambda: channel.unary_unary("/Echo/No")(b"")))
outgoing.put(None)
"#;

#[test]
#[ignore = "needs python3-grpcio"]
fn unary_and_streaming_calls_pass_with_their_status_with_and_without_tls() {
    let site = Site::new(&[]);
    site.certify("app", &["127.0.0.1"]);
    let (key, certificate) = (site.beside("app.key"), site.beside("app.pem"));
    for (scheme, pair) in [("h2c", &[][..]), ("https", &[&*key, &*certificate])] {
        let backend = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let rule = format!("--proxy=/={scheme}://{backend}");
        let server = Server::start(lapio().args(["serve", &rule, "--proxy-ca", &certificate]));
        let arguments = ["-c", PEERS, &backend.to_string(), &server.addresses[0].to_string()];
        // Debian's own, which is the one that has its packages.
        let codes = run("/usr/bin/python3", &[&arguments, pair].concat());
        assert_eq!(codes, "INVALID_ARGUMENT INVALID_ARGUMENT UNIMPLEMENTED\n");
    }
}
