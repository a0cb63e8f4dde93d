//! The download service, as a process.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

const LEN: usize = 700_000;

struct Service {
    process: Child,
    address: String,
    _folder: tempfile::TempDir,
}

fn content() -> Vec<u8> {
    (0..251).cycle().take(LEN).collect()
}

impl Service {
    fn start() -> Service {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(folder.path().join("public/sub")).unwrap();
        std::fs::write(folder.path().join("public/sub/a file"), content()).unwrap();
        std::fs::write(folder.path().join("private"), "secret").unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_downloads"));
        command.args(["127.0.0.1:0", "public"]).current_dir(&folder).stdout(Stdio::piped());
        let (process, address, mut line) = (command.spawn().unwrap(), String::new(), String::new());
        let mut service = Service { process, address, _folder: folder };
        BufReader::new(service.process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        service.address = line.trim().strip_prefix("listening on ").unwrap().into();
        service
    }

    /// The head and the body of the reply.
    fn get(&self, target: &str, headers: &str) -> (String, Vec<u8>) {
        let (mut socket, mut reply) = (TcpStream::connect(&self.address).unwrap(), Vec::new());
        socket.set_read_timeout(Some(crate::support::PATIENCE)).unwrap();
        let request =
            format!("GET {target} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n{headers}\r\n");
        socket.write_all(request.as_bytes()).unwrap();
        socket.read_to_end(&mut reply).unwrap();
        let body =
            reply.split_off(reply.windows(4).position(|end| end == b"\r\n\r\n").unwrap() + 4);
        (String::from_utf8(reply).unwrap(), body)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

#[test]
fn file_is_sent_whole_or_in_part_with_its_length() {
    let service = Service::start();
    for (headers, says, range) in [
        ("", "200 OK", 0..LEN),
        ("Range: bytes=5-300000\r\n", "content-range: bytes 5-300000/700000", 5..300_001),
        ("Range: bytes=-3\r\n", "206 Partial", LEN - 3..LEN),
        ("Range: bytes=1-2\r\nIf-Range: \"old\"\r\n", "200 OK", 0..LEN),
        ("Range: nonsense\r\n", "200 OK", 0..LEN),
        ("Range: bytes=700000-\r\n", "content-range: bytes */700000", 0..0),
    ] {
        let (head, body) = service.get("/sub/a%20file", headers);
        let length = format!("content-length: {}\r\n", range.len());
        assert!(head.contains(says) && head.contains(&length), "{headers}: {head}");
        assert!(body == content()[range], "{headers}");
    }
}

#[test]
fn only_files_below_the_folder_are_found() {
    let service = Service::start();
    for target in ["/missing", "/sub", "/sub/a%20file/x", "/../private", "/%2e%2e/private", "/%00"]
    {
        assert!(service.get(target, "").0.starts_with("HTTP/1.1 404"), "{target}");
    }
}
