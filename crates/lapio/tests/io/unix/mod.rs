//! What only Unix has.

mod descriptors;
mod files;
mod signals;
mod sockets;

pub fn cases() -> Vec<crate::harness::Case> {
    [descriptors::cases(), files::cases(), signals::cases(), sockets::cases()]
        .into_iter()
        .flatten()
        .collect()
}
