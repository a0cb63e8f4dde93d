//! A proxy's copy between two TCP connections, in both directions at once.

use super::*;
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, pipe, splice};

const CHUNK: usize = 64 << 10;
const EACH_WAY: usize = 32 << 20;

pub fn works() -> Vec<Work> {
    // `copy_bidirectional` has buffers of 8 KiB unless it is told otherwise.
    vec![
        work("relay", "64KiB", lapio, || tokio(CHUNK)),
        work("relay-call", "64KiB", lapio_call, || tokio(CHUNK))
            .and("floor", floor)
            .and("tokio-8k", || tokio(8 << 10)),
    ]
}

fn turn<T>(ends: &[Remote<std::net::TcpStream>], side: impl FnOnce() -> Result<T>) -> Result<Cost> {
    let peer = |end: &std::net::TcpStream, sends| match sends {
        true => pour(Remote(end), &vec![7; CHUNK], EACH_WAY)
            .and(end.shutdown(std::net::Shutdown::Write)),
        false => drain(Remote(end), EACH_WAY, |_| ()),
    };
    let peers = ends.iter().flat_map(|end| [true, false].map(|sends| move || peer(&end.0, sends)));
    beside(2 * EACH_WAY / CHUNK, peers, side)
}

fn lapio() -> Result<Cost> {
    let (streams, peers) = lapio_tcp(2)?;
    let relay = async |from: TcpStream, to: TcpStream| {
        while let Some(data) = Some(from.recv().await?).filter(|data| !data.is_empty()) {
            to.send(data).await?;
        }
        to.shutdown_write().await
    };
    turn(&peers, || {
        on_lapio([0, 1].map(|way| relay(streams[way].clone(), streams[1 - way].clone())))
    })
}

fn lapio_call() -> Result<Cost> {
    let (streams, peers) = lapio_tcp(2)?;
    let idle = std::time::Duration::from_secs(60);
    let relay = async move { lapio::net::relay(&streams[0], &streams[1], idle).await };
    turn(&peers, || on_lapio([relay]))
}

fn tokio(size: usize) -> Result<Cost> {
    let (mut streams, peers) = tokio_tcp(2)?;
    let (mut one, mut other) = (streams.remove(0), streams.remove(0));
    let relay = async move {
        tokio::io::copy_bidirectional_with_sizes(&mut one, &mut other, size, size).await
    };
    turn(&peers, || on_tokio([relay]))
}

/// `splice` through a pipe, with a thread for each direction on the one core.
fn floor() -> Result<Cost> {
    let (streams, peers) = blocking_tcp(2)?;
    let relay = |way: usize| -> Result<()> {
        let ((out, into), flags) = (pipe()?, SpliceFlags::empty());
        let size = fcntl_setpipe_size(&into, 256 << 10)?;
        while let mut left @ 1.. = splice(&streams[way], None, &into, None, size, flags)? {
            while left > 0 {
                left -= splice(&out, None, &streams[1 - way], None, left, flags)?;
            }
        }
        Ok(())
    };
    turn(&peers, || {
        thread::scope(|scope| {
            let back = scope.spawn(|| relay(1));
            relay(0).and(back.join().unwrap())
        })
    })
}
