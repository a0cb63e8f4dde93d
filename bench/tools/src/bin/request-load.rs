//! As `slice-load`, for any requests: `request-load ADDRESS CONNECTIONS SECONDS STATUS FILE`.
//!
//! `FILE` holds the heads, of which one is sent at random, with a random digit for each `#`. Every
//! reply must have `STATUS`, and is read to its end.
use std::io::{self, ErrorKind, Read, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use tools::{argument, loopback_argument, seconds_argument};

const PATIENCE: Duration = Duration::from_secs(10);

/// What has yet to come of a reply.
#[derive(Clone, Copy)]
enum Left {
    All,
    Bytes(usize),
    /// With the last bytes that came.
    Chunks([u8; 7]),
}

struct Client {
    stream: TcpStream,
    left: Left,
}

impl Client {
    fn ask(&mut self, heads: &[&str]) -> io::Result<()> {
        let mut head = heads[fastrand::usize(..heads.len())].as_bytes().to_vec();
        let first_line = head.iter_mut().take_while(|byte| **byte != b'\r');
        first_line.filter(|byte| **byte == b'#').for_each(|byte| *byte = fastrand::u8(b'0'..=b'9'));
        self.left = Left::All;
        self.stream.write_all(&head)
    }

    /// Takes what has arrived, and fails with `WouldBlock` unless the reply is then whole.
    fn receive(&mut self, status: u16, buffer: &mut [u8]) -> io::Result<()> {
        loop {
            let count = self.stream.read(buffer)?;
            assert!(count > 0, "the server closed a connection");
            let bytes = &buffer[..count];
            self.left = match self.left {
                Left::All => after_head(bytes, status),
                left => left.after(bytes),
            };
            if let Left::Bytes(0) | Left::Chunks([b'\r', b'\n', b'0', b'\r', b'\n', b'\r', b'\n']) =
                self.left
            {
                return Ok(());
            }
        }
    }
}

impl Left {
    fn after(self, bytes: &[u8]) -> Left {
        match self {
            Left::All => self,
            Left::Bytes(left) => {
                Left::Bytes(left.checked_sub(bytes.len()).expect("it is too long"))
            }
            Left::Chunks(mut last) => {
                let count = bytes.len().min(last.len());
                last.rotate_left(count);
                last[7 - count..].copy_from_slice(&bytes[bytes.len() - count..]);
                Left::Chunks(last)
            }
        }
    }
}

fn after_head(start: &[u8], status: u16) -> Left {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut reply = httparse::Response::new(&mut headers);
    let Ok(httparse::Status::Complete(head)) = reply.parse(start) else {
        panic!("the reply's head is malformed, or came in pieces")
    };
    assert_eq!(reply.code, Some(status), "the status");
    let length = reply.headers.iter().find(|h| h.name.eq_ignore_ascii_case("content-length"));
    let left = match length.and_then(|header| str::from_utf8(header.value).ok()?.parse().ok()) {
        _ if status == 304 => Left::Bytes(0),
        Some(length) => Left::Bytes(length),
        None => Left::Chunks([0; _]),
    };
    left.after(&start[head..])
}

fn main() -> io::Result<()> {
    let (address, length, status) = (loopback_argument(1), seconds_argument(3), argument(4));
    let heads = std::fs::read_to_string(argument::<PathBuf>(5))?;
    let heads = Vec::from_iter(heads.split_inclusive("\r\n\r\n"));
    // Servers soon close a new connection that says nothing.
    let mut lines = io::stdin().lines().peekable();
    lines.peek();
    let (mut poll, mut clients) = (Poll::new()?, Vec::new());
    for index in 0..argument(2) {
        let stream = std::net::TcpStream::connect(address)?;
        stream.set_nonblocking(true)?;
        let mut stream = TcpStream::from_std(stream);
        poll.registry().register(&mut stream, Token(index), Interest::READABLE)?;
        clients.push(Client { stream, left: Left::All });
    }
    let (mut events, mut buffer) = (Events::with_capacity(256), vec![0; 1 << 18]);
    for line in lines {
        line?;
        let (end, mut waiting, mut replies) = (Instant::now() + length, clients.len(), 0);
        clients.iter_mut().try_for_each(|client| client.ask(&heads))?;
        while waiting > 0 {
            poll.poll(&mut events, Some(PATIENCE))?;
            assert!(!events.is_empty(), "the server stopped answering");
            let goes_on = Instant::now() < end;
            for Token(index) in events.iter().map(|event| event.token()) {
                match clients[index].receive(status, &mut buffer) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                    whole => whole?,
                }
                replies += 1;
                if goes_on { clients[index].ask(&heads)? } else { waiting -= 1 }
            }
        }
        println!("{replies}");
    }
    Ok(())
}
