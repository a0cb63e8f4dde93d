//! The `lapio` command: its subcommands, and how a failure is reported.

#![forbid(unsafe_code)]

mod activation;
mod diagnostics;
mod doctor;
mod logd;
mod os;
mod serve;
mod toml_file;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use lapio_http::config::values;

use self::activation::Inherited;
use self::diagnostics::Diagnostics;

/// Servers built on lapio, overlapped I/O for Rust.
#[derive(Parser)]
#[command(name = "lapio", version, max_term_width = 100)]
enum Command {
    /// Serve folders and backends over HTTP and HTTPS
    Serve(Box<serve::Args>),
    Logd(Box<logd::Args>),
    /// Show which backends work on this machine, and its limits
    Doctor,
    /// Print the completion script for a shell
    Completions {
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let command = Command::parse();
    // Before the first thread starts.
    let inherited = Inherited::take();
    os::survive_file_size_limit();
    let _diagnostics = Diagnostics::start();
    let outcome = match command {
        Command::Serve(args) => inherited.and_then(|sockets| serve::run(*args, sockets)),
        Command::Logd(args) => inherited.and_then(|sockets| logd::run(*args, sockets)),
        Command::Doctor => doctor::run(),
        Command::Completions { shell } => print_completions(shell),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            diagnostics::say(format_args!("lapio: {error}"));
            ExitCode::FAILURE
        }
    }
}

fn print_completions(shell: clap_complete::Shell) -> io::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "lapio", &mut script);
    io::stdout().write_all(&script)
}
