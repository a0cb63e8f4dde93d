//! The settings file: several outputs, their filters and formats, `--check`, and reloads.

use crate::support::*;
use std::fs;
use tempfile::TempDir;

fn start(config: &str, args: &[&str]) -> Server {
    let dir = TempDir::new().unwrap();
    fs::create_dir(dir.path().join("etc")).unwrap();
    fs::write(dir.path().join("etc/logd.toml"), config).unwrap();
    Server::spawn(dir, logd(&["--config", "etc/logd.toml"]).args(args))
}

fn texts(server: &Server, name: &str) -> String {
    messages(&records(&server.dir.path().join("etc").join(name))).concat()
}

#[test]
fn each_output_takes_what_its_filter_admits_in_its_own_format() {
    let mut server = start(
        r#"severity = "info"
           [output.all]
           file = "all"
           [output.mail]
           file = "mail"
           facility = "mail"
           severity = "debug"
           [output.web]
           template = "{host}.jsonl"
           host = ["WEB*", "!web2"]
           app = "!cron"
           [output.errors]
           file = "errors"
           format = "text"
           facility = ["!mail", "!auth"]
           severity = "err""#,
        &[],
    );
    server.send_tcp(
        "<23>1 - web1 postfix - - - a\n<19>1 - db1 postfix - - - b\n<14>1 - web1 shop - - - c\n\
         <14>1 - web2 shop - - - d\n<14>1 - web1 cron - - - e\n\
         46 <11>1 2026-03-01T08:15:00Z db1 pg 7 - - f\nroot",
    );
    server.terminate();
    assert_eq!(
        ["all", "mail", "web1.jsonl"].map(|name| texts(&server, name)),
        ["bcdef\nroot", "ab", "c"]
    );
    let errors = fs::read_to_string(server.dir.path().join("etc/errors")).unwrap();
    assert_eq!(errors, "2026-03-01T08:15:00Z db1 pg[7]: f#012root\n");
    assert!(!server.dir.path().join("etc/web2.jsonl").exists());
}

#[test]
fn flag_wins_over_the_top_of_the_file() {
    let mut server =
        start("template = '{host}.jsonl'\nseverity = 'err'", &["-o", "out", "--severity", "info"]);
    server.send_udp("<14>mild");
    assert_eq!(messages(&server.stop()), ["mild"]);
}

#[cfg(unix)]
#[test]
fn reload_changes_the_outputs_under_load_and_a_bad_one_changes_nothing() {
    use std::io::Write;
    let table = |name: &str, more: &str| format!("[output.{name}]\nfile = '{name}'\n{more}\n");
    let mut server = start(&(table("kept", "") + &table("old", "")), &["--threads", "2"]);
    let reload = |config: String, answer| {
        fs::write(server.dir.path().join("etc/logd.toml"), config).unwrap();
        server.signal(rustix::process::Signal::HUP);
        server.says(answer);
    };
    let mut streams = [server.connect(), server.connect()];
    let mut send = |numbers: std::ops::Range<usize>| {
        for (number, sender) in numbers.flat_map(|number| [(number, 0), (number, 1)]) {
            streams[sender].write_all(numbered(sender, number).as_bytes()).unwrap();
        }
    };
    send(0..200);
    reload(table("kept", "severity = 'loud'"), "logd.toml:3: severity: expected one of");
    reload(table("kept", "") + "[output.bad]\nfile = 'missing/file'", "cannot open");
    reload("max-frame = '1K'\n".to_owned() + &table("kept", ""), "without a restart");
    send(200..400);
    reload(table("kept", "sync-interval = 0") + &table("new", ""), "reloaded the outputs");
    send(400..600);
    drop(streams);
    server.terminate();
    let of = |name| records(&server.dir.path().join("etc").join(name));
    assert_eq!(count_in_order(of("kept"), 2), [600; 2]);
    assert_eq!(count_in_order(of("old").into_iter().chain(of("new")), 2), [600; 2]);
    assert!(of("new").len() >= 200);
}

#[test]
fn check_names_each_mistake_and_makes_no_file() {
    let dir = TempDir::new().unwrap();
    let check = |config: &str| {
        fs::write(dir.path().join("logd.toml"), config).unwrap();
        let output = logd(&["--check", "-c", "logd.toml"]).current_dir(&dir).output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    for (config, words) in [
        (
            "tcp = 514\nseverty = 'err'",
            "logd.toml:2: unknown key \"severty\" (the nearest is severity)",
        ),
        ("file = 5", "logd.toml:1: file: expected text in quotes"),
        ("file = “a”", "curly quotes"),
        ("keep = true", "expected text in quotes, not a TOML boolean"),
        ("severity = ['err', 'info']", "it takes one value"),
        ("[output.a]\nfile = 'a'\ntcp = 514", "logd.toml:3: tcp is for the top of the file"),
        (
            "\n[output.a]\nseverity = 'err'",
            "logd.toml:2: an output needs file, template or forward",
        ),
        ("[[output]]\nfile = 'a'", "an output needs a name"),
        ("[output.a]\nfile = 'a'\n[output.b]\nfile = './a'", "logd.toml:3: two outputs write to"),
        ("forward = 'relp://a:1'", "needs --queue"),
        ("forward = '@@a:514'", "expected relp://HOST:PORT"),
        ("forward = 'tcp://a'\nqueue = 'q'\nforward-ca = 'ca.pem'", "nothing would be encrypted"),
        ("forward = 'tls://a'\nqueue = 'q'\nforward-ca = 'ca.pem'", "ca.pem"),
        ("host = 'a, b'", "for several, write"),
        ("file = 'missing/a'", "cannot open missing/a"),
    ] {
        let (code, said) = check(config);
        assert!(code == Some(1) && said.contains(words), "{config}: {said}");
    }
    let manual =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/logd-relay.md"))
            .unwrap();
    let example = manual.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(
        check(&example.replace("/var/log/", "")),
        (Some(0), "the settings are good\n".into())
    );
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
}
