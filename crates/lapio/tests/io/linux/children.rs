//! What `/proc` shows of child processes, with pidfds and without.

use crate::harness::Case;
use crate::process::{self, child};
use crate::support::*;
use lapio::signal::Signal;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::{fs, io};

pub fn cases() -> Vec<Case> {
    vec![
        Case::plain(dropped_children_leave_no_zombie_even_with_the_loop_at_rest),
        Case::plain(dropped_spawn_kills_and_reaps_what_it_made),
        Case::task(signal_reaches_a_child_and_spares_one_that_has_ended),
        Case::task(waiting_takes_no_thread),
        Case::task(children_are_waited_for_where_pidfds_are_forbidden),
    ]
}

fn exists(id: u32) -> bool {
    Path::new(&format!("/proc/{id}")).exists()
}

fn reapers() -> usize {
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = threads.flat_map(|thread| fs::read_to_string(thread.path().join("comm")));
    names.filter(|name| name == "lapio-reaper\n").count()
}

fn dropped_children_leave_no_zombie_even_with_the_loop_at_rest() -> io::Result<()> {
    for kill_on_drop in [false, true, false] {
        let echo = child("echo").kill_on_drop(kill_on_drop).spawn().wait()?;
        let (id, input) = (echo.id(), echo.stdin.clone());
        drop(echo);
        drop(input);
        compute_until("the child is reaped", || !exists(id));
        compute_until("the reaper exits", || reapers() == 0);
    }
    Ok(())
}

fn dropped_spawn_kills_and_reaps_what_it_made() -> io::Result<()> {
    let (output, to_output) = io::pipe()?;
    drop(child("sleep").stdout(to_output).kill_on_drop(true).spawn());
    lapio::drain();
    assert_eq!(read_to_end(output)?, b"");
    let no_child = || {
        use rustix::process::{WaitId, WaitIdOptions as Options, waitid};
        waitid(WaitId::All, Options::EXITED | Options::NOHANG | Options::NOWAIT).is_err()
    };
    compute_until("the child is reaped", no_child);
    Ok(())
}

async fn signal_reaches_a_child_and_spares_one_that_has_ended() -> io::Result<()> {
    let mut sleeper = child("sleep").spawn().await?;
    sleeper.signal(Signal::Terminate)?;
    assert_eq!(sleeper.wait().await?.signal(), Some(libc::SIGTERM));
    assert!(!exists(sleeper.id()));
    sleeper.signal(Signal::Terminate)
}

async fn waiting_takes_no_thread() -> io::Result<()> {
    let mut sleeper = child("sleep").spawn().await?;
    assert!(stays_pending(&mut sleeper.wait()).await);
    assert_eq!(reapers(), 0);
    sleeper.kill().await.map(drop)
}

async fn children_are_waited_for_where_pidfds_are_forbidden() -> io::Result<()> {
    let (rules, refuse) =
        ([(libc::SYS_pidfd_open, vec![])], SeccompAction::Errno(libc::EPERM as u32));
    let machine = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules.into(), SeccompAction::Allow, refuse, machine).unwrap();
    seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter).unwrap()).unwrap();

    let (one, other) = (child("sleep").spawn().await?, child("sleep").spawn().await?);
    until("one thread watches both", || reapers() == 1).await;
    process::wait_that_timed_out_loses_nothing_and_may_be_repeated().await?;
    process::kill_ends_the_child_and_every_wait().await?;
    one.kill().await?;
    other.kill().await.map(drop)
}
