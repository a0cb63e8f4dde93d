//! One turn of `lapio::compat::fs` or of `tokio::fs`, from tasks of a multi-threaded tokio.
//!
//! usage: file-work cached lapio|tokio FOLDER WORK SECONDS   work from `work.rs`, on files in memory
//!        file-work cold lapio|tokio FILE TASKS CHUNK        reading in order; a chunk of 0 is one `read`
//!        file-work scan lapio|std FOLDER SECONDS            `lapio::fs::scan_dir`, or `std`'s listing

mod work;

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use tokio::task::JoinSet;
use tools::{argument, seconds_argument};
use work::{Work, on_lapio, on_tokio};

/// Microseconds for one repeat, over all tasks.
async fn slice(
    is_lapio: bool,
    root: &Path,
    work: Work,
    tasks: usize,
    span: Duration,
) -> io::Result<f64> {
    let scratch = root.join("scratch");
    std::fs::create_dir(&scratch)?;
    let owns: Vec<_> = (0..tasks).map(|task| scratch.join(task.to_string())).collect();
    owns.iter().try_for_each(|own| std::fs::write(own, ""))?;
    let (mut running, start) = (JoinSet::new(), Instant::now());
    for own in owns {
        match is_lapio {
            true => running.spawn(on_lapio::repeat(work, root.into(), own, start + span)),
            false => running.spawn(on_tokio::repeat(work, root.into(), own, start + span)),
        };
    }
    let count: u64 = running.join_all().await.into_iter().sum::<io::Result<_>>()?;
    let time = start.elapsed().as_secs_f64() * 1e6 / count as f64;
    std::fs::remove_dir_all(scratch).map(|()| time)
}

/// One task shows the delay of a call, and many its cost. A first slice starts the pool's threads.
async fn cached(is_lapio: bool, root: &Path, work: Work, span: Duration) -> io::Result<()> {
    let mut times = [0.0; 2];
    for (time, tasks) in times.iter_mut().zip([1, 32]) {
        slice(is_lapio, root, work, tasks, span / 4).await?;
        *time = slice(is_lapio, root, work, tasks, span).await?;
    }
    println!(r#"{{"one_task_us": {}, "many_tasks_us": {}}}"#, times[0], times[1]);
    Ok(())
}

async fn scan(is_lapio: bool, folder: &Path, span: Duration) -> io::Result<()> {
    let (start, mut scans) = (Instant::now(), 0.0);
    while start.elapsed() < span {
        let mut files = 0;
        if is_lapio {
            let mut scan = lapio::fs::scan_dir(folder);
            while let Some(entry) = scan.next_entry().await? {
                files += usize::from(entry.is_file());
            }
        } else {
            for entry in std::fs::read_dir(folder)? {
                let entry = entry?;
                files += usize::from(entry.file_type()?.is_file() && !entry.file_name().is_empty());
            }
        }
        assert_eq!(files, work::NAMES);
        scans += 1.0;
    }
    println!(r#"{{"one_task_us": {}}}"#, start.elapsed().as_secs_f64() * 1e6 / scans);
    Ok(())
}

/// Also gives the worst lateness of a 1 ms timer. That shares the task, so that no other thread can
/// cover for a stall.
async fn beside_a_timer(
    read: impl Future<Output = io::Result<u64>>,
) -> io::Result<(u64, Duration)> {
    let (mut read, mut worst) = (std::pin::pin!(read), Duration::ZERO);
    loop {
        let due = tokio::time::Instant::now() + Duration::from_millis(1);
        let result = tokio::time::timeout_at(due, &mut read).await;
        worst = worst.max(due.elapsed());
        if let Ok(sum) = result {
            return sum.map(|sum| (sum, worst));
        }
    }
}

/// Each task reads an equal share of the file.
async fn cold(is_lapio: bool, path: &Path, tasks: u64, chunk: usize) -> io::Result<()> {
    let (share, chunk) = (std::fs::metadata(path)?.len() / tasks, (chunk > 0).then_some(chunk));
    let (mut running, start) = (JoinSet::new(), Instant::now());
    for task in 0..tasks {
        let (path, range) = (path.to_owned(), share * task..share * (task + 1));
        match is_lapio {
            true => running.spawn(beside_a_timer(on_lapio::read_through(path, range, chunk))),
            false => running.spawn(beside_a_timer(on_tokio::read_through(path, range, chunk))),
        };
    }
    let (mut total, mut worst) = (0, Duration::ZERO);
    for result in running.join_all().await {
        let (sum, late) = result?;
        (total, worst) = (total + sum, worst.max(late));
    }
    let (seconds, late_ms) = (start.elapsed().as_secs_f64(), worst.as_secs_f64() * 1e3);
    println!(r#"{{"seconds": {seconds}, "late_ms": {late_ms}, "sum": {total}}}"#);
    Ok(())
}

fn main() -> io::Result<()> {
    let tokio = || tokio::runtime::Builder::new_multi_thread().enable_time().build();
    let (is_lapio, path): (_, PathBuf) = (argument::<String>(2) == "lapio", argument(3));
    match argument::<String>(1).as_str() {
        "cached" => tokio()?.block_on(cached(is_lapio, &path, argument(4), seconds_argument(5))),
        "cold" => tokio()?.block_on(cold(is_lapio, &path, argument(4), argument(5))),
        "scan" => lapio::run(scan(is_lapio, &path, seconds_argument(4))),
        other => panic!("no kind of work is named {other}"),
    }
}
