//! Fills a [`Config`]: with the command's own defaults, then its files, then its variables and flags.

use std::io;
use std::path::{Path, PathBuf};

use lapio_http::{AccessLog, Config};
use toml::Spanned;
use toml::de::DeValue;

use super::args::Args;
use super::capacity;
use crate::toml_file::TomlFile;

/// This blocks.
pub fn load(args: &Args) -> io::Result<Config> {
    let mut config = Config::default();
    config.access_log = AccessLog::Stdout;
    capacity::leave_open(&mut config);
    if let Some(path) = &args.file {
        read(path, &mut config)?;
    }
    config.set_flags(args.settings.iter().map(|(key, values)| (*key, &values[..])))?;
    // Not beside sites, where a stray name would be shown whatever folder the server was started in.
    if !config.has_source() && args.file.is_none() && config.site_names().next().is_none() {
        config.root = ".".into();
    }
    capacity::settle(&mut config);
    Ok(config)
}

fn read(path: &Path, config: &mut Config) -> io::Result<()> {
    let file = TomlFile::read(path)?;
    let mut table = file.table()?;
    let include = table.get_mut().remove("include");
    file.fill(table, config.reader(file.folder()))?;
    config.secrets.push(path.into());
    let patterns = include.as_ref().map_or(&[][..], |value| match value.get_ref() {
        DeValue::Array(patterns) => patterns,
        _ => std::slice::from_ref(value),
    });
    for pattern in patterns {
        let found = matching(file.folder(), pattern).map_err(|error| {
            file.mistake(pattern.span().start, format_args!("include: {error}"))
        })?;
        found.iter().try_for_each(|path| read_included(path, config))?;
    }
    Ok(())
}

/// In the order of their names. Names that start with a dot, as editors' own files do, are left out.
fn matching(folder: &Path, pattern: &Spanned<DeValue>) -> io::Result<Vec<PathBuf>> {
    let expected = || io::Error::other(r#"expected a pattern such as "sites/*.toml""#);
    let pattern = pattern.get_ref().as_str().filter(|it| !it.is_empty()).ok_or_else(expected)?;
    if !pattern.contains(['*', '?', '[']) {
        return Ok(vec![folder.join(pattern)]);
    }
    let whole = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let found = glob::glob_with(&whole.to_string_lossy(), options).map_err(io::Error::other)?;
    let found = found.collect::<Result<Vec<_>, _>>().map_err(io::Error::other)?;
    if found.is_empty() {
        tracing::warn!("include: no file is named {}", folder.join(pattern).display());
    }
    Ok(found)
}

/// Only sites, since a key with no table above it would change every other site too.
fn read_included(path: &Path, config: &mut Config) -> io::Result<()> {
    let file = TomlFile::read(path)?;
    let table = file.table()?;
    if let Some(name) = table.get_ref().keys().find(|name| name.get_ref() != "site") {
        let rule = r#"an included file holds only sites, so start it with [site."example.com"]"#;
        return Err(file.mistake(name.span().start, rule));
    }
    config.secrets.push(path.into());
    file.fill(table, config.reader(file.folder()))
}
