//! Echo on lapio, one loop, with its defaults: `echo-lapio ADDRESS [deferring]`.
use std::io;

use lapio::net::{TcpListener, TcpStream};

async fn echo(stream: TcpStream, defers: bool) -> io::Result<()> {
    stream.set_nodelay(true)?;
    loop {
        let bytes = stream.recv().await?;
        if bytes.is_empty() {
            return Ok(());
        }
        if defers && stream.queued_bytes() == 0 {
            lapio::defer(|| drop(stream.send(bytes)));
        } else {
            stream.send(bytes).await?;
        }
    }
}

fn main() -> io::Result<()> {
    let address = std::env::args().nth(1).expect("usage: echo-lapio ADDRESS [deferring]");
    let defers = std::env::args().nth(2).is_some();
    lapio::run(async {
        let listener = TcpListener::bind(address.as_str())?;
        loop {
            lapio::spawn(echo(listener.accept().await?.0, defers));
        }
    })
}
