//! Long messages, and the memory that all senders share for them.

use crate::relp::Client;
use crate::support::*;
use std::io::Write;
use std::thread;

#[test]
fn stack_trace_of_a_megabyte_is_whole_and_a_longer_one_is_not_called_ok() {
    let mut server = Server::start(&["--relp", "0"]);
    let mut client = Client::connect(server.address_of("relp"));
    let text = "x".repeat(1_000_000);
    server.send_tcp(format!("<14>{text}\n{} <14>{text}", text.len() + 4));
    server.record(2);
    client.send("syslog", &format!("<14>{text}"));
    client.expect_ack(2);
    client.send("syslog", &format!("<14>{text}{text}"));
    assert!(client.line().contains(" 500 only its first 1048576 bytes"));
    let records = server.stop();
    assert!(messages(&records[..3]) == [&text; 3]);
    let marks: Vec<_> = records.iter().map(|record| record.get("truncated").is_some()).collect();
    assert_eq!(marks, [false, false, false, true]);
}

#[test]
fn more_long_messages_than_the_budget_holds_wait_their_turn_and_short_ones_do_not() {
    let mut server = Server::start(&[]);
    let half = "x".repeat(20_000);
    let mut streams: Vec<_> = (0..100).map(|_| server.connect()).collect();
    streams.iter_mut().for_each(|stream| write!(stream, "<14>{half}").unwrap());
    server.send_tcp("<14>short\n");
    assert_eq!(server.record(1)["message"], "short");
    // The last ones first, since those have to wait for the others.
    streams.into_iter().rev().for_each(|mut stream| writeln!(stream, "{half}").unwrap());
    assert!(messages(&server.stop()[1..]) == [&half.repeat(2); 100]);
}

#[test]
fn senders_that_stall_in_a_long_message_do_not_keep_others_waiting_for_ever() {
    let server = Server::start(&[]);
    let text = "x".repeat(20_000);
    let mut stalled: Vec<_> = (0..64).map(|_| server.connect()).collect();
    stalled.iter_mut().for_each(|stream| write!(stream, "<14>{text}").unwrap());
    server.send_tcp("<14>short\n");
    server.record(1);
    thread::sleep(std::time::Duration::from_millis(200));
    let whole = "y".repeat(70_000);
    server.send_tcp(format!("<14>{whole}\n"));
    server.says("left a long message unfinished");
    assert_eq!(server.record(2)["truncated"], true);
    assert!((3..=66).any(|count| server.record(count)["message"] == whole));
}
