//! Lets a fast upload's packets gather in the kernel, so that one wake-up and one splice move many.

use std::task::Context;
use std::time::Instant;

use futures_util::FutureExt;
use lapio::net::TcpStream;
use lapio::time::{self, Sleep};

use crate::limits::proxy::{LOW_WATER_BYTES, LOW_WATER_GAP, LOW_WATER_WAIT};

#[derive(Default)]
pub struct LowWater {
    /// When the last wait for input began. `None` at first, and after the client has paused.
    last_wait: Option<Instant>,
    raised: Option<Raised>,
}

/// Dropping it lowers the mark, and the kernel then reports what has arrived.
struct Raised {
    stream: TcpStream,
    timer: Sleep,
}

impl LowWater {
    /// A wait for input begins, with `left` bytes of the body to come. The mark is never above that, so the
    /// body's end is not delayed.
    pub fn begin_wait(&mut self, stream: &TcpStream, left: usize) {
        if self.last_wait.is_none() && left < LOW_WATER_BYTES {
            // The timer would cost a short body more than it saves.
            return;
        }
        let now = time::now();
        let is_fast = self.last_wait.replace(now).is_some_and(|last| now < last + LOW_WATER_GAP);
        self.raised = None;
        if is_fast && stream.set_low_water(left.min(LOW_WATER_BYTES)).is_ok() {
            let timer = time::sleep(LOW_WATER_WAIT);
            self.raised = Some(Raised { stream: stream.clone(), timer });
        }
    }

    /// Lowers the mark if the client has paused.
    pub fn watch(&mut self, cx: &mut Context) {
        if self.raised.take_if(|raised| raised.timer.poll_unpin(cx).is_ready()).is_some() {
            self.last_wait = None;
        }
    }

    pub fn end_wait(&mut self) {
        self.raised = None;
    }
}

impl Drop for Raised {
    fn drop(&mut self) {
        // If the socket is broken, the wait has ended anyway.
        let _ = self.stream.set_low_water(1);
    }
}
