//! One stream of 64 KiB writes: sent or received, plain or encrypted; or received as lines of 100
//! bytes.

use super::*;
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use lapio::{Op, framing::FrameReader};
use std::os::fd::OwnedFd;
use tokio::net::UnixStream;

const CHUNK: usize = 64 << 10;
const CHUNKS: usize = 1024;
const TOTAL: usize = CHUNKS * CHUNK;
const LINES: usize = 256_000;

pub fn works() -> Vec<Work> {
    vec![
        work("tcp-bulk-send", "64KiB", || lapio_send(lapio_tcp(1)?), || tokio_send(tokio_tcp(1)?))
            .and("floor", || floor_send(|_| ())),
        work(
            "tcp-bulk-recv",
            "64KiB",
            || lapio_recv(lapio_tcp(1)?, TcpStream::recv),
            || tokio_recv(tokio_tcp(1)?),
        )
        .and("floor", || recv(blocking_tcp(1)?, |stream| drain(stream, TOTAL, |_| ()))),
        work("tls-bulk-send", "64KiB", || lapio_send(lapio_tls(1)?), || tokio_send(tokio_tls(1)?))
            .and("floor", || floor_send(cipher())),
        work(
            "tls-bulk-recv",
            "64KiB",
            || lapio_recv(lapio_tls(1)?, TcpStream::recv),
            || tokio_recv(tokio_tls(1)?),
        )
        .and("floor", || recv(blocking_tcp(1)?, |stream| drain(stream, TOTAL, cipher()))),
        work(
            "lines",
            "line",
            || lines(lapio_tcp(1)?, lapio_lines),
            || lines(tokio_tcp(1)?, tokio_lines),
        ),
        work(
            "lines-reader",
            "line",
            || lines(lapio_tcp(1)?, lapio_reader),
            || lines(tokio_tcp(1)?, tokio_lines),
        ),
        work("unix-bulk-recv", "64KiB", lapio_unix, || tokio_recv(unix(1, UnixStream::from_std)?)),
        work("pipe-bulk-recv", "64KiB", lapio_pipe, tokio_pipe),
    ]
}

fn lapio_unix() -> Result<Cost> {
    lapio_recv(unix(1, lapio::net::UnixStream::from_std)?, lapio::net::UnixStream::recv)
}

/// As from a child's standard output.
fn piped<S>(adopt: fn(OwnedFd) -> Result<S>) -> Result<Ends<S, impl Peer>> {
    let (ours, theirs) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::NONBLOCK)?;
    Ok((vec![adopt(ours)?], vec![Remote(std::fs::File::from(theirs))]))
}

fn lapio_pipe() -> Result<Cost> {
    lapio_recv(piped(lapio::pipe::Reader::from_std)?, lapio::pipe::Reader::recv)
}

fn tokio_pipe() -> Result<Cost> {
    tokio_recv(piped(tokio::net::unix::pipe::Receiver::from_owned_fd)?)
}

fn send<S, T>(
    (mut streams, mut peers): Ends<S, impl Peer>,
    side: impl FnOnce(S) -> Result<T>,
) -> Result<Cost> {
    beside(CHUNKS, [|| drain(&mut peers[0], TOTAL, |_| ())], || side(streams.remove(0)))
}

fn recv<S, T>(
    (mut streams, mut peers): Ends<S, impl Peer>,
    side: impl FnOnce(S) -> Result<T>,
) -> Result<Cost> {
    beside(CHUNKS, [|| pour(&mut peers[0], &vec![7; CHUNK], TOTAL)], || side(streams.remove(0)))
}

fn lines<S, T>((mut streams, mut peers): Ends<S>, side: fn(S) -> Result<T>) -> Result<Cost> {
    let chunk = ("x".repeat(99) + "\n").repeat(640);
    beside(LINES, [|| pour(&mut peers[0], chunk.as_bytes(), LINES * 100)], || {
        side(streams.remove(0))
    })
}

fn lapio_send(ends: Ends<TcpStream, impl Peer>) -> Result<Cost> {
    let task = async |stream: TcpStream, chunk: Buf| {
        for _ in 0..CHUNKS {
            stream.send(chunk.clone()).await?;
        }
        Ok(stream)
    };
    send(ends, |stream| on_lapio([task(stream, Buf::copy_from_slice(&vec![7; CHUNK]))]))
}

fn tokio_send<S: AsyncWrite + Send + Unpin + 'static>(ends: Ends<S, impl Peer>) -> Result<Cost> {
    let task = async |mut stream: S, chunk: Vec<u8>| {
        for _ in 0..CHUNKS {
            stream.write_all(&chunk).await?;
        }
        stream.flush().await.and(Ok(stream))
    };
    send(ends, |stream| on_tokio([task(stream, vec![7; CHUNK])]))
}

fn lapio_recv<S: 'static>(ends: Ends<S, impl Peer>, next: fn(&S) -> Op<Buf>) -> Result<Cost> {
    let task = move |stream: S, mut left| async move {
        while left > 0 {
            take(&mut left, next(&stream).await?.len());
        }
        Ok(stream)
    };
    recv(ends, |stream| on_lapio([task(stream, TOTAL)]))
}

fn tokio_recv<S: AsyncRead + Send + Unpin + 'static>(ends: Ends<S, impl Peer>) -> Result<Cost> {
    let task = async |mut stream: S, mut buffer: Vec<u8>, mut left| {
        while left > 0 {
            take(&mut left, stream.read(&mut buffer).await?);
        }
        Ok(stream)
    };
    recv(ends, |stream| on_tokio([task(stream, vec![0; CHUNK], TOTAL)]))
}

fn lapio_lines(stream: TcpStream) -> Result<impl Sized> {
    on_lapio([async move {
        for _ in 0..LINES {
            assert_eq!(stream.recv_until("\n", 4096).await?.len(), 100);
        }
        Ok(stream)
    }])
}

fn lapio_reader(stream: TcpStream) -> Result<impl Sized> {
    let mut reader = FrameReader::new(stream, 4096);
    on_lapio([async move {
        for _ in 0..LINES {
            assert_eq!(reader.line().await?.map(<[u8]>::len), Some(99));
        }
        Ok(reader)
    }])
}

fn tokio_lines(stream: tokio::net::TcpStream) -> Result<impl Sized> {
    let (mut stream, mut line) = (BufReader::with_capacity(CHUNK, stream), Vec::new());
    on_tokio([async move {
        for _ in 0..LINES {
            line.clear();
            assert_eq!(stream.read_until(b'\n', &mut line).await?, 100);
        }
        Ok(stream)
    }])
}

/// TLS's arithmetic without its records: each 16 KiB is sealed in place, and its tag is dropped.
fn cipher() -> impl FnMut(&mut [u8]) {
    let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &[1; 32]).unwrap());
    let nonce = || Nonce::assume_unique_for_key([0; 12]);
    move |data| {
        data.chunks_mut(16 << 10)
            .for_each(|it| _ = key.seal_in_place_separate_tag(nonce(), Aad::empty(), it))
    }
}

fn floor_send(mut seal: impl FnMut(&mut [u8])) -> Result<Cost> {
    let mut chunk = vec![7; CHUNK];
    send(blocking_tcp(1)?, |mut stream| {
        (0..CHUNKS).try_for_each(|_| {
            seal(&mut chunk);
            stream.write_all(&chunk)
        })
    })
}
