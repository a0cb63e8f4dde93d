//! A syslog stream, from bytes to lines of JSON. The first two bytes choose the settings.
//!
//! The frames are the same however the stream is split, and no text is lost without a mark. Each
//! record is one line of JSON with the documented keys, its timestamp is strict RFC 3339, and no
//! letter of a header outside its time is lost.

#![no_main]

#[allow(dead_code)]
#[path = "../../../crates/lapio-cli/src/logd"]
mod logd {
    pub mod framing;
    pub mod record;
    pub mod syslog;
    pub mod zlib;
}

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::tz::TimeZone;
use logd::framing::{Frame, Framer, Framing};
use logd::record::{Peer, Recorder, Text};
use serde_json::Value;

const TEXT_KEYS: [&str; 10] = [
    "received",
    "peer",
    "facility",
    "severity",
    "timestamp",
    "host",
    "app",
    "pid",
    "msgid",
    "message",
];

thread_local!(static RECORDER: Recorder = recorder());

fn recorder() -> Recorder {
    let mut recorder =
        Recorder::new(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap(), "here".into());
    recorder.arrived("2026-10-25T00:30:00Z".parse().unwrap());
    recorder
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [settings, read_size, stream @ ..] = input else { return };
    let settings = usize::from(*settings);
    let framing = [Framing::Auto, Framing::Octet, Framing::Lf, Framing::Nul][settings % 4];
    let limit = [480, 60, 9][settings / 4 % 3];

    let whole = frames(framing, limit, stream, usize::MAX);
    assert_eq!(whole, frames(framing, limit, stream, usize::from(read_size % 16) + 1));

    let mut unread = stream;
    for (bytes, cut) in &whole {
        assert!((1..=limit).contains(&bytes.len()));
        let start = memchr::memmem::find(unread, bytes).expect("frames are the stream's own bytes");
        unread = &unread[start + bytes.len()..];
        check_record(Frame { bytes, cut: *cut });
    }
    if whole.iter().all(|(_, cut)| !cut) {
        let is_text = |byte: &&u8| !matches!(byte, b'0'..=b'9' | 0) && !byte.is_ascii_whitespace();
        let kept = whole.iter().flat_map(|(bytes, _)| bytes).filter(is_text);
        assert!(kept.eq(stream.iter().filter(is_text)), "text was lost without a mark");
    }
});

fn frames(framing: Framing, limit: usize, stream: &[u8], read_size: usize) -> Vec<(Vec<u8>, bool)> {
    let (mut framer, mut all) = (Framer::new(framing, limit), Vec::new());
    let mut emit = |frame: Frame<'_>| all.push((frame.bytes.to_vec(), frame.cut));
    stream.chunks(read_size).for_each(|read| framer.push(read, &mut emit));
    framer.finish(true, &mut emit);
    all
}

/// The format that `docs/logd-format.md` promises.
fn check_record(frame: Frame<'_>) {
    let mut line = Vec::new();
    let (text, peer) = (Text::decode(frame), Peer::new("192.0.2.1:514".parse().ok()));
    RECORDER.with(|recorder| recorder.write(&text, &recorder.parse(&text), &peer, &mut line));
    assert_eq!(line.iter().position(|&byte| byte < b' '), Some(line.len() - 1), "not one line");
    let record: serde_json::Map<String, Value> = serde_json::from_slice(&line).unwrap();

    assert!(TEXT_KEYS.iter().all(|&key| record[key].is_string() || record[key].is_null()));
    assert!(record["data"].is_object() || record["data"].is_null());
    assert_eq!(record["peer"], "192.0.2.1:514", "the sender overwrote a key");
    assert_eq!(record.contains_key("truncated"), frame.cut);
    let raw = record.get("raw").map(|raw| BASE64_STANDARD.decode(raw.as_str().unwrap()).unwrap());
    let optional = [frame.cut, raw.is_some(), record.contains_key("header")];
    assert_eq!(record.len(), 11 + optional.into_iter().filter(|&is_there| is_there).count());

    match str::from_utf8(frame.bytes) {
        Ok(text) => {
            assert_eq!(raw, None);
            assert!(text.ends_with(record["message"].as_str().unwrap_or_default()));
            check_nothing_is_lost(text, &record);
            let keys = ["host", "app", "pid", "msgid", "header"].into_iter();
            assert!(keys.filter_map(|key| record.get(key)?.as_str()).all(|w| text.contains(w)));
        }
        Err(error) if frame.cut && error.error_len().is_none() => {}
        Err(_) => assert_eq!(raw.as_deref(), Some(frame.bytes)),
    }
    if let Some(timestamp) = record["timestamp"].as_str() {
        assert!(is_rfc3339(timestamp), "{timestamp} is not RFC 3339");
    }
}

/// Outside the priority, the time and structured data, each letter and digit is in some key.
fn check_nothing_is_lost(sent: &str, record: &serde_json::Map<String, Value>) {
    let count = |text: &str| text.bytes().filter(u8::is_ascii_alphanumeric).count();
    let held = |keys: &[&str]| {
        keys.iter().filter_map(|&key| record[key].as_str()).map(count).sum::<usize>()
    };
    let sent = if record["severity"].is_null() { sent } else { sent.split_once('>').unwrap().1 };
    if record.contains_key("header") {
        assert_eq!(held(&["header", "message"]), count(sent));
    } else if record["timestamp"].is_null() && record["data"].is_null() {
        // The one is RFC 5424's version.
        assert!(count(sent) - held(&["host", "app", "pid", "msgid", "message"]) <= 1);
    }
}

/// The grammar of RFC 3339, section 5.6, which is stricter than what jiff accepts.
fn is_rfc3339(text: &str) -> bool {
    let shape: String = text.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
    let Some(tail) = shape.strip_prefix("0000-00-00T00:00:00") else { return false };
    let zone = tail.strip_prefix(".0").map_or(tail, |rest| rest.trim_start_matches('0'));
    let is_offset = matches!(zone, "+00:00" | "-00:00") && &text[text.len() - 5..] <= "23:59";
    (zone == "Z" || is_offset) && text[..19].parse::<jiff::civil::DateTime>().is_ok()
}
