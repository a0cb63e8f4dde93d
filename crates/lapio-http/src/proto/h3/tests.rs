use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Method, StatusCode, Version};
use lapio::BufMut;
use proptest::prelude::*;

use super::frame::{
    self, CANCEL_PUSH, DATA, GOAWAY, HEADERS, MAX_PUSH_ID, PRIORITY_UPDATE, SETTINGS,
};
use super::*;
use crate::limits::http2::{OVERHEAD_FRAMES, OVERHEAD_FRAMES_A_SECOND};
use crate::limits::http3::{BLOCK_BYTES, CONTROL_FRAME_BYTES, STREAM_OVERHEAD_BYTES};
use crate::message::{Headers, Request, Response, SharedHeaders};
use crate::proto::qpack::{self, encoder};

/// A type of frame, stream or setting that will never have a meaning.
const RESERVED: u64 = 0x21 + 0x1f * 1_000_000;

const POST: [(&str, &str); 4] =
    [(":method", "POST"), (":scheme", "https"), (":authority", "a"), (":path", "/b")];

fn written(write: impl FnOnce(&mut BufMut)) -> Vec<u8> {
    let mut out = BufMut::with_capacity(0);
    write(&mut out);
    out.to_vec()
}

fn varints(numbers: &[u64]) -> Vec<u8> {
    written(|out| numbers.iter().for_each(|&number| frame::write_varint(number, out)))
}

fn frame(kind: u64, payload: &[u8]) -> Vec<u8> {
    [&varints(&[kind, payload.len() as u64]), payload].concat()
}

fn headers(fields: &[(&str, &str)]) -> Vec<u8> {
    let lines = encoder::compress(fields.iter().map(|it| (it.0.as_bytes(), it.1.as_bytes())));
    frame(HEADERS, &[&encoder::PREFIX, &*lines].concat())
}

fn post(fields: &[(&str, &str)]) -> Vec<u8> {
    headers(&[&POST, fields].concat())
}

#[derive(Debug, Default)]
struct Received {
    request: Request,
    head: Option<Head>,
    body: Vec<u8>,
    trailers: Headers,
}

/// Reads a whole stream that comes in chunks of `len` bytes.
fn receive(stream: &[u8], len: usize) -> Result<Received, Error> {
    let (mut reader, mut got) = (RequestStream::default(), Received::default());
    for mut chunk in stream.chunks(len).map(Bytes::copy_from_slice) {
        while let Some(part) = reader.read(&mut chunk)? {
            match part {
                Part::Head(it) => {
                    got.head = Some(reader.decode_head(&it, &mut got.request, true)?)
                }
                Part::Data(data) if data.is_empty() => panic!("empty data"),
                Part::Data(data) => got.body.extend(data),
                Part::Trailers(block) => got.trailers = decode_trailers(&block)?,
            }
        }
        assert!(chunk.is_empty());
    }
    reader.finish().map(|()| got)
}

#[test]
fn integers_are_those_of_the_rfc() {
    for (bytes, number) in [
        (&b"\xc2\x19\x7c\x5e\xff\x14\xe8\x8c"[..], 151_288_809_941_952_652),
        (b"\x9d\x7f\x3e\x7d", 494_878_333),
        (b"\x7b\xbd", 15_293),
        (b"\x25", 37),
    ] {
        assert_eq!(frame::read_varint(&mut &*bytes), Some(number));
        assert_eq!(frame::read_varint(&mut &bytes[..bytes.len() - 1]), None);
        assert_eq!(varints(&[number]), bytes);
    }
    assert_eq!(frame::read_varint(&mut &b"\x40\x25"[..]), Some(37));
}

#[test]
fn a_head_becomes_a_request() {
    let fields =
        [("cookie", "a=1"), ("priority", "u=1"), ("cookie", "b=2"), ("content-length", "0")];
    let Received { request, head, .. } = receive(&post(&fields), 1000).unwrap();
    assert_eq!((&request.method, request.target()), (&Method::POST, "/b"));
    assert_eq!(request.version, Version::HTTP_3);
    assert_eq!(
        ["host", "cookie"].map(|it| request.headers.get(it).unwrap()),
        [&b"a"[..], b"a=1; b=2"]
    );
    assert_eq!(head.map(|head| (head.urgency, head.opened.body_len)), Some((1, Some(0))));
}

#[test]
fn an_extended_connect_becomes_an_upgrade_and_has_no_trailers() {
    let connect =
        headers(&[&[(":method", "CONNECT"), (":protocol", "websocket")], &POST[1..]].concat());
    let got = receive(&[connect.clone(), frame(DATA, b"hi")].concat(), 1000).unwrap();
    assert!(got.head.unwrap().opened.is_websocket && got.body == b"hi");
    assert_eq!(got.request.headers.get("upgrade").unwrap(), b"websocket");
    let error = receive(&[connect, headers(&[])].concat(), 1000).unwrap_err();
    assert_eq!(error.code, Code::FrameUnexpected);
}

#[test]
fn each_fault_in_a_request_has_its_code_and_scope() {
    use {Code::*, Scope::*};
    let (head, sized) = (|| post(&[]), || post(&[("content-length", "2")]));
    let (data, trailers) = (|bytes| frame(DATA, bytes), || headers(&[("a", "b")]));
    let mut cases = vec![
        (vec![], Stream, RequestIncomplete),
        (vec![frame(RESERVED, b"x")], Stream, RequestIncomplete),
        (vec![data(b"x")], Connection, FrameUnexpected),
        (vec![head(), trailers(), data(b"x")], Connection, FrameUnexpected),
        (vec![head(), trailers(), trailers()], Connection, FrameUnexpected),
        (vec![head()[..5].into()], Connection, Frame),
        (vec![head(), vec![0]], Connection, Frame),
        (vec![head(), vec![0, 2, 0]], Connection, Frame),
        (vec![head(), varints(&[RESERVED, 1])], Connection, Frame),
        (vec![frame(HEADERS, b"")], Connection, Decompression),
        (vec![head(), frame(HEADERS, b"\0\0\x80")], Connection, Decompression),
        (vec![headers(&POST[1..])], Stream, Message),
        (vec![post(&[("connection", "close")])], Stream, Message),
        (vec![post(&[("a", "b\r\nc: d")])], Stream, Message),
        (vec![sized(), data(b"x")], Stream, Message),
        (vec![sized(), data(b"x"), trailers()], Stream, Message),
        (vec![sized(), data(b"x"), varints(&[DATA, 2])], Stream, Message),
        (vec![head(), headers(&[(":path", "/")])], Stream, Message),
        (vec![head(), headers(&[("a", "b"); 1000])], Stream, Message),
        (vec![head(), varints(&[HEADERS, 1 << 40])], Stream, Message),
        (vec![varints(&[RESERVED, STREAM_OVERHEAD_BYTES])], Stream, ExcessiveLoad),
        (vec![varints(&[RESERVED, (1 << 62) - 1])], Stream, ExcessiveLoad),
        (vec![frame(RESERVED, b"").repeat(300)], Stream, ExcessiveLoad),
        (vec![head(), data(b"").repeat(300)], Stream, ExcessiveLoad),
    ];
    for kind in (2..=9).chain([MAX_PUSH_ID, PRIORITY_UPDATE]) {
        cases.push((vec![head(), frame(kind, b"")], Connection, FrameUnexpected));
    }
    for ((frames, scope, code), len) in cases.iter().flat_map(|it| [(it, 1), (it, 100_000)]) {
        let error = receive(&frames.concat(), len).unwrap_err();
        assert_eq!((error.scope, error.code), (*scope, *code), "{frames:x?}: {}", error.reason);
    }
}

#[test]
fn an_oversized_head_can_be_answered() {
    let announced = varints(&[HEADERS, BLOCK_BYTES as u64 + 1]);
    assert_eq!(receive(&announced, 1).unwrap_err(), Error::HEAD_TOO_LARGE);
    for fields in [&[("accept", "*/*"); 101][..], &[("a", &"a".repeat(BLOCK_BYTES))]] {
        let refusal = receive(&post(fields), 1200).unwrap().head.unwrap().opened.refusal;
        assert_eq!(refusal, Some(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE));
    }
}

#[test]
fn a_reserved_frame_may_come_with_every_piece_of_data() {
    let pair = [frame(RESERVED, b"grease"), frame(DATA, b"x")].concat();
    assert_eq!(receive(&[post(&[]), pair.repeat(5000)].concat(), 1200).unwrap().body.len(), 5000);
}

#[test]
fn data_is_not_copied() {
    let stream = Bytes::from([post(&[]), frame(DATA, b"data")].concat());
    let (mut reader, mut input) = (RequestStream::default(), stream.clone());
    reader.read(&mut input).unwrap();
    let Ok(Some(Part::Data(data))) = reader.read(&mut input) else { panic!() };
    assert_eq!(data.as_ptr_range().end, stream.as_ptr_range().end);
}

#[test]
fn a_common_request_and_its_response_allocate_nothing() {
    let stream = Bytes::from_static(post(&[("user-agent", "a browser"), ("cookie", "a=1")]).leak());
    let (mut request, mut response) = (Request::default(), Response::ok("text/html", ""));
    response.headers = SharedHeaders::new(&response.headers).into();
    let mut exchange = || {
        let (mut reader, mut out) = (RequestStream::default(), BufMut::with_capacity(256));
        let Ok(Some(Part::Head(block))) = reader.read(&mut stream.clone()) else { panic!() };
        reader.decode_head(&block, &mut request, false).unwrap();
        send::head(&response, (&[b'x'; 29], Some(1)), &mut out);
    };
    let allocations = [(); 2].map(|()| allocation_counter::measure(&mut exchange).count_total);
    assert!(allocations[0] > 0 && allocations[1] == 0, "{allocations:?}");
}

/// The fields of the one frame that `write` makes.
fn sent_fields(write: impl FnOnce(&mut BufMut)) -> Vec<String> {
    let (frame, mut fields) = (written(write), Vec::new());
    let mut block = frame.strip_prefix(&[HEADERS as u8]).unwrap();
    assert_eq!(frame::read_varint(&mut block), Some(block.len() as u64));
    let push = |name: &[u8], value: &[u8], _| {
        fields.push(format!("{}={}", name.escape_ascii(), value.escape_ascii()));
    };
    qpack::decode(block, push).map(|()| fields).unwrap()
}

#[test]
fn a_response_has_its_shared_and_its_own_headers_whatever_their_length() {
    let date = b"Sun, 09 Sep 2001 01:46:40 GMT";
    for len in (16_300..16_390).chain([0, 30_000]) {
        let mut response = Response::new(StatusCode::CREATED).with_header("ETag", "1");
        response.headers = SharedHeaders::new(&response.headers).into();
        let response =
            response.with_header("Connection", "close").with_header("X", "x".repeat(len));
        let sent = sent_fields(|out| send::head(&response, (date, Some(7)), out));
        let (date, own) =
            (format!("date={}", date.escape_ascii()), format!("x={}", "x".repeat(len)));
        assert_eq!(sent, [":status=201", &date, "content-length=7", "etag=1", &own]);
    }
    let dated = Response::new(StatusCode::OK).with_header("Date", "then");
    assert_eq!(
        sent_fields(|out| send::head(&dated, (date, None), out)),
        [":status=200", "date=then"]
    );
    let hints = sent_fields(|out| send::interim(StatusCode::EARLY_HINTS, &dated.headers, out));
    assert_eq!(hints, [":status=103", "date=then"]);
    assert_eq!(sent_fields(|out| send::trailers(&dated.headers, out)), ["date=then"]);
}

#[test]
fn the_control_stream_has_the_settings_and_goaways() {
    assert_eq!(
        written(|out| send::control_stream(true, out)),
        b"\0\x04\x40\x07\x06\x80\0\x80\0\x08\x01"
    );
    assert_eq!(written(|out| send::goaway(8, out)), b"\x07\x40\x01\x08");
}

fn control(frames: &[Vec<u8>]) -> Vec<u8> {
    [vec![0], frame(SETTINGS, &varints(&[1, 65536, 7, 100, RESERVED, 5])), frames.concat()].concat()
}

/// Reads streams that come side by side, in chunks of `len` bytes.
fn notices(streams: &[Vec<u8>], len: usize) -> Result<Vec<Notice>, Error> {
    let now = Instant::now();
    let (mut peer, mut notices) = (PeerStreams::new(now), Vec::new());
    let mut streams = Vec::from_iter(streams.iter().cloned().map(Bytes::from));
    while streams.iter().any(|rest| !rest.is_empty()) {
        for (id, rest) in (2..).step_by(4).zip(&mut streams).filter(|(_, rest)| !rest.is_empty()) {
            let mut chunk = rest.split_to(len.min(rest.len()));
            while let Some(notice) = peer.read(id, &mut chunk, now)? {
                notices.push(notice);
                if notice == Notice::Unwanted {
                    rest.clear();
                    break;
                }
            }
        }
    }
    Ok(notices)
}

#[test]
fn what_a_browser_sends_is_accepted_however_it_is_split() {
    let frames = [
        frame(RESERVED, b"grease"),
        frame(MAX_PUSH_ID, &[8]),
        frame(PRIORITY_UPDATE, b"\x04u=0, i"),
        frame(GOAWAY, &[4]),
        frame(GOAWAY, &[0]),
    ];
    let cancellations = b"\x03\x44\x7f\x01\x7f\x80\x81\x01\x48".into();
    let streams = [varints(&[RESERVED, 1, 2]), control(&frames), vec![2, 0x20], cancellations];
    for len in 1..50 {
        let expected = [Notice::Unwanted, Notice::Priority { stream: 4, urgency: 0 }];
        assert_eq!(notices(&streams, len).unwrap(), expected);
    }
}

#[test]
fn each_fault_on_a_unidirectional_stream_ends_the_connection() {
    use Code::*;
    let settings = |numbers| vec![[vec![0], frame(SETTINGS, &varints(numbers))].concat()];
    let after = |frames: &[Vec<u8>]| vec![control(frames)];
    let endless = OVERHEAD_FRAMES as usize;
    let mut cases = vec![
        (vec![vec![1]], StreamCreation),
        (vec![vec![0], vec![0x40, 0]], StreamCreation),
        (vec![vec![2], vec![2]], StreamCreation),
        (vec![vec![3], vec![3]], StreamCreation),
        (vec![vec![0, 7, 1, 0]], MissingSettings),
        (vec![varints(&[0, RESERVED, 0])], MissingSettings),
        (settings(&[6]), Frame),
        (settings(&[6, 1, 6, 1]), Settings),
        (settings(&[8, 2]), Settings),
        (settings(&[0, 0]), Settings),
        (settings(&[2, 0]), Settings),
        (settings(&[5, 0]), Settings),
        (vec![varints(&[0, SETTINGS, CONTROL_FRAME_BYTES + 1])], ExcessiveLoad),
        (after(&[frame(GOAWAY, &[])]), Frame),
        (after(&[frame(GOAWAY, &[0, 0])]), Frame),
        (after(&[frame(GOAWAY, &[0]), frame(GOAWAY, &[1])]), Id),
        (after(&[frame(MAX_PUSH_ID, &[1]), frame(MAX_PUSH_ID, &[0])]), Id),
        (after(&[frame(CANCEL_PUSH, &[0])]), Id),
        (after(&[frame(PRIORITY_UPDATE, &[2])]), Id),
        (after(&[frame(frame::PUSH_PRIORITY_UPDATE, &[0])]), Id),
        (after(&[varints(&[RESERVED, 1 << 40])]), ExcessiveLoad),
        (after(&[frame(RESERVED, &[]).repeat(endless)]), ExcessiveLoad),
        (after(&[frame(PRIORITY_UPDATE, &[0]).repeat(endless)]), ExcessiveLoad),
        (vec![vec![2, 0x21]], EncoderStream),
        (vec![vec![2, 0xc0, 0]], EncoderStream),
        (vec![[vec![2], vec![0x20; endless]].concat()], ExcessiveLoad),
        (vec![vec![3, 0x80]], DecoderStream),
        (vec![vec![3, 0x01]], DecoderStream),
        (vec![[vec![3, 0x7f], vec![0x80; 9]].concat()], DecoderStream),
        (vec![[vec![3], vec![0x40; endless]].concat()], ExcessiveLoad),
        (vec![vec![0x21]; endless + 1], ExcessiveLoad),
    ];
    for kind in [DATA, HEADERS, 2, SETTINGS, 5, 6, 8, 9] {
        cases.push((after(&[frame(kind, b"")]), FrameUnexpected));
    }
    for ((index, (streams, code)), len) in
        cases.iter().enumerate().flat_map(|it| [(it, 1), (it, 999)])
    {
        let error = notices(streams, len).unwrap_err();
        assert_eq!(
            (error.scope, error.code),
            (Scope::Connection, *code),
            "{index}: {}",
            error.reason
        );
    }
}

#[test]
fn only_a_stream_that_is_not_critical_may_close() {
    let now = Instant::now();
    for (start, is_critical) in [(0, true), (2, true), (3, true), (0x40, false)] {
        let mut peer = PeerStreams::new(now);
        assert_eq!(peer.read(2, &mut vec![start].into(), now), Ok(None));
        assert_eq!(peer.close(6, now), Ok(()));
        let code = peer.close(2, now).err().map(|error| error.code);
        assert_eq!(code, is_critical.then_some(Code::ClosedCriticalStream));
    }
}

#[test]
fn requests_and_time_earn_control_frames() {
    let mut now = Instant::now();
    let mut peer = PeerStreams::new(now);
    peer.read(2, &mut control(&[]).into(), now).unwrap();
    let update = Bytes::from(frame(PRIORITY_UPDATE, b"\0u=1"));
    for round in 0..4 * OVERHEAD_FRAMES {
        if round < 2 * OVERHEAD_FRAMES {
            peer.allowance.count_request();
        } else {
            now += Duration::from_secs(1) / OVERHEAD_FRAMES_A_SECOND;
        }
        assert!(matches!(peer.read(2, &mut update.clone(), now), Ok(Some(_))));
    }
}

proptest! {
    #![proptest_config(crate::message::syntax::seeded())]

    #[test]
    fn a_request_is_the_same_however_it_is_framed_and_split(
        pieces in prop::collection::vec((any::<bool>(), prop::collection::vec(any::<u8>(), 0..200)), 0..8),
        is_declared: bool,
        has_trailers: bool,
        len in 1..300_usize,
    ) {
        let body = Vec::from_iter(pieces.iter().filter(|it| it.0).flat_map(|it| it.1.clone()));
        let declared = body.len().to_string();
        let mut stream = frame(RESERVED, b"");
        stream.extend(post(&[("content-length", &*declared)][..is_declared.into()]));
        for (is_data, bytes) in &pieces {
            stream.extend(frame(if *is_data { DATA } else { RESERVED }, bytes));
        }
        if has_trailers {
            stream.extend([headers(&[("sum", "7")]), frame(RESERVED, b"x")].concat());
        }
        let got = receive(&stream, len).unwrap();
        prop_assert_eq!((got.request.target(), &got.body), ("/b", &body));
        prop_assert_eq!(got.trailers.get("sum"), has_trailers.then_some(&b"7"[..]));
    }
}
