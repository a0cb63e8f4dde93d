//! When a name's certificate is next ordered, and how the name is to be proved.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use xxhash_rust::xxh3::xxh3_64;

use super::Failure;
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

/// From when a certificate is valid, until it expires.
pub type Life = Range<SystemTime>;

/// When the authority wants a certificate renewed.
pub struct Suggestion {
    pub window: Range<SystemTime>,
    /// The URL of a page that says why.
    pub explanation: Option<String>,
    /// When to ask again, or zero if it does not say.
    pub retry_after: Duration,
}

fn length(span: &Range<SystemTime>) -> Duration {
    span.end.duration_since(span.start).unwrap_or_default()
}

/// With a third of its life left, however long that is.
pub fn renewal_time(life: &Life) -> SystemTime {
    life.end - length(life) / 3
}

impl Suggestion {
    /// A moment in the window, which the serial number picks. So the authority's load is spread,
    /// and asking again does not move it. A tenth of the life is always left for failures.
    pub fn renewal_time(&self, life: &Life, serial_number: &[u8]) -> SystemTime {
        let share = xxh3_64(serial_number) as f64 / u64::MAX as f64;
        let picked = self.window.start + length(&self.window).mul_f64(share);
        picked.min(life.end - length(life) / 10)
    }

    pub fn wait_to_ask_again(&self) -> Duration {
        match self.retry_after {
            Duration::ZERO => limits::RENEWAL_INFO,
            asked => asked.clamp(limits::SHORTEST_RENEWAL_INFO, limits::LONGEST_RETRY_AFTER),
        }
    }
}

impl Attempts {
    /// Gives the wait. `life` is that of the certificate in use, near whose end tries come closer.
    pub fn fail(&mut self, now: SystemTime, failure: &Failure, life: Option<Life>) -> Duration {
        let mut wait = limits::RETRY_WAITS[self.failures.min(limits::RETRY_WAITS.len() - 1)];
        let mut asked = failure.retry_after.min(limits::LONGEST_RETRY_AFTER);
        if let Some(life) = life {
            let shortest =
                (length(&life) / 100).clamp(limits::RETRY_WAITS[0], limits::HURRIED_RETRY);
            let to_or_since_expiry = length(&(now..life.end)).max(length(&(life.end..now)));
            wait = wait.min((to_or_since_expiry / 4).max(shortest));
            if (now..now + asked).contains(&life.end) {
                asked = asked.min((to_or_since_expiry / 2).max(shortest));
            }
        }
        let wait = wait.max(asked);
        (self.failures, self.not_before) = (self.failures + 1, Some(now + wait));
        // Only the authority can tell which port reaches this server, so the challenges take turns.
        if failure.is_unproved {
            self.challenge = match self.challenge {
                Challenge::Http => Challenge::TlsAlpn,
                Challenge::TlsAlpn => Challenge::Http,
            };
        }
        wait
    }

    /// An authority that wanted every certificate renewed at once would otherwise get endless orders.
    pub fn succeed(&mut self, now: SystemTime, life: &Life) {
        let wait = (length(life) / 10).min(limits::BETWEEN_CERTIFICATES);
        (self.failures, self.not_before) = (0, Some(now + wait));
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

    fn day(count: u32) -> SystemTime {
        UNIX_EPOCH + HOUR * 24 * count
    }

    fn asking_for(retry_after: Duration) -> Failure {
        Failure { retry_after, ..Failure::default() }
    }

    /// The times of 500 attempts that fail in this way, from the time of renewal on.
    fn attempts(life: &Life, failure: &Failure) -> Vec<SystemTime> {
        let mut attempts = Attempts::default();
        let next = |&now: &_| Some(now + attempts.fail(now, failure, Some(life.clone())));
        std::iter::successors(Some(renewal_time(life)), next).take(500).collect()
    }

    #[test]
    fn a_certificate_is_renewed_with_a_third_of_its_life_left() {
        assert_eq!(renewal_time(&(day(10)..day(100))), day(70));
        assert_eq!(renewal_time(&(day(10)..day(16))), day(14));
        assert_eq!(renewal_time(&(day(10)..day(9))), day(9));
    }

    #[test]
    fn no_hour_has_more_than_five_attempts_and_both_challenges_get_their_turn() {
        let (mut attempts, mut now, mut made) = (Attempts::default(), UNIX_EPOCH, Vec::new());
        for _ in 0..50 {
            made.push((now, attempts.challenge));
            let wait =
                attempts.fail(now, &Failure { is_unproved: true, ..Failure::default() }, None);
            now += wait;
            assert!(wait <= HOUR * 6 && attempts.not_before == Some(now));
        }
        assert!(made.windows(6).all(|six| six[5].0 > six[0].0 + HOUR));
        assert!(made.windows(2).all(|two| two[0].1 != two[1].1));
        let challenge = attempts.challenge;
        attempts.fail(now, &Failure::default(), None);
        assert_eq!(attempts.challenge, challenge, "an outage is no reason to change it");
    }

    #[test]
    fn a_wait_that_the_authority_asks_for_is_kept_to_within_reason() {
        for life in [None, Some(day(0)..day(90))] {
            let wait = |asked| Attempts::default().fail(day(60), &asking_for(asked), life.clone());
            assert_eq!([wait(HOUR * 7), wait(Duration::MAX)], [HOUR * 7, HOUR * 24]);
        }
    }

    #[test]
    fn the_last_attempt_comes_just_before_the_certificate_expires() {
        for span in [HOUR / 12, HOUR, HOUR * 24, HOUR * 160, HOUR * 24 * 90] {
            let (life, near) = (day(1)..day(1) + span, (span / 100).min(HOUR / 4));
            for failure in [Failure::default(), asking_for(HOUR * 24)] {
                let made = attempts(&life, &failure);
                assert!(
                    made.iter().any(|at| (life.end - near..=life.end).contains(at)),
                    "{span:?}"
                );
                assert!(made[499] >= made[498] + HOUR * 6, "they thin out again");
            }
            let made = attempts(&life, &Failure::default());
            assert!(made.iter().any(|at| (life.end..=life.end + near).contains(at)), "{span:?}");
            // A public authority's certificates last for days, and its limit holds.
            assert!(span <= HOUR * 24 || made.windows(6).all(|six| six[5] > six[0] + HOUR));
        }
    }

    #[test]
    fn a_suggested_window_is_kept_to_while_it_leaves_time_for_failures() {
        let pick = |window: Range<SystemTime>, serial: u8| {
            let suggestion = Suggestion { window, explanation: None, retry_after: Duration::ZERO };
            suggestion.renewal_time(&(day(0)..day(90)), &[serial])
        };
        let early = (0..=255).filter(|&serial| pick(day(70)..day(72), serial) < day(71)).count();
        assert!((100..156).contains(&early), "{early}");
        assert!(
            (0..=255).all(|serial| (day(70)..=day(72)).contains(&pick(day(70)..day(72), serial)))
        );
        assert_eq!(pick(day(89)..day(99), 0), day(81));
    }
}
