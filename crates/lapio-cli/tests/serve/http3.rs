//! What is particular to HTTP/3: where it is offered, and how its connections begin and end.

use std::net::UdpSocket;
use std::process::Stdio;
use std::sync::Arc;

use crate::support::*;

fn announced(server: &Server) -> [String; 2] {
    server.clients().map(|it| it.trusting(server.certificate()).get("/a").header("alt-svc"))
}

#[test]
fn it_is_announced_over_tls_unless_it_is_turned_off() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve_all(&[]);
    let (address, host) =
        (server.addresses[0], format!("localhost:{}", server.addresses[0].port()));
    for client in server.clients().map(|client| client.naming(host.clone().leak())) {
        assert_eq!(client.get("/a").header("alt-svc"), "");
        let announcement = client.trusting(server.certificate()).get("/a").header("alt-svc");
        assert_eq!(announcement, format!("h3=\":{}\"", address.port()));
    }
    assert!(UdpSocket::bind(address).is_err());
    assert_eq!(announced(&site.serve_all(&["--header=Alt-Svc: clear"])), ["clear"; 2]);
    assert_eq!(announced(&site.serve_all(&["--no-http3"])), [""; 2]);
}

#[test]
fn without_its_port_the_server_says_so_announces_nothing_and_goes_on() {
    let (site, (tcp, udp)) = (Site::new(&[("a", "a")]), port_pair());
    let listen = format!("--listen={}", tcp.local_addr().unwrap());
    drop(tcp);
    let mut off = site.serve_all(&[&listen, "--no-http3"]);
    assert!(!off.banner.contains("UDP"), "{}", off.banner);
    let _ = (off.process.kill(), off.process.wait());

    let server = site.serve_all(&[&listen, "--threads=2"]);
    assert_eq!(server.banner.matches("UDP port cannot be had").count(), 1, "{}", server.banner);
    assert_eq!(announced(&server), [""; 2]);
    drop(udp);
    #[cfg(unix)]
    {
        server.signal(rustix::process::Signal::HUP);
        eventually("it is announced", || announced(&server)[0].starts_with("h3="));
        server.http3().get("/a").assert(200, "a");
    }
}

#[cfg(unix)]
#[test]
fn a_udp_socket_from_systemd_is_served() {
    use std::os::fd::OwnedFd;

    let (site, (tcp, udp)) = (Site::new(&[("a", "a")]), port_pair());
    let certificate = site.certify("tls", &["localhost"]);
    let script = r#"LISTEN_PID=$$ LISTEN_FDS=2 exec "$0" serve "$@" 3<&0 4<&1 </dev/null >&2"#;
    let mut command = with_defaults(std::process::Command::new("sh"));
    command.args(["-c", script, LAPIO, "root", "--threads=2"]).current_dir(site.beside(""));
    command.args(["--tls-cert=tls.pem", "--tls-key=tls.key"]).env_remove("LAPIO_LISTEN");
    command.stdin(OwnedFd::from(tcp)).stdout(OwnedFd::from(udp)).stderr(Stdio::piped());
    let server = Server::of(command.spawn().unwrap());
    let client = server.http3().trusting(&certificate);
    (0..10).for_each(|_| client.get("/a").assert(200, "a"));
    assert!(server.http1().trusting(&certificate).get("/a").header("alt-svc").starts_with("h3="));
}

/// A balancer's port is not the server's, and would hide the client's address.
#[test]
fn it_is_not_announced_through_a_proxy() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve_all(&["--trusted-proxy=127.0.0.1"]);
    for client in server.clients().map(|client| client.trusting(server.certificate())) {
        assert_eq!(
            client.get_with("/a", &[("X-Forwarded-For", "192.0.2.1")]).header("alt-svc"),
            ""
        );
    }
}

/// A client drops an answer that comes from another address than it asked at.
#[cfg(target_os = "linux")]
#[test]
fn on_all_addresses_it_answers_from_the_one_that_was_asked() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve_all(&["--listen=0.0.0.0:0", "--allow=127.0.0.0/8", "--threads=2"]);
    for last in [1, 2, 3] {
        let address = ([127, 0, 0, last], server.addresses[0].port()).into();
        let connection = server.http3().at(address).connect();
        connection.get("/a").assert(200, "a");
        connection.quic().rebind("127.0.0.1:0");
        connection.get("/a").assert(200, "a");
    }
}

#[test]
fn a_site_with_an_address_of_its_own_is_reached_only_there() {
    let (site, own) = (Site::new(&[("a", "a")]), port_pair().0.local_addr().unwrap());
    let file = format!("[site.public]\ndir = 'root'\n[site.admin]\ndir = 'root'\nlisten = '{own}'");
    let server = Server::start_all(&mut site.configure(&file));
    let answers = |client: Client| ["admin", "public"].map(|it| client.naming(it).get("/a").status);
    assert_eq!([server.http3(), server.http3().at(own)].map(answers), [[404, 200], [200, 404]]);
}

#[test]
fn a_get_that_is_followed_by_a_reserved_frame_has_no_body_for_a_backend() {
    let site = Site::new(&[]);
    let server = site.serve_all(&[&format!("--proxy=/={}", echoing_backend()), "--buffer=false"]);
    let (head, reserved) = (h3::request("GET", "a", "/", &[]), h3::frame(h3::RESERVED, b"x"));
    let quic = server.http3().connect_quic().unwrap();
    let stream = quic.open(&[&reserved[..], &head, &reserved].concat(), true).unwrap();
    let asked = Exchange::from(stream).reply().unwrap().text();
    assert!(asked.starts_with("GET / ") && !asked.contains("chunked"), "{asked}");
}

#[test]
fn its_connections_are_counted() {
    let site = Site::new(&[("a", "text")]);
    let server = site.serve_all(&["--threads=2"]);
    let open = [(); 4].map(|()| server.http3().connect());
    open.iter().for_each(|connection| connection.get("/a").assert(200, "text"));
    let counts = ["connections_total", "http3_connections_total", "open_connections"];
    assert_eq!(counts.map(|name| server.metric(name)), [4; 3]);
    assert_eq!(server.metric("sent_bytes_total"), 16);
    drop(open);
    eventually("all are closed", || server.metric("open_connections") == 0);
}

#[test]
fn a_handshake_that_fails_is_counted() {
    let site = Site::new(&[]);
    let (server, other) = (site.serve_all(&[]), site.certify("other", &["localhost"]));
    assert!(server.http3().trusting(&other).connect_quic().is_err());
    let wrong_protocol = quic_config(server.http2().trusting(server.certificate()).tls());
    assert!(Quic::connect(server.addresses[0], "localhost", wrong_protocol).is_err());
    eventually("both are counted", || server.metric("tls_failures_total") == 2);
}

#[cfg(unix)]
#[test]
fn a_websocket_passes_on_a_stream() {
    let site = Site::new(&[]);
    let server = site.serve_all(&[&format!("--proxy=/={}", echoing_backend())]);
    let headers = [(":protocol", "websocket"), ("sec-websocket-version", "13")];
    let mut socket = server.http3().connect().open("CONNECT", "/", &headers, false).unwrap();
    let (head, sent) = (socket.head().unwrap(), pattern(50_000));
    socket.send(&sent).end(&[]).body(head).unwrap().assert(200, sent);
}

#[test]
fn an_idle_connection_is_closed_politely() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve_all(&["--idle-timeout=1s"]);
    assert_eq!(server.http3().connect_quic().unwrap().closed().0, h3::NO_ERROR);
}

#[test]
fn a_session_is_resumed_with_no_early_data() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve_all(&[]);
    let mut tls = Arc::unwrap_or_clone(server.http3().tls());
    tls.enable_early_data = true;
    let (config, address, endpoint) =
        (quic_config(tls.into()), server.addresses[0], quic_endpoint());
    let first = Quic::connect(address, "localhost", config.clone()).unwrap();
    let request = h3::request("GET", "localhost", "/a", &[]);
    Exchange::from(first.open(&request, true).unwrap()).reply().unwrap().assert(200, "a");
    wait(async {
        let connecting = endpoint.connect_with(config, address, "localhost").unwrap();
        let Err(connecting) = connecting.into_0rtt() else { panic!("early data is allowed") };
        connecting.await.unwrap();
    });
}

#[test]
fn a_connection_follows_its_client_to_each_new_address() {
    let site = Site::new(&[("a", "a")]);
    site.write("large", pattern(1_000_000));
    let server = site.serve_all(&["--threads=4"]);
    let connection = server.http3().connect();
    let mut download = connection.ask("/large");
    let mut reply = download.head().unwrap();
    // The system picks a loop by the client's address, so most of these land on another.
    for round in 0..12 {
        let is_far = cfg!(target_os = "linux") && round % 3 == 0;
        connection.quic().rebind(if is_far { "127.0.0.2:0" } else { "127.0.0.1:0" });
        connection.get("/a").assert(200, "a");
        while reply.body.len() < round * 70_000 {
            reply.body.extend(download.data().unwrap().unwrap());
        }
    }
    download.body(reply).unwrap().assert(200, pattern(1_000_000));
    assert_eq!(server.metric("connections_total"), 1);
}

/// Some clients take a reset even for an ID that they have retired.
#[test]
fn a_packet_that_is_overtaken_by_a_move_gets_no_reset_but_a_client_that_persists_does() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve_all(&[]);
    let connection = server.http3().connect();
    (0..3).for_each(|_| connection.get("/a").assert(200, "a"));
    connection.quic().rebind("127.0.0.1:0");
    (0..3).for_each(|_| connection.get("/a").assert(200, "a"));
    let (late, socket) = (connection.quic().last_sent(), UdpSocket::bind("127.0.0.1:0").unwrap());
    socket.set_nonblocking(true).unwrap();
    let is_reset = || {
        socket.send_to(&late, server.addresses[0]).unwrap();
        connection.get("/a").assert(200, "a");
        socket.recv(&mut [0; 2000]).is_ok()
    };
    assert!(!is_reset());
    eventually("it is reset", is_reset);
}

#[test]
fn a_request_that_another_loop_passes_on_sees_each_rewrite() {
    let site = Site::new(&[]);
    let server = site.serve_all(&["--threads=4"]);
    let connection = server.http3().connect();
    for round in 0..200 {
        if round % 50 == 10 {
            connection.quic().rebind("127.0.0.1:0");
        }
        site.write("f", [round; 10]);
        (0..2).for_each(|_| connection.get("/f").assert(200, [round; 10]));
    }
}
