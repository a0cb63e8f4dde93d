//! Knows when a read that may not wait could wait all the same.
//!
//! Such a read starts the disk on the bytes that it does not find, and if the device's queue is full
//! it sleeps until there is room. So while this process is filling a queue by reading ahead, and after
//! a read has slept, reads are tried only on what is known to be cached.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// Starting a disk takes far less than this, unless its queue is full.
const STALL: Duration = Duration::from_millis(1);
/// A stall is remembered for so many times its length, so that stalls take a hundredth of the time.
const MEMORY: u32 = 100;
const LONGEST_MEMORY: Duration = Duration::from_secs(30);

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
/// Microseconds from `EPOCH`.
static CONGESTED_UNTIL: AtomicU64 = AtomicU64::new(0);
/// Threads that are reading ahead. One stays for long only if it is waiting for room in a queue.
static FILLING_QUEUES: AtomicUsize = AtomicUsize::new(0);

fn micros(time: Instant) -> u64 {
    time.saturating_duration_since(*EPOCH).as_micros() as u64
}

#[inline]
pub(super) fn is_congested(now: Instant) -> bool {
    FILLING_QUEUES.load(Ordering::Relaxed) > 0
        || micros(now) < CONGESTED_UNTIL.load(Ordering::Relaxed)
}

/// Runs `read_ahead`, which gives a device many requests at once.
pub(super) fn filling_a_queue(read_ahead: impl FnOnce()) {
    FILLING_QUEUES.fetch_add(1, Ordering::Relaxed);
    read_ahead();
    FILLING_QUEUES.fetch_sub(1, Ordering::Relaxed);
}

/// Notes that a read which `began` then has come back without its bytes.
pub(super) fn note_miss(began: Instant) {
    let took = began.elapsed();
    if took > STALL {
        let until = began + (took * MEMORY).min(LONGEST_MEMORY);
        CONGESTED_UNTIL.fetch_max(micros(until), Ordering::Relaxed);
    }
}
