//! The conformance suite: the five promises, and the faults that I/O runtimes are known to have, on every backend.
//!
//! Each module lists its cases in `cases()`, and the harness runs each on each of `Backend::ALL`.
//!
//! ```text
//! cargo test -p lapio --test conformance                        every backend that starts here
//! LAPIO_BACKEND=epoll cargo test -p lapio --test conformance    one backend
//! cargo test -p lapio --test conformance -- --include-ignored   also the cases that need root, FUSE, strace or 4 GiB
//! ```
//!
//! Cases assert on order and state, never on speed. A sleep only gives something the chance to go wrong.

mod harness;
mod support;

// The five promises.
mod bulk;
mod call_order;
mod coalescing;
mod deferring;
mod dropping;
mod framing;
mod never_stalls;
mod relaying;
mod starts_at_the_call;
mod wait_anywhere;

// Known kinds of fault.
mod lifetime;
#[cfg(target_os = "linux")]
mod linux;
mod model;
mod panics;
mod queues;
mod scheduling;

fn main() -> std::process::ExitCode {
    if dropping::exiting::act_as_plain_main() {
        return std::process::ExitCode::SUCCESS;
    }
    let modules = [
        starts_at_the_call::cases(),
        deferring::cases(),
        wait_anywhere::cases(),
        call_order::cases(),
        bulk::cases(),
        coalescing::cases(),
        framing::cases(),
        relaying::cases(),
        dropping::cases(),
        never_stalls::cases(),
        lifetime::cases(),
        panics::cases(),
        queues::cases(),
        scheduling::cases(),
        model::cases(),
        #[cfg(target_os = "linux")]
        linux::cases(),
    ];
    harness::run(modules.into_iter().flatten().collect())
}
