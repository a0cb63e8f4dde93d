//! Pipes: streams that run one way.
//!
//! They keep a [`TcpStream`](crate::net::TcpStream)'s promises, except that a pipe has no reset: to
//! the reader, a writer that has failed looks like one that has closed. A [child](crate::process)'s
//! standard streams are pipes, and `lapio::os` takes over a FIFO.
//!
//! ```
//! let (reader, writer) = lapio::pipe::new()?;
//! writer.send("hello").wait()?;
//! drop(writer);
//! assert_eq!(reader.recv().wait()?, b"hello");
//! assert!(reader.recv().wait()?.is_empty());
//! # std::io::Result::Ok(())
//! ```

use crate::Op;
use crate::engine::Engine;
use crate::net::endpoint::Endpoint;
use crate::net::methods;
use lapio_driver::proactor::PairKind;
use std::io;

/// Makes a pipe.
pub fn new() -> io::Result<(Reader, Writer)> {
    Endpoint::pair(PairKind::Pipe).map(|(reader, writer)| (Reader(reader), Writer(writer)))
}

/// The end of a pipe that bytes come from.
///
/// Clones share it. Once the last clone and the last pending receive are dropped, sends to it fail
/// with `BrokenPipe`.
#[derive(Clone, Debug)]
pub struct Reader(pub(crate) Endpoint);

impl Reader {
    methods::receive_methods!();
}

methods::frame_source!(Reader);

/// The end of a pipe that bytes go to.
///
/// Clones share it. Dropping the last one does what [`close`](Self::close) does.
#[derive(Clone, Debug)]
pub struct Writer(pub(crate) Endpoint);

impl Writer {
    methods::send_methods!();
    methods::timeout_methods!();

    /// Closes this end, for every clone, once all is sent. The reader then comes to the end.
    pub fn close(self) -> Op<()> {
        self.0.start(Engine::close, drop)
    }
}
