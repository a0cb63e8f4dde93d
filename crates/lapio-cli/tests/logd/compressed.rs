//! What rsyslog sends with `compression.mode`.

use crate::support::*;
use flate2::{Compression, write::ZlibEncoder};
use std::io::Write;

#[test]
fn compressed_stream_is_recorded_as_it_is_flushed_however_much_it_grows() {
    let mut server = Server::start(&[]);
    let mut stream = ZlibEncoder::new(server.connect(), Compression::best());
    stream.write_all(b"<14>first\n").and_then(|()| stream.flush()).unwrap();
    assert_eq!(server.record(1)["message"], "first");
    (0..500).for_each(|number| stream.write_all(numbered(0, number).as_bytes()).unwrap());
    drop(stream.finish().unwrap());
    assert_eq!(count_in_order(server.stop().into_iter().skip(1), 1), [500]);
}

#[test]
fn damaged_stream_is_reported_and_text_that_looks_like_one_is_kept() {
    let mut server = Server::start(&[]);
    server.send_tcp(b"\x78\x9c\xff\xff\xff\xff");
    server.says("its compressed stream is damaged");
    server.send_tcp("x^2 overflowed\n");
    server.record(1);
    server.send_tcp("x");
    assert_eq!(messages(&server.stop()), ["x^2 overflowed", "x"]);
}

#[cfg(unix)]
#[test]
#[ignore = "needs rsyslog"]
fn rsyslog_is_understood_in_each_of_its_modes() {
    let server = Server::start(&[]);
    let dir = server.dir.path().to_str().unwrap();
    let mut config = format!(
        r#"module(load="imuxsock" SysSock.Use="off") input(type="imuxsock" Socket="{dir}/relay")"#
    );
    for (protocol, port, mode) in [
        ("tcp", server.tcp.port(), "stream:always"),
        ("tcp", server.tcp.port(), "single"),
        ("udp", server.udp.port(), "single"),
    ] {
        config += &format!(
            r#"
            local3.* action(type="omfwd" target="127.0.0.1" protocol="{protocol}" port="{port}"
                            compression.mode="{mode}" zipLevel="9")"#
        );
    }
    let _rsyslog = rsyslog(server.dir.path(), &config);
    let client = std::os::unix::net::UnixDatagram::unbound().unwrap();
    let text = "order placed, ".repeat(50) + "all";
    let message = format!("<155>Oct 11 22:14:15 shop[42]: {text}");
    eventually(|| client.send_to(message.as_bytes(), format!("{dir}/relay")).ok());
    assert!((1..=3).all(|count| server.record(count)["message"] == text));
}
