//! Reference-counted blocks of memory, recycled through a cache on each thread.
//!
//! A block belongs to no loop: whichever thread drops the last reference caches it.

use crate::sync::atomic::{Ordering, fence};
use crate::sync::{Arc, per_thread};
use std::alloc::{self, Layout};
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

/// Cached blocks come in powers of two, from this size...
const SMALLEST: usize = 64;
/// ...to this one.
const LARGEST: usize = 1 << 20;
/// Of larger blocks, up to this size, a thread keeps the last. Memory that is new to the process
/// takes several times as long to fill, which a stream of large messages would pay for each.
const LARGEST_KEPT: usize = 32 << 20;
/// The class of that one block, which comes after the powers of two.
const OUTSIZE: usize = (LARGEST / SMALLEST).ilog2() as usize + 1;
const CLASSES: usize = OUTSIZE + 1;
/// What a thread keeps of each size: at most this many blocks, and this many bytes.
const KEPT_BLOCKS: usize = 1024;
const KEPT_BYTES: usize = 4 << 20;
/// Blocks of a sector or more start on one, and likewise a page, so that they suit direct I/O.
const SECTOR: usize = 512;
const PAGE: usize = 4096;

per_thread! {
    static CACHE: RefCell<[Vec<Arc<Memory>>; CLASSES]> =
        const { RefCell::new([const { Vec::new() }; CLASSES]) };
}
thread_local! {
    static ALLOCATED: Cell<isize> = const { Cell::new(0) };
}

/// Blocks taken on this thread, less those given back on it.
pub fn blocks_in_use() -> isize {
    let cached = CACHE.try_with(|cache| cache.borrow().iter().map(Vec::len).sum()).unwrap_or(0);
    ALLOCATED.get() - cached as isize
}

/// Frees the blocks that this thread keeps for reuse.
pub fn free_cached_blocks() {
    CACHE.with(|cache| cache.borrow_mut().fill_with(Vec::new));
}

struct Memory {
    start: NonNull<u8>,
    layout: Layout,
    /// Zero until it is asked for.
    #[cfg(target_os = "linux")]
    serial: std::sync::atomic::AtomicU64,
}

// SAFETY: `Memory` is a plain allocation that hands out no references. `Buf` and `BufMut` see to it
// that bytes are written only through the sole `Block`.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    fn allocate(size: usize, align: usize) -> Arc<Memory> {
        let layout = Layout::from_size_align(size.max(SMALLEST), align)
            .expect("a buffer's alignment is a power of two, and its size fits in memory");
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) });
        let start = start.unwrap_or_else(|| alloc::handle_alloc_error(layout));
        ALLOCATED.set(ALLOCATED.get() + 1);
        Arc::new(Memory {
            start,
            layout,
            #[cfg(target_os = "linux")]
            serial: 0.into(),
        })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        ALLOCATED.set(ALLOCATED.get() - 1);
        // SAFETY: `start` came from `alloc` with this layout, and nothing refers to it any more.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}

fn usual_align(size: usize) -> usize {
    match size {
        PAGE.. => PAGE,
        SECTOR.. => SECTOR,
        _ => 16,
    }
}

/// The cache that blocks of exactly this size and alignment belong in.
#[inline]
fn class_of(size: usize, align: usize) -> Option<usize> {
    match size {
        _ if align != usual_align(size) => None,
        ..=LARGEST => size.is_power_of_two().then(|| (size / SMALLEST).ilog2() as usize),
        _ => (size <= LARGEST_KEPT).then_some(OUTSIZE),
    }
}

/// One reference to a block, whose bytes start out uninitialised.
#[derive(Clone)]
pub(super) struct Block(ManuallyDrop<Arc<Memory>>);

impl Block {
    /// The sole reference to at least `size` bytes that start at a multiple of `align`.
    #[inline]
    pub(super) fn take(size: usize, align: usize) -> Block {
        let size = size.max(align).max(SMALLEST);
        let size = if size <= LARGEST { size.next_power_of_two() } else { size };
        let align = align.max(usual_align(size));
        let fits = |kept: &mut Arc<Memory>| (size..2 * size).contains(&kept.layout.size());
        let cached = class_of(size, align).and_then(|class| {
            let take =
                |kept: &mut Vec<_>| if class == OUTSIZE { kept.pop_if(fits) } else { kept.pop() };
            CACHE.try_with(|cache| take(&mut cache.borrow_mut()[class])).ok()?
        });
        Block(ManuallyDrop::new(cached.unwrap_or_else(|| Memory::allocate(size, align))))
    }

    #[inline]
    pub(super) fn start(&self) -> NonNull<u8> {
        self.0.start
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.0.layout.size()
    }

    /// A number that no other allocation ever has, even at the same address.
    #[cfg(target_os = "linux")]
    #[inline]
    pub(super) fn serial(&mut self) -> u64 {
        use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
        static NEXT: AtomicU64 = AtomicU64::new(1);
        if self.0.serial.load(Relaxed) == 0 {
            self.0.serial.store(NEXT.fetch_add(1, Relaxed), Relaxed);
        }
        self.0.serial.load(Relaxed)
    }

    pub(super) fn align(&self) -> usize {
        self.0.layout.align()
    }

    /// Whether no other reference exists. It takes `&mut` so that none can be made meanwhile.
    #[inline]
    pub(super) fn is_sole(&mut self) -> bool {
        // No `Weak` is ever made, so the strong count tells all, without `get_mut`'s locked
        // instruction. The fence orders the other owners' last reads before our writes.
        let sole = Arc::strong_count(&self.0) == 1;
        fence(Ordering::Acquire);
        sole
    }
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        let class = self.is_sole().then(|| class_of(self.size(), self.align())).flatten();
        // SAFETY: `self.0` is not used again.
        let memory = unsafe { ManuallyDrop::take(&mut self.0) };
        if let Some(class) = class {
            // While the thread is exiting there is no cache, and the block is simply freed.
            let _ = CACHE.try_with(|cache| {
                let kept = &mut cache.borrow_mut()[class];
                if class == OUTSIZE {
                    kept.clear();
                }
                if kept.len() < KEPT_BLOCKS.min((KEPT_BYTES / SMALLEST) >> class) {
                    kept.push(memory);
                }
            });
        }
    }
}
