//! The work, written once for `tokio::fs` and for `lapio::compat::fs`. The harness makes its files.

use std::io::{self, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Instant;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

const PAGE: usize = 4096;
const LARGE: usize = 16 << 20;
pub const NAMES: usize = 1000;

#[derive(Clone, Copy)]
pub enum Work {
    SeekAndRead,
    ReadSmall,
    /// So many writes of so many bytes, and then a flush.
    Writes(usize, usize),
    ReadInOrder,
    ReadLarge,
    Open,
    Metadata,
    WriteSmall,
    CopySmall,
    Rename,
    MakeAndRemoveDir,
    Canonicalize,
    List,
}

impl FromStr for Work {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Work, Self::Err> {
        Ok(match name {
            "seek-read" => Work::SeekAndRead,
            "read-4k" => Work::ReadSmall,
            "writes-1000" => Work::Writes(1000, 128),
            "writes-10" => Work::Writes(10, 128),
            "writes-1" => Work::Writes(1, 128),
            "writes-64k" => Work::Writes(16, 64 << 10),
            "in-order" => Work::ReadInOrder,
            "read-16m" => Work::ReadLarge,
            "open" => Work::Open,
            "metadata" => Work::Metadata,
            "write" => Work::WriteSmall,
            "copy" => Work::CopySmall,
            "rename" => Work::Rename,
            "create-dir" => Work::MakeAndRemoveDir,
            "canonicalize" => Work::Canonicalize,
            "read-dir" => Work::List,
            _ => return Err("no work has that name"),
        })
    }
}

macro_rules! work_on {
    ($module:ident, $fs:path) => {
        pub mod $module {
            use super::*;
            use $fs as fs;

            /// Repeats `work` until `end`, and says how often. `own` is an empty file for it to use.
            pub async fn repeat(
                work: Work,
                root: PathBuf,
                own: PathBuf,
                end: Instant,
            ) -> io::Result<u64> {
                let [small, large, names] = ["small", "large", "names"].map(|name| root.join(name));
                let (mut paths, mut room) =
                    ([own.clone(), own.with_extension("new")], vec![0; 64 << 10]);
                let mut file = match work {
                    Work::Writes(..) => fs::File::options().write(true).open(&own).await?,
                    _ => fs::File::open(&large).await?,
                };
                let mut count = 0;
                while count == 0 || Instant::now() < end {
                    match work {
                        Work::SeekAndRead => {
                            let page = fastrand::usize(..LARGE / PAGE);
                            file.seek(SeekFrom::Start((page * PAGE) as u64)).await?;
                            file.read_exact(&mut room[..PAGE]).await?;
                            assert_eq!(room[PAGE - 1], page as u8);
                        }
                        Work::ReadSmall => assert_eq!(fs::read(&small).await?.len(), PAGE),
                        Work::Writes(writes, len) => {
                            for _ in 0..writes {
                                file.write_all(&room[..len]).await?;
                            }
                            file.flush().await?;
                        }
                        Work::ReadInOrder if file.read(&mut room).await? > 0 => {}
                        Work::ReadInOrder => _ = file.rewind().await?,
                        Work::ReadLarge => assert_eq!(fs::read(&large).await?.len(), LARGE),
                        Work::Open => drop(fs::File::open(&small).await?),
                        Work::Metadata => assert!(fs::metadata(&small).await?.is_file()),
                        Work::WriteSmall => {
                            fs::write(&paths[1], &room[..PAGE]).await?;
                            fs::remove_file(&paths[1]).await?;
                        }
                        Work::CopySmall => {
                            assert_eq!(fs::copy(&small, &paths[1]).await?, PAGE as u64);
                            fs::remove_file(&paths[1]).await?;
                        }
                        Work::Rename => {
                            fs::rename(&paths[0], &paths[1]).await?;
                            paths.reverse();
                        }
                        Work::MakeAndRemoveDir => {
                            fs::create_dir(&paths[1]).await?;
                            fs::remove_dir(&paths[1]).await?;
                        }
                        Work::Canonicalize => drop(fs::canonicalize(&small).await?),
                        Work::List => {
                            let (mut entries, mut files) = (fs::read_dir(&names).await?, 0);
                            while let Some(entry) = entries.next_entry().await? {
                                files += usize::from(entry.file_type().await?.is_file());
                            }
                            assert_eq!(files, NAMES);
                        }
                    }
                    count += 1;
                }
                if let Work::Writes(writes, len) = work {
                    assert_eq!(std::fs::metadata(own)?.len(), count * (writes * len) as u64);
                }
                Ok(count)
            }

            /// Reads `range` of `path`, `chunk` bytes at a time, or else all of it in one call. It gives
            /// the sum of the first byte of every page.
            pub async fn read_through(
                path: PathBuf,
                range: Range<u64>,
                chunk: Option<usize>,
            ) -> io::Result<u64> {
                let sum = |bytes: &[u8]| bytes.iter().step_by(PAGE).map(|&b| u64::from(b)).sum();
                let Some(chunk) = chunk else { return Ok(sum(&fs::read(path).await?)) };
                let (mut file, mut room, mut total) =
                    (fs::File::open(path).await?, vec![0; chunk], 0);
                file.seek(SeekFrom::Start(range.start)).await?;
                for _ in range.step_by(chunk) {
                    file.read_exact(&mut room).await?;
                    total += sum(&room);
                }
                Ok(total)
            }
        }
    };
}
work_on!(on_tokio, tokio::fs);
work_on!(on_lapio, lapio::compat::fs);
