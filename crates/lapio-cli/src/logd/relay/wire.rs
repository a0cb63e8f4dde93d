//! A message as the next server gets it: in the form of RFC 5424, with a host and a whole time.
//! Sent on as it came, it would be given the relay's address and the next server's time zone.

use crate::logd::record::Record;
use crate::logd::syslog::DEFAULT_PRIORITY;

/// The id of the structured data that holds what the header has no field for.
const EXTRAS: &str = "relay@32473";

pub fn write(record: &Record<'_>, out: &mut Vec<u8>) {
    let Record { message, text, .. } = record;
    out.push(b'<');
    out.extend(itoa::Buffer::new().format(message.priority.unwrap_or(DEFAULT_PRIORITY)).as_bytes());
    // A field of RFC 5424 has no spaces, and the older form can carry a tag such as `Photo Sorter[7]`.
    if let (Some(app), Some(pid)) = (message.app, message.pid)
        && app.contains(' ')
        && message.header.is_none()
        && !text.is_cut()
    {
        out.push(b'>');
        record.write_time(out);
        out.extend(
            [" ", record.host(), " ", app, "[", pid, "]: "].iter().flat_map(|part| part.bytes()),
        );
        return out.extend(text.as_sent(message.text.unwrap_or_default()));
    }
    out.extend(b">1 ");
    record.write_time(out);
    for field in [Some(record.host()), message.app, message.pid, message.msgid] {
        out.push(b' ');
        let start = out.len();
        out.extend(field.filter(|field| !field.is_empty()).unwrap_or("-").as_bytes());
        out[start..].iter_mut().for_each(|byte| *byte = if *byte == b' ' { b'_' } else { *byte });
    }
    out.push(b' ');
    let has_extras = write_extras(record, out);
    match (message.after_fields.filter(|_| message.data.is_some()), message.text) {
        (Some(data_and_text), _) => out.extend(text.as_sent(data_and_text)),
        (None, words) => {
            out.extend((!has_extras).then_some(b'-'));
            out.extend(words.map(|_| b' '));
            out.extend(text.as_sent(words.unwrap_or_default()));
        }
    }
}

/// Says whether there are any.
fn write_extras(Record { message, text, .. }: &Record<'_>, out: &mut Vec<u8>) -> bool {
    let extras = [("header", message.header), ("truncated", text.is_cut().then_some("true"))];
    if extras.iter().all(|(_, value)| value.is_none()) {
        return false;
    }
    out.extend(format!("[{EXTRAS}").as_bytes());
    for (name, value) in extras.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        let value = value.replace('\\', r"\\").replace('"', "\\\"").replace(']', r"\]");
        out.extend(format!(r#" {name}="{value}""#).as_bytes());
    }
    out.push(b']');
    true
}

#[cfg(test)]
mod tests {
    use crate::logd::record::tests::{formatted, record};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    fn relayed(frame: &[u8], cut: bool) -> Vec<u8> {
        formatted(frame, cut, super::write)
    }

    #[test]
    fn what_the_sender_left_out_is_filled_in_and_nothing_else_changes() {
        for (sent, wire) in [
            (&b"<165>1 2026-03-01T08:15:00.003Z web1 shop 7 ID [a@1 k=\"v\"] \xffhi"[..], None),
            (
                b"<14>Oct 11 22:14:15 shop[7]: hi",
                Some("<14>1 2026-10-11T22:14:15+00:00 192.0.2.1 shop 7 - - hi"),
            ),
            (
                b"- [no] header",
                Some("<13>1 2026-10-12T12:00:00.004200Z 192.0.2.1 - - - - - [no] header"),
            ),
        ] {
            assert_eq!(relayed(sent, false), wire.map_or(sent, str::as_bytes));
        }
    }

    #[test]
    fn what_has_no_field_goes_as_structured_data() {
        let sent = b"<14>41: rt1: *Oct 11 22:14:15: %LINK-3-UP: hi";
        let (here, there) = (record(sent, true), record(&relayed(sent, true), false));
        assert_eq!(
            there["data"],
            json!({"relay@32473": {"header": here["header"], "truncated": "true"}})
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn the_next_server_reads_the_same_fields(frame in prop::string::bytes_regex(
            r#"(?s-u)(<1[0-9]>(1 (-|2026-03-01T08:15:00Z) (-|web1) (-|a) (-|7) (-|M) (- |\[a@1 k="[a-z]{0,3}"\] )?|Oct 11 22:14:15 (web1 )?(shop|Photo Sorter)(\[7\])?: |41: rt1: Oct 11 22:14:15: %A-3-B: ))?[a-z\[-].{0,9}"#,
        ).unwrap()) {
            let wire = relayed(&frame, false);
            let (here, there) = (record(&frame, false), record(&wire, false));
            for key in ["facility", "severity", "timestamp", "host", "app", "pid", "msgid", "data", "message"] {
                prop_assert!(here[key].is_null() || here[key] == there[key], "{key}: {here} {there}");
            }
            prop_assert_eq!(relayed(&wire, false), wire);
        }
    }
}
