//! Reads, writes and seeks at a file's position, one kind at a time. The position is the kernel's,
//! so clones, pipes and appends behave as they do in `std`.

use super::budget;
use super::pool::{self, Call, Effect};
use super::prefetch::Prefetch;
use super::unflushed;
use super::writes::Writes;
use crate::{Buf, BufMut};
use lapio_driver::os::std_file::StdFile;
use std::io::{self, IoSlice, SeekFrom};
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use tokio::io::ReadBuf;

/// The most that a read copies on the calling thread: what tokio's copies there from its buffer.
pub(super) const DEFAULT_MAX_BUF_SIZE: usize = 2 << 20;

/// What was started last, until it has been waited for.
#[derive(Default)]
enum Step {
    #[default]
    Idle,
    Reading(Call<Buf>),
    Writing,
    /// A seek, or a change of the length.
    Seeking(Call<u64>),
    /// A seek that was done at once.
    Sought(io::Result<u64>),
}

#[derive(Default)]
pub(super) struct Cursor {
    step: Step,
    /// What a dropped read fetched. The kernel's position is past it.
    unread: Buf,
    /// Where the last seek ended.
    sought: u64,
    pub prefetch: Prefetch,
}

/// The parts of a file that its cursor works on.
pub(super) struct Target {
    pub file: Arc<StdFile>,
    pub writes: Arc<Writes>,
    pub max_buf_size: usize,
}

impl Target {
    /// The file's other handles that have unflushed writes.
    pub fn others_writes(&self) -> Vec<Arc<Writes>> {
        if unflushed::are_none() {
            return Vec::new();
        }
        let mut all = unflushed::writes_to(self.file.id());
        all.retain(|writes| !Arc::ptr_eq(writes, &self.writes));
        all
    }

    /// Whether an answer from memory would overtake no other handle's write.
    #[inline]
    pub fn is_current(&self) -> bool {
        unflushed::are_none() || self.others_writes().is_empty()
    }
}

impl Cursor {
    /// Waits for the last step. It gives a seek's result, and leaves a read's bytes in `unread`.
    #[inline]
    pub fn poll_step(
        &mut self,
        cx: &mut Context<'_>,
        on: &Target,
    ) -> Poll<Option<io::Result<u64>>> {
        let sought = match &mut self.step {
            Step::Idle => return Poll::Ready(None),
            Step::Reading(call) => {
                // Nobody waits for this read any more. If it failed, the next read fails likewise.
                self.unread = ready!(Pin::new(call).poll(cx)).unwrap_or_default();
                None
            }
            Step::Writing => {
                ready!(on.writes.poll_idle(cx));
                None
            }
            Step::Seeking(call) => Some(ready!(Pin::new(call).poll(cx))),
            Step::Sought(result) => Some(mem::replace(result, Ok(0))),
        };
        self.step = Step::Idle;
        if let Some(Ok(position)) = sought {
            self.sought = position;
        }
        Poll::Ready(sought)
    }

    /// Waits for the last step, and moves the kernel's position back to where the caller thinks it is.
    pub fn poll_settle(&mut self, cx: &mut Context<'_>, on: &Target) -> Poll<()> {
        loop {
            ready!(self.poll_step(cx, on));
            if self.unread.is_empty() || on.file.is_stream() {
                return Poll::Ready(());
            }
            self.seek(on, SeekFrom::Current(0));
        }
    }

    /// Whether the kernel's position is the caller's, and no thread is about to move it.
    pub fn is_settled(&self) -> bool {
        !matches!(self.step, Step::Reading(_) | Step::Seeking(_)) && self.unread.is_empty()
    }

    /// Gives as many bytes as one blocking read would.
    #[inline]
    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        on: &Target,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !matches!(self.step, Step::Reading(_)) {
            ready!(self.poll_step(cx, on));
            ready!(budget::poll_proceed(cx));
            if self.unread.is_empty() && self.read_or_start(on, buffer) {
                return Poll::Ready(Ok(()));
            }
        }
        if let Step::Reading(call) = &mut self.step {
            let data = ready!(Pin::new(call).poll(cx));
            self.step = Step::Idle;
            self.unread = data?;
            self.prefetch.advance(self.unread.len());
        }
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..count]);
        // An idle file holds no buffer.
        self.unread =
            if count < self.unread.len() { self.unread.slice(count..) } else { Buf::new() };
        Poll::Ready(Ok(()))
    }

    /// Reads from the page cache and says so, or else starts a read on the pool.
    #[inline]
    fn read_or_start(&mut self, on: &Target, buffer: &mut ReadBuf<'_>) -> bool {
        let (start, len) = (buffer.filled().len(), buffer.remaining().min(on.max_buf_size));
        let can_try = len <= DEFAULT_MAX_BUF_SIZE && on.is_current();
        if len == 0 || (can_try && on.file.read_cached(None, len, buffer)) {
            let count = buffer.filled().len() - start;
            budget::spend(count);
            self.prefetch.advance(count);
            self.prefetch.top_up(&on.file, 0);
            return true;
        }
        // A read that is pending must have filled nothing, so the part that was cached is taken back,
        // and is returned later with the rest.
        let mut data = BufMut::with_capacity(len);
        data.extend_from_slice(&buffer.filled()[start..]);
        buffer.set_filled(start);
        self.prefetch.missed(&on.file, len - data.len());
        let file = on.file.clone();
        self.step = Step::Reading(pool::after(
            &on.others_writes(),
            Effect::Query,
            file.data_lane(),
            move || {
                file.learn();
                match file.read(None, &mut data) {
                    Err(error) if data.is_empty() => Err(error),
                    _ => Ok(data.freeze()),
                }
            },
        ));
        false
    }

    #[inline]
    pub fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        on: &Target,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if !matches!(self.step, Step::Writing) {
            ready!(self.poll_settle(cx, on));
            self.prefetch = Prefetch::default();
        }
        ready!(budget::poll_proceed(cx));
        let count = ready!(on.writes.poll_write(cx, &on.file, pieces, on.max_buf_size))?;
        budget::spend(count);
        self.step = Step::Writing;
        Poll::Ready(Ok(count))
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>, on: &Target) -> Poll<io::Result<()>> {
        ready!(self.poll_step(cx, on));
        ready!(on.writes.poll_idle(cx));
        Poll::Ready(on.writes.take_error())
    }

    #[inline]
    pub fn start_seek(&mut self, on: &Target, to: SeekFrom) -> io::Result<()> {
        if !matches!(self.step, Step::Idle) {
            let message = "another operation is pending: call `poll_complete` before `start_seek`";
            return Err(io::Error::other(message));
        }
        self.seek(on, to);
        Ok(())
    }

    #[inline]
    fn seek(&mut self, on: &Target, to: SeekFrom) {
        // Asking for the position does not end a run of reads.
        if to != SeekFrom::Current(0) || !self.unread.is_empty() {
            self.prefetch = Prefetch::default();
        }
        // A stream cannot take bytes back, so there they stay for the next read.
        let back = if on.file.is_stream() { 0 } else { mem::take(&mut self.unread).len() as i64 };
        if let Some(result) =
            (back == 0 && on.is_current()).then(|| on.file.seek_cached(to)).flatten()
        {
            self.step = Step::Sought(result);
            return;
        }
        let file = on.file.clone();
        self.step = Step::Seeking(pool::after(
            &on.others_writes(),
            Effect::Change,
            file.data_lane(),
            move || {
                file.learn();
                if back > 0 {
                    file.seek(SeekFrom::Current(-back))?;
                }
                file.seek(to)
            },
        ));
    }

    /// Sets the length as a step, so that a write cannot overtake it even if its caller gives up.
    pub fn resize(&mut self, on: &Target, len: u64) {
        let (file, sought) = (on.file.clone(), self.sought);
        let resize = move || file.std().set_len(len).map(|()| sought);
        self.step = Step::Seeking(pool::after(
            &on.others_writes(),
            Effect::Change,
            on.file.data_lane(),
            resize,
        ));
    }

    #[inline]
    pub fn poll_complete(&mut self, cx: &mut Context<'_>, on: &Target) -> Poll<io::Result<u64>> {
        if matches!(self.step, Step::Sought(_)) {
            ready!(budget::poll_proceed(cx));
        }
        Poll::Ready(ready!(self.poll_step(cx, on)).unwrap_or(Ok(self.sought)))
    }
}
