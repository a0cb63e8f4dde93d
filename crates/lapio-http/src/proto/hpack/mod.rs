//! HPACK, the header compression of HTTP/2 (RFC 7541).
//!
//! The encoder never adds to the client's table. It thus needs no memory, and what it has encoded
//! once is valid on every connection.

mod decoder;
pub mod encoder;
mod table;

pub use self::decoder::{Decoder, Error};
