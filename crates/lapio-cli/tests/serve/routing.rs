//! Globs, rewrites, headers for backends, who gets in, and what a site has for itself.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};

use crate::support::*;

/// A backend whose status and headers `answer` gives for each head. Its body is that head.
fn backend(answer: fn(&str, SocketAddr) -> String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: String = lines.take_while(|it| !it.is_empty()).map(|it| it + "\n").collect();
            let (start, len) = (answer(&head, address).replace('|', "\r\n"), head.len());
            let end = format!("Connection: close\r\nContent-Length: {len}\r\n\r\n{head}");
            let _ = stream.write_all(format!("HTTP/1.1 {start}\r\n{end}").as_bytes());
        }
    });
    format!("http://{address}")
}

fn start(site: &Site, file: &str) -> Server {
    Server::start(&mut site.configure(&file.replace("ECHO", &echoing_backend())))
}

fn start_all(site: &Site, file: &str) -> Server {
    Server::start_all(&mut site.configure(&file.replace("ECHO", &echoing_backend())))
}

#[track_caller]
fn statuses(client: &Client, expected: &[(&str, u16)]) {
    for &(target, status) in expected {
        assert_eq!(client.get(target).status, status, "{target}");
    }
}

#[test]
fn a_stripped_prefix_is_named_and_the_rest_goes_on_as_it_was_sent() {
    let site = Site::new(&[("../users", USER)]);
    let server = start(
        &site,
        "[path.'/app']\nproxy = 'ECHO'\nstrip-prefix = true\n[path.'/app/admin']\nhtpasswd = 'users'",
    );
    let client = server.http1();
    for (target, passed) in [
        ("/app", "/"),
        ("/app?a", "/?a"),
        ("/%61pp/a%2Fb//c?d=%20", "/a%2Fb//c?d=%20"),
        ("/app//host/admin", "/host/admin"),
        ("/app/admin/a", "/admin/a"),
    ] {
        let head = client.get_with(target, &[LOGIN, ("X-Forwarded-Prefix", "/forged")]).text();
        assert!(head.starts_with(&format!("GET {passed} ")), "{target}: {head}");
        assert!(head.contains("X-Forwarded-Prefix: /app\r") && !head.contains("forged"), "{head}");
    }
    statuses(&client, &[("/app/admin", 401), ("/app/\\host/admin", 400), ("/app/%2Fh/admin", 400)]);
}

#[test]
fn a_location_that_names_the_backend_leads_to_the_site() {
    let url = backend(|head, own| match head.contains("/out") {
        true => "302 Found|Location: http://other.test/".into(),
        false => format!("302 Found|Location: http://{own}/login?next=1"),
    });
    let site = Site::new(&[]);
    let server = start(&site, &format!("proxy = ['{url}', '/app={url}']\nstrip-prefix = true"));
    let client = server.http1().naming("a.test");
    assert_eq!(client.get("/").location().1, "http://a.test/login?next=1");
    assert_eq!(client.get("/app/").location().1, "http://a.test/app/login?next=1");
    assert_eq!(client.get("/out").location().1, "http://other.test/");
}

#[test]
fn a_glob_keeps_the_password_of_its_folder_and_no_spelling_gets_the_source() {
    let files = ["a.php", "a.txt", "staff/a.php", "uploads/a.php", "a.sql", "a.sql.gz", "old.php"];
    let site = Site::new(&files.map(|name| (name, "source")));
    site.write("../users", USER);
    let server = start(
        &site,
        "dir = 'root'\ndeny = ['*.sql', '/uploads/*.php', '/old*']\npath.'*.php'.proxy = 'ECHO'\n\
         path.'/staff'.htpasswd = 'users'\npath.'/big/*.php'.header = 'A: b'",
    );
    let client = server.http1();
    client.get("/a.txt").assert(200, "source");
    for target in ["/a.php", "/A.PHP", "/a.ph%70", "/a.php/more", "/big/a.php"] {
        assert!(client.get(target).text().starts_with("GET "), "{target}");
    }
    statuses(
        &client,
        &[
            ("/staff/a.php", 401),
            ("/uploads/a.php", 403),
            ("/a.sql", 403),
            ("/a.sql.gz", 403),
            ("/a.php.", 404),
            ("/a.php%20", 404),
            ("/old.php", 404),
        ],
    );
    let pages = refusal(&mut site.configure("dir = 'root'\npath.'*.html'.htpasswd = 'users'"));
    assert!(pages.contains("also served by other names"), "{pages}");
}

#[test]
fn a_path_can_be_one_file_or_one_answer() {
    let site =
        Site::new(&[("../icons/a b.ico", "icon"), ("../icons/other", "x"), ("../sorry", "later")]);
    let server = start_all(
        &site,
        "respond = 503\nerror-page = '503=sorry'\npath.'/favicon.ico'.file = 'icons/a b.ico'\n\
         path.'/robots.txt'.respond = \"User-agent: *\\nDisallow: /\\n\"\n\
         [path.'/gone']\nrespond = '410 {}'\nheader = 'Content-Type: application/json'",
    );
    for client in server.all_clients() {
        client.get("/").assert(503, "later");
        client.get("/favicon.ico?v=2").assert(200, "icon");
        assert_eq!(client.get("/favicon.ico/other").status, 404);
        client.get("/robots.txt").assert(200, "User-agent: *\nDisallow: /\n");
        let gone = client.get_with("/gone", &[BROWSER]);
        gone.assert(410, "{}");
        assert_eq!(gone.header("content-type"), "application/json");
    }
}

#[test]
fn a_rewritten_request_passes_the_guards_of_both_its_paths_and_is_counted_once() {
    let site = Site::new(&[("open/a", "a"), ("staff/a", "secret"), ("../users", USER)]);
    let server = start(
        &site,
        "dir = 'root'\npath.'/api'.proxy = 'ECHO'\npath.'/staff'.htpasswd = 'users'\n\
         path.'/hidden'.internal = true\n\
         rewrite = ['^/go/(.*) /$1', '^/staff/post/(\\d+)$ /api?id=$1', '^/x$ /y', '^/y$ /x']\n\
         [path.'/open']\nrate-limit = '1/d'\nrewrite = '^/open/b$ /open/a'",
    );
    let client = server.http1();
    client.get("/open/b").assert(200, "a");
    statuses(&client, &[("/open/b", 429), ("/go/staff/a", 401), ("/go/STAFF/a", 404)]);
    statuses(&client, &[("/go/hidden", 404), ("/x", 500)]);
    assert_eq!(client.request("POST", "/staff/post/7", &[]).status, 401);
    assert!(client.get_with("/staff/post/7?a", &[LOGIN]).text().starts_with("GET /api?id=7&a "));
}

#[test]
fn certbots_folder_works_beside_a_proxied_site() {
    let site = Site::new(&[("acme-challenge/token", "proof"), ("../users", USER)]);
    site.certify("tls", &["localhost"]);
    let file = "tls-cert = 'tls.pem'\ntls-key = 'tls.key'\nproxy = 'ECHO'\nhtpasswd = 'users'\n\
                path.'/.well-known'.dir = 'root'";
    start(&site, file).http1().get("/.well-known/acme-challenge/token").assert(200, "proof");
}

#[test]
fn the_operators_headers_win_in_both_directions() {
    let url =
        backend(|_, _| "200 OK|X-Frame-Options: ALLOWALL|Set-Cookie: a|X-Powered-By: x".into());
    let site = Site::new(&[("a", "a")]);
    let server = start_all(
        &site,
        &format!(
            "dir = 'root'\nproxy = '{url}'\nhide-header = 'x-powered-by'\n\
             header = ['X-Frame-Options: DENY', 'Set-Cookie: b', 'Id: {{request-id}}', 'At: {{host}}']\n\
             request-header = ['Host: inner', 'X-Id: {{request-id}} {{client}} {{path}}?{{query}}', 'Cookie:']"
        ),
    );
    for client in server.all_clients() {
        let client = client.naming("outer");
        let reply = client.get_with("/b%0a?c", &[("Cookie", "c"), ("X_Id", "forged")]);
        assert_eq!([reply.header("x-frame-options"), reply.header("at")], ["DENY", "outer"]);
        assert_eq!([reply.header("set-cookie"), reply.header("x-powered-by")], ["a, b", ""]);
        let (head, id) = (reply.text(), reply.header("id"));
        assert!(head.contains(&format!("X-Id: {id} 127.0.0.1 /b%0a?c\n")), "{head}");
        assert!(
            head.contains("Host: inner\n") && !head.contains("forged") && !head.contains("ookie")
        );
        let others = [(); 2].map(|()| client.get("/a").header("id"));
        assert!(others[0].len() == 32 && others[0] != others[1] && others[0] != id);
    }
}

#[test]
fn only_allowed_addresses_get_in_whatever_they_claim() {
    let site = Site::new(&[("index.html", "app"), ("lan/a", "a"), ("open/a", "a")]);
    let file = "dir = 'root'\nspa = true\nallow = '10.0.0.0/8'\npath.'/open'.allow = false";
    let claim = [("X-Forwarded-For", "10.0.0.1")];
    let server = start(&site, file);
    assert_eq!(server.http1().get_with("/lan/a", &claim).status, 403);
    statuses(&server.http1(), &[("/open/a", 200), ("/open/page", 404), ("/open/../lan/a", 400)]);
    let behind = start(&site, &format!("trusted-proxy = '127.0.0.1'\n{file}"));
    behind.http2().get_with("/lan/a", &claim).assert(200, "a");
    assert_eq!(
        behind.http2().get_with("/", &[("X-Forwarded-For", "10.0.0.1, 192.0.2.1")]).status,
        403
    );
    assert!(refusal(&mut site.configure("dir = 'root'\nallow = []")).contains("allow is empty"));
    assert!(
        refusal(site.configure("dir = 'root'").env("LAPIO_ALLOW", "")).contains("allow is empty")
    );
}

#[test]
fn a_service_decides_who_gets_in_and_says_who_it_is() {
    let service = backend(|head, _| match head.to_lowercase().contains("cookie: session") {
        true => "200 OK|X-Forwarded-User: ann|Set-Cookie: renewed".into(),
        false => "302 Found|Location: https://login.test/".into(),
    });
    let site = Site::new(&[]);
    let server = start_all(
        &site,
        &format!(
            "proxy = 'ECHO'\nforward-auth = '{service}/verify?a'\n\
             forward-auth-header = ['X-Forwarded-User', 'Remote-Groups']\n\
             path.'/open'.forward-auth = false\npath.'/down'.forward-auth = '{}'",
            dead_backend()
        ),
    );
    let forged = [
        ("Remote_Groups", "forged"),
        ("X-Forwarded-User", "forged"),
        ("X-Forwarded-Uri", "/forged"),
    ];
    for client in server.all_clients() {
        let client = client.naming("app.test");
        let stranger = client.request("DELETE", "/a?b", &forged);
        assert_eq!(stranger.location(), (302, "https://login.test/".into()));
        let asked = stranger.text();
        assert!(asked.starts_with("GET /verify?a ") && !asked.contains("forged"), "{asked}");
        for line in [
            "-Method: DELETE",
            "-Uri: /a?b",
            "-Host: app.test",
            &format!("-Proto: {}", client.scheme()),
            "-For: 127.0.0.1",
        ] {
            assert!(asked.contains(&format!("X-Forwarded{line}\n")), "{asked}");
        }
        let user = client.get_with("/a", &[&forged[..], &[("Cookie", "session")]].concat());
        assert!(user.text().contains("X-Forwarded-User: ann\r") && !user.text().contains("forged"));
        assert_eq!(user.header("set-cookie"), "renewed");
        assert!(!client.get_with("/open", &forged).text().contains("forged"));
        assert_eq!(client.get_with("/down", &[("Cookie", "session")]).status, 502);
    }
}

#[test]
fn no_path_to_a_backend_lets_a_client_send_what_a_service_vouches_for_on_another() {
    let (shared, other) = (echoing_backend(), echoing_backend());
    let server = start(
        &Site::new(&[]),
        &format!(
            "proxy = '{shared}'\npath.'/other'.proxy = '{other}'\n[path.'/admin']\n\
             forward-auth = '{other}'\nforward-auth-header = ['Remote-User', 'Authorization']"
        ),
    );
    let sent = [("Remote-User", "root"), ("Authorization", "Bearer own")];
    let asked = server.http1().get_with("/page", &sent).text();
    assert!(!asked.contains("root") && asked.contains("Bearer own"), "{asked}");
    assert!(server.http1().get_with("/other", &sent).text().contains("root"));
}

#[test]
fn a_backend_hands_over_only_to_an_internal_path() {
    let url = backend(|head, _| {
        let target = head.split(' ').nth(1).unwrap().replace("/get", "").replace('+', " ");
        format!("200 OK|X-Accel-Redirect: {target}|Content-Disposition: attachment|X-Debug: 1")
    });
    let site = Site::new(&[("private/a b.txt", "file"), ("public", "public")]);
    let server = start_all(
        &site,
        &format!("dir = 'root'\npath.'/get'.proxy = '{url}'\npath.'/private'.internal = true"),
    );
    for client in server.all_clients() {
        for method in ["GET", "POST"] {
            let reply = client.request(method, "/get/private/a+b.txt", &[]);
            reply.assert(200, "file");
            assert_eq!(
                [reply.header("content-disposition"), reply.header("x-debug")],
                ["attachment", ""]
            );
        }
        let missing = client.get("/get/private/none");
        assert_eq!((missing.status, &*missing.header("content-disposition")), (404, ""));
        statuses(
            &client,
            &[("/get/public", 502), ("/private/a%20b.txt", 404), ("/PRIVATE/a%20b.txt", 404)],
        );
    }
}

#[test]
fn a_site_can_have_an_address_and_a_log_of_its_own() {
    let (site, url) = (Site::new(&[("a", "a")]), echoing_backend());
    let own = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let file = format!(
        "[site.public]\ndir = 'root'\n[site.quiet]\ndir = 'root'\naccess-log = false\n\
         [site.admin]\nproxy = '{url}'\nlisten = '{own}'\naccess-log = 'admin.log'"
    );
    let server = Server::start(site.configure(&file).args(["--access-log", &site.beside("log")]));
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let [shared, own] = [server.addresses[0], own].map(|it| Client::new(it, protocol));
        let answers = |client: Client| {
            ["quiet", "admin", "public"].map(|it| client.naming(it).get("/a").status)
        };
        assert_eq!([answers(shared), answers(own)], [[200, 404, 200], [404, 200, 404]]);
    }
    let logged = |name| fs::read_to_string(site.beside(name)).unwrap();
    eventually("all is logged", || {
        ["log", "admin.log"].map(|it| logged(it).lines().count()) == [8, 2]
    });
    assert_eq!(
        logged("admin.log").matches(&format!(r#""admin" backend="{url}" backend_us="#)).count(),
        2
    );
    assert!(!logged("log").contains("backend") && !logged("log").contains("quiet"));
}
