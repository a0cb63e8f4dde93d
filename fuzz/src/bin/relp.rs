//! A RELP session, from bytes to messages and replies. The first byte chooses the size of a read.
//!
//! The messages and replies are the same however the stream is split. Each sync frees its own
//! acknowledgements and no others, and no reply holds a control character.

#![no_main]

#[allow(dead_code)]
#[path = "../../../crates/lapio-cli/src/logd"]
mod logd {
    pub mod framing;
    pub mod relp;
    pub mod zlib;
}

use logd::framing::Frame;
use logd::relp::{Fault, Session, Store};

const LIMIT: usize = 64;
/// The replies to a message that is whole, and to one that was cut.
const ACKS: [&[u8]; 2] = [b" rsp 6 200 OK\n", b" bytes are stored\n"];

/// A message's ticket is its place in the list, from 1.
#[derive(Debug, Default, PartialEq)]
struct Messages(Vec<Vec<u8>>);

impl Store for Messages {
    fn store(&mut self, frame: Option<Frame<'_>>) -> u64 {
        self.0.push(frame.map_or(Vec::new(), |frame| frame.bytes.to_vec()));
        self.0.len() as u64
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [read_size, stream @ ..] = input else { return };
    let whole = outcome(stream, usize::MAX);
    assert_eq!(whole, outcome(stream, usize::from(read_size % 16) + 1));

    let (messages, replies, _) = whole;
    let mut unread = stream;
    for message in &messages.0 {
        assert!(message.len() <= LIMIT);
        let start =
            memchr::memmem::find(unread, message).expect("messages are the stream's own bytes");
        unread = &unread[start + message.len()..];
    }
    assert!(replies.iter().all(|&byte| byte == b'\n' || (b' '..=b'~').contains(&byte)));
});

fn outcome(stream: &[u8], read_size: usize) -> (Messages, Vec<u8>, Option<Fault>) {
    let (mut session, mut messages, mut replies) =
        (Session::new(LIMIT), Messages::default(), Vec::new());
    let fault =
        stream.chunks(read_size).try_for_each(|read| session.push(read, &mut messages)).err();
    for synced in 0..=messages.0.len() {
        session.release(synced as u64, |bytes| replies.extend(bytes));
        let acknowledged =
            ACKS.iter().flat_map(|ack| memchr::memmem::find_iter(&replies, ack)).count();
        assert_eq!(acknowledged, synced, "each sync frees its own acknowledgement, and no other");
    }
    assert_eq!(session.held_len(), 0);
    (messages, replies, fault)
}
