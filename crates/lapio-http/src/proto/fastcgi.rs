//! FastCGI as a web server speaks it to a responder, one request at a time, and the head of a CGI
//! response (RFC 3875, section 6).

use http::StatusCode;
use lapio::{Buf, BufMut};
use smallvec::SmallVec;

use super::h1::{self, Framing, ResponseHead};
use crate::limits;
use crate::message::Headers;

const VERSION: u8 = 1;
const HEADER_BYTES: usize = 8;
/// The most that one record holds.
pub const RECORD_BYTES: usize = u16::MAX as usize;

const BEGIN_REQUEST: u8 = 1;
const END_REQUEST: u8 = 3;
const PARAMS: u8 = 4;
const STDIN: u8 = 5;
const STDOUT: u8 = 6;
const STDERR: u8 = 7;

const RESPONDER: u8 = 1;
const KEEP_CONNECTION: u8 = 1;
/// In an `END_REQUEST`, after the application's own status.
const PROTOCOL_STATUS_AT: usize = 4;

/// The number of a request on its connection. PHP may go on writing after it has ended a response, so
/// each request has another than the last, or it would take that output for its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RequestId(u16);

/// Writes the start of a request: its variables. The body follows in records of its own.
pub struct Params {
    id: RequestId,
    out: BufMut,
    /// Where the header of the record that is being filled is.
    record: usize,
}

/// Takes the records of one response apart, however their bytes arrive.
pub struct Decoder {
    id: RequestId,
    header: [u8; HEADER_BYTES],
    /// How much of the current record has come, with its header.
    seen: usize,
    has_begun: bool,
    has_ended: bool,
    has_surplus: bool,
}

#[derive(Debug, PartialEq)]
pub enum Output {
    /// More of the response.
    Stdout(Buf),
    /// More of what is meant for the log.
    Stderr(Buf),
}

impl RequestId {
    pub const FIRST: RequestId = RequestId(1);

    pub fn next(self) -> Self {
        RequestId(self.0.checked_add(1).unwrap_or(2))
    }

    /// What goes before `len` bytes of the request's body. A length of 0 ends the body.
    pub fn stdin_header(self, len: usize) -> [u8; HEADER_BYTES] {
        self.header(STDIN, len)
    }

    fn header(self, kind: u8, len: usize) -> [u8; HEADER_BYTES] {
        let [id_high, id_low] = self.0.to_be_bytes();
        let [high, low] = u16::try_from(len).expect("it fits in a record").to_be_bytes();
        [VERSION, kind, id_high, id_low, high, low, 0, 0]
    }
}

impl Params {
    pub fn begin(id: RequestId) -> Self {
        let mut out = BufMut::with_capacity(2048);
        out.extend_from_slice(&id.header(BEGIN_REQUEST, 8));
        out.extend_from_slice(&[0, RESPONDER, KEEP_CONNECTION, 0, 0, 0, 0, 0]);
        let record = out.len();
        out.extend_from_slice(&id.header(PARAMS, 0));
        Params { id, out, record }
    }

    /// PHP reads each record by itself, so a variable is never split. One that no record can hold is
    /// left out; a request's head is too short to make one.
    #[inline(always)]
    pub fn push(&mut self, name: &[u8], value: &[u8]) {
        let most = 2 * size_of::<u32>() + name.len() + value.len();
        if most > RECORD_BYTES {
            return;
        } else if self.filled() + most > RECORD_BYTES {
            self.next_record();
        }
        for len in [name.len(), value.len()] {
            match len {
                ..0x80 => self.out.extend_from_slice(&[len as u8]),
                _ => self.out.extend_from_slice(&(len as u32 | 1 << 31).to_be_bytes()),
            }
        }
        self.out.extend_from_slice(name);
        self.out.extend_from_slice(value);
    }

    pub fn finish(mut self) -> BufMut {
        // The empty record that is then left ends them.
        if self.filled() > 0 {
            self.next_record();
        }
        self.out
    }

    fn filled(&self) -> usize {
        self.out.len() - self.record - HEADER_BYTES
    }

    fn next_record(&mut self) {
        let full = self.id.header(PARAMS, self.filled());
        self.out[self.record..][..HEADER_BYTES].copy_from_slice(&full);
        self.record = self.out.len();
        self.out.extend_from_slice(&self.id.header(PARAMS, 0));
    }
}

impl Decoder {
    pub fn new(id: RequestId) -> Self {
        let (header, seen, has_begun, has_ended, has_surplus) = Default::default();
        Decoder { id, header, seen, has_begun, has_ended, has_surplus }
    }

    pub fn id(&self) -> RequestId {
        self.id
    }

    /// Whether a record has come that is for this request, and not left over from the last.
    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    /// Whether the next byte begins a record that follows the response.
    pub fn is_in_step(&self) -> bool {
        self.has_ended && !self.has_surplus
    }

    /// Whether the response is whole. Without that, the end of the connection cuts it short.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// The next output in `input`, or `None` once that is used up. An error says what is wrong.
    pub fn decode(&mut self, input: &mut Buf) -> Result<Option<Output>, &'static str> {
        while !input.is_empty() {
            if self.has_ended {
                (self.has_surplus, *input) = (true, Buf::new());
                break;
            } else if self.seen < HEADER_BYTES {
                let part = input.split_to(input.len().min(HEADER_BYTES - self.seen));
                self.header[self.seen..][..part.len()].copy_from_slice(&part);
                self.seen += part.len();
                if self.seen == HEADER_BYTES {
                    self.check_header()?;
                    self.has_begun |= self.kind().is_some();
                    self.advance(0);
                }
                continue;
            }
            let ((content, padded), kind) = (self.lengths(), self.kind());
            let at = self.seen - HEADER_BYTES;
            let part =
                input.split_to(input.len().min(if at < content { content } else { padded } - at));
            let status = PROTOCOL_STATUS_AT.checked_sub(at).and_then(|at| part.get(at));
            if kind == Some(END_REQUEST) && status.is_some_and(|&status| status != 0) {
                return Err("it refuses the request, as overloaded or as no responder");
            }
            self.advance(part.len());
            match kind {
                Some(STDOUT) if at < content => return Ok(Some(Output::Stdout(part))),
                Some(STDERR) if at < content => return Ok(Some(Output::Stderr(part))),
                _ => {}
            }
        }
        Ok(None)
    }

    /// That of the record, unless it is for another request, and so to be ignored.
    fn kind(&self) -> Option<u8> {
        (self.header[2..4] == self.id.0.to_be_bytes()).then_some(self.header[1])
    }

    /// Of the record's content, without its padding and with it.
    fn lengths(&self) -> (usize, usize) {
        let [.., high, low, padding, _] = self.header;
        let content = usize::from(u16::from_be_bytes([high, low]));
        (content, content + usize::from(padding))
    }

    fn check_header(&self) -> Result<(), &'static str> {
        match self.header {
            [b'H', b'T', b'T', b'P', ..] => Err("it is HTTP, not FastCGI (use proxy)"),
            [VERSION, ..] if self.kind().is_none() && self.id == RequestId::FIRST => {
                Err("it is for another request")
            }
            [VERSION, STDOUT | STDERR, ..] | [VERSION, END_REQUEST, _, _, 0, 8, ..] => Ok(()),
            _ => Err("it is not FastCGI"),
        }
    }

    fn advance(&mut self, count: usize) {
        self.seen += count;
        if self.seen == HEADER_BYTES + self.lengths().1 {
            (self.seen, self.has_ended) = (0, self.kind() == Some(END_REQUEST));
        }
    }
}

/// As [`h1::parse_response`], for a head that has a `Status` header in place of a first line.
pub fn parse_response(
    input: &[u8],
    headers: &mut Headers,
) -> Result<Option<ResponseHead>, &'static str> {
    const FIRST_LINE: &[u8] = b"HTTP/1.1 200 OK\r\n";
    const CODING: &[u8] = b"transfer-encoding:";
    let (mut text, mut len) = (SmallVec::<[u8; 512]>::from_slice(FIRST_LINE), 0);
    for line in input[..input.len().min(limits::HEAD_BYTES)].split_inclusive(|&byte| byte == b'\n')
    {
        len += line.len();
        // Scripts copy it from responses that they have fetched, and their body is not chunked.
        if !line.get(..CODING.len()).is_some_and(|start| start.eq_ignore_ascii_case(CODING)) {
            text.extend_from_slice(line);
        }
        if matches!(line, b"\n" | b"\r\n") {
            break;
        }
    }
    let Some(head) = h1::parse_response(&text, headers)? else {
        return if len < limits::HEAD_BYTES { Ok(None) } else { Err("its head is too long") };
    };
    let status = match headers.get("status") {
        Some(text) => (text.split(|&byte| byte == b' ').next())
            .and_then(|code| StatusCode::from_bytes(code).ok())
            .filter(|status| !status.is_informational())
            .ok_or("its Status is not a final status")?,
        None if headers.get("location").is_some() => StatusCode::FOUND,
        None => StatusCode::OK,
    };
    headers.remove("status");
    let body = if matches!(status.as_u16(), 204 | 304) { Framing::Length(0) } else { head.body };
    Ok(Some(ResponseHead { len, status, body, keep_alive: true }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const END: &[u8] = b"\x01\x03\0\x01\0\x08\0\0\0\0\0\x07\0\0\0\0";

    /// What goes to each stream, and whether the response has ended.
    fn decode(wire: &[u8], step: usize) -> Result<([Vec<u8>; 2], bool), &'static str> {
        let (mut decoder, mut streams) = (Decoder::new(RequestId::FIRST), [Vec::new(), Vec::new()]);
        for mut input in wire.chunks(step).map(Buf::copy_from_slice) {
            while let Some(output) = decoder.decode(&mut input)? {
                match output {
                    Output::Stdout(bytes) => streams[0].extend_from_slice(&bytes),
                    Output::Stderr(bytes) => streams[1].extend_from_slice(&bytes),
                }
            }
        }
        Ok((streams, decoder.has_ended()))
    }

    #[test]
    fn what_is_no_answer_to_the_request_is_refused() {
        for wire in [
            &b"HTTP/1.1 400 Bad Request"[..],
            b"\x01\x06\0\x02\0\0\0\0",
            b"\x01\x05\0\x01\0\0\0\0",
            b"\x01\x03\0\x01\0\0\0\0",
            b"\x01\x03\0\x01\0\x08\0\0\0\0\0\0\x02\0\0\0",
        ] {
            assert!([1, 99].iter().all(|&step| decode(wire, step).is_err()), "{wire:?}");
        }
    }

    #[test]
    fn what_a_script_writes_after_its_end_belongs_to_no_response() {
        let (last, id) = (RequestId(u16::MAX), RequestId(u16::MAX).next());
        let record =
            |id: RequestId, kind, text: &[u8]| [&id.header(kind, text.len()), text].concat();
        let mut decoder = Decoder::new(id);
        let late = [record(last, STDOUT, b"secret"), record(last, END_REQUEST, &[0; 8])].concat();
        assert_eq!((decoder.decode(&mut late.into()), decoder.has_begun()), (Ok(None), false));
        let own = [record(id, STDOUT, b"own"), record(id, END_REQUEST, &[0; 8])].concat();
        let mut input = Buf::from([own, record(id, STDOUT, b"late")].concat());
        assert_eq!(decoder.decode(&mut input), Ok(Some(Output::Stdout("own".into()))));
        assert_eq!(decoder.decode(&mut input), Ok(None));
        assert!(decoder.has_ended() && !decoder.is_in_step());
    }

    #[test]
    fn variables_are_whole_within_their_records() {
        let (mut params, long) = (Params::begin(RequestId::FIRST), [b'v'; 40_000]);
        [&b"1"[..], &long, &long].iter().for_each(|value| params.push(b"A", value));
        let pair = [&b"\x01\x80\0\x9c\x40A"[..], &long].concat();
        let begin = b"\x01\x01\0\x01\0\x08\0\0\0\x01\x01\0\0\0\0\0";
        let [first, second, end] =
            [40_010, 40_006, 0].map(|len| RequestId::FIRST.header(PARAMS, len));
        let expected = [&begin[..], &first, b"\x01\x01A1", &pair, &second, &pair, &end];
        assert!(params.finish()[..] == expected.concat());
    }

    #[test]
    fn the_status_comes_from_the_headers() {
        let parse = |text: &str| parse_response(text.as_bytes(), &mut Headers::new());
        for (text, status, body) in [
            ("Content-type: text/html\r\n\r\n", 200, Framing::UntilClose),
            ("Status: 404 Not Found\nContent-Length: 3\n\n", 404, Framing::Length(3)),
            ("A: b\r\nTransfer-Encoding: chunked\r\n\r\n", 200, Framing::UntilClose),
            ("Location: /a\r\n\r\n", 302, Framing::UntilClose),
            ("Location: /a\r\nstatus: 304\r\n\r\n", 304, Framing::Length(0)),
        ] {
            let head = parse(&format!("{text}a\r\n\r\n")).unwrap().unwrap();
            assert_eq!((head.len, head.status.as_u16(), head.body), (text.len(), status, body));
            assert_eq!(parse(&text[..text.len() - 1]), Ok(None));
        }
        for text in ["Status: 101\n\n", "Status: OK\n\n", "Status: 2000\n\n", "<html>\n\n"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::message::syntax::seeded())]

        #[test]
        fn streams_come_out_whole_however_they_are_cut(
            records in prop::collection::vec((0..2u8, prop::collection::vec(any::<u8>(), 0..20), 0..9u8), 0..8),
            step in 1..40usize,
        ) {
            let (mut wire, mut streams) = (Vec::new(), [Vec::new(), Vec::new()]);
            for (stream, content, padding) in records {
                let mut header = RequestId::FIRST.header(STDOUT + stream, content.len());
                header[6] = padding;
                wire.extend([&header[..], &content, &vec![0xff; padding.into()]].concat());
                streams[usize::from(stream)].extend(content);
            }
            wire.extend(END);
            prop_assert_eq!(decode(&wire[..wire.len() - 1], step), Ok((streams.clone(), false)));
            prop_assert_eq!(decode(&wire, step), Ok((streams, true)));
        }
    }
}
