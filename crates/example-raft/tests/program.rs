//! The same store as three processes, on real sockets and files.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command};

const PROGRAM: &str = env!("CARGO_BIN_EXE_example-raft");

/// Dropping it kills the process.
struct Node(Child);

impl Node {
    fn start(addresses: &str, id: &str, root: &Path) -> Node {
        Node(
            Command::new(PROGRAM).args([addresses, "node", id]).arg(root.join(id)).spawn().unwrap(),
        )
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// What it prints: its output if it succeeds, and its message if not.
fn run(arguments: &[&str]) -> Result<String, String> {
    let output = Command::new(PROGRAM).args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap().trim_end().to_owned();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[test]
fn write_outlives_every_process_and_one_node() {
    let root = tempfile::tempdir().unwrap();
    let free = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let addresses = &free.map(|port| port.local_addr().unwrap().to_string()).join(",");
    let start = |id| Node::start(addresses, id, root.path());

    let nodes = ["0", "1", "2"].map(start);
    run(&[addresses, "put", "greeting", "héllo\n\"you\""]).unwrap();
    let refusal = run(&[addresses, "put", "long", &"x".repeat(2000)]).unwrap_err();
    assert_eq!(refusal, "a key and its value may have 1024 bytes in all");
    drop(nodes);

    let _nodes = ["1", "2"].map(start);
    assert_eq!(run(&[addresses, "get", "greeting"]).unwrap(), "héllo\n\"you\"");
    assert_eq!(run(&[addresses, "get", "long"]).unwrap_err(), "there is no key \"long\"");
}

#[test]
fn node_with_a_damaged_log_refuses_to_start() {
    let root = tempfile::tempdir().unwrap();
    std::fs::write(root.path().join("log"), "0123456789abcdef {}\n").unwrap();
    let message = run(&["127.0.0.1:0", "node", "0", root.path().to_str().unwrap()]).unwrap_err();
    assert!(message.starts_with("line 1 of ") && message.ends_with("log is damaged"), "{message}");
}
