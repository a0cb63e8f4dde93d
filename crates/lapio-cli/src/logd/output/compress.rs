//! Compressing files that are no longer written, one at a time and off the loop.

use super::rotation::COMPRESSED;
use super::{FILE_MODE, sync_folder};
use lapio::fs::{self, File, OpenOptions};
use lapio::task::JoinHandle;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::Mutex;

const PIECE_BYTES: usize = 1 << 20;

/// A stop does not wait for it. A file is removed only once its copy is on the disk, and one that
/// is left is taken up again with the next.
#[derive(Clone, Default)]
pub struct Compressor(Rc<Mutex<()>>);

impl Compressor {
    pub fn start(&self, paths: Vec<PathBuf>, delay: Duration) -> JoinHandle<()> {
        let turn = self.0.clone();
        lapio::spawn(async move {
            lapio::time::sleep(delay).await;
            for path in paths {
                let (_turn, draft) = (turn.lock().await, path.with_added_extension("draft"));
                match compress(&path, &draft).await {
                    Err(error) if error.kind() != ErrorKind::NotFound => {
                        tracing::warn!(
                            "cannot compress {}, so it stays as it is: {error}",
                            path.display()
                        );
                    }
                    _ => {}
                }
                let _ = fs::remove_file(draft).await;
            }
        })
    }
}

async fn compress(path: &Path, draft: &Path) -> io::Result<()> {
    let source = File::open(path).await?;
    let copy = OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(FILE_MODE)
        .open(draft)
        .await?;
    let mut encoder = zstd::Encoder::new(Vec::new(), zstd::DEFAULT_COMPRESSION_LEVEL)?;
    encoder.include_checksum(true)?;
    let (mut read, mut written) = (0, 0);
    loop {
        let piece = source.read_at(read, PIECE_BYTES).await?;
        let is_last = piece.is_empty();
        read += piece.len() as u64;
        let pack = move || {
            if is_last { encoder.do_finish() } else { encoder.write_all(&piece) }.map(|()| encoder)
        };
        encoder = lapio::spawn_blocking(pack).await??;
        let packed = std::mem::take(encoder.get_mut());
        written += packed.len() as u64;
        copy.write_at(written - packed.len() as u64, packed).await?;
        if is_last {
            break;
        }
    }
    copy.sync_all().await?;
    copy.close().await?;
    let now = fs::metadata(path).await?;
    if (now.id(), now.len()) != (source.opened_metadata().id(), read) {
        return Err(io::Error::other("it is still being written"));
    }
    source.close().await?;
    fs::rename(draft, path.with_added_extension(COMPRESSED)).await?;
    sync_folder(path.parent().unwrap_or(path)).await?;
    fs::remove_file(path).await
}
