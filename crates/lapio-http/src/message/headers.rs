//! The headers of a request or a response.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::fmt;
use std::io::Write;
use std::rc::Rc;

use super::syntax::{is_token, is_value};
use crate::limits;

/// A list of headers, in order. Names are compared without regard to case.
///
/// A name or a value that HTTP cannot carry, such as one with a line break, is never added. A
/// response that was given one becomes a 500, so text from a client cannot add headers of its own.
#[derive(Clone, Default)]
pub struct Headers {
    shared: Option<Rc<SharedHeaders>>,
    own: Option<Box<Fields>>,
}

/// Headers that many responses have in common, so that each protocol encodes them only once.
pub(crate) struct SharedHeaders {
    fields: Fields,
    hpack: OnceCell<Box<[u8]>>,
    #[cfg(feature = "http3")]
    qpack: OnceCell<Box<[u8]>>,
}

#[derive(Clone, Default)]
struct Fields {
    /// `Name: value\r\n` for each.
    lines: Vec<u8>,
    spans: Vec<Span>,
    /// The [`name_bit`] of every name, so that most names that are absent need no search.
    names: u64,
    has_refused: bool,
}

#[derive(Clone, Copy)]
struct Span {
    start: u32,
    colon: u32,
    end: u32,
}

thread_local! {
    #[expect(clippy::vec_box, reason = "it is the boxes that are used again")]
    static SPARE: RefCell<Vec<Box<Fields>>> = const { RefCell::new(Vec::new()) };
}

#[inline]
fn name_bit(name: &[u8]) -> u64 {
    let letter = name.last().map_or(0, |last| usize::from(last | 0x20));
    1 << ((name.len() * 5 + letter) % 64)
}

impl Fields {
    fn push(&mut self, name: &[u8], write_value: impl FnOnce(&mut Vec<u8>)) {
        let start = self.lines.len() as u32;
        self.lines.extend_from_slice(name);
        self.lines.extend_from_slice(b": ");
        write_value(&mut self.lines);
        let (colon, end) = (start + name.len() as u32, self.lines.len() as u32);
        self.lines.extend_from_slice(b"\r\n");
        self.spans.push(Span { start, colon, end });
        self.names |= name_bit(name);
    }

    fn field(&self, span: Span) -> (&[u8], &[u8]) {
        let line = &self.lines[span.start as usize..span.end as usize];
        let (name, rest) = line.split_at((span.colon - span.start) as usize);
        (name, &rest[2..])
    }

    fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.spans.iter().map(|&span| self.field(span))
    }

    /// Inlined, so that the bit of a name that is spelled out is a constant.
    #[inline(always)]
    fn get(&self, name: &[u8]) -> Option<&[u8]> {
        if self.names & name_bit(name) == 0 { None } else { self.search(name) }
    }

    #[inline(never)]
    fn search(&self, name: &[u8]) -> Option<&[u8]> {
        self.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    fn clear(&mut self) {
        self.lines.clear();
        self.spans.clear();
        (self.names, self.has_refused) = (0, false);
    }
}

impl Headers {
    /// An empty list.
    pub fn new() -> Self {
        Headers::default()
    }

    /// The value of the first header with this name.
    #[inline(always)]
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        if let Some(shared) = &self.shared
            && let Some(value) = shared.fields.get(name.as_bytes())
        {
            return Some(value);
        }
        self.own.as_ref()?.get(name.as_bytes())
    }

    /// The values of all headers with this name.
    pub fn get_all(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let named = self.fields().filter(|(other, _)| other.eq_ignore_ascii_case(name.as_bytes()));
        named.map(|(_, value)| value)
    }

    /// Every name, in the case it was given in, with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.fields().map(|(name, value)| (str::from_utf8(name).expect("a name is ASCII"), value))
    }

    /// Adds a header, beside any others of that name.
    pub fn append(&mut self, name: &str, value: impl AsRef<[u8]>) {
        let value = value.as_ref();
        if is_token(name.as_bytes()) && is_value(value) {
            self.push_checked(name.as_bytes(), value.trim_ascii());
        } else {
            self.own().has_refused = true;
        }
    }

    /// Adds a header, in place of any others of that name.
    pub fn insert(&mut self, name: &str, value: impl AsRef<[u8]>) {
        self.remove(name);
        self.append(name, value);
    }

    /// Removes every header with this name.
    pub fn remove(&mut self, name: &str) {
        if self.get(name).is_some() {
            self.retain(|other, _| !other.eq_ignore_ascii_case(name.as_bytes()));
        }
    }

    /// Keeps the headers for whose name and value `keep` is true.
    pub(crate) fn retain(&mut self, keep: impl Fn(&[u8], &[u8]) -> bool) {
        let mut kept = Headers::new();
        kept.shared = self.shared.take_if(|it| it.iter().all(|(name, value)| keep(name, value)));
        for (name, value) in self.fields().filter(|(name, value)| keep(name, value)) {
            kept.push_checked(name, value);
        }
        if self.has_refused() {
            kept.own().has_refused = true;
        }
        *self = kept;
    }

    /// The values of all headers with this name, as the one list that they stand for.
    #[inline(always)]
    pub(crate) fn joined(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        self.get(name).map(|first| self.join_to(first, name))
    }

    fn join_to<'a>(&self, first: &'a [u8], name: &str) -> Cow<'a, [u8]> {
        let mut joined = Cow::Borrowed(first);
        for value in self.get_all(name).skip(1) {
            joined.to_mut().extend(b", ".iter().chain(value));
        }
        joined
    }

    /// Adds a header whose name and value are known to be sound.
    #[inline]
    pub(crate) fn push_checked(&mut self, name: &[u8], value: &[u8]) {
        self.own().push(name, |lines| lines.extend_from_slice(value));
    }

    /// Adds a header of the server's own, whose value is formatted in place.
    pub(crate) fn append_formatted(&mut self, name: &'static str, value: impl fmt::Display) {
        let (own, mut is_sound) = (self.own(), true);
        own.push(name.as_bytes(), |lines| {
            let start = lines.len();
            is_sound = write!(lines, "{value}").is_ok() && is_value(&lines[start..]);
            lines.truncate(if is_sound { lines.len() } else { start });
        });
        own.has_refused |= !is_sound;
    }

    /// Whether nothing has been added, nor refused.
    pub(crate) fn is_empty(&self) -> bool {
        self.fields().next().is_none() && !self.has_refused()
    }

    /// Whether a header could not be added.
    pub(crate) fn has_refused(&self) -> bool {
        self.own.as_ref().is_some_and(|own| own.has_refused)
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.shared.iter().flat_map(|shared| shared.iter()).chain(self.own_fields())
    }

    pub(crate) fn shared(&self) -> Option<&SharedHeaders> {
        self.shared.as_deref()
    }

    pub(crate) fn shared_mut(&mut self) -> &mut Option<Rc<SharedHeaders>> {
        &mut self.shared
    }

    /// Those that are not shared.
    pub(crate) fn own_fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.own.iter().flat_map(|own| own.iter())
    }

    pub(crate) fn has_own(&self) -> bool {
        self.own.is_some()
    }

    /// All of them as `Name: value\r\n` lines, in up to two pieces.
    pub(crate) fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let shared = self.shared.as_ref().map(|shared| &shared.fields.lines[..]);
        shared.into_iter().chain(self.own.as_ref().map(|own| &own.lines[..]))
    }

    /// Empties the list, and keeps its memory unless that is a lot.
    pub(crate) fn clear(&mut self) {
        self.shared = None;
        self.own.take_if(|own| own.lines.capacity() > limits::SPARE_HEAD_BYTES);
        self.own.iter_mut().for_each(|own| own.clear());
    }

    #[inline]
    fn own(&mut self) -> &mut Fields {
        let spare = || SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
        self.own.get_or_insert_with(|| spare().unwrap_or_default())
    }
}

impl Drop for Headers {
    #[inline]
    fn drop(&mut self) {
        if self.own.is_some() {
            self.clear();
            // While the thread is exiting there is no list, and the memory is simply freed.
            let _ = SPARE.try_with(|spare| {
                let mut spare = spare.borrow_mut();
                if spare.len() < limits::SPARE_HEADS {
                    spare.extend(self.own.take());
                }
            });
        }
    }
}

impl From<Rc<SharedHeaders>> for Headers {
    fn from(shared: Rc<SharedHeaders>) -> Self {
        Headers { shared: Some(shared), own: None }
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let entries = self.iter().map(|(name, value)| (name, String::from_utf8_lossy(value)));
        f.debug_map().entries(entries).finish()
    }
}

impl SharedHeaders {
    /// `headers` must leave out those that the connection sets: the length, the date and its own.
    pub fn new(headers: &Headers) -> Rc<Self> {
        let mut parts = headers.shared.iter().map(|it| &it.fields).chain(headers.own.as_deref());
        let mut fields = parts.next().cloned().unwrap_or_default();
        for (name, value) in parts.flat_map(Fields::iter) {
            fields.push(name, |lines| lines.extend_from_slice(value));
        }
        Rc::new(SharedHeaders {
            fields,
            hpack: OnceCell::new(),
            #[cfg(feature = "http3")]
            qpack: OnceCell::new(),
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.fields.iter()
    }

    /// Their form for HTTP/2. `compress` is called once.
    pub fn hpack(&self, compress: impl FnOnce() -> Box<[u8]>) -> &[u8] {
        self.hpack.get_or_init(compress)
    }

    /// The same for HTTP/3.
    #[cfg(feature = "http3")]
    pub fn qpack(&self, compress: impl FnOnce() -> Box<[u8]>) -> &[u8] {
        self.qpack.get_or_init(compress)
    }

    /// Roughly the memory that they take, in all forms. A compressed one is about half of the lines.
    pub fn cost(&self) -> usize {
        size_of::<Self>() + 2 * self.fields.lines.len() + size_of_val(&self.fields.spans[..])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn text_cannot_add_a_header_of_its_own() {
        for (name, value) in [("A", "b\r\nC: d"), ("A", "b\0"), ("A: b\r\nC", "d"), ("", "b")] {
            let mut headers = Headers::new();
            headers.append(name, value);
            assert!(headers.has_refused() && headers.iter().next().is_none(), "{name}: {value}");
        }
        let mut headers = Headers::new();
        headers.append_formatted("A", "b\r\nC: d");
        assert!(headers.has_refused() && headers.get("a") == Some(b""));
    }

    proptest! {
        #![proptest_config(super::super::syntax::seeded())]

        #[test]
        fn it_acts_as_a_plain_list_whatever_is_shared(
            steps in prop::collection::vec((0..4, "[aAbB]{1,2}", "[xy]{0,2}"), 0..20),
        ) {
            let (mut headers, mut model) = (Headers::new(), Vec::<(String, String)>::new());
            for (step, name, value) in steps {
                match step {
                    0 => headers.append(&name, &value),
                    1 => headers.insert(&name, &value),
                    2 => headers.remove(&name),
                    _ => headers = SharedHeaders::new(&headers).into(),
                }
                if matches!(step, 1 | 2) {
                    model.retain(|(other, _)| !other.eq_ignore_ascii_case(&name));
                }
                if step < 2 {
                    model.push((name.clone(), value));
                }
                let lines: String = model.iter().map(|(n, v)| format!("{n}: {v}\r\n")).collect();
                prop_assert_eq!(headers.lines().collect::<Vec<_>>().concat(), lines.as_bytes());
                let first = model.iter().find(|(other, _)| other.eq_ignore_ascii_case(&name));
                prop_assert_eq!(headers.get(&name), first.map(|(_, value)| value.as_bytes()));
            }
        }
    }
}
