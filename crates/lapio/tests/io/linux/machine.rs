//! Limits and failures that Linux can be made to show.

use crate::harness::{Case, allocator};
use crate::support::*;
use lapio::fs::OpenOptions;
use lapio::net::{BindOptions, TcpStream};
use lapio::os::Descriptor;
use lapio::signal::{Signal, Signals};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(append_that_the_disk_refuses_fails_those_behind_it),
        Case::task(allocate_that_the_disk_refuses_does_not_stick),
        Case::task(appends_to_a_full_pipe_wait_for_room),
        Case::task(ipv6_sockets_carry_data_and_take_their_own_options),
        Case::task(backlog_limits_the_waiting_connections),
        Case::task(unsent_limit_keeps_what_cannot_be_sent_out_of_the_kernel),
        Case::task(released_buffers_are_not_kept_for_reuse),
        #[cfg(all(target_env = "gnu", not(lapio_asan)))]
        Case::task(released_heap_gives_back_the_pages_below_a_live_block),
        Case::task(dropped_signal_queues_do_not_pile_up),
    ]
}

async fn append_that_the_disk_refuses_fails_those_behind_it() -> io::Result<()> {
    let full = OpenOptions::new().append(true).open("/dev/full").await?;
    for append in [full.append("one"), full.append(""), full.append("three")] {
        assert_eq!(error_kind(append.await), ErrorKind::StorageFull);
    }
    assert_eq!(error_kind(full.append("").await), ErrorKind::StorageFull);
    assert_eq!(error_kind(full.close().await), ErrorKind::StorageFull);
    Ok(())
}

async fn allocate_that_the_disk_refuses_does_not_stick() -> io::Result<()> {
    let device = OpenOptions::new().write(true).open("/dev/null").await?;
    assert!(device.allocate(0, 1).await.is_err());
    device.close().await
}

/// As when a log's path is `/dev/stdout`.
async fn appends_to_a_full_pipe_wait_for_room() -> io::Result<()> {
    let (reader, writer) = io::pipe()?;
    let path = format!("/proc/self/fd/{}", writer.as_raw_fd());
    let mut append = OpenOptions::new().append(true).open(path).await?.append(pattern(1, LARGE));
    assert!(stays_pending(&mut append).await);
    let received = lapio::pipe::Reader::from_std(reader)?.recv_exact(LARGE).await?;
    assert_bytes(&received, &pattern(1, LARGE));
    append.await
}

async fn ipv6_sockets_carry_data_and_take_their_own_options() -> io::Result<()> {
    // Unlike `::1`, this exists in a container that has no IPv6 network.
    const MAPPED: &str = "[::ffff:127.0.0.1]:0";
    let mut options = BindOptions::new();
    assert!(options.only_v6(true).listen(MAPPED).is_err());
    let (near, far) = pair_on(&options.only_v6(false).listen(MAPPED)?).await?;
    near.set_ttl(7)?;
    assert_eq!(near.ttl()?, 7);
    assert!(far.peer_addr()?.is_ipv6());

    let socket = options.udp(MAPPED)?;
    socket.set_multicast_ttl(9)?;
    socket.set_multicast_loop(false)?;
    assert_eq!((socket.multicast_ttl()?, socket.multicast_loop()?), (9, false));
    socket.send_to("echo", socket.local_addr()?).await?;
    assert_eq!(socket.recv_from().await?, ("echo".into(), socket.local_addr()?));
    Ok(())
}

async fn backlog_limits_the_waiting_connections() -> io::Result<()> {
    let listener = BindOptions::new().backlog(1).listen(LOOPBACK)?;
    let connect = || TcpStream::connect(listener.local_addr().unwrap());
    // Linux allows one more than it is asked for.
    let _waiting = (connect().await?, connect().await?);
    lapio::time::sleep(MOMENT).await;
    assert!(stays_pending(&mut connect()).await);
    Ok(())
}

async fn unsent_limit_keeps_what_cannot_be_sent_out_of_the_kernel() -> io::Result<()> {
    const LIMIT: usize = 16 << 10;
    /// The kernel fills its last packet whatever the limit.
    const PACKET: usize = 64 << 10;
    for is_limited in [false, true] {
        let (near, far) = narrow_pair().await?;
        near.set_send_buffer_size(LARGE / 4)?;
        if is_limited {
            near.set_unsent_limit(LIMIT)?;
        }
        let mut send = near.send(pattern(1, LARGE));
        assert!(stays_pending(&mut send).await);
        let mut unsent: libc::c_int = 0;
        let asked = near.with_fd(|fd| {
            // SAFETY: this request writes one `int`.
            unsafe { libc::ioctl(fd.as_raw_fd(), libc::SIOCOUTQNSD as _, &raw mut unsent) }
        });
        assert_eq!(asked?, 0);
        assert_eq!(unsent as usize <= LIMIT + PACKET, is_limited, "{unsent} bytes");
        assert_bytes(&far.recv_exact(LARGE).await?, &pattern(1, LARGE));
        send.await?;
    }
    Ok(())
}

async fn released_buffers_are_not_kept_for_reuse() -> io::Result<()> {
    let allocates = || {
        let before = allocator::allocations();
        drop(lapio::BufMut::with_capacity(1 << 20));
        allocator::allocations() > before
    };
    assert_eq!([allocates(), allocates()], [true, false]);
    lapio::runtime::release_memory().await;
    assert_eq!([allocates(), allocates()], [true, false]);
    Ok(())
}

/// It goes straight to the C library, since the harness's allocator keeps what is freed.
#[cfg(all(target_env = "gnu", not(lapio_asan)))]
async fn released_heap_gives_back_the_pages_below_a_live_block() -> io::Result<()> {
    use std::alloc::{GlobalAlloc, Layout, System};
    let (layout, page) = (Layout::new::<[u8; 16 << 10]>(), 4096);
    // SAFETY: the size is not zero, and each block is written only within it.
    let take =
        |_| unsafe { Some(System.alloc(layout)).inspect(|at| at.write_bytes(1, layout.size())) };
    let mut blocks: Vec<_> = (0..256).filter_map(take).collect();
    blocks.sort();
    let _live = blocks.pop();
    // SAFETY: each came from `System` with this layout, and only its address is used again.
    blocks.iter().for_each(|&block| unsafe { System.dealloc(block, layout) });
    let is_resident = |block: &&*mut u8| {
        let (within, mut state) = (block.map_addr(|at| at.next_multiple_of(page)), 0);
        // SAFETY: for one page it writes one byte, and it does not touch the page.
        unsafe { libc::mincore(within.cast(), 1, &mut state) == 0 && state & 1 == 1 }
    };
    assert!(blocks.iter().filter(is_resident).count() > 200);
    lapio::runtime::release_memory().await;
    assert!(blocks.iter().filter(is_resident).count() < 50);
    Ok(())
}

async fn dropped_signal_queues_do_not_pile_up() -> io::Result<()> {
    let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    drop(Signals::new(&[Signal::User1])?);
    let before = descriptors();
    for _ in 0..100 {
        drop(Signals::new(&[Signal::User1])?.recv());
    }
    assert_eq!(descriptors(), before);
    Ok(())
}
