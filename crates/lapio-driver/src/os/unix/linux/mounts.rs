//! Which file system a path is on, found from the mount table so that no disk is asked.

use crate::os::Volume;
use crate::threads::{self, Lane};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::StatFs;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The local file systems: name, `statfs` magic number, kind.
const LOCAL: &[(&str, u32, Volume)] = &[
    ("ext4", 0xef53, Volume::Disk),
    ("ext3", 0xef53, Volume::Disk),
    ("ext2", 0xef53, Volume::Disk),
    ("xfs", 0x5846_5342, Volume::Disk),
    ("btrfs", 0x9123_683e, Volume::Disk),
    ("f2fs", 0xf2f5_2010, Volume::Disk),
    ("bcachefs", 0xca45_1a4e, Volume::Disk),
    ("zfs", 0x2fc1_2fc1, Volume::Disk),
    ("squashfs", 0x7371_7368, Volume::Disk),
    ("erofs", 0xe0f5_e1e2, Volume::Disk),
    ("vfat", 0x4d44, Volume::Disk),
    ("exfat", 0x2011_bab0, Volume::Disk),
    ("ntfs3", 0x7366_746e, Volume::Disk),
    ("overlay", 0x794c_7630, Volume::Overlay),
    ("tmpfs", 0x0102_1994, Volume::Memory),
    ("devtmpfs", 0x0102_1994, Volume::Memory),
    ("ramfs", 0x8584_58f6, Volume::Memory),
    ("rootfs", 0x8584_58f6, Volume::Memory),
];

pub(crate) fn volume_of(system: &StatFs) -> Volume {
    LOCAL
        .iter()
        .find(|known| known.1 == system.f_type as u32)
        .map_or(Volume::Remote, |known| known.2)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Mount {
    pub device: u64,
    pub volume: Volume,
    local: bool,
}

/// What is mounted at a folder and below it. A lookup ends at the first name that leads to no mount.
#[derive(Default)]
struct Mounts {
    here: Option<Mount>,
    below: BTreeMap<Box<[u8]>, Mounts>,
}

fn names(path: &Path) -> impl Iterator<Item = &[u8]> {
    path.as_os_str().as_bytes().split(|&byte| byte == b'/').filter(|it| !matches!(*it, b"" | b"."))
}

const MOUNT_INFO: &str = "/proc/self/mountinfo";
/// A mount can come between any poll and the call that relies on it. So one poll may as well serve
/// the calls of a moment.
const POLL_LASTS: Duration = Duration::from_micros(100);

struct Table {
    /// Kept open, because polling it is how the kernel tells of a change.
    watch: File,
    polled: Option<Instant>,
    /// How many times it has told of one.
    changes: u64,
    mounts: Mounts,
    /// What `changes` was when the reading of `mounts` began.
    read_after: Option<u64>,
}

impl Table {
    fn is_current(&self) -> bool {
        self.read_after == Some(self.changes)
    }
}

/// `None` without `/proc`, and then nothing is known to be local. Loops take this lock, so nobody
/// holds it while reading the table: that takes as long as there are mounts, and waits for any
/// mount or unmount that is under way.
static TABLE: Mutex<Option<Table>> = Mutex::new(None);

fn lock() -> MutexGuard<'static, Option<Table>> {
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Reads the mount table, unless it has been read since it was last seen to change. It may wait.
pub(crate) fn prepare() {
    let mut table = lock();
    if table.is_none() {
        let unread = |watch| Table {
            watch,
            polled: None,
            changes: 0,
            mounts: Mounts::default(),
            read_after: None,
        };
        *table = File::open(MOUNT_INFO).ok().map(unread);
    }
    let Some(stale) = table.as_ref().filter(|table| !table.is_current()) else { return };
    let read_after = Some(stale.changes);
    drop(table);
    let Ok(text) = std::fs::read(MOUNT_INFO) else { return };
    let mut mounts = parse(&text);
    if let Some(table) = lock().as_mut().filter(|table| table.read_after < read_after) {
        // The old ones are freed after the lock is.
        std::mem::swap(&mut table.mounts, &mut mounts);
        table.read_after = read_after;
    }
}

fn parse(text: &[u8]) -> Mounts {
    let mut mounts = Mounts::default();
    for (point, mount) in text.split(|&byte| byte == b'\n').filter_map(parse_line) {
        let at =
            names(&point).fold(&mut mounts, |at, name| at.below.entry(name.into()).or_default());
        // The order of lines does not say which of two stacked mounts is on top.
        let local = mount.local && at.here.is_none_or(|other| other.local);
        at.here = Some(Mount { local, ..mount });
    }
    mounts
}

fn parse_line(line: &[u8]) -> Option<(PathBuf, Mount)> {
    let mut fields = line.split(|&byte| byte == b' ');
    let (major, minor) = str::from_utf8(fields.nth(2)?).ok()?.split_once(':')?;
    let device = rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?);
    let point = unescape(fields.nth(1)?)?;
    let name = fields.skip_while(|&field| field != b"-").nth(1)?;
    let known = LOCAL.iter().find(|known| known.0.as_bytes() == name);
    let volume = known.map_or(Volume::Remote, |known| known.2);
    Some((point, Mount { device, volume, local: known.is_some() }))
}

/// White space and backslashes are written as a backslash and three octal digits.
fn unescape(field: &[u8]) -> Option<PathBuf> {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut path = pieces.next()?.to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(3)?;
        path.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?);
        path.extend_from_slice(rest);
    }
    Some(OsString::from_vec(path).into())
}

/// The innermost mount above an absolute path, counted as local only if all those above it are.
fn find(mounts: &Mounts, path: &Path) -> Option<Mount> {
    let mut names = names(path);
    let folders = std::iter::successors(Some(mounts), |at| at.below.get(names.next()?));
    let above = folders.filter_map(|at| at.here);
    above.reduce(|outer, inner| Mount { local: outer.local && inner.local, ..inner })
}

fn look_up(path: &Path) -> Option<Mount> {
    let absolute = path.is_relative().then(|| std::path::absolute(path).ok());
    let path = absolute.as_ref().map_or(Some(path), |absolute| absolute.as_deref())?;
    let mut guard = lock();
    let table = guard.as_mut()?;
    let watch = &mut [PollFd::new(&table.watch, PollFlags::PRI)];
    let now = Instant::now();
    let has_changed = table.polled.is_none_or(|polled| now >= polled + POLL_LASTS) && {
        table.polled = Some(now);
        rustix::event::poll(watch, Some(&Timespec::default())) != Ok(0)
    };
    table.changes += u64::from(has_changed);
    // Until a pool thread has read the table again, nothing is known to be local.
    let is_current = table.is_current();
    let found = find(&table.mounts, path);
    drop(guard);
    if has_changed {
        threads::run_detached(Lane::Names(0), prepare);
    }
    found.map(|mount| Mount { local: mount.local && is_current, ..mount })
}

/// The device that `path` is on unless a link leads elsewhere: good enough to choose a queue by.
pub(crate) fn device_of(path: &Path) -> u64 {
    look_up(path).map_or(0, |mount| mount.device)
}

/// Where `path` ends, if following it stays on local file systems and it meets no link.
pub(super) fn local_mount(path: &Path) -> Option<Mount> {
    let climbs = names(path).any(|name| name == b"..");
    if climbs { None } else { look_up(path).filter(|mount| mount.local) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_local_only_if_every_mount_above_it_is() {
        let mounts = parse(
            b"1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n\
              2 1 0:40 / /mnt/my\\040share rw - fuse.sshfs host: rw\n\
              3 2 0:41 / /mnt/my\\040share/tmp rw shared:2 master:3 - tmpfs tmpfs rw\n\
              4 1 0:42 / /net rw - nfs4 host:/ rw\n\
              5 4 0:43 / /net rw - tmpfs tmpfs rw\n",
        );
        let found = |path| find(&mounts, Path::new(path)).map(|m| (m.device, m.local));
        let device = rustix::fs::makedev;
        assert_eq!(found("/mnt/my shared"), Some((device(8, 1), true)));
        assert_eq!(found("/mnt/my share/a"), Some((device(0, 40), false)));
        assert_eq!(found("/mnt/my share/tmp/a"), Some((device(0, 41), false)));
        assert_eq!(found("/net/a"), Some((device(0, 43), false)));
        assert_eq!(found("//mnt/./my share/"), Some((device(0, 40), false)));
        assert_eq!(found("/elsewhere/net"), Some((device(8, 1), true)));
    }
}
