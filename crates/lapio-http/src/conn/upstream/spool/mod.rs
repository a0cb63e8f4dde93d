//! Holds the part of a body that one side has sent and the other has yet to take.
//!
//! It is a queue. Bytes enter in memory, and move to a file when its owner asks. They leave memory
//! only once they are known to be written, so a disk that is full or failing loses none.

mod file;
mod memory;
mod space;

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use lapio::fs::File;
use lapio::task::JoinHandle;
use lapio::{Buf, Op};

pub use self::file::create;
use self::memory::Memory;
pub use self::space::Claim;
use crate::error::{Warnings, context};
use crate::limits::proxy::SPOOL_STEP_BYTES;

/// Its bytes are, oldest first: those in the file, those being written, and those in memory.
pub struct Spool {
    claim: Claim,
    disk: Option<Box<Disk>>,
    memory: Memory,
    len: u64,
}

/// The file is written again where it has been read, so it is only as long as the reader is behind.
#[derive(Default)]
struct Disk {
    opening: Option<JoinHandle<io::Result<File>>>,
    file: Option<File>,
    unread: Ranges,
    free: Ranges,
    /// The write, its offset and its bytes.
    writing: Option<(Op<()>, u64, Buf)>,
    reading: Option<(Op<Buf>, usize)>,
    /// Why the file may not grow any more.
    failure: Option<String>,
}

/// Parts of the file, in the order of their use.
#[derive(Default)]
struct Ranges(VecDeque<Range<u64>>);

/// Why no more can be written for now.
pub enum Full {
    Limit,
    Failure(String),
}

impl Full {
    pub fn report(&self) {
        thread_local!(static WARNINGS: Warnings = Warnings::default());
        if let Full::Failure(cause) = self {
            WARNINGS.with(|warnings| warnings.emit(cause));
        }
    }
}

impl Spool {
    pub fn new(claim: Claim) -> Self {
        Spool { claim, disk: None, memory: Memory::default(), len: 0 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// The bytes that are in memory, and are not being written.
    pub fn unwritten(&self) -> usize {
        self.memory.len()
    }

    pub fn push(&mut self, bytes: Buf) {
        self.len += bytes.len() as u64;
        self.memory.push(bytes);
    }

    /// Moves what is in memory to the file. Once it is ready, no write is under way.
    pub fn poll_write(&mut self, cx: &mut Context) -> Poll<Result<(), Full>> {
        loop {
            ready!(self.poll_settled(cx));
            if self.memory.len() == 0 {
                return Poll::Ready(Ok(()));
            }
            let room = ready!(self.poll_room(cx))?;
            let Some(Disk { file: Some(file), free, writing, .. }) = self.disk.as_deref_mut()
            else {
                unreachable!("the room is in a file")
            };
            let bytes = self.memory.take_joined(room);
            let offset = free.advance(bytes.len());
            *writing = Some((file.write_at(offset, bytes.clone()), offset, bytes));
        }
    }

    /// How much the next write can take.
    pub fn poll_room(&mut self, cx: &mut Context) -> Poll<Result<usize, Full>> {
        loop {
            ready!(self.poll_settled(cx));
            let disk = self.disk.get_or_insert_default();
            if disk.free.0.is_empty() {
                disk.failure.clone().map_or(Ok(()), |failure| Err(Full::Failure(failure)))?;
                disk.free.push(self.claim.grow(SPOOL_STEP_BYTES).ok_or(Full::Limit)?);
            }
            if let (Some(_), Some((_, room))) = (&disk.file, disk.free.first(usize::MAX)) {
                return Poll::Ready(Ok(room));
            }
            // In a task, since one that is cancelled half way would leave a name behind.
            disk.opening = Some(lapio::spawn(create(self.claim.folder())));
        }
    }

    fn poll_settled(&mut self, cx: &mut Context) -> Poll<()> {
        if let Some(disk) = &mut self.disk {
            self.memory.put_back(ready!(disk.poll_settled(cx)));
        }
        Poll::Ready(())
    }

    /// The oldest bytes, at most `most`. `None` if there are none, or they are being written.
    pub fn poll_read(&mut self, most: usize, cx: &mut Context) -> Poll<io::Result<Option<Buf>>> {
        let bytes = match &mut self.disk {
            Some(disk) if !disk.unread.0.is_empty() => ready!(disk.poll_read(most, cx))?,
            Some(disk) if disk.writing.is_some() => Buf::new(),
            _ => self.memory.take(most),
        };
        self.len -= bytes.len() as u64;
        Poll::Ready(Ok(Some(bytes).filter(|bytes| !bytes.is_empty())))
    }

    /// All of it, if it has no file.
    pub fn take_all(&mut self) -> Option<Buf> {
        self.disk.is_none().then(|| self.memory.take_joined(std::mem::take(&mut self.len) as usize))
    }

    /// Gives back the file and its space, once all has been read.
    pub fn release(&mut self) {
        assert_eq!(self.len, 0);
        self.disk = None;
        self.claim.release();
    }
}

impl Disk {
    /// Waits for the open or the write that is under way. Gives the bytes that the disk refused.
    fn poll_settled(&mut self, cx: &mut Context) -> Poll<Buf> {
        if let Some(opening) = &mut self.opening {
            let opened = ready!(opening.poll_unpin(cx));
            self.opening = None;
            match opened.unwrap_or_else(|error| Err(io::Error::other(error.to_string()))) {
                Ok(file) => self.file = Some(file),
                Err(error) => self.fail(error),
            }
        }
        if let Some((write, ..)) = &mut self.writing {
            let written = ready!(write.poll_unpin(cx));
            let (_, offset, bytes) = self.writing.take().expect("it was just polled");
            if let Err(error) = written {
                self.fail(context("cannot write to the spool", error));
                return Poll::Ready(bytes);
            }
            self.unread.push(offset..offset + bytes.len() as u64);
        }
        Poll::Ready(Buf::new())
    }

    /// From now on only what has been written and read is written again, which takes no new space.
    fn fail(&mut self, error: io::Error) {
        (self.failure, self.free) = (Some(error.to_string()), Ranges::default());
    }

    fn poll_read(&mut self, most: usize, cx: &mut Context) -> Poll<io::Result<Buf>> {
        let file = self.file.as_ref().expect("it has been written");
        let (offset, len) = self.unread.first(most).expect("it has been written");
        let (read, len) = self.reading.get_or_insert_with(|| (file.read_at(offset, len), len));
        let (read, len) = (ready!(read.poll_unpin(cx)), *len);
        self.reading = None;
        let bytes = read.map_err(|error| context("cannot read from the spool", error))?;
        if bytes.len() != len {
            return Poll::Ready(Err(io::Error::other("a file of the spool has been cut short")));
        }
        self.unread.advance(len);
        self.free.push(offset..offset + len as u64);
        Poll::Ready(Ok(bytes))
    }
}

impl Ranges {
    fn push(&mut self, range: Range<u64>) {
        match self.0.back_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.0.push_back(range),
        }
    }

    /// The offset and the length of the first, up to `most` bytes of it.
    fn first(&self, most: usize) -> Option<(u64, usize)> {
        self.0.front().map(|it| (it.start, (it.end - it.start).min(most as u64) as usize))
    }

    /// Gives the offset of the bytes that it has taken out.
    fn advance(&mut self, len: usize) -> u64 {
        let offset = self.0[0].start;
        self.0[0].start += len as u64;
        if self.0[0].is_empty() {
            self.0.pop_front();
        }
        offset
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::sync::Arc;

    use lapio::sim::{self, Faults, Host, Simulator};

    use super::*;
    use crate::conn::upstream::{Backends, Settings};
    use crate::message::Request;

    #[test]
    fn bytes_leave_as_they_came_whatever_the_disk_does() {
        let pattern: Buf = (0..1_000_000_u32).map(|at| (at % 251) as u8).collect::<Vec<_>>().into();
        let simulator = Simulator::new().must_reach("written").must_reach("refused");
        simulator.check(0..60, async || {
            lapio::fs::create_dir("/spool").await.unwrap();
            Host::current().set_disk_size(sim::random(0..1_500_000));
            sim::set_faults(Faults::NONE.stalls(0.05));
            let settings = Settings { spool_dir: Some("/spool".into()), ..Settings::default() };
            let backends = Arc::new(Backends::new(settings, None));
            let mut spool = Spool::new(Claim::new(&backends, &Request::default()));
            let (mut pushed, mut taken) = (0, 0);
            for step in 0.. {
                let len = sim::random(1..300_000) as usize;
                match if step < 60 { sim::random(0..5) } else { 4 } {
                    0 => {
                        spool.push(pattern.slice(pushed % 251..pushed % 251 + len));
                        pushed += len;
                    }
                    1 => drop(poll_fn(|cx| Poll::Ready(spool.poll_write(cx))).await),
                    2 => {
                        let written = poll_fn(|cx| spool.poll_write(cx)).await;
                        lapio::testing::sometimes("written", written.is_ok() && spool.len() > 0);
                        lapio::testing::sometimes("refused", written.is_err());
                    }
                    _ => match poll_fn(|cx| spool.poll_read(len, cx)).await.unwrap() {
                        Some(bytes) => {
                            assert!(bytes[..] == pattern[taken % 251..][..bytes.len().min(len)]);
                            taken += bytes.len();
                        }
                        None if step >= 60 && taken == pushed => break,
                        None => drop(poll_fn(|cx| spool.poll_write(cx)).await),
                    },
                }
                assert_eq!(spool.len(), (pushed - taken) as u64);
            }
            drop(poll_fn(|cx| spool.poll_write(cx)).await);
            assert!(lapio::fs::read_dir("/spool").await.unwrap().is_empty());
        });
    }
}
