//! tokio's I/O traits, and entering its runtime.

use super::Io;
use crate::runtime::{Builder, ThreadContext};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};
use tokio::runtime::{Handle, RuntimeFlavor};

impl Builder {
    /// Has the loop's tasks run inside a tokio runtime's context, so that they can call libraries
    /// that use `tokio::spawn`, or tokio's sockets and timers.
    ///
    /// That runtime still does its own work, so it needs threads: make it with `new_multi_thread`
    /// (one worker will do), and keep it for as long as the loop runs. [`init`](Self::init)
    /// refuses a current-thread runtime, whose sockets and timers would never be ready.
    pub fn enter_tokio(mut self, handle: Handle) -> Builder {
        self.thread_context = Some(Arc::new(handle));
        self
    }
}

impl ThreadContext for Handle {
    fn check(&self) -> io::Result<()> {
        if self.runtime_flavor() != RuntimeFlavor::CurrentThread {
            return Ok(());
        }
        let message = "`enter_tokio` needs a tokio runtime with threads of its own: build it with \
                       `new_multi_thread` (one worker will do)";
        Err(io::Error::new(io::ErrorKind::InvalidInput, message))
    }

    fn within(&self, turns: &mut dyn FnMut()) {
        let _entered = self.enter();
        turns();
    }
}

impl AsyncRead for Io {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_mut().poll_read_with(cx, buf.remaining(), |data| buf.put_slice(data)).map_ok(drop)
    }
}

impl AsyncBufRead for Io {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        self.get_mut().poll_received(cx)
    }

    fn consume(self: Pin<&mut Self>, count: usize) {
        self.get_mut().consume_received(count);
    }
}

impl AsyncWrite for Io {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll_send(cx, &[IoSlice::new(buf)])
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll_send(cx, bufs)
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_sent(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_shut(cx)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }
}
