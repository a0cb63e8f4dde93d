//! The ways in which a watch could miss a change. Each test first makes sure that the file is watched.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::fs::{CWD, FallocateFlags, RenameFlags};

use crate::support::*;

/// More than it takes for a file to get a watch of its own.
const USES: usize = 8;

/// The inodes that the server watches, once for each loop that does.
fn watched(server: &Server) -> Vec<u64> {
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", server.process.id())).unwrap();
    let text: String = descriptors.flat_map(|it| fs::read_to_string(it.unwrap().path())).collect();
    let inodes = text.lines().filter_map(|line| line.strip_prefix("inotify ")?.split_once("ino:"));
    inodes
        .map(|(_, rest)| u64::from_str_radix(rest.split(' ').next().unwrap(), 16).unwrap())
        .collect()
}

/// Requests the file `name` until only a watch stands between a change and a stale answer.
fn watch(server: &Server, site: &Site, name: &str) {
    let (target, inode) = (format!("/{name}"), fs::metadata(site.path(name)).unwrap().ino());
    eventually("the file is watched", || {
        server.warm(&target, &[]);
        server.http1().get(&target);
        watched(server).contains(&inode)
    });
}

fn open(site: &Site, name: &str) -> File {
    File::options().write(true).open(site.path(name)).unwrap()
}

fn rename(site: &Site, from: &str, to: &str) {
    fs::rename(site.path(from), site.path(to)).unwrap();
}

fn exchange(site: &Site, one: &str, other: &str) {
    rustix::fs::renameat_with(CWD, site.path(one), CWD, site.path(other), RenameFlags::EXCHANGE)
        .unwrap();
}

fn repoint(site: &Site, link: &str, target: &str) {
    site.link("../next", target);
    rename(site, "../next", link);
}

/// The server must say of `name` what the file system does.
#[track_caller]
fn assert_current(server: &Server, site: &Site, name: &str, after: &str) {
    let reply = server.http1().get(&format!("/{name}"));
    let served = (reply.status == 200).then_some(reply.body);
    assert_eq!(served, fs::read(site.path(name)).ok(), "{name} after {after}");
}

#[test]
fn every_call_that_writes_is_seen() {
    let site = Site::new(&[("f", "old"), ("source", "copied")]);
    let server = site.serve(&[]);
    let (source, kept_open) = (File::open(site.path("source")).unwrap(), open(&site, "f"));
    fs::hard_link(site.path("f"), site.path("../other-name")).unwrap();
    let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    let changes: [(&str, &dyn Fn()); 7] = [
        ("a write with no close", &|| (&kept_open).write_all(b"new").unwrap()),
        ("a write under another name", &|| site.write("../other-name", "linked")),
        ("ftruncate", &|| kept_open.set_len(2).unwrap()),
        ("fallocate", &|| rustix::fs::fallocate(&kept_open, hole, 0, 1).unwrap()),
        ("copy_file_range", &|| {
            rustix::fs::copy_file_range(&source, Some(&mut 0), &kept_open, Some(&mut 0), 6)
                .unwrap();
        }),
        ("sendfile", &|| {
            rustix::fs::sendfile(&kept_open, &source, Some(&mut 0), 6).unwrap();
        }),
        ("a write after another name has gone", &|| {
            let other = open(&site, "../other-name");
            fs::remove_file(site.path("../other-name")).unwrap();
            watch(&server, &site, "f");
            (&other).write_all(b"unnamed").unwrap();
        }),
    ];
    for (what, change) in changes {
        watch(&server, &site, "f");
        change();
        assert_current(&server, &site, "f", what);
    }
    watch(&server, &site, "f");
    kept_open.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(server.http1().get("/f").header("last-modified"), "Thu, 01 Jan 1970 00:00:00 GMT");
}

#[test]
fn every_change_to_the_way_to_a_file_is_seen() {
    type Change = (&'static str, &'static str, fn(&Site));
    let changes: [Change; 9] = [
        ("a/b/f", "an exchange of files", |site| exchange(site, "x/b/f", "a/b/f")),
        ("a/b/f", "an exchange of folders", |site| exchange(site, "x", "a")),
        ("a/b/f", "a move of its folder", |site| rename(site, "a/b", "../b")),
        ("a/b/f", "a move of the root", |site| rename(site, "", "../moved")),
        ("a/b/f", "a new folder", |site| {
            fs::remove_dir_all(site.path("a")).unwrap();
            site.write("a/b/f", "again");
        }),
        ("first/b/f", "a change to the second link", |site| repoint(site, "second", "x")),
        ("x/up", "a change to a link's target", |site| rename(site, "x/b/f", "a/b/f")),
        ("x/up", "a change on a link's way", |site| repoint(site, "second", "x")),
        // `..` starts from where a link leads, not from where it is.
        ("back/f", "a change before a step up", |site| repoint(site, "deep", "x/b")),
    ];
    for (name, what, change) in changes {
        let site = Site::new(&[("a/b/f", "a"), ("x/b/f", "x")]);
        for (link, target) in [
            ("first", "second"),
            ("second", "a"),
            ("x/up", "../first/b/f"),
            ("deep", "a/b"),
            ("back", "deep/../b"),
        ] {
            site.link(link, target);
        }
        let server = site.serve(&[]);
        watch(&server, &site, name);
        change(&site);
        assert_current(&server, &site, name, what);
    }
}

#[test]
fn a_folder_that_is_moved_out_and_linked_back_is_no_longer_served() {
    let site = Site::new(&[("a/f", "inside")]);
    let server = site.serve(&[]);
    watch(&server, &site, "a/f");
    rename(&site, "a", "../private");
    site.link("a", "../private");
    assert_eq!(server.http1().get("/a/f").status, 404);
}

#[test]
fn a_file_that_is_seldom_asked_for_stays_cached_and_fresh_with_no_watch_of_its_own() {
    let site = Site::new(&[("a/written", "old"), ("a/moved", "inside")]);
    let server = site.serve(&[]);
    ["/a/written", "/a/moved"].iter().for_each(|target| server.warm(target, &[]));
    let misses = server.metric("cache_misses_total");
    std::thread::sleep(std::time::Duration::from_secs(1));
    server.http1().get("/a/written").assert(200, "old");
    assert_eq!(server.metric("cache_misses_total"), misses);
    let is_watched =
        |name| watched(&server).contains(&fs::metadata(site.path(name)).unwrap().ino());
    assert_eq!(["a", "a/written", "a/moved"].map(is_watched), [true, false, false]);
    site.write("a/written", "new");
    server.http1().get("/a/written").assert(200, "new");
    rename(&site, "a", "../private");
    site.link("a", "../private");
    assert_eq!(server.http1().get("/a/moved").status, 404);
}

#[test]
fn a_change_is_seen_though_its_event_was_lost() {
    let site = Site::new(&[("f", "old"), ("here", "")]);
    let server = site.serve(&[]);
    watch(&server, &site, "f");
    // An idle server reads no events, so they fill its queue. A rename makes two.
    let most = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    for _ in 0..=most.trim().parse::<u32>().unwrap() / 4 {
        rename(&site, "here", "there");
        rename(&site, "there", "here");
    }
    site.write("f", "new");
    server.http1().get("/f").assert(200, "new");
    watch(&server, &site, "f");
}

#[test]
fn every_loop_sees_a_change() {
    let site = Site::new(&[("f", "old")]);
    let server = site.serve(&["--threads=2"]);
    let (inode, mut connections) = (fs::metadata(site.path("f")).unwrap().ino(), Vec::new());
    eventually("both loops watch the file", || {
        connections.push(server.connect());
        connections.iter_mut().for_each(|it| it.ask("/f").reply().assert(200, "old"));
        watched(&server).iter().filter(|&&it| it == inode).count() == 2
    });
    site.write("f", "new");
    connections.iter_mut().for_each(|it| it.ask("/f").reply().assert(200, "new"));
}

#[test]
fn a_watch_ends_when_its_file_leaves_the_cache() {
    let site = Site::new(&[]);
    (0..8).for_each(|number| site.write(number.to_string(), [number; 30_000]));
    let server = site.serve(&["--cache-size=80K"]);
    let counts = (0..8).map(|number| {
        watch(&server, &site, &number.to_string());
        watched(&server).len()
    });
    let counts = Vec::from_iter(counts);
    assert!(counts.iter().all(|&count| count <= counts[0] + 2), "{counts:?}");
}

/// Requests the small file `name` until it is also kept open.
fn keep_open(server: &Server, site: &Site, name: &str) {
    eventually("the file is kept open", || {
        server.http1().get(&format!("/{name}"));
        is_open(server, site, name)
    });
}

fn is_open(server: &Server, site: &Site, name: &str) -> bool {
    let mut descriptors = fs::read_dir(format!("/proc/{}/fd", server.process.id())).unwrap();
    descriptors.any(|it| fs::read_link(it.unwrap().path()).is_ok_and(|to| to == site.path(name)))
}

#[test]
#[ignore = "needs python3"]
fn a_write_through_a_mapping_to_a_dirty_page_is_seen_in_a_file_that_is_kept_open() {
    assert_mapped_write_is_seen("1");
}

#[test]
#[ignore = "needs python3"]
fn a_write_through_a_mapping_to_a_clean_page_is_seen_in_a_file_that_is_kept_open() {
    assert_mapped_write_is_seen("1 flush");
}

#[test]
#[ignore = "needs python3"]
fn a_write_through_a_mapping_is_seen_in_a_large_file_in_demand() {
    let site = Site::new(&[("f", &"0".repeat(100_000))]);
    let (server, mut write) = (site.serve(&[]), mapped_writer(&site.path("f")));
    write("1");
    let mut connection = server.connect();
    for text in ["2", "3"] {
        (0..100).for_each(|_| drop(connection.ask("/f").reply()));
        write(text);
        eventually("it is seen", || connection.ask("/f").reply().body.starts_with(text.as_bytes()));
    }
}

#[test]
#[ignore = "needs python3"]
fn a_write_through_a_mapping_fails_a_download() {
    let site = Site::new(&[("f", &"0".repeat(HUGE))]);
    let (server, mut write) = (site.serve(&[]), mapped_writer(&site.path("f")));
    write("1");
    let mut connection = server.connect();
    let head = connection.ask("/f").head();
    std::io::BufRead::fill_buf(&mut connection.0).unwrap();
    write("2");
    assert!(connection.body(head).is_err());
}

/// Sets the first byte of a file through a mapping, which lasts as long as the result does.
fn mapped_writer(path: &Path) -> impl FnMut(&str) + use<> {
    // Only the first write to a mapped page moves the file's time stamps.
    let script = "import mmap, sys\nf = open(sys.argv[1], 'r+b'); m = mmap.mmap(f.fileno(), 0)\n\
                  for line in sys.stdin: m[0] = ord(line[0]); 'flush' in line and m.flush(); print(flush=True)";
    let mut writer = Command::new("python3");
    writer.args(["-c", script]).arg(path).stdin(Stdio::piped()).stdout(Stdio::piped());
    #[expect(clippy::zombie_processes, reason = "it ends when its input is closed")]
    let mut writer = writer.spawn().unwrap();
    move |text| {
        writeln!(writer.stdin.as_mut().unwrap(), "{text}").unwrap();
        writer.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    }
}

fn assert_mapped_write_is_seen(first_write: &str) {
    let site = Site::new(&[("f", "0")]);
    let (server, mut write) = (site.serve(&[]), mapped_writer(&site.path("f")));
    write(first_write);
    keep_open(&server, &site, "f");
    for text in ["2", "3"] {
        write(text);
        // The mapping stays, since its end would raise an event.
        std::thread::sleep(std::time::Duration::from_secs(1));
        server.http1().get("/f").assert(200, text);
    }
}

#[test]
fn a_small_file_is_closed_when_connections_need_its_descriptor() {
    let site = Site::new(&[("f", "f")]);
    let mut command = with_defaults(Command::new("sh"));
    let script = r#"ulimit -n 64 && exec "$0" serve "$1" --max-connections=100"#;
    command.args(["-c", script, LAPIO]).arg(site.path(""));
    let server = Server::start(&mut command);
    keep_open(&server, &site, "f");
    let idle = |_| {
        let mut connection = server.connect();
        connection.ask("/f").reply().assert(200, "f");
        connection
    };
    let _crowd = Vec::from_iter((0..64).map(idle));
    assert!(!is_open(&server, &site, "f"));
}

#[test]
fn random_changes_to_a_tree_are_each_seen() {
    const PLACES: [&str; 8] = ["a", "b", "a/a", "a/b", "b/a", "b/b", "a/a/a", "b/a/b"];
    let site = Site::new(&[("a/a/a", "first"), ("b/b", "second")]);
    let server = site.serve(&["--external-symlinks"]);
    let noise = pattern(8 * 400);
    let mut choices = noise.chunks(8).map(|word| usize::from(word[7] ^ word[4]));
    let mut made = 0;
    while let (Some(kind), Some(one), Some(other)) =
        (choices.next(), choices.next(), choices.next())
    {
        let [one, other] = [one, other].map(|choice| site.path(PLACES[choice % PLACES.len()]));
        let result = match kind % 8 {
            0 | 1 => fs::write(&one, made.to_string()),
            2 => fs::rename(&one, &other),
            3 => fs::remove_file(&one).or_else(|_| fs::remove_dir_all(&one)),
            4 | 5 => fs::create_dir(&one),
            6 => fs::hard_link(&one, &other),
            _ => std::os::unix::fs::symlink(&one, &other),
        };
        if result.is_ok() {
            made += 1;
            // The first round checks. The others load what has settled since, and have it watched.
            for round in 0..USES {
                let after = format!("change {made}, of kind {kind}, to {one:?} and {other:?}");
                PLACES.iter().for_each(|name| assert_current(&server, &site, name, &after));
                std::thread::sleep(std::time::Duration::from_millis(if round == 0 {
                    30
                } else {
                    0
                }));
            }
        }
    }
    assert!(made >= 30, "only {made} changes were made");
}

/// Serves `site` from namespaces of its own, in which `setup` has been run in the site's folder.
fn serve_confined(site: &Site, setup: &str) -> Server {
    let script = format!(r#"cd "$1/.." && {setup} && exec "$0" serve "$1""#);
    let mut command = with_defaults(Command::new("unshare"));
    command.args(["--map-root-user", "--mount", "sh", "-c", &script, LAPIO]);
    Server::start(command.arg(site.path("")))
}

/// Runs `script` in the root as a confined server sees it.
fn run_beside(server: &Server, site: &Site, script: &str) {
    let script = format!("cd {} && {script}", site.path("").display());
    run("nsenter", &["-U", "-m", "-t", &server.process.id().to_string(), "sh", "-c", &script]);
}

#[test]
#[ignore = "needs root"]
fn with_no_watch_to_be_had_a_change_is_still_seen() {
    // The four folders above the file take all the watches of the last.
    for (limit, most) in [("instances", 0), ("watches", 0), ("watches", 4)] {
        let site = Site::new(&[("a/f", "old")]);
        let setup = format!("echo {most} > /proc/sys/user/max_inotify_{limit}");
        let server = serve_confined(&site, &setup);
        (0..USES).for_each(|_| server.warm("/a/f", &[]));
        assert!(!watched(&server).contains(&fs::metadata(site.path("a/f")).unwrap().ino()));
        site.write("a/f", "new");
        server.http1().get("/a/f").assert(200, "new");
    }
}

#[test]
#[ignore = "needs root"]
fn a_mount_is_seen() {
    let site = Site::new(&[("a/f", "under"), ("x/f", "over")]);
    let server = serve_confined(&site, "true");
    for (script, expected) in
        [("mount --bind x a", "over"), ("umount a", "under"), ("mount --bind x/f a/f", "over")]
    {
        (0..USES).for_each(|_| server.warm("/a/f", &[]));
        assert!(!watched(&server).is_empty());
        run_beside(&server, &site, script);
        server.http1().get("/a/f").assert(200, expected);
    }
}

#[test]
#[ignore = "needs root"]
fn on_an_overlay_a_change_to_a_file_of_the_image_is_seen() {
    let names = ["written", "replaced", "removed", "linked", "folder/f"];
    let site = Site::new(&[]);
    names.iter().for_each(|name| site.write(format!("../image/{name}"), "old"));
    fs::hard_link(site.path("../image/linked"), site.path("../image/twin")).unwrap();
    let layers = "userxattr,lowerdir=image,upperdir=upper,workdir=work";
    let server =
        serve_confined(&site, &format!("mkdir upper work && mount -t overlay -o {layers} x root"));
    let scripts = [
        "printf new > written",
        "printf new > next && mv next replaced",
        "rm removed && printf new > removed",
        "printf new > linked",
        "rm -r folder && mkdir folder && printf new > folder/f",
    ];
    for (name, script) in names.iter().zip(scripts) {
        (0..USES).for_each(|_| server.warm(&format!("/{name}"), &[]));
        // A file with two names cannot be watched there.
        assert!(*name == "linked" || !watched(&server).is_empty());
        run_beside(&server, &site, script);
        server.http1().get(&format!("/{name}")).assert(200, "new");
    }
}

#[test]
#[ignore = "needs root and python3"]
fn on_an_overlay_in_memory_a_write_through_a_mapping_is_seen_in_an_old_file() {
    let site = Site::new(&[("../image/f", "0"), ("../centiseconds", "75")]);
    // With these settings a file is old after 3 s.
    let setup = "for name in writeback expire; do \
                   mount --bind centiseconds /proc/sys/vm/dirty_${name}_centisecs; \
                 done && mkdir memory && mount -t tmpfs x memory && mkdir memory/up memory/work && \
                 mount -t overlay -o lowerdir=image,upperdir=memory/up,workdir=memory/work x root";
    let server = serve_confined(&site, setup);
    let inside = format!("/proc/{}/root{}", server.process.id(), site.path("f").display());
    let mut write = mapped_writer(inside.as_ref());
    write("1");
    std::thread::sleep(std::time::Duration::from_millis(3100));
    (0..USES).for_each(|_| server.warm("/f", &[]));
    write("2");
    std::thread::sleep(std::time::Duration::from_secs(1));
    server.http1().get("/f").assert(200, "2");
}

#[test]
#[ignore = "needs root and python3"]
fn on_an_overlay_a_file_in_use_is_written_back_and_writes_through_a_mapping_are_still_seen() {
    // The usual folder for temporary files may be in memory.
    let (site, disk) =
        (Site::new(&[("../image/f", "0")]), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")));
    let setup = format!(
        "ln -s '{}' disk && mkdir disk/up disk/work && \
         mount -t overlay -o userxattr,lowerdir=image,upperdir=disk/up,workdir=disk/work x root",
        disk.as_ref().unwrap().path().display()
    );
    let server = serve_confined(&site, &setup);
    let inside = format!("/proc/{}/root{}", server.process.id(), site.path("f").display());
    let (mut write, stamp) =
        (mapped_writer(inside.as_ref()), || fs::metadata(&inside).unwrap().modified().unwrap());
    write("1");
    let before = stamp();
    // Long enough for the write to be over, and then for the flush.
    for _ in 0..70 {
        server.http1().get("/f").assert(200, "1");
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    for text in ["2", "3"] {
        write(text);
        assert_ne!(stamp(), before, "the page was still dirty");
        std::thread::sleep(std::time::Duration::from_secs(1));
        server.http1().get("/f").assert(200, text);
    }
}

#[test]
fn a_folder_knows_what_it_lacks_until_it_changes() {
    let site = Site::new(&[("unasked", "here")]);
    let (server, mut names) = (site.serve(&[]), 0..);
    let mut connection = server.connect();
    eventually("new names need no load", || {
        let misses = server.metric("cache_misses_total");
        for name in names.by_ref().take(20) {
            assert_eq!(connection.ask(&format!("/{name}")).reply().status, 404);
        }
        server.metric("cache_misses_total") == misses
    });
    connection.ask("/unasked").reply().assert(200, "here");
    site.write("new", "new");
    connection.ask("/new").reply().assert(200, "new");
}
