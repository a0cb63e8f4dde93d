//! Which file a path reaches, and which it never does.

use std::fs;

use crate::support::*;

/// The redirect is relative, so it is also right behind a proxy that takes a prefix off the path.
#[cfg(unix)]
#[test]
fn a_folder_redirects_to_its_slash_on_the_same_host() {
    let site = Site::new(&[
        ("docs/index.html", "docs"),
        ("example.com/a", ""),
        ("\\x.com/a", ""),
        ("docs/http:/a", ""),
    ]);
    for client in &site.serve_all(&[]).all_clients() {
        for (target, location) in [
            ("/docs?x=1", "docs/?x=1"),
            ("//example.com", "example.com/"),
            ("//example.com/../docs", "docs/"),
            ("/%5Cx.com", "%5Cx.com/"),
            ("/docs/http:", "http%3A/"),
        ] {
            let reply = client.get(target);
            assert_eq!((reply.status, &*reply.header("location")), (301, location));
        }
        client.get("/docs/?x=1").assert(200, "docs");
        assert_eq!(client.get("/example.com/").status, 404);
    }
}

#[test]
fn an_encoded_slash_may_be_in_an_apps_route_and_never_reaches_a_file() {
    let site = Site::new(&[("index.html", "shell"), ("a/b", "file")]);
    for client in &site.serve_all(&["--spa"]).all_clients() {
        client.get("/a%2Fb").assert(200, "shell");
        let page = ("Accept", "text/html");
        client.get_with("/view/https%3A%2F%2Fexample.net%2fa", &[page]).assert(200, "shell");
        assert_eq!(client.get("/../a%2Fb").status, 400);
    }
    assert_eq!(site.serve(&[]).http1().get("/a%2Fb").status, 400);
}

#[test]
fn a_file_is_not_a_folder() {
    let site = Site::new(&[("file.txt", "text")]);
    for client in &site.serve_all(&[]).all_clients() {
        for target in
            ["/file.txt/", "/file.txt/.", "/file.txt/x", &format!("/{}", "n".repeat(5000))]
        {
            assert_eq!(client.get(target).status, 404, "{target}");
        }
    }
}

#[cfg(unix)]
#[test]
fn nothing_outside_the_root_is_reached() {
    let site = Site::new(&[("a/b", ""), ("../secret", "secret"), ("../root2/secret", "secret")]);
    site.link("file", "../secret");
    site.link("folder", site.beside("root2"));
    site.link("a/index.html", "../file");
    site.link("a/b.gz", "../file");
    site.link("404.html", "file");
    site.link("loop", "loop");
    for client in &site.serve_all(&["--list"]).all_clients() {
        for target in [
            "/../secret",
            "/a/../../secret",
            "/%2e%2e/secret",
            "/..%2fsecret",
            "/a%2f..%2f..%2fsecret",
            "/a/b%00",
            "/..\\secret",
            "/..%5csecret",
            "/file",
            "/folder",
            "/folder/",
            "/folder/secret",
            "/a/",
            "/loop",
            &format!("/{}", site.beside("secret")),
        ] {
            let reply = client.get(target);
            assert!(
                matches!(reply.status, 400 | 404) && !reply.text().contains("secret"),
                "{target}"
            );
        }
        client.get_with("/a/b", &[("Accept-Encoding", "gzip")]).assert(200, "");
    }
    site.serve(&["--external-symlinks"]).http1().get("/folder/secret").assert(200, "secret");
}

#[cfg(unix)]
#[test]
fn symlinks_that_stay_inside_are_followed() {
    let site = Site::new(&[("v2/index.html", "two")]);
    site.link("latest", "v2");
    site.link("absolute", site.path("v2/index.html"));
    for client in &site.serve_all(&[]).all_clients() {
        client.get("/latest/").assert(200, "two");
        client.get("/absolute").assert(200, "two");
    }
}

#[cfg(unix)]
#[test]
fn dotfiles_are_hidden_unless_asked_for() {
    let site =
        Site::new(&[(".env", "x"), (".git/config", "x"), (".well-known/security.txt", "ok")]);
    site.link("visible", ".env");
    let hidden = ["/.env", "/%2eenv", "/.git/config", "/.well-known/../.env", "/visible"];
    for client in &site.serve_all(&[]).all_clients() {
        hidden.iter().for_each(|target| assert_eq!(client.get(target).status, 404, "{target}"));
        assert_eq!(client.get("/.git").status, 404);
        client.get("/.well-known/security.txt").assert(200, "ok");
    }
    let server = site.serve_all(&["--dotfiles"]);
    hidden.iter().for_each(|target| server.http1().get(target).assert(200, "x"));
}

#[cfg(unix)]
#[test]
fn special_files_are_refused_at_once() {
    let site = Site::new(&[]);
    run("mkfifo", &[site.path("fifo").to_str().unwrap()]);
    let _socket = std::os::unix::net::UnixListener::bind(site.path("socket")).unwrap();
    site.link("device", "/dev/zero");
    for client in &site.serve_all(&["--external-symlinks"]).all_clients() {
        for target in ["/fifo", "/socket", "/device"] {
            assert_eq!(client.get(target).status, 403, "{target}");
        }
    }
}

#[test]
fn the_servers_own_log_is_not_served() {
    let site = Site::new(&[]);
    let log = site.path("access.log");
    let server = site.serve(&["--list", "--access-log", log.to_str().unwrap()]);
    assert!(fs::exists(log).unwrap());
    assert_eq!(server.http1().get("/access.log").status, 404);
    assert!(!server.http1().get("/").text().contains("access.log"));
}
