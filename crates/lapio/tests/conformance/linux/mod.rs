//! Cases that need Linux: its limits, signals, sandboxes and file systems, and its means of watching a process.

mod counting;
mod direct;
mod gated_disk;
mod io_uring;
mod kernels;
mod local_disk;
mod machine;
mod process;
mod services;
mod slow_disk;
mod strace;

use crate::harness::Case;

pub fn cases() -> Vec<Case> {
    [
        machine::cases(),
        io_uring::cases(),
        kernels::cases(),
        slow_disk::cases(),
        local_disk::cases(),
        services::cases(),
        direct::cases(),
        counting::cases(),
    ]
    .into_iter()
    .flatten()
    .collect()
}
