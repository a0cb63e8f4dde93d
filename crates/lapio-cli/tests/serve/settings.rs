//! The configuration file: the manual's examples, what wins over what, and mistakes.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use crate::support::*;

#[allow(dead_code, reason = "its `main` would take ports 80 and 443")]
#[path = "../../../lapio-http/examples/whole_server.rs"]
mod whole_server;

/// The first TOML block of a page of the manual.
pub fn example(page: &str) -> String {
    let page = fs::read_to_string(format!("{}/../../docs/{page}", env!("CARGO_MANIFEST_DIR")));
    let page = page.unwrap().replace('\r', "");
    page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap().into()
}

#[test]
fn the_file_and_the_program_in_the_manual_are_the_same_whole_server() {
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
    let backend = echoing_backend();
    let file = example("serve.md").replace("http://127.0.0.1:3000", &backend);
    assert!(file.lines().count() < 25);
    // LAPIO_LISTEN takes the place of its ports.
    let server = Server::start(&mut site.configure(&file));
    assert!(!server.banner.contains("WARN"), "{}", server.banner);
    visit_whole_server(server.addresses[0], [&com, &org], &script);

    // The program runs in a copy of this process, since it needs a current folder and takes signals.
    let mut program = Command::new(std::env::current_exe().unwrap());
    program.args(["--exact", "settings::the_program_in_the_manual_runs", "--nocapture"]);
    program.env("WHOLE_SERVER_BACKEND", &backend).current_dir(site.beside(""));
    let mut program =
        Running(program.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
    let url = BufReader::new(program.0.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let address = url.trim_start_matches("https://").trim_end_matches('/').parse().expect(&url);
    visit_whole_server(address, [&com, &org], &script);
    #[cfg(unix)]
    {
        use rustix::process::{Pid, Signal, kill_process};
        kill_process(Pid::from_child(&program.0), Signal::TERM).unwrap();
        eventually("the program stops", || program.0.try_wait().unwrap().is_some());
        assert!(program.0.wait().unwrap().success());
    }
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// Checks that the manual shows this very program, which the test above has it run.
#[test]
fn the_program_in_the_manual_runs() {
    let program = include_str!("../../../lapio-http/examples/whole_server.rs").replace('\r', "");
    let manual = include_str!("../../../../docs/serve.md").replace('\r', "");
    assert!(manual.contains(&program[program.find("use ").unwrap()..]));
    if let Ok(backend) = std::env::var("WHOLE_SERVER_BACKEND") {
        let mut config = whole_server::config().unwrap();
        config.listen = vec!["127.0.0.1:0".into()];
        let api = config.site("example.com").unwrap().path("/api").unwrap();
        api.proxy([backend.parse().unwrap()]);
        lapio_http::run(config).unwrap();
    }
}

fn visit_whole_server(address: SocketAddr, [com, org]: [&rcgen::Certificate; 2], script: &str) {
    for plain in [Protocol::Http1, Protocol::Http2].map(|it| Client::new(address, it)) {
        let upgrade = plain.naming("example.org").get("/staff/?a");
        assert_eq!(upgrade.location(), (301, "https://example.org/staff/?a".into()));
        let app = plain.naming("example.com").trusting(com);
        let www = app.naming("www.example.com").get("/a/b?c");
        assert_eq!(www.location(), (301, "https://example.com/a/b?c".into()));

        for page in ["/", "/users/7", "/assets/gone", "/apiary"] {
            let reply = app.get(page);
            reply.assert(200, "the app");
            assert_eq!(reply.header("cache-control"), "no-cache", "{page}");
        }
        let asset = app.get("/assets/main.js");
        asset.assert(200, script);
        assert_eq!(asset.header("cache-control"), "max-age=31536000, immutable");
        let small = app.get_with("/assets/main.js", &[("Accept-Encoding", "br")]);
        assert!(small.header("content-encoding") == "br" && small.body.len() < script.len());
        assert_eq!(app.get("/assets/gone.js").status, 404);
        let asked = app.request("DELETE", "/api/users/7?now", &[]).text().to_lowercase();
        assert!(asked.starts_with("delete /api/users/7?now http/1.1\r\n"), "{asked}");
        assert!(asked.contains("\nhost: example.com\r") && asked.contains("-proto: https\r"));

        let files = plain.naming("example.org").trusting(org);
        files.get("/").assert(200, "the files");
        assert_eq!(files.get("/staff/pay.txt").status, 401);
        files.get_with("/staff/pay.txt", &[LOGIN]).assert(200, "secret");
        assert!(files.get("/downloads/").text().contains("tool.zip"));
        assert_eq!(["/other/", "/api/users"].map(|target| files.get(target).status), [404, 404]);
    }

    let mut socket =
        Client::new(address, Protocol::Http1).naming("example.com").trusting(com).connect_tls();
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
    let charsets = |command: &mut Command| {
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
        ("[site.a]\nthreads = 2", ":3: threads is for the whole server"),
        ("[site.a]\nlisten = 'localhost:80'", ":3: listen: a site needs an IP address"),
        ("list = 'yes'", ":2: list takes true or false"),
        ("list = yes", ":2: "),
        ("dir = 'again'", ":2: duplicate key"),
        ("charset = ['a', 'b']", ":2: charset takes one value"),
        ("htpasswd = ''", ":2: htpasswd is empty"),
        ("idle-timeout = 'soon'", ":2: idle-timeout: expected a time such as"),
        ("\nrate-limit = 10", ":3: rate-limit: expected a rate such as 10/s"),
        ("path.'/a/.*$'.list = true", r#":2: "/a/.*$" is not a path such as /docs"#),
        ("[path.'/a']\nredirect = 'example.com'", ":3: redirect: \"example.com\": expected a URL"),
        ("[path.'/a']\ndir = 'root'\ndeny = true", ":2: dir and deny cannot both answer here"),
        ("[path.'/a']\nredirect = '/a/b'", "the path /a redirects to a path below itself"),
        ("[path.'/a/index.html']\ndeny = true", "is also served as its folder"),
        ("[site.a]\nlist = true", "site a has nothing to serve"),
        ("[site.a]\ndir = 'root'\n[site.'b, A']\ndir = 'root'", "two sites have the name a"),
        ("proxy-protocol = true", "need --trusted-proxy"),
        ("allow-from = '10.0.0.0/8'", ":2: unknown key \"allow-from\" (`lapio serve --help`"),
        ("\n\nhtpasswd = 5", ":4: htpasswd takes text in quotes"),
        ("threads = 1.5", ":2: threads can be at most 1024"),
        ("charset = “koi8-r”", ":2: it has curly quotes"),
        ("list\u{a0}= true", ":2: it has a non-breaking"),
        (r#"htpasswd = "C:\Users\me""#, ":2: a backslash in double quotes is an escape"),
        (r#"htpasswd = "C:\new\table""#, ":2: htpasswd: a backslash in double quotes"),
        ("autoindex on;", ":2: this is TOML"),
        ("include = 'missing.toml'", "cannot read"),
        ("[site.a]\ninclude = 'a.toml'", ":3: include is for the top of the file"),
        ("error-page = '404=gone.html'", "cannot use the error page"),
    ] {
        let message = refusal(site.configure(&format!("dir = 'root'\n{lines}")).arg("--check"));
        assert!(message.contains(expected) && message.lines().count() == 1, "{lines}: {message}");
    }
    assert!(refusal(&mut site.configure("list = true")).contains("there is nothing to serve"));
}

#[test]
fn a_setting_that_would_mean_something_else_is_refused_with_what_to_write() {
    let site = Site::new(&[]);
    for (line, expected) in [
        ("deny = '10.0.0.0/8'", "is not a path such as /drafts"),
        ("deny = 'all'", "is not a path such as /drafts"),
        ("path.'/admin'.deny = '10.0.0.0/8'", "takes true"),
        ("path.'= /x'.deny = true", "is not a path such as /docs"),
        (r"path.'~ \.php$'.deny = true", "is not a path such as /docs"),
        ("path.'@app'.list = true", "is not a path such as /docs"),
        ("site._.dir = 'root'", "the top of the file answers"),
        ("header = 'X-Request-Id: $request_id'", "{request-id}"),
        ("header = 'X-Frame-Options: DENY always'", "leave that word out"),
        ("header = 'Content-Security-Policy: default-src ‘self’'", "curly quotes"),
        ("cache-control = '30d'", "such as max-age=86400"),
        ("redirect = '/a=https://$host/b'", "$host is no variable"),
        ("redirect = '/a=/b permanent'", "302 /new"),
        ("access-log = 'syslog:server=127.0.0.1:514'", "write -, and pipe"),
        ("access-log = 'stdout'", "write - for standard output"),
        ("access-log = 'access.log main'", "log-format"),
        ("access-log = '$host.log'", "$host is no variable"),
        ("path.'/git'.proxy = 'http://127.0.0.1:3000/'", "write http://127.0.0.1:3000,"),
        ("proxy = '/git=http://127.0.0.1:3000/'", "write http://127.0.0.1:3000,"),
        ("proxy = 'http://$backend'", "$backend is no variable"),
        ("max-body = 0", "for no limit leave it out"),
        ("proxy-timeout = false", "cannot be turned off"),
        ("idle-timeout = '1M'", "minutes or months"),
        ("charset = 'off'", "or none"),
        ("real-ip-header = 'proxy_protocol'", "proxy-protocol = true"),
        ("index = 'index.php'", "would be sent as source"),
        ("index = ['index.html', 'Default.ASPX']", "would be sent as source"),
        ("index = 'index.html index.htm'", "put commas between them"),
    ] {
        let message = refusal(site.configure(&format!("dir = 'root'\n{line}")).arg("--check"));
        assert!(message.contains(expected) && message.contains("toml:2: "), "{line}: {message}");
    }
}

#[test]
fn a_file_in_utf_16_is_named_as_that() {
    let site = Site::new(&[]);
    let mut command = site.configure("");
    let units = "\u{feff}dir = 'root'".encode_utf16();
    site.write("../lapio.toml", Vec::from_iter(units.flat_map(u16::to_le_bytes)));
    assert!(refusal(&mut command).contains("it is UTF-16"));
}

#[test]
fn each_site_can_have_a_file_of_its_own() {
    let site = Site::new(&[
        ("../sites/a.toml", "[site.a]\ndir = '.'"),
        ("../sites/b.toml", "[site.b]\ndir = '../root'\nheader = 'Own: b'"),
        ("../sites/.#b.toml", "an editor's lock"),
        ("../sites/f", "a"),
        ("f", "b"),
    ]);
    let file = "include = 'sites/*.toml'\nheader = 'Top: 1'";
    let server = Server::start(&mut site.configure(file));
    let [a, b] = ["a", "b"].map(|name| server.http1().naming(name));
    a.get("/f").assert(200, "a");
    assert_eq!(a.get("/b.toml").status, 404);
    let reply = b.get("/f");
    assert_eq!([reply.text(), reply.header("top"), reply.header("own")], ["b", "1", "b"]);

    for (text, expected) in [
        ("[site.c]\nlsit = true", "c.toml:2: unknown key"),
        ("dir = '.'", "c.toml:1: an included file holds only sites"),
        ("\n[site.A]\ndir = '.'", "c.toml:2: two sites have the name A"),
    ] {
        site.write("../sites/c.toml", text);
        let message = refusal(&mut site.configure(file));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_header_can_have_an_accent_or_a_dollar_sign() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve(&["--header", r"Link: </menü?\$top=5>"]);
    assert_eq!(server.http1().get("/a").header("link"), "</menü?$top=5>");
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
