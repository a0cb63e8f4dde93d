//! Limits that hold however clients behave.

use crate::support::*;

#[test]
fn a_client_that_stops_reading_is_closed() {
    let site = huge_site();
    site.write("small", pattern(30_000));
    let server = site.serve(&["--send-timeout=200ms"]);
    let (mut large, mut many) = (server.connect(), server.connect());
    let head = large.ask("/huge").head();
    many.send("GET /small HTTP/1.1\r\nHost: a\r\n\r\n".repeat(1000)).head();
    eventually("both are closed", || server.metric("open_connections") == 0);
    assert!(large.body(head).is_err());
    assert!(server.metric(r#"responses_total{class="2xx"}"#) < 1000);
}

#[test]
fn at_the_limit_idle_connections_go_first_then_503_then_recovery() {
    let site = huge_site();
    let server = site.serve(&["--max-connections=2"]);
    let [mut older, mut newer] = [(); 2].map(|()| {
        let mut connection = server.connect();
        connection.ask("/a").reply().assert(200, "a");
        connection
    });
    let mut third = server.connect();
    assert_eq!(third.ask("/huge").head().status, 200);
    older.assert_closed();
    assert_eq!(newer.ask("/huge").head().status, 200);

    let refused = server.http1().get("/a");
    assert_eq!((refused.status, &*refused.header("retry-after")), (503, "1"));
    assert_eq!(server.admin.get("/health").status, 200);
    drop(third);
    eventually("the place is free", || server.metric("open_connections") == 1);
    server.http1().get("/a").assert(200, "a");
}

#[test]
fn clients_that_never_finish_asking_cannot_hold_every_place() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve(&["--max-connections=1", "--head-timeout=1h"]);
    let mut dawdler = server.connect();
    dawdler.send("GET /");
    eventually("another client is served", || server.http1().get("/a").status == 200);
    assert_eq!(dawdler.last_reply(false).status, 408);
}

#[test]
fn the_cache_stays_within_its_limits() {
    let site = Site::new(&[]);
    for number in 0..40 {
        site.write(format!("small{number}"), vec![number; 10_000]);
        site.write(format!("large{number}"), vec![number; 40_000]);
    }
    let server = site.serve(&["--cache-size=100K", "--cache-files=5"]);
    server.warm("/large39", &[]);
    let mut connection = server.connect();
    for number in 0..40 {
        connection.ask(&format!("/small{number}")).reply().assert(200, vec![number; 10_000]);
        connection.ask(&format!("/large{number}")).reply().assert(200, vec![number; 40_000]);
        assert_eq!(connection.ask(&format!("/missing{number}")).reply().status, 404);
    }
    assert!((80 << 10..=100 << 10).contains(&server.metric("cache_bytes")));
    assert!((1..=5).contains(&server.metric("cache_open_files")));
}

#[test]
fn a_file_in_use_outlasts_a_scan_that_overflows_the_cache() {
    let site = Site::new(&[("hot", "hot")]);
    (0..40).for_each(|number| site.write(format!("cold{number}"), vec![number; 10_000]));
    // A mount anywhere on the machine has the file loaded again, so it may take several tries.
    eventually("only the scan misses", || {
        let server = site.serve(&["--cache-size=100K"]);
        ["/cold39", "/hot"].iter().for_each(|target| server.warm(target, &[]));
        let (mut connection, misses) = (server.connect(), server.metric("cache_misses_total"));
        for number in 0..39 {
            connection.ask(&format!("/cold{number}")).reply().assert(200, vec![number; 10_000]);
        }
        connection.ask("/hot").reply().assert(200, "hot");
        server.metric("cache_misses_total") - misses == 39
    });
}

#[test]
fn slow_readers_share_a_budget_and_starve_nobody() {
    let site = huge_site();
    let server = site.serve(&["--read-ahead=1M"]);
    block_on(async {
        let mut stalled = Vec::new();
        for _ in 0..30 {
            let sender = server.http2().connect_http2().await;
            stalled.push(start_http2(&sender, "GET", "/huge", &[]).await.unwrap());
        }
        assert!((800 << 10..=1 << 20).contains(&server.metric("read_ahead_bytes")));
        let sender = server.http2().connect_http2().await;
        let response = start_http2(&sender, "GET", "/huge", &[("Range", "bytes=0-999999")]).await;
        finish_http2(response.unwrap()).await.unwrap().assert(206, pattern(1_000_000));
    });
    eventually("the budget is returned", || server.metric("read_ahead_bytes") == 0);
}

#[cfg(unix)]
#[test]
fn cached_files_are_closed_before_descriptors_run_out() {
    let site = Site::new(&[]);
    (0..100).for_each(|number| site.write(number.to_string(), vec![number; 40_000]));
    let script = r#"ulimit -n 64 && exec "$0" serve "$1" --cache-files=100"#;
    let mut command = with_defaults(std::process::Command::new("sh"));
    let server = Server::start(command.args(["-c", script, LAPIO]).arg(site.path("")));
    let mut connection = server.connect();
    for number in 0..100 {
        connection.ask(&format!("/{number}")).reply().assert(200, vec![number; 40_000]);
    }
}

#[test]
fn files_replaced_under_load_never_give_a_wrong_byte() {
    let site = Site::new(&[]);
    let version =
        |number: u8| vec![number; [100, 20_000, 100_000, 600_000][usize::from(number) % 4]];
    site.write("f", version(0));
    let server = site.serve_all(&["--threads=2"]);
    std::thread::scope(|scope| {
        let readers = server.all_clients().map(|client| {
            scope.spawn(move || {
                for _ in 0..100 {
                    let reply = client.get("/f");
                    reply.assert(200, version(reply.body[0]));
                }
            })
        });
        for number in
            (0..=u8::MAX).cycle().take_while(|_| !readers.iter().all(|it| it.is_finished()))
        {
            site.write("new", version(number));
            std::fs::rename(site.path("new"), site.path("f")).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
    });
}
