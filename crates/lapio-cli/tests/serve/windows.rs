//! The names that only Windows has for a file, and stopping with Ctrl-C.

use std::io::Read;

use crate::console;
use crate::support::*;

#[test]
fn no_spelling_reaches_a_file_outside_the_root_or_a_hidden_one() {
    let secrets = ["../secret", ".env", ".git/config", "a/.hidden"].map(|name| (name, "secret"));
    let site = Site::new(&secrets);
    site.write("a/page.txt", "page");
    let (log, outside) = (site.path("access.log"), site.beside("secret"));
    let server = site.serve(&["--list", "--access-log", log.to_str().unwrap()]);
    for client in &server.clients() {
        client.get("/a/page.txt").assert(200, "page");
        for target in [
            "/../secret",
            "/..%5Csecret",
            "/a%5C..%5C..%5Csecret",
            "/a%5C.hidden",
            "/..%20/secret",
            "/.../secret",
            &format!("/{}", outside.replace('\\', "/")),
            &format!("/a/{}", outside.replace('\\', "%5C")),
            &format!("/%5C%5C%3F%5C{}", outside.replace('\\', "%5C")),
            "/C:",
            "/NUL",
            "/a/con.txt",
            "/.ENV",
            "/.Git/config",
            "/ENV~1",
            "/GIT~1/config",
            "/ACCESS.LOG",
            "/access.log.",
            "/access.log%20",
            "/access.log::$DATA",
            "/a/page.txt.",
            "/a/page.txt:stream",
            "/a::$INDEX_ALLOCATION/",
            "/a/page.%3C",
        ] {
            let reply = client.get(target);
            assert!(matches!(reply.status, 400 | 404), "{target}: {}", reply.status);
        }
    }
}

#[test]
fn an_ordinary_file_answers_in_any_letter_case_and_a_folder_redirects() {
    let site = Site::new(&[("Docs/Read Me.txt", "text"), (".well-known/security.txt", "ok")]);
    for client in &site.serve(&["--list"]).clients() {
        client.get("/docs/READ%20ME.TXT").assert(200, "text");
        client.get("/.well-known/security.txt").assert(200, "ok");
        assert_eq!(client.get("/Docs?x=1").header("location"), "Docs/?x=1");
        assert!(client.get("/Docs/").text().contains("href=\"Read%20Me.txt\""));
    }
}

#[test]
fn ctrl_c_lets_a_transfer_on_any_loop_finish_and_writes_the_log() {
    let site = huge_site();
    let flags = ["--threads=2", "--shutdown-timeout=1h", "--access-log=-"];
    let mut command = lapio();
    let mut server =
        Server::start(console::give_own(command.arg("serve").arg(site.path("")).args(flags)));
    let transfers = [(); 2].map(|()| {
        let mut connection = server.connect();
        (connection.ask("/huge").head(), connection)
    });
    console::press_ctrl_c(&server.process);
    server.message("Ctrl-C stops at once");
    for (head, mut connection) in transfers {
        connection.body(head).unwrap().assert(200, pattern(HUGE));
    }
    assert!(server.exit_status().success());
    let mut log = String::new();
    server.process.stdout.take().unwrap().read_to_string(&mut log).unwrap();
    assert_eq!(log.matches("\"GET /huge HTTP/1.1\" 200").count(), 2, "{log}");
}
