//! Each host's disk, and the files that are open on it.
//!
//! It promises what POSIX does and no more. At a crash, each change that no sync has covered is
//! kept or lost whatever became of the others, and a write may be torn at any sector.

mod attributes;
mod content;
mod corruption;
mod names;
mod tree;
mod whole_file;

pub(super) use tree::Disk;

use super::limits;
use super::strikes::{Strike, tell};
use super::token::Object;
use super::world::{HostId, World};
use crate::proactor::{FileTraits, Handle, HandleKind, Lock, Metadata, OpenFlags, Volume};
use crate::slots::Key;
use content::{Change, Content, Damage};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;
use tree::{Body, Follow, Inode, UMASK};

pub(super) struct OpenFile {
    host: HostId,
    inode: Inode,
    flags: OpenFlags,
    lock: Lock,
    pub path: Arc<Path>,
}

fn io_error() -> io::Error {
    io::Error::other("input/output error (simulated)")
}

fn not_open_for(what: &str) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, format!("the file is not open for {what}"))
}

impl World {
    /// The host's disk, unless it fails this time.
    pub fn disk(&mut self, host: HostId) -> io::Result<&mut Disk> {
        match self.io_fault(host) {
            Some(_) => Err(io_error()),
            None => Ok(&mut self.hosts[host].disk),
        }
    }

    fn io_fault(&mut self, host: HostId) -> Option<Strike> {
        let strike = self.strikes.roll(host, "I/O error", self.faults.io_errors)?;
        tell!(self, host, strike.id, "I/O ERROR: {}", self.doing.as_deref().unwrap_or("a file"));
        Some(strike)
    }

    pub fn open(&mut self, host: HostId, path: &Arc<Path>, flags: OpenFlags) -> io::Result<Handle> {
        let follow = match flags {
            OpenFlags { no_symlinks: true, .. } => Follow::None,
            OpenFlags { create_new: true, .. } => Follow::AllButLast,
            _ => Follow::All,
        };
        let entry = self.disk(host)?.reach(path, follow)?;
        let inode = match entry.node {
            Some(_) if flags.create_new => return Err(ErrorKind::AlreadyExists.into()),
            Some(inode) => inode,
            None if flags.create || flags.create_new => {
                let inode = self.create(host, entry, Body::File(Content::default()));
                self.hosts[host].disk.nodes[inode].mode = flags.new_mode() & !UMASK;
                inode
            }
            None => return Err(ErrorKind::NotFound.into()),
        };
        if flags.writes() {
            let content = self.hosts[host].disk.content(inode)?;
            content.path = Some(path.clone());
            if flags.truncate && content.visible.len > 0 {
                self.apply(host, inode, Change::SetLen(0))?;
            }
        }
        let disk = &mut self.hosts[host].disk;
        disk.nodes[inode].opens += 1;
        let (metadata, cache) = (disk.metadata(inode), Default::default());
        let traits =
            FileTraits { metadata, flags, volume: Volume::Disk, cache, length: Default::default() };
        let file = self.files.insert(OpenFile {
            host,
            inode,
            flags,
            lock: Lock::None,
            path: path.clone(),
        });
        Ok(Handle::simulated(self.token(Object::File(file)), HandleKind::File, Some(traits)))
    }

    pub fn close_file(&mut self, file: Key) {
        if let Some(OpenFile { host, inode, .. }) = self.files.remove(file) {
            self.hosts[host].disk.nodes[inode].opens -= 1;
        }
    }

    pub fn file_metadata(&self, file: Key) -> Metadata {
        let OpenFile { host, inode, .. } = self.files[file];
        self.hosts[host].disk.metadata(inode)
    }

    pub fn read(&mut self, file: Key, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let OpenFile { host, inode, flags, .. } = self.files[file];
        if flags.writes() && !flags.read {
            return Err(not_open_for("reading"));
        }
        Ok(self.disk(host)?.content(inode)?.visible.read(offset, len))
    }

    /// Writes at `offset`, or at the end if that is `None` or the file was opened to append.
    pub fn write(&mut self, file: Key, offset: Option<u64>, data: &[u8]) -> io::Result<()> {
        let offset = offset.filter(|_| !self.files[file].flags.append);
        let offset = offset.unwrap_or_else(|| self.file_metadata(file).len);
        let OpenFile { host, inode, flags, .. } = self.files[file];
        if !flags.writes() {
            return Err(not_open_for("writing"));
        }
        let written = self.io_fault(host).map(|mut strike| strike.random.index(data.len()));
        let (fails, mut data) = (written.is_some(), data[..written.unwrap_or(data.len())].to_vec());
        if !data.is_empty() {
            let stray = self.spoil_write(file, offset, &mut data)?;
            for change in [Change::Write(offset, data)].into_iter().chain(stray) {
                self.change_file(file, change)?;
            }
        }
        // Only a write that is reported as done has been made durable.
        if flags.dsync && !fails && self.hosts[host].is_up {
            self.hosts[host].disk.content(inode)?.sync(self.now);
        }
        if fails { Err(io_error()) } else { Ok(()) }
    }

    pub fn set_len(&mut self, file: Key, len: u64) -> io::Result<()> {
        self.disk(self.files[file].host)?;
        self.change_file(file, Change::SetLen(len))
    }

    pub fn allocate(&mut self, file: Key, offset: u64, len: u64) -> io::Result<()> {
        self.disk(self.files[file].host)?;
        self.change_file(file, Change::Allocate(offset, len))
    }

    fn change_file(&mut self, file: Key, change: Change) -> io::Result<()> {
        let OpenFile { host, inode, flags, .. } = self.files[file];
        match change {
            _ if !flags.writes() => Err(not_open_for("writing")),
            Change::Write(_, data) if data.is_empty() => Ok(()),
            change => self.apply(host, inode, change),
        }
    }

    fn apply(&mut self, host: HostId, inode: Inode, change: Change) -> io::Result<()> {
        let (now, timestamp) = (self.now, self.timestamp(host));
        if let growth @ 1.. = self.hosts[host].disk.content(inode)?.visible.growth(&change) {
            if let Some(mut strike) = self.strikes.roll(host, "full disk", self.faults.full_disk) {
                let outage = strike.random.within(limits::OUTAGE);
                tell!(self, host, strike.id, "FULL disk for {outage:.3?}");
                self.hosts[host].disk.full_until = Some(now + outage);
            }
            let disk = &self.hosts[host].disk;
            let is_full = disk.full_until.is_some_and(|until| now < until);
            if is_full || growth > disk.size.saturating_sub(disk.used()) {
                let message = "no space left on device (simulated)";
                return Err(io::Error::new(ErrorKind::StorageFull, message));
            }
        }
        let disk = &mut self.hosts[host].disk;
        disk.content(inode)?.change(change, now);
        disk.nodes[inode].touch(timestamp);
        Ok(())
    }

    /// As on Linux, what a failed sync was to save stays readable, but no later sync saves it. Direct
    /// I/O has no cache to keep it in, so there it is gone at once.
    pub fn sync(&mut self, file: Key, started: Instant) -> io::Result<()> {
        let OpenFile { host, inode, flags, .. } = self.files[file];
        let result = self.disk(host).map(drop);
        let (disk, mut damage) = (&mut self.hosts[host].disk, Damage::new(&mut self.strikes, host));
        match (&mut disk.nodes[inode].body, &result) {
            (Body::File(content), Ok(())) => content.sync(started),
            (Body::File(content), Err(_)) if flags.direct => content.crash(&mut damage),
            (Body::File(content), Err(_)) => content.abandon_unsynced(&mut damage),
            (Body::Folder(_), Ok(())) => disk.sync_folder(inode, started),
            (Body::Folder(_) | Body::Link(_), _) => {}
        }
        damage.losses.into_iter().for_each(|(id, text)| self.tell(host, Some(id), &text));
        result
    }

    /// Closes a stopped program's files, which frees their locks.
    pub fn close_files(&mut self, host: HostId) {
        let open = self.files.iter().filter(|(_, file)| file.host == host);
        open.map(|(key, _)| key).collect::<Vec<_>>().into_iter().for_each(|f| self.close_file(f));
    }

    pub fn crash_disk(&mut self, host: HostId) {
        let mut damage = Damage::new(&mut self.strikes, host);
        self.hosts[host].disk.crash(&mut damage);
        damage.losses.into_iter().for_each(|(id, text)| self.tell(host, Some(id), &text));
    }
}
