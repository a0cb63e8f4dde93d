//! Load in short slices, so that several servers can take turns many times a second:
//! `slice-load ADDRESS CONNECTIONS SECONDS echo|get|get-close BYTES FILES`.
//!
//! Each line of input asks for one slice, and the count of its replies is printed. `get` asks for
//! `/N.bin` at random, with N below `FILES`. Each reply's status and length are checked. Past its
//! first 2 KiB the kernel discards it, so that the load stays cheaper than the server.
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use tools::{argument, loopback_argument, seconds_argument};

const PATIENCE: Duration = Duration::from_secs(10);

struct Client {
    stream: TcpStream,
    /// What has yet to come of the reply, once its start has.
    left: Option<usize>,
}

struct Load {
    address: SocketAddr,
    echoes: bool,
    reconnects: bool,
    size: usize,
    requests: Vec<Vec<u8>>,
    poll: Poll,
    clients: Vec<Option<Client>>,
}

impl Load {
    fn ask(&mut self, index: usize) -> io::Result<()> {
        let client = match &mut self.clients[index] {
            Some(client) => client,
            vacant => {
                let stream = TcpStream::connect(self.address)?;
                let source = &mut SourceFd(&stream.as_raw_fd());
                self.poll.registry().register(source, Token(index), Interest::READABLE)?;
                stream.set_nonblocking(true)?;
                vacant.insert(Client { stream, left: None })
            }
        };
        client.stream.write_all(&self.requests[fastrand::usize(..self.requests.len())])
    }

    /// Takes what has arrived, and fails with `WouldBlock` unless the reply is then whole.
    fn receive(&mut self, index: usize) -> io::Result<()> {
        let Some(client) = &mut self.clients[index] else {
            return Err(ErrorKind::WouldBlock.into());
        };
        if client.left.is_none() {
            let mut start = [0; 2048];
            let count = client.stream.read(&mut start)?;
            assert!(count > 0, "the server closed a connection");
            let head = if self.echoes { 0 } else { head_length(&start[..count], self.size) };
            assert!(!self.echoes || start[..count] == self.requests[0][..count], "a wrong echo");
            client.left = Some(head + self.size - count);
        }
        while let Some(left @ 1..) = client.left {
            let socket = client.stream.as_raw_fd();
            // SAFETY: with this flag, a TCP socket writes nothing to the buffer.
            let count = unsafe { libc::recv(socket, std::ptr::null_mut(), left, libc::MSG_TRUNC) };
            assert!(count != 0, "the server cut a reply short");
            client.left =
                Some(left - usize::try_from(count).map_err(|_| io::Error::last_os_error())?);
        }
        client.left = None;
        Ok(())
    }

    fn slice(&mut self, length: Duration) -> io::Result<u64> {
        let end = Instant::now() + length;
        let (mut waiting, mut replies) = (self.clients.len(), 0);
        (0..waiting).try_for_each(|index| self.ask(index))?;
        let mut events = Events::with_capacity(256);
        while waiting > 0 {
            self.poll.poll(&mut events, Some(PATIENCE))?;
            assert!(!events.is_empty(), "the server stopped answering");
            let goes_on = Instant::now() < end;
            for Token(index) in events.iter().map(|event| event.token()) {
                match self.receive(index) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                    whole => whole?,
                }
                replies += 1;
                if self.reconnects {
                    self.clients[index] = None;
                }
                if goes_on { self.ask(index)? } else { waiting -= 1 }
            }
        }
        Ok(replies)
    }
}

fn head_length(start: &[u8], size: usize) -> usize {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut reply = httparse::Response::new(&mut headers);
    let Ok(httparse::Status::Complete(head)) = reply.parse(start) else {
        panic!("the reply's head is malformed, or came in pieces")
    };
    let length = reply.headers.iter().find(|h| h.name.eq_ignore_ascii_case("content-length"));
    let length = length.and_then(|header| str::from_utf8(header.value).ok()?.parse().ok());
    assert_eq!((reply.code, length), (Some(200), Some(size)), "the status and the length");
    head
}

fn main() -> io::Result<()> {
    let (address, connections, length) = (loopback_argument(1), argument(2), seconds_argument(3));
    let (kind, size, files): (String, usize, usize) = (argument(4), argument(5), argument(6));
    let (echoes, reconnects) = (kind == "echo", kind == "get-close");
    let close = if reconnects { "Connection: close\r\n" } else { "" };
    let get = |n| format!("GET /{n}.bin HTTP/1.1\r\nHost: localhost\r\n{close}\r\n").into_bytes();
    let requests = match echoes {
        true => vec![(0..size).map(|_| fastrand::u8(..)).collect()],
        false => (0..files).map(get).collect(),
    };
    let clients = (0..connections).map(|_: usize| None).collect();
    let mut load =
        Load { address, echoes, reconnects, size, requests, poll: Poll::new()?, clients };
    for line in io::stdin().lines() {
        line?;
        println!("{}", load.slice(length)?);
    }
    Ok(())
}
