//! Types, conditions, ranges and encodings, in every version and at every size of file.

use crate::support::*;

/// One size for each way that a file is sent, and the edges between them.
const SIZES: [usize; 8] =
    [0, 1, 4097, 32 << 10, (32 << 10) + 1, 256 << 10, (256 << 10) + 1, 3_000_001];

#[test]
fn files_of_every_size_arrive_whole() {
    let site = Site::new(&[]);
    SIZES.iter().for_each(|&size| site.write(size.to_string(), pattern(size)));
    for flags in [&[][..], &["--cache-size=0", "--cache-files=0", "--read-ahead=0"]] {
        let server = site.serve_all(flags);
        for (client, size) in
            server.all_clients().iter().flat_map(|client| SIZES.map(|size| (client, size)))
        {
            client.get(&format!("/{size}")).assert(200, pattern(size));
        }
    }
}

#[test]
fn ranges_are_clamped_refused_or_ignored() {
    let (site, bytes) = (Site::new(&[]), pattern(100));
    site.write("f", &bytes);
    for client in &site.serve_all(&[]).all_clients() {
        let range = |range| client.get_with("/f", &[("Range", range)]);
        for reply in ["bytes=0-999999", "bytes=-999999"].map(range) {
            reply.assert(206, &bytes);
            assert_eq!(reply.header("content-range"), "bytes 0-99/100");
        }
        range("bytes=10-19").assert(206, &bytes[10..20]);
        let beyond = range("bytes=100-");
        assert_eq!((beyond.status, &*beyond.header("content-range")), (416, "bytes */100"));
        range("lines=0-1").assert(200, &bytes);
        let head = client.request("HEAD", "/f", &[("Range", "bytes=0-1")]);
        assert_eq!((head.status, &*head.header("content-length")), (200, "100"));
    }
}

#[test]
fn several_ranges_are_multipart_up_to_a_limit() {
    let site = Site::new(&[]);
    let server = site.serve_all(&[]);
    for (size, parts) in [(100, [90..100, 0..5]), (2_000_000, [1_000_001..1_900_000, 7..9])] {
        let bytes = pattern(size);
        site.write("f.png", &bytes);
        let specs = parts.clone().map(|part| format!("{}-{}", part.start, part.end - 1));
        for client in server.all_clients() {
            let reply =
                client.get_with("/f.png", &[("Range", &format!("bytes={}", specs.join(", ")))]);
            let content_type = reply.header("content-type");
            let boundary = content_type.strip_prefix("multipart/byteranges; boundary=").unwrap();
            let mut expected = Vec::new();
            for (part, spec) in parts.iter().zip(&specs) {
                expected.extend(format!("\r\n--{boundary}\r\nContent-Type: image/png\r\n").bytes());
                expected.extend(format!("Content-Range: bytes {spec}/{size}\r\n\r\n").bytes());
                expected.extend(&bytes[part.clone()]);
            }
            expected.extend(format!("\r\n--{boundary}--\r\n").bytes());
            reply.assert(206, expected);
            let too_many = format!("bytes={}", "1-1,".repeat(17));
            client.get_with("/f.png", &[("Range", &too_many)]).assert(200, &bytes);
        }
    }
}

#[test]
fn a_delta_updater_gets_hundreds_of_ranges() {
    let (site, bytes) = (Site::new(&[]), pattern(1 << 20));
    site.write("image", &bytes);
    let starts = || (0..500).map(|block| block * 2048);
    let specs = Vec::from_iter(starts().map(|start| format!("{start}-{}", start + 99)));
    for client in &site.serve_all(&[]).all_clients() {
        let reply = client.get_with("/image", &[("Range", &format!("bytes={}", specs.join(",")))]);
        let mut rest = &reply.body[..];
        for start in starts() {
            let end = format!("{}/{}\r\n\r\n", start + 99, bytes.len());
            let head = rest.windows(end.len()).position(|it| it == end.as_bytes()).unwrap();
            rest = rest[head + end.len()..].strip_prefix(&bytes[start..][..100]).unwrap();
        }
    }
}

#[test]
fn a_rollback_to_an_older_file_is_sent() {
    let site = Site::new(&[("f", "new")]);
    let server = site.serve(&[]);
    let date = server.http1().get("/f").header("last-modified");
    site.write("f", "old");
    site.set_modified("f", 1_000_000_000);
    server.http1().get_with("/f", &[("If-Modified-Since", &date)]).assert(200, "old");
}

#[test]
fn conditions_follow_the_tag_before_the_date() {
    let site = Site::new(&[("f", "0123456789")]);
    site.set_modified("f", 1_000_000_000);
    for client in &site.serve_all(&[]).all_clients() {
        let first = client.get("/f");
        let (tag, date) = (&*first.header("etag"), &*first.header("last-modified"));
        assert_eq!(date, "Sun, 09 Sep 2001 01:46:40 GMT");
        let cached = client.get_with("/f", &[("If-None-Match", tag)]);
        cached.assert(304, "");
        assert_eq!(cached.header("etag"), tag);
        client.get_with("/f", &[("If-Modified-Since", date)]).assert(304, "");
        let missed = [("If-None-Match", "\"other\""), ("If-Modified-Since", date)];
        client.get_with("/f", &missed).assert(200, "0123456789");
        assert_eq!(client.get_with("/f", &[("If-Match", "\"other\"")]).status, 412);

        let if_range =
            |validator| client.get_with("/f", &[("Range", "bytes=8-"), ("If-Range", validator)]);
        if_range(tag).assert(206, "89");
        if_range(date).assert(206, "89");
        for stale in ["\"other\"", &format!("W/{tag}"), "Sun, 09 Sep 2001 01:46:41 GMT"] {
            client
                .get_with("/f", &[("Range", "bytes=8-"), ("If-Range", stale)])
                .assert(200, "0123456789");
        }
    }
}

#[test]
fn head_has_the_headers_of_get_and_no_body() {
    let site = Site::new(&[("small", "text"), ("folder/a", "")]);
    site.write("large", pattern(500_000));
    for client in &site.serve_all(&["--list"]).all_clients() {
        for target in ["/small", "/large", "/folder", "/folder/", "/missing", "/%00"] {
            let [mut get, mut head] =
                ["GET", "HEAD"].map(|method| client.request(method, target, &[]));
            for reply in [&mut get, &mut head] {
                reply.headers.retain(|(name, _)| name != "date");
            }
            assert!(!get.body.is_empty());
            assert_eq!(head, Reply { body: Vec::new(), ..get }, "{target}");
        }
    }
}

#[test]
fn content_types_follow_the_extension() {
    let types = [
        ("a.mjs", "text/javascript; charset=utf-8"),
        ("a.wasm", "application/wasm"),
        ("a.webmanifest", "application/manifest+json"),
        ("a.avif", "image/avif"),
        ("a.HTML", "text/html; charset=utf-8"),
        ("README", "text/plain; charset=utf-8"),
        ("a.svgz", "image/svg+xml"),
    ];
    let site = Site::new(&types.map(|(name, _)| (name, "")));
    for client in &site.serve_all(&[]).all_clients() {
        for (name, expected) in types {
            assert_eq!(client.get(&format!("/{name}")).header("content-type"), expected);
        }
        assert_eq!(client.get("/a.svgz").header("content-encoding"), "gzip");
    }
}

#[test]
fn text_is_labelled_utf8_unless_it_says_otherwise() {
    let cases: [(&str, &[u8], &str); 6] = [
        ("plain.txt", "caf\u{e9}".as_bytes(), "text/plain; charset=utf-8"),
        ("modern.html", b"<meta charset=utf-8>", "text/html; charset=utf-8"),
        ("old.html", b"<meta charset=\"euc-kr\">", "text/html"),
        ("old.xml", b"<?xml version='1.0' encoding='latin1'?>", "application/xml"),
        ("old.css", b"@charset \"koi8-r\";", "text/css"),
        ("wide.txt", b"\xff\xfea\0", "text/plain"),
    ];
    let site = Site::new(&[]);
    let server = site.serve(&[]);
    for ((name, start, expected), padding) in cases.iter().flat_map(|it| [(it, 0), (it, 50_000)]) {
        let bytes = [*start, &vec![b' '; padding]].concat();
        site.write(name, &bytes);
        site.write(format!("{name}.gz"), packed_as(".gz", &bytes));
        for encoding in ["", "gzip"] {
            let accept = [("Accept-Encoding", encoding)];
            let reply = server.http1().get_with(&format!("/{name}"), &accept);
            let labels = ["content-type", "content-encoding"].map(|name| reply.header(name));
            assert_eq!(labels, [*expected, encoding], "{name} and {padding} spaces");
        }
    }
}

#[cfg(unix)]
#[test]
fn requests_that_miss_one_file_together_share_a_load() {
    let site = Site::new(&[("f", "f")]);
    // With nothing kept, only sharing can spare a load. Following the link takes a pool thread.
    site.link("link", "f");
    // The folder is looked up only for a file whose time stamp has settled.
    std::thread::sleep(std::time::Duration::from_millis(50));
    let server = site.serve(&["--cache-size=0"]);
    block_on(async {
        let sender = server.http2().connect_http2().await.ready().await.unwrap();
        let ask = |_| {
            let request = http::Request::get("http://localhost/link").body(()).unwrap();
            sender.clone().send_request(request, true).unwrap().0
        };
        for response in Vec::from_iter((0..20).map(ask)) {
            finish_http2(response.await.unwrap()).await.unwrap().assert(200, "f");
        }
    });
    // The link, and the folder that it is in.
    assert_eq!(server.metric("cache_misses_total"), 2);
}

#[test]
fn other_methods_are_refused() {
    let site = Site::new(&[("f", "")]);
    for client in &site.serve_all(&[]).all_clients() {
        for (method, status) in [("POST", 405), ("DELETE", 405), ("OPTIONS", 204)] {
            let reply = client.request(method, "/f", &[]);
            assert_eq!((reply.status, &*reply.header("allow")), (status, "GET, HEAD, OPTIONS"));
        }
        assert_eq!(client.request("BREW", "/f", &[]).status, 501);
    }
}
