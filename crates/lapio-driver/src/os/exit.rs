//! The end of the process.

use std::ffi::c_int;

unsafe extern "C" {
    // SAFETY: this is the C library's declaration, and any such function may be registered.
    safe fn atexit(hook: extern "C" fn()) -> c_int;
}

/// Has `hook` called on the thread that returns from `main`, while other threads still run. Not
/// every system runs that thread's thread-local destructors, or runs them so early.
pub fn at_exit(hook: extern "C" fn()) {
    // It fails only for lack of memory.
    atexit(hook);
}

/// Whether the system has killed all other threads, as Windows does before it runs the
/// thread-local destructors of the one that ends the process.
pub fn is_process_ending() -> bool {
    #[cfg(windows)]
    #[link(name = "ntdll")]
    unsafe extern "system" {
        // SAFETY: the call takes nothing, and only reads a flag.
        safe fn RtlDllShutdownInProgress() -> u8;
    }
    #[cfg(windows)]
    return RtlDllShutdownInProgress() != 0;
    #[cfg(not(windows))]
    false
}
