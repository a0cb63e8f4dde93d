//! Starting a server, talking to it and reading what it wrote.

#[cfg(unix)]
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{env, fs, thread};
use tempfile::TempDir;

pub use crate::binary::LAPIO;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_millis(10));
    }
}

/// `program`, in UTC and with no setting from the test's own environment.
pub fn isolated(program: &str) -> Command {
    let mut command = Command::new(program);
    let needed = ["PATH", "SystemRoot"].into_iter().map(|name| Some((name, env::var_os(name)?)));
    command.env_clear().env("TZ", "UTC").envs(needed.flatten());
    command
}

/// The names of those that work here.
pub fn backends() -> impl Iterator<Item = &'static str> {
    lapio::runtime::Backend::ALL.iter().filter(|it| it.probe().is_ok()).map(|it| it.name())
}

pub fn logd(args: &[&str]) -> Command {
    let mut command = isolated(LAPIO);
    command.arg("logd").args(args);
    command
}

/// `lapio logd`, started by a shell `script` that ends with `exec "$@"`.
#[cfg(unix)]
pub fn logd_under(script: &str, args: &[&str]) -> Command {
    let mut command = isolated("sh");
    command.args(["-c", script, "sh", LAPIO, "logd"]).args(args);
    command
}

/// As systemd starts it: `socket` is descriptor 3, and two variables say so.
#[cfg(unix)]
pub fn logd_activated(socket: impl std::os::fd::AsFd, args: &[&str]) -> Command {
    let mut command = logd_under(r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null"#, args);
    command.stdin(socket.as_fd().try_clone_to_owned().unwrap());
    command
}

/// Starts a daemon with `config` in the file `conf`. Debian keeps them off a user's `PATH`.
#[cfg(unix)]
pub fn daemon(dir: &Path, config: &str, program: &str, args: &[&str]) -> Process {
    fs::write(dir.join("conf"), config).unwrap();
    let path = format!("{}:/usr/sbin", env::var("PATH").unwrap());
    Process(isolated(program).env("PATH", path).current_dir(dir).args(args).spawn().unwrap())
}

#[cfg(unix)]
pub fn rsyslog(dir: &Path, config: &str) -> Process {
    let [conf, pid] = ["conf", "pid"].map(|name| dir.join(name).to_str().unwrap().to_owned());
    daemon(dir, config, "rsyslogd", &["-n", "-f", &conf, "-i", &pid])
}

/// Runs a command that must refuse to start, and returns its message.
#[track_caller]
pub fn refusal(command: &mut Command) -> String {
    let mut process = Process(command.stderr(Stdio::piped()).spawn().unwrap());
    assert!(!eventually(|| process.0.try_wait().unwrap()).success());
    io::read_to_string(process.0.stderr.take().unwrap()).unwrap()
}

/// A child that does not outlive its test.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Server {
    pub process: Process,
    pub tcp: SocketAddr,
    pub udp: SocketAddr,
    pub dir: TempDir,
    stderr: Receiver<String>,
}

impl Server {
    /// A server on all three kinds of socket, which writes to [`Self::path`].
    pub fn start(args: &[&str]) -> Server {
        Server::start_in(TempDir::new().unwrap(), args)
    }

    pub fn start_in(dir: TempDir, args: &[&str]) -> Server {
        Server::spawn(dir, logd(args).args(["--output", "out"]))
    }

    /// A server whose output is a pipe: a disk that is as slow as the test reads.
    pub fn start_piped(args: &[&str]) -> (Server, BufReader<std::process::ChildStdout>) {
        let mut server = Server::spawn(TempDir::new().unwrap(), logd(args).stdout(Stdio::piped()));
        let output = BufReader::new(server.process.0.stdout.take().unwrap());
        (server, output)
    }

    pub fn spawn(dir: TempDir, command: &mut Command) -> Server {
        command.args(["--tcp", "127.0.0.1:0", "--udp", "127.0.0.1:0"]);
        #[cfg(unix)]
        command.args(["--unix", "sock"]);
        let server = Server::spawn_as_is(dir, command);
        let [tcp, udp] = ["tcp", "udp"].map(|kind| server.address_of(kind));
        if cfg!(unix) {
            server.says("listening on unix sock");
        }
        Server { tcp, udp, ..server }
    }

    /// A server with only the sockets that `command` names, so `tcp` and `udp` are no addresses.
    pub fn spawn_as_is(dir: TempDir, command: &mut Command) -> Server {
        #[cfg(windows)]
        crate::console::give_own(command);
        let mut process =
            Process(command.current_dir(&dir).stderr(Stdio::piped()).spawn().unwrap());
        let lines = BufReader::new(process.0.stderr.take().unwrap()).lines();
        let (sender, stderr) = mpsc::channel();
        thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let none = SocketAddr::from(([127, 0, 0, 1], 0));
        Server { process, tcp: none, udp: none, dir, stderr }
    }

    /// The address of a further listener, which must be the next in the banner to be asked for.
    pub fn address_of(&self, kind: &str) -> SocketAddr {
        self.says(&format!("listening on {kind} ")).rsplit(' ').next().unwrap().parse().unwrap()
    }

    /// To the server, a limit on the size of files is a disk that fills up, and it needs no privilege.
    #[cfg(target_os = "linux")]
    pub fn set_disk_size(&self, bytes: Option<u64>) {
        use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
        let limit = Rlimit { current: bytes, ..getrlimit(Resource::Fsize) };
        prlimit(Some(self.pid()), Resource::Fsize, limit).unwrap();
    }

    pub fn path(&self) -> PathBuf {
        self.dir.path().join("out")
    }

    pub fn socket_path(&self) -> PathBuf {
        self.dir.path().join("sock")
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.tcp).unwrap();
        stream.set_nodelay(true).unwrap();
        stream
    }

    pub fn send_tcp(&self, bytes: impl AsRef<[u8]>) {
        self.connect().write_all(bytes.as_ref()).unwrap();
    }

    pub fn send_udp(&self, bytes: impl AsRef<[u8]>) {
        UdpSocket::bind("127.0.0.1:0").unwrap().send_to(bytes.as_ref(), self.udp).unwrap();
    }

    #[cfg(unix)]
    pub fn send_unix(&self, bytes: impl AsRef<[u8]>) {
        let socket = std::os::unix::net::UnixDatagram::unbound().unwrap();
        socket.send_to(bytes.as_ref(), self.socket_path()).unwrap();
    }

    #[cfg(unix)]
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process.0)
    }

    #[cfg(unix)]
    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Waits for a line of standard error that holds `words`.
    #[track_caller]
    pub fn says(&self, words: &str) -> String {
        self.remarks().find(|line| line.contains(words)).expect(words)
    }

    /// The lines of standard error, until the server ends.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        std::iter::from_fn(|| self.stderr.recv_timeout(PATIENCE).ok())
    }

    /// Waits until the file has `count` lines, and returns the last of them.
    #[track_caller]
    pub fn record(&self, count: usize) -> Value {
        eventually(|| {
            let text = String::from_utf8_lossy(&fs::read(self.path()).ok()?).into_owned();
            let line = text.split_inclusive('\n').nth(count - 1)?;
            line.ends_with('\n').then(|| serde_json::from_str(line).unwrap())
        })
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        eventually(|| self.process.0.try_wait().unwrap())
    }

    pub fn ask_to_stop(&self) {
        #[cfg(unix)]
        self.signal(Signal::TERM);
        #[cfg(windows)]
        crate::console::press_ctrl_c(&self.process.0);
    }

    #[track_caller]
    pub fn terminate(&mut self) {
        self.ask_to_stop();
        assert!(self.exit_status().success());
    }

    /// Stops the server, and returns all that it wrote.
    #[track_caller]
    pub fn stop(&mut self) -> Vec<Value> {
        self.terminate();
        records(&self.path())
    }
}

pub fn records(path: &Path) -> Vec<Value> {
    parse(BufReader::new(fs::File::open(path).unwrap())).collect()
}

pub fn parse(output: impl BufRead) -> impl Iterator<Item = Value> {
    output.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap())
}

pub fn messages(records: &[Value]) -> Vec<&str> {
    records.iter().map(|record| record["message"].as_str().unwrap()).collect()
}

/// Asserts that `record` has every key of `expected`, with its value.
#[track_caller]
pub fn assert_has(record: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(record.get(key), Some(value), "{key} in {record}");
    }
}

/// A bulky message that tells its sender and its place in that sender's order.
pub fn numbered(sender: usize, number: usize) -> String {
    format!("<14>1 - - {sender} {number} - - {}\n", "x".repeat(4000))
}

/// Asserts that each sender's [`numbered`] records are in order from 0, and returns their counts.
#[track_caller]
pub fn count_in_order(records: impl IntoIterator<Item = Value>, senders: usize) -> Vec<usize> {
    let mut counts = vec![0; senders];
    for record in records {
        let [sender, number] =
            ["app", "pid"].map(|key| record[key].as_str().unwrap().parse::<usize>().unwrap());
        assert_eq!(number, counts[sender]);
        counts[sender] += 1;
    }
    counts
}

/// Sends [`numbered`] messages until the server stops reading. Returns how many it began, and what
/// is left of the last.
pub fn send_until_blocked(mut stream: &TcpStream) -> (usize, Vec<u8>) {
    stream.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
    for number in 0..25_000 {
        let mut rest = numbered(0, number).into_bytes();
        while !rest.is_empty() {
            match stream.write(&rest) {
                Ok(len) => drop(rest.drain(..len)),
                Err(error) => {
                    assert!(matches!(
                        error.kind(),
                        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut
                    ));
                    stream.set_write_timeout(None).unwrap();
                    return (number + 1, rest);
                }
            }
        }
    }
    panic!("the server took 100 MB that it could not write");
}
