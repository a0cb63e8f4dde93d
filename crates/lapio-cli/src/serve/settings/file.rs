//! Reads the configuration file. Each mistake is named by its line.

use std::fmt::Display;
use std::io::{self, Read};
use std::path::Path;
use std::{fs, slice};

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::layers::{Layers, Scope};
use super::model;
use super::table::{Key, Keys, Setting, Table};

const LARGEST_FILE: u64 = 16 << 20;
/// The name of the table that the file starts in.
const TOP: &str = "";
/// They say what to do with the file, so they cannot be in it.
const FLAGS_ONLY: [&str; 2] = ["config", "check"];
/// A site's table may have these too, though a certificate serves whichever names are in it.
const CERTIFICATE: [&str; 2] = ["tls-cert", "tls-key"];
/// What nginx and others call some of the keys.
const OTHER_NAMES: [(&str, &str); 12] = [
    ("root", "dir"),
    ("alias", "dir"),
    ("server", "site"),
    ("location", "path"),
    ("port", "listen"),
    ("autoindex", "list"),
    ("proxy-pass", "proxy"),
    ("gzip", "compress"),
    ("email", "acme-email"),
    ("add-header", "header"),
    ("ssl-certificate", "tls-cert"),
    ("ssl-certificate-key", "tls-key"),
];

type Name<'a> = Spanned<DeString<'a>>;
type Value<'a> = Spanned<DeValue<'a>>;

struct Reader<'a> {
    path: &'a Path,
    /// Where each line but the first starts.
    lines: Vec<usize>,
    keys: &'a Keys,
}

pub fn read(path: &Path, keys: &Keys, layers: &mut Layers) -> io::Result<()> {
    let text = text_of(path).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))
    })?;
    let lines = text.match_indices('\n').map(|(at, _)| at + 1).collect();
    let reader = Reader { path, lines, keys };
    // The parser's own message would quote the line, and this may be the wrong file, such as a key.
    let document = DeTable::parse(&text).map_err(|error| {
        let start = error.span().map_or(0, |span| span.start);
        io::Error::other(format!("{}: {}", reader.place(start), error.message()))
    })?;
    reader.top(document.get_ref(), layers)
}

fn text_of(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if fs::File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LARGEST_FILE {
        return Err(io::Error::other(format!("it is over {} MiB", LARGEST_FILE >> 20)));
    }
    String::from_utf8(bytes).map_err(|error| {
        let good = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = good.split(|&byte| byte == b'\n').count();
        io::Error::other(format!("line {line} is not UTF-8 (save the file in that encoding)"))
    })
}

/// In the order of the file, so that the first mistake is the one that is named.
fn entries<'a, 'b>(table: &'b DeTable<'a>) -> Vec<(&'b Name<'a>, &'b Value<'a>)> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(name, _)| name.span().start);
    entries
}

impl Reader<'_> {
    fn top(&self, document: &DeTable, layers: &mut Layers) -> io::Result<()> {
        for (name, value) in entries(document) {
            if name.get_ref() != "site" {
                self.in_scope(name, value, TOP, &mut layers.top)?;
                continue;
            }
            let first = value.get_ref().as_array().and_then(|items| items.first()).unwrap_or(value);
            if first.get_ref().is_str() {
                let (_, setting) = self.setting(name, value, TOP)?;
                layers
                    .add_sites(&setting)
                    .map_err(|error| self.fault(name, format_args!("site: {error}")))?;
                continue;
            }
            for (hosts, table) in self.tables(name, value, r#"[site."example.com"]"#)? {
                self.site(hosts, table, layers)?;
            }
        }
        Ok(())
    }

    fn site(&self, hosts: &Name, table: &DeTable, layers: &mut Layers) -> io::Result<()> {
        let (certificate, own): (Vec<_>, Vec<_>) = entries(table)
            .into_iter()
            .partition(|(name, _)| CERTIFICATE.contains(&&**name.get_ref()));
        if let [(name, _)] = certificate[..] {
            return Err(self.fault(name, "a site needs both tls-cert and tls-key, or neither"));
        }
        for (name, value) in certificate {
            let (key, setting) = self.setting(name, value, TOP)?;
            layers.certificates.add(&key.name, setting);
        }
        let scope = layers.site(hosts.get_ref()).map_err(|error| self.fault(hosts, error))?;
        for (name, value) in own {
            self.in_scope(name, value, hosts.get_ref(), scope)?;
        }
        self.check_sources(hosts, &scope.table)
    }

    fn in_scope(
        &self,
        name: &Name,
        value: &Value,
        site: &str,
        scope: &mut Scope,
    ) -> io::Result<()> {
        if name.get_ref() != "path" {
            let (key, setting) = self.setting(name, value, site)?;
            let set = scope.set(&key.name, setting, self.keys);
            return set.map_err(|error| self.fault(name, format_args!("{}: {error}", key.name)));
        }
        for (prefix, table) in self.tables(name, value, r#"[path."/docs"]"#)? {
            let own =
                scope.at(prefix.get_ref().parse().map_err(|error| self.fault(prefix, error))?);
            for (name, value) in entries(table) {
                let (key, setting) =
                    self.setting(name, value, &format!("{site} {}", prefix.get_ref()))?;
                let checked = model::check(&key.name, &setting, self.keys);
                checked.map_err(|error| self.fault(name, format_args!("{}: {error}", key.name)))?;
                own.set(&key.name, setting);
            }
            self.check_sources(prefix, own)?;
        }
        Ok(())
    }

    /// The tables inside `value`, each with its name.
    fn tables<'a, 'b>(
        &self,
        name: &Name,
        value: &'b Value<'a>,
        example: &str,
    ) -> io::Result<Vec<(&'b Name<'a>, &'b DeTable<'a>)>> {
        let wrong =
            |name: &Name| self.fault(name, format_args!("expected a table such as {example}"));
        let outer = value.get_ref().as_table().ok_or_else(|| wrong(name))?;
        let inner = |(name, value): (_, &'b Value<'a>)| {
            Ok((name, value.get_ref().as_table().ok_or_else(|| wrong(name))?))
        };
        entries(outer).into_iter().map(inner).collect()
    }

    fn check_sources(&self, name: &Name, table: &Table) -> io::Result<()> {
        match table.sources()[..] {
            [one, other, ..] => {
                Err(self.fault(name, format_args!("{one} and {other} cannot both answer here")))
            }
            _ => Ok(()),
        }
    }

    fn setting(&self, name: &Name, value: &Value, table: &str) -> io::Result<(&Key, Setting)> {
        let key = self.keys.find(name.get_ref()).filter(|key| !FLAGS_ONLY.contains(&&*key.name));
        let key = key.ok_or_else(|| self.fault(name, self.unknown(name.get_ref(), value)))?;
        let wrong = |what: &str| Err(self.fault(name, format_args!("{} {what}", key.name)));
        if table != TOP && !key.is_for_rules {
            return wrong("is for the whole server, so it goes above the first [table]");
        }
        let items = match value.get_ref() {
            DeValue::Array(items) if key.is_repeatable || items.len() < 2 => items,
            DeValue::Array(_) => return wrong("takes one value"),
            _ => slice::from_ref(value),
        };
        let mut values = Vec::new();
        for item in items {
            match item.get_ref() {
                DeValue::Boolean(false) if key.name == "access-log" => values.push("off".into()),
                DeValue::Boolean(false) => {}
                DeValue::Boolean(true) if key.is_switch => values.push("".into()),
                DeValue::Boolean(true) if key.name == "deny" => values.push("/".into()),
                _ if key.is_switch => return wrong("takes true or false, without quotes"),
                DeValue::Boolean(true) if key.name == "acme" => {
                    return wrong("takes the folder in which to keep certificates");
                }
                DeValue::String(text) if text.trim().is_empty() => {
                    return wrong("is empty (false turns it off)");
                }
                DeValue::String(text) => values.push(self.anchored(key, text)),
                DeValue::Integer(number) => values.push(number.to_string().into()),
                DeValue::Float(number) => values.push(number.to_string().into()),
                _ => return wrong("takes text in quotes, or a number"),
            }
        }
        Ok((key, Setting { values, origin: table.into() }))
    }

    /// A relative path starts at the file's own folder.
    fn anchored(&self, key: &Key, text: &str) -> std::ffi::OsString {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        match (&*key.name, text.split_once('=')) {
            ("access-log", _) if text == "-" || text.eq_ignore_ascii_case("off") => text.into(),
            ("error-page" | "site", Some((start, file))) => {
                format!("{start}={}", folder.join(file.trim()).display()).into()
            }
            _ if key.is_path => folder.join(text).into(),
            _ => text.into(),
        }
    }

    fn unknown(&self, name: &str, value: &Value) -> String {
        let plain = name.trim_start_matches('-').replace('_', "-").to_lowercase();
        let keys =
            self.keys.all().iter().map(|key| &*key.name).filter(|name| !FLAGS_ONLY.contains(name));
        let names = keys.chain(["path"]).map(|name| (name, name)).chain(OTHER_NAMES);
        let scores = names.map(|(like, key)| (strsim::jaro_winkler(&plain, like), key));
        let (score, nearest) = scores.max_by(|a, b| a.0.total_cmp(&b.0)).expect("there are keys");
        match value.get_ref().is_table() && (score < 0.9 || !matches!(nearest, "site" | "path")) {
            true => format!(
                r#"unknown table {name:?} (a name with dots needs quotes: [site."example.com"])"#
            ),
            false if name == "path" => {
                "a path cannot hold another (give each its whole prefix)".into()
            }
            false => format!("unknown key {name:?} (the nearest is {nearest})"),
        }
    }

    fn place(&self, offset: usize) -> String {
        format!(
            "{}:{}",
            self.path.display(),
            1 + self.lines.partition_point(|&start| start <= offset)
        )
    }

    fn fault(&self, name: &Name, problem: impl Display) -> io::Error {
        io::Error::other(format!("{}: {problem}", self.place(name.span().start)))
    }
}
