//! What only Linux needs to be asked.

use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use lapio::fs::{File, Metadata};
use lapio::os::Descriptor;
use lapio::runtime::{Backend, backend};
use rustix::fs::{Mode, OFlags, SeekFrom};

/// The last number of a setting under `/proc/sys`.
pub(super) fn setting(name: &str) -> Option<u64> {
    let text = std::fs::read_to_string(Path::new("/proc/sys").join(name)).ok()?;
    text.split_whitespace().next_back()?.parse().ok()
}

/// The most that a sending and a receiving socket on this machine can hold between them.
pub fn socket_buffer_bytes() -> Option<u64> {
    static BYTES: LazyLock<Option<u64>> = LazyLock::new(|| {
        // A size that a program asks for is doubled. A container may not be shown that limit.
        let asked = |name| 2 * setting(name).unwrap_or(0);
        let sending = setting("net/ipv4/tcp_wmem")?.max(asked("net/core/wmem_max"));
        Some(sending + setting("net/ipv4/tcp_rmem")?.max(asked("net/core/rmem_max")))
    });
    *BYTES
}

/// The longest that a page stays dirty. `None` if the kernel writes pages back only when it must.
pub fn write_back() -> Option<Duration> {
    static TIME: LazyLock<Option<Duration>> = LazyLock::new(|| {
        let period = setting("vm/dirty_writeback_centisecs").filter(|&period| period > 0)?;
        // A page is written at the first pass after it has expired. Doubled, for a busy disk.
        Some(2 * Duration::from_millis(10 * (period + setting("vm/dirty_expire_centisecs")?)))
    });
    if backend() == Backend::Sim { Some(super::USUAL_WRITE_BACK) } else { *TIME }
}

/// Whether all of a file is known to have been written back.
pub fn is_clean(file: &File) -> bool {
    let len = file.opened_metadata().len();
    matches!(file.with_fd(|fd| lapio_driver::os::has_dirty_pages(fd, len)), Ok(Some(false)))
}

/// Writes back the file that was seen as `known`, and then reads it. It waits for the disk.
pub fn flush_and_read(path: &Path, known: &Metadata) -> Option<Vec<u8>> {
    let file = open(path).ok()?;
    file.metadata().ok().filter(|found| (found.dev(), found.ino()) == known.id())?;
    lapio_driver::os::write_back_pages(file.as_fd()).ok()?;
    let mut bytes = vec![0; known.len() as usize];
    file.read_exact_at(&mut bytes, 0).is_ok().then_some(bytes)
}

/// Whatever has taken the file's place, this neither follows it nor waits for a writer.
fn open(path: &Path) -> std::io::Result<std::fs::File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC | OFlags::NOFOLLOW;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// Waits for the end of a `write` to the file that is under way. On most file systems a read does
/// not, and sees part of it, but a search for data takes the lock that the writer holds.
pub async fn wait_for_writes(path: &Arc<Path>) {
    if backend() != Backend::Sim {
        let path = path.clone();
        let seek = move || rustix::fs::seek(open(&path).ok()?, SeekFrom::Data(0)).ok();
        // A file that has lost its name is judged by its bytes alone.
        drop(lapio::spawn_blocking(seek).await);
    }
}
