//! A path with fields in it, such as `logs/{host}/{day}.jsonl`: the name that it gives a record,
//! and the files that it has named.

use super::rotation::COMPRESSED;
use crate::logd::record::Peer;
use crate::logd::syslog::Message;
use jiff::civil::Date;
use std::fmt::{self, Write};
use std::path::{Path, PathBuf, is_separator};
use std::str::FromStr;

/// A sender's text is cut to this in a name.
const LONGEST_VALUE: usize = 64;
const DAY_LEN: usize = "2026-03-01".len();
/// Stands for a field that is missing, or has nothing that may be in a name.
const UNKNOWN: &str = "unknown";

/// A record, as far as its name depends on it.
pub type Subject<'a> = (&'a Message<'a>, &'a Peer);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Field {
    Host,
    App,
    Facility,
    Severity,
    Day,
    Peer,
    PeerName,
}

const FIELDS: [(&str, Field); 7] = [
    ("{host}", Field::Host),
    ("{app}", Field::App),
    ("{facility}", Field::Facility),
    ("{severity}", Field::Severity),
    ("{day}", Field::Day),
    ("{peer}", Field::Peer),
    ("{peer_name}", Field::PeerName),
];

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(String),
    Field(Field),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    /// The folder before the first field.
    root: PathBuf,
    /// The folders under it, and then the file.
    components: Vec<Vec<Piece>>,
}

/// A file that the template could have named.
pub struct Found<'a> {
    pub path: &'a Path,
    /// Without what rotation and compression add.
    pub name: &'a str,
    pub is_compressed: bool,
    pub day: Option<Date>,
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Template, String> {
        let first =
            text.find('{').ok_or("it has no field such as {host} (for one file, use --output)")?;
        let (root, rest) =
            text.split_at(text[..first].rfind(is_separator).map_or(0, |end| end + 1));
        let components = rest.split(is_separator).map(pieces).collect::<Result<Vec<_>, _>>()?;
        // Else a host called `a.1` would share a file with the rotated records of `a`.
        if !text.ends_with(|last: char| last.is_ascii_alphabetic()) {
            return Err("it must end with a fixed extension, such as .jsonl".into());
        }
        if Path::new(text).extension().is_some_and(|it| it == COMPRESSED) {
            return Err("it cannot end with .zst (--rotate-compress compresses older files)".into());
        }
        Ok(Template { root: if root.is_empty() { "." } else { root }.into(), components })
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root.display().fmt(f)?;
        self.components.iter().try_for_each(|component| {
            f.write_char('/')?;
            component.iter().try_for_each(|piece| match piece {
                Piece::Text(text) => f.write_str(text),
                Piece::Field(field) => f.write_str(FIELDS[*field as usize].0),
            })
        })
    }
}

fn pieces(mut text: &str) -> Result<Vec<Piece>, String> {
    if matches!(text, "" | "." | "..") {
        return Err("after the first field, each folder and the file need a name".into());
    }
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let (piece, len) = match text.find(['{', '}']).unwrap_or(text.len()) {
            0 => {
                let known = FIELDS.iter().find(|(name, _)| text.starts_with(name));
                let names = || FIELDS.map(|(name, _)| name).join(", ");
                let (name, field) = known.ok_or_else(|| format!("the fields are {}", names()))?;
                (Piece::Field(*field), name.len())
            }
            len => (Piece::Text(text[..len].into()), len),
        };
        pieces.push(piece);
        text = &text[len..];
    }
    Ok(pieces)
}

impl Template {
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn root_mut(&mut self) -> &mut PathBuf {
        &mut self.root
    }

    /// How many components a name has.
    pub fn depth(&self) -> usize {
        self.components.len()
    }

    pub fn has_day(&self) -> bool {
        self.components.iter().flatten().any(|piece| *piece == Piece::Field(Field::Day))
    }

    /// Appends the name of a record's file, which is relative to the root.
    pub fn render(&self, (message, peer): Subject<'_>, day: Date, out: &mut String) {
        for (index, component) in self.components.iter().enumerate() {
            out.extend((index > 0).then_some('/'));
            for piece in component {
                let value = match piece {
                    Piece::Text(text) => {
                        out.push_str(text);
                        continue;
                    }
                    Piece::Field(Field::Day) => {
                        write!(out, "{day}").expect("writing to memory cannot fail");
                        continue;
                    }
                    Piece::Field(Field::Host) => message.host.or(Some(peer.ip())),
                    Piece::Field(Field::App) => message.app,
                    Piece::Field(Field::Facility) => message.facility(),
                    Piece::Field(Field::Severity) => message.severity(),
                    Piece::Field(Field::Peer) => Some(peer.ip()),
                    Piece::Field(Field::PeerName) => peer.name(),
                };
                push_safely(value.unwrap_or_default(), out);
            }
        }
    }

    /// Calls `visit` for each file under the root that this could have named, or rotated.
    pub async fn find(&self, mut visit: impl FnMut(Found<'_>)) {
        let mut folders = vec![(String::new(), 0, None)];
        while let Some((folder, depth, day)) = folders.pop() {
            let (path, is_last) = (self.root.join(&folder), depth + 1 == self.depth());
            let mut entries = lapio::fs::scan_dir(&path);
            while let Ok(Some(entry)) = entries.next_entry().await {
                let Some(whole) = entry.name().to_str() else { continue };
                let without = |name, is_added: fn(&str) -> bool| {
                    str::rsplit_once(name, '.')
                        .filter(|(_, end)| is_last && is_added(end))
                        .map_or(name, |(name, _)| name)
                };
                let plain = without(whole, |end| end == COMPRESSED);
                let name = without(plain, |end| end.parse::<u16>().is_ok());
                let Some(day) = matches(&self.components[depth], name, day) else { continue };
                if is_last {
                    let (name, is_compressed) = (&format!("{folder}{name}"), plain != whole);
                    visit(Found { path: &path.join(whole), name, is_compressed, day });
                } else {
                    folders.push((format!("{folder}{name}/"), depth + 1, day));
                }
            }
        }
    }
}

/// If `pieces` could have given `name`: the day in it, or else `day`.
fn matches(pieces: &[Piece], name: &str, day: Option<Date>) -> Option<Option<Date>> {
    let Some((piece, pieces)) = pieces.split_first() else { return name.is_empty().then_some(day) };
    match piece {
        Piece::Text(text) => matches(pieces, name.strip_prefix(text)?, day),
        Piece::Field(Field::Day) => {
            let (text, rest) = name.split_at_checked(DAY_LEN)?;
            matches(pieces, rest, Some(text.parse().ok()?))
        }
        Piece::Field(_) => {
            let most = name.bytes().take_while(|&byte| is_safe(byte)).count();
            let starts_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
            (1..=most).filter(|_| starts_well).find_map(|len| matches(pieces, &name[len..], day))
        }
    }
}

fn is_safe(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_')
}

/// Appends a sender's text as a name that is harmless on any system and in any shell. It is in
/// lower case, so that no two names are one file where the file system ignores case.
fn push_safely(text: &str, out: &mut String) {
    let is_odd = |c: char| !c.is_ascii_alphanumeric();
    let text = text.trim_start_matches(is_odd);
    let text = text[..text.floor_char_boundary(LONGEST_VALUE)].trim_end_matches(is_odd);
    let start = out.len();
    let lower =
        if text.is_empty() { UNKNOWN } else { text }.bytes().map(|b| b.to_ascii_lowercase());
    out.extend(lower.map(|byte| if is_safe(byte) { char::from(byte) } else { '_' }));
    // On Windows these are devices, whatever follows the dot.
    let stem = out[start..].split('.').next().unwrap_or_default().as_bytes();
    if let b"con"
    | b"prn"
    | b"aux"
    | b"nul"
    | [b'c', b'o', b'm', b'0'..=b'9']
    | [b'l', b'p', b't', b'0'..=b'9'] = stem
    {
        out.insert(start + stem.len(), '_');
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use jiff::civil::date;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn name(template: &Template, host: Option<&str>, app: Option<&str>) -> String {
        let (message, mut out) = (Message { host, app, ..Message::default() }, String::new());
        let peer = Peer::new("[2001:db8::1]:514".parse().ok());
        template.render((&message, &peer), date(2026, 3, 1), &mut out);
        out
    }

    #[test]
    fn fields_become_plain_names() {
        let template: Template = "/var/log/by-{host}/{app}.{day}.jsonl".parse().unwrap();
        assert_eq!(template.root(), Path::new("/var/log"));
        for (host, app, expected) in [
            (Some("Web1.example.net."), Some("postfix/smtpd"), "web1.example.net/postfix_smtpd"),
            (None, None, "2001_db8__1/unknown"),
            (Some("../../etc"), Some(".."), "etc/unknown"),
            (Some("-rf"), Some("%LINK-3-UP"), "rf/link-3-up"),
            (Some("NUL.txt"), Some("com1"), "nul_.txt/com1_"),
        ] {
            assert_eq!(name(&template, host, app), format!("by-{expected}.2026-03-01.jsonl"));
        }
    }

    #[test]
    fn mistakes_in_a_template_are_named() {
        for (text, words) in [
            ("all.jsonl", "use --output"),
            ("{hostname}.jsonl", "the fields are {host}, "),
            ("{host.jsonl", "the fields are"),
            ("{host}/../a.jsonl", "need a name"),
            ("{host}/", "need a name"),
            ("logs/{host}", "fixed extension"),
        ] {
            assert!(text.parse::<Template>().unwrap_err().contains(words), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_gives_one_safe_component_that_the_template_knows_again(
            host in r"(\.|/|\\|-|_|\x00|\n| |é|CON|a{1,40}|1){0,8}",
        ) {
            let template: Template = "{host}.{day}.jsonl".parse().unwrap();
            let name = name(&template, Some(&host), None);
            prop_assert!(name.bytes().all(is_safe) && name.as_bytes()[0].is_ascii_alphanumeric());
            prop_assert!(name.len() <= LONGEST_VALUE + 1 + ".2026-03-01.jsonl".len());
            prop_assert_eq!(matches(&template.components[0], &name, None), Some(Some(date(2026, 3, 1))));
        }
    }
}
