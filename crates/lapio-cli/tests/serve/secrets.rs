//! The server's own key, password file and log are not served, under any name.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

const USERS: &str = "staff:$2y$04$gIIdjNso5xJnfy09TcspQeBYxI26.R.QPv1VbYn6aONBDnkncb6cC\n";
const LOGIN: (&str, &str) = ("Authorization", "Basic c3RhZmY6cGFzczp3b3Jk");

#[test]
fn no_link_gives_a_secret_away() {
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let (cert, key) = (made.cert.pem(), made.signing_key.serialize_pem());
    let site = Site::new(&[("../cert", &cert), ("../key", &key), ("../users", USERS), ("a", "a")]);
    let [cert, key, users, log] = ["cert", "key", "users", "log"].map(|name| site.beside(name));
    let server = site.serve(&[
        "--list",
        "--external-symlinks",
        &format!("--tls-cert={cert}"),
        &format!("--tls-key={key}"),
        &format!("--htpasswd={users}"),
        &format!("--access-log={log}"),
    ]);
    let client = server.http1().trusting(&made.cert);
    for secret in [key, users, log] {
        fs::hard_link(&secret, site.path("hard")).unwrap();
        site.link("soft", &secret);
        site.link("a.br", "hard");
        for target in ["/hard", "/soft"] {
            assert_eq!(client.get_with(target, &[LOGIN]).status, 404, "{secret} as {target}");
        }
        client.get_with("/a", &[LOGIN, ("Accept-Encoding", "br")]).assert(200, "a");
        assert!(client.get_with("/", &[LOGIN]).text().contains("<p>1 file "));
        ["hard", "soft", "a.br"].iter().for_each(|it| fs::remove_file(site.path(it)).unwrap());
    }
}

#[test]
fn a_log_stays_secret_when_it_is_rotated() {
    let site = Site::new(&[]);
    let server = site.serve(&["--access-log", site.path("log").to_str().unwrap()]);
    for old in ["log.1", "log.2"] {
        fs::rename(site.path("log"), site.path(old)).unwrap();
        server.signal(Signal::HUP);
        server.message("Reloaded");
    }
    for target in ["/log", "/log.1", "/log.2"] {
        assert_eq!(server.http1().get(target).status, 404, "{target}");
    }
}

#[test]
fn a_cached_file_that_becomes_a_secret_is_no_longer_served() {
    let site = Site::new(&[("../first", USERS), ("second", USERS)]);
    site.link("../users", "first");
    let server = site.serve(&["--htpasswd", &site.beside("users")]);
    server.warm("/second", &[LOGIN]);
    server.http1().get_with("/second", &[LOGIN]).assert(200, USERS);
    site.link("../next", "root/second");
    fs::rename(site.beside("next"), site.beside("users")).unwrap();
    server.signal(Signal::HUP);
    server.message("Reloaded");
    assert_eq!(server.http1().get_with("/second", &[LOGIN]).status, 404);
}

#[test]
fn logs_that_were_rotated_before_the_start_are_secret() {
    let old = ["access.log.1", "access.log.2.gz", "access.log-20270101", "access-2027-01-01.log"];
    let site = Site::new(&[("access.html", "page"), ("other/access.log.1", "page")]);
    old.iter().for_each(|name| site.write(name, "GET /reset?token=1"));
    let server = site.serve(&["--list", "--access-log", site.path("access.log").to_str().unwrap()]);
    old.iter().for_each(|name| assert_eq!(server.http1().get(&format!("/{name}")).status, 404));
    assert!(server.http1().get("/").text().contains("<p>1 folder · 1 file "));
    server.http1().get("/other/access.log.1").assert(200, "page");
}

#[test]
fn the_files_that_output_is_redirected_to_are_secret() {
    let site = Site::new(&[("a", "a"), ("out.log.1", "GET /reset?token=1")]);
    let file = |name| fs::File::create(site.path(name)).unwrap();
    let mut command = lapio();
    command.arg("serve").arg(site.path("")).stdout(file("out.log")).stderr(file("nohup.out"));
    let mut process = command.spawn().unwrap();
    let statuses = std::panic::catch_unwind(|| {
        let said = || fs::read_to_string(site.path("nohup.out")).unwrap();
        eventually("it has started", || said().contains("/metrics"));
        let address = said().split("://").nth(1).unwrap().split('/').next().unwrap().parse();
        fs::hard_link(site.path("out.log"), site.path("link")).unwrap();
        let client = Client::new(address.unwrap(), Protocol::Http1);
        ["/a", "/out.log", "/nohup.out", "/link", "/out.log.1"].map(|it| client.get(it).status)
    });
    process.kill().and_then(|()| process.wait()).unwrap();
    // Only Linux says what the file is called.
    let rotated = if cfg!(target_os = "linux") { 404 } else { 200 };
    assert_eq!(statuses.unwrap(), [200, 404, 404, 404, rotated]);
}
