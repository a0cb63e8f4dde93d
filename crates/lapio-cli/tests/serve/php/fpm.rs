//! Against php-fpm.

use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

/// A program that listens on a Unix socket, and ends with the test.
pub struct Daemon(Child);

impl Daemon {
    pub fn start(command: &mut Command, socket: &str) -> Daemon {
        let daemon = Daemon(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        eventually("it listens", || UnixStream::connect(socket).is_ok());
        daemon
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = (kill_process(Pid::from_child(&self.0), Signal::TERM), self.0.wait());
    }
}

/// Starts php-fpm with two workers at `php.sock` beside the root. `more` are settings of its pool.
pub fn start(site: &Site, more: &str) -> Daemon {
    let [socket, settings] = ["php.sock", "php.conf"].map(|name| site.beside(name));
    let pool = format!("listen = {socket}\npm = static\npm.max_children = 2\n{more}");
    fs::write(&settings, format!("error_log = /dev/null\n[test]\n{pool}\n")).unwrap();
    // Its name has its version in it.
    let mut programs = fs::read_dir("/usr/sbin").unwrap().map(|entry| entry.unwrap().path());
    let program = programs.find(|it| it.to_string_lossy().contains("/php-fpm")).expect("php-fpm");
    Daemon::start(Command::new(program).args(["-FR", "-y", &settings]), &socket)
}

fn serve(site: &Site, flags: &[&str]) -> Server {
    site.serve(&[&[&*format!("--php=unix:{}", site.beside("php.sock"))], flags].concat())
}

#[test]
#[ignore = "needs php-fpm"]
fn bodies_of_any_size_and_framing_go_both_ways() {
    let site = Site::new(&[("echo.php", "<?php readfile('php://input');"), ("no.php", "no")]);
    // Workers that retire close connections that were to be kept.
    let _php = start(&site, "pm.max_requests = 3");
    let server = serve(&site, &[]);
    let [sent, got] = ["sent", "got"].map(|name| site.beside(name));
    for len in [0, 1, 65_535, 65_536, 3_000_000] {
        fs::write(&sent, pattern(len)).unwrap();
        for framing in ["-HA:b", "-HTransfer-Encoding:chunked", "--http2-prior-knowledge"] {
            // curl never ends the chunks of an empty file.
            let framing = if len == 0 && framing.ends_with("chunked") { "-HA:b" } else { framing };
            for (script, expected) in [("echo", pattern(len)), ("no", b"no".into())] {
                let url = format!("http://{}/{script}.php", server.addresses[0]);
                run("curl", &["-sSf", "--noproxy", "*", framing, "-T", &sent, "-o", &got, &url]);
                assert!(fs::read(&got).unwrap() == expected, "{script} of {len} with {framing}");
            }
            server.http1().get("/no.php").assert(200, "no");
        }
    }
}

#[test]
#[ignore = "needs php-fpm"]
fn kept_connections_leave_no_client_without_a_worker() {
    let site = Site::new(&[("index.php", "<?php error_log('noted'); echo $_GET['n'];")]);
    let (_php, server) = (start(&site, ""), serve(&site, &["--threads=3"]));
    let connections = Vec::from_iter((0..12).map(|_| server.connect()));
    let (others, served) = (connections.len(), std::sync::atomic::AtomicUsize::new(0));
    thread::scope(|scope| {
        for (client, mut connection) in connections.into_iter().enumerate() {
            let served = &served;
            // Each goes on until all have been served, so one that is starved stops the test.
            scope.spawn(move || {
                for round in 0..100_000 {
                    connection
                        .ask(&format!("/?n={client}"))
                        .reply()
                        .assert(200, client.to_string());
                    let add = usize::from(round == 5);
                    if served.fetch_add(add, std::sync::atomic::Ordering::Relaxed) + add == others {
                        return;
                    }
                }
                panic!("a client got no worker");
            });
        }
    });
    server.message("PHP says: PHP message: noted");
}

#[test]
#[ignore = "needs php-fpm"]
fn a_worker_that_dies_cuts_its_response_short() {
    let script = "<?php echo str_repeat('a', 99999); flush(); posix_kill(getmypid(), 9);";
    let site = Site::new(&[("index.php", script)]);
    let (_php, server) = (start(&site, ""), serve(&site, &[]));
    block_on(async {
        let response = start_http2(&server.http2().connect_http2().await, "GET", "/", &[]).await;
        assert!(async { finish_http2(response?).await }.await.is_err());
    });
}

#[test]
#[ignore = "needs php-fpm"]
fn what_a_script_prints_after_it_has_finished_its_request_reaches_nobody() {
    let late = "<?php echo 'own'; fastcgi_finish_request(); usleep((int) $_GET['us']); \
                echo \"X-Secret: 1\\r\\n\\r\\n\", str_repeat('s', 20000);";
    let other = "<?php header('Transfer-Encoding: chunked'); echo $_SERVER['SERVER_ADDR'];";
    let site = Site::new(&[("late.php", late), ("other.php", other)]);
    let (_php, server) = (start(&site, ""), serve(&site, &["--threads=1"]));
    let mut client = server.connect();
    for micros in [0, 0, 0, 100, 20_000, 20_000] {
        client.ask(&format!("/late.php?us={micros}")).reply().assert(200, "own");
        client.ask("/other.php").reply().assert(200, "127.0.0.1");
    }
}
