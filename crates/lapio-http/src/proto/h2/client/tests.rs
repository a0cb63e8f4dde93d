use proptest::prelude::*;

use super::*;
use crate::message::Request;

const WINDOW: u32 = 40_000;
const END: u8 = flag::END_STREAM;

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&frame::header(payload.len(), kind, flags, stream), payload].concat()
}

fn head(stream: u32, flags: u8, fields: &str) -> Vec<u8> {
    let mut out = BufMut::with_capacity(64);
    frame::write_block(stream, flags, &mut out, |out| {
        for (name, value) in fields.split('|').filter_map(|field| field.split_once('=')) {
            encoder::field(name.as_bytes(), value.as_bytes(), out);
        }
    });
    out.to_vec()
}

/// It has streams 1, 3 and 5, of which the last has a body to send.
fn connection() -> Connection {
    let (mut connection, request) = (Connection::new(WINDOW), &Request::default());
    connection.receive(frame(frame::SETTINGS, 0, 0, &[]).into()).unwrap();
    for is_last in [true, true, false] {
        connection.open(
            &RequestHead { request, authority: "a", is_encrypted: false, len: None },
            is_last,
        );
    }
    connection.take_output();
    connection
}

fn failure(connection: &mut Connection, id: u32) -> Option<Failure> {
    connection.stream(id).end.clone()?.err()
}

#[test]
fn a_malformed_response_fails_its_own_stream_and_no_other() {
    let (ok, data) = (head(1, 0, ":status=200"), frame(frame::DATA, 0, 1, &[0; 16_000]));
    for frames in [
        vec![head(1, END, "a=b")],
        vec![head(1, END, "a=b|:status=200")],
        vec![head(1, END, ":status=200|:path=/")],
        vec![head(1, END, ":status=200|a=b\r\nc: d")],
        vec![head(1, END, ":status=200|content-length=1")],
        vec![head(1, 0, ":status=200|content-length=1|content-length=2")],
        vec![head(1, 0, ":status=200|content-length=1"), data.clone()],
        vec![head(1, 0, ":status=204"), data.clone()],
        vec![head(1, END, ":status=103")],
        vec![head(1, 0, ":status=103"); 33],
        vec![data.clone()],
        vec![ok.clone(), ok.clone()],
        vec![ok.clone(), head(1, 0, "a=b")],
        vec![ok, data.clone(), data.clone(), data],
    ] {
        let mut connection = connection();
        connection.receive([frames.concat(), head(3, END, ":status=200")].concat().into()).unwrap();
        assert!(
            matches!(failure(&mut connection, 1), Some(Failure::Malformed(_))),
            "{:?}",
            frames[0]
        );
        assert!(connection.stream(3).is_whole() && connection.open == 1);
    }
}

#[test]
fn a_server_that_breaks_the_protocol_or_floods_ends_the_connection() {
    for input in [
        head(7, END, ":status=200"),
        frame(frame::DATA, 0, 2, b"a"),
        frame(frame::PUSH_PROMISE, 4, 1, &[0, 0, 0, 2]),
        frame(frame::WINDOW_UPDATE, 0, 0, &[0x7f, 0xff, 0xff, 0xff]),
        [frame(frame::HEADERS, 0, 1, b""), frame(frame::CONTINUATION, 0, 1, b"").repeat(99)]
            .concat(),
        frame(frame::PING, 0, 0, &[0; 8]).repeat(crate::limits::client::UNREAD_REPLIES + 1),
    ] {
        assert!(connection().receive(input.into()).is_err());
    }
    let refusal = Connection::new(WINDOW).receive("HTTP/1.1 400 Bad Request\r\n".into());
    assert_eq!(refusal.unwrap_err().1, "it is not HTTP/2");
}

#[test]
fn only_a_request_that_the_server_has_not_taken_counts_as_refused() {
    let mut connection = connection();
    let input = [head(3, 0, ":status=200"), frame(frame::GOAWAY, 0, 0, &[0, 0, 0, 1, 0, 0, 0, 0])];
    connection.receive(input.concat().into()).unwrap();
    let failures = [1, 3, 5].map(|id| failure(&mut connection, id));
    assert_eq!(failures, [None, Some(Failure::Reset(7)), Some(Failure::Refused)]);
    assert!(!connection.has_room() && connection.open == 1);
}

#[test]
fn an_upload_keeps_within_both_windows_as_they_change() {
    let (mut connection, mut bytes) = (connection(), Buf::from(vec![0; 100_000]));
    let update = |id, by: u32| frame(frame::WINDOW_UPDATE, 0, id, &by.to_be_bytes());
    for (input, left) in [
        (vec![], 34_465),
        (update(0, 50_000), 34_465),
        ([frame(frame::SETTINGS, 0, 0, &[0, 4, 0, 0, 0, 0]), update(5, 65_536)].concat(), 34_464),
        (update(5, 50_000), 0),
    ] {
        connection.receive(input.into()).unwrap();
        connection.send_data(5, &mut bytes, usize::MAX, true);
        assert_eq!((bytes.len(), connection.stream(5).is_sent()), (left, left == 0));
    }
}

proptest! {
    #![proptest_config(crate::message::syntax::seeded())]

    #[test]
    fn a_response_is_the_same_however_it_is_framed_padded_and_split(
        parts in prop::collection::vec((0..6000_usize, prop::option::of(0..9_u8)), 0..6),
        step in 1..9000_usize,
    ) {
        let (mut input, mut sent) = (head(1, 0, ":status=200"), Vec::new());
        for (len, padding) in parts {
            let data: Vec<_> = (0..len).map(|at| (sent.len() + at) as u8).collect();
            input.extend(match padding {
                Some(pad) => frame(frame::DATA, flag::PADDED, 1, &[&[pad], &data[..], &vec![0; pad.into()]].concat()),
                None => frame(frame::DATA, 0, 1, &data),
            });
            sent.extend(data);
        }
        input.extend(head(1, END, "sum=1"));
        let mut connection = connection();
        input.chunks(step).for_each(|part| connection.receive(part.to_vec().into()).unwrap());
        let received: Vec<u8> = std::iter::from_fn(|| connection.take_data(1)).flat_map(|it| it.to_vec()).collect();
        prop_assert!(received == sent);
        let trailers = connection.stream(1).end.clone().unwrap().unwrap();
        prop_assert_eq!(trailers.get("sum"), Some(&b"1"[..]));
    }

    #[test]
    fn no_frames_upset_the_count_of_open_streams(
        frames in prop::collection::vec(
            (0..10_u8, 0..16_u8, prop::sample::select(&[0, 1, 3, 5][..]), prop::collection::vec(
                prop::sample::select(&[0, 0, 0, 1, 7, 0x88][..]), 0..9)), 0..12),
    ) {
        let mut connection = connection();
        for (kind, flags, id, payload) in frames {
            let _ = connection.receive(frame(kind, flags, id, &payload).into());
            prop_assert_eq!(connection.open, connection.streams.iter().filter(|it| !it.is_closed()).count());
        }
        [1, 3, 5].into_iter().for_each(|id| connection.release(id));
        prop_assert!(connection.is_idle());
    }
}
