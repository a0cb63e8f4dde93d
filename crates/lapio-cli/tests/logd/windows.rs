//! What differs on Windows.

use crate::support::*;
use serde_json::json;
use std::io::Write;

#[test]
fn tcp_and_udp_are_served_and_ctrl_c_keeps_an_unfinished_message() {
    let mut server = Server::start(&[]);
    server.send_udp("<14>by udp");
    server.record(1);
    let mut stream = server.connect();
    stream.write_all(b"<14>by tcp\n<14>unfinis").unwrap();
    let peer = stream.local_addr().unwrap().to_string();
    assert_has(&server.record(2), json!({"message": "by tcp", "peer": peer}));
    assert_eq!(messages(&server.stop()), ["by udp", "by tcp", "unfinis"]);
}

#[test]
fn health_is_served() {
    let server = Server::start(&["--admin-listen=0", "--backend=iocp"]);
    let mut stream = crate::relp::connect(server.address_of("admin"));
    stream.write_all(b"GET /health HTTP/1.0\r\n\r\n").unwrap();
    let reply = std::io::read_to_string(stream).unwrap();
    assert!(reply.contains(" 200 "), "{reply}");
}

#[test]
fn failure_to_start_names_the_way_out() {
    let server = Server::start(&[]);
    for (args, words) in [
        (["--tcp", &server.tcp.to_string()], "give --tcp another port"),
        (["--unix", "sock"], "use --udp"),
    ] {
        let output = logd(&args).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && stderr.contains(words), "{args:?}: {stderr}");
    }
}
