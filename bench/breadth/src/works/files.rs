//! One task's work on cached files: a small one read whole, looked at, created in steps, or
//! replaced durably; and a large one read at random, read in order, or written in order.
//!
//! tokio's side is `tokio::fs`, and `spawn_blocking` for what that lacks.

use super::*;
use lapio::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::{fs, sync::Arc};

const PAGE: usize = 4096;
const CHUNK: usize = 64 << 10;
const CHUNKS: usize = 256;
const CALLS: usize = 200;
const REPLACEMENTS: usize = 16;
static SMALL: [u8; PAGE] = [7; PAGE];

pub fn works() -> Vec<Work> {
    vec![
        work("read-small", "file", lapio_read_small, tokio_read_small),
        work("stat", "file", lapio_stat, tokio_stat),
        work("create-small", "file", lapio_create, tokio_create),
        work("replace-small", "file", lapio_replace, tokio_replace),
        work("read-random", "4KiB", lapio_read_random, tokio_read_random).and("floor", pread),
        work("read-large", "64KiB", lapio_read_large, tokio_read_large),
        work("write-large", "64KiB", lapio_write_large, tokio_write_large),
    ]
}

/// `side` gets the path of a file that holds `before`, and must leave `after` in it.
fn turn<T>(
    units: usize,
    [before, after]: [&[u8]; 2],
    side: impl FnOnce(PathBuf) -> Result<T>,
) -> Result<Cost> {
    let place = tempfile::tempdir()?;
    let path = place.path().join("file");
    fs::write(&path, before)?;
    let cost = alone(units, || side(path.clone()))?;
    assert!(fs::read(path)? == after, "the file is wrong");
    Ok(cost)
}

/// Each byte is the number of its page.
fn large() -> Vec<u8> {
    (0..CHUNKS * CHUNK / PAGE).map(|page| [page as u8; PAGE]).collect::<Vec<_>>().concat()
}

fn reading_large<T>(units: usize, side: impl FnOnce(PathBuf) -> Result<T>) -> Result<Cost> {
    turn(units, [&large(); 2], side)
}

fn check_page(offset: u64, data: &[u8]) {
    assert_eq!(data[PAGE - 1], (offset / PAGE as u64) as u8, "a read is wrong");
}

fn scattered() -> impl Iterator<Item = u64> {
    (0..CALLS * 4).map(|index| (index * 2531 * PAGE % (CHUNKS * CHUNK)) as u64)
}

fn lapio_read_small() -> Result<Cost> {
    let read = async |path| {
        for _ in 0..CALLS {
            assert!(lapio::fs::read(&path).await?[..] == SMALL);
        }
        Ok(())
    };
    turn(CALLS, [&SMALL; 2], |path| on_lapio([read(path)]))
}

fn tokio_read_small() -> Result<Cost> {
    let read = async |path| {
        for _ in 0..CALLS {
            assert!(tokio::fs::read(&path).await? == SMALL);
        }
        Ok(())
    };
    turn(CALLS, [&SMALL; 2], |path| on_tokio([read(path)]))
}

fn lapio_stat() -> Result<Cost> {
    let look = async |path| {
        for _ in 0..CALLS {
            assert_eq!(lapio::fs::metadata(&path).await?.len(), PAGE as u64);
        }
        Ok(())
    };
    turn(CALLS, [&SMALL; 2], |path| on_lapio([look(path)]))
}

fn tokio_stat() -> Result<Cost> {
    let look = async |path| {
        for _ in 0..CALLS {
            assert_eq!(tokio::fs::metadata(&path).await?.len(), PAGE as u64);
        }
        Ok(())
    };
    turn(CALLS, [&SMALL; 2], |path| on_tokio([look(path)]))
}

/// `side` writes a file under each name, and the last is checked.
fn creating<T>(side: impl FnOnce(Vec<PathBuf>) -> Result<T>) -> Result<Cost> {
    let others =
        |path: &Path| Vec::from_iter((1..CALLS).map(|n| path.with_extension(n.to_string())));
    turn(CALLS, [&[], &SMALL], |path| side([others(&path), vec![path]].concat()))
}

fn lapio_create() -> Result<Cost> {
    let create = async |paths: Vec<PathBuf>| {
        for path in paths {
            let file = File::create(path).await?;
            file.write_at(0, Buf::copy_from_slice(&SMALL)).await?;
            file.close().await?;
        }
        Ok(())
    };
    creating(|paths| on_lapio([create(paths)]))
}

fn tokio_create() -> Result<Cost> {
    let create = async |paths: Vec<PathBuf>| {
        for path in paths {
            let mut file = tokio::fs::File::create(path).await?;
            file.write_all(&SMALL).await?;
            file.flush().await?;
        }
        Ok(())
    };
    creating(|paths| on_tokio([create(paths)]))
}

fn lapio_replace() -> Result<Cost> {
    let replace = async |path| {
        for _ in 0..REPLACEMENTS {
            lapio::fs::replace(&path, Buf::copy_from_slice(&SMALL)).await?;
        }
        Ok(())
    };
    turn(REPLACEMENTS, [&[], &SMALL], |path| on_lapio([replace(path)]))
}

fn tokio_replace() -> Result<Cost> {
    let replace = async |path: PathBuf| {
        for _ in 0..REPLACEMENTS {
            let mut draft = tokio::fs::File::create(path.with_extension("new")).await?;
            draft.write_all(&SMALL).await?;
            draft.sync_all().await?;
            tokio::fs::rename(path.with_extension("new"), &path).await?;
            tokio::fs::File::open(path.parent().unwrap()).await?.sync_all().await?;
        }
        Ok(())
    };
    turn(REPLACEMENTS, [&[], &SMALL], |path| on_tokio([replace(path)]))
}

fn lapio_read_random() -> Result<Cost> {
    let read = async |path| {
        let file = File::open(path).await?;
        for offset in scattered() {
            check_page(offset, &file.read_at(offset, PAGE).await?);
        }
        Ok(())
    };
    reading_large(scattered().count(), |path| on_lapio([read(path)]))
}

fn tokio_read_random() -> Result<Cost> {
    let read = async |path| {
        let (file, mut page) = (Arc::new(fs::File::open(path)?), vec![0; PAGE]);
        for (offset, file) in scattered().zip(std::iter::repeat(file)) {
            let read = move || file.read_exact_at(&mut page, offset).and(Ok(page));
            page = tokio::task::spawn_blocking(read).await??;
            check_page(offset, &page);
        }
        Ok(())
    };
    reading_large(scattered().count(), |path| on_tokio([read(path)]))
}

fn pread() -> Result<Cost> {
    reading_large(scattered().count(), |path| {
        let (file, mut page) = (fs::File::open(path)?, vec![0; PAGE]);
        scattered()
            .try_for_each(|at| file.read_exact_at(&mut page, at).map(|()| check_page(at, &page)))
    })
}

fn in_order() -> impl Iterator<Item = u64> {
    (0..(CHUNKS * CHUNK) as u64).step_by(CHUNK)
}

fn lapio_read_large() -> Result<Cost> {
    let read = async |path| {
        let file = File::open(path).await?;
        for offset in in_order() {
            check_page(offset, &file.read_at(offset, CHUNK).await?);
        }
        Ok(())
    };
    reading_large(CHUNKS, |path| on_lapio([read(path)]))
}

fn tokio_read_large() -> Result<Cost> {
    let read = async |path| {
        let (mut file, mut chunk) = (tokio::fs::File::open(path).await?, vec![0; CHUNK]);
        for offset in in_order() {
            file.read_exact(&mut chunk).await?;
            check_page(offset, &chunk);
        }
        Ok(())
    };
    reading_large(CHUNKS, |path| on_tokio([read(path)]))
}

fn writing_large<T>(side: impl FnOnce(fs::File, Buf) -> Result<T>) -> Result<Cost> {
    let chunk = Buf::copy_from_slice(&large()[..CHUNK]);
    // It is not truncated, or ext4 would write it back at the close.
    let open = |path| fs::File::options().write(true).open(path);
    turn(CHUNKS, [&[], &chunk.repeat(CHUNKS)], |path| side(open(path)?, chunk))
}

fn lapio_write_large() -> Result<Cost> {
    let write = async |file, chunk: Buf| {
        let file = File::from_std(file).await?;
        for offset in in_order() {
            file.write_at(offset, chunk.clone()).await?;
        }
        Ok(file)
    };
    writing_large(|file, chunk| on_lapio([write(file, chunk)]))
}

fn tokio_write_large() -> Result<Cost> {
    let write = async |file, chunk: Buf| {
        let mut file = tokio::fs::File::from_std(file);
        for _ in in_order() {
            file.write_all(&chunk).await?;
        }
        file.flush().await.and(Ok(file))
    };
    writing_large(|file, chunk| on_tokio([write(file, chunk)]))
}
