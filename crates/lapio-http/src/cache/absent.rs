//! What is left of the cache without the feature `files`.

pub mod key;
pub mod secrets;
