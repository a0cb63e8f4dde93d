//! The ring itself: setting it up, getting entries in whatever its size, and waiting on it.

use super::notifier::Notifier;
use crate::proactor::Trigger;
use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, Probe, cqueue, opcode, squeue};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd};
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};
use std::time::Duration;

/// The `user_data` of the poll that other threads wake the loop through.
const WAKE: u64 = 1;
/// Kernel threads for file work. The default of four per core lets one slow disk take them all.
const MAX_WORKERS: u32 = 256;
/// How soon to offer entries again that the kernel had no memory for.
const RETRY: Duration = Duration::from_millis(1);
/// Before Linux 6.15 a wait on the ring can show as iowait, so longer waits move to `poll`.
const LONGEST_IOWAIT: Duration = Duration::from_millis(5);

struct Doorbell {
    eventfd: OwnedFd,
    /// Made when it is first needed.
    notifier: OnceLock<Notifier>,
}

impl Wake for Doorbell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // The kernel passes one eventfd's event on to another only after an RCU grace period.
        if self.notifier.get().is_some_and(Notifier::notify) {
            return;
        }
        // Each write fires the multishot poll, so the count is never read. It cannot fill 64 bits.
        let _ = rustix::io::write(&self.eventfd, &1u64.to_ne_bytes());
    }
}

pub(super) struct Ring {
    ring: IoUring,
    opcodes: Probe,
    /// Entries that did not fit the submission queue, in order.
    backlog: VecDeque<squeue::Entry>,
    doorbell: Arc<Doorbell>,
    /// The doorbell's completion has been reaped.
    woken: bool,
    /// The last wait ran out its time with nothing to do.
    idle: bool,
}

impl Ring {
    pub fn new(entries: u32) -> io::Result<Ring> {
        let mut ring = set_up(entries).map_err(explain)?;
        // The feature arrived in 5.13, as did multishot poll, the newest thing that is a must.
        if !ring.params().is_feature_resource_tagging() {
            return Err(io::Error::new(io::ErrorKind::Unsupported, "it needs Linux 5.13 or later"));
        }
        let mut opcodes = Probe::new();
        ring.submitter().register_probe(&mut opcodes).map_err(explain)?;
        // Only a tuning, which older kernels lack.
        let _ = ring.submitter().register_iowq_max_workers(&mut [MAX_WORKERS, MAX_WORKERS]);
        let eventfd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let doorbell = Doorbell { eventfd, notifier: OnceLock::new() };
        // SAFETY: a poll refers to no memory.
        unsafe { ring.submission().push(&listen_to(&doorbell)) }.expect("the queue is empty");
        // A sandbox may allow the set-up and still forbid this.
        ring.submit().map_err(explain)?;
        let (backlog, doorbell) = (VecDeque::new(), Arc::new(doorbell));
        Ok(Ring { ring, opcodes, backlog, doorbell, woken: false, idle: false })
    }

    pub fn submitter(&self) -> io_uring::Submitter<'_> {
        self.ring.submitter()
    }

    pub fn has(&self, opcode: u8) -> bool {
        self.opcodes.is_supported(opcode)
    }

    pub fn waker(&self) -> Waker {
        self.doorbell.clone().into()
    }

    /// Whether a wake-up has been reaped since this was last asked.
    pub fn take_woken(&mut self) -> bool {
        std::mem::take(&mut self.woken)
    }

    /// Queues an entry for the next `submit` or `wait`.
    ///
    /// # Safety
    ///
    /// The memory and the descriptor that it names stay valid until its last completion.
    #[inline]
    pub unsafe fn push(&mut self, entry: squeue::Entry) {
        // SAFETY: the caller's promise.
        if !self.backlog.is_empty() || unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.backlog.push_back(entry);
        }
    }

    /// Hands the kernel all that is queued. What it has no room for now stays queued.
    pub fn submit(&mut self) {
        self.clear_backlog();
        if !self.ring.submission().is_empty() {
            // A lasting failure shows at the next wait.
            let _ = self.ring.submit();
        }
    }

    /// Submits until the rest of the backlog fits the queue, or the kernel takes no more.
    fn clear_backlog(&mut self) {
        while let Some(entry) = self.backlog.front() {
            // SAFETY: whoever pushed the entry promised that it stays valid.
            if unsafe { self.ring.submission().push(entry) }.is_ok() {
                self.backlog.pop_front();
            } else if !matches!(self.ring.submit(), Ok(1..)) {
                return;
            }
        }
    }

    /// Submits and waits for `count` completions, in one system call, or in none if there is no need.
    pub fn wait(&mut self, count: usize, mut timeout: Option<Duration>) -> io::Result<()> {
        if self.disarm() {
            // A wake-up that is meant for this wait may have gone to the notifier.
            timeout = Some(Duration::ZERO);
        }
        self.clear_backlog();
        let at_most = |timeout: Option<Duration>, most| Some(timeout.map_or(most, |t| t.min(most)));
        if !self.backlog.is_empty() {
            timeout = at_most(timeout, RETRY);
        }
        let queue = self.ring.submission();
        let has_entries = !queue.is_empty();
        let kernel_has_work = has_entries || queue.taskrun() || queue.cq_overflow();
        drop(queue);
        let result = if timeout == Some(Duration::ZERO) || !self.ring.completion().is_empty() {
            self.idle = false;
            if kernel_has_work { self.ring.submit().map(drop) } else { Ok(()) }
        } else if self.ring.params().is_feature_no_iowait() {
            self.enter(count, timeout, EnterFlags::NO_IOWAIT)
        } else if self.idle && !has_entries && self.notifier().is_ok() {
            // `poll` sees the kernel's pending work itself, whereas the flag for it can be stale.
            self.idle = false;
            self.poll(timeout)
        } else {
            let result = self.enter(count, at_most(timeout, LONGEST_IOWAIT), EnterFlags::empty());
            self.idle = self.ring.completion().is_empty();
            result
        };
        match result.as_ref().map_err(io::Error::raw_os_error) {
            Err(Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN)) => Ok(()),
            _ => result,
        }
    }

    fn enter(&self, count: usize, timeout: Option<Duration>, flags: EnterFlags) -> io::Result<()> {
        let timeout = timeout.map(Timespec::from);
        let args = timeout.as_ref().map_or(SubmitArgs::new(), |t| SubmitArgs::new().timespec(t));
        self.ring.submitter().submit_with_args_and_flags(count, &args, flags).map(drop)
    }

    fn poll(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.turn_notifier_on(Trigger::Level);
        let polled = self.is_readable_within(timeout);
        self.disarm();
        polled.and_then(|_| self.ring.submit()).map(drop)
    }

    /// The ring's own descriptor shows what has come already, and the notifier what comes meanwhile.
    fn is_readable_within(&self, timeout: Option<Duration>) -> io::Result<bool> {
        // SAFETY: the ring's descriptor is open for as long as `self` is borrowed.
        let ring = unsafe { BorrowedFd::borrow_raw(self.ring.as_raw_fd()) };
        let notifier = self.doorbell.notifier.get().map_or(ring, |it| it.eventfd.as_fd());
        let mut both = [ring, notifier].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
        rustix::event::poll(&mut both, timeout.as_ref())?;
        Ok(!both[0].revents().is_empty())
    }

    pub fn notifier(&mut self) -> io::Result<&OwnedFd> {
        if let Some(notifier) = self.doorbell.notifier.get() {
            return Ok(&notifier.eventfd);
        }
        let notifier = Notifier::register(&mut self.ring)?;
        Ok(&self.doorbell.notifier.get_or_init(|| notifier).eventfd)
    }

    fn turn_notifier_on(&mut self, trigger: Trigger) {
        if let Some(notifier) = self.doorbell.notifier.get() {
            if trigger == Trigger::Level {
                notifier.clear();
            }
            notifier.turn_on(&mut self.ring);
        }
    }

    /// Submits, and has the notifier tell of the next completion. It is false if one has come already.
    pub fn arm(&mut self, trigger: Trigger) -> bool {
        self.submit();
        self.turn_notifier_on(trigger);
        let queue = self.ring.submission();
        let (has_work, may_have_work) = (!queue.is_empty() || queue.cq_overflow(), queue.taskrun());
        drop(queue);
        if has_work || !self.ring.completion().is_empty() {
            return false;
        }
        // The flag for pending work can be left set, and on older kernels also left clear.
        let must_ask = may_have_work || !self.ring.params().is_feature_no_iowait();
        if must_ask && self.is_readable_within(Some(Duration::ZERO)).unwrap_or(true) {
            // A lasting failure shows at the next wait.
            let _ = self.enter(1, Some(Duration::ZERO), EnterFlags::empty());
            return false;
        }
        true
    }

    #[inline]
    fn disarm(&mut self) -> bool {
        self.doorbell.notifier.get().is_some_and(|notifier| notifier.turn_off(&mut self.ring))
    }

    /// The next completion that is not the ring's own business.
    #[inline]
    pub fn next_completion(&mut self) -> Option<cqueue::Entry> {
        loop {
            let completion = self.ring.completion().next()?;
            if completion.user_data() != WAKE {
                return Some(completion);
            }
            self.woken = true;
            if !cqueue::more(completion.flags()) {
                // SAFETY: a poll refers to no memory, and the doorbell outlives the ring.
                unsafe { self.push(listen_to(&self.doorbell)) };
            }
        }
    }
}

fn listen_to(doorbell: &Doorbell) -> squeue::Entry {
    let poll = opcode::PollAdd::new(Fd(doorbell.eventfd.as_raw_fd()), libc::POLLIN as u32);
    poll.multi(true).build().user_data(WAKE)
}

/// Makes a ring with the best flags that the kernel knows.
fn set_up(entries: u32) -> io::Result<IoUring> {
    let mut plain = IoUring::builder();
    plain.setup_clamp().setup_cqsize(entries.max(1).saturating_mul(8));
    // 5.19: completions do not interrupt the thread.
    let mut cooperative = plain.clone();
    cooperative.setup_submit_all().setup_coop_taskrun().setup_taskrun_flag();
    // 6.1: completions run in a batch, when the loop asks. Nothing is linked, so the first step of
    // a request still starts at the call.
    let mut deferred = cooperative.clone();
    deferred.setup_single_issuer().setup_defer_taskrun();
    let build = |builder: &io_uring::Builder| builder.build(entries.max(1));
    let unless_unknown = |error: io::Error, older| match error.raw_os_error() {
        Some(libc::EINVAL) => build(older),
        _ => Err(error),
    };
    build(&deferred)
        .or_else(|error| unless_unknown(error, &cooperative))
        .or_else(|error| unless_unknown(error, &plain))
}

fn explain(error: io::Error) -> io::Error {
    let cause = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => {
            "it is forbidden, by a container's seccomp profile or by kernel.io_uring_disabled"
        }
        Some(libc::ENOSYS) => "the kernel lacks it, or a sandbox hides it",
        Some(libc::ENOMEM) => "there is too little lockable memory (raise ulimit -l)",
        _ => return error,
    };
    crate::os::explained(format!("{cause}: {error}"), error)
}
