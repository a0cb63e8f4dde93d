//! Letting TCP messages gather. Waking for a message costs several times as much as recording it,
//! so after a turn that found little, the loop rests for a moment and then finds many.

use crate::logd::limits::{GATHER_DELAY, GATHER_HOLD_OFF, READ_BYTES};
use std::time::{Duration, Instant};

const PLENTY: usize = READ_BYTES / 2;

/// What has been read since the last turn.
#[derive(Default)]
pub struct Pace {
    stream_bytes: usize,
    /// One connection had plenty.
    saw_flood: bool,
    saw_datagram: bool,
    last_datagram: Option<Instant>,
    last_flood: Option<Instant>,
}

impl Pace {
    pub fn note_stream(&mut self, bytes: usize) {
        self.stream_bytes += bytes;
        self.saw_flood |= bytes >= PLENTY;
    }

    pub fn note_datagram(&mut self) {
        self.saw_datagram = true;
    }

    /// How long to rest after the turn that ends `now`.
    pub fn rest(&mut self, now: Instant) -> Option<Duration> {
        if std::mem::take(&mut self.saw_datagram) {
            self.last_datagram = Some(now);
        }
        if std::mem::take(&mut self.saw_flood) {
            self.last_flood = Some(now);
        }
        // Just after a flood, a little is its tail, and a rest would hold up its sender.
        let found_little = (1..PLENTY).contains(&std::mem::take(&mut self.stream_bytes))
            && self.last_flood.is_none_or(|last| now - last >= GATHER_DELAY);
        // A datagram socket's queue is short, so one that is in use must not be kept waiting.
        let only_streams = self.last_datagram.is_none_or(|last| now - last >= GATHER_HOLD_OFF);
        (found_little && only_streams).then_some(GATHER_DELAY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rests_only_after_a_trickle_of_tcp_with_no_recent_datagram() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        let rests = |pace: &mut Pace, bytes, now| {
            pace.note_stream(bytes);
            pace.rest(now).is_some()
        };
        let turns = [0, 100, READ_BYTES, 100].map(|bytes| rests(&mut pace, bytes, start));
        assert_eq!(turns, [false, true, false, false]);
        assert!(rests(&mut pace, 100, start + GATHER_DELAY));
        (0..10).for_each(|_| pace.note_stream(PLENTY / 2));
        let after_many = [100, 100].map(|bytes| rests(&mut pace, bytes, start + GATHER_DELAY));
        assert_eq!(after_many, [false, true], "plenty from many senders is no flood");
        pace.note_datagram();
        let later = [start, start + GATHER_HOLD_OFF / 2, start + GATHER_HOLD_OFF];
        assert_eq!(later.map(|now| rests(&mut pace, 100, now)), [false, false, true]);
    }
}
