//! Chooses a site's rule by the path, however that is spelled.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::{fmt, io, iter};

use http::StatusCode;

use super::detour;
use super::glob::Glob;
use super::path::{self, Key};
use super::proxy::spelling;
use crate::error::invalid;
use crate::handler::Handler;
use crate::message::{Request, Response};

/// The endings of a file's compressed copies.
pub const SIBLINGS: [&[u8]; 3] = [b".br", b".zst", b".gz"];

/// A path and all below it. It sorts after those that it is below.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Prefix(String);

impl FromStr for Prefix {
    type Err = io::Error;

    fn from_str(typed: &str) -> io::Result<Self> {
        let bare = typed.trim();
        let bare = bare.strip_suffix("/*").unwrap_or(bare);
        let key = path::decode(&format!("/{bare}"))
            .filter(|_| !bare.contains("://") && !bare.contains(['?', '#', '*', '^', '\\', '|']))
            // What nginx writes before a location, and the end of a regular expression.
            .filter(|_| !bare.starts_with(['=', '~', '@']) && !bare.ends_with('$'))
            .and_then(|target| String::from_utf8(target.key.to_vec()).ok());
        let expected = "a path such as /docs, which also stands for all below it";
        key.map(Prefix).ok_or_else(|| invalid(format!("{typed:?} is not {expected}")))
    }
}

impl Prefix {
    pub const ROOT: Prefix = Prefix(String::new());

    /// Decoded, and with no slash at the end. The root's is empty.
    pub fn key(&self) -> &str {
        &self.0
    }

    /// How many names it has.
    pub fn depth(&self) -> usize {
        path::names(self.0.as_bytes()).count()
    }

    /// What is left of its key below the key `outer`, if it lies there.
    pub fn below(&self, outer: &str) -> Option<&str> {
        path::strip_base(self.0.as_bytes(), outer.as_bytes()).map(|_| &self.0[outer.len()..])
    }
}

/// As it stands in a URL.
impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        path::encode(if self.0.is_empty() { b"/" } else { self.0.as_bytes() }).fmt(f)
    }
}

pub struct Rule<H> {
    pub prefix: Prefix,
    /// With one, it is for those paths of the rule with this prefix that match.
    pub glob: Option<Glob>,
    /// The keys by which a file system or a backend may reach the same place, [`folded`].
    pub aliases: Vec<Key>,
    /// Rules of one class let the same clients at the same things, so it is harmless to mix them up.
    pub class: usize,
    /// Whether its answer is harmless, whichever path was meant.
    pub gives_nothing: bool,
    /// Whether it keeps anybody out.
    pub is_guard: bool,
    pub is_internal: bool,
    pub handler: H,
}

/// A lookup walks up the path, so thousands of redirects cost a request little more than two do.
pub struct Rules<H> {
    /// The root's is the first, and is in neither map.
    all: Vec<Rule<H>>,
    by_prefix: BTreeMap<Box<[u8]>, usize>,
    by_alias: BTreeMap<Box<[u8]>, Vec<usize>>,
    /// The rules with a glob, by the rule that they are within. The longest glob is the last.
    variants: BTreeMap<usize, Vec<usize>>,
    longest_key: usize,
    refusal: Refusal,
}

/// Answers a path that gets no rule.
pub type Refusal = Box<dyn Fn(&mut Request, StatusCode) -> Response>;

impl<H> Rule<H> {
    /// A guard's glob also takes the compressed copies beside a file.
    fn has_glob_for(&self, loose: &[u8]) -> bool {
        let originals =
            SIBLINGS.iter().filter(|_| self.is_guard).filter_map(|it| loose.strip_suffix(*it));
        self.glob.as_ref().is_some_and(|glob| originals.chain([loose]).any(|key| glob.matches(key)))
    }

    fn covers(&self, key: &[u8]) -> bool {
        path::strip_base(key, self.prefix.0.as_bytes()).is_some()
    }
}

impl<H> Rules<H> {
    pub fn new(all: Vec<Rule<H>>, refusal: Refusal) -> Self {
        assert!(all[0].prefix.0.is_empty(), "the first rule is for the whole site");
        let (mut by_prefix, mut by_alias) = (BTreeMap::new(), BTreeMap::<Box<[u8]>, Vec<_>>::new());
        let mut variants = BTreeMap::<_, Vec<_>>::new();
        for (index, rule) in all.iter().enumerate().skip(1) {
            if rule.glob.is_some() {
                let outer = by_prefix.get(rule.prefix.0.as_bytes()).copied().unwrap_or(0);
                variants.entry(outer).or_default().push(index);
                continue;
            }
            by_prefix.insert(Box::<[u8]>::from(rule.prefix.0.as_bytes()), index);
            rule.aliases
                .iter()
                .for_each(|it| by_alias.entry(it[..].into()).or_default().push(index));
        }
        let longest_key = by_prefix.keys().chain(by_alias.keys()).map(|key| key.len()).max();
        Rules { all, by_prefix, by_alias, variants, longest_key: longest_key.unwrap_or(0), refusal }
    }

    /// `key` and the folders above it, nearest first, as far as they could be in a map.
    fn upwards<'a>(&self, key: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let all = iter::successors(Some(key), |key| path::parent(key));
        all.filter(|key| (1..=self.longest_key).contains(&key.len()))
    }

    /// Of two globs that match, the longer is used, unless the other has a say that it does not inherit.
    fn covering(&self, key: &[u8]) -> Result<&Rule<H>, StatusCode> {
        let index = self.upwards(key).find_map(|key| self.by_prefix.get(key).copied()).unwrap_or(0);
        let outer = &self.all[index];
        let Some(variants) = self.variants.get(&index) else { return Ok(outer) };
        let loose = folded(key);
        let mut matching =
            variants.iter().rev().map(|&it| &self.all[it]).filter(|it| it.has_glob_for(&loose));
        let chosen = matching.next().unwrap_or(outer);
        let is_lost = |other: &Rule<H>| {
            let is_inherited = other.glob.iter().zip(&chosen.glob).any(|(it, own)| it.covers(own));
            !is_inherited && other.class != outer.class && other.class != chosen.class
        };
        if matching.any(is_lost) { Err(StatusCode::NOT_FOUND) } else { Ok(chosen) }
    }

    pub(super) fn is_internal(&self, path: &str) -> bool {
        self.choose(path).is_ok_and(|rule| rule.is_internal)
    }

    pub(super) fn refuse(&self, request: &mut Request, status: StatusCode) -> Response {
        (self.refusal)(request, status)
    }

    /// Refuses a path that a file system or a backend could take for one under another rule.
    pub(super) fn choose(&self, path: &str) -> Result<&Rule<H>, StatusCode> {
        let path = if path == "*" { "/" } else { path };
        let readings = spelling::readings(path).ok_or(StatusCode::BAD_REQUEST)?;
        let decoded = readings.is_empty().then(|| path::decode(path)).flatten().map(|it| it.key);
        let literal = readings.first().or(decoded.as_ref()).ok_or(StatusCode::BAD_REQUEST)?;
        let chosen = self.covering(literal)?;
        for reading in decoded.iter().chain(&readings).filter(|_| !chosen.gives_nothing) {
            let loose = folded(reading);
            let alike = self.upwards(&loose).filter_map(|key| self.by_alias.get(key)).flatten();
            let others = alike.map(|&index| &self.all[index]).filter(|rule| !rule.covers(literal));
            if others.chain([self.covering(reading)?]).any(|rule| rule.class != chosen.class) {
                return Err(StatusCode::NOT_FOUND);
            }
        }
        Ok(chosen)
    }
}

/// A key without the differences that some file systems and backends ignore: case, and how an
/// accent is encoded.
pub fn folded(key: &[u8]) -> Key {
    if key.is_ascii() {
        return key.iter().map(u8::to_ascii_lowercase).collect();
    }
    let text = String::from_utf8_lossy(key).to_uppercase().to_lowercase();
    unicode_normalization::UnicodeNormalization::nfd(&*text).collect::<String>().as_bytes().into()
}

impl<H: Handler> Rules<H> {
    /// The answer of the rule for the request's present target.
    pub(super) async fn answer(&self, request: &mut Request) -> Response {
        let chosen =
            if let [only] = &self.all[..] { Ok(only) } else { self.choose(request.path()) };
        match chosen {
            Ok(rule) => rule.handler.handle(request).await,
            Err(status) => self.refuse(request, status),
        }
    }
}

impl<H: Handler> Handler for Rules<H> {
    async fn handle(&self, request: &mut Request) -> Response {
        let response = self.answer(request).await;
        if request.routing.detour.is_none() {
            return response;
        }
        drop(response);
        Box::pin(detour::follow(self, request)).await
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn chosen(path: &str) -> Result<&'static str, u16> {
        let all =
            [("/", 0), ("/private/*", 1), ("private/open/", 0), ("/assets", 0), ("/caf%C3%A9", 1)];
        let rules = all.map(|(handler, class)| {
            let prefix: Prefix = handler.parse().unwrap();
            let aliases = vec![folded(prefix.key().as_bytes())];
            let (glob, gives_nothing, is_guard, is_internal) = Default::default();
            Rule { aliases, prefix, glob, class, gives_nothing, is_guard, is_internal, handler }
        });
        Rules::new(rules.into(), Box::new(|_, status| status.into()))
            .choose(path)
            .map(|rule| rule.handler)
            .map_err(Into::into)
    }

    #[test]
    fn the_longest_prefix_of_whole_names_wins() {
        for (path, expected) in [
            ("/private", "/private/*"),
            ("/%70rivate//a", "/private/*"),
            ("/private/open/a", "private/open/"),
            ("/privateer", "/"),
            ("/ASSETS/a", "/"),
            ("/a%2Fb;c", "/"),
            ("/café/a", "/caf%C3%A9"),
            ("*", "/"),
        ] {
            assert_eq!(chosen(path), Ok(expected), "{path}");
        }
    }

    #[test]
    fn a_path_that_could_be_taken_for_a_guarded_one_is_refused() {
        for path in [
            "/PRIVATE/a",
            "/private%2fa",
            "/private;x/a",
            "/private./a",
            "/private\\a",
            "/%2570rivate",
            "//x/private",
            "/cafe%CC%81",
            "/CAF%C3%89",
        ] {
            assert_eq!(chosen(path), Err(404), "{path}");
        }
        for path in [
            "/a/../private",
            "/private/../a",
            "/private/open/..;/a",
            "/a/%2e%2e/private",
            "private",
        ] {
            assert_eq!(chosen(path), Err(400), "{path}");
        }
    }

    proptest! {
        #![proptest_config(crate::message::syntax::seeded())]

        #[test]
        fn no_spelling_of_a_guarded_file_gets_an_open_rule(
            path in r"(/|//|/\./|/x/\.\./|/x/%2e%2e/)(p|P|%70|%2550)rivate(|\.|%20|;a)(/|//|%2f|\\|%5C)secret",
        ) {
            prop_assert!(matches!(chosen(&path), Ok("/private/*") | Err(_)));
        }
    }
}
