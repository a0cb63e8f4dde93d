//! The HTML of a listing. It needs no script and no outside asset.

use std::borrow::Cow;
use std::fmt::{self, Display, Write};

use jiff::Timestamp;

use super::order::{Column, Order};
use super::rows::Row;
use crate::handlers::path;

/// The page for one folder, which is written in parts: its start, its rows, and its end.
pub struct Page {
    url: Vec<u8>,
    /// The depth of the first folder in the heading.
    top: usize,
    /// The links to that folder and to those below it.
    ways_up: Vec<String>,
    order: Order,
    has_table: bool,
}

impl Page {
    /// For the URL with this key, which the browser knows by `sent_path`.
    pub fn new(url: &[u8], top: usize, sent_path: &str, order: Order) -> Self {
        let ways_up = (top..path::names(url).count()).map(|depth| path::way_up(sent_path, depth));
        Page { url: url.into(), top, ways_up: ways_up.collect(), order, has_table: false }
    }

    /// `all` is every row, or `None` if there are too many to sort.
    pub fn start(&mut self, all: Option<&[Row]>) -> String {
        self.has_table = all.is_none_or(|rows| !rows.is_empty());
        fmt::from_fn(|f| {
            writeln!(f, "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">")?;
            writeln!(f, r#"<meta name="viewport" content="width=device-width, initial-scale=1">"#)?;
            writeln!(f, "<title>Index of {}/</title>", Text(&self.url))?;
            let style = concat!(include_str!("../../page.css"), include_str!("page.css"));
            writeln!(f, "<style>\n{style}</style>\n<main>")?;
            self.breadcrumbs(f)?;
            let too_many = || "This folder has too many names to sort.".into();
            writeln!(f, "<p>{}</p>", all.map_or_else(too_many, summary))?;
            if self.has_table { self.headings(all.is_some(), f) } else { Ok(()) }
        })
        .to_string()
    }

    pub fn rows(&self, rows: &[Row]) -> String {
        let (mut text, mut last) = (String::with_capacity(rows.len() * 128), (None, String::new()));
        for row in rows {
            // Files that lie side by side were often written in one minute.
            let time = Timestamp::try_from(row.modified).unwrap_or_default();
            if let minute = Some(time.as_second().div_euclid(60))
                && minute != last.0
            {
                last = (minute, time.strftime("<td>%F<span> %R</span>\n").to_string());
            }
            self.name_and_size(row, &mut text).expect("writing to memory cannot fail");
            text += &last.1;
        }
        text
    }

    pub fn end(&self) -> &'static str {
        if self.has_table { "</table>\n</main>\n" } else { "</main>\n" }
    }

    /// The links are relative, so they also work behind a proxy that moves the site.
    fn breadcrumbs(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let names = [&b"Home"[..]].into_iter().chain(path::names(&self.url)).skip(self.top);
        let (mut ways_up, order) = (self.ways_up.iter(), self.order);
        write!(f, "<h1>")?;
        for name in names.map(Text) {
            match ways_up.next() {
                Some(up) => {
                    write!(f, r#"<a href="{up}/{order}"><bdi>{name}</bdi></a> <span>/</span> "#)?
                }
                None => write!(f, "<bdi>{name}</bdi>")?,
            }
        }
        writeln!(f, "</h1>")
    }

    /// They are buttons, since a program that mirrors the folder would follow links to each order.
    fn headings(&self, is_sorted: bool, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "<table>\n<thead><tr>")?;
        for (column, heading) in Column::ALL.into_iter().zip(["Name", "Size", "Modified (UTC)"]) {
            if !is_sorted {
                write!(f, "<th><button disabled>{heading}</button>")?;
                continue;
            }
            // A first click shows the largest and the newest, which is what people look for.
            let (sorted, descending) = match (column == self.order.column, self.order.descending) {
                (true, true) => (r#" aria-sort="descending""#, false),
                (true, false) => (r#" aria-sort="ascending""#, true),
                (false, _) => ("", column != Column::Name),
            };
            let (direction, column) = (Order { column, descending }.direction(), column.name());
            write!(
                f,
                r#"<th{sorted}><form><input type="hidden" name="order" value="{direction}">"#
            )?;
            write!(f, r#"<button name="sort" value="{column}">{heading}</button></form>"#)?;
        }
        writeln!(f, "\n<tbody>")
    }

    fn name_and_size(&self, row: &Row, f: &mut String) -> fmt::Result {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._".contains(byte);
        let (link, name) = match str::from_utf8(&row.name) {
            Ok(name) if row.name.iter().all(is_plain) => (Cow::from(name), Cow::from(name)),
            _ => (path::encode(&row.name).to_string().into(), Text(&row.name).to_string().into()),
        };
        let Some(size) = row.size else {
            let order = self.order;
            return write!(f, r#"<tr class="folder"><td><a href="{link}/{order}">{name}/</a><td>"#);
        };
        f.extend([r#"<tr><td><a href=""#, &link, r#"">"#, &name, "</a><td>"]);
        write!(f, "{}", Size(size))
    }
}

fn summary(rows: &[Row]) -> String {
    let sizes = || rows.iter().filter_map(|row| row.size);
    let files = sizes().count();
    let count = |n, noun| (n > 0).then(|| format!("{n} {noun}{}", if n == 1 { "" } else { "s" }));
    let total = (files > 0).then(|| Size(sizes().fold(0, u64::saturating_add)).to_string());
    let parts = [count(rows.len() - files, "folder"), count(files, "file"), total];
    let summary = parts.into_iter().flatten().collect::<Vec<_>>().join(" · ");
    if summary.is_empty() { "This folder is empty.".into() } else { summary }
}

/// A name as HTML text. Controls show as `�`, including those that would reverse an extension.
struct Text<'a>(&'a [u8]);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        String::from_utf8_lossy(self.0).chars().try_for_each(|c| match c {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => f.write_char('\u{fffd}'),
            c if c.is_control() => f.write_char('\u{fffd}'),
            c => f.write_char(c),
        })
    }
}

struct Size(u64);

impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0 < 1024 {
            return write!(f, "{} B", self.0);
        }
        let (mut size, mut unit) = (self.0 as f64 / 1024.0, 0);
        // From here it would be rounded up to 1024.0.
        while size >= 1023.95 {
            (size, unit) = (size / 1024.0, unit + 1);
        }
        let tenths = (size * 10.0).round_ties_even() as u32;
        let (mut whole, mut tenth) = (itoa::Buffer::new(), itoa::Buffer::new());
        let unit = [" KiB", " MiB", " GiB", " TiB", " PiB", " EiB"][unit];
        [whole.format(tenths / 10), ".", tenth.format(tenths % 10), unit]
            .iter()
            .try_for_each(|it| f.write_str(it))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_never_markup_or_a_scheme() {
        let row = |name: &str| Row::new(name.as_bytes(), Some(0), std::time::UNIX_EPOCH);
        let rows = ["<img src=x>", "javascript:x"].map(row);
        let mut page = Page::new(b"/<img>/<img>", 0, "/<img>/<img>/", Order::default());
        let page = page.start(Some(&rows)) + &page.rows(&rows);
        assert!(!page.contains("<img") && page.contains("&lt;img src=x&gt;"));
        assert!(page.contains(r#"href="javascript%3Ax""#));
    }

    #[test]
    fn sizes_use_binary_units() {
        let sizes =
            [0, 1023, 1536, 1_048_575, 5 << 30, u64::MAX].map(|size| Size(size).to_string());
        assert_eq!(sizes, ["0 B", "1023 B", "1.5 KiB", "1.0 MiB", "5.0 GiB", "16.0 EiB"]);
    }
}
