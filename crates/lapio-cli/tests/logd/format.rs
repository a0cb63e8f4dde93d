//! The output format is a promise. `format-1.jsonl` is what version 1 wrote for `SENT`: never edit
//! a line of it.

use crate::support::*;
use serde_json::Value;
use std::net::SocketAddr;

const STORED: &str = include_str!("format-1.jsonl");

const SENT: &[&[u8]] = &[
    b"<165>1 2026-03-01T08:15:00.003Z web1 shop 4021 ORDER [req@32473 id=\"7\"] order placed",
    b"<34>Mar  1 2026 08:15:00 web1 sshd[812]: session opened",
    b"<14>disk full",
    b"<0>1 - - - - - -",
    b"<191>1 2026-03-01T08:15:00-07:00 - - - - - \xef\xbb\xbfcaf\xc3\xa9",
    br#"<14>1 - - - - - [b x="a\]b\"c\\d\e" empty=""][a][origin ip="192.0.2.2" ip="192.0.2.1"] hi"#,
    b"<14>\"quoted\"\tand\x1b[31m coloured",
    b"<14>caf\xe9",
    b"no header at all",
    &[b'x'; 481],
];

#[test]
fn every_key_of_version_1_keeps_its_value() {
    let mut server = Server::start(&["--max-frame", "480"]);
    server.send_tcp(SENT.join(&b'\n'));
    let today = server.stop();
    let stored: Vec<Value> = parse(STORED.as_bytes()).collect();
    assert_eq!([today.len(), stored.len()], [SENT.len(); 2]);

    for (today, mut stored) in today.iter().zip(stored) {
        let [received, peer] = ["received", "peer"].map(|key| today[key].as_str().unwrap());
        assert_eq!(format!("{:.6}", received.parse::<jiff::Timestamp>().unwrap()), received);
        assert!(peer.parse::<SocketAddr>().unwrap().ip().is_loopback());
        (stored["received"], stored["peer"]) = (received.into(), peer.into());
        for optional in ["truncated", "raw"] {
            assert_eq!(today.get(optional), stored.get(optional));
        }
        assert_has(today, stored);
    }
}

#[test]
fn file_that_release_0_1_wrote_is_appended_to_unchanged() {
    // It ends in the middle of a record, as a kill can leave it.
    let released = include_bytes!("release-0.1.jsonl");
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("out"), released).unwrap();
    let mut server = Server::start_in(dir, &[]);
    server.send_udp("<14>new");
    server.terminate();
    let now = std::fs::read(server.path()).unwrap();
    let added = now.strip_prefix(released).unwrap().strip_prefix(b"\n").unwrap();
    let old: Value = parse(&released[..]).next().unwrap();
    let new: Value = serde_json::from_slice(added).unwrap();
    assert_eq!(new["message"], "new");
    assert!(old.as_object().unwrap().keys().eq(new.as_object().unwrap().keys()));
}

#[test]
fn header_with_a_part_that_has_no_key_is_kept_whole() {
    let mut server = Server::start(&[]);
    server.send_tcp(
        "<189>41: rt1: *Oct  6 2026 14:15:17 UTC: %LINK-5-UP: up\n \t \n<14>app[1]: hi\n",
    );
    let records = server.stop();
    assert_eq!(messages(&records), ["up", "hi"]);
    assert_eq!(records[0]["header"], "41: rt1: *Oct  6 2026 14:15:17 UTC: %LINK-5-UP:");
    assert_eq!(records[1].get("header"), None);
}

#[test]
fn file_of_version_1_is_appended_to_unchanged() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("out"), STORED).unwrap();
    let mut server = Server::start_in(dir, &[]);
    server.send_udp("<14>new");
    assert_eq!(server.stop().len(), SENT.len() + 1);
    assert!(std::fs::read_to_string(server.path()).unwrap().starts_with(STORED));
}
