//! The server's side of RELP, in which each message is numbered and acknowledged. There is no I/O
//! here, and the result never depends on how the stream was split into reads.
//!
//! A frame is `NUMBER COMMAND LENGTH[ DATA]` and LF. A session is `open`, any number of `syslog`,
//! and `close`.

use super::framing::{Frame, Partial};
use std::collections::VecDeque;
use std::fmt;
use std::io::Write;

/// The protocol allows nine digits in a number or a length.
pub const LARGEST_NUMBER: u32 = 999_999_999;
const LONGEST_COMMAND: usize = 32;
/// Released versions of librelp speak version 0, and refuse a reply that is later than their own.
const LATEST_VERSION: u32 = 1;
/// How the reply to a message that was too long starts.
pub const CUT: &str = "500 only its first";
const INFALLIBLE: &str = "writing to memory cannot fail";

/// Why a session cannot go on.
#[derive(Debug, PartialEq)]
pub enum Fault {
    Malformed(&'static str),
    /// Its name has only ASCII letters.
    UnknownCommand(String),
    Refused(&'static str),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Fault::Malformed(why) => write!(f, "it sent what is not a RELP frame: {why}"),
            Fault::UnknownCommand(name) => write!(f, "it sent the unknown RELP command {name}"),
            Fault::Refused(why) => write!(f, "its RELP session {why}"),
        }
    }
}

#[derive(Clone, Copy)]
enum State {
    /// `None` before the first digit.
    Number(Option<u32>),
    Command,
    Length(Option<u32>),
    /// This many bytes to go, before the final LF.
    Data(usize),
    Closed,
}

/// Where a session's messages go.
pub trait Store {
    /// Returns the message's ticket: a number that never goes down, for [`Session::release`].
    /// The frame is `None` for a blank message.
    fn store(&mut self, frame: Option<Frame<'_>>) -> u64;
}

pub struct Session {
    state: State,
    is_open: bool,
    number: u32,
    command: String,
    data: Partial,
    /// Replies that are held back, in the order of their commands.
    held: Vec<u8>,
    /// The length of each run of them, with the ticket that it waits for.
    runs: VecDeque<(u64, usize)>,
}

impl Session {
    pub fn new(limit: usize) -> Session {
        Session {
            state: State::Number(None),
            is_open: false,
            number: 0,
            command: String::new(),
            data: Partial::new(limit),
            held: Vec::new(),
            runs: VecDeque::new(),
        }
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed)
    }

    /// The start of a command's data that is not finished.
    pub fn unfinished(&self) -> &[u8] {
        self.data.bytes()
    }

    /// The size of the replies that are held back.
    pub fn held_len(&self) -> usize {
        self.held.len()
    }

    /// Obeys each command that `input` completes. An unfinished one is never stored: its sender
    /// will send it again.
    pub fn push(&mut self, mut input: &[u8], store: &mut impl Store) -> Result<(), Fault> {
        while !input.is_empty() {
            input = &input[self.step(input, store)?..];
        }
        Ok(())
    }

    /// Gives `send` the replies that were waiting for tickets up to `synced`.
    pub fn release(&mut self, synced: u64, send: impl FnOnce(&[u8])) {
        let mut len = 0;
        while let Some((_, run)) = self.runs.pop_front_if(|(ticket, _)| *ticket <= synced) {
            len += run;
        }
        if len > 0 {
            send(&self.held[..len]);
            self.held.drain(..len);
        }
        if self.held.is_empty() {
            self.held = Vec::new();
        }
    }

    /// Ends the session from this side, after the replies that are held.
    pub fn close(&mut self) {
        if !self.is_closed() && self.is_open {
            self.hold(0, |out| out.write_all(b"0 serverclose 0\n"));
        }
        self.state = State::Closed;
    }

    /// Ends the session, and acknowledges nothing more.
    pub fn abandon(&mut self) {
        self.held.clear();
        self.runs.clear();
        self.close();
    }

    /// Returns how much of `input` it used.
    fn step(&mut self, input: &[u8], store: &mut impl Store) -> Result<usize, Fault> {
        let byte = input[0];
        self.state = match (self.state, byte) {
            (State::Closed, _) => return Ok(input.len()),

            (State::Number(None), b'\n') => State::Number(None),
            (State::Number(so_far), b'0'..=b'9') => State::Number(Some(with_digit(so_far, byte)?)),
            (State::Number(Some(number)), b' ') => {
                self.number = number;
                self.command.clear();
                State::Command
            }
            (State::Number(_), _) => return Err(Fault::Malformed("it starts with no number")),

            (State::Command, b' ') if !self.command.is_empty() => State::Length(None),
            (State::Command, _)
                if byte.is_ascii_alphabetic() && self.command.len() < LONGEST_COMMAND =>
            {
                self.command.push(byte.into());
                State::Command
            }
            (State::Command, _) => return Err(Fault::Malformed("it has no command")),

            (State::Length(so_far), b'0'..=b'9') => State::Length(Some(with_digit(so_far, byte)?)),
            (State::Length(Some(len)), b' ') => State::Data(len as usize),
            (State::Length(Some(0)), _) => {
                self.state = State::Data(0);
                return Ok(0);
            }
            (State::Length(_), _) => return Err(Fault::Malformed("it has no length")),

            (State::Data(left), _) if left >= input.len() => {
                self.data.keep(input);
                self.state = State::Data(left - input.len());
                return Ok(input.len());
            }
            (State::Data(left), _) if input[left] == b'\n' => {
                self.state = State::Number(None);
                return self.obey(&input[..left], store).map(|()| left + 1);
            }
            (State::Data(_), _) => return Err(Fault::Malformed("it is not as long as it says")),
        };
        Ok(1)
    }

    /// Acts on the command whose data ends with `tail`.
    fn obey(&mut self, tail: &[u8], store: &mut impl Store) -> Result<(), Fault> {
        let number = self.number;
        let outcome = match (self.command.as_str(), self.is_open) {
            ("syslog", true) => {
                let is_cut = |frame: Option<Frame<'_>>| frame.is_some_and(|frame| frame.cut);
                match self.data.complete(tail, |frame| (store.store(frame), is_cut(frame))) {
                    (ticket, false) => {
                        self.hold(ticket, |out| writeln!(out, "{number} rsp 6 200 OK"))
                    }
                    (ticket, true) => {
                        let limit = self.data.limit();
                        self.reply(ticket, &format!("{CUT} {limit} bytes are stored"));
                    }
                }
                Ok(())
            }
            ("open", false) => self.data.complete(tail, version_offered).map(|version| {
                self.is_open = true;
                self.reply(
                    0,
                    &format!(
                        "200 OK\nrelp_version={version}\nrelp_software=lapio\ncommands=syslog"
                    ),
                );
            }),
            ("close", _) => {
                self.hold(0, |out| writeln!(out, "{number} rsp 0"));
                self.close();
                Ok(())
            }
            ("syslog", false) => Err(Fault::Refused("was not opened")),
            ("open", true) => Err(Fault::Refused("was opened twice")),
            (name, _) => Err(Fault::UnknownCommand(name.into())),
        };
        outcome.inspect_err(|fault| self.reply(0, &format!("500 {fault}")))
    }

    fn reply(&mut self, ticket: u64, text: &str) {
        let number = self.number;
        self.hold(ticket, |out| writeln!(out, "{number} rsp {} {text}", text.len()));
    }

    /// A reply with ticket 0 waits only for those before it.
    fn hold(&mut self, ticket: u64, write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) {
        let before = self.held.len();
        write(&mut self.held).expect(INFALLIBLE);
        let len = self.held.len() - before;
        match self.runs.back_mut() {
            Some((last, run)) if *last >= ticket => *run += len,
            _ => self.runs.push_back((ticket, len)),
        }
    }
}

fn with_digit(so_far: Option<u32>, digit: u8) -> Result<u32, Fault> {
    match so_far.unwrap_or(0) {
        value if value <= LARGEST_NUMBER / 10 => Ok(value * 10 + u32::from(digit - b'0')),
        _ => Err(Fault::Malformed("it has a number of more than nine digits")),
    }
}

/// The version to speak, given the lines of an `open`.
fn version_offered(offers: Option<Frame<'_>>) -> Result<u32, Fault> {
    let offers = String::from_utf8_lossy(offers.map_or(&[], |frame| frame.bytes));
    let offer = |name| offers.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    let version = offer("relp_version").and_then(|version| version.parse::<u32>().ok());
    let version = version.ok_or(Fault::Refused("offers no relp_version"))?;
    if !offer("commands").is_some_and(|names| names.split(',').any(|name| name == "syslog")) {
        return Err(Fault::Refused("does not offer the syslog command"));
    }
    Ok(version.min(LATEST_VERSION))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    const LIMIT: usize = 40;
    const OPEN: &str = "1 open 30 relp_version=0\ncommands=syslog\n";
    const OPENED: &str = "1 rsp 57 200 OK\nrelp_version=0\nrelp_software=lapio\ncommands=syslog\n";

    /// A message's ticket is its place in the list, from 1. One that is cut ends in `…`.
    impl Store for Vec<String> {
        fn store(&mut self, frame: Option<Frame<'_>>) -> u64 {
            let mark = if frame.is_some_and(|frame| frame.cut) { "…" } else { "" };
            self.push(String::from_utf8_lossy(frame.map_or(&[], |f| f.bytes)).into_owned() + mark);
            self.len() as u64
        }
    }

    fn released(session: &mut Session, synced: u64) -> String {
        let mut replies = String::new();
        session.release(synced, |bytes| replies += str::from_utf8(bytes).unwrap());
        replies
    }

    /// The messages, the replies and the fault of `stream`, read `size` bytes at a time.
    fn outcome(stream: &str, size: usize) -> (Vec<String>, String, Option<Fault>) {
        let (mut session, mut messages) = (Session::new(LIMIT), Vec::new());
        let mut reads = stream.as_bytes().chunks(size);
        let fault = reads.try_for_each(|read| session.push(read, &mut messages)).err();
        (messages, released(&mut session, u64::MAX), fault)
    }

    #[test]
    fn each_reply_waits_for_its_ticket_and_for_the_replies_before_it() {
        let (mut session, mut messages) = (Session::new(LIMIT), Vec::new());
        let stream = format!("{OPEN}2 syslog 3 a\nb\n3 syslog 0\n4 close 0\n5 syslog 1 c\n");
        session.push(stream.as_bytes(), &mut messages).unwrap();
        assert_eq!(messages, ["a\nb", ""]);
        assert_eq!(released(&mut session, 0), OPENED);
        assert_eq!(released(&mut session, 0), "");
        assert_eq!(released(&mut session, 1), "2 rsp 6 200 OK\n");
        assert_eq!(released(&mut session, 2), "3 rsp 6 200 OK\n4 rsp 0\n0 serverclose 0\n");
        assert_eq!((session.is_closed(), session.held_len()), (true, 0));
    }

    #[test]
    fn faults_are_named_and_store_nothing() {
        for (before, frame, words) in [
            ("", "<14>hello\n", "no number"),
            ("", "1 syslog 2 hi\n", "was not opened"),
            ("", "1 open 14 relp_version=0\n", "syslog command"),
            ("", "1 open 0\n", "no relp_version"),
            (OPEN, OPEN, "opened twice"),
            (OPEN, "2 starttls 0\n", "unknown RELP command starttls"),
            (OPEN, "2 sys\x1blog 0\n", "no command"),
            (OPEN, "2 syslog x\n", "no length"),
            (OPEN, "2 syslog 2 hello\n", "as long as it says"),
            (OPEN, "2 syslog 1000000000 a", "nine digits"),
        ] {
            let (messages, replies, fault) = outcome(&format!("{before}{frame}"), 1);
            assert!(fault.unwrap().to_string().contains(words), "{frame:?}");
            assert!(messages.is_empty() && !replies.contains("rsp 6 200"), "{frame:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_message_is_stored_and_acknowledged_once(
            texts in prop::collection::vec("<[ -~\n]{0,50}[!-~]", 0..10),
            size in 1..80usize,
        ) {
            let numbered = || (2..).zip(&texts);
            let frames = numbered().map(|(n, text)| format!("{n} syslog {} {text}\n", text.len()));
            let replies = numbered().map(|(n, text)| match text.len() {
                ..=LIMIT => format!("{n} rsp 6 200 OK\n"),
                _ => format!("{n} rsp 38 500 only its first 40 bytes are stored\n"),
            });
            let messages = texts.iter().map(|text| match text.len() {
                ..=LIMIT => text.clone(),
                _ => format!("{}…", &text[..LIMIT]),
            });
            let expected = (messages.collect(), format!("{OPENED}{}", replies.collect::<String>()), None);
            prop_assert_eq!(outcome(&format!("{OPEN}{}", frames.collect::<String>()), size), expected);
        }

        #[test]
        fn any_stream_has_the_same_outcome_however_it_is_read(
            rest in "([0-9] |syslog |close |[0-3] ?|a|\n){0,20}",
            size in 1..20usize,
        ) {
            let stream = format!("{OPEN}{rest}");
            prop_assert_eq!(outcome(&stream, size), outcome(&stream, usize::MAX));
        }
    }
}
