//! A sender, a relay and a collector in the simulator, through crashes, kills, partitions, full disks
//! and failed syncs. No message that was acknowledged is lost, and their order is kept.
//!
//! `LAPIO_SEEDS=10000 cargo test --release -p lapio-cli simulated` is the long search.

use super::control::Control;
use super::settings::Settings;
use super::{Args, server};
use clap::{Args as _, FromArgMatches};
use lapio::net::TcpStream;
use lapio::sim::{self, Faults, Host, Simulator};
use lapio::testing::sometimes;
use lapio::time::{sleep, timeout};
use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

const FAULTS: Faults =
    Faults::COMMON.resets(0.005).partitions(0.002).pauses(0.0005).clock_jumps(0.002);
const MESSAGES: u64 = 40;
const RELAY: &str = "--relp :2514 --forward relp://collector:2514 --queue /queue --queue-size 4K";
const COLLECTOR: &str = "--relp :2514 --output-template /logs/{host}.jsonl --max-open-files 2";
const HOSTS: u64 = 3;
/// Longer than any outage that is left when the faults end.
const RECOVERY: Duration = Duration::from_secs(700);

fn millis(most: u64) -> Duration {
    Duration::from_micros(sim::random(0..most * 1000))
}

async fn logd(flags: &str, control: Arc<Control>) -> io::Result<()> {
    let command = Args::augment_args(clap::Command::new("logd").no_binary_name(true));
    let matches = command.mut_args(|arg| arg.env(None)).get_matches_from(flags.split(' '));
    let mut settings = Settings::read(&Args::from_arg_matches(&matches).unwrap())?;
    settings.zone = jiff::tz::TimeZone::UTC;
    server::run(settings, Default::default(), control, async || std::future::pending().await).await
}

/// Starts logd again whenever it has ended, as a service manager would, and ends it now and then.
async fn supervise(host: Host, flags: &'static str, is_rough: Rc<Cell<bool>>) {
    loop {
        let control = Arc::<Control>::default();
        let (its_control, is_rough) = (control.clone(), is_rough.clone());
        let striking = lapio::spawn(async move {
            sleep(millis([30, 3000, 20_000][sim::random(0..3) as usize])).await;
            match sim::random(0..3) {
                _ if !is_rough.get() => {}
                0 => host.crash(),
                1 => host.kill(),
                _ => control.ask_to_stop(),
            }
        });
        if let Some(outcome) = host.spawn(async move || logd(flags, its_control).await).await {
            sim::note(format_args!("logd has ended: {outcome:?}"));
            sometimes("logd stops in good order", outcome.is_ok());
            sometimes(
                "a sync fails",
                outcome.is_err_and(|error| error.to_string().contains("cannot sync")),
            );
            host.kill();
        }
        striking.abort();
        sleep(millis(500)).await;
    }
}

/// Sends from the first that is not acknowledged, a few at a time, until something fails.
async fn send_some(acknowledged: &Cell<u64>) -> io::Result<()> {
    let stream = TcpStream::connect("relay:2514").await?;
    stream.send("1 open 30 relp_version=0\ncommands=syslog\n").await?;
    stream.recv_until("commands=syslog\n", 200).await?;
    while acknowledged.get() < MESSAGES {
        let numbers = acknowledged.get()..MESSAGES.min(acknowledged.get() + sim::random(1..6));
        for number in numbers.clone() {
            // Some are long enough for a crash to tear them.
            let padding = "x".repeat(if number % 4 == 0 { 900 } else { 0 });
            let message = format!("<14>1 - h{} app {number} - - {padding}", number % HOSTS);
            drop(stream.send(format!("{} syslog {} {message}\n", number + 2, message.len())));
        }
        for number in numbers {
            if stream.recv_until("\n", 100).await?
                != format!("{} rsp 6 200 OK\n", number + 2).as_bytes()
            {
                return Ok(());
            }
            acknowledged.set(number + 1);
        }
        sleep(millis(400)).await;
    }
    Ok(())
}

/// The numbers in each host's file, with their repeats.
async fn stored() -> Vec<Vec<u64>> {
    let mut all = Vec::new();
    for host in 0..HOSTS {
        let bytes = lapio::fs::read(format!("/logs/h{host}.jsonl")).await.unwrap_or_default();
        let mut numbers = Vec::new();
        for line in bytes.split(|&byte| byte == b'\n') {
            let record = serde_json::from_slice::<serde_json::Value>(line).unwrap_or_default();
            let number = record["pid"].as_str().and_then(|pid| pid.parse().ok());
            sometimes("a message is repeated", number.is_some_and(|it| numbers.contains(&it)));
            numbers.extend(number);
        }
        all.push(numbers);
    }
    all
}

#[test]
fn no_acknowledged_message_is_lost() {
    Simulator::new().faults(FAULTS).check((0..100).chain([955]), async || {
        let [relay, collector] = ["relay", "collector"].map(Host::new);
        let (is_rough, acknowledged) = (Rc::new(Cell::new(true)), Cell::new(0));
        let supervisors = [(relay, RELAY), (collector, COLLECTOR)]
            .map(|(host, flags)| lapio::spawn(supervise(host, flags, is_rough.clone())));
        while acknowledged.get() < MESSAGES {
            let _ = timeout(Duration::from_secs(20), send_some(&acknowledged)).await;
            sleep(millis(500)).await;
        }
        sleep(millis(3000)).await;
        is_rough.set(false);
        sim::set_faults(Faults::NONE);
        sleep(RECOVERY).await;

        // Only what was synced counts.
        supervisors.iter().for_each(|supervisor| supervisor.abort());
        collector.crash();
        for (host, numbers) in (0..).zip(collector.spawn(stored).await.unwrap()) {
            let mut found = numbers.iter();
            let missing =
                (host..MESSAGES).step_by(HOSTS as usize).find(|sent| !found.any(|it| it == sent));
            assert_eq!(missing, None, "it is lost or out of order in {numbers:?}");
        }
    });
}
