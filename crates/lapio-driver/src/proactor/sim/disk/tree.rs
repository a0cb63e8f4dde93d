//! A disk's files and folders. A name is durable only once its folder is synced, whatever has been
//! done for the file that it names. Modes and times are durable at once, and a mode refuses nobody.

use super::content::{Content, Damage};
use crate::os;
use crate::proactor::sim::limits;
use crate::proactor::{DirEntry, FileKind, Metadata};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::{Component, MAIN_SEPARATOR_STR, Path, PathBuf};
use std::time::Instant;
use std::{env, fs};

/// A node's position in `Disk::nodes`. None is used twice.
pub(super) type Inode = usize;

const ROOT: Inode = 0;
/// Symbolic links that one path may follow, as on Linux.
const MAX_LINKS: usize = 40;
/// The bits that a new file's or folder's mode never gets.
pub(super) const UMASK: u16 = 0o022;

pub(super) struct Node {
    pub body: Body,
    pub modified: i64,
    pub changed: i64,
    pub accessed: i64,
    pub mode: u16,
    /// It takes space while it has any names or opens.
    pub names: u32,
    pub opens: usize,
}

impl Node {
    fn new(body: Body, now: i64) -> Node {
        let mode = match body {
            Body::File(_) => 0o666 & !UMASK,
            Body::Folder(_) => 0o777 & !UMASK,
            Body::Link(_) => 0o777,
        };
        Node { body, modified: now, changed: now, accessed: now, mode, names: 0, opens: 0 }
    }

    /// Notes that its content has changed.
    pub fn touch(&mut self, timestamp: i64) {
        (self.modified, self.changed) = (timestamp, timestamp);
    }
}

pub(super) enum Body {
    File(Content),
    Folder(Folder),
    Link(PathBuf),
}

#[derive(Default)]
pub(super) struct Folder {
    visible: BTreeMap<OsString, Inode>,
    durable: BTreeMap<OsString, Inode>,
    /// The real folder that it starts as a copy of, and the names that have been copied so far.
    mirror: Option<(PathBuf, BTreeSet<OsString>)>,
}

/// Where a name is or would be, and what it names.
#[derive(Clone)]
pub(super) struct Entry {
    pub folder: Inode,
    pub name: OsString,
    pub node: Option<Inode>,
}

/// Which of the symbolic links in a path are followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Follow {
    All,
    AllButLast,
    /// Meeting one is an error.
    None,
}

pub(in crate::proactor::sim) struct Disk {
    pub size: u64,
    pub(super) full_until: Option<Instant>,
    pub(super) nodes: Vec<Node>,
    /// Unsynced changes to folders, oldest first. Each survives a crash whole or not at all.
    journal: Vec<(Instant, Vec<Entry>)>,
    working_folder: PathBuf,
}

fn set(names: &mut BTreeMap<OsString, Inode>, entry: &Entry) -> Option<Inode> {
    match entry.node {
        Some(node) => names.insert(entry.name.clone(), node),
        None => names.remove(&entry.name),
    }
}

impl Disk {
    pub fn new(timestamp: i64) -> Disk {
        let root = Node { names: 1, ..Node::new(Body::Folder(Folder::default()), timestamp) };
        Disk {
            size: limits::DISK,
            full_until: None,
            nodes: vec![root],
            journal: Vec::new(),
            working_folder: MAIN_SEPARATOR_STR.into(),
        }
    }

    /// Has each name copied from the real file system when it is first looked for.
    pub fn mirror_real_files(&mut self) -> io::Result<()> {
        self.working_folder = env::current_dir()?;
        self.folder(ROOT)?.mirror = Some((MAIN_SEPARATOR_STR.into(), BTreeSet::new()));
        Ok(())
    }

    pub(super) fn add(&mut self, body: Body, timestamp: i64) -> Inode {
        self.nodes.push(Node::new(body, timestamp));
        self.nodes.len() - 1
    }

    fn folder(&mut self, inode: Inode) -> io::Result<&mut Folder> {
        match &mut self.nodes[inode].body {
            Body::Folder(folder) => Ok(folder),
            _ => Err(ErrorKind::NotADirectory.into()),
        }
    }

    pub(super) fn content(&mut self, inode: Inode) -> io::Result<&mut Content> {
        match &mut self.nodes[inode].body {
            Body::File(content) => Ok(content),
            Body::Folder(_) => Err(ErrorKind::IsADirectory.into()),
            Body::Link(_) => Err(os::symlink_refusal()),
        }
    }

    pub(super) fn used(&self) -> u64 {
        let space = |node: &Node| match &node.body {
            Body::File(content) if node.names > 0 || node.opens > 0 => content.visible.space(),
            _ => 0,
        };
        self.nodes.iter().map(space).sum()
    }

    fn child(&mut self, parent: Inode, name: &OsStr) -> io::Result<Option<Inode>> {
        if let Some((real, copied)) = &mut self.folder(parent)?.mirror
            && !copied.contains(name)
        {
            let real = real.join(name);
            if let Some(body) = self.copy_real(&real)? {
                let node = self.add(body, self.nodes[ROOT].modified);
                self.nodes[node].names = 1;
                let folder = self.folder(parent)?;
                folder.visible.insert(name.to_owned(), node);
                folder.durable.insert(name.to_owned(), node);
            }
            self.folder(parent)?.mirror.iter_mut().for_each(|(_, copied)| {
                copied.insert(name.to_owned());
            });
        }
        Ok(self.folder(parent)?.visible.get(name).copied())
    }

    fn copy_real(&self, real: &Path) -> io::Result<Option<Body>> {
        Ok(match fs::metadata(real) {
            Ok(found) if found.is_dir() => {
                let mirror = Some((real.to_owned(), BTreeSet::new()));
                Some(Body::Folder(Folder { mirror, ..Folder::default() }))
            }
            Ok(found) if found.len() > self.size.saturating_sub(self.used()) => {
                let message = format!("{real:?} does not fit on the simulator's disk");
                return Err(io::Error::new(ErrorKind::FileTooLarge, message));
            }
            Ok(found) if found.is_file() => {
                Some(Body::File(Content::already_durable(&fs::read(real)?)))
            }
            _ => None,
        })
    }

    /// The entries from the root down to `path`, of which only the last may name nothing.
    pub(super) fn walk(&mut self, path: &Path, follow: Follow) -> io::Result<Vec<Entry>> {
        if path.as_os_str().is_empty() {
            return Err(ErrorKind::NotFound.into());
        }
        let mut trail = vec![Entry { folder: ROOT, name: OsString::new(), node: Some(ROOT) }];
        self.descend(&mut trail, &self.working_folder.join(path), follow, &mut 0)?;
        Ok(trail)
    }

    /// Extends `trail` by `path`, and counts the `links` that it follows.
    fn descend(
        &mut self,
        trail: &mut Vec<Entry>,
        path: &Path,
        follow: Follow,
        links: &mut usize,
    ) -> io::Result<()> {
        // `components` drops these endings, which say that the last name must be a folder.
        let text = path.as_os_str().as_encoded_bytes();
        let ends_in_folder = text.ends_with(b"/") || text.ends_with(b"/.");
        if path.has_root() {
            trail.truncate(1);
        }
        let mut parts = path.components().peekable();
        while let Some(part) = parts.next() {
            let folder = trail[trail.len() - 1].node.ok_or(ErrorKind::NotFound)?;
            self.folder(folder)?;
            let mut name = part.as_os_str().to_owned();
            match part {
                Component::ParentDir => trail.truncate((trail.len() - 1).max(1)),
                Component::RootDir | Component::CurDir => {}
                Component::Prefix(_) | Component::Normal(_) => {
                    if matches!(part, Component::Prefix(_)) {
                        name.push(MAIN_SEPARATOR_STR);
                    }
                    let node = self.child(folder, &name)?;
                    let is_last = parts.peek().is_none() && !ends_in_folder;
                    match node.map(|node| &self.nodes[node].body) {
                        Some(Body::Link(target)) if !(is_last && follow == Follow::AllButLast) => {
                            *links += 1;
                            if follow == Follow::None || *links > MAX_LINKS {
                                return Err(os::symlink_refusal());
                            }
                            self.descend(trail, &target.clone(), Follow::All, links)?;
                        }
                        _ => trail.push(Entry { folder, node, name }),
                    }
                }
            }
        }
        match trail[trail.len() - 1].node {
            Some(last) if ends_in_folder => self.folder(last).map(drop),
            _ => Ok(()),
        }
    }

    pub(super) fn reach(&mut self, path: &Path, follow: Follow) -> io::Result<Entry> {
        Ok(self.walk(path, follow)?.pop().expect("the root is always there"))
    }

    /// The last name of `path` itself, even if it is a link.
    pub(super) fn entry(&mut self, path: &Path) -> io::Result<Entry> {
        self.reach(path, Follow::AllButLast)
    }

    /// What `path` leads to.
    pub(super) fn find(&mut self, path: &Path) -> io::Result<Inode> {
        self.reach(path, Follow::All)?.node.ok_or(ErrorKind::NotFound.into())
    }

    /// As `find`, but a last name that is a link is not followed.
    pub(super) fn find_link(&mut self, path: &Path) -> io::Result<Inode> {
        self.entry(path)?.node.ok_or(ErrorKind::NotFound.into())
    }

    pub(super) fn metadata(&self, inode: Inode) -> Metadata {
        let Node { ref body, modified, changed, accessed, mode, names, .. } = self.nodes[inode];
        let (kind, len) = match body {
            Body::File(content) => (FileKind::File, content.visible.len),
            Body::Folder(_) => (FileKind::Dir, 0),
            Body::Link(target) => (FileKind::Symlink, target.as_os_str().len() as u64),
        };
        let (device, inode, links, local) = (1, inode as u64 + 1, names, true);
        Metadata { len, modified, changed, accessed, device, inode, links, mode, kind, local }
    }

    pub fn link_metadata(&mut self, path: &Path) -> io::Result<Metadata> {
        self.find_link(path).map(|inode| self.metadata(inode))
    }

    pub fn read_link(&mut self, path: &Path) -> io::Result<PathBuf> {
        match self.find_link(path).map(|inode| &self.nodes[inode].body)? {
            Body::Link(target) => Ok(target.clone()),
            _ => Err(io::Error::new(ErrorKind::InvalidInput, "it is not a symbolic link")),
        }
    }

    pub fn path_metadata(&mut self, path: &Path) -> io::Result<Metadata> {
        self.find(path).map(|inode| self.metadata(inode))
    }

    pub fn canonicalize(&mut self, path: &Path) -> io::Result<PathBuf> {
        self.find(path)?;
        let names = self.walk(path, Follow::All)?.into_iter().skip(1).map(|entry| entry.name);
        Ok(std::iter::once(MAIN_SEPARATOR_STR.into()).chain(names).collect())
    }

    pub(super) fn list(&mut self, inode: Inode) -> io::Result<Vec<(OsString, Inode)>> {
        if let Some((real, _)) = &self.folder(inode)?.mirror {
            let names: io::Result<BTreeSet<_>> =
                fs::read_dir(real)?.map(|entry| Ok(entry?.file_name())).collect();
            names?.iter().try_for_each(|name| self.child(inode, name).map(drop))?;
        }
        Ok(self.folder(inode)?.visible.clone().into_iter().collect())
    }

    pub fn read_dir(&mut self, path: &Path) -> io::Result<Vec<DirEntry>> {
        let names = self.find(path).and_then(|folder| self.list(folder))?;
        let describe = |(name, node)| {
            let own = self.metadata(node);
            let metadata = self.path_metadata(&path.join(&name)).unwrap_or(own);
            DirEntry { name, metadata, is_symlink: own.is_symlink() }
        };
        Ok(names.into_iter().map(describe).collect())
    }

    /// Makes each of `entries` so, as one change.
    pub(super) fn edit(&mut self, entries: Vec<Entry>, now: Instant, timestamp: i64) {
        for entry in &entries {
            let old = set(&mut self.folder(entry.folder).expect("it was walked").visible, entry);
            self.nodes[entry.folder].touch(timestamp);
            entry.node.into_iter().for_each(|new| self.nodes[new].names += 1);
            old.into_iter().for_each(|old| self.nodes[old].names -= 1);
        }
        self.journal.push((now, entries));
    }

    fn make_durable(&mut self, entries: &[Entry]) {
        for entry in entries {
            set(&mut self.folder(entry.folder).expect("it was walked").durable, entry);
        }
    }

    pub(super) fn sync_folder(&mut self, folder: Inode, started: Instant) {
        for (at, entries) in std::mem::take(&mut self.journal) {
            if at > started || entries.iter().all(|entry| entry.folder != folder) {
                self.journal.push((at, entries));
                continue;
            }
            self.make_durable(&entries);
            // A rename reaches into a second folder, whose older changes must not undo it.
            for (_, older) in &mut self.journal {
                older.retain(|old| {
                    entries.iter().all(|new| (new.folder, &new.name) != (old.folder, &old.name))
                });
            }
        }
    }

    pub(super) fn crash(&mut self, damage: &mut Damage<'_>) {
        for (_, entries) in std::mem::take(&mut self.journal) {
            let Some(strike) = damage.roll("unsynced name", 0.5) else {
                self.make_durable(&entries);
                continue;
            };
            let names = Vec::from_iter(entries.iter().map(|entry| &entry.name));
            damage.losses.push((strike.id, format!("LOST unsynced change to the names {names:?}")));
        }
        let mut named = vec![ROOT];
        for node in &mut self.nodes {
            node.names = 0;
            match &mut node.body {
                Body::File(content) => content.crash(damage),
                Body::Folder(folder) => {
                    folder.visible = folder.durable.clone();
                    named.extend(folder.visible.values());
                }
                Body::Link(_) => {}
            }
        }
        named.into_iter().for_each(|inode| self.nodes[inode].names += 1);
    }
}
