//! Many datagrams at once, runs of them, and their envelopes.

use crate::harness::Case;
use crate::support::*;
use lapio::net::{Datagram, UdpSocket};
use lapio::time::timeout;
use std::io;
use std::time::Duration;

pub fn cases() -> Vec<Case> {
    vec![
        Case::plain(many_start_at_the_call),
        Case::task(batch_keeps_bounds_order_and_destinations_whatever_the_sizes),
        Case::task(run_arrives_as_its_datagrams_coalesced_or_not),
        Case::task(dropped_receive_of_many_loses_none),
        Case::task(failure_among_many_is_reported_and_stops_no_other),
        Case::task(more_than_one_turn_sends_all_go_out),
        #[cfg(target_os = "linux")]
        Case::task(envelopes::wildcard_answers_from_the_address_that_was_asked),
        #[cfg(target_os = "linux")]
        Case::task(envelopes::ecn_marks_arrive),
        #[cfg(unix)]
        Case::task(unix_datagrams_of_one_size_are_never_joined),
    ]
}

fn roomy() -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(LOOPBACK)?;
    socket.set_recv_buffer_size(1 << 20)?;
    Ok(socket)
}

/// The next `count` datagrams, however they are grouped.
async fn gather(socket: &UdpSocket, count: usize) -> io::Result<Vec<Vec<u8>>> {
    let mut all = Vec::new();
    while all.len() < count {
        let some = socket.recv_many().await?;
        assert!(!some.is_empty());
        all.extend(some.iter().flat_map(Datagram::segments).map(Vec::from));
    }
    Ok(all)
}

fn many_start_at_the_call() -> io::Result<()> {
    let (socket, peer) = (UdpSocket::bind(LOOPBACK)?, std::net::UdpSocket::bind(LOOPBACK)?);
    let to = peer.local_addr()?;
    let send = socket.send_many(["one", "two", "three"].map(|text| Datagram::new(text, to)));
    assert_eq!([(); 3].map(|()| peer.recv(&mut [0; 10]).unwrap()), [3, 3, 5]);
    send.wait()?;
    socket.send_many([]).wait()
}

async fn batch_keeps_bounds_order_and_destinations_whatever_the_sizes() -> io::Result<()> {
    let (near, peers) = (UdpSocket::bind(LOOPBACK)?, [roomy()?, roomy()?]);
    let addresses = [peers[0].local_addr()?, peers[1].local_addr()?];
    for seed in 0..20 {
        // Long runs of one size and peer, which the next choice ends in every way that it can.
        let mut plan = Vec::new();
        for choice in pattern(seed, 8).iter().map(|&byte| usize::from(byte)) {
            let (len, times) = ([0, 1, 7, 100, 101][choice % 5], [1, 2, 3, 20][choice / 5 % 4]);
            let first = plan.len() as u64;
            plan.extend((0..times).map(|n| (choice / 20 % 2, pattern((first + n) as _, len))));
        }
        lapio::batch(|| {
            plan.iter().for_each(|(peer, data)| drop(near.send_to(data.clone(), addresses[*peer])));
        });
        for (index, peer) in peers.iter().enumerate() {
            let sent: Vec<_> =
                plan.iter().filter(|(to, _)| *to == index).map(|(_, data)| data.to_vec()).collect();
            assert_eq!(gather(peer, sent.len()).await?, sent);
        }
    }
    Ok(())
}

async fn run_arrives_as_its_datagrams_coalesced_or_not() -> io::Result<()> {
    let near = UdpSocket::bind(LOOPBACK)?;
    for (coalesces, len, size) in
        [(false, 2500, 1000), (true, 2500, 1000), (true, 70_000, 1000), (true, 700, 10)]
    {
        let (far, data) = (roomy()?, pattern(1, len));
        far.set_coalescing(coalesces)?;
        let mut run = Datagram::new(data.clone(), far.local_addr()?);
        run.segment_size = Some(size);
        let expected: Vec<_> = data.chunks(size.into()).collect();
        near.send_many([run.clone()]).await?;
        assert_eq!(gather(&far, expected.len()).await?, expected);

        // A plain receive never gives a run, nor does `into_std`.
        lapio::batch(|| near.send_many([run.clone()])).await?;
        for piece in &expected {
            assert_eq!(far.recv().await?, *piece);
        }
        near.send_many([run]).await?;
        far.recv().await?;
        let (_, unreceived) = far.into_std().await?;
        assert!(unreceived.iter().zip(&expected[1..]).all(|((data, _), piece)| data == piece));
    }
    Ok(())
}

async fn dropped_receive_of_many_loses_none() -> io::Result<()> {
    let (near, far) = (UdpSocket::bind(LOOPBACK)?, roomy()?);
    let to = far.local_addr()?;
    for round in 0..50 {
        assert!(timeout(Duration::ZERO, far.recv_many()).await.is_err());
        let dropped = (far.recv_many(), far.recv());
        near.send_many((0..5).map(|number| Datagram::new(vec![round, number], to))).await?;
        if round % 2 == 0 {
            lapio::task::yield_now().await;
        }
        drop(dropped);
        assert_eq!(far.recv().await?, [round, 0]);
        assert_eq!(gather(&far, 4).await?, [1, 2, 3, 4].map(|number| [round, number]));
    }
    Ok(())
}

async fn failure_among_many_is_reported_and_stops_no_other() -> io::Result<()> {
    let (near, far) = (UdpSocket::bind(LOOPBACK)?, roomy()?);
    let to = far.local_addr()?;
    for too_long in 0..3 {
        let three =
            || (0..3).map(|n| Datagram::new(vec![n; if n == too_long { 70_000 } else { 1 }], to));
        assert!(near.send_many(three()).await.is_err());
        let (failed, next) = lapio::batch(|| (near.send_many(three()), near.send_to("next", to)));
        assert!(failed.await.is_err());
        next.await?;
        let others = (0..3).filter(|&n| n != too_long).map(|n| vec![n]);
        let expected: Vec<_> = others.clone().chain(others).chain([b"next".to_vec()]).collect();
        assert_eq!((gather(&far, 5).await?, near.queued_bytes()), (expected, 0));
    }
    Ok(())
}

async fn more_than_one_turn_sends_all_go_out() -> io::Result<()> {
    let (near, sink, far) = (UdpSocket::bind(LOOPBACK)?, roomy()?, roomy()?);
    let mut flood = Datagram::new(vec![7; 10_000], sink.local_addr()?);
    flood.segment_size = Some(1);
    drop(near.send_many([flood, Datagram::new("last", far.local_addr()?)]));
    assert!(near.queued_bytes() > 0, "the work at the call is bounded");
    drop(near);
    assert_eq!(far.recv().await?, b"last");
    Ok(())
}

#[cfg(unix)]
async fn unix_datagrams_of_one_size_are_never_joined() -> io::Result<()> {
    let (near, far) = lapio::net::UnixDatagram::pair()?;
    lapio::batch(|| (0..8).for_each(|number| drop(near.send(vec![number; 100]))));
    for number in 0..8 {
        assert_eq!(far.recv().await?, [number; 100]);
    }
    Ok(())
}

#[cfg(target_os = "linux")]
mod envelopes {
    use super::*;
    use lapio::net::Ecn;
    use std::net::SocketAddr;

    pub async fn wildcard_answers_from_the_address_that_was_asked() -> io::Result<()> {
        let server = UdpSocket::bind("0.0.0.0:0")?;
        let client = UdpSocket::bind(LOOPBACK)?;
        // The first is sent before the server has asked for any envelope.
        for last in [2, 3, 1] {
            let asked = SocketAddr::from(([127, 0, 0, last], server.local_addr()?.port()));
            client.send_to("question", asked).await?;
            let question = server.recv_many().await?.remove(0);
            assert_eq!(question.local, Some(asked.ip()));
            server.send_many([question.reply("answer")]).await?;
            assert_eq!(client.recv_from().await?, ("answer".into(), asked));
        }
        Ok(())
    }

    pub async fn ecn_marks_arrive() -> io::Result<()> {
        let (near, far) = (UdpSocket::bind(LOOPBACK)?, roomy()?);
        let marks = [None, Some(Ecn::Ect0), Some(Ecn::Ect0), Some(Ecn::Ect1), Some(Ecn::Ce), None];
        let mut marked = vec![Datagram::new("same size", far.local_addr()?); marks.len()];
        marked.iter_mut().zip(marks).for_each(|(datagram, ecn)| datagram.ecn = ecn);
        near.send_many(marked).await?;
        let mut seen = Vec::new();
        while seen.len() < marks.len() {
            seen.extend(far.recv_many().await?.iter().map(|datagram| datagram.ecn));
        }
        assert_eq!(seen, marks);
        Ok(())
    }
}
