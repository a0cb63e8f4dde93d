//! Files named by a template, the filter on severity, and rotation.

use crate::support::*;
use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime};
use tempfile::TempDir;

fn start(dir: TempDir, template: &str, args: &[&str]) -> Server {
    Server::spawn(dir, logd(args).args(["--output-template", template]))
}

fn put(dir: &TempDir, name: &str) {
    let path = dir.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, "{\"message\":\"old\"}\n").unwrap();
}

/// Each file under `folder` that has records, with their messages.
fn contents(folder: &Path) -> BTreeMap<String, String> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let (name, path) = (entry.file_name().into_string().unwrap(), entry.path());
        if path.is_dir() {
            all.extend(
                contents(&path).into_iter().map(|(file, text)| (format!("{name}/{file}"), text)),
            );
        } else if entry.metadata().unwrap().len() > 0 {
            all.insert(name, messages(&records(&path)).join(" "));
        }
    }
    all
}

#[track_caller]
fn assert_ends_with(server: &mut Server, expected: &[(&str, &str)]) {
    server.terminate();
    let expected = expected.iter().map(|&(name, text)| (name.to_owned(), text.to_owned()));
    assert_eq!(contents(server.dir.path()), expected.collect());
}

fn from(host: &str, text: &str) -> String {
    format!("<14>1 - {host} app - - - {text}\n")
}

/// Puts the server where it is noon, so that no test meets midnight. Returns `TZ` and the day.
fn zone_at_noon() -> (String, jiff::civil::Date) {
    let now = jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now());
    (format!("NOON{}", now.hour() - 12), now.date())
}

#[test]
fn records_are_sorted_by_their_fields_and_no_text_leaves_the_folder() {
    let template = "logs/{host}/{facility}-{app}.jsonl";
    let mut server = start(TempDir::new().unwrap(), template, &["--severity", "warning"]);
    server.send_tcp(
        "<11>1 - web1 shop - - - a\n<14>1 - web1 shop - - - mild\n<20>1 - db1 postfix/smtpd - - - b\n\
         <12>1 - WEB1 shop - - - c\n<11>1 - ../../up /etc/passwd - - - d\n<11>1 - .. . - - - e\n\
         no header\n",
    );
    assert_ends_with(
        &mut server,
        &[
            ("logs/web1/user-shop.jsonl", "a c"),
            ("logs/db1/mail-postfix_smtpd.jsonl", "b"),
            ("logs/up/user-etc_passwd.jsonl", "d"),
            ("logs/unknown/user-unknown.jsonl", "e"),
            ("logs/127.0.0.1/unknown-unknown.jsonl", "no header"),
        ],
    );
}

#[test]
fn past_the_limit_records_go_to_the_overflow_file_and_earlier_files_count() {
    let dir = TempDir::new().unwrap();
    put(&dir, "logs/z.jsonl");
    put(&dir, "logs/notes.txt");
    let mut server = start(dir, "logs/{host}.jsonl", &["--max-files", "2"]);
    let sent = [("a", "1"), ("c", "2"), ("b", "3"), ("z", "4"), ("c", "5"), ("a", "6")];
    server.send_tcp(sent.map(|(host, text)| from(host, text)).concat());
    server.says("there are 2 files (--max-files)");
    assert_ends_with(
        &mut server,
        &[
            ("logs/a.jsonl", "1 6"),
            ("logs/z.jsonl", "old 4"),
            ("logs/_overflow.jsonl", "2 3 5"),
            ("logs/notes.txt", "old"),
        ],
    );
}

#[test]
fn file_that_cannot_be_opened_holds_up_no_other() {
    let dir = TempDir::new().unwrap();
    fs::create_dir(dir.path().join("a.jsonl")).unwrap();
    let mut server = start(dir, "{host}.jsonl", &[]);
    server.send_tcp(from("a", "1") + &from("b", "2"));
    server.says("its records go to");
    assert_ends_with(&mut server, &[("_overflow.jsonl", "1"), ("b.jsonl", "2")]);
}

#[test]
fn more_files_than_may_be_open_each_keep_their_order() {
    let mut server = start(TempDir::new().unwrap(), "{app}.jsonl", &["--max-open-files", "3"]);
    let file = |server: &Server, sender: usize| server.dir.path().join(format!("{sender}.jsonl"));
    let mut stream = server.connect();
    for (number, sender) in (0..30).flat_map(|number| (0..10).map(move |sender| (number, sender))) {
        stream.write_all(numbered(sender, number).as_bytes()).unwrap();
    }
    #[cfg(target_os = "linux")]
    {
        eventually(|| file(&server, 9).exists().then_some(()));
        let open = fs::read_dir(format!("/proc/{}/fd", server.process.0.id())).unwrap();
        let open = open.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        // Files close and open as they are counted, and one more is read as it is opened.
        assert!(open.filter(|path| path.extension().is_some_and(|e| e == "jsonl")).count() <= 4);
    }
    drop(stream);
    server.terminate();
    let all = (0..10).flat_map(|sender| records(&file(&server, sender)));
    assert_eq!(count_in_order(all, 10), [30; 10]);
}

#[test]
fn only_the_latest_days_are_kept_and_other_files_are_left_alone() {
    let ((zone, today), dir) = (zone_at_noon(), TempDir::new().unwrap());
    let kept =
        ["a/2020-01-03.jsonl", "a/2020-01-01.jsonl.gz", "a/notes.jsonl", "c/2020-01-05.jsonl"];
    let expired = ["a/2020-01-01.jsonl", "a/2020-01-01.jsonl.1", "b/2020-01-02.jsonl"];
    kept.iter().chain(&expired).for_each(|name| put(&dir, name));
    let mut command =
        logd(&["--output-template", "{host}/{day}.jsonl", "--keep", "2", "--max-files", "1"]);
    let mut server = Server::spawn(dir, command.env("TZ", zone));
    server.send_tcp("<14>1 2001-01-01T00:00:00Z a app - - - new\n");
    let new = format!("a/{today}.jsonl");
    assert_ends_with(
        &mut server,
        &[&kept.map(|name| (name, "old"))[..], &[(&new, "new")]].concat(),
    );
    assert!(!server.dir.path().join("b").exists());
}

#[test]
fn rotation_by_size_splits_no_record_and_keeps_the_latest_files() {
    for keep in [3, 100] {
        let mut server = Server::start(&["--rotate-size", "20K", "--keep", &keep.to_string()]);
        server.send_tcp((0..40).map(|number| numbered(0, number)).collect::<String>());
        let newest = server.stop();
        let older = (1..=101).rev().map(|number| server.dir.path().join(format!("out.{number}")));
        let older: Vec<_> = older.filter(|path| path.exists()).collect();
        // Four of these records fit in a file.
        assert_eq!(older.len(), keep.min(9));
        assert!(older.iter().all(|path| fs::metadata(path).unwrap().len() <= 20 << 10));
        let all = older.iter().flat_map(|path| records(path)).chain(newest);
        let numbers = all.map(|record| record["pid"].as_str().unwrap().parse::<usize>().unwrap());
        assert!(numbers.eq(36 - 4 * older.len()..40));
    }
}

#[test]
fn record_larger_than_the_size_gets_a_file_to_itself() {
    let mut server = Server::start(&["--rotate-size", "1K", "--keep", "5"]);
    let large = "x".repeat(2000);
    server.send_tcp(from("a", "1") + &from("a", &large) + &from("a", "2"));
    assert_ends_with(&mut server, &[("out.2", "1"), ("out.1", &large), ("out", "2")]);
}

#[test]
fn rotation_by_time_goes_by_the_last_write_even_across_a_restart() {
    let dir = TempDir::new().unwrap();
    put(&dir, "a.jsonl");
    put(&dir, "b.jsonl");
    let stale = fs::File::options().write(true).open(dir.path().join("a.jsonl")).unwrap();
    stale.set_modified(SystemTime::now() - Duration::from_secs(13 * 3600)).unwrap();
    drop(stale);
    let mut command =
        logd(&["--output-template", "{host}.jsonl", "--rotate-every", "1d", "--keep", "1"]);
    let mut server = Server::spawn(dir, command.env("TZ", zone_at_noon().0));
    server.send_tcp(from("a", "new") + &from("b", "new"));
    assert_ends_with(
        &mut server,
        &[("a.jsonl.1", "old"), ("a.jsonl", "new"), ("b.jsonl", "old new")],
    );

    let mut server = Server::start(&["--rotate-every", "1s", "--keep", "1"]);
    server.send_udp("<14>first");
    server.record(1);
    std::thread::sleep(Duration::from_millis(1100));
    server.send_udp("<14>second");
    assert_ends_with(&mut server, &[("out.1", "first"), ("out", "second")]);
}

#[test]
fn flags_that_cannot_work_are_refused() {
    let dir = TempDir::new().unwrap();
    put(&dir, "file");
    for (args, words) in [
        (&["--rotate-size", "1M", "--output", "out"][..], "--keep"),
        (&["--keep", "3", "--output", "out"], "--keep needs"),
        (&["--rotate-size", "1M", "--keep", "3"], "cannot rotate standard output"),
        (&["--output", "out", "--output-template", "{host}.jsonl"], "cannot be used with"),
        (&["--output-template", "file/{host}.jsonl"], "(--output-template)"),
        (&["--severity", "loud"], "emerg, alert"),
    ] {
        let message = refusal(logd(args).args(["--tcp", "0"]).current_dir(&dir));
        assert!(message.contains(words), "{args:?}: {message}");
    }
}

fn unpacked(path: &Path) -> Vec<serde_json::Value> {
    parse(&zstd::decode_all(fs::File::open(path).unwrap()).unwrap()[..]).collect()
}

#[test]
fn rotated_files_are_compressed_and_keep_counts_them_with_those_that_were_not() {
    let dir = TempDir::new().unwrap();
    (1..=3).for_each(|number| put(&dir, &format!("out.{number}")));
    let mut server = Server::start_in(dir, &["--rotate-size=20K", "--keep=4", "--rotate-compress"]);
    server.send_tcp((0..12).map(|number| numbered(0, number)).collect::<String>());
    let names = ["out", "out.1.zst", "out.2.zst", "out.3.zst", "out.4.zst"];
    eventually(|| {
        let found = fs::read_dir(&server.dir).unwrap().map(|it| it.unwrap().file_name());
        let mut found: Vec<_> = found.filter(|name| name != "sock").collect();
        found.sort();
        let is_second_rotation_over =
            fs::read_to_string(server.path()).is_ok_and(|it| it.contains(r#""pid":"11""#));
        (found == names && is_second_rotation_over).then_some(())
    });
    let newest = server.stop();
    let [_, older @ ..] = names.map(|name| server.dir.path().join(name));
    let mut all = older.iter().rev().flat_map(|path| unpacked(path)).chain(newest);
    assert!(all.by_ref().take(2).all(|record| record["message"] == "old"));
    assert_eq!(count_in_order(all, 1), [12]);
}

#[test]
fn earlier_days_are_compressed_and_expire_as_they_would_have() {
    let ((zone, _), dir) = (zone_at_noon(), TempDir::new().unwrap());
    ["a/2020-01-01.jsonl.zst", "a/2020-01-02.jsonl"].iter().for_each(|name| put(&dir, name));
    let plain = dir.path().join("a/2020-01-02.jsonl");
    fs::File::options()
        .write(true)
        .open(&plain)
        .unwrap()
        .set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 30))
        .unwrap();
    let mut command =
        logd(&["--output-template", "{host}/{day}.jsonl", "--keep=1", "--rotate-compress"]);
    let server = Server::spawn(dir, command.env("TZ", zone));
    server.send_tcp(from("a", "new"));
    eventually(|| (!plain.exists()).then_some(()));
    assert_eq!(messages(&unpacked(&plain.with_extension("jsonl.zst"))), ["old"]);
    assert!(!server.dir.path().join("a/2020-01-01.jsonl.zst").exists());
}
