//! Runs part of a case under `strace`, to count its system calls or to make them fail.

use std::process::{self, Command};
use std::{env, fs, io};

use crate::support::Folder;

const TRACED: &str = "LAPIO_CASE_TRACED";
const MARK: &str = "lapio-strace-mark";

/// The system calls of the thread that ran the workload, one a line, and then the logs of all threads.
pub struct Trace(Vec<String>, Vec<String>);

/// Runs the current case again under `strace` with `options`. There, this call runs `workload` and ends the process.
pub fn trace(options: &[&str], workload: impl FnOnce() -> io::Result<()>) -> io::Result<Trace> {
    if env::var_os(TRACED).is_some() {
        mark();
        workload().unwrap();
        process::exit(0);
    }
    let folder = Folder::new();
    let mut strace = Command::new("strace");
    strace
        .args(["-ff", "-qq", "-o"])
        .arg(folder.path("thread"))
        .args(options)
        .arg(env::current_exe()?);
    assert!(strace.env(TRACED, "1").status()?.success(), "the workload failed");

    let logs: Vec<_> = fs::read_dir(folder.path(""))?
        .map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap())
        .collect();
    let marked = logs.iter().find(|log| log.contains(MARK)).unwrap();
    Ok(Trace(marked.lines().map(String::from).collect(), logs))
}

/// Leaves a mark in the trace. A workload puts one on each side of what it wants counted.
pub fn mark() {
    let _ = fs::read_link(MARK);
}

impl Trace {
    pub fn all(&self) -> &[String] {
        &self.0
    }

    pub fn of_every_thread(&self) -> impl Iterator<Item = &str> {
        self.1.iter().flat_map(|log| log.lines())
    }

    pub fn has_call(&self, name: &str) -> bool {
        self.0.iter().any(|call| call.starts_with(name))
    }

    pub fn between_marks(&self) -> &[String] {
        self.0.split(|line| line.contains(MARK)).nth(2).unwrap()
    }
}
