//! What a RELP server sends to its client. There is no I/O here.

use crate::logd::relp::CUT;

/// Far more than the offers that answer an `open`, which are the longest.
const LONGEST_REPLY: usize = 64 << 10;
/// A number, `serverclose` and a length.
const LONGEST_HEADER: usize = 32;

/// The answer to one command.
#[derive(Debug, PartialEq)]
pub struct Reply<'a> {
    pub number: u32,
    text: &'a [u8],
}

impl Reply<'_> {
    /// Whether the server has the message. Sending one again that logd has cut would change nothing.
    pub fn check(&self) -> Result<(), String> {
        match self.text.starts_with(b"200") || self.text.starts_with(CUT.as_bytes()) {
            true => Ok(()),
            false => Err(format!(
                "it answered \"{}\"",
                self.text[..self.text.len().min(200)].escape_ascii()
            )),
        }
    }
}

/// Takes the first reply off `bytes`, if all of it is there.
pub fn next<'a>(bytes: &mut &'a [u8]) -> Result<Option<Reply<'a>>, &'static str> {
    const MALFORMED: &str = "it does not speak RELP";
    let mut rest = *bytes;
    let mut words = [&[][..]; 3];
    for word in &mut words {
        let Some(end) =
            rest.iter().take(LONGEST_HEADER).position(|byte| matches!(byte, b' ' | b'\n'))
        else {
            return if rest.len() < LONGEST_HEADER { Ok(None) } else { Err(MALFORMED) };
        };
        (*word, rest) = (&rest[..end], &rest[end + 1..]);
    }
    let number = |digits: &[u8]| str::from_utf8(digits).ok()?.parse::<u32>().ok();
    let len = number(words[2]).map(|len| len as usize).filter(|&len| len <= LONGEST_REPLY);
    let (Some(number), Some(len)) = (number(words[0]), len) else { return Err(MALFORMED) };
    // With no data, the LF comes in place of the space.
    let has_ended = len == 0 && bytes[bytes.len() - rest.len() - 1] == b'\n';
    let (text, after) = match rest.get(len) {
        _ if has_ended => (&[][..], rest),
        Some(b'\n') => (&rest[..len], &rest[len + 1..]),
        Some(_) => return Err(MALFORMED),
        None => return Ok(None),
    };
    *bytes = after;
    match words[1] {
        b"rsp" => Ok(Some(Reply { number, text })),
        b"serverclose" => Err("it closed the session"),
        _ => Err(MALFORMED),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    /// Each reply's number and whether it is good, and the fault, of `stream` read `size` bytes at a time.
    fn outcome(stream: &str, size: usize) -> (Vec<(u32, bool)>, Option<&'static str>) {
        let (mut replies, mut held) = (Vec::new(), Vec::new());
        for read in stream.as_bytes().chunks(size) {
            held.extend(read);
            let mut rest = &held[..];
            loop {
                match next(&mut rest) {
                    Ok(Some(reply)) => replies.push((reply.number, reply.check().is_ok())),
                    Ok(None) => break,
                    Err(fault) => return (replies, Some(fault)),
                }
            }
            held = rest.to_vec();
        }
        (replies, None)
    }

    #[test]
    fn only_a_reply_that_says_so_acknowledges() {
        let stream = "1 rsp 10 200 OK\na=b\n2 rsp 6 500 no\n3 rsp 0\n4 rsp 0 \n0 serverclose 0\n";
        let replies = vec![(1, true), (2, false), (3, false), (4, false)];
        assert_eq!(outcome(stream, 1), (replies, Some("it closed the session")));
        assert_eq!(
            outcome("HTTP/1.1 400 Bad Request\r\n", 99),
            (vec![], Some("it does not speak RELP"))
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_stream_has_the_same_outcome_however_it_is_read(
            stream in "([0-9] rsp |3 200\n|[0-3] ?|a{1,40}|\n){0,20}",
            size in 1..20usize,
        ) {
            prop_assert_eq!(outcome(&stream, size), outcome(&stream, usize::MAX));
        }
    }
}
