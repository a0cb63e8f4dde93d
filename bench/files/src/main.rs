//! `lapio::compat::fs` against `tokio::fs`, from tasks of a multi-threaded tokio. The two take short
//! turns, and a gain is the median of the ratios of neighbouring turns, so drift in the machine's
//! speed cancels.
//!
//! usage: compat-fs cached FOLDER [PART OF A ROW'S NAME]    the work of `work.rs`, in an empty folder
//!        compat-fs cold FILE                               reading it in order, out of the cache

mod work;

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};
use tokio::task::JoinSet;
use work::{Work, on_lapio, on_tokio};

const SLICE: Duration = Duration::from_millis(20);
const PAIRS: usize = 15;
const COLD_PAIRS: usize = 3;
/// One task shows the delay of a call, and many its cost.
const TASKS: [usize; 2] = [1, 32];

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// The medians of the peer's time, of lapio's and of their ratio. `time` is told if it is lapio's turn.
async fn paired(
    pairs: usize,
    mut time: impl AsyncFnMut(bool) -> io::Result<f64>,
) -> io::Result<[f64; 3]> {
    let mut rows = Vec::new();
    for pair in 0..pairs {
        let mut times = [0.0; 2];
        for side in [pair % 2, 1 - pair % 2] {
            times[side] = time(side == 1).await?;
        }
        rows.push([times[0], times[1], times[0] / times[1]]);
    }
    Ok([0, 1, 2].map(|column| median(rows.iter().map(|row| row[column]).collect())))
}

/// Microseconds for one repeat, over all tasks.
async fn slice(root: &Path, work: Work, tasks: usize, is_lapio: bool) -> io::Result<f64> {
    let scratch = root.join("scratch");
    std::fs::create_dir(&scratch)?;
    let owns: Vec<_> = (0..tasks).map(|task| scratch.join(task.to_string())).collect();
    owns.iter().try_for_each(|own| std::fs::write(own, ""))?;
    let (mut running, start) = (JoinSet::new(), Instant::now());
    for own in owns {
        match is_lapio {
            true => running.spawn(on_lapio::repeat(work, root.into(), own, start + SLICE)),
            false => running.spawn(on_tokio::repeat(work, root.into(), own, start + SLICE)),
        };
    }
    let count: u64 = running.join_all().await.into_iter().sum::<io::Result<_>>()?;
    let time = start.elapsed().as_secs_f64() * 1e6 / count as f64;
    std::fs::remove_dir_all(scratch).map(|()| time)
}

async fn cached(root: &Path, filter: &str) -> io::Result<()> {
    work::prepare(root)?;
    println!("| µs for | 1 task: tokio | lapio | gain | 32 tasks: tokio | lapio | gain |");
    for &(name, work) in work::ALL.iter().filter(|(name, _)| name.contains(filter)) {
        print!("| {name} |");
        for tasks in TASKS {
            let time = async |is_lapio| slice(root, work, tasks, is_lapio).await;
            let [theirs, ours, gain] = paired(PAIRS, time).await?;
            print!(" {theirs:.1} | {ours:.1} | {gain:.2}× |");
        }
        println!();
    }
    Ok(())
}

/// `lapio::fs::scan_dir` against `std`, which is as fast as a listing can be.
fn scans(root: &Path) -> io::Result<()> {
    let names = root.join("names");
    let time = async |is_lapio| {
        let (start, mut files) = (Instant::now(), 0);
        if is_lapio {
            let mut scan = lapio::fs::scan_dir(&names);
            while let Some(entry) = scan.next_entry().await? {
                files += usize::from(entry.is_file());
            }
        } else {
            for entry in std::fs::read_dir(&names)? {
                let entry = entry?;
                files += usize::from(entry.file_type()?.is_file() && !entry.file_name().is_empty());
            }
        }
        assert_eq!(files, work::NAMES);
        Ok(start.elapsed().as_secs_f64() * 1e6)
    };
    let [theirs, ours, gain] = lapio::run(paired(201, time))?;
    println!("1,000 names and kinds, µs: std {theirs:.0}, `scan_dir` {ours:.0}, gain {gain:.2}×");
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

async fn cold(path: &Path) -> io::Result<()> {
    let len = std::fs::metadata(path)?.len();
    println!("| Seconds for | tokio | lapio | gain | Timer's worst lateness, ms: tokio | lapio |");
    for (name, tasks, chunk) in [
        ("reads of 8 KiB", 1, Some(8 << 10)),
        ("reads of 64 KiB", 1, Some(64 << 10)),
        ("one `read`", 1, None),
        ("8 tasks, an eighth each", 8, Some(64 << 10)),
        ("64 tasks, 1 MiB each", 64, Some(64 << 10)),
    ] {
        let (mut lateness, mut first_sum) = ([Duration::ZERO; 2], None);
        let time = async |is_lapio| {
            rustix::fs::fadvise(std::fs::File::open(path)?, 0, None, rustix::fs::Advice::DontNeed)?;
            let (mut running, start, mut total) = (JoinSet::new(), Instant::now(), 0);
            for task in 0..tasks {
                let (path, range) = (path.to_owned(), len / tasks * task..len / tasks * (task + 1));
                match is_lapio {
                    true => {
                        running.spawn(beside_a_timer(on_lapio::read_through(path, range, chunk)))
                    }
                    false => {
                        running.spawn(beside_a_timer(on_tokio::read_through(path, range, chunk)))
                    }
                };
            }
            for result in running.join_all().await {
                let ((sum, late), worst) = (result?, &mut lateness[usize::from(is_lapio)]);
                (total, *worst) = (total + sum, late.max(*worst));
            }
            assert_eq!(*first_sum.get_or_insert(total), total);
            Ok(start.elapsed().as_secs_f64())
        };
        let [theirs, ours, gain] = paired(COLD_PAIRS, time).await?;
        let [late, our_late] = lateness.map(|late| late.as_secs_f64() * 1e3);
        println!("| {name} | {theirs:.3} | {ours:.3} | {gain:.2}× | {late:.1} | {our_late:.1} |");
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_time().build()?;
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["cached", folder] => {
            runtime.block_on(cached(folder.as_ref(), "")).and_then(|()| scans(folder.as_ref()))
        }
        ["cached", folder, filter] => runtime.block_on(cached(folder.as_ref(), filter)),
        ["cold", file] => runtime.block_on(cold(file.as_ref())),
        _ => Err(io::Error::other("usage: compat-fs cached FOLDER [FILTER] | cold FILE")),
    }
}
