//! lapio's promises for files, through disk errors, kills and crashes.

use crate::support::{on, pattern, pause};
use lapio::fs::{self, OpenOptions};
use lapio::sim::{self, Faults, Host, Simulator};
use lapio::testing::sometimes;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A life lasts milliseconds, which a stall would use up, and has few operations to fail.
const FAULTS: Faults = Faults::NONE.io_errors(0.05).full_disk(0.05);

/// Runs `program` on a new host for a while, and then cuts its power. The program reports how far
/// it has got for certain. Gives that, and what `/file` holds in the end.
async fn cut_short(
    program: impl AsyncFnOnce(&AtomicUsize) -> io::Result<()> + Send + 'static,
) -> (usize, Vec<u8>) {
    let (db, promised) = (Host::new("db"), Arc::new(AtomicUsize::new(0)));
    on(db, async || fs::replace("/file", "").await).await;
    sim::set_faults(FAULTS);
    let theirs = promised.clone();
    db.spawn(async move || program(&theirs).await);
    pause(6000).await;
    if sim::random(0..2) == 0 {
        db.kill();
    }
    db.crash();
    sim::set_faults(Faults::NONE);
    let found = on(db, async || fs::read("/file").await).await;
    (promised.load(Relaxed), found.to_vec())
}

#[test]
fn sync_that_succeeds_has_saved_every_append_before_it_awaited_or_not() {
    Simulator::new().check(0..300, async || {
        let (promised, found) = cut_short(async |promised| {
            let file = OpenOptions::new().append(true).open("/file").await?;
            let (all, mut end) = (pattern(1, 20 * 600), 0);
            for _ in 0..20 {
                let start = end;
                end += sim::random(1..600) as usize;
                let append = file.append(all[start..end].to_vec());
                // It goes on after an error, which must stick.
                match sim::random(0..4) {
                    0 => drop(append.await),
                    1 if file.sync_data().await.is_ok() => promised.store(end, Relaxed),
                    _ => {}
                }
            }
            Ok(())
        })
        .await;
        sometimes("bytes were promised", promised > 0);
        assert!(found.starts_with(&pattern(1, promised)), "{promised} bytes were promised");
    });
}

#[test]
fn replaced_file_is_a_whole_version_no_older_than_the_last_that_succeeded() {
    let version = |number: usize| pattern(number as u64, number * 700);
    Simulator::new().check(0..300, async || {
        let (promised, found) = cut_short(async move |promised| {
            for number in 1..6 {
                if fs::replace("/file", version(number)).await.is_ok() {
                    promised.store(number, Relaxed);
                }
            }
            Ok(())
        })
        .await;
        sometimes("a newer version is found than was promised", found.len() > promised * 700);
        assert!((promised..6).any(|number| found == version(number)), "{promised} was promised");
    });
}
