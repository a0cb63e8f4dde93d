//! `--list`.

#[cfg(unix)]
use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use crate::support::*;

const NAMES: [&str; 9] = [
    "<img src=x onerror=alert(1)>",
    "a&amp;b \"c\" 'd'",
    "100%25 ?#+",
    "javascript:alert(1)",
    "back\\slash",
    "line\nbreak",
    " two  spaces ",
    "日本語.txt",
    "a-very-long-name-with-no-place-to-break-0123456789012345678901234567890123456789.tar.gz",
];

fn links(page: &str) -> Vec<&str> {
    page.split("<td><a href=\"").skip(1).map(|cell| cell.split('"').next().unwrap()).collect()
}

#[cfg(unix)]
#[test]
fn every_legal_name_is_reached_by_its_link() {
    let site = Site::new(&[]);
    let mut names = NAMES.map(str::as_bytes).to_vec();
    if cfg!(target_os = "linux") {
        names.push(b"not \xff UTF-8");
    }
    names.iter().for_each(|name| site.write(OsStr::from_bytes(name), name));
    names.sort();
    for client in &site.serve_all(&["--list"]).all_clients() {
        let page = client.get("/").text();
        assert!(page.contains("&lt;img src=x") && !page.contains("<img"));
        let mut reached: Vec<_> =
            links(&page).iter().map(|link| client.get(&format!("/{link}")).body).collect();
        reached.sort();
        assert_eq!(reached, names);
    }
}

#[cfg(unix)]
#[test]
fn only_what_can_be_fetched_is_listed() {
    let site =
        Site::new(&[("small", "1"), ("large", "123"), ("sub/a", ""), (".env", ""), ("../out", "")]);
    for (name, target) in
        [("inside", "sub"), ("outside", "../out"), ("hidden", ".env"), ("dangling", "x")]
    {
        site.link(name, target);
    }
    run("mkfifo", &[site.path("fifo").to_str().unwrap()]);
    let server = site.serve(&["--list"]);
    assert_eq!(links(&server.http1().get("/").text()), ["inside/", "sub/", "large", "small"]);
    assert_eq!(
        links(&server.http1().get("/?sort=size").text()),
        ["inside/?order=asc&amp;sort=size", "sub/?order=asc&amp;sort=size", "small", "large"]
    );
    assert_eq!(links(&server.http1().get("/inside/").text()), ["a"]);
}

#[test]
fn a_listing_follows_the_rules_of_what_it_names() {
    let names = "denied staff/a staff/open/a staff/same/a moved/a lan/a a.bak DENIED.gz public";
    let site = Site::new(&[("../users", USER), ("../elsewhere/inside", ""), ("shadowed", "")]);
    names.split(' ').for_each(|name| site.write(name, ""));
    let server = Server::start(&mut site.configure(
        "dir = 'root'\nlist = true\n[path]\n'/denied'.deny = true\n'*.bak'.deny = true\n\
         '/staff'.htpasswd = 'users'\n'/staff/same'.header = 'A: b'\n'/lan'.allow = '10.0.0.0/8'\n\
         '/moved'.redirect = '/public'\n'/own'.dir = 'elsewhere'\n'/shadowed'.dir = 'elsewhere'",
    ));
    let page = |target| server.http1().get_with(target, &[LOGIN]).text();
    let top = page("/");
    let listed = Vec::from_iter(links(&top).into_iter().filter(|link| *link != "DENIED.gz"));
    assert_eq!(listed, ["own/", "shadowed/", "public"]);
    links(&top).iter().for_each(|it| assert_eq!(server.http1().get(&format!("/{it}")).status, 200));
    assert_eq!(links(&page("/staff/")), ["open/", "same/", "a"]);
    assert_eq!(links(&page("/own/")), ["inside"]);
    assert!(page("/own/").contains(r#"<h1><a href="../"><bdi>Home</bdi></a>"#));
}

#[cfg(unix)]
#[test]
#[ignore = "needs root"]
fn what_the_server_may_not_read_is_not_listed() {
    use std::os::unix::fs::PermissionsExt;

    let site = Site::new(&[("closed", ""), ("shut/a", ""), ("own", ""), ("open", "")]);
    for (name, mode) in [("closed", 0o200), ("shut", 0o200), ("own", 0o600)] {
        std::fs::set_permissions(site.path(name), PermissionsExt::from_mode(mode)).unwrap();
    }
    let mut command = with_defaults(std::process::Command::new("setpriv"));
    command.args(["--bounding-set=-all", LAPIO, "serve", "--list"]);
    let server = Server::start(command.arg(site.path("")));
    assert_eq!(links(&server.http1().get("/").text()), ["open", "own"]);
}

#[test]
fn links_are_relative_and_survive_a_doubled_slash() {
    let site = Site::new(&[("a/b/f", "")]);
    let server = site.serve(&["--list", "--deny=/a/closed", "--rate-limit=3/d"]);
    let page = |target| server.http1().get_with(target, &[BROWSER]).text();
    let heading = r#"<a href="../../../"><bdi>Home</bdi></a> <span>/</span> <a href="../../">"#;
    assert!(page("/a//b/").contains(heading));
    assert!(page("/a/closed/x").contains(r#"<a href="../../">Go"#));
    assert!(page("/a//missing").contains(r#"<a href="../../">Go"#));
    assert!(page("/").contains("Wait a moment"));
}

#[test]
fn a_large_folder_comes_whole_and_sorted() {
    let site = Site::new(&[]);
    (0..2500).for_each(|number| site.write(number.to_string(), ""));
    let page = site.serve(&["--list"]).http2().get("/").text();
    let listed = links(&page).into_iter().map(|name| name.parse::<u32>().unwrap());
    assert!(listed.eq(0..2500) && page.ends_with("</main>\n"));
}

#[test]
fn readers_that_stall_in_a_long_listing_hold_up_no_other() {
    let site = Site::new(&[]);
    (0..1200).for_each(|number| site.write(format!("{number:0100}"), ""));
    let server = site.serve(&["--list"]);
    block_on(async {
        let (sender, mut stalled) = (server.http2().connect_http2().await, Vec::new());
        for _ in 0..6 {
            stalled.push(start_http2(&sender, "GET", "/", &[]).await.unwrap());
        }
        assert!(stalled.iter().all(|response| response.status() == 200));
    });
}

#[test]
#[ignore = "needs wget"]
fn a_mirror_gets_each_listing_once() {
    let site = Site::new(&[("a", "a"), ("sub/b", "b")]);
    let server = site.serve(&["--list"]);
    let (url, copy) = (format!("http://{}/", server.addresses[0]), site.beside("copy"));
    run("wget", &["--recursive", "--no-proxy", "--no-host-directories", "-P", &copy, &url]);
    let names = |folder: &str| {
        let entries = std::fs::read_dir(format!("{copy}/{folder}")).unwrap();
        let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name()));
        names.sort();
        names
    };
    assert_eq!(names(""), ["a", "index.html", "sub"]);
    assert_eq!(names("sub"), ["b", "index.html"]);
}

#[cfg(unix)]
#[test]
#[ignore = "needs chromium"]
fn a_browser_shows_names_as_text_and_sorts_on_a_phone() {
    // The listing runs in a frame of a phone's width, and this page writes down what it finds there.
    const PROBE: &str = r#"<pre></pre><iframe src="/deep/folder/" width="360"></iframe><script>
        const frame = document.querySelector("iframe"), say = text => document.querySelector("pre").append(text, ";");
        const steps = [page => {
            say(`images ${page.images.length}`);
            say(`fits ${page.documentElement.scrollWidth <= 360}`);
            const [name, size] = [...page.querySelector("tbody tr").cells].map(it => it.getBoundingClientRect());
            say(`size below ${name.width > 300 && size.top >= name.bottom}`);
            say(`fetched ${frame.contentWindow.performance.getEntriesByType("resource").length}`);
            page.querySelector("th:nth-child(2) button").click();
        }, page => {
            say(`largest ${page.querySelector("td a").textContent.slice(0, 11)}`);
            page.querySelector("h1 a:last-of-type").click();
        }, page => {
            say(page.title + page.location.search);
            frame.src = "/deep/folder/gone";
        }, page => {
            say(`error fits ${page.documentElement.scrollWidth <= 360}`);
            say(`home ${page.querySelector("a").pathname}`);
        }];
        frame.onload = () => steps.shift()(frame.contentDocument);
    </script>"#;
    let site = Site::new(&[("probe.html", PROBE)]);
    NAMES.iter().for_each(|name| site.write(format!("deep/folder/{name}"), name));
    let server = site.serve(&["--list"]);
    let profile = format!("--user-data-dir={}", site.beside("profile"));
    let url = format!("http://{}/probe.html", server.addresses[0]);
    let page = chromium(&[&profile, &url]);
    let expected = "<pre>images 0;fits true;size below true;fetched 0;largest a-very-long;\
                    Index of /deep/?order=desc&amp;sort=size;error fits true;home /;</pre>";
    assert!(page.contains(expected), "{page}");
}

#[test]
fn a_folder_that_is_listed_again_by_many_at_once_shows_each_change() {
    let site = Site::new(&[("file", ""), ("sub/a", ""), (".env", "")]);
    std::fs::hard_link(site.path("file"), site.path("../other-name")).unwrap();
    let server = site.serve(&["--list"]);
    server.warm("/", &[]);
    let mut connections = Vec::from_iter((0..8).map(|_| server.connect()));
    for size in 1..20 {
        // Some ask before the change, and their reading of the folder must not answer the others.
        let (early, late) = connections.split_at_mut(4);
        early.iter_mut().for_each(|it| _ = it.ask("/"));
        site.write("../other-name", vec![0; size]);
        late.iter_mut().for_each(|it| _ = it.ask("/"));
        early.iter_mut().for_each(|it| drop(it.reply()));
        for page in late.iter_mut().map(|it| it.reply().text()) {
            assert_eq!(links(&page), ["sub/", "file"]);
            assert!(page.contains(&format!("file</a><td>{size} B")), "{size}: {page}");
        }
    }
}
