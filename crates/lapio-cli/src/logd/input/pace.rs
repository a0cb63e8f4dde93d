//! Letting TCP messages gather. Waking for a message costs several times as much as recording it,
//! so after a turn that found little, the loop rests for a moment and then finds many.

use crate::logd::limits::{GATHER_DELAY, GATHER_HOLD_OFF, READ_BYTES};
use std::time::{Duration, Instant};

/// What has been read since the last turn.
#[derive(Default)]
pub struct Pace {
    stream_bytes: usize,
    saw_datagram: bool,
    last_datagram: Option<Instant>,
    last_plenty: Option<Instant>,
}

impl Pace {
    pub fn note_stream(&mut self, bytes: usize) {
        self.stream_bytes += bytes;
    }

    pub fn note_datagram(&mut self) {
        self.saw_datagram = true;
    }

    /// How long to rest after the turn that ends `now`.
    pub fn rest(&mut self, now: Instant) -> Option<Duration> {
        if std::mem::take(&mut self.saw_datagram) {
            self.last_datagram = Some(now);
        }
        let bytes = std::mem::take(&mut self.stream_bytes);
        if bytes >= READ_BYTES / 2 {
            self.last_plenty = Some(now);
        }
        // Just after plenty, a little is the tail of a flood, whose sender a rest would hold up.
        let found_little =
            bytes > 0 && self.last_plenty.is_none_or(|last| now - last >= GATHER_DELAY);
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
        pace.note_datagram();
        let later = [start, start + GATHER_HOLD_OFF / 2, start + GATHER_HOLD_OFF];
        assert_eq!(later.map(|now| rests(&mut pace, 100, now)), [false, false, true]);
    }
}
