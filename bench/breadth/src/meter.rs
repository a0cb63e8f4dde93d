//! Timing one turn, and running its tasks.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use std::alloc::{GlobalAlloc, Layout, System};
use std::{io::Error, io::Result, sync::LazyLock, thread, time::Duration, time::Instant};
use tokio::runtime::{Builder, Runtime};

/// Starts large buffers on a page. On some AMD processors the kernel takes six times as long to
/// copy to one that starts 16 bytes into a page, which would leave a ratio to the luck of `malloc`.
struct Paged;

#[global_allocator]
static HEAP: Paged = Paged;

// SAFETY: the system frees a block as it was allocated.
unsafe impl GlobalAlloc for Paged {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { System.alloc(paged(layout)) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, paged(layout)) }
    }
}

fn paged(layout: Layout) -> Layout {
    if layout.size() < 8 << 10 { layout } else { layout.align_to(4096).unwrap_or(layout) }
}

/// Keeps this thread on the `index`th core that is allowed, or frees it. Under `taskset -c 0`,
/// peers share the core.
pub fn pin(index: Option<usize>) {
    static ALLOWED: LazyLock<CpuSet> = LazyLock::new(|| sched_getaffinity(None).unwrap());
    let mut set = if index.is_some() { CpuSet::new() } else { *ALLOWED };
    let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| ALLOWED.is_set(core)).cycle();
    index.and_then(|index| cores.nth(index)).inspect(|&core| set.set(core));
    sched_setaffinity(None, &set).unwrap();
}

fn nanoseconds(clock: ClockId) -> f64 {
    Duration::try_from(clock_gettime(clock)).unwrap().as_nanos() as f64
}

/// Nanoseconds for each unit of work.
pub struct Cost {
    pub cpu: f64,
    pub wall: f64,
}

/// Times `side`, with its pools and the kernel's workers. What it returns is dropped afterwards.
pub fn alone<T>(units: usize, side: impl FnOnce() -> Result<T>) -> Result<Cost> {
    let (before, start) = (nanoseconds(ClockId::ProcessCPUTime), Instant::now());
    let (_kept, wall) = (side()?, start.elapsed().as_nanos() as f64);
    // Another thread's time is booked when it stops running.
    thread::sleep(Duration::from_micros(200));
    Ok(Cost {
        cpu: (nanoseconds(ClockId::ProcessCPUTime) - before) / units as f64,
        wall: wall / units as f64,
    })
}

/// Times `side` on one core, while `peers`, whose CPU is not counted, run on another.
pub fn beside<P, T>(
    units: usize,
    peers: impl IntoIterator<Item = P>,
    side: impl FnOnce() -> Result<T>,
) -> Result<Cost>
where
    P: FnOnce() -> Result<()> + Send,
{
    let run = |peer: P| {
        pin(Some(1));
        peer().map(|()| nanoseconds(ClockId::ThreadCPUTime)).expect("the peer fails")
    };
    let mut theirs = 0.0;
    let cost = alone(units, || {
        thread::scope(|scope| {
            let peers: Vec<_> =
                peers.into_iter().map(|peer| scope.spawn(move || run(peer))).collect();
            pin(Some(0));
            let kept = side().expect("the side fails");
            theirs = peers.into_iter().map(|peer| peer.join().unwrap()).sum();
            Ok(kept)
        })
    })?;
    pin(None);
    Ok(Cost { cpu: cost.cpu - theirs / units as f64, ..cost })
}

pub static TOKIO: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());

/// Runs each future as a task, as does `on_tokio`.
pub fn on_lapio<T: 'static>(
    tasks: impl IntoIterator<Item: Future<Output = Result<T>> + 'static>,
) -> Result<Vec<T>> {
    lapio::run(join(tasks.into_iter().map(lapio::spawn).collect()))
}

pub fn on_tokio<T: Send + 'static, F>(tasks: impl IntoIterator<Item = F>) -> Result<Vec<T>>
where
    F: Future<Output = Result<T>> + Send + 'static,
{
    TOKIO.block_on(join(tasks.into_iter().map(tokio::spawn).collect()))
}

pub async fn join<T, E: Into<Error>>(
    tasks: Vec<impl Future<Output = std::result::Result<Result<T>, E>>>,
) -> Result<Vec<T>> {
    let mut outputs = Vec::new();
    for task in tasks {
        outputs.push(task.await.map_err(E::into)??);
    }
    Ok(outputs)
}
