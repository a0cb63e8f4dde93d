//! However clients use the proxy, they leave room for others and for health checks.

use std::net::TcpListener;
use std::process::Command;

use crate::support::*;

const DESCRIPTORS: usize = 256;

/// A server with few descriptors. Its backend for `/silent` never answers.
fn serve() -> (Server, TcpListener) {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let script = format!(r#"ulimit -n {DESCRIPTORS} && exec "$0" serve "$@""#);
    let mut command = with_defaults(Command::new("sh"));
    command.args(["-c", &script, LAPIO]);
    command.arg(format!("--proxy=/silent=http://{}", silent.local_addr().unwrap()));
    (Server::start(command.arg(format!("--proxy=/={}", echoing_backend()))), silent)
}

#[test]
fn backends_leave_the_last_descriptors_to_health_checks() {
    let (server, _silent) = serve();
    let mut clients: Vec<_> = (0..DESCRIPTORS / 16 * 11).map(|_| server.connect()).collect();
    assert_eq!(clients.last_mut().unwrap().ask("/").reply().status, 200);
    clients.iter_mut().for_each(|client| _ = client.ask("/silent"));
    server.message("descriptors are running out");
    server.admin.get("/health").assert(200, "ok\n");
    assert!(!server.admin.get("/metrics").text().lines().any(|line| {
        line.starts_with("lapio_http_backend_failures_total") && !line.ends_with(" 0")
    }));
}

#[test]
fn a_few_http2_connections_cannot_hold_every_place() {
    let (server, _silent) = serve();
    block_on(async {
        let mut held = Vec::new();
        for _ in 0..10 {
            let mut sender = server.http2().connect_http2().await;
            let mut ask = async |url| {
                std::future::poll_fn(|cx| sender.poll_ready(cx)).await.unwrap();
                sender.send_request(http::Request::get(url).body(()).unwrap(), true).unwrap()
            };
            let first = ask("http://a/").await;
            for _ in 0..90 {
                held.push(ask("http://a/silent").await);
            }
            assert_eq!(first.0.await.unwrap().status(), 200);
        }
        let newcomer = server.http2().connect_http2().await;
        let all = (0..50).map(|_| {
            let newcomer = newcomer.clone();
            tokio::spawn(async move { start_http2(&newcomer, "GET", "/", &[]).await })
        });
        for response in all.collect::<Vec<_>>() {
            assert_eq!(response.await.unwrap().unwrap().status(), 200);
        }
    });
}

#[test]
fn an_idle_websocket_does_not_hold_up_a_stop() {
    let rule = format!("--proxy=/={}", echoing_backend());
    let mut server = Server::start(lapio().args(["serve", &rule, "--shutdown-timeout=1h"]));
    let mut socket = server.connect();
    socket.send("GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
    assert_eq!(socket.head().status, 101);
    server.signal(rustix::process::Signal::TERM);
    assert!(server.exit_status().success());
}
