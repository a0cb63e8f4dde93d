//! Child processes. The child is this program again, in one of the roles of `act_as_child`.

use crate::harness::Case;
use crate::support::*;
use lapio::process::{Child, Command, Stdio};
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;
use std::{env, thread};

const ROLE: &str = "LAPIO_CHILD";

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(dropped_sends_reach_the_child_before_the_end_of_its_input),
        Case::task(both_streams_are_collected_with_the_status),
        Case::task(wait_that_timed_out_loses_nothing_and_may_be_repeated),
        Case::plain(child_starts_at_the_call),
        Case::task(kill_ends_the_child_and_every_wait),
        Case::task(dropped_child_is_killed_only_if_that_was_asked),
        Case::task(missing_program_is_named),
        Case::task(waiting_children_hold_up_no_blocking_work),
        Case::plain(run_does_not_wait_for_a_child),
    ]
}

/// Plays the child, if this process was started as one.
pub fn act_as_child() -> Option<ExitCode> {
    let argument = env::args().nth(1).unwrap_or_default();
    match &*env::var(ROLE).ok()? {
        "echo" => drop(io::copy(&mut io::stdin(), &mut io::stdout())),
        "sleep" => thread::sleep(crate::harness::WATCHDOG),
        "touch" => std::fs::write(argument, "").unwrap(),
        "chatter" => {
            io::stderr().write_all(&pattern(2, 300_000)).unwrap();
            io::stdout().write_all(&pattern(1, 300_000)).unwrap();
            return Some(ExitCode::from(argument.parse::<u8>().unwrap()));
        }
        other => panic!("no child plays {other}"),
    }
    Some(ExitCode::SUCCESS)
}

/// A command whose standard streams are all piped.
pub fn child(role: &str) -> Command {
    let command = Command::new(env::current_exe().unwrap()).env(ROLE, role);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped())
}

async fn dropped_sends_reach_the_child_before_the_end_of_its_input() -> io::Result<()> {
    let echo = child("echo").spawn().await?;
    let pieces: Vec<_> = (0..10).map(|seed| pattern(seed, seed as usize * 9001)).collect();
    pieces.iter().for_each(|piece| drop(echo.stdin.as_ref().unwrap().send(piece.clone())));
    let output = echo.wait_with_output().await?;
    assert!(output.status.success());
    assert_bytes(&output.stdout, &pieces.concat());
    Ok(())
}

async fn both_streams_are_collected_with_the_status() -> io::Result<()> {
    let output = child("chatter").arg("7").output().await?;
    assert_eq!(output.status.code(), Some(7));
    assert_bytes(&output.stdout, &pattern(1, 300_000));
    assert_bytes(&output.stderr, &pattern(2, 300_000));
    Ok(())
}

pub async fn wait_that_timed_out_loses_nothing_and_may_be_repeated() -> io::Result<()> {
    let mut echo = child("echo").spawn().await?;
    let input = echo.stdin.take();
    assert!(stays_pending(&mut echo.wait()).await);
    assert_eq!(echo.try_wait()?, None);
    drop(input);
    let status = echo.wait().await?;
    assert!(status.success());
    assert_eq!((echo.wait().await?, echo.kill().await?), (status, status));
    assert_eq!(echo.try_wait()?, Some(status));
    Ok(())
}

fn child_starts_at_the_call() -> io::Result<()> {
    let folder = Folder::new();
    let status = child("touch").arg("made").current_dir(folder.path("")).status();
    compute_until("the child runs", || folder.path("made").exists());
    assert!(lapio::run(status)?.success());
    Ok(())
}

pub async fn kill_ends_the_child_and_every_wait() -> io::Result<()> {
    let mut sleeper = child("sleep").spawn().await?;
    let (mut first, second) = (sleeper.wait(), sleeper.wait());
    assert!(stays_pending(&mut first).await);
    drop(sleeper.kill());
    let status = first.await?;
    assert!(!status.success());
    assert_eq!(second.await?, status);
    Ok(())
}

async fn dropped_child_is_killed_only_if_that_was_asked() -> io::Result<()> {
    let mut doomed = child("sleep").kill_on_drop(true).spawn().await?;
    let wait = doomed.wait();
    drop(doomed);
    assert!(!wait.await?.success());

    let mut spared = child("echo").spawn().await?;
    let (input, output) = (spared.stdin.take().unwrap(), spared.stdout.take().unwrap());
    drop(spared);
    input.send("alive\n").await?;
    assert_eq!(output.recv_exact(6).await?, b"alive\n");
    Ok(())
}

async fn missing_program_is_named() -> io::Result<()> {
    let error = Command::new("lapio-no-such-program").spawn().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    let from_std = std::process::Command::new("lapio-no-such-program").spawn().unwrap_err();
    assert_eq!(error.raw_os_error(), from_std.raw_os_error());
    assert_eq!(error.to_string(), from_std.to_string());
    Ok(())
}

/// More children than `spawn_blocking` has threads.
async fn waiting_children_hold_up_no_blocking_work() -> io::Result<()> {
    let mut children: Vec<Child> = Vec::new();
    for spawn in Vec::from_iter((0..70).map(|_| child("sleep").kill_on_drop(true).spawn())) {
        children.push(spawn.await?);
    }
    let waits: Vec<_> = children.iter_mut().map(Child::wait).collect();
    assert_eq!(lapio::spawn_blocking(|| 7).await?, 7);
    drop(children);
    for wait in waits {
        assert!(!wait.await?.success());
    }
    Ok(())
}

fn run_does_not_wait_for_a_child() -> io::Result<()> {
    let mut sleeper = child("sleep").kill_on_drop(true).spawn().wait()?;
    lapio::run(async { sleeper.wait().on_complete(|_| panic!("the child still runs")) });
    assert_eq!(sleeper.try_wait()?, None);
    Ok(())
}
