//! The files that a loop serves. Nothing here knows of HTTP.

pub mod secrets;
