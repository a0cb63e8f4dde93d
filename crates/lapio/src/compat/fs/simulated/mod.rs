//! The same calls on a simulated host's disk. Each is a task of the host's, which uses `lapio::fs`.

mod file;

pub(super) use file::File;

use super::pool::Call;
use crate::runtime::mail::Post;
use crate::runtime::scheduler::AtDrain;
use crate::runtime::{Backend, current};
use crate::{Op, fs};
use async_channel::Receiver;
use std::cell::RefCell;
use std::fs::{FileTimes, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::Arc;

thread_local! {
    /// Each host's writes that have been accepted. A write closes its channel when it ends.
    static UNFLUSHED: RefCell<Vec<(Arc<Post>, Receiver<()>)>> = const { RefCell::new(Vec::new()) };
}

#[inline]
pub(super) fn is_on() -> bool {
    current::if_running(|it| it.engine(|engine| engine.proactor.kind())) == Some(Backend::Sim)
}

/// Runs `work` after the host's unflushed writes, even if the call is dropped.
fn call<T: 'static>(work: impl Future<Output = io::Result<T>> + 'static) -> Call<T> {
    current::with(|runtime| {
        let earlier: Vec<_> = UNFLUSHED.with_borrow_mut(|all| {
            all.retain(|(_, write)| !write.is_closed());
            let own = all.iter().filter(|(host, _)| Arc::ptr_eq(host, runtime.scheduler.post()));
            own.map(|(_, write)| write.clone()).collect()
        });
        let (reply, call) = Call::channel();
        let task = async move {
            for write in earlier {
                let _ = write.recv().await;
            }
            drop(reply.send(work.await));
        };
        runtime.scheduler.spawn(Box::pin(task), None, AtDrain::Finish, Location::caller());
        call
    })
}

/// As `call`, for a write that later calls are to wait for.
fn write(work: impl Future<Output = io::Result<()>> + 'static) -> Call<()> {
    let (under_way, ended) = async_channel::bounded(1);
    let call = call(async move {
        let _under_way = under_way;
        work.await
    });
    let host = current::with(|runtime| runtime.scheduler.post().clone());
    UNFLUSHED.with_borrow_mut(|all| all.push((host, ended)));
    call
}

/// Makes one of `lapio::fs`'s calls.
pub(super) fn on<T: 'static>(
    path: &Path,
    start: impl FnOnce(PathBuf) -> Op<T> + 'static,
) -> Call<T> {
    let path = path.to_owned();
    call(async { start(path).await })
}

pub(super) fn between<T: 'static>(
    paths: [&Path; 2],
    start: fn(PathBuf, PathBuf) -> Op<T>,
) -> Call<T> {
    let second = paths[1].to_owned();
    on(paths[0], move |first| start(first, second))
}

pub(super) fn refusal(what: &str) -> io::Error {
    io::Error::new(ErrorKind::Unsupported, format!("{what} is not simulated: use `lapio::fs`"))
}

/// Only the system can make one of `std`'s `Metadata`. So this is that of a real, empty stand-in, which
/// has the same kind, length, mode and times.
pub(super) fn stand_in(found: fs::Metadata) -> io::Result<Metadata> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("stand-in");
    let file = match (found.is_file(), found.is_dir()) {
        (true, _) => {
            std::fs::File::create(&path).and_then(|it| it.set_len(found.len()).map(|()| it))?
        }
        (_, true) if cfg!(unix) => {
            std::fs::create_dir(&path).and_then(|()| std::fs::File::open(&path))?
        }
        (_, true) => return folder.path().metadata(),
        _ => return os::link(&path).and_then(|()| path.symlink_metadata()),
    };
    file.set_times(FileTimes::new().set_accessed(found.accessed()).set_modified(found.modified()))?;
    os::set_mode(&file, found.mode())?;
    file.metadata()
}

pub(super) use os::mode_of;

#[cfg(unix)]
mod os {
    use super::*;
    use std::os::unix::fs::PermissionsExt;

    pub fn mode_of(permissions: &Permissions) -> u32 {
        permissions.mode()
    }

    pub fn set_mode(file: &std::fs::File, mode: u32) -> io::Result<()> {
        file.set_permissions(Permissions::from_mode(mode))
    }

    pub fn link(path: &Path) -> io::Result<()> {
        std::os::unix::fs::symlink("target", path)
    }
}

#[cfg(not(unix))]
mod os {
    use super::*;

    pub fn mode_of(permissions: &Permissions) -> u32 {
        if permissions.readonly() { 0o444 } else { 0o666 }
    }

    pub fn set_mode(file: &std::fs::File, mode: u32) -> io::Result<()> {
        let mut permissions = file.metadata()?.permissions();
        permissions.set_readonly(mode & 0o200 == 0);
        file.set_permissions(permissions)
    }

    pub fn link(_: &Path) -> io::Result<()> {
        Err(refusal("a link's own metadata"))
    }
}
