//! The same server inside a program of one's own.

use std::time::Duration;

use lapio::server::{Server, Shutdown};
use lapio_http::{Config, FileServer, HttpConfig, HttpServer, Request, TlsFiles};

use crate::support::*;

#[test]
fn a_program_serves_on_its_own_loop_and_stops() {
    let site = huge_site();
    lapio::run(async {
        let files = FileServer::open(Config::new(site.path(""))).await.unwrap();
        let server = Server::new().listen("127.0.0.1:0").unwrap();
        let (address, handle) = (server.local_addrs()[0], files.clone());
        let visitor = std::thread::spawn(move || {
            let visit = std::panic::catch_unwind(|| {
                Client::new(address, Protocol::Http2).get("/a").assert(200, "a");
                let mut stalled = Raw::new(connect(address));
                (stalled.ask("/huge").head(), stalled)
            });
            handle.stop(Duration::from_millis(50));
            visit.unwrap()
        });
        files.serve(server).await.unwrap();
        let (head, mut stalled) = lapio::spawn_blocking(|| visitor.join().unwrap()).await.unwrap();
        assert!(lapio::spawn_blocking(move || stalled.body(head).is_err()).await.unwrap());
    });
}

#[test]
fn a_server_that_is_dropped_leaves_no_task() {
    let site = huge_site();
    lapio::run(async {
        let files = FileServer::open(Config::new(site.path(""))).await.unwrap();
        let server = Server::new().listen("127.0.0.1:0").unwrap();
        let (address, before) = (server.local_addrs()[0], lapio::runtime::metrics());
        let serving = lapio::spawn(async move { files.serve(server).await });
        // A download under way, of a file that the cache keeps open.
        let stalled = lapio::spawn_blocking(move || {
            let mut stalled = Raw::new(connect(address));
            (stalled.ask("/huge").head(), stalled)
        });
        let stalled = stalled.await.unwrap();
        serving.abort();
        assert!(serving.await.unwrap_err().is_cancelled());
        drop(stalled);
        // Far sooner than the cache's own timer would end its task.
        for _ in 0..100 {
            lapio::task::yield_now().await;
        }
        assert_eq!(lapio::runtime::metrics().tasks, before.tasks);
    });
}

/// Runs a handler that says `own` under `config`, and stops it by the program's own token.
fn with_own_handler(config: Config, visit: impl FnOnce(Client)) {
    let (http, token) = (lapio::run(HttpServer::open(config)).unwrap(), Shutdown::new());
    let server = Server::new().listen("127.0.0.1:0").unwrap().loops(1).shutdown(token.clone());
    let client = Client::new(server.local_addrs()[0], Protocol::Http1);
    let running = std::thread::spawn(move || http.run(server, || async |_: &mut Request| "own"));
    visit(client);
    token.trigger(Duration::ZERO);
    eventually("the server obeys the token", || running.is_finished());
    running.join().unwrap().unwrap();
}

#[test]
fn with_a_certificate_a_handler_gets_no_plain_http_unless_that_is_allowed() {
    let site = Site::new(&[]);
    let certificate = site.certify("tls", &["localhost"]);
    let mut config = HttpConfig::default();
    config.tls = Some(TlsFiles::new(site.beside("tls.pem"), site.beside("tls.key")));
    with_own_handler(config.clone(), |plain| {
        assert_eq!(plain.naming("a").get("/b?c").location(), (301, "https://a/b?c".into()));
        plain.trusting(&certificate).get("/").assert(200, "own");
    });
    config.allow_http = true;
    with_own_handler(config, |plain| plain.get("/").assert(200, "own"));
}

#[test]
fn a_handler_answers_where_no_rule_does_and_behind_a_password_that_was_set_last() {
    let site = Site::new(&[("a", "a"), ("../users", USER)]);
    let mut config = Config::default();
    config.path("/static").unwrap().root(site.path(""));
    config.path("/open").unwrap().htpasswd(None);
    config.htpasswd = Some(site.beside("users").into());
    with_own_handler(config, |client| {
        assert_eq!(["/", "/static/a"].map(|target| client.get(target).status), [401; 2]);
        client.get_with("/", &[LOGIN]).assert(200, "own");
        client.get_with("/static/a", &[LOGIN]).assert(200, "a");
        client.get("/open").assert(200, "own");
    });
}

#[test]
fn a_program_cannot_make_a_script_the_index_either() {
    let mut config = Config::new(".");
    config.index.push("index.php".into());
    let error = lapio::run(FileServer::open(config)).unwrap_err();
    assert!(error.to_string().contains("would be sent as source"), "{error}");
}
