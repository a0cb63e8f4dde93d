//! CUBIC, but for a connection's close.
//!
//! `quinn-proto` holds a close back while data waits for the congestion window, and a closed connection
//! reads no acknowledgements that would open it. The client would be left to time out.

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use quinn_proto::RttEstimator;
use quinn_proto::congestion::{Controller, ControllerFactory, Cubic, CubicConfig};

thread_local! {
    /// A connection gives no way to change its controller.
    static IS_LIFTED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `send` with no congestion window and no pacing. It must send only on a closed connection.
pub fn lifted<T>(send: impl FnOnce() -> T) -> T {
    struct Restore;
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_LIFTED.set(false);
        }
    }
    IS_LIFTED.set(true);
    let _restore = Restore;
    send()
}

#[derive(Default)]
pub struct Factory(Arc<CubicConfig>);

#[derive(Clone)]
struct Liftable(Cubic);

impl ControllerFactory for Factory {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        Box::new(Liftable(Cubic::new(self.0.clone(), now, mtu)))
    }
}

impl Controller for Liftable {
    fn window(&self) -> u64 {
        if IS_LIFTED.get() { u64::MAX } else { self.0.window() }
    }

    fn on_sent(&mut self, now: Instant, bytes: u64, last_packet: u64) {
        self.0.on_sent(now, bytes, last_packet);
    }

    fn on_ack(
        &mut self,
        now: Instant,
        sent: Instant,
        bytes: u64,
        app_limited: bool,
        rtt: &RttEstimator,
    ) {
        self.0.on_ack(now, sent, bytes, app_limited, rtt);
    }

    fn on_end_acks(
        &mut self,
        now: Instant,
        in_flight: u64,
        app_limited: bool,
        largest: Option<u64>,
    ) {
        self.0.on_end_acks(now, in_flight, app_limited, largest);
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, is_persistent: bool, lost: u64) {
        self.0.on_congestion_event(now, sent, is_persistent, lost);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.0.on_mtu_update(mtu);
    }

    fn initial_window(&self) -> u64 {
        self.0.initial_window()
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(self.clone())
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
