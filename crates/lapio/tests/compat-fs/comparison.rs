//! Makes the same random calls on both modules, each in its own folder, and compares every result
//! and the files that are left. The calls are written once, so the two must have the same signatures.

use crate::harness::Case;
use crate::on_tokio;
use crate::support::*;
use std::io::{self, IoSlice, Read, SeekFrom};
use std::path::Path;
use std::pin::pin;
use std::time::{Duration, SystemTime};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

const SEEDS: u64 = 30;
const CALLS: u64 = 150;
const HANDLES: usize = 3;
const NAMES: [&str; 8] = ["a", "a", "a", "b", "b", "d", "d/c", "d/e/f"];

pub fn cases() -> Vec<Case> {
    vec![Case::plain(random_calls_give_what_they_give_on_tokio)]
}

fn random_calls_give_what_they_give_on_tokio() -> io::Result<()> {
    on_tokio(async {
        let mut bytes_read = 0;
        for seed in 0..SEEDS {
            let (ours, theirs) = (Folder::new(), Folder::new());
            let found = on_lapio::run(seed, &ours.path("")).await;
            let expected = on_tokio::run(seed, &theirs.path("")).await;
            for (call, (ours, theirs)) in found.iter().zip(&expected).enumerate() {
                assert_eq!(ours, theirs, "seed {seed}, after {:#?}", &expected[..call]);
            }
            assert_eq!(tree(&ours.path(""))?, tree(&theirs.path(""))?, "seed {seed}");
            bytes_read += found.iter().filter(|line| line.contains(" bytes, sum")).count();
        }
        assert!(bytes_read as u64 > SEEDS * CALLS / 20, "only {bytes_read} reads gave anything");
        Ok(())
    })
}

fn summary(bytes: &[u8]) -> String {
    match bytes {
        [] => "nothing".to_owned(),
        _ => {
            let sum = ring::digest::digest(&ring::digest::SHA256, bytes);
            format!("{} bytes, sum {}", bytes.len(), hex::encode(&sum.as_ref()[..6]))
        }
    }
}

fn describe(found: std::fs::Metadata) -> String {
    let len = if found.is_dir() { 0 } else { found.len() };
    let kind = (found.is_file(), found.is_dir(), found.is_symlink());
    format!("{kind:?} {len} {:?}", found.permissions())
}

/// Every name below `folder`, with what it holds.
fn tree(folder: &Path) -> io::Result<Vec<String>> {
    let mut lines = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let content = match entry.file_type()? {
            kind if kind.is_dir() => format!("{:?}", tree(&entry.path())?),
            kind if kind.is_symlink() => format!("{:?}", std::fs::read_link(entry.path())?),
            _ => summary(&std::fs::read(entry.path())?),
        };
        lines.push(format!("{:?} {} {content}", entry.file_name(), describe(entry.metadata()?)));
    }
    lines.sort();
    Ok(lines)
}

fn shown<T: std::fmt::Debug>(result: io::Result<T>) -> String {
    format!("{:?}", result.map_err(|error| error.kind()))
}

/// Mostly small, and now and then past each of the sizes at which the module changes its ways.
fn some_len(random: &mut Random) -> usize {
    let longest = [1, 10, 200, 200, 5000, 5000, 70_000, 70_000, 600_000][random.below(9) as usize];
    let longest = if random.below(150) == 0 { 3 << 20 } else { longest };
    random.below(longest) as usize
}

/// Takes a part of the file out of the page cache, so that the next reads have to wait.
#[cfg(target_os = "linux")]
fn evict(path: &Path, from: u64) {
    if let Ok(file) = std::fs::File::open(path) {
        file.sync_data().unwrap();
        rustix::fs::fadvise(file, from, None, rustix::fs::Advice::DontNeed).unwrap();
    }
}

#[cfg(not(target_os = "linux"))]
fn evict(_: &Path, _: u64) {}

macro_rules! calls_on {
    ($module:ident, $fs:path) => {
        mod $module {
            use super::*;
            use $fs as fs;

            pub async fn run(seed: u64, root: &Path) -> Vec<String> {
                let (mut random, mut log) = (Random(seed), Vec::new());
                let mut handles: [Option<fs::File>; HANDLES] = Default::default();
                std::fs::write(root.join("a"), pattern(seed, 300_000)).unwrap();
                for _ in 0..CALLS {
                    let slot = random.below(HANDLES as u64) as usize;
                    let (file, line) = match (handles[slot].take(), random.below(20)) {
                        (file, 0..4) => (file, by_path(&mut random, root).await),
                        (None, _) | (_, 4) => open(&mut random, root).await,
                        (Some(file), 5) => {
                            let clone = file.try_clone().await.unwrap();
                            handles[(slot + 1) % HANDLES] = Some(clone);
                            (Some(file), "clone".to_owned())
                        }
                        (Some(file), 6) => {
                            let (mut std, mut next) = (file.into_std().await, [0; 9]);
                            let next = shown(std.read(&mut next).map(|len| summary(&next[..len])));
                            (Some(fs::File::from_std(std)), format!("through std: {next}"))
                        }
                        (Some(mut file), _) => {
                            // Between handles only a flush orders anything, so it ends each turn.
                            let mut line = String::new();
                            for _ in 0..=random.below(4) {
                                line += &by_handle(&mut random, &mut file).await;
                                line += "; ";
                            }
                            line += &shown(file.flush().await);
                            (Some(file), line)
                        }
                    };
                    handles[slot] = file;
                    log.push(format!("{slot}: {line}"));
                }
                log
            }

            async fn open(random: &mut Random, root: &Path) -> (Option<fs::File>, String) {
                let (name, kind) = (NAMES[random.below(8) as usize], random.below(10));
                let (path, flags) = (root.join(name), random.below(64));
                let has = |bit: u32| flags >> bit & 1 == 1;
                let mut options = fs::OpenOptions::new();
                let opened = match kind {
                    0..3 => fs::File::open(path).await,
                    3 => fs::File::create(path).await,
                    4 => fs::File::create_new(path).await,
                    5 => options.read(true).append(true).create(true).open(path).await,
                    6..9 => options.read(true).write(true).create(true).open(path).await,
                    _ => {
                        options.read(has(0)).write(has(1)).append(has(2));
                        options.truncate(has(3)).create(has(4)).create_new(has(5));
                        #[cfg(unix)]
                        options.mode(0o640).custom_flags(0);
                        options.open(path).await
                    }
                };
                match opened {
                    // A folder's positions are hashes, which differ from one to the next.
                    Ok(file) if file.metadata().await.unwrap().is_dir() => (None, "dir".to_owned()),
                    Ok(file) => (Some(file), format!("open {name} {kind} {flags}")),
                    Err(error) => (None, format!("open {name} {kind} {flags} {:?}", error.kind())),
                }
            }

            async fn by_handle(random: &mut Random, file: &mut fs::File) -> String {
                let (call, len, salt) = (random.below(16), some_len(random), random.below(1000));
                let mut room = vec![0; len];
                let result = match call {
                    0..3 => shown(file.read(&mut room).await.map(|len| summary(&room[..len]))),
                    3 => shown(file.read_exact(&mut room).await.map(|_| summary(&room))),
                    4 => {
                        room.clear();
                        shown(file.read_to_end(&mut room).await.map(|_| summary(&room)))
                    }
                    5 => {
                        // A read that is dropped, and then asked for again in two parts.
                        let (mut whole, len) = (vec![0; len], len.min(file.max_buf_size()));
                        let first = poll_once(&mut pin!(file.read(&mut whole))).await;
                        let result = match first {
                            std::task::Poll::Ready(result) => result,
                            _ => match file.read(&mut whole[..len.div_ceil(2)]).await {
                                Ok(half) if half > 0 && half == len.div_ceil(2) => {
                                    file.read(&mut whole[half..len]).await.map(|rest| half + rest)
                                }
                                short => short,
                            },
                        };
                        shown(result.map(|len| summary(&whole[..len])))
                    }
                    6 => {
                        // A read that is dropped for good.
                        let first = poll_once(&mut pin!(file.read(&mut room))).await;
                        let taken = first.map(|result| result.unwrap_or(0) as i64);
                        let back = if let std::task::Poll::Ready(len) = taken { len } else { 0 };
                        shown(file.seek(SeekFrom::Current(-back)).await)
                    }
                    7 => shown(file.write(&pattern(salt, len)).await),
                    8 | 9 => {
                        let (data, mut results) = (pattern(salt, len.min(3000)), Vec::new());
                        for piece in data.chunks(128) {
                            results.push(shown(file.write_all(piece).await));
                        }
                        results.concat()
                    }
                    10 => {
                        let data = pattern(salt, len);
                        let (front, back) = data.split_at(len / 3);
                        shown(file.write_vectored(&[front, &[], back].map(IoSlice::new)).await)
                    }
                    11 | 12 => {
                        let back = -(len as i64);
                        let to = [
                            SeekFrom::Start(len as u64),
                            SeekFrom::Current(back),
                            SeekFrom::End(back),
                        ];
                        shown(file.seek(to[salt as usize % 3]).await)
                    }
                    13 => shown(file.set_len(len as u64).await),
                    14 => shown(file.metadata().await.map(describe)),
                    _ if salt % 2 == 0 => {
                        file.set_max_buf_size(len + 1000);
                        shown(file.stream_position().await)
                    }
                    _ => {
                        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(salt);
                        let set = file.set_times(fs::FileTimes::new().set_modified(time)).await;
                        let found = file.metadata().await.unwrap().modified().unwrap();
                        shown(set.map(|()| found == time))
                    }
                };
                format!("call {call} of {len}: {result}")
            }

            async fn by_path(random: &mut Random, root: &Path) -> String {
                let names = [(); 2].map(|()| NAMES[random.below(8) as usize]);
                let [path, other] = names.map(|name| root.join(name));
                let (call, len) = (random.below(22), some_len(random));
                let result = match call {
                    0 | 1 => shown(fs::read(path).await.map(|content| summary(&content))),
                    2 => shown(fs::read_to_string(path).await.map(|text| text.len())),
                    3 => shown(fs::write(path, pattern(1, len)).await),
                    4 => shown(fs::write(path, &"é".repeat(len)).await),
                    5 => shown(fs::copy(path, other).await),
                    6 => shown(fs::rename(path, other).await),
                    7 => shown(fs::hard_link(path, other).await),
                    8 => shown(fs::remove_file(path).await),
                    9 => shown(fs::create_dir(path).await),
                    10 => shown(fs::create_dir_all(path).await),
                    11 => shown(fs::DirBuilder::new().recursive(len % 2 == 0).create(path).await),
                    12 => shown(fs::remove_dir(path).await),
                    13 => shown(fs::remove_dir_all(path).await),
                    14 => shown(fs::metadata(path).await.map(describe)),
                    15 => shown(fs::symlink_metadata(path).await.map(describe)),
                    16 => {
                        let real = fs::canonicalize(&path).await;
                        shown(fs::try_exists(&path).await)
                            + &shown(fs::read_link(&path).await)
                            + &shown(real.map(|real| real.file_name().map(ToOwned::to_owned)))
                    }
                    17 => shown(list(if len % 2 == 0 { root } else { &path }).await),
                    #[cfg(unix)]
                    18 => {
                        let mode = std::os::unix::fs::PermissionsExt::from_mode(0o750);
                        shown(fs::symlink(names[1], &path).await)
                            + &shown(fs::set_permissions(path, mode).await)
                    }
                    _ => format!("{:?}", evict(&path, len as u64)),
                };
                format!("path call {call} on {names:?}: {result}")
            }

            async fn list(folder: &Path) -> io::Result<Vec<String>> {
                let (mut entries, mut lines) = (fs::read_dir(folder).await?, Vec::new());
                while let Some(entry) = entries.next_entry().await? {
                    assert_eq!(entry.path(), folder.join(entry.file_name()));
                    let (is_dir, found) =
                        (entry.file_type().await?.is_dir(), entry.metadata().await?);
                    lines.push(format!("{:?} {is_dir} {}", entry.file_name(), describe(found)));
                }
                lines.sort();
                Ok(lines)
            }
        }
    };
}
calls_on!(on_lapio, lapio::compat::fs);
calls_on!(on_tokio, tokio::fs);
