//! One-way partitions, slow links, wrong clocks, pauses, kills, and disks that lie.

use crate::support::{HOUR, SECOND, on, outcomes, pattern, stream_to_peer};
use lapio::fs::{self, File};
use lapio::net::{TcpListener, TcpStream, UdpSocket};
use lapio::sim::{self, Faults, Host, Simulator};
use lapio::time::{self, sleep, timeout};
use std::future::pending;
use std::io::ErrorKind;
use std::time::Duration;

const MILLI: Duration = Duration::from_millis(1);

/// Whether a datagram gets from one host to the other within a tenth of a second.
async fn reaches(from: Host, to: Host) -> bool {
    let port = sim::random(1000..30_000) as u16;
    let heard = to.spawn(async move || {
        let socket = UdpSocket::bind(("0.0.0.0", port)).unwrap();
        timeout(SECOND / 10, socket.recv_from()).await.is_ok()
    });
    sleep(MILLI).await;
    on(from, async move || {
        UdpSocket::bind("0.0.0.0:0")?.send_to("ping", (to.ip(), port).into()).await
    })
    .await;
    heard.await.unwrap()
}

#[test]
fn one_way_partition_stops_datagrams_one_way_and_connects_both_ways() {
    Simulator::new().check(0..20, async || {
        let (main, other) = (Host::current(), Host::new("other"));
        let _listener = TcpListener::bind("0.0.0.0:80").unwrap();
        for (from, to) in [(main, other), (other, main)] {
            from.partition_one_way(to);
            assert_eq!([reaches(from, to).await, reaches(to, from).await], [false, true]);
            let connect = other.spawn(async || TcpStream::connect("main:80").await.map(drop));
            assert_eq!(connect.await.unwrap().unwrap_err().kind(), ErrorKind::TimedOut);
            to.heal(from);
            assert!(reaches(from, to).await);
        }
    });
}

#[test]
fn stream_that_hears_no_acknowledgement_delivers_once_and_then_stalls() {
    for heals in [false, true] {
        Simulator::new().check(0..20, async || {
            let (peer, stream) = stream_to_peer(async move |stream| {
                for word in ["one", "two"] {
                    sleep(SECOND).await;
                    stream.send(word).await.unwrap();
                }
                let error = stream.recv().await.err().map(|error| error.kind());
                assert_eq!(error, (!heals).then_some(ErrorKind::TimedOut));
            })
            .await;
            Host::current().partition_one_way(peer);
            assert_eq!(stream.recv_exact(3).await.unwrap(), b"one");
            assert!(timeout(10 * SECOND, stream.recv()).await.is_err());
            if heals {
                peer.heal(Host::current());
                assert_eq!(stream.recv_exact(3).await.unwrap(), b"two");
                stream.shutdown_write().await.unwrap();
            }
            sleep(HOUR).await;
        });
    }
}

#[test]
fn slow_link_delays_every_byte_and_limits_the_rate_in_one_direction() {
    Simulator::new().check(0..20, async || {
        let (peer, stream) = stream_to_peer(async |stream| {
            for len in [1, 1, 100_000, 100_000] {
                stream.recv_exact(len).await.unwrap();
                stream.send("!").await.unwrap();
            }
        })
        .await;
        let answer_to = async |len| {
            let start = time::now();
            drop(stream.send(vec![0; len]));
            stream.recv_exact(1).await.unwrap();
            (time::now() - start).as_millis()
        };
        Host::current().set_link(peer, 100 * MILLI, 50_000);
        // The second leaves while the first is under way, and must not arrive with it.
        drop(stream.send("1"));
        sleep(90 * MILLI).await;
        let start = time::now();
        assert!((10..15).contains(&answer_to(1).await));
        stream.recv_exact(1).await.unwrap();
        assert!((100..120).contains(&(time::now() - start).as_millis()));
        assert!((2000..2400).contains(&answer_to(100_000).await));
        Host::current().set_link(peer, Duration::ZERO, u64::MAX);
        assert!(answer_to(100_000).await < 20);
    });
}

#[test]
fn slow_link_drops_the_datagrams_that_it_cannot_queue() {
    Simulator::new().check(0..3, async || {
        let (socket, far) = (UdpSocket::bind("0.0.0.0:53").unwrap(), Host::new("far"));
        far.set_link(Host::current(), MILLI, 1000);
        let to = (Host::current().ip(), 53).into();
        for _ in 0..30 {
            on(far, async move || UdpSocket::bind("0.0.0.0:0")?.send_to(vec![0; 1000], to).await)
                .await;
        }
        let mut count = 0;
        while timeout(HOUR, socket.recv_from()).await.is_ok() {
            count += 1;
        }
        assert_eq!(count, 11);
    });
}

#[test]
fn calendar_jumps_for_one_host_and_its_files_but_not_for_its_timers() {
    Simulator::new().check(0..10, async || {
        let (host, date) = (Host::new("wrong"), time::system_time());
        let sleeper = host.spawn(async || {
            let start = time::now();
            sleep(2 * SECOND).await;
            fs::write("/file", "").await.unwrap();
            let written = fs::metadata("/file").await.unwrap().modified();
            (time::now() - start, [time::system_time(), written])
        });
        sleep(SECOND).await;
        host.set_system_time(date - HOUR);
        let (slept, dates) = sleeper.await.unwrap();
        assert_eq!(slept.as_secs(), 2);
        assert_eq!(dates.map(|it| it.duration_since(date - HOUR).unwrap().as_secs()), [1, 1]);
        assert_eq!(time::system_time().duration_since(date).unwrap().as_secs(), 2);
    });
}

#[test]
fn timers_go_by_their_hosts_rate_even_if_it_changes_meanwhile() {
    Simulator::new().check(0..10, async || {
        let (host, start) = (Host::new("fast"), time::now());
        host.set_clock_rate(0.5);
        let sleeper = host.spawn(async || {
            let start = time::now();
            sleep(100 * SECOND).await;
            time::now() - start
        });
        sleep(40 * SECOND).await;
        host.set_clock_rate(4.0);
        assert_eq!(sleeper.await.unwrap().as_secs(), 100);
        assert_eq!((time::now() - start).as_secs(), 40 + 80 / 4);
    });
}

#[test]
fn paused_host_runs_nothing_but_its_kernel_takes_connections() {
    Simulator::new().check(0..20, async || {
        let host = Host::new("server");
        host.spawn(async || {
            let stream = TcpListener::bind("0.0.0.0:80")?.accept().await?.0;
            stream.send(stream.recv_exact(4).await?).await
        });
        sleep(MILLI).await;
        let start = time::now();
        host.pause(HOUR);
        let stream = TcpStream::connect("server:80").await.unwrap();
        stream.send("ping").await.unwrap();
        assert!(time::now() - start < SECOND);
        assert_eq!(stream.recv_exact(4).await.unwrap(), b"ping");
        assert_eq!((time::now() - start).as_secs(), HOUR.as_secs());

        host.pause(Duration::MAX);
        host.crash();
        host.spawn(async || ()).await.unwrap();
        assert!(time::now() - start < HOUR + SECOND, "the pause outlived a crash");
    });
}

#[test]
fn kill_resets_peers_and_keeps_unsynced_writes_until_a_crash() {
    let after_crash = outcomes(Simulator::new(), async || {
        let (peer, stream) = stream_to_peer(async |stream| {
            struct Farewell(TcpStream, File);
            impl Drop for Farewell {
                fn drop(&mut self) {
                    drop((self.0.send("bye"), self.1.write_at(0, "bye")));
                }
            }
            let (_listener, file) = (TcpListener::bind("0.0.0.0:80"), File::create("/file").await);
            let farewell = Farewell(stream, file.unwrap());
            farewell.1.write_at(0, "unsynced").await.unwrap();
            pending().await
        })
        .await;
        sleep(SECOND).await;
        peer.kill();
        let ended = timeout(SECOND, stream.recv()).await.unwrap();
        assert_eq!(ended.unwrap_err().kind(), ErrorKind::ConnectionReset);
        let refused = TcpStream::connect("peer:80").await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::ConnectionRefused);
        let restart = async || TcpListener::bind("0.0.0.0:80").and(fs::read("/file").await);
        assert_eq!(&on(peer, restart).await[..], b"unsynced");
        peer.kill();
        peer.crash();
        peer.spawn(restart).await.unwrap().is_ok_and(|found| &found[..] == b"unsynced")
    });
    assert_eq!(after_crash, [false, true].into());
}

/// What a file of four sectors holds once `new` is written over its second, under `faults`.
async fn overwritten(faults: Faults, old: &[u8], new: &[u8]) -> Vec<u8> {
    let file = File::create("/file").await.unwrap();
    file.write_at(0, old.to_vec()).await.unwrap();
    sim::set_faults(faults);
    file.write_at(512, new.to_vec()).await.unwrap();
    file.sync_all().await.unwrap();
    fs::read("/file").await.unwrap().to_vec()
}

#[test]
fn corrupted_write_succeeds_with_one_bit_wrong() {
    Simulator::new().check(0..50, async || {
        let found = overwritten(Faults::NONE.corrupted_blocks(1.0), &[0; 2048], &[0; 512]).await;
        let ones = |bytes: &[u8]| bytes.iter().map(|byte| byte.count_ones()).sum::<u32>();
        assert_eq!((found.len(), ones(&found), ones(&found[512..1024])), (2048, 1, 1));
    });
}

#[test]
fn misdirected_write_succeeds_over_another_sector() {
    let sectors = outcomes(Simulator::new(), async || {
        let (mut expected, new) = (pattern(1, 2048), [0; 512]);
        let found = overwritten(Faults::NONE.misdirected_writes(1.0), &expected, &new).await;
        let sector = found.chunks(512).position(|sector| sector == new).unwrap();
        expected[sector * 512..][..512].fill(0);
        assert!(found == expected);
        sector
    });
    assert_eq!(sectors, [0, 2, 3].into());
}

#[test]
fn corruption_at_rest_is_silent_and_survives_a_sync_and_a_crash() {
    Simulator::new().check(0..20, async || {
        let db = Host::new("db");
        on(db, async || fs::write("/file", "bbb").await).await;
        let modified = async || Ok(fs::metadata("/file").await?.modified());
        let before = on(db, modified).await;
        db.corrupt("/file", 1).unwrap();
        assert_eq!(db.corrupt("/file", 3).unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(db.corrupt("/none", 0).unwrap_err().kind(), ErrorKind::NotFound);
        on(db, async || File::open("/file").await?.sync_all().await.and(fs::sync_dir("/").await))
            .await;
        db.crash();
        assert_eq!(&on(db, async || fs::read("/file").await).await[..], b"bcb");
        assert_eq!(on(db, modified).await, before);
    });
}

#[test]
fn each_further_kind_strikes_by_chance_and_none_is_among_all() {
    let kinds = [
        ("ONE-WAY", Faults::NONE.one_way_partitions(0.2)),
        ("SLOW", Faults::NONE.slow_links(0.2)),
        ("PAUSE", Faults::NONE.pauses(0.2)),
        ("CLOCK jumps", Faults::NONE.clock_jumps(0.2)),
        ("CLOCK runs", Faults::NONE.clock_drifts(0.2)),
        ("CORRUPTED", Faults::NONE.corrupted_blocks(0.5)),
        ("MISDIRECTED", Faults::NONE.misdirected_writes(0.5)),
    ];
    let struck = |faults| {
        let (sender, lines) = std::sync::mpsc::channel();
        let simulator = Simulator::new().faults(faults);
        outcomes(simulator.trace(move |line| sender.send(line.to_owned()).unwrap()), async || {
            let (_listener, host) = (TcpListener::bind("0.0.0.0:80"), Host::new("host"));
            let program = async || {
                fs::write("/file", "data").await.and(TcpStream::connect("main:80").await).map(drop)
            };
            drop(host.spawn(program).await);
        });
        let trace = String::from_iter(lines);
        Vec::from_iter(kinds.iter().map(|(word, _)| *word).filter(|word| trace.contains(word)))
    };
    assert_eq!(struck(Faults::COMMON), [""; 0]);
    assert!(!format!("{:?} ", Faults::ALL).replace(',', " ").contains(": 0.0 "), "it lacks a kind");
    for (word, faults) in kinds {
        assert_eq!(struck(faults), [word]);
    }
}
