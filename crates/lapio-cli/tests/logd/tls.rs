//! Syslog and RELP over TLS, with and without client certificates.

use crate::relp::{Client, connect};
use crate::support::*;
use lapio::tls::rustls::{ClientConnection, RootCertStore, StreamOwned};
use lapio::tls::{Identity, client_config};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::json;
use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;

type TlsStream = StreamOwned<ClientConnection, TcpStream>;

pub const FLAGS: [&str; 8] =
    ["--tls", "0", "--relp-tls", "0", "--tls-cert", "server.pem", "--tls-key", "server.key"];

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new(name: &str) -> Authority {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(rcgen::DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Authority(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate and its key, in PEM.
    fn issue(&self, name: &str) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    /// Writes `ca.pem`, and `.pem` and `.key` for `server` and for `client`.
    pub fn install(&self, dir: &Path) {
        fs::write(dir.join("ca.pem"), self.0.pem()).unwrap();
        for (file, name) in [("server", "localhost"), ("client", "web1.example.net")] {
            let (certificate, key) = self.issue(name);
            fs::write(dir.join(format!("{file}.pem")), certificate).unwrap();
            fs::write(dir.join(format!("{file}.key")), key).unwrap();
        }
    }

    pub fn start(&self, args: &[&str]) -> (Server, SocketAddr, SocketAddr) {
        let dir = tempfile::tempdir().unwrap();
        self.install(dir.path());
        let server = Server::start_in(dir, &[&FLAGS[..], args].concat());
        let (tls, relp) = (server.address_of("tls"), server.address_of("relp-tls"));
        (server, tls, relp)
    }

    /// A client that trusts this authority, and has a certificate from `issuer`.
    fn connect(&self, address: SocketAddr, issuer: Option<&Authority>) -> TlsStream {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let issued = issuer.map(|issuer| issuer.issue("web1.example.net"));
        let identity = issued.map(|(chain, key)| Identity::from_pem(chain, key).unwrap());
        let config = client_config(roots, identity).into();
        let session = ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
        StreamOwned::new(session, connect(address))
    }
}

#[test]
fn sender_that_never_reads_and_closes_at_once_loses_nothing() {
    let authority = Authority::new("test");
    let (mut server, address, _) = authority.start(&[]);
    let mut stream = authority.connect(address, None);
    for text in (0..1000).map(|number| numbered(0, number)) {
        stream.write_all(format!("{} {text}", text.len()).as_bytes()).unwrap();
    }
    stream.flush().unwrap();
    drop(stream);
    server.record(1000);
    let records = server.stop();
    assert_eq!(records[0].get("peer_name"), None);
    assert_eq!(count_in_order(records, 1), [1000]);
}

#[test]
fn last_message_is_marked_unless_the_sender_ended_the_session() {
    let authority = Authority::new("test");
    let (server, address, _) = authority.start(&[]);
    let mut stream = authority.connect(address, None);
    stream.write_all(b"<14>ended").unwrap();
    stream.conn.send_close_notify();
    stream.flush().unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    assert_eq!(server.record(1).get("truncated"), None);
    authority.connect(address, None).write_all(b"<14>broken off").unwrap();
    assert_has(&server.record(2), json!({"message": "broken off", "truncated": true}));
}

#[test]
fn verified_name_is_recorded_beside_the_claimed_host() {
    let authority = Authority::new("test");
    let (mut server, address, relp) = authority.start(&["--tls-client-ca", "ca.pem"]);
    let message = "<14>Oct 11 22:14:15 liar app: hi\n";
    authority.connect(address, Some(&authority)).write_all(message.as_bytes()).unwrap();
    server.record(1);
    let mut client = Client::open(authority.connect(relp, Some(&authority)));
    client.send("syslog", message);
    client.expect_ack(2);
    let records = server.stop();
    assert_eq!((records.len(), &*client.rest()), (2, "0 serverclose 0\n"));
    for record in records {
        assert_has(&record, json!({"host": "liar", "peer_name": "web1.example.net"}));
    }
}

#[test]
fn failed_handshake_ends_its_connection_alone_and_is_named_with_its_peer() {
    let (authority, stranger) = (Authority::new("test"), Authority::new("other"));
    let (mut server, address, _) = authority.start(&["--tls-client-ca", "ca.pem"]);
    let mut bystander = authority.connect(address, Some(&authority));
    bystander.write_all(b"<14>before\n").unwrap();
    for (mut stream, cause) in [
        (authority.connect(address, None), "showed no certificate"),
        (authority.connect(address, Some(&stranger)), "not from an authority that is trusted"),
        (stranger.connect(address, None), "does not trust the authority"),
        (authority.connect(server.tcp, None), "it speaks TLS, and this listener does not"),
    ] {
        let peer = stream.sock.local_addr().unwrap().to_string();
        assert!(stream.write_all(b"<14>refused\n").and_then(|()| stream.read(&mut [0])).is_err());
        assert!(server.says(cause).contains(&peer));
    }
    connect(address).write_all(b"<14>plain text\n").unwrap();
    server.says("does not speak TLS");
    bystander.write_all(b"<14>after\n").unwrap();
    assert_eq!(messages(&server.stop()), ["before", "after"]);
}

#[test]
fn handshake_that_never_comes_is_given_up() {
    let authority = Authority::new("test");
    let (server, address, relp) = authority.start(&[]);
    let mut greeted = Client::open(authority.connect(relp, None));
    let _silent = connect(address);
    server.says("did not finish its handshake");
    greeted.send("syslog", "<14>still here");
    greeted.expect_ack(2);
}

#[cfg(unix)]
#[test]
fn hangup_reloads_the_certificates_and_bad_ones_change_nothing() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let (mut server, address, _) = old.start(&["--tls-client-ca", "ca.pem"]);
    fs::write(server.dir.path().join("server.key"), "half a key").unwrap();
    server.signal(rustix::process::Signal::HUP);
    server.says("those loaded before stay in use");
    let mut earlier = old.connect(address, Some(&old));
    earlier.write_all(b"<14>old\n").unwrap();
    server.record(1);

    new.install(server.dir.path());
    server.signal(rustix::process::Signal::HUP);
    server.says("reloaded the certificates");
    new.connect(address, Some(&new)).write_all(b"<14>new\n").unwrap();
    server.record(2);
    let _ = new.connect(address, Some(&old)).write_all(b"<14>no longer trusted\n");
    server.says("not from an authority that is trusted");
    earlier.write_all(b"<14>still open\n").unwrap();
    assert_eq!(messages(&server.stop()), ["old", "new", "still open"]);
}

#[test]
fn key_given_in_place_of_a_name_is_never_shown() {
    let dir = tempfile::tempdir().unwrap();
    Authority::new("test").install(dir.path());
    let key = fs::read_to_string(dir.path().join("server.key")).unwrap();
    let secret = key.lines().nth(1).unwrap();
    for (chain, private) in [("server.pem", &*key), (&*key, "server.key")] {
        let mut command = logd(&["--tls", "0", "--tls-cert", chain, "--tls-key", private]);
        let said = refusal(command.current_dir(&dir));
        assert!(!said.is_empty() && !said.contains(secret), "{said}");
    }
    let variables = ["LAPIO_TLS_CERT", "LAPIO_TLS_KEY"].map(|name| (name, &key));
    let help =
        String::from_utf8(logd(&["--help"]).envs(variables).output().unwrap().stdout).unwrap();
    assert!(help.contains("LAPIO_TLS_KEY") && !help.contains(secret), "{help}");
}

#[test]
fn missing_certificate_is_named() {
    let dir = tempfile::tempdir().unwrap();
    assert!(refusal(&mut logd(&["--tls", "0"])).contains("--tls-cert"));
    assert!(refusal(logd(&FLAGS).current_dir(&dir)).contains("certificate server.pem"));
}
