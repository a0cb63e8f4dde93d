//! Modes, times and locks.

use super::OpenFile;
use super::tree::Inode;
use crate::os::{Attribute, Lock, since_epoch};
use crate::proactor::sim::world::{HostId, World};
use crate::slots::Key;
use std::io;

impl World {
    pub(super) fn set_attribute(&mut self, host: HostId, inode: Inode, attribute: Attribute) {
        let timestamp = self.timestamp(host);
        let node = &mut self.hosts[host].disk.nodes[inode];
        let stamp = |time| since_epoch(time).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        match attribute {
            Attribute::Mode(mode) => node.mode = mode as u16,
            Attribute::Times(times) => {
                node.accessed = times.accessed.map_or(node.accessed, stamp);
                node.modified = times.modified.map_or(node.modified, stamp);
            }
        }
        node.changed = timestamp;
    }

    pub fn set_file_attribute(&mut self, file: Key, attribute: Attribute) -> io::Result<()> {
        let OpenFile { host, inode, .. } = self.files[file];
        self.disk(host)?;
        self.set_attribute(host, inode, attribute);
        Ok(())
    }

    /// As with `flock`, the old lock is given up even if the new one is refused.
    pub fn try_lock(&mut self, file: Key, lock: Lock) -> bool {
        self.files[file].lock = Lock::None;
        let OpenFile { host, inode, .. } = self.files[file];
        let is_refused = self.files.iter().any(|(_, other)| {
            (other.host, other.inode) == (host, inode)
                && matches!(
                    (other.lock, lock),
                    (Lock::Exclusive, Lock::Shared)
                        | (Lock::Shared | Lock::Exclusive, Lock::Exclusive)
                )
        });
        self.files[file].lock = if is_refused { Lock::None } else { lock };
        !is_refused
    }
}
