//! An echo of bursts of 64 datagrams of 1,000 bytes; and a sender of 1,200 bytes, whose peer asks
//! for 50 at a time.
//!
//! The floor is `recvmmsg` and `sendmmsg`. `gso` sends with `UDP_SEGMENT`, and the kernel cuts the
//! datagrams apart on the sender's time. With `gso+gro` both ends also have `UDP_GRO`, and take a
//! burst whole.

use super::*;
use std::net::UdpSocket;

/// The datagrams in a burst, and the bytes in each.
pub const ECHO: (usize, usize) = (64, 1000);
const SEND: (usize, usize) = (50, 1200);
pub const BURSTS: usize = 100;

pub fn works() -> Vec<Work> {
    let echo = work("udp-echo", "datagram", || lapio(ECHO), || tokio(ECHO))
        .and("floor", || floor(ECHO, false, false));
    let send = work("udp-send", "datagram", || lapio(SEND), || tokio(SEND))
        .and("floor", || floor(SEND, false, false));
    vec![
        echo.and("gso", || floor(ECHO, true, false)).and("gso+gro", || floor(ECHO, true, true)),
        send.and("gso", || floor(SEND, true, false)).and("gso+gro", || floor(SEND, true, true)),
    ]
}

fn set(socket: &UdpSocket, option: i32, value: usize) {
    let value = value as i32;
    // SAFETY: the value has four bytes.
    assert_eq!(
        unsafe {
            libc::setsockopt(
                socket.as_raw_fd(),
                libc::SOL_UDP,
                option,
                (&raw const value).cast(),
                4,
            )
        },
        0
    );
}

pub fn turn<T>(
    burst: (usize, usize),
    gro: bool,
    side: impl FnOnce(UdpSocket) -> Result<T>,
) -> Result<Cost> {
    let (ours, theirs) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
    theirs.connect(ours.local_addr()?).and(theirs.set_nonblocking(true))?;
    if burst == SEND {
        ours.connect(theirs.local_addr()?)?;
    }
    set(&theirs, libc::UDP_SEGMENT, burst.1);
    [&ours, &theirs].into_iter().for_each(|socket| set(socket, libc::UDP_GRO, gro.into()));
    let mut buffer = vec![7; burst.0 * burst.1];
    let ask = |_| {
        let mut left =
            theirs.send(if burst == ECHO { &buffer } else { b"!" }).map(|_| buffer.len())?;
        while left > 0 {
            take(&mut left, patiently(|| theirs.recv(&mut buffer))?);
        }
        Ok(())
    };
    beside(BURSTS * burst.0, [|| (0..BURSTS).try_for_each(ask)], || side(ours))
}

fn lapio(burst: (usize, usize)) -> Result<Cost> {
    let serve = |socket: lapio::net::UdpSocket, payload: Buf| async move {
        for _ in 0..if burst == ECHO { BURSTS * ECHO.0 } else { BURSTS } {
            let (data, from) = socket.recv_from().await?;
            match burst {
                ECHO => socket.send_to(data, from).await?,
                _ => {
                    lapio::batch(|| {
                        (0..SEND.0).map(|_| socket.send(payload.clone())).reduce(later).unwrap()
                    })
                    .await?
                }
            }
        }
        Ok(socket)
    };
    let payload = Buf::copy_from_slice(&[7; SEND.1]);
    turn(burst, false, |socket| {
        on_lapio([serve(lapio::net::UdpSocket::from_std(socket)?, payload)])
    })
}

pub fn tokio(burst: (usize, usize)) -> Result<Cost> {
    let serve = |socket: UdpSocket, mut buffer: Vec<u8>| async move {
        let socket =
            socket.set_nonblocking(true).and_then(|()| tokio::net::UdpSocket::from_std(socket))?;
        for _ in 0..if burst == ECHO { BURSTS * ECHO.0 } else { BURSTS } {
            let (len, from) = socket.recv_from(&mut buffer).await?;
            for _ in 0..if burst == ECHO { 1 } else { SEND.0 } {
                if burst == ECHO {
                    socket.send_to(&buffer[..len], from).await
                } else {
                    socket.send(&[7; SEND.1]).await
                }?;
            }
        }
        Ok(socket)
    };
    turn(burst, false, |socket| on_tokio([serve(socket, vec![0; 64 << 10])]))
}

/// Sends or receives `data` as datagrams of `size` in one call, and says how many.
fn many(socket: &UdpSocket, data: &mut [u8], size: usize, name: &mut [u8], sends: bool) -> usize {
    let (fd, count) = (socket.as_raw_fd(), (data.len() / size) as u32);
    // SAFETY: they are plain numbers and pointers.
    let (mut pieces, mut headers): ([libc::iovec; 64], [libc::mmsghdr; 64]) =
        unsafe { std::mem::zeroed() };
    for ((datagram, piece), header) in data.chunks_mut(size).zip(&mut pieces).zip(&mut headers) {
        (piece.iov_base, piece.iov_len) = (datagram.as_mut_ptr().cast(), size);
        (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (piece, 1);
        (header.msg_hdr.msg_name, header.msg_hdr.msg_namelen) =
            (name.as_mut_ptr().cast(), name.len() as u32);
    }
    // SAFETY: all that the headers point to is borrowed.
    let count = match (sends, headers[..count as usize].as_mut_ptr()) {
        (true, headers) => unsafe { libc::sendmmsg(fd, headers, count, 0) },
        (false, headers) => unsafe {
            libc::recvmmsg(fd, headers, count, libc::MSG_WAITFORONE, std::ptr::null_mut())
        },
    };
    count.try_into().expect("the call fails")
}

fn floor(burst @ (count, size): (usize, usize), gso: bool, gro: bool) -> Result<Cost> {
    let (mut data, mut left) = (vec![7; count * size], BURSTS * count);
    let name = &mut [0; size_of::<libc::sockaddr_in>()][..if burst == ECHO { 16 } else { 0 }];
    turn(burst, gro, |socket| {
        set(&socket, libc::UDP_SEGMENT, if gso { size } else { 0 });
        while left > 0 {
            let due = match gro || burst == SEND {
                true => count * many(&socket, &mut data, count * size, name, false),
                false => many(&socket, &mut data, size, name, false),
            };
            many(
                &socket,
                &mut data[..take(&mut left, due) * size],
                if gso { due * size } else { size },
                name,
                true,
            );
        }
        Ok(socket)
    })
}
