//! A request that is sent after a change sees it.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};

use crate::support::*;

const SIZES: [usize; 2] = [10, 100_000];

fn write_at(mut file: &File, offset: u64, bytes: &[u8]) {
    file.seek(SeekFrom::Start(offset)).and_then(|_| file.write_all(bytes)).unwrap();
}

#[test]
fn a_cached_file_is_rewritten_replaced_and_deleted() {
    let site = Site::new(&[]);
    let server = site.serve_all(&[]);
    for (client, size) in
        server.all_clients().iter().flat_map(|client| SIZES.map(|size| (client, size)))
    {
        site.write("f", vec![1; size]);
        server.warm("/f", &[]);
        site.write("f", vec![2; size]);
        client.get("/f").assert(200, vec![2; size]);

        site.write("new", vec![3; size]);
        server.warm("/f", &[]);
        fs::rename(site.path("new"), site.path("f")).unwrap();
        client.get("/f").assert(200, vec![3; size]);

        server.warm("/f", &[]);
        fs::remove_file(site.path("f")).unwrap();
        assert_eq!(client.get("/f").status, 404);
        server.warm("/f", &[]);
        site.write("f", "back");
        client.get("/f").assert(200, "back");
    }
}

#[test]
fn rewrites_within_one_clock_tick_are_each_seen_and_tagged() {
    let site = Site::new(&[]);
    let server = site.serve_all(&[]);
    let streams = server.multiplexing().map(|client| client.connect());
    let (mut connection, mut tags) = (server.connect(), std::collections::HashSet::new());
    for (size, rounds) in [(10, 250), (100_000, 10)] {
        let file = File::create(site.path("f")).unwrap();
        for round in 0..rounds {
            write_at(&file, 0, &vec![round; size]);
            let reply = connection.ask("/f").reply();
            reply.assert(200, vec![round; size]);
            assert!(tags.insert(reply.header("etag")));
            // A file that is in demand is sent in another way.
            connection.ask("/f").reply().assert(200, vec![round; size]);
            for (connection, byte) in
                streams.iter().zip([round + 1, round + 2]).filter(|_| round % 8 == 0)
            {
                write_at(&file, 0, &vec![byte; size]);
                connection.get("/f").assert(200, vec![byte; size]);
            }
        }
    }
}

#[test]
fn two_builds_with_one_size_and_a_fixed_mtime_have_different_tags() {
    let site = Site::new(&[]);
    let server = site.serve_all(&[]);
    for (client, size) in
        server.all_clients().iter().flat_map(|client| SIZES.map(|size| (client, size)))
    {
        let [old, new] = [1, 2].map(|build| {
            site.write("f", vec![build; size]);
            site.set_modified("f", 1);
            server.warm("/f", &[]);
            client.get("/f").header("etag")
        });
        assert_ne!(old, new);
        client.get_with("/f", &[("If-None-Match", &old)]).assert(200, vec![2; size]);
        client.get_with("/f", &[("If-None-Match", &new)]).assert(304, "");
    }
}

#[cfg(unix)]
#[test]
fn a_change_anywhere_in_the_path_is_seen() {
    let site = Site::new(&[
        ("v1/a/f", "one"),
        ("v2/a/f", "two"),
        ("v2/a/new", "new"),
        ("v3/a/f", "three"),
    ]);
    site.link("current", "v1");
    let server = Server::start(lapio().arg("serve").arg(site.path("current")));
    ["/a/f", "/a/new"].iter().for_each(|target| server.warm(target, &[]));
    site.link("next", "v2");
    fs::rename(site.path("next"), site.path("current")).unwrap();
    server.http1().get("/a/f").assert(200, "two");
    server.http1().get("/a/new").assert(200, "new");

    server.warm("/a/f", &[]);
    fs::rename(site.path("v2"), site.path("old")).unwrap();
    assert_eq!(server.http1().get("/a/f").status, 404);
    assert_eq!(server.admin.get("/health").status, 503);
    fs::rename(site.path("v3"), site.path("v2")).unwrap();
    server.http1().get("/a/f").assert(200, "three");
}

#[test]
fn siblings_and_index_files_come_and_go() {
    let site = Site::new(&[("d/index.htm", "htm")]);
    let server = site.serve(&["--index", "index.html,index.htm"]);
    let accept = [("Accept-Encoding", "gzip, br")];
    let html = |name| packed_as(name, "html");
    for name in ["d/index.html", "d/index.html.gz", "d/index.html.br"] {
        server.warm("/d/", &accept);
        site.write(name, html(name));
        server.http1().get_with("/d/", &accept).assert(200, html(name));
    }
    for (name, left) in [("d/index.html.br", html(".gz")), ("d/index.html", "htm".into())] {
        server.warm("/d/", &accept);
        fs::remove_file(site.path(name)).unwrap();
        server.http1().get_with("/d/", &accept).assert(200, left);
    }
}

#[cfg(unix)]
#[test]
fn a_dangling_symlink_comes_to_life() {
    let site = Site::new(&[("far/a", "")]);
    site.link("link", "far/target");
    let server = site.serve(&[]);
    server.warm("/missing", &[]);
    assert_eq!(server.http1().get("/link").status, 404);
    site.write("far/target", "alive");
    server.http1().get("/link").assert(200, "alive");
}

#[cfg(unix)]
#[test]
#[ignore = "needs python3"]
fn a_write_through_a_mapping_is_seen() {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    // Only the first write to a mapped page moves the file's time stamps.
    let script = "import mmap, sys\nf = open(sys.argv[1], 'r+b'); m = mmap.mmap(f.fileno(), 0)\n\
                  m[0] = 49; print(flush=True); input(); m[0] = 50";
    let site = Site::new(&[("f", "0")]);
    let mut writer = Command::new("python3");
    writer.args(["-c", script]).arg(site.path("f")).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut writer = writer.spawn().unwrap();
    BufReader::new(writer.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let server = site.serve(&[]);
    server.warm("/f", &[]);
    let before = server.http1().get("/f");
    writer.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert!(writer.wait().unwrap().success());
    std::thread::sleep(std::time::Duration::from_secs(1));
    server.http1().get_with("/f", &[("If-None-Match", &before.header("etag"))]).assert(200, "2");
}

#[cfg(unix)]
#[test]
#[ignore = "needs bindfs and FUSE"]
fn on_fuse_a_change_is_seen_within_a_second() {
    struct Mount(String);
    impl Drop for Mount {
        fn drop(&mut self) {
            let _ = std::process::Command::new("fusermount").args(["-uz", &self.0]).status();
        }
    }
    let site = huge_site();
    site.write("gone", "here");
    let mount = Mount(site.beside("mount"));
    fs::create_dir(&mount.0).unwrap();
    run(
        "bindfs",
        &[
            "--no-allow-other",
            "-o",
            "attr_timeout=0,entry_timeout=0",
            &site.beside("root"),
            &mount.0,
        ],
    );
    let server = Server::start_all(lapio().args(["serve", &mount.0]));
    for client in server.all_clients() {
        client.get("/huge").assert(200, pattern(HUGE));
    }
    ["/a", "/huge", "/gone", "/new"].iter().for_each(|target| server.warm(target, &[]));
    for name in ["a", "huge", "new"] {
        site.write(name, "b");
    }
    fs::remove_file(site.path("gone")).unwrap();
    std::thread::sleep(std::time::Duration::from_secs(1));
    for target in ["/a", "/huge", "/new"] {
        server.http1().get(target).assert(200, "b");
    }
    assert_eq!(server.http1().get("/gone").status, 404);
}
