//! What the scenarios share.

use lapio::net::{TcpListener, TcpStream};
use lapio::sim::{self, Host, Simulator};
use lapio::time::sleep;
use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};
use std::process::Command;
use std::time::Duration;
use std::{env, io};

pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);

/// The different things that `scenario` returns, over 100 seeds.
pub fn outcomes<T: Ord + Send>(
    simulator: Simulator,
    scenario: impl AsyncFn() -> T + Sync,
) -> BTreeSet<T> {
    (0..100).map(|seed| simulator.run(seed, &scenario).unwrap()).collect()
}

/// What a `search` that must fail has to say.
pub fn report_of(search: impl FnOnce()) -> String {
    let panic = panic::catch_unwind(AssertUnwindSafe(search)).expect_err("the search has passed");
    *panic.downcast().unwrap()
}

/// What `test` prints to standard error in a process of its own, with `variable` set.
pub fn rerun(test: &str, variable: &str, value: &str) -> String {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([test, "--exact", "--nocapture"]);
    command.env_remove("LAPIO_SEED").env_remove("LAPIO_SEEDS").env(variable, value);
    String::from_utf8(command.output().unwrap().stderr).unwrap()
}

/// Runs `program` on `host`, to a successful end.
pub async fn on<T: Send + 'static>(
    host: Host,
    program: impl AsyncFnOnce() -> io::Result<T> + Send + 'static,
) -> T {
    host.spawn(program).await.expect("no crash").unwrap()
}

/// A stream from `main` to a new host, `peer`, which gives its end to `program`.
pub async fn stream_to_peer(
    program: impl AsyncFnOnce(TcpStream) + Send + 'static,
) -> (Host, TcpStream) {
    let (listener, peer) = (TcpListener::bind("0.0.0.0:80").unwrap(), Host::new("peer"));
    peer.spawn(async || program(TcpStream::connect("main:80").await.unwrap()).await);
    (peer, listener.accept().await.unwrap().0)
}

pub async fn pause(most_micros: u64) {
    sleep(Duration::from_micros(sim::random(0..most_micros))).await;
}

/// Bytes that differ by `salt`, and in which a lost, doubled or moved block shows.
pub fn pattern(salt: u64, len: usize) -> Vec<u8> {
    let tile: Vec<u8> = (0..251).map(|at| (salt.wrapping_mul(97) + at * 7) as u8 | 1).collect();
    let mut bytes = tile.repeat(len.div_ceil(tile.len()));
    bytes.truncate(len);
    bytes
}
