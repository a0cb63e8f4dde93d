//! The server under the simulator's faults: whatever happens, it never sends a wrong byte.
//!
//! `LAPIO_SEEDS=100000` runs that many seeds in each test.

mod app;
mod backends;
mod calls;
mod client;
mod http1;
mod http2;
// Its certificates come from the rcgen of `acme`.
#[cfg(all(feature = "acme", feature = "http3"))]
mod http3;
#[cfg(all(feature = "acme", feature = "http3"))]
mod http3_sharing;
mod interim;
mod proxy;
#[cfg(all(feature = "acme", feature = "http3"))]
mod quic;
mod random_request;
mod site;

use client::Tally;
use lapio::server::Server;
use lapio::sim::{self, Faults, Host, Simulator};
use lapio::time::sleep;
use lapio_http::{Config, FileServer};
use site::{Deploy, Site};
use std::sync::Arc;
use std::sync::Mutex;
use std::time::Duration;

async fn pause(most_millis: u64) {
    sleep(Duration::from_micros(sim::random(0..most_millis * 1000))).await;
}

async fn serve() {
    let mut config = Config::new(site::ROOT);
    if sim::random(0..4) == 0 {
        config.limits.read_ahead_bytes = 64 << 10;
    }
    loop {
        if let Ok(server) = FileServer::open(config.clone()).await {
            let result = server.serve(Server::new().listen("0.0.0.0:80").unwrap()).await;
            panic!("the server has stopped: {result:?}");
        }
    }
}

/// Two clients fetch files while new versions are put in place.
async fn scenario(deploy: Deploy, faults: Faults, crashes: bool) -> Tally {
    let (server, site) = (Host::new("server"), Arc::new(Site::new(deploy)));
    server.spawn(site::install).await.unwrap().unwrap();
    // The server treats a file that was written a moment ago differently.
    pause(50).await;
    sim::set_faults(faults);
    let boot = || {
        let site = site.clone();
        server.spawn(serve);
        server.spawn(async move || site.keep_deploying().await);
    };
    boot();
    let clients = ["one", "other"].map(|name| {
        let site = site.clone();
        Host::new(name).spawn(async move || client::browse(&site).await)
    });
    if crashes {
        pause(60).await;
        server.crash();
        boot();
    }
    let mut tally = Tally::default();
    for client in clients {
        tally += client.await.unwrap();
    }
    tally
}

fn tally_over(seeds: u64, scenario: impl AsyncFn() -> Tally + Sync) -> Tally {
    let total = Mutex::new(Tally::default());
    Simulator::new().check(0..seeds, async || {
        let tally = scenario().await;
        *total.lock().unwrap() += tally;
    });
    let total = total.into_inner().unwrap();
    println!("{total:?}");
    total
}

#[test]
fn every_byte_is_right_through_resets_disk_errors_and_crashes() {
    let scenario =
        async || scenario(Deploy::ByRename, Faults::COMMON, sim::random(0..2) == 0).await;
    assert!(tally_over(300, scenario).whole > 0);
}

#[test]
fn every_request_is_answered_in_full_when_nothing_fails() {
    let tally = tally_over(100, async || scenario(Deploy::ByRename, Faults::NONE, false).await);
    assert!(tally.whole > 0);
    assert_eq!((tally.cut_short, tally.server_errors), (0, 0));
}

#[test]
fn whole_response_never_mixes_versions_of_a_file_that_is_overwritten() {
    let slow = Faults::NONE.stalls(0.01);
    assert!(tally_over(100, async || scenario(Deploy::InPlace, slow, false).await).whole > 0);
}
