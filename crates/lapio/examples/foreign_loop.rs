//! An echo server on lapio, within an event loop that is somebody else's: here a bare `poll`, where a
//! GUI would have GLib's or Qt's.
//!
//! ```sh
//! cargo run -p lapio --example foreign_loop 127.0.0.1:7000
//! ```

use lapio::net::{TcpListener, TcpStream};
use lapio::proactor::Proactor;
use std::io;
use std::time::Duration;

async fn echo(stream: TcpStream) -> io::Result<()> {
    while let data = stream.recv().await?
        && !data.is_empty()
    {
        stream.send(data).await?;
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let listener =
        TcpListener::bind(std::env::args().nth(1).as_deref().unwrap_or("127.0.0.1:7000"))?;
    println!("listening on {}", listener.local_addr()?);
    lapio::spawn(async move {
        while let Ok((stream, _peer)) = listener.accept().await {
            lapio::spawn(echo(stream));
        }
    });

    let proactor = Proactor::new()?;
    let mut wait = other_loop(proactor.descriptor()?)?;
    loop {
        wait(proactor.timeout())?;
        proactor.handle_events(Some(Duration::ZERO));
    }
}

#[cfg(unix)]
fn other_loop(
    watched: std::os::fd::OwnedFd,
) -> io::Result<impl FnMut(Option<Duration>) -> io::Result<()>> {
    use lapio::reactor::{Interest, Mechanism};
    let (mut poll, mut events) = (Mechanism::Poll.open()?, Vec::new());
    poll.register((&watched).into(), 0, Interest::READ)?;
    Ok(move |timeout| {
        let _kept_open = &watched;
        poll.wait(&mut events, timeout)
    })
}

#[cfg(not(unix))]
fn other_loop<T>(_: T) -> io::Result<fn(Option<Duration>) -> io::Result<()>> {
    Err(io::Error::other("on Windows, give the handle to `MsgWaitForMultipleObjects`"))
}
