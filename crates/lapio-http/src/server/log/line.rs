//! One line of the access log. Whatever a client sent, it stays one line of plain text.

use std::io::{self, Write};
use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;

use crate::config::LogFormat;
use crate::conn::Entry;

pub struct Formatter {
    format: LogFormat,
    /// The combined format's time stamp, and the second it is for.
    stamp: (i64, String),
}

impl Formatter {
    pub fn new(format: LogFormat) -> Self {
        Formatter { format, stamp: (i64::MIN, String::new()) }
    }

    pub fn append(&mut self, entry: &Entry, time: SystemTime, ended: Instant, out: &mut Vec<u8>) {
        let time = Timestamp::try_from(time).unwrap_or_default();
        let written = match self.format {
            LogFormat::Combined => self.combined(entry, time, out),
            LogFormat::Json => json(entry, time, ended.saturating_duration_since(entry.began), out),
        };
        written.expect("writing to memory cannot fail");
    }

    fn combined(&mut self, entry: &Entry, time: Timestamp, out: &mut Vec<u8>) -> io::Result<()> {
        if self.stamp.0 != time.as_second() {
            self.stamp = (time.as_second(), time.strftime(" [%d/%b/%Y:%T +0000] \"").to_string());
        }
        let asker = entry.asker;
        write!(out, "{} - ", asker.address)?;
        escape(asker.user.unwrap_or(b"-"), out)?;
        out.extend_from_slice(self.stamp.1.as_bytes());
        escape(entry.method.as_bytes(), out)?;
        out.push(b' ');
        escape(entry.target.as_bytes(), out)?;
        write!(out, " {:?}\" {} {} \"", entry.version, entry.status.as_str(), entry.bytes)?;
        escape(asker.referer.unwrap_or(b"-"), out)?;
        out.extend_from_slice(b"\" \"");
        escape(asker.user_agent.unwrap_or(b"-"), out)?;
        if let Some(site) = entry.site {
            write!(out, "\" \"{site}")?;
        }
        out.push(b'"');
        if let Some(backend) = entry.backend {
            out.extend_from_slice(b" backend=\"");
            escape(backend.address.as_bytes(), out)?;
            write!(out, "\" backend_us={}", backend.time.as_micros())?;
        }
        out.write_all(b"\n")
    }
}

/// Writes `\xHH` for all but printable ASCII, as nginx does, which is what log parsers expect.
fn escape(mut text: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let is_plain = |byte: &u8| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\');
    while let Some(at) = text.iter().position(|byte| !is_plain(byte)) {
        out.extend_from_slice(&text[..at]);
        write!(out, "\\x{:02X}", text[at])?;
        text = &text[at + 1..];
    }
    out.write_all(text)
}

fn json(entry: &Entry, time: Timestamp, duration: Duration, out: &mut Vec<u8>) -> io::Result<()> {
    let asker = entry.asker;
    write!(out, r#"{{"time":"{time:.3}","peer":"{}""#, asker.address)?;
    let backend = entry.backend.map(|backend| &*backend.address);
    let optional = [("site", entry.site), ("error", entry.failure), ("backend", backend)];
    let optional = optional.map(|(name, text)| (name, text.map(str::as_bytes)));
    for (name, text) in [
        ("user", asker.user),
        ("host", asker.host),
        ("method", Some(entry.method.as_bytes())),
        ("target", Some(entry.target.as_bytes())),
        ("referer", asker.referer),
        ("user_agent", asker.user_agent),
    ]
    .into_iter()
    .chain(optional.into_iter().filter(|(_, text)| text.is_some()))
    {
        write!(out, r#","{name}":"#)?;
        // JSON allows DEL and the C1 controls unescaped, and terminals obey the latter.
        let is_unescaped_control = |c| matches!(c, '\x7f'..='\u{9f}');
        let text = text.map(String::from_utf8_lossy).map(|text| {
            match text.contains(is_unescaped_control) {
                true => text.replace(is_unescaped_control, "\u{fffd}").into(),
                false => text,
            }
        });
        serde_json::to_writer(&mut *out, &text)?;
    }
    if let Some(backend) = entry.backend {
        write!(out, r#","backend_us":{}"#, backend.time.as_micros())?;
    }
    writeln!(
        out,
        r#","protocol":"{:?}","status":{},"bytes":{},"duration_us":{}}}"#,
        entry.version,
        entry.status.as_str(),
        entry.bytes,
        duration.as_micros()
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn line(format: LogFormat, target: &str, agent: &[u8]) -> String {
        let (address, user_agent) = ([192, 0, 2, 1].into(), Some(agent));
        let entry = Entry {
            method: "GET",
            target,
            version: http::Version::HTTP_11,
            asker: crate::conn::Asker {
                address,
                user: None,
                host: None,
                referer: None,
                user_agent,
            },
            status: http::StatusCode::OK,
            bytes: 5,
            began: Instant::now(),
            site: None,
            failure: None,
            backend: None,
        };
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(86_401_500);
        let (mut out, ended) = (Vec::new(), entry.began + Duration::from_micros(7));
        Formatter::new(format).append(&entry, time, ended, &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn lines_have_the_documented_form() {
        assert_eq!(
            line(LogFormat::Combined, "/a\"b", b"x\x1b\\").trim_end(),
            r#"192.0.2.1 - - [02/Jan/1970:00:00:01 +0000] "GET /a\x22b HTTP/1.1" 200 5 "-" "x\x1B\x5C""#
        );
        let json: serde_json::Value = line(LogFormat::Json, "/a\"b", b"x\x1b").parse().unwrap();
        let expected = serde_json::json!({
            "time": "1970-01-02T00:00:01.500Z", "peer": "192.0.2.1", "user": null, "host": null,
            "method": "GET", "target": "/a\"b", "referer": null, "user_agent": "x\u{1b}",
            "protocol": "HTTP/1.1", "status": 200, "bytes": 5, "duration_us": 7,
        });
        assert_eq!(json, expected);
    }

    proptest! {
        #![proptest_config(crate::message::syntax::seeded())]

        #[test]
        fn any_request_is_one_line_of_text(target in "[\\x00-\\xff]{0,20}", agent: Vec<u8>) {
            let combined = line(LogFormat::Combined, &target, &agent);
            let json = line(LogFormat::Json, &target, &agent);
            prop_assert_eq!(combined.matches('"').count(), 6);
            prop_assert!(json.parse::<serde_json::Value>().is_ok());
            for line in [combined, json] {
                prop_assert!(!line.strip_suffix('\n').unwrap().contains(char::is_control));
            }
        }
    }
}
