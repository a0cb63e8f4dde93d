//! RELP, spoken by hand. `syncs` shows the order of its acknowledgements, and `rsyslog` a real sender.

use crate::support::*;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

pub struct Client<S = TcpStream> {
    stream: BufReader<S>,
    number: u32,
}

pub fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

impl Client {
    pub fn connect(address: SocketAddr) -> Client {
        Client::open(connect(address))
    }
}

impl<S: Read + Write> Client<S> {
    pub fn open(stream: S) -> Client<S> {
        let mut client = Client { stream: BufReader::new(stream), number: 0 };
        client.send("open", "relp_version=0\nrelp_software=test\ncommands=syslog");
        assert!(client.line().ends_with(" 200 OK\n"));
        while client.line() != "commands=syslog\n" {}
        client
    }

    pub fn send(&mut self, command: &str, data: &str) {
        self.number += 1;
        self.send_raw(&format!("{} {command} {} {data}\n", self.number, data.len()));
    }

    fn send_raw(&mut self, bytes: &str) {
        self.stream.get_mut().write_all(bytes.as_bytes()).unwrap();
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.stream.read_line(&mut line).unwrap() > 0);
        line
    }

    #[track_caller]
    pub fn expect_ack(&mut self, number: u32) {
        assert_eq!(self.line(), format!("{number} rsp 6 200 OK\n"));
    }

    /// All that the server sends until it closes.
    pub fn rest(&mut self) -> String {
        std::io::read_to_string(&mut self.stream).unwrap()
    }
}

#[test]
fn what_is_acknowledged_is_in_the_file_and_a_close_waits_for_it() {
    let server = Server::start(&["--relp", "0", "--sync-interval", "off", "--severity", "info"]);
    let mut client = Client::connect(server.address_of("relp"));
    client.send("syslog", "<14>Oct 11 22:14:15 box app[1]: two\nlines");
    client.expect_ack(2);
    assert_eq!(messages(&records(&server.path())), ["two\nlines"]);
    client.send_raw("3 syslog 12 <15>filtered\n4 syslog 0\n5 syslog 8 <14>last\n6 close 0\n");
    (3..=5).for_each(|number| client.expect_ack(number));
    assert_eq!(client.rest(), "6 rsp 0\n0 serverclose 0\n");
    assert_eq!(messages(&records(&server.path())), ["two\nlines", "last"]);
}

#[test]
fn sender_with_a_wide_window_gets_every_acknowledgement_in_order() {
    const RECORDS: u32 = 20_000;
    let mut server = Server::start(&["--relp", "0"]);
    let mut client = Client::connect(server.address_of("relp"));
    let mut stream = client.stream.get_ref().try_clone().unwrap();
    let frames: String = (2..2 + RECORDS).map(|n| format!("{n} syslog 5 <14>x\n")).collect();
    let sender = std::thread::spawn(move || stream.write_all(frames.as_bytes()).unwrap());
    (2..2 + RECORDS).for_each(|number| client.expect_ack(number));
    sender.join().unwrap();
    assert_eq!(server.stop().len(), RECORDS as usize);
    assert_eq!(client.rest(), "0 serverclose 0\n");
}

#[test]
fn fault_ends_its_connection_alone_and_is_named_with_its_peer() {
    let mut server = Server::start(&["--relp", "0"]);
    let address = server.address_of("relp");
    let mut bystander = Client::connect(address);
    for (bad, cause) in [
        ("3 launch 0\n", "the unknown RELP command launch"),
        ("3 syslog 2 <14>longer\n", "not as long as it says"),
        ("<14>plain syslog\n", "not a RELP frame"),
    ] {
        let mut client = Client::connect(address);
        let peer = client.stream.get_ref().local_addr().unwrap().to_string();
        client.send_raw(&format!("2 syslog 8 <14>good\n{bad}"));
        client.expect_ack(2);
        assert!(client.rest().ends_with("0 serverclose 0\n"));
        assert!(server.says(cause).contains(&peer));
    }
    bystander.send("syslog", "<14>unharmed");
    bystander.expect_ack(2);
    bystander.send_raw("3 syslog 20 <14>unfinished");
    assert_eq!(messages(&server.stop()), ["good", "good", "good", "unharmed"]);
}

#[cfg(target_os = "linux")]
#[test]
fn nothing_is_acknowledged_while_the_disk_is_full() {
    let server = Server::start(&["--relp", "0"]);
    let mut client = Client::connect(server.address_of("relp"));
    server.set_disk_size(Some(10));
    client.send("syslog", "<14>waits");
    server.says("cannot write to out");
    client.stream.get_ref().set_read_timeout(Some(std::time::Duration::from_millis(300))).unwrap();
    assert!(client.stream.fill_buf().is_err());
    client.stream.get_ref().set_read_timeout(Some(PATIENCE)).unwrap();
    server.set_disk_size(None);
    client.expect_ack(2);
    assert_eq!(messages(&records(&server.path())), ["waits"]);
}

#[test]
fn output_that_cannot_be_synced_is_warned_of() {
    let (server, _output) = Server::start_piped(&["--relp", "0"]);
    server.says("RELP acknowledges what is only written");
}
