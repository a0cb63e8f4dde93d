//! A write-ahead log with group commit and direct I/O.
//!
//! `wal append PATH` makes a record of each line of its input, and prints `durable N` once the
//! log's first N records would survive a crash. `wal dump PATH` prints the records.

mod log;

use lapio::Buf;
use lapio::stdio::{self, Input};
use log::Log;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::ExitCode;

const MAX_LINE: usize = 1 << 20;
/// Commits that may be under way before the input has to wait.
const MAX_COMMITS: usize = 64;

async fn append(path: &Path) -> io::Result<()> {
    let (input, output) = (stdio::stdin()?, stdio::stdout()?);
    let (log, records) = Log::open(path).await?;
    let mut durable = records.len();
    drop(records);
    let (started, commits) = async_channel::bounded(MAX_COMMITS);
    // It does not wait for a commit, so those that start during one sync share the next.
    let reader = lapio::spawn(async move {
        while let Some(lines) = Some(waiting_lines(&input).await?).filter(|it| !it.is_empty()) {
            let lines = lines.strip_suffix(b"\n").unwrap_or(&lines);
            let group = Vec::from_iter(lines.split(|&byte| byte == b'\n'));
            drop(started.send((log.commit(&group)?, group.len())).await);
        }
        log.close().await
    });
    loop {
        output.send(format!("durable {durable}\n")).await?;
        let Ok((commit, count)) = commits.recv().await else { return reader.await? };
        commit.await?;
        durable += count;
    }
}

/// All the whole lines that have arrived, once one has. At the end, whatever is left.
async fn waiting_lines(input: &Input) -> io::Result<Buf> {
    match input.recv_until("\n", MAX_LINE).await {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => return input.recv().await,
        first => input.unread(first?),
    }
    let mut arrived = input.recv().await?;
    let last = arrived.iter().rposition(|&byte| byte == b'\n').expect("it holds a line");
    let lines = arrived.split_to(last + 1);
    input.unread(arrived);
    Ok(lines)
}

async fn dump(path: &Path) -> io::Result<()> {
    let output = stdio::stdout()?;
    for records in Log::read(path).await?.chunks(1024) {
        let lines = records.iter().flat_map(|record| [record.clone(), "\n".into()]);
        output.send_vectored(lines).await?;
    }
    Ok(())
}

fn main() -> ExitCode {
    let (result, path) = match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [verb, path] if verb == "append" => (lapio::run(append(path.as_ref())), path.clone()),
        [verb, path] if verb == "dump" => (lapio::run(dump(path.as_ref())), path.clone()),
        _ => {
            eprintln!("usage: wal append PATH, or wal dump PATH");
            return ExitCode::from(2);
        }
    };
    if let Err(error) = &result {
        eprintln!("wal: {}: {error}", path.display());
    }
    ExitCode::from(u8::from(result.is_err()))
}
