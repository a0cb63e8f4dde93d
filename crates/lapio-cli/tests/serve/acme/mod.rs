//! Automatic HTTPS, against Pebble. Each test starts its own, with a name server that knows only
//! loopback, and every command names that Pebble as its authority.

mod gateway;
mod troubles;

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{self, Child, Command};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use rustix::process::Signal;

use crate::support::*;

const DIRECTORY: u16 = 14000;
const MANAGEMENT: u16 = 15000;
const NAMES: u16 = 8053;
/// Where Pebble looks for ports 80 and 443.
const HTTP: u16 = 5002;
const HTTPS: u16 = 5001;

const FAILED: &str = "acme_orders_total{result=\"failed\"}";
const OBTAINED: &str = "acme_orders_total{result=\"obtained\"}";

/// An authority's folder as release 0.1.0 left it, with a certificate that lasts for 200 years.
const FORMAT_1: [(&str, &str); 3] = [
    ("a.test.pem", include_str!("format-1/a.test.pem")),
    ("account.key", include_str!("format-1/account.key")),
    ("lock", ""),
];

struct Scene {
    site: Site,
    /// Pebble must be told its ports ahead, so each test has an address of its own.
    address: Ipv4Addr,
    programs: Vec<Child>,
}

impl Scene {
    fn new() -> Scene {
        static COUNT: AtomicU8 = AtomicU8::new(2);
        let [.., high, low] = process::id().to_be_bytes();
        let address = Ipv4Addr::new(127, high, low, COUNT.fetch_add(1, Relaxed));
        let site = Site::new(&[("index.html", "hello")]);
        site.certify("pebble", &[&address.to_string()]);
        Scene { site, address, programs: Vec::new() }
    }

    fn at(&self, port: u16) -> String {
        format!("{}:{port}", self.address)
    }

    fn start_authority(&mut self, valid_seconds: u64) {
        self.start_authority_at(DIRECTORY, valid_seconds);
    }

    /// It has a new root each time, and remembers no account.
    fn start_authority_at(&mut self, port: u16, valid_seconds: u64) {
        let config = serde_json::json!({ "pebble": {
            "listenAddress": self.at(port),
            "managementListenAddress": self.at(MANAGEMENT),
            "certificate": self.site.beside("pebble.pem"),
            "privateKey": self.site.beside("pebble.key"),
            "httpPort": HTTP,
            "tlsPort": HTTPS,
            "certificateValidityPeriod": valid_seconds,
        }});
        fs::write(self.site.beside("pebble.json"), config.to_string()).unwrap();
        let mut names = Command::new("pebble-challtestsrv");
        names.args(["-http01=", "-https01=", "-tlsalpn01=", "-defaultIPv6=", "-dns01"]);
        names.args([&self.at(NAMES), "-management", &self.at(0)]);
        names.args(["-defaultIPv4", &self.address.to_string()]);
        let mut pebble = Command::new("pebble");
        pebble.args(["-strict", "-dnsserver", &self.at(NAMES), "-config"]);
        pebble.arg(self.site.beside("pebble.json")).env_clear();
        pebble.envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_WFE_NONCEREJECT", "0")]);
        for mut program in [names, pebble] {
            let log = || File::create(self.site.beside("pebble.log")).unwrap();
            self.programs.push(program.stdout(log()).stderr(log()).spawn().unwrap());
        }
        for port in [NAMES, port, MANAGEMENT] {
            eventually("Pebble listens", || TcpStream::connect(self.at(port)).is_ok());
        }
        let root = format!("https://{}/roots/0", self.at(MANAGEMENT));
        let root = curl(&["--cacert", &self.site.beside("pebble.pem"), &root]);
        fs::write(self.site.beside("root.pem"), root).unwrap();
    }

    fn stop_authority(&mut self) {
        self.programs.drain(..).for_each(|mut program| drop((program.kill(), program.wait())));
    }

    fn command(&self, port: u16, settings: &str) -> Command {
        let mut command = self.site.configure(settings);
        command.args(["--listen", &self.at(port), "--acme-ca", &self.site.beside("pebble.pem")]);
        command.env("LAPIO_ACME_SERVER", format!("https://{}/dir", self.at(DIRECTORY)));
        command
    }

    fn serve(&self, port: u16, settings: &str) -> Server {
        Server::start(&mut self.command(port, settings))
    }

    /// The page, from a client that trusts the authority alone, and the certificate that it was shown.
    fn visit(&self, name: &str, port: u16, flags: &[&str]) -> (String, String) {
        let (url, route) = (format!("https://{name}:{port}/"), format!("::{}", self.at(port)));
        let trust = ["--cacert", &self.site.beside("root.pem"), "--connect-to", &route];
        let all = curl(&[&trust, flags, &["--write-out", "|%{certs}", &url]].concat());
        let (page, chain) = all.split_once('|').unwrap();
        (page.into(), chain.split_once("-----END").unwrap().0.into())
    }

    fn stored(&self, under: &str, file: &str) -> PathBuf {
        let folder = format!("{under}/certificates/{}_{DIRECTORY}_dir", self.address);
        PathBuf::from(self.site.beside(&folder)).join(file)
    }

    fn install_format_1(&self, under: &str) {
        fs::create_dir_all(self.stored(under, "")).unwrap();
        for (file, text) in FORMAT_1 {
            fs::write(self.stored(under, file), text).unwrap();
        }
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.stop_authority();
    }
}

fn curl(arguments: &[&str]) -> String {
    run("curl", &[&["--silent", "--show-error", "--noproxy", "*"], arguments].concat())
}

fn wait_for_certificates(server: &Server, count: u64) {
    eventually("it has them", || server.metric(OBTAINED) >= count || server.metric(FAILED) > 1);
    assert!(server.metric(OBTAINED) >= count, "{}", server.message("no new certificate"));
}

const ONE_SITE: &str = "acme = 'state'\nsite = 'a.test=root'\n";
const DAY: u64 = 24 * 60 * 60;

#[test]
#[ignore = "needs pebble and curl"]
fn each_name_gets_a_certificate_that_is_kept_private_and_outlasts_a_restart() {
    let mut scene = Scene::new();
    scene.start_authority(90 * DAY);
    fs::write(scene.site.beside("users"), USER).unwrap();
    // Neither a password nor a redirect may stand in the authority's way.
    let settings = "acme = 'root'\nacme-email = 'me@a.test'\n\
        [site.'a.test']\ndir = 'root'\nhtpasswd = 'users'\n\
        [site.'www.a.test']\nredirect = 'https://a.test'\n";
    let server = scene.serve(HTTP, settings);
    wait_for_certificates(&server, 2);
    assert_eq!([FAILED, "acme_due_certificates"].map(|it| server.metric(it)), [0, 0]);
    let visited = scene.visit("a.test", HTTP, &["--user", "a:b"]);
    assert_eq!(visited.0, "hello");
    assert_ne!(scene.visit("www.a.test", HTTP, &[]).1, visited.1);
    assert!(server.metric("certificate_expiry_timestamp_seconds{name=\"a.test\"}") > 0);

    let stored = fs::read_to_string(scene.stored("root", "a.test.pem")).unwrap();
    let key = rcgen::KeyPair::from_pem(&stored[stored.rfind("-----BEGIN").unwrap()..]).unwrap();
    assert_eq!(key.algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
    for (file, mode) in [("", 0o700), ("a.test.pem", 0o600), ("account.key", 0o600)] {
        let path = scene.stored("root", file);
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, mode, "{file}");
        let target = format!("/{}", path.strip_prefix(scene.site.path("")).unwrap().display());
        let flags = ["--user", "a:b", "--head", "--request-target", &target];
        assert!(scene.visit("a.test", HTTP, &flags).0.starts_with("HTTP/2 404"), "{file}");
    }

    drop(server);
    scene.stop_authority();
    let server = scene.serve(HTTP, settings);
    assert_eq!(scene.visit("a.test", HTTP, &["--user", "a:b"]), visited);
    assert_eq!([FAILED, "acme_due_certificates"].map(|it| server.metric(it)), [0, 0]);
}

#[test]
#[ignore = "needs pebble and curl"]
fn a_server_that_has_only_port_443_proves_its_name_in_a_handshake() {
    let mut scene = Scene::new();
    scene.start_authority(90 * DAY);
    let server = scene.serve(HTTPS, ONE_SITE);
    let failure = server.message("no new certificate for a.test");
    assert!(failure.contains("port 80") && failure.contains("connection refused"), "{failure}");
    server.message("Got a certificate for a.test");
    assert_eq!(scene.visit("a.test", HTTPS, &[]).0, "hello");
}

#[test]
#[ignore = "needs pebble and curl"]
fn a_certificate_is_renewed_and_stays_in_use_while_that_fails() {
    let mut scene = Scene::new();
    scene.start_authority(4);
    let server = Server::start(scene.command(HTTP, ONE_SITE).args(["--listen", &scene.at(HTTPS)]));
    wait_for_certificates(&server, 1);
    // These expire too soon to be checked.
    let shown = |scene: &Scene| scene.visit("a.test", HTTP, &["--insecure"]);
    let first = shown(&scene);
    eventually("it is renewed", || shown(&scene) != first);

    scene.stop_authority();
    // The second wait would be a minute, if the certificate had that long.
    for _ in 0..2 {
        let failure = server.message("no new certificate");
        assert!(failure.contains("stays in use") && failure.ends_with('s'), "{failure}");
    }
    let (page, certificate) = shown(&scene);
    let stored = fs::read_to_string(scene.stored("state", "a.test.pem")).unwrap();
    assert!(page == "hello" && stored.contains(certificate.split_once("-----BEGIN").unwrap().1));
    assert_eq!(server.metric("acme_due_certificates"), 1);

    scene.start_authority(90 * DAY);
    server.signal(Signal::HUP);
    server.message("Got a certificate for a.test");
    assert_eq!(scene.visit("a.test", HTTP, &[]).0, "hello");
}

#[test]
#[ignore = "needs pebble and curl"]
fn a_damaged_file_is_replaced_and_a_reload_adds_a_name() {
    let mut scene = Scene::new();
    scene.start_authority(90 * DAY);
    let damaged = scene.stored("state", "a.test.pem");
    fs::create_dir_all(damaged.parent().unwrap()).unwrap();
    fs::write(&damaged, "-----BEGIN CERTIFICATE-----\nMIIB").unwrap();
    let server = scene.serve(HTTP, ONE_SITE);
    assert!(server.banner.contains(damaged.to_str().unwrap()), "{}", server.banner);
    wait_for_certificates(&server, 1);
    let first = scene.visit("a.test", HTTP, &[]);

    // The authority refuses the first of the new names, which must not hold up the second.
    scene.site.configure("acme = 'state'\nsite = ['a.test=root', 'b_.test=root', 'c.test=root']");
    server.signal(Signal::HUP);
    let refusal = server.message("no new certificate for b_.test");
    assert!(refusal.contains("the authority says"), "{refusal}");
    server.message("Got a certificate for c.test");
    assert_eq!(scene.visit("c.test", HTTP, &[]).0, "hello");
    assert_eq!(scene.visit("a.test", HTTP, &[]), first);
}

#[test]
#[ignore = "needs pebble and curl"]
fn a_certificate_that_cannot_be_saved_is_used_all_the_same_and_outlasts_a_reload() {
    let mut scene = Scene::new();
    scene.start_authority(90 * DAY);
    // Room for the account's key, but not for a chain.
    let (original, mut limited) = (scene.command(HTTP, ONE_SITE), Command::new("sh"));
    limited.args(["-c", "ulimit -f 1; exec \"$@\"", "sh"]).arg(original.get_program());
    limited
        .args(original.get_args())
        .envs(original.get_envs().map(|(name, it)| (name, it.unwrap())));
    let server = Server::start(&mut limited);
    server.message("lasts only as long as this process");
    server.message("Got a certificate for a.test");
    let visited = scene.visit("a.test", HTTP, &[]);
    server.signal(Signal::HUP);
    server.message("Reloaded");
    assert_eq!(scene.visit("a.test", HTTP, &[]), visited);
    assert!(!scene.stored("state", "a.test.pem").exists());
}

#[test]
#[ignore = "needs pebble and curl"]
fn a_folder_of_the_first_format_opens_whole() {
    let mut scene = Scene::new();
    scene.install_format_1("state");
    scene.start_authority(90 * DAY);
    let server = scene.serve(HTTP, "acme = 'state'\nsite = ['a.test=root', 'b.test=root']");
    wait_for_certificates(&server, 1);
    assert_eq!(scene.visit("b.test", HTTP, &[]).0, "hello");
    let (_, shown) = scene.visit("a.test", HTTP, &["--insecure"]);
    assert!(FORMAT_1[0].1.contains(shown.split_once("-----BEGIN").unwrap().1));
    assert_eq!([OBTAINED, FAILED, "acme_due_certificates"].map(|it| server.metric(it)), [1, 0, 0]);
    for (file, text) in FORMAT_1 {
        assert_eq!(fs::read_to_string(scene.stored("state", file)).unwrap(), text, "{file}");
    }
}

#[test]
fn a_certificate_of_the_first_format_loads_with_no_authority() {
    let scene = Scene::new();
    scene.install_format_1("state");
    let server = scene.serve(0, ONE_SITE);
    let expiry = server.metric("certificate_expiry_timestamp_seconds{name=\"a.test\"}");
    assert_eq!(expiry, 8_106_073_351);
    assert_eq!([FAILED, "acme_due_certificates"].map(|it| server.metric(it)), [0, 0]);
}

#[test]
fn an_authority_that_is_down_is_tried_ever_less_often_and_the_server_runs() {
    let scene = Scene::new();
    let server = scene.serve(0, &format!("allow-http = true\n{ONE_SITE}"));
    let failure = server.message("next try in 1m");
    assert!(failure.contains("a.test") && failure.contains("Connection refused"), "{failure}");
    assert_eq!([FAILED, "acme_due_certificates"].map(|it| server.metric(it)), [2, 1]);
    server.http1().naming("a.test").get("/").assert(200, "hello");
    server.signal(Signal::HUP);
    server.message("next try in 1s");
}

#[test]
fn a_wait_that_the_authority_asks_for_is_kept_to() {
    let scene = Scene::new();
    let [certificate, key] = ["pebble.pem", "pebble.key"].map(|it| scene.site.beside(it));
    let tls = ["--listen", &scene.at(DIRECTORY), "--tls-cert", &certificate, "--tls-key", &key];
    let _refusing = scene.site.serve(&[&tls[..], &["--header", "Retry-After: 7200"]].concat());
    let failure = scene.serve(0, ONE_SITE).message("no new certificate");
    assert!(failure.ends_with("/dir: it answered 404 Not Found; next try in 2h"), "{failure}");
}

#[test]
fn a_check_writes_nothing_and_a_mistake_says_what_to_do() {
    let scene = Scene::new();
    assert!(scene.command(0, ONE_SITE).arg("--check").output().unwrap().status.success());
    assert!(!fs::exists(scene.site.beside("state")).unwrap());
    for (settings, advice) in [
        ("acme = true\nsite = 'a.test=root'", "takes the folder"),
        ("acme = 'me@a.test'\nsite = 'a.test=root'", "is not a folder"),
        ("acme = 'pebble.pem'\nsite = 'a.test=root'", "is not a folder"),
        ("acme = 'pebble.pem/state'\nsite = 'a.test=root'", "pebble.pem/state"),
        ("acme = 'state'\ndir = 'root'", "needs a site with a public name"),
        ("acme = 'state'\nsite = '*.a.test=root'", "cannot prove *.a.test"),
        (&format!("{ONE_SITE}acme-email = 'me'"), "not one email address"),
        ("site = 'a.test=root'", "need --acme DIR"),
    ] {
        let message = refusal(&mut scene.command(0, settings));
        assert!(message.contains(advice), "{settings}: {message}");
    }
    let plain = ["--acme-server", &format!("http://{}/dir", scene.at(DIRECTORY))];
    assert!(refusal(scene.command(0, ONE_SITE).args(plain)).contains("is not the https:// URL"));
}
