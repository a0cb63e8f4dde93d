//! Real HTTP/3 clients, each with a QUIC of its own. `.ci/http3-clients` gets those that Debian lacks.

use std::fs;

use crate::http2_clients::{RESOURCES, page_site_with, script};
use crate::support::*;

/// Fetches all paths at once on one connection, which has just changed its ID and its keys. It prints
/// the status and the body of each response.
const AIOQUIC: &str = r#"
import asyncio, ssl, sys
from aioquic.asyncio import QuicConnectionProtocol, connect
from aioquic.h3.connection import H3Connection
from aioquic.quic.configuration import QuicConfiguration

class Client(QuicConnectionProtocol):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.http, self.events = H3Connection(self._quic), {}

    def quic_event_received(self, event):
        for event in self.http.handle_event(event):
            self.events[event.stream_id].put_nowait(event)

    async def get(self, path):
        stream = self._quic.get_next_available_stream_id()
        events = self.events[stream] = asyncio.Queue()
        head = {":method": "GET", ":scheme": "https", ":authority": "a", ":path": path}
        self.http.send_headers(stream, [(k.encode(), v.encode()) for k, v in head.items()], True)
        self.transmit()
        head = event = await events.get()
        body = b""
        while not event.stream_ended:
            event = await events.get()
            body += event.data
        return dict(head.headers)[b":status"] + b" " + body + b"\n"

async def main(port, *paths):
    configuration = QuicConfiguration(alpn_protocols=["h3"], verify_mode=ssl.CERT_NONE)
    async with connect("127.0.0.1", int(port), configuration=configuration, create_protocol=Client) as client:
        await client.get(paths[0])
        await client.ping()
        client.change_connection_id()
        client.request_key_update()
        sys.stdout.buffer.writelines(await asyncio.gather(*map(client.get, paths)))

asyncio.run(main(*sys.argv[1:]))
"#;

#[track_caller]
fn assert_copies(site: &Site, count: usize, name: impl Fn(usize) -> String) {
    for number in 0..count {
        assert!(
            fs::read_to_string(site.beside(&name(number))).unwrap() == script(number),
            "{number}"
        );
    }
}

fn curl(site: &Site, flags: &[&str]) -> String {
    let trust = ["-sS", "--noproxy", "*", "--cacert", &site.beside("both.pem")];
    run("curl-http3", &[&trust, flags].concat())
}

#[test]
#[ignore = "needs chromium and openssl"]
fn chromium_loads_the_page() {
    let (site, server, url) = page_site_with(&["--threads=2"]);
    let hashing = r#"openssl pkey -in "$0" -pubout -outform der | openssl sha256 -binary | base64"#;
    let key = run("sh", &["-c", hashing, &site.beside("both.pem")]);
    // By itself, it follows `Alt-Svc` only with a certificate from a public authority.
    let page = chromium(&[
        &format!("--user-data-dir={}", site.beside("profile")),
        &format!("--origin-to-force-quic-on={}", server.addresses[0]),
        &format!("--ignore-certificate-errors-spki-list={}", key.trim()),
        &url,
    ]);
    let expected = format!("<pre>{RESOURCES} over h3, sum {}</pre>", (0..RESOURCES).sum::<usize>());
    assert!(page.contains(&expected), "{page:.200}");
}

#[test]
#[ignore = "needs ngtcp2-client"]
fn ngtcp2_loads_resources_through_loss_a_move_or_new_keys() {
    const COUNT: usize = 50;
    for trouble in [
        "--rx-loss=0.02 --tx-loss=0.02",
        "--change-local-addr=10ms",
        // It asks after its move: a server may follow only a packet that is not a probe (RFC 9000, section 9.3).
        "--change-local-addr=10ms --nat-rebinding --delay-stream=100ms",
        "--key-update=10ms",
    ] {
        let (site, server, url) = page_site_with(&["--threads=4"]);
        let (port, folder) = (server.addresses[0].port(), site.beside("copies"));
        fs::create_dir(&folder).unwrap();
        let urls: String = (0..COUNT).map(|number| format!(" {url}{number}.js")).collect();
        let flags = "--quiet --exit-on-all-streams-close --handshake-timeout=60s";
        let line = format!("{flags} {trouble} --download={folder} 127.0.0.1 {port}{urls}");
        run("gtlsclient", &Vec::from_iter(line.split(' ')));
        assert_copies(&site, COUNT, |number| format!("copies/{number}.js"));
        assert_eq!(server.metric("connections_total"), 1, "{trouble}");
    }
}

#[test]
#[ignore = "needs python3-aioquic"]
fn aioquic_loads_resources_across_a_new_id_and_new_keys() {
    let (_site, server, _) = page_site_with(&["--threads=2"]);
    let port = server.addresses[0].port().to_string();
    let paths = Vec::from_iter((0..40).map(|number| format!("/{number}.js")));
    let arguments = ["-c", AIOQUIC, &port].into_iter().chain(paths.iter().map(|it| &**it));
    let expected: String = (0..40).map(|number| format!("200 {}\n", script(number))).collect();
    assert!(run("python3-aioquic", &Vec::from_iter(arguments)) == expected);
}

#[test]
#[ignore = "needs curl-http3"]
fn curl_loads_every_resource_on_one_connection() {
    let (site, server, url) = page_site_with(&[]);
    let (urls, copies) = (format!("{url}[0-{}].js", RESOURCES - 1), site.beside("copy-#1"));
    let flags = ["--http3-only", "--parallel", "-w", "%{http_version}", "-o", &copies, &urls];
    assert_eq!(
        (curl(&site, &flags), server.metric("connections_total")),
        ("3".repeat(RESOURCES), 1)
    );
    assert_copies(&site, RESOURCES, |number| format!("copy-{number}"));
}

#[test]
#[ignore = "needs curl-http3"]
fn curl_follows_the_announcement() {
    let (site, _server, url) = page_site_with(&[]);
    let flags =
        ["--alt-svc", &site.beside("known"), "-w", "%{http_version}", "-o", "/dev/null", &url];
    assert_eq!([(); 2].map(|()| curl(&site, &flags)), ["2", "3"]);
}

#[test]
#[ignore = "needs curl-http3"]
fn curl_uploads_through_the_proxy_and_sees_a_refusal_while_it_is_still_sending() {
    let program = crate::bodies::Program::start();
    let (site, _server, url) =
        page_site_with(&[&format!("--proxy=/read=http://{}", program.address)]);
    let (upload, copy) = (site.beside("upload"), site.beside("copy"));
    fs::write(&upload, pattern(2_000_000)).unwrap();
    curl(&site, &["--http3-only", "-T", &upload, "-o", &copy, &format!("{url}read")]);
    assert!(fs::read(copy).unwrap() == pattern(2_000_000));
    fs::write(&upload, vec![0; HUGE]).unwrap();
    for _ in 0..5 {
        let said = curl(&site, &["--http3-only", "-w", "%{http_version}", "-T", &upload, &url]);
        assert_eq!(said, "405 Method Not Allowed\n3");
    }
}
