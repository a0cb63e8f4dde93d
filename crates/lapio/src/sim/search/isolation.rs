//! Giving each run of a search a process of its own.
//!
//! A copy of the caller's process would not do: other tests have changed its statics, and may hold
//! its locks. So the program is started again, for the calling test alone. When that copy comes to
//! the same search, it forks once for each run, and never runs the scenario itself.

use super::{Record, Runner, Search};
use crate::sim::Simulator;
use lapio_driver::proactor::sim::process::in_forked_child;
use std::cell::Cell;
use std::io::{self, BufRead, BufReader};
use std::panic::Location;
use std::process::{self, Command, Stdio};
use std::{env, thread};

/// Tells the copy which search it is for.
const VARIABLE: &str = "LAPIO_ISOLATED_SEARCH";
/// The lines with which the copy marks its output. Its report follows `FAILED`.
const BEGUN: &str = "lapio: the isolated search has begun";
const PASSED: &str = "lapio: the isolated search has passed";
const FAILED: &str = "lapio: the isolated search has failed";

/// As `search.run(runner)`, for the search that is called at `site`.
pub fn isolate(search: Search<'_>, site: &Location<'_>, runner: Runner<'_>) -> Result<(), String> {
    thread_local!(static EARLIER: Cell<u64> = const { Cell::new(0) });
    let name = format!("{site} #{}", EARLIER.replace(EARLIER.get() + 1));
    match env::var_os(VARIABLE) {
        None => start_copy(&name)
            .unwrap_or_else(|error| Err(format!("cannot start the program again: {error}"))),
        Some(wanted) if wanted == *name => search_and_exit(search, runner),
        // The original has done this one already.
        Some(_) => Ok(()),
    }
}

fn start_copy(name: &str) -> io::Result<Result<(), String>> {
    let mut command = Command::new(env::current_exe()?);
    // The standard test harness names each test's thread for it.
    match thread::current().name().filter(|&name| name != "main") {
        Some(test) => {
            command.args([test, "--exact", "--include-ignored", "--nocapture", "--test-threads=1"])
        }
        None => command.args(env::args_os().skip(1)),
    };
    let (reader, writer) = io::pipe()?;
    command.env(VARIABLE, name).stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    let mut copy = command.spawn()?;
    // It holds the pipe open.
    drop(command);
    let mut lines = (BufReader::new(reader).split(b'\n').map_while(Result::ok))
        .map(|line| String::from_utf8_lossy(&line).into_owned());
    let before: Vec<_> = lines.by_ref().take_while(|line| !line.ends_with(BEGUN)).collect();
    let is_verdict = |line: &String| line.ends_with(PASSED) || line.ends_with(FAILED);
    let verdict = lines.by_ref().find(|line| {
        is_verdict(line) || {
            eprintln!("{line}");
            false
        }
    });
    let (report, status) = (Vec::from_iter(lines).join("\n"), copy.wait()?);
    Ok(match verdict {
        Some(line) if line.ends_with(PASSED) => Ok(()),
        Some(_) => Err(report),
        None => Err(format!(
            "the program was started again for an isolated search, but did not finish it \
             ({status}). Call `check` on the thread of a `#[test]`, or of `main`. It began with:\n{}",
            before.join("\n"),
        )),
    })
}

fn search_and_exit(search: Search<'_>, runner: Runner<'_>) -> ! {
    // What lapio sets up once in a process is then not set up in each fork.
    Simulator::new().run(0, async || ()).expect("it does nothing");
    eprintln!("{BEGUN}");
    let verdict = search.run(&|attempt| {
        let bytes = in_forked_child(|| runner(attempt).to_bytes());
        bytes.and_then(|bytes| Ok(Record::from_bytes(&bytes)?)).unwrap_or_else(|error| Record {
            failure: Some(format!("to finish: {error}")),
            ..Record::default()
        })
    });
    match verdict {
        Ok(()) => eprintln!("{PASSED}"),
        Err(report) => eprintln!("{FAILED}\n{report}"),
    }
    process::exit(0)
}
