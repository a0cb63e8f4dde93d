//! One frame as one line of JSON. This is the output format, version 1: see `docs/logd-format.md` before
//! changing a byte of it.

use super::framing::Frame;
use super::syslog::{self, Clock, Data, Message};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use std::borrow::Cow;
use std::fmt;
use std::io::Write;
use std::net::SocketAddr;

const INFALLIBLE: &str = "writing to memory cannot fail";
const ARRIVAL: &str = r#"{"received":""#;

/// What is known of a sender, as opposed to what it claims.
pub struct Peer {
    address: Option<SocketAddr>,
    ip: String,
    name: Option<String>,
    /// Its keys and their values, which all its records share.
    json: Vec<u8>,
}

impl Peer {
    /// The address is `None` on a Unix socket.
    pub fn new(address: Option<SocketAddr>) -> Peer {
        // A socket that serves both families shows IPv4 peers as `::ffff:a.b.c.d`.
        let plain = address.map(|peer| SocketAddr::new(peer.ip().to_canonical(), peer.port()));
        let ip = plain.map_or("localhost".into(), |plain| plain.ip().to_string());
        let mut json = Vec::new();
        field(&mut json, r#","peer":"#, plain, |out, plain| {
            write!(out, r#""{plain}""#).expect(INFALLIBLE)
        });
        Peer { address, ip, name: None, json }
    }

    pub fn set_address(&mut self, address: Option<SocketAddr>) {
        if address != self.address {
            *self = Peer::new(address);
        }
    }

    /// Adds the name in its verified certificate.
    pub fn set_name(&mut self, name: String) {
        field(&mut self.json, r#","peer_name":"#, Some(&*name), string);
        self.name = Some(name);
    }

    pub fn ip(&self) -> &str {
        &self.ip
    }

    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address {
            Some(peer) => SocketAddr::new(peer.ip().to_canonical(), peer.port()).fmt(f),
            None => f.write_str(&self.ip),
        }
    }
}

/// A frame as UTF-8.
pub struct Text<'a> {
    frame: Frame<'a>,
    text: Cow<'a, str>,
    is_exact: bool,
}

impl<'a> Text<'a> {
    pub fn decode(frame: Frame<'a>) -> Text<'a> {
        let (text, is_exact) = match str::from_utf8(frame.bytes) {
            Ok(text) => (text.into(), true),
            Err(error) => {
                // Half a character at a cut is our doing, not the sender's.
                let by_cut = frame.cut && error.error_len().is_none();
                let end = if by_cut { error.valid_up_to() } else { frame.bytes.len() };
                (String::from_utf8_lossy(&frame.bytes[..end]), by_cut)
            }
        };
        Text { frame, text, is_exact }
    }

    pub fn is_cut(&self) -> bool {
        self.frame.cut
    }

    /// The bytes that were sent for `tail`, which is an end of the text. They differ from it where
    /// they are not UTF-8.
    pub fn as_sent<'b>(&'b self, tail: &'b str) -> &'b [u8] {
        let head = &self.text.as_bytes()[..self.text.len() - tail.len()];
        self.frame.bytes.strip_prefix(head).filter(|_| !self.is_exact).unwrap_or(tail.as_bytes())
    }
}

/// A message with all that is known of it, for the formats that always have a time and a host.
pub struct Record<'a> {
    pub recorder: &'a Recorder,
    pub text: &'a Text<'a>,
    pub message: &'a Message<'a>,
    pub peer: &'a Peer,
}

impl Record<'_> {
    /// The sender's time, or else that of its arrival.
    pub fn write_time(&self, out: &mut Vec<u8>) {
        match &self.message.timestamp {
            Some(stamp) => self.recorder.clock.write(stamp, out),
            None => {
                out.extend(&self.recorder.arrival[ARRIVAL.len()..self.recorder.arrival.len() - 1])
            }
        }
    }

    /// The host that it claims, or else its sender's address, or on a Unix socket this machine.
    pub fn host(&self) -> &str {
        self.message
            .host
            .or(self.peer.address.map(|_| self.peer.ip()))
            .unwrap_or(&self.recorder.host_name)
    }
}

/// Formats frames.
pub struct Recorder {
    clock: Clock,
    /// The start of a line, which all the frames of one read share.
    arrival: Vec<u8>,
    /// The second that `clock` and `arrival` are set to.
    second: Option<i64>,
    host_name: String,
}

impl Recorder {
    pub fn new(zone: TimeZone, host_name: String) -> Self {
        Recorder {
            clock: Clock::new(zone, Timestamp::UNIX_EPOCH),
            arrival: Vec::new(),
            second: None,
            host_name,
        }
    }

    /// Notes when the next frames arrived.
    pub fn arrived(&mut self, now: Timestamp) {
        if self.second.replace(now.as_second()) != Some(now.as_second()) {
            self.clock.set(now);
            self.arrival.clear();
            write!(self.arrival, r#"{ARRIVAL}{now:.6}""#).expect(INFALLIBLE);
        } else {
            // Only the six digits before the `Z` and the quote have changed.
            let mut micros = now.subsec_microsecond().unsigned_abs();
            for digit in self.arrival.iter_mut().rev().skip(2).take(6) {
                *digit = b'0' + (micros % 10) as u8;
                micros /= 10;
            }
        }
    }

    /// The day of the last arrival, in the server's zone.
    pub fn today(&self) -> Date {
        self.clock.today()
    }

    pub fn parse<'a>(&self, text: &'a Text<'_>) -> Message<'a> {
        syslog::parse(&text.text, &self.clock)
    }

    /// Appends the line for `text`, of which `message` is the parts.
    pub fn write(&self, text: &Text<'_>, message: &Message<'_>, peer: &Peer, out: &mut Vec<u8>) {
        out.extend(&self.arrival);
        out.extend(&peer.json);
        field(out, r#","facility":"#, message.facility(), plain);
        field(out, r#","severity":"#, message.severity(), plain);
        field(out, r#","timestamp":"#, message.timestamp.as_ref(), |out, stamp| {
            out.push(b'"');
            self.clock.write(stamp, out);
            out.push(b'"');
        });
        field(out, r#","host":"#, message.host, string);
        field(out, r#","app":"#, message.app, string);
        field(out, r#","pid":"#, message.pid, string);
        field(out, r#","msgid":"#, message.msgid, string);
        field(out, r#","data":"#, message.data.as_ref(), data);
        field(out, r#","message":"#, message.text, string);
        if message.header.is_some() {
            field(out, r#","header":"#, message.header, string);
        }
        if text.frame.cut {
            out.extend(br#","truncated":true"#);
        }
        if !text.is_exact {
            field(out, r#","raw":"#, Some(&*BASE64_STANDARD.encode(text.frame.bytes)), plain);
        }
        out.extend(b"}\n");
    }
}

/// Inlined, so that copying the key takes no call.
#[inline(always)]
fn field<T>(out: &mut Vec<u8>, key: &str, value: Option<T>, write: impl Fn(&mut Vec<u8>, T)) {
    out.extend(key.as_bytes());
    match value {
        Some(value) => write(out, value),
        None => out.extend(b"null"),
    }
}

/// Anything that the sender chose.
fn string(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect(INFALLIBLE);
}

/// Text that is known to need no escapes.
fn plain(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    out.extend(text.as_bytes());
    out.push(b'"');
}

fn data(out: &mut Vec<u8>, data: &Data<'_>) {
    list(out, b"{}", data.elements(), |out, (id, parameters)| {
        string(out, id);
        out.push(b':');
        list(out, b"{}", parameters, |out, values| {
            string(out, values[0].name.unwrap_or_default());
            out.push(b':');
            match values {
                [only] => string(out, &only.value),
                _ => list(out, b"[]", values.iter(), |out, entry| string(out, &entry.value)),
            }
        });
    });
}

fn list<T>(
    out: &mut Vec<u8>,
    &[open, close]: &[u8; 2],
    items: impl Iterator<Item = T>,
    write: impl Fn(&mut Vec<u8>, T),
) {
    out.push(open);
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(out, item);
    }
    out.push(close);
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    pub fn formatted(bytes: &[u8], cut: bool, write: fn(&Record<'_>, &mut Vec<u8>)) -> Vec<u8> {
        let (mut recorder, mut line) = (Recorder::new(TimeZone::UTC, "here".into()), Vec::new());
        let peer = Peer::new("[::ffff:192.0.2.1]:514".parse().ok());
        recorder.arrived("2026-10-12T12:00:00.999999Z".parse().unwrap());
        recorder.arrived("2026-10-12T12:00:00.0042Z".parse().unwrap());
        let text = Text::decode(Frame { bytes, cut });
        write(
            &Record {
                recorder: &recorder,
                text: &text,
                message: &recorder.parse(&text),
                peer: &peer,
            },
            &mut line,
        );
        line
    }

    pub fn record(bytes: &[u8], cut: bool) -> Value {
        let line =
            formatted(bytes, cut, |it, out| it.recorder.write(it.text, it.message, it.peer, out));
        assert_eq!(line.iter().position(|&byte| byte < b' '), Some(line.len() - 1));
        serde_json::from_slice(&line).unwrap()
    }

    #[test]
    fn arrival_has_a_fixed_width_and_a_plain_address() {
        let record = record(b"hi", false);
        assert_eq!(record["received"], "2026-10-12T12:00:00.004200Z");
        assert_eq!(record["peer"], "192.0.2.1:514");
    }

    #[test]
    fn cut_inside_a_character_leaves_clean_text() {
        let record = record(&"café".as_bytes()[..4], true);
        assert_eq!((&record["message"], record.get("raw")), (&json!("caf"), None));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_frame_is_one_line_of_json_that_loses_no_byte(frame in prop::string::bytes_regex(
            r#"(?s-u)(<14>(1 - .{1,3} a b c (\[[a\\]( [k\x01]="[^"]{0,3}"){0,3}\]){0,3}|Oct 11 22:14:15.{0,2} .{1,3} .{1,3}: |2026-10-11T22:14:15.{0,7} ))?.{0,9}"#,
        ).unwrap()) {
            let record = record(&frame, false);
            let raw = record["raw"].as_str().map(|raw| BASE64_STANDARD.decode(raw).unwrap());
            prop_assert_eq!(raw, str::from_utf8(&frame).is_err().then_some(frame));
        }
    }
}
