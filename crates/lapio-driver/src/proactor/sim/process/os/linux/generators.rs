//! Seeding the generators that libraries keep for each thread, and do not seed from the system.
//!
//! `tokio::select!`, `tokio::sync::watch` and `futures::select!` choose by generators that start
//! from a count of the threads that came before. Other tests add to that count, and nothing public
//! sets the count or the generator. But each generator is eight bytes of thread-local integers, and
//! those are the only thread-local bytes that a draw changes. So they are found by watching some
//! draws, and then overwritten. `std`'s key for hash maps is found in the same way. If a library
//! stops fitting the description, nothing is written.

use crate::proactor::sim::Random;
use crate::proactor::sim::process::for_real;
use std::hash::RandomState;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::future::ready;
use std::hint::black_box;
use std::ops::Range;
use std::pin::pin;
use std::sync::LazyLock;
use std::task::{Context, Waker};
use std::{ptr, thread};

/// Enough that no byte of a generator stays the same by chance.
const DRAWS: usize = 16;
const DRAWERS: [fn(); 2] = [draw_from_tokio, draw_from_futures];

/// Where each byte of some state is, as a distance from `landmark`. It is the same on all threads.
type Place = [isize; 8];

#[derive(Clone, Copy, Default)]
struct Places {
    generators: [Option<Place>; 2],
    hash_key: Option<Place>,
}

/// The search has a thread of its own, so that the first run is like any other.
static PLACES: LazyLock<Places> = LazyLock::new(|| {
    let search = || Places { generators: DRAWERS.map(find_generator), hash_key: find_hash_key() };
    for_real(|| thread::spawn(search).join().unwrap_or_default())
});

/// Seeds the calling thread's generators.
pub fn seed_generators(mut seeds: Random) {
    fastrand::seed(seeds.next());
    // Each starts itself at its first draw, which must not come later.
    draw_hash_key();
    for (draw, place) in DRAWERS.into_iter().zip(PLACES.generators) {
        black_box(draw)();
        // All zeros is the one state that these generators never leave.
        overwrite(place, seeds.next().max(1));
    }
}

/// Sets the key of the next `HashMap`. `std` adds one to it for each map that the thread makes.
pub fn set_hash_key(key: u64) {
    overwrite(PLACES.hash_key, key);
}

fn overwrite(place: Option<Place>, value: u64) {
    let landmark = landmark();
    for (distance, byte) in place.into_iter().flatten().zip(value.to_ne_bytes()) {
        let to = ptr::with_exposed_provenance_mut::<u8>(landmark.wrapping_add_signed(distance));
        // SAFETY: it is in this thread's block of thread-locals, in a `Cell` that nothing is using
        // now. The search saw it change as only an integer does, and any value is a valid integer.
        unsafe { to.write_volatile(byte) };
    }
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

/// Eight bytes change with the draws, each to many values, and no others do.
fn find_generator(draw: fn()) -> Option<Place> {
    let (start, copies) = watch(draw)?;
    let values = |at: usize| BTreeSet::from_iter(copies.iter().map(|copy| copy[at])).len();
    let varies = |&at: &usize| copies.iter().any(|copy| copy[at] != copies[0][at]);
    let changing: [usize; 8] = Vec::from_iter((0..copies[0].len()).filter(varies)).try_into().ok()?;
    changing.iter().all(|&at| values(at) > DRAWS / 4).then(|| changing.map(|at| start + at as isize))
}

/// One aligned word goes up by one with each draw.
fn find_hash_key() -> Option<Place> {
    let (start, copies) = watch(draw_hash_key)?;
    let word = |copy: &[u8], at: usize| copy[at..].first_chunk().copied().map(u64::from_ne_bytes);
    let counts = |&at: &usize| {
        let next = |copy| word(copy, at).map(|word| word.wrapping_add(1));
        copies.windows(2).all(|pair| next(&pair[0]).is_some_and(|n| Some(n) == word(&pair[1], at)))
    };
    let words = (0..copies[0].len()).step_by(8);
    let [at] = Vec::from_iter(words.filter(counts)).try_into().ok()?;
    Some(std::array::from_fn(|byte| start + (at + byte) as isize))
}

/// How far from `landmark` the thread-locals start, and a copy of them after each of some draws.
fn watch(draw: fn()) -> Option<(isize, Vec<Vec<u8>>)> {
    let block = thread_locals()?;
    // An allocator has thread-locals too, so nothing is allocated between the first copy and the last.
    let mut copies = vec![vec![0u8; block.len()]; DRAWS];
    let memcpy = black_box(libc::memcpy as unsafe extern "C" fn(_, _, _) -> _);
    for copy in &mut copies {
        black_box(draw)();
        let (from, to) = (ptr::with_exposed_provenance(block.start), copy.as_mut_ptr().cast());
        // SAFETY: the block is this thread's and lives as long, and `copy` has the same length. The
        // call is hidden from the compiler, so padding is copied as the bytes that it holds.
        unsafe { memcpy(to, from, copy.len()) };
    }
    Some((block.start.wrapping_sub(landmark()) as isize, copies))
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
