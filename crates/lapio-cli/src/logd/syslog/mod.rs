//! Parsing a syslog message: RFC 5424, or else the loose customs that RFC 3164 describes.
//!
//! Parsing never fails, and never guesses: what is not surely a header field stays in the text.

mod clock;
mod data;
mod header;
#[cfg(test)]
mod tests;
mod time;
mod words;

pub use clock::Clock;
use clock::Stamp;
pub use data::Data;

const BOM: char = '\u{feff}';
const HIGHEST_PRIORITY: u8 = 191;

/// `user.notice`, which RFC 3164 has a relay give a message that has no priority.
pub const DEFAULT_PRIORITY: u8 = 13;

pub const FACILITIES: [&str; 24] = [
    "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv",
    "ftp", "ntp", "audit", "alert", "clock", "local0", "local1", "local2", "local3", "local4",
    "local5", "local6", "local7",
];
pub const SEVERITIES: [&str; 8] =
    ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];

/// The parts of a message. Those that the sender did not give are `None`.
#[derive(Debug, Default, PartialEq)]
pub struct Message<'a> {
    pub priority: Option<u8>,
    pub timestamp: Option<Stamp<'a>>,
    pub host: Option<&'a str>,
    pub app: Option<&'a str>,
    pub pid: Option<&'a str>,
    pub msgid: Option<&'a str>,
    pub data: Option<Data<'a>>,
    /// The header as it was sent, if it has a part that no other field holds.
    pub header: Option<&'a str>,
    pub text: Option<&'a str>,
    /// Of a message in the form of RFC 5424: all after its msgid, as it was sent.
    pub after_fields: Option<&'a str>,
}

impl Message<'_> {
    pub fn facility(&self) -> Option<&'static str> {
        self.priority.map(|priority| FACILITIES[usize::from(priority / 8)])
    }

    pub fn severity(&self) -> Option<&'static str> {
        self.level().map(|level| SEVERITIES[usize::from(level)])
    }

    /// The severity's code. The gravest is 0.
    pub fn level(&self) -> Option<u8> {
        self.priority.map(|priority| priority % 8)
    }
}

/// Parses one frame. `clock` supplies the year and the zone where the sender gave none.
pub fn parse<'a>(frame: &'a str, clock: &Clock) -> Message<'a> {
    let frame = without_bom(frame);
    let (priority, rest) = priority(frame).map_or((None, frame), |(p, rest)| (Some(p), rest));
    // With no priority, as in a replayed file, only a time shows that there is a header.
    let mut message = rfc5424(rest, clock)
        .filter(|message| priority.is_some() || message.timestamp.is_some())
        .or_else(|| header::timed(rest, clock))
        .or_else(|| priority.and_then(|_| header::untimed(rest)))
        .unwrap_or(Message { text: Some(rest), ..Message::default() });
    message.priority = priority;
    message.text = message.text.map(without_bom);
    message
}

fn priority(frame: &str) -> Option<(u8, &str)> {
    let (digits, rest) = digits(frame.trim_ascii_start().strip_prefix('<')?);
    let priority = digits.parse().ok().filter(|&priority| priority <= HIGHEST_PRIORITY)?;
    Some((priority, rest.strip_prefix('>')?))
}

fn rfc5424<'a>(after_priority: &'a str, clock: &Clock) -> Option<Message<'a>> {
    let mut rest = after_priority.strip_prefix("1 ")?;
    let mut field = || {
        let value;
        (value, rest) = word(rest);
        (!value.is_empty()).then_some((value != "-").then_some(value))
    };
    let timestamp = match field()? {
        Some(text) => clock.complete(&time::read(text).filter(|(_, rest)| rest.is_empty())?.0)?,
        None => None,
    };
    let (host, app, pid, msgid) = (field()?, field()?, field()?, field()?);
    let (data, text) = match data::parse(rest) {
        Some((data, "")) => (data, None),
        Some((data, after)) if after.starts_with(' ') => (data, Some(&after[1..])),
        // Some senders leave the data out, and some get it wrong.
        _ => (None, (!rest.is_empty()).then_some(rest)),
    };
    Some(Message {
        timestamp,
        host,
        app,
        pid,
        msgid,
        data,
        text,
        after_fields: Some(rest),
        ..Message::default()
    })
}

/// What precedes the first space, and what follows it.
fn word(input: &str) -> (&str, &str) {
    let (word, rest) = split_while(input, |byte| byte != b' ');
    (word, rest.get(1..).unwrap_or_default())
}

/// `belongs` must treat all bytes outside ASCII alike, so that no character is split.
fn split_while(input: &str, belongs: impl Fn(u8) -> bool) -> (&str, &str) {
    input.split_at(input.bytes().position(|byte| !belongs(byte)).unwrap_or(input.len()))
}

fn digits(input: &str) -> (&str, &str) {
    split_while(input, |byte| byte.is_ascii_digit())
}

fn without_bom(text: &str) -> &str {
    text.strip_prefix(BOM).unwrap_or(text)
}
