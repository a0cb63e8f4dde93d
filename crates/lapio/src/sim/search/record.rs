//! What a search keeps of a run.

use lapio_driver::proactor::sim::Story;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// Bytes that are kept of the start of a long trace, and of its end.
const HEAD: usize = 16 << 20;
const TAIL: usize = 1 << 20;

#[derive(Default)]
pub(in crate::sim) struct Record {
    pub failure: Option<String>,
    /// Where the panic was that caused it. Only a repeat knows.
    pub panic_site: Option<String>,
    pub turns: u64,
    pub trace: String,
    pub story: Story,
    /// Each `sometimes` that was met, and whether its condition ever held.
    pub cases: BTreeMap<String, bool>,
}

impl Record {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let Record { failure, panic_site, turns, trace, story, cases } = self;
        serde_json::to_vec(&(failure, panic_site, turns, trace, story, cases)).expect("it is plain")
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> serde_json::Result<Record> {
        let (failure, panic_site, turns, trace, story, cases) = serde_json::from_slice(bytes)?;
        Ok(Record { failure, panic_site, turns, trace, story, cases })
    }
}

/// A trace of bounded size. The middle of a long one becomes a line with its hash, so that two
/// traces still differ if they differed there.
#[derive(Default)]
pub(in crate::sim) struct Trace(pub String);

impl Trace {
    pub fn push(&mut self, line: &str) {
        let text = &mut self.0;
        text.extend([line, "\n"]);
        if text.len() > HEAD + 2 * TAIL {
            let line_after = |at| {
                at + 1 + memchr::memchr(b'\n', &text.as_bytes()[at..]).expect("it ends with one")
            };
            let middle = line_after(HEAD)..line_after(text.len() - TAIL);
            let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&text[middle.clone()]);
            text.replace_range(middle, &format!("(too many events to keep, with hash {hash:x})\n"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_trace_keeps_its_ends_and_shows_a_change_in_its_middle() {
        let trace_with = |middle: &str| {
            let (mut trace, filler) = (Trace::default(), "é".repeat(5000));
            trace.push("first");
            (0..4000).for_each(|at| trace.push(if at == 2000 { middle } else { &filler }));
            trace.push("last");
            trace.0
        };
        let trace = trace_with("one");
        assert!(trace.starts_with("first\n") && trace.ends_with("\nlast\n"));
        assert!(trace.len() <= HEAD + 2 * TAIL && !trace.contains("one"));
        assert!(trace == trace_with("one") && trace != trace_with("two"));
    }
}
