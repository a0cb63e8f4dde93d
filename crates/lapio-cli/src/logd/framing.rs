//! Cutting a byte stream into messages (RFC 6587). The result never depends on how the stream was
//! split into reads.

use super::zlib;
use memchr::{memchr, memchr2};
use std::mem;

/// A frame is kept to this much past the limit: room for `\r\n\0`, and one byte to prove excess.
pub const SLACK: usize = 4;
/// A longer run of digits is text, not a count.
const LARGEST_COUNT: usize = 999_999_999;
/// A connection between frames keeps no more buffer than this.
const IDLE_CAPACITY: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Framing {
    /// By octet count where a frame starts with one, otherwise at LF or NUL
    Auto,
    /// By octet count
    Octet,
    /// At LF or CRLF
    Lf,
    /// At NUL, so messages may hold line breaks (Python's SysLogHandler)
    Nul,
}

/// One message, without its count or terminator.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub bytes: &'a [u8],
    /// The message went on, or may have.
    pub cut: bool,
}

impl<'a> Frame<'a> {
    /// Trims `bytes` and cuts them to `limit`. `None` if only white space is left.
    pub fn new(mut bytes: &'a [u8], limit: usize) -> Option<Self> {
        if bytes.len() < limit + SLACK {
            for terminator in [b"\0", b"\n", b"\r"] {
                bytes = bytes.strip_suffix(terminator).unwrap_or(bytes);
            }
        }
        let frame = Frame { bytes: &bytes[..bytes.len().min(limit)], cut: bytes.len() > limit };
        (frame.cut || !bytes.trim_ascii_start().is_empty()).then_some(frame)
    }
}

/// The start of a frame that an earlier read left unfinished.
pub struct Partial {
    bytes: Vec<u8>,
    limit: usize,
}

impl Partial {
    pub fn new(limit: usize) -> Self {
        Partial { bytes: Vec::new(), limit }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn keep(&mut self, bytes: &[u8]) {
        let most = self.limit + SLACK;
        let bytes = &bytes[..bytes.len().min(most - self.bytes.len())];
        // Grown by doubling as usual, but never past what a frame can need.
        let capacity = (self.bytes.len() + bytes.len()).next_power_of_two().min(most);
        self.bytes.reserve_exact(capacity - self.bytes.len());
        self.bytes.extend_from_slice(bytes);
    }

    /// Gives `take` the frame that ends with `tail`, without a copy if that is all of it.
    pub fn complete<T>(&mut self, tail: &[u8], take: impl FnOnce(Option<Frame<'_>>) -> T) -> T {
        if self.bytes.is_empty() {
            return take(Frame::new(tail, self.limit));
        }
        self.keep(tail);
        let taken = take(Frame::new(&self.bytes, self.limit));
        self.bytes.clear();
        self.bytes.shrink_to(IDLE_CAPACITY);
        taken
    }
}

#[derive(Clone, Copy)]
enum State {
    /// No frame has begun.
    Between,
    /// In leading digits, with this value so far.
    Digits(usize),
    /// Past the digits and a space. The next byte tells a count from `404 not found`.
    Spaced(usize),
    /// Past those and this many bytes of `zx`, which may start a compressed message.
    Packed(usize, usize),
    /// In a counted frame, with this many bytes to go.
    Counted(usize),
    /// In a frame that ends at either of these bytes.
    Delimited(u8, u8),
    /// In a frame that may end at NUL, since it is the first or the last one did. In case the
    /// sender uses LF, `\n<` and a digit end it too; this many bytes of that have matched.
    NulExpected(u8),
}

/// The framing state of one connection.
pub struct Framer {
    framing: Framing,
    state: State,
    partial: Partial,
    /// A sender that ended one message with NUL will end the next so, and LFs in it are text.
    after_nul: bool,
    /// Nothing has yet shown whether an LF ends a message, so the lines so far are held.
    is_undecided: bool,
}

impl Framer {
    pub fn new(framing: Framing, limit: usize) -> Self {
        let (partial, is_undecided) = (Partial::new(limit), framing == Framing::Auto);
        Framer { framing, state: State::Between, partial, after_nul: false, is_undecided }
    }

    /// The start of a message that is not finished.
    pub fn unfinished(&self) -> &[u8] {
        self.partial.bytes()
    }

    /// The lines that are held in case a NUL follows, as it does after Python's tracebacks.
    pub fn held_lines(&self) -> usize {
        if self.is_undecided { memchr::memchr_iter(b'\n', self.unfinished()).count() } else { 0 }
    }

    /// Decides that the stream's first message does not end with NUL, and emits the lines held.
    pub fn settle(&mut self, emit: &mut impl FnMut(Frame<'_>)) {
        if mem::take(&mut self.is_undecided) && matches!(self.state, State::NulExpected(_)) {
            self.put_back();
            self.state = State::Between;
            let held = mem::take(&mut self.partial.bytes);
            self.push(&held, emit);
        }
    }

    /// Emits each frame that `input` completes.
    pub fn push(&mut self, mut input: &[u8], emit: &mut impl FnMut(Frame<'_>)) {
        while let Some(&byte) = input.first() {
            let used = self.step(byte, input, emit);
            input = &input[used..];
        }
    }

    /// Emits what is left when the stream ends. `clean` says that the sender ended it.
    pub fn finish(&mut self, clean: bool, mut emit: impl FnMut(Frame<'_>)) {
        self.settle(&mut emit);
        let cut = !clean || matches!(self.state, State::Counted(_));
        self.put_back();
        self.complete(&[], &mut |frame| emit(Frame { cut: frame.cut || cut, ..frame }));
    }

    /// Uses some of `input`, which starts with `byte`, or changes state. Returns how much it used.
    fn step(&mut self, byte: u8, input: &[u8], emit: &mut impl FnMut(Frame<'_>)) -> usize {
        let counts = matches!(self.framing, Framing::Auto | Framing::Octet);
        let (state, used) = match (self.state, byte) {
            (State::Between, b'\n' | b'\r' | 0) => {
                self.after_nul &= byte == 0;
                (State::Between, 1)
            }
            (State::Between, b'<') if self.is_undecided => (State::NulExpected(0), 0),
            (State::Between, _) if mem::take(&mut self.is_undecided) => (State::Between, 0),
            (State::Between, b'1'..=b'9') if counts => (State::Digits(0), 0),
            (State::Between, _) => (self.delimited(byte == b'<'), 0),

            (State::Digits(count), b'0'..=b'9') if count <= LARGEST_COUNT / 10 => {
                (State::Digits(count * 10 + usize::from(byte - b'0')), 1)
            }
            (State::Digits(count), b' ') => (State::Spaced(count), 1),
            (State::Spaced(count), _) if byte == b'<' || self.framing == Framing::Octet => {
                self.after_nul = false;
                (State::Counted(count), 0)
            }
            (State::Spaced(count), b'z') if count > 2 => (State::Packed(count, 1), 1),
            (State::Packed(count, 1), b'x') => (State::Packed(count, 2), 1),
            (State::Packed(count, 2), _) if zlib::is_header(b'x', byte) => {
                self.keep(b"zx");
                (State::Counted(count - 2), 0)
            }
            (State::Digits(_) | State::Spaced(_) | State::Packed(..), _) => {
                self.put_back();
                (self.delimited(false), 0)
            }

            (State::Counted(left), _) if left <= input.len() => {
                self.complete(&input[..left], emit);
                (State::Between, left)
            }
            (State::Counted(left), _) => {
                self.keep(input);
                (State::Counted(left - input.len()), input.len())
            }

            (State::NulExpected(0), _) => {
                // Held lines are never cut, since each may prove to be a message.
                let room = (self.partial.limit + SLACK - 1).saturating_sub(self.unfinished().len());
                let input = if self.is_undecided { &input[..input.len().min(room)] } else { input };
                match memchr2(b'\n', 0, input) {
                    Some(end) if input[end] == 0 => {
                        (self.after_nul, self.is_undecided) = (true, false);
                        self.complete(&input[..end], emit);
                        (State::Between, end + 1)
                    }
                    None if input.is_empty() => {
                        self.settle(emit);
                        return 0;
                    }
                    line_end => {
                        let used = line_end.map_or(input.len(), |end| end + 1);
                        self.keep(&input[..used]);
                        (State::NulExpected(line_end.is_some().into()), used)
                    }
                }
            }
            (State::NulExpected(1), b'<') => (State::NulExpected(2), 1),
            (State::NulExpected(2), b'0'..=b'9') if self.is_undecided => {
                self.settle(emit);
                return 0;
            }
            (State::NulExpected(2), b'0'..=b'9') => {
                self.complete(&[], emit);
                self.put_back();
                (self.delimited(false), 0)
            }
            (State::NulExpected(_), _) => {
                self.put_back();
                (State::NulExpected(0), 0)
            }

            (State::Delimited(a, b), _) => {
                let Some(end) = (if a == b { memchr(a, input) } else { memchr2(a, b, input) })
                else {
                    self.keep(input);
                    return input.len();
                };
                self.after_nul = input[end] == 0;
                self.complete(&input[..end], emit);
                (State::Between, end + 1)
            }
        };
        self.state = state;
        used
    }

    fn delimited(&self, has_priority: bool) -> State {
        match self.framing {
            Framing::Nul => State::Delimited(0, 0),
            Framing::Auto if self.after_nul && has_priority => State::NulExpected(0),
            Framing::Auto | Framing::Octet => State::Delimited(b'\n', 0),
            Framing::Lf => State::Delimited(b'\n', b'\n'),
        }
    }

    /// Keeps as text what was read ahead. A count has no leading zero, so this is exact.
    fn put_back(&mut self) {
        match self.state {
            State::Digits(count) => self.keep(format!("{count}").as_bytes()),
            State::Spaced(count) => self.keep(format!("{count} ").as_bytes()),
            State::Packed(count, len) => self.keep(format!("{count} {}", &"zx"[..len]).as_bytes()),
            State::NulExpected(2) => self.keep(b"<"),
            _ => {}
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.partial.keep(bytes);
    }

    fn complete(&mut self, tail: &[u8], emit: &mut impl FnMut(Frame<'_>)) {
        self.partial.complete(tail, |frame| frame.into_iter().for_each(emit));
    }
}

#[cfg(test)]
mod tests {
    use super::Framing::{Auto, Lf, Nul, Octet};
    use super::*;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    const LIMIT: usize = 16;

    /// The frames of `stream` when it is read `size` bytes at a time. One that is cut ends in `…`.
    fn frames(framing: Framing, stream: &str, size: usize) -> Vec<String> {
        let (mut framer, mut all) = (Framer::new(framing, LIMIT), Vec::new());
        let mut emit = |frame: Frame<'_>| {
            let mark = if frame.cut { "…" } else { "" };
            all.push(format!("{}{mark}", str::from_utf8(frame.bytes).unwrap()));
        };
        for read in stream.as_bytes().chunks(size) {
            framer.push(read, &mut emit);
            assert!(framer.partial.bytes.capacity() <= LIMIT + SLACK);
        }
        framer.finish(true, &mut emit);
        all
    }

    #[test]
    fn streams_are_cut_into_their_messages() {
        let cases: &[(Framing, &str, &[&str])] = &[
            (Auto, "<1>a\n<1>b\r\n\n\r\n<1>c", &["<1>a", "<1>b", "<1>c"]),
            (Auto, "6 <1>a\nb5 <1>c\n4 <1>d\n<1>e\n", &["<1>a\nb", "<1>c", "<1>d", "<1>e"]),
            (Auto, "<1>a\0<1>b\nc\0", &["<1>a", "<1>b\nc"]),
            (Auto, "<1>a\nb\0<1>c\nd\0", &["<1>a\nb", "<1>c\nd"]),
            (Auto, "<1>a\nb\nc\n<1>d\ne\0", &["<1>a", "b", "c", "<1>d", "e"]),
            (Auto, "<1>a\nbbbbbbb\ncccccc\n<d\ne", &["<1>a", "bbbbbbb", "cccccc", "<d", "e"]),
            (Auto, "5 zx\x01\nb3 zebras\n4 zx\n", &["zx\x01\nb", "3 zebras", "4 zx"]),
            (Auto, "<1>a\n\0<1>b\n\0", &["<1>a", "<1>b"]),
            (Auto, "<1>a\0stray\n<1>b\n<1>c\n", &["<1>a", "stray", "<1>b", "<1>c"]),
            (Auto, "<1>a\0\n<1>b\nc\n", &["<1>a", "<1>b", "c"]),
            (Auto, "<1>a\0<b\r\n<1>c\nd\n", &["<1>a", "<b", "<1>c", "d"]),
            (Auto, "<1>a\0<1>b\n<c>\n\n<\0<1>d\n<", &["<1>a", "<1>b\n<c>\n\n<", "<1>d\n<"]),
            (Auto, "404 not found\n12:30\n7\n42 ", &["404 not found", "12:30", "7", "42 "]),
            (Auto, "12345678901 <1>a\n<1>b", &["12345678901 <1>a", "<1>b"]),
            (Auto, "  \n\t \r\n a \n ", &[" a "]),
            (Auto, "9 <1>a", &["<1>a…"]),
            (Auto, "<1>4567890123456\r\n<1>b", &["<1>4567890123456", "<1>b"]),
            (Auto, "<1>45678901234567\n<1>b", &["<1>4567890123456…", "<1>b"]),
            (Auto, "25 <1>4567890123456\n<1>fake\n4 <1>b", &["<1>4567890123456…", "<1>b"]),
            (Octet, "5 hello3 a\nbno count\n", &["hello", "a\nb", "no count"]),
            (Lf, "4 <1>a\0b\n", &["4 <1>a\0b"]),
            (Nul, "<1>a\nb\0<1>c\n\0", &["<1>a\nb", "<1>c"]),
        ];
        for &(framing, stream, expected) in cases {
            for size in 1..=stream.len() {
                assert_eq!(frames(framing, stream, size), expected, "{stream:?} by {size}");
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_stream_gives_the_same_frames_however_it_is_read(
            framing in select(&[Auto, Octet, Lf, Nul][..]),
            stream in "([0-9]{1,2} ?|<|zx?|\\^|a{1,20}|\r|\n|\0){0,40}",
            size in 1..30usize,
        ) {
            prop_assert_eq!(frames(framing, &stream, size), frames(framing, &stream, usize::MAX));
        }

        #[test]
        fn mixed_framings_give_back_each_message(
            messages in prop::collection::vec(("<[ -~]{0,24}", 0..3), 0..20),
            size in 1..60usize,
        ) {
            let stream: String = messages.iter().map(|(text, style)| match style {
                0 => format!("{} {text}", text.len()),
                1 => format!("{text}\n"),
                _ => format!("{text}\r\n"),
            }).collect();
            let expected: Vec<_> = messages.iter().map(|(text, _)| match text.len() {
                ..=LIMIT => text.clone(),
                _ => format!("{}…", &text[..LIMIT]),
            }).collect();
            prop_assert_eq!(frames(Auto, &stream, size), expected);
        }
    }
}
