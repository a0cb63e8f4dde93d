//! The configuration file: the manual's examples, what wins over what, and mistakes.

use std::fs;
use std::io::Read;

use crate::support::*;

/// The first TOML block of a page of the manual.
pub fn example(page: &str) -> String {
    let page = fs::read_to_string(format!("{}/../../docs/{page}", env!("CARGO_MANIFEST_DIR")));
    let page = page.unwrap().replace('\r', "");
    page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap().into()
}

#[test]
fn the_file_in_the_manual_is_a_whole_server() {
    let script = "console.log('an asset');\n".repeat(100);
    let site = Site::new(&[
        ("../app/index.html", "the app"),
        ("../app/assets/main.js", &script),
        ("../files/index.html", "the files"),
        ("../files/staff/pay.txt", "secret"),
        ("../files/downloads/tool.zip", "zip"),
        ("../files/other/a", "a"),
        ("../users", USER),
    ]);
    fs::create_dir(site.beside("tls")).unwrap();
    let com = site.certify("tls/com", &["example.com", "www.example.com"]);
    let org = site.certify("tls/org", &["example.org"]);
    let file = example("serve.md").replace("http://127.0.0.1:3000", &echoing_backend());
    assert!(file.lines().count() < 25);
    // LAPIO_LISTEN takes the place of its ports.
    let server = Server::start(&mut site.configure(&file));
    assert!(!server.banner.contains("WARN"), "{}", server.banner);

    for plain in server.clients() {
        let upgrade = plain.naming("example.org").get("/staff/?a");
        assert_eq!(upgrade.location(), (301, "https://example.org/staff/?a".into()));
        let app = plain.naming("example.com").trusting(&com);
        let www = app.naming("www.example.com").get("/a/b?c");
        assert_eq!(www.location(), (301, "https://example.com/a/b?c".into()));

        for page in ["/", "/users/7", "/assets/gone", "/apiary"] {
            let reply = app.get(page);
            reply.assert(200, "the app");
            assert_eq!(reply.header("cache-control"), "no-cache", "{page}");
        }
        let asset = app.get("/assets/main.js");
        asset.assert(200, &script);
        assert_eq!(asset.header("cache-control"), "max-age=31536000, immutable");
        let small = app.get_with("/assets/main.js", &[("Accept-Encoding", "br")]);
        assert!(small.header("content-encoding") == "br" && small.body.len() < script.len());
        assert_eq!(app.get("/assets/gone.js").status, 404);
        let asked = app.request("DELETE", "/api/users/7?now", &[]).text().to_lowercase();
        assert!(asked.starts_with("delete /api/users/7?now http/1.1\r\n"), "{asked}");
        assert!(asked.contains("\nhost: example.com\r") && asked.contains("-proto: https\r"));

        let files = plain.naming("example.org").trusting(&org);
        files.get("/").assert(200, "the files");
        assert_eq!(files.get("/staff/pay.txt").status, 401);
        files.get_with("/staff/pay.txt", &[LOGIN]).assert(200, "secret");
        assert!(files.get("/downloads/").text().contains("tool.zip"));
        assert_eq!(["/other/", "/api/users"].map(|target| files.get(target).status), [404, 404]);
    }

    let mut socket = server.http1().naming("example.com").trusting(&com).connect_tls();
    socket.send("GET /api/live HTTP/1.1\r\nHost: example.com\r\n");
    assert_eq!(socket.send("Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n").head().status, 101);
    let mut echo = [0; 4];
    socket.send(b"\x81\x02hi").0.read_exact(&mut echo).unwrap();
    assert_eq!(&echo, b"\x81\x02hi");
}

#[test]
fn a_flag_wins_over_the_top_of_the_file_and_a_site_over_both() {
    let site = Site::new(&[("a.txt", "a")]);
    let file = "dir = 'root'\ncharset = 'top'\n[site.own]\ndir = 'root'\ncharset = 'own'\n\
                [site.heir]\ndir = 'root'";
    let charsets = |command: &mut std::process::Command| {
        let server = Server::start(command);
        ["other", "heir", "own"].map(|host| {
            let kind = server.http1().naming(host).get("/a.txt").header("content-type");
            kind.replace("text/plain; charset=", "")
        })
    };
    assert_eq!(charsets(&mut site.configure(file)), ["top", "top", "own"]);
    assert_eq!(charsets(site.configure(file).env("LAPIO_CHARSET", "env")), ["env", "env", "own"]);
    let both = charsets(site.configure(file).env("LAPIO_CHARSET", "env").arg("--charset=flag"));
    assert_eq!(both, ["flag", "flag", "own"]);
}

#[test]
fn a_file_saved_on_windows_is_read_and_is_not_served() {
    let site = Site::new(&[("a", "a")]);
    let server = Server::start(&mut site.configure("\u{feff}dir = '.'\r\nlist = true\r\n"));
    server.http1().get("/root/a").assert(200, "a");
    assert_eq!(server.http1().get("/lapio.toml").status, 404);
}

#[test]
fn a_mistake_names_its_line_and_the_way_out() {
    let site = Site::new(&[]);
    for (lines, expected) in [
        ("htpaswd = 'x'", r#":2: unknown key "htpaswd" (the nearest is htpasswd)"#),
        ("clean_urls = true", "(the nearest is clean-urls)"),
        ("[site.a]\nproxy_pass = 'x'", r#":3: unknown key "proxy_pass" (the nearest is proxy)"#),
        ("[site.example.com]\ndir = 'root'", ":2: unknown table \"com\" (a name with dots needs"),
        ("[[site]]\ndir = 'root'", r#":2: expected a table such as [site."example.com"]"#),
        ("[site.'a:80']", ":2: \"a:80\" is not a host name (a site answers on every port"),
        ("[site.a]\nlisten = 80", ":3: listen is for the whole server"),
        ("list = 'yes'", ":2: list takes true or false"),
        ("list = yes", ":2: "),
        ("dir = 'again'", ":2: duplicate key"),
        ("charset = ['a', 'b']", ":2: charset takes one value"),
        ("htpasswd = ''", ":2: htpasswd is empty"),
        ("idle-timeout = 'soon'", ":2: idle-timeout: expected a time such as"),
        ("\nrate-limit = 10", ":3: rate-limit: expected a rate such as 10/s"),
        ("path.'/*.js'.list = true", r#":2: "/*.js" is not a path such as /docs"#),
        ("[path.'/a']\nredirect = 'example.com'", ":3: redirect: \"example.com\": expected a URL"),
        ("[path.'/a']\ndir = 'root'\ndeny = true", ":2: dir and deny cannot both answer here"),
        ("[path.'/a']\nredirect = '/a/b'", "the path /a redirects to a path below itself"),
        ("[path.'/a/index.html']\ndeny = true", "is also served as its folder"),
        ("[site.a]\nlist = true", "site a has nothing to serve"),
        ("[site.a]\ndir = 'root'\n[site.'b, A']\ndir = 'root'", "two sites have the name a"),
        ("proxy-protocol = true", "need --trusted-proxy"),
        ("error-page = '404=gone.html'", "cannot use the error page"),
    ] {
        let message = refusal(site.configure(&format!("dir = 'root'\n{lines}")).arg("--check"));
        assert!(message.contains(expected) && message.lines().count() == 1, "{lines}: {message}");
    }
    assert!(refusal(&mut site.configure("list = true")).contains("there is nothing to serve"));
}

#[test]
fn a_setting_that_would_do_nothing_gets_a_warning() {
    let site = Site::new(&[("../users", USER)]);
    for (lines, expected) in [
        ("base-path = '/docs'\npath.'/staff'.htpasswd = 'users'", "(try /docs/staff)"),
        ("[path.'/api']\nproxy = 'http://127.0.0.1:9'\ncache-control = 'no-store'", "needs header"),
        ("base-path = '/docs'\npath.'/docs/staff'.htpasswd = 'users'", ""),
    ] {
        let checked = site.configure(&format!("dir = 'root'\n{lines}")).arg("--check").output();
        let said = String::from_utf8(checked.unwrap().stderr).unwrap();
        assert!(said.contains(expected) && said.contains("are good"), "{said}");
        assert_eq!(said.contains("WARN"), !expected.is_empty(), "{said}");
    }
}

#[test]
fn a_check_opens_no_port_and_makes_no_log() {
    let site = Site::new(&[]);
    let running = site.serve(&[]);
    let check = |log: &str| {
        let mut command = site.configure("dir = 'root'");
        command.args(["--check", "--access-log", &site.beside(log), "--listen"]);
        command.arg(running.addresses[0].to_string()).output().unwrap()
    };
    let good = check("log");
    assert!(good.status.success() && String::from_utf8(good.stderr).unwrap().contains("are good"));
    assert!(!fs::exists(site.beside("log")).unwrap());
    assert_eq!(check("missing/log").status.code(), Some(1));
}
