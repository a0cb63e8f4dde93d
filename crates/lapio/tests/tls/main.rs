//! TLS streams on every backend, and the files that configure them.
//!
//! It runs on the conformance suite's harness: each case on each backend, in a process of its own.

#[path = "../conformance/harness/mod.rs"]
#[allow(dead_code, unused_imports)]
mod harness;
#[path = "../conformance/support.rs"]
#[allow(dead_code)]
mod support;

mod files;
mod handshakes;
mod interop;
mod nested;
mod peers;
mod promises;
mod records;
mod trust;

fn main() -> std::process::ExitCode {
    let modules = [
        files::cases(),
        handshakes::cases(),
        interop::cases(),
        nested::cases(),
        promises::cases(),
        records::cases(),
        trust::cases(),
    ];
    harness::run(modules.into_iter().flatten().collect())
}
