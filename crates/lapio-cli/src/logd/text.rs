//! One message as the classic line: `TIME HOST APP[PID]: TEXT`.

use super::record::Record;
use std::io::Write;

pub fn write(record: &Record<'_>, out: &mut Vec<u8>) {
    let Record { message, text, .. } = record;
    record.write_time(out);
    out.push(b' ');
    escape(record.host().as_bytes(), out);
    out.push(b' ');
    if let Some(app) = message.app {
        escape(app.as_bytes(), out);
        if let Some(pid) = message.pid {
            out.push(b'[');
            escape(pid.as_bytes(), out);
            out.push(b']');
        }
        out.extend(b": ");
    }
    escape(text.as_sent(message.text.unwrap_or_default()), out);
    if text.is_cut() {
        out.extend(b" [truncated]");
    }
    out.push(b'\n');
}

/// Writes as `#012`, like rsyslog, each byte that could end a line, steer a terminal or turn the
/// text's direction, or that is not UTF-8.
fn escape(bytes: &[u8], out: &mut Vec<u8>) {
    if bytes.iter().fold(true, |is_plain, byte| is_plain & (b' '..=b'~').contains(byte)) {
        return out.extend(bytes);
    }
    let is_harmful =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let octal = |bytes: &[u8], out: &mut Vec<u8>| {
        bytes
            .iter()
            .for_each(|byte| write!(out, "#{byte:03o}").expect("writing to memory cannot fail"));
    };
    for piece in bytes.utf8_chunks() {
        for character in piece.valid().chars() {
            let mut room = [0; 4];
            let bytes = character.encode_utf8(&mut room).as_bytes();
            if is_harmful(character) { octal(bytes, out) } else { out.extend(bytes) }
        }
        octal(piece.invalid(), out);
    }
}

#[cfg(test)]
mod tests {
    use crate::logd::record::tests::formatted;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn line(frame: &[u8]) -> String {
        String::from_utf8(formatted(frame, false, super::write)).unwrap()
    }

    #[test]
    fn line_has_a_time_and_a_host_whatever_the_sender_gave() {
        assert_eq!(
            line(b"<14>Oct 11 22:14:15 web1 shop[7]: caf\xc3\xa9"),
            "2026-10-11T22:14:15+00:00 web1 shop[7]: café\n"
        );
        assert_eq!(
            line(b"a\nb\x1b[2J\xff"),
            "2026-10-12T12:00:00.004200Z 192.0.2.1 a#012b#033[2J#377\n"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_field_can_forge_a_line(fields in prop::array::uniform4("[a\n\r\x0b\x0c\u{85}\u{2028}\u{2029}]{1,4}")) {
            let [host, app, pid, text] = fields;
            let line = line(format!("<14>1 - {host} {app} {pid} - - {text}").as_bytes());
            prop_assert!(line.strip_suffix('\n').unwrap().chars().all(|c| (' '..='~').contains(&c)));
        }
    }
}
