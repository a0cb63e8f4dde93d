//! Fills a [`Config`] by the names of its settings: from a file, through serde, and from flags.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::{fmt, io};

use serde::de::value::SeqAccessDeserializer;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::declare::{Key, Target};
use super::form::{Each, Form, Given, Item, Mistake, Shape};
use super::settings::KEYS;
use super::{Config, Pattern, Site, TlsFiles, addresses, hints, parsers, source};
use crate::clients::Network;
use crate::error::invalid;
use crate::handlers::rules::Prefix;

pub const SITE: Key = Key {
    usage: "site HOST=DIR",
    help: "Serve a folder for this name, which may be `*.example.com`",
    heading: "Server",
    default: &[],
    shape: Shape::Several,
    target: Target::Sites,
};

const SITE_TABLE: &str = r#"expected a table such as [site."example.com"]"#;
const PATH_TABLE: &str = r#"expected a table such as [path."/docs"]"#;

impl Config {
    /// Every setting that has a name.
    pub fn keys() -> &'static [Key] {
        KEYS
    }

    /// Lays the keys of a file over these settings, as serde reads them. Relative paths start at `folder`.
    pub fn reader<'a>(
        &'a mut self,
        folder: &'a Path,
    ) -> impl for<'de> DeserializeSeed<'de, Value = ()> + 'a {
        File { config: self, folder }
    }

    /// Lays flags over these settings, each with all its values. A switch's value is `true` or `false`.
    pub fn set_flags<'a>(
        &mut self,
        flags: impl IntoIterator<Item = (&'a Key, &'a [OsString])>,
    ) -> io::Result<()> {
        let mut top = Site::default();
        for (key, values) in flags {
            let mut items: Vec<_> = values.iter().map(|it| Item::new(it, Path::new(""))).collect();
            // A variable that is set to nothing adds nothing to a list.
            items.retain(|item| {
                !(matches!(key.shape, Shape::Several | Shape::ByPath) && item.is_blank())
            });
            let given = match key.value_name() {
                None => Given::Switch(values == ["true"]),
                Some(_) if items.is_empty() => continue,
                Some(_) => Given::Items(items),
            };
            let set = self.set(&mut top, &Level::Top, key, &given);
            set.map_err(|mistake| invalid(mistake.of(format_args!("--{}", key.name()))))?;
        }
        self.absorb(top);
        Ok(())
    }

    /// `site` takes what a site can say.
    fn set(
        &mut self,
        site: &mut Site,
        level: &Level,
        key: &Key,
        given: &Given,
    ) -> Result<(), Mistake> {
        match (&key.target, level, given) {
            (.., Given::Switch(true)) if key.name() == "acme" => {
                Err(Mistake::kind("takes the folder in which to keep certificates"))
            }
            (Target::Rule(_), Level::Path(_), Given::Items(_)) if key.name() == "deny" => {
                Err(Mistake::kind(
                    "in a path's table takes true (to let only some addresses in, set allow)",
                ))
            }
            (Target::Rule(set), Level::Path(prefix), _) => set(site.at(prefix.clone()), given),
            (Target::Rule(set), _, Given::Items(items))
                if key.shape == Shape::ByPath && !items.is_empty() =>
            {
                let is_for_all = |item: &Item| item.text().is_ok_and(|text| text.starts_with("/="));
                site.proxies_all |=
                    key.name() == "proxy" && given.split('\n')?.iter().any(is_for_all);
                by_path(key, given)?.into_iter().try_for_each(|(at, own)| set(site.at(at), &own))
            }
            (Target::Rule(set), ..) => set(site.at(Pattern::ROOT), given),
            (Target::Server(set), Level::Top, _) => set(self, given),
            (Target::Server(set), Level::Site, _)
                if matches!(key.name(), "listen" | "access-log") =>
            {
                let mut own = Config::default();
                set(&mut own, given)?;
                own.listen.iter().try_for_each(|typed| addresses::numeric(typed).map(drop))?;
                site.listen.extend(own.listen);
                site.access_log = (key.name() == "access-log")
                    .then_some(own.access_log)
                    .or(site.access_log.take());
                Ok(())
            }
            (Target::Sites, Level::Top, _) => {
                given.split('\n')?.iter().try_for_each(|item| self.add_site(item))
            }
            _ => Err(Mistake::kind("is for the whole server, so it goes above the first [table]")),
        }
    }

    fn add_site(&mut self, item: &Item) -> Result<(), Mistake> {
        let parts = item.text()?.split_once('=').filter(|(_, dir)| !dir.trim().is_empty());
        let (names, dir) = parts.ok_or_else(|| invalid("expected HOST=DIR"))?;
        let mut own = super::Rule::default();
        own.root(parsers::path(&item.with_text(dir.trim()))?);
        self.site(names)?.at(Pattern::ROOT).take_source(own);
        Ok(())
    }

    /// Takes in what the top of a file, or the flags, said of every site.
    fn absorb(&mut self, top: Site) {
        for (prefix, rule) in top.finished().rules {
            if prefix == Pattern::ROOT {
                let mut settings = self.top();
                rule.lay_over(&mut settings);
                self.set_top(settings);
            } else if let Some(earlier) = self.common.rules.get_mut(&prefix) {
                earlier.take_source(rule);
            } else {
                self.common.rules.insert(prefix, rule);
            }
        }
    }
}

impl Site {
    fn finished(mut self) -> Site {
        let whole = self.rules.get_mut(&Pattern::ROOT).filter(|_| self.proxies_all);
        if whole.and_then(|rule| rule.root.take()).is_some() {
            tracing::warn!(
                "proxy answers for /, so dir is not used there (to serve its files first, leave out /=)"
            );
        }
        self
    }
}

/// Sorts values of the form `PREFIX=URL`, or prefixes to deny, by the path that they are for.
fn by_path<'a>(key: &Key, given: &Given<'a>) -> Result<Vec<(Pattern, Given<'a>)>, Mistake> {
    let (mut denied, mut items) = (Vec::new(), BTreeMap::<Pattern, Vec<Item>>::new());
    for item in given.split('\n')? {
        let text = item.text()?;
        if key.name() != "deny" {
            let parts = text.split_once('=').filter(|(start, _)| !start.contains([':', '?']));
            let (prefix, value) = parts.unwrap_or(("/", text));
            let pattern: Pattern = prefix.parse()?;
            let item = Item { prefix: pattern.prefix(), ..item.with_text(value) };
            items.entry(pattern).or_default().push(item);
        } else if text == "all" || text.parse::<Network>().is_ok() {
            Err(format!(
                "{text:?} is not a path such as /drafts (to let only some addresses in, set allow)"
            ))?;
        } else {
            denied.push((text.parse()?, Given::Switch(true)));
        }
    }
    Ok(items.into_iter().map(|(at, own)| (at, Given::Items(own))).chain(denied).collect())
}

/// From the keys of `lapio serve`'s file, in any format. Relative paths start at the current folder.
impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut config = Config::default();
        config.reader(Path::new("")).deserialize(deserializer)?;
        Ok(config)
    }
}

struct File<'a> {
    config: &'a mut Config,
    folder: &'a Path,
}

enum Level {
    Top,
    Site,
    Path(Pattern),
}

/// One value of the file. A mistake is raised while it is being read, so that it gets its line.
struct Node<'a> {
    config: &'a mut Config,
    site: &'a mut Site,
    folder: &'a Path,
    role: Role<'a>,
}

enum Role<'a> {
    Top,
    Sites,
    Site(&'a str),
    Paths,
    Path(&'a str),
    Setting(&'a str, &'a Level),
    /// A site's table may name a certificate, though that serves whichever names are in it.
    Files(&'a str, &'a mut Vec<std::path::PathBuf>),
}

impl<'de> DeserializeSeed<'de> for File<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        let (File { config, folder }, mut top) = (self, Site::default());
        Node { config, site: &mut top, folder, role: Role::Top }.deserialize(deserializer)?;
        config.absorb(top);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match self.role {
            Role::Setting(..) | Role::Files(..) => self.plain(Value::deserialize(deserializer)?),
            _ => deserializer.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.expected().trim_start_matches("expected "))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.plain(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<(), A::Error> {
        self.plain(Value::deserialize(SeqAccessDeserializer::new(items))?)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        match self.role {
            Role::Site(names) => {
                let hosts = super::hosts(names).map_err(Error::custom)?;
                let mut site = Site::default();
                Node { site: &mut site, ..self.child(Role::Top) }.table(map, &Level::Site)?;
                match self.config.sites.insert(hosts, site.finished()) {
                    Some(_) => Err(Error::custom(format_args!("two sites have the name {names}"))),
                    None => Ok(()),
                }
            }
            Role::Path(prefix) => {
                self.table(map, &Level::Path(prefix.parse().map_err(Error::custom)?))
            }
            Role::Sites | Role::Paths => {
                while let Some(name) = map.next_key::<String>()? {
                    let role = if let Role::Sites = self.role { Role::Site } else { Role::Path };
                    map.next_value_seed(self.child(role(&name)))?;
                }
                Ok(())
            }
            _ => self.table(map, &Level::Top),
        }
    }
}

impl Node<'_> {
    fn child<'a>(&'a mut self, role: Role<'a>) -> Node<'a> {
        Node { config: self.config, site: self.site, folder: self.folder, role }
    }

    fn expected(&self) -> &'static str {
        if let Role::Paths | Role::Path(_) = self.role { PATH_TABLE } else { SITE_TABLE }
    }

    fn table<'de, A: MapAccess<'de>>(mut self, mut map: A, level: &Level) -> Result<(), A::Error> {
        let (mut certificates, mut keys) = (Vec::new(), Vec::new());
        while let Some(name) = map.next_key::<String>()? {
            map.next_value_seed(self.child(match (&*name, level) {
                ("site", Level::Top) => Role::Sites,
                ("path", Level::Top | Level::Site) => Role::Paths,
                ("tls-cert", Level::Site) => Role::Files(&name, &mut certificates),
                ("tls-key", Level::Site) => Role::Files(&name, &mut keys),
                _ => Role::Setting(&name, level),
            }))?;
        }
        if certificates.len() != keys.len() {
            return Err(Error::custom("a site needs both tls-cert and tls-key, or neither"));
        }
        let pairs = certificates.into_iter().zip(keys);
        self.config.certificates.extend(pairs.map(|(it, key)| TlsFiles::new(it, key)));
        let own = match level {
            Level::Top => None,
            Level::Site => self.site.rules.get(&Pattern::ROOT),
            Level::Path(prefix) => self.site.rules.get(prefix),
        };
        match own.and_then(|own| source::rivals(&own.sources())) {
            Some([one, other]) => {
                Err(Error::custom(format_args!("{one} and {other} cannot both answer here")))
            }
            _ => Ok(()),
        }
    }

    /// Takes a value that is not a table of settings.
    fn plain<E: Error>(self, value: Value) -> Result<(), E> {
        let expected = self.expected();
        let (name, level) = match self.role {
            Role::Setting("path", _) => {
                return Err(E::custom("a path cannot hold another (give each its whole prefix)"));
            }
            Role::Setting(name, level) => (name, level),
            Role::Sites if !value[0].is_object() => ("site", &Level::Top),
            Role::Files(name, files) => {
                let given = given(&value, self.folder, &Level::Site);
                let read = given.and_then(|given| Each(parsers::path).read(&given));
                return read.map(|read| *files = read).map_err(|it| E::custom(it.of(name)));
            }
            _ => return Err(E::custom(expected)),
        };
        let key = KEYS.iter().find(|key| key.name() == name);
        let key = key.ok_or_else(|| E::custom(hints::unknown(name, value.is_object())))?;
        let given = given(&value, self.folder, level);
        let set = given.and_then(|given| self.config.set(self.site, level, key, &given));
        set.map_err(|mistake| E::custom(mistake.of(name)))
    }
}

fn given<'a>(value: &Value, folder: &'a Path, level: &Level) -> Result<Given<'a>, Mistake> {
    let prefix = if let Level::Path(prefix) = level { prefix.prefix() } else { Prefix::ROOT };
    let item = |value: &Value| {
        let text = match value {
            Value::String(text) => text.into(),
            Value::Number(number) => number.to_string().into(),
            _ => return Err(Mistake::kind("takes text in quotes, or a number")),
        };
        Ok(Item { text, is_number: value.is_number(), folder, prefix: prefix.clone() })
    };
    Ok(match value {
        Value::Bool(is_on) => Given::Switch(*is_on),
        Value::Array(values) => Given::Items(values.iter().map(item).collect::<Result<_, _>>()?),
        _ => Given::Items(vec![item(value)?]),
    })
}
