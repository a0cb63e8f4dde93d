//! What becomes of a download when its file changes on the way.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use crate::support::*;

/// Starts downloads in each version, of an old file and of a new one, and makes `change`. It returns
/// what each then gets, and the length of its file.
fn download_across(change: &dyn Fn(&Site)) -> Vec<(Option<Reply>, usize)> {
    let mut replies = Vec::new();
    // No kernel buffers for HTTP/3, so a small file stalls too.
    for (len, is_old) in [HUGE, 2 << 20].into_iter().flat_map(|len| [(len, true), (len, false)]) {
        let site = Site::new(&[]);
        site.write("huge", pattern(len));
        if is_old {
            site.set_modified("huge", 1);
        }
        let server = site.serve_all(&[]);
        let clients = server.all_clients().into_iter();
        let clients =
            clients.filter(|client| (client.protocol != Protocol::Http3) == (len == HUGE));
        let started = Vec::from_iter(clients.map(|client| {
            let mut exchange = client.connect().ask("/huge");
            let head = exchange.head().unwrap();
            // The first bytes of the body, after which a new version would make a mix.
            (Reply { body: exchange.data().unwrap().unwrap(), ..head }, exchange)
        }));
        change(&site);
        replies.extend(started.into_iter().map(|(start, mut rest)| (rest.body(start).ok(), len)));
    }
    replies
}

fn assert_whole_across(change: &dyn Fn(&Site)) {
    for (reply, len) in download_across(change) {
        reply.unwrap().assert(200, pattern(len));
    }
}

fn len(site: &Site) -> usize {
    open(site).metadata().unwrap().len() as usize
}

/// A file that was written long ago is checked in another way than a new one.
fn old_site() -> Site {
    let site = huge_site();
    site.set_modified("huge", 1);
    site
}

fn open(site: &Site) -> File {
    File::options().write(true).open(site.path("huge")).unwrap()
}

fn write_at(site: &Site, offset: usize, bytes: &[u8]) {
    let mut file = open(site);
    file.seek(SeekFrom::Start(offset as u64)).and_then(|_| file.write_all(bytes)).unwrap();
}

#[test]
fn a_download_fails_if_its_file_is_changed_in_place() {
    let overwrite = |site: &Site| write_at(site, len(site) - 100_000, b"new");
    let shrink = |site: &Site| open(site).set_len(len(site) as u64 / 2).unwrap();
    let disguise = |site: &Site| {
        let modified = open(site).metadata().unwrap().modified().unwrap();
        write_at(site, 0, b"new");
        open(site).set_modified(modified).unwrap();
    };
    let edit_and_append =
        |site: &Site| [0, len(site)].iter().for_each(|&at| write_at(site, at, b"new"));
    for change in [&overwrite as &dyn Fn(&Site), &shrink, &disguise, &edit_and_append] {
        assert!(download_across(change).iter().all(|(reply, _)| reply.is_none()));
    }
}

#[test]
fn a_download_finishes_if_its_file_is_replaced_or_linked() {
    let replace = |site: &Site| {
        site.write("new", "new");
        fs::rename(site.path("new"), site.path("huge")).unwrap();
    };
    let link = |site: &Site| fs::hard_link(site.path("huge"), site.path("backup")).unwrap();
    assert_whole_across(&replace);
    assert_whole_across(&link);
}

#[test]
fn a_download_of_a_growing_file_ends_where_the_file_did() {
    let append = |site: &Site| write_at(site, len(site), b"one more line\n");
    assert_whole_across(&append);
}

#[test]
fn a_download_finishes_if_only_what_is_known_of_its_file_changes() {
    let chmod = |site: &Site| {
        let mut permissions = open(site).metadata().unwrap().permissions();
        permissions.set_readonly(true);
        open(site).set_permissions(permissions).unwrap();
    };
    let touch = |site: &Site| open(site).set_modified(SystemTime::now()).unwrap();
    assert_whole_across(&chmod);
    assert_whole_across(&touch);
}

#[test]
fn ranges_of_one_response_are_of_one_version() {
    let site = old_site();
    let server = site.serve(&[]);
    let mut connection = server.connect();
    let range = format!("Range: bytes=0-99,100-{}", HUGE - (2 << 20));
    let head = connection.send(format!("GET /huge HTTP/1.1\r\nHost: a\r\n{range}\r\n\r\n")).head();
    // Past the first part.
    connection.0.read_exact(&mut [0; 1000]).unwrap();
    write_at(&site, 0, b"new");
    let mut rest = vec![0; head.header("content-length").parse::<usize>().unwrap() - 1000];
    assert!(connection.0.read_exact(&mut rest).is_err());
}

#[test]
fn bytes_that_wait_in_a_socket_are_out_of_a_writers_reach() {
    for (len, earlier) in [20_000, 50_000, 1_000_000].into_iter().flat_map(|it| [(it, 1), (it, 9)])
    {
        let site = Site::new(&[]);
        site.write("huge", vec![b'a'; len]);
        site.set_modified("huge", 1);
        let server = site.serve(&[]);
        (0..earlier).for_each(|_| server.warm("/huge", &[]));
        let mut connection = server.connect();
        let head = connection.ask("/huge").head();
        std::io::BufRead::fill_buf(&mut connection.0).unwrap();
        write_at(&site, 0, &vec![b'b'; len]);
        if let Ok(reply) = connection.body(head) {
            reply.assert(200, vec![b'a'; len]);
        }
        server.http1().get("/huge").assert(200, vec![b'b'; len]);
    }
}

#[test]
fn a_file_that_is_rewritten_without_pause_is_never_sent_mixed() {
    for len in [20_000, 300_000] {
        let site = Site::new(&[]);
        site.write("huge", vec![0; len]);
        let (server, is_over) = (site.serve(&[]), AtomicBool::new(false));
        let bodies = std::thread::scope(|scope| {
            scope.spawn(|| {
                let versions = (0..=u8::MAX).cycle().take_while(|_| !is_over.load(Relaxed));
                versions.take(1_000_000).for_each(|it| write_at(&site, 0, &vec![it; len]));
            });
            let fetch = |_| {
                let mut all = Vec::new();
                let mut connection = server.connect();
                connection.send("GET /huge HTTP/1.0\r\n\r\n").0.read_to_end(&mut all).ok()?;
                all.starts_with(b"HTTP/1.1 200").then_some(())?;
                Some(all.split_off(all.windows(4).position(|it| it == b"\r\n\r\n")? + 4))
            };
            let bodies = Vec::from_iter((0..40).filter_map(fetch));
            is_over.store(true, Relaxed);
            bodies
        });
        assert!(
            bodies.iter().all(|it| it.len() < len || it.iter().all(|&byte| byte == it[0])),
            "{len}"
        );
        let last = fs::read(site.path("huge")).unwrap();
        server.http1().get("/huge").assert(200, last);
    }
}

/// Such a file goes by `sendfile` from its second download on, but for what sockets can hold.
#[cfg(target_os = "linux")]
#[test]
fn a_very_large_file_at_rest_is_checked_like_any_other() {
    let (site, len) = (Site::new(&[("huge", "")]), 4 * HUGE);
    open(&site).set_len(len as u64).unwrap();
    write_at(&site, HUGE / 2, b"marked");
    site.set_modified("huge", 1);
    let (server, whole) = (site.serve(&[]), fs::read(site.path("huge")).unwrap());
    let touch = || site.set_modified("huge", 2);
    let edit = || write_at(&site, 3 << 20, b"new");
    for (change, survives) in [(&touch as &dyn Fn(), true), (&edit, false)] {
        server.http1().get("/huge").assert(200, &whole);
        let mut connection = server.connect();
        let mut body = vec![0; len];
        let (start, rest) = body.split_at_mut(4 << 20);
        connection.ask("/huge").head();
        connection.0.read_exact(start).unwrap();
        change();
        let ended = connection.0.read_exact(rest).ok();
        assert_eq!(ended.map(|()| body == whole), survives.then_some(true));
    }
}
