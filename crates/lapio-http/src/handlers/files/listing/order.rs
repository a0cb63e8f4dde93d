//! The order of a listing's rows.

use std::cmp::Ordering;
use std::fmt::{self, Display};

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::rows::{Name, Row};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Column {
    #[default]
    Name,
    Size,
    Date,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Order {
    pub column: Column,
    pub descending: bool,
}

impl Column {
    pub const ALL: [Column; 3] = [Column::Name, Column::Size, Column::Date];

    /// As a query has it.
    pub fn name(self) -> &'static str {
        ["name", "size", "date"][self as usize]
    }
}

impl Order {
    pub fn from_query(query: &str) -> Self {
        let mut order = Order::default();
        for pair in query.split(['?', '&']).filter_map(|pair| pair.split_once('=')) {
            match pair {
                ("sort", name) => {
                    let column = Column::ALL.into_iter().find(|column| column.name() == name);
                    order.column = column.unwrap_or_default();
                }
                ("order", direction) => order.descending = direction == "desc",
                _ => {}
            }
        }
        order
    }

    pub fn direction(self) -> &'static str {
        if self.descending { "desc" } else { "asc" }
    }

    /// Rows are large and their keys are slow to compare. So it sorts their places, each with the start
    /// of its row's key as a number, which decides most comparisons.
    pub fn sort(self, rows: Vec<Row>) -> Vec<Row> {
        let mut places = Vec::from_iter(rows.iter().map(|row| self.rank(row)).zip(0..));
        places.sort_unstable_by(|a, b| {
            a.0.cmp(&b.0).then_with(|| self.compare(&rows[a.1], &rows[b.1]))
        });
        let mut rows = Vec::from_iter(rows.into_iter().map(Some));
        places.iter().filter_map(|place| rows[place.1].take()).collect()
    }

    /// Where two rows' ranks differ, they agree with [`compare`](Self::compare).
    fn rank(self, row: &Row) -> u128 {
        let mut start = [0; 16];
        if self.column == Column::Name {
            start.iter_mut().zip(&row.sort_key).for_each(|(to, from)| *to = *from);
        }
        let start = u128::from_be_bytes(start);
        let start = if self.descending { !start } else { start };
        (u128::from(row.size.is_some()) << 127) | (start >> 1)
    }

    /// Folders come first in either direction.
    fn compare(self, a: &Row, b: &Row) -> Ordering {
        let order = match self.column {
            Column::Name => Ordering::Equal,
            Column::Size => a.size.cmp(&b.size),
            Column::Date => a.modified.cmp(&b.modified),
        };
        let order =
            order.then_with(|| a.sort_key.cmp(&b.sort_key)).then_with(|| a.name.cmp(&b.name));
        let folders_first = a.size.is_some().cmp(&b.size.is_some());
        folders_first.then(if self.descending { order.reverse() } else { order })
    }
}

/// Shows as the query that asks for this order, ready for an attribute. The default needs none.
impl Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if *self == Order::default() {
            return Ok(());
        }
        write!(f, "?order={}&amp;sort={}", self.direction(), self.column.name())
    }
}

/// `name` without case and accents, so that `É` sorts beside `e`.
fn folded(name: &str) -> String {
    let mut folded = String::with_capacity(name.len());
    for letter in name.nfkd().filter(|&c| !is_combining_mark(c)).flat_map(char::to_lowercase) {
        // Unicode does not take these apart.
        match letter {
            'ß' => folded += "ss",
            'æ' => folded += "ae",
            'œ' => folded += "oe",
            'þ' => folded += "th",
            'ø' => folded.push('o'),
            'đ' | 'ð' => folded.push('d'),
            'ħ' => folded.push('h'),
            'ı' => folded.push('i'),
            'ł' => folded.push('l'),
            _ => folded.push(letter),
        }
    }
    folded
}

/// A sort key in which runs of digits compare as numbers, and a name comes before those that go on
/// where its extension starts: `a2` is before `A10`, and `v1.9.tgz` before `v1.9.1.tgz`.
pub fn sort_key(name: &[u8]) -> Name {
    let folded = (!name.is_ascii()).then(|| folded(&String::from_utf8_lossy(name)));
    let name = folded.as_ref().map_or(name, |folded| folded.as_bytes());
    let (mut key, mut rest) = (Name::new(), name);
    for run in name.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()) {
        rest = &rest[run.len()..];
        match run[0] {
            b'0'..=b'9' => {
                let digits = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
                key.push(b'0');
                key.push(digits.len().try_into().unwrap_or(u8::MAX));
                key.extend_from_slice(digits);
            }
            b'.' if !rest.first().is_some_and(u8::is_ascii_digit) => key.push(0),
            b'_' => key.push(b'-'),
            byte => key.push(byte.to_ascii_lowercase()),
        }
    }
    key
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sorted<const N: usize>(files: [(&str, Option<u64>); N], query: &str) -> [String; N] {
        let rows = files.map(|(name, size)| Row::new(name.as_bytes(), size, std::time::UNIX_EPOCH));
        let rows = Order::from_query(query).sort(rows.into());
        std::array::from_fn(|index| String::from_utf8_lossy(&rows[index].name).into())
    }

    proptest! {
        #![proptest_config(crate::message::syntax::seeded())]

        #[test]
        fn ranks_never_change_the_order(
            files in prop::collection::vec(("(a{14})?[aAbé.01]{1,5}", prop::option::of(0..3u64)), 0..30),
            column in prop::sample::select(&Column::ALL[..]),
            descending: bool,
        ) {
            let row = |(name, size): &(String, _)| Row::new(name.as_bytes(), *size, std::time::UNIX_EPOCH);
            let order = Order { column, descending };
            let rows = order.sort(files.iter().map(row).collect());
            prop_assert_eq!(rows.len(), files.len());
            prop_assert!(rows.is_sorted_by(|a, b| order.compare(a, b).is_le()));
        }
    }

    #[test]
    fn folders_come_first_and_numbers_sort_as_numbers() {
        let files = [("A10", Some(2)), ("z", None), ("a2", Some(1)), ("b", Some(0))];
        assert_eq!(sorted(files, ""), ["z", "a2", "A10", "b"]);
        assert_eq!(sorted(files, "?order=desc"), ["z", "b", "A10", "a2"]);
        assert_eq!(sorted(files, "?sort=size&order=desc"), ["z", "A10", "a2", "b"]);
    }

    #[test]
    fn accents_and_versions_sort_as_people_expect() {
        let words = ["Ångström", "apple", "école", "e\u{301}cu", "Eule", "Łódź", "Øl", "zebra"];
        let versions = [
            "v1.9.tgz",
            "v1.9.tgz.asc",
            "v1.9_arm.tgz",
            "v1.9-x86.tgz",
            "v1.9.1.tgz",
            "v1.9.10.tgz",
            "v1.10.tgz",
            "v2.tgz",
        ];
        for expected in [words, versions] {
            let mut files = expected.map(|name| (name, Some(0)));
            files.reverse();
            assert_eq!(sorted(files, ""), expected);
        }
    }

    #[test]
    fn case_is_ignored_in_every_script() {
        assert_eq!(sorted([("Я", None), ("б", None), ("А", None)], ""), ["А", "б", "Я"]);
    }
}
