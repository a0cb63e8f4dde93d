//! Reading a file's bytes without waiting, where the page cache has them.

use super::congestion;
use crate::buf::BufMut;
use crate::os::unix::file;
use crate::os::{Handle, Volume};
use std::io::{self, ErrorKind, Seek};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

/// The same on every architecture. The `libc` crate lacks it.
const SYS_CACHESTAT: libc::c_long = 451;

/// On these kernels, Debian 11's among them, `RWF_NOWAIT` may return 0 before the end of the file.
static NOWAIT_FEIGNS_THE_END: LazyLock<bool> = LazyLock::new(|| {
    let system = rustix::system::uname();
    [&b"5.9."[..], b"5.10."].iter().any(|old| system.release().to_bytes().starts_with(old))
});

/// What has been learnt of one open file's place in the page cache.
#[derive(Debug, Default)]
pub(crate) struct CacheKnowledge {
    lacks_nowait: AtomicBool,
    /// It still has the `O_NONBLOCK` of its open.
    is_nonblocking: AtomicBool,
    pub(super) sent: super::send_file::Sent,
}

/// Anything but a regular file stays so.
pub(super) fn note_nonblocking(file: &Handle) {
    file.traits().cache.is_nonblocking.store(file.opened_metadata().is_file(), Ordering::Relaxed);
}

/// Comes before a read on the ring, which takes `O_NONBLOCK` to mean that it must not wait for a disk.
#[inline]
pub(crate) fn allow_waiting(file: &Handle) {
    let flag = &file.traits().cache.is_nonblocking;
    if flag.load(Ordering::Relaxed) && rustix::io::ioctl_fionbio(file.descriptor(), false).is_ok() {
        flag.store(false, Ordering::Relaxed);
    }
}

/// Whether [`read_cached`] can tell if this file's bytes are in memory, as far as is known.
#[inline]
pub(super) fn can_tell(file: &Handle) -> bool {
    !file.traits().cache.lacks_nowait.load(Ordering::Relaxed) && !*NOWAIT_FEIGNS_THE_END
}

/// Reads what is in memory, and fails with `WouldBlock` at the first byte that may not be.
#[inline]
pub(crate) fn read_cached(
    file: &Handle,
    offset: u64,
    len: usize,
    buffer: &mut BufMut,
) -> io::Result<usize> {
    let traits = file.traits();
    if traits.flags.direct || matches!(traits.volume, Volume::Memory | Volume::Remote) {
        // No disk is started, so none can be found congested.
        return read_expecting_cached(file, offset, len, buffer);
    }
    let began = Instant::now();
    let within = || file.opened_metadata().len().saturating_sub(offset).clamp(1, len.max(1) as u64);
    if congestion::is_congested(began) && is_cached(file, offset, within()) != Some(true) {
        return Err(ErrorKind::WouldBlock.into());
    }
    read_expecting_cached(file, offset, len, buffer).inspect_err(|_| congestion::note_miss(began))
}

/// Whether a read that misses the cache may sleep just now, before it has even asked the disk.
pub(crate) fn is_congested() -> bool {
    congestion::is_congested(Instant::now())
}

/// As `read_cached`, but tried even while the disk is congested.
#[inline]
pub(super) fn read_expecting_cached(
    file: &Handle,
    offset: u64,
    len: usize,
    buffer: &mut BufMut,
) -> io::Result<usize> {
    let traits = file.traits();
    match traits.volume {
        Volume::Memory => return file::read_at(file, offset, len, buffer),
        // A direct read waits for the disk whatever its flags.
        _ if traits.flags.direct => return Err(ErrorKind::WouldBlock.into()),
        Volume::Disk | Volume::Overlay if can_tell(file) => {}
        _ => return Err(ErrorKind::WouldBlock.into()),
    }
    let iov_len = len.min(buffer.spare().len());
    let piece = libc::iovec { iov_base: buffer.spare_ptr().cast(), iov_len };
    let descriptor = file.descriptor().as_raw_fd();
    // Where an offset has 32 bits, only the read that waits can reach further.
    let offset = offset.try_into().map_err(|_| ErrorKind::WouldBlock)?;
    // SAFETY: `piece` lies within the buffer's spare room.
    let count = unsafe { libc::preadv2(descriptor, &piece, 1, offset, libc::RWF_NOWAIT) };
    let Ok(count) = usize::try_from(count) else {
        if io::Error::last_os_error().kind() == ErrorKind::Unsupported {
            traits.cache.lacks_nowait.store(true, Ordering::Relaxed);
        }
        // A real error will come again, from the read that waits.
        return Err(ErrorKind::WouldBlock.into());
    };
    // SAFETY: the kernel wrote that many bytes.
    unsafe { buffer.assume_filled(count) };
    Ok(count)
}

/// As `read_cached`, for a file with no `Handle` and into anyone's buffer. With no `offset`, it
/// reads at the file's own position. `Unsupported` means that trying again is of no use.
#[inline]
pub(crate) fn read_into_cached(
    file: &std::fs::File,
    volume: Volume,
    offset: Option<u64>,
    len: usize,
    buffer: &mut impl bytes::BufMut,
) -> io::Result<usize> {
    let flags = match volume {
        Volume::Memory => 0,
        Volume::Disk | Volume::Overlay if !*NOWAIT_FEIGNS_THE_END => libc::RWF_NOWAIT,
        _ => return Err(ErrorKind::Unsupported.into()),
    };
    let began = Instant::now();
    if flags != 0 && congestion::is_congested(began) && !is_known_cached(file, offset, len) {
        return Err(ErrorKind::WouldBlock.into());
    }
    let room = buffer.chunk_mut();
    let piece = libc::iovec { iov_base: room.as_mut_ptr().cast(), iov_len: len.min(room.len()) };
    let offset = offset.map_or(Ok(-1), TryInto::try_into).map_err(|_| ErrorKind::InvalidInput)?;
    // SAFETY: `piece` lies within the buffer's spare room.
    let count = unsafe { libc::preadv2(file.as_raw_fd(), &piece, 1, offset, flags) };
    let count = usize::try_from(count).map_err(|_| io::Error::last_os_error());
    let count = count.inspect_err(|_| congestion::note_miss(began))?;
    // SAFETY: the kernel wrote that many bytes.
    unsafe { buffer.advance_mut(count) };
    Ok(count)
}

/// Whether the page cache has all that the file holds of a range. Asking starts no disk.
#[cold]
fn is_known_cached(mut file: &std::fs::File, offset: Option<u64>, len: usize) -> bool {
    let offset = offset.map_or_else(|| file.stream_position(), Ok);
    offset.ok().zip(file.metadata().ok()).is_some_and(|(offset, status)| {
        let len = status.len().saturating_sub(offset).min(len as u64);
        has_pages(file.as_raw_fd(), offset, len) == Some(true)
    })
}

/// Whether all of a range is in the page cache, or `None` if the kernel will not say. Pages that are
/// still being read count, so this is advice, and no proof that a call will not wait.
pub(crate) fn is_cached(file: &Handle, offset: u64, len: u64) -> Option<bool> {
    let traits = file.traits();
    match traits.volume {
        Volume::Memory => Some(true),
        Volume::Remote => Some(false),
        _ if traits.flags.direct => Some(false),
        // `cachestat` looks at the overlay's own cache, which is always empty.
        Volume::Overlay => None,
        Volume::Disk => has_pages(file.descriptor().as_raw_fd(), offset, len),
    }
}

/// Whether any of a file's first `len` bytes have yet to be written back. `None` if the kernel will
/// not say, or if some are not in the page cache, as none of an overlay's or a DAX file's ever are.
pub fn has_dirty_pages(file: BorrowedFd<'_>, len: u64) -> Option<bool> {
    let (has_all, dirty) = count_pages(file.as_raw_fd(), 0, len)?;
    has_all.then_some(dirty > 0)
}

/// Writes back a file's dirty pages, and waits for that. It fails where there is no disk to write to.
///
/// Unlike `fdatasync` it commits no journal and empties no disk's cache, and unlike `sync_file_range`
/// it reaches through an overlay. Any reader of the file may ask.
pub fn write_back_pages(file: BorrowedFd<'_>) -> io::Result<()> {
    /// `struct fiemap`, with no room for extents.
    #[repr(C)]
    struct Query {
        start: u64,
        len: u64,
        flags: u32,
        counts: [u32; 3],
    }
    const FIEMAP: libc::Ioctl = libc::_IOWR::<Query>(b'f' as u32, 11);
    const FLAG_SYNC: u32 = 1;
    // The flag covers the whole file, whatever range is asked about.
    let mut query = Query { start: 0, len: 1, flags: FLAG_SYNC, counts: [0; 3] };
    // SAFETY: the query has the kernel's layout, and asks for no extent to be written behind it.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), FIEMAP, &mut query) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn has_pages(file: RawFd, offset: u64, len: u64) -> Option<bool> {
    count_pages(file, offset, len).map(|(has_all, _)| has_all)
}

/// Whether all pages of a range are cached, and how many are dirty. It needs Linux 6.5, and a caller
/// who owns the file or may write to it.
fn count_pages(file: RawFd, offset: u64, len: u64) -> Option<(bool, u64)> {
    if len == 0 {
        return Some((true, 0));
    }
    if super::is_sandboxed() {
        return None;
    }
    let (range, mut counts) = ([offset, len], [0u64; 5]);
    // SAFETY: the arrays have the layout of `cachestat_range` and `cachestat`.
    let result = unsafe { libc::syscall(SYS_CACHESTAT, file, &range, &mut counts, 0) };
    let ([cached, dirty, ..], page) = (counts, rustix::param::page_size() as u64);
    let pages = offset.saturating_add(len).div_ceil(page) - offset / page;
    (result == 0).then_some((cached >= pages, dirty))
}
