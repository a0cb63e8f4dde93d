//! The paths that a backend might take a request's path for.
//!
//! The target goes on unchanged, and backends differ in what they decode, cut off or ignore. So a rule
//! guards a path only if it is applied to every reading.

use percent_encoding::percent_decode;

use crate::handlers::path::{self, Key};
use crate::limits::proxy::{SPELLING_BYTES, SPELLINGS};

type Habit = fn(&[u8]) -> Vec<u8>;

/// What one backend or another does to a path. They may come in any order, and more than once.
const HABITS: [Habit; 6] = [
    |path| percent_decode(path).collect(),
    // Windows, and parsers of URLs that follow browsers.
    |path| path.iter().map(|&byte| if byte == b'\\' { b'/' } else { byte }).collect(),
    cut_short,
    // Those parsers also take the start of `//a/b` for a host.
    |path| match path.starts_with(b"//") {
        true => joined(path::names(path).skip(1)),
        false => path.into(),
    },
    // Java's servlets have parameters in a segment.
    |path| in_each_segment(path, |segment| before(segment, b";")),
    // Windows ignores the dots and spaces that end a name.
    |path| in_each_segment(path, |segment| without_last(segment, b". \t")),
];

/// Every key that `path` may stand for, the literal one first, or none at all if there can be no
/// doubt. `None` if it has a dot segment, which no browser sends, if one of them may climb out of its
/// folder, or if there are too many.
pub fn readings(path: &str) -> Option<Vec<Key>> {
    let path = Some(path.as_bytes()).filter(|path| path.starts_with(b"/"))?;
    if is_ordinary(path) {
        return Some(Vec::new());
    } else if path::names(path).any(|name| percent_decode(name).eq(*b".")) {
        return None;
    }
    let (mut spellings, mut keys) = (vec![path.to_vec()], Vec::new());
    for next in 0..=SPELLINGS {
        let Some(spelling) = spellings.get(next) else { return Some(keys) };
        let (key, others) = (literal_key(spelling)?, HABITS.map(|habit| habit(spelling)));
        if !keys.contains(&key) {
            keys.push(key);
        }
        for other in others {
            if !spellings.contains(&other) {
                spellings.push(other);
            }
        }
        if spellings.len() > SPELLINGS.min(SPELLING_BYTES / path.len()) {
            break;
        }
    }
    None
}

fn is_ordinary(path: &[u8]) -> bool {
    !(path.starts_with(b"//")
        || path.ends_with(b".")
        || path.windows(2).any(|pair| matches!(pair, b"./" | [_, b'%' | b'\\' | b';' | b'#'])))
}

/// Decodes each name, and leaves a slash within one encoded.
fn literal_key(path: &[u8]) -> Option<Key> {
    let mut key = Key::new();
    for name in path::names(path) {
        key.push(b'/');
        let start = key.len();
        for byte in percent_decode(name) {
            if byte == b'/' { key.extend_from_slice(b"%2F") } else { key.push(byte) }
        }
        match key[start..].trim_ascii() {
            b"." => key.truncate(start - 1),
            b".." => return None,
            _ => {}
        }
    }
    Some(key)
}

/// What a backend that decodes first takes for the path. A name such as `..#a` then climbs, but by
/// one folder only, which is a reading like any other.
fn cut_short(path: &[u8]) -> Vec<u8> {
    let kept = before(path, b"#?\0");
    let names: Vec<_> = path::names(kept).collect();
    match &names[..] {
        [above @ .., last] if kept.len() < path.len() && last.trim_ascii() == b".." => {
            joined(above.iter().copied().take(above.len().saturating_sub(1)))
        }
        _ => kept.into(),
    }
}

fn before<'a>(text: &'a [u8], marks: &[u8]) -> &'a [u8] {
    text.split(|byte| marks.contains(byte)).next().unwrap_or_default()
}

fn without_last<'a>(text: &'a [u8], marks: &[u8]) -> &'a [u8] {
    &text[..text.iter().rposition(|byte| !marks.contains(byte)).map_or(0, |last| last + 1)]
}

fn in_each_segment(path: &[u8], change: fn(&[u8]) -> &[u8]) -> Vec<u8> {
    joined(path.split(|&byte| byte == b'/').skip(1).map(change))
}

fn joined<'a>(segments: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    segments.flat_map(|segment| b"/".iter().chain(segment)).copied().collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_way_to_spell_a_guarded_path_is_seen_through() {
        for path in [
            "/api/%61dmin",
            "/api%2Fadmin",
            "/api%252fadmin",
            "/api\\admin",
            "/api%5Cadmin",
            "/api;v=1/admin;x",
            "/api;x%2Fy/admin",
            "/api/admin#x",
            "/api/admin%00x",
            "/api/admin.",
            "/api/admin%20/",
            "//host/api/admin",
            "/api%2F.%2Fadmin",
            "/api/.;x/admin",
            "/api/admin/.%23x",
            "/api/admin/open/..%23x",
            "/\\host/api/admin",
        ] {
            assert!(readings(path).unwrap().contains(&b"/api/admin"[..].into()), "{path}");
        }
    }

    #[test]
    fn a_path_that_may_climb_or_has_no_end_of_readings_is_refused() {
        let nested = format!("/%{}41", "25".repeat(SPELLINGS));
        for path in
            ["*", "/a/..", "/a/./b", "/a/%2e%2E/b", "/a/..;/b", "/a%2F..%5Cb", "/..%20", &nested]
        {
            assert_eq!(readings(path), None, "{path}");
        }
    }

    #[test]
    fn paths_that_programs_really_use_are_let_through() {
        assert_eq!(readings("/.well-known//a...b/c.json"), Some(Vec::new()));
        assert_eq!(readings("/caf%C3%A9").unwrap(), [Key::from("/café".as_bytes())]);
        assert_eq!(&readings("/npm/@a%2fb").unwrap()[0][..], b"/npm/@a%2Fb");
        assert!(readings("/get/https%3A%2F%2Fa.example%2Fb%2520c%3Fd%23e;v=1").is_some());
    }

    #[test]
    fn any_name_that_a_file_can_have_is_let_through() {
        for name in [
            ".%23draft.txt",
            "..%23a",
            "..%3F",
            ".%3Fa",
            ".%3Ba",
            ".%20",
            "...%3F",
            "%23a%23",
            "a.%20%3Bb%20%5Cc.%20%23d%2541.",
        ] {
            assert!(readings(&format!("/dav/{name}")).is_some(), "{name}");
            assert!(readings(&format!("/dav/{name}/a%20b")).is_some(), "{name}");
        }
    }

    proptest! {
        #![proptest_config(crate::message::syntax::seeded())]

        #[test]
        fn no_habit_changes_an_ordinary_path(path in r"/(/|a|b|\.|;|%41|\\|#){0,6}") {
            if is_ordinary(path.as_bytes()) {
                prop_assert!(HABITS.iter().all(|habit| habit(path.as_bytes()) == path.as_bytes()));
                prop_assert_eq!(literal_key(path.as_bytes()), path::decode(&path).map(|it| it.key));
            }
        }
    }
}
