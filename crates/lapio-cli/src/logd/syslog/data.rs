//! The structured data of RFC 5424: `[id name="value" ...]...`.

use super::split_while;
use std::borrow::Cow;

/// A parameter, or with no name the element itself.
#[derive(Debug, PartialEq)]
pub struct Entry<'a> {
    pub id: &'a str,
    pub name: Option<&'a str>,
    pub value: Cow<'a, str>,
}

/// Entries sorted by id and name, which brings repeats together in the order they were sent.
#[derive(Debug, PartialEq)]
pub struct Data<'a>(Vec<Entry<'a>>);

impl<'a> Data<'a> {
    /// Each id with its parameters, each of those as one entry per value.
    pub fn elements(&self) -> impl Iterator<Item = (&str, impl Iterator<Item = &[Entry<'a>]>)> {
        self.0.chunk_by(|a, b| a.id == b.id).map(|element| {
            let by_name = element.chunk_by(|a, b| a.name == b.name);
            (element[0].id, by_name.filter(|values| values[0].name.is_some()))
        })
    }
}

/// Reads `-` or some elements, and returns what follows. `None` if they are malformed, or if all
/// are bare words such as `[INFO]`, which is how a text starts when its sender left out the `-`.
pub fn parse(mut input: &str) -> Option<(Option<Data<'_>>, &str)> {
    if let Some(rest) = input.strip_prefix('-') {
        return Some((None, rest));
    }
    let mut entries = Vec::new();
    while let Some(inside) = input.strip_prefix('[') {
        let (id, mut rest) = name(inside)?;
        entries.push(Entry { id, name: None, value: Cow::default() });
        while let Some(parameter) = rest.strip_prefix(' ') {
            let (name, after_name) = name(parameter)?;
            let value;
            (value, rest) = quoted(after_name.strip_prefix("=\"")?)?;
            entries.push(Entry { id, name: Some(name), value });
        }
        input = rest.strip_prefix(']')?;
    }
    entries.sort_by_key(|entry| (entry.id, entry.name));
    let is_registered =
        |id: &str| id.contains('@') || matches!(id, "timeQuality" | "origin" | "meta");
    let is_data = entries.iter().any(|entry| entry.name.is_some() || is_registered(entry.id));
    is_data.then_some((Some(Data(entries)), input))
}

fn name(input: &str) -> Option<(&str, &str)> {
    Some(split_while(input, |byte| !matches!(byte, b' ' | b'=' | b']' | b'"')))
        .filter(|(name, _)| !name.is_empty())
}

/// Decodes up to the closing quote. A backslash escapes `"`, `\` and `]`, and is otherwise itself.
fn quoted(mut input: &str) -> Option<(Cow<'_, str>, &str)> {
    let mut value = Cow::default();
    loop {
        let (plain, rest) = split_while(input, |byte| !matches!(byte, b'"' | b'\\'));
        value += plain;
        let (decoded, used) = match rest.as_bytes() {
            [] => return None,
            [b'"', ..] => return Some((value, &rest[1..])),
            [_, b'"' | b'\\' | b']', ..] => (&rest[1..2], 2),
            _ => ("\\", 1),
        };
        value += decoded;
        input = &rest[used..];
    }
}
