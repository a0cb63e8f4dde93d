//! `--php`: against a responder that tells what it was asked, and against php-fpm.

mod fpm;
mod wordpress;

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use crate::support::*;

const END: &[u8] = b"\x01\x03\0\x01\0\x08\0\0\0\0\0\0\0\0\0\0";

type Variables = HashMap<String, String>;

fn stdout(text: &str) -> Vec<u8> {
    let [high, low] = (text.len() as u16).to_be_bytes();
    [&[1, 6, 0, 1, high, low, 0, 0], text.as_bytes()].concat()
}

/// The variables of a request with no body.
fn read_request(stream: &mut TcpStream) -> io::Result<Variables> {
    let (mut header, mut variables) = ([0; 8], Variables::new());
    while header[1] != 5 {
        stream.read_exact(&mut header)?;
        let mut content = vec![0; u16::from_be_bytes([header[4], header[5]]).into()];
        stream.read_exact(&mut content)?;
        let mut rest = if header[1] == 4 { &content[..] } else { &[] };
        while let [name_len @ ..0x80, value_len @ ..0x80, more @ ..] = rest {
            let (name, more) = more.split_at(usize::from(*name_len));
            let (value, more) = more.split_at(usize::from(*value_len));
            let [name, value] = [name, value].map(|it| String::from_utf8_lossy(it).into_owned());
            (_, rest) = (variables.insert(name, value), more);
        }
    }
    Ok(variables)
}

/// Starts a responder that closes each connection after `answer`, and gives the flag for it.
fn responder(answer: fn(&Variables) -> Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let flag = format!("--php={}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            thread::spawn(move || {
                read_request(&mut stream).and_then(|it| stream.write_all(&answer(&it)))
            });
        }
    });
    flag
}

fn naming_the_script(variables: &Variables) -> Vec<u8> {
    let of = |name| variables.get(name).map_or("", String::as_str);
    assert!(of("SCRIPT_FILENAME").ends_with(of("SCRIPT_NAME")));
    [&stdout(&format!("A: b\n\nran {} {}", of("SCRIPT_NAME"), of("PATH_INFO"))), END].concat()
}

#[test]
fn only_a_script_that_exists_is_run_and_no_source_is_sent() {
    let sources =
        ["index.php", "a.php", "admin/index.php", "a.php~", "a.php.gz", "b.PHP", "c.phtml"];
    let site = Site::new(&[("cat.jpg", "cat"), ("docs/index.html", "docs"), ("d.php/e.css", "e")]);
    sources.iter().for_each(|name| site.write(name, "<b><?= $secret ?>"));
    site.write("settings.old", "<?php $secret;");
    site.link("cat.php", "cat.jpg");
    site.link("a.txt", "a.php");
    for client in site.serve_all(&[&responder(naming_the_script), "--list"]).all_clients() {
        for (target, expected) in [
            ("/", "ran /index.php "),
            ("/a.php?x", "ran /a.php "),
            ("/a.ph%70/b%20c/", "ran /a.php /b c/"),
            ("/a.php/", "ran /a.php /"),
            ("/admin/", "ran /admin/index.php "),
            ("/2027/a-post/", "ran /index.php "),
            ("/api/a%2Fb", "ran /index.php "),
            ("/cat.jpg", "cat"),
            ("/docs/", "docs"),
            ("/d.php/e.css", "e"),
        ] {
            client.get(target).assert(200, expected);
        }
        assert_eq!(client.get("/admin").location(), (301, "admin/".into()));
        let refused = "/cat.jpg/x.php /none.php /none.php/x /cat.php /a.txt /a.php~ /a.php.gz /b.PHP \
                       /c.phtml /settings.old /.env /.git/a.php";
        refused.split(' ').for_each(|it| assert_eq!(client.get(it).status, 404, "{it}"));
        assert_eq!(client.request("POST", "/cat.jpg", &[]).status, 405);
    }
}

#[test]
fn no_path_to_a_script_gets_round_its_rule() {
    let names = ["index.php", "up/a.php", "up/index.php", "off/a.php", "staff/index.php"];
    let site = Site::new(&names.map(|name| (name, "<?php")));
    site.write("../users", USER);
    let mut command = site.configure(
        "dir = 'root'\n[path]\n'/up/*.php'.deny = true\n'/off'.php = []\n'/staff'.htpasswd = 'users'",
    );
    let server = Server::start(command.arg(responder(naming_the_script)));
    for target in ["/up/a.php", "/up/a.php/x", "/up/", "/off/a.php", "/staff/", "/staff/route"] {
        for method in ["GET", "POST"] {
            let reply = server.http1().request(method, target, &[]);
            assert!((401..=405).contains(&reply.status), "{method} {target}: {}", reply.text());
        }
    }
    server.http1().get_with("/staff/", &[LOGIN]).assert(200, "ran /staff/index.php ");
}

#[test]
fn a_client_cannot_set_the_servers_variables() {
    let site = Site::new(&[("index.php", "")]);
    let server = site.serve(&[&responder(|variables| {
        let names =
            ["HTTP_PROXY", "HTTPS", "HTTP_X_USER", "HTTP_COOKIE", "CONTENT_TYPE", "REQUEST_URI"];
        let values = names.map(|name| variables.get(name).map_or("-", String::as_str));
        [&stdout(&format!("Status: 201\r\n\r\n{}", values.join("|"))), END].concat()
    })]);
    let headers = [
        ("Proxy", "http://localhost"),
        ("X-Forwarded-Proto", "https"),
        ("X_User", "root"),
        ("X.User", "root"),
        ("Cookie", "a=1"),
        ("Content-Type", "a/b"),
        ("cookie", "b=2"),
    ];
    server.http1().get_with("/a%20b?c", &headers).assert(201, "-|-|-|a=1; b=2|a/b|/a%20b?c");
}

#[test]
fn a_broken_answer_never_looks_whole() {
    let site = Site::new(&[("index.php", "")]);
    let flag = responder(|variables| match &*variables["QUERY_STRING"] {
        "http" => b"HTTP/1.1 200 OK\r\n\r\n".into(),
        "no-head" => [&stdout("A: b\n"), END].concat(),
        "cut" => stdout("A: b\n\npart"),
        "short" => [&stdout("Content-Length: 9\n\npart"), END].concat(),
        "silent" => loop {
            thread::park();
        },
        _ => Vec::new(),
    });
    let server = site.serve(&[&flag, "--proxy-timeout=2s"]);
    for (query, status) in [("closed", 502), ("http", 502), ("no-head", 502), ("silent", 504)] {
        assert_eq!(server.http1().get(&format!("/?{query}")).status, status, "{query}");
    }
    block_on(async {
        let sender = server.http2().connect_http2().await;
        for target in ["/?cut", "/?short"] {
            let fetch =
                async { finish_http2(start_http2(&sender, "GET", target, &[]).await?).await };
            assert!(fetch.await.is_err(), "{target}");
        }
    });
}
