//! Real HTTP/2 clients, each loading a page of 200 resources over TLS.

use std::fs;

use crate::support::*;

pub const RESOURCES: usize = 200;

/// Scripts of many sizes, each of which counts itself. The page then writes down what it saw.
fn page_site() -> (Site, Server, String) {
    page_site_with(&[])
}

pub fn page_site_with(flags: &[&str]) -> (Site, Server, String) {
    let site = Site::new(&[]);
    let mut page = String::from("<pre></pre><script>let sum = 0</script>");
    for number in 0..RESOURCES {
        site.write(format!("{number}.js"), script(number));
        page += &format!(r#"<script src="/{number}.js" defer></script>"#);
    }
    page += r#"<script>onload = () => {
        const loaded = performance.getEntriesByType("resource").filter(it => it.name.endsWith(".js"));
        const protocol = loaded[0].nextHopProtocol;
        const over = loaded.filter(it => it.nextHopProtocol == protocol).length;
        document.querySelector("pre").append(`${over} over ${protocol}, sum ${sum}`);
    }</script>"#;
    site.write("index.html", page);
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let pem = site.beside("both.pem");
    fs::write(&pem, issued.cert.pem() + &issued.signing_key.serialize_pem()).unwrap();
    let server = site.serve(&[&["--tls-cert", &pem, "--tls-key", &pem], flags].concat());
    let url = format!("https://{}/", server.addresses[0]);
    (site, server, url)
}

pub fn script(number: usize) -> String {
    format!("/*{}*/ sum += {number};", "x".repeat(number.pow(3) % 300_000))
}

#[test]
#[ignore = "needs chromium"]
fn chromium_loads_the_page() {
    let (site, _server, url) = page_site();
    let profile = format!("--user-data-dir={}", site.beside("profile"));
    let page = chromium(&[&profile, "--ignore-certificate-errors", &url]);
    let expected = format!("<pre>{RESOURCES} over h2, sum {}</pre>", (0..RESOURCES).sum::<usize>());
    assert!(page.contains(&expected), "{page:.200}");
}

#[test]
#[ignore = "needs nghttp"]
fn nghttp_loads_the_page() {
    let (_site, _server, url) = page_site();
    let table = run("nghttp", &["--get-assets", "--null-out", "--stat", &url]);
    let is_ok = |row: &&str| row.split_whitespace().rev().nth(2) == Some("200");
    assert_eq!(table.lines().filter(is_ok).count(), 1 + RESOURCES, "{table}");
}

#[test]
#[ignore = "needs curl"]
fn curl_loads_every_resource_on_one_connection() {
    let (site, server, url) = page_site();
    let (urls, copies) = (format!("{url}[0-{}].js", RESOURCES - 1), site.beside("copy-#1"));
    let flags = ["-sS", "--noproxy", "*", "--cacert", &site.beside("both.pem"), "--parallel"];
    let versions =
        run("curl", &[&flags[..], &["-w", "%{http_version}", "-o", &copies, &urls]].concat());
    assert_eq!((versions, server.metric("connections_total")), ("2".repeat(RESOURCES), 1));
    for number in 0..RESOURCES {
        assert!(
            fs::read_to_string(site.beside(&format!("copy-{number}"))).unwrap() == script(number)
        );
    }
}

#[test]
#[ignore = "needs curl"]
fn curl_sees_the_refusal_of_an_upload_that_it_is_still_sending() {
    let (site, _server, url) = page_site();
    let (upload, trust) = (site.beside("upload"), site.beside("both.pem"));
    fs::write(&upload, vec![0; HUGE]).unwrap();
    let flags =
        ["-sS", "--noproxy", "*", "--cacert", &trust, "-w", "%{http_version}", "-T", &upload];
    for _ in 0..5 {
        assert_eq!(run("curl", &[&flags[..], &[&url]].concat()), "405 Method Not Allowed\n2");
    }
}

/// The backend sends no `Sec-WebSocket-Accept`, so over HTTP/1.1 the browser would refuse it.
#[cfg(unix)]
#[test]
#[ignore = "needs chromium"]
fn chromium_opens_a_websocket_to_a_backend_on_a_stream() {
    let (site, _server, url) = page_site_with(&[&format!("--proxy=/live={}", echoing_backend())]);
    // The fetches keep the browser's virtual clock from running out.
    let page = r#"<pre></pre><script type="module">
        const socket = new WebSocket("/live");
        while (socket.readyState == WebSocket.CONNECTING) await fetch("/0.js", {cache: "no-store"});
        document.querySelector("pre").append(socket.readyState == WebSocket.OPEN);
    </script>"#;
    site.write("index.html", page);
    let profile = format!("--user-data-dir={}", site.beside("profile"));
    let page = chromium(&[&profile, "--ignore-certificate-errors", &url]);
    assert!(page.contains("<pre>true</pre>"), "{page:.200}");
}
