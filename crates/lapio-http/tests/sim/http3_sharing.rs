//! How HTTP/3 shares out a slow link among streams, and a loop's memory among connections.

use std::time::Duration;

use futures_util::future::join_all;
use lapio::sim::{Host, Simulator};
use lapio::time::{self, sleep};
use quinn_proto::TransportConfig;

use crate::app::content;
use crate::http3::{SECOND, Server, ok};
use crate::quic::*;

const KIB: usize = 1024;
const ROUND_TRIP: Duration = Duration::from_millis(100);

/// Runs a client on another host. Its window is more than the link carries in a test. It must have
/// an end, since a failure is run again without the slow link.
async fn from_afar(bytes_per_second: u64, visit: impl AsyncFnOnce(Client) + Send + 'static) {
    let (server, near, far) = (Server::start(|_| ()).await, Host::current(), Host::new("far"));
    for (from, to) in [(near, far), (far, near)] {
        from.set_link(to, ROUND_TRIP / 2, bytes_per_second);
    }
    let roots = server.roots.clone();
    let visiting = far.spawn(async move || {
        let mut transport = TransportConfig::default();
        transport.stream_receive_window((16_u32 << 20).into());
        visit(Client::connect((near.ip(), 443).into(), roots, transport).await.unwrap()).await;
    });
    visiting.await.unwrap();
}

/// Here the endless response always has bytes that wait for the congestion window.
#[test]
fn a_download_that_fills_the_link_lets_other_responses_pass() {
    Simulator::new().check(0..2, async || {
        from_afar(100_000, async |client| {
            let _video = client.start("GET /endless", &[]).await.unwrap();
            sleep(SECOND).await;
            for (len, urgency) in [(100, "u=3"), (30_000, "u=3"), (200_000, "u=0")] {
                let line = format!("GET /bytes?{len}");
                let sheet = client.start(&line, &[("priority", urgency)]).await.unwrap();
                // The link itself queues for up to 10 s, and drops what comes then.
                let reply = time::timeout(120 * SECOND, sheet.reply()).await.expect(&line);
                assert!(reply == ok(content(len)));
            }
        })
        .await
    });
}

#[test]
fn an_upload_that_is_read_as_it_comes_gets_its_whole_window() {
    Simulator::new().check(0..2, async || {
        from_afar(10_000_000, async |client| {
            let upload = client.start("POST /read-later?0", &[]).await.unwrap();
            // As from a link that spaces packets out, so that they never pile up in the server.
            let send_2_mib = async || {
                for _ in 0..1024 {
                    upload.write(&frame(DATA, &[0; 2 * KIB])).await.unwrap();
                    sleep(Duration::from_micros(300)).await;
                }
            };
            // The congestion window opens meanwhile.
            send_2_mib().await;
            let began = time::now();
            send_2_mib().await;
            let round_trips = (time::now() - began).div_duration_f32(ROUND_TRIP);
            assert!(round_trips < 8.0, "{round_trips}");
        })
        .await
    });
}

#[test]
fn an_idle_connection_from_before_a_reload_gives_way_to_a_newcomer() {
    Simulator::new().check(0..2, async || {
        let server = Server::start(|limits| limits.connections = 1).await;
        let idle = server.connect().await;
        assert_eq!(idle.get("/bytes?0").await, ok(""));
        sleep(SECOND).await;
        server.reload().await;
        assert_eq!(server.connect().await.get("/bytes?0").await, ok(""));
        assert_eq!(idle.closed().await, Failure::Closed(NO_ERROR));
    });
}

/// Starts uploads that nobody reads, each of which asks for a window of its own.
async fn start_uploads(client: &Client, count: usize) -> Vec<Stream> {
    let start = async || {
        let upload = client.start("POST /hang", &[]).await.unwrap();
        upload.write(&frame(DATA, &[0; 17 * KIB])).await.unwrap();
        upload
    };
    let mut uploads = Vec::new();
    for _ in 0..count {
        uploads.push(start().await);
    }
    uploads
}

/// How many of the uploads can send 400 KiB more, one after the other.
async fn count_roomy(uploads: &[Stream]) -> usize {
    let (data, mut count) = (frame(DATA, &[0; 400 * KIB]), 0);
    for upload in uploads {
        count += usize::from(time::timeout(10 * SECOND, upload.write(&data)).await.is_ok());
    }
    count
}

#[test]
fn once_a_loop_has_no_windows_left_for_many_uploads_a_connection_still_gets_two() {
    Simulator::new().check(0..1, async || {
        let server = Server::start(|_| ()).await;
        let greedy = join_all([(); 3].map(|()| server.connect())).await;
        join_all(greedy.iter().map(|client| start_uploads(client, 90))).await;
        sleep(10 * SECOND).await;
        server.reload().await;
        let (scanted, later) = (server.connect().await, server.connect().await);
        assert_eq!(count_roomy(&start_uploads(&scanted, 4).await).await, 2);
        greedy.iter().for_each(Client::close);
        sleep(SECOND).await;
        assert_eq!(count_roomy(&start_uploads(&later, 4).await).await, 4);
    });
}

#[test]
fn once_stalled_downloads_hold_a_loop_s_memory_a_connection_gets_64_kib() {
    Simulator::new().check(0..1, async || {
        let server = Server::start(|_| ()).await;
        let stall = async |line, count| {
            let mut transport = TransportConfig::default();
            transport.stream_receive_window(200_u32.into());
            let client = server.connect_with(transport).await.unwrap();
            for _ in 0..count {
                client.start(line, &[]).await.unwrap();
            }
            client
        };
        // Each holds 8 chunks of 64 KiB, so together they ask for more than 128 MiB.
        let mut greedy = Vec::new();
        for _ in 0..260 {
            greedy.push(stall("GET /bytes?270000", 8).await);
        }
        let _scanted = stall("GET /endless", 50).await;
        sleep(SECOND).await;
        // Each stream that gets a turn takes 4 KiB of a piece of 10,000 bytes.
        assert!((1..=16).contains(&(server.app.produced() / 10_000)), "{}", server.app.produced());
        assert!(server.connect().await.get("/bytes?270000").await == ok(content(270_000)));
        greedy.iter().for_each(Client::close);
        sleep(10 * SECOND).await;
        assert_eq!(server.app.produced(), 50 * 10_000);
    });
}
