//! A cached tree of 2,000 files of 4 KiB in 20 folders. It is copied, with a folder's files under
//! way at once; or it is walked, with a stat of each file. The floor is `std`, which either runtime
//! can have with one `spawn_blocking`.

use super::*;
use std::{fs, path::PathBuf};

const FILES: u64 = 2000;

pub fn works() -> Vec<Work> {
    let copy = work("copy-tree", "file", || turn(true, lapio_copy), || turn(true, tokio));
    let walk = work("walk", "file", || turn(false, lapio_walk), || turn(false, tokio));
    vec![copy.and("floor", || turn(true, floor)), walk.and("floor", || turn(false, floor))]
}

/// `side` gets the tree, and a name for its copy if there is to be one. It gives the bytes that it
/// met.
fn turn(copies: bool, side: fn(PathBuf, Option<PathBuf>) -> Result<u64>) -> Result<Cost> {
    let place = tempfile::tempdir()?;
    let (from, to) = (place.path().join("from"), copies.then(|| place.path().join("to")));
    for (index, folder) in (0..FILES).map(|index| (index, from.join((index / 100).to_string()))) {
        fs::create_dir_all(&folder).and(fs::write(folder.join(index.to_string()), [7; 4096]))?;
    }
    let cost = alone(FILES as usize, || {
        side(from, to.clone()).map(|bytes| assert_eq!(bytes, FILES * 4096))
    })?;
    to.map_or(Ok(()), |to| floor(to, None).map(|bytes| assert_eq!(bytes, FILES * 4096)))
        .and(Ok(cost))
}

fn lapio_copy(from: PathBuf, to: Option<PathBuf>) -> Result<u64> {
    let (mut folders, mut bytes) = (vec![(from, to.unwrap())], 0);
    lapio::run(async {
        while let Some((from, to)) = folders.pop() {
            let (mut names, mut copies, ()) =
                (lapio::fs::scan_dir(&from), vec![], lapio::fs::create_dir(&to).await?);
            while let Some(entry) = names.next_entry().await? {
                let (from, to) = (from.join(entry.name()), to.join(entry.name()));
                if entry.is_dir() {
                    folders.push((from, to))
                } else {
                    copies.push(lapio::fs::copy(from, to))
                }
            }
            for copy in copies {
                bytes += copy.await?;
            }
        }
        Ok(bytes)
    })
}

fn lapio_walk(top: PathBuf, _: Option<PathBuf>) -> Result<u64> {
    let (mut folders, mut bytes) = (vec![top], 0);
    lapio::run(async {
        while let Some(folder) = folders.pop() {
            for entry in lapio::fs::read_dir(&folder).await? {
                let found = entry.metadata();
                if found.is_dir() {
                    folders.push(folder.join(entry.name()))
                } else {
                    bytes += found.len()
                }
            }
        }
        Ok(bytes)
    })
}

fn tokio(from: PathBuf, to: Option<PathBuf>) -> Result<u64> {
    let (mut folders, mut bytes) = (vec![(from, to)], 0);
    TOKIO.block_on(async {
        while let Some((from, to)) = folders.pop() {
            if let Some(to) = &to {
                tokio::fs::create_dir(to).await?;
            }
            let (mut names, mut copies) = (tokio::fs::read_dir(from).await?, Vec::new());
            while let Some(entry) = names.next_entry().await? {
                match to.as_ref().map(|to| to.join(entry.file_name())) {
                    to if entry.file_type().await?.is_dir() => folders.push((entry.path(), to)),
                    Some(to) => copies.push(tokio::spawn(tokio::fs::copy(entry.path(), to))),
                    None => bytes += entry.metadata().await?.len(),
                }
            }
            bytes += join(copies).await?.iter().sum::<u64>();
        }
        Ok(bytes)
    })
}

fn floor(from: PathBuf, to: Option<PathBuf>) -> Result<u64> {
    let one = |entry: fs::DirEntry| match to.as_ref().map(|to| to.join(entry.file_name())) {
        to if entry.file_type()?.is_dir() => floor(entry.path(), to),
        Some(to) => fs::copy(entry.path(), to),
        None => Ok(entry.metadata()?.len()),
    };
    to.iter().try_for_each(fs::create_dir).and(fs::read_dir(from))?.map(|entry| one(entry?)).sum()
}
