//! The Redis protocol, RESP2: commands in, replies out.

use lapio::BufMut;
use std::io::Write;

/// Bytes in one command.
pub const MAX_COMMAND: usize = 16 << 20;
const MAX_WORDS: usize = 1024;
/// Bytes in a line: a typed command, or a length.
const MAX_LINE: usize = 64 << 10;

pub enum Unparsed {
    Incomplete,
    Invalid(&'static str),
}

/// Puts the words of the first command in `words`, and gives what follows it.
pub fn parse<'a>(input: &'a [u8], words: &mut Vec<&'a [u8]>) -> Result<&'a [u8], Unparsed> {
    words.clear();
    let (first, mut rest) = line(input)?;
    let Some(count) = first.strip_prefix(b"*") else {
        // As typed into telnet.
        words.extend(first.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()));
        return Ok(rest);
    };
    for _ in 0..number(count, MAX_WORDS).ok_or(Unparsed::Invalid("expected at most 1024 words"))? {
        let (header, body) = line(rest)?;
        let room = MAX_COMMAND.saturating_sub(input.len() - body.len());
        let len = header.strip_prefix(b"$").and_then(|len| number(len, room));
        let len =
            len.ok_or(Unparsed::Invalid("expected '$' and a length, within 16 MiB in all"))?;
        let (word, after) = body.split_at_checked(len + 2).ok_or(Unparsed::Incomplete)?;
        words.push(word.strip_suffix(b"\r\n").ok_or(Unparsed::Invalid("a word is too long"))?);
        rest = after;
    }
    Ok(rest)
}

fn line(input: &[u8]) -> Result<(&[u8], &[u8]), Unparsed> {
    match input.iter().take(MAX_LINE).position(|&byte| byte == b'\n') {
        Some(end) => Ok((input[..end].trim_ascii_end(), &input[end + 1..])),
        None if input.len() < MAX_LINE => Err(Unparsed::Incomplete),
        None => Err(Unparsed::Invalid("a line is longer than 64 KiB")),
    }
}

fn number(digits: &[u8], most: usize) -> Option<usize> {
    str::from_utf8(digits).ok()?.parse().ok().filter(|&number| number <= most)
}

#[derive(Clone, Copy)]
pub enum Reply<'a> {
    Status(&'a str),
    Error(&'a str),
    Count(usize),
    Bytes(&'a [u8]),
    Nil,
    List(&'a [Reply<'a>]),
}

impl Reply<'_> {
    pub fn write(self, out: &mut BufMut) {
        let written = match self {
            Reply::Status(text) => write!(out, "+{text}\r\n"),
            Reply::Error(text) => write!(out, "-ERR {text}\r\n"),
            Reply::Count(count) => write!(out, ":{count}\r\n"),
            Reply::Bytes(bytes) => write!(out, "${}\r\n", bytes.len())
                .and_then(|()| out.write_all(bytes))
                .and_then(|()| out.write_all(b"\r\n")),
            Reply::Nil => write!(out, "$-1\r\n"),
            Reply::List(items) => write!(out, "*{}\r\n", items.len())
                .map(|()| items.iter().for_each(|item| item.write(out))),
        };
        written.expect("the buffer grows");
    }
}
