//! Records of 200 bytes that are appended to a file. In `wal`, 64 tasks each wait until theirs is
//! durable, and the floor is a group commit made by hand. In `append`, one task waits until the
//! kernel has each; in `append-buffered`, only for every thousandth.

use super::*;
use std::fs::File;

const RECORD: [u8; 200] = [7; 200];
const WRITERS: usize = 64;
const COMMITS: usize = 4;

pub fn works() -> Vec<Work> {
    let wal = |name| {
        work(name, "record", lapio_wal, tokio_wal).and("floor", || floor(COMMITS, WRITERS, true))
    };
    let (lapio, tokio) = (|| lapio_append(50, 1000), || tokio_append(50, 1000));
    vec![
        wal("wal"),
        wal("wal-wall"),
        work("append", "record", || lapio_append(500, 1), || tokio_append(500, 1))
            .and("floor", || floor(500, 1, false)),
        work("append-buffered", "record", lapio, tokio).and("floor", || floor(50, 1000, false)),
    ]
}

fn turn<T>(records: usize, side: impl FnOnce(File) -> Result<T>) -> Result<Cost> {
    let log = tempfile::Builder::new().append(true).tempfile()?;
    let file = log.as_file().try_clone()?;
    let cost = alone(records, || side(file))?;
    assert!(std::fs::read(log.path())? == RECORD.repeat(records), "the log is wrong");
    Ok(cost)
}

fn lapio_wal() -> Result<Cost> {
    let write = async |file: lapio::fs::File| {
        for _ in 0..COMMITS {
            // The sync waits for it, and reports its failure.
            drop(file.append(Buf::copy_from_slice(&RECORD)));
            file.sync_data().await?;
        }
        Ok(file)
    };
    turn(WRITERS * COMMITS, |file| {
        on_lapio(vec![lapio::fs::File::from_std(file).wait()?; WRITERS].into_iter().map(write))
    })
}

/// Each task has its own handle, so that their syncs overlap.
fn tokio_wal() -> Result<Cost> {
    let write = async |file: Result<File>| {
        let mut file = tokio::fs::File::from_std(file?);
        for _ in 0..COMMITS {
            file.write_all(&RECORD).await.and(file.sync_data().await)?;
        }
        Ok(file)
    };
    turn(WRITERS * COMMITS, |file| on_tokio((0..WRITERS).map(|_| write(file.try_clone()))))
}

fn lapio_append(groups: usize, each: usize) -> Result<Cost> {
    let write = |file| async move {
        let file = lapio::fs::File::from_std(file).await?;
        for _ in 0..groups {
            (0..each)
                .map(|_| file.append(Buf::copy_from_slice(&RECORD)))
                .reduce(later)
                .unwrap()
                .await?;
        }
        Ok(file)
    };
    turn(groups * each, |file| on_lapio([write(file)]))
}

fn tokio_append(groups: usize, each: usize) -> Result<Cost> {
    let write = |file| async move {
        let mut file = BufWriter::with_capacity(64 << 10, tokio::fs::File::from_std(file));
        for count in 1..=groups * each {
            file.write_all(&RECORD).await?;
            if count % each == 0 {
                file.flush().await?;
            }
        }
        Ok(file)
    };
    turn(groups * each, |file| on_tokio([write(file)]))
}

fn floor(groups: usize, each: usize, syncs: bool) -> Result<Cost> {
    let write = |mut file: &File| {
        file.write_all(&RECORD.repeat(each)).and(if syncs { file.sync_data() } else { Ok(()) })
    };
    turn(groups * each, |file| (0..groups).try_for_each(|_| write(&file)).and(Ok(file)))
}
