//! The flags that shape a site: fallbacks, a base path, headers, CORS and passwords.

#[cfg(unix)]
use rustix::process::Signal;

use crate::support::*;

#[test]
fn a_single_page_app_gets_its_shell_for_pages_only() {
    let site = Site::new(&[("index.html", "shell"), ("assets/app.js", "app")]);
    let flags = ["--spa", "--cache-control=no-cache", "--cache-control=/assets/* immutable"];
    for client in &site.serve_all(&flags).all_clients() {
        client.get("/assets/app.js").assert(200, "app");
        assert_eq!(client.get("/assets/gone.js").status, 404);
        client.get_with("/users/j.doe", &[("Accept", "text/html,*/*")]).assert(200, "shell");
        for target in ["/users/42", "/users/", "/assets/gone"] {
            let reply = client.get(target);
            reply.assert(200, "shell");
            assert_eq!(reply.header("cache-control"), "no-cache");
        }
    }
}

#[test]
fn clean_urls_drop_the_extension() {
    let site = Site::new(&[
        ("blog.html", "blog"),
        ("blog/v1.2.html", "post"),
        ("docs/index.html", "docs"),
    ]);
    for client in &site.serve_all(&["--clean-urls"]).all_clients() {
        client.get("/blog").assert(200, "blog");
        client.get("/blog.html").assert(200, "blog");
        assert_eq!(client.get("/blog/v1.2").header("content-type"), "text/html; charset=utf-8");
        assert_eq!(client.get("/docs").header("location"), "docs/");
    }
    assert_eq!(site.serve(&[]).http1().get("/blog/v1.2").status, 404);
}

#[test]
fn the_404_page_keeps_its_status_whatever_is_asked() {
    let site = Site::new(&[("404.html", "lost?")]);
    for client in &site.serve_all(&["--cache-control=max-age=9999"]).all_clients() {
        let reply = client.get_with("/nothing", &[("Range", "bytes=0-1"), ("If-None-Match", "*")]);
        reply.assert(404, "lost?");
        assert_eq!(reply.header("cache-control"), "");
        assert_eq!(reply.header("content-type"), "text/html; charset=utf-8");
    }
}

#[test]
fn a_base_path_moves_the_whole_site() {
    let site = Site::new(&[("index.html", "top"), ("docs/a", "a")]);
    let server = site.serve_all(&["--base-path", "my app/"]);
    assert!(server.banner.contains("/my%20app/\n"));
    for client in server.all_clients() {
        client.get("/my%20app/").assert(200, "top");
        client.get("/my%20app/docs/a").assert(200, "a");
        assert_eq!(client.get("/my%20app").header("location"), "my%20app/");
        assert_eq!(client.get("/my%20app/docs").header("location"), "docs/");
        let top = client.get("/");
        assert_eq!((top.status, &*top.header("location")), (302, "my%20app/"));
        for target in ["/docs/a", "/my%20appdocs/a", "/my%20app/../docs/a"] {
            assert_eq!(client.get(target).status, 404, "{target}");
        }
    }
}

#[test]
fn headers_are_added_by_glob() {
    let site = Site::new(&[("a.html", ""), ("src/a.ts", "")]);
    let server = site.serve_all(&[
        "--header=X-Frame-Options: DENY\n*.ts Content-Type: text/plain",
        "--cache-control=/src/* max-age=60, immutable",
    ]);
    for client in server.all_clients() {
        let source = client.get("/src/a.ts");
        assert_eq!(source.header("content-type"), "text/plain");
        let cached = client.get_with("/src/a.ts", &[("If-None-Match", &source.header("etag"))]);
        assert_eq!(
            (cached.status, &*cached.header("cache-control")),
            (304, "max-age=60, immutable")
        );
        for reply in ["/a.html", "/src/missing", "/src"].map(|target| client.get(target)) {
            assert_eq!(
                [reply.header("x-frame-options"), reply.header("cache-control")],
                ["DENY", ""]
            );
        }
    }
}

#[test]
fn cors_admits_only_the_named_origins() {
    const ALLOWED: &str = "access-control-allow-origin";
    let site = Site::new(&[("a", "a")]);
    for client in
        &site.serve_all(&["--cors", "https://one.example, https://two.example/"]).all_clients()
    {
        let origin = ("Origin", "https://two.example");
        assert_eq!(client.get_with("/a", &[origin]).header(ALLOWED), origin.1);
        let stranger = client.get_with("/a", &[("Origin", "https://two.example.net")]);
        assert_eq!(
            [stranger.header(ALLOWED), stranger.header("vary")],
            ["", "Accept-Encoding, Origin"]
        );
        let preflight =
            client.request("OPTIONS", "/a", &[origin, ("Access-Control-Request-Headers", "range")]);
        assert_eq!(
            (preflight.status, &*preflight.header("access-control-allow-headers")),
            (204, "range")
        );
    }
    assert_eq!(site.serve(&["--cors=*"]).http1().get("/missing").header(ALLOWED), "*");
}

#[cfg(unix)]
#[test]
fn only_users_in_the_password_file_are_served() {
    use base64::prelude::{BASE64_STANDARD, Engine};

    let users = "staff:$2y$04$gIIdjNso5xJnfy09TcspQeBYxI26.R.QPv1VbYn6aONBDnkncb6cC\n";
    let site = Site::new(&[("a", "a"), ("404.html", "private"), ("users", users)]);
    let server = site.serve_all(&["--htpasswd", site.path("users").to_str().unwrap()]);
    let get = |client: &Client, target: &str, login: &str| {
        client.get_with(
            target,
            &[("Authorization", &format!("Basic {}", BASE64_STANDARD.encode(login)))],
        )
    };
    for client in &server.all_clients() {
        get(client, "/a", "staff:pass:word").assert(200, "a");
        assert_eq!(get(client, "/users", "staff:pass:word").status, 404);
        for login in ["staff:wrong", "other:pass:word", "staff", ":"] {
            assert_eq!(get(client, "/a", login).status, 401, "{login}");
        }
        for reply in ["/a", "/missing", "/.well-known/acme-challenge/../../a"]
            .map(|target| client.get(target))
        {
            reply.assert(401, "401 Unauthorized\n");
            assert!(reply.header("www-authenticate").starts_with("Basic realm="));
        }
    }
    site.write("users", "");
    server.signal(Signal::HUP);
    server.message("Reloaded");
    assert_eq!(get(&server.http1(), "/a", "staff:pass:word").status, 401);
}
