//! Keeps a cached request cheap by counting its system calls, which no machine's speed affects.

use std::fs;
use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

const REQUESTS: usize = 300;

#[test]
#[ignore = "needs strace"]
fn a_cached_request_is_a_wait_a_look_for_changes_and_a_send() {
    let site = Site::new(&[("page", "cached")]);
    let traces = tempfile::tempdir().unwrap();
    let mut strace = with_defaults(Command::new("strace"));
    // With -D the server is our child, and with -ff each of its threads has a file.
    strace.args(["-D", "-ff", "--trace=!clock_gettime", "-o"]).arg(traces.path().join("trace"));
    let mut server = Server::start(strace.args([LAPIO, "serve"]).arg(site.path("")));
    server.warm("/page", &[]);
    let mut client = server.connect();
    (0..REQUESTS).for_each(|_| client.ask("/page").reply().assert(200, "cached"));
    drop(client);
    server.signal(Signal::TERM);
    assert!(server.exit_status().success());

    let threads = fs::read_dir(traces.path())
        .unwrap()
        .map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    let trace = threads.max_by_key(|trace| trace.matches("HTTP/1.1 200").count()).unwrap();
    let calls: Vec<_> = trace.lines().collect();
    let mut requests: Vec<_> = calls.split_inclusive(|call| call.starts_with("send")).collect();
    assert!(requests.len() >= REQUESTS, "{} sends", requests.len());
    // The first requests fill the cache, and one in each second reads the file again.
    requests.sort_by_key(|calls| calls.len());
    let typical = requests[requests.len() / 2];
    // Where the wait only tells of readiness, there is a receive too.
    let most = if server.banner.contains("io_uring") { 3 } else { 4 };
    assert!(typical.len() <= most, "{typical:#?}");
}
