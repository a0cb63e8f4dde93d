//! What is tested with Linux's help: the standard streams, and a disk that answers when told to.

mod children;
mod disk;
#[path = "../../conformance/linux/gated_disk.rs"]
#[allow(dead_code)]
mod gated_disk;
mod machine;
mod stdio;

pub fn cases() -> Vec<crate::harness::Case> {
    [children::cases(), disk::cases(), machine::cases(), stdio::cases()]
        .into_iter()
        .flatten()
        .collect()
}
