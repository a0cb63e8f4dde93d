//! The process's pool of threads for calls that block.
//!
//! Work is sorted into lanes by what it waits for. Each lane has its own share of threads, so a
//! slow disk holds up neither a fast one, nor name lookups, nor CPU work.
//!
//! Waking a thread costs more than most jobs. So only a few are called at a time, and each calls
//! the next if jobs are still waiting when it has taken one. A job never waits for one that is
//! running.
//!
//! A job that is cancelled before it begins leaves its lane at once, and frees its buffer. Copies
//! of small cached files take turns in a narrow lane for their folder, since the kernel creates one
//! name there at a time.

use crate::spin::{self, Spinner};
use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{io, thread};

/// Threads in all lanes together.
const MAX_THREADS: usize = 512;
/// Lanes that one device's folders are spread over.
const FOLDER_LANES: u8 = 16;
/// Threads that are called at a time.
const MAX_SEARCHING: usize = 2;
/// A thread with nothing to do for this long exits.
const IDLE_LIFE: Duration = Duration::from_secs(10);

/// What a job waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Reads, writes and syncs on one device.
    Data(u64),
    /// Opens, closes and metadata on one device, which must not queue behind its bulk transfers.
    Names(u64),
    /// Work on one device that the kernel does for one folder at a time. See [`Lane::folder`].
    Folders(u64, u8),
    /// Name lookups.
    Lookup,
    /// A user's blocking calls.
    Compute,
    /// Starting child processes.
    Spawn,
    /// Blocking streams, such as a terminal.
    Stream,
    /// The destructors of work that was cancelled.
    Discard,
    /// A lane that one user has to itself.
    Own {
        /// Tells it from the others.
        serial: u64,
        /// Its share.
        threads: usize,
    },
}

impl Lane {
    /// A new lane with a share of `threads`.
    pub fn own(threads: usize) -> Lane {
        let mut pool = lock();
        pool.serials += 1;
        Lane::Own { serial: pool.serials, threads }
    }

    /// For a copy. Each pair of devices has a lane, so that the slower does not fill the other's.
    pub fn between(from: u64, to: u64) -> Lane {
        Lane::Data(if from == to { from } else { !(from.rotate_left(32) ^ to) })
    }

    /// For creating names in `folder`. It shares the lane with some of the device's other folders.
    pub fn folder(device: u64, folder: &Path) -> Lane {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(folder.as_os_str());
        Lane::Folders(device, hash as u8 % FOLDER_LANES)
    }

    fn max_threads(self) -> usize {
        match self {
            Lane::Data(_) => 32,
            Lane::Folders(..) => 2,
            Lane::Names(_) | Lane::Lookup | Lane::Spawn | Lane::Discard => 16,
            Lane::Compute | Lane::Stream => 64,
            Lane::Own { threads, .. } => threads,
        }
    }
}

/// Work for a pool thread.
pub trait Job: Send {
    /// Does it, on that thread.
    fn run(self: Box<Self>);

    /// Called in place of `run` when the job is withdrawn, or no thread can be started.
    fn fail(self: Box<Self>, _error: io::Error) {}

    /// Whether it ends without anything having to arrive, so that any thread can afford to run it.
    fn is_finite(&self) -> bool {
        false
    }
}

/// Names a job for as long as it waits for a thread.
#[derive(Clone, Copy)]
pub struct JobId {
    lane: Lane,
    serial: u64,
}

impl<F: FnOnce() + Send> Job for F {
    fn run(self: Box<Self>) {
        self();
    }
}

struct LaneState {
    lane: Lane,
    /// Jobs that are running or in `Pool::admitted`.
    active: usize,
    /// By serial, which is the order that they came in.
    waiting: BTreeMap<u64, Box<dyn Job>>,
}

struct Pool {
    /// Only the lanes with work, so a scan beats hashing.
    lanes: Vec<LaneState>,
    /// Jobs that their lane has room for.
    admitted: VecDeque<(JobId, Box<dyn Job>)>,
    serials: u64,
    threads: usize,
    /// Threads that have no job and are about to look for one: starting, waking or spinning.
    searching: usize,
    /// The last to fall asleep is called first. Its caches are warm, and the surplus gets to exit.
    sleeping: Vec<Arc<Condvar>>,
    /// One thread spins at a time, whichever ran the last job, so they share an account.
    spinner: Spinner,
}

static POOL: Mutex<Pool> = Mutex::new(Pool {
    lanes: Vec::new(),
    admitted: VecDeque::new(),
    serials: 0,
    threads: 0,
    searching: 0,
    sleeping: Vec::new(),
    spinner: Spinner::NEW,
});
/// Ends a thread's spin. It is only a hint, and is written under the lock.
static WAS_ADMITTED: AtomicBool = AtomicBool::new(false);
/// What each new thread does first, to shed what it has inherited from the one that started it.
pub(crate) static AT_START: OnceLock<fn()> = OnceLock::new();

fn lock() -> MutexGuard<'static, Pool> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` with nobody waiting for it.
pub fn run_detached(lane: Lane, work: impl FnOnce() + Send + 'static) {
    run(lane, Box::new(work));
}

/// Runs `job` as soon as its lane has room.
pub fn run(lane: Lane, job: Box<dyn Job>) -> JobId {
    let mut pool = lock();
    pool.serials += 1;
    let id = JobId { lane, serial: pool.serials };
    match pool.lanes.iter_mut().find(|state| state.lane == lane) {
        Some(state) if state.active >= lane.max_threads() => {
            state.waiting.insert(id.serial, job);
            return id;
        }
        Some(state) => state.active += 1,
        None => pool.lanes.push(LaneState { lane, active: 1, waiting: BTreeMap::new() }),
    }
    pool.admitted.push_back((id, job));
    WAS_ADMITTED.store(true, Ordering::Relaxed);
    spin::expect_answer();
    if let Err((job, error)) = call_thread(pool) {
        job.fail(io::Error::new(error.kind(), format!("cannot start a thread: {error}")));
    }
    id
}

/// Wakes or starts a thread, unless enough are on their way. If there is none and none can start,
/// it gives back the one job that there is.
fn call_thread(mut pool: MutexGuard<'_, Pool>) -> Result<(), (Box<dyn Job>, io::Error)> {
    if pool.searching >= pool.admitted.len().min(MAX_SEARCHING) {
        return Ok(());
    }
    if let Some(sleeper) = pool.sleeping.pop() {
        pool.searching += 1;
        drop(pool);
        sleeper.notify_one();
    } else if pool.threads < MAX_THREADS {
        match thread::Builder::new().name("lapio-blocking".into()).spawn(work) {
            Ok(_) => (pool.threads, pool.searching) = (pool.threads + 1, pool.searching + 1),
            // One of the others will get to it.
            Err(_) if pool.threads > 0 => {}
            Err(error) => {
                pool.lanes.clear();
                return Err((pool.admitted.pop_back().expect("it was just admitted").1, error));
            }
        }
    }
    Ok(())
}

/// Takes back a job that has not begun.
pub(crate) fn withdraw(id: JobId) -> Option<Box<dyn Job>> {
    let mut pool = lock();
    let state = pool.lanes.iter_mut().find(|state| state.lane == id.lane)?;
    state.waiting.remove(&id.serial).or_else(|| {
        let at = pool.admitted.iter().position(|(admitted, _)| admitted.serial == id.serial)?;
        let (_, job) = pool.admitted.remove(at)?;
        // The thread that was called for it takes the lane's next.
        pool.finish(id.lane);
        Some(job)
    })
}

/// Runs, on this thread, the finite jobs that are waiting for one. On Windows a thread that is
/// exiting must do this, since no other can start until it has gone.
pub fn lend_thread() {
    let mut pool = lock();
    while let Some(at) = pool.admitted.iter().position(|(_, job)| job.is_finite()) {
        let (id, job) = pool.admitted.remove(at).expect("it was just found");
        drop(pool);
        job.run();
        pool = lock();
        pool.finish(id.lane);
    }
}

fn work() {
    AT_START.get().inspect(|hook| hook());
    let alarm = Arc::new(Condvar::new());
    let mut pool = lock();
    pool.searching -= 1;
    loop {
        while let Some((id, job)) = pool.admitted.pop_front() {
            // It cannot fail, as this thread exists.
            drop(call_thread(pool));
            job.run();
            pool = lock();
            pool.finish(id.lane);
        }
        if spin::take_expectation() && pool.searching == 0 {
            pool.searching += 1;
            WAS_ADMITTED.store(false, Ordering::Relaxed);
            let mut spinner = std::mem::take(&mut pool.spinner);
            drop(pool);
            let _ = spinner.spin(None, || WAS_ADMITTED.load(Ordering::Relaxed));
            pool = lock();
            pool.spinner = spinner;
        } else {
            pool.sleeping.push(alarm.clone());
            let place = |pool: &Pool| pool.sleeping.iter().position(|it| Arc::ptr_eq(it, &alarm));
            let woken = alarm.wait_timeout_while(pool, IDLE_LIFE, |pool| place(pool).is_some());
            pool = woken.unwrap_or_else(PoisonError::into_inner).0;
            if let Some(uncalled) = place(&pool) {
                pool.sleeping.remove(uncalled);
                pool.threads -= 1;
                return;
            }
        }
        pool.searching -= 1;
    }
}

impl Pool {
    /// Gives a finished job's place to the next in its lane.
    fn finish(&mut self, lane: Lane) {
        let at = self.lanes.iter().position(|state| state.lane == lane).expect("it was active");
        let state = &mut self.lanes[at];
        match state.waiting.pop_first() {
            Some((serial, job)) => self.admitted.push_back((JobId { lane, serial }, job)),
            None if state.active == 1 => drop(self.lanes.swap_remove(at)),
            None => state.active -= 1,
        }
    }
}
