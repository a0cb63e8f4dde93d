//! The ways in which a client can spoil its request's body.

use std::error::Error;
use std::{fmt, io, iter};

use http::StatusCode;

/// Why a request's body could not be read, where the client is to be told.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BodyFault {
    Malformed(&'static str),
    TooLarge(u64),
    TooSlow,
}

impl BodyFault {
    /// The fault that is `error`, or that caused it.
    pub fn of(error: &(dyn Error + 'static)) -> Option<Self> {
        let mut causes = iter::successors(Some(error), |&error| match error.downcast_ref() {
            // Its `source` skips the error that it wraps.
            Some(error) => io::Error::get_ref(error).map(|inner| inner as _),
            None => error.source(),
        });
        causes.find_map(|error| error.downcast_ref().copied())
    }

    pub fn status(self) -> StatusCode {
        match self {
            BodyFault::Malformed(_) => StatusCode::BAD_REQUEST,
            BodyFault::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            BodyFault::TooSlow => StatusCode::REQUEST_TIMEOUT,
        }
    }
}

impl fmt::Display for BodyFault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            BodyFault::Malformed(why) => write!(f, "the body is malformed: {why}"),
            BodyFault::TooLarge(limit) => write!(f, "the body is over the limit of {limit} bytes"),
            BodyFault::TooSlow => f.write_str("the rest of the body did not come in time"),
        }
    }
}

impl Error for BodyFault {}

impl From<BodyFault> for io::Error {
    fn from(fault: BodyFault) -> Self {
        let kind = match fault {
            BodyFault::Malformed(_) => io::ErrorKind::InvalidData,
            BodyFault::TooLarge(_) => io::ErrorKind::FileTooLarge,
            BodyFault::TooSlow => io::ErrorKind::TimedOut,
        };
        io::Error::new(kind, fault)
    }
}
