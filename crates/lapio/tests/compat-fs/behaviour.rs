//! What the random calls do not reach, and what goes beyond tokio.

use crate::harness::Case;
use crate::on_tokio;
use crate::support::*;
use futures_lite::future::block_on;
use lapio::compat::fs::{self, File};
use std::io::{self, ErrorKind, Read, SeekFrom};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

pub fn cases() -> Vec<Case> {
    vec![
        Case::plain(any_executor_will_do),
        Case::plain(calls_on_a_path_come_after_its_unflushed_writes),
        Case::plain(unflushed_writes_are_done_before_the_process_exits),
        Case::plain(calls_under_any_name_or_handle_come_after_unflushed_writes),
        Case::plain(unflushed_writes_are_done_before_their_runtime_is_gone),
        Case::plain(paused_clock_stands_still_for_a_call),
        Case::plain(runtime_with_one_blocking_thread_still_gets_to_use_it),
        Case::plain(dropped_change_still_happens),
        Case::plain(failed_write_fails_the_sync_and_then_the_flush_once),
        Case::plain(read_sees_what_another_handle_wrote_since_the_last),
        Case::plain(std_gets_the_file_where_the_caller_left_it),
        Case::plain(transfers_at_offsets_start_at_the_call_and_leave_the_position),
        Case::plain(task_that_never_waits_lets_a_timer_fire),
        Case::plain(listing_crosses_batches),
    ]
}

fn any_executor_will_do() -> io::Result<()> {
    fn is_shareable<T: Send + Sync + Unpin>() {}
    is_shareable::<(File, fs::ReadDir, fs::DirEntry, fs::OpenOptions, fs::DirBuilder, fs::FileBody)>(
    );
    let folder = Folder::new();
    let round_trip = async || {
        fs::write(folder.path("file"), "text").await?;
        // Enough to be made to yield.
        for _ in 0..300 {
            assert_eq!(fs::read_to_string(folder.path("file")).await?, "text");
        }
        io::Result::Ok(())
    };
    block_on(round_trip()).and(lapio::run(round_trip()))
}

fn calls_on_a_path_come_after_its_unflushed_writes() -> io::Result<()> {
    on_tokio(async {
        let folder = Folder::new();
        let (path, moved) = (folder.path("file"), folder.path("moved"));
        for round in 0..60 {
            let (mut file, data) = (File::create(&path).await?, pattern(round, 50_000));
            for piece in data.chunks(500) {
                file.write_all(piece).await?;
            }
            let _still_open = (round % 2 == 0).then_some(file);
            match round % 3 {
                0 => assert_bytes(&fs::read(&path).await?, &data),
                1 => assert_eq!(fs::metadata(&path).await?.len(), 50_000),
                _ => {
                    fs::copy(&path, &moved).await?;
                    assert_bytes(&std::fs::read(&moved)?, &data);
                }
            }
        }
        Ok(())
    })
}

fn unflushed_writes_are_done_before_the_process_exits() -> io::Result<()> {
    const TARGET: &str = "UNFLUSHED_FILE";
    let data = pattern(1, LARGE);
    if let Some(path) = std::env::var_os(TARGET) {
        // This is the child, which runs the same case.
        let file = block_on(File::create(path))?;
        (0..16).for_each(|at| drop(file.write_at(at * LARGE as u64, data.clone())));
        return block_on({ file }.write_all(b"first"));
    }
    let folder = Folder::new();
    let mut child = std::process::Command::new(std::env::current_exe()?);
    assert!(child.env(TARGET, folder.path("file")).status()?.success());
    let found = std::fs::read(folder.path("file"))?;
    assert_eq!((found.len(), &found[..5]), (16 * LARGE, &b"first"[..]));
    Ok(())
}

fn dropped_change_still_happens() -> io::Result<()> {
    let folder = Folder::new();
    let (from, to) = (folder.path("from"), folder.path("to"));
    block_on(async {
        let mut file = File::create(&from).await?;
        file.write_all(&pattern(1, LARGE)).await?;
        // It has to wait for the write, and is dropped meanwhile.
        drop(poll_once(&mut pin!(fs::copy(&from, &to))).await);
        compute_until("the copy", || std::fs::read(&to).is_ok_and(|all| all == pattern(1, LARGE)));
        Ok(())
    })
}

fn failed_write_fails_the_sync_and_then_the_flush_once() -> io::Result<()> {
    on_tokio(async {
        let folder = Folder::new();
        let mut file = File::create(folder.path("file")).await?;
        // No file has such an offset.
        drop(file.write_at(u64::MAX - 9, "lost"));
        let kind = error_kind(file.sync_all().await);
        assert_eq!(error_kind(file.flush().await), kind);
        file.write_all(b"kept").await?;
        file.sync_all().await.and(file.flush().await)?;
        assert_eq!(fs::read(folder.path("file")).await?, b"kept");
        Ok(())
    })
}

fn read_sees_what_another_handle_wrote_since_the_last() -> io::Result<()> {
    on_tokio(async {
        let folder = Folder::new();
        fs::write(folder.path("file"), vec![0; LARGE]).await?;
        let mut reader = File::open(folder.path("file")).await?;
        let writer = File::options().write(true).open(folder.path("file")).await?;
        let mut piece = vec![0; 64 << 10];
        // The last ones lie past what was the end.
        for step in 1..40 {
            writer.write_at(reader.stream_position().await?, vec![step; piece.len()]).await?;
            reader.read_exact(&mut piece).await?;
            assert_bytes(&piece, &vec![step; piece.len()]);
        }
        Ok(())
    })
}

fn std_gets_the_file_where_the_caller_left_it() -> io::Result<()> {
    let folder = Folder::new();
    std::fs::write(folder.path("file"), "0123456789")?;
    block_on(async {
        // Nothing is known of it yet, so its first read goes to a thread.
        let mut file = File::from_std(std::fs::File::open(folder.path("file"))?);
        let (mut room, mut rest) = ([0; 8], String::new());
        let taken = match poll_once(&mut pin!(file.read(&mut room))).await {
            std::task::Poll::Ready(count) => count?,
            std::task::Poll::Pending => file.read(&mut room[..2]).await?,
        };
        file.into_std().await.read_to_string(&mut rest)?;
        assert_eq!(rest, "0123456789"[taken..]);

        let mut file = File::create(folder.path("file")).await?;
        file.write_all(b"new").await?;
        file.flush().await?;
        assert_eq!(file.try_into_std().expect("it is idle").metadata()?.len(), 3);
        Ok(())
    })
}

fn transfers_at_offsets_start_at_the_call_and_leave_the_position() -> io::Result<()> {
    on_tokio(async {
        let folder = Folder::new();
        let mut file = File::create_new(folder.path("file")).await?;
        file.seek(SeekFrom::Start(7)).await?;
        let write = file.write_at(0, pattern(1, LARGE));
        let len = || std::fs::metadata(folder.path("file")).unwrap().len();
        compute_until("the write", || len() == LARGE as u64);
        write.await?;
        let reads = [(5, 10), (1, 300_000), (0, usize::MAX), (LARGE, 1)];
        for ((at, len), read) in reads.map(|(at, len)| ((at, len), file.read_at(at as u64, len))) {
            assert_bytes(&read.await?, &pattern(1, LARGE)[at..LARGE.min(at.saturating_add(len))]);
        }
        assert_eq!(file.stream_position().await?, 7);
        if cfg!(unix) {
            assert_eq!(error_kind(file.read_at(u64::MAX, 1).await), ErrorKind::InvalidInput);
        }
        Ok(())
    })
}

fn task_that_never_waits_lets_a_timer_fire() -> io::Result<()> {
    let folder = Folder::new();
    std::fs::write(folder.path("file"), "text")?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    runtime.block_on(async {
        let mut file = File::open(folder.path("file")).await?;
        for call in 0..5 {
            let has_fired = Arc::new(AtomicBool::new(false));
            let flag = has_fired.clone();
            tokio::spawn(async move {
                tokio::time::sleep(MILLISECOND).await;
                flag.store(true, Ordering::Relaxed);
            });
            while !has_fired.load(Ordering::Relaxed) {
                match call {
                    0 => file.read(&mut [0]).await.map(drop)?,
                    1 => file.rewind().await.map(drop)?,
                    2 => drop(file.read_at(0, 1).await?),
                    3 => _ = file.metadata().await?,
                    _ => drop(fs::read(folder.path("file")).await?),
                }
            }
        }
        Ok(())
    })
}

fn listing_crosses_batches() -> io::Result<()> {
    on_tokio(async {
        let folder = Folder::new();
        // Exactly two batches.
        (0..512).try_for_each(|name| std::fs::write(folder.path(&name.to_string()), ""))?;
        let (mut entries, mut names) = (fs::read_dir(folder.path("")).await?, Vec::new());
        while let Some(entry) = entries.next_entry().await? {
            names.push(entry.file_name().to_str().unwrap().parse::<u32>().unwrap());
        }
        names.sort();
        assert_eq!(names, Vec::from_iter(0..512));
        Ok(())
    })
}

fn calls_under_any_name_or_handle_come_after_unflushed_writes() -> io::Result<()> {
    on_tokio(async {
        let folder = Folder::new();
        let (path, link) = (folder.path("file"), folder.path("link"));
        fs::write(&path, "").await.and(fs::hard_link(&path, &link).await)?;
        fs::create_dir(folder.path("a")).await?;
        for round in 0..140 {
            let (mut earlier, data) = (File::open(&link).await?, pattern(round, 50_000));
            let mut file = match round % 2 {
                0 => File::create(&path).await?,
                _ => File::from_std(std::fs::File::create(&path)?),
            };
            file.write_all(&data).await?;
            let mut found = Vec::new();
            match round % 7 {
                0 => assert_bytes(&fs::read(&link).await?, &data),
                1 => assert_bytes(&fs::read(folder.path("a/../file")).await?, &data),
                2 => assert_eq!(fs::metadata(&link).await?.len(), 50_000),
                3 => assert_eq!(earlier.read_to_end(&mut found).await?, 50_000),
                4 => assert_bytes(&earlier.read_at(0, 60_000).await?, &data),
                5 => assert_eq!(earlier.metadata().await?.len(), 50_000),
                _ => assert_eq!(earlier.seek(SeekFrom::End(0)).await?, 50_000),
            }
        }
        Ok(())
    })
}

/// So an `exec` that comes next loses nothing.
fn unflushed_writes_are_done_before_their_runtime_is_gone() -> io::Result<()> {
    use tokio::runtime::Builder;
    let (folder, data) = (Folder::new(), pattern(1, LARGE));
    for round in 0..20 {
        let path = folder.path(&round.to_string());
        let file = File::from_std(std::fs::File::create(&path)?);
        let mut builder = [Builder::new_current_thread, Builder::new_multi_thread][round % 2]();
        let runtime = builder.build()?;
        runtime.block_on(async {
            (0..4).for_each(|at| drop(file.write_at(at * LARGE as u64, data.clone())));
        });
        drop(runtime);
        assert_eq!(std::fs::metadata(path)?.len(), 4 * LARGE as u64);
    }
    Ok(())
}

fn paused_clock_stands_still_for_a_call() -> io::Result<()> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).build()?.block_on(async {
        let (folder, start) = (Folder::new(), tokio::time::Instant::now());
        for round in 1..=20 {
            let calls = async {
                let mut file = File::create(folder.path("file")).await?;
                file.write_all(&pattern(1, LARGE)).await.and(file.sync_all().await)?;
                fs::read(folder.path("file")).await
            };
            assert_eq!(tokio::time::timeout(MILLISECOND, calls).await??.len(), LARGE);
            // With no call under way, it jumps as usual.
            tokio::time::sleep(3_600_000 * MILLISECOND).await;
            assert_eq!(start.elapsed().as_secs(), round * 3600);
        }
        Ok(())
    })
}

fn runtime_with_one_blocking_thread_still_gets_to_use_it() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build()?;
    runtime.block_on(async {
        let folder = Folder::new();
        fs::write(folder.path("file"), "text").await?;
        let call = tokio::task::spawn_blocking(|| ());
        while !call.is_finished() {
            fs::write(folder.path("file"), "text").await?;
        }
        Ok(())
    })
}
