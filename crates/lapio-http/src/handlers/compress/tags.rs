//! Entity tags, between the client and the handler whose responses are compressed.
//!
//! Each encoding has a tag of its own, which is the original's with a suffix. The handler has never
//! seen that, so a request's conditions get the original back, exactly as it was.

use http::Method;

use crate::message::{Headers, Request};

const ENCODINGS: [&str; 3] = ["br", "zstd", "gzip"];
/// Marks a handler's own tag that ends as an encoded one does, as Apache's do.
const UNCHANGED: &str = "identity";
/// Goes before the encoding if the original is weak, since an encoded tag may be weak either way.
const WEAK: &str = "-weak";

/// What a request's `If-None-Match` was before it was translated.
pub struct Held(Box<[u8]>);

/// A tag without its quotes.
#[derive(Clone, Copy)]
struct Tag<'a> {
    is_weak: bool,
    text: &'a [u8],
}

impl<'a> Tag<'a> {
    fn parse(tag: &'a [u8]) -> Option<Self> {
        let quoted = tag.strip_prefix(b"W/").unwrap_or(tag);
        let text = quoted.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
        Some(Tag { is_weak: quoted.len() < tag.len(), text })
    }

    fn spelled(self, suffix: &[&str]) -> Vec<u8> {
        let mut tag = [if self.is_weak { &b"W/\""[..] } else { b"\"" }, self.text].concat();
        tag.extend(suffix.iter().flat_map(|part| part.bytes()).chain(*b"\""));
        tag
    }

    /// The tag that this was made from, and the encoding that it is for, if it has a suffix.
    fn original(self) -> Option<(Tag<'a>, &'static str)> {
        let (text, suffix) = ENCODINGS.into_iter().chain([UNCHANGED]).find_map(|suffix| {
            Some((self.text.strip_suffix(suffix.as_bytes())?.strip_suffix(b"-")?, suffix))
        })?;
        let original = match text.strip_suffix(WEAK.as_bytes()) {
            _ if suffix == UNCHANGED => Tag { text, ..self },
            Some(text) => Tag { is_weak: true, text },
            None => Tag { is_weak: false, text },
        };
        Some((original, suffix))
    }
}

/// `is_repeatable` says that the same original always gives the same bytes, as a strong tag promises.
pub fn encoded(original: &[u8], encoding: &str, is_repeatable: bool) -> Option<Vec<u8>> {
    let original = Tag::parse(original)?;
    let tag = Tag { is_weak: original.is_weak || !is_repeatable, ..original };
    Some(tag.spelled(&[if original.is_weak { WEAK } else { "" }, "-", encoding]))
}

/// Marks the tag of a response that goes out as it is, if it could be taken for an encoded one.
#[inline]
pub fn mark_unchanged(response: &mut Headers) {
    let tag = response.get("etag").and_then(Tag::parse).filter(|tag| tag.original().is_some());
    if let Some(marked) = tag.map(|tag| tag.spelled(&["-", UNCHANGED])) {
        response.insert("ETag", marked);
    }
}

/// Puts the original tags in a request's conditions. `encodings` are those that its response may get.
#[inline]
pub fn restore(request: &mut Request, encodings: Option<[&str; 2]>) -> Option<Held> {
    let (is_read, headers) =
        (request.is_head() || request.method == Method::GET, &mut request.headers);
    // A range is of the original, and must not be joined to a part of an encoded response.
    let is_range = headers.get("range").is_some();
    if is_range && translate(headers, "If-Range", |_| false).is_none() {
        let tag = headers.get("if-range").and_then(Tag::parse);
        if tag.is_some_and(|tag| tag.original().is_some()) {
            headers.remove("Range");
            headers.remove("If-Range");
        }
    }
    translate(headers, "If-Match", |_| !is_range);
    translate(headers, "If", |_| !is_range);
    translate(headers, "If-None-Match", |held| {
        !is_read || encodings.is_some_and(|it| it.contains(&held))
    })
}

/// Has a 304 name the tag that the client holds. False if that is the handler's own.
pub fn name_held(response: &mut Headers, Held(held): &Held) -> bool {
    let Some(current) = response.get("etag").and_then(Tag::parse) else { return false };
    let is_current = |tag: &Tag| tag.original().is_some_and(|(it, _)| it.text == current.text);
    let held = scan(held).filter_map(|(_, tag)| tag).find(is_current);
    held.map(|tag| response.insert("ETag", tag.spelled(&[]))).is_some()
}

/// Restores a header's marked tags, and those whose encoding `applies`. If that changes the header,
/// gives what it was.
#[inline(always)]
fn translate(headers: &mut Headers, name: &str, applies: impl Fn(&str) -> bool) -> Option<Held> {
    let before = headers.joined(name)?;
    let after = translated(&before, &applies);
    let before = Some(before).filter(|before| **before != after)?.into();
    headers.insert(name, after);
    Some(Held(before))
}

fn translated(value: &[u8], applies: &dyn Fn(&str) -> bool) -> Vec<u8> {
    let mut all = Vec::with_capacity(value.len());
    for (between, tag) in scan(value) {
        all.extend_from_slice(between);
        if let Some(tag) = tag {
            let original = tag.original().filter(|&(_, it)| it == UNCHANGED || applies(it));
            all.extend(original.map_or(tag, |(original, _)| original).spelled(&[]));
        }
    }
    all
}

/// Each tag in a header, with the text before it, and then the text after the last. A tag may hold
/// a comma, and WebDAV's `If` has more syntax around them.
fn scan(value: &[u8]) -> impl Iterator<Item = (&[u8], Option<Tag<'_>>)> {
    let mut rest = Some(value);
    std::iter::from_fn(move || {
        let all = rest.take()?;
        let mut parts = all.splitn(3, |&byte| byte == b'"');
        let [Some(before), Some(text), Some(after)] = [(); 3].map(|()| parts.next()) else {
            return Some((all, None));
        };
        rest = Some(after);
        let between = before.strip_suffix(b"W/").unwrap_or(before);
        Some((between, Some(Tag { is_weak: between.len() < before.len(), text })))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn restored(method: Method, headers: &[(&str, &str)]) -> String {
        let mut request = Request::new(method, "/");
        headers.iter().for_each(|(name, value)| request.headers.append(name, value));
        restore(&mut request, Some(["br"; 2]));
        String::from_utf8(request.headers.lines().collect::<Vec<_>>().concat()).unwrap()
    }

    #[test]
    fn a_range_is_never_joined_to_a_part_of_an_encoded_response() {
        let range = ("Range", "bytes=9-");
        assert_eq!(restored(Method::GET, &[range, ("If-Range", "\"v-br\"")]), "");
        for (name, sent, passed) in [
            ("If-Match", "\"v-br\"", "\"v-br\""),
            ("If-Range", "\"v\"", "\"v\""),
            ("If-Range", "\"v-br-identity\"", "\"v-br\""),
        ] {
            let expected = format!("Range: bytes=9-\r\n{name}: {passed}\r\n");
            assert_eq!(restored(Method::GET, &[range, (name, sent)]), expected);
        }
    }

    proptest! {
        #![proptest_config(crate::message::syntax::seeded())]

        #[test]
        fn a_handler_gets_back_exactly_the_tag_that_it_gave(
            own in "(W/)?\"[a,]{0,3}(-(br|gzip|identity)){0,2}\"",
            encoding in prop::option::of(prop::sample::select(&ENCODINGS[..])),
            is_repeatable: bool,
        ) {
            let mut response = Headers::new();
            response.append("ETag", &own);
            mark_unchanged(&mut response);
            let sent = encoding.and_then(|it| encoded(own.as_bytes(), it, is_repeatable));
            let sent = str::from_utf8(sent.as_deref().or(response.get("etag")).unwrap()).unwrap();
            for (name, form) in [("If-Match", "@"), ("If-None-Match", "\"x\", @"), ("If", "(<a> [@])")] {
                let passed = restored(Method::PUT, &[(name, &form.replace('@', sent))]);
                prop_assert_eq!(passed, format!("{name}: {}\r\n", form.replace('@', &own)));
            }
        }
    }
}
