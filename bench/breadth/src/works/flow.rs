//! A bulk flow of datagrams of 1,000 bytes, as QUIC makes: the peer sends a run of 64, and waits
//! until it has them back.
//!
//! In `udp-flow` tokio has `recv_from` and `send_to`. In `udp-flow-quinn` it has quinn-udp, which
//! like lapio takes and sends a run whole, with its local address and ECN bits. `udp-echo-many` is
//! `udp-echo` with the same two calls of lapio's, where nobody coalesces, as for DNS.

use super::udp::{BURSTS, ECHO, tokio, turn};
use super::*;
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use std::io::IoSliceMut;
use tokio::io::Interest;

pub fn works() -> Vec<Work> {
    vec![
        work("udp-echo-many", "datagram", || lapio(false), || tokio(ECHO)),
        work("udp-flow", "datagram", || lapio(true), || tokio(ECHO)),
        work("udp-flow-quinn", "datagram", || lapio(true), quinn),
    ]
}

fn lapio(coalesces: bool) -> Result<Cost> {
    let serve = |socket: lapio::net::UdpSocket| async move {
        socket.set_coalescing(coalesces)?;
        let mut left = BURSTS * ECHO.0 * ECHO.1;
        while left > 0 {
            let received = socket.recv_many().await?;
            take(&mut left, received.iter().map(|run| run.data.len()).sum());
            socket.send_many(received).await?;
        }
        Ok(socket)
    };
    turn(ECHO, coalesces, |socket| on_lapio([serve(lapio::net::UdpSocket::from_std(socket)?)]))
}

fn quinn() -> Result<Cost> {
    let serve = |socket: std::net::UdpSocket, mut room: Vec<u8>| async move {
        let state = UdpSocketState::new((&socket).into())?;
        let socket = tokio::net::UdpSocket::from_std(socket)?;
        let (mut left, mut metas) = (BURSTS * ECHO.0 * ECHO.1, [RecvMeta::default(); 32]);
        while left > 0 {
            let mut slots = room.chunks_mut(64 << 10);
            let mut slots = [(); 32].map(|()| IoSliceMut::new(slots.next().unwrap()));
            let receive = || state.recv((&socket).into(), &mut slots, &mut metas);
            let count = socket.async_io(Interest::READABLE, receive).await?;
            for (meta, slot) in metas[..count].iter().zip(&slots) {
                let transmit = Transmit {
                    destination: meta.addr,
                    ecn: meta.ecn,
                    contents: &slot[..take(&mut left, meta.len)],
                    segment_size: Some(meta.stride),
                    src_ip: meta.dst_ip,
                };
                let send = || state.try_send((&socket).into(), &transmit);
                socket.async_io(Interest::WRITABLE, send).await?;
            }
        }
        Ok(socket)
    };
    let room = vec![1; 32 * (64 << 10)];
    turn(ECHO, true, |socket| on_tokio([serve(socket, room)]))
}
