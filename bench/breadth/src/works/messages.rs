//! Messages with a length in front. `rpc` is 64 clients with a timeout on each read, `frames` one
//! stream of them, and `short-request` a server whose clients each ask once.

use super::*;
use lapio::framing::{FrameReader, Prefix};
use std::time::Duration;

const CLIENTS: usize = 64;
const CALLS: usize = 100;
const BODY: usize = 200;
const PATIENCE: Duration = Duration::from_secs(30);
const VISITS: usize = 500;

pub fn works() -> Vec<Work> {
    vec![
        work("rpc", "call", lapio_rpc, tokio_rpc),
        work("frames-100", "frame", || lapio_frames(100), || tokio_frames(100)),
        work("frames-20k", "frame", || lapio_frames(20_000), || tokio_frames(20_000)),
        work("frames-1m", "frame", || lapio_frames(1_000_000), || tokio_frames(1_000_000)),
        work("frames-8m", "frame", || lapio_frames(8_000_000), || tokio_frames(8_000_000)),
        work("short-request", "conn", lapio_visited, tokio_visited),
    ]
}

fn frame(len: usize) -> Vec<u8> {
    [&(len as u32).to_be_bytes()[..], &vec![7; len]].concat()
}

fn answering<T>(mut peers: Vec<impl Peer>, side: impl FnOnce() -> Result<T>) -> Result<Cost> {
    let message = frame(BODY);
    let answer =
        |peer: &mut _| expect(peer, &message).and_then(|()| Write::write_all(peer, &message));
    let serve = || (0..CALLS).try_for_each(|_| peers.iter_mut().try_for_each(answer));
    beside(CLIENTS * CALLS, [serve], side)
}

fn lapio_rpc() -> Result<Cost> {
    use lapio::time::timeout;
    let (streams, peers) = lapio_tcp(CLIENTS)?;
    let client = async |stream: TcpStream| {
        let request = Buf::copy_from_slice(&frame(BODY));
        for _ in 0..CALLS {
            stream.send(request.clone()).await?;
            let head = timeout(PATIENCE, stream.recv_exact(4)).await??;
            let len = u32::from_be_bytes(head[..].try_into().unwrap()) as usize;
            assert_eq!(timeout(PATIENCE, stream.recv_exact(len)).await??.len(), BODY);
        }
        Ok(stream)
    };
    answering(peers, || on_lapio(streams.into_iter().map(client)))
}

fn tokio_rpc() -> Result<Cost> {
    use tokio::time::timeout;
    let (streams, peers) = tokio_tcp(CLIENTS)?;
    let client = async |stream| {
        let (mut stream, request, mut body) = (BufReader::new(stream), frame(BODY), [0; BODY]);
        for _ in 0..CALLS {
            stream.write_all(&request).await?;
            let len = timeout(PATIENCE, stream.read_u32()).await?? as usize;
            assert_eq!(timeout(PATIENCE, stream.read_exact(&mut body[..len])).await??, BODY);
        }
        Ok(stream)
    };
    answering(peers, || on_tokio(streams.into_iter().map(client)))
}

/// `side` gets the stream, and the number of frames that will come.
fn framed<S, T>(
    ends: Ends<S>,
    len: usize,
    side: impl FnOnce(S, usize) -> Result<T>,
) -> Result<Cost> {
    let ((mut streams, mut peers), at_once) = (ends, (64usize << 10).div_ceil(len));
    let (chunk, chunks) = (frame(len).repeat(at_once), (48 << 20) / (at_once * len));
    let peer = || pour(&mut peers[0], &chunk, chunks * chunk.len());
    beside(chunks * at_once, [peer], || side(streams.remove(0), chunks * at_once))
}

fn lapio_frames(len: usize) -> Result<Cost> {
    framed(lapio_tcp(1)?, len, |stream, count| {
        let mut reader = FrameReader::new(stream, 16 << 20);
        on_lapio([async move {
            for _ in 0..count {
                assert_eq!(reader.frame(Prefix::U32Be).await?.map(<[u8]>::len), Some(len));
            }
            Ok(reader)
        }])
    })
}

/// With one buffer for all frames, which is the cheapest way.
fn tokio_frames(len: usize) -> Result<Cost> {
    let mut body = vec![1; len];
    framed(tokio_tcp(1)?, len, |stream, count| {
        let mut stream = BufReader::with_capacity(64 << 10, stream);
        on_tokio([async move {
            for _ in 0..count {
                let told = stream.read_u32().await? as usize;
                assert_eq!(stream.read_exact(&mut body[..told]).await?, len);
            }
            Ok((stream, body))
        }])
    })
}

/// Eight clients at a time connect, ask, and read to the end.
fn visited<T>(side: impl FnOnce(std::net::TcpListener) -> Result<T>) -> Result<Cost> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let (address, message) = (listener.local_addr()?, frame(BODY));
    listener.set_nonblocking(true)?;
    let ask = |_| {
        let mut stream = std::net::TcpStream::connect(address)?;
        rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?;
        stream.write_all(&message).and(stream.set_nonblocking(true)).and(Ok(Remote(stream)))
    };
    let hear = |mut client: Remote<_>| {
        expect(&mut client, &message)?;
        client.read(&mut [0]).map(|count| assert_eq!(count, 0))
    };
    let wave = |first: usize| {
        let clients = (first..VISITS.min(first + 8)).map(ask).collect::<Result<Vec<_>>>()?;
        clients.into_iter().try_for_each(hear)
    };
    beside(VISITS, [|| (0..VISITS).step_by(8).try_for_each(wave)], || side(listener))
}

fn lapio_visited() -> Result<Cost> {
    let answer = async |stream: TcpStream| stream.send(stream.recv_exact(4 + BODY).await?).await;
    let serve = async move |listener: lapio::net::TcpListener| {
        let mut tasks = Vec::new();
        for _ in 0..VISITS {
            tasks.push(lapio::spawn(answer(listener.accept().await?.0)));
        }
        join(tasks).await
    };
    visited(|listener| lapio::run(serve(lapio::net::TcpListener::from_std(listener)?)))
}

fn tokio_visited() -> Result<Cost> {
    let answer = async |mut stream: tokio::net::TcpStream| {
        let mut message = [0; 4 + BODY];
        stream.read_exact(&mut message).await?;
        stream.write_all(&message).await
    };
    let serve = async move |listener: tokio::net::TcpListener| {
        let mut tasks = Vec::new();
        for _ in 0..VISITS {
            tasks.push(tokio::spawn(answer(listener.accept().await?.0)));
        }
        join(tasks).await
    };
    visited(|listener| TOKIO.block_on(serve(tokio::net::TcpListener::from_std(listener)?)))
}
