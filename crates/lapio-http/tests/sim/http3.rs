//! Handlers over HTTP/3, on a network that loses, doubles and reorders datagrams.
//!
//! Keys are not drawn from the seed, so a seed replays the same events with other bytes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::{join, join_all};
use lapio::sim::{self, Faults, Host, Simulator};
use lapio::time::{self, sleep};
use lapio::tls::rustls::RootCertStore;
use lapio_http::{Config, HttpServer, Limits, Request, Response, TlsFiles};
use quinn_proto::TransportConfig;

use crate::app::{App, content};
use crate::http2::pick;
use crate::quic::*;
use crate::random_request::RandomRequest;

pub const SECOND: Duration = Duration::from_secs(1);
const UNRELIABLE: Faults = Faults::NONE.datagram_errors(0.1);

pub struct Server {
    pub app: App,
    pub roots: RootCertStore,
    config: Config,
}

/// Writes a certificate on this host. Gives a configuration that has it, and the roots that trust it.
async fn certify() -> (Config, RootCertStore) {
    // Its signatures all have one length, so a seed's packets are always the same size.
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let mut fields = rcgen::CertificateParams::new(["a".into()]).unwrap();
    fields.serial_number = Some(1.into());
    let certificate = fields.self_signed(&key).unwrap();
    lapio::fs::write("/tls.pem", certificate.pem() + &key.serialize_pem()).await.unwrap();
    let (mut config, mut roots) = (Config::default(), RootCertStore::empty());
    roots.add(certificate.der().clone()).unwrap();
    config.tls = Some(TlsFiles::new("/tls.pem", "/tls.pem"));
    (config, roots)
}

impl Server {
    pub async fn start(adjust: impl FnOnce(&mut Limits)) -> Server {
        let (mut config, roots) = certify().await;
        adjust(&mut config.limits);
        Server { app: App::start_at("0.0.0.0:443", config.clone()).await, roots, config }
    }

    /// Later connections get new settings.
    pub async fn reload(&self) {
        let mut config = self.config.clone();
        config.limits.idle_timeout += SECOND;
        self.app.http.reconfigure(Ok(config)).await.unwrap();
    }

    pub async fn connect_with(&self, transport: TransportConfig) -> Result<Client, Failure> {
        Client::connect(([127, 0, 0, 1], 443).into(), self.roots.clone(), transport).await
    }

    pub async fn connect(&self) -> Client {
        self.connect_with(TransportConfig::default()).await.unwrap()
    }
}

/// The network turns bad once the client is connected.
fn check(scenario: impl AsyncFn(Server, Client) + Sync) {
    Simulator::new().check(0..4, async || {
        let server = Server::start(|limits| limits.body_bytes = 200_000).await;
        let client = server.connect().await;
        sim::set_faults(pick(&[Faults::NONE, UNRELIABLE]));
        scenario(server, client).await;
    });
}

pub fn ok(body: impl Into<Vec<u8>>) -> Result<Reply, Failure> {
    Ok(Reply { statuses: vec![200], body: body.into(), trailers: Vec::new() })
}

/// One request of a random kind. True if it was answered in full, and false if it was given up.
async fn exchange(client: &Client, longest: u64) -> Result<bool, Failure> {
    let request = RandomRequest::next(longest).await;
    let stream = client.start(&request.line, &request.headers()).await?;
    if sim::random(0..12) == 0 {
        client.rebind();
    }
    let uploading = async {
        if let Some((front, back)) = request.body() {
            let _ = stream.write(&[frame(DATA, front), frame(DATA, back)].concat()).await;
            stream.end();
        }
    };
    let reply = async { join(uploading, stream.reply()).await.1.map(|it| (it.statuses, it.body)) };
    request.check(reply, || stream.cancel()).await
}

/// What became of each request, and how many of the client's packets were lost.
async fn random_session(faults: Faults) -> (Vec<Result<bool, Failure>>, u64) {
    crate::site::install().await.unwrap();
    let budget = pick(&[0, 200_000, 32 << 20]);
    let server = Server::start(|limits| limits.read_ahead_bytes = budget).await;
    let (window, mut transport) =
        (pick(&[7_u32, 1000, 65_535, 1 << 20]), TransportConfig::default());
    transport
        .stream_receive_window(window.into())
        .receive_window(pick(&[65_535_u32, 1 << 22]).into());
    sim::set_faults(faults);
    let client = match server.connect_with(transport).await {
        Ok(client) => client,
        Err(failure) => return (vec![Err(failure)], 0),
    };
    // A client may not move before the server has confirmed the handshake.
    let mut outcomes = vec![client.get("/bytes?0").await.map(|_| false)];
    sleep(10 * SECOND).await;
    let longest = (u64::from(window) * 40).min(270_000);
    for _ in 0..2 {
        outcomes.extend(join_all((0..pick(&[1, 4, 12])).map(|_| exchange(&client, longest))).await);
    }
    (outcomes, client.with(|quic| quic.stats().path.lost_packets))
}

#[test]
fn every_request_is_answered_through_loss_doubling_reordering_and_moves() {
    let (whole, lost) = (AtomicU64::new(0), AtomicU64::new(0));
    Simulator::new().check(0..30, async || {
        let (outcomes, lost_packets) = random_session(UNRELIABLE).await;
        lost.fetch_add(lost_packets, Relaxed);
        outcomes.into_iter().for_each(|it| _ = whole.fetch_add(it.unwrap().into(), Relaxed));
    });
    assert!(whole.into_inner() > 0 && lost.into_inner() > 0);
}

#[test]
fn no_byte_is_wrong_through_faults() {
    Simulator::new().check(0..15, async || {
        for failure in random_session(Faults::COMMON).await.0.into_iter().filter_map(Result::err) {
            use quinn_proto::ConnectionError::TransportError;
            assert!(!matches!(failure, Failure::Lost(TransportError(_))), "{failure:?}");
        }
    });
}

/// After a move, a client's datagrams mostly land on another loop's socket, which passes them on.
#[test]
fn connections_to_several_loops_outlive_moves_and_reloads() {
    async fn echo(request: &mut Request) -> Response {
        Response::ok("a/b", std::mem::take(request.body()))
    }
    Simulator::new().check(0..10, async || {
        let host = Host::new("server");
        let (config, roots) = host.spawn(certify).await.unwrap();
        let first = config.clone();
        let http = host.spawn(async || HttpServer::open(first).await.unwrap()).await.unwrap();
        let (running, listener) =
            (http.clone(), || lapio::server::Server::new().listen("0.0.0.0:443"));
        let main = move || running.run(listener().unwrap().loops(3), || echo).unwrap();
        // SAFETY: the server blocks in no scoped thread-local.
        host.spawn_main(unsafe { sim::Main::new(main) });
        sim::set_faults(UNRELIABLE);
        let visit = async || {
            let address = (host.ip(), 443).into();
            let client = Client::connect(address, roots.clone(), Default::default()).await.unwrap();
            // A client may not move before the server has confirmed the handshake.
            sleep(10 * SECOND).await;
            for len in [(); 5].map(|()| sim::random(0..30_000) as usize) {
                let stream = client.start("POST /", &[]).await.unwrap();
                stream.write(&frame(DATA, content(len))).await.unwrap();
                crate::pause(20).await;
                client.rebind();
                stream.end();
                assert!(stream.reply().await == ok(content(len)));
            }
        };
        host.spawn(async move || {
            sleep(10 * SECOND).await;
            for _ in 0..5 {
                crate::pause(200).await;
                http.reconfigure(Ok(config.clone())).await.unwrap();
            }
        });
        join_all([(); 3].map(|()| visit())).await;
    });
}

/// Clients that end a stream with a second call often do it in a second packet.
#[test]
fn a_get_has_no_body_unless_one_comes_or_its_stream_stays_open() {
    check(async |_, client| {
        sim::set_faults(Faults::NONE);
        let [late, open, fed] = [(); 3].map(|()| client.open("GET /length", &[]));
        let (late, open, fed) = (late.await.unwrap(), open.await.unwrap(), fed.await.unwrap());
        sleep(Duration::from_millis(100)).await;
        late.end();
        fed.write(&frame(DATA, b"body")).await.unwrap();
        for (stream, length) in [(late, "Some(0)"), (fed, "None"), (open, "None")] {
            assert_eq!(stream.reply().await, ok(length));
        }
    });
}

#[test]
fn a_small_or_urgent_response_does_not_wait_behind_an_endless_one() {
    check(async |server, client| {
        // While a lost request is waited for, this network carries any amount.
        sim::set_faults(Faults::NONE);
        // The video can be ahead of its reader by its window when the request arrives, and again when
        // the sheet's end does. In between it gets as much as the sheet, and some pieces are made early.
        let (window, pieces) = (1_250_000, 10 * 10_000);
        let most = 2 * window + 270_000 + pieces;
        for urgency in ["u=3", "u=0"] {
            let (video, before) =
                (client.start("GET /endless", &[]).await.unwrap(), server.app.produced());
            let watching = lapio::spawn({
                let video = video.clone();
                async move { video.reply().await }
            });
            while server.app.produced() < before + 100_000 {
                sleep(Duration::from_micros(100)).await;
            }
            let before = server.app.produced();
            let sheet = client.start("GET /bytes?270000", &[("priority", urgency)]).await.unwrap();
            assert!(sheet.reply().await == ok(content(270_000)));
            let passed = server.app.produced() - before;
            assert!(passed < most, "{urgency}: {passed}");
            watching.abort();
            let _ = watching.await;
            video.cancel();
        }
    });
}

#[test]
fn each_side_is_held_back_by_the_other() {
    check(async |server, _| {
        let mut transport = TransportConfig::default();
        transport.stream_receive_window(65_535_u32.into());
        let client = server.connect_with(transport).await.unwrap();
        let _unread = client.start("GET /endless", &[]).await.unwrap();
        let upload = client.start("POST /hang", &[]).await.unwrap();
        let more_than_its_window = frame(DATA, &[0; 600_000]);
        assert!(time::timeout(30 * SECOND, upload.write(&more_than_its_window)).await.is_err());
        assert_eq!(server.app.produced(), 70_000);
        assert_eq!(client.get("/bytes?9").await, ok(content(9)));
    });
}

#[test]
fn uploads_that_nobody_reads_hold_up_no_other() {
    check(async |_, client| {
        let body = frame(DATA, content(200_000));
        for _ in 0..12 {
            let (unread, body) = (client.start("POST /hang", &[]).await.unwrap(), body.clone());
            lapio::spawn(async move { unread.write(&body).await });
        }
        let read = async {
            let stream = client.start("POST /read", &[]).await?;
            stream.write(&body).await?;
            stream.end();
            stream.reply().await
        };
        assert!(time::timeout(50 * SECOND, read).await.unwrap() == ok(content(200_000)));
    });
}

#[test]
fn uploads_that_overfill_their_windows_can_be_read_one_at_a_time_from_the_last() {
    Simulator::new().check(0..1, async || {
        let client = Server::start(|_| ()).await.connect().await;
        let upload = async |seconds| {
            let (stream, began) =
                (client.start(&format!("POST /read-later?{seconds}"), &[]).await?, time::now());
            stream.write(&frame(DATA, &[0; 600_000])).await?;
            stream.end();
            assert_eq!((time::now() - began).as_secs(), seconds);
            stream.reply().await
        };
        for reply in join_all((1..=20).rev().map(upload)).await {
            assert_eq!(reply, ok("600000"));
        }
    });
}

#[test]
fn a_body_that_is_too_large_or_too_slow_gets_its_status() {
    check(async |_, client| {
        for (len, ends, status) in [(200_000, true, 200), (200_001, true, 413), (4, false, 408)] {
            let (stream, began) = (client.start("POST /read", &[]).await.unwrap(), time::now());
            stream.write(&frame(DATA, &vec![0; len])).await.unwrap();
            if ends {
                stream.end();
            }
            assert_eq!(stream.reply().await.unwrap().statuses, [status]);
            assert_eq!(time::now() - began >= 60 * SECOND, status == 408);
        }
    });
}

#[test]
fn an_upload_that_is_reset_cancels_its_handler() {
    check(async |_, client| {
        let stream = client.start("POST /read", &[]).await.unwrap();
        stream.write(&frame(DATA, b"half")).await.unwrap();
        sleep(5 * SECOND).await;
        stream.reset();
        assert_eq!(stream.reply().await, Err(Failure::Reset(REQUEST_INCOMPLETE)));
    });
}

#[test]
fn interim_responses_come_only_when_they_are_due() {
    check(async |_, client| {
        for (line, statuses) in
            [("POST /read", &[100, 200][..]), ("POST /echo", &[100, 200]), ("POST /none", &[404])]
        {
            let stream = client.start(line, &[("expect", "100-continue")]).await.unwrap();
            let start = stream.read().await.unwrap().unwrap();
            stream.write(&frame(DATA, b"body")).await.unwrap();
            stream.end();
            let reply = stream.reply_after(start.into()).await.unwrap();
            assert_eq!(
                (&reply.statuses[..], reply.body == b"body"),
                (statuses, statuses.len() > 1)
            );
        }
        for target in ["/hinted?0", "/hinted?1"] {
            assert_eq!(client.get(target).await.unwrap().statuses, [103, 103, 200]);
        }
    });
}

#[test]
fn trailers_pass_both_ways_with_or_without_a_length() {
    check(async |_, client| {
        for (len, is_declared) in [(0, false), (70_000, false), (0, true), (70_000, true)] {
            let length = [("content-length", &*len.to_string())];
            let stream = client.start("POST /echo", &length[..is_declared.into()]).await.unwrap();
            stream.write(&frame(DATA, content(len))).await.unwrap();
            crate::pause(50).await;
            stream.write(&headers(&[("x-sum", "1")])).await.unwrap();
            stream.end();
            for reply in [stream.reply().await, client.get(&format!("/signed?{len}")).await] {
                let Reply { body, trailers, .. } = reply.unwrap();
                assert!(body == content(len) && trailers == ["x-sum=1"], "{len}: {trailers:?}");
            }
        }
    });
}

#[test]
fn a_handler_or_a_body_that_fails_costs_one_stream() {
    check(async |_, client| {
        let failures = async {
            for target in ["/panic", "/panic-later", "/reflect", "/upgrade"] {
                assert_eq!(client.get(target).await.unwrap().statuses, [500]);
            }
            for target in ["/failing?9", "/panicking?9", "/short?9"] {
                assert_eq!(client.get(target).await, Err(Failure::Reset(INTERNAL_ERROR)));
            }
        };
        assert_eq!(join(client.get("/slow?9"), failures).await.0, ok("late"));
        assert_eq!(client.get("/framing?9").await, ok(content(9)));
    });
}

#[test]
fn a_reset_or_a_client_that_vanishes_cancels_a_handler_and_a_stream() {
    check(async |server, client| {
        let lines = ["GET /hang", "GET /quiet"].repeat(2);
        let started = join_all(lines.iter().map(|line| client.start(line, &[]))).await;
        // Far longer than the client's idle timeout.
        sleep(600 * SECOND).await;
        assert_eq!(server.app.waiting(), 4);
        started.iter().flatten().take(2).for_each(Stream::cancel);
        sleep(10 * SECOND).await;
        assert_eq!(server.app.waiting(), 2);
        client.vanish();
        sleep(120 * SECOND).await;
        assert_eq!(server.app.waiting(), 0);
    });
}

#[test]
fn only_requests_that_are_given_up_before_their_answer_count_as_resets() {
    Simulator::new().check(0..1, async || {
        let server = Server::start(|_| ()).await;
        for (line, is_closed) in [("GET /quiet", false), ("GET /hang", true)] {
            let client = server.connect().await;
            for _ in 0..22 {
                let streams = join_all([(); 50].map(|()| client.start(line, &[]))).await;
                sleep(Duration::from_millis(100)).await;
                streams.iter().flatten().for_each(Stream::cancel);
            }
            let expected = if is_closed { Err(Failure::Closed(EXCESSIVE_LOAD)) } else { ok("") };
            assert_eq!(client.get("/bytes?0").await, expected);
        }
    });
}

#[test]
fn the_streams_of_a_connection_share_its_state() {
    check(async |server, one| {
        let other = server.connect().await;
        for (client, visits) in [(&one, "1"), (&other, "1"), (&one, "2")] {
            assert_eq!(client.get("/visits").await, ok(visits));
        }
    });
}

#[test]
fn an_idle_connection_is_closed_on_time() {
    Simulator::new().check(0..2, async || {
        let (server, mut transport) = (Server::start(|_| ()).await, TransportConfig::default());
        transport.keep_alive_interval(Some(10 * SECOND));
        let client = server.connect_with(transport).await.unwrap();
        sleep(60 * SECOND).await;
        assert_eq!(client.get("/bytes?1").await, ok(content(1)));
        let asked = time::now();
        assert_eq!(client.closed().await, Failure::Closed(NO_ERROR));
        assert!((74..80).contains(&(time::now() - asked).as_secs()));
    });
}

#[test]
fn a_stop_answers_every_request_or_says_that_it_may_be_sent_again() {
    Simulator::new().check(0..20, async || {
        let server = Server::start(|_| ()).await;
        let client = server.connect().await;
        assert_eq!(client.get("/bytes?0").await, ok(""));
        sim::set_faults(pick(&[Faults::NONE, UNRELIABLE]));
        // With its GOAWAY, the server has said which requests it will answer.
        let busy = async || {
            while client.first_refused().is_none() {
                let len = pick(&[100, 70_000]);
                let stream = client.start(&format!("GET /bytes?{len}"), &[]).await.unwrap();
                match stream.reply().await {
                    Err(Failure::Reset(REQUEST_REJECTED)) => {}
                    Err(_) if client.first_refused().is_some_and(|id| stream.id() >= id) => {}
                    reply => assert!(reply == ok(content(len)), "{:?}", reply.err()),
                }
            }
        };
        let stop = async {
            crate::pause(20).await;
            server.app.http.stop(60 * SECOND);
        };
        let began = time::now();
        join(join_all([(); 8].map(|()| busy())), stop).await;
        server.app.served.await.unwrap().unwrap();
        assert!(time::now() - began < 30 * SECOND);
    });
}

/// It is a look at the streams' progress that ends this one, and not a packet.
#[test]
fn a_stop_waits_a_moment_after_it_has_ended_an_unread_upload() {
    Simulator::new().check(0..2, async || {
        let server = Server::start(|_| ()).await;
        let client = server.connect().await;
        let upload = client.start("POST /none", &[]).await.unwrap();
        assert_eq!(upload.reply().await.unwrap().statuses, [404]);
        server.app.http.stop(60 * SECOND);
        assert_eq!(upload.stopped().await, Ok(NO_ERROR));
        let stopped = time::now();
        assert_eq!(client.closed().await, Failure::Closed(NO_ERROR));
        assert!(time::now() - stopped > Duration::from_millis(20));
    });
}

#[test]
fn a_transfer_that_is_cut_off_at_full_speed_is_told_so() {
    Simulator::new().check(0..8, async || {
        let server = Server::start(|_| ()).await;
        let download = server.connect().await.start("GET /endless", &[]).await.unwrap();
        download.read().await.unwrap();
        server.app.http.stop(Duration::from_micros(sim::random(0..1000)));
        assert_eq!(download.reply().await, Err(Failure::Closed(REQUEST_CANCELLED)));
    });
}
