//! Settings as text under the names of flags, and what is known of those names.

use std::any::TypeId;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use clap::{ArgAction, Args, Command, FromArgMatches};

use crate::serve::args::{Flags, RuleFlags};

/// Their values are added to those of the table around. Any other key's replace them.
const ADDITIVE: [&str; 3] = ["header", "cache-control", "error-page"];
/// Each says where responses come from, so setting one sets the others aside. Of two in one table,
/// the later in this list answers.
pub const SOURCES: [&str; 4] = ["dir", "proxy", "redirect", "deny"];

#[derive(Clone, Debug)]
pub struct Setting {
    /// With none it is off. A switch that is on has an empty one.
    pub values: Vec<OsString>,
    /// The flag or the table that gave it, which stays the same when lines move.
    pub origin: String,
}

#[derive(Clone, Debug, Default)]
pub struct Table(BTreeMap<String, Setting>);

pub struct Key {
    pub name: String,
    pub id: String,
    pub is_switch: bool,
    pub is_repeatable: bool,
    pub is_path: bool,
    /// Whether a site or a path can have its own.
    pub is_for_rules: bool,
}

pub struct Keys {
    all: Vec<Key>,
    parser: RefCell<Command>,
}

impl Table {
    /// `None` unless it is on.
    pub fn get(&self, name: &str) -> Option<&Setting> {
        self.0.get(name).filter(|setting| !setting.values.is_empty())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Setting)> {
        self.0.iter().map(|(name, setting)| (&**name, setting))
    }

    pub fn set(&mut self, name: &str, setting: Setting) {
        self.0.insert(name.into(), setting);
    }

    /// Adds to the values that it has.
    pub fn add(&mut self, name: &str, mut setting: Setting) {
        setting.values.splice(..0, self.0.remove(name).into_iter().flat_map(|old| old.values));
        self.set(name, setting);
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| keep(name));
    }

    pub fn sources(&self) -> Vec<&'static str> {
        SOURCES.into_iter().filter(|name| self.get(name).is_some()).collect()
    }

    pub fn has_source(&self) -> bool {
        !self.sources().is_empty()
    }

    /// Lays a more particular table over this one.
    pub fn overlay(&mut self, other: &Table) {
        if other.has_source() {
            self.retain(|name| !SOURCES.contains(&name));
        }
        for (name, setting) in other.iter() {
            match ADDITIVE.contains(&name) && !setting.values.is_empty() {
                true => self.add(name, setting.clone()),
                false => self.set(name, setting.clone()),
            }
        }
    }
}

impl Keys {
    pub fn new() -> Self {
        let for_rules = RuleFlags::augment_args(Command::new("rule"));
        let parser = Flags::augment_args(Command::new("serve").no_binary_name(true));
        let key = |flag: &clap::Arg| Key {
            name: flag.get_id().as_str().replace('_', "-"),
            id: flag.get_id().to_string(),
            is_switch: matches!(flag.get_action(), ArgAction::SetTrue),
            is_repeatable: matches!(flag.get_action(), ArgAction::Append),
            is_path: flag.get_value_parser().type_id() == TypeId::of::<PathBuf>(),
            is_for_rules: for_rules.get_arguments().any(|other| other.get_id() == flag.get_id()),
        };
        let all = parser.get_arguments().map(key).collect();
        // The variables have had their say, and here the folder is a flag like the others.
        let parser = parser.mut_args(|flag| flag.env(None)).mut_arg("dir", |dir| dir.long("dir"));
        Keys { all, parser: parser.into() }
    }

    pub fn all(&self) -> &[Key] {
        &self.all
    }

    pub fn find(&self, name: &str) -> Option<&Key> {
        self.all.iter().find(|key| key.name == name)
    }

    /// An error says what is wrong with a value, but not whose it is.
    pub fn parse(&self, table: &Table) -> io::Result<Flags> {
        let words = table.iter().flat_map(|(name, setting)| {
            let is_switch = self.find(name).is_some_and(|key| key.is_switch);
            let start = OsString::from(format!("--{name}{}", if is_switch { "" } else { "=" }));
            setting.values.iter().map(move |value| OsString::from_iter([&*start, value]))
        });
        let matches = self.parser.borrow_mut().try_get_matches_from_mut(words);
        matches.and_then(|matches| Flags::from_arg_matches(&matches)).map_err(|error| {
            let whole = error.to_string();
            let lines = whole.lines().take_while(|line| !line.is_empty()).map(str::trim);
            let summary = || lines.collect::<Vec<_>>().join(" ").replacen("error: ", "", 1);
            io::Error::other(error.source().map_or_else(summary, ToString::to_string))
        })
    }
}
