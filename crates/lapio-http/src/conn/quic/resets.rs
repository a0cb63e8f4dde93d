//! When a packet for an unknown connection is answered with a stateless reset.
//!
//! A client that moves retires its ID, and packets on its old path may arrive after that. A reset for
//! one of them would end the connection in a client that still honours that ID's token, as ngtcp2 does.
//! So only a client that keeps using an unknown ID is reset.

use std::collections::VecDeque;
use std::time::Instant;

use super::ids::{ID_BYTES, short_header_id};
use crate::limits::http3::{RESET_DELAY, UNKNOWN_IDS};

/// Each unknown ID with the time at which it first came, oldest first.
#[derive(Default)]
pub struct Resets(VecDeque<([u8; ID_BYTES], Instant)>);

impl Resets {
    /// Whether the answer that QUIC has made for a datagram of no connection is to be sent.
    pub fn may_answer(&mut self, datagram: &[u8], now: Instant) -> bool {
        let Some(id) = short_header_id(datagram) else { return true };
        if let Some((_, first)) = self.0.iter().find(|(other, _)| other == id) {
            return now >= *first + RESET_DELAY;
        }
        if self.0.len() == UNKNOWN_IDS {
            self.0.pop_front();
        }
        self.0.push_back((*id, now));
        false
    }
}
