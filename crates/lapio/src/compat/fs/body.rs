//! `FileBody`.

use super::File;
use crate::BufMut;
use hyper::body::{Body, Bytes, Frame, SizeHint};
use std::io::{self, ErrorKind, SeekFrom};
use std::ops::RangeBounds;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncSeekExt, ReadBuf};

/// The most bytes in one frame.
const FRAME: u64 = 128 << 10;

/// A file, or a range of one, as the body of a response or a request: for hyper, and through
/// `Body::new` for axum. It needs the features `tokio` and `hyper`.
///
/// It knows its length, so hyper sends a `Content-Length`. It reads a frame of 128 KiB when one is
/// asked for, and has the kernel read ahead. If the file is cut short meanwhile, it fails with
/// `UnexpectedEof`, so the peer cannot take a part for the whole.
///
/// ```
/// use lapio::compat::fs::{File, FileBody};
///
/// async fn download(path: &str) -> std::io::Result<hyper::Response<FileBody>> {
///     Ok(hyper::Response::new(FileBody::new(File::open(path).await?, ..).await?))
/// }
/// ```
#[derive(Debug)]
pub struct FileBody {
    file: File,
    left: u64,
}

impl FileBody {
    /// The bytes of `range` that the file has now, wherever its position is: `..` is all of them.
    /// Anything but a regular file has no length, and is `InvalidInput`.
    pub async fn new(mut file: File, range: impl RangeBounds<u64>) -> io::Result<FileBody> {
        let range = crate::fs::offsets(range);
        let metadata = file.metadata().await?;
        if !metadata.is_file() {
            return Err(io::Error::new(
                ErrorKind::InvalidInput,
                "only a regular file can be a body",
            ));
        }
        let end = range.end.min(metadata.len());
        let start = file.seek(SeekFrom::Start(range.start.min(end))).await?;
        file.cursor.get_mut().prefetch.end = Some(end);
        Ok(FileBody { file, left: end - start })
    }
}

impl Body for FileBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.left == 0 {
            return Poll::Ready(None);
        }
        let mut frame = BufMut::with_capacity(self.left.min(FRAME) as usize);
        frame.resize(frame.capacity(), 0);
        let mut room = ReadBuf::new(&mut frame);
        ready!(Pin::new(&mut self.file).poll_read(cx, &mut room))?;
        let count = room.filled().len();
        if count == 0 {
            let message = format!("the file has shrunk, with {} bytes still to send", self.left);
            return Poll::Ready(Some(Err(io::Error::new(ErrorKind::UnexpectedEof, message))));
        }
        frame.truncate(count);
        self.left -= count as u64;
        Poll::Ready(Some(Ok(Frame::data(frame.freeze().into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.left == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left)
    }
}
