//! A backend that says what it was asked.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

/// Starts one for as long as the tests run, and gives its URL. The body of each response is the head
/// of its request, and the status is 418 for a path with `teapot`. After an upgrade it echoes.
pub fn echoing_backend() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || answer(&stream));
        }
    });
    url
}

fn answer(mut stream: &TcpStream) -> io::Result<u64> {
    let mut input = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if input.read_line(&mut head)? == 0 {
                return Ok(0);
            }
        }
        if head.contains("Upgrade: websocket") {
            let reply =
                "HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n";
            stream.write_all(reply.as_bytes())?;
            return io::copy(&mut input, &mut stream);
        }
        let (status, len) = (if head.contains("teapot") { 418 } else { 200 }, head.len());
        let reply = format!("HTTP/1.1 {status} Said\r\nContent-Length: {len}\r\n\r\n{head}");
        stream.write_all(reply.as_bytes())?;
    }
}

/// The URL of one that hangs up on every client.
pub fn dead_backend() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || listener.incoming().for_each(drop));
    url
}
