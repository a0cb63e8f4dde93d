//! Three nodes and two clients, under every fault that Raft claims to survive.
//!
//! `LAPIO_SEEDS=10000 cargo test --release` is the long search.

use example_raft::{Client, Settings, run_node};
use lapio::sim::{self, Faults, Host, Simulator};
use lapio::testing::sometimes;
use lapio::time::{sleep, timeout};
use std::io::ErrorKind;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const NAMES: [&str; 3] = ["n0", "n1", "n2"];
/// All but the two in which a disk lies. A run has thousands of packets and turns, hence the rates.
const FAULTS: Faults = Faults::COMMON
    .stalls(0.005)
    .resets(0.005)
    .partitions(0.001)
    .one_way_partitions(0.001)
    .slow_links(0.002)
    .io_errors(0.003)
    .full_disk(0.001)
    .pauses(0.0002)
    .clock_jumps(0.002)
    .clock_drifts(0.002);
/// Longer than any outage that is left when the faults end.
const RECOVERY: Duration = Duration::from_secs(60);

/// The keys whose writes were acknowledged. Each is written once, since a write that was sent twice
/// may take effect again after a later one.
type Acknowledged = Arc<Mutex<Vec<String>>>;

fn addresses() -> Vec<String> {
    NAMES.map(|name| format!("{name}:7000")).into()
}

/// Some are long enough for a crash to tear them.
fn value_of(key: &str) -> String {
    key.repeat(if key.ends_with(['0', '5']) { 100 } else { 1 })
}

fn millis(most: u64) -> Duration {
    Duration::from_micros(sim::random(0..most * 1000))
}

/// Starts a node again whenever it has stopped, as a service manager would.
async fn supervise(host: Host, id: u64, syncs: bool) {
    let snapshot_every = sim::random(4..24);
    loop {
        let (listen, folder) = ("0.0.0.0:7000".to_owned(), "/data".into());
        let settings =
            Settings { addresses: addresses(), id, listen, folder, snapshot_every, syncs };
        if let Some(Err(error)) = host.spawn(async || run_node(settings).await).await {
            assert!(error.kind() != ErrorKind::InvalidData, "n{id} cannot start: {error}");
            sim::note(format_args!("n{id} has stopped: {error}"));
            sometimes("a node stops at a disk error", true);
            host.kill();
        }
        sleep(millis(1000)).await;
    }
}

async fn assert_stored(client: &mut Client, key: &str) {
    let found = client.get(key).await.unwrap();
    assert!(found == Some(value_of(key)), "an acknowledged write was lost: {key} is {found:?}");
}

/// Writes new keys, and reads those that it or the other client has written.
async fn work(name: &str, acknowledged: Acknowledged) {
    let mut client = Client::new(&addresses());
    for number in 0.. {
        let key = format!("{name}-{number}");
        client.put(&key, &value_of(&key)).await.unwrap();
        sim::note(format_args!("{key} is acknowledged"));
        acknowledged.lock().unwrap().push(key);
        sleep(millis(300)).await;
        if sim::random(0..4) == 0 {
            let newest = acknowledged.lock().unwrap().last().unwrap().clone();
            assert_stored(&mut client, &newest).await;
        }
    }
}

/// What no chance fault does: it stops nodes, and cuts one off from both others.
async fn strike(nodes: [Host; 3]) {
    let victim = nodes[sim::random(0..3) as usize];
    let others = || nodes.into_iter().filter(move |&node| node != victim);
    match sim::random(0..6) {
        0 => victim.kill(),
        1 => victim.crash(),
        2 => nodes.into_iter().for_each(Host::crash),
        3 => others().for_each(|other| victim.partition(other)),
        4 => others().for_each(|other| victim.partition_one_way(other)),
        _ => victim.pause(millis(2500)),
    }
    sleep(millis(2500)).await;
    others().for_each(|other| victim.heal(other));
}

/// Says how many writes were acknowledged.
async fn scenario(syncs: bool) -> usize {
    let (nodes, acknowledged) = (NAMES.map(Host::new), Acknowledged::default());
    for (host, id) in nodes.into_iter().zip(0..) {
        lapio::spawn(supervise(host, id, syncs));
    }
    let clients = ["a", "b"].map(|name| {
        let (host, acknowledged) = (Host::new(name), acknowledged.clone());
        host.spawn(async move || work(name, acknowledged).await);
        host
    });
    sleep(millis(2000)).await;
    for _ in 0..3 {
        strike(nodes).await;
    }

    sim::set_faults(Faults::NONE);
    clients.into_iter().chain(nodes).for_each(Host::crash);
    let (keys, mut client) = (acknowledged.lock().unwrap().clone(), Client::new(&addresses()));
    let audit = async {
        client.put("last", "word").await.unwrap();
        for key in &keys {
            assert_stored(&mut client, key).await;
        }
    };
    timeout(RECOVERY, audit).await.expect("the store has not recovered");
    keys.len()
}

#[test]
fn no_acknowledged_write_is_lost() {
    let total = Mutex::new(0);
    let simulator = Simulator::new()
        .faults(FAULTS)
        .must_reach("a new leader overrules a write")
        .must_reach("a node catches up by a snapshot")
        .must_reach("a node stops at a disk error");
    simulator.check(0..50, async || {
        let count = scenario(true).await;
        sometimes("writes are acknowledged", count > 0);
        *total.lock().unwrap() += count;
    });
    println!("{} writes were acknowledged", *total.lock().unwrap());
}

#[test]
fn without_its_sync_the_search_finds_a_loss_that_replays() {
    let search = || Simulator::new().check(0..50, async || _ = scenario(false).await);
    let panic = panic::catch_unwind(AssertUnwindSafe(search)).expect_err("nothing was lost");
    let report = panic.downcast::<String>().unwrap();
    assert!(report.contains("an acknowledged write was lost"), "{report}");
    assert!(report.contains("It ran again in the same way"), "{report}");
    assert!(report.contains("unsynced write of"), "{report}");
}
