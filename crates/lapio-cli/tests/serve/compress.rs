//! `--compress`.

use std::io::Read;

use crate::support::*;

const ENCODINGS: [&str; 3] = ["br", "zstd", "gzip"];

fn text(word: &str, len: usize) -> String {
    (0..)
        .flat_map(|line: u32| format!("{word} {line}\n").into_bytes())
        .take(len)
        .map(char::from)
        .collect()
}

/// The body of a response that must be in this encoding.
#[track_caller]
fn decoded(reply: &Reply, encoding: &str) -> String {
    assert_eq!(
        [reply.header("content-encoding"), reply.header("vary")],
        [encoding, "Accept-Encoding"]
    );
    let mut decoder: Box<dyn Read> = match encoding {
        "br" => Box::new(brotli::Decompressor::new(&reply.body[..], 4096)),
        "zstd" => Box::new(zstd::Decoder::new(&reply.body[..]).unwrap()),
        _ => Box::new(flate2::read::GzDecoder::new(&reply.body[..])),
    };
    let mut text = String::new();
    decoder.read_to_string(&mut text).unwrap();
    text
}

/// On a busy machine the wait for the first compression may run out.
fn fetch(client: &Client, target: &str, encoding: &str) -> Reply {
    let get = || client.get_with(target, &[("Accept-Encoding", encoding)]);
    let mut replies = std::iter::repeat_with(get).take(12);
    replies.find(|reply| !reply.header("content-encoding").is_empty()).expect("it is compressed")
}

#[test]
fn a_file_is_compressed_once_in_each_encoding_and_has_a_tag_for_each() {
    let files = [("small.css", &*text("small", 2000)), ("large.js", &*text("large", 100_000))];
    let site = Site::new(&files);
    let server = site.serve_all(&["--compress", "--threads", "2"]);
    for (client, (name, content)) in
        server.all_clients().iter().flat_map(|it| files.map(|file| (it, file)))
    {
        let target = format!("/{name}");
        let plain = client.get(&target);
        plain.assert(200, content);
        assert_eq!(plain.header("vary"), "Accept-Encoding");
        for encoding in ENCODINGS {
            let (reply, accept) = (fetch(client, &target, encoding), ("Accept-Encoding", encoding));
            assert!(decoded(&reply, encoding) == content && reply.body.len() < content.len() / 2);
            let tag = reply.header("etag");
            assert!(tag.ends_with(&format!("-{encoding}\"")), "{tag}");
            let unchanged = client.get_with(&target, &[accept, ("If-None-Match", &tag)]);
            assert_eq!((unchanged.status, unchanged.header("etag")), (304, tag));
            let head = client.request("HEAD", &target, &[accept]);
            assert_eq!(head.header("content-length"), reply.body.len().to_string());
            client.get_with(&target, &[accept, ("Range", "bytes=0-4")]).assert(206, &content[..5]);
        }
    }
    assert_eq!(server.metric("compressed_files_total"), 6);
}

#[test]
fn a_request_sent_after_a_write_gets_the_new_content() {
    let site = Site::new(&[]);
    let server = site.serve(&["--compress"]);
    for len in [1000, 40_000] {
        for round in 0..10 {
            // The length and the time of modification stay the same.
            let content = text(&format!("round{round}"), len);
            site.write("app.js", &content);
            site.set_modified("app.js", 1_000_000);
            for _ in 0..3 {
                assert!(decoded(&fetch(&server.http1(), "/app.js", "gzip"), "gzip") == content);
            }
        }
    }
}

#[test]
fn only_what_gains_is_compressed_and_only_where_that_is_asked_for() {
    let content = text("line", 2000);
    let names = ["a.css", "a.png", "off/a.css", "packed.css"];
    let site = Site::new(&names.map(|name| (name, &*content)));
    site.write("packed.css.br", packed_as(".br", &content));
    let settings = "dir = 'root'\ncompress = true\n[path.'/off']\ncompress = false";
    let server = Server::start(&mut site.configure(settings));
    let get = |target| server.http1().get_with(target, &[("Accept-Encoding", "gzip, br")]);
    assert_eq!(decoded(&fetch(&server.http1(), "/a.css", "gzip, br"), "br"), content);
    get("/a.png").assert(200, &content);
    get("/off/a.css").assert(200, &content);
    get("/packed.css").assert(200, packed_as(".br", &content));
    site.serve(&[]).http1().get_with("/a.css", &[("Accept-Encoding", "br")]).assert(200, &content);
}

#[test]
fn the_cache_keeps_to_the_size_that_is_set() {
    let site = Site::new(&[]);
    let server = site.serve(&["--compress", "--compress-cache-size", "8K"]);
    for index in 0..20 {
        let content = text(&format!("file{index}"), 4000);
        site.write(format!("{index}.txt"), &content);
        let reply = fetch(&server.http1(), &format!("/{index}.txt"), "gzip");
        assert_eq!(decoded(&reply, "gzip"), content);
        assert!((1..=8192).contains(&server.metric("compressed_cache_bytes")));
    }
}

#[test]
fn a_listing_and_a_backends_response_are_compressed_as_they_go() {
    let site = Site::new(&[("folder/name-in-the-listing", "")]);
    let content = text("item", 200_000);
    let app = Site::new(&[("api/items.json", &content)]);
    let backend = app.serve(&[]);
    let rule = format!("/api=http://{}", backend.addresses[0]);
    let server = site.serve_all(&["--compress", "--list", "--proxy", &rule]);
    for (client, encoding) in
        server.multiplexing().iter().flat_map(|it| ENCODINGS.map(|name| (it, name)))
    {
        let accept = ("Accept-Encoding", encoding);
        let listing = client.get_with("/folder/", &[accept]);
        assert!(decoded(&listing, encoding).contains("name-in-the-listing"));
        let reply = client.get_with("/api/items.json", &[accept]);
        assert!(decoded(&reply, encoding) == content);
        let condition = ("If-None-Match", &*reply.header("etag"));
        assert_eq!(client.get_with("/api/items.json", &[accept, condition]).status, 304);
        client.request("HEAD", "/api/items.json", &[accept]).assert(200, "");
    }
}
