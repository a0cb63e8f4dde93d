//! HTTPS: every version over TLS, the files that configure it, and replacing them.

use std::fs;

#[cfg(unix)]
use rustix::process::Signal;

use crate::support::*;

/// Writes a new certificate and its key beside the root.
fn issue(site: &Site) -> rcgen::Certificate {
    let issued = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    fs::write(site.beside("cert.pem"), issued.cert.pem()).unwrap();
    fs::write(site.beside("key.pem"), issued.signing_key.serialize_pem()).unwrap();
    issued.cert
}

fn serve(site: &Site, flags: &[&str]) -> Server {
    let (cert, key) = (site.beside("cert.pem"), site.beside("key.pem"));
    site.serve(&[&["--tls-cert", &cert, "--tls-key", &key], flags].concat())
}

#[test]
fn every_version_works_over_tls() {
    let site = Site::new(&[("a", "a")]);
    let (certificate, bytes) = (issue(&site), pattern(2_000_000));
    site.write("large", &bytes);
    let server = serve(&site, &[]);
    assert!(server.banner.contains("https://127.0.0.1:"));
    for client in server.all_clients().map(|client| client.trusting(&certificate)) {
        client.get_with("/a", &[("Cookie", &"x".repeat(20_000))]).assert(200, "a");
        client.get("/large").assert(200, &bytes);
        client.get_with("/large", &[("Range", "bytes=-70000")]).assert(206, &bytes[1_930_000..]);
    }
    let mut pipelined = server.http1().trusting(&certificate).connect_tls();
    pipelined.ask("/large").ask("/a").reply().assert(200, &bytes);
    pipelined.reply().assert(200, "a");
}

#[test]
fn plain_http_is_redirected_except_for_certificate_challenges() {
    let site = Site::new(&[("a", "a"), (".well-known/acme-challenge/token", "proof")]);
    issue(&site);
    for client in &serve(&site, &[]).clients() {
        let reply = client.get("/a?b");
        assert_eq!((reply.status, &*reply.header("location")), (301, "https://localhost/a?b"));
        client.get("/.well-known/acme-challenge/token").assert(200, "proof");
        assert_eq!(client.get("/.well-known/acme-challenge/../../a").status, 301);
    }
}

#[cfg(unix)]
#[test]
fn a_reload_swaps_the_certificate_and_drops_no_connection() {
    let site = Site::new(&[("a", "a")]);
    let old = issue(&site);
    let server = serve(&site, &[]);
    let mut kept = server.http1().trusting(&old).connect_tls();
    kept.ask("/a").reply().assert(200, "a");

    fs::write(site.beside("key.pem"), "half a file").unwrap();
    server.signal(Signal::HUP);
    assert!(server.message("stays in use").contains("key.pem"));
    server.http1().trusting(&old).get("/a").assert(200, "a");

    let new = issue(&site);
    server.signal(Signal::HUP);
    server.message("Reloaded");
    server.http1().trusting(&new).get("/a").assert(200, "a");
    kept.ask("/a").reply().assert(200, "a");
}

#[test]
fn a_bad_certificate_gets_a_clear_error() {
    let site = Site::new(&[]);
    issue(&site);
    fs::rename(site.beside("key.pem"), site.beside("other.pem")).unwrap();
    issue(&site);
    site.write(
        "../locked.pem",
        "-----BEGIN ENCRYPTED PRIVATE KEY-----\nAAAA\n-----END ENCRYPTED PRIVATE KEY-----\n",
    );
    for (cert, key, expected) in [
        ("none.pem", "key.pem", if cfg!(unix) { "none.pem: No such file" } else { "none.pem: " }),
        ("key.pem", "cert.pem", "key.pem: it holds no PEM certificate"),
        ("cert.pem", "cert.pem", "cert.pem: it holds no PEM private key"),
        ("cert.pem", "other.pem", "other.pem: it does not belong to the first certificate"),
        ("cert.pem", "locked.pem", "locked.pem: it is encrypted"),
    ] {
        let flags = ["--tls-cert", &site.beside(cert), "--tls-key", &site.beside(key)];
        let message = refusal(lapio().arg("serve").arg(site.path("")).args(flags));
        assert!(message.contains(expected) && message.lines().count() == 1, "{message}");
    }
}

#[cfg(unix)]
#[test]
fn a_key_inside_the_root_is_not_served() {
    let site = Site::new(&[]);
    let certificate = issue(&site);
    fs::rename(site.beside("key.pem"), site.path("key.pem")).unwrap();
    site.link("../key.pem", "root/key.pem");
    site.link("alias", "key.pem");
    let server = serve(&site, &[]);
    let client = server.http1().trusting(&certificate);
    assert_eq!(["/key.pem", "/alias"].map(|target| client.get(target).status), [404, 404]);
}

#[test]
fn a_stalled_or_broken_handshake_is_ended() {
    let site = Site::new(&[]);
    issue(&site);
    let server = serve(&site, &["--handshake-timeout=100ms"]);
    let (mut stalled, mut broken) = (server.connect(), server.connect());
    stalled.send([0x16, 3, 1]);
    broken.send([0x16, 3, 1, 0, 4, 1, 0, 0, 0]);
    eventually("both are closed", || {
        server.metric("connections_total") == 2 && server.metric("open_connections") == 0
    });
    assert_eq!(server.metric("tls_failures_total"), 1);
}

#[test]
fn a_tls_client_past_the_limit_can_read_its_503() {
    let site = huge_site();
    let certificate = issue(&site);
    let server = serve(&site, &["--max-connections=1"]);
    let mut busy = server.http1().trusting(&certificate).connect_tls();
    busy.ask("/huge").head();
    for client in server.clients() {
        assert_eq!(client.trusting(&certificate).get("/a").status, 503);
    }
}

#[cfg(unix)]
#[test]
#[ignore = "needs openssl and curl"]
fn keys_and_chains_from_openssl_work_with_curl() {
    let site = Site::new(&[("a", "a")]);
    let [ca, ca_key, leaf, cert, key] =
        ["ca.pem", "ca.key", "leaf.pem", "cert.pem", "key.pem"].map(|name| site.beside(name));
    let words = |text: String| drop(run("openssl", &text.split(' ').collect::<Vec<_>>()));
    words(format!("req -x509 -newkey ed25519 -nodes -subj /CN=ca -keyout {ca_key} -out {ca}"));
    for generate in [
        "genrsa -traditional",
        "genpkey -algorithm RSA",
        "ecparam -genkey -name prime256v1",
        "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384",
    ] {
        words(format!("{generate} -out {key}"));
        words(format!(
            "req -x509 -key {key} -CA {ca} -CAkey {ca_key} -subj /CN=leaf -out {leaf} -addext subjectAltName=IP:127.0.0.1"
        ));
        let chain = [&leaf, &ca].map(|file| fs::read_to_string(file).unwrap()).concat();
        fs::write(&cert, format!("\u{feff}{}", chain.replace('\n', "\r\n"))).unwrap();
        let server = serve(&site, &[]);
        let url = format!("https://{}/a", server.addresses[0]);
        for (protocol, tls, expected) in [("--http2", "1.3", "a 2"), ("--http1.1", "1.2", "a 1.1")]
        {
            let flags = [
                "-sS",
                "--noproxy",
                "*",
                protocol,
                "--tls-max",
                tls,
                "--cacert",
                &ca,
                "-w",
                " %{http_version}",
                &url,
            ];
            assert_eq!(run("curl", &flags), expected, "{generate}");
        }
    }
}

#[cfg(unix)]
#[test]
#[ignore = "needs openssl"]
fn a_usual_client_is_not_asked_for_a_second_hello() {
    let site = Site::new(&[]);
    issue(&site);
    let server = serve(&site, &[]);
    let address = server.addresses[0].to_string();
    for groups in ["X25519:P-256:P-384", "P-256:P-384"] {
        let trace = run("openssl", &["s_client", "-msg", "-groups", groups, "-connect", &address]);
        assert_eq!(trace.matches("ClientHello").count(), 1, "{groups}");
    }
}

#[test]
fn key_exchange_is_post_quantum_with_a_client_that_offers_that() {
    use lapio::tls::rustls::{ClientConnection, NamedGroup, RootCertStore};

    let (site, mut roots) = (Site::new(&[]), RootCertStore::empty());
    roots.add(site.certify("own", &["localhost"]).der().clone()).unwrap();
    let files = ["--tls-cert", &site.beside("own.pem"), "--tls-key", &site.beside("own.key")];
    let (server, config) = (site.serve(&files), lapio::tls::client_config(roots, None));
    let mut session =
        ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
    session.complete_io(&mut connect(server.addresses[0])).unwrap();
    assert_eq!(session.negotiated_key_exchange_group().unwrap().name(), NamedGroup::X25519MLKEM768);
}
