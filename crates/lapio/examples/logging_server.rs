//! The classic logging server, on the Reactor: an acceptor, and an event handler for each sender.
//! It prints each whole line with its sender's address. `lapio logd` is the real thing.
//!
//! `cargo run -p lapio --example logging_server [ADDRESS]`

use lapio::reactor::{Acceptor, Context, EventHandler, Interest, Reactor, Source};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

const LONGEST_LINE: usize = 64 << 10;

struct Sender {
    stream: TcpStream,
    peer: SocketAddr,
    /// A read may end anywhere, so each handler keeps the start of its next line.
    unfinished: Vec<u8>,
}

impl EventHandler for Sender {
    fn source(&self) -> Source<'_> {
        Source::from(&self.stream)
    }

    fn on_readable(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        let mut buffer = [0; 4096];
        let len = self.stream.read(&mut buffer)?; // `WouldBlock` does no harm
        self.unfinished.extend(&buffer[..len]);
        let is_over = len == 0 || self.unfinished.len() > LONGEST_LINE;
        let whole =
            self.unfinished.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let lines: Vec<u8> =
            self.unfinished.drain(..if is_over { self.unfinished.len() } else { whole }).collect();
        for line in String::from_utf8_lossy(&lines).lines() {
            writeln!(io::stdout(), "{} {line:?}", self.peer)?;
        }
        if is_over {
            cx.close();
        }
        Ok(())
    }
}

fn main() -> io::Result<()> {
    let listener =
        TcpListener::bind(std::env::args().nth(1).as_deref().unwrap_or("127.0.0.1:5514"))?;
    println!("listening on {}", listener.local_addr()?);
    let acceptor = Acceptor::new(listener, |reactor, stream, peer| {
        reactor.register(Sender { stream, peer, unfinished: Vec::new() }, Interest::READ).map(drop)
    })?;
    let mut reactor = Reactor::new()?;
    reactor.register(acceptor, Interest::READ)?;
    loop {
        reactor.handle_events(None)?;
    }
}
