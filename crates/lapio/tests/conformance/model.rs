//! Random calls, drops, timeouts and closes on both ends of a connection, checked against a plain model: each
//! direction is one string of bytes, and a receive returns the front of it.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::time::Duration;

use lapio::framing::FrameReader;
use lapio::fs::File;
use lapio::net::TcpStream;
use lapio::time::timeout;
use lapio::{Buf, BufMut, Op};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::harness::{Case, WATCHDOG};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![Case::plain(stream_pair_behaves_as_two_strings_of_bytes)]
}

const SCRIPTS: u32 = 96;
const MAX_LEN: usize = 400_000;
const BRIEFLY: Duration = Duration::from_micros(50);

#[derive(Clone, Copy, Debug)]
enum Receive {
    Any,
    AtMost(usize),
    Exact(usize),
    Until { delimiter: u8, max: usize },
    Into(usize),
}

#[derive(Clone, Copy, Debug)]
enum Fate {
    Drop,
    TimeOut,
    AwaitAtTheEnd,
}

#[derive(Clone, Debug)]
enum Action {
    Send(usize, Fate),
    SendFile(usize, Fate),
    SendVectored(Vec<usize>, Fate),
    Batch(Vec<usize>),
    Defer(usize, Fate),
    Coalesce(bool),
    Shutdown,
    Start(Receive),
    /// Drops a started receive, chosen modulo their number.
    Drop(usize),
    /// Awaits the oldest started receive, under a timeout if the model says that it cannot end yet.
    Finish,
    /// Awaits the oldest started receive under a timeout, whether or not it can end.
    Race,
    Unread(usize),
    /// Reads this many bytes through a new `FrameReader`, under a timeout, and drops it.
    Frame(usize),
    Turn,
}

fn actions() -> impl Strategy<Value = Action> {
    let len = || prop_oneof![4 => 0..20_usize, 3 => 0..20_000_usize, 1 => 0..MAX_LEN];
    let lens = || prop::collection::vec(len(), 0..4);
    let fate = || prop_oneof![Just(Fate::Drop), Just(Fate::TimeOut), Just(Fate::AwaitAtTheEnd)];
    let receive = prop_oneof![
        Just(Receive::Any),
        len().prop_map(|len| Receive::AtMost(len + 1)),
        len().prop_map(Receive::Exact),
        (any::<u8>(), 1..1000_usize).prop_map(|(delimiter, max)| Receive::Until { delimiter, max }),
        (1..20_000_usize).prop_map(Receive::Into),
    ];
    prop_oneof![
        8 => (len(), fate()).prop_map(|(len, fate)| Action::Send(len, fate)),
        2 => (len(), fate()).prop_map(|(len, fate)| Action::SendFile(len, fate)),
        2 => (lens(), fate()).prop_map(|(lens, fate)| Action::SendVectored(lens, fate)),
        2 => lens().prop_map(Action::Batch),
        4 => (len(), fate()).prop_map(|(len, fate)| Action::Defer(len, fate)),
        2 => prop::bool::weighted(0.7).prop_map(Action::Coalesce),
        1 => Just(Action::Shutdown),
        20 => receive.prop_map(Action::Start),
        6 => any::<usize>().prop_map(Action::Drop),
        10 => Just(Action::Finish),
        4 => Just(Action::Race),
        2 => len().prop_map(Action::Unread),
        3 => len().prop_map(Action::Frame),
        4 => Just(Action::Turn),
    ]
}

/// What the model says that a receive does.
#[derive(Debug)]
enum Verdict {
    Waits,
    Fails(ErrorKind),
    Returns(std::ops::RangeInclusive<usize>),
}

type Started = (Receive, Pin<Box<dyn Future<Output = io::Result<Buf>>>>);

/// One direction of the connection, and its model.
struct Direction {
    sender: TcpStream,
    receiver: TcpStream,
    sends: Vec<Op<()>>,
    receives: VecDeque<Started>,
    /// Sent, and not yet returned by a receive.
    owed: Vec<u8>,
    ended: bool,
}

/// The bytes that are sent, in memory and in a file.
struct Source {
    bytes: Buf,
    file: File,
    random: Random,
}

impl Source {
    fn take(&mut self, len: usize) -> (u64, Buf) {
        let offset = self.random.below(MAX_LEN as u64);
        (offset, self.bytes.slice(offset as usize..offset as usize + len))
    }
}

impl Direction {
    fn new(sender: &TcpStream, receiver: &TcpStream) -> Direction {
        let (sender, receiver) = (sender.clone(), receiver.clone());
        Direction {
            sender,
            receiver,
            sends: Vec::new(),
            receives: VecDeque::new(),
            owed: Vec::new(),
            ended: false,
        }
    }

    async fn act(&mut self, action: Action, source: &mut Source) {
        let mut owe = |len| {
            let (offset, bytes) = source.take(len);
            self.owed.extend_from_slice(&bytes);
            (offset, bytes)
        };
        match action {
            Action::Send(..)
            | Action::SendFile(..)
            | Action::SendVectored(..)
            | Action::Batch(_)
            | Action::Defer(..)
                if self.ended => {}
            Action::Send(len, fate) => {
                let send = self.sender.send(owe(len).1);
                self.dispose(send, fate).await;
            }
            Action::SendFile(len, fate) => {
                let (offset, _) = owe(len);
                self.dispose(self.sender.send_file(&source.file, offset, len as u64), fate).await;
            }
            Action::SendVectored(lens, fate) => {
                let send = self.sender.send_vectored(lens.into_iter().map(|len| owe(len).1));
                self.dispose(send, fate).await;
            }
            Action::Batch(lens) => {
                lapio::batch(|| {
                    self.sends.extend(lens.into_iter().map(|len| self.sender.send(owe(len).1)))
                });
            }
            Action::Defer(len, fate) => {
                let send = defer_on_a_busy_loop(|| self.sender.send(owe(len).1));
                self.dispose(send, fate).await;
            }
            Action::Coalesce(coalescing) => self.sender.set_coalescing(coalescing),
            Action::Shutdown if self.ended => {}
            Action::Shutdown => {
                self.ended = true;
                self.sends.push(self.sender.shutdown_write());
            }
            Action::Start(receive) => self.start(receive),
            Action::Drop(index) => drop(self.receives.remove(index % self.receives.len().max(1))),
            Action::Finish => self.finish(false).await,
            Action::Race => self.finish(true).await,
            Action::Unread(len) if self.receives.is_empty() => {
                let (_, bytes) = source.take(len);
                self.owed = [&bytes, &self.owed[..]].concat();
                self.receiver.unread(bytes);
            }
            Action::Frame(len) if self.receives.is_empty() => {
                let mut reader = FrameReader::new(self.receiver.clone(), MAX_LEN);
                match timeout(10 * BRIEFLY, reader.exact(len)).await {
                    Ok(Ok(bytes)) => assert_bytes(bytes, self.owed.drain(..len).as_slice()),
                    Ok(Err(_)) => assert!(self.ended && self.owed.len() < len),
                    Err(_) => {}
                }
            }
            Action::Unread(_) | Action::Frame(_) | Action::Turn => lapio::task::yield_now().await,
        }
    }

    async fn dispose(&mut self, send: Op<()>, fate: Fate) {
        match fate {
            Fate::Drop => drop(send),
            Fate::TimeOut => timeout(BRIEFLY, send).await.unwrap_or(Ok(())).unwrap(),
            Fate::AwaitAtTheEnd => self.sends.push(send),
        }
    }

    fn start(&mut self, receive: Receive) {
        self.receives.push_back(match receive {
            Receive::Any => (receive, Box::pin(self.receiver.recv())),
            Receive::AtMost(len) => (receive, Box::pin(self.receiver.recv_at_most(len))),
            Receive::Exact(len) => (receive, Box::pin(self.receiver.recv_exact(len))),
            Receive::Until { delimiter, max } => {
                (receive, Box::pin(self.receiver.recv_until(vec![delimiter], max)))
            }
            Receive::Into(capacity) => {
                let buffer = BufMut::with_capacity(capacity);
                let (receive, op) =
                    (Receive::Into(buffer.capacity()), self.receiver.recv_into(buffer));
                (receive, Box::pin(async { op.await.map(BufMut::freeze) }))
            }
        });
    }

    fn verdict(&self, receive: Receive) -> Verdict {
        let owed = self.owed.len();
        match receive {
            Receive::Any if owed > 0 => Verdict::Returns(1..=owed),
            Receive::AtMost(most) | Receive::Into(most) if owed > 0 => {
                Verdict::Returns(1..=owed.min(most))
            }
            Receive::Any | Receive::AtMost(_) | Receive::Into(_) if self.ended => {
                Verdict::Returns(0..=0)
            }
            Receive::Exact(len) if owed >= len => Verdict::Returns(len..=len),
            Receive::Until { delimiter, max }
                if let Some(at) =
                    self.owed.iter().take(max).position(|&byte| byte == delimiter) =>
            {
                Verdict::Returns(at + 1..=at + 1)
            }
            Receive::Until { max, .. } if owed >= max => Verdict::Fails(ErrorKind::InvalidData),
            _ if self.ended => Verdict::Fails(ErrorKind::UnexpectedEof),
            _ => Verdict::Waits,
        }
    }

    async fn finish(&mut self, race: bool) {
        let Some((receive, op)) = self.receives.pop_front() else { return };
        let verdict = self.verdict(receive);
        let hasty = race || matches!(verdict, Verdict::Waits);
        match (timeout(if hasty { BRIEFLY } else { WATCHDOG / 4 }, op).await, verdict) {
            (Err(_), _) if hasty => {}
            (Ok(Err(error)), Verdict::Fails(kind)) => assert_eq!(error.kind(), kind),
            (Ok(Ok(bytes)), Verdict::Returns(lens)) if lens.contains(&bytes.len()) => {
                assert_bytes(&bytes, &self.owed[..bytes.len()]);
                self.owed.drain(..bytes.len());
            }
            (outcome, verdict) => {
                let outcome = outcome.map(|result| result.map(|bytes| bytes.len()));
                panic!("{receive:?} gave {outcome:?}, and the model says {verdict:?}");
            }
        }
    }
}

async fn play(script: Vec<(bool, Action)>, close: bool, mut source: Source) -> io::Result<()> {
    let (near, far) = narrow_pair().await?;
    let mut directions = [Direction::new(&near, &far), Direction::new(&far, &near)];
    for (backward, action) in script {
        directions[usize::from(backward)].act(action, &mut source).await;
    }

    // The near end goes away with whatever it has not read. The far end must still get all that it is owed.
    let [Direction { sender, receiver: _, mut sends, receives, owed, .. }, backward] = directions;
    drop((sender, receives, backward));
    if close {
        sends.push(near.close());
    } else {
        drop(near);
        sends.clear();
    }
    assert_bytes(&far.recv_exact(owed.len()).await?, &owed);
    // Its own sends may have drawn a reset by now.
    assert!(far.recv().await.map_or(true, |bytes| bytes.is_empty()));
    for send in sends {
        send.await?;
    }
    far.abort();
    Ok(())
}

fn stream_pair_behaves_as_two_strings_of_bytes() -> io::Result<()> {
    let (folder, bytes) = (Folder::new(), Buf::from(pattern(1, 2 * MAX_LEN)));
    let file = lapio::run(folder.file("source", &bytes))?;
    let config = Config {
        cases: SCRIPTS,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_time: 30_000,
        ..Config::default()
    };
    let scripts =
        (prop::collection::vec((prop::bool::weighted(0.3), actions()), 0..60), any::<bool>());
    let outcome = TestRunner::new(config).run(&scripts, |(script, close)| {
        let source = Source { bytes: bytes.clone(), file: file.clone(), random: Random(1) };
        Ok(lapio::run(play(script, close, source))?)
    });
    outcome.map_err(|failure| io::Error::other(failure.to_string()))
}
