//! A disk that is as slow as a case likes: a FUSE file system that holds chosen requests until it is told to answer.
//!
//! Every name is a file of `FILE_LEN` bytes of `FILL`. Nothing is cached, so every call reaches the gate.
//! Or else every name is one real file, for a loop device to be made of.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use fuser::{
    BackgroundSession, Config, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation,
    INodeNo, LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyEmpty, ReplyEntry, ReplyOpen,
    ReplyWrite, Request, WriteFlags,
};

use crate::harness::WATCHDOG;
use crate::support::{Folder, compute_until};

pub const FILE_LEN: u64 = 1 << 20;
pub const FILL: u8 = b'f';
/// Reading from here on fails as it does when a network file system has lost its server.
pub const UNREACHABLE: u64 = FILE_LEN / 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Lookup,
    Stat,
    Open,
    Read,
    Write,
    Sync,
    Close,
}

type Answer = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Gate {
    holding: Vec<Call>,
    held: Vec<(Call, Answer)>,
    seen: Vec<Call>,
    fails_next_sync: bool,
}

impl Gate {
    fn open(&mut self) {
        self.holding.clear();
        self.held.drain(..).for_each(|(_, answer)| answer());
    }
}

pub struct GatedDisk {
    gate: Arc<Mutex<Gate>>,
    _mount: BackgroundSession,
    folder: Folder,
}

impl GatedDisk {
    pub fn mount() -> io::Result<GatedDisk> {
        GatedDisk::mount_with(None)
    }

    pub fn mount_with(image: Option<std::fs::File>) -> io::Result<GatedDisk> {
        let len = image.as_ref().map_or(Ok(FILE_LEN), |image| image.metadata().map(|m| m.len()))?;
        let (gate, folder) = (Arc::<Mutex<Gate>>::default(), Folder::new());
        let files = Files { gate: gate.clone(), inodes: Mutex::default(), image, len };
        let mount = fuser::spawn_mount(files, folder.path(""), &Config::default())?;
        // A process cannot end, even by a kill, while one of its threads waits for an answer from another.
        let rescued = gate.clone();
        std::thread::spawn(move || {
            std::thread::sleep(WATCHDOG / 4);
            let mut gate = rescued.lock().unwrap();
            let held: Vec<_> = gate.held.iter().map(|(call, _)| *call).take(10).collect();
            gate.open();
            drop(gate);
            assert!(held.is_empty(), "the case was stuck while the disk held {held:?}");
        });
        Ok(GatedDisk { gate, _mount: mount, folder })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path(name)
    }

    /// Holds these calls from now on.
    pub fn hold(&self, calls: &[Call]) {
        self.gate.lock().unwrap().holding = calls.to_vec();
    }

    /// Answers all that is held, and holds nothing more.
    pub fn release(&self) {
        self.gate.lock().unwrap().open();
    }

    /// Answers the oldest call that is held.
    pub fn release_oldest(&self) {
        (self.gate.lock().unwrap().held.remove(0).1)();
    }

    /// As the kernel does, the disk reports a failure to one sync only.
    pub fn fail_next_sync(&self) {
        self.gate.lock().unwrap().fails_next_sync = true;
    }

    /// How many such calls have reached the disk.
    pub fn seen(&self, call: Call) -> usize {
        self.gate.lock().unwrap().seen.iter().filter(|&&seen| seen == call).count()
    }

    /// Waits, without turning the loop, until at least `count` calls are held.
    #[track_caller]
    pub fn compute_until_holding(&self, count: usize) {
        compute_until("the calls reached the disk", || {
            self.gate.lock().unwrap().held.len() >= count
        });
    }
}

impl Drop for GatedDisk {
    fn drop(&mut self) {
        self.release();
    }
}

struct Files {
    gate: Arc<Mutex<Gate>>,
    inodes: Mutex<HashMap<OsString, u64>>,
    image: Option<std::fs::File>,
    len: u64,
}

impl Files {
    fn pass(&self, call: Call, answer: impl FnOnce() + Send + 'static) {
        let mut gate = self.gate.lock().unwrap();
        gate.seen.push(call);
        if gate.holding.contains(&call) {
            gate.held.push((call, Box::new(answer)))
        } else {
            answer()
        }
    }
}

fn attributes(ino: INodeNo, size: u64) -> FileAttr {
    FileAttr {
        ino,
        size,
        blocks: 0,
        atime: UNIX_EPOCH,
        mtime: UNIX_EPOCH,
        ctime: UNIX_EPOCH,
        crtime: UNIX_EPOCH,
        kind: if ino == INodeNo::ROOT { FileType::Directory } else { FileType::RegularFile },
        perm: 0o777,
        nlink: 1,
        uid: 0,
        gid: 0,
        rdev: 0,
        flags: 0,
        blksize: 4096,
    }
}

impl Filesystem for Files {
    fn lookup(&self, _: &Request, _: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let mut inodes = self.inodes.lock().unwrap();
        let next = inodes.len() as u64 + 2;
        let inode = INodeNo(*inodes.entry(name.into()).or_insert(next));
        let attributes = attributes(inode, self.len);
        self.pass(Call::Lookup, move || reply.entry(&Duration::ZERO, &attributes, Generation(0)));
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let attributes = attributes(inode, self.len);
        self.pass(Call::Stat, move || reply.attr(&Duration::ZERO, &attributes));
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        let flags = FopenFlags::FOPEN_DIRECT_IO | FopenFlags::FOPEN_PARALLEL_DIRECT_WRITES;
        self.pass(Call::Open, move || reply.opened(FileHandle(0), flags));
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        if let Some(image) = &self.image {
            let mut data = vec![0; size as usize];
            image.read_exact_at(&mut data, offset).unwrap();
            return self.pass(Call::Read, move || reply.data(&data));
        }
        if offset >= UNREACHABLE {
            return reply.error(fuser::Errno::ENOTCONN);
        }
        let len = FILE_LEN.saturating_sub(offset).min(size.into()) as usize;
        self.pass(Call::Read, move || reply.data(&vec![FILL; len]));
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        self.image.iter().for_each(|image| image.write_all_at(data, offset).unwrap());
        let len = data.len() as u32;
        self.pass(Call::Write, move || reply.written(len));
    }

    fn flush(&self, _: &Request, _: INodeNo, _: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        self.pass(Call::Close, || reply.ok());
    }

    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        let fails = std::mem::take(&mut self.gate.lock().unwrap().fails_next_sync);
        self.pass(
            Call::Sync,
            move || if fails { reply.error(fuser::Errno::EIO) } else { reply.ok() },
        );
    }
}
