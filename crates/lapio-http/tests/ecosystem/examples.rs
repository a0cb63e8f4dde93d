//! `cargo test` builds the examples. Before running this file alone, run `cargo build --examples`.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use crate::{ask, fetch, noise};

struct Example(Child, SocketAddr);

impl Example {
    fn start(name: &str, arguments: &[&str]) -> Example {
        let file = format!("{name}{}", std::env::consts::EXE_SUFFIX);
        let path = std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples");
        let mut command = Command::new(path.join(file));
        let mut child = command.args(arguments).stderr(Stdio::piped()).spawn().unwrap();
        let url = BufReader::new(child.stderr.take().unwrap()).lines().next().unwrap().unwrap();
        Example(child, url.trim_start_matches("http://").trim_end_matches('/').parse().unwrap())
    }
}

impl Drop for Example {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn hello_says_hello() {
    let hello = Example::start("hello", &["127.0.0.1:0"]);
    assert_eq!(fetch(hello.1, "GET /", "", b"").1, b"Hello, World!");
}

#[test]
fn app_answers_each_of_its_routes() {
    let app = Example::start("app", &[env!("CARGO_MANIFEST_DIR"), "127.0.0.1:0"]);
    assert_eq!(fetch(app.1, "POST /sum", "", b"[1, 2.5]").1, br#"{"sum":3.5}"#);
    assert!(fetch(app.1, "POST /sum", "", b"[1,").0.starts_with("http/1.1 400"));
    assert!(fetch(app.1, "GET /sum", "", b"").0.contains("allow: post"));
    assert_eq!(fetch(app.1, "GET /greet/a%20b", "", b"").1, br#"{"hello":"a b"}"#);

    // It is over the default limit, which the route raises.
    let upload = noise(17 << 20);
    let hash = xxhash_rust::xxh3::xxh3_64(&upload);
    let expected = format!(r#"{{"bytes":{},"xxh3":"{hash:016x}"}}"#, upload.len());
    assert_eq!(fetch(app.1, "PUT /upload", "", &upload).1, expected.as_bytes());

    let lines = BufReader::new(ask(app.1, "GET /events", "", b"")).lines().map(Result::unwrap);
    let events: Vec<_> = lines.filter(|line| line.starts_with("data:")).take(2).collect();
    assert_eq!(events, ["data: tick 0", "data: tick 1"]);

    let (_, manifest) = fetch(app.1, "GET /static/Cargo.toml", "", b"");
    assert_eq!(manifest, include_bytes!("../../Cargo.toml"));
    assert!(fetch(app.1, "GET /Cargo.toml", "", b"").0.starts_with("http/1.1 404"));
}
