//! A *key* is a normalised path under a root, such as `/docs/a b.txt`. The root's key is empty.

use smallvec::SmallVec;

/// Ordinary keys fit inline, so a request allocates nothing.
pub type Key = SmallVec<[u8; 256]>;

/// Whether the file with this key may be served. Every rule about names is here: it is applied to
/// requests, to where symlinks lead, and to the rows of a listing.
pub fn is_servable(key: &[u8], dotfiles: bool) -> bool {
    names(key).enumerate().all(|(depth, name)| {
        crate::os::is_plain_name(name)
            && (dotfiles || !name.starts_with(b".") || (depth == 0 && name == b".well-known"))
    })
}

pub fn names(key: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    key.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
}

pub fn parent(key: &[u8]) -> Option<&[u8]> {
    key.iter().rposition(|&byte| byte == b'/').map(|slash| &key[..slash])
}

pub fn join(parts: &[&[u8]]) -> Key {
    let mut key = Key::new();
    parts.iter().for_each(|part| key.extend_from_slice(part));
    key
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dotfiles_are_hidden_except_the_well_known_folder() {
        for key in ["", "/a.b", "/.well-known", "/.well-known/acme-challenge/x"] {
            assert!(is_servable(key.as_bytes(), false), "{key}");
        }
        for key in ["/.env", "/.git/config", "/a/.b/c", "/.well-known/.x", "/a/.well-known/x"] {
            assert!(!is_servable(key.as_bytes(), false), "{key}");
            assert!(is_servable(key.as_bytes(), true), "{key}");
        }
    }
}
