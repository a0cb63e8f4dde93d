//! Seeding the generators that libraries keep for each thread, and do not seed from the system.
//!
//! `tokio::select!`, `tokio::sync::watch` and `futures::select!` choose by generators that start
//! from a count of the threads that came before. Other tests add to that count, and nothing public
//! sets the count or the generator. Drawing from one is public, though, and in time takes it through
//! every state but zero. Setting its state is only a short cut for that many draws, so its library
//! can come to no harm. The same goes for `std`'s key for hash maps, which counts up.
//!
//! A generator's state is the one thread-local word that follows its exact rule through a series of
//! draws. If a library changes its rule, no word does, and nothing is written.

use crate::proactor::sim::Random;
use crate::proactor::sim::process::for_real;
use std::arch::asm;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::future::ready;
use std::hash::RandomState;
use std::hint::black_box;
use std::ops::Range;
use std::pin::pin;
use std::sync::LazyLock;
use std::task::{Context, Waker};
use std::{ptr, thread};

/// Draws in a row that a word must follow.
const DRAWS: usize = 16;

/// Where a state is, as a distance from `landmark`. It is the same on all threads.
type Place = Option<isize>;

#[derive(Clone, Copy, Default)]
struct Places {
    tokio: Place,
    futures: Place,
    hash_key: Place,
}

/// The search has a thread of its own, so that the first run is like any other.
static PLACES: LazyLock<Places> = LazyLock::new(|| {
    let search = || Places {
        // Its two halves may lie in either order.
        tokio: find(draw_from_tokio, tokio_step)
            .or_else(|| find(draw_from_tokio, |state| tokio_step(state.rotate_left(32)).rotate_left(32))),
        futures: find(draw_from_futures, futures_step),
        hash_key: find(draw_hash_key, |key| key.wrapping_add(1)),
    };
    for_real(|| thread::spawn(search).join().unwrap_or_default())
});

/// Marsaglia's xorshift on two 32-bit words, with the shifts 17, 7 and 16.
fn tokio_step(state: u64) -> u64 {
    let (older, newer) = (state as u32, (state >> 32) as u32);
    let mixed = older ^ (older << 17);
    u64::from(mixed ^ (mixed >> 7) ^ newer ^ (newer >> 16)) << 32 | u64::from(newer)
}

/// The state of xorshift64*.
fn futures_step(mut state: u64) -> u64 {
    state ^= state >> 12;
    state ^= state << 25;
    state ^ (state >> 27)
}

/// Seeds the calling thread's generators.
pub fn seed_generators(mut seeds: Random) {
    fastrand::seed(seeds.next());
    // Each starts itself at its first draw, which must not come later.
    draw_hash_key();
    black_box(draw_from_futures as fn())();
    seed_tokio(seeds.next());
    wind_on(PLACES.futures, seeds.next().max(1));
}

pub fn seed_tokio(seed: u64) {
    black_box(draw_from_tokio as fn())();
    wind_on(PLACES.tokio, seed.max(1));
}

/// Sets the key of the next `HashMap`. `std` adds one to it for each map that the thread makes.
pub fn set_hash_key(key: u64) {
    wind_on(PLACES.hash_key, key);
}

fn wind_on(place: Place, state: u64) {
    let Some(distance) = place else { return };
    let to = ptr::with_exposed_provenance_mut::<[u8; 8]>(landmark().wrapping_add_signed(distance));
    // SAFETY: `find` has shown that this is a generator's state, among this thread's thread-locals.
    // It is plain integers in a `Cell`, no draw is under way, and draws would reach this value too.
    unsafe { to.write_volatile(state.to_ne_bytes()) };
}

fn draw_hash_key() {
    black_box(RandomState::new());
}

fn draw_from_tokio() {
    poll_once(async { tokio::select! { () = ready(()) => 0, () = ready(()) => 1 } });
}

fn draw_from_futures() {
    use futures_util::future::ready;
    poll_once(async { futures_util::select! { () = ready(()) => 0, () = ready(()) => 1 } });
}

fn poll_once(choice: impl Future<Output = u8>) {
    let _ = black_box(pin!(choice).poll(&mut Context::from_waker(Waker::noop())));
}

/// An address among the calling thread's thread-locals.
fn landmark() -> usize {
    thread_local!(static LANDMARK: Cell<u8> = const { Cell::new(0) });
    LANDMARK.with(|landmark| black_box(landmark.as_ptr()).expose_provenance())
}

/// The one word that is never zero, and that each `draw` changes as `step` does.
fn find(draw: fn(), step: fn(u64) -> u64) -> Place {
    let block = thread_locals()?;
    let starts = (block.start.next_multiple_of(4)..block.end.checked_sub(7)?).step_by(4);
    black_box(draw)();
    // SAFETY: each word lies within the block, which lives as long as this thread.
    let load = |address| unsafe { load(address) };
    let mut words: Vec<_> = starts.map(|address| (address, load(address))).collect();
    for _ in 0..DRAWS {
        black_box(draw)();
        words.retain_mut(|(address, state)| {
            *state = step(*state);
            *state != 0 && *state == load(*address)
        });
    }
    let [(address, _)] = words[..] else { return None };
    Some(address.wrapping_sub(landmark()) as isize)
}

/// Whatever bits are at `address`. A read in Rust would be undefined for padding, and for a value that
/// is not yet made or is borrowed. The processor's own always gives some integer.
///
/// # Safety
///
/// Eight bytes are mapped there.
unsafe fn load(address: usize) -> u64 {
    let word;
    // SAFETY: the caller says that it cannot fault, and it changes nothing.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, [{}]", out(reg) word, in(reg) address, options(nostack, readonly));
        #[cfg(target_arch = "aarch64")]
        asm!("ldr {}, [{}]", out(reg) word, in(reg) address, options(nostack, readonly));
    }
    word
}

/// The calling thread's copy of the thread-locals that were linked together with this code.
fn thread_locals() -> Option<Range<usize>> {
    type Found = Option<Range<usize>>;
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
        // SAFETY: the loader describes one object, with that many headers, and `to` is `found`.
        let (info, headers, found) = unsafe {
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            (&*info, headers, &mut *to.cast::<Found>())
        };
        let start = info.dlpi_tls_data.expose_provenance();
        let header = headers.iter().find(|header| header.p_type == libc::PT_TLS);
        let block = header.map(|header| start..start + header.p_memsz as usize);
        *found = block.filter(|block| block.contains(&landmark()));
        found.is_some().into()
    }
    let mut found: Found = None;
    // SAFETY: `visit` is called only before this returns, while `found` lives.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    found
}
