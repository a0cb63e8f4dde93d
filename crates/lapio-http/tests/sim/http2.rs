//! Handlers over HTTP/2, with the `h2` crate as the client. It fails the connection at any frame that
//! breaks the protocol, so it is also the oracle.

use std::future::poll_fn;
use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join, join_all};
use h2::client::{Builder, ResponseFuture, SendRequest};
use h2::{Reason, SendStream};
use lapio::compat::Io;
use lapio::net::{TcpListener, TcpStream};
use lapio::sim::{self, Faults, Simulator};
use lapio::time::{self, sleep};

use crate::app::{ADDRESS, App, content};
use crate::random_request::RandomRequest;

const SECOND: Duration = Duration::from_secs(1);

pub type Client = SendRequest<Bytes>;

pub fn check(scenario: impl AsyncFn(App) + Sync) {
    Simulator::new()
        .check(0..4, async || scenario(App::start(|it| it.body_bytes = 200_000).await).await);
}

pub fn pick<T: Copy>(choices: &[T]) -> T {
    choices[sim::random(0..choices.len() as u64) as usize]
}

async fn connect_with(builder: &Builder, stream: TcpStream) -> Result<Client, h2::Error> {
    let (client, connection) = builder.handshake(Io::from(stream)).await?;
    lapio::spawn(connection);
    Ok(client)
}

pub async fn connect() -> Client {
    connect_with(&Builder::new(), TcpStream::connect(ADDRESS).await.unwrap()).await.unwrap()
}

/// Starts a request. `line` is a method and a target, and only a `POST` has a body.
pub async fn start(
    client: &Client,
    line: &str,
    headers: &[(&str, &str)],
) -> Result<(ResponseFuture, SendStream<Bytes>), h2::Error> {
    let (method, target) = line.split_once(' ').unwrap();
    let request = http::Request::builder().method(method).uri(format!("http://a{target}"));
    let request =
        headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
    client.clone().ready().await?.send_request(request.body(()).unwrap(), method != "POST")
}

pub async fn finish(response: ResponseFuture) -> Result<(u16, Vec<u8>), h2::Error> {
    let (head, mut body) = response.await?.into_parts();
    let mut all = Vec::new();
    while let Some(data) = body.data().await.transpose()? {
        body.flow_control().release_capacity(data.len())?;
        all.extend(data);
    }
    Ok((head.status.as_u16(), all))
}

pub async fn get(client: &Client, target: &str) -> Result<(u16, Vec<u8>), h2::Error> {
    finish(start(client, &format!("GET {target}"), &[]).await?.0).await
}

/// A connection to the server whose bytes are cut at random places, in both directions.
async fn splitting() -> std::io::Result<TcpStream> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let client = TcpStream::connect(listener.local_addr()?).await?;
    let (near, far) = (listener.accept().await?.0, TcpStream::connect(ADDRESS).await?);
    for (from, to) in [(near.clone(), far.clone()), (far, near)] {
        lapio::spawn(async move {
            while let Ok(mut bytes) = from.recv().await
                && !bytes.is_empty()
            {
                while !bytes.is_empty() {
                    let len = sim::random(1..pick(&[3, 20, 40_000, 40_000])) as usize;
                    drop(to.send(bytes.split_to(len.min(bytes.len()))).await);
                    sleep(Duration::from_micros(sim::random(0..300))).await;
                }
            }
            drop(to.close());
        });
    }
    Ok(client)
}

/// One request of a random kind. True if it was answered in full, and false if it was given up.
async fn exchange(client: &Client, longest: u64) -> Result<bool, h2::Error> {
    let request = RandomRequest::next(longest).await;
    let (response, mut upload) = start(client, &request.line, &request.headers()).await?;
    if let Some((front, back)) = request.body() {
        upload.send_data(front.into(), false)?;
        upload.send_data(back.into(), true)?;
    }
    let reply = async { finish(response).await.map(|(status, body)| (vec![status], body)) };
    request.check(reply, || upload.send_reset(Reason::CANCEL)).await
}

/// How many requests were answered in full, and how many failed.
async fn random_session(faults: Faults) -> (usize, usize) {
    crate::site::install().await.unwrap();
    let budget = pick(&[0, 200_000, 32 << 20]);
    let _app = App::start(|limits| limits.read_ahead_bytes = budget).await;
    let window = pick(&[7, 1000, 65_535, 1 << 20]);
    let mut builder = Builder::new();
    builder.initial_window_size(window).initial_connection_window_size(pick(&[65_535, 1 << 22]));
    builder
        .header_table_size(pick(&[0, 100, 4096, 65_536]))
        .max_frame_size(pick(&[16_384, 1 << 20]));
    builder.max_concurrent_reset_streams(1000).reset_stream_duration(3600 * SECOND);
    let stream = splitting().await.unwrap();
    sim::set_faults(faults);
    let Ok(client) = connect_with(&builder, stream).await else { return (0, 1) };
    let longest = (u64::from(window) * 40).min(270_000);
    let mut outcomes = Vec::new();
    for _ in 0..2 {
        outcomes.extend(join_all((0..pick(&[1, 4, 12])).map(|_| exchange(&client, longest))).await);
    }
    let failures: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).collect();
    assert!(failures.iter().all(|error| !error.is_library()), "{failures:?}");
    (outcomes.iter().filter(|outcome| matches!(outcome, Ok(true))).count(), failures.len())
}

#[test]
fn every_byte_is_right_under_random_splits_windows_resets_and_table_sizes() {
    let whole = Mutex::new(0);
    Simulator::new().check(0..60, async || {
        let (answered, failed) = random_session(Faults::NONE).await;
        assert_eq!(failed, 0);
        *whole.lock().unwrap() += answered;
    });
    assert!(whole.into_inner().unwrap() > 0);
}

#[test]
fn no_byte_is_wrong_through_faults() {
    Simulator::new().check(0..40, async || _ = random_session(Faults::COMMON).await);
}

#[test]
fn a_small_or_urgent_response_does_not_wait_behind_an_endless_one() {
    check(async |app| {
        let client = connect().await;
        for (urgency, most) in [("u=3", 1_500_000), ("u=0", 700_000)] {
            let (video, mut upload) = start(&client, "GET /endless", &[]).await.unwrap();
            let video = lapio::spawn(finish(video));
            while app.produced() < 100_000 {
                sleep(Duration::from_micros(100)).await;
            }
            let before = app.produced();
            let (sheet, _) =
                start(&client, "GET /bytes?270000", &[("priority", urgency)]).await.unwrap();
            assert!(finish(sheet).await.unwrap() == (200, content(270_000).into()));
            assert!(app.produced() - before < most, "{urgency}: {}", app.produced() - before);
            upload.send_reset(Reason::CANCEL);
            assert!(video.await.unwrap().is_err());
        }
    });
}

#[test]
fn a_stream_that_waits_its_turn_outlasts_the_send_timeout() {
    check(async |_| {
        let stream = TcpStream::connect(ADDRESS).await.unwrap();
        let client =
            connect_with(Builder::new().initial_window_size(1 << 30), stream).await.unwrap();
        let (urgent, mut upload) =
            start(&client, "GET /endless", &[("priority", "u=0")]).await.unwrap();
        let mut urgent = urgent.await.unwrap().into_body();
        let (patient, _) =
            start(&client, "GET /bytes?99999", &[("priority", "u=7")]).await.unwrap();
        for _ in 0..60 {
            let data = urgent.data().await.unwrap().unwrap();
            urgent.flow_control().release_capacity(data.len()).unwrap();
            sleep(5 * SECOND).await;
        }
        upload.send_reset(Reason::CANCEL);
        drop((urgent, upload));
        assert!(finish(patient).await.unwrap() == (200, content(99_999).into()));
    });
}

#[test]
fn each_side_is_held_back_by_the_other() {
    check(async |app| {
        let client = connect().await;
        let _unread = start(&client, "GET /endless", &[]).await.unwrap();
        let (_response, mut upload) = start(&client, "POST /hang", &[]).await.unwrap();
        upload.send_data(vec![0; 65_535].into(), false).unwrap();
        upload.reserve_capacity(1);
        let more = time::timeout(10 * SECOND, poll_fn(|cx| upload.poll_capacity(cx))).await;
        assert!(more.is_err() || upload.capacity() == 0);
        assert_eq!(app.produced(), 70_000);
    });
}

#[test]
fn a_body_that_is_too_large_or_too_slow_gets_its_status() {
    check(async |_| {
        let client = connect().await;
        for (len, ends, status) in [(200_000, true, 200), (200_001, true, 413), (4, false, 408)] {
            let (response, mut upload) = start(&client, "POST /read", &[]).await.unwrap();
            let began = time::now();
            upload.send_data(vec![0; len].into(), ends).unwrap();
            assert_eq!(finish(response).await.unwrap().0, status);
            assert_eq!(time::now() - began >= 60 * SECOND, status == 408);
        }
    });
}

#[test]
fn a_client_is_told_to_continue_only_when_its_body_is_wanted() {
    check(async |_| {
        let client = connect().await;
        for (line, interim) in
            [("POST /read", Some(100)), ("POST /echo", Some(100)), ("POST /none", None)]
        {
            let (mut response, mut upload) =
                start(&client, line, &[("expect", "100-continue")]).await.unwrap();
            let told = poll_fn(|cx| response.poll_informational(cx)).await;
            assert_eq!(told.map(|head| head.unwrap().status().as_u16()), interim);
            upload.send_data("body".into(), true).unwrap();
            assert_eq!(finish(response).await.unwrap().1 == b"body", interim.is_some());
        }
    });
}

#[test]
fn a_handler_or_a_body_that_fails_costs_one_stream() {
    check(async |_| {
        let client = connect().await;
        let failures = async {
            for target in ["/panic", "/panic-later", "/reflect", "/upgrade"] {
                assert_eq!(get(&client, target).await.unwrap().0, 500);
            }
            for target in ["/failing?9", "/panicking?9", "/short?9"] {
                let reason = get(&client, target).await.unwrap_err().reason();
                assert_eq!(reason, Some(Reason::INTERNAL_ERROR));
            }
        };
        assert_eq!(join(get(&client, "/slow?9"), failures).await.0.unwrap(), (200, b"late".into()));
        assert_eq!(get(&client, "/framing?9").await.unwrap(), (200, content(9).into()));
    });
}

#[test]
fn a_reset_or_a_close_cancels_a_handler_and_a_stream() {
    check(async |app| {
        let stream = TcpStream::connect(ADDRESS).await.unwrap();
        let client = connect_with(&Builder::new(), stream.clone()).await.unwrap();
        let started = join_all(
            ["GET /hang", "GET /quiet"].repeat(2).iter().map(|it| start(&client, it, &[])),
        );
        let mut started = started.await;
        sleep(600 * SECOND).await;
        assert_eq!(app.waiting(), 4);
        started.truncate(2);
        sleep(SECOND).await;
        assert_eq!(app.waiting(), 2);
        stream.abort();
        sleep(SECOND).await;
        assert_eq!(app.waiting(), 0);
    });
}

#[test]
fn a_stop_answers_every_request_or_says_that_it_may_be_sent_again() {
    Simulator::new().check(0..20, async || {
        let (app, client) = (App::start(|_| ()).await, connect().await);
        let busy = async || loop {
            match get(&client, pick(&["/bytes?100", "/bytes?70000", "/slow?0"])).await {
                Ok((status, _)) => assert_eq!(status, 200),
                Err(error) => return assert!(error.is_go_away() && error.is_remote(), "{error:?}"),
            }
        };
        let stop = async {
            crate::pause(20).await;
            app.http.stop(60 * SECOND);
        };
        let began = time::now();
        assert_eq!(get(&client, "/bytes?0").await.unwrap().0, 200);
        join(join_all([(); 8].map(|()| busy())), stop).await;
        app.served.await.unwrap().unwrap();
        assert!(time::now() - began < 10 * SECOND);
    });
}

#[test]
fn the_streams_of_a_connection_share_its_state() {
    check(async |_| {
        let (one, other) = (connect().await, connect().await);
        for (client, visits) in [(&one, b"1"), (&other, b"1"), (&one, b"2")] {
            assert_eq!(get(client, "/visits").await.unwrap().1, visits);
        }
    });
}

#[test]
fn trailers_pass_both_ways_with_or_without_a_length() {
    check(async |_| {
        let client = connect().await;
        let trailers = http::HeaderMap::from_iter([("x-sum".parse().unwrap(), 1.into())]);
        for (line, len, is_declared) in [
            ("POST /echo", 0, false),
            ("POST /echo", 70_000, false),
            ("POST /echo", 0, true),
            ("POST /echo", 70_000, true),
            ("GET /signed", 0, false),
            ("GET /signed", 9, false),
        ] {
            let length = [("content-length", &*len.to_string())];
            let headers = &length[..is_declared.into()];
            let (response, mut upload) =
                start(&client, &format!("{line}?{len}"), headers).await.unwrap();
            if line.starts_with("POST") {
                upload.send_data(content(len).into(), false).unwrap();
                crate::pause(50).await;
                upload.send_trailers(trailers.clone()).unwrap();
            }
            let (mut body, mut all) = (response.await.unwrap().into_body(), Vec::new());
            while let Some(data) = body.data().await.transpose().unwrap() {
                body.flow_control().release_capacity(data.len()).unwrap();
                all.extend(data);
            }
            assert!(all == content(len), "{line} {len}");
            assert_eq!(body.trailers().await.unwrap().as_ref(), Some(&trailers), "{line} {len}");
        }
    });
}

#[test]
fn uploads_that_nobody_reads_hold_up_no_other() {
    check(async |_| {
        let (client, mut unread) = (connect().await, Vec::new());
        get(&client, "/bytes?0").await.unwrap();
        for line in ["POST /hang"; 99].into_iter().chain(["POST /read"]) {
            let (response, mut upload) = start(&client, line, &[]).await.unwrap();
            upload.send_data(content(200_000).into(), true).unwrap();
            unread.push(response);
        }
        let read = time::timeout(10 * SECOND, finish(unread.pop().unwrap())).await;
        assert!(read.unwrap().unwrap() == (200, content(200_000).into()));
    });
}

#[test]
fn a_request_whose_reset_came_with_it_never_reaches_the_handler() {
    check(async |app| {
        let mut frames = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0".to_vec();
        for id in [1, 3, 5] {
            frames.extend(
                [&[0, 0, 17, 1, 5, 0, 0, 0, id], &b"\x82\x86\x04\x0a/counted?1\x01\x01a"[..]]
                    .concat(),
            );
        }
        frames.extend([1, 5].map(|id| [0, 0, 4, 3, 0, 0, 0, 0, id, 0, 0, 0, 8]).concat());
        // The network cuts some of these in two, and a reset that comes later is too late.
        let mut handled = Vec::new();
        for _ in 0..16 {
            let (before, stream) = (app.produced(), TcpStream::connect(ADDRESS).await.unwrap());
            stream.send(frames.clone()).await.unwrap();
            sleep(SECOND).await;
            handled.push(app.produced() - before);
        }
        assert_eq!(handled.iter().min(), Some(&1), "{handled:?}");
    });
}
