use super::*;
use jiff::tz::TimeZone;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

fn berlin(now: &str) -> Clock {
    Clock::new(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap(), now.parse().unwrap())
}

fn clock() -> Clock {
    berlin("2026-10-12T12:00:00Z")
}

/// `host|app|pid|text`, with `~` for none.
fn outline(frame: &str) -> String {
    let Message { host, app, pid, text, .. } = parse(frame, &clock());
    [host, app, pid, text].map(|field| field.unwrap_or("~")).join("|")
}

fn stamp(message: &Message<'_>) -> Option<String> {
    let mut text = Vec::new();
    clock().write(message.timestamp.as_ref()?, &mut text);
    Some(String::from_utf8(text).unwrap())
}

#[test]
fn header_fields_are_taken_only_where_they_are_sure() {
    for (frame, expected) in [
        ("<14>disk full", "~|~|~|disk full"),
        ("<14>error: disk full", "~|~|~|error: disk full"),
        ("<14>app[7]: hello", "~|app|7|hello"),
        ("<14>1 disk has failed in bay 3 today", "~|~|~|1 disk has failed in bay 3 today"),
        ("<14>May we go", "~|~|~|May we go"),
        ("<14>Feb 30 22:14:15 box su: hi", "~|~|~|Feb 30 22:14:15 box su: hi"),
        ("<14>Oct 11 22:14:15 disk full", "~|~|~|disk full"),
        ("<14>Oct 11 22:14:15 root: disk full: sda", "~|root|~|disk full: sda"),
        ("<14>Oct 11 22:14:15 see http://a/b", "~|~|~|see http://a/b"),
        ("<14>Oct 11 22:14:15 [main] note: hi", "~|~|~|[main] note: hi"),
        ("<14>Oct 11 22:14:15 box postfix/smtpd[12]:  two", "box|postfix/smtpd|12| two"),
        ("<14>Oct 11 22:14:15 box app[12] hi", "box|app|12|hi"),
        ("<14>Oct 11 22:14:15 box app:", "box|app|~|"),
        ("<14>Oct 11 22:14:15 fe80::1 app: hi", "fe80::1|app|~|hi"),
        ("<14>Oct 11 22:14:15 10.0.0.9 link up", "10.0.0.9|~|~|link up"),
        ("<14>2026-10-11T22:14:15Z box app[1]: hi", "box|app|1|hi"),
        ("<14>2026-10-11T22:14:15+24:00 hi", "~|~|~|2026-10-11T22:14:15+24:00 hi"),
        ("<14>2026-03-14T02:30:00-25 hi", "~|~|~|2026-03-14T02:30:00-25 hi"),
        ("<14>2026-10-11T22:14:15-23:59:59 hi", "~|~|~|2026-10-11T22:14:15-23:59:59 hi"),
        ("<14>1 - - - - - -", "~|~|~|~"),
        ("<14>1 - box app 1 - - \u{feff}hi", "box|app|1|hi"),
        ("<14>1 - box app web.1 - no data here", "box|app|web.1|no data here"),
        ("<14>1 - box app 1 - [a b=\"open] hi", "box|app|1|[a b=\"open] hi"),
        ("<14>1 - box app 1 - [INFO] [main] warm", "box|app|1|[INFO] [main] warm"),
        ("<14>1 - box app 1 - [mark@1] [main] warm", "box|app|1|[main] warm"),
        (" <14>app[7]: indented", "~|app|7|indented"),
        ("<192>hi", "~|~|~|<192>hi"),
        ("<html>", "~|~|~|<html>"),
    ] {
        assert_eq!(outline(frame), expected, "{frame}");
    }
}

#[test]
fn timestamp_gets_the_likely_year_and_the_servers_zone() {
    for (now, sent, expected) in [
        ("2027-01-01T00:00:05+01", "Dec 31 23:59:59", "2026-12-31T23:59:59+01:00"),
        ("2026-12-31T23:59:59+01", "Jan  1 00:00:05", "2027-01-01T00:00:05+01:00"),
        ("2026-10-12T12:00:00Z", "Jul 4 08:00:00.25:", "2026-07-04T08:00:00.25+02:00"),
        ("2026-10-12T12:00:00Z", "Feb 29 08:00:00", "2024-02-29T08:00:00+01:00"),
        ("2026-10-12T12:00:00Z", "JUL 04 2019 08:00:00", "2019-07-04T08:00:00+02:00"),
        ("2026-10-25T02:30:01+02", "Oct 25 02:30:00", "2026-10-25T02:30:00+02:00"),
        ("2026-10-25T02:30:01+01", "Oct 25 02:30:00", "2026-10-25T02:30:00+01:00"),
        ("2026-10-12T12:00:00Z", "2003-10-11T22:14:15.300Z", "2003-10-11T22:14:15.300Z"),
        ("2026-10-12T12:00:00Z", "2003-10-11T22:14:15-0700", "2003-10-11T22:14:15-07:00"),
        ("2026-10-12T12:00:00Z", "2003-10-11T22:14:15", "2003-10-11T22:14:15+02:00"),
        ("2026-10-12T12:00:00Z", "2003-10-11T22:14:15+2:00", "2003-10-11T22:14:15+02:00"),
        ("2026-10-12T12:00:00Z", "2003-10-11T22:14:15,5Z", "2003-10-11T22:14:15.5+00:00"),
        ("2026-10-12T12:00:00Z", "2016-12-31T23:59:60Z", "2016-12-31T23:59:60Z"),
        ("2026-10-12T12:00:00Z", "2003/10/11 22:14:15 +0530", "2003-10-11T22:14:15+05:30"),
        ("2026-10-12T12:00:00Z", "Sat Oct 11 22:14:15 PDT 2003", "2003-10-11T22:14:15-07:00"),
        ("2026-10-12T12:00:00Z", "Oct 11 2003 22:14:15+08:00", "2003-10-11T22:14:15+08:00"),
        ("2026-10-12T12:00:00Z", "Oct 11 22:14:15 GMT-3", "2026-10-11T22:14:15-03:00"),
        ("2026-10-12T12:00:00Z", "Oct 11 22:14:15 2026", "2026-10-11T22:14:15+02:00"),
        ("2026-10-12T12:00:00Z", "Oct 11 02:14:15 PM", "2026-10-11T14:14:15+02:00"),
        ("2026-10-12T12:00:00Z", "Oct 11 12:14:15 PM", "2026-10-11T12:14:15+02:00"),
        ("2026-10-12T12:00:00Z", "2026-10-11T12:14:15.5 AM UTC", "2026-10-11T00:14:15.5+00:00"),
        ("2026-10-25T02:30:01+02", "Oct 25 02:30:00 CET", "2026-10-25T02:30:00+01:00"),
    ] {
        let frame = format!("<14>{sent} box app: hi");
        let message = parse(&frame, &berlin(now));
        assert_eq!(stamp(&message).as_deref(), Some(expected), "{sent} at {now}");
        assert_eq!(message.text, Some("hi"));
    }
}

#[test]
fn text_that_resembles_a_header_stays_text() {
    for text in [
        "2048 blocks were moved",
        "2000 packets dropped: queue full",
        "-1234 bytes short",
        "ERROR: disk full",
        "ERROR db: no route",
        "START job backup: ok",
        "UTCfoo bar baz",
        "GET v1.2 failed: no route",
        "INFO db-1 app[7]: up",
        "PM is away",
        "disk err reading: bad block",
        " disk error: bad block",
        "config.yaml was reloaded",
        "login user=bob",
        "failed to start worker[3]: no memory",
        "checksum d41d8cd98f00b204e9800998ecf8427e matches",
        r#"{"event": "login"}"#,
        "CEF:0|Example|Gate|2.1|77|door: open|4|",
        "a=b: c",
        "82: Sep  6 14:12:56.872: relayed",
    ] {
        let frame = format!("<14>Oct 11 22:14:15 {text}");
        assert_eq!(outline(&frame), format!("~|~|~|{text}"));
        assert_eq!(stamp(&parse(&frame, &clock())).unwrap(), "2026-10-11T22:14:15+02:00");
    }
    for frame in [
        "app[7]: no priority",
        "1 - a b c d e",
        "<14>backup: Oct 11 22:14:15 started",
        "<14>3: retry",
    ] {
        assert_eq!(outline(frame), format!("~|~|~|{}", frame.trim_start_matches("<14>")));
    }
}

/// The lines are made up, in the shapes that the named senders use.
#[test]
fn devices_headers_are_read() {
    for (frame, expected) in [
        // Cisco IOS, IOS XR, NX-OS and ASA.
        ("<189>7: rt1: .Oct  6 14:15:17.340 EDT: %LINK-5-UP: a", "rt1|%LINK-5-UP|~|a"),
        ("<189>7: 2001:db8::1: Oct  6 14:15:17: %LINK-5-UP: a", "2001:db8::1|%LINK-5-UP|~|a"),
        ("<189>7: 000009: 1d02h: %LINK-5-UP: a", "~|%LINK-5-UP|~|a"),
        ("<189>7: rt1: %LINK-5-UP: a", "rt1|%LINK-5-UP|~|a"),
        (
            "<189>7: rt1 RP/0/RSP0/CPU0:Oct  6 14:15:17 : bgp[12]: %A-5-B : a",
            "rt1|bgp|12|%A-5-B : a",
        ),
        ("<189>: 2026 Oct  6 14:15:17 UTC: %FAN-5-SPEED: a", "~|%FAN-5-SPEED|~|a"),
        ("<166>Oct 06 2026 14:15:17 fw : %ASA-6-1: a", "fw|%ASA-6-1|~|a"),
        ("<166>fw-1 %ASA-6-1: a", "fw-1|%ASA-6-1|~|a"),
        // Arista, Huawei, Sophos, SONiC, BusyBox and macOS.
        ("<189>Oct  6 14:15:17 sw1 Ebra: %LINE-5-UP: a", "sw1|Ebra|~|%LINE-5-UP: a"),
        ("<188>Oct  6 14:15:17 2024 core %%01IF/4/DOWN(l):a", "core|%%01IF/4/DOWN(l)|~|a"),
        ("<30>2026:10:06-14:15:17 fw ulogd[4]: id=1", "fw|ulogd|4|id=1"),
        ("<30>Oct  6 14:15:17.456789 tor-1 INFO swss#orch: a", "tor-1|swss#orch|~|a"),
        ("Oct  6 14:15:17 router daemon.info dnsmasq[4]: a", "router|dnsmasq|4|a"),
        ("<14>Oct  6 14:15:17 mac Photo Sorter[41]: a", "mac|Photo Sorter|41|a"),
        // Junos, and F5.
        ("<28>Oct  6 14:15:17  mx1 /kernel: a", "mx1|/kernel|~|a"),
        ("<28>Oct  6 14:15:17  edge rpd[12]: RPD_UP: a", "edge|rpd|12|RPD_UP: a"),
        ("<134>Oct  6 14:15:17 bigip1 info tmm[12]: 0126:6: a", "bigip1|tmm|12|0126:6: a"),
        // An access point, firewalls, a container, and a tag that rsyslog cut.
        ("<14>Oct  6 14:15:17 00:00:5e:00:53:01 wifi: a", "00:00:5e:00:53:01|wifi|~|a"),
        ("<14>Oct  6 14:15:17 fw-c date=2026-10-06 a=b", "fw-c|~|~|date=2026-10-06 a=b"),
        ("<14>Oct  6 14:15:17 gate LEEF:2.0|a|b", "gate|~|~|LEEF:2.0|a|b"),
        ("<14>Oct  6 14:15:17 pa.example.net 1,2026/10/06,a", "pa.example.net|~|~|1,2026/10/06,a"),
        (r#"<14>Oct  6 14:15:17 api1 {"a": 1}"#, r#"api1|~|~|{"a": 1}"#),
        (
            "<14>Oct  6 14:15:17 box /usr/libexec/gdm-wayland-sessi[1 a",
            "box|~|~|/usr/libexec/gdm-wayland-sessi[1 a",
        ),
        // Replayed files.
        ("2026-10-06T14:15:17.1+02:00 box app[1]: a", "box|app|1|a"),
        ("1 2026-10-06T14:15:17Z box app 1 - - a", "box|app|1|a"),
    ] {
        assert_eq!(outline(frame), expected, "{frame}");
    }
}

#[test]
fn zone_name_with_several_meanings_is_read_only_as_the_servers_own() {
    let frame = "<14>Oct 11 22:14:15 CST box app: hi";
    let message = parse(frame, &clock());
    assert_eq!((stamp(&message), message.header), (None, Some("Oct 11 22:14:15 CST box app:")));
    assert_eq!(outline(frame), "box|app|~|hi");
    let now = "2026-10-12T12:00:00Z".parse().unwrap();
    let shanghai = Clock::new(TimeZone::posix("CST-8").unwrap(), now);
    assert_eq!(stamp(&parse(frame, &shanghai)).unwrap(), "2026-10-11T22:14:15+08:00");
    let invented = parse("<14>7: Oct 11 22:14:15 HOME: %A-5-B: hi", &clock());
    assert_eq!((stamp(&invented), invented.app), (None, Some("%A-5-B")));
    let rare = parse("<14>Oct 11 22:14:15 WIB web1 app[7]: hi", &clock());
    assert_eq!((stamp(&rare), rare.host), (None, Some("web1")));
    assert_eq!(outline("<14>Oct 11 22:14:15 GATE daemon.info app[7]: hi"), "GATE|app|7|hi");
}

/// Ways to write 2 March 2025, and whether each gives the year.
const DATES: [(&str, bool); 8] = [
    ("Mar  2 {}{zone}", false),
    ("Mar 02 2025 {}{zone}", true),
    ("2025 Mar 2 {}{zone}", true),
    ("Sun Mar  2 {}{zone} 2025", true),
    ("Mar  2 {} 2025{zone}", true),
    ("2025-03-02T{}{zone}", true),
    ("2025-03-02 {}{zone}", true),
    ("2025:03:02-{}{zone}", true),
];
const ZONES: [(&str, &str); 5] = [
    ("", "+01:00"),
    (" UTC", "+00:00"),
    (" EST", "-05:00"),
    (" +0530", "+05:30"),
    (" GMT+8", "+08:00"),
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn rfc5424_message_gives_back_its_parts(
        priority in 0..=HIGHEST_PRIORITY,
        fields in prop::array::uniform4("[!-~]{2,8}"),
        value in r#"[a"\\\] é=\[]{0,8}"#,
        text in "[ -~\né]{0,20}",
    ) {
        let escaped = value.replace('\\', r"\\").replace('"', "\\\"").replace(']', r"\]");
        let frame = format!("<{priority}>1 - {} [id k=\"{escaped}\"] {text}", fields.join(" "));
        let message = parse(&frame, &clock());
        let position = |names: &[&str], name| names.iter().position(|n| Some(*n) == name).unwrap();
        let rebuilt =
            position(&FACILITIES, message.facility()) * 8 + position(&SEVERITIES, message.severity());
        prop_assert_eq!(rebuilt, usize::from(priority));
        let parsed = [message.host, message.app, message.pid, message.msgid].map(Option::unwrap);
        prop_assert_eq!(parsed.join(" "), fields.join(" "));
        prop_assert_eq!(message.text, Some(&*text));
        let data = message.data.unwrap();
        let (id, mut parameters) = data.elements().next().unwrap();
        prop_assert_eq!((id, &*parameters.next().unwrap()[0].value), ("id", &*value));
    }

    #[test]
    fn loose_header_gives_back_the_parts_it_was_built_from(
        (priority, counters, mark) in ("(<30>)?", "([1-9][0-9]{0,5}: ){0,2}", "[*.]?"),
        ((date, has_year), (zone, offset)) in (select(&DATES[..]), select(&ZONES[..])),
        time in r"(0[0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]{0,5}[1-9])?",
        host in option::of(r"[a-z]{1,6}[0-9](\.example\.net)?|192\.0\.2\.[1-9]|2001:db8::[1-9]"),
        (is_origin, colon, level) in (any::<bool>(), "(:| :)?", "(INFO |daemon\\.err |notice )?"),
        (app, pid) in prop_oneof![
            ("[a-z][a-z/#.-]{0,12}( [A-Z][a-z]{1,5})?", "[1-9][0-9]{0,4}".prop_map(Some)),
            ("%[A-Z]{2,5}-[0-7]-[A-Z_]{1,8}", Just(None)),
        ],
        text in "[ -~é]{0,30}",
    ) {
        let written = format!("{mark}{}", date.replace("{}", &time).replace("{zone}", zone));
        let is_spaced = app.contains(' ');
        let level = if is_spaced || is_origin || host.is_none() { "" } else { &level };
        // With no host before it, the first word of such a name is taken for one.
        prop_assume!(!is_spaced || host.is_some() && !is_origin);
        // A full stop ends a sentence, so no name goes on after it.
        prop_assume!(!app.contains(". "));
        let start = match &host {
            Some(host) if is_origin => format!("{host}: {written}:"),
            Some(host) => format!("{written}{colon} {host}"),
            None => format!("{written}{colon}"),
        };
        let number = pid.as_ref().map_or(String::new(), |pid| format!("[{pid}]"));
        let header = format!("{counters}{start} {level}{app}{number}:");
        let frame = format!("{priority}{header} {text}");

        let message = parse(&frame, &clock());
        let year = if has_year { 2025 } else { 2026 };
        prop_assert_eq!(stamp(&message), Some(format!("{year}-03-02T{time}{offset}")), "{}", frame);
        let expected = [host.as_deref(), Some(&*app), pid.as_deref(), Some(&*text)];
        prop_assert_eq!([message.host, message.app, message.pid, message.text], expected, "{}", frame);
        let is_kept = !(counters.is_empty() && mark.is_empty() && level.is_empty());
        prop_assert_eq!(message.header, is_kept.then_some(&*header));
    }

    #[test]
    fn text_is_always_the_end_of_the_frame(
        frame in r#"(<14>)?(1 |- |7: |Oct 11 |22:14:15| 2024| UTC|%A-5-B|2026-10-11T|[ :\[\]=\\"éaZ7.]){0,16}"#,
    ) {
        prop_assert!(frame.ends_with(parse(&frame, &clock()).text.unwrap_or_default()));
    }
}
