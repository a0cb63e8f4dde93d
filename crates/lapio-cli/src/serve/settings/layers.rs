//! The tables of the whole server, of its sites and of their paths, and how each inherits.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;

use lapio_http::command::{Host, Prefix, Rule, Site, Source};

use super::model;
use super::table::{Keys, SOURCES, Setting, Table};

/// A table, with those for paths under it.
#[derive(Clone, Default)]
pub struct Scope {
    pub table: Table,
    pub paths: BTreeMap<Prefix, Table>,
}

#[derive(Default)]
pub struct Layers {
    /// For the whole server, the default site, and every other site unless it says otherwise.
    pub top: Scope,
    /// Those that the sites' tables name.
    pub certificates: Table,
    sites: Vec<(Vec<Host>, Scope)>,
}

impl Scope {
    pub fn at(&mut self, prefix: Prefix) -> &mut Table {
        match prefix.key() {
            "" => &mut self.table,
            _ => self.paths.entry(prefix).or_default(),
        }
    }

    /// Sets a key. A value of the form `PREFIX=URL`, or a prefix to deny, goes to that path's table.
    pub fn set(&mut self, name: &str, setting: Setting, keys: &Keys) -> io::Result<()> {
        if !matches!(name, "proxy" | "redirect" | "deny") || setting.values.is_empty() {
            model::check(name, &setting, keys)?;
            self.table.set(name, setting);
            return Ok(());
        }
        for typed in setting.values.iter().map(|value| value.to_string_lossy()) {
            let typed = typed.trim();
            let is_prefixed = |(start, _): &(&str, &str)| !start.contains([':', '?']);
            let (prefix, value) = match name {
                _ if typed.is_empty() => continue,
                "deny" => (typed, "/"),
                _ => typed.split_once('=').filter(is_prefixed).unwrap_or(("/", typed)),
            };
            let one = Setting { values: vec![value.into()], origin: setting.origin.clone() };
            model::check(name, &one, keys)?;
            self.at(prefix.parse()?).add(name, one);
        }
        Ok(())
    }

    pub fn overlay(&mut self, other: &Scope) {
        self.table.overlay(&other.table);
        other.paths.iter().for_each(|(prefix, table)| self.at(prefix.clone()).overlay(table));
    }

    /// Each path's settings are those of the path around it, with its own laid over them.
    fn rules(&self, keys: &Keys) -> io::Result<Vec<Rule>> {
        let root = Prefix::default();
        let mut resolved: Vec<(Table, Rule)> = Vec::new();
        for (prefix, own) in [(&root, &self.table)].into_iter().chain(&self.paths) {
            let around = resolved.iter().rfind(|(_, rule)| prefix.below(&rule.prefix).is_some());
            let (mut table, mut own) =
                (around.map(|it| it.0.clone()).unwrap_or_default(), own.clone());
            let within = around.filter(|_| !own.has_source()).map(|(_, rule)| rule);
            warn_of_unused(prefix, &own, within);
            let in_folder =
                within.and_then(|rule| prefix.below(&rule.config.base_path.parse().ok()?));
            if let Some(dir) =
                own.get("dir").filter(|_| around.is_some() && own.get("base-path").is_none())
            {
                let origin = dir.origin.clone();
                own.set("base-path", Setting { values: vec![prefix.to_string().into()], origin });
            }
            if let Some((setting, key)) = own.get("cache-control").zip(in_folder) {
                own.set("cache-control", for_files_under(key, setting));
            }
            table.overlay(&own);
            let mut rule = model::of_rule(prefix, &keys.parse(&table)?.rule)?;
            match within {
                Some(_) if own.get("spa").is_some() => {
                    rule.spa_folder = in_folder.unwrap_or_default().into()
                }
                Some(outer) => inherit_app(&mut rule, outer),
                None => {}
            }
            if let Some((Source::Redirect(from, _), Source::Redirect(outer, _))) =
                within.map(|it| (&mut rule.source, &it.source))
            {
                from.clone_from(outer);
            }
            if let Some((rate, setting)) = rule.rate.as_mut().zip(table.get("rate-limit")) {
                rate.name = setting.origin.clone();
            }
            resolved.push((table, rule));
        }
        Ok(resolved.into_iter().map(|(_, rule)| rule).collect())
    }
}

/// `within` is the rule whose source the path shares, if it has none of its own.
fn warn_of_unused(prefix: &Prefix, own: &Table, within: Option<&Rule>) {
    if let [unused, .., used] = own.sources()[..] {
        tracing::warn!("{used} answers for {prefix}, so {unused} is not used there");
    }
    let is_proxied = own.get("proxy").is_some()
        || within.is_some_and(|rule| matches!(rule.source, Source::Backends(..)));
    if is_proxied && !prefix.key().is_empty() && own.get("cache-control").is_some() {
        tracing::warn!(
            "cache-control is for files, so {prefix} needs header = 'Cache-Control: ...'"
        );
    }
    let folder = within.filter(|rule| rule.source == Source::Files);
    if let Some(base) = folder.and_then(|rule| rule.config.base_path.parse::<Prefix>().ok())
        && prefix.below(&base).or(base.below(prefix)).is_none()
    {
        tracing::warn!(
            "no file is under {prefix}, since the folder is at {base} (try {base}{prefix})"
        );
    }
}

/// The app's page is the outer rule's file, so a path that lacks its password does not fall back to it.
fn inherit_app(rule: &mut Rule, outer: &Rule) {
    let passwords = &outer.config.htpasswd;
    rule.config.spa &=
        outer.config.spa && (passwords.is_none() || *passwords == rule.config.htpasswd);
    rule.spa_folder.clone_from(&outer.spa_folder);
}

/// Gives a glob to the rules that have none, or an app's fallback page would be cached as its assets are.
fn for_files_under(key: &str, setting: &Setting) -> Setting {
    let literal = |c: char| match c {
        _ if c.is_whitespace() => "?".repeat(c.len_utf8()),
        '[' | ']' | '{' | '}' | '\\' => format!("\\{c}"),
        _ => c.into(),
    };
    let glob: String = key.chars().map(literal).collect();
    let rules = setting.values.iter().filter_map(|value| value.to_str()).flat_map(str::lines);
    let rules = rules.map(str::trim).filter(|rule| !rule.is_empty()).flat_map(|rule| {
        match rule.starts_with(['/', '*']) || glob.is_empty() {
            true => vec![rule.to_owned()],
            false => vec![format!("{glob} {rule}"), format!("{glob}/* {rule}")],
        }
    });
    Setting { values: rules.map(OsString::from).collect(), origin: setting.origin.clone() }
}

impl Layers {
    /// The scope of the site with these names, which are separated by commas or spaces.
    pub fn site(&mut self, names: &str) -> io::Result<&mut Scope> {
        let each = names.split([',', ' ']).filter(|name| !name.is_empty());
        let mut hosts = each.map(str::parse).collect::<io::Result<Vec<Host>>>()?;
        if hosts.is_empty() {
            hosts.push(names.parse()?);
        }
        let index = self.sites.iter().position(|(known, _)| *known == hosts).unwrap_or_else(|| {
            self.sites.push((hosts, Scope::default()));
            self.sites.len() - 1
        });
        Ok(&mut self.sites[index].1)
    }

    /// Takes values of the form `HOST=DIR`.
    pub fn add_sites(&mut self, setting: &Setting) -> io::Result<()> {
        for typed in setting
            .values
            .iter()
            .map(|value| value.to_string_lossy())
            .filter(|it| !it.trim().is_empty())
        {
            let parts = typed.split_once('=').filter(|(_, dir)| !dir.trim().is_empty());
            let (names, dir) = parts.ok_or_else(|| io::Error::other("expected HOST=DIR"))?;
            let mut table = Table::default();
            table.set(
                "dir",
                Setting { values: vec![dir.trim().into()], origin: setting.origin.clone() },
            );
            self.site(names)?.table.overlay(&table);
        }
        Ok(())
    }

    /// Lays flags and variables over the top of the file.
    pub fn add_flags(&mut self, given: &Table, keys: &Keys) -> io::Result<()> {
        let mut flags = Scope::default();
        for (name, setting) in given.iter() {
            let added = match name {
                "site" => self.add_sites(setting),
                _ => flags.set(name, setting.clone(), keys),
            };
            added.map_err(|error| io::Error::other(format!("{}: {error}", setting.origin)))?;
        }
        self.top.overlay(&flags);
        self.certificates.iter().for_each(|(name, files)| self.top.table.add(name, files.clone()));
        Ok(())
    }

    /// Not beside sites, where a stray name would be shown whatever folder the server was started in.
    pub fn serve_current_folder_by_default(&mut self) {
        if self.sites.is_empty() && !self.top.table.has_source() {
            self.top.table.set("dir", Setting { values: vec![".".into()], origin: "DIR".into() });
        }
    }

    pub fn sites(&self, keys: &Keys) -> io::Result<Vec<Site>> {
        let mut common = self.top.clone();
        common.table.retain(|name| keys.find(name).is_some_and(|key| key.is_for_rules));
        let serves =
            |scope: &Scope| scope.table.has_source() || scope.paths.values().any(Table::has_source);
        let mut sites = Vec::new();
        if common.table.has_source() || (self.sites.is_empty() && serves(&common)) {
            sites.push(Site { hosts: Vec::new(), rules: common.rules(keys)? });
        }
        common.table.retain(|name| !SOURCES.contains(&name));
        for (hosts, own) in &self.sites {
            let mut scope = common.clone();
            scope.overlay(own);
            if !serves(&scope) {
                let message = format!(
                    "site {} has nothing to serve (give it dir, proxy or redirect)",
                    hosts[0]
                );
                return Err(io::Error::other(message));
            }
            sites.push(Site { hosts: hosts.clone(), rules: scope.rules(keys)? });
        }
        if sites.is_empty() {
            return Err(io::Error::other(
                "there is nothing to serve (set dir or proxy, or add a site)",
            ));
        }
        Ok(sites)
    }
}
