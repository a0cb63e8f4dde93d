//! The forms that a setting's value takes: a switch, one value, or a list.

use std::ffi::OsString;
use std::fmt::Display;
use std::io;
use std::path::Path;

use crate::handlers::rules::Prefix;

/// A key's value, as a file or a flag gave it.
pub enum Given<'a> {
    Switch(bool),
    Items(Vec<Item<'a>>),
}

#[derive(Clone)]
pub struct Item<'a> {
    pub text: OsString,
    /// Whether the file has it as a number, without quotes.
    pub is_number: bool,
    /// Where a relative path starts.
    pub folder: &'a Path,
    /// The path that it is set for, or the root for a glob.
    pub prefix: Prefix,
}

#[derive(Debug)]
pub enum Mistake {
    /// It goes on from the key's name, as in "takes one value".
    Kind(String),
    Value(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    One,
    Several,
    AtLeastOne,
    /// Several, each of which may name the path that it is for.
    ByPath,
}

pub trait Form<T> {
    const SHAPE: Shape = Shape::One;

    fn read(&self, given: &Given) -> Result<T, Mistake>;

    fn initial(&self) -> T
    where
        T: Default,
    {
        T::default()
    }

    fn inherit(&self, own: &T, inherited: &mut T)
    where
        T: Clone,
    {
        inherited.clone_from(own);
    }
}

pub struct Switch;
/// A switch whose key turns its field off.
pub struct Negated;
/// A switch that is on by default, so that its flag takes a value.
pub struct TrueOrFalse;
pub struct One<P>(pub P);
/// One value, or `false`.
pub struct Maybe<P>(pub P);
/// A list whose values are never split, as the names of files.
pub struct Each<P>(pub P);
/// A list, of which one value may hold several with commas, since a variable cannot be repeated.
pub struct Commas<P>(pub P);
/// The same with line ends, for values that have commas of their own.
pub struct Lines<P>(pub P);
/// As [`Lines`], and added to what is inherited.
pub struct Adding<P>(pub P);
/// A list that is no limit when it is off, so that an empty one is a mistake.
pub struct AtLeastOne<F>(pub F);
/// Outside a path's table, a value can start with `PREFIX=`.
pub struct ByPath<F>(pub F);

pub const fn shape<T, F: Form<T>>(_: fn() -> F) -> Shape {
    F::SHAPE
}

pub fn initial<T: Default>(form: impl Form<T>, default: &[&str]) -> T {
    let Some(text) = default.first() else { return form.initial() };
    form.read(&Given::Items(vec![Item::new(text, Path::new(""))])).expect("a default is valid")
}

impl Mistake {
    pub fn kind(words: &str) -> Self {
        Mistake::Kind(words.into())
    }

    pub fn of(self, key: impl Display) -> String {
        match self {
            Mistake::Kind(words) => format!("{key} {words}"),
            Mistake::Value(words) => format!("{key}: {words}"),
        }
    }
}

impl From<io::Error> for Mistake {
    fn from(error: io::Error) -> Self {
        Mistake::Value(error.to_string())
    }
}

impl From<String> for Mistake {
    fn from(words: String) -> Self {
        Mistake::Value(words)
    }
}

impl<'a> Item<'a> {
    pub fn new(text: impl Into<OsString>, folder: &'a Path) -> Self {
        Item { text: text.into(), is_number: false, folder, prefix: Prefix::default() }
    }

    /// For a setting that a number may stand for.
    pub fn quantity(&self) -> Result<&str, Mistake> {
        self.text.to_str().map(str::trim).ok_or_else(|| Mistake::kind("is not UTF-8"))
    }

    pub fn text(&self) -> Result<&str, Mistake> {
        match self.is_number {
            true => Err(Mistake::kind("takes text in quotes, not a number")),
            false => self.quantity(),
        }
    }

    pub fn is_blank(&self) -> bool {
        self.text.to_str().is_some_and(|text| text.trim().is_empty())
    }

    pub fn with_text(&self, text: &str) -> Self {
        Item { text: text.into(), prefix: self.prefix.clone(), ..*self }
    }
}

impl<'a> Given<'a> {
    /// None if it is turned off.
    fn items(&self) -> Result<&[Item<'a>], Mistake> {
        match self {
            Given::Switch(true) => Err(Mistake::kind("takes a value, not true")),
            Given::Switch(false) => Ok(&[]),
            Given::Items(items) if items.iter().any(Item::is_blank) => {
                Err(Mistake::kind("is empty (false turns it off)"))
            }
            Given::Items(items) => Ok(items),
        }
    }

    fn single(&self) -> Result<Option<&Item<'a>>, Mistake> {
        match self.items()? {
            [_, _, ..] => Err(Mistake::kind("takes one value")),
            items => Ok(items.first()),
        }
    }

    pub fn split(&self, mark: char) -> Result<Vec<Item<'a>>, Mistake> {
        let mut parts = Vec::new();
        for item in self.items()? {
            parts.extend(item.quantity()?.split(mark).map(|part| item.with_text(part)));
        }
        parts.retain(|part| !part.is_blank());
        Ok(parts)
    }
}

impl Form<bool> for Switch {
    fn read(&self, given: &Given) -> Result<bool, Mistake> {
        match given {
            Given::Switch(is_on) => Ok(*is_on),
            Given::Items(_) => Err(Mistake::kind("takes true or false, without quotes")),
        }
    }
}

impl Form<bool> for Negated {
    fn read(&self, given: &Given) -> Result<bool, Mistake> {
        Switch.read(given).map(|is_on| !is_on)
    }

    fn initial(&self) -> bool {
        true
    }
}

impl Form<bool> for TrueOrFalse {
    fn read(&self, given: &Given) -> Result<bool, Mistake> {
        if let Given::Switch(is_on) = given {
            return Ok(*is_on);
        }
        let text = given.single()?.map(Item::quantity).transpose()?.unwrap_or_default();
        text.to_ascii_lowercase().parse().map_err(|_| Mistake::kind("takes true or false"))
    }
}

impl<T, P: Fn(&Item) -> Result<T, Mistake>> Form<T> for One<P> {
    fn read(&self, given: &Given) -> Result<T, Mistake> {
        let stays = || Mistake::kind("cannot be turned off (give a value, or leave it out)");
        self.0(given.single()?.ok_or_else(stays)?)
    }
}

impl<T: Default + From<U>, U, P: Fn(&Item) -> Result<U, Mistake>> Form<T> for Maybe<P> {
    fn read(&self, given: &Given) -> Result<T, Mistake> {
        Ok(given.single()?.map(&self.0).transpose()?.map(T::from).unwrap_or_default())
    }
}

impl<T, P: Fn(&Item) -> Result<T, Mistake>> Form<Vec<T>> for Each<P> {
    const SHAPE: Shape = Shape::Several;

    fn read(&self, given: &Given) -> Result<Vec<T>, Mistake> {
        given.items()?.iter().map(&self.0).collect()
    }
}

impl<T, P: Fn(&Item) -> Result<T, Mistake>> Form<Vec<T>> for Commas<P> {
    const SHAPE: Shape = Shape::Several;

    fn read(&self, given: &Given) -> Result<Vec<T>, Mistake> {
        given.split(',')?.iter().map(&self.0).collect()
    }
}

impl<T, P: Fn(&Item) -> Result<T, Mistake>> Form<Vec<T>> for Lines<P> {
    const SHAPE: Shape = Shape::Several;

    fn read(&self, given: &Given) -> Result<Vec<T>, Mistake> {
        given.split('\n')?.iter().map(&self.0).collect()
    }
}

impl<T: Clone, P: Fn(&Item) -> Result<T, Mistake>> Form<Vec<T>> for Adding<P> {
    const SHAPE: Shape = Shape::Several;

    fn read(&self, given: &Given) -> Result<Vec<T>, Mistake> {
        Lines(quoting(&self.0)).read(given)
    }

    fn inherit(&self, own: &Vec<T>, inherited: &mut Vec<T>) {
        if own.is_empty() { inherited.clear() } else { inherited.extend_from_slice(own) }
    }
}

impl<T, F: Form<Vec<T>>> Form<Vec<T>> for AtLeastOne<F> {
    const SHAPE: Shape = Shape::AtLeastOne;

    fn read(&self, given: &Given) -> Result<Vec<T>, Mistake> {
        match (self.0.read(given)?, given) {
            (all, Given::Items(_)) if all.is_empty() => {
                Err(Mistake::kind("is empty (false turns it off)"))
            }
            (all, _) => Ok(all),
        }
    }
}

impl<T, F: Form<T>> Form<T> for ByPath<F> {
    const SHAPE: Shape = Shape::ByPath;

    fn read(&self, given: &Given) -> Result<T, Mistake> {
        self.0.read(given)
    }
}

/// Has a parser's mistakes say which of several values they are about.
pub fn quoting<T>(
    parser: impl Fn(&Item) -> Result<T, Mistake>,
) -> impl Fn(&Item) -> Result<T, Mistake> {
    move |item| match parser(item) {
        Err(Mistake::Value(words)) => Err(format!("{:?}: {words}", item.quantity()?).into()),
        other => other,
    }
}
