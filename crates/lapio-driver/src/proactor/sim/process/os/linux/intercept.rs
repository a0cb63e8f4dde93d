//! The C library's calls for time, randomness and `epoll`, which these take the place of in a program that
//! links them. On a simulated thread they answer from the run. On any other they pass the call on.
//!
//! An allocator or a signal handler may call the first two kinds, so those neither allocate nor lock.

use crate::proactor::sim::process::answers::if_simulated;
use crate::proactor::sim::process::probe;
use libc::{c_int, c_long, c_uint, c_void, clockid_t, epoll_event, timespec};
use std::arch::{asm, naked_asm};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::Duration;
use std::{mem, ptr};

/// Defines each function as the C library's own. In a static program there is none to be found, and
/// then it makes the system call.
macro_rules! originals {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty = $number:ident, $result:expr;)*) => {
        mod addresses {
            use super::*;
            $(#[allow(non_upper_case_globals, reason = "it is named for its function")]
            pub static $name: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());)*
        }

        /// It runs before `main`, since `dlsym` may allocate and lock.
        extern "C" fn find_originals() {
            $(let name = concat!(stringify!($name), "\0").as_ptr().cast();
            // SAFETY: the name ends with a zero.
            addresses::$name.store(unsafe { libc::dlsym(libc::RTLD_NEXT, name) }, Ordering::Relaxed);)*
        }

        mod original {
            use super::*;
            $(pub unsafe fn $name($($argument: $type),*) -> $output {
                type Function = Option<unsafe extern "C" fn($($type),*) -> $output>;
                let address = addresses::$name.load(Ordering::Relaxed);
                // SAFETY: the address is null or that of the function, which has this signature.
                // The caller keeps the function's contract, which is also the system call's.
                unsafe {
                    match mem::transmute::<*mut c_void, Function>(address) {
                        Some(function) => function($($argument),*),
                        None => $result(enter_kernel(libc::$number, &[$($argument as c_long),*])) as _,
                    }
                }
            })*
        }
    };
}

originals! {
    fn getrandom(to: *mut c_void, len: usize, flags: c_uint) -> isize = SYS_getrandom, with_errno;
    fn clock_gettime(clock: clockid_t, to: *mut timespec) -> c_int = SYS_clock_gettime, with_errno;
    fn nanosleep(time: *const timespec, left: *mut timespec) -> c_int = SYS_nanosleep, with_errno;
    fn clock_nanosleep(clock: clockid_t, flags: c_int, time: *const timespec, left: *mut timespec)
        -> c_int = SYS_clock_nanosleep, c_long::abs;
    fn epoll_ctl(epoll: c_int, operation: c_int, fd: c_int, event: *mut epoll_event)
        -> c_int = SYS_epoll_ctl, with_errno;
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = find_originals;

#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(to: *mut c_void, len: usize, flags: c_uint) -> isize {
    // SAFETY: the caller lends `len` bytes at `to`.
    unsafe { fill(to.cast(), len).unwrap_or_else(|| original::getrandom(to, len, flags)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, to: *mut timespec) -> c_int {
    let reading = is_calendar(clock).and_then(|which| if_simulated(|it| it.read_clock(which)));
    // SAFETY: the caller lends a `timespec` at `to`.
    unsafe {
        let Some(reading) = reading else { return original::clock_gettime(clock, to) };
        to.write(to_timespec(reading));
    }
    0
}

/// A sleep takes real time, since it may be for a real thread. The virtual clock moves as far.
#[unsafe(no_mangle)]
unsafe extern "C" fn nanosleep(time: *const timespec, left: *mut timespec) -> c_int {
    // SAFETY: the arguments are the caller's, and a sleep that succeeded has read `time`.
    unsafe {
        let result = original::nanosleep(time, left);
        if result == 0 {
            if_simulated(|answers| answers.spend(to_duration(*time)));
        }
        result
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_nanosleep(
    clock: clockid_t,
    flags: c_int,
    time: *const timespec,
    left: *mut timespec,
) -> c_int {
    // SAFETY: the arguments are the caller's, who lends a `timespec` at `time`.
    unsafe {
        let Some(wait) = virtual_wait(clock, flags & libc::TIMER_ABSTIME != 0, time) else {
            return original::clock_nanosleep(clock, flags, time, left);
        };
        let result = original::clock_nanosleep(clock, 0, &to_timespec(wait), left);
        if result == 0 {
            if_simulated(|answers| answers.spend(wait));
        }
        result
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn epoll_wait(epoll: c_int, to: *mut epoll_event, room: c_int, millis: c_int) -> c_int {
    if probe::note_wait(millis.try_into().ok().map(Duration::from_millis)) {
        return 0;
    }
    // SAFETY: the arguments are the caller's. With no signal mask, this is the same call.
    unsafe { libc::epoll_pwait(epoll, to, room, millis, ptr::null()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn epoll_ctl(epoll: c_int, operation: c_int, fd: c_int, event: *mut epoll_event) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe {
        if operation == libc::EPOLL_CTL_ADD && probe::note_socket() {
            return with_errno((-libc::EOPNOTSUPP).into()) as c_int;
        }
        original::epoll_ctl(epoll, operation, fd, event)
    }
}

/// `getrandom` 0.2, under `rand` 0.8 and `ring`, makes its system call by number. So do the timed
/// waits of `std`, whose deadlines are virtual and must be made real for the kernel.
///
/// The original is variadic, and Rust cannot define such a function. So this stub does what the
/// original's does: it takes six integers from where they would be, passed or not. It hands them on
/// as copies, since the stack slot of one that was not passed is the caller's own.
#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn syscall() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        "push qword ptr [rsp + 8]",
        ".cfi_adjust_cfa_offset 8",
        "call {fixed}",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
        fixed = sym fixed_syscall,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!("b {fixed}", fixed = sym fixed_syscall);
}

/// # Safety
///
/// The arguments that the system call takes are valid for it.
unsafe extern "C" fn fixed_syscall(
    number: c_long,
    a: c_long,
    b: c_long,
    c: c_long,
    d: c_long,
    e: c_long,
    f: c_long,
) -> c_long {
    let arguments = [a, b, c, d, e, f];
    // SAFETY: the caller keeps the contract of the system call that it names.
    unsafe {
        let answer = match number {
            libc::SYS_getrandom => fill(a as *mut u8, b as usize).map(|len| len as c_long),
            libc::SYS_futex => timed_wait(arguments),
            _ => None,
        };
        with_errno(answer.unwrap_or_else(|| enter_kernel(number, &arguments)))
    }
}

/// # Safety
///
/// `len` bytes at `to` may be written.
unsafe fn fill(to: *mut u8, len: usize) -> Option<isize> {
    if_simulated(|answers| {
        for at in (0..len).step_by(8) {
            let bytes = answers.entropy.next().to_le_bytes();
            // SAFETY: it ends within `len`.
            unsafe { to.add(at).copy_from_nonoverlapping(bytes.as_ptr(), (len - at).min(8)) };
        }
        len as isize
    })
}

/// Waits as long in real time as the caller meant to in virtual time. If nothing wakes it, that time
/// has passed for it, or it would look at the clock and wait again for ever.
///
/// # Safety
///
/// The arguments are valid for `futex`.
unsafe fn timed_wait(mut arguments: [c_long; 6]) -> Option<c_long> {
    let operation = arguments[1] as c_int;
    let is_deadline = match operation & libc::FUTEX_CMD_MASK {
        libc::FUTEX_WAIT => false,
        libc::FUTEX_WAIT_BITSET => true,
        _ => return None,
    };
    let clock = match operation & libc::FUTEX_CLOCK_REALTIME {
        0 => libc::CLOCK_MONOTONIC,
        _ => libc::CLOCK_REALTIME,
    };
    // SAFETY: both operations take a `timespec` or null there, and `limit` outlives the call. The
    // kernel has both clocks, so `now` is written.
    let (wait, result) = unsafe {
        let wait = virtual_wait(clock, is_deadline, arguments[3] as *const timespec)?;
        let mut now = MaybeUninit::zeroed();
        if is_deadline {
            original::clock_gettime(clock, now.as_mut_ptr());
        }
        let limit = to_timespec(to_duration(now.assume_init()).saturating_add(wait));
        arguments[3] = &raw const limit as c_long;
        (wait, enter_kernel(libc::SYS_futex, &arguments))
    };
    if result == -c_long::from(libc::ETIMEDOUT) {
        if_simulated(|answers| answers.spend(wait));
    }
    Some(result)
}

/// How long a simulated thread means to wait. `None` on other threads, and for no limit.
///
/// # Safety
///
/// `time` is null or may be read.
unsafe fn virtual_wait(
    clock: clockid_t,
    is_deadline: bool,
    time: *const timespec,
) -> Option<Duration> {
    let which = is_calendar(clock)?;
    let now = if_simulated(|answers| answers.clock(which))?;
    // SAFETY: the caller says so.
    let time = to_duration(*unsafe { time.as_ref() }?);
    Some(if is_deadline { time.saturating_sub(now) } else { time })
}

/// `None` for a clock that stays real, such as one of CPU time.
fn is_calendar(clock: clockid_t) -> Option<bool> {
    match clock {
        libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE => Some(true),
        libc::CLOCK_MONOTONIC
        | libc::CLOCK_MONOTONIC_COARSE
        | libc::CLOCK_MONOTONIC_RAW
        | libc::CLOCK_BOOTTIME => Some(false),
        _ => None,
    }
}

fn to_timespec(time: Duration) -> timespec {
    let tv_sec = time.as_secs().try_into().unwrap_or(i64::MAX);
    timespec { tv_sec, tv_nsec: time.subsec_nanos().into() }
}

fn to_duration(time: timespec) -> Duration {
    Duration::new(time.tv_sec.max(0) as u64, time.tv_nsec as u32)
}

/// Turns the kernel's way to report an error into the C library's.
fn with_errno(result: c_long) -> c_long {
    if !(-4095..0).contains(&result) {
        return result;
    }
    // SAFETY: it is the calling thread's own `errno`.
    unsafe { *libc::__errno_location() = -result as c_int };
    -1
}

/// # Safety
///
/// The arguments are valid for that system call.
unsafe fn enter_kernel(number: c_long, arguments: &[c_long]) -> c_long {
    let [a, b, c, d, e, f] = std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    let result;
    // SAFETY: these are the registers of syscall(2), with those that the kernel overwrites.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") a => result,
            in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f,
            options(nostack),
        );
    }
    result
}
