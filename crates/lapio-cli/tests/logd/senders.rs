//! The programs that people really log with.

use crate::support::*;
use serde_json::json;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Command;

#[track_caller]
fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
#[ignore = "needs logger"]
fn logger_in_every_dialect_on_every_socket() {
    let server = Server::start(&[]);
    let (tcp, udp) = (server.tcp.port().to_string(), server.udp.port().to_string());
    let tcp = ["--server", "127.0.0.1", "--tcp", "--port", &tcp];
    let udp = ["--server", "127.0.0.1", "--udp", "--port", &udp];
    let counted = [&tcp[..], &["--octet-count"]].concat();
    let unix = ["--socket", "sock"];
    let rfc5424 = ["--rfc5424", "--msgid", "M1", "--sd-id", "x@1", "--sd-param", r#"k="a\]b""#];

    let mut count = 0;
    for route in [&tcp[..], &counted, &udp, &unix] {
        for dialect in [&[][..], &["--rfc3164"], &rfc5424] {
            let mut logger = isolated("logger");
            logger.current_dir(&server.dir).args(route).args(dialect);
            run(logger.args(["-t", "shop", "--id=42", "-p", "local3.err", "disk full: café"]));
            count += 1;
            let record = server.record(count);
            assert_has(&record, json!({"facility": "local3", "severity": "err", "app": "shop"}));
            assert_eq!(record["message"], "disk full: café");
            assert!(record["pid"].as_str().unwrap().parse::<u32>().is_ok(), "{record}");
            assert_eq!(record["host"].is_null(), route == unix && dialect.is_empty(), "{record}");
            let [sent, received] = ["timestamp", "received"]
                .map(|key| record[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
            assert!(received.duration_since(sent).unsigned_abs() < PATIENCE, "{record}");
            if dialect == rfc5424 {
                assert_eq!(record["msgid"], "M1");
                assert_eq!(record["data"]["x@1"], json!({"k": "a]b"}));
            }
        }
    }
}

#[test]
#[ignore = "needs python3"]
fn python_traceback_is_one_record_on_every_socket() {
    const SCRIPT: &str = "
import logging, logging.handlers, socket, sys
kind, port, greet = sys.argv[1:]
address = 'sock' if kind == 'unix' else ('127.0.0.1', int(port))
socktype = socket.SOCK_STREAM if kind == 'tcp' else socket.SOCK_DGRAM
logging.root.addHandler(logging.handlers.SysLogHandler(address, socktype=socktype))
if greet: logging.warning('disk full')
try: 1 / 0
except ZeroDivisionError: logging.exception('failed')
";
    for (kind, framing, greet) in [
        ("udp", "auto", "y"),
        ("unix", "auto", "y"),
        ("tcp", "auto", "y"),
        ("tcp", "auto", ""),
        ("tcp", "nul", ""),
    ] {
        let mut server = Server::start(&["--framing", framing]);
        let port = if kind == "tcp" { server.tcp } else { server.udp }.port().to_string();
        run(Command::new("python3")
            .current_dir(&server.dir)
            .args(["-c", SCRIPT, kind, &port, greet]));
        let records = server.stop();
        assert_eq!(records.len(), 1 + greet.len(), "{records:?}");
        if !greet.is_empty() {
            let expected = json!({"severity": "warning", "host": null, "message": "disk full"});
            assert_has(&records[0], expected);
        }
        let traceback = messages(&records)[greet.len()];
        assert!(traceback.starts_with("failed\nTraceback") && traceback.ends_with("by zero"));
    }
}

#[test]
#[ignore = "needs nginx"]
fn nginx_access_log_with_and_without_a_host() {
    let server = Server::start(&[]);
    let (dir, udp) = (server.dir.path().to_str().unwrap(), server.udp);
    let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {dir}/temp;"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid {dir}/pid; error_log stderr; events {{}}
         http {{ {temp_paths} log_format brief '$request_uri \"$status\"';
           access_log syslog:server={udp} brief;
           access_log syslog:server=unix:{dir}/sock,nohostname,tag=web brief;
           server {{ listen unix:{dir}/http; return 204; }} }}"
    );
    let _nginx =
        daemon(server.dir.path(), &config, "nginx", &["-e", "stderr", "-p", dir, "-c", "conf"]);
    let mut client = eventually(|| UnixStream::connect(format!("{dir}/http")).ok());
    client.write_all(b"GET /a:b HTTP/1.0\r\n\r\n").unwrap();
    for record in [server.record(1), server.record(2)] {
        assert_has(&record, json!({"facility": "local7", "message": "/a:b \"204\""}));
        let by_udp = record["peer"].is_string();
        assert_eq!(record["app"], if by_udp { "nginx" } else { "web" });
        assert_eq!(record["host"].is_string(), by_udp);
    }
}

#[test]
#[ignore = "needs rsyslog"]
fn rsyslog_forwarding_in_each_of_its_formats() {
    let server = Server::start(&[]);
    let dir = server.dir.path().to_str().unwrap();
    let mut config = format!(
        "module(load=\"imuxsock\" SysSock.Use=\"off\")
         input(type=\"imuxsock\" Socket=\"{dir}/relay\")\n"
    );
    let (tcp, udp) = (server.tcp.port(), server.udp.port());
    for route in [
        format!(r#"protocol="tcp" port="{tcp}""#),
        format!(r#"protocol="tcp" port="{tcp}" TCP_Framing="octet-counted""#),
        format!(r#"protocol="udp" port="{udp}""#),
    ] {
        for format in ["TraditionalForwardFormat", "ForwardFormat", "SyslogProtocol23Format"] {
            config += &format!(
                "local3.* action(type=\"omfwd\" target=\"127.0.0.1\" {route} \
                 template=\"RSYSLOG_{format}\")\n"
            );
        }
    }
    let _rsyslog = rsyslog(server.dir.path(), &config);
    let client = std::os::unix::net::UnixDatagram::unbound().unwrap();
    let message = b"<155>Oct 11 22:14:15 shop[42]: disk full";
    eventually(|| client.send_to(message, format!("{dir}/relay")).ok());
    for record in (1..=9).map(|count| server.record(count)) {
        assert_has(&record, json!({"severity": "err", "app": "shop", "pid": "42"}));
        // In RFC 5424 form, rsyslog sends the space after the tag as part of the text.
        assert_eq!(record["message"].as_str().unwrap().trim_start(), "disk full");
        assert!(record["host"].is_string() && record["timestamp"].is_string(), "{record}");
    }
}
