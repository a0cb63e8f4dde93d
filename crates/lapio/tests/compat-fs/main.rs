//! `lapio::compat::fs`, mostly against `tokio::fs`. It has no backend, so each case runs once, in a
//! process of its own.

#[path = "../conformance/harness/mod.rs"]
#[allow(dead_code, unused_imports)]
mod harness;
#[path = "../conformance/support.rs"]
#[allow(dead_code)]
mod support;

mod behaviour;
mod body;
mod comparison;
#[cfg(target_os = "linux")]
mod linux;

/// Runs `future` as a task of a tokio with two threads, which also shows that it is `Send`.
fn on_tokio<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(2).enable_time().build().unwrap();
    runtime.block_on(runtime.spawn(future)).unwrap()
}

fn main() -> std::process::ExitCode {
    let modules = [
        behaviour::cases(),
        body::cases(),
        comparison::cases(),
        #[cfg(target_os = "linux")]
        linux::cases(),
    ];
    harness::run(modules.into_iter().flatten().map(harness::Case::unnamed_backend).collect())
}
