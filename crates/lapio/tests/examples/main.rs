//! The examples, as processes, on every backend.
//!
//! `cargo test` builds them. Before `cargo test --test examples`, run `cargo build --examples`.

#[path = "../conformance/harness/mod.rs"]
#[allow(dead_code, unused_imports)]
mod harness;
#[path = "../conformance/support.rs"]
#[allow(dead_code)]
mod support;

mod checksum;
#[cfg(unix)]
mod copy_tree;
mod echo;
mod logging;
mod proxy;
mod wal;

use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, ExitCode, Stdio};

/// The example inherits `LAPIO_BACKEND`, which the harness has set to the backend under test.
fn example(name: &str) -> Command {
    let file = format!("{name}{}", std::env::consts::EXE_SUFFIX);
    let tests = std::env::current_exe().unwrap();
    let path = tests.parent().unwrap().with_file_name("examples").join(file);
    assert!(path.exists(), "run `cargo build -p lapio --example {name}` first");
    Command::new(path)
}

/// A process that is killed when this is dropped.
struct Running {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Running {
    fn start(command: &mut Command) -> Running {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Running { output: BufReader::new(process.stdout.take().unwrap()), process }
    }

    /// What follows `prefix` in the next line of its output, or `None` at the end.
    fn line(&mut self, prefix: &str) -> Option<String> {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        Some(line.strip_suffix('\n')?.strip_prefix(prefix).expect(&line).trim().to_owned())
    }

    /// `SIGKILL`, on Unix.
    fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
    }
}

fn main() -> ExitCode {
    let modules = [
        checksum::cases(),
        #[cfg(unix)]
        copy_tree::cases(),
        echo::cases(),
        logging::cases(),
        proxy::cases(),
        wal::cases(),
    ];
    harness::run(modules.into_iter().flatten().collect())
}
