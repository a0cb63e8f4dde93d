//! Each connection sends 1 KiB and waits for it to come back: 64 of them, or one for ping-pong.

use super::*;
use io_uring::{IoUring, cqueue, opcode, squeue::Flags, types};
use lapio::{Op, net::UnixStream};
use std::sync::atomic::{AtomicU16, Ordering};

const MESSAGE: [u8; 1024] = [7; 1024];

pub fn works() -> Vec<Work> {
    let lapio_unix = || lapio(unix(64, UnixStream::from_std)?, UnixStream::recv, UnixStream::send);
    let tokio_unix = || tokio(unix(64, tokio::net::UnixStream::from_std)?);
    let one = |name| {
        work(name, "trip", || over_tcp(prompt(lapio_tcp(1)?)?), || tokio(prompt(tokio_tcp(1)?)?))
    };
    vec![
        work("echo", "trip", || over_tcp(lapio_tcp(64)?), || tokio(tokio_tcp(64)?))
            .and("floor", || ring(tcp(64, Ok)?)),
        work("unix-echo", "trip", lapio_unix, tokio_unix).and("floor", || ring(unix(64, Ok)?)),
        work("tls-echo", "trip", || over_tcp(lapio_tls(64)?), || tokio(tokio_tls(64)?)),
        one("ping-pong").and("floor", || ring(prompt(tcp(1, Ok)?)?)),
        one("ping-pong-wall").and("floor", || ring(prompt(tcp(1, Ok)?)?)),
    ]
}

/// Has the peer block, since a nap would hide the delay.
fn prompt<S>(ends: Ends<S>) -> Result<Ends<S>> {
    ends.1[0].0.set_nonblocking(false).and(Ok(ends))
}

/// `serve` gets the bytes that each connection will send.
fn turn<T>(mut peers: Vec<impl Peer>, serve: impl FnOnce(usize) -> Result<T>) -> Result<Cost> {
    let rounds = if peers.len() == 1 { 500 } else { 100 };
    beside(rounds * peers.len(), [|| ask(&mut peers, &MESSAGE, &MESSAGE, rounds)], || {
        serve(rounds * MESSAGE.len())
    })
}

fn over_tcp(ends: Ends<TcpStream, impl Peer>) -> Result<Cost> {
    lapio(ends, TcpStream::recv, TcpStream::send)
}

fn lapio<S: 'static>(
    ends: Ends<S, impl Peer>,
    recv: fn(&S) -> Op<Buf>,
    send: fn(&S, Buf) -> Op<()>,
) -> Result<Cost> {
    let echo = move |stream, mut left| async move {
        while left > 0 {
            let data = recv(&stream).await?;
            take(&mut left, data.len());
            send(&stream, data).await?;
        }
        Ok(stream)
    };
    turn(ends.1, |total| on_lapio(ends.0.into_iter().map(|stream| echo(stream, total))))
}

fn tokio<S: AsyncRead + AsyncWrite + Send + Unpin + 'static>(
    ends: Ends<S, impl Peer>,
) -> Result<Cost> {
    let echo = |mut stream: S, mut left| async move {
        let mut buffer = vec![0; 4096];
        while left > 0 {
            let count = take(&mut left, stream.read(&mut buffer).await?);
            stream.write_all(&buffer[..count]).await.and(stream.flush().await)?;
        }
        Ok(stream)
    };
    turn(ends.1, |total| on_tokio(ends.0.into_iter().map(|stream| echo(stream, total))))
}

/// Twice as many buffers as messages in flight, so that each has been sent before its turn comes
/// again.
#[repr(C, align(4096))]
struct Provided([types::BufRingEntry; 128], [[u8; 2048]; 128]);

/// A bare io_uring loop: multishot receives, and one system call for a turn's sends and its wait.
fn ring((streams, peers): Ends<impl AsRawFd, impl Peer>) -> Result<Cost> {
    // SAFETY: it is plain numbers.
    let mut memory: Box<Provided> = unsafe { Box::new_zeroed().assume_init() };
    for (id, (entry, buffer)) in memory.0.iter_mut().zip(&mut memory.1).enumerate() {
        _ = (
            entry.set_addr(buffer.as_mut_ptr() as u64),
            entry.set_len(2048),
            entry.set_bid(id as u16),
        );
    }
    let mut ring: IoUring =
        IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(256)?;
    let (entries, mut offered) = (memory.0.as_mut_ptr(), 128u16);
    let recv = |fd| opcode::RecvMulti::new(types::Fd(fd), 0).build().user_data(fd as u64);
    let mut next: Vec<_> = streams.iter().map(|stream| recv(stream.as_raw_fd())).collect();
    // SAFETY: `memory` outlives the ring, and the kernel touches it only within a call.
    turn(peers, |total| unsafe {
        ring.submitter().register_buf_ring_with_flags(entries as u64, offered, 0, 0)?;
        let mut left = total * streams.len();
        while left > 0 {
            AtomicU16::from_ptr(types::BufRingEntry::tail(entries).cast_mut())
                .store(offered, Ordering::Release);
            ring.submit_and_wait(usize::from(next.is_empty()))?;
            for got in ring.completion() {
                let data = memory.1
                    [usize::from(cqueue::buffer_select(got.flags()).expect("it is data"))]
                .as_ptr();
                let (to, len) =
                    (types::Fd(got.user_data() as i32), take(&mut left, got.result() as usize));
                next.push(
                    opcode::Send::new(to, data, len as u32).build().flags(Flags::SKIP_SUCCESS),
                );
                offered = offered.wrapping_add(1);
            }
            ring.submission().push_multiple(&next).expect("there is room");
            next.clear();
        }
        ring.submit()
    })
}
