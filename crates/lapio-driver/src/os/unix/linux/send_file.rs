//! `sendfile`, and the choice of the thread that calls it.
//!
//! It waits for the disk even on a non-blocking socket, and no call says for every user and file
//! system whether it will. So the loop sends only bytes that have just been seen in memory, by a
//! read that may not wait or by a pool thread that sent them. All else is a pool thread's.
//!
//! `cachestat` is no help: it counts pages that are still being read, refuses users who
//! do not own the file, sees nothing on overlayfs, and gets a process killed under some versions of
//! systemd's `@system-service`.
//!
//! | The slice | Is sent by |
//! |---|---|
//! | was sent within the last second, and both its last byte and the last that was sent can still be read with `RWF_NOWAIT` | the loop |
//! | is at most 256 KiB, and all of it can be read so | the loop |
//! | is any other | a pool thread, which first asks the disk for up to 8 MiB ahead, in step with what the socket takes |
//!
//! overlayfs has no `RWF_NOWAIT`, so there a file that is evicted within a second of being sent can
//! hold the loop for one slice. A range over 512 KiB is sent under `TCP_CORK`.

use super::page_cache::{can_tell, read_cached, read_expecting_cached};
use crate::buf::BufMut;
use crate::os::unix::sigpipe;
use crate::os::{Handle, Volume};
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The most that one `sendfile` moves, so that other connections get their turn.
const SLICE: u64 = 2 << 20;
/// How long pages that were just used are taken to stay in memory. They are the last that the
/// kernel would evict.
const STAYS_WARM: Duration = Duration::from_secs(1);
/// Up to this length, reading a range to see that it is in memory costs less than a trip to the pool.
const SHORT: u64 = 256 << 10;
/// A range longer than this saves more by full packets than the two calls for them cost.
const CORKED: u64 = 512 << 10;
/// A slice that takes this long has waited for a disk.
const TOO_SLOW: Duration = Duration::from_millis(5);
/// The least and the most of a cold file that the disk is asked for ahead of the socket.
const AHEAD: (u64, u64) = (512 << 10, 8 << 20);

/// What has lately been sent of one open file.
#[derive(Debug, Default)]
pub(super) struct Sent {
    warm: Mutex<Option<Warm>>,
    /// What the socket took of the last slice that a pool thread sent.
    taken: AtomicU64,
}

/// A range that has been in memory at some time since `since`.
#[derive(Debug)]
struct Warm {
    range: Range<u64>,
    since: Instant,
}

impl Sent {
    fn warm(&self, now: Instant) -> MutexGuard<'_, Option<Warm>> {
        let mut warm = self.warm.lock().unwrap_or_else(PoisonError::into_inner);
        warm.take_if(|warm| now > warm.since + STAYS_WARM);
        warm
    }

    /// Where the warm bytes end, if all of `range` is among them.
    fn warm_end(&self, range: &Range<u64>, now: Instant) -> Option<u64> {
        let warm = self.warm(now).as_ref()?.range.clone();
        (warm.start <= range.start && range.end <= warm.end).then_some(warm.end)
    }

    fn note_warm(&self, range: Range<u64>, now: Instant) {
        match &mut *self.warm(now) {
            Some(Warm { range: warm, .. })
                if range.start <= warm.end && warm.start <= range.end =>
            {
                *warm = warm.start.min(range.start)..warm.end.max(range.end);
            }
            // Downloads start at the front, so that is the range worth knowing.
            Some(warm) if warm.range.start < range.start => {}
            other => *other = Some(Warm { range, since: now }),
        }
    }

    fn forget(&self, now: Instant) {
        *self.warm(now) = None;
    }
}

fn uses_page_cache(file: &Handle) -> bool {
    let traits = file.traits();
    matches!(traits.volume, Volume::Disk | Volume::Overlay) && !traits.flags.direct
}

/// Sends a slice of the range if it is known to be in memory.
pub(crate) fn send_cached(
    stream: &Handle,
    file: &Handle,
    at: u64,
    len: u64,
) -> Option<io::Result<usize>> {
    if !uses_page_cache(file) {
        return (file.traits().volume == Volume::Memory).then(|| send_slice(stream, file, at, len));
    }
    let (sent, slice, now) = (&file.traits().cache.sent, at..at + len.min(SLICE), Instant::now());
    match sent.warm_end(&slice, now) {
        Some(warm_end) if is_evicted(file, slice.end, warm_end) => {
            sent.forget(now);
            return None;
        }
        Some(_) => {}
        None if len <= SHORT && reads_at_once(file, &slice) => sent.note_warm(slice, now),
        None => return None,
    }
    let result = send_slice(stream, file, at, len);
    // Where nothing tells of such an eviction, it costs the loop one slice and no more.
    if !can_tell(file) && now.elapsed() > TOO_SLOW {
        sent.forget(now);
    }
    Some(result)
}

/// Any program can have a file evicted, however warm it is. If one is reading it back, nearby pages
/// come in any order, so the slice's own last byte is not enough. The last warm byte comes later.
fn is_evicted(file: &Handle, slice_end: u64, warm_end: u64) -> bool {
    let lacks = |end| !has_byte(file, end - 1);
    (lacks(slice_end) || (warm_end > slice_end && lacks(warm_end))) && can_tell(file)
}

fn has_byte(file: &Handle, at: u64) -> bool {
    read_expecting_cached(file, at, 1, &mut BufMut::with_capacity(1)).is_ok_and(|count| count == 1)
}

fn reads_at_once(file: &Handle, range: &Range<u64>) -> bool {
    let len = (range.end - range.start) as usize;
    read_cached(file, range.start, len, &mut BufMut::with_capacity(len)).is_ok_and(|n| n == len)
}

/// Sends a slice of the range, and waits for the disk if it has to.
pub(crate) fn send_file(stream: &Handle, file: &Handle, at: u64, len: u64) -> io::Result<usize> {
    if !uses_page_cache(file) {
        return send_slice(stream, file, at, len);
    }
    let sent = &file.traits().cache.sent;
    // In step with the socket, so that a slow peer does not fill the page cache.
    let ahead = (4 * sent.taken.load(Ordering::Relaxed)).clamp(AHEAD.0, AHEAD.1);
    // A long range is likely to be followed by the next.
    read_ahead(file, at..at + if len < SLICE { ahead.min(len) } else { ahead });
    let count = send_slice(stream, file, at, len)?;
    sent.taken.store(count as u64, Ordering::Relaxed);
    sent.note_warm(at..at + count as u64, Instant::now());
    Ok(count)
}

/// By itself `sendfile` keeps two small reads in flight, and leaves a slow disk mostly idle.
fn read_ahead(file: &Handle, range: Range<u64>) {
    let end = range.end.min(file.opened_metadata().len());
    if range.start < end && !has_byte(file, end - 1) {
        super::prefetch(file.descriptor(), range.start..end);
    }
}

fn send_slice(stream: &Handle, file: &Handle, mut at: u64, len: u64) -> io::Result<usize> {
    if len > CORKED {
        set_cork(stream, true);
    }
    let (to, from) = (stream.descriptor(), file.descriptor());
    let slice = len.min(SLICE) as usize;
    // Unlike a send, it gives way to a signal even when it has no need to wait.
    let send =
        || rustix::io::retry_on_intr(|| rustix::fs::sendfile(to, from, Some(&mut at), slice));
    let count = sigpipe::suppressed(send)?;
    // Only the last slice takes the cork out. If the range fails before that, the stream is reset,
    // so no bytes are left behind it.
    if count as u64 == len {
        set_cork(stream, false);
    }
    Ok(count)
}

/// Without the cork, each acknowledgement that comes during the call sends a part-filled packet.
#[inline]
fn set_cork(stream: &Handle, on: bool) {
    if stream.is_corked().load(Ordering::Relaxed) != on {
        stream.is_corked().store(on, Ordering::Relaxed);
        // A Unix socket has no packets to fill.
        let _ = rustix::net::sockopt::set_tcp_cork(stream.descriptor(), on);
    }
}
