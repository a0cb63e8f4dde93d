//! The shapes of the words in a loose header: hosts, tags, levels, and the starts of known texts.

use super::{FACILITIES, SEVERITIES, digits, split_while, word};
use std::net::IpAddr;

/// A relay that follows RFC 3164 cuts a tag to this, and so takes away its colon.
const CUT_TAG_LEN: usize = 32;
/// More words than this before `[123]:` are a sentence, not an app's name.
const MOST_APP_WORDS: usize = 4;

/// A word that may be a host.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub name: &'a str,
}

impl<'a> Host<'a> {
    pub fn new(name: &'a str) -> Option<Host<'a>> {
        let (mut colons, mut is_number) = (0, true);
        for byte in name.bytes() {
            match byte {
                b'0'..=b'9' => continue,
                b':' => colons += 1,
                b'[' | b']' | b'<' | b'>' | b'{' | b'}' | b'"' | b'=' | b',' | b'/' | b'|' => {
                    return None;
                }
                _ => {}
            }
            is_number = false;
        }
        // Only an IPv6 or a hardware address has colons, and neither ends with a single one.
        let is_address = || {
            (colons >= 5 || name.contains("::")) && (!name.ends_with(':') || name.ends_with("::"))
        };
        (!is_number && !is_level(name) && (colons == 0 || is_address())).then_some(Host { name })
    }

    /// An address or a full domain name, which is a host whatever follows it.
    pub fn is_sure(&self) -> bool {
        let is_domain = self.name.rsplit_once('.').is_some_and(|(start, top)| {
            let is_top = top.len() >= 2 && top.bytes().all(|byte| byte.is_ascii_lowercase());
            // With one dot it may be `config.yaml`.
            is_top && (start.contains('.') || matches!(top, "local" | "localdomain" | "lan"))
        });
        is_domain && self.looks_like_one() || self.name.parse::<IpAddr>().is_ok()
    }

    /// Not a word of a language: it has a digit, a hyphen or a dot inside it.
    pub fn looks_like_one(&self) -> bool {
        let inside = self.name.trim_end_matches(['-', '.']);
        inside.starts_with(|first: char| first.is_ascii_alphanumeric() || first == ':')
            && inside.bytes().any(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'.' | b'_'))
    }
}

/// An app, and the text after it.
#[derive(Clone, Copy)]
pub struct Tag<'a> {
    pub app: &'a str,
    pub pid: Option<&'a str>,
    pub text: &'a str,
}

impl Tag<'_> {
    /// No sentence starts like this.
    pub fn is_sure(&self) -> bool {
        self.pid.is_some() || self.is_mnemonic()
    }

    pub fn is_mnemonic(&self) -> bool {
        is_mnemonic(self.app)
    }
}

/// A network device's name for an event, with its severity: `%LINK-3-DOWN`, `%%10PORT/4/FLAP(l)`.
fn is_mnemonic(app: &str) -> bool {
    app.starts_with('%')
        && app.as_bytes().windows(3).any(|w| matches!(w, [b'-' | b'/', b'0'..=b'7', b'-' | b'/']))
}

fn is_in_app(byte: u8) -> bool {
    !matches!(byte, b' ' | b':' | b'[' | b'"' | b'{' | b'}' | b'<' | b'>' | b'=' | b'|')
}

/// Reads `app: text`, `app[pid]: text` or `app[123] text`.
pub fn tag(input: &str) -> Option<Tag<'_>> {
    let (app, rest) = split_while(input.trim_ascii_start(), is_in_app);
    let tag = after_app(app, rest)?;
    // `82:` is a counter, and `ERROR:` a level.
    (tag.pid.is_some() || !digits(app).1.is_empty() && !is_level(app)).then_some(tag)
}

/// Reads `Photo Sorter[123]: text`. Only the number and the colon together make that sure.
pub fn spaced_tag(input: &str) -> Option<Tag<'_>> {
    let (app, rest) = split_while(input, |byte| byte == b' ' || is_in_app(byte));
    let (pid, after) = digits(rest.strip_prefix('[')?);
    let is_name = app.split(' ').all(|word| !word.is_empty() && !word.ends_with([',', '.']))
        && app.split(' ').count() <= MOST_APP_WORDS;
    (is_name && !pid.is_empty() && after.starts_with("]:")).then(|| after_app(app, rest))?
}

fn after_app<'a>(app: &'a str, rest: &'a str) -> Option<Tag<'a>> {
    let (pid, rest) = match rest.strip_prefix('[') {
        Some(rest) => {
            let (pid, rest) = split_while(rest, |byte| !matches!(byte, b' ' | b']'));
            (Some(pid).filter(|pid| !pid.is_empty()), rest.strip_prefix(']')?)
        }
        None => (None, rest),
    };
    let is_numbered = || pid.is_some_and(|pid| digits(pid).1.is_empty());
    let text = match rest.as_bytes() {
        [b':', b' ', ..] => &rest[2..],
        [b':'] => "",
        [b':' | b' ', ..] if is_numbered() => &rest[1..],
        [b':', ..] if is_mnemonic(app) => &rest[1..],
        _ => return None,
    };
    (!app.is_empty()).then_some(Tag { app, pid, text })
}

/// A word of exactly the length that relays cut tags to, and no checksum.
pub fn is_cut_tag(word: &str) -> bool {
    word.len() == CUT_TAG_LEN
        && word.bytes().all(|byte| byte == b'[' || is_in_app(byte))
        && !word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_level(word: &str) -> bool {
    matches!(
        word,
        "EMERG"
            | "ALERT"
            | "CRIT"
            | "CRITICAL"
            | "FATAL"
            | "ERR"
            | "ERROR"
            | "WARN"
            | "WARNING"
            | "NOTICE"
            | "INFO"
            | "DEBUG"
            | "TRACE"
    )
}

/// Skips `INFO ` or `daemon.info `.
pub fn after_level(input: &str) -> Option<&str> {
    let (level, rest) = word(input);
    let is_priority = level.split_once('.').is_some_and(|(facility, severity)| {
        FACILITIES.contains(&facility) && is_level(&severity.to_ascii_uppercase())
    });
    (is_priority || is_level(level)).then_some(rest)
}

/// Skips `info `, or another of syslog's own names.
pub fn after_severity(input: &str) -> Option<&str> {
    let (name, rest) = word(input);
    SEVERITIES.contains(&name).then_some(rest)
}

/// Skips `00:00:46: ` or `1d02h: `, which a router without a clock gives for the time.
pub fn after_uptime(input: &str) -> Option<&str> {
    let (uptime, rest) = word(input);
    let is_uptime = uptime.starts_with(|first: char| first.is_ascii_digit())
        && uptime.bytes().all(|byte| byte.is_ascii_digit() || b":ywdh".contains(&byte))
        && uptime.bytes().filter(|&byte| byte == b':').count() <= 3;
    (is_uptime && uptime.ends_with(':')).then_some(rest)
}

/// The start of a security event in CEF or LEEF, which has no tag.
pub fn is_event(text: &str) -> bool {
    let version = text.strip_prefix("CEF:").or_else(|| text.strip_prefix("LEEF:"));
    version.is_some_and(|version| version.starts_with(|first: char| first.is_ascii_digit()))
}

/// The start of a text for programs to read: JSON, `key=value` or a level.
pub fn is_structured(text: &str) -> bool {
    let (key, rest) = split_while(text, |byte| {
        byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
    });
    text.starts_with("{\"") || !key.is_empty() && rest.starts_with('=') || is_level(key)
}
