//! Learning what a file is, and whether it is on this machine.

use super::attributes::to_mode;
use super::check;
use super::open::for_asking;
use crate::os::{DirEntry, FileKind, Handle, Metadata};
use std::fs::{self, File};
use std::os::windows::fs::{MetadataExt, OpenOptionsExt};
use std::os::windows::io::AsRawHandle;
use std::path::Path;
use std::{io, ptr};
use windows_sys::Wdk::Storage::FileSystem::{
    FileFsDeviceInformation, NtQueryVolumeInformationFile,
};
use windows_sys::Wdk::System::SystemServices::{FILE_FS_DEVICE_INFORMATION, FILE_REMOTE_DEVICE};
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_ATTRIBUTE_DIRECTORY, FILE_BASIC_INFO,
    FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_OPEN_REPARSE_POINT, FILE_TYPE_DISK, FileBasicInfo,
    GetFileInformationByHandle, GetFileInformationByHandleEx, GetFileType,
    GetVolumeInformationByHandleW,
};

/// The file systems that are known to be local when their device is.
const ON_DISK: &[&str] = &["NTFS", "ReFS", "FAT", "FAT32", "exFAT"];
/// The start of 1970 in Windows' time, which counts ticks from 1601.
const UNIX_EPOCH: i64 = 116_444_736_000_000_000;
const NANOSECONDS_PER_TICK: i64 = 100;
/// All that can be said of a device or a pipe.
const OTHER: Metadata = Metadata {
    len: 0,
    modified: 0,
    changed: 0,
    accessed: 0,
    device: 0,
    inode: 0,
    links: 1,
    mode: 0o666,
    kind: FileKind::Other,
    local: false,
};

fn nanoseconds(ticks: i64) -> i64 {
    ticks.saturating_sub(UNIX_EPOCH).saturating_mul(NANOSECONDS_PER_TICK)
}

/// With `local_device`, the file is local if it is still there, and the volume is not asked.
pub(super) fn describe(file: &File, local_device: Option<u64>) -> io::Result<Metadata> {
    let handle = file.as_raw_handle();
    let (mut info, mut times) = (BY_HANDLE_FILE_INFORMATION::default(), FILE_BASIC_INFO::default());
    // SAFETY: the handle is open, and each call is given the structure that it fills.
    unsafe {
        if GetFileType(handle) != FILE_TYPE_DISK {
            return Ok(OTHER);
        }
        check(GetFileInformationByHandle(handle, &mut info))?;
        let (out, size) = (ptr::from_mut(&mut times).cast(), size_of::<FILE_BASIC_INFO>() as u32);
        check(GetFileInformationByHandleEx(handle, FileBasicInfo, out, size))?;
    }
    let join = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    let device = info.dwVolumeSerialNumber.into();
    let is_dir = info.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY != 0;
    Ok(Metadata {
        len: join(info.nFileSizeHigh, info.nFileSizeLow),
        modified: nanoseconds(times.LastWriteTime),
        // FAT does not keep it.
        changed: nanoseconds(if times.ChangeTime == 0 {
            times.LastWriteTime
        } else {
            times.ChangeTime
        }),
        accessed: nanoseconds(times.LastAccessTime),
        device,
        inode: join(info.nFileIndexHigh, info.nFileIndexLow),
        links: info.nNumberOfLinks,
        mode: to_mode(info.dwFileAttributes, is_dir),
        kind: if is_dir { FileKind::Dir } else { FileKind::File },
        local: local_device.map_or_else(|| is_local(file), |known| known == device),
    })
}

pub(super) fn refresh(file: &File, earlier: &Metadata) -> io::Result<Metadata> {
    Ok(Metadata { local: earlier.local, ..describe(file, Some(earlier.device))? })
}

fn is_local(file: &File) -> bool {
    let (mut device, mut name) = (FILE_FS_DEVICE_INFORMATION::default(), [0u16; 32]);
    let (handle, unwanted) = (file.as_raw_handle(), ptr::null_mut());
    let (out, size) = (ptr::from_mut(&mut device).cast(), size_of_val(&device) as u32);
    let (status, class) = (&mut Default::default(), FileFsDeviceInformation);
    // SAFETY: the handle is open, and the buffers have the sizes given. Neither query is left
    // pending, even on an overlapped handle.
    let answered = unsafe {
        NtQueryVolumeInformationFile(handle, status, out, size, class) == 0
            && device.Characteristics & FILE_REMOTE_DEVICE == 0
            && GetVolumeInformationByHandleW(
                handle,
                ptr::null_mut(),
                0,
                unwanted,
                unwanted,
                unwanted,
                name.as_mut_ptr(),
                name.len() as u32,
            ) != 0
    };
    let name = name.into_iter().take_while(|&unit| unit != 0);
    answered && ON_DISK.iter().any(|known| name.clone().eq(known.encode_utf16()))
}

pub(crate) fn metadata(file: &Handle) -> io::Result<Metadata> {
    refresh(file.descriptor().file(), &file.traits().metadata)
}

pub(crate) fn path_metadata(path: &Path, local_device: Option<u64>) -> io::Result<Metadata> {
    describe(&for_asking(path)?, local_device)
}

pub(crate) fn link_metadata(path: &Path) -> io::Result<Metadata> {
    let flags = FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OPEN_REPARSE_POINT;
    let file = File::options().access_mode(0).custom_flags(flags).open(path)?;
    let found = describe(&file, None)?;
    let is_link = found.kind != FileKind::Other && file.metadata()?.is_symlink();
    Ok(if is_link { Metadata { kind: FileKind::Symlink, ..found } } else { found })
}

pub(crate) fn read_dir(path: &Path) -> io::Result<Vec<DirEntry>> {
    let folder = path_metadata(path, None)?;
    let mut entries = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let listed = entry.metadata()?;
        // A folder's own record of a file may be out of date, and lacks its identity.
        let metadata = match path_metadata(&entry.path(), Some(folder.device)) {
            Ok(metadata) => Metadata { local: metadata.local && folder.local, ..metadata },
            Err(_) if listed.is_symlink() => Metadata { kind: FileKind::Symlink, ..OTHER },
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            Err(_) => {
                let kind = if listed.is_dir() { FileKind::Dir } else { FileKind::File };
                let modified = nanoseconds(listed.last_write_time() as i64);
                Metadata {
                    len: listed.len(),
                    modified,
                    changed: modified,
                    accessed: nanoseconds(listed.last_access_time() as i64),
                    inode: 0,
                    links: 1,
                    mode: to_mode(listed.file_attributes(), listed.is_dir()),
                    kind,
                    ..folder
                }
            }
        };
        DirEntry::check_room(&entries)?;
        entries.push(DirEntry {
            name: entry.file_name(),
            metadata,
            is_symlink: listed.is_symlink(),
        });
    }
    Ok(entries)
}
