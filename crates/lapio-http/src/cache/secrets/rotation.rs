//! The names that logrotate, newsyslog, savelog and people give to an old log.

/// What packing a log, or setting it aside, adds to its name.
const ENDINGS: [&str; 11] =
    [".gz", ".bz2", ".xz", ".zst", ".lz4", ".br", ".zip", ".Z", ".old", ".bak", ".backup"];

/// The names of which `name` could be a rotated form: with a number or a date at the end or before
/// the extension, and perhaps packed.
pub fn originals(name: &str) -> Vec<String> {
    let mut bare = name;
    while let Some(rest) = ENDINGS.iter().find_map(|ending| bare.strip_suffix(ending)) {
        bare = rest;
    }
    let mut all = Vec::from_iter((bare != name).then(|| bare.to_owned()));
    all.extend(unnumbered(bare).map(str::to_owned));
    if let Some((stem, extension)) = bare.rsplit_once('.') {
        all.extend(unnumbered(stem).map(|stem| format!("{stem}.{extension}")));
    }
    all
}

/// Each start of `text` that only a separator and a number or a date follow.
fn unnumbered(text: &str) -> impl Iterator<Item = &str> {
    let letters =
        text.trim_end_matches(|c: char| c.is_ascii_digit() || ".-_:+TZ".contains(c)).len();
    let starts_number =
        |at: &usize| matches!(text.as_bytes()[*at..], [b'.' | b'-' | b'_', b'0'..=b'9', ..]);
    (letters..text.len()).filter(starts_number).map(|at| &text[..at])
}

#[cfg(test)]
mod tests {
    #[test]
    fn rotated_names_lead_back_to_the_log_and_others_do_not() {
        let is_of = |log: &str, name| super::originals(name).iter().any(|it| it == log);
        let rotated = "access.log.1 access.log.2.gz access.log-20270101 access.log-2027-01-01.zst \
                       access.log.old access.log.gz access.1.log access-20270101.log.xz \
                       access.log.2027-01-01T00:00:00Z access.log-20270101-1798761600.backup";
        rotated.split(' ').for_each(|name| assert!(is_of("access.log", name), "{name}"));
        for name in ["access.log", "access.logo", "access.log.html", "access-a.log", "access.1"] {
            assert!(!is_of("access.log", name), "{name}");
        }
        assert!(is_of("web-1", "web-1.2") && !is_of("log", "log-in") && !is_of("log", "log2"));
    }
}
