//! Finds text that must not be labelled UTF-8, since a label overrules what a file says of itself.

use crate::message::syntax::split_once;

pub fn is_utf8(label: &[u8]) -> bool {
    ["utf-8", "utf8"].iter().any(|name| label.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
}

/// Whether a file of this type, which begins with `start`, names another charset or clearly has one.
pub fn is_other_than_utf8(essence: &str, start: &[u8]) -> bool {
    let declared = match start {
        [0xef, 0xbb, 0xbf, ..] => return false,
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => return true,
        _ if essence == "text/css" => start.strip_prefix(b"@charset ").map(|rest| value(rest).0),
        _ if essence == "text/html" => of_html(start).or_else(|| of_xml(start)),
        _ => of_xml(start),
    };
    declared.map_or_else(|| is_legacy(start), |label| !is_utf8(label))
}

/// Most of what it has beyond ASCII is not UTF-8. So a stray byte in a log, or a
/// character that the end of `start` cuts, changes nothing.
fn is_legacy(start: &[u8]) -> bool {
    let Some(_) = str::from_utf8(start).err().and_then(|error| error.error_len()) else {
        return false;
    };
    let (mut valid, mut invalid) = (0, 0);
    for chunk in start.utf8_chunks() {
        valid += chunk.valid().chars().filter(|c| !c.is_ascii()).count();
        invalid += chunk.invalid().len();
    }
    invalid > valid
}

fn of_xml(start: &[u8]) -> Option<&[u8]> {
    attribute(start.strip_prefix(b"<?xml ")?, "encoding")
}

/// The charset of the first `meta` element that gives one (HTML, "Determining the character encoding").
fn of_html(mut rest: &[u8]) -> Option<&[u8]> {
    loop {
        rest = &rest[memchr::memchr(b'<', rest)? + 1..];
        let is_named = |name: &str| {
            rest.split_at_checked(name.len()).is_some_and(|(start, after)| {
                start.eq_ignore_ascii_case(name.as_bytes())
                    && !after.first().is_some_and(u8::is_ascii_alphanumeric)
            })
        };
        if rest.starts_with(b"!--") {
            rest = &rest[memchr::memmem::find(rest, b"-->")?..];
        } else if is_named("meta") {
            let tag;
            (tag, rest) = rest.split_at(memchr::memchr(b'>', rest)?);
            if let Some(label) = of_meta(&tag[4..]) {
                return Some(label);
            }
        }
    }
}

fn of_meta(tag: &[u8]) -> Option<&[u8]> {
    let in_content = || {
        attribute(tag, "http-equiv").filter(|name| name.eq_ignore_ascii_case(b"content-type"))?;
        let (_, parameters) = split_once(attribute(tag, "content")?, b';')?;
        attribute(parameters, "charset")
    };
    attribute(tag, "charset").or_else(in_content).filter(|label| !label.is_empty())
}

/// The value of an attribute among those that begin `rest` and end at a `>`.
fn attribute<'a>(mut rest: &'a [u8], wanted: &str) -> Option<&'a [u8]> {
    loop {
        let (before, after) =
            split_once(rest, b'=').filter(|(before, _)| !before.contains(&b'>'))?;
        let is_boundary = |byte: &u8| byte.is_ascii_whitespace() || b"/;".contains(byte);
        let name = before.trim_ascii_end().rsplit(is_boundary).next()?;
        let found;
        (found, rest) = value(after);
        if name.eq_ignore_ascii_case(wanted.as_bytes()) {
            return Some(found);
        }
    }
}

/// A value, quoted or not, and what follows it.
fn value(text: &[u8]) -> (&[u8], &[u8]) {
    match text.trim_ascii_start() {
        [quote @ (b'"' | b'\''), rest @ ..] => split_once(rest, *quote).unwrap_or((rest, b"")),
        bare => {
            let is_end = |byte: &u8| byte.is_ascii_whitespace() || b";>".contains(byte);
            let (value, rest) = bare.split_at(bare.iter().position(is_end).unwrap_or(bare.len()));
            (value.strip_suffix(b"/").unwrap_or(value), rest)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_file_that_names_or_has_another_charset_is_found() {
        let others: [(&str, &[u8]); 9] = [
            ("html", b"<!doctype html><META Charset = 'euc-kr'>"),
            ("html", b"<meta name=a content=b><meta charset=koi8-r/>"),
            ("html", b"<meta content=\"text/html; charset=Shift_JIS\" http-equiv=Content-Type>"),
            ("html", b"<meta http-equiv=content-type content=text/html;charset=gbk>"),
            ("html", b"<?xml version=\"1.0\" encoding=\"ISO-8859-1\"?><html>"),
            ("xml", b"<?xml version='1.0' encoding='big5'?>"),
            ("css", b"@charset \"windows-1251\";"),
            ("plain", b"\xff\xfea\0"),
            ("plain", b"caf\xe9 au lait"),
        ];
        let utf8: [(&str, &[u8]); 10] = [
            ("html", "<p>caf\u{e9}".as_bytes()),
            ("html", b"<meta charset=UTF-8><meta charset=latin1>\xff "),
            ("html", b"<!-- <meta charset=latin1> --><metal charset=latin1>"),
            ("html", b"<meta name=description content='a; charset=latin1'>"),
            ("html", b"\xef\xbb\xbf<meta charset=latin1>"),
            ("html", b"<?xml version='1.0'?><a encoding='latin1'>"),
            ("css", b"@charset \"UTF-8\";"),
            ("plain", b"<meta charset=latin1>"),
            ("plain", b"caf\xc3\xa9 \xff and on"),
            ("plain", b"cut \xe2\x82"),
        ];
        for (cases, expected) in [(&others[..], true), (&utf8, false)] {
            for (kind, start) in cases {
                let found = is_other_than_utf8(&format!("text/{kind}"), start);
                assert_eq!(found, expected, "{}", start.escape_ascii());
            }
        }
    }

    proptest! {
        #![proptest_config(crate::message::syntax::seeded())]

        #[test]
        fn a_page_that_first_says_utf8_is_taken_at_its_word(
            rest in r#"(<|>|<meta|<!--|-->| |=|"|'|/|;|charset|content|http-equiv|latin1){0,12}"#,
        ) {
            let is_other = |page: String| is_other_than_utf8("text/html", page.as_bytes());
            prop_assert!(!is_other("<meta charset=utf-8>".to_owned() + &rest));
            prop_assert!(!is_other(rest.clone()) || rest.contains("charset"));
        }
    }
}
