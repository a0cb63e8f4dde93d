//! A disk that is wrong and does not say so. A read sees the damage at once, as it would if the page
//! cache had let go of the right bytes.

use super::OpenFile;
use super::content::{Change, cut};
use crate::proactor::sim::limits::SECTOR;
use crate::proactor::sim::strikes::tell;
use crate::proactor::sim::world::{HostId, World};
use crate::slots::Key;
use std::io::{self, ErrorKind};
use std::path::Path;

impl World {
    /// May spoil `data`, which is about to be written at `offset`. A misdirected part of it is
    /// returned, as a write to where it went.
    pub(super) fn spoil_write(
        &mut self,
        file: Key,
        offset: u64,
        data: &mut [u8],
    ) -> io::Result<Option<Change>> {
        let OpenFile { host, inode, .. } = self.files[file];
        if let Some(mut strike) = self.strikes.roll(host, "flip", self.faults.corrupted_blocks) {
            let at = strike.random.index(data.len());
            data[at] ^= 1 << strike.random.index(8);
            let (path, at) = (&self.files[file].path, offset + at as u64);
            tell!(self, host, strike.id, "CORRUPTED byte {at} of {path:?}");
        }
        let Some(mut strike) = self.strikes.roll(host, "stray", self.faults.misdirected_writes)
        else {
            return Ok(None);
        };
        let mut parts: Vec<_> = cut(offset, data.len(), SECTOR).collect();
        let (at, part) = parts.swap_remove(strike.random.index(parts.len()));
        let old = &self.hosts[host].disk.content(inode)?.visible;
        let (mut stray, mut kept) = (data[part.clone()].to_vec(), old.read(at, part.len()));
        let len = old.len.max(offset + data.len() as u64);
        kept.resize(part.len(), 0);
        data[part].copy_from_slice(&kept);

        let (sectors, own) = (len.div_ceil(SECTOR), at / SECTOR);
        // In a file of one sector, it goes past the end and is lost.
        let other = (own + 1 + strike.random.below(sectors - 1)) % sectors.max(2);
        let to = other * SECTOR + at % SECTOR;
        let (count, path) = (stray.len(), &self.files[file].path);
        tell!(self, host, strike.id, "MISDIRECTED {count} bytes of {path:?} from {at} to {to}");
        stray.truncate(len.saturating_sub(to).min(SECTOR) as usize);
        Ok(Some(Change::Write(to, stray)))
    }

    /// Flips a bit of the byte at `offset` of a file, whose times do not move.
    pub fn corrupt(&mut self, host: HostId, path: &Path, offset: u64) -> io::Result<()> {
        let disk = &mut self.hosts[host].disk;
        let inode = disk.find(path)?;
        let len = disk.content(inode)?.visible.len;
        if offset >= len {
            let message = format!("{path:?} has {len} bytes, so there is none at {offset}");
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        if self.script(host, format_args!("CORRUPTED byte {offset} of {path:?}")) {
            self.hosts[host].disk.content(inode)?.flip(offset);
        }
        Ok(())
    }
}
