//! The simulator, and lapio itself under its faults.
//!
//! `LAPIO_SEEDS=100000` runs that many seeds in each test that goes through `Simulator::check`.

mod connect;
mod control;
mod disk;
mod faults;
mod files;
mod group_commit;
mod network;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod programs;
mod replay;
mod reports;
mod streams;
mod support;
mod wal;
