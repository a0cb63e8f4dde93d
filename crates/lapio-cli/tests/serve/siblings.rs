//! Precompressed files: `app.js.br` for `app.js`.

use std::io::Write;

use crate::support::*;

const BROWSERS: (&str, &str) = ("Accept-Encoding", "gzip, deflate, br, zstd");

#[test]
fn precompressed_files_are_chosen_by_weight() {
    let site = Site::new(&[]);
    for name in ["app.js", "app.js.br", "app.js.zst", "app.js.gz"] {
        site.write(name, packed_as(name, "plain"));
    }
    for client in &site.serve_all(&[]).all_clients() {
        let mut tags = std::collections::HashSet::new();
        for (accepted, encoding, suffix) in [
            (BROWSERS.1, "br", ".br"),
            ("br;q=0, *", "zstd", ".zst"),
            ("br;q=0.1, gzip;q=0.9", "gzip", ".gz"),
            ("gzip;q=0", "", ""),
        ] {
            let accept = ("Accept-Encoding", accepted);
            let reply = client.get_with("/app.js", &[accept]);
            reply.assert(200, packed_as(suffix, "plain"));
            assert_eq!(reply.header("content-encoding"), encoding);
            assert_eq!(reply.header("content-type"), "text/javascript; charset=utf-8");
            assert!(tags.insert(reply.header("etag")));
            let cached =
                client.get_with("/app.js", &[accept, ("If-None-Match", &reply.header("etag"))]);
            assert_eq!(cached.status, 304);
            assert_eq!([reply.header("vary"), cached.header("vary")], ["Accept-Encoding"; 2]);
        }
        let direct = client.get_with("/app.js.gz", &[("Accept-Encoding", "gzip")]);
        assert_eq!(direct.header("content-encoding"), "");
    }
    let server = site.serve_all(&["--no-precompressed"]);
    server.http1().get_with("/app.js", &[("Accept-Encoding", "br")]).assert(200, "plain");
}

#[test]
fn a_sibling_is_used_only_while_it_unpacks_to_its_original_whatever_its_age() {
    let site = Site::new(&[]);
    let server = site.serve(&[]);
    for (suffix, len) in [".br", ".zst", ".gz"].iter().flat_map(|it| [(it, 50), (it, 300_000)]) {
        let (name, old) = (format!("db-{len}{suffix}.sql"), pattern(len));
        let (sibling, mut new) = (format!("{name}{suffix}"), old.clone());
        new[len / 2] ^= 1;
        let packed = packed_as(suffix, &old);
        let get = || server.http1().get_with(&format!("/{name}"), &[BROWSERS]);
        site.write(&name, &old);
        site.write(&sibling, &packed);
        site.set_modified(&sibling, 1_000_000_000);
        get().assert(200, &packed);
        for other in [&new[..], &old[1..], &[&old[..], b"more"].concat()] {
            site.write(&name, other);
            site.set_modified(&name, 1_000_000_000);
            get().assert(200, other);
        }
        site.write(&name, &old);
        for broken in [&packed[..packed.len() - 1], b"", b"not packed"] {
            site.write(&sibling, broken);
            get().assert(200, &old);
        }
    }
}

#[test]
fn a_sibling_that_browsers_refuse_is_passed_over() {
    let text = "plain ".repeat(100);
    let site = Site::new(&[("a.js", &text), ("b.js", &text), ("c.js", &text)]);
    let mut wide = zstd::Encoder::new(Vec::new(), 1).unwrap();
    wide.window_log(27).and_then(|()| wide.write_all(text.as_bytes())).unwrap();
    site.write("a.js.zst", wide.finish().unwrap());

    let (mut packed, mut settings) = (Vec::new(), brotli::enc::BrotliEncoderParams::default());
    (settings.large_window, settings.lgwin, settings.quality) = (true, 25, 3);
    brotli::BrotliCompress(&mut text.as_bytes(), &mut packed, &settings).unwrap();
    site.write("b.js.br", packed);

    site.write("c.js.gz", [&text[..300], &text[300..]].map(|it| packed_as(".gz", it)).concat());
    let server = site.serve(&[]);
    for target in ["/a.js", "/b.js", "/c.js"] {
        server.http1().get_with(target, &[BROWSERS]).assert(200, &text);
    }
}

#[test]
fn a_resumed_download_goes_on_with_the_bytes_that_it_began_with() {
    let (site, gzip) = (Site::new(&[("data.csv", "plain")]), packed_as(".gz", "plain"));
    site.write("data.csv.gz", &gzip);
    let (server, accept, rest) =
        (site.serve(&[]), ("Accept-Encoding", "gzip"), ("Range", "bytes=2-"));
    let get = |headers: &[(&str, &str)]| server.http1().get_with("/data.csv", headers);
    let [plain, packed] = [&[][..], &[accept]].map(|headers| get(headers).header("etag"));
    get(&[accept, rest]).assert(206, "ain");
    get(&[accept, rest, ("If-Range", &plain)]).assert(206, "ain");
    get(&[accept, rest, ("If-Range", &packed)]).assert(206, &gzip[2..]);
}
