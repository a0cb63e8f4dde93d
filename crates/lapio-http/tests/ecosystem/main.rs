//! Handlers with other people's crates, and the examples, on real sockets.

#[cfg(feature = "axum")]
mod axum;
mod client;
#[cfg(feature = "tls")]
mod client_certificates;
mod examples;
mod middleware;
#[cfg(feature = "tower")]
mod tower;
#[cfg(unix)]
mod unix;
mod websocket;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

/// Sends a request, and leaves its response to be read.
fn ask(address: SocketAddr, line: &str, headers: &str, body: &[u8]) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let head = format!("{line} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
    let (mut writer, request) = (stream.try_clone().unwrap(), [head.as_bytes(), body].concat());
    // On a thread, since the response may have to be read before the request can be finished.
    std::thread::spawn(move || writer.write_all(&request));
    stream
}

/// The head, in lower case, and the body.
fn fetch(address: SocketAddr, line: &str, headers: &str, body: &[u8]) -> (String, Vec<u8>) {
    let mut reply = Vec::new();
    ask(address, line, headers, body).read_to_end(&mut reply).unwrap();
    let body = reply.split_off(reply.windows(4).position(|it| it == b"\r\n\r\n").unwrap() + 4);
    (String::from_utf8(reply).unwrap().to_lowercase(), body)
}

fn noise(len: usize) -> Vec<u8> {
    (0..len as u32).map(|at| (at.wrapping_mul(2_654_435_761) >> 24) as u8).collect()
}
