//! `tokio::fs`, with its names, signatures and behaviour, but without a trip to a thread for what is
//! in memory. Change `use tokio::fs` to `use lapio::compat::fs`.
//!
//! ```
//! use lapio::compat::fs;
//! use tokio::io::AsyncReadExt;
//!
//! async fn magic_number(path: &str) -> std::io::Result<u32> {
//!     fs::File::open(path).await?.read_u32().await
//! }
//! # let magic = futures_lite::future::block_on(magic_number("Cargo.toml"))?;
//! # assert_eq!(magic.to_be_bytes(), *b"[pac");
//! # std::io::Result::Ok(())
//! ```
//!
//! Everything is `Send`, any executor can poll it, and there is nothing to set up. It uses no loop
//! and no io_uring. In a simulation it uses the host's disk, and what needs a descriptor panics.
//!
//! - On Linux, a read, a seek, an open for reading or a look at metadata is done on the calling
//!   thread if the kernel has the answer in memory. A task that is answered so is made to yield often.
//! - The rest goes to lapio's thread pool, which has a few threads for each device.
//! - A file that is read in order is fetched ahead into the page cache. No copy is kept here, so
//!   each read sees what was written before it, by anyone.
//! - Writes that come while an earlier one is under way are joined into one.
//!
//! As in tokio, a call that changes something still does so if its future is dropped, a dropped
//! read leaves its bytes for the next, and a write's error shows at a later write or at the flush.
//! A paused clock stands still for a call.
//!
//! # Where it differs
//!
//! - A sync fails if a write has failed and that has not been reported. tokio's succeeds.
//! - A call waits for the unflushed writes that any [`File`] has for the same file, under whatever
//!   name. tokio's races with them.
//! - Changes are waited for when the process exits, and not only when their runtime is dropped.
//!   On Windows, `process::exit` does not wait.
//! - `into_std` and `try_clone` go back to the bytes that a dropped read fetched. tokio's skip them.
//! - At most 64 calls wait on pipes and terminals at once, against 512. Later ones queue.
//! - [`File::read_at`], [`File::write_at`] and `FileBody` are additions.
//!
//! # Limits
//!
//! - An answer on the calling thread needs a local file system, and a path with no symbolic link
//!   and no `..`. A read also needs `RWF_NOWAIT`, or tmpfs. The task yields after 128 such calls or
//!   1 MiB.
//! - Writes are joined up to 256 KiB, and then the writer waits.
//! - A device has at most 32 threads for its data and 16 for its names. A call that waits for one
//!   holds no descriptor.
//!
//! Trying a read starts the disk on what is missing, which can wait if the device's queue is full.
//! So reads are tried only on pages that `cachestat` reports while lapio is itself reading ahead,
//! and after a try that took over 1 ms, for 100 times as long as it took.

/// In a simulation, returns this from the function.
macro_rules! if_simulated {
    ($answer:expr) => {
        #[cfg(feature = "sim")]
        if $crate::compat::fs::simulated::is_on() {
            return $answer;
        }
    };
    ($file:ident = $place:expr => $answer:expr) => {
        #[cfg(feature = "sim")]
        if let Some($file) = $place {
            return $answer;
        }
    };
}

#[cfg(feature = "hyper")]
mod body;
mod budget;
mod cursor;
mod dir;
mod exit;
mod file;
mod open_options;
mod os;
mod paths;
mod pool;
mod prefetch;
#[cfg(feature = "sim")]
mod simulated;
mod tether;
mod times;
mod unflushed;
mod writes;

#[cfg(feature = "hyper")]
pub use body::FileBody;
pub use dir::{DirBuilder, DirEntry, ReadDir, read_dir};
pub use file::File;
pub use open_options::OpenOptions;
pub use os::*;
pub use paths::*;
pub use times::FileTimes;

/// The most that a read of a whole file, or one at an offset, copies on the calling thread.
const INLINE_COPY: usize = 256 << 10;
