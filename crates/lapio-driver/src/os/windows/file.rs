//! Blocking calls on files, for the pool's threads.

pub(crate) use super::metadata::{link_metadata, metadata, path_metadata, read_dir};
pub(crate) use super::open::{from_std, into_std, open};
pub(crate) use super::real_path::canonicalize;

use super::open::{SHARE, for_asking, is_a_folder};
use super::{check, is, owned};
use crate::buf::BufMut;
use crate::os::{Handle, HandleKind};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::{process, ptr};
use windows_sys::Win32::Foundation::{
    ERROR_BROKEN_PIPE, ERROR_HANDLE_EOF, ERROR_IO_PENDING, GENERIC_WRITE, HANDLE, WAIT_OBJECT_0,
};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_BACKUP_SEMANTICS, GetFileSizeEx, ReOpenFile, ReadFile, WriteFile,
};
use windows_sys::Win32::System::IO::{
    GetOverlappedResult, OVERLAPPED, OVERLAPPED_0, OVERLAPPED_0_0,
};
use windows_sys::Win32::System::Threading::{CreateEventW, INFINITE, WaitForSingleObject};
use windows_sys::core::BOOL;

/// The most that one call moves. The kernel locks the whole buffer in memory meanwhile.
const MAX_TRANSFER: usize = 16 << 20;
/// The offset that stands for the end of the file, wherever that is by then.
const END: u64 = u64::MAX;

/// An event for one overlapped call to signal.
pub(crate) struct Event(OwnedHandle);

impl Event {
    pub fn new() -> io::Result<Event> {
        // SAFETY: the call takes no name and no attributes, and the handle is new.
        unsafe { owned(CreateEventW(ptr::null(), true.into(), false.into(), ptr::null())) }
            .map(Event)
    }

    pub fn raw(&self) -> HANDLE {
        self.0.as_raw_handle()
    }

    /// The `hEvent` whose low bit keeps a completion from the port that its handle has joined.
    pub fn instead_of_port(&self) -> HANDLE {
        self.raw().map_addr(|address| address | 1)
    }
}

/// A fresh `OVERLAPPED` for a transfer at `offset`.
pub(crate) fn at_offset(offset: u64) -> OVERLAPPED {
    let offset = OVERLAPPED_0_0 { Offset: offset as u32, OffsetHigh: (offset >> 32) as u32 };
    OVERLAPPED { Anonymous: OVERLAPPED_0 { Anonymous: offset }, ..Default::default() }
}

/// Windows reports the end of a file or a pipe as an error.
pub(crate) fn is_end(error: &io::Error) -> bool {
    is(error, ERROR_HANDLE_EOF) || is(error, ERROR_BROKEN_PIPE)
}

pub(crate) fn zero_at_end(read: io::Result<usize>) -> io::Result<usize> {
    read.or_else(|error| if is_end(&error) { Ok(0) } else { Err(error) })
}

/// Starts an overlapped transfer, and returns only once the kernel has done with it.
pub(super) fn transfer(
    file: &Handle,
    offset: u64,
    start: impl FnOnce(HANDLE, *mut OVERLAPPED) -> BOOL,
) -> io::Result<usize> {
    let event = Event::new()?;
    let handle = file.descriptor().raw();
    let overlapped = &mut OVERLAPPED { hEvent: event.instead_of_port(), ..at_offset(offset) };
    let overlapped = ptr::from_mut(overlapped);
    match check(start(handle, overlapped)) {
        Err(error) if !is(&error, ERROR_IO_PENDING) => return Err(error),
        // SAFETY: the event is open.
        Err(_) if unsafe { WaitForSingleObject(event.raw(), INFINITE) } != WAIT_OBJECT_0 => {
            // The kernel would write to this stack frame after it had gone.
            process::abort()
        }
        _ => {}
    }
    let mut count = 0;
    // SAFETY: the transfer is over, and the call only reads its result.
    check(unsafe { GetOverlappedResult(handle, overlapped, &mut count, false.into()) })?;
    Ok(count as usize)
}

/// Appends at most `len` bytes to `buffer`.
pub(crate) fn read_at(
    file: &Handle,
    offset: u64,
    len: usize,
    buffer: &mut BufMut,
) -> io::Result<usize> {
    if file.kind() == HandleKind::File && file.opened_metadata().is_dir() {
        return Err(is_a_folder());
    }
    let (len, to) = (len.min(buffer.spare().len()).min(MAX_TRANSFER) as u32, buffer.spare_ptr());
    // SAFETY: the buffer has room for `len` bytes, and is borrowed until the transfer is over.
    let read = |handle, at| unsafe { ReadFile(handle, to, len, ptr::null_mut(), at) };
    let count = zero_at_end(transfer(file, offset, read))?;
    // SAFETY: the kernel wrote that many bytes.
    unsafe { buffer.assume_filled(count) };
    Ok(count)
}

pub(crate) fn write_at(file: &Handle, offset: u64, data: &[u8]) -> io::Result<usize> {
    let (from, len) = (data.as_ptr(), data.len().min(MAX_TRANSFER) as u32);
    // SAFETY: `data` has `len` bytes, and is borrowed until the transfer is over.
    transfer(file, offset, |handle, at| unsafe {
        WriteFile(handle, from, len, ptr::null_mut(), at)
    })
}

pub(crate) fn append(file: &Handle, mut data: &[u8]) -> io::Result<()> {
    while !data.is_empty() {
        match write_at(file, END, data)? {
            0 => return Err(ErrorKind::WriteZero.into()),
            count => data = &data[count..],
        }
    }
    Ok(())
}

pub(crate) fn len(file: &Handle) -> io::Result<u64> {
    let mut len = 0;
    // SAFETY: the handle is open, and the call writes one integer.
    check(unsafe { GetFileSizeEx(file.descriptor().raw(), &mut len) })?;
    Ok(len as u64)
}

pub(crate) fn set_len(file: &Handle, len: u64) -> io::Result<()> {
    match file.open_flags().write {
        true => file.descriptor().file().set_len(len),
        // A handle that `std` opened to append has no right to do this.
        false => reopen(file.descriptor().file(), GENERIC_WRITE)?.set_len(len),
    }
}

/// Unless a file is sparse, its length is all on the disk.
pub(crate) fn allocate(file: &Handle, offset: u64, len: u64) -> io::Result<()> {
    if offset + len > self::len(file)? { set_len(file, offset + len) } else { Ok(()) }
}

pub(crate) fn sync(file: &Handle, _data_only: bool) -> io::Result<()> {
    match file.open_flags().writes() {
        true => file.descriptor().file().sync_all(),
        false => sync_by_reopening(file.descriptor().file()),
    }
}

pub(crate) fn sync_std(file: &File, _data_only: bool) -> io::Result<()> {
    file.sync_all()
}

pub(crate) fn sync_dir(path: &Path) -> io::Result<()> {
    let folder = for_asking(path)?;
    match folder.metadata()?.is_dir() {
        true => sync_by_reopening(&folder),
        false => Err(ErrorKind::NotADirectory.into()),
    }
}

/// Only a handle that may write may flush.
fn sync_by_reopening(file: &File) -> io::Result<()> {
    reopen(file, GENERIC_WRITE)?.sync_all()
}

/// Another handle on the same file, which is not overlapped.
pub(super) fn reopen(file: &File, access: u32) -> io::Result<File> {
    let (handle, folders_too) = (file.as_raw_handle(), FILE_FLAG_BACKUP_SEMANTICS);
    // SAFETY: the old handle is open, and the other is new.
    unsafe { owned(ReOpenFile(handle, access, SHARE, folders_too)) }.map(File::from)
}

/// No file is opened without waiting here, so each is as `std` would have it.
pub(crate) fn make_blocking(file: File) -> io::Result<File> {
    Ok(file)
}

/// `std` calls all that is no folder or link a file, so a pipe takes a disk's lane.
pub(crate) fn is_stream(_: fs::FileType) -> bool {
    false
}

/// An open does not wait for a pipe's other end here, and looking at one would connect to it.
pub(crate) fn leads_to_stream(_: &Path) -> bool {
    false
}

pub(crate) fn id_at(path: &Path) -> Option<(u64, u64)> {
    // Opening a named pipe to ask would take up one of its connections.
    let is_device = path.as_os_str().as_encoded_bytes().starts_with(br"\\.\");
    let found = (!is_device).then(|| path_metadata(path, Some(0)))?.ok()?;
    found.is_file().then(|| found.id())
}

pub(crate) fn id_of_std(file: &File) -> Option<(u64, u64)> {
    super::metadata::describe(file, Some(0)).ok().filter(|it| it.is_file()).map(|it| it.id())
}

/// Runs `transfer` at `offset`, and puts the position back. Whoever uses that holds `position`.
fn at_std<T>(
    mut file: &File,
    position: &Mutex<()>,
    offset: u64,
    transfer: impl FnOnce(&File) -> io::Result<T>,
) -> io::Result<T> {
    let _held = position.lock().unwrap_or_else(PoisonError::into_inner);
    let before = file.stream_position()?;
    let result = file.seek(SeekFrom::Start(offset)).and_then(|_| transfer(file));
    file.seek(SeekFrom::Start(before)).and(result)
}

pub(crate) fn read_std_at(
    file: &File,
    position: &Mutex<()>,
    offset: u64,
    room: &mut [u8],
) -> io::Result<usize> {
    at_std(file, position, offset, |mut file| file.read(room))
}

pub(crate) fn write_std_at(
    file: &File,
    position: &Mutex<()>,
    offset: u64,
    data: &[u8],
) -> io::Result<()> {
    at_std(file, position, offset, |mut file| file.write_all(data))
}
