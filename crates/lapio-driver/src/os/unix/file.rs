//! Blocking calls on files and folders.

pub(crate) use super::metadata::{link_metadata, metadata, path_metadata, read_dir};
pub(crate) use std::fs::canonicalize;

use super::metadata::convert;
use crate::buf::BufMut;
use crate::os::{FileTraits, Handle, Metadata, OpenFlags, Volume};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use std::io::{self, ErrorKind};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::Mutex;
use std::{ffi::OsStr, fs};

/// Every open is non-blocking, so that a FIFO cannot hang it.
pub(super) fn os_flags(flags: OpenFlags) -> OFlags {
    let mut os = OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
    os |= match (flags.read, flags.writes()) {
        (_, false) => OFlags::RDONLY,
        (false, true) => OFlags::WRONLY,
        (true, true) => OFlags::RDWR,
    };
    os.set(OFlags::APPEND, flags.append);
    os.set(OFlags::TRUNC, flags.truncate);
    os.set(OFlags::CREATE, flags.create || flags.create_new);
    os.set(OFlags::EXCL, flags.create_new);
    // `OFlags::DSYNC` is `O_SYNC` in some of rustix's builds.
    os.set(OFlags::from_bits_retain(libc::O_DSYNC as _), flags.dsync);
    os.set(super::DIRECT, flags.direct);
    os
}

pub(crate) fn open(path: &Path, flags: OpenFlags) -> io::Result<Handle> {
    let mode = Mode::from_raw_mode(flags.new_mode() as _);
    let open = |os| match flags.no_symlinks {
        true => open_without_symlinks(path, os, mode),
        false => rustix::fs::open(path, os, mode),
    };
    let descriptor = match open(os_flags(flags)) {
        // Another process has a lease on the file, and is being asked to give it up.
        Err(Errno::WOULDBLOCK) => open(os_flags(flags) - OFlags::NONBLOCK),
        Err(Errno::INVAL) if flags.direct => {
            let message = "this file system has no direct I/O: open the file without `direct`";
            return Err(io::Error::new(ErrorKind::Unsupported, message));
        }
        result => result,
    };
    describe(descriptor?, flags, None)
}

/// Opens one part of the path at a time, so that a link swapped in meanwhile is still refused.
fn open_without_symlinks(path: &Path, flags: OFlags, mode: Mode) -> rustix::io::Result<OwnedFd> {
    let mut parts: Vec<&OsStr> = path.iter().collect();
    // `iter` drops these endings, which say that the last name must be a folder.
    if [&b"/"[..], b"/."].iter().any(|end| path.as_os_str().as_bytes().ends_with(end)) {
        parts.push(".".as_ref());
    }
    let mut reached: Option<OwnedFd> = None;
    for (position, &part) in parts.iter().enumerate() {
        let folder = reached.as_ref().map_or(CWD, AsFd::as_fd);
        let flags = if position + 1 == parts.len() { flags } else { super::SEARCH };
        let opened = rustix::fs::openat(folder, part, flags | OFlags::NOFOLLOW, mode);
        // Systems differ in the error that they give for a link.
        reached = Some(opened.map_err(|error| {
            match rustix::fs::statat(folder, part, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(status) if FileType::from_raw_mode(status.st_mode).is_symlink() => Errno::LOOP,
                _ => error,
            }
        })?);
    }
    reached.ok_or(Errno::NOENT)
}

/// Learns what a freshly opened file is. `expected` is the device that it should be on, and its kind.
pub(super) fn describe(
    descriptor: OwnedFd,
    flags: OpenFlags,
    expected: Option<(u64, Volume)>,
) -> io::Result<Handle> {
    let file = fs::File::from(descriptor);
    let status = rustix::fs::fstat(&file)?;
    let found = convert(&status);
    let volume = match expected {
        _ if !found.local => Volume::Remote,
        Some((device, volume)) if device == found.device => volume,
        _ => super::volume_of(&rustix::fs::fstatfs(&file)?),
    };
    // A file that was opened from the cache is mostly read from it too, so that is put off.
    let is_put_off = expected.is_some() && volume != Volume::Remote;
    if !is_put_off && (found.is_file() || FileType::from_raw_mode(status.st_mode).is_block_device())
    {
        // io_uring takes the flag to mean that it must not wait for the disk either.
        rustix::fs::fcntl_setfl(&file, os_flags(flags) - OFlags::NONBLOCK)?;
    }
    if flags.direct {
        super::bypass_cache(&file)?;
    }
    let metadata = Metadata { local: volume != Volume::Remote, ..found };
    Ok(Handle::for_file(
        file,
        FileTraits {
            metadata,
            flags,
            volume,
            cache: Default::default(),
            length: Default::default(),
        },
    ))
}

/// Learns how `file` was opened, and what it is.
pub(crate) fn from_std(file: fs::File) -> io::Result<Handle> {
    let os = rustix::fs::fcntl_getfl(&file)?;
    let (access, append) = (os & OFlags::RWMODE, os.contains(OFlags::APPEND));
    let flags = OpenFlags {
        read: access != OFlags::WRONLY,
        write: access != OFlags::RDONLY,
        append: append && access != OFlags::RDONLY,
        direct: os.intersects(super::DIRECT),
        dsync: os.intersects(OFlags::from_bits_retain(libc::O_DSYNC as _)),
        ..OpenFlags::default()
    };
    describe(file.into(), flags, None)
}

pub(crate) fn into_std(file: Handle) -> io::Result<fs::File> {
    // A read may still be using the descriptor.
    let descriptor =
        if file.is_shared() { file.descriptor().try_clone() } else { file.into_descriptor() }?;
    rustix::io::ioctl_fionbio(&descriptor, false)?;
    Ok(descriptor.into())
}

/// Makes a file that was opened without waiting behave as if it had been opened by `std`. A FIFO
/// would read as empty until it has a writer, so this waits for one to write or to leave.
pub(crate) fn make_blocking(file: fs::File) -> io::Result<fs::File> {
    if file.metadata()?.file_type().is_fifo() {
        let readable = rustix::event::PollFd::new(&file, rustix::event::PollFlags::IN);
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut [readable.clone()], None))?;
    }
    rustix::io::ioctl_fionbio(&file, false)?;
    Ok(file)
}

pub(crate) fn is_stream(kind: fs::FileType) -> bool {
    kind.is_fifo() || kind.is_char_device() || kind.is_socket()
}

pub(crate) fn leads_to_stream(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|status| is_stream(status.file_type()))
}

pub(crate) fn id_at(path: &Path) -> Option<(u64, u64)> {
    id_in(&fs::metadata(path).ok()?)
}

pub(crate) fn id_in(status: &fs::Metadata) -> Option<(u64, u64)> {
    status.is_file().then(|| (status.dev(), status.ino()))
}

pub(crate) fn read_std_at(
    file: &fs::File,
    _position: &Mutex<()>,
    offset: u64,
    room: &mut [u8],
) -> io::Result<usize> {
    file.read_at(room, offset)
}

pub(crate) fn write_std_at(
    file: &fs::File,
    _position: &Mutex<()>,
    offset: u64,
    data: &[u8],
) -> io::Result<()> {
    file.write_all_at(data, offset)
}

pub(super) fn as_std(file: &Handle) -> ManuallyDrop<fs::File> {
    // SAFETY: callers use the result while they borrow `file`, and it never closes the descriptor.
    ManuallyDrop::new(unsafe { fs::File::from_raw_fd(file.descriptor().as_raw_fd()) })
}

/// Appends at most `len` bytes to `buffer`.
#[inline]
pub(crate) fn read_at(
    file: &Handle,
    offset: u64,
    len: usize,
    buffer: &mut BufMut,
) -> io::Result<usize> {
    let spare = buffer.spare();
    let len = len.min(spare.len());
    let count = rustix::io::pread(file.descriptor(), &mut spare[..len], offset)?.0.len();
    // SAFETY: the kernel wrote that many bytes.
    unsafe { buffer.assume_filled(count) };
    Ok(count)
}

pub(crate) fn write_at(file: &Handle, offset: u64, data: &[u8]) -> io::Result<usize> {
    Ok(rustix::io::pwrite(file.descriptor(), data, offset)?)
}

/// The file may be a pipe, as `/dev/stdout` often is, and those were opened non-blocking.
pub(crate) fn append(file: &Handle, mut data: &[u8]) -> io::Result<()> {
    while !data.is_empty() {
        match super::sigpipe::suppressed(|| rustix::io::write(file.descriptor(), data)) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => data = &data[count..],
            Err(Errno::AGAIN) => super::pipe::wait(file, rustix::event::PollFlags::OUT)?,
            Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

pub(crate) fn set_len(file: &Handle, len: u64) -> io::Result<()> {
    as_std(file).set_len(len)
}

pub(crate) fn sync_dir(path: &Path) -> io::Result<()> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    sync_std(&rustix::fs::open(path, flags, Mode::empty())?.into(), false)
}

pub(crate) fn sync(file: &Handle, data_only: bool) -> io::Result<()> {
    sync_std(&as_std(file), data_only)
}

pub(crate) fn sync_std(file: &fs::File, data_only: bool) -> io::Result<()> {
    let result = if data_only { file.sync_data() } else { file.sync_all() };
    match result.as_ref().map_err(io::Error::raw_os_error) {
        // On macOS `std` also has the drive empty its cache, which SMB and others cannot ask for.
        // No other failure is tried again, since a second sync may hide what the first one lost.
        Err(Some(libc::ENOTSUP | libc::ENOTTY | libc::EINVAL)) if cfg!(target_vendor = "apple") => {
            Ok(rustix::fs::fsync(file)?)
        }
        _ => result,
    }
}
