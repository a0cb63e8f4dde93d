//! What a search says of a failure, and of the cases that it has reached.

use crate::support::{HOUR, SECOND, outcomes, report_of, stream_to_peer};
use lapio::fs::{self, File};
use lapio::sim::{self, Faults, Host, Simulator};
use lapio::testing::{buggify, sometimes};
use lapio::time::{sleep, timeout};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

/// The events of a report's story, without their times.
fn story(report: &str) -> Vec<String> {
    let story = report.split("\n\n").find(|part| part.starts_with("It ran again")).expect(report);
    let event = |line: &str| Vec::from_iter(line.split_whitespace().skip(1)).join(" ");
    story.lines().skip(1).map(event).collect()
}

#[test]
fn run_that_does_not_replay_is_reported_with_where_it_parts() {
    for passes_again in [false, true] {
        let runs = AtomicU32::new(0);
        let report = report_of(|| {
            Simulator::new().check(0..9, async || {
                sim::note("the same in both");
                runs.fetch_add(1, Relaxed);
                sim::note(format_args!("run {}", runs.load(Relaxed)));
                assert!(passes_again && runs.load(Relaxed) > 1, "wrong");
            });
        });
        assert!(
            report.starts_with("seed 0 failed") && report.contains("DOES NOT REPLAY"),
            "{report}"
        );
        let line = |start| report.lines().find(|line| line.trim().starts_with(start)).unwrap();
        assert!(line("both runs:").ends_with("# the same in both"), "{report}");
        assert!(
            line("first run:").ends_with("# run 1") && line("second run:").ends_with("# run 2")
        );
        assert!(report.contains("at event 2") && !report.contains("LAPIO_SEED"), "{report}");
    }
}

#[test]
fn run_that_differs_only_in_the_bytes_that_it_sends_still_has_its_story() {
    let runs = AtomicU32::new(0);
    let report = report_of(|| {
        Simulator::new().check([0], async || {
            let nonce = runs.fetch_add(1, Relaxed).to_le_bytes().to_vec();
            let (peer, stream) = stream_to_peer(async |stream| drop(stream.send(nonce))).await;
            stream.recv_exact(4).await.unwrap();
            peer.pause(HOUR);
            timeout(SECOND, peer.spawn(async || ())).await.unwrap();
        });
    });
    assert!(report.contains("DOES NOT REPLAY") && report.contains("other bytes"), "{report}");
    assert_eq!(story(&report), ["peer PAUSE for 3600.000s"]);
}

#[test]
fn failure_that_vanishes_without_a_trace_is_reported_as_that() {
    let has_run = AtomicBool::new(false);
    let report =
        report_of(|| Simulator::new().check([0], async || assert!(has_run.swap(true, Relaxed))));
    assert!(report.contains("second run: (it passed)"), "{report}");
}

#[test]
fn story_has_the_faults_that_were_needed_in_order_above_the_trace() {
    let report = report_of(|| {
        Simulator::new().faults(Faults::NONE.stalls(0.5)).check(0..100, async || {
            let mut struck = Vec::new();
            for name in ["noise", "first", "more noise", "second"] {
                fs::write("/file", name).await.unwrap();
                struck.push(buggify(name, 1.0));
            }
            assert!(!(struck[1] && struck[3]), "both struck");
        });
    });
    assert_eq!(story(&report), ["main BUGGIFY first", "main BUGGIFY second"]);
    let (_, trace) = report.split_once("The trace, with only those:").expect(&report);
    assert!(trace.contains("/file") && !trace.contains("STALL"), "{report}");
}

#[test]
fn story_of_a_missing_sync_is_the_crash_and_the_write_that_it_lost() {
    for first_seed in [0, 100, 200] {
        let report = report_of(|| {
            Simulator::new().faults(Faults::NONE.stalls(0.3)).check(first_seed.., async || {
                let db = Host::new("db");
                let save = db.spawn(async || {
                    fs::write("/other", "unimportant").await?;
                    File::create("/state").await?.write_at(0, "saved").await?;
                    fs::sync_dir("/").await
                });
                save.await.unwrap().unwrap();
                db.crash();
                let found = db.spawn(async || fs::read("/state").await).await.unwrap().unwrap();
                assert!(found.starts_with(b"saved"), "it is gone");
            });
        });
        let [crash, loss] = &story(&report)[..] else { panic!("{report}") };
        assert_eq!(crash, "db CRASH");
        assert!(loss.ends_with(r#"unsynced write of 5 bytes to "/state" at 0"#), "{report}");
    }
}

#[test]
fn story_leaves_out_what_the_scenario_did_in_vain() {
    let report = report_of(|| {
        Simulator::new().check([0], async || {
            let (peer, stream) = stream_to_peer(async |stream| {
                sleep(SECOND).await;
                drop(stream.send("late"));
            })
            .await;
            peer.partition(Host::new("bystander"));
            peer.set_clock_rate(1.01);
            peer.partition_one_way(Host::current());
            peer.pause(SECOND);
            timeout(HOUR, stream.recv()).await.expect("silence").unwrap();
        });
    });
    assert_eq!(story(&report), ["peer ONE-WAY PARTITION to main"]);
    assert!(report.contains("needs 1 of its 4 faults") && report.contains("left out: PAUSE"));
}

#[test]
fn story_keeps_a_fault_without_which_something_else_fails() {
    let report = report_of(|| {
        Simulator::new().check([0], async || {
            let db = Host::new("db");
            db.pause(HOUR);
            let is_late = timeout(SECOND, db.spawn(async || ())).await.is_err();
            assert!(!is_late, "wrong");
            assert!(is_late, "wrong");
        });
    });
    assert_eq!(story(&report), ["db PAUSE for 3600.000s"]);
}

#[test]
fn point_misbehaves_in_some_seeds_and_then_at_some_calls() {
    let counts = outcomes(Simulator::new(), async || {
        let count = (0..100).filter(|_| buggify("point", 0.25)).count();
        sim::set_buggify(false);
        assert!(!(0..100).any(|_| buggify("point", 1.0)));
        count
    });
    assert!(counts.contains(&0) && counts.len() > 5, "{counts:?}");
    assert!(counts.iter().all(|&count| count == 0 || (8..45).contains(&count)), "{counts:?}");
    assert!(!(0..100).any(|_| buggify("point", 1.0)), "it struck outside a simulation");
}

#[test]
fn search_fails_unless_each_case_happens_in_some_seed() {
    let scenario = async || {
        for _ in 0..2 {
            sometimes("rare", sim::random(0..40) == 0);
        }
    };
    let search = |simulator: Simulator, scenario: fn()| {
        report_of(|| simulator.check(0..20, async || scenario()))
    };
    Simulator::new().must_reach("rare").check(0..300, scenario);
    let report = search(Simulator::new(), || {
        sometimes("always", true);
        sometimes("never", false);
    });
    assert!(report.contains(r#"["never"] happened in none"#), "{report}");
    let report = search(Simulator::new().must_reach("unreached"), || ());
    assert!(report.contains(r#"["unreached"] happened in none"#), "{report}");
}
