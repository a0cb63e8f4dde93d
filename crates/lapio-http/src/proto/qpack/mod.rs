//! QPACK, the header compression of HTTP/3 (RFC 9204), with the static table only.
//!
//! Neither side has a dynamic table. So a connection keeps no memory for it, no stream waits for
//! another, and what has been encoded once is valid on every connection.

mod decoder;
pub mod encoder;
mod table;
#[cfg(test)]
mod tests;

pub use self::decoder::{Damaged, decode};
