//! A server's HTTP/2 frames. Whatever they are, the client writes whole frames, and a response is
//! the same however it arrives, is within its window, and looks whole only if it has the length that it declared.

#![no_main]

use lapio::Buf;
use lapio_fuzz::message::Request;
use lapio_fuzz::message::syntax::{is_about_connection, is_token, is_value};
use lapio_fuzz::proto::h2::client::{Connection, RequestHead};

const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";
const WINDOW: u32 = 300;

/// Its status, its body, and whether it has ended well.
type Outcome = (Option<u16>, Vec<u8>, Option<bool>);

/// What becomes of three requests, of which the last has a body. `None` if the connection fails.
fn outcomes(input: &[u8], step: usize) -> Option<[Outcome; 3]> {
    let (mut client, request) = (Connection::new(WINDOW), &Request::default());
    client.take_output();
    client.receive(SETTINGS.into()).unwrap();
    let head = RequestHead { request, authority: "a", is_encrypted: false, len: None };
    let ids = [true, true, false].map(|is_last| client.open(&head, is_last));
    let received = input.chunks(step).try_for_each(|it| client.receive(Buf::copy_from_slice(it)));
    if let Err(fault) = received {
        client.go_away(fault);
    } else if !client.stream(ids[2]).is_sent() {
        client.send_data(ids[2], &mut Buf::from(&[0; 20_000][..]), usize::MAX, true);
    }
    let outcomes = ids.map(|id| outcome(&mut client, id));
    ids.into_iter().for_each(|id| client.release(id));
    assert!(client.is_idle());

    let mut written = &client.take_output().unwrap()[..];
    while let [a, b, c, ..] = *written {
        let len = u32::from_be_bytes([0, a, b, c]) as usize;
        assert!(len <= 16_384);
        written = &written[9 + len..];
    }
    assert!(written.is_empty());
    received.ok().map(|()| outcomes)
}

fn outcome(client: &mut Connection, id: u32) -> Outcome {
    let body: Vec<u8> =
        std::iter::from_fn(|| client.take_data(id)).flat_map(|it| it.to_vec()).collect();
    assert!(body.len() <= WINDOW as usize);
    let stream = client.stream(id);
    let (head, trailers) = (stream.head.as_ref(), stream.end.as_ref().map(|end| end.as_ref().ok()));
    if let Some(Some(_)) = trailers {
        assert!(head.unwrap().len.is_none_or(|len| len == body.len() as u64), "a part looks whole");
    }
    let lists =
        head.map(|head| &head.headers).into_iter().chain(trailers.flatten()).chain(&stream.hints);
    for (name, value) in lists.flat_map(|list| list.iter()) {
        assert!(
            is_token(name.as_bytes()) && is_value(value) && !is_about_connection(name.as_bytes())
        );
    }
    assert!(head.map_or(body.is_empty(), |head| !head.status.is_informational()));
    (head.map(|head| head.status.as_u16()), body, trailers.map(|it| it.is_some()))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let whole = outcomes(input, usize::MAX);
    for step in [1, 10] {
        assert_eq!(outcomes(input, step), whole, "it depends on the packets");
    }
});
