//! Who a client really is, and the limits on each.

use std::fs;
use std::io::Read;
use std::net::TcpStream;

use crate::support::*;

const FORWARDED: &str = "X-Forwarded-For";

/// A connection on which a proxy speaks for `client`.
fn on_behalf_of(client: &str, server: &Server) -> Raw<TcpStream> {
    let mut connection = server.connect();
    connection.send(format!("PROXY TCP4 {client} 127.0.0.1 4000 80\r\n"));
    connection
}

#[test]
fn only_a_trusted_proxy_is_believed_about_its_client() {
    let site = Site::new(&[]);
    let proxy = format!("--proxy=/api={}", echoing_backend());
    for (trusted, peer, told) in [
        ("127.0.0.0/8", "192.0.2.1", "198.51.100.9, 192.0.2.1, 127.0.0.1"),
        ("10.0.0.0/8", "127.0.0.1", "127.0.0.1"),
    ] {
        let log = site.beside(peer);
        let server = site.serve_all(&["--trusted-proxy", trusted, "--access-log", &log, &proxy]);
        for client in server.all_clients() {
            let asked = client.get_with("/api", &[(FORWARDED, "198.51.100.9, 192.0.2.1")]).text();
            assert!(asked.contains(&format!("{FORWARDED}: {told}\r\n")), "{asked}");
        }
        let logged = || fs::read_to_string(&log).unwrap();
        eventually("all are logged", || logged().lines().count() == 3);
        assert!(logged().lines().all(|line| line.starts_with(&format!("{peer} "))), "{}", logged());
    }
}

#[test]
fn a_request_that_reached_a_trusted_proxy_by_https_is_not_redirected() {
    let site = Site::new(&[("a", "a")]);
    site.certify("tls", &["localhost"]);
    let file =
        "dir = 'root'\ntls-cert = 'tls.pem'\ntls-key = 'tls.key'\ntrusted-proxy = '127.0.0.1'";
    let server = Server::start(&mut site.configure(file));
    let mut kept = server.connect();
    kept.send("GET /a HTTP/1.1\r\nHost: a\r\nX-Forwarded-Proto: https\r\n\r\n");
    kept.reply().assert(200, "a");
    assert_eq!(kept.ask("/a").reply().status, 301);
}

#[test]
fn the_proxy_protocol_names_the_client_and_is_required_of_a_proxy() {
    let site = Site::new(&[]);
    let proxy = format!("--proxy=/api={}", echoing_backend());
    let server = site.serve(&["--trusted-proxy=127.0.0.1", "--proxy-protocol", &proxy]);
    let request = format!("GET /api HTTP/1.1\r\nHost: a\r\n{FORWARDED}: 198.51.100.9\r\n\r\n");
    let binary = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x01\x7f\0\0\x01\x0f\xa0\0\x50";
    for reply in [
        on_behalf_of("192.0.2.1", &server).send(&request).reply(),
        server.connect().send([binary, request.as_bytes()].concat()).reply(),
    ] {
        assert!(reply.text().contains(&format!("{FORWARDED}: 192.0.2.1\r\n")), "{reply:?}");
    }
    let mut answer = Vec::new();
    let _ = server.connect().send(&request).0.read_to_end(&mut answer);
    assert_eq!(answer, b"");
    server.message("did not start with a PROXY protocol header");

    let server = site.serve(&["--trusted-proxy=10.0.0.1", "--proxy-protocol", &proxy]);
    assert_eq!(server.http1().get("/api").status, 200);
    assert_eq!(on_behalf_of("192.0.2.1", &server).reply().status, 400);
}

#[test]
fn a_client_has_only_so_many_connections_on_all_threads() {
    let site = Site::new(&[("a", "a")]);
    let flags = ["--trusted-proxy=127.0.0.1", "--proxy-protocol", "--threads=2"];
    let server = site.serve(&[&flags[..], &["--max-client-connections=2"]].concat());
    let open = |client| {
        let mut connection = on_behalf_of(client, &server);
        (connection.ask("/a").reply(), connection)
    };
    let [first, second, third, other] =
        ["192.0.2.1", "192.0.2.1", "192.0.2.1", "192.0.2.2"].map(open);
    assert_eq!([&first, &second, &third, &other].map(|it| it.0.status), [200, 200, 429, 200]);
    assert_eq!(third.0.header("retry-after"), "1");
    assert_eq!(server.metric("limited_connections_total"), 1);
    drop(first);
    eventually("its place is free", || open("192.0.2.1").0.status == 200);
}

#[test]
fn a_tls_client_can_read_that_it_has_too_many_connections() {
    let site = Site::new(&[("a", "a")]);
    let certificate = site.certify("tls", &["localhost"]);
    let file =
        "dir = 'root'\ntls-cert = 'tls.pem'\ntls-key = 'tls.key'\nmax-client-connections = 1";
    let server = Server::start(&mut site.configure(file));
    let mut first = server.http1().trusting(&certificate).connect_tls();
    first.ask("/a").reply().assert(200, "a");
    for client in server.all_clients() {
        assert_eq!(client.trusting(&certificate).get("/a").status, 429);
    }
}

#[test]
fn each_client_has_an_allowance_for_each_table_that_sets_a_rate() {
    let site = Site::new(&[("a", "a"), ("docs/a", "a"), ("login", "in"), ("free", "free")]);
    let mut command = site.configure(
        "dir = 'root'\ntrusted-proxy = '127.0.0.1'\nrate-limit = '2/d'\npath.'/docs'.list = true\n\
         path.'/login'.rate-limit = '1/d'\npath.'/free'.rate-limit = false",
    );
    let server = Server::start_all(command.arg("--threads=2"));
    for (client, address) in
        server.all_clients().into_iter().zip(["192.0.2.1", "192.0.2.2", "192.0.2.3"])
    {
        let get = |target| client.get_with(target, &[(FORWARDED, address)]);
        let statuses = ["/a", "/docs/a", "/a", "/docs/a", "/login", "/login", "/free"];
        assert_eq!(statuses.map(|it| get(it).status), [200, 200, 429, 429, 200, 429, 200]);
        let wait: u32 = get("/a").header("retry-after").parse().unwrap();
        assert!((11 * 3600..=12 * 3600).contains(&wait), "{wait}");
    }
    assert_eq!(server.metric("limited_requests_total"), 12);
}
