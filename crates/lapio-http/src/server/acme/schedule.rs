//! When a name's certificate is next ordered, and how the name is to be proved.

use std::time::{Duration, SystemTime};

use crate::limits::acme as limits;

/// How a server shows that it has a name.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Challenge {
    /// On port 80.
    #[default]
    Http,
    /// In a handshake on port 443 (RFC 8737).
    TlsAlpn,
}

#[derive(Clone, Copy, Default)]
pub struct Attempts {
    pub challenge: Challenge,
    failures: usize,
    pub not_before: Option<SystemTime>,
}

/// With a third of its life left, however long that is.
pub fn renewal_time(valid_from: SystemTime, expires: SystemTime) -> SystemTime {
    expires - expires.duration_since(valid_from).unwrap_or_default() / 3
}

impl Attempts {
    /// Only the authority can tell which port reaches this server, so the challenges take turns.
    /// Gives the wait.
    pub fn fail(&mut self, now: SystemTime, retry_after: Duration) -> Duration {
        let usual = limits::RETRY_WAITS[self.failures.min(limits::RETRY_WAITS.len() - 1)];
        let wait = usual.max(retry_after.min(limits::LONGEST_RETRY_AFTER));
        (self.failures, self.not_before) = (self.failures + 1, Some(now + wait));
        self.challenge = match self.challenge {
            Challenge::Http => Challenge::TlsAlpn,
            Challenge::TlsAlpn => Challenge::Http,
        };
        wait
    }

    /// Keeps the challenge, which may be the one that worked.
    pub fn forget_failures(&mut self) {
        (self.failures, self.not_before) = (0, None);
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_certificate_is_renewed_with_a_third_of_its_life_left() {
        let day = |count: u32| UNIX_EPOCH + HOUR * 24 * count;
        assert_eq!(renewal_time(day(10), day(100)), day(70));
        assert_eq!(renewal_time(day(10), day(16)), day(14));
        assert_eq!(renewal_time(day(10), day(9)), day(9));
    }

    #[test]
    fn no_hour_has_more_than_five_attempts_and_both_challenges_get_their_turn() {
        let (mut attempts, mut now, mut made) = (Attempts::default(), UNIX_EPOCH, Vec::new());
        for _ in 0..50 {
            made.push((now, attempts.challenge));
            let wait = attempts.fail(now, Duration::ZERO);
            now += wait;
            assert!(wait <= HOUR * 6 && attempts.not_before == Some(now));
        }
        assert!(made.windows(6).all(|six| six[5].0 > six[0].0 + HOUR));
        assert!(made.windows(2).all(|two| two[0].1 != two[1].1));
    }

    #[test]
    fn a_wait_that_the_authority_asks_for_is_kept_to_within_reason() {
        assert_eq!(Attempts::default().fail(UNIX_EPOCH, HOUR * 7), HOUR * 7);
        assert_eq!(Attempts::default().fail(UNIX_EPOCH, Duration::MAX), HOUR * 24);
    }
}
