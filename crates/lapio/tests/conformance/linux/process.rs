//! Reads and changes the state of this process.

use std::{fs, io};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

pub fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Includes io_uring's workers.
pub fn threads() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}

/// Sets the soft limit on descriptors, or comes as near as the hard limit allows, and returns the limit set.
pub fn limit_descriptors(wanted: u64) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for the call.
    assert_eq!(unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) }, 0);
    limit.rlim_cur = wanted.min(limit.rlim_max);
    // SAFETY: as above.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
    limit.rlim_cur
}

/// What the calling thread has used so far.
pub fn thread_usage() -> libc::rusage {
    // SAFETY: `rusage` is plain numbers, and it is valid for the call.
    unsafe {
        let mut usage = std::mem::zeroed();
        assert_eq!(libc::getrusage(libc::RUSAGE_THREAD, &mut usage), 0);
        usage
    }
}

/// Makes `calls` fail with `errno` on this thread and those that it starts, as a container or an old kernel does.
pub fn forbid(calls: &[libc::c_long], errno: i32) -> io::Result<()> {
    filter(calls, SeccompAction::Errno(errno as u32))
}

/// Has the process killed if this thread, or one that it starts, makes one of `calls`.
pub fn kill_for(calls: &[libc::c_long]) -> io::Result<()> {
    filter(calls, SeccompAction::KillProcess)
}

fn filter(calls: &[libc::c_long], action: SeccompAction) -> io::Result<()> {
    let rules = calls.iter().map(|&call| (call, Vec::new())).collect();
    let arch = std::env::consts::ARCH.try_into().map_err(io::Error::other)?;
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, action, arch);
    let program = filter.and_then(BpfProgram::try_from).map_err(io::Error::other)?;
    seccompiler::apply_filter(&program).map_err(io::Error::other)
}
