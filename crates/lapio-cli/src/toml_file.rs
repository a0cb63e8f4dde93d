//! A configuration file. Each mistake is named by its line, and by its cause where that is hard to see.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeSeed;
use toml::Spanned;
use toml::de::DeTable;

const LARGEST_FILE: u64 = 16 << 20;

pub struct TomlFile {
    path: PathBuf,
    text: String,
}

impl TomlFile {
    /// This blocks.
    pub fn read(path: &Path) -> io::Result<Self> {
        let text = text_of(path).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))
        })?;
        Ok(TomlFile { path: path.into(), text })
    }

    /// Where its relative paths start.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// Its keys, in the order in which they stand.
    pub fn table(&self) -> io::Result<Spanned<DeTable<'_>>> {
        // The parser's own message would quote the line, and this may be the wrong file, such as a key.
        DeTable::parse(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let start = self.text[..offset].rfind('\n').map_or(0, |end| end + 1);
            let line = self.text[start..].lines().next().unwrap_or_default();
            self.mistake(offset, hidden_cause(line).unwrap_or(error.message()))
        })
    }

    /// Gives a table of this file to serde. For a type that is `Deserialize`, `seed` is `PhantomData`.
    pub fn fill<'a, S: DeserializeSeed<'a>>(
        &self,
        table: Spanned<DeTable<'a>>,
        seed: S,
    ) -> io::Result<S::Value> {
        seed.deserialize(toml::Deserializer::from(table)).map_err(|error| {
            self.mistake(error.span().map_or(0, |span| span.start), error.message())
        })
    }

    pub fn mistake(&self, offset: usize, problem: impl Display) -> io::Error {
        let line = 1 + self.text[..offset].matches('\n').count();
        io::Error::other(format!("{}:{line}: {problem}", self.path.display()))
    }
}

fn text_of(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LARGEST_FILE {
        return Err(io::Error::other(format!("it is over {} MiB", LARGEST_FILE >> 20)));
    } else if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..] = bytes[..] {
        return Err(io::Error::other("it is UTF-16, as PowerShell's > writes (save it as UTF-8)"));
    }
    String::from_utf8(bytes).map_err(|error| {
        let good = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = good.split(|&byte| byte == b'\n').count();
        io::Error::other(format!("line {line} is not UTF-8 (save the file in that encoding)"))
    })
}

/// What is wrong with a line that is not TOML, though it may look right.
fn hidden_cause(line: &str) -> Option<&'static str> {
    let code = line.split(" #").next().unwrap_or(line);
    let is_invisible =
        |c: char| !c.is_ascii() && (c.is_whitespace() || "\u{200b}\u{feff}".contains(c));
    Some(match code.split_once('"') {
        _ if code.contains(['“', '”', '„', '‘', '’']) => {
            "it has curly quotes, as a word processor makes (type \" or ' in their place)"
        }
        _ if code.contains(is_invisible) => {
            "it has a non-breaking or invisible space, as text from a web page may (type it again)"
        }
        Some((_, quoted)) if quoted.contains('\\') => {
            r"a backslash in double quotes is an escape (write 'C:\site', in single quotes)"
        }
        _ if code.starts_with("```") => "that line is the frame of an example (leave it out)",
        _ if code.contains('\r') => "its lines end in CR alone (save it with LF or CRLF)",
        _ if code.trim_end().ends_with([';', '{']) => {
            "this is TOML: write key = \"value\", with no ;"
        }
        _ => return None,
    })
}
