//! A simulated file with a position.

use super::{Call, call, write};
use crate::{Buf, Op, fs};
use send_wrapper::SendWrapper;
use std::cell::Cell;
use std::io::{self, ErrorKind, IoSlice, SeekFrom};
use std::path::Path;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use tokio::io::ReadBuf;

/// What clones share.
struct Open {
    file: fs::File,
    position: Cell<u64>,
    appends: bool,
}

pub struct File {
    open: SendWrapper<Rc<Open>>,
    /// It moves the position only once its bytes are taken.
    reading: Option<Call<Buf>>,
    writing: Option<Call<()>>,
    seeking: Option<Call<u64>>,
}

/// The result of the call in `slot`, if there is one.
fn poll_slot<T>(slot: &mut Option<Call<T>>, cx: &mut Context<'_>) -> Poll<io::Result<Option<T>>> {
    let Some(call) = slot else { return Poll::Ready(Ok(None)) };
    let result = ready!(Pin::new(call).poll(cx));
    *slot = None;
    Poll::Ready(result.map(Some))
}

impl File {
    fn new(open: Rc<Open>) -> File {
        File { open: SendWrapper::new(open), reading: None, writing: None, seeking: None }
    }

    pub fn open(path: &Path, options: fs::OpenOptions, appends: bool) -> Call<File> {
        let path = path.to_owned();
        call(async move {
            let file = options.open(path).await?;
            Ok(File::new(Rc::new(Open { file, position: Cell::new(0), appends })))
        })
    }

    pub fn duplicate(&self) -> File {
        File::new(Rc::clone(&self.open))
    }

    /// Makes one of `lapio::fs::File`'s calls.
    pub fn on<T: 'static>(&self, start: impl FnOnce(&fs::File) -> Op<T> + 'static) -> Call<T> {
        let open = Rc::clone(&self.open);
        call(async move { start(&open.file).await })
    }

    pub fn write_at(&self, offset: u64, data: Buf) -> Call<()> {
        let open = Rc::clone(&self.open);
        write(async move { open.file.write_at(offset, data).await })
    }

    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        room: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(poll_slot(&mut self.seeking, cx))?;
        let (open, len) = (Rc::clone(&self.open), room.remaining());
        let read = async move { open.file.read_at(open.position.get(), len).await };
        self.reading.get_or_insert_with(|| call(read));
        let data = ready!(poll_slot(&mut self.reading, cx))?.expect("it was begun");
        let count = data.len().min(len);
        room.put_slice(&data[..count]);
        self.open.position.update(|position| position + count as u64);
        Poll::Ready(Ok(()))
    }

    pub fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(poll_slot(&mut self.seeking, cx))?;
        ready!(self.poll_flush(cx))?;
        let data: Vec<u8> = pieces.iter().flat_map(|piece| piece.iter().copied()).collect();
        let (open, len) = (Rc::clone(&self.open), data.len());
        self.reading = None;
        self.writing = Some(write(async move {
            if open.appends {
                open.file.append(data).await?;
                open.position.set(open.file.metadata().await?.len());
            } else {
                open.file.write_at(open.position.get(), data).await?;
                open.position.update(|position| position + len as u64);
            }
            Ok(())
        }));
        Poll::Ready(Ok(len))
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        poll_slot(&mut self.writing, cx).map_ok(drop)
    }

    pub fn start_seek(&mut self, to: SeekFrom) -> io::Result<()> {
        let open = Rc::clone(&self.open);
        self.reading = None;
        self.seeking = Some(call(async move {
            let (from, by) = match to {
                SeekFrom::Start(offset) => (offset, 0),
                SeekFrom::Current(by) => (open.position.get(), by),
                SeekFrom::End(by) => (open.file.metadata().await?.len(), by),
            };
            open.position.set(from.checked_add_signed(by).ok_or(ErrorKind::InvalidInput)?);
            Ok(open.position.get())
        }));
        Ok(())
    }

    pub fn poll_complete(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<u64>> {
        poll_slot(&mut self.seeking, cx).map_ok(|sought| sought.unwrap_or(self.open.position.get()))
    }
}
