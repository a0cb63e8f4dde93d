//! Sends to many sockets in one system call.
//!
//! They go through a small ring of their own, and are told not to wait, so all have ended when the
//! call returns. That is what lets them borrow their bytes, and keeps other completions out of it.

use crate::os::socket::SEND_FLAGS;
use crate::proactor::Offer;
use io_uring::squeue::Entry;
use io_uring::{IoUring, opcode, types::Fd};
use std::io;
use std::os::fd::AsRawFd;

/// The most sends in one call.
const ENTRIES: usize = 64;
const WAIT: u32 = io_uring::EnterFlags::GETEVENTS.bits();

#[derive(Default)]
pub(super) struct Burst {
    /// Made when it is first needed. If that fails, or a call does, it stays `Some(None)`.
    ring: Option<Option<IoUring>>,
    /// For the vectored sends of the call under way.
    headers: Vec<libc::msghdr>,
}

impl Burst {
    /// Makes the first offers, and appends their results. It is all of them unless the kernel
    /// refuses the ring.
    pub fn send(&mut self, offers: &[Offer<'_>], results: &mut Vec<io::Result<usize>>) {
        for offers in offers.chunks(ENTRIES) {
            let ring = self.ring.get_or_insert_with(|| IoUring::new(ENTRIES as u32).ok());
            let Some(open) = ring else { return };
            self.headers.clear();
            self.headers.reserve(ENTRIES);
            let mut queue = open.submission();
            for (index, offer) in (0..).zip(offers) {
                let entry = entry(offer, &mut self.headers).user_data(index);
                // SAFETY: the offers and their headers stay put until each entry has completed, or
                // else the ring is dropped without the kernel having seen the entry.
                unsafe { queue.push(&entry) }.expect("the queue was empty");
            }
            drop(queue);
            let made = open.submit().unwrap_or(0);
            while open.completion().len() < made {
                // A send that may not wait ends within the call above, so this is a safeguard.
                // SAFETY: it submits nothing, and passes no argument.
                let _ = unsafe { open.submitter().enter::<()>(0, made as u32, WAIT, None) };
            }
            let first = results.len();
            results.resize_with(first + made, || Ok(0));
            for completion in open.completion() {
                let (index, code) = (completion.user_data() as usize, completion.result());
                results[first + index] =
                    usize::try_from(code).map_err(|_| io::Error::from_raw_os_error(-code));
            }
            if made < offers.len() {
                *ring = None;
            }
        }
    }
}

/// `headers` has room for one more, so those that it holds do not move.
fn entry(offer: &Offer<'_>, headers: &mut Vec<libc::msghdr>) -> Entry {
    let socket = Fd(offer.socket.descriptor().as_raw_fd());
    let flags = SEND_FLAGS | libc::MSG_DONTWAIT | if offer.more { libc::MSG_MORE } else { 0 };
    if let [piece] = &offer.pieces[..] {
        return opcode::Send::new(socket, piece.as_ptr(), piece.len() as u32).flags(flags).build();
    }
    // SAFETY: all zeroes is a header with no address, pieces or control data.
    let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
    // An `IoSlice` is laid out as an `iovec`, and the kernel only reads it.
    header.msg_iov = offer.pieces.as_ptr().cast_mut().cast();
    header.msg_iovlen = offer.pieces.len() as _;
    headers.push(header);
    let header = headers.as_ptr().wrapping_add(headers.len() - 1);
    opcode::SendMsg::new(socket, header).flags(flags as u32).build()
}
