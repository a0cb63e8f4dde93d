//! A real rsyslog as the sender, over RELP and TLS.

use crate::support::*;
use crate::tls::Authority;
use serde_json::json;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;

/// An rsyslog that forwards each line of `input` by `actions`, and waits while it cannot.
fn forward(dir: &Path, input: &str, global: &str, actions: &str) -> Process {
    fs::write(dir.join("input"), input).unwrap();
    let path = dir.to_str().unwrap();
    let config = format!(
        r#"global(workDirectory="{path}" {global})
           main_queue(queue.size="20000" queue.timeoutEnqueue="600000")
           module(load="imfile")
           module(load="omrelp")
           input(type="imfile" file="{path}/input" tag="shop:" facility="local3")
           if $inputname == "imfile" then {{ {actions} }}"#
    );
    rsyslog(dir, &config)
}

#[test]
#[ignore = "needs rsyslog-relp and rsyslog-gnutls"]
fn rsyslog_is_known_by_its_certificate_over_tls_and_relp() {
    let (server, tls, relp) = Authority::new("test").start(&["--tls-client-ca", "ca.pem"]);
    let [ca, cert, key] =
        ["ca.pem", "client.pem", "client.key"].map(|name| server.dir.path().join(name));
    let global = format!(
        "defaultNetstreamDriverCAFile={ca:?} defaultNetstreamDriverCertFile={cert:?} \
         defaultNetstreamDriverKeyFile={key:?}"
    );
    let (tls, relp) = (tls.port(), relp.port());
    let actions = format!(
        r#"action(type="omfwd" target="127.0.0.1" port="{tls}" protocol="tcp" TCP_Framing="octet-counted"
                  streamDriver="gtls" streamDriverMode="1" streamDriverAuthMode="x509/name"
                  streamDriverPermittedPeers="localhost")
           action(type="omrelp" target="127.0.0.1" port="{relp}" tls="on" tls.caCert={ca:?}
                  tls.myCert={cert:?} tls.myPrivKey={key:?} tls.authMode="name"
                  tls.permittedPeer="localhost")"#
    );
    let _rsyslog = forward(server.dir.path(), "order placed\n", &global, &actions);
    for record in [server.record(1), server.record(2)] {
        let expected =
            json!({"peer_name": "web1.example.net", "app": "shop", "message": "order placed"});
        assert_has(&record, expected);
    }
}

/// A file system of its own, which can be made too small.
struct Disk(TempDir);

impl Disk {
    fn new() -> Disk {
        let disk = Disk(TempDir::new().unwrap());
        disk.mount(&["-t", "tmpfs", "tmpfs"]);
        disk
    }

    fn set_size(&self, bytes: u64) {
        self.mount(&["-o", &format!("remount,size={bytes}")]);
    }

    fn mount(&self, args: &[&str]) {
        assert!(Command::new("mount").args(args).arg(self.0.path()).status().unwrap().success());
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.0.path()).status();
    }
}

#[test]
#[ignore = "needs rsyslog-relp, and root to mount a disk"]
fn no_record_of_a_million_is_missing_after_twenty_kills_and_a_full_disk() {
    const RECORDS: usize = 1_000_000;
    const KILLS: usize = 20;
    const ROOMY: u64 = 1 << 30;
    // Held here, so that the port stays this test's while no server runs.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let (sender_dir, disk) = (TempDir::new().unwrap(), Disk::new());
    let input: String = (0..RECORDS).map(|number| format!("n={number}\n")).collect();
    let action = format!(
        r#"action(type="omrelp" target="127.0.0.1" port="{port}" windowSize="1024"
                  action.resumeRetryCount="-1" action.resumeInterval="1" action.resumeIntervalMax="1")"#
    );
    let _rsyslog = forward(sender_dir.path(), &input, "", &action);

    let path = disk.0.path().join("out");
    File::create(&path).unwrap();
    let (mut reader, mut line) = (BufReader::new(File::open(&path).unwrap()), String::new());
    let (mut seen, mut distinct, mut repeats, mut torn) = (vec![false; RECORDS], 0, 0, 0);
    for life in 0..=KILLS {
        // Every fifth server fills the disk, and every other one of those is killed while it is full.
        let (fills, dies_full) = (life % 5 == 2, life % 10 == 2);
        disk.set_size(if fills { fs::metadata(&path).unwrap().len() + (1 << 20) } else { ROOMY });
        let mut command =
            logd_activated(&listener, &["--relp", &port, "-o", path.to_str().unwrap()]);
        let server = Server::spawn_as_is(TempDir::new().unwrap(), &mut command);
        if fills {
            server.says("No space left on device");
            if dies_full {
                continue;
            }
            disk.set_size(ROOMY);
        }
        let goal = RECORDS * (life + 1) / (KILLS + 1);
        eventually(|| {
            while reader.read_line(&mut line).unwrap() > 0 && line.ends_with('\n') {
                let number = line
                    .rsplit_once(r#""message":"n="#)
                    .and_then(|(_, rest)| rest.strip_suffix("\"}\n")?.parse::<usize>().ok());
                match number.map(|number| std::mem::replace(&mut seen[number], true)) {
                    Some(false) => distinct += 1,
                    Some(true) => repeats += 1,
                    None => torn += 1,
                }
                line.clear();
            }
            // A full disk takes the start of a line back, so that is read again.
            reader.seek(SeekFrom::Current(-(line.len() as i64))).unwrap();
            line.clear();
            (distinct >= goal).then_some(())
        });
    }
    println!("{distinct} records, {repeats} repeats, {torn} torn lines");
    assert!(distinct == RECORDS && torn <= KILLS);
}

#[test]
#[ignore = "needs rsyslog-relp"]
fn relay_between_two_rsyslogs_keeps_each_message_its_host_and_its_order() {
    const RECORDS: usize = 20_000;
    for (scheme, module) in [("relp", "imrelp"), ("tcp", "imptcp")] {
        let (far, near) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let out = far.path().join("out");
        let (relay, relp) = crate::relay::relay(
            TempDir::new().unwrap(),
            &format!("{scheme}://127.0.0.1:{port}"),
            &[],
        );
        let input: String = (0..RECORDS).map(|number| format!("n={number}\n")).collect();
        let action = format!(
            r#"action(type="omrelp" target="127.0.0.1" port="{}" windowSize="1024")"#,
            relp.port()
        );
        let _sender = forward(near.path(), &input, r#"localHostname="web1""#, &action);
        relay.says("cannot forward to");
        let config = format!(
            r#"main_queue(queue.workerThreads="1") module(load="{module}")
               input(type="{module}" address="127.0.0.1" port="{port}")
               template(name="t" type="string" string="%hostname% %app-name% %syslogfacility-text% %msg%\n")
               local3.* action(type="omfile" file={out:?} template="t")"#
        );
        let _collector = rsyslog(far.path(), &config);
        let expected: String =
            input.lines().map(|line| format!("web1 shop local3 {line}\n")).collect();
        let text = eventually(|| {
            fs::read_to_string(&out).ok().filter(|text| text.len() >= expected.len())
        });
        assert!(text == expected, "{}", &text[..200]);
    }
}

#[test]
#[ignore = "needs rsyslog-relp"]
fn rsyslog_goes_on_after_a_message_that_was_cut() {
    let mut server = Server::start(&["--relp", "0", "--max-frame", "480"]);
    let action = format!(
        r#"action(type="omrelp" target="127.0.0.1" port="{}")"#,
        server.address_of("relp").port()
    );
    let sender = forward(server.dir.path(), &format!("{}\nshort\n", "x".repeat(900)), "", &action);
    assert_eq!(server.record(2)["message"], "short");
    drop(sender);
    assert_eq!(server.stop().len(), 2);
}
