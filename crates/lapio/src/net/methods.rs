//! The methods that streams share, written and documented once. Each macro goes inside the `impl`
//! of a type whose first field is an `Endpoint`, so they are that type's own and need no import.

/// For anything that bytes come from.
macro_rules! receive_methods {
    () => {
        /// Whatever has arrived, once something has: up to 256 KiB from the kernel at a time. It is
        /// empty at the end of the stream.
        ///
        /// Dropping any receive loses nothing. The exception is dropping one that holds bytes after a
        /// later one has returned: the order cannot be kept, so that fails the stream.
        #[inline]
        pub fn recv(&self) -> $crate::Op<$crate::Buf> {
            self.0.receive($crate::engine::Want::Any)
        }

        /// As [`recv`](Self::recv), but at most `len` bytes, and the rest stay in the kernel rather
        /// than in this process. It costs a system call more. A `len` of zero is `InvalidInput`.
        pub fn recv_at_most(&self, len: usize) -> $crate::Op<$crate::Buf> {
            self.0.recv_at_most(len)
        }

        /// Exactly `len` bytes. Memory is taken as they arrive, not in advance.
        ///
        /// If the stream ends first this fails with `UnexpectedEof`, and the bytes can still be received.
        #[inline]
        pub fn recv_exact(&self, len: usize) -> $crate::Op<$crate::Buf> {
            self.0.receive($crate::engine::Want::Exact(len))
        }

        /// The bytes up to and including the next `delimiter`, at most `max` in all.
        ///
        /// It fails with `InvalidData` if `max` bytes hold no delimiter, and with `UnexpectedEof` if the
        /// stream ends first. Either way the bytes can still be received, so the end was a clean one
        /// if [`recv`](Self::recv) then has none.
        #[inline(always)]
        pub fn recv_until(
            &self,
            delimiter: impl Into<$crate::Buf>,
            max: usize,
        ) -> $crate::Op<$crate::Buf> {
            self.0.receive($crate::engine::Want::Until { delimiter: delimiter.into(), max })
        }

        /// Appends what has arrived to `buffer`, up to its capacity, and gives it back. Nothing is
        /// appended at the end of the stream. A full buffer is `InvalidInput`.
        pub fn recv_into(&self, buffer: $crate::BufMut) -> $crate::Op<$crate::BufMut> {
            self.0.recv_into(buffer)
        }

        /// Puts `data` back, to be received before anything else.
        pub fn unread(&self, data: impl Into<$crate::Buf>) {
            let (key, data) = (self.0.key(), data.into());
            // A destructor may call this after the loop has ended.
            $crate::runtime::current::tidy_up(|engine| engine.unread(key, data));
        }
    };
}

/// For anything that bytes go to.
macro_rules! send_methods {
    () => {
        /// Sends all of `data`. It is done when the kernel has accepted the last byte.
        ///
        /// **Dropping the operation does not stop the send**, so never repeat a send that timed out or
        /// lost a `select!`. If a send fails, so do all later ones.
        #[inline]
        pub fn send(&self, data: impl Into<$crate::Buf>) -> $crate::Op<()> {
            self.0.send(data.into())
        }

        /// Sends all of `pieces` as one send, in as few system calls as the socket allows.
        pub fn send_vectored(
            &self,
            pieces: impl IntoIterator<Item: Into<$crate::Buf>>,
        ) -> $crate::Op<()> {
            self.0.send_vectored(pieces)
        }

        /// Has a task's small sends go out together when it next waits, as with a `BufWriter` that
        /// there is no forgetting to flush. It is off by default.
        ///
        /// Such a send is done at once, so its failure shows in a later send or in `close`. The send
        /// that would bring the queue over 64 KiB starts at the call, with all before it, and is done
        /// when the kernel has them. So does an empty send, which therefore serves as a flush, and
        /// any send outside a task.
        pub fn set_coalescing(&self, coalescing: bool) {
            self.0.with(|engine, key| engine.set_coalescing(key, coalescing));
        }

        /// The bytes in memory that the kernel has yet to accept. Files to be sent do not count.
        pub fn queued_bytes(&self) -> usize {
            self.0.with(|engine, key| engine.queued_bytes(key))
        }

        /// Limits [`queued_bytes`](Self::queued_bytes) (64 MiB). A send that would pass the limit fails
        /// with `QuotaExceeded` and resets the stream. A send into an empty queue is always allowed, so
        /// a program that awaits each send never meets the limit.
        pub fn set_max_queued_bytes(&self, most: usize) {
            self.0.with(|engine, key| engine.set_max_queued_bytes(key, most));
        }
    };
}

/// For a stream that may give up on its peer.
macro_rules! timeout_methods {
    () => {
        /// Resets the stream, failing its sends with `TimedOut`, if they make no progress for this
        /// long. It may take a quarter longer to notice. The default is to wait for ever.
        pub fn set_send_timeout(&self, timeout: Option<std::time::Duration>) {
            self.0.with(|engine, key| engine.set_send_timeout(key, timeout));
        }

        /// Sets how long a closed stream waits for its peer (30 seconds): for progress while it is
        /// flushing, and then for the last acknowledgement.
        pub fn set_linger(&self, linger: std::time::Duration) {
            self.0.with(|engine, key| engine.set_linger(key, linger));
        }
    };
}

/// For a stream socket.
macro_rules! connection_methods {
    () => {
        /// Sends `len` bytes of `file` from `offset`, without copying them where the system can.
        ///
        /// It takes its place among the sends, and never makes the loop wait for the disk. If the file
        /// turns out shorter or cannot be read, the stream is reset.
        ///
        /// On Linux a local file that is not in memory is read ahead, so this is the fastest way to
        /// send any. Elsewhere, and from a network file system, several reads in flight are faster.
        pub fn send_file(&self, file: &$crate::fs::File, offset: u64, len: u64) -> $crate::Op<()> {
            self.0.send_file(file, offset, len)
        }

        /// Ends this direction once all earlier sends have gone out. Receiving goes on.
        pub fn shutdown_write(&self) -> $crate::Op<()> {
            self.0.start($crate::engine::Engine::shutdown_write, drop)
        }

        /// Closes the connection, for every clone. It is done once all is sent.
        ///
        /// Pending receives fail. In the background, input is discarded until the peer has acknowledged
        /// everything, has closed, or the [linger](Self::set_linger) has passed: closing any sooner
        /// could reset the connection and cost the peer the last bytes.
        pub fn close(self) -> $crate::Op<()> {
            self.0.start($crate::engine::Engine::close, drop)
        }

        /// Resets the connection at once, for every clone. What is queued is not sent.
        pub fn abort(&self) {
            self.0.abort();
        }
    };
}

/// For any socket that carries data.
macro_rules! buffer_methods {
    () => {
        /// Asks for a kernel send buffer of this size (`SO_SNDBUF`).
        pub fn set_send_buffer_size(&self, bytes: usize) -> std::io::Result<()> {
            self.0.set_option(lapio_driver::proactor::SocketOption::SendBuffer, bytes)
        }

        /// The size of the kernel's send buffer. Linux gives twice what was asked for.
        pub fn send_buffer_size(&self) -> std::io::Result<usize> {
            self.0.option(lapio_driver::proactor::SocketOption::SendBuffer)
        }

        /// Asks for a kernel receive buffer of this size (`SO_RCVBUF`).
        pub fn set_recv_buffer_size(&self, bytes: usize) -> std::io::Result<()> {
            self.0.set_option(lapio_driver::proactor::SocketOption::RecvBuffer, bytes)
        }

        /// The size of the kernel's receive buffer. Linux gives twice what was asked for.
        pub fn recv_buffer_size(&self) -> std::io::Result<usize> {
            self.0.option(lapio_driver::proactor::SocketOption::RecvBuffer)
        }
    };
}

/// For a datagram socket.
macro_rules! datagram_methods {
    () => {
        /// The next datagram, which may be empty. Dropping the operation leaves it for the next.
        #[inline]
        pub fn recv(&self) -> $crate::Op<$crate::Buf> {
            use lapio_driver::proactor::Outcome;
            self.0.next_item($crate::op::outcome!(Outcome::Datagram(data, _) => data))
        }

        /// Sends one datagram to the [connected](Self::connect) peer. **Dropping the operation does
        /// not stop the send.**
        #[inline]
        pub fn send(&self, data: impl Into<$crate::Buf>) -> $crate::Op<()> {
            self.0.send_datagram(data.into(), None)
        }

        /// The bytes of the datagrams that the kernel has yet to accept.
        pub fn queued_bytes(&self) -> usize {
            self.0.with(|engine, key| engine.queued_bytes(key))
        }

        /// Limits [`queued_bytes`](Self::queued_bytes) (64 MiB). A datagram that would pass the
        /// limit fails with `QuotaExceeded`, and the socket goes on.
        pub fn set_max_queued_bytes(&self, most: usize) {
            self.0.with(|engine, key| engine.set_max_queued_bytes(key, most));
        }

        /// Closes the socket, for every clone, once what is queued is sent. It gives up after 30
        /// seconds without progress. Pending receives fail.
        pub fn close(self) -> $crate::Op<()> {
            self.0.start($crate::engine::Engine::close, drop)
        }
    };
}

/// Makes a type that has the [`receive_methods`] a source of frames.
macro_rules! frame_source {
    ($stream:ty) => {
        impl $crate::framing::Source for $stream {}

        impl $crate::framing::Chunks for $stream {
            const TAKES_BACK: bool = true;

            async fn next(&mut self, len: Option<usize>) -> std::io::Result<$crate::Buf> {
                len.map_or_else(|| self.recv(), |len| self.recv_exact(len)).await
            }

            fn put_back(&mut self, bytes: $crate::Buf) {
                self.unread(bytes);
            }
        }
    };
}

pub(crate) use {buffer_methods, connection_methods, datagram_methods};
pub(crate) use {frame_source, receive_methods, send_methods, timeout_methods};
