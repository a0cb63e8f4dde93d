//! What a client can do wrong, and how it is told.

use crate::proto::allowance::Excess;
use crate::proto::qpack::Damaged;

/// RFC 9114, section 8.1, and RFC 9204, section 6.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Code {
    NoError = 0x100,
    Internal = 0x102,
    StreamCreation = 0x103,
    ClosedCriticalStream = 0x104,
    FrameUnexpected = 0x105,
    Frame = 0x106,
    ExcessiveLoad = 0x107,
    Id = 0x108,
    Settings = 0x109,
    MissingSettings = 0x10a,
    RequestRejected = 0x10b,
    RequestCancelled = 0x10c,
    RequestIncomplete = 0x10d,
    Message = 0x10e,
    Decompression = 0x200,
    EncoderStream = 0x201,
    DecoderStream = 0x202,
}

/// What an error ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Stream,
    Connection,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Error {
    pub scope: Scope,
    pub code: Code,
    pub reason: &'static str,
}

impl Error {
    /// The head has not been read, and the stream can still be answered with 431.
    pub const HEAD_TOO_LARGE: Error = Error::stream(Code::ExcessiveLoad, "the head is too large");

    pub const fn stream(code: Code, reason: &'static str) -> Self {
        Error { scope: Scope::Stream, code, reason }
    }

    pub const fn connection(code: Code, reason: &'static str) -> Self {
        Error { scope: Scope::Connection, code, reason }
    }
}

impl From<Damaged> for Error {
    fn from(_: Damaged) -> Self {
        Error::connection(Code::Decompression, "a header block is damaged")
    }
}

impl From<Excess> for Error {
    fn from(Excess(reason): Excess) -> Self {
        Error::connection(Code::ExcessiveLoad, reason)
    }
}
