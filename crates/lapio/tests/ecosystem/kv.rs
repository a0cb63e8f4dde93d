//! The `kv` example, as a process.

use crate::support::*;
use rustix::process::{Pid, Signal, kill_process};
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::{env, thread};

struct Kv {
    process: Child,
    port: String,
}

fn each_kv(test: impl Fn(&mut Kv)) {
    let program = env::current_exe().unwrap().parent().unwrap().with_file_name("examples/kv");
    for backend in backends() {
        let mut command = Command::new(&program);
        command.arg("127.0.0.1:0").env("LAPIO_BACKEND", backend.to_string()).stdout(Stdio::piped());
        let process = command.spawn().expect("run `cargo build -p lapio --example kv` first");
        let (mut kv, mut line) = (Kv { process, port: String::new() }, String::new());
        BufReader::new(kv.process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        kv.port = line.trim().strip_prefix("listening on 127.0.0.1:").unwrap().into();
        test(&mut kv);
    }
}

impl Kv {
    fn try_connect(&self) -> std::io::Result<TcpStream> {
        TcpStream::connect(format!("127.0.0.1:{}", self.port))
    }

    fn connect(&self) -> Client {
        let stream = self.try_connect().unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Client(stream)
    }

    fn tool(&self, name: &str, arguments: &str) -> Command {
        let mut command = Command::new("timeout");
        command.args(["60", name, "-h", "127.0.0.1", "-p", &self.port]).args(arguments.split(' '));
        command
    }

    fn output_of(&self, name: &str, arguments: &str) -> String {
        let output = self.tool(name, arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Kv {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

struct Client(TcpStream);

impl Client {
    fn send(&mut self, text: &str) -> &mut Client {
        self.0.write_all(text.as_bytes()).unwrap();
        self
    }

    fn read(&mut self, len: usize) -> String {
        let mut bytes = vec![0; len];
        self.0.read_exact(&mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    #[track_caller]
    fn expect(&mut self, reply: &str) {
        assert_eq!(self.read(reply.len()), reply);
    }

    fn rest(&mut self) -> String {
        std::io::read_to_string(&self.0).unwrap()
    }
}

fn list(words: &[&str]) -> String {
    let word = |word: &&str| format!("${}\r\n{word}\r\n", word.len());
    format!("*{}\r\n{}", words.len(), words.iter().map(word).collect::<String>())
}

fn subscriber(kv: &Kv) -> Client {
    let mut client = kv.connect();
    client.send("SUBSCRIBE news\r\n").expect("*3\r\n$9\r\nsubscribe\r\n$4\r\nnews\r\n:1\r\n");
    client
}

#[test]
fn value_set_on_one_connection_is_seen_on_all_however_it_is_split() {
    each_kv(|kv| {
        let mut clients = [(); 4].map(|()| kv.connect());
        for byte in list(&["set", "key", "two\r\nlines"]).chars() {
            clients[0].send(&byte.to_string());
        }
        clients[0].expect("+OK\r\n");
        for client in &mut clients {
            client.send("GET key\r\n\r\n  get   other\n").expect("$10\r\ntwo\r\nlines\r\n$-1\r\n");
        }
    });
}

#[test]
fn pipelined_replies_arrive_together() {
    each_kv(|kv| {
        let mut client = kv.connect();
        client.send(&list(&["PING"]).repeat(100));
        // Another test's signal interrupts a wait that has a timeout.
        let mut peeks = std::iter::repeat_with(|| client.0.peek(&mut [0; 1000]));
        let is_interrupted =
            |error: &std::io::Error| error.kind() == std::io::ErrorKind::Interrupted;
        let peeked = peeks.find(|peeked| !peeked.as_ref().is_err_and(is_interrupted));
        assert_eq!(peeked.unwrap().unwrap(), 700);
        client.expect(&"+PONG\r\n".repeat(100));
    });
}

#[test]
fn bad_input_is_answered_and_only_a_broken_frame_ends_the_connection() {
    each_kv(|kv| {
        let replies = kv.connect().send("FLY\r\nGET\r\nQUIT\r\nPING\r\n").rest();
        assert_eq!(replies.matches("-ERR unknown command or wrong arguments").count(), 2);
        assert!(replies.ends_with("+OK\r\n"));
        let endless = "x".repeat(70_000);
        for broken in
            ["*1\r\n$99999999\r\n", "*9999\r\n", "*1\r\n$1\r\nabc", "*1\r\n:1\r\n", &endless]
        {
            let replies = kv.connect().send(&format!("PING\r\n{broken}")).rest();
            assert!(replies.starts_with("+PONG\r\n-ERR Protocol error"), "{replies}");
        }
    });
}

#[test]
fn subscribers_on_all_loops_get_messages_in_order_until_they_leave() {
    each_kv(|kv| {
        let (mut subscribers, mut publisher) = ([(); 3].map(|()| subscriber(kv)), kv.connect());
        let all =
            |kind| (0..1000).map(|n| list(&[kind, "news", &n.to_string()])).collect::<String>();
        publisher.send(&all("PUBLISH")).expect(&":3\r\n".repeat(1000));
        for subscriber in &mut subscribers {
            subscriber.send("UNSUBSCRIBE\r\nPING\r\n").expect(&all("message"));
            subscriber.expect("*3\r\n$11\r\nunsubscribe\r\n$4\r\nnews\r\n:0\r\n+PONG\r\n");
        }
        publisher.send("PUBLISH news more\r\n").expect(":0\r\n");
    });
}

#[test]
fn stalled_subscriber_is_cut_off_and_the_others_miss_nothing() {
    each_kv(|kv| {
        let (mut stalled, mut reading, mut publisher) =
            (subscriber(kv), subscriber(kv), kv.connect());
        let text = "x".repeat(1 << 20);
        let (publish, message) =
            (list(&["PUBLISH", "news", &text]), list(&["message", "news", &text]));
        let cut_off = (0..100).any(|_| {
            let reached = publisher.send(&publish).read(4);
            assert!(reading.read(message.len()) == message);
            reached == ":1\r\n"
        });
        assert!(cut_off);
        let end = std::io::copy(&mut stalled.0, &mut std::io::sink());
        assert_eq!(end.unwrap_err().kind(), ErrorKind::ConnectionReset);
    });
}

#[test]
fn sigterm_finishes_replies_and_commands_under_way_then_exits() {
    each_kv(|kv| {
        let (mut idle, mut slow_reader, mut slow_writer) =
            (subscriber(kv), kv.connect(), kv.connect());
        let value = "v".repeat(8 << 20);
        slow_reader.send(&list(&["SET", "key", &value])).expect("+OK\r\n");
        slow_reader.send("GET key\r\n").expect("$8388608\r\n");
        slow_writer.send("PING\r\nSET a ").expect("+PONG\r\n");

        kill_process(Pid::from_child(&kv.process), Signal::TERM).unwrap();
        assert_eq!(idle.rest(), "");
        let refused = (0..30_000).any(|_| {
            thread::sleep(MOMENT);
            kv.try_connect().is_err()
        });
        assert!(refused);
        assert_eq!(slow_writer.send("b\r\n").rest(), "+OK\r\n");
        assert!(slow_reader.rest() == value + "\r\n");
        assert!(kv.process.wait().unwrap().success());
    });
}

#[test]
#[ignore = "needs redis-cli"]
fn redis_cli_sets_gets_publishes_and_subscribes() {
    each_kv(|kv| {
        assert_eq!(kv.output_of("redis-cli", "set colour blue"), "OK\n");
        assert_eq!(kv.output_of("redis-cli", "get colour"), "blue\n");

        let mut cli = kv.tool("redis-cli", "subscribe news");
        let mut listener = cli.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(listener.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(lines.by_ref().take(3).collect::<Vec<_>>(), ["subscribe", "news", "1"]);
        assert_eq!(kv.output_of("redis-cli", "publish news hello"), "1\n");
        assert_eq!(lines.by_ref().take(3).collect::<Vec<_>>(), ["message", "news", "hello"]);
        kv.process.kill().unwrap();
        listener.wait().unwrap();
    });
}

#[test]
#[ignore = "needs redis-benchmark"]
fn redis_benchmark_runs_with_a_pipeline() {
    each_kv(|kv| {
        let report = kv.output_of("redis-benchmark", "-P 16 -n 8000 -d 5 -t ping,set,get --csv");
        for test in ["PING_INLINE", "PING_MBULK", "SET", "GET"] {
            assert!(report.contains(&format!("\"{test}\",")), "{report}");
        }
        kv.connect().send("GET key:__rand_int__\r\n").expect("$5\r\n");
    });
}
