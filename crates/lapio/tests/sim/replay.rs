//! Ordinary code replays, and nothing changes outside a simulation.

use crate::support::{HOUR, SECOND, on, outcomes, report_of, rerun};
use futures_util::future::ready;
use lapio::sim::{self, Host, Simulator};
use lapio::time::{self, sleep, timeout};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Barrier, LazyLock, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant, SystemTime};
use uuid::Uuid;

/// Draws on each source of chance that a program may use, and names what it got.
async fn choices() -> Vec<(&'static str, String)> {
    let (mut tokio, mut futures, mut race) = (String::new(), String::new(), String::new());
    for _ in 0..40 {
        tokio.push(tokio::select! { () = ready(()) => 'a', () = ready(()) => 'b' });
        futures.push(futures_util::select! { () = ready(()) => 'a', () = ready(()) => 'b' });
        race.push(futures_lite::future::race(ready('a'), ready('b')).await);
    }
    let map: HashMap<u8, ()> = (0..20).map(|key| (key, ())).collect();
    vec![
        ("tokio::select!", tokio),
        ("futures::select!", futures),
        ("futures_lite's race", race),
        ("watch", order_of_watchers()),
        ("HashMap", format!("{:?}", map.keys())),
        ("HashSet", format!("{:?}", HashSet::<u8>::from_iter(0..20))),
        ("rand 0.9", rand::random::<u128>().to_string()),
        ("rand 0.8", rand_08::random::<u128>().to_string()),
        ("uuid", Uuid::new_v4().to_string()),
    ]
}

/// The order in which a `watch` channel wakes its receivers, which it picks at random.
fn order_of_watchers() -> String {
    struct Watcher(usize, Arc<Mutex<Vec<usize>>>);
    impl std::task::Wake for Watcher {
        fn wake(self: Arc<Self>) {
            self.1.lock().unwrap().push(self.0);
        }
    }
    let ((sender, receiver), order) = (tokio::sync::watch::channel(()), Arc::default());
    let mut receivers = vec![receiver; 20];
    let mut waits = Vec::from_iter(receivers.iter_mut().map(|it| Box::pin(it.changed())));
    for (number, wait) in waits.iter_mut().enumerate() {
        let waker = Arc::new(Watcher(number, Arc::clone(&order))).into();
        assert!(wait.as_mut().poll(&mut std::task::Context::from_waker(&waker)).is_pending());
    }
    sender.send(()).unwrap();
    format!("{:?}", order.lock().unwrap())
}

/// The choices of the scenario, of another host and of a blocking call, and the clocks after them.
async fn ordinary_program() -> Vec<(&'static str, String)> {
    let mut all = choices().await;
    all.extend(Host::new("other").spawn(choices).await.unwrap());
    let blocking = lapio::spawn_blocking(|| futures_lite::future::block_on(choices()));
    all.extend(blocking.await.unwrap());
    all.push(("Instant", format!("{:?}", Instant::now())));
    all.push(("SystemTime", format!("{:?}", SystemTime::now())));
    all
}

#[test]
fn seed_repeats_every_choice_while_other_threads_make_theirs() {
    let run = |seed| Simulator::new().run(seed, ordinary_program).unwrap();
    for seed in 0..30 {
        let outside = thread::spawn(|| futures_lite::future::block_on(choices()));
        let beside = thread::spawn(move || run(seed));
        let first = run(seed);
        outside.join().unwrap();
        assert_eq!(first, beside.join().unwrap());
        assert_eq!(first, run(seed));
    }
}

#[test]
fn different_seeds_make_different_choices() {
    let runs = Vec::from_iter(outcomes(Simulator::new(), ordinary_program));
    for (at, (source, _)) in runs[0].iter().enumerate() {
        let different = BTreeSet::from_iter(runs.iter().map(|run| &run[at].1)).len();
        assert!(different >= 99, "{source} gave {different} results in 100 seeds");
    }
}

/// Checks that the lines which `test` prints in a search are those that it prints for each seed alone.
fn assert_search_matches_lone_runs(test: &str) {
    let printed = |variable: &str, value: u64| {
        let output = rerun(test, variable, &value.to_string());
        Vec::from_iter(output.lines().filter(|line| line.starts_with("chose ")).map(str::to_owned))
    };
    let search = printed("LAPIO_SEEDS", 8);
    assert_eq!(BTreeSet::from_iter(&search).len(), 8, "{search:?}");
    assert_eq!(search, Vec::from_iter((0..8).flat_map(|seed| printed("LAPIO_SEED", seed))));
}

#[test]
fn blocking_call_and_its_caller_choose_differently() {
    Simulator::new().check(0..10, async || {
        let all = ordinary_program().await;
        eprintln!("chose {all:?}");
        assert_eq!(BTreeSet::from_iter(&all).len(), all.len());
    });
}

#[test]
fn seed_in_a_search_does_what_it_does_alone() {
    assert_search_matches_lone_runs("replay::blocking_call_and_its_caller_choose_differently");
}

#[test]
fn lazy_static_does_not_shift_the_choices_of_later_polls() {
    static LAZY: LazyLock<(HashSet<u8>, Uuid)> = LazyLock::new(|| ([1].into(), Uuid::new_v4()));
    let scenario = async || {
        LazyLock::force(&LAZY);
        lapio::spawn(choices()).await.unwrap()
    };
    assert_eq!(Simulator::new().run(0, scenario), Simulator::new().run(0, scenario));
}

#[test]
fn isolated_run_has_fresh_statics() {
    static RUNS: AtomicU64 = AtomicU64::new(0);
    for _ in 0..2 {
        Simulator::new().isolated().check(0..10, async || {
            assert_eq!(RUNS.fetch_add(1, Ordering::Relaxed), 0);
        });
    }
    Simulator::new().isolated().check(0..10, async || {
        sleep(Duration::from_secs(sim::random(0..1000))).await;
        let id = Uuid::now_v7();
        eprintln!("chose {id} {:?}", ordinary_program().await);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        assert_eq!(id.get_timestamp().unwrap().to_unix().0, now);
    });
}

#[test]
fn seed_in_an_isolated_search_does_what_it_does_alone() {
    assert_search_matches_lone_runs("replay::isolated_run_has_fresh_statics");
}

#[test]
#[should_panic = "needs 1 of its 2 faults"]
fn isolated_failure_has_its_story() {
    Simulator::new().isolated().check(0..10, async || {
        let (main, db) = (Host::current(), Host::new("db"));
        db.set_clock_rate(1.001);
        db.pause(HOUR);
        assert_eq!(timeout(SECOND, db.spawn(async move || main)).await, Ok(Some(main)));
    });
}

#[test]
fn isolated_run_that_ends_its_process_fails() {
    let report =
        report_of(|| Simulator::new().isolated().check(0..9, async || std::process::exit(0)));
    assert!(report.contains("seed 0 failed to finish: its process ended early"), "{report}");
}

#[test]
fn isolated_search_is_refused_while_another_thread_runs() {
    let (_running, ended) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || ended.recv());
    let report = report_of(|| Simulator::new().isolated().check(0..1, async || ()));
    assert!(report.contains("the test has left another thread running"), "{report}");
}

#[test]
fn clocks_of_std_are_the_loops() {
    Simulator::new().check(0..10, async || {
        let (start, date) = (Instant::now(), SystemTime::now());
        sleep(HOUR).await;
        assert!((HOUR..HOUR + SECOND).contains(&start.elapsed()));
        assert_eq!(date.elapsed().unwrap(), start.elapsed());
        let host = Host::new("skewed");
        host.set_clock_rate(2.0);
        host.set_system_time(SystemTime::UNIX_EPOCH);
        for host in [host, Host::current()] {
            on(host, async || {
                sleep(SECOND).await;
                assert_eq!((Instant::now(), SystemTime::now()), (time::now(), time::system_time()));
                Ok(())
            })
            .await;
        }
    });
}

#[test]
fn code_that_blocks_until_a_time_gets_there() {
    const WAIT: Duration = Duration::from_millis(5);
    let ways: [fn(); 3] = [
        || thread::sleep(WAIT),
        || {
            let (_sender, receiver) = mpsc::channel::<()>();
            receiver.recv_timeout(WAIT).unwrap_err();
        },
        || {
            let start = Instant::now();
            while start.elapsed() < WAIT {}
        },
    ];
    for wait in ways {
        let scenario = async || {
            let start = Instant::now();
            wait();
            assert!(start.elapsed() >= WAIT && time::now() >= start + WAIT);
            lapio::task::yield_now().await;
            assert!(start.elapsed() >= WAIT, "the clock went back");
            let mut call = lapio::spawn_blocking(wait);
            assert!(timeout(WAIT / 2, &mut call).await.is_err(), "the loop waited for the call");
            call.await.unwrap();
            start.elapsed()
        };
        let took = Simulator::new().run(0, scenario).unwrap();
        assert!((2 * WAIT..3 * WAIT).contains(&took), "{took:?}");
        assert_eq!(Simulator::new().run(0, scenario), Ok(took));
    }
}

#[test]
fn time_and_chance_stay_real_beside_a_simulation_and_after_it() {
    let draws = || futures_lite::future::block_on(choices());
    let kernel_time = || tempfile::tempfile().unwrap().metadata().unwrap().modified().unwrap();
    let assert_clocks_are_real = || {
        let (before, now, after) = (kernel_time(), SystemTime::now(), kernel_time());
        assert!((before - SECOND..after + SECOND).contains(&now));
        let start = Instant::now();
        thread::sleep(Duration::from_millis(1));
        assert!(start.elapsed() > Duration::from_millis(1), "a real sleep is never exact");
    };
    let mut all = Vec::new();
    // If the seed leaked out, the second round would repeat the first.
    for _ in 0..2 {
        let meanwhile = Barrier::new(2);
        thread::scope(|scope| {
            let round = scope.spawn(|| {
                Simulator::new().run(7, async || _ = [meanwhile.wait(), meanwhile.wait()]).unwrap();
                assert_clocks_are_real();
                draws()
            });
            meanwhile.wait();
            let beside = scope.spawn(|| (assert_clocks_are_real(), draws()).1).join();
            meanwhile.wait();
            all.extend([beside.unwrap(), round.join().unwrap()].concat());
        });
    }
    assert_eq!(BTreeSet::from_iter(&all).len(), all.len());
}

#[test]
fn fresh_process_has_real_randomness() {
    eprintln!("chose {} {}", rand::random::<u128>(), rand_08::random::<u128>());
    if std::env::var_os("IS_RERUN").is_none() {
        let [one, other] = [(); 2].map(|()| {
            let output = rerun("replay::fresh_process_has_real_randomness", "IS_RERUN", "1");
            let line = output.lines().find(|line| line.starts_with("chose ")).unwrap();
            HashSet::<String>::from_iter(line.split(' ').skip(1).map(str::to_owned))
        });
        assert!(one.is_disjoint(&other), "{one:?}");
    }
}

#[test]
fn scenario_borrows_changes_and_returns_what_it_likes() {
    let (shared, mut log, owned) = (Arc::new(AtomicU64::new(1)), Vec::new(), String::from("moved"));
    let output = Simulator::new().run(0, async || {
        let in_task = shared.clone();
        lapio::spawn(async move { in_task.store(2, Ordering::Relaxed) }).await.unwrap();
        log.push("borrowed");
        owned
    });
    assert_eq!((output.unwrap().as_str(), log), ("moved", vec!["borrowed"]));
    assert_eq!((shared.load(Ordering::Relaxed), Arc::strong_count(&shared)), (2, 1));
}

#[test]
fn trace_shows_the_first_bytes_of_sends_and_writes() {
    let (sender, lines) = mpsc::channel();
    let simulator = Simulator::new().trace(move |line| sender.send(line.to_owned()).unwrap());
    let scenario = async || {
        let (_, stream) = crate::support::stream_to_peer(async |it| drop(it.recv().await)).await;
        stream.send("s").await?;
        lapio::fs::File::create("/file").await?.write_at(0, "written").await
    };
    simulator.run(0, scenario).unwrap().unwrap();
    let lines = Vec::from_iter(lines.try_iter());
    for (call, bytes) in [(" send ", r#"1 bytes "s""#), (" write ", r#"7 bytes "written""#)] {
        assert!(lines.iter().any(|line| line.contains(call) && line.contains(bytes)), "{lines:#?}");
    }
}
