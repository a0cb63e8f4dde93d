//! Keeping a thread on one core.

#[cfg(any(target_os = "linux", target_os = "freebsd"))]
mod system {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
    use std::io;
    use std::sync::OnceLock;

    /// The cores that the first thread to be pinned could use until then.
    static ALLOWED: OnceLock<CpuSet> = OnceLock::new();

    /// Keeps this thread on the `index`th of the cores that it may use, counting round again.
    pub fn pin_thread(index: usize) -> io::Result<()> {
        let allowed = sched_getaffinity(None)?;
        ALLOWED.get_or_init(|| allowed);
        crate::threads::AT_START.get_or_init(|| unpin_thread);
        let cores: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
        let mut one = CpuSet::new();
        one.set(cores[index % cores.len()]);
        Ok(sched_setaffinity(None, &one)?)
    }

    /// Frees a new thread from the one core of the loop that happened to start it.
    fn unpin_thread() {
        if let Some(allowed) = ALLOWED.get() {
            // It fails only if all those cores have since been taken away.
            let _ = sched_setaffinity(None, allowed);
        }
    }
}

#[cfg(not(any(target_os = "linux", target_os = "freebsd")))]
mod system {
    use std::io;

    /// Fails: the system takes no such order.
    pub fn pin_thread(_: usize) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "this system cannot pin threads"))
    }
}

pub use system::pin_thread;
