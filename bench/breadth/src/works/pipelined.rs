//! A Redis-like server of 16 clients. 32 requests arrive in one read, and each has its own send.
//! `pipelined-coalesce` is the same loop after `set_coalescing`, and `pipelined-batch` puts its sends
//! in `lapio::batch`.

use super::*;
use memchr::memchr_iter;

const REQUEST: &[u8] = b"GET key:000042\r\n";
const REPLY: &[u8] = b"$10\r\n0123456789\r\n";
const CLIENTS: usize = 16;
const DEPTH: usize = 32;
const ROUNDS: usize = 50;

pub fn works() -> Vec<Work> {
    vec![
        work("pipelined", "request", || lapio(Way::Plain), || tokio(4096))
            .and("tokio-unbuffered", || tokio(0)),
        work("pipelined-coalesce", "request", || lapio(Way::Coalesced), || tokio(4096)),
        work("pipelined-batch", "request", || lapio(Way::Batched), || tokio(4096)),
    ]
}

fn turn<T>(mut peers: Vec<impl Peer>, serve: impl FnOnce(usize) -> Result<T>) -> Result<Cost> {
    let peer = || ask(&mut peers, &REQUEST.repeat(DEPTH), &REPLY.repeat(DEPTH), ROUNDS);
    beside(CLIENTS * ROUNDS * DEPTH, [peer], || serve(ROUNDS * DEPTH * REQUEST.len()))
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Plain,
    Coalesced,
    Batched,
}

fn lapio(way: Way) -> Result<Cost> {
    let ((streams, peers), batches) = (lapio_tcp(CLIENTS)?, way == Way::Batched);
    streams.iter().for_each(|stream| stream.set_coalescing(way == Way::Coalesced));
    let serve = |stream: TcpStream, mut left| async move {
        while left > 0 {
            let input = stream.recv().await?;
            let mut sends = memchr_iter(b'\n', &input[..take(&mut left, input.len())])
                .map(|_| stream.send(REPLY));
            while let Some(send) =
                if batches { lapio::batch(|| sends.by_ref().reduce(later)) } else { sends.next() }
            {
                send.await?;
            }
        }
        Ok(stream)
    };
    turn(peers, |total| on_lapio(streams.into_iter().map(|stream| serve(stream, total))))
}

fn tokio(capacity: usize) -> Result<Cost> {
    let (streams, peers) = tokio_tcp(CLIENTS)?;
    let serve = |stream, mut left| async move {
        let (mut stream, mut input) = (BufWriter::with_capacity(capacity, stream), vec![0; 4096]);
        while left > 0 {
            let count = take(&mut left, stream.read(&mut input).await?);
            for _ in memchr_iter(b'\n', &input[..count]) {
                stream.write_all(REPLY).await?;
            }
            stream.flush().await?;
        }
        Ok(stream)
    };
    turn(peers, |total| on_tokio(streams.into_iter().map(|stream| serve(stream, total))))
}
