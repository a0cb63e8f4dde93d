//! Whole files, by the steps that a real backend takes. Any step may fail.

use super::tree::Inode;
use crate::os::whole_file::{MAX_READ, check_copy, folder_of, not_replaceable, too_large};
use crate::proactor::sim::world::{HostId, World};
use crate::proactor::{Attribute, OpenFlags, PathChange};
use crate::slots::Key;
use std::io::{self, ErrorKind};
use std::path::Path;

impl World {
    pub fn read_whole(&mut self, host: HostId, path: &Path) -> io::Result<Vec<u8>> {
        let disk = self.disk(host)?;
        let inode = disk.find(path)?;
        match &disk.content(inode)?.visible {
            bytes if bytes.len > MAX_READ => Err(too_large(MAX_READ)),
            bytes => Ok(bytes.read(0, usize::MAX)),
        }
    }

    /// Creates or empties `path`, and has `fill` write to it.
    fn rewrite(
        &mut self,
        host: HostId,
        path: &Path,
        fill: impl FnOnce(&mut World, Key) -> io::Result<()>,
    ) -> io::Result<Inode> {
        let flags = OpenFlags { write: true, create: true, truncate: true, ..Default::default() };
        let handle = self.open(host, &path.into(), flags)?;
        let file = self.file_of(&handle)?;
        fill(self, file).map(|()| self.files[file].inode)
    }

    pub(super) fn write_whole(
        &mut self,
        host: HostId,
        path: &Path,
        data: &[u8],
    ) -> io::Result<Inode> {
        self.rewrite(host, path, |world, file| world.write(file, Some(0), data))
    }

    pub fn copy(&mut self, host: HostId, from: &Path, to: &Path) -> io::Result<u64> {
        let disk = self.disk(host)?;
        let source = disk.path_metadata(from)?;
        check_copy(source.kind, disk.path_metadata(to).is_ok_and(|m| m.id() == source.id()))?;
        let data = self.read_whole(host, from)?;
        let copy = self.write_whole(host, to, &data)?;
        self.set_attribute(host, copy, Attribute::Mode(source.mode()));
        Ok(source.len)
    }

    pub(super) fn replace(&mut self, host: HostId, path: &Path, data: &[u8]) -> io::Result<()> {
        let disk = &mut self.hosts[host].disk;
        let (path, mode) = match disk.path_metadata(path) {
            Ok(old) if old.is_file() => (disk.canonicalize(path)?, Some(old.mode())),
            Ok(_) => return Err(not_replaceable()),
            Err(error) if error.kind() == ErrorKind::NotFound => (path.to_owned(), None),
            Err(error) => return Err(error),
        };
        let folder = folder_of(&path);
        let temporary = folder.join(format!(".lapio-{}.tmp", disk.nodes.len()));
        let written = self.rewrite(host, &temporary, |world, file| {
            world.write(file, Some(0), data)?;
            mode.map_or(Ok(()), |mode| world.set_file_attribute(file, Attribute::Mode(mode)))?;
            world.sync(file, world.now)
        });
        let renamed = written.and_then(|_| self.rename(host, &temporary, &path));
        renamed.inspect_err(|_| drop(self.remove(host, &temporary, false)))?;
        self.change_path(host, folder, &PathChange::SyncDir, self.now)
    }
}
