//! One task sends each message of 200 bytes to 500 sockets; or it connects and closes, 500 times.

use super::*;
use io_uring::{IoUring, opcode, squeue::Flags, types::Fd};
use std::net::SocketAddr;

static MESSAGE: [u8; 200] = [7; 200];
const SOCKETS: usize = 500;
const MESSAGES: usize = 16;

pub fn works() -> Vec<Work> {
    let lapio = || connecting(|to| on_lapio([again(move || TcpStream::connect(to))]));
    let tokio = || connecting(|to| on_tokio([again(move || tokio::net::TcpStream::connect(to))]));
    let floor = || {
        connecting(|to| (0..SOCKETS).try_for_each(|_| std::net::TcpStream::connect(to).map(drop)))
    };
    vec![
        work("fan-out", "send", lapio_fan_out, tokio_fan_out).and("floor", floor_fan_out),
        work("connect-and-close", "conn", lapio, tokio).and("floor", floor),
    ]
}

fn fanning_out<T>(mut peers: Vec<impl Peer>, side: impl FnOnce() -> Result<T>) -> Result<Cost> {
    // From the last to the first, so that the peer does not contend for the socket being written.
    let take = |_| peers.iter_mut().rev().try_for_each(|peer| expect(peer, &MESSAGE));
    beside(SOCKETS * MESSAGES, [|| (0..MESSAGES).try_for_each(take)], side)
}

fn lapio_fan_out() -> Result<Cost> {
    let (streams, peers) = lapio_tcp(SOCKETS)?;
    let publish = async move {
        for message in (0..MESSAGES).map(|_| Buf::copy_from_slice(&MESSAGE)) {
            lapio::batch(|| streams.iter().for_each(|stream| drop(stream.send(message.clone()))));
        }
        Ok(streams)
    };
    fanning_out(peers, || on_lapio([publish]))
}

fn tokio_fan_out() -> Result<Cost> {
    let (mut streams, peers) = tokio_tcp(SOCKETS)?;
    let publish = async move {
        for index in 0..MESSAGES * SOCKETS {
            streams[index % SOCKETS].write_all(&MESSAGE).await?;
        }
        Ok(streams)
    };
    fanning_out(peers, || on_tokio([publish]))
}

/// One system call for each message.
fn floor_fan_out() -> Result<Cost> {
    let ((streams, peers), mut ring) = (tcp(SOCKETS, Ok)?, IoUring::new(512)?);
    let send =
        |fd| opcode::Send::new(Fd(fd), MESSAGE.as_ptr(), 200).build().flags(Flags::SKIP_SUCCESS);
    let sends: Vec<_> = streams.iter().map(|stream| send(stream.as_raw_fd())).collect();
    let publish = |_| {
        // SAFETY: the message is static.
        unsafe { ring.submission().push_multiple(&sends) }.expect("there is room");
        ring.submit().map(drop)
    };
    fanning_out(peers, || (0..MESSAGES).try_for_each(publish))
}

fn connecting<T>(side: impl FnOnce(SocketAddr) -> Result<T>) -> Result<Cost> {
    let listener =
        lapio::net::BindOptions::new().backlog(1024).listen_std(([127, 0, 0, 1], 0).into())?;
    let serve = |_| {
        let (stream, _) = patiently(|| listener.accept())?;
        assert_eq!(stream.set_nonblocking(true).and_then(|()| Remote(&stream).read(&mut [0]))?, 0);
        Ok(rustix::net::sockopt::set_socket_linger(&stream, Some(std::time::Duration::ZERO))?)
    };
    listener.set_nonblocking(true)?;
    beside(SOCKETS, [|| (0..SOCKETS).try_for_each(serve)], || side(listener.local_addr()?))
}

async fn again<S, F: Future<Output = Result<S>>>(connect: impl Fn() -> F) -> Result<()> {
    for _ in 0..SOCKETS {
        drop(connect().await?);
    }
    Ok(())
}
