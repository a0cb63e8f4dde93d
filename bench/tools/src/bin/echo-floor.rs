//! The least a program can do to echo on io_uring: no tasks, no safety, no short-write handling.
//! Multishot receive from a provided buffer ring, direct descriptors, deferred task work.
//! `EAGER=1` sends with one syscall at once instead of batching.
use io_uring::{IoUring, cqueue, opcode, squeue, types};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU16, Ordering};

const BUFFERS: usize = 4096;
const SIZE: usize = 4096;
const ACCEPT: u64 = 0;
const RECV: u64 = 1 << 62;
const SEND: u64 = 2 << 62;

fn push(ring: &mut IoUring, entry: squeue::Entry) {
    // SAFETY: every buffer that an entry names lives as long as the process.
    while unsafe { ring.submission().push(&entry) }.is_err() {
        ring.submit().unwrap();
    }
}

fn main() {
    let listener = std::net::TcpListener::bind(std::env::args().nth(1).unwrap()).unwrap();
    let fd = listener.as_raw_fd();
    // SAFETY: the descriptor is open, and the option's value is four bytes long.
    unsafe {
        libc::listen(fd, 4096);
        libc::setsockopt(fd, libc::IPPROTO_TCP, libc::TCP_NODELAY, (&1i32 as *const i32).cast(), 4);
    }
    let mut ring: IoUring =
        IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(4096).unwrap();
    ring.submitter().register_files_sparse(16384).unwrap();
    let memory = vec![0u8; BUFFERS * SIZE].leak().as_mut_ptr();
    let layout = std::alloc::Layout::from_size_align(BUFFERS * 16, 4096).unwrap();
    // SAFETY: the layout is not empty.
    let entries = unsafe { std::alloc::alloc_zeroed(layout) }.cast::<types::BufRingEntry>();
    // SAFETY: `entries` holds `BUFFERS` entries, and is never freed.
    unsafe { ring.submitter().register_buf_ring_with_flags(entries as u64, BUFFERS as u16, 0, 0) }
        .unwrap();
    let mut tail = 0u16;
    // SAFETY: both offsets are in bounds, and the kernel reads an entry only after the tail has passed it.
    let mut provide = |id: u16| unsafe {
        let entry = &mut *entries.add(tail as usize % BUFFERS);
        entry.set_addr(memory.add(id as usize * SIZE) as u64);
        entry.set_len(SIZE as u32);
        entry.set_bid(id);
        tail = tail.wrapping_add(1);
        (*types::BufRingEntry::tail(entries).cast::<AtomicU16>()).store(tail, Ordering::Release);
    };
    let offered = std::env::var("BUFFERS").map_or(BUFFERS, |n| n.parse().unwrap());
    (0..offered as u16).for_each(&mut provide);

    let eager = std::env::var("EAGER").is_ok();
    let accept = || {
        opcode::AcceptMulti::new(types::Fd(fd))
            .allocate_file_index(!eager)
            .build()
            .user_data(ACCEPT)
    };
    let recv = |slot: u32| {
        let entry = if eager {
            opcode::RecvMulti::new(types::Fd(slot as i32), 0)
        } else {
            opcode::RecvMulti::new(types::Fixed(slot), 0)
        };
        entry.build().user_data(RECV | slot as u64)
    };
    push(&mut ring, accept());
    let mut done = Vec::new();
    loop {
        ring.submit_and_wait(1).unwrap();
        done.extend(ring.completion());
        for cqe in done.drain(..) {
            let (slot, result, more) =
                (cqe.user_data() as u32, cqe.result(), cqueue::more(cqe.flags()));
            match cqe.user_data() & (3 << 62) {
                ACCEPT if result >= 0 => push(&mut ring, recv(result as u32)),
                RECV if result > 0 => {
                    let id = cqueue::buffer_select(cqe.flags()).unwrap();
                    // SAFETY: the kernel returns only ids that were provided.
                    let data = unsafe { memory.add(id as usize * SIZE) }.cast_const();
                    let len = result as usize;
                    if eager {
                        // SAFETY: `data` holds `len` bytes.
                        unsafe {
                            libc::send(
                                slot as i32,
                                data.cast(),
                                len,
                                libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT,
                            )
                        };
                        provide(id);
                    } else {
                        let send = opcode::Send::new(types::Fixed(slot), data, len as u32)
                            .flags(libc::MSG_NOSIGNAL);
                        push(&mut ring, send.build().user_data(SEND | id as u64));
                    }
                    if !more {
                        push(&mut ring, recv(slot));
                    }
                }
                RECV if result == -libc::ENOBUFS => push(&mut ring, recv(slot)),
                // SAFETY: the connection's last request has ended, and nothing else holds the descriptor.
                RECV if eager => drop(unsafe { libc::close(slot as i32) }),
                RECV => push(
                    &mut ring,
                    opcode::Close::new(types::Fixed(slot)).build().user_data(3 << 62),
                ),
                SEND => provide(slot as u16),
                _ => {}
            }
        }
    }
}
