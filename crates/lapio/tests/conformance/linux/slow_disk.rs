//! The promises, on a disk that answers only when told to.

use std::io;

use lapio::fs::{self, File, OpenOptions};
use lapio::{BufMut, Op};

use super::gated_disk::{Call, FILE_LEN, FILL, GatedDisk, UNREACHABLE};
use super::process;
use crate::harness::{Case, Need, allocator};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    let cases = [
        Case::plain(file_operations_reach_the_disk_at_the_call),
        Case::plain(reads_are_in_flight_together),
        Case::plain(sync_waits_for_earlier_writes_and_holds_up_no_later_one),
        Case::plain(syncs_called_during_one_share_the_next_and_its_failure),
        Case::plain(close_waits_for_earlier_writes),
        Case::plain(loop_waits_for_no_kind_of_file_operation),
        Case::plain(slow_reads_hold_up_nothing_else_and_use_few_threads),
        Case::plain(slow_opens_hold_up_nothing_else_and_use_few_threads),
        Case::plain(slow_send_files_hold_up_nothing_else),
        Case::plain(read_that_was_dropped_keeps_its_buffer_until_the_disk_answers),
        Case::plain(file_that_loses_its_server_resets_the_stream_it_was_sent_on),
        Case::plain(open_that_was_dropped_closes_its_file),
        Case::plain(failed_sync_fails_every_later_one_and_the_close),
        Case::plain(reads_that_were_dropped_in_the_queue_free_their_buffers),
    ];
    cases.into_iter().map(|case| case.needs(Need::Fuse)).collect()
}

/// Runs `body` with a disk and a file on it, and unmounts the disk when every file on it is closed.
fn on_disk(body: impl AsyncFnOnce(&GatedDisk, File) -> io::Result<()>) -> io::Result<()> {
    let disk = GatedDisk::mount()?;
    lapio::run(async {
        let _even_on_failure = OnDrop(|| disk.release());
        body(&disk, OpenOptions::new().read(true).write(true).open(disk.path("file")).await?).await
    })?;
    lapio::run(until("every file is closed", || disk.seen(Call::Close) >= disk.seen(Call::Open)));
    Ok(())
}

async fn all<T: 'static>(operations: impl IntoIterator<Item = Op<T>>) -> io::Result<()> {
    for operation in operations {
        operation.await?;
    }
    Ok(())
}

fn file_operations_reach_the_disk_at_the_call() -> io::Result<()> {
    async fn check<T: 'static>(
        disk: &GatedDisk,
        call: Call,
        start: impl FnOnce() -> Op<T>,
    ) -> io::Result<T> {
        disk.hold(&[call]);
        let operation = start();
        disk.compute_until_holding(1);
        disk.release();
        operation.await
    }
    on_disk(async |disk, file| {
        let (near, _far) = pair().await?;
        let _other = check(disk, Call::Open, || File::open(disk.path("other"))).await?;
        check(disk, Call::Read, || file.read_at(0, 10)).await?;
        check(disk, Call::Read, || near.send_file(&file, 0, 10)).await?;
        check(disk, Call::Write, || file.write_at(0, "bytes")).await?;
        check(disk, Call::Sync, || file.sync_all()).await?;
        check(disk, Call::Stat, || file.metadata()).await?;
        check(disk, Call::Lookup, || fs::metadata(disk.path("third"))).await.map(drop)
    })
}

fn reads_are_in_flight_together() -> io::Result<()> {
    on_disk(async |disk, file| {
        disk.hold(&[Call::Read]);
        let reads: Vec<_> = (0..16).map(|index| file.read_at(index * 4096, 4096)).collect();
        disk.compute_until_holding(16);
        disk.release();
        all(reads).await
    })
}

fn sync_waits_for_earlier_writes_and_holds_up_no_later_one() -> io::Result<()> {
    on_disk(async |disk, file| {
        disk.hold(&[Call::Write]);
        let before = file.write_at(0, "before");
        disk.compute_until_holding(1);
        let (mut sync, after) = (file.sync_data(), file.write_at(4096, "after"));
        disk.compute_until_holding(2);
        assert!(stays_pending(&mut sync).await);
        assert_eq!(disk.seen(Call::Sync), 0);
        disk.release();
        all([sync, before, after]).await?;
        assert_eq!(disk.seen(Call::Sync), 1);
        Ok(())
    })
}

fn syncs_called_during_one_share_the_next_and_its_failure() -> io::Result<()> {
    on_disk(async |disk, file| {
        disk.hold(&[Call::Sync]);
        let first = file.sync_data();
        disk.compute_until_holding(1);
        let mut group = [file.sync_data(), file.sync_all(), file.sync_data()];
        disk.fail_next_sync();
        disk.release_oldest();
        first.await?;
        for sync in &mut group {
            assert!(stays_pending(sync).await, "a sync that began before it answered it");
        }
        disk.release();
        for sync in group {
            assert_eq!(sync.await.unwrap_err().raw_os_error(), Some(libc::EIO));
        }
        assert_eq!(disk.seen(Call::Sync), 2);
        Ok(())
    })
}

fn close_waits_for_earlier_writes() -> io::Result<()> {
    on_disk(async |disk, file| {
        disk.hold(&[Call::Write]);
        drop((file.write_at(0, "one"), file.write_at(4096, "two")));
        let mut close = file.close();
        for left in [2, 1] {
            disk.compute_until_holding(left);
            assert!(stays_pending(&mut close).await);
            disk.release_oldest();
        }
        close.await
    })
}

fn loop_waits_for_no_kind_of_file_operation() -> io::Result<()> {
    on_disk(async |disk, file| {
        let (near, far) = pair().await?;
        let open = |name| File::open(disk.path(name));
        let (closed, dropped, busy) =
            (open("closed").await?, open("dropped").await?, open("busy").await?);
        let (folder, link) = (Folder::new(), "link");
        std::os::unix::fs::symlink(disk.path("file"), folder.path(link))?;

        disk.hold(&[
            Call::Lookup,
            Call::Stat,
            Call::Open,
            Call::Read,
            Call::Write,
            Call::Sync,
            Call::Close,
        ]);
        let opens = [open("file"), open("new"), File::open(folder.path(link))];
        let stats =
            [file.metadata(), fs::metadata(disk.path("file")), fs::metadata(folder.path(link))];
        let rest = [
            file.write_at(0, "bytes"),
            file.sync_all(),
            near.send_file(&file, 0, 10),
            closed.close(),
        ];
        let read = file.read_at(0, 10);
        assert_eq!(file.is_cached(0, 10), Some(false));
        drop((dropped, busy.read_at(0, 10), busy));
        exercise_the_loop().await?;

        disk.release();
        all(opens).await.and(all(stats).await).and(all(rest).await)?;
        assert_bytes(&read.await?, &[FILL; 10]);
        assert_bytes(&far.recv_exact(10).await?, &[FILL; 10]);
        Ok(())
    })
}

/// Uses a fast disk, the resolver and a worker.
async fn everything_else_works() -> io::Result<()> {
    exercise_the_loop().await?;
    connect_by_name().await?;
    lapio::spawn_blocking(|| ()).await.unwrap();
    assert!(process::threads() < 300, "{} threads", process::threads());
    Ok(())
}

fn slow_reads_hold_up_nothing_else_and_use_few_threads() -> io::Result<()> {
    on_disk(async |disk, file| {
        disk.hold(&[Call::Read]);
        let reads: Vec<_> = (0..10_000).map(|offset| file.read_at(offset, 1)).collect();
        disk.compute_until_holding(16);
        everything_else_works().await?;
        disk.release();
        all(reads).await
    })
}

fn slow_opens_hold_up_nothing_else_and_use_few_threads() -> io::Result<()> {
    on_disk(async |disk, _| {
        disk.hold(&[Call::Open]);
        let opens: Vec<_> =
            (0..500).map(|index| File::open(disk.path(&index.to_string()))).collect();
        disk.compute_until_holding(4);
        everything_else_works().await?;
        disk.release();
        all(opens).await
    })
}

fn slow_send_files_hold_up_nothing_else() -> io::Result<()> {
    on_disk(async |disk, file| {
        let mut pairs = Vec::new();
        for _ in 0..300 {
            pairs.push(pair().await?);
        }
        disk.hold(&[Call::Read]);
        let sends: Vec<_> = pairs.iter().map(|(near, _)| near.send_file(&file, 0, 10)).collect();
        disk.compute_until_holding(1);
        everything_else_works().await?;
        disk.release();
        all(sends).await
    })
}

fn read_that_was_dropped_keeps_its_buffer_until_the_disk_answers() -> io::Result<()> {
    on_disk(async |disk, file| {
        for len in [4096, 4 * FILE_LEN as usize] {
            disk.hold(&[Call::Read]);
            let read = file.read_into_at(0, BufMut::with_capacity(len));
            disk.compute_until_holding(1);
            drop(read);
            lapio::time::sleep(MOMENT).await;
            let mut successor = BufMut::with_capacity(len);
            successor.extend_from_slice(&vec![0; len]);

            disk.release();
            until("the read ended", || lapio::runtime::metrics().requests_in_flight == 0).await;
            assert_bytes(&successor, &vec![0; len]);
            assert_eq!(allocator::damaged_blocks(), 0);
        }
        Ok(())
    })
}

/// The error looks like a socket's, as if the peer had gone.
fn file_that_loses_its_server_resets_the_stream_it_was_sent_on() -> io::Result<()> {
    on_disk(async |_, file| {
        let (near, far) = pair().await?;
        drop(near.send("head"));
        assert!(near.send_file(&file, UNREACHABLE, 10).await.is_err());
        drop(near);
        assert!(recv_to_end(&far).await.is_err(), "half a message ended cleanly");
        Ok(())
    })
}

fn open_that_was_dropped_closes_its_file() -> io::Result<()> {
    on_disk(async |disk, _still_open| {
        disk.hold(&[Call::Open]);
        let open = File::open(disk.path("other"));
        disk.compute_until_holding(1);
        drop(open);
        disk.release();
        until("the file is closed", || disk.seen(Call::Close) == 1).await;
        Ok(())
    })
}

/// The kernel discards what it could not write, and then finds nothing wrong at the next sync.
fn failed_sync_fails_every_later_one_and_the_close() -> io::Result<()> {
    on_disk(async |disk, file| {
        file.write_at(0, "bytes").await?;
        disk.fail_next_sync();
        for operation in [file.sync_all(), file.sync_data(), file.sync_all(), file.close()] {
            assert_eq!(operation.await.unwrap_err().raw_os_error(), Some(libc::EIO));
        }
        Ok(())
    })
}

fn reads_that_were_dropped_in_the_queue_free_their_buffers() -> io::Result<()> {
    /// What the kernel's workers and the pool's threads can have begun on one device.
    const BEGUN: isize = 64;
    on_disk(async |disk, _| {
        let file = File::open(disk.path("other")).await?;
        let before = lapio::runtime::metrics().buffers_in_use;
        disk.hold(&[Call::Read]);
        let reads: Vec<_> = (0..1000).map(|_| file.read_at(0, 4096)).collect();
        disk.compute_until_holding(16);
        drop(reads);
        let held = || lapio::runtime::metrics().buffers_in_use - before;
        until("the buffers are free", || held() <= BEGUN).await;
        Ok(())
    })
}
