//! Asking the scheduler for the processor sooner, though not for more of it.

use std::time::Duration;

/// Of the threads that are owed time, the one with the shortest slice runs first. The default is
/// 0.7 to 2.8 ms.
const SHORT_SLICE: Duration = Duration::from_micros(100);

/// Lets this thread go ahead of others when it is woken, on Linux 6.12 and later. The threads and
/// programs that it starts do not. A policy or a priority that the operator has raised is left alone.
pub fn shorten_time_slice() {
    if super::is_sandboxed() {
        return;
    }
    let size = size_of::<libc::sched_attr>() as u32;
    // SAFETY: it holds only numbers, for which zero is a value.
    let mut attributes: libc::sched_attr = unsafe { std::mem::zeroed() };
    // SAFETY: the call writes at most `size` bytes.
    let asked = unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) };
    // The flag below would take a raised priority from the pool's threads.
    if asked == 0
        && attributes.sched_policy == libc::SCHED_OTHER as u32
        && attributes.sched_nice >= 0
    {
        attributes.sched_runtime = SHORT_SLICE.as_nanos() as u64;
        attributes.sched_flags |= libc::SCHED_FLAG_RESET_ON_FORK as u64;
        // SAFETY: the call reads the size that the kernel has put in it. Failing, it changes nothing.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
    }
}
