//! Counting a server's connections for as long as they hold a descriptor, which is longer than
//! their tasks last.

use super::Engine;
use super::endpoint::Phase;
use lapio_driver::slots::Key;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A count of connections, which other loops may read.
#[derive(Clone, Default)]
pub(crate) struct Load(Arc<AtomicUsize>);

/// One connection's share of a [`Load`], given back on drop.
pub(crate) struct Place(Arc<AtomicUsize>);

impl Load {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub fn take_place(&self) -> Place {
        self.0.fetch_add(1, Ordering::Relaxed);
        Place(self.0.clone())
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// What was found of a stream that was closing.
#[derive(PartialEq, Eq)]
pub(crate) enum Closing {
    StillWaiting,
    ClosedNow,
    ClosedEarlier,
}

impl Engine {
    /// Whether the stream has been closed, and still has its socket.
    pub fn is_closing(&self, key: Key) -> bool {
        let phase = self.endpoints.get(key).map(|stream| &stream.phase);
        matches!(phase, Some(Phase::Flushing | Phase::Lingering(_)))
    }

    /// Has a stream that is closing keep `place` until it is done.
    pub fn keep_place(&mut self, key: Key, place: Place) {
        self.endpoints[key].place = Some(place);
    }

    /// Ends a stream's linger if the peer has all its bytes. Linux counts the FIN as one, and delays
    /// its acknowledgement, which is not worth waiting for when the socket's place is wanted.
    pub fn close_if_delivered(&mut self, key: Key) -> Closing {
        if !self.is_closing(key) {
            return Closing::ClosedEarlier;
        }
        let lingers = matches!(self.endpoints[key].phase, Phase::Lingering(_));
        let fin = usize::from(cfg!(target_os = "linux"));
        if !lingers || self.unacknowledged(key).is_none_or(|bytes| bytes > fin) {
            return Closing::StillWaiting;
        }
        self.release(key);
        Closing::ClosedNow
    }
}
