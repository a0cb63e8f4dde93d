//! The page cache, pipes, `/proc`, slow disks, and what the module costs a process.

#[path = "../conformance/linux/gated_disk.rs"]
#[allow(dead_code)]
mod gated_disk;
#[path = "../conformance/linux/process.rs"]
#[allow(dead_code)]
mod process;

use crate::harness::{Case, Need};
use crate::on_tokio;
use crate::support::*;
use futures_lite::future::block_on;
use gated_disk::{Call, FILL, GatedDisk};
use lapio::compat::fs::{self, File};
use rustix::fs::{Advice, CWD, Mode};
use std::io::{self, ErrorKind, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio::task::JoinSet;

pub fn cases() -> Vec<Case> {
    vec![
        Case::plain(what_is_cached_needs_no_thread),
        Case::plain(cold_file_is_read_whole_and_a_seek_lands_right),
        Case::plain(proc_files_are_read_to_their_end),
        Case::plain(fifo_waits_for_its_other_end),
        Case::plain(dropped_read_of_a_pipe_loses_nothing),
        Case::plain(waiting_fifos_do_not_hold_up_their_disk),
        Case::plain(exit_waits_for_a_pipe_that_is_read_late_and_says_so),
        Case::plain(runtime_is_not_held_by_a_read_that_nobody_waits_for),
        Case::plain(appending_file_refuses_an_offset),
        Case::plain(full_disk_shows_at_the_flush),
        Case::plain(forked_child_does_not_wait_for_its_parents_writes),
        Case::plain(program_can_be_run_as_soon_as_it_is_written),
        Case::plain(ten_thousand_tasks_use_few_threads_and_descriptors),
        Case::plain(it_works_where_the_newer_system_calls_are_forbidden),
        Case::plain(stuck_disk_holds_up_neither_timers_nor_other_disks).needs(Need::Fuse),
        Case::plain(small_writes_to_a_slow_disk_are_joined).needs(Need::Fuse),
    ]
}

/// The system's own temporary folder may be in memory, or on an overlay.
fn folder_on_disk() -> io::Result<tempfile::TempDir> {
    tempfile::tempdir_in(Path::new(env!("CARGO_TARGET_TMPDIR")).canonicalize()?)
}

fn write_cold(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = std::fs::File::create(path)?;
    file.write_all(content)?;
    file.sync_data()?;
    Ok(rustix::fs::fadvise(file, 0, None, Advice::DontNeed)?)
}

fn fifo(folder: &Folder, name: &str) -> io::Result<PathBuf> {
    rustix::fs::mkfifoat(CWD, folder.path(name), Mode::RWXU)?;
    Ok(folder.path(name))
}

fn what_is_cached_needs_no_thread() -> io::Result<()> {
    // In memory, so that no other program can push it out of the cache.
    let folder = tempfile::tempdir_in("/dev/shm")?;
    let (path, threads) = (folder.path().join("file"), process::threads());
    std::fs::write(&path, "0123456789")?;
    block_on(async {
        assert_eq!(fs::read(&path).await?, b"0123456789");
        assert_eq!(fs::metadata(&path).await?.len(), 10);
        let mut file = File::open(&path).await?;
        file.seek(SeekFrom::End(-1)).await?;
        assert_eq!(file.read_u8().await?, b'9');
        assert_eq!(file.read_at(1, 2).await?, b"12");
        assert_eq!(process::threads(), threads);
        Ok(())
    })
}

fn cold_file_is_read_whole_and_a_seek_lands_right() -> io::Result<()> {
    on_tokio(async {
        let folder = folder_on_disk()?;
        let (path, content) = (folder.path().join("file"), pattern(1, 13 << 20));
        write_cold(&path, &content)?;
        assert_bytes(&fs::read(&path).await?, &content);
        write_cold(&path, &content)?;
        let (mut file, mut piece) = (File::open(&path).await?, vec![0; 100_000]);
        for expected in content.chunks(piece.len()).take(30) {
            assert_eq!(file.read(&mut piece).await?, piece.len());
            assert_bytes(&piece, expected);
        }
        assert_eq!(file.seek(SeekFrom::Current(-1)).await?, 2_999_999);
        piece.clear();
        file.read_to_end(&mut piece).await?;
        assert_bytes(&piece, &content[2_999_999..]);
        Ok(())
    })
}

fn proc_files_are_read_to_their_end() -> io::Result<()> {
    on_tokio(async {
        for path in ["/proc/version", "/proc/self/limits", "/proc/filesystems"] {
            let (expected, mut found) = (std::fs::read_to_string(path)?, String::new());
            assert_eq!(fs::read_to_string(path).await?, expected);
            let mut file = File::open(path).await?;
            file.read_u8().await?;
            file.rewind().await?;
            file.read_to_string(&mut found).await?;
            assert_eq!(found, expected);
        }
        Ok(())
    })
}

fn fifo_waits_for_its_other_end() -> io::Result<()> {
    on_tokio(async {
        let folder = Folder::new();
        let path = fifo(&folder, "fifo")?;
        let mut whole = pin!(fs::read(&path));
        assert!(tokio::time::timeout(MOMENT, &mut whole).await.is_err());
        fs::write(&path, pattern(1, LARGE)).await?;
        assert_bytes(&whole.await?, &pattern(1, LARGE));

        let mut opening = pin!(File::open(&path));
        assert!(tokio::time::timeout(MOMENT, &mut opening).await.is_err());
        let (mut writer, mut found) = (File::create(&path).await?, Vec::new());
        let mut reader = opening.await?;
        writer.write_all(&pattern(2, LARGE)).await?;
        drop(writer);
        reader.read_to_end(&mut found).await?;
        assert_bytes(&found, &pattern(2, LARGE));
        assert_eq!(error_kind(reader.rewind().await), ErrorKind::NotSeekable);
        Ok(())
    })
}

fn dropped_read_of_a_pipe_loses_nothing() -> io::Result<()> {
    on_tokio(async {
        let (reader, mut writer) = io::pipe()?;
        let mut reader = File::from(std::os::fd::OwnedFd::from(reader));
        assert!(tokio::time::timeout(MOMENT, reader.read(&mut [0; 100])).await.is_err());
        writer.write_all(b"abc")?;
        assert_eq!(reader.read_u8().await?, b'a');
        assert_eq!(error_kind(reader.rewind().await), ErrorKind::NotSeekable);
        assert_eq!(reader.read_u16().await?.to_be_bytes(), *b"bc");
        Ok(())
    })
}

fn waiting_fifos_do_not_hold_up_their_disk() -> io::Result<()> {
    on_tokio(async {
        let (folder, mut opens) = (Folder::new(), Vec::new());
        // More than the disk has threads for its names.
        for name in 0..20 {
            opens.push(Box::pin(File::open(fifo(&folder, &name.to_string())?)));
            assert!(poll_once(&mut opens[name]).await.is_pending());
        }
        fs::create_dir(folder.path("folder")).await?;
        for (name, open) in opens.into_iter().enumerate() {
            let _writer = File::create(folder.path(&name.to_string())).await?;
            open.await?;
        }
        Ok(())
    })
}

fn full_disk_shows_at_the_flush() -> io::Result<()> {
    on_tokio(async {
        let mut file = File::create("/dev/full").await?;
        file.write_all(b"accepted").await?;
        assert_eq!(error_kind(file.flush().await), ErrorKind::StorageFull);
        file.flush().await?;
        file.write_all(b"accepted").await?;
        assert_eq!(error_kind(file.write_all(b"refused").await), ErrorKind::StorageFull);
        Ok(())
    })
}

fn forked_child_does_not_wait_for_its_parents_writes() -> io::Result<()> {
    let (mut reader, writer) = io::pipe()?;
    let mut writer = File::from(std::os::fd::OwnedFd::from(writer));
    // More than the pipe holds, so the write lasts until it is read.
    block_on(writer.write_all(&vec![1; 1 << 20]))?;
    // SAFETY: the child only exits, and the alarm ends it if that waits.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(20);
            libc::exit(0);
        }
        let mut status = -1;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    io::Read::read_exact(&mut reader, &mut vec![0; 1 << 20])?;
    block_on(writer.flush())
}

fn program_can_be_run_as_soon_as_it_is_written() -> io::Result<()> {
    on_tokio(async {
        let folder = folder_on_disk()?;
        for name in 0..20 {
            let path = folder.path().join(name.to_string());
            let mut file = File::options().write(true).create(true).mode(0o700).open(&path).await?;
            file.write_all(b"#!/bin/sh\nexit 7\n").await?;
            file.flush().await?;
            drop(file);
            assert_eq!(std::process::Command::new(path).status()?.code(), Some(7));
        }
        Ok(())
    })
}

fn ten_thousand_tasks_use_few_threads_and_descriptors() -> io::Result<()> {
    process::limit_descriptors(100);
    on_tokio(async {
        let (folder, threads, mut tasks) = (Folder::new(), process::threads(), JoinSet::new());
        // Too large to be read at once.
        std::fs::write(folder.path("large"), vec![7; 257 << 10])?;
        for task in 0..10_000 {
            let (own, large) = (folder.path(&task.to_string()), folder.path("large"));
            tasks.spawn(async move {
                if task < 500 {
                    assert_eq!(fs::read(large).await?.len(), 257 << 10);
                }
                fs::write(&own, task.to_string()).await?;
                assert_eq!(fs::read_to_string(&own).await?, task.to_string());
                fs::remove_file(own).await
            });
        }
        tasks.join_all().await.into_iter().collect::<io::Result<()>>()?;
        // Idle threads stay for a while, so this is the most that there have been. A disk has 48,
        // and a mount elsewhere on the machine may add one.
        assert!(process::threads() - threads <= 48 + 4, "{}", process::threads());
        Ok(())
    })
}

fn it_works_where_the_newer_system_calls_are_forbidden() -> io::Result<()> {
    let newer = [libc::SYS_io_uring_setup, libc::SYS_openat2, libc::SYS_preadv2];
    process::forbid(&newer, libc::EPERM)?;
    cold_file_is_read_whole_and_a_seek_lands_right()?;
    on_tokio(async {
        let folder = Folder::new();
        assert!(!fs::try_exists(folder.path("file")).await?);
        fs::write(folder.path("file"), "text").await?;
        assert_eq!(fs::read(folder.path("file")).await?, b"text");
        Ok(())
    })
}

fn stuck_disk_holds_up_neither_timers_nor_other_disks() -> io::Result<()> {
    let (disk, folder) = (GatedDisk::mount()?, Folder::new());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    runtime.block_on(async {
        let (mut files, mut tasks) = (Vec::new(), JoinSet::new());
        for name in 0..60 {
            let path = disk.path(&name.to_string());
            files.push((File::options().read(true).write(true).open(&path).await?, path));
        }
        let dropped = File::open(disk.path("dropped")).await?;
        use Call::*;
        disk.hold(&[Lookup, Stat, Open, Read, Write, Sync, Close]);
        drop(dropped);
        for (task, (mut file, path)) in files.into_iter().enumerate() {
            tasks.spawn(async move {
                match task % 6 {
                    0 => assert_eq!(file.read_u8().await?, FILL),
                    1 => file.write_u8(1).await.and(file.sync_all().await)?,
                    2 => _ = file.metadata().await?,
                    3 => drop(File::open(path).await?),
                    4 => _ = fs::metadata(path).await?,
                    _ => file.seek(SeekFrom::End(0)).await.map(drop)?,
                }
                io::Result::Ok(file)
            });
        }
        tokio::time::sleep(MOMENT).await;
        disk.compute_until_holding(16);
        fs::write(folder.path("file"), "text").await?;
        fs::rename(folder.path("file"), folder.path("moved")).await?;
        tokio::time::sleep(MOMENT).await;
        assert!(tasks.try_join_next().is_none());
        disk.release();
        tasks.join_all().await.into_iter().try_for_each(|file| file.map(drop))
    })
}

fn small_writes_to_a_slow_disk_are_joined() -> io::Result<()> {
    let disk = GatedDisk::mount()?;
    block_on(async {
        let mut file = File::options().write(true).open(disk.path("file")).await?;
        file.write_u8(0).await.and(file.flush().await)?;
        disk.hold(&[Call::Write]);
        file.write_u8(0).await?;
        disk.compute_until_holding(1);
        for _ in 0..100 {
            file.write_all(&[0; 128]).await?;
        }
        // The queue has a limit, past which a write waits.
        let more = vec![0; 256 << 10];
        assert!(futures_lite::future::poll_once(file.write(&more)).await.is_none());
        disk.release();
        file.flush().await?;
        assert_eq!(disk.seen(Call::Write), 3);
        Ok(())
    })
}

fn exit_waits_for_a_pipe_that_is_read_late_and_says_so() -> io::Result<()> {
    use std::io::BufRead;
    use std::os::fd::FromRawFd;
    const TARGET: &str = "UNFLUSHED_PIPE";
    if let Some(path) = std::env::var_os(TARGET) {
        let descriptor = std::os::fd::IntoRawFd::into_raw_fd(std::fs::File::create(path)?);
        // SAFETY: it is open, and nothing else owns it.
        let mut file = unsafe { File::from_raw_fd(descriptor) };
        return block_on(file.write_all(&pattern(1, 1 << 20)));
    }
    let folder = Folder::new();
    let (path, mut again) =
        (fifo(&folder, "fifo")?, std::process::Command::new(std::env::current_exe()?));
    let mut child = again.env(TARGET, &path).stderr(std::process::Stdio::piped()).spawn()?;
    let (mut reader, mut found) = (std::fs::File::open(path)?, Vec::new());
    let said = io::BufReader::new(child.stderr.take().unwrap()).lines().next().unwrap()?;
    assert!(said.starts_with("lapio: waiting to exit"), "{said}");
    io::Read::read_to_end(&mut reader, &mut found)?;
    assert_bytes(&found, &pattern(1, 1 << 20));
    assert!(child.wait()?.success());
    Ok(())
}

fn runtime_is_not_held_by_a_read_that_nobody_waits_for() -> io::Result<()> {
    let (reader, _writer) = io::pipe()?;
    let mut reader = File::from(std::os::fd::OwnedFd::from(reader));
    let read = async move { tokio::time::timeout(MOMENT, reader.read_u8()).await };
    assert!(on_tokio(read).is_err());
    Ok(())
}

fn appending_file_refuses_an_offset() -> io::Result<()> {
    on_tokio(async {
        let folder = Folder::new();
        fs::write(folder.path("file"), "old").await?;
        let file = File::options().append(true).open(folder.path("file")).await?;
        assert_eq!(error_kind(file.write_at(0, "new").await), ErrorKind::InvalidInput);
        assert_eq!(fs::read(folder.path("file")).await?, b"old");
        Ok(())
    })
}
