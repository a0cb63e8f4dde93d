use std::cell::RefCell;
use std::io::{self, Read};
use std::rc::Rc;

use lapio::Buf;

use super::*;
use crate::limits::compress as limits;
use crate::message::syntax::items;
use crate::message::{Body, Headers};

const ENCODINGS: [&str; 3] = ["br", "zstd", "gzip"];

fn text(seed: usize) -> Buf {
    (0..200).map(|line| format!("line {} of {seed}\n", line * line)).collect::<String>().into()
}

/// All that can be decoded, and whether the format's end was reached.
fn streamed(content: Buf) -> Body {
    Body::stream(futures_util::stream::iter([Ok(content)]))
}

fn decode(encoding: &str, bytes: &[u8]) -> (Vec<u8>, bool) {
    let mut decoder: Box<dyn Read> = match encoding {
        "br" => Box::new(brotli::Decompressor::new(bytes, 4096)),
        "zstd" => Box::new(zstd::Decoder::new(bytes).unwrap()),
        _ => Box::new(flate2::read::GzDecoder::new(bytes)),
    };
    let mut decoded = Vec::new();
    let is_whole = decoder.read_to_end(&mut decoded).is_ok();
    (decoded, is_whole)
}

/// Answers as the file handler does. Every version has the same tag, which must not matter.
#[derive(Clone)]
struct File(Rc<RefCell<(Rc<SharedHeaders>, crate::message::Piece)>>);

impl File {
    fn new(content: impl Into<Body>) -> Self {
        let response = Response::ok("text/css", "").with_header("ETag", "\"v\"");
        let headers = SharedHeaders::new(&response.with_header("Accept-Ranges", "bytes").headers);
        File(Rc::new(RefCell::new((headers, content.into().current().clone()))))
    }

    fn write(&self, content: Buf) {
        self.0.swap(&File::new(content).0);
    }
}

impl Handler for File {
    async fn handle(&self, request: &mut Request) -> Response {
        let (headers, content) = self.0.borrow().clone();
        let is_held =
            request.headers.get_all("if-none-match").flat_map(items).any(|it| it == b"\"v\"");
        let status = if is_held { StatusCode::NOT_MODIFIED } else { StatusCode::OK };
        Response { headers: Headers::from(headers), ..Response::new(status).with_body(content) }
    }
}

fn compressing<H>(inner: H) -> Compress<H> {
    Compress::new(Some(Arc::new(Cache::new(1 << 20))), inner)
}

async fn ask(handler: &impl Handler, headers: &[(&str, &str)]) -> Response {
    let mut request = Request::default();
    headers.iter().for_each(|(name, value)| request.headers.append(name, value));
    handler.handle(&mut request).await
}

async fn fetch(handler: &impl Handler, encoding: &str) -> Buf {
    ask(handler, &[("Accept-Encoding", encoding)]).await.body.read_all().await.unwrap()
}

fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    str::from_utf8(response.headers.get(name).unwrap_or_default()).unwrap()
}

/// The clock is the simulator's, so that a busy machine cannot make a wait run out.
fn run(test: impl AsyncFn() + Sync) {
    lapio::sim::Simulator::new().check(0..1, test);
}

#[test]
fn each_encoding_has_its_own_tag_which_earns_a_304_only_in_that_encoding() {
    run(async || {
        let handler = compressing(File::new(text(0)));
        for encoding in ENCODINGS {
            let mut response = ask(&handler, &[("Accept-Encoding", encoding)]).await;
            let tag = format!("\"v-{encoding}\"");
            let said = ["content-encoding", "etag", "vary", "accept-ranges"]
                .map(|it| header(&response, it));
            assert_eq!(said, [encoding, &tag, "Accept-Encoding", ""]);
            assert_eq!(
                decode(encoding, &response.body.read_all().await.unwrap()),
                (text(0).to_vec(), true)
            );

            let again =
                ask(&handler, &[("Accept-Encoding", encoding), ("If-None-Match", &tag)]).await;
            assert_eq!((again.status.as_u16(), header(&again, "etag")), (304, &*tag));
            let plain = ask(&handler, &[("If-None-Match", &tag)]).await;
            assert_eq!((plain.status.as_u16(), header(&plain, "etag")), (200, "\"v\""));
            assert_eq!(header(&plain, "vary"), "Accept-Encoding");
        }
    });
}

#[test]
fn a_version_is_compressed_once_for_all_handlers_and_the_next_is_seen_at_once() {
    run(async || {
        let (file, cache) = (File::new(text(0)), Arc::new(Cache::new(1 << 20)));
        let [one, other] = [(); 2].map(|()| Compress::new(Some(cache.clone()), file.clone()));
        let (first, second) =
            futures_util::future::join(fetch(&one, "gzip"), fetch(&other, "gzip")).await;
        assert_eq!([second.as_ptr(), fetch(&one, "gzip").await.as_ptr()], [first.as_ptr(); 2]);
        file.write(text(1));
        assert_eq!(decode("gzip", &fetch(&one, "gzip").await).0, &text(1)[..]);
    });
}

#[test]
fn the_cache_keeps_to_its_limit_and_what_it_dropped_is_made_again() {
    run(async || {
        let cache = Arc::new(Cache::new(10_000));
        let handlers: Vec<_> =
            (0..20).map(|seed| Compress::new(Some(cache.clone()), File::new(text(seed)))).collect();
        for (seed, handler) in handlers.iter().enumerate().cycle().take(40) {
            assert_eq!(decode("gzip", &fetch(handler, "gzip").await).0, &text(seed)[..]);
            assert!((1..=10_000).contains(&cache.bytes()));
        }
    });
}

#[test]
fn a_file_on_the_disk_is_read_again_after_a_second_though_nothing_says_that_it_changed() {
    run(async || {
        use lapio::fs;
        let len = text(0).len() as u64;
        let body = async |path, seed| {
            fs::write(path, text(seed)).await.unwrap();
            Body::file(fs::File::open(path).await.unwrap(), 0..len)
        };
        let file = File::new(body("/one", 0).await);
        let handler = compressing(file.clone());
        assert_eq!(decode("zstd", &fetch(&handler, "zstd").await).0, &text(0)[..]);
        let changed = body("/other", 1).await.current().clone();
        file.0.borrow_mut().1 = changed;
        lapio::time::sleep(limits::RECHECK).await;
        assert_eq!(decode("zstd", &fetch(&handler, "zstd").await).0, &text(1)[..]);
    });
}

#[test]
fn what_would_not_gain_or_must_not_change_is_sent_as_it_is() {
    run(async || {
        let noise: Vec<_> = (0..2000).map(|_| lapio::sim::random(0..256) as u8).collect();
        for content in [noise.into(), Buf::from("short"), vec![b'a'; 600_000].into()] {
            assert!(fetch(&compressing(File::new(content.clone())), "gzip").await == content);
        }
        for (status, name, value) in [
            (200, "Cache-Control", "private, no-transform"),
            (200, "Content-Encoding", "br"),
            (206, "Content-Range", "bytes 0-9/99"),
        ] {
            let status = StatusCode::from_u16(status).unwrap();
            let handler = compressing(async move |_: &mut Request| {
                Response::ok("text/css", text(0)).with_status(status).with_header(name, value)
            });
            assert!(fetch(&handler, "gzip").await == text(0), "{name}");
        }
    });
}

#[test]
fn a_stream_holds_nothing_back_and_ends_only_if_its_original_does() {
    run(async || {
        for (encoding, is_finished) in
            ENCODINGS.into_iter().flat_map(|it| [(it, true), (it, false)])
        {
            let (mut sender, body) = Body::channel();
            let body = RefCell::new(body);
            let handler = compressing(async move |_: &mut Request| {
                Response::ok("application/json", body.take()).with_header("ETag", "\"v\"")
            });
            let mut response = ask(&handler, &[("Accept-Encoding", encoding)]).await;
            assert_eq!(header(&response, "etag"), format!("W/\"v-{encoding}\""));
            let (mut sent, mut received) = (Vec::new(), Vec::new());
            for seed in 0..3 {
                sender.send(text(seed)).await.unwrap();
                sent.extend_from_slice(&text(seed));
                received.extend_from_slice(&response.body.next().await.unwrap().unwrap());
                assert_eq!(decode(encoding, &received), (sent.clone(), false), "{encoding}");
            }
            if is_finished {
                sender.finish();
                received.extend_from_slice(&response.body.read_all().await.unwrap());
                assert_eq!(decode(encoding, &received), (sent, true), "{encoding}");
            } else {
                drop(sender);
                let error = response.body.read_all().await.unwrap_err();
                assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
            }
        }
    });
}

#[test]
fn pieces_that_have_arrived_together_are_compressed_together_and_precede_a_failure() {
    run(async || {
        let large = Buf::from(text(0).repeat(limits::WHOLE_BYTES / 8 / text(0).len()));
        let (few, many) = (3, 2 * limits::WHOLE_PIECES);
        for (piece, count) in [(text(1), few), (text(1), many), (large.clone(), few), (large, 10)] {
            for (encoding, fails) in ENCODINGS.into_iter().flat_map(|it| [(it, false), (it, true)])
            {
                let sent = piece.clone();
                let handler = compressing(async move |_: &mut Request| {
                    let failure = fails.then(|| Err(io::ErrorKind::TimedOut.into()));
                    let pieces = std::iter::repeat_n(sent.clone(), count).map(Ok).chain(failure);
                    Response::ok("text/css", Body::stream(futures_util::stream::iter(pieces)))
                });
                let mut body = ask(&handler, &[("Accept-Encoding", encoding)]).await.body;
                let mut outputs = Vec::new();
                let end = loop {
                    match body.next().await {
                        Ok(Some(output)) => outputs.push(output.to_vec()),
                        end => break end.err().map(|error| error.kind()),
                    }
                };
                assert_eq!(end, fails.then_some(io::ErrorKind::TimedOut));
                assert!(decode(encoding, &outputs.concat()) == (piece.repeat(count), !fails));
                assert_eq!(outputs.len() == 1, count == few, "{encoding}, {count} pieces");
            }
        }
    });
}

#[test]
fn past_the_limit_on_streams_a_response_is_sent_as_it_is() {
    run(async || {
        let handler =
            compressing(async |_: &mut Request| Response::ok("text/css", streamed(text(0))));
        let mut open = Vec::new();
        for _ in 0..limits::STREAMS {
            open.push(ask(&handler, &[("Accept-Encoding", "gzip")]).await);
        }
        assert!(fetch(&handler, "gzip").await == text(0));
        open.pop();
        assert_eq!(decode("gzip", &fetch(&handler, "gzip").await), (text(0).to_vec(), true));
    });
}

#[test]
fn copies_that_slow_clients_keep_count_against_the_memory() {
    run(async || {
        let (cache, mut unread) = (Arc::new(Cache::new(10_000)), Vec::new());
        let get = async |seed| {
            fetch(&Compress::new(Some(cache.clone()), File::new(text(seed))), "gzip").await
        };
        for seed in 0..100 {
            unread.extend(Some(get(seed).await).filter(|body| *body != text(seed)));
        }
        assert!((10_000..=20_000).contains(&unread.iter().map(|it| it.len()).sum::<usize>()));
        unread.clear();
        assert_eq!(decode("gzip", &get(100).await).0, &text(100)[..]);
    });
}

#[test]
fn a_small_file_does_not_wait_for_the_turn_of_large_ones() {
    run(async || {
        let cache = Arc::new(Cache::new(1 << 20));
        let of = |content| Compress::new(Some(cache.clone()), File::new(content));
        for seed in 0..20 {
            let large = of(Buf::from(text(seed).repeat(8)));
            lapio::spawn(async move { fetch(&large, "gzip").await });
        }
        lapio::task::yield_now().await;
        assert_eq!(decode("gzip", &fetch(&of(text(0)), "gzip").await).0, &text(0)[..]);
        assert!(cache.compressions_made() < 10, "{}", cache.compressions_made());
    });
}

#[test]
fn one_http2_connection_leaves_compressors_for_the_others() {
    run(async || {
        let handler =
            compressing(async |_: &mut Request| Response::ok("text/css", streamed(text(0))));
        let mut request = Request { version: http::Version::HTTP_2, ..Request::default() };
        request.headers.append("Accept-Encoding", "gzip");
        let mut open = Vec::new();
        for _ in 0..limits::STREAMS {
            open.push(handler.handle(&mut request).await);
        }
        assert_eq!(decode("gzip", &fetch(&handler, "gzip").await), (text(0).to_vec(), true));
    });
}

#[test]
fn a_save_and_a_revalidation_name_the_tag_that_the_backend_gave() {
    run(async || {
        for own in ["\"v\"", "W/\"v\"", "\"v-gzip\""] {
            let handler = compressing(async move |request: &mut Request| {
                let is_own = |name| request.headers.get(name).map(|tag| tag == own.as_bytes());
                let status = match (is_own("if-match"), is_own("if-none-match")) {
                    (Some(false), _) => StatusCode::PRECONDITION_FAILED,
                    (_, Some(true)) => StatusCode::NOT_MODIFIED,
                    _ => StatusCode::OK,
                };
                Response::ok("text/css", text(0)).with_header("ETag", own).with_status(status)
            });
            for accept in ["gzip", "identity"].map(|it| ("Accept-Encoding", it)) {
                let first = ask(&handler, &[accept]).await;
                let tag = header(&first, "etag");
                assert_eq!(ask(&handler, &[("If-Match", tag)]).await.status, 200, "{tag}");
                let again = ask(&handler, &[accept, ("If-None-Match", tag)]).await;
                assert_eq!((again.status.as_u16(), header(&again, "etag")), (304, tag));
            }
        }
    });
}

#[test]
fn trailers_follow_a_compressed_stream() {
    run(async || {
        let handler = compressing(async |_: &mut Request| {
            let mut trailers = Headers::new();
            trailers.append("Server-Timing", "db");
            Response::ok("text/css", Body::from(text(0)).with_trailers(trailers))
        });
        let mut body = ask(&handler, &[("Accept-Encoding", "br")]).await.body;
        assert_eq!(decode("br", &body.read_all().await.unwrap()), (text(0).to_vec(), true));
        assert_eq!(body.trailers().unwrap().get("server-timing").unwrap(), b"db");
    });
}

#[test]
fn a_users_page_is_not_compressed_for_another_site_to_measure() {
    run(async || {
        let handler = compressing(async |_: &mut Request| Response::ok("text/html", text(0)));
        for (site, name, encoding) in [
            ("cross-site", "Cookie", ""),
            ("cross-site", "X", "br"),
            ("same-origin", "Cookie", "br"),
        ] {
            let headers = [("Accept-Encoding", "br"), ("Sec-Fetch-Site", site), (name, "a=b")];
            assert_eq!(header(&ask(&handler, &headers).await, "content-encoding"), encoding);
        }
    });
}

#[test]
fn a_short_response_holds_nothing_of_the_one_before_whether_or_not_it_shrinks() {
    run(async || {
        let noise = (0..limits::IN_PLACE_BYTES as u32)
            .map(|at| xxhash_rust::xxh3::xxh3_64(&at.to_le_bytes()) as u8);
        for content in [text(0).slice(..300), Vec::from_iter(noise).into(), text(1).slice(..999)] {
            let sent = content.clone();
            let handler =
                compressing(async move |_: &mut Request| Response::ok("text/css", sent.clone()));
            for encoding in ENCODINGS {
                assert_eq!(
                    decode(encoding, &fetch(&handler, encoding).await),
                    (content.to_vec(), true)
                );
            }
        }
    });
}

#[test]
fn a_browser_gets_zstd_for_what_is_not_a_file_and_can_revalidate_it() {
    run(async || {
        let handler = compressing(async |request: &mut Request| {
            let is_held = request.headers.get("if-none-match") == Some(b"\"v\"");
            let status = if is_held { StatusCode::NOT_MODIFIED } else { StatusCode::OK };
            Response::ok("text/css", text(0)).with_header("ETag", "\"v\"").with_status(status)
        });
        for (accepted, encoding) in [("gzip, deflate, br, zstd", "zstd"), ("br, zstd;q=0.5", "br")]
        {
            let first = ask(&handler, &[("Accept-Encoding", accepted)]).await;
            assert_eq!(header(&first, "content-encoding"), encoding);
            let again = [("Accept-Encoding", accepted), ("If-None-Match", header(&first, "etag"))];
            assert_eq!(ask(&handler, &again).await.status, StatusCode::NOT_MODIFIED);
        }
    });
}
