//! Runs each case on each backend, in a process of its own.
//!
//! A process lets a case count descriptors and threads, change limits and signals, and hang or crash alone. It is this
//! program again, told by `LAPIO_CASE` what to run; set that and `LAPIO_BACKEND` yourself to debug one case.

pub mod allocator;
mod case;
mod panics;

use std::env;
use std::process::{self, Command, ExitCode};
use std::thread;
use std::time::Duration;

use lapio::runtime::Backend;
use libtest_mimic::{Arguments, Trial};

use case::Backends;
pub use case::{Case, Need};
pub use panics::panic_message;

const CASE: &str = "LAPIO_CASE";
/// Has the case's loop host tokio.
const HOSTS: &str = "LAPIO_CASE_HOSTS_TOKIO";
const BACKEND: &str = "LAPIO_BACKEND";

/// A case that takes this long has hung.
pub const WATCHDOG: Duration = Duration::from_secs(120);

/// A suite that marks every case that needs the real OS can run on the simulator too.
const SIMULATES: bool = matches!(env!("CARGO_CRATE_NAME").as_bytes(), b"conformance");

pub fn run(cases: Vec<Case>) -> ExitCode {
    match env::var(CASE) {
        Ok(name) => {
            run_here(cases.into_iter().find(|case| case.name == name).expect("no such case"))
        }
        Err(_) => libtest_mimic::run(&Arguments::from_args(), trials(&cases)).exit_code(),
    }
}

/// The backend named by `LAPIO_BACKEND`, which in a case's own process is the one under test.
pub fn named_backend() -> Option<Backend> {
    env::var(BACKEND)
        .ok()
        .map(|name| name.parse().unwrap_or_else(|error| panic!("{BACKEND}: {error}")))
}

fn trials(cases: &[Case]) -> Vec<Trial> {
    let mut trials = Vec::new();
    let all =
        Backend::ALL.iter().copied().chain(cfg!(feature = "sim").then_some(Backend::Sim)).collect();
    for backend in named_backend().map_or(all, |named| vec![named]) {
        // A backend that was asked for by name must work, so its cases fail rather than being ignored.
        let refusal = backend.probe().err().filter(|_| named_backend().is_none());
        if let Some(error) = &refusal {
            eprintln!("warning: {backend} cannot start here, so its cases are ignored: {error}");
        }
        // Whatever a case needs besides lapio is out of the simulator's sight.
        for case in cases
            .iter()
            .filter(|case| backend != Backend::Sim || (case.is_simulated && case.need.is_none()))
        {
            let chosen = match case.backends {
                Backends::Each => Some(backend),
                Backends::Only(only) if only == backend => Some(backend),
                Backends::Unnamed if backend == Backend::ALL[0] => None,
                Backends::Only(_) | Backends::Unnamed => continue,
            };
            let lacking = match (&refusal, chosen) {
                (Some(_), Some(backend)) => Some(format!("needs {backend}")),
                _ => case.need.and_then(Need::reason_to_ignore).map(String::from),
            };
            let can_host =
                cfg!(feature = "tokio") && SIMULATES && case.is_task && backend != Backend::Sim;
            for hosts in [false, true].into_iter().take(1 + usize::from(can_host)) {
                let (name, mark) = (case.name, if hosts { "+tokio" } else { "" });
                let run = move || Ok(run_in_child(name, chosen, hosts)?);
                let trial = Trial::test(format!("{backend}{mark}::{name}"), run);
                let lacking = lacking.clone();
                trials.push(
                    trial
                        .with_ignored_flag(lacking.is_some())
                        .with_kind(lacking.unwrap_or_default()),
                );
            }
        }
    }
    trials
}

fn run_in_child(name: &str, backend: Option<Backend>, hosts: bool) -> Result<(), String> {
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .env(CASE, name)
        .envs(hosts.then_some((HOSTS, "1")))
        .env_remove(BACKEND)
        .envs(backend.map(|backend| (BACKEND, backend.to_string())));
    let output =
        command.output().map_err(|error| format!("cannot start the case's process: {error}"))?;
    if output.status.success() {
        return Ok(());
    }
    Err(format!("{}\n{}", output.status, String::from_utf8_lossy(&output.stderr)))
}

fn run_here(case: Case) -> ExitCode {
    panics::watch();
    thread::spawn(|| {
        // An emulated processor is that much slower.
        thread::sleep(WATCHDOG * if env::var_os("LAPIO_EMULATED").is_some() { 10 } else { 1 });
        eprintln!("the case hung");
        process::exit(1);
    });
    // The join also waits for the thread's loop to be torn down, which can go wrong too.
    let worker = thread::Builder::new().name(case.name.into()).spawn(case.body).unwrap();
    let failure = match worker.join() {
        Err(_) => "the case panicked",
        Ok(()) if panics::seen() => "a task, a callback or another thread panicked",
        Ok(()) if allocator::damaged_blocks() > 0 => "memory was written after it was freed",
        Ok(()) => return ExitCode::SUCCESS,
    };
    eprintln!("{failure}");
    ExitCode::FAILURE
}
