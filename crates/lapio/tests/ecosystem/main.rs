//! Tasks, quality of service, other libraries on lapio, and the `kv` example. Every test runs on
//! every backend that works here.

#[cfg(all(feature = "futures-io", feature = "hyper", feature = "tokio"))]
mod compat;
#[cfg(unix)]
mod foreign_loop;
#[cfg(feature = "tokio")]
mod hosting;
mod join_set;
#[cfg(target_os = "linux")]
mod kv;
mod observing;
mod other_executors;
mod priorities;
mod remote;
mod support;
mod tasks;

#[cfg(not(all(feature = "futures-io", feature = "hyper", feature = "tokio")))]
#[test]
#[ignore = "needs --all-features"]
fn compat() {
    panic!("the tests of `compat` are built only with --all-features");
}
