//! Pipes and the standard streams.

use super::descriptor::Object;
use crate::buf::{self, Buf, BufMut};
use crate::os::{Handle, HandleKind, StandardStream};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::os::windows::fs::OpenOptionsExt;
use std::{process, ptr};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_FIRST_PIPE_INSTANCE, FILE_FLAG_OVERLAPPED, PIPE_ACCESS_INBOUND,
};
use windows_sys::Win32::System::Pipes::{CreateNamedPipeW, PIPE_REJECT_REMOTE_CLIENTS};

/// The bytes that a pipe holds, as on Linux.
const CAPACITY: u32 = 64 << 10;

/// A new pipe's reading end and writing end. An anonymous pipe cannot be overlapped, so this one
/// has a name that nobody can guess, and room for one client.
pub(crate) fn pair() -> io::Result<(Handle, Handle)> {
    let name = format!(r"\\.\pipe\lapio-{}-{:x}", process::id(), RandomState::new().hash_one(()));
    let wide: Vec<u16> = name.encode_utf16().chain([0]).collect();
    let open = PIPE_ACCESS_INBOUND | FILE_FLAG_FIRST_PIPE_INSTANCE | FILE_FLAG_OVERLAPPED;
    let mode = PIPE_REJECT_REMOTE_CLIENTS;
    // SAFETY: the name ends in a zero, and the handle is new.
    let reader = unsafe {
        super::owned(CreateNamedPipeW(wide.as_ptr(), open, mode, 1, 0, CAPACITY, 0, ptr::null()))?
    };
    let writer = File::options().write(true).custom_flags(FILE_FLAG_OVERLAPPED).open(name)?;
    let end = |file| Handle::new(Object::File { file, overlaps: true }, HandleKind::Pipe);
    Ok((end(reader.into()), end(writer)))
}

pub(crate) fn standard(stream: StandardStream) -> io::Result<Handle> {
    Ok(Handle::new(Object::Standard(stream), HandleKind::Blocking))
}

pub(super) fn read_standard(stream: StandardStream) -> io::Result<Buf> {
    if stream != StandardStream::Input {
        return Err(io::Error::new(ErrorKind::Unsupported, "an output stream cannot be read"));
    }
    let mut block = BufMut::with_capacity(buf::RECV_BLOCK);
    block.resize(buf::RECV_BLOCK, 0);
    let count = io::stdin().read(&mut block)?;
    block.truncate(count);
    Ok(buf::take_received(&mut block))
}

pub(super) fn write_standard(stream: StandardStream, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
    let write = |to: &mut dyn Write| {
        let count = to.write_vectored(pieces)?;
        to.flush().map(|()| count)
    };
    match stream {
        StandardStream::Output => write(&mut io::stdout().lock()),
        StandardStream::Error => write(&mut io::stderr().lock()),
        StandardStream::Input => {
            Err(io::Error::new(ErrorKind::Unsupported, "standard input cannot be written"))
        }
    }
}
