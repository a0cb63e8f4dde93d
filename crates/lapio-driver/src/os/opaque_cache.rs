//! Files on a system that does not say what is in its page cache: nothing is known not to wait.

use super::std_file::Location;
use super::{file, socket};
use crate::buf::BufMut;
use crate::os::{Handle, Metadata, OpenFlags, Volume};
use crate::threads::Lane;
use std::fs::{self, File};
use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::path::Path;

/// The most that one step of sending a file reads. What the socket does not take is read again.
pub(crate) const SLICE: u64 = 256 << 10;

#[derive(Debug, Default)]
pub(crate) struct CacheKnowledge {}

pub(crate) fn open_cached(_: &Path, _: OpenFlags) -> Option<io::Result<Handle>> {
    None
}

pub(crate) fn lane_of_cached_copy(_from: &Path, _to: &Path) -> Option<Lane> {
    None
}

pub(crate) fn copy_cached(_from: &Path, _to: &Path) -> Option<io::Result<u64>> {
    None
}

pub(crate) fn read_whole_cached(
    _: &Path,
    _: usize,
    _: &mut Option<File>,
) -> Option<io::Result<Vec<u8>>> {
    None
}

pub(crate) fn metadata_cached(_: &Path) -> Option<io::Result<Metadata>> {
    None
}

pub(crate) fn std_metadata_cached(_: &Path, _follow: bool) -> Option<io::Result<fs::Metadata>> {
    None
}

pub(crate) fn open_regular_cached(_: &Path) -> Option<io::Result<(File, Location)>> {
    None
}

pub(crate) fn location_of(file: &File) -> io::Result<Location> {
    Ok(Location { is_stream: file::is_stream(file.metadata()?.file_type()), ..Location::default() })
}

pub(crate) fn id_of_open(file: &File) -> Option<(u64, u64)> {
    cfg_select! {
        unix => file::id_in(&file.metadata().ok()?),
        _ => file::id_of_std(file),
    }
}

pub(crate) fn read_into_cached(
    _: &File,
    _: Volume,
    _offset: Option<u64>,
    _len: usize,
    _: &mut impl bytes::BufMut,
) -> io::Result<usize> {
    Err(ErrorKind::Unsupported.into())
}

/// The system's own reading ahead has to do.
pub(crate) fn prefetch(_: &File, _: Range<u64>) {}

pub(crate) fn read_cached(
    file: &Handle,
    offset: u64,
    len: usize,
    buffer: &mut BufMut,
) -> io::Result<usize> {
    match file.traits().volume {
        Volume::Memory => file::read_at(file, offset, len, buffer),
        _ => Err(ErrorKind::WouldBlock.into()),
    }
}

/// Bytes that are not in memory for sure are best read ahead, so they count as not cached.
pub(crate) fn is_cached(file: &Handle, _offset: u64, _len: u64) -> Option<bool> {
    Some(file.traits().volume == Volume::Memory)
}

pub(crate) fn send_cached(
    stream: &Handle,
    file: &Handle,
    at: u64,
    len: u64,
) -> Option<io::Result<usize>> {
    (file.traits().volume == Volume::Memory).then(|| send_file(stream, file, at, len))
}

/// Reads a slice of the range, and sends what the stream takes of it.
pub(crate) fn send_file(stream: &Handle, file: &Handle, at: u64, len: u64) -> io::Result<usize> {
    let mut slice = BufMut::with_capacity(len.min(SLICE) as usize);
    match file::read_at(file, at, slice.capacity(), &mut slice)? {
        0 => Ok(0),
        _ => socket::send(stream, &[IoSlice::new(&slice)], false),
    }
}
