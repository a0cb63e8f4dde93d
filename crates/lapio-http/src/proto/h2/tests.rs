//! The state machine, driven frame by frame.

use std::time::{Duration, Instant};

use http::StatusCode;
use lapio::BufMut;
use proptest::prelude::*;

use super::frame::{self, Frame, flag, setting};
use super::{Code, Connection, Fault, Receiver, Step};
use crate::limits::http2::*;
use crate::message::{Request, Response};
use crate::proto::hpack::{Decoder, encoder};

const WHOLE: u8 = flag::END_HEADERS | flag::END_STREAM;
const GET: [(&str, &str); 4] =
    [(":method", "GET"), (":scheme", "https"), (":authority", "a"), (":path", "/")];

/// Bytes of the body that have been passed on, and not yet consumed.
impl Receiver for usize {
    fn receive(&mut self, bytes: &[u8], _: bool) {
        *self += bytes.len();
    }
}

struct Peer {
    server: Connection<usize>,
    request: Request,
    now: Instant,
    out: BufMut,
}

impl Peer {
    fn new() -> Peer {
        let (now, mut out) = (Instant::now(), BufMut::with_capacity(0));
        let server = Connection::new(now, true, &mut out);
        let mut peer = Peer { server, request: Request::default(), now, out };
        peer.server.receive(&mut &*frame::PREFACE, &mut peer.request, now, &mut peer.out).unwrap();
        peer.send(frame::SETTINGS, 0, 0, &[]).unwrap();
        peer.out.clear();
        peer
    }

    fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Result<Step, Fault> {
        let bytes = [&frame::header(payload.len(), kind, flags, stream), payload].concat();
        self.server.receive(&mut &bytes[..], &mut self.request, self.now, &mut self.out)
    }

    fn ask(&mut self, stream: u32, flags: u8, extra: &[(&str, &str)]) -> Result<Step, Fault> {
        let fields =
            GET.iter().chain(extra).map(|(name, value)| (name.as_bytes(), value.as_bytes()));
        self.send(frame::HEADERS, flags, stream, &encoder::compress(fields))
    }

    fn set(&mut self, name: u16, value: u32) {
        let payload = [&name.to_be_bytes()[..], &value.to_be_bytes()].concat();
        self.send(frame::SETTINGS, 0, 0, &payload).unwrap();
    }

    fn answer(&mut self, index: usize, is_last: bool) {
        self.answer_with(StatusCode::OK, index, is_last);
    }

    fn answer_with(&mut self, status: StatusCode, index: usize, is_last: bool) {
        let response = Response::new(status);
        self.server.send_head(index, &response, (&[b'x'; 29], None), is_last, &mut self.out);
    }

    /// Has the stream whose turn it is send `len` bytes, and gives its id.
    fn send_next(&mut self, len: usize) -> Option<u32> {
        let index = self.server.next_to_send(|_| true)?;
        self.server.frame_data(index, len, false).for_each(drop);
        Some(self.server.streams()[index].id())
    }

    /// The frames of this kind that the server has written since the last call: stream and payload.
    fn written(&mut self, kind: u8) -> Vec<(u32, Vec<u8>)> {
        let mut input = &self.out[..];
        let frames = std::iter::from_fn(|| Frame::read(&mut input).unwrap());
        let found = frames.filter(|it| it.kind == kind).map(|it| (it.stream, it.payload.to_vec()));
        let found = found.collect();
        self.out.clear();
        found
    }

    fn resets(&mut self) -> Vec<(u32, u8)> {
        self.written(frame::RST_STREAM).into_iter().map(|(id, code)| (id, code[3])).collect()
    }
}

#[test]
fn the_most_urgent_stream_goes_first_and_equals_take_turns() {
    let mut peer = Peer::new();
    for (index, priority) in ["u=5, i", "x, u=9", "i", "u=6"].into_iter().enumerate() {
        peer.ask(2 * index as u32 + 1, WHOLE, &[("priority", priority)]).unwrap();
        peer.answer(index, false);
    }
    assert_eq!([(); 4].map(|()| peer.send_next(10).unwrap()), [3, 5, 3, 5]);
    peer.send(frame::PRIORITY_UPDATE, 0, 0, b"\0\0\0\x07u=0").unwrap();
    assert_eq!([(); 2].map(|()| peer.send_next(10).unwrap()), [7, 7]);
}

#[test]
fn a_stream_that_waits_its_turn_is_not_reset_but_one_with_no_window_is() {
    let mut peer = Peer::new();
    peer.set(setting::INITIAL_WINDOW_SIZE, 100);
    for (index, priority) in ["u=0", "u=1", "u=7"].into_iter().enumerate() {
        peer.ask(2 * index as u32 + 1, WHOLE, &[("priority", priority)]).unwrap();
        peer.answer(index, false);
    }
    assert_eq!(peer.send_next(100), Some(1));
    let mut check = |socket_was_busy, times| {
        for _ in 0..times {
            assert_eq!(peer.send_next(1), Some(3));
            peer.server.check_progress(socket_was_busy, &mut peer.out);
        }
        peer.resets()
    };
    assert_eq!(check(true, 20), []);
    assert_eq!(check(false, PROGRESS_CHECKS), []);
    assert_eq!(check(false, 1), [(1, Code::Cancel as u8)]);
    assert_eq!(check(false, 20), []);
}

#[test]
fn all_streams_are_reset_when_the_connection_gets_no_window() {
    let mut peer = Peer::new();
    for index in 0..2 {
        peer.ask(2 * index as u32 + 1, WHOLE, &[]).unwrap();
        peer.answer(index, false);
    }
    peer.send_next(frame::INITIAL_WINDOW as usize);
    (0..=PROGRESS_CHECKS).for_each(|_| peer.server.check_progress(false, &mut peer.out));
    assert_eq!(peer.resets(), [3, 1].map(|id| (id, Code::Cancel as u8)));
}

#[test]
fn a_request_that_crosses_the_first_goaway_is_answered_and_a_later_one_is_not() {
    let mut peer = Peer::new();
    peer.server.announce_stop(&mut peer.out);
    assert_eq!(peer.written(frame::GOAWAY), [(0, b"\x7f\xff\xff\xff\0\0\0\0".to_vec())]);
    assert!(matches!(peer.ask(1, WHOLE, &[]), Ok(Step::Request(_))));
    peer.send(frame::PING, flag::ACK, 0, frame::STOP_PING).unwrap();
    assert_eq!(peer.written(frame::GOAWAY), [(0, b"\0\0\0\x01\0\0\0\0".to_vec())]);
    assert_eq!(peer.ask(3, flag::END_HEADERS, &[]), Ok(Step::Handled));
    assert_eq!(peer.send(frame::DATA, 0, 3, b"x"), Ok(Step::Handled));
    assert!(peer.resets().is_empty() && !peer.server.is_finished());
    peer.answer(0, true);
    assert!(peer.server.is_finished());
}

#[test]
fn cookies_are_joined_and_count_as_one_header() {
    let mut peer = Peer::new();
    let Ok(Step::Request(opened)) = peer.ask(1, WHOLE, &[("cookie", "a=b"); 200]) else { panic!() };
    assert_eq!(opened.refusal, None);
    let cookies: Vec<_> = peer.request.headers.get_all("cookie").collect();
    assert_eq!(cookies, [["a=b"; 200].join("; ").as_bytes()]);
}

#[test]
fn a_long_head_is_split_and_answers_a_change_of_table_size() {
    let mut peer = Peer::new();
    peer.set(setting::HEADER_TABLE_SIZE, 100);
    peer.ask(1, WHOLE, &[]).unwrap();
    peer.out.clear();
    let response = Response::new(StatusCode::OK).with_header("X-Long", "x".repeat(40_000));
    peer.server.send_head(0, &response, (&[b'x'; 29], None), true, &mut peer.out);
    let mut input = &peer.out[..];
    let frames: Vec<_> = std::iter::from_fn(|| Frame::read(&mut input).unwrap()).collect();
    let kinds: Vec<_> = frames.iter().map(|frame| (frame.kind, frame.flags)).collect();
    let last = (frame::CONTINUATION, flag::END_HEADERS);
    assert_eq!(kinds, [(frame::HEADERS, flag::END_STREAM), (frame::CONTINUATION, 0), last]);
    let (block, mut lens) =
        (frames.iter().map(|it| it.payload).collect::<Vec<_>>().concat(), vec![]);
    Decoder::new().decode(&block, |_, value, _| lens.push(value.len())).unwrap();
    assert_eq!((block[0], lens), (encoder::NO_TABLE, vec![3, 29, 40_000]));
}

#[test]
fn overhead_is_allowed_for_as_long_as_there_is_work_or_it_is_slow() {
    let mut peer = Peer::new();
    peer.ask(1, WHOLE, &[]).unwrap();
    peer.answer(0, false);
    for _ in 0..2 * OVERHEAD_FRAMES {
        peer.send_next(5).unwrap();
        for stream in [0, 1] {
            peer.send(frame::WINDOW_UPDATE, 0, stream, &[0, 0, 0, 5]).unwrap();
        }
    }
    for _ in 0..2 * OVERHEAD_FRAMES {
        peer.now += Duration::from_secs(1) / OVERHEAD_FRAMES_A_SECOND;
        peer.send(frame::PING, 0, 0, &[0; 8]).unwrap();
    }
    for id in (3..).step_by(2).take(3 * RESETS as usize) {
        peer.now += RESET_WINDOW / RESETS;
        peer.ask(id, WHOLE, &[]).unwrap();
        peer.send(frame::RST_STREAM, 0, id, &[0, 0, 0, 8]).unwrap();
    }
}

#[test]
fn a_client_may_reset_any_number_of_answered_streams_but_not_of_unanswered_ones() {
    let (mut peer, mut ids) = (Peer::new(), (1..).step_by(2));
    let mut cancel = |answer: Option<bool>| {
        let id = ids.next().unwrap();
        peer.ask(id, WHOLE, &[]).unwrap();
        answer.into_iter().for_each(|is_last| peer.answer(0, is_last));
        peer.send(frame::RST_STREAM, 0, id, &[0, 0, 0, 8]).is_ok()
    };
    for answers in [[Some(false); 2], [Some(true); 2], [None, Some(true)]] {
        assert!((0..3 * RESETS).all(|_| answers.into_iter().all(&mut cancel)), "{answers:?}");
    }
    assert_eq!((0..).take_while(|_| cancel(None)).count(), RESETS as usize);
}

#[test]
fn a_refused_upload_is_taken_in_for_a_while_and_may_end_short() {
    let mut peer = Peer::new();
    for (index, id) in [1, 3].into_iter().enumerate() {
        peer.ask(id, flag::END_HEADERS, &[("content-length", "99999999")]).unwrap();
        peer.answer_with(StatusCode::PAYLOAD_TOO_LARGE, index, true);
        peer.server.discard_upload(index, &mut peer.out);
        (0..500).for_each(|_| _ = peer.send(frame::DATA, 0, id, &[0; 16_000]).unwrap());
    }
    peer.send(frame::DATA, flag::END_STREAM, 1, &[]).unwrap();
    peer.server.check_lingering(&mut peer.out);
    assert_eq!(peer.resets(), []);
    peer.server.check_lingering(&mut peer.out);
    assert_eq!(peer.resets(), [(3, Code::NoError as u8)]);
    assert!(peer.server.is_idle() && !peer.server.is_lingering());
}

#[test]
fn an_upload_that_was_accepted_unread_may_not_end_short() {
    let mut peer = Peer::new();
    peer.ask(1, flag::END_HEADERS, &[("content-length", "10")]).unwrap();
    peer.answer(0, true);
    peer.server.discard_upload(0, &mut peer.out);
    peer.send(frame::DATA, flag::END_STREAM, 1, b"test").unwrap();
    assert_eq!(peer.resets(), [(1, Code::Protocol as u8)]);
}

#[test]
fn a_lone_upload_gets_the_largest_window() {
    let mut peer = Peer::new();
    peer.ask(1, flag::END_HEADERS, &[]).unwrap();
    peer.server.consumed(0, 0, &mut peer.out);
    let increment = (STREAM_WINDOW - FIRST_WINDOW).to_be_bytes();
    assert_eq!(peer.written(frame::WINDOW_UPDATE), [(1, increment.into())]);
}

proptest! {
    #![proptest_config(crate::message::syntax::seeded())]

    /// As the client counts them. So whatever the others hold, a stream that is read can go on.
    #[test]
    fn streams_are_never_granted_more_than_the_connection_has(
        steps in prop::collection::vec((0..STREAMS, any::<bool>()), 0..60),
        at_first in 1..STREAMS,
    ) {
        let (mut peer, mut connection, mut windows) = (Peer::new(), CONNECTION_WINDOW, Vec::new());
        let id = |index: usize| 2 * index as u32 + 1;
        for (step, (index, is_read)) in steps.into_iter().enumerate() {
            while windows.len() < if step < 30 { at_first } else { STREAMS } {
                peer.ask(id(windows.len()), flag::END_HEADERS, &[]).unwrap();
                windows.push(FIRST_WINDOW);
            }
            let index = index % windows.len();
            while let len @ 1.. = windows[index].min(16_384) {
                peer.send(frame::DATA, 0, id(index), &[0; 16_384][..len as usize]).unwrap();
                (windows[index], connection) = (windows[index] - len, connection - len);
            }
            if is_read {
                let read = std::mem::take(&mut peer.server.streams()[index].value);
                peer.server.consumed(index, read, &mut peer.out);
            }
            for (stream, increment) in peer.written(frame::WINDOW_UPDATE) {
                let window = if stream == 0 { &mut connection } else { &mut windows[stream as usize / 2] };
                *window += u32::from_be_bytes(increment.try_into().unwrap());
            }
            prop_assert!(windows.iter().sum::<u32>() <= connection);
            prop_assert!(!is_read || windows[index] >= FIRST_WINDOW);
        }
    }
}

proptest! {
    #![proptest_config(crate::message::syntax::seeded())]

    /// However bodies are read, dropped or reset, the client is never left without its window, and
    /// never gets more than it.
    #[test]
    fn every_byte_of_the_receive_window_comes_back(
        steps in prop::collection::vec((0..8, 0..4_usize, 0..16_000_usize), 0..120),
    ) {
        let (mut peer, mut next_id) = (Peer::new(), 1);
        let mut window = CONNECTION_WINDOW;
        let granted = |peer: &mut Peer| -> u32 {
            let updates = peer.written(frame::WINDOW_UPDATE).into_iter().filter(|(id, _)| *id == 0);
            updates.map(|(_, increment)| u32::from_be_bytes(increment.try_into().unwrap())).sum()
        };
        for (step, index, len) in steps {
            let Some(stream) = peer.server.streams().get_mut(index) else {
                peer.ask(next_id, flag::END_HEADERS, &[]).unwrap();
                next_id += 2;
                continue;
            };
            let (id, len) = (stream.id(), len.min(window as usize));
            match step {
                0 => {
                    let read = std::mem::take(&mut stream.value);
                    peer.server.consumed(index, read, &mut peer.out);
                }
                1 => {
                    stream.value = 0;
                    peer.server.discard_upload(index, &mut peer.out);
                }
                2 => drop(peer.send(frame::RST_STREAM, 0, id, &[0; 4]).unwrap()),
                3 => peer.answer(index, true),
                _ => {
                    let padded = if len > 9 { flag::PADDED } else { 0 };
                    let flags = if step == 4 { flag::END_STREAM } else { padded };
                    let id = if step == 5 { 1 } else { id };
                    peer.send(frame::DATA, flags, id, &vec![7; len]).unwrap();
                    window -= len as u32;
                }
            }
            window += granted(&mut peer);
            prop_assert!(window <= CONNECTION_WINDOW);
        }
        while !peer.server.is_idle() {
            peer.server.reset(0, Code::Cancel, &mut peer.out);
        }
        window += granted(&mut peer);
        prop_assert!(window >= CONNECTION_WINDOW / 4 * 3);
    }
}
