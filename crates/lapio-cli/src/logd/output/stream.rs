//! Standard output, a named pipe or a device. Others may share it, so it is written as it was
//! opened, by blocking calls on the thread pool.

use super::{FILE_MODE, Status};
use crate::logd::failed;
use lapio::{Buf, spawn_blocking};
use lapio_lines::{LineFile, Shortfall, Target};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

pub struct Stream {
    file: Arc<Mutex<LineFile>>,
    target: Target,
    /// It leads to a file on a disk.
    pub can_sync: bool,
}

impl Stream {
    /// `None` is standard output.
    pub async fn open(path: Option<PathBuf>) -> io::Result<Stream> {
        let target = path.map_or(Target::Stdout, |path| Target::File { path, mode: FILE_MODE });
        let opened = target.clone();
        let open =
            move || LineFile::open(opened).and_then(|file| Ok((file.metadata()?.is_some(), file)));
        let (can_sync, file) = spawn_blocking(open)
            .await?
            .map_err(|error| failed(format_args!("open {target} (--output)"), error))?;
        Ok(Stream { file: Arc::new(Mutex::new(file)), target, can_sync })
    }

    fn call<T: Send + 'static, F: FnOnce(&mut LineFile) -> T + Send + 'static>(
        &self,
        action: F,
    ) -> impl Future<Output = io::Result<T>> + use<T, F> {
        let file = self.file.clone();
        let called = spawn_blocking(move || {
            action(&mut file.lock().unwrap_or_else(PoisonError::into_inner))
        });
        async { Ok(called.await?) }
    }

    /// Takes what it writes off `lines`. The outer error means that no write will ever succeed.
    pub async fn write(&self, lines: &mut Buf, status: &Status) -> io::Result<io::Result<()>> {
        let all = lines.clone();
        let (appended, is_deleted) =
            self.call(move |file| (file.append(&all), file.is_deleted())).await?;
        let explain = |error| failed(format_args!("write to {}", self.target), error);
        match appended {
            _ if is_deleted => Err(explain(io::Error::other("its file has been deleted"))),
            Ok(()) => Ok(Ok(())),
            // A named pipe may get a new reader.
            Err(Shortfall { error, .. })
                if error.kind() == ErrorKind::BrokenPipe && self.target == Target::Stdout =>
            {
                Err(explain(error))
            }
            Err(Shortfall { written, error }) => {
                if written > 0 {
                    lines.advance(written);
                    status.note_progress();
                }
                Ok(Err(explain(error)))
            }
        }
    }

    pub fn sync(&self) -> impl Future<Output = io::Result<()>> + use<> {
        let (synced, target) =
            (self.can_sync.then(|| self.call(LineFile::sync)), self.target.clone());
        async move {
            let Some(synced) = synced else { return Ok(()) };
            synced.await?.map_err(|error| {
                failed(format_args!("sync {target}, which may lack records"), error)
            })
        }
    }

    pub async fn reopen(&self) {
        if let Err(error) = self.call(LineFile::reopen).await.and_then(|reopened| reopened) {
            tracing::error!(
                "cannot open {}: {error}; still writing to the file that was open",
                self.target
            );
        }
    }
}
