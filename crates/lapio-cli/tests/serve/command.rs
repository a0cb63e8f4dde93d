//! The command line: what it says on starting, and when it cannot start.

use std::fs;
use std::net::TcpListener;

use lapio::runtime::Backend;

use crate::support::*;

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs strace"]
fn doctor_says_why_io_uring_cannot_start() {
    for (errno, cause) in [("EPERM", "seccomp"), ("ENOSYS", "lacks it"), ("ENOMEM", "ulimit -l")] {
        let inject = format!("--inject=io_uring_setup:error={errno}");
        let report = run("strace", &["-f", &inject, LAPIO, "doctor"]);
        let row = |name| report.lines().find(|line| line.trim_start().starts_with(name)).unwrap();
        assert!(
            row("io_uring").contains(cause) && row("epoll").contains("the default"),
            "{report}"
        );
    }
}

#[test]
fn every_backend_that_works_serves_and_is_named() {
    let site = Site::new(&[("index.html", "home")]);
    site.write("large", pattern(2_000_000));
    let doctor = run(LAPIO, &["doctor"]);
    assert!(["(the default)", "descriptors", "memlock"].iter().all(|text| doctor.contains(text)));
    for backend in Backend::ALL {
        let (name, works) = (backend.to_string(), backend.probe().is_ok());
        let line = doctor.lines().find(|line| line.trim_start().starts_with(&name)).unwrap();
        assert_eq!(line.contains("does not work: "), !works, "{line}");
        if works {
            let server = Server::start_all(
                lapio().args(["serve", "--backend", &name]).current_dir(site.path("")),
            );
            assert!(
                server.banner.starts_with(&format!("Serving . on {name} ")),
                "{}",
                server.banner
            );
            for client in server.all_clients() {
                client.get("/").assert(200, "home");
                client.get("/large").assert(200, pattern(2_000_000));
            }
        }
    }
}

#[test]
fn a_failure_to_start_is_one_line_with_the_way_out() {
    let site = Site::new(&[("file", "user:plain text")]);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = &taken.local_addr().unwrap().to_string();
    for (arguments, expected) in [
        (&["missing"][..], "cannot serve missing: no such folder"),
        (&["file"], "cannot serve file: it is not a folder"),
        (&["--listen", taken], "the address is in use (try --listen 127.0.0.1:"),
        (&["--admin-listen", taken], "the address is in use (try --admin-listen 127.0.0.1:"),
        (&["--backend", "magic"], Backend::ALL[0].name()),
        (&["--access-log", "missing/log"], "cannot open the access log missing/log"),
        (&["--htpasswd", "file"], "file: line 1 is not"),
        (&["--header", "X-Frame-Options DENY"], "expected 'Name: value'"),
        (&["--cache-control", "assets/* max-age=9"], "try /assets/*"),
        (&["--site", "example.com"], "--site: expected HOST=DIR"),
        (&["--config", "missing.toml"], "cannot read missing.toml"),
        (&["--tls-cert", "file"], "each --tls-cert needs its --tls-key"),
        (&["--cors", "example.com"], "such as https://example.com"),
    ] {
        let message = refusal(lapio().arg("serve").args(arguments).current_dir(site.path("")));
        assert!(message.contains(expected) && message.lines().count() == 1, "{message}");
    }
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs IPv6"]
fn one_port_serves_both_address_families_however_that_is_asked_for() {
    let site = Site::new(&[("a", "a")]);
    for hosts in [&["", "[::]"][..], &["[::]", ""], &["[::]"]] {
        let port = TcpListener::bind("[::]:0").unwrap().local_addr().unwrap().port();
        let addresses: Vec<_> = hosts.iter().map(|host| format!("{host}:{port}")).collect();
        let _server = site.serve(&["--listen", &addresses.join(",")]);
        for host in ["127.0.0.1", "[::1]"] {
            let address = format!("{host}:{port}").parse().unwrap();
            Client::new(address, Protocol::Http1).get("/a").assert(200, "a");
        }
    }
}

#[test]
fn variables_stand_for_flags() {
    let site = Site::new(&[("about.html", "about"), (".env", "")]);
    let mut command = lapio();
    command.arg("serve").env("LAPIO_DIR", site.path(""));
    command.envs([
        ("LAPIO_CLEAN_URLS", "1"),
        ("LAPIO_DOTFILES", "no"),
        ("LAPIO_CACHE_CONTROL", "no-store"),
    ]);
    let server = Server::start(&mut command);
    let reply = server.http1().get("/about");
    reply.assert(200, "about");
    assert_eq!(reply.header("cache-control"), "no-store");
    assert_eq!(server.http1().get("/.env").status, 404);
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(run(LAPIO, &["completions", shell]).contains("tls-cert"));
    }
}

#[test]
fn the_guide_names_every_flag() {
    let pages = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/serve")).unwrap();
    let guide: String =
        pages.map(|page| fs::read_to_string(page.unwrap().path()).unwrap()).collect();
    let help = run(LAPIO, &["serve", "--help"]);
    let words = help.split(|c: char| c != '-' && !c.is_alphanumeric());
    for flag in words.filter(|word| word.starts_with("--") && *word != "--help") {
        assert!(guide.contains(&format!("`{flag}")), "{flag}");
    }
}
