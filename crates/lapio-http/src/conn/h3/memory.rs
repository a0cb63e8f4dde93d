//! The memory that QUIC takes, and that TCP leaves to the kernel: what has been sent and not yet
//! acknowledged, and what clients may send before it is read.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use lapio::Buf;

use super::Quic;
use crate::limits::http3::{
    CONNECTION_WINDOW, LEAST_UNACKNOWLEDGED_BYTES, LOOP_UNACKNOWLEDGED_BYTES, LOOP_WINDOW_BYTES,
    STREAM_WINDOW, UNACKNOWLEDGED_SHARE, USUAL_UPLOADS,
};
use crate::message::{Budget, Lease};

/// One loop's.
pub struct Memory {
    held: Arc<AtomicUsize>,
    /// For each connection's first uploads, and for the rest.
    windows: Rc<[Rc<Budget>; 2]>,
}

/// One connection's.
pub struct Account {
    tally: Arc<Tally>,
    windows: Rc<[Rc<Budget>; 2]>,
    /// A window cannot be taken back, so these last as long as the connection.
    leases: Vec<Lease>,
}

/// `Bytes` wants an owner that any thread may drop, but only the loop's ever does. So the counts
/// need no locked instruction.
struct Tally {
    charged: AtomicUsize,
    released: AtomicUsize,
    held_by_loop: Arc<AtomicUsize>,
}

/// Counts until the last of its bytes is acknowledged, or given up.
struct Charged(Buf, Arc<Tally>);

fn add(count: &AtomicUsize, amount: usize) {
    count.store(count.load(Relaxed).wrapping_add(amount), Relaxed);
}

impl Memory {
    pub fn new() -> Self {
        let windows = [(); 2].map(|()| Budget::new(LOOP_WINDOW_BYTES / 2, Arc::default()));
        Memory { held: Arc::default(), windows: windows.into() }
    }

    pub fn open_account(&self) -> Account {
        let (charged, released) = Default::default();
        let tally = Arc::new(Tally { charged, released, held_by_loop: self.held.clone() });
        Account { tally, windows: self.windows.clone(), leases: Vec::new() }
    }
}

impl Account {
    #[inline]
    pub fn charge(&self, bytes: Buf) -> Bytes {
        add(&self.tally.charged, bytes.len());
        add(&self.tally.held_by_loop, bytes.len());
        Bytes::from_owner(Charged(bytes, self.tally.clone()))
    }

    #[inline]
    pub fn held(&self) -> usize {
        self.tally.charged.load(Relaxed).wrapping_sub(self.released())
    }

    /// It changes whenever the client has acknowledged something.
    #[inline]
    pub fn released(&self) -> usize {
        self.tally.released.load(Relaxed)
    }

    #[inline]
    pub fn is_scarce(&self) -> bool {
        self.share() < LEAST_UNACKNOWLEDGED_BYTES
    }

    /// It shrinks as others take theirs, so that a few cannot take it all.
    #[inline]
    fn share(&self) -> usize {
        LOOP_UNACKNOWLEDGED_BYTES.saturating_sub(self.tally.held_by_loop.load(Relaxed))
            / UNACKNOWLEDGED_SHARE
    }

    /// How much more the connection may take: enough to fill the path, and to fill it again.
    /// `blocked` is what its streams hold that the client's windows keep out, which is not to hold up
    /// the others unless memory is scarce.
    #[inline]
    pub fn room(&self, quic: &Quic, blocked: usize) -> usize {
        let wanted = quic.congestion_state().window().saturating_mul(2);
        let wanted = wanted.min(self.share() as u64) as usize;
        let allowed = match self.is_scarce() {
            true => LEAST_UNACKNOWLEDGED_BYTES,
            false => wanted.max(LEAST_UNACKNOWLEDGED_BYTES) + blocked,
        };
        allowed.saturating_sub(self.held())
    }

    /// Widens the connection's window to hold this many uploads' own, if the loop can afford that.
    /// Then one that is not being read holds up no other stream.
    pub fn make_room_for(&mut self, uploads: usize, quic: &mut Quic) {
        if uploads > self.leases.len() {
            let budget = &self.windows[usize::from(self.leases.len() >= USUAL_UPLOADS)];
            self.leases.extend(budget.lease(STREAM_WINDOW as usize));
            let window = CONNECTION_WINDOW + self.leases.len() as u32 * STREAM_WINDOW;
            quic.set_receive_window(window.into());
        }
    }
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Charged {
    fn drop(&mut self) {
        add(&self.1.released, self.0.len());
        add(&self.1.held_by_loop, self.0.len().wrapping_neg());
    }
}
