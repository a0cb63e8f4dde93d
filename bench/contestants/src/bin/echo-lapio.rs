//! Echo on lapio, one loop, with its defaults: `echo-lapio ADDRESS`.
use std::io;

use lapio::net::{TcpListener, TcpStream};

async fn echo(stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    loop {
        let bytes = stream.recv().await?;
        if bytes.is_empty() {
            return Ok(());
        }
        stream.send(bytes).await?;
    }
}

fn main() -> io::Result<()> {
    let address = std::env::args().nth(1).expect("usage: echo-lapio ADDRESS");
    lapio::run(async {
        let listener = TcpListener::bind(address.as_str())?;
        loop {
            lapio::spawn(echo(listener.accept().await?.0));
        }
    })
}
