//! The `Range` header (RFC 9110, section 14).

use std::ops::Range;

use smallvec::SmallVec;

use crate::limits;
use crate::message::syntax::{decimal, items, split_once};

#[derive(Debug, PartialEq)]
pub enum Selection {
    /// The header is ignored: it is malformed, in another unit, or asks for too much.
    Whole,
    /// At least one range, none empty, in the order asked.
    Parts(SmallVec<[Range<u64>; 1]>),
    Unsatisfiable,
}

/// The parts of `len` bytes that a `Range` header asks for.
pub fn select(header: &[u8], len: u64) -> Selection {
    parse(header, len).unwrap_or(Selection::Whole)
}

fn parse(header: &[u8], len: u64) -> Option<Selection> {
    let (unit, specs) = split_once(header, b'=')?;
    if !unit.eq_ignore_ascii_case(b"bytes") || !(1..=limits::RANGES).contains(&items(specs).count())
    {
        return None;
    }
    let mut parts = SmallVec::new();
    // Overlapping ranges must not make the response larger than the file.
    let mut allowance = len;
    for spec in items(specs) {
        let part = match split_once(spec, b'-')? {
            // The end of an empty file is satisfiable, but no Content-Range can express it.
            (b"", suffix) if len == 0 && decimal(suffix)? > 0 => return None,
            (b"", suffix) => len.saturating_sub(decimal(suffix)?)..len,
            (first, b"") => decimal(first)?..len,
            (first, last) => {
                let first = decimal(first)?;
                let last = decimal(last).filter(|&last| last >= first)?;
                first..last.saturating_add(1).min(len)
            }
        };
        if !part.is_empty() {
            allowance = allowance.checked_sub(part.end - part.start)?;
            parts.push(part);
        }
    }
    if parts.len() > limits::OVERLAPPING_RANGES {
        let mut sorted = parts.to_vec();
        sorted.sort_unstable_by_key(|part: &Range<u64>| part.start);
        sorted.is_sorted_by(|a, b| a.end <= b.start).then_some(())?;
    }
    Some(if parts.is_empty() { Selection::Unsatisfiable } else { Selection::Parts(parts) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Selection::*;
    use super::*;

    fn parts(bounds: &[(u64, u64)]) -> Selection {
        Parts(bounds.iter().map(|&(start, end)| start..end).collect())
    }

    #[test]
    fn ranges_are_clamped_refused_or_ignored() {
        for (header, len, expected) in [
            ("bytes=0-0", 100, parts(&[(0, 1)])),
            ("bytes=0-999999", 100, parts(&[(0, 100)])),
            ("bytes=-999999", 100, parts(&[(0, 100)])),
            ("bytes=90-99999999999999999999999", 100, parts(&[(90, 100)])),
            ("BYTES=-1", 100, parts(&[(99, 100)])),
            ("bytes=50-59, ,0-9 ,200-", 100, parts(&[(50, 60), (0, 10)])),
            ("bytes=100-", 100, Unsatisfiable),
            ("bytes=-0", 100, Unsatisfiable),
            ("bytes=0-", 0, Unsatisfiable),
            ("bytes=-5", 0, Whole),
            ("bytes=0-,0-", 100, Whole),
            ("bytes=5-2", 100, Whole),
            ("bytes=+1-2", 100, Whole),
            ("bytes=-", 100, Whole),
            ("bytes=", 100, Whole),
            ("lines=0-1", 100, Whole),
        ] {
            assert_eq!(select(header.as_bytes(), len), expected, "{header} of {len}");
        }
    }

    #[test]
    fn too_many_ranges_are_ignored() {
        let same = |count| format!("bytes={}", "0-0,".repeat(count));
        let apart =
            |count| (0..count).fold("bytes=".to_owned(), |all, n| all + &format!("{n}-{n},"));
        for (header, most) in [
            (&same as &dyn Fn(usize) -> String, limits::OVERLAPPING_RANGES),
            (&apart, limits::RANGES),
        ] {
            assert!(matches!(select(header(most).as_bytes(), 9999), Parts(_)));
            assert_eq!(select(header(most + 1).as_bytes(), 9999), Whole);
        }
    }

    proptest! {
        #![proptest_config(crate::message::syntax::seeded())]

        #[test]
        fn parts_lie_inside_the_file(
            header in "bytes=(([0-9]{0,2}|9{20})-([0-9]{0,2}|9{20})[, ]{1,2}){1,4}",
            len in prop_oneof![0..120u64, Just(u64::MAX)],
        ) {
            if let Parts(parts) = select(header.as_bytes(), len) {
                prop_assert!(parts.iter().all(|part| part.start < part.end && part.end <= len));
                prop_assert!(parts.iter().map(|part| part.end - part.start).sum::<u64>() <= len);
            }
        }

        #[test]
        fn one_range_selects_the_bytes_it_names(first in 0..60u64, extra in 0..60u64, len in 0..60u64) {
            let last = first + extra;
            let selected: Vec<u64> = match select(format!("bytes={first}-{last}").as_bytes(), len) {
                Parts(parts) => parts.into_iter().flatten().collect(),
                Unsatisfiable => vec![],
                Whole => panic!("a valid range was ignored"),
            };
            prop_assert_eq!(selected, (first..=last).filter(|&at| at < len).collect::<Vec<_>>());
        }
    }
}
