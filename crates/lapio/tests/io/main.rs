//! Datagrams, Unix sockets, pipes, signals, folders and the rest of the I/O, on every backend.
//!
//! It runs on the conformance suite's harness: each case on each backend, in a process of its own.

#[path = "../conformance/harness/mod.rs"]
#[allow(dead_code, unused_imports)]
mod harness;
#[path = "../conformance/support.rs"]
#[allow(dead_code)]
mod support;

mod connect;
mod datagrams;
mod detach;
mod everyday;
mod files;
#[cfg(target_os = "linux")]
mod linux;
mod options;
mod pipes;
mod process;
mod read_ahead;
mod udp;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

fn main() -> std::process::ExitCode {
    if let Some(code) = process::act_as_child() {
        return code;
    }
    let modules = [
        connect::cases(),
        datagrams::cases(),
        detach::cases(),
        everyday::cases(),
        files::cases(),
        options::cases(),
        pipes::cases(),
        process::cases(),
        read_ahead::cases(),
        udp::cases(),
        #[cfg(unix)]
        unix::cases(),
        #[cfg(target_os = "linux")]
        linux::cases(),
        #[cfg(windows)]
        windows::cases(),
    ];
    harness::run(modules.into_iter().flatten().collect())
}
