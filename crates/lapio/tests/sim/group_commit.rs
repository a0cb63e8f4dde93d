//! Syncs that share a call to the kernel. The simulated disk saves only what had been written when
//! a sync began, so one that is answered by too early a call loses its record at a crash.

use crate::support::{on, pattern, pause};
use lapio::fs::{self, File, OpenOptions};
use lapio::sim::{self, Faults, Host, Simulator};
use lapio::testing::sometimes;
use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::{Arc, Mutex, mpsc};

/// A record has a sector to itself, so that a torn one damages no other.
const RECORD: usize = 512;
const WRITERS: usize = 8;
const COMMITS: usize = 6;

fn record(number: usize) -> Vec<u8> {
    pattern(number as u64, RECORD)
}

async fn open(appends: bool) -> io::Result<File> {
    OpenOptions::new().write(true).append(appends).open("/file").await
}

/// Has each writer commit records, and notes the numbers of those whose sync succeeded.
async fn commit_from_many_tasks(appends: bool, promised: Arc<Mutex<Vec<usize>>>) -> io::Result<()> {
    let (file, next) = (open(appends).await?, Rc::new(Cell::new(0)));
    let write = |file: File, next: Rc<Cell<usize>>, promised: Arc<Mutex<Vec<_>>>| async move {
        for _ in 0..COMMITS {
            pause(300).await;
            let number = next.replace(next.get() + 1);
            let write = match appends {
                true => file.append(record(number)),
                false => file.write_at((number * RECORD) as u64, record(number)),
            };
            // It goes on after an error, which must stick.
            if sim::random(0..3) == 0 {
                drop(write.await);
            }
            match sim::random(0..5) {
                0 => drop(file.sync_data()),
                1 => {}
                kind => {
                    let sync = if kind == 2 { file.sync_all() } else { file.sync_data() };
                    let is_durable = sync.await.is_ok();
                    promised.lock().unwrap().extend(is_durable.then_some(number));
                }
            }
        }
    };
    let spawn = |_| lapio::spawn(write(file.clone(), next.clone(), promised.clone()));
    for writer in Vec::from_iter((0..WRITERS).map(spawn)) {
        writer.await?;
    }
    Ok(())
}

#[test]
fn no_sync_is_answered_by_one_that_began_before_its_writes_ended() {
    let simulator = Simulator::new().must_reach("many records were promised");
    simulator.check(0..600, async || {
        let (db, promised) = (Host::new("db"), Arc::new(Mutex::new(Vec::new())));
        on(db, async || fs::replace("/file", "").await).await;
        sim::set_faults(Faults::NONE.io_errors([0.0, 0.05][sim::random(0..2) as usize]));
        let (appends, theirs) = (sim::random(0..2) == 0, promised.clone());
        db.spawn(async move || commit_from_many_tasks(appends, theirs).await);
        pause(8000).await;
        db.crash();
        sim::set_faults(Faults::NONE);
        let found = on(db, async || fs::read("/file").await).await;
        let promised = promised.lock().unwrap();
        sometimes("many records were promised", promised.len() > WRITERS);
        for &number in promised.iter() {
            let is_saved = found.chunks(RECORD).nth(number) == Some(&record(number));
            assert!(is_saved, "record {number} was promised, and is lost");
        }
    });
}

/// Runs `scenario`, and counts the syncs that reached the disk.
fn count_syncs(seed: u64, scenario: impl AsyncFnOnce() + Send) -> usize {
    let (sink, trace) = mpsc::channel();
    let note = move |line: &str| sink.send(line.to_owned()).unwrap();
    Simulator::new().trace(note).run(seed, scenario).unwrap();
    trace.try_iter().filter(|line| line.contains(r#" sync "/file": "#)).count()
}

#[test]
fn records_that_are_committed_together_share_one_sync() {
    for (seed, appends) in (0..20).zip([true, false].into_iter().cycle()) {
        let syncs = count_syncs(seed, async || {
            fs::write("/file", "").await.unwrap();
            let file = open(appends).await.unwrap();
            let commit = |number: usize| {
                drop(match appends {
                    true => file.append(record(number)),
                    false => file.write_at((number * RECORD) as u64, record(number)),
                });
                file.sync_data()
            };
            for sync in Vec::from_iter((0..64).map(commit)) {
                sync.await.unwrap();
            }
        });
        assert_eq!(syncs, 1, "seed {seed}");
    }
}

#[test]
fn failure_of_a_shared_sync_reaches_every_waiter_and_sticks() {
    for seed in 0..20 {
        let syncs = count_syncs(seed, async || {
            let file = File::create("/file").await.unwrap();
            let write = file.write_at(0, "record");
            let group = Vec::from_iter((0..8).map(|_| file.sync_all()));
            write.await.unwrap();
            // The group's call has begun, and has its effect when it ends.
            sim::set_faults(Faults::NONE.io_errors(1.0));
            for sync in group {
                sync.await.unwrap_err();
            }
            sim::set_faults(Faults::NONE);
            file.sync_data().await.unwrap_err();
            file.close().await.unwrap_err();
        });
        assert_eq!(syncs, 2, "seed {seed}");
    }
}
