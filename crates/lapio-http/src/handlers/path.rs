//! From the path in a URL to a [key](crate::cache::key), and back.

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

pub use crate::cache::key::{Key, join, names, parent};

#[derive(Debug, PartialEq)]
pub struct Target {
    pub key: Key,
    pub trailing_slash: bool,
}

/// Decodes a URL's path and removes its dot segments. `None` if it climbs above the root, or hides
/// a slash or a NUL in a name.
pub fn decode(path: &str) -> Option<Target> {
    if is_key(path.as_bytes()) {
        return Some(Target { key: Key::from_slice(path.as_bytes()), trailing_slash: false });
    }
    let mut key = Key::new();
    let mut trailing_slash = false;
    for segment in path.strip_prefix('/')?.split('/') {
        let start = key.len();
        key.push(b'/');
        key.extend(percent_decode_str(segment));
        let name = &key[start + 1..];
        trailing_slash = matches!(name, b"" | b"." | b"..");
        match name {
            b"" | b"." => key.truncate(start),
            b".." => key.truncate(parent(&key[..start])?.len()),
            _ if name.iter().any(|&byte| byte == b'/' || byte == 0) => return None,
            _ => {}
        }
    }
    Some(Target { key, trailing_slash })
}

/// Whether a path surely decodes to itself, as most do.
fn is_key(path: &[u8]) -> bool {
    let is_plain = |pair: &[u8]| !matches!(pair, [b'/', b'/' | b'.'] | [_, b'%' | 0]);
    matches!(path, [b'/', .., last] if *last != b'/') && path.windows(2).all(is_plain)
}

/// As [`decode`], for a route of an app, in which an encoded slash stays as it is written. The key
/// names no file.
pub fn decode_route(path: &str) -> Option<Target> {
    decode(&path.replace("%2f", "%252f").replace("%2F", "%252F"))
}

pub fn extension(key: &[u8]) -> Option<&[u8]> {
    let name = names(key).next_back()?;
    name.iter().rposition(|&byte| byte == b'.').map(|dot| &name[dot + 1..])
}

/// What is left of `key` below the folder `base`.
pub fn strip_base<'a>(key: &'a [u8], base: &[u8]) -> Option<&'a [u8]> {
    // Comparing with an empty slice is slow under AVX-512, whose masked load faults on its pointer.
    let rest = if base.is_empty() { key } else { key.strip_prefix(base)? };
    (rest.is_empty() || rest.starts_with(b"/")).then_some(rest)
}

/// What is left of a URL's path after its first `count` names, as it was spelled.
pub fn without_names(mut path: &str, count: usize) -> &str {
    for _ in 0..count {
        path = path.trim_start_matches('/');
        path = &path[path.find('/').unwrap_or(path.len())..];
    }
    path
}

/// A relative link from the URL with this path to the folder that its first `depth` names make, with
/// no slash at the end. A browser takes a doubled slash for a folder of its own.
pub fn way_up(path: &str, depth: usize) -> String {
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/').skip(1);
    let mut kept = 0;
    let below = folders.skip_while(|name| {
        let is_kept = kept < depth;
        kept += usize::from(!name.is_empty());
        is_kept
    });
    let steps = Vec::from_iter(below.map(|_| ".."));
    if steps.is_empty() { ".".into() } else { steps.join("/") }
}

/// A key or a name as it stands in a URL. The result is also safe in a header and in HTML.
pub fn encode(key: &[u8]) -> impl Display + '_ {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    percent_encode(key, ESCAPED)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn paths_are_decoded_and_normalised() {
        for (path, key, trailing_slash) in [
            ("/", "", true),
            ("/a/b.txt", "/a/b.txt", false),
            ("/a/b/", "/a/b", true),
            ("//example.com//a", "/example.com/a", false),
            ("/a/./b/../c", "/a/c", false),
            ("/a/b/%2e%2E", "/a", true),
            ("/a%20b+c", "/a b+c", false),
            ("/100%.txt", "/100%.txt", false),
            ("/%252e%252e/a", "/%2e%2e/a", false),
            ("/caf%C3%A9/é", "/café/é", false),
            ("/...", "/...", false),
        ] {
            let expected = Target { key: key.as_bytes().into(), trailing_slash };
            assert_eq!(decode(path), Some(expected), "{path}");
        }
    }

    #[test]
    fn escapes_from_the_root_are_refused() {
        for path in ["", "a", "*", "/..", "/a/../..", "/%2e%2e/a", "/.%2E/a", "/..%2fa", "/a%00"] {
            assert_eq!(decode(path), None, "{path}");
        }
    }

    #[test]
    fn the_way_up_counts_folders_as_a_browser_does() {
        for (path, depth, link) in [
            ("/", 0, "."),
            ("/a", 0, "."),
            ("*", 0, "."),
            ("/a/b/c", 0, "../.."),
            ("/a/b/", 1, ".."),
            ("//a//b/", 0, "../../../.."),
            ("//a//b/", 1, "../.."),
        ] {
            assert_eq!(way_up(path, depth), link, "{path} to {depth}");
        }
    }

    #[test]
    fn a_base_matches_whole_names() {
        assert_eq!(strip_base(b"/app/x", b"/app"), Some(&b"/x"[..]));
        assert_eq!(strip_base(b"/app", b"/app"), Some(&b""[..]));
        assert_eq!(strip_base(b"/apple", b"/app"), None);
    }

    proptest! {
        #![proptest_config(crate::message::syntax::seeded())]

        #[test]
        fn a_key_never_leads_out_of_the_root(path in r"/(/|\.|\.\.|%2e|%2F|%00|%|%25|\\|a){0,12}") {
            if let Some(Target { key, .. }) = decode(&path) {
                prop_assert!(key.is_empty() || key[0] == b'/');
                for name in key.split(|&byte| byte == b'/').skip(1) {
                    prop_assert!(!matches!(name, b"" | b"." | b"..") && !name.contains(&0));
                }
            }
        }

        #[test]
        fn every_legal_name_survives_a_round_trip(name in prop::collection::vec(1..=255u8, 3..40)) {
            let name: Vec<u8> = name.iter().map(|&b| if b == b'/' { b'%' } else { b }).collect();
            let key = join(&[b"/", &name]);
            prop_assert_eq!(decode(&encode(&key).to_string()).unwrap().key, key);
        }
    }
}
