//! The pure parts of lapio-http, compiled from its own source files under their own module paths,
//! so that nothing is made public for the sake of fuzzing.

#![allow(dead_code, private_interfaces, unexpected_cfgs, unused_imports)]
// These apply only to what is public, as the files are here and nowhere else.
#![allow(clippy::len_without_is_empty, clippy::new_without_default)]

#[path = "../../crates/lapio-http/src/buffers.rs"]
mod buffers;
#[path = "../../crates/lapio-http/src/counters.rs"]
mod counters;
#[path = "../../crates/lapio-http/src/error.rs"]
mod error;
#[path = "../../crates/lapio-http/src/limits/mod.rs"]
pub mod limits;
#[path = "../../crates/lapio-http/src/message/mod.rs"]
pub mod message;
#[path = "../../crates/lapio-http/src/os/mod.rs"]
mod os;
#[path = "../../crates/lapio-http/src/proto/mod.rs"]
pub mod proto;

#[path = "../../crates/lapio-http/src/cache"]
pub mod cache {
    pub mod key;
}

#[path = "../../crates/lapio-http/src/handlers"]
pub mod handlers {
    pub mod path;

    pub mod files {
        pub mod conditions;
        pub mod encoding;
        pub mod range;
    }
}

mod as_http1;
pub use as_http1::check_as_http1;
