//! The path of a URL, on its way to a name under the root.
//!
//! The name matches a plain model that cannot leave the root. Dotfiles stay hidden. A link to the
//! name leads back to it.

#![no_main]

use lapio_fuzz::cache::key::is_servable;
use lapio_fuzz::handlers::path;
use percent_encoding::percent_decode_str;

libfuzzer_sys::fuzz_target!(|url_path: &str| {
    let target = path::decode(url_path);
    let expected = names_of(url_path);
    let (Some(target), Some(names)) = (&target, &expected) else {
        // A platform may refuse more names than the model does, but never fewer.
        assert!(target.is_none() && (expected.is_none() || !cfg!(unix)));
        return;
    };
    let key: Vec<u8> = names.iter().flat_map(|name| [b"/", &name[..]].concat()).collect();
    assert_eq!(target.key[..], key);

    let is_hidden = |(depth, name): (usize, &Vec<u8>)| {
        name.starts_with(b".") && (depth, &name[..]) != (0, b".well-known")
    };
    assert_eq!(is_servable(&key, false), !names.iter().enumerate().any(is_hidden));

    // A redirect or a link leads to the same file, on the same host, and needs no quoting.
    let link = format!("{}/", path::encode(&key));
    assert!(link.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-._~%".contains(&byte)));
    assert!(!link.starts_with("//"));
    assert_eq!(path::decode(&link).unwrap().key[..], key);
});

/// The plain model: a stack of names, none of which can lead out of its folder.
fn names_of(url_path: &str) -> Option<Vec<Vec<u8>>> {
    let mut names = Vec::new();
    for segment in url_path.strip_prefix('/')?.split('/') {
        let name: Vec<u8> = percent_decode_str(segment).collect();
        match &name[..] {
            b"" | b"." => {}
            b".." => drop(names.pop()?),
            _ if name.contains(&b'/') || name.contains(&0) => return None,
            _ => names.push(name),
        }
    }
    Some(names)
}
