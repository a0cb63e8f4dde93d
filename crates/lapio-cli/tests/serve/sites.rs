//! Several sites on one port, and rules by path.

use std::fs;

use crate::support::*;

#[test]
fn each_name_gets_its_folder_and_is_named_in_the_log_and_the_metrics() {
    let site = Site::new(&[("f", "default"), ("../a/f", "a"), ("../b/f", "b")]);
    let (a, b) = (format!("a.test={}", site.beside("a")), format!("*.test={}", site.beside("b")));
    let log = site.beside("log");
    let server = site.serve_all(&["--site", &a, "--site", &b, "--access-log", &log]);
    for client in server.all_clients() {
        for (host, text) in [("A.test.:8080", "a"), ("x.y.test", "b"), ("test", "default")] {
            client.naming(host).get("/f").assert(200, text);
        }
    }
    let mut kept = server.connect();
    kept.send("GET http://a.test/f HTTP/1.1\r\nHost: b.test\r\n\r\n").reply().assert(200, "a");
    kept.send("GET /f HTTP/1.0\r\n\r\n").reply().assert(200, "default");

    let logged = || fs::read_to_string(&log).unwrap();
    eventually("all are logged", || logged().lines().count() == 11);
    for (name, count) in [("a.test", 4), ("*.test", 3), ("default", 4)] {
        assert_eq!(logged().matches(&format!("\"-\" \"{name}\"\n")).count() as u64, count);
        let series = [
            format!(r#"site_responses_total{{site="{name}",class="2xx"}}"#),
            format!(r#"site_response_duration_seconds_bucket{{site="{name}",le="+Inf"}}"#),
        ];
        assert_eq!(series.map(|series| server.metric(&series)), [count; 2], "{name}");
    }
    assert_eq!(server.metric("response_duration_seconds_count"), 11);
}

#[test]
fn with_sites_alone_another_name_gets_nothing() {
    let site = Site::new(&[("f", "f")]);
    let server = Server::start(lapio().args(["serve", "--site=a=."]).current_dir(site.path("")));
    server.http1().naming("a").get("/f").assert(200, "f");
    assert_eq!(server.http1().get("/f").status, 404);
    assert!(server.http1().get_with("/f", &[BROWSER]).text().contains("viewport"));
}

#[test]
fn a_certificate_is_chosen_by_name_wherever_it_was_given() {
    let site = Site::new(&[("f", "f")]);
    let [a, b] = [("a", "a.test"), ("b", "*.b.test")].map(|(it, host)| site.certify(it, &[host]));
    let server = Server::start(&mut site.configure(
        "[site.'a.test']\ndir = 'root'\ntls-cert = 'a.pem'\ntls-key = 'a.key'\n\
         [site.'x.b.test']\ndir = 'root'\ntls-key = 'b.key'\ntls-cert = 'b.pem'\n\
         [site.'plain.test']\ndir = 'root'\nallow-http = true\n[site.'c.test']\ndir = 'root'",
    ));
    assert_eq!(server.banner.matches("no certificate has the name").count(), 1);
    assert!(server.banner.contains("the name c.test"));
    for client in server.all_clients() {
        client.naming("a.test").trusting(&a).get("/f").assert(200, "f");
        client.naming("x.b.test").trusting(&b).get("/f").assert(200, "f");
    }
    for client in server.clients() {
        client.naming("plain.test").get("/f").assert(200, "f");
        assert_eq!(client.naming("a.test").request("POST", "/f", &[]).status, 405);
    }
    // The first day of the year 4096, which is rcgen's default.
    let expiry = server.metric(r#"certificate_expiry_timestamp_seconds{name="*.b.test"}"#);
    assert_eq!(expiry, 67_090_118_400);
}

#[test]
fn the_rules_in_the_manual_do_what_it_says() {
    let site = Site::new(&[
        ("../public/index.html", "home"),
        ("../public/staff/index.html", "staff"),
        ("../public/staff/menu.pdf", "menu"),
        ("../public/app/index.html", "app"),
        ("../public/drafts/a", "draft"),
        ("../public/apple", "apple"),
        ("../downloads/tool.zip", "zip"),
        ("../sorry.html", "sorry"),
        ("../users", USER),
    ]);
    let server =
        Server::start_all(&mut site.configure(&crate::settings::example("serve/sites.md")));
    for client in server.all_clients() {
        for (target, status, text) in [
            ("/", 200, "home"),
            ("/staff", 401, ""),
            ("/staff/", 401, ""),
            ("/staff/menu.pdf", 200, "menu"),
            ("/downloads/", 200, "tool.zip"),
            ("/downloads/tool.zip", 200, "zip"),
            ("/app/a/b", 200, "app"),
            ("/apple", 200, "apple"),
            ("/missing", 404, ""),
            ("/drafts/a", 403, ""),
            ("/blog", 301, ""),
        ] {
            let reply = client.get(target);
            assert!(reply.status == status && reply.text().contains(text), "{target}: {reply:?}");
            assert_eq!(reply.header("x-frame-options"), "DENY", "{target}");
        }
        client.get_with("/staff/", &[LOGIN]).assert(200, "staff");
        let moved = client.request("POST", "/blog/a%20b?c=d", &[]).location();
        assert_eq!(moved, (308, "https://blog.example.com/a%20b?c=d".into()));
    }
}

#[test]
fn a_guarded_path_is_not_reached_by_another_spelling() {
    let site = Site::new(&[
        ("staff/a", "secret"),
        ("pay.html", "secret"),
        ("pay.html.gz", "secret"),
        ("../users", USER),
    ]);
    let server = Server::start(&mut site.configure(
        "dir = 'root'\nclean-urls = true\npath.'/staff'.htpasswd = 'users'\n\
         path.'/pay.html'.deny = true\npath.'/staff/open'.htpasswd = false\nheader = 'A: b'",
    ));
    for (target, status) in [
        ("/%73taff/a", 401),
        ("/staff//a", 401),
        ("//staff/a", 404),
        ("/STAFF/a", 404),
        ("/staff%2Fa", 404),
        ("/staff/open/../a", 400),
        ("/.well-known/acme-challenge/%2e%2e/%2e%2e/staff/a", 400),
        ("/pay", 404),
        ("/pay.html.gz", 404),
    ] {
        let reply = server.http1().get(target);
        assert_eq!((reply.status, &*reply.header("a")), (status, "b"), "{target}");
    }
}

#[test]
fn an_open_path_does_not_fall_back_to_a_guarded_app() {
    let site = Site::new(&[("index.html", "secret"), ("open/a", "a"), ("../users", USER)]);
    let server = Server::start(&mut site.configure(
        "dir = 'root'\nspa = true\nhtpasswd = 'users'\npath.'/docs'.list = true\n\
         path.'/open'.htpasswd = false\npath.'/open/more'.list = true",
    ));
    server.http1().get_with("/docs/page", &[LOGIN]).assert(200, "secret");
    server.http1().get("/open/a").assert(200, "a");
    assert_eq!(["/open/page", "/open/more/page"].map(|it| server.http1().get(it).status), [404; 2]);
}

#[test]
fn flags_redirect_deny_and_proxy_by_prefix() {
    let site = Site::new(&[("a", "a"), ("drafts/a", "draft")]);
    let backends = [echoing_backend(), echoing_backend()];
    let [one, other] = backends.each_ref().map(|url| format!("--proxy=/api={url}"));
    let server = site.serve_all(&["--redirect=/old=302 /new?v=2", "--deny=/drafts/", &one, &other]);
    for client in server.all_clients() {
        client.get("/a").assert(200, "a");
        assert_eq!(client.get("/old/x?y").location(), (302, "/new/x?v=2&y".into()));
        assert_eq!(client.get("/drafts/a").status, 403);
        assert!(client.get("/api/x").text().starts_with("GET /api/x "));
    }
    let requests = |url| server.metric(&format!(r#"backend_requests_total{{backend="{url}"}}"#));
    assert!(matches!(backends.map(requests), [2, 1] | [1, 2]));
}

#[test]
fn a_backend_for_the_whole_site_hides_its_folder() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve(&["--proxy", &format!("/={}", echoing_backend())]);
    assert!(server.banner.contains("proxy answers for /, so dir is not used"), "{}", server.banner);
    assert!(server.http1().get("/a").text().starts_with("GET /a "));
}

#[test]
fn a_backend_with_no_prefix_gets_what_is_not_in_its_folder() {
    let site = Site::new(&[("a", "a"), ("docs/b", "b"), (".env", "secret")]);
    let server = site.serve(&["--proxy", &echoing_backend()]);
    server.http1().get("/a").assert(200, "a");
    for (method, target) in [("GET", "/"), ("GET", "/docs"), ("GET", "/.env"), ("POST", "/a")] {
        let asked = server.http1().request(method, target, &[]).text();
        assert!(asked.starts_with(&format!("{method} {target} ")), "{asked}");
    }
    let moved = site.serve(&["--redirect", "/=https://example.com"]);
    assert!(
        moved.banner.contains("redirect answers for /, so dir is not used"),
        "{}",
        moved.banner
    );
}

#[test]
fn an_error_gets_its_page_and_keeps_its_status_and_headers() {
    let site = Site::new(&[("../4xx.html", "yours"), ("../5xx.json", "{}"), ("../users", USER)]);
    let (live, dead) = (echoing_backend(), dead_backend());
    let server = Server::start_all(&mut site.configure(&format!(
        "dir = 'root'\nerror-page = ['4xx=4xx.html', '502,504=5xx.json']\n\
         path.'/staff'.htpasswd = 'users'\npath.'/live'.proxy = '{live}'\n\
         path.'/dead'.proxy = '{dead}'\n[path.'/bare']\nerror-page = false\ndeny = true"
    )));
    for client in server.all_clients() {
        client.get("/missing").assert(404, "yours");
        let challenge = client.get("/staff");
        challenge.assert(401, "yours");
        assert!(challenge.header("www-authenticate").starts_with("Basic"));
        assert_eq!(challenge.header("content-type"), "text/html; charset=utf-8");
        let failure = client.get("/dead");
        failure.assert(502, "{}");
        assert_eq!(failure.header("content-type"), "application/json");
        let backends_own = client.get_with("/live/teapot", &[BROWSER]);
        assert!(backends_own.status == 418 && backends_own.text().starts_with("GET"));
        client.get("/bare").assert(403, "403 Forbidden\n");
        assert!(client.get_with("/bare", &[BROWSER]).text().contains("<a href=\"./\">"));
    }
    assert!(server.metric(&format!(r#"backend_failures_total{{backend="{dead}"}}"#)) >= 3);
}

#[test]
fn a_password_guards_a_backend_whatever_the_method() {
    let site = Site::new(&[("../users", USER)]);
    let file = format!("proxy = '{}'\nhtpasswd = 'users'\ncors = '*'", echoing_backend());
    let server = Server::start_all(&mut site.configure(&file));
    for client in server.all_clients() {
        for method in ["GET", "POST", "OPTIONS"] {
            assert_eq!(client.request(method, "/.well-known/acme-challenge/a", &[]).status, 401);
            assert!(client.request(method, "/a", &[LOGIN]).text().starts_with(method));
        }
        let preflight =
            client.request("OPTIONS", "/a", &[("Access-Control-Request-Method", "PUT")]);
        preflight.assert(204, "");
        assert_eq!(preflight.header("access-control-allow-methods"), "PUT");
    }
}
