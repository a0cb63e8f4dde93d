//! Copying an error and explaining one, without losing the system's code for it.

use std::error::Error;
use std::{fmt, io};

/// Another error that says the same.
pub fn copy_error(error: &io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(code) => io::Error::from_raw_os_error(code),
        None => io::Error::new(error.kind(), error.to_string()),
    }
}

/// An error of the same kind that says `message`, with `cause` as its source.
///
/// An `io::Error` has either a message or a `raw_os_error`. So this is for setting things up, which a
/// person has to put right. An operation gives the system's error as it is, for a program to act on.
pub fn explained(message: String, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), Explained { message, cause })
}

#[derive(Debug)]
struct Explained {
    message: String,
    cause: io::Error,
}

impl fmt::Display for Explained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for Explained {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.cause)
    }
}
