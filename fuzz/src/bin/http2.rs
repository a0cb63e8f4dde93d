//! The frames of an HTTP/2 connection. Whatever they are, the server writes whole frames and keeps to
//! its limits, and a request that it accepts is one request, and the same one, when written as HTTP/1.

#![no_main]

use http::StatusCode;
use lapio::BufMut;
use lapio_fuzz::check_as_http1;
use lapio_fuzz::limits::http2::{CONNECTION_WINDOW, STREAMS};
use lapio_fuzz::message::{Request, Response};
use lapio_fuzz::proto::h2::{Connection, Receiver, Step};
use std::time::Instant;

const OPENING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

#[derive(Default)]
struct Upload {
    declared: Option<u64>,
    received: u64,
}

impl Receiver for Upload {
    fn receive(&mut self, bytes: &[u8], is_last: bool) {
        self.received += bytes.len() as u64;
        assert!(self.received <= self.declared.unwrap_or(CONNECTION_WINDOW.into()));
        assert!(!is_last || self.declared.is_none_or(|declared| declared == self.received));
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (now, mut out, mut request) =
        (Instant::now(), BufMut::with_capacity(0), Request::default());
    let mut server = Connection::<Upload>::new(now, true, &mut out);
    let input = [OPENING, input].concat();
    let mut input = &input[..];
    loop {
        match server.receive(&mut input, &mut request, now, &mut out) {
            Ok(Step::NeedsInput) => break,
            Ok(Step::Handled) => {}
            Ok(Step::Request(opened)) => {
                let index = server.streams().len() - 1;
                server.streams()[index].value.declared = opened.body_len;
                check_as_http1(&request, opened);
                if request.target().len() % 3 > 0 {
                    let (response, is_last) = (Response::new(StatusCode::OK), opened.has_body);
                    server.send_head(index, &response, (&[b'x'; 29], None), is_last, &mut out);
                }
            }
            Err(fault) => break server.fail(fault, &mut out),
        }
        assert!(server.streams().len() <= STREAMS);
        if let Some(index) = server.next_to_send(|_| true) {
            for (header, len) in server.frame_data(index, server.window(index).min(20_000), false) {
                out.extend_from_slice(&header);
                out.resize(out.len() + len, 0);
            }
        }
        server.check_progress(false, &mut out);
    }
    let mut written = &out[..];
    while let [a, b, c, ..] = *written {
        let len = u32::from_be_bytes([0, a, b, c]) as usize;
        assert!(len <= 16_384);
        written = &written[9 + len..];
    }
    assert!(written.is_empty());
});
