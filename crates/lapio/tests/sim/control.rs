//! Seeds, traces, the clock, and how a failure is reported.

use crate::support::{HOUR, SECOND, outcomes, rerun, stream_to_peer};
use lapio::net::TcpListener;
use lapio::runtime::{self, Backend, Builder};
use lapio::sim::{Faults, Host, Simulator};
use lapio::time::{self, sleep};
use std::cell::RefCell;
use std::io::ErrorKind;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::{fs, future, thread};

fn trace_of(seed: u64) -> String {
    let trace = Arc::new(Mutex::new(String::new()));
    let sink = trace.clone();
    let simulator = Simulator::new().faults(Faults::COMMON);
    let simulator = simulator.trace(move |line| sink.lock().unwrap().extend([line, "\n"]));
    let scenario = async || {
        let streams = lapio::spawn(crate::streams::transfer());
        crate::wal::crash_again_and_again(true).await;
        streams.await.unwrap();
    };
    simulator.run(seed, scenario).unwrap();
    trace.lock().unwrap().clone()
}

#[test]
fn one_seed_gives_one_trace_byte_for_byte() {
    for seed in 0..20 {
        let elsewhere = thread::spawn(move || trace_of(seed));
        let trace = trace_of(seed);
        assert!(trace.contains("CRASH") && trace.contains("connect"), "{trace}");
        assert_eq!(trace, elsewhere.join().unwrap());
        assert_ne!(trace, trace_of(seed + 1000));
    }
}

#[test]
fn tracing_changes_nothing() {
    let length = async || {
        let start = time::now();
        crate::streams::transfer().await;
        crate::wal::crash_again_and_again(true).await;
        time::now() - start
    };
    let quiet = Simulator::new().faults(Faults::COMMON);
    for seed in 0..20 {
        assert_eq!(quiet.run(seed, length), quiet.clone().trace(|_| ()).run(seed, length));
    }
}

/// Runs the wal test that must fail in a process of its own, with `variable` set.
fn run_failing_check(variable: &str, value: &str) -> String {
    rerun("wal::log_that_skips_its_sync_is_caught", variable, value)
}

#[test]
fn printed_seed_replays_the_failure_with_a_trace() {
    let report = run_failing_check("LAPIO_SEED", "");
    let failure = report.lines().find(|line| line.starts_with("seed ")).unwrap();
    let (_, seed) = report.lines().find_map(|line| line.split_once("LAPIO_SEED=")).unwrap();
    assert!(report.trim_start().starts_with("thread "), "a search prints no trace: {report}");

    let replay = run_failing_check("LAPIO_SEED", &format!(" {seed}\n"));
    let (trace, _) = replay.split_once(failure).expect(&replay);
    assert!(trace.contains("CRASH"), "{replay}");
}

#[test]
fn seed_that_is_not_a_number_is_refused() {
    assert!(run_failing_check("LAPIO_SEED", "abc").contains("LAPIO_SEED is \"abc\", not a whole"));
    assert!(run_failing_check("LAPIO_SEEDS", "0").contains("there is no seed to run"));
}

#[test]
fn seed_decides_the_order_of_tasks() {
    let orders = outcomes(Simulator::new(), async || {
        let order = Rc::new(RefCell::new(String::new()));
        let tasks = ['a', 'b', 'c'].map(|name| {
            let order = order.clone();
            lapio::spawn(async move { order.borrow_mut().push(name) })
        });
        for task in tasks {
            task.await.unwrap();
        }
        order.take()
    });
    assert_eq!(orders.len(), 6);
}

#[test]
fn year_of_sleep_passes_on_both_clocks() {
    const YEAR: u32 = 365 * 24;
    let sleeper = async || {
        let (start, date) = (time::now(), time::system_time());
        sleep(HOUR * YEAR).await;
        (time::now() - start, time::system_time().duration_since(date).unwrap())
    };
    let (waited, aged) = Simulator::new().run(0, sleeper).unwrap();
    assert!((HOUR * YEAR..HOUR * YEAR + SECOND).contains(&waited));
    assert_eq!(waited, aged);
}

#[test]
fn deadlock_is_reported_with_who_waits_for_what() {
    let failure = Simulator::new().run(7, async || {
        let (_, stream) = stream_to_peer(async |stream| drop(stream.recv().await)).await;
        drop(stream.recv().await);
    });
    let report = failure.unwrap_err().to_string();
    for part in ["deadlock", "main waits in: recv", "peer waits in: recv", "LAPIO_SEED=7"] {
        assert!(report.contains(part), "{report}");
    }
}

#[test]
fn scenario_that_is_stuck_behind_a_ticking_timer_is_stopped() {
    let failure = Simulator::new().max_turns(1000).run(0, async || {
        Host::new("ticker").spawn(async || {
            loop {
                sleep(SECOND).await;
            }
        });
        future::pending::<()>().await;
    });
    assert!(failure.unwrap_err().to_string().contains("not done after 1000 turns"));
}

#[test]
fn panic_in_a_task_that_nobody_awaits_fails_the_run() {
    let failure = Simulator::new().run(3, async || {
        Host::new("worker").spawn(async || drop(lapio::spawn(async { panic!("wrong answer") })));
        sleep(HOUR).await;
    });
    let failure = failure.unwrap_err();
    assert_eq!(failure.seed(), 3);
    assert!(failure.to_string().contains("wrong answer (on worker"), "{failure}");
}

#[test]
fn blocking_call_takes_its_place_by_the_seed() {
    let orders = outcomes(Simulator::new(), async || {
        let order = Arc::new(Mutex::new(Vec::new()));
        let calls = [1, 2].map(|call| {
            let order = order.clone();
            lapio::spawn_blocking(move || order.lock().unwrap().push(call))
        });
        for call in calls {
            call.await.unwrap();
        }
        order.lock().unwrap().clone()
    });
    assert_eq!(orders, [vec![1, 2], vec![2, 1]].into());
}

#[test]
fn cancel_sometimes_loses_its_race() {
    let has_run = outcomes(Simulator::new(), async || {
        let has_run = Arc::new(Mutex::new(false));
        let flag = has_run.clone();
        lapio::spawn_blocking(move || *flag.lock().unwrap() = true).abort();
        sleep(SECOND).await;
        *has_run.lock().unwrap()
    });
    assert_eq!(has_run, [false, true].into());
}

#[test]
fn what_it_cannot_control_is_refused() {
    let real = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let errors = Simulator::new().run(0, async || {
        [
            TcpListener::from_std(real).unwrap().accept().await.unwrap_err(),
            TcpListener::bind("0.0.0.0:80").unwrap().into_std().await.unwrap_err(),
            lapio::server::Workers::new(1, 1).unwrap_err(),
            lapio::stdio::stdin().unwrap_err(),
        ]
    });
    for error in errors.unwrap() {
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("simulat"), "{error}");
    }
}

#[test]
fn misuse_of_a_host_is_explained() {
    let report = |misuse: fn()| Simulator::new().run(0, async || misuse()).unwrap_err().to_string();
    assert!(report(|| _ = Host::new("Main")).contains("is taken"));
    assert!(report(|| _ = Host::new("db:80")).contains("not a host name"));
    assert!(report(|| Host::current().crash()).contains("add another one"));
    assert!(report(|| Host::current().kill()).contains("add another one to kill"));
    assert!(report(|| Host::current().set_clock_rate(f64::NAN)).contains("not NaN"));
    assert!(report(|| Host::new("a").set_link(Host::current(), SECOND, 0)).contains("nothing"));
    assert!(report(|| _ = lapio::testing::buggify("point", 25.0)).contains("not from 0 to 1"));
}

#[test]
fn thread_keeps_its_own_loop() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (backend, address) = (runtime::backend(), listener.local_addr().unwrap());
    assert_eq!(Simulator::new().run(0, async || runtime::backend()), Ok(Backend::Sim));
    assert_eq!((runtime::backend(), listener.local_addr().unwrap()), (backend, address));
    assert!(!Backend::ALL.contains(&Backend::Sim));
}

#[test]
fn plain_run_reads_real_files_and_changes_none() {
    let folder = tempfile::tempdir().unwrap();
    let (old, new) = (folder.path().join("old"), folder.path().join("new"));
    fs::write(&old, "real").unwrap();
    Builder::new().backend(Backend::Sim).init().unwrap();
    lapio::run(async {
        lapio::fs::rename(&old, &new).await?;
        assert_eq!(lapio::fs::read_dir(folder.path()).await?.len(), 1);
        assert_eq!(lapio::fs::File::open(&new).await?.read_at(0, 10).await?, b"real");
        lapio::fs::File::create(&new).await?.write_at(0, "virtual").await
    })
    .unwrap();
    assert_eq!(fs::read(old).unwrap(), b"real");
    assert!(!new.exists());
}

#[test]
#[should_panic = "deadlock"]
fn plain_run_reports_a_deadlock() {
    Builder::new().backend(Backend::Sim).init().unwrap();
    drop(lapio::run(TcpListener::bind("127.0.0.1:0").unwrap().accept()));
}

#[test]
fn file_from_another_loop_is_refused_rather_than_taken_for_one_of_this() {
    use lapio::fs::File;
    thread_local!(static OF_MAIN: std::cell::Cell<Option<File>> = const { std::cell::Cell::new(None) });
    let failure = Simulator::new().run(0, async || {
        OF_MAIN.set(File::create("/file").await.ok());
        let astray = async || {
            let _own = File::create("/file").await.unwrap();
            let foreign = std::mem::ManuallyDrop::new(OF_MAIN.take().unwrap());
            foreign.write_at(0, "astray").await.unwrap();
        };
        Host::new("other").spawn(astray).await;
    });
    let failure = failure.unwrap_err().to_string();
    assert!(failure.contains("a loop that did not make it"), "{failure}");
}
