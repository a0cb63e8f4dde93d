//! A site in a temporary folder, and a server process for it.

mod backend;
mod client;
mod exchange;
mod http3;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

pub use self::backend::*;
pub use self::client::*;
pub use self::exchange::*;
pub use self::http3::*;
pub use crate::binary::LAPIO;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A line of a password file, and the header that it lets in.
pub const USER: &str = "a:{SHA}6dcfXufJLW3J6S/9rRe4vUlBj5g=\n";
pub const LOGIN: (&str, &str) = ("Authorization", "Basic YTpi");
/// What a browser sends when it goes to a page.
pub const BROWSER: (&str, &str) = ("Accept", "text/html,*/*;q=0.8");

/// A folder `root`, with room beside it for what must not be served.
pub struct Site(tempfile::TempDir);

impl Site {
    pub fn new(files: &[(&str, &str)]) -> Site {
        let site = Site(tempfile::tempdir().unwrap());
        fs::create_dir(site.path("")).unwrap();
        files.iter().for_each(|(name, text)| site.write(name, text));
        site
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join("root").join(name)
    }

    /// The path of something beside the root.
    pub fn beside(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    pub fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub fn set_modified(&self, name: &str, seconds: u64) {
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        File::options().write(true).open(self.path(name)).unwrap().set_modified(time).unwrap();
    }

    #[cfg(unix)]
    pub fn link(&self, name: &str, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
    }

    pub fn serve(&self, flags: &[&str]) -> Server {
        Server::start(lapio().arg("serve").arg(self.path("")).args(flags))
    }

    /// See [`Server::start_all`].
    pub fn serve_all(&self, flags: &[&str]) -> Server {
        Server::start_all(lapio().arg("serve").arg(self.path("")).args(flags))
    }

    /// Writes `lapio.toml` beside the root, and gives the command that reads it.
    pub fn configure(&self, text: &str) -> Command {
        fs::write(self.beside("lapio.toml"), text).unwrap();
        let mut command = lapio();
        command.args(["serve", "--config", &self.beside("lapio.toml")]);
        command
    }

    /// Writes `NAME.pem` and `NAME.key` beside the root.
    pub fn certify(&self, name: &str, hosts: &[&str]) -> rcgen::Certificate {
        let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
        let issued = rcgen::generate_simple_self_signed(hosts).unwrap();
        fs::write(self.beside(&format!("{name}.pem")), issued.cert.pem()).unwrap();
        fs::write(self.beside(&format!("{name}.key")), issued.signing_key.serialize_pem()).unwrap();
        issued.cert
    }
}

/// The command, with defaults that a test's own flags override.
pub fn lapio() -> Command {
    with_defaults(Command::new(LAPIO))
}

pub fn with_defaults(mut command: Command) -> Command {
    command.envs([
        ("LAPIO_LISTEN", "127.0.0.1:0"),
        ("LAPIO_ADMIN_LISTEN", "127.0.0.1:0"),
        ("LAPIO_THREADS", "1"),
        ("LAPIO_ACCESS_LOG", "off"),
    ]);
    command
}

pub struct Server {
    pub process: Child,
    /// What it printed on starting.
    pub banner: String,
    pub addresses: Vec<SocketAddr>,
    pub admin: Client,
    messages: mpsc::Receiver<String>,
    /// The one that `start_all` has given it, and where its files are.
    certificate: Option<(rcgen::Certificate, Site)>,
}

impl Server {
    pub fn start(command: &mut Command) -> Server {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        // The system picks a port that is free for TCP, and another test's client may have it for UDP.
        let mut start = || Server::of(command.spawn().unwrap());
        let has_port = |server: &Server| !server.banner.contains("UDP port cannot be had");
        (0..3).map(|_| start()).find(has_port).unwrap_or_else(start)
    }

    /// Starts it for every version of HTTP. HTTP/3 needs a certificate, and the others stay in plain text.
    pub fn start_all(command: &mut Command) -> Server {
        let files = Site::new(&[]);
        let certificate = files.certify("tls", &["localhost"]);
        command.env("LAPIO_TLS_CERT", files.beside("tls.pem"));
        command.env("LAPIO_TLS_KEY", files.beside("tls.key")).env("LAPIO_ALLOW_HTTP", "true");
        let mut server = Server::start(command);
        server.certificate = Some((certificate, files));
        server
    }

    /// Waits for a process to start serving. Its standard error is a pipe.
    pub fn of(mut process: Child) -> Server {
        let (sender, messages) = mpsc::channel();
        let lines = BufReader::new(process.stderr.take().unwrap()).lines();
        thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let mut banner = String::new();
        while !banner.ends_with("/metrics\n") {
            let Ok(line) = messages.recv_timeout(PATIENCE) else {
                let _ = (process.kill(), process.wait());
                panic!("the server did not start: {banner}");
            };
            banner += &(line + "\n");
        }
        let hosts = banner.lines().filter_map(|line| line.split_once("://")?.1.split('/').next());
        let mut addresses: Vec<SocketAddr> = hosts.map(|host| host.parse().unwrap()).collect();
        let admin = Client::new(addresses.split_off(addresses.len() - 2)[0], Protocol::Http1);
        Server { process, banner, addresses, admin, messages, certificate: None }
    }

    pub fn http1(&self) -> Client {
        Client::new(self.addresses[0], Protocol::Http1)
    }

    pub fn http2(&self) -> Client {
        Client::new(self.addresses[0], Protocol::Http2)
    }

    pub fn certificate(&self) -> &rcgen::Certificate {
        &self.certificate.as_ref().expect("it was started for all versions").0
    }

    /// Without a certificate from `start_all`, it has yet to be told which one to trust.
    pub fn http3(&self) -> Client {
        let mut client = Client::new(self.addresses[0], Protocol::Http3);
        if self.certificate.is_some() {
            client = client.trusting(self.certificate());
            client.server_name = Some("localhost");
        }
        client
    }

    /// A client for each version.
    pub fn all_clients(&self) -> [Client; 3] {
        [self.http1(), self.http2(), self.http3()]
    }

    /// A client for each version that has streams.
    pub fn multiplexing(&self) -> [Client; 2] {
        [self.http2(), self.http3()]
    }

    /// A client for each version on TCP.
    pub fn clients(&self) -> [Client; 2] {
        [self.http1(), self.http2()]
    }

    pub fn connect(&self) -> Raw<TcpStream> {
        Raw::new(connect(self.addresses[0]))
    }

    #[cfg(unix)]
    pub fn signal(&self, signal: rustix::process::Signal) {
        use rustix::process::{Pid, kill_process};
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Waits for a line on standard error that holds `text`.
    pub fn message(&self, text: &str) -> String {
        let mut lines = std::iter::from_fn(|| self.messages.recv_timeout(PATIENCE).ok());
        lines.find(|line| line.contains(text)).unwrap_or_else(|| panic!("never said {text:?}"))
    }

    pub fn metric(&self, name: &str) -> u64 {
        let page = self.admin.get("/metrics").text();
        let value = page.lines().find_map(|line| line.strip_prefix(&format!("lapio_http_{name} ")));
        value.unwrap().parse().unwrap()
    }

    /// Requests `target` until the cache alone answers it, so that a test of the cache tests it.
    pub fn warm(&self, target: &str, headers: &[(&str, &str)]) {
        eventually("the cache answers", || {
            let misses = self.metric("cache_misses_total");
            self.http1().get_with(target, headers);
            self.metric("cache_misses_total") == misses
        });
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        eventually("the server exits", || self.process.try_wait().unwrap().is_some());
        self.process.wait().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// A TCP listener and a UDP socket with one address.
pub fn port_pair() -> (TcpListener, UdpSocket) {
    let listeners = std::iter::repeat_with(|| TcpListener::bind("127.0.0.1:0").unwrap());
    let pair = |tcp: TcpListener| Some((UdpSocket::bind(tcp.local_addr().ok()?).ok()?, tcp));
    listeners.take(100).find_map(pair).map(|(udp, tcp)| (tcp, udp)).unwrap()
}

/// Bytes in which a piece that is moved or repeated shows.
pub fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(len + 8);
    for index in 1..=len.div_ceil(8) as u64 {
        bytes.extend_from_slice(&index.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes());
    }
    bytes.truncate(len);
    bytes
}

/// `bytes` as the file with this name would hold them: packed if it ends in `.br`, `.zst` or `.gz`.
pub fn packed_as(name: &str, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    let mut reader: Box<dyn Read> = match name.rsplit('.').next() {
        Some("br") => Box::new(brotli::CompressorReader::new(bytes, 4096, 1, 22)),
        Some("zst") => Box::new(zstd::stream::read::Encoder::new(bytes, 1).unwrap()),
        Some("gz") => Box::new(flate2::read::GzEncoder::new(bytes, flate2::Compression::fast())),
        _ => Box::new(bytes),
    };
    let mut packed = Vec::new();
    reader.read_to_end(&mut packed).unwrap();
    packed
}

/// More than the kernel buffers for a client that does not read.
pub const HUGE: usize = 24 << 20;

/// A site with `/huge` and the small file `/a`.
pub fn huge_site() -> Site {
    let site = Site::new(&[("a", "a")]);
    site.write("huge", pattern(HUGE));
    site
}

/// Runs a command that must refuse to start, and returns its message.
#[track_caller]
pub fn refusal(command: &mut Command) -> String {
    let mut process = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let deadline = Instant::now() + PATIENCE;
    while process.try_wait().unwrap().is_none() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(10));
    }
    let _ = process.kill();
    let output = process.wait_with_output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{}: {message}", output.status);
    message
}

/// Runs an outside program, and returns what it printed.
#[track_caller]
pub fn run(program: &str, arguments: &[&str]) -> String {
    // On Windows, `timeout` is a program that only sleeps.
    let line = if cfg!(unix) { &["timeout", "120", program][..] } else { &[program] };
    let output = Command::new(line[0]).args(&line[1..]).args(arguments).output().unwrap();
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// What headless Chromium makes of a page on this machine. The last argument is its URL.
pub fn chromium(arguments: &[&str]) -> String {
    let flags = "--headless --no-sandbox --disable-gpu --disable-background-networking \
                 --no-proxy-server --virtual-time-budget=20000 --dump-dom";
    let offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1";
    run("chromium", &[&Vec::from_iter(flags.split(' '))[..], &[offline], arguments].concat())
}
