//! From records to the disk. The loop gathers them in the `spool`, and the `writer`, a thread of
//! its own, appends them to the `files` and says how that goes in the `status`.

mod files;
mod folder;
mod log;
mod spool;
mod status;
mod template;
mod writer;

pub use files::Destination;
pub use log::Rotation;
pub use spool::Spool;
pub use status::{Durability, Status};
pub use template::Template;
pub use writer::WriterHandle;
