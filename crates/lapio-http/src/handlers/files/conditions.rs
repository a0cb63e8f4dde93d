//! Conditional requests (RFC 9110, section 13).

use std::borrow::Cow;
use std::io::Write;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::message::Request;
use crate::message::syntax::items;

/// What identifies one state of a file.
#[derive(Debug, PartialEq)]
pub struct Validators {
    /// The tag in its weak form. Without the `W/` it is the strong one.
    weak_tag: [u8; 20],
    /// What the tag says, if other bytes are sure to have another.
    pub exact_version: Option<u64>,
    /// In whole seconds, as `Last-Modified` gives it.
    pub modified: SystemTime,
    /// Whether the date is old enough to show that the file was not written twice in that second.
    date_is_strong: bool,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Send,
    NotModified,
    PreconditionFailed,
}

impl Validators {
    pub fn new(hash: u64, strong: bool, modified: SystemTime, now: SystemTime) -> Self {
        let seconds = modified.min(now).duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let modified = UNIX_EPOCH + Duration::from_secs(seconds);
        let mut weak_tag = [0; 20];
        write!(&mut weak_tag[..], "W/\"{hash:016x}\"").expect("it has room");
        Validators {
            weak_tag,
            exact_version: strong.then_some(hash),
            modified,
            date_is_strong: strong && modified + Duration::from_secs(1) <= now,
        }
    }

    pub fn etag(&self) -> &[u8] {
        &self.weak_tag[if self.exact_version.is_some() { 2 } else { 0 }..]
    }

    pub fn evaluate(&self, request: &Request) -> Verdict {
        let headers = &request.headers;
        let date = |value: Option<Cow<[u8]>>| parse_date(&value?);
        let as_expected = match headers.joined("if-match") {
            Some(tags) => items(&tags).any(|tag| tag == b"*" || self.matches_strongly(tag)),
            None => {
                date(headers.joined("if-unmodified-since")).is_none_or(|date| self.modified <= date)
            }
        };
        let already_held = match headers.joined("if-none-match") {
            Some(tags) => {
                items(&tags).any(|tag| tag == b"*" || opaque(tag) == opaque(&self.weak_tag))
            }
            // A later date may be that of a newer file, which has been rolled back.
            None => date(headers.joined("if-modified-since")) == Some(self.modified),
        };
        match (as_expected, already_held) {
            (false, _) => Verdict::PreconditionFailed,
            (true, true) => Verdict::NotModified,
            (true, false) => Verdict::Send,
        }
    }

    /// The request's `Range` header, if it applies to this state of the file.
    pub fn range<'a>(&self, request: &'a Request) -> Option<Cow<'a, [u8]>> {
        let range = request.headers.joined("range").filter(|_| !request.is_head())?;
        let same_state = request.headers.joined("if-range").is_none_or(|validator| {
            self.matches_strongly(&validator)
                || (self.date_is_strong && parse_date(&validator) == Some(self.modified))
        });
        same_state.then_some(range)
    }

    fn matches_strongly(&self, tag: &[u8]) -> bool {
        self.exact_version.is_some() && tag == self.etag()
    }
}

fn opaque(tag: &[u8]) -> &[u8] {
    tag.strip_prefix(b"W/").unwrap_or(tag)
}

fn parse_date(value: &[u8]) -> Option<SystemTime> {
    httpdate::parse_http_date(str::from_utf8(value).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    const TAG: &str = "\"00000000000000ab\"";
    const WEAK: &str = "W/\"00000000000000ab\"";
    const BEFORE: &str = "Thu, 01 Jan 1970 00:00:09 GMT";
    const THEN: &str = "Thu, 01 Jan 1970 00:00:10 GMT";

    fn at(millis: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(millis)
    }

    fn request(headers: &[(&str, &str)]) -> Request {
        let mut request = Request::default();
        headers.iter().for_each(|(name, value)| request.headers.append(name, value));
        request
    }

    #[test]
    fn conditions_are_evaluated_in_the_order_of_the_rfc() {
        let file = Validators::new(0xab, true, at(10_500), at(99_000));
        for (headers, expected) in [
            (&[][..], Send),
            (&[("If-None-Match", TAG)], NotModified),
            (&[("If-None-Match", WEAK)], NotModified),
            (&[("If-None-Match", "*")], NotModified),
            (&[("If-None-Match", "\"x\""), ("If-None-Match", TAG)], NotModified),
            (&[("If-None-Match", "\"x\""), ("If-Modified-Since", THEN)], Send),
            (&[("If-Modified-Since", THEN)], NotModified),
            (&[("If-Modified-Since", "Thu Jan  1 00:00:10 1970")], NotModified),
            (&[("If-Modified-Since", "Thu Jan  1 00:00:11 1970")], Send),
            (&[("If-Modified-Since", BEFORE)], Send),
            (&[("If-Modified-Since", "yesterday")], Send),
            (&[("If-Match", WEAK)], PreconditionFailed),
            (&[("If-Match", "\"x\""), ("If-None-Match", TAG)], PreconditionFailed),
            (&[("If-Match", TAG), ("If-Unmodified-Since", BEFORE)], Send),
            (&[("If-Unmodified-Since", BEFORE)], PreconditionFailed),
            (&[("If-Unmodified-Since", THEN)], Send),
        ] {
            assert_eq!(file.evaluate(&request(headers)), expected, "{headers:?}");
        }
    }

    #[test]
    fn if_range_needs_a_strong_validator() {
        for (strong, now, validator, applies) in [
            (true, 99_000, TAG, true),
            (true, 99_000, THEN, true),
            (true, 99_000, WEAK, false),
            (true, 99_000, BEFORE, false),
            (true, 10_900, THEN, false),
            (false, 99_000, WEAK, false),
        ] {
            let file = Validators::new(0xab, strong, at(10_500), at(now));
            let request = request(&[("Range", "bytes=0-1"), ("If-Range", validator)]);
            assert_eq!(file.range(&request).is_some(), applies, "{validator} at {now}");
        }
    }

    #[test]
    fn dates_are_kept_between_1970_and_now() {
        let modified = |time| Validators::new(0, true, time, at(5000)).modified;
        assert_eq!(modified(UNIX_EPOCH - Duration::from_secs(9)), UNIX_EPOCH);
        assert_eq!(modified(at(900_000)), at(5000));
    }
}
