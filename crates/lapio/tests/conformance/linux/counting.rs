//! Keeps the hot paths cheap by counting what they do, which unlike timing does not depend on the machine.

use std::io::{self, Read, Write};
use std::thread;

use lapio::runtime::{Backend, backend};
use lapio::time::timeout;

use super::{process, strace};
use crate::harness::{Case, Need, allocator};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(steady_echo_allocates_nothing).real_os(),
        Case::plain(steady_echo_makes_a_fixed_number_of_system_calls).needs(Need::Strace),
        Case::plain(batch_joins_each_streams_sends_into_one_call).needs(Need::Strace),
        Case::plain(batch_to_many_streams_is_one_call).only(Backend::IoUring).needs(Need::Strace),
        Case::plain(relayed_flood_is_spliced).needs(Need::Strace),
        Case::plain(no_accept_is_made_on_an_empty_backlog).needs(Need::Strace),
        Case::task(large_read_is_not_copied_by_the_loop).real_os(),
    ]
}

const TRIPS: usize = 200;

/// Echoes for a client on another thread, and calls `mark` before and after `TRIPS` warm round trips.
async fn echo(mut mark: impl FnMut() + 'static) -> io::Result<()> {
    // Enough to go through every receive buffer once.
    const WARM_UP: usize = 600;
    let (stream, mut peer) = std_pair().await?;
    let client = thread::spawn(move || {
        let mut message = [7; 1024];
        (0..=WARM_UP + TRIPS)
            .try_for_each(|_| peer.write_all(&message).and_then(|()| peer.read_exact(&mut message)))
    });
    let server = lapio::spawn(async move {
        for trip in 0..=WARM_UP + TRIPS {
            if trip == WARM_UP || trip == WARM_UP + TRIPS {
                mark();
            }
            stream.send(timeout(NEVER, stream.recv()).await??).await?;
        }
        io::Result::Ok(())
    });
    server.await.unwrap()?;
    client.join().unwrap()
}

async fn steady_echo_allocates_nothing() -> io::Result<()> {
    let mut at_start = None;
    echo(move || {
        assert_eq!(*at_start.get_or_insert(allocator::allocations()), allocator::allocations())
    })
    .await
}

fn steady_echo_makes_a_fixed_number_of_system_calls() -> io::Result<()> {
    let trace = strace::trace(&[], || lapio::run(echo(strace::mark)))?;
    // Without a vDSO, reading the clock is a system call.
    let calls = trace.between_marks().iter().filter(|call| !call.starts_with("clock_gettime"));
    let calls: Vec<_> = calls.collect();
    let mut trips: Vec<_> = calls.split_inclusive(|call| call.starts_with("send")).collect();
    assert_eq!(trips.len(), TRIPS);
    // A wait and a send; where the wait only tells of readiness, a receive too.
    let most = if backend() == Backend::IoUring { 2 } else { 3 };
    // Before Linux 6.15, a long wait on a ring takes several calls. A loaded machine has some.
    trips.sort_by_key(|calls| calls.len());
    let typical = trips[TRIPS * 3 / 4];
    assert!(typical.len() <= most, "{typical:#?}");
    Ok(())
}

fn batch_joins_each_streams_sends_into_one_call() -> io::Result<()> {
    let trace = strace::trace(&[], || {
        let streams = [lapio::run(std_pair())?, lapio::run(std_pair())?];
        strace::mark();
        lapio::batch(|| {
            (0..10).for_each(|_| streams.iter().for_each(|(stream, _)| drop(stream.send("piece"))))
        });
        strace::mark();
        streams.iter().try_for_each(|(_, peer)| { peer }.read_exact(&mut [0; 50]))
    })?;
    assert!(matches!(trace.between_marks().len(), 1..=2), "{:#?}", trace.between_marks());
    Ok(())
}

fn batch_to_many_streams_is_one_call() -> io::Result<()> {
    let trace = strace::trace(&[], || {
        let streams = (0..20).map(|_| lapio::run(std_pair())).collect::<io::Result<Vec<_>>>()?;
        let publish = || lapio::batch(|| streams.iter().for_each(|it| drop(it.0.send("piece"))));
        publish();
        strace::mark();
        publish();
        strace::mark();
        streams.iter().try_for_each(|(_, peer)| { peer }.read_exact(&mut [0; 10]))
    })?;
    assert_eq!(trace.between_marks().len(), 1, "{:#?}", trace.between_marks());
    Ok(())
}

fn relayed_flood_is_spliced() -> io::Result<()> {
    let trace = strace::trace(&[], || {
        lapio::run(async {
            let ((client, front), (back, server)) = (pair().await?, pair().await?);
            lapio::spawn(async move { lapio::net::relay(&front, &back, NEVER).await });
            drop(client.send(vec![0; LARGE]));
            server.recv_exact(LARGE).await.map(drop)
        })
    })?;
    assert!(trace.has_call("splice"));
    Ok(())
}

/// Whoever copies into a fresh buffer takes a fault for each of its pages.
async fn large_read_is_not_copied_by_the_loop() -> io::Result<()> {
    const LEN: usize = 40 << 20;
    // SAFETY: this only turns off huge pages, which would hide the faults.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1_u64, 0_u64, 0_u64, 0_u64) }, 0);
    let folder = Folder::new();
    std::fs::write(folder.path("data"), vec![0; LEN])?;
    let file = lapio::fs::File::open(folder.path("data")).await?;

    let before = process::thread_usage().ru_minflt;
    let read = file.read_at(0, LEN);
    let faults = (process::thread_usage().ru_minflt - before) as usize;
    assert!(faults < LEN / 4096 / 16, "the call itself filled {faults} pages");
    assert_eq!(read.await?.len(), LEN);
    Ok(())
}

fn no_accept_is_made_on_an_empty_backlog() -> io::Result<()> {
    let trace = strace::trace(&[], || {
        let listener = lapio::net::TcpListener::bind(LOOPBACK)?;
        let accept = listener.accept();
        let _client = std::net::TcpStream::connect(listener.local_addr()?)?;
        drop((accept.wait()?, listener.accept()));
        Ok(())
    })?;
    assert_eq!(trace.all().iter().filter(|call| call.starts_with("accept")).count(), 1);
    Ok(())
}
