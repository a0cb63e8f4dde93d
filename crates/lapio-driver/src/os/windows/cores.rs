//! Keeping a thread on one core.

use std::io;
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, GetCurrentThread, GetProcessAffinityMask, SetThreadAffinityMask,
};

/// Keeps this thread on the `index`th of the cores that the process may use within its processor
/// group, counting round again.
pub fn pin_thread(index: usize) -> io::Result<()> {
    let (mut allowed, mut all) = (0, 0);
    // SAFETY: the handle is always valid, and the call writes the two integers.
    super::check(unsafe { GetProcessAffinityMask(GetCurrentProcess(), &mut allowed, &mut all) })?;
    let cores = (0..usize::BITS).map(|core| 1 << core).filter(|core| allowed & core != 0);
    let core = cores.cycle().nth(index).ok_or(io::ErrorKind::Unsupported)?;
    // SAFETY: the handle is always valid.
    super::check((unsafe { SetThreadAffinityMask(GetCurrentThread(), core) } != 0).into())
}
