//! Promise 5 on a local file system: ext4 on a block device that answers only when told to.
//!
//! Unlike on FUSE, lapio does here whatever it believes will not wait. A wrong belief stops the loop
//! until the gate's rescue, which fails the case.

use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use lapio::fs::File;
use rustix::fs::{Advice, fadvise};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::gated_disk::{Call, GatedDisk};
use super::strace;
use crate::harness::{Case, Need};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    let cases = [
        Case::plain(send_file_does_not_wait_for_pages_that_another_reader_is_fetching),
        Case::plain(send_file_does_not_wait_for_a_file_that_was_just_sent_and_evicted),
        Case::plain(send_file_does_not_wait_for_an_evicted_file_that_is_partly_back),
        Case::plain(looking_at_a_path_does_not_wait_for_its_inode),
        Case::plain(dropping_a_deleted_file_does_not_wait_for_its_blocks),
        Case::plain(closing_a_deleted_file_does_not_wait_for_its_blocks),
        Case::plain(loop_leaves_a_changed_mount_table_to_the_pool),
        #[cfg(feature = "tokio")]
        Case::plain(compat::cold_calls_do_not_wait_on_the_calling_thread).unnamed_backend(),
        #[cfg(feature = "tokio")]
        Case::plain(compat::dropping_a_deleted_file_does_not_wait).unnamed_backend(),
    ];
    cases.into_iter().map(|case| case.needs(Need::BlockDevice)).collect()
}

/// One is short enough for lapio to read it and see, and the other is not.
const FILES: [(&str, usize); 2] = [("folder/short", 64 << 10), ("folder/long", LARGE)];

struct LocalDisk {
    folder: Folder,
    gate: GatedDisk,
}

fn run(command: &mut Command) -> io::Result<()> {
    let output = command.output()?;
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

impl LocalDisk {
    /// Holds `FILES`, of which nothing is in memory.
    fn mount() -> io::Result<LocalDisk> {
        let folder = Folder::new();
        let (source, image) = (folder.path("source"), folder.path("image"));
        fs::create_dir_all(source.join("folder"))?;
        fs::create_dir(folder.path("mount"))?;
        FILES.iter().try_for_each(|&(name, len)| fs::write(source.join(name), pattern(1, len)))?;
        run(Command::new("mkfs.ext4").args(["-b4096", "-d"]).arg(source).arg(&image).arg("16M"))?;
        let gate =
            GatedDisk::mount_with(Some(fs::File::options().read(true).write(true).open(image)?))?;
        // The kernel must not read anything early that a case needs to be cold.
        let options = "loop,noatime,noinit_itable,no_prefetch_block_bitmaps";
        run(Command::new("mount")
            .args(["-o", options])
            .arg(gate.path("image"))
            .arg(folder.path("mount")))?;
        Ok(LocalDisk { folder, gate })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path("mount").join(name)
    }

    /// Starts something that needs the disk, and shows that the loop goes on meanwhile.
    async fn while_stuck<T>(&self, start: impl FnOnce() -> T) -> io::Result<T> {
        self.gate.hold(&[Call::Read, Call::Write, Call::Sync]);
        let started = start();
        self.gate.compute_until_holding(1);
        exercise_the_loop().await?;
        self.gate.release();
        Ok(started)
    }
}

impl Drop for LocalDisk {
    fn drop(&mut self) {
        self.gate.release();
        // A pool thread may still be closing a file, and the device must go before its image.
        let mut unmount = Command::new("umount");
        unmount.arg(self.folder.path("mount"));
        compute_until("it is unmounted", || unmount.output().unwrap().status.success());
    }
}

fn on_disk(body: impl AsyncFnOnce(&LocalDisk) -> io::Result<()>) -> io::Result<()> {
    let disk = LocalDisk::mount()?;
    lapio::run(async {
        let _even_on_failure = OnDrop(|| disk.gate.release());
        body(&disk).await
    })
}

fn advise(path: &Path, advice: Advice) {
    let file = fs::File::open(path).unwrap();
    for at in (0..LARGE as u64).step_by(128 << 10) {
        fadvise(&file, at, (128 << 10).try_into().ok(), advice).unwrap();
    }
}

fn send_file_does_not_wait_for_pages_that_another_reader_is_fetching() -> io::Result<()> {
    on_disk(async |disk| {
        for (name, len) in FILES {
            let (file, (near, far)) = (File::open(disk.path(name)).await?, pair().await?);
            let send = || {
                advise(&disk.path(name), Advice::WillNeed);
                drop(near.send_file(&file, 0, len as u64));
            };
            disk.while_stuck(send).await?;
            assert_bytes(&far.recv_exact(len).await?, &pattern(1, len));
        }
        Ok(())
    })
}

/// A packet that has been read holds its pages until the core that sent it next receives one.
fn free_spent_packets() {
    let receive_on_each_core = || {
        let (allowed, socket) = (sched_getaffinity(None)?, std::net::UdpSocket::bind(LOOPBACK)?);
        for core in (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)) {
            let mut only = CpuSet::new();
            only.set(core);
            sched_setaffinity(None, &only)?;
            socket.send_to(&[0], socket.local_addr()?)?;
        }
        io::Result::Ok(())
    };
    std::thread::spawn(receive_on_each_core).join().unwrap().unwrap();
}

/// Unlike `File::is_cached`, this works before Linux 6.5.
fn has_pages_in_memory(file: &fs::File, len: usize) -> bool {
    let mut pages = vec![0; len.div_ceil(4096)];
    // SAFETY: the mapping is new, is never touched, and `pages` has a byte for each page of it.
    unsafe {
        let (anywhere, file) = (std::ptr::null_mut(), file.as_raw_fd());
        let mapped = libc::mmap(anywhere, len, libc::PROT_READ, libc::MAP_SHARED, file, 0);
        assert_eq!(libc::mincore(mapped, len, pages.as_mut_ptr()), 0);
        libc::munmap(mapped, len);
    }
    pages.iter().any(|page| page & 1 == 1)
}

/// A file that lapio takes for warm, and of which nothing is in memory.
async fn sent_and_evicted(path: &Path, len: usize) -> io::Result<File> {
    // What has just come from the disk would not count as warm.
    fs::read(path)?;
    let (file, (near, far)) = (File::open(path).await?, pair().await?);
    drop(near.send_file(&file, 0, len as u64));
    far.recv_exact(len).await?;
    drop((near, far));
    let other = fs::File::open(path)?;
    until("it is evicted", || {
        free_spent_packets();
        fadvise(&other, 0, None, Advice::DontNeed).unwrap();
        !has_pages_in_memory(&other, len)
    })
    .await;
    Ok(file)
}

fn send_file_does_not_wait_for_an_evicted_file_that_is_partly_back() -> io::Result<()> {
    on_disk(async |disk| {
        let ((name, len), part) = (FILES[1], LARGE / 4);
        let file = sent_and_evicted(&disk.path(name), len).await?;
        let other = fs::File::open(disk.path(name))?;
        fadvise(&other, 0, None, Advice::Random)?;
        other.read_exact_at(&mut [0], part as u64 - 1)?;
        let (near, far) = pair().await?;
        disk.while_stuck(|| drop(near.send_file(&file, 0, part as u64))).await?;
        assert_bytes(&far.recv_exact(part).await?, &pattern(1, len)[..part]);
        Ok(())
    })
}

fn send_file_does_not_wait_for_a_file_that_was_just_sent_and_evicted() -> io::Result<()> {
    on_disk(async |disk| {
        for (name, len) in FILES {
            let file = sent_and_evicted(&disk.path(name), len).await?;
            let (near, far) = pair().await?;
            disk.while_stuck(|| drop(near.send_file(&file, 0, len as u64))).await?;
            assert_bytes(&far.recv_exact(len).await?, &pattern(1, len));
        }
        Ok(())
    })
}

fn looking_at_a_path_does_not_wait_for_its_inode() -> io::Result<()> {
    on_disk(async |disk| {
        let (name, len) = FILES[0];
        let (path, link) = (disk.path(name), disk.folder.path("link"));
        std::os::unix::fs::symlink(&path, &link)?;
        assert!(lapio::fs::metadata(disk.path("")).await?.is_local());
        let look = || (lapio::fs::metadata(&link), lapio::fs::metadata(&path), File::open(&path));
        let (linked, metadata, file) = disk.while_stuck(look).await?;
        let found = [linked.await?, metadata.await?, *file.await?.opened_metadata()];
        assert_eq!(found.map(|metadata| metadata.len()), [len as u64; 3]);
        Ok(())
    })
}

async fn deleted_file(disk: &LocalDisk) -> io::Result<File> {
    let file = File::open(disk.path(FILES[1].0)).await?;
    fs::remove_file(disk.path(FILES[1].0))?;
    Ok(file)
}

fn dropping_a_deleted_file_does_not_wait_for_its_blocks() -> io::Result<()> {
    on_disk(async |disk| {
        let file = deleted_file(disk).await?;
        disk.while_stuck(|| drop(file)).await
    })
}

fn closing_a_deleted_file_does_not_wait_for_its_blocks() -> io::Result<()> {
    on_disk(async |disk| {
        let file = deleted_file(disk).await?;
        disk.while_stuck(|| file.close()).await?.await
    })
}

/// Reading the table waits for any mount or unmount that is under way.
fn loop_leaves_a_changed_mount_table_to_the_pool() -> io::Result<()> {
    let trace = strace::trace(&["-y"], || {
        lapio::runtime::backend();
        let folder = Folder::new();
        run(Command::new("mount").args(["-t", "tmpfs", "tmpfs"]).arg(folder.path("")))?;
        let _unmount = OnDrop(|| run(Command::new("umount").arg(folder.path(""))).unwrap());
        fs::write(folder.path("file"), "")?;
        strace::mark();
        lapio::run(async {
            // An open is done within its call only once the new mount is known.
            let mut open = File::open(folder.path("file"));
            while poll_once(&mut open).await.is_pending() {
                open.await?;
                open = File::open(folder.path("file"));
            }
            io::Result::Ok(())
        })?;
        strace::mark();
        Ok(())
    })?;
    let reads_table = |call: &str| call.starts_with("read") && call.contains("mountinfo");
    assert!(!trace.between_marks().iter().any(|call| reads_table(call)));
    let by_the_loop = trace.all().iter().filter(|call| reads_table(call)).count();
    assert!(trace.of_every_thread().filter(|call| reads_table(call)).count() > by_the_loop);
    Ok(())
}

/// The same promise, for the thread that calls `compat::fs`.
#[cfg(feature = "tokio")]
mod compat {
    use super::*;
    use lapio::compat::fs::{self, File};
    use std::pin::pin;
    use std::task::{Context, Waker};
    use tokio::io::AsyncReadExt;

    /// Polls `call` once while the disk is stuck, and then to its end.
    async fn once_stuck<T>(disk: &LocalDisk, call: impl Future<Output = T>) -> io::Result<T> {
        let (mut call, cx) = (pin!(call), &mut Context::from_waker(Waker::noop()));
        assert!(disk.while_stuck(|| call.as_mut().poll(cx)).await?.is_pending());
        Ok(call.await)
    }

    pub fn cold_calls_do_not_wait_on_the_calling_thread() -> io::Result<()> {
        on_disk(async |disk| {
            let [(short, short_len), (long, long_len)] = FILES;
            let found = once_stuck(disk, fs::metadata(disk.path(short))).await??;
            assert_eq!(found.len(), short_len as u64);
            let content = once_stuck(disk, fs::read(disk.path(short))).await??;
            assert_bytes(&content, &pattern(1, short_len));
            let (mut file, mut content) = (File::open(disk.path(long)).await?, vec![0; long_len]);
            once_stuck(disk, file.read_exact(&mut content)).await??;
            assert_bytes(&content, &pattern(1, long_len));
            Ok(())
        })
    }

    pub fn dropping_a_deleted_file_does_not_wait() -> io::Result<()> {
        on_disk(async |disk| {
            let file = File::open(disk.path(FILES[1].0)).await?;
            fs::remove_file(disk.path(FILES[1].0)).await?;
            disk.while_stuck(|| drop(file)).await
        })
    }
}
