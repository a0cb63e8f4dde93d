//! Advisory locks on whole files.

use super::File;
use crate::op::{Op, outcome};
use lapio_driver::proactor::{Lock, Outcome, Request};
use std::io;
use std::time::Duration;

/// The shortest and the longest pause between tries. A thread that waited in the kernel instead
/// could not be called off, and would take the lock after its caller had given up.
const PAUSES: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(50));

impl File {
    /// Takes the exclusive lock unless another open of the file, in any process, holds either kind.
    /// It says whether it did.
    ///
    /// Locks are advisory: they stop other locks, `std`'s among them, and no read or write. Clones
    /// share the lock, which lasts until [`unlock`](Self::unlock) or the close. Asking for the other
    /// kind first gives up the one that is held.
    ///
    /// Like a sync, each call on the lock waits for the writes called before it, fails if one of
    /// them did, and is not stopped by being dropped.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("lock");
    /// let [first, second] = [(); 2].map(|()| lapio::fs::File::create(&path));
    /// let (first, second) = (first.wait()?, second.wait()?);
    /// assert!(first.try_lock().wait()?);
    /// assert!(!second.try_lock().wait()?);
    /// # std::io::Result::Ok(())
    /// ```
    pub fn try_lock(&self) -> Op<bool> {
        self.ask_for(Lock::Exclusive, outcome!(Outcome::Known(Some(granted)) => granted))
    }

    /// As [`try_lock`](Self::try_lock), for a lock that others may share.
    pub fn try_lock_shared(&self) -> Op<bool> {
        self.ask_for(Lock::Shared, outcome!(Outcome::Known(Some(granted)) => granted))
    }

    /// Calls [`try_lock`](Self::try_lock) until it succeeds, at most 50 ms apart. It holds no thread
    /// meanwhile, and waiters are served in no order.
    ///
    /// Dropping the future ends the wait. If a try was under way, it gives that lock up again.
    pub async fn lock(&self) -> io::Result<()> {
        self.keep_trying(File::try_lock).await
    }

    /// As [`lock`](Self::lock), for a lock that others may share.
    pub async fn lock_shared(&self) -> io::Result<()> {
        self.keep_trying(File::try_lock_shared).await
    }

    /// Gives up the lock, if there is one, so that the next holder sees the writes called before.
    pub fn unlock(&self) -> Op<()> {
        self.ask_for(Lock::None, drop)
    }

    fn ask_for<T>(&self, lock: Lock, convert: fn(Outcome) -> T) -> Op<T> {
        let request = |file| Request::TryLock { file, lock };
        Op::start(|engine| Ok(engine.after_changes(self.key, request)), convert)
    }

    async fn keep_trying(&self, try_lock: fn(&File) -> Op<bool>) -> io::Result<()> {
        let mut pause = PAUSES.0;
        loop {
            let unless_answered = UnlockOnDrop(self);
            let granted = try_lock(self).await?;
            std::mem::forget(unless_answered);
            if granted {
                return Ok(());
            }
            crate::time::sleep(pause).await;
            pause = PAUSES.1.min(pause * 2);
        }
    }
}

struct UnlockOnDrop<'a>(&'a File);

impl Drop for UnlockOnDrop<'_> {
    fn drop(&mut self) {
        drop(self.0.unlock());
    }
}
