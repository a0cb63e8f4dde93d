//! Each host's disk, and the files that are open on it.
//!
//! It promises what POSIX does and no more. At a crash, each change that no sync has covered is
//! kept or lost whatever became of the others, and a write may be torn at any sector.

mod attributes;
mod content;
mod names;
mod tree;
mod whole_file;

pub(super) use tree::Disk;

use super::limits;
use super::token::Object;
use super::trace::note;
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
        match self.random.chance(self.faults.io_errors) {
            true => Err(io_error()),
            false => Ok(&mut self.hosts[host].disk),
        }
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
        if flags.writes() && self.hosts[host].disk.content(inode)?.visible.len > 0 && flags.truncate
        {
            self.apply(host, inode, Change::SetLen(0))?;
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
        let fails = self.random.chance(self.faults.io_errors);
        let len = if fails { self.random.index(data.len()) } else { data.len() };
        self.change_file(file, Change::Write(offset, data[..len].to_vec()))?;
        let OpenFile { host, inode, flags, .. } = self.files[file];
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
        let (now, timestamp) = (self.now, self.timestamp());
        let disk = &mut self.hosts[host].disk;
        if let growth @ 1.. = disk.content(inode)?.visible.growth(&change) {
            if self.random.chance(self.faults.full_disk) {
                disk.full_until = Some(now + self.random.within(limits::OUTAGE));
            }
            let is_full = disk.full_until.is_some_and(|until| now < until);
            if is_full || growth > disk.size.saturating_sub(disk.used()) {
                let message = "no space left on device (simulated)";
                return Err(io::Error::new(ErrorKind::StorageFull, message));
            }
        }
        disk.content(inode)?.change(change, now);
        disk.nodes[inode].touch(timestamp);
        Ok(())
    }

    /// As on Linux, what a failed sync was to save stays readable, but no later sync saves it. Direct
    /// I/O has no cache to keep it in, so there it is gone at once.
    pub fn sync(&mut self, file: Key, started: Instant) -> io::Result<()> {
        let OpenFile { host, inode, flags, .. } = self.files[file];
        let result = self.disk(host).map(drop);
        let disk = &mut self.hosts[host].disk;
        match (&mut disk.nodes[inode].body, &result) {
            (Body::File(content), Ok(())) => content.sync(started),
            (Body::File(content), Err(_)) if flags.direct => {
                content.crash(&mut self.random, &mut Damage::default());
            }
            (Body::File(content), Err(_)) => {
                content.abandon_unsynced(&mut self.random, &mut Damage::default());
            }
            (Body::Folder(_), Ok(())) => disk.sync_folder(inode, started),
            (Body::Folder(_) | Body::Link(_), _) => {}
        }
        result
    }

    pub fn crash_disk(&mut self, host: HostId) {
        let open = self.files.iter().filter(|(_, file)| file.host == host);
        open.map(|(key, _)| key).collect::<Vec<_>>().into_iter().for_each(|f| self.close_file(f));
        let Damage { kept, torn, lost } = self.hosts[host].disk.crash(&mut self.random);
        if kept + torn + lost > 0 {
            note!(self, host, "unsynced changes: {kept} kept, {torn} torn, {lost} lost");
        }
    }
}
