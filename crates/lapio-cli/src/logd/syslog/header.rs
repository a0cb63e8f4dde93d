//! The loose headers that RFC 3164 describes, as the parts that one may have:
//!
//! ```text
//! header = *2counter [origin] [mark] time [host] [level] [tag]
//!        | *2counter [uptime] [host] sure-tag
//! time   = date time-of-day [AM | PM] [zone] [year] [zone] [":"]
//! ```
//!
//! Each part is optional, so a word is taken for one only when its shape or what follows it makes
//! that sure. `words` knows the shapes.

use super::clock::{Clock, Stamp};
use super::time::{self, Written, Zone};
use super::words::{self, Host, Tag};
use super::{Message, digits, split_while, word};

/// The years that a lone number after a time may be.
const YEARS: std::ops::Range<i16> = 1970..2100;

/// Reads a header with a time in it.
pub fn timed<'a>(input: &'a str, clock: &Clock) -> Option<Message<'a>> {
    let (is_counted, rest) = counters(input);
    let (origin, time) = match Time::read(rest, is_counted, clock) {
        Some(time) => (Origin::default(), time),
        // `backup: Oct 11 22:14:15 started` has no origin: a device ends its time with a colon.
        None => Origin::read(rest).and_then(|(origin, rest)| {
            Some((origin, Time::read(rest, true, clock).filter(|time| time.has_colon)?))
        })?,
    };
    let with_host = if origin.host.is_none() { padded_sender(time.rest) } else { None };
    let mut parts = with_host.unwrap_or_else(|| {
        let tag = words::tag(time.rest);
        Sender { host: origin.host, tag, rest: time.rest, has_level: false }
    });
    // A relay writes this for a host that it does not know.
    parts.host = parts.host.filter(|host| host.name != "-");
    let has_keyless_part =
        is_counted || origin.has_node || time.has_mark || time.stamp.is_none() || parts.has_level;
    Some(Message { timestamp: time.stamp, ..parts.into_message(input, has_keyless_part) })
}

/// Reads a header with no time. With so little to go by, `error: disk full` is only text.
pub fn untimed(input: &str) -> Option<Message<'_>> {
    let (is_counted, counted) = counters(input);
    let rest = words::after_uptime(counted).unwrap_or(counted);
    let parts = sender(rest)
        .filter(|parts| parts.host.is_some_and(|host| host.looks_like_one()))
        .unwrap_or_else(|| Sender { host: None, tag: words::tag(rest), rest, has_level: false });
    let has_keyless_part = is_counted || rest.len() < counted.len() || parts.has_level;
    parts.tag.is_some_and(|tag| tag.is_sure()).then(|| parts.into_message(input, has_keyless_part))
}

/// Skips `413: 000409: `, or the colon that stands for them. Says whether there was a number.
fn counters(input: &str) -> (bool, &str) {
    let start = input.trim_ascii_start();
    let mut rest = start;
    for _ in 0..2 {
        if let (number, after) = digits(rest)
            && !number.is_empty()
        {
            rest = after.strip_prefix(": ").unwrap_or(rest);
        }
    }
    // Not the start of `::1`.
    let bare = rest.strip_prefix(':').filter(|after| !after.starts_with(':'));
    (rest.len() < start.len(), bare.unwrap_or(rest).trim_ascii_start())
}

/// What a router says of itself before the time: `core1: `, or `core1 RP/0/CPU0:` with a card.
#[derive(Default)]
struct Origin<'a> {
    host: Option<Host<'a>>,
    has_node: bool,
}

impl<'a> Origin<'a> {
    fn read(input: &'a str) -> Option<(Origin<'a>, &'a str)> {
        let (first, after_first) = word(input);
        if let Some(host) = first.strip_suffix(':').and_then(Host::new) {
            return Some((Origin { host: Some(host), has_node: false }, after_first));
        }
        let host = Host::new(first);
        let rest = if host.is_some() { after_first } else { input };
        let (node, rest) = split_while(rest, |byte| byte.is_ascii_alphanumeric() || byte == b'/');
        let rest = rest.trim_ascii_start().strip_prefix(':')?;
        node.contains('/').then_some((Origin { host, has_node: true }, rest))
    }
}

struct Time<'a> {
    /// `None` if its zone is not known.
    stamp: Option<Stamp<'a>>,
    /// A `*` or a `.` says that the sender's clock is not set, or not in step.
    has_mark: bool,
    has_colon: bool,
    rest: &'a str,
}

impl<'a> Time<'a> {
    /// `is_device` says that what came before was a network device's header.
    fn read(input: &'a str, is_device: bool, clock: &Clock) -> Option<Time<'a>> {
        let unmarked = input.strip_prefix(['*', '.']);
        let is_device = is_device || unmarked.is_some();
        let (mut written, mut rest) = time::read(unmarked.unwrap_or(input))?;
        rest = zone(&mut written, rest, is_device).unwrap_or(rest);
        if let Some(after) = year(&mut written, rest, clock) {
            rest = zone(&mut written, after, is_device).unwrap_or(after);
        }
        let (has_colon, rest) = end_of_time(rest)?;
        let stamp = clock.complete(&written)?;
        Some(Time { stamp, has_mark: unmarked.is_some(), has_colon, rest })
    }
}

/// Reads the space or the colon that must follow a time, and says whether it was a colon.
fn end_of_time(input: &str) -> Option<(bool, &str)> {
    match input.as_bytes() {
        [] => Some((false, input)),
        [b':'] | [b':', b'%', ..] => Some((true, &input[1..])),
        [b':', b' ', ..] => Some((true, &input[2..])),
        [b' ', b':', b' ', ..] => Some((true, &input[3..])),
        [b' ', ..] => Some((false, &input[1..])),
        _ => None,
    }
}

/// Reads a zone that follows a time after a space.
fn zone<'a>(written: &mut Written<'a>, input: &'a str, is_device: bool) -> Option<&'a str> {
    let input = input.strip_prefix(' ').filter(|_| written.zone == Zone::Unsaid)?;
    let (zone, rest) = time::zone(input).or_else(|| {
        // Any other name is known by its place. A device's is whatever its operator chose.
        let (name, rest) = split_while(input, |byte| byte.is_ascii_uppercase());
        let (has_colon, after) = end_of_time(rest).filter(|_| (3..=5).contains(&name.len()))?;
        let is_zone = if has_colon {
            words::tag(after).is_some_and(|tag| {
                is_device && tag.is_sure() || name.ends_with('T') && tag.is_mnemonic()
            })
        } else {
            let (host, after_host) = word(after);
            Host::new(name).is_some()
                && Host::new(host).is_some_and(|host| host.looks_like_one())
                && words::after_level(after).is_none()
                && words::tag(after_host).is_some_and(|tag| tag.is_sure())
        };
        is_zone.then_some((Zone::Named(name, None), rest))
    })?;
    end_of_time(rest)?;
    written.zone = zone;
    Some(rest)
}

/// Reads a year that follows a time, unless it may start the text, as in `2048 blocks moved: ok`.
fn year<'a>(written: &mut Written<'a>, input: &'a str, clock: &Clock) -> Option<&'a str> {
    let input = input.strip_prefix(' ').filter(|_| written.year.is_none())?;
    let (year, rest) = time::year(input).filter(|(year, _)| YEARS.contains(year))?;
    let (has_colon, after) = end_of_time(rest)?;
    let parts = sender(after);
    let tag = parts.map_or_else(|| words::tag(after), |parts| parts.tag);
    let is_expected = written.zone != Zone::Unsaid || year == clock.today().year();
    let is_year = has_colon
        || time::zone(after).is_some_and(|(_, rest)| end_of_time(rest).is_some())
        || parts.and_then(|parts| parts.host).is_some_and(|host| host.looks_like_one())
        || tag.is_some_and(|tag| tag.is_sure() || is_expected);
    written.year = is_year.then_some(year);
    is_year.then_some(rest)
}

/// The parts after the time.
#[derive(Clone, Copy)]
struct Sender<'a> {
    host: Option<Host<'a>>,
    has_level: bool,
    tag: Option<Tag<'a>>,
    /// The text, if there is no tag.
    rest: &'a str,
}

impl<'a> Sender<'a> {
    /// A header that has a part for which a record has no key is kept whole, so nothing is lost.
    fn into_message(self, input: &'a str, has_keyless_part: bool) -> Message<'a> {
        let text = self.tag.map_or(self.rest, |tag| tag.text);
        Message {
            host: self.host.map(|host| host.name),
            app: self.tag.map(|tag| tag.app),
            pid: self.tag.and_then(|tag| tag.pid),
            header: has_keyless_part.then(|| input[..input.len() - text.len()].trim_ascii()),
            text: Some(text),
            ..Message::default()
        }
    }
}

/// As [`sender`], after any spaces. They may instead stand for an empty host, so it takes more to be sure.
fn padded_sender(input: &str) -> Option<Sender<'_>> {
    let Some(padded) = input.strip_prefix(' ') else { return sender(input) };
    sender(padded.trim_start_matches(' ')).filter(|parts| {
        parts.host.is_some_and(|host| host.looks_like_one())
            || parts.tag.is_some_and(|tag| tag.is_sure())
    })
}

/// Reads a host and what follows it. `None` if the first word is not surely a host.
fn sender(input: &str) -> Option<Sender<'_>> {
    let (first, rest) = word(input);
    let Some(host) = Host::new(first) else {
        // `name:` is a tag, unless the real one follows.
        let host = first.strip_suffix(':').and_then(Host::new).filter(Host::looks_like_one)?;
        let tag = words::tag(rest).filter(Tag::is_mnemonic)?;
        return Some(Sender { host: Some(host), has_level: false, tag: Some(tag), rest });
    };
    let parts = |tag, rest| Sender { host: Some(host), has_level: false, tag, rest };
    let after_colon = rest.strip_prefix(": ");
    if let Some(tag) = words::tag(after_colon.unwrap_or(rest)) {
        return Some(parts(Some(tag), rest));
    }
    if let Some(rest) = after_colon {
        return host.is_sure().then(|| parts(None, rest));
    }
    if let Some(tag) = words::after_level(rest).and_then(words::tag)
        && (tag.is_sure() || host.looks_like_one())
    {
        return Some(Sender { has_level: true, ..parts(Some(tag), rest) });
    }
    // In lower case a level is also a word of the language, as in `error reading: no such file`.
    if let Some(tag) = words::after_severity(rest).and_then(words::tag).filter(Tag::is_sure) {
        return Some(Sender { has_level: true, ..parts(Some(tag), rest) });
    }
    if let Some(tag) = words::spaced_tag(rest)
        && (host.looks_like_one() || tag.app.starts_with(char::is_uppercase))
    {
        return Some(parts(Some(tag), rest));
    }
    let is_host = host.is_sure()
        || words::is_cut_tag(word(rest).0)
        || words::is_event(rest)
        || host.looks_like_one() && words::is_structured(rest);
    is_host.then(|| parts(None, rest))
}
