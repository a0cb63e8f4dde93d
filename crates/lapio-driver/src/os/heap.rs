//! The C library's heap.

/// Gives the heap's free pages back to the system. glibc on its own gives back only those at its end,
/// so one live block can keep everything below it. Other allocators need no asking.
pub fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it may be called at any time from any thread, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
