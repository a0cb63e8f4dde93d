//! When the output is synced, and what follows if that fails, as strace sees and arranges it.

use crate::relp::Client;
use crate::support::*;
use rustix::process::{Pid, Signal, kill_process};
use std::fs;
use std::process::ExitStatus;

/// A server under strace.
struct Traced {
    server: Server,
    pid: Pid,
}

impl Traced {
    fn start(strace: &[&str], args: &[&str]) -> Traced {
        let mut command = isolated("strace");
        command.args(["-f", "-y", "-s", "100000", "-o", "trace"]);
        command
            .args(["-e", "trace=execve,fsync,fdatasync,syncfs,write,pwritev2,sendto,sendmsg"])
            .args(strace);
        let server =
            Server::spawn(tempfile::tempdir().unwrap(), command.args([LAPIO, "logd"]).args(args));
        let trace = fs::read_to_string(server.dir.path().join("trace")).unwrap();
        let pid = Pid::from_raw(trace.split(' ').next().unwrap().parse().unwrap()).unwrap();
        Traced { server, pid }
    }

    fn trace(&self) -> String {
        fs::read_to_string(self.server.dir.path().join("trace")).unwrap()
    }

    fn stop(&mut self) -> ExitStatus {
        kill_process(self.pid, Signal::TERM).unwrap();
        self.server.exit_status()
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        // Killing strace alone would let the server run on.
        if matches!(self.server.process.0.try_wait(), Ok(None)) {
            let _ = kill_process(self.pid, Signal::KILL);
        }
    }
}

#[test]
#[ignore = "needs strace"]
fn records_are_synced_after_the_interval_and_at_a_stop() {
    for (interval, syncs_while_running) in [("50ms", 2), ("off", 0)] {
        let mut traced = Traced::start(&[], &["--output", "out", "--sync-interval", interval]);
        let syncs = |traced: &Traced| traced.trace().matches("fdatasync(").count();
        for count in 1..=2 {
            traced.server.send_udp("<14>hi");
            traced.server.record(count);
            eventually(|| (syncs(&traced) == count.min(syncs_while_running)).then_some(()));
        }
        assert!(traced.stop().success());
        assert_eq!(syncs(&traced), syncs_while_running.max(1));
    }
}

#[test]
#[ignore = "needs strace"]
fn relp_acknowledges_only_after_the_file_and_its_folders_are_synced_with_many_records_to_a_sync() {
    const RECORDS: u32 = 600;
    // A slow sync gives an early acknowledgement ample time to show.
    let slow = ["-e", "inject=fdatasync:delay_enter=30000"];
    let args = ["--relp", "0", "--output-template", "logs/{app}/a.jsonl", "--sync-interval", "off"];
    let mut traced =
        Traced::start(&slow, &[&args[..], &["--rotate-size=40K", "--keep=9"]].concat());
    let mut client = Client::connect(traced.server.address_of("relp"));
    for number in 2..2 + RECORDS {
        client.send("syslog", &format!("<14>app{}[1]: record-{number}", number % 2));
        std::thread::sleep(std::time::Duration::from_micros(200));
    }
    (2..2 + RECORDS).for_each(|number| client.expect_ack(number));
    assert!(traced.stop().success());

    // A sync covers the writes that had ended when it began. Another thread's line may come between
    // the start of a call and its end, which then names only the thread.
    let (mut written, mut folders) = (Vec::new(), Vec::new());
    let mut synced = Vec::<(&str, &str)>::new();
    let (mut calls, mut syncs, mut acks) = (std::collections::HashMap::new(), 0, 0);
    let trace = traced.trace();
    for line in trace.lines() {
        let thread = line.split(' ').next().unwrap();
        if !line.contains(" resumed>") {
            calls.insert(thread, (line, written.len()));
        }
        let (call, written_before) = calls[thread];
        let path = call.split(['<', '>']).nth(1).unwrap_or_default();
        let has_succeeded = !line.contains("<unfinished") && !line.contains(" = -1");
        if has_succeeded && call.contains("write") && path.ends_with("a.jsonl") {
            let numbers =
                call.split("record-").skip(1).map(|rest| rest.split('\\').next().unwrap());
            written.extend(numbers.map(|number| (path, number)));
        } else if has_succeeded && call.contains("fdatasync(") {
            synced.extend(written[..written_before].iter().filter(|(its, _)| *its == path));
            syncs += 1;
        } else if has_succeeded && call.contains("fsync(") {
            folders.push(path.to_owned());
        }
        for reply in line.split(r"\n").filter_map(|text| text.strip_suffix(" rsp 6 200 OK")) {
            let number = reply.rsplit('"').next().unwrap();
            let (path, _) = synced.iter().find(|(_, synced)| *synced == number).expect(number);
            for folder in std::path::Path::new(path).ancestors().skip(1).take(3) {
                assert!(folders.iter().any(|synced| folder == synced.as_str()), "{folder:?}");
            }
            acks += 1;
        }
    }
    assert_eq!(acks, RECORDS);
    assert!(syncs < RECORDS / 2, "{syncs} syncs");
}

#[test]
#[ignore = "needs strace"]
fn failed_sync_is_reported_acknowledges_nothing_and_fails_the_exit() {
    let failing = ["-e", "inject=fdatasync:error=EIO:when=1"];
    let mut traced = Traced::start(&failing, &["--relp", "0", "--output", "out"]);
    let address = traced.server.address_of("relp");
    let mut client = Client::connect(address);
    client.send("syslog", "<14>first try");
    assert_eq!(client.rest(), "0 serverclose 0\n");
    traced.server.says("cannot sync out, which may lack records: Input/output error");
    traced.server.says("must send its last messages again");

    // strace fails the first sync of each thread.
    eventually(|| {
        let mut client = Client::connect(address);
        client.send("syslog", "<14>second try");
        (client.line() == "2 rsp 6 200 OK\n").then_some(())
    });
    assert_eq!(traced.stop().code(), Some(1));
    traced.server.says("lapio: cannot sync out");
    assert!(fs::read_to_string(traced.server.path()).unwrap().contains("second try"));
}

#[test]
#[ignore = "needs strace"]
fn thousands_of_hosts_share_their_syncs_and_few_descriptors() {
    const HOSTS: usize = 1500;
    let args =
        ["--relp", "0", "--output-template", "logs/{app}/a.jsonl", "--max-open-files", "100"];
    let mut traced = Traced::start(&["--seccomp-bpf"], &args);
    let mut client = Client::connect(traced.server.address_of("relp"));
    for (round, first) in [(0, 2), (1, 2 + HOSTS as u32)] {
        (0..HOSTS)
            .for_each(|host| client.send("syslog", &format!("<14>1 - - {host} {round} - - hi")));
        (first..first + HOSTS as u32).for_each(|number| client.expect_ack(number));
    }
    // The acknowledgements came after a sync that began after the last write.
    let trace = traced.trace();
    let (last_write, last_ack) =
        (trace.rfind("a.jsonl>, ").unwrap(), trace.rfind("200 OK").unwrap());
    assert!(trace[last_write..last_ack].contains("sync"));
    assert!(traced.stop().success());
    let syncs = trace.matches("sync(").count() + trace.matches("syncfs(").count();
    assert!(trace.contains("syncfs(") && syncs < HOSTS / 2, "{syncs} syncs");
    let file = |host| traced.server.dir.path().join(format!("logs/{host}/a.jsonl"));
    assert_eq!(count_in_order((0..HOSTS).flat_map(|host| records(&file(host))), HOSTS), [2; HOSTS]);
}
