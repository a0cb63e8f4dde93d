//! The htpasswd file, and the hashes that Apache's `htpasswd` and `openssl passwd` write into it.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use sha1::Sha1;

const SCHEMES: [&str; 8] = ["$2y$", "$2b$", "$2a$", "$apr1$", "$1$", "$5$", "$6$", "{SHA}"];

/// The hash of each user who may log in.
pub struct Users(BTreeMap<String, String>);

/// A locked one counts.
pub fn holds_a_hash(text: &str) -> bool {
    let mut fields = text.split(':').skip(1).map(|it| it.trim_start_matches([' ', '\t', '!', '*']));
    fields.any(|field| SCHEMES.iter().any(|scheme| field.starts_with(scheme)))
}

impl Users {
    /// Also gives the numbers of the lines that cannot be read. Each denies its user, whatever other
    /// lines say, since `user:!hash` is how an account is locked.
    pub fn parse(file: &[u8]) -> (Self, Vec<usize>) {
        let (mut users, mut denied, mut unreadable) = (BTreeMap::new(), Vec::new(), Vec::new());
        let text = String::from_utf8_lossy(file);
        for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
            let line = line.trim_start_matches('\u{feff}').trim();
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            // A third field is a comment.
            let mut fields = line.split(':').map(str::trim);
            let (user, hash) = (fields.next().unwrap_or(""), fields.next().unwrap_or(""));
            let is_hash = hash.is_ascii() && SCHEMES.iter().any(|scheme| hash.starts_with(scheme));
            if is_hash && !user.contains(char::REPLACEMENT_CHARACTER) {
                users.entry(user.to_owned()).or_insert_with(|| hash.to_owned());
            } else {
                denied.push(user.to_owned());
                unreadable.push(number);
            }
        }
        denied.iter().for_each(|user| drop(users.remove(user)));
        (Users(users), unreadable)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Slow by design, and as slow for an unknown name, so that timing reveals no names.
    pub fn verify(&self, user: &str, password: &[u8]) -> bool {
        let known = self.0.get(user);
        let hash = known.or(self.0.values().next());
        hash.is_some_and(|hash| std::hint::black_box(matches(hash, password))) && known.is_some()
    }
}

fn matches(hash: &str, password: &[u8]) -> bool {
    if let Some((salt, expected)) = hash.strip_prefix("$apr1$").and_then(|s| s.split_once('$')) {
        apr1(password, salt.as_bytes()) == expected
    } else if let Some(expected) = hash.strip_prefix("{SHA}") {
        BASE64_STANDARD.encode(Sha1::digest(password)) == expected
    } else {
        pwhash::unix::verify(password, hash)
    }
}

/// MD5-crypt with Apache's prefix: what `htpasswd` writes by default, and `pwhash` lacks.
fn apr1(password: &[u8], salt: &[u8]) -> String {
    const ALPHABET: &[u8] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let md5 = |parts: &[&[u8]]| <[u8; 16]>::from(Md5::digest(&parts.concat()));

    let filler = md5(&[password, salt, password]).into_iter().cycle().take(password.len());
    let length_bits = (0..usize::BITS - password.len().leading_zeros())
        .map(|bit| if password.len() >> bit & 1 == 1 { 0 } else { password[0] });
    let mut sum = md5(&[password, b"$apr1$", salt, &filler.chain(length_bits).collect::<Vec<_>>()]);
    for round in 0..1000 {
        let (first, last) =
            if round % 2 == 1 { (password, &sum[..]) } else { (&sum[..], password) };
        let salt = if round % 3 == 0 { &[] } else { salt };
        let again = if round % 7 == 0 { &[] } else { password };
        sum = md5(&[first, salt, again, last]);
    }
    let shuffled = [12, 6, 0, 13, 7, 1, 14, 8, 2, 15, 9, 3, 5, 10, 4, 11].map(|at| sum[at]);
    let bits = u128::from_le_bytes(shuffled);
    (0..22).map(|digit| char::from(ALPHABET[(bits >> (6 * digit)) as usize & 63])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_hash_that_htpasswd_writes_is_checked() {
        for hash in [
            "$apr1$glXls80s$wOsuRaycB5sYTnF3Ot5qC/",
            "$2y$04$jRV7Y5VHULUI9RNjSO6FWOVhMGaYDjKNQS7XP/BqST2hJxBRJzd7C",
            "{SHA}v5I6XvKklJzWTg1rYnsB70yL4cw=",
            "$5$rounds=1000$xVak0AR405U.b1Cz$Mf7OT/8dTM5K4bB8SGBDq3lYJLJBdypjzsZxCbaxeM0",
            "$6$rounds=1000$UYTQxe4omQuCU0Kr$8fqIb/fok6ogOwBMPeryDOHPHpQgjqvnhoi2yqzO4UVGn3Y77SrRJDvS6Bma.ILDAmX17KesF7AL6d514Kx/G1",
        ] {
            let file = format!("\u{feff}# staff\r\n\r\nuser:{hash}:a comment\r\n");
            let (users, _) = Users::parse(file.as_bytes());
            let password = "a long pässword: 20+".as_bytes();
            assert!(users.verify("user", password), "{hash}");
            assert!(!users.verify("user", b""), "{hash}");
            assert!(!users.verify("other", password), "{hash}");
        }
    }

    #[test]
    fn a_line_that_cannot_be_read_denies_only_its_user() {
        let file = b"# caf\xe9\na:H:caf\xe9\rb:!H\r\nb:H\nc:hunter2\ncaf\xe9:H\nd\ne:H";
        let hash = &b"{SHA}6dcfXufJLW3J6S/9rRe4vUlBj5g="[..];
        let (users, unreadable) =
            Users::parse(&file.split(|&it| it == b'H').collect::<Vec<_>>().join(hash));
        assert_eq!(unreadable, [3, 5, 6, 7]);
        assert_eq!(users.0.keys().collect::<Vec<_>>(), ["a", "e"]);
        assert!(users.verify("a", b"b") && !users.verify("b", b"b"));
    }
}
