//! Making, moving and removing names, with the errors that POSIX gives.

use super::tree::{Body, Entry, Follow, Inode, UMASK};
use crate::proactor::sim::world::{HostId, World};
use crate::proactor::{Attribute, DirCursor, Outcome, PathChange, ScanEntry};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Instant;

impl World {
    fn edit(&mut self, host: HostId, entries: Vec<Entry>) {
        let timestamp = self.timestamp(host);
        self.hosts[host].disk.edit(entries, self.now, timestamp);
    }

    /// Gives the vacant `entry` a new file or folder.
    pub(super) fn create(&mut self, host: HostId, entry: Entry, body: Body) -> Inode {
        let timestamp = self.timestamp(host);
        let node = self.hosts[host].disk.add(body, timestamp);
        self.edit(host, vec![Entry { node: Some(node), ..entry }]);
        node
    }

    pub fn change_path(
        &mut self,
        host: HostId,
        path: &Path,
        change: &PathChange,
        started: Instant,
    ) -> io::Result<()> {
        let disk = self.disk(host)?;
        match change {
            PathChange::CreateDir { mode } => self.create_folder(host, path, *mode),
            PathChange::CreateDirAll { mode } => self.create_folders(host, path, *mode),
            PathChange::Rename { to } => self.rename(host, path, to),
            PathChange::SyncDir => {
                let folder = disk.find(&path.join("."))?;
                disk.sync_folder(folder, started);
                Ok(())
            }
            PathChange::RemoveFile => self.remove(host, path, false),
            PathChange::RemoveDir => self.remove(host, path, true),
            PathChange::RemoveDirAll => self.remove_all(host, path),
            PathChange::Symlink { target } if target.as_os_str().is_empty() => {
                Err(ErrorKind::NotFound.into())
            }
            PathChange::Symlink { target } => {
                let entry = self.vacant(host, path)?;
                self.create(host, entry, Body::Link(target.to_path_buf()));
                Ok(())
            }
            PathChange::HardLink { original } => self.hard_link(host, original, path),
            PathChange::Set(attribute) => {
                disk.find(path).map(|node| self.set_attribute(host, node, *attribute))
            }
            PathChange::SetLinkTimes(times) => {
                disk.find_link(path).map(|n| self.set_attribute(host, n, Attribute::Times(*times)))
            }
            PathChange::Write(data) => self.write_whole(host, path, data).map(drop),
            PathChange::Replace(data) => self.replace(host, path, data),
        }
    }

    /// A batch of any size, of the names that the folder had when the scan began.
    pub fn scan_dir(
        &mut self,
        host: HostId,
        path: &Path,
        cursor: Option<Box<DirCursor>>,
    ) -> io::Result<Outcome> {
        let disk = self.disk(host)?;
        let mut left = match cursor {
            Some(mut cursor) => std::mem::take(&mut cursor.simulated),
            None => {
                let names = disk.find(path).and_then(|folder| disk.list(folder))?;
                let describe = |(name, node)| ScanEntry { name, kind: disk.metadata(node).kind };
                let mut entries: Vec<_> = names.into_iter().map(describe).collect();
                self.random.shuffle(&mut entries);
                entries
            }
        };
        let batch = left.split_off(self.random.index(left.len()));
        Ok(Outcome::Scanned(batch, (!left.is_empty()).then(|| DirCursor::simulated(left).into())))
    }

    fn vacant(&mut self, host: HostId, path: &Path) -> io::Result<Entry> {
        let entry = self.hosts[host].disk.entry(path)?;
        if entry.node.is_some() { Err(ErrorKind::AlreadyExists.into()) } else { Ok(entry) }
    }

    fn hard_link(&mut self, host: HostId, original: &Path, link: &Path) -> io::Result<()> {
        let node = self.hosts[host].disk.find_link(original)?;
        let entry = self.vacant(host, link)?;
        if self.hosts[host].disk.metadata(node).is_dir() {
            return Err(io::Error::new(ErrorKind::PermissionDenied, "a folder has one name only"));
        }
        self.edit(host, vec![Entry { node: Some(node), ..entry }]);
        Ok(())
    }

    fn create_folder(&mut self, host: HostId, path: &Path, mode: u32) -> io::Result<()> {
        let entry = self.vacant(host, path)?;
        let node = self.create(host, entry, Body::Folder(Default::default()));
        self.hosts[host].disk.nodes[node].mode = mode as u16 & !UMASK;
        Ok(())
    }

    fn create_folders(&mut self, host: HostId, path: &Path, mode: u32) -> io::Result<()> {
        match (self.hosts[host].disk.path_metadata(path), path.parent()) {
            (Ok(found), _) if found.is_dir() => Ok(()),
            (Ok(_), _) => Err(ErrorKind::AlreadyExists.into()),
            (Err(error), _) if error.kind() != ErrorKind::NotFound => Err(error),
            (Err(_), None) => Ok(()),
            (Err(_), Some(parent)) => {
                self.create_folders(host, parent, mode)?;
                // With `..` in it, the path may lead to a folder by now.
                let is_there = self.hosts[host].disk.path_metadata(path).is_ok_and(|m| m.is_dir());
                if is_there { Ok(()) } else { self.create_folder(host, path, mode) }
            }
        }
    }

    /// Fails unless `node` is an empty folder, or else a file.
    fn check_removable(&mut self, host: HostId, node: Inode, is_folder: bool) -> io::Result<()> {
        let disk = &mut self.hosts[host].disk;
        match is_folder {
            true if disk.list(node)?.is_empty() => Ok(()),
            true => Err(ErrorKind::DirectoryNotEmpty.into()),
            false if disk.metadata(node).is_dir() => Err(ErrorKind::IsADirectory.into()),
            false => Ok(()),
        }
    }

    pub(super) fn remove(&mut self, host: HostId, path: &Path, is_folder: bool) -> io::Result<()> {
        let entry = self.hosts[host].disk.entry(path)?;
        self.check_removable(host, entry.node.ok_or(ErrorKind::NotFound)?, is_folder)?;
        if entry.name.is_empty() {
            return Err(ErrorKind::ResourceBusy.into());
        }
        self.edit(host, vec![Entry { node: None, ..entry }]);
        Ok(())
    }

    fn remove_all(&mut self, host: HostId, path: &Path) -> io::Result<()> {
        if self.hosts[host].disk.link_metadata(path)?.is_symlink() {
            return self.remove(host, path, false);
        }
        for entry in self.hosts[host].disk.read_dir(path)? {
            match entry.metadata.is_dir() {
                true => self.remove_all(host, &path.join(entry.name))?,
                false => self.remove(host, &path.join(entry.name), false)?,
            }
        }
        self.remove(host, path, true)
    }

    pub(super) fn rename(&mut self, host: HostId, from: &Path, to: &Path) -> io::Result<()> {
        let disk = &mut self.hosts[host].disk;
        let (source, mut trail) = (disk.entry(from)?, disk.walk(to, Follow::AllButLast)?);
        let node = source.node.ok_or(ErrorKind::NotFound)?;
        let (target, is_folder) =
            (trail.pop().expect("it has an end"), disk.metadata(node).is_dir());
        if target.node == Some(node) {
            return Ok(());
        }
        if trail.iter().any(|above| above.node == Some(node)) {
            return Err(io::Error::new(
                ErrorKind::InvalidInput,
                "a folder cannot move into itself",
            ));
        }
        if let Some(replaced) = target.node {
            self.check_removable(host, replaced, is_folder)?;
        }
        self.edit(host, vec![Entry { node: Some(node), ..target }, Entry { node: None, ..source }]);
        Ok(())
    }
}
