//! The log of the `wal` example, through crashes and disk faults.

#[path = "../../examples/wal/log.rs"]
mod log;

use crate::support::{on, pattern, pause};
use lapio::Buf;
use lapio::sim::{self, Faults, Host, Simulator};
use log::Log;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::{Arc, Mutex};

const PATH: &str = "/records.wal";

/// What the log's users know, which no crash takes from them.
#[derive(Default)]
struct Ledger {
    submitted: Vec<Vec<u8>>,
    acknowledged: usize,
}

impl Ledger {
    fn audit(&self, found: &[Buf]) {
        let (count, acknowledged) = (found.len(), self.acknowledged);
        assert!(count >= acknowledged, "records were lost: {count} of {acknowledged} are left");
        let submitted = self.submitted.iter().take(count).map(|record| &record[..]);
        assert!(found.iter().map(|record| &record[..]).eq(submitted), "a record is wrong");
    }
}

/// Recovers the log, and commits to it until the disk fails.
async fn write(ledger: &Mutex<Ledger>, syncs: bool) -> io::Result<Infallible> {
    let (mut log, found) = Log::open(Path::new(PATH)).await?;
    log.syncs = syncs;
    sim::note(format_args!("recovered {} records", found.len()));
    ledger.lock().unwrap().audit(&found);
    ledger.lock().unwrap().submitted.truncate(found.len());
    // Whatever a recovery has shown must stay, as if it had been acknowledged.
    let (mut count, mut commits) = (found.len(), VecDeque::new());
    loop {
        ledger.lock().unwrap().acknowledged = count;
        sim::note(format_args!("acknowledged {count} records"));
        while commits.len() < sim::random(1..5) as usize {
            let record = |_| pattern(sim::random(0..1000), sim::random(0..2500) as usize);
            let group: Vec<_> = (0..sim::random(1..4)).map(record).collect();
            let commit = log.commit(&Vec::from_iter(group.iter().map(Vec::as_slice)))?;
            commits.push_back((commit, group.len()));
            ledger.lock().unwrap().submitted.extend(group);
        }
        let (commit, records) = commits.pop_front().unwrap();
        if let Err(error) = commit.await {
            drop(log.close().await);
            return Err(error);
        }
        count += records;
    }
}

/// Stops the program three times, at any moment. Says how many records were acknowledged.
pub async fn crash_again_and_again(syncs: bool) -> usize {
    let (host, ledger) = (Host::new("db"), Arc::new(Mutex::new(Ledger::default())));
    for _ in 0..3 {
        let ledger = ledger.clone();
        host.spawn(async move || {
            // After an error the program starts again, with no crash in between.
            loop {
                let Err(error) = write(&ledger, syncs).await;
                assert!(error.kind() != ErrorKind::InvalidData, "records were lost: {error}");
            }
        });
        pause(12_000).await;
        if sim::random(0..4) == 0 { host.kill() } else { host.crash() }
    }
    host.crash();
    sim::set_faults(Faults::NONE);
    on(host, async move || {
        let found = match Log::read(Path::new(PATH)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            found => found.expect("records were lost"),
        };
        let ledger = ledger.lock().unwrap();
        ledger.audit(&found);
        Ok(ledger.acknowledged)
    })
    .await
}

/// A life lasts milliseconds, which a stall would use up, and has few operations to fail.
const DISK_FAULTS: Faults = Faults::COMMON.stalls(0.0).io_errors(0.04);

#[test]
fn log_never_loses_an_acknowledged_record() {
    let acknowledged = Mutex::new(0);
    Simulator::new().faults(DISK_FAULTS).check(0..500, async || {
        let count = crash_again_and_again(true).await;
        *acknowledged.lock().unwrap() += count;
    });
    let acknowledged = acknowledged.into_inner().unwrap();
    println!("{acknowledged} records were acknowledged");
    assert!(acknowledged > 0, "there was nothing to lose");
}

#[test]
#[should_panic = "records were lost"]
fn log_that_skips_its_sync_is_caught() {
    Simulator::new().check(0..20, async || _ = crash_again_and_again(false).await);
}
