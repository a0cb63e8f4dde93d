//! Whatever holds the descriptors, some are left for new clients and for health checks.

use std::net::TcpStream;
use std::process::Command;

use socket2::{Domain, Socket, Type};

use crate::support::*;

const DESCRIPTORS: usize = 192;

/// A server whose files, named by number, are too large for the kernel to take.
fn serve(site: &Site, flags: &[&str]) -> Server {
    for number in 0..DESCRIPTORS {
        let file = std::fs::File::create(site.path(number.to_string())).unwrap();
        file.set_len(HUGE as u64).unwrap();
    }
    let script = format!(r#"ulimit -n {DESCRIPTORS} && exec "$0" serve "$@""#);
    let mut command = with_defaults(Command::new("sh"));
    command.args(["-c", &script, LAPIO]).arg(site.path(""));
    Server::start(command.args(flags))
}

/// A connection that takes little of what it is sent.
fn narrow(server: &Server) -> Raw<TcpStream> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.connect(&server.addresses[0].into()).unwrap();
    Raw::new(socket.into())
}

fn download(server: &Server, number: usize) -> (u16, Raw<TcpStream>) {
    let mut connection = narrow(server);
    (connection.ask(&format!("/{number}")).head().status, connection)
}

#[test]
fn idle_connections_make_way_for_the_files_of_downloads() {
    let site = Site::new(&[("a", "a")]);
    let server = serve(&site, &["--max-connections=10000", "--threads=2"]);
    let idle = || {
        let mut connection = server.connect();
        connection.ask("/a").reply().assert(200, "a");
        connection
    };
    let _before: Vec<_> = (0..DESCRIPTORS / 2).map(|_| idle()).collect();
    let downloads: Vec<_> = (0..DESCRIPTORS / 3).map(|it| download(&server, it)).collect();
    assert!(downloads.iter().all(|(status, _)| *status == 200));
    let _after: Vec<_> = (0..DESCRIPTORS / 2).map(|_| idle()).collect();
    server.admin.get("/health").assert(200, "ok\n");
}

#[test]
fn when_busy_connections_hold_the_descriptors_a_newcomer_is_told_at_once() {
    let site = Site::new(&[("a", "a")]);
    let server = serve(&site, &[&format!("--proxy=/live={}", echoing_backend())]);
    let tunnel = |_| {
        let mut connection = server.connect();
        let headers = "Host: a\r\nConnection: Upgrade\r\nUpgrade: websocket";
        let head = connection.send(format!("GET /live HTTP/1.1\r\n{headers}\r\n\r\n")).head();
        (head.status == 101).then_some(connection)
    };
    let tunnels: Vec<_> = (0..DESCRIPTORS).map_while(tunnel).collect();
    assert!((DESCRIPTORS / 3..DESCRIPTORS / 2).contains(&tunnels.len()), "{}", tunnels.len());
    server.message("descriptors are running out");
    assert_eq!(server.http1().get("/a").status, 503);
    server.admin.get("/health").assert(200, "ok\n");
    drop(tunnels);
    eventually("it recovers", || server.http1().get("/a").status == 200);
}

#[cfg(target_os = "linux")]
#[test]
fn connections_that_linger_count_against_the_limit() {
    let site = Site::new(&[]);
    let server = serve(&site, &["--max-connections=10"]);
    let open = || std::fs::read_dir(format!("/proc/{}/fd", server.process.id())).unwrap().count();
    let request = "GET /0 HTTP/1.1\r\nHost: a\r\nRange: bytes=0-30000\r\nConnection: close\r\n\r\n";
    let (before, mut unread) = (open(), Vec::new());
    for _ in 0..100 {
        let mut connection = narrow(&server);
        connection.send(request).0.get_ref().peek(&mut [0]).unwrap();
        unread.push(connection);
    }
    // Those that were refused last may be open too.
    assert!(open() - before <= 10 + 32 + 8, "{} more", open() - before);
}

#[test]
fn a_few_http2_connections_that_read_nothing_leave_files_for_the_others() {
    let site = Site::new(&[]);
    let server = serve(&site, &[]);
    block_on(async {
        let mut unread = Vec::new();
        for first in (0..DESCRIPTORS).step_by(DESCRIPTORS / 4) {
            let mut sender = server.http2().connect_http2().await;
            let mut responses = Vec::new();
            for number in first..first + DESCRIPTORS / 4 {
                let request = http::Request::get(format!("http://localhost/{number}")).body(());
                sender = sender.ready().await.unwrap();
                responses.push(sender.send_request(request.unwrap(), true).unwrap().0);
            }
            start_http2(&sender, "OPTIONS", "/", &[]).await.unwrap();
            unread.push(responses);
        }
        let newcomer = server.http2().connect_http2().await;
        let last = format!("/{}", DESCRIPTORS - 1);
        assert_eq!(start_http2(&newcomer, "GET", &last, &[]).await.unwrap().status(), 200);
        // Those that had to wait are served as their connection's earlier downloads end.
        let statuses = unread.pop().unwrap().into_iter().map(async |it| it.await.unwrap().status());
        let statuses = tokio::task::JoinSet::from_iter(statuses).join_all().await;
        assert!(statuses.iter().all(|status| *status == 200), "{statuses:?}");
    });
}
