//! HTTP/1.0 and 1.1 (RFC 9112).

mod body;
mod client;
mod head;
mod response;

pub use self::body::{BodyDecoder, Framing, write_chunk_size, write_last_chunk};
pub use self::client::{ResponseHead, must_be_last, parse_response, write_request};
pub use self::head::{Head, parse};
pub use self::response::{CONTINUE, Persistence, STATUS_LINE_START, write_early_hints, write_head};
