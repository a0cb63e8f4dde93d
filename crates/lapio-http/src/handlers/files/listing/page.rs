//! The page that lists a folder: its order, and its HTML. It needs no script and no outside asset.

use std::cmp::Ordering;
use std::fmt::{self, Display, Write};
use std::time::SystemTime;

use jiff::Timestamp;

use crate::handlers::path;
use crate::limits::LISTING_ROWS;

pub struct Row {
    pub name: Vec<u8>,
    /// `None` for a folder.
    pub size: Option<u64>,
    pub modified: SystemTime,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Column {
    Name,
    Size,
    Date,
}

/// Each column with its name in a query, and its heading.
const COLUMNS: [(Column, &str, &str); 3] = [
    (Column::Name, "name", "Name"),
    (Column::Size, "size", "Size"),
    (Column::Date, "date", "Modified"),
];

/// The order and the page that a query asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct View {
    column: Column,
    descending: bool,
    page: usize,
}

impl View {
    pub fn from_query(query: &str) -> Self {
        let mut view = View { column: Column::Name, descending: false, page: 1 };
        for pair in query.split(['?', '&']).filter_map(|pair| pair.split_once('=')) {
            match pair {
                ("sort", name) => {
                    view.column =
                        COLUMNS.iter().find(|c| c.1 == name).map_or(Column::Name, |c| c.0);
                }
                ("order", order) => view.descending = order == "desc",
                ("page", number) => view.page = number.parse().unwrap_or(1),
                _ => {}
            }
        }
        view
    }

    /// Folders come first in either direction.
    fn compare(&self, a: &Row, b: &Row) -> Ordering {
        let order = match self.column {
            Column::Name => Ordering::Equal,
            Column::Size => a.size.cmp(&b.size),
            Column::Date => a.modified.cmp(&b.modified),
        };
        let order = order.then_with(|| natural(&a.name).cmp(natural(&b.name)));
        let order = order.then_with(|| a.name.cmp(&b.name));
        let folders_first = a.size.is_some().cmp(&b.size.is_some());
        folders_first.then(if self.descending { order.reverse() } else { order })
    }
}

/// Shows as the query that asks for this view, ready for an attribute.
impl Display for View {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let order = if self.descending { "desc" } else { "asc" };
        write!(f, "?sort={}&amp;order={order}", COLUMNS[self.column as usize].1)?;
        if self.page > 1 { write!(f, "&amp;page={}", self.page) } else { Ok(()) }
    }
}

/// A sort key that ignores case and compares runs of digits as numbers: `a2` comes before `A10`.
fn natural(name: &[u8]) -> impl Iterator<Item = (u8, usize, &[u8])> {
    name.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|run| {
        if !run[0].is_ascii_digit() {
            return (run[0].to_ascii_lowercase(), 0, &run[..0]);
        }
        let digits = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
        (b'0', digits.len(), digits)
    })
}

/// The page for the folder with this key, on a site whose root is at `base`.
pub fn render(base: &[u8], key: &[u8], mut rows: Vec<Row>, mut view: View) -> String {
    rows.sort_unstable_by(|a, b| view.compare(a, b));
    let pages = rows.len().div_ceil(LISTING_ROWS).max(1);
    view.page = view.page.clamp(1, pages);
    Page { base, key, rows: &rows, view, pages }.to_string()
}

struct Page<'a> {
    base: &'a [u8],
    key: &'a [u8],
    rows: &'a [Row],
    view: View,
    pages: usize,
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">")?;
        writeln!(f, r#"<meta name="viewport" content="width=device-width, initial-scale=1">"#)?;
        writeln!(f, "<title>Index of {}{}/</title>", Text(self.base), Text(self.key))?;
        let style = concat!(include_str!("../../page.css"), include_str!("page.css"));
        writeln!(f, "<style>\n{style}</style>\n<main>")?;
        self.breadcrumbs(f)?;
        self.summary(f)?;
        if !self.rows.is_empty() {
            self.table(f)?;
        }
        self.pager(f)?;
        writeln!(f, "</main>")
    }
}

impl Page<'_> {
    /// The links are relative, so they also work behind a proxy that moves the site.
    fn breadcrumbs(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let root = path::names(self.base).next_back().unwrap_or(b"Home");
        let depth = path::names(self.key).count();
        write!(f, "<h1>")?;
        for (level, name) in [root].into_iter().chain(path::names(self.key)).enumerate() {
            let name = Text(name);
            match "../".repeat(depth - level) {
                here if here.is_empty() => write!(f, "<bdi>{name}</bdi>")?,
                up => write!(f, r#"<a href="{up}"><bdi>{name}</bdi></a> <span>/</span> "#)?,
            }
        }
        writeln!(f, "</h1>")
    }

    fn summary(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sizes = || self.rows.iter().filter_map(|row| row.size);
        let files = sizes().count();
        let count =
            |n, noun| (n > 0).then(|| format!("{n} {noun}{}", if n == 1 { "" } else { "s" }));
        let total = (files > 0).then(|| Size(sizes().fold(0, u64::saturating_add)).to_string());
        let parts = [count(self.rows.len() - files, "folder"), count(files, "file"), total];
        let summary = parts.into_iter().flatten().collect::<Vec<_>>().join(" · ");
        writeln!(
            f,
            "<p>{}</p>",
            if summary.is_empty() { "This folder is empty." } else { &summary }
        )
    }

    fn table(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "<table>\n<thead><tr>")?;
        for (column, _, heading) in COLUMNS {
            // A first click shows the largest and the newest, which is what people look for.
            let (sorted, descending) = match (column == self.view.column, self.view.descending) {
                (true, true) => (r#" aria-sort="descending""#, false),
                (true, false) => (r#" aria-sort="ascending""#, true),
                (false, _) => ("", column != Column::Name),
            };
            let next = View { column, descending, page: 1 };
            write!(f, r#"<th{sorted}><a href="{next}" rel="nofollow">{heading}</a>"#)?;
        }
        writeln!(f, "\n<tbody>")?;
        for row in self.rows.iter().skip((self.view.page - 1) * LISTING_ROWS).take(LISTING_ROWS) {
            let (link, name) = (path::encode(&row.name), Text(&row.name));
            match row.size {
                Some(size) => {
                    write!(f, r#"<tr><td><a href="{link}">{name}</a><td>{}"#, Size(size))?
                }
                None => write!(f, r#"<tr class="folder"><td><a href="{link}/">{name}/</a><td>"#)?,
            }
            let time = Timestamp::try_from(row.modified).unwrap_or_default();
            writeln!(f, "<td>{}", time.strftime("%F<span> %R UTC</span>"))?;
        }
        writeln!(f, "</table>")
    }

    fn pager(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (page, pages) = (self.view.page, self.pages);
        if pages == 1 {
            return Ok(());
        }
        let view = |page| View { page, ..self.view };
        write!(f, "<nav>")?;
        if page > 1 {
            write!(f, r#"<a rel="prev" href="{}">Previous</a> "#, view(page - 1))?;
        }
        write!(f, "<span>Page {page} of {pages}</span>")?;
        if page < pages {
            write!(f, r#" <a rel="next" href="{}">Next</a>"#, view(page + 1))?;
        }
        writeln!(f, "</nav>")
    }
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
        let Some(power) = self.0.checked_ilog(1024).filter(|&power| power > 0) else {
            return write!(f, "{} B", self.0);
        };
        let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1];
        write!(f, "{:.1} {unit}", self.0 as f64 / 1024u64.pow(power) as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(name: &str, size: Option<u64>) -> Row {
        Row { name: name.into(), size, modified: SystemTime::UNIX_EPOCH }
    }

    fn links(rows: Vec<Row>, query: &str) -> Vec<String> {
        let page = render(b"", b"", rows, View::from_query(query));
        let cells = page.split(r#"<td><a href=""#).skip(1);
        cells.map(|cell| cell.split('"').next().unwrap().to_owned()).collect()
    }

    #[test]
    fn folders_come_first_and_numbers_sort_as_numbers() {
        let rows =
            || vec![row("A10", Some(2)), row("z", None), row("a2", Some(1)), row("b", Some(0))];
        assert_eq!(links(rows(), ""), ["z/", "a2", "A10", "b"]);
        assert_eq!(links(rows(), "?order=desc"), ["z/", "b", "A10", "a2"]);
        assert_eq!(links(rows(), "?sort=size&order=desc"), ["z/", "A10", "a2", "b"]);
    }

    #[test]
    fn pages_hold_every_row_once() {
        let rows = || (0..=LISTING_ROWS).map(|n| row(&n.to_string(), Some(0))).collect();
        assert_eq!(links(rows(), "?page=0").len(), LISTING_ROWS);
        assert_eq!(links(rows(), "?page=2"), [LISTING_ROWS.to_string()]);
        assert_eq!(links(rows(), "?page=999"), [LISTING_ROWS.to_string()]);
    }

    #[test]
    fn names_are_never_markup_or_a_scheme() {
        let rows = vec![row("<img src=x>", Some(0)), row("javascript:x", Some(0))];
        let page = render(b"", b"/<img>/<img>", rows, View::from_query(""));
        assert!(!page.contains("<img") && page.contains("&lt;img src=x&gt;"));
        assert!(page.contains(r#"href="javascript%3Ax""#));
    }

    #[test]
    fn sizes_use_binary_units() {
        let sizes = [0, 1023, 1536, 5 << 30, u64::MAX].map(|size| Size(size).to_string());
        assert_eq!(sizes, ["0 B", "1023 B", "1.5 KiB", "5.0 GiB", "16.0 EiB"]);
    }
}
