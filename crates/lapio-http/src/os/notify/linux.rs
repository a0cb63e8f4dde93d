//! inotify, and the mount table, of whose changes inotify says nothing.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::{Notice, Volume, WatchId};
use crate::os::linux::setting;

/// The most events that are read in one go. It is what the kernel queues by default.
const BATCH: usize = 16_384;
const OVERLAY: u32 = 0x794c_7630;
/// ext4, XFS, Btrfs and F2FS stamp a file at the first write to each clean page of a mapping.
/// SquashFS and EROFS cannot be written.
const STAMPING: [u32; 6] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x7371_7368, 0xe0f5_e1e2];

/// Those of all loops.
static WATCHES: AtomicUsize = AtomicUsize::new(0);

pub struct Notifier {
    events: OwnedFd,
    mounts: File,
    /// Half of what the user may have, which leaves the rest to the user's other programs.
    most_watches: usize,
}

impl Notifier {
    pub fn new() -> io::Result<Self> {
        Ok(Notifier {
            mounts: File::open("/proc/self/mountinfo")?,
            events: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            most_watches: setting("fs/inotify/max_user_watches").unwrap_or(8192) as usize / 2,
        })
    }

    pub fn has_room(&self) -> bool {
        WATCHES.load(Relaxed) < self.most_watches
    }

    /// An inode that is watched already keeps its id. Call [`Self::note_added`] for a new one.
    pub fn add(&self, path: &Path, is_folder: bool) -> Option<WatchId> {
        use WatchFlags as Flag;
        let itself = Flag::ATTRIB | Flag::MOVE_SELF | Flag::DELETE_SELF;
        let content = match is_folder {
            true => Flag::CREATE | Flag::DELETE | Flag::MOVE | Flag::ONLYDIR,
            false => Flag::MODIFY | Flag::CLOSE_WRITE,
        };
        // Added to the old mask, since a file's path may have become that of a watched folder.
        let flags = itself | content | Flag::DONT_FOLLOW | Flag::MASK_ADD;
        inotify::add_watch(&self.events, path, flags).ok()
    }

    pub fn note_added(&self) {
        WATCHES.fetch_add(1, Relaxed);
    }

    pub fn remove(&self, id: WatchId) {
        WATCHES.fetch_sub(1, Relaxed);
        // The kernel has removed the watch of a deleted file itself.
        let _ = inotify::remove_watch(&self.events, id);
    }

    /// Tells of all that has happened since the last call. If nothing has, it is one system call.
    #[inline]
    pub fn drain(&self, mut tell: impl FnMut(Notice)) {
        let mut sources =
            [PollFd::new(&self.events, PollFlags::IN), PollFd::new(&self.mounts, PollFlags::PRI)];
        match rustix::io::retry_on_intr(|| poll(&mut sources, Some(&Timespec::default()))) {
            Ok(0) => {}
            Ok(_) if sources[1].revents().is_empty() => self.read_events(&mut tell),
            _ => {
                self.read_events(&mut tell);
                tell(Notice::Unknown);
            }
        }
    }

    fn read_events(&self, tell: &mut dyn FnMut(Notice)) {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut events = inotify::Reader::new(&self.events, &mut buffer);
        for _ in 0..BATCH {
            let event = match events.next() {
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => event,
                Err(Errno::AGAIN) => return,
                _ => break,
            };
            match event.file_name() {
                None => tell(Notice::Itself(event.wd())),
                // The attributes of what is in a folder are for its own watch to tell of.
                Some(_) if event.events().contains(ReadFlags::ATTRIB) => {}
                Some(name) => tell(Notice::Name(event.wd(), name.to_bytes())),
            }
        }
        tell(Notice::Unknown);
    }
}

impl Volume {
    /// This may wait for the disk.
    pub fn of(path: &Path, device: u64) -> io::Result<Self> {
        let system = rustix::fs::statfs(path)?;
        let (kind, is_overlay) = (system.f_type as u32, system.f_type as u32 == OVERLAY);
        // An overlay gives the figures of its upper layer, but not its kind. A tmpfs reserves no blocks.
        let is_on_disk = system.f_bavail < system.f_bfree;
        let stamps = STAMPING.contains(&kind) || (is_overlay && is_on_disk);
        Ok(Volume { device, stamps, is_overlay })
    }
}
