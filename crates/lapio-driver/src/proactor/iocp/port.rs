//! An I/O completion port, and the `OVERLAPPED` blocks that its packets name.

use super::forwarder::Forwarder;
use crate::os::file::at_offset;
use crate::os::{check, is, owned};
use crate::proactor::Handle;
use crate::slots::Key;
use std::cell::UnsafeCell;
use std::os::windows::io::{AsRawHandle, OwnedHandle, RawHandle};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};
use std::task::{Wake, Waker};
use std::time::Duration;
use std::{io, mem, ptr};
use windows_sys::Win32::Foundation::{
    ERROR_INVALID_PARAMETER, INVALID_HANDLE_VALUE, STATUS_PENDING, WAIT_TIMEOUT,
};
use windows_sys::Win32::System::IO::{
    CreateIoCompletionPort, GetQueuedCompletionStatusEx, OVERLAPPED, OVERLAPPED_ENTRY,
    PostQueuedCompletionStatus,
};
use windows_sys::Win32::System::Threading::INFINITE;

/// Packets that do not fit stay queued for the next wait.
const PACKETS_PER_WAIT: usize = 1024;
/// The blocks in the first shelf. Each shelf has twice as many as the one before.
const FIRST_SHELF: usize = 64;

/// The port's handle, which wakers keep open.
pub(super) struct Bell {
    port: OwnedHandle,
    /// A wake-up is queued, so another would add nothing.
    rung: AtomicBool,
}

impl Bell {
    /// Queues a packet that names `block`. It fails only if the kernel is out of memory.
    pub fn post(&self, block: *const OVERLAPPED) -> io::Result<()> {
        // SAFETY: the port is open, and the kernel does not follow the pointer.
        check(unsafe { PostQueuedCompletionStatus(self.port.as_raw_handle(), 0, 0, block) })
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.rung.swap(true, Ordering::AcqRel) && self.post(ptr::null()).is_err() {
            self.rung.store(false, Ordering::Release);
        }
    }
}

/// Blocks never move, and the kernel writes to them at any time. Unlike a `Box`, an `Rc` claims no
/// sole access to what it points to.
type Shelf = Rc<[UnsafeCell<OVERLAPPED>]>;

pub(super) struct Port {
    bell: Arc<Bell>,
    /// Unlike a handle's value, it is never another port's later on.
    serial: u64,
    /// A block for each index that a request's key has had.
    shelves: Vec<Shelf>,
    /// For each block, the request whose call the kernel has, if any.
    users: Vec<Option<Key>>,
    packets: Vec<OVERLAPPED_ENTRY>,
    woken: bool,
}

impl Port {
    pub fn new() -> io::Result<Port> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        // SAFETY: with no file and no port, the call makes a new port.
        let port =
            unsafe { owned(CreateIoCompletionPort(INVALID_HANDLE_VALUE, ptr::null_mut(), 0, 1))? };
        Ok(Port {
            bell: Arc::new(Bell { port, rung: AtomicBool::new(false) }),
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            shelves: Vec::new(),
            users: Vec::new(),
            packets: Vec::with_capacity(PACKETS_PER_WAIT),
            woken: false,
        })
    }

    /// Readies the request's block for a call on `handle` at `offset`, whose packet is to come here.
    /// A forwarder that this gives must be kept for as long as the call.
    ///
    /// # Safety
    ///
    /// The kernel has no call with that block.
    pub unsafe fn prepare(
        &mut self,
        key: Key,
        handle: &Handle,
        offset: u64,
    ) -> io::Result<Option<Forwarder>> {
        let block = self.block(key);
        let forwarder = match self.join(handle)? {
            true => None,
            false => Some(Forwarder::new(self.bell.clone(), block)?),
        };
        let event = forwarder.as_ref().map_or(ptr::null_mut(), Forwarder::event);
        let pending = STATUS_PENDING as usize;
        // SAFETY: the block is ours, and the caller says that nothing else uses it.
        unsafe {
            block.write(OVERLAPPED { Internal: pending, hEvent: event, ..at_offset(offset) })
        };
        Ok(forwarder)
    }

    /// Says whether `handle`'s packets come here. It can join only one port, ever, so that is put
    /// off until its first overlapped call: an accepted connection joins the loop that serves it.
    fn join(&self, handle: &Handle) -> io::Result<bool> {
        let descriptor = handle.descriptor();
        if let Some(&joined) = descriptor.port.get() {
            return Ok(joined == Some(self.serial));
        }
        // SAFETY: both handles are open.
        let port = unsafe { CreateIoCompletionPort(descriptor.raw(), self.raw(), 0, 0) };
        let joined = match check((!port.is_null()).into()) {
            Ok(()) => Some(self.serial),
            Err(error) if is(&error, ERROR_INVALID_PARAMETER) => None,
            Err(error) => return Err(error),
        };
        Ok(*descriptor.port.get_or_init(|| joined) == Some(self.serial))
    }

    pub fn duplicate(&self) -> io::Result<OwnedHandle> {
        self.bell.port.try_clone()
    }

    fn raw(&self) -> RawHandle {
        self.bell.port.as_raw_handle()
    }

    /// The request's block, which stays where it is until the port is dropped.
    pub fn block(&mut self, key: Key) -> *mut OVERLAPPED {
        while self.users.len() <= key.index() {
            let len = FIRST_SHELF << self.shelves.len();
            self.shelves.push((0..len).map(|_| UnsafeCell::default()).collect());
            self.users.resize(self.users.len() + len, None);
        }
        let shelf = (key.index() / FIRST_SHELF + 1).ilog2() as usize;
        self.shelves[shelf][key.index() - first_index(shelf)].get()
    }

    /// Notes that the kernel has a call with the request's block, and will queue a packet for it.
    pub fn expect_packet(&mut self, key: Key) {
        self.users[key.index()] = Some(key);
    }

    /// Whether the request's call has already ended. If so, its packet will count for nothing.
    pub fn claim_if_ended(&mut self, key: Key) -> bool {
        let block = self.block(key);
        index_if_ended(&self.shelves, block).and_then(|index| self.users[index].take()).is_some()
    }

    /// Waits for packets, and adds the requests whose calls have ended to `ended`.
    pub fn wait(&mut self, timeout: Option<Duration>, ended: &mut Vec<Key>) -> io::Result<()> {
        let millis = timeout.map_or(INFINITE, |timeout| {
            timeout.as_nanos().div_ceil(1_000_000).min((INFINITE - 1).into()) as u32
        });
        let (port, room, mut count) = (self.raw(), PACKETS_PER_WAIT as u32, 0);
        let packets = self.packets.as_mut_ptr();
        // SAFETY: `packets` has room for that many.
        match check(unsafe {
            GetQueuedCompletionStatusEx(port, packets, room, &mut count, millis, 0)
        }) {
            Err(error) if is(&error, WAIT_TIMEOUT) => return Ok(()),
            result => result?,
        }
        // SAFETY: the call wrote that many.
        unsafe { self.packets.set_len(count as usize) };
        for packet in self.packets.drain(..) {
            if packet.lpOverlapped.is_null() {
                self.bell.rung.swap(false, Ordering::AcqRel);
                self.woken = true;
            } else if let Some(index) = index_if_ended(&self.shelves, packet.lpOverlapped) {
                ended.extend(self.users[index].take());
            }
        }
        Ok(())
    }

    /// Whether a wake-up has come since this was last asked.
    pub fn take_woken(&mut self) -> bool {
        mem::take(&mut self.woken)
    }

    pub fn waker(&self) -> Waker {
        Waker::from(self.bell.clone())
    }
}

fn first_index(shelf: usize) -> usize {
    (FIRST_SHELF << shelf) - FIRST_SHELF
}

/// A packet may be for a call that was claimed, or from whoever has a duplicate of a socket. So its
/// pointer is only ever compared, and it is the block that says whether its call has ended: the
/// kernel writes the status last.
fn index_if_ended(shelves: &[Shelf], named: *mut OVERLAPPED) -> Option<usize> {
    shelves.iter().enumerate().find_map(|(number, shelf)| {
        let position = named.addr().checked_sub(shelf.as_ptr().addr())? / size_of::<OVERLAPPED>();
        let block = shelf.get(position)?.get();
        // SAFETY: the block is ours and initialised. The read is volatile as the kernel writes it.
        let status = unsafe { (&raw const (*block).Internal).read_volatile() };
        fence(Ordering::Acquire);
        (status as i32 != STATUS_PENDING).then(|| first_index(number) + position)
    })
}

impl Drop for Port {
    fn drop(&mut self) {
        if self.users.iter().any(Option::is_some) {
            // The kernel may yet write to these.
            mem::forget(mem::take(&mut self.shelves));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slots::Slots;

    #[test]
    fn a_packet_ends_the_request_whose_block_it_names_and_no_other() {
        let (mut port, mut slots, mut ended) = (Port::new().unwrap(), Slots::default(), Vec::new());
        let keys: Vec<Key> = (0..500).map(|_| slots.insert(())).collect();
        port.bell.post(ptr::dangling()).unwrap();
        for &key in &keys {
            let block = port.block(key);
            port.expect_packet(key);
            port.bell.post(block).unwrap();
            port.bell.post(block).unwrap();
        }
        port.wait(Some(Duration::ZERO), &mut ended).unwrap();
        assert_eq!(ended, keys);
        assert!(!port.take_woken());
    }
}
