//! HTTP on the wire, as parsers and state machines. They do no I/O, and the time is an argument.

pub mod allowance;
mod alt_svc;
mod coding;
pub mod fastcgi;
pub mod h1;
pub mod h2;
#[cfg(feature = "http3")]
pub mod h3;
pub mod hpack;
pub mod proxy_header;
#[cfg(feature = "http3")]
pub mod qpack;
pub mod request;

/// The value of a `Date` header.
pub type Date = [u8; 29];
