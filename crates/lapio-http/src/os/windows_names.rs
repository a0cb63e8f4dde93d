//! Names that Windows takes for something other than a file of that name in its folder.

/// With any extension, and in any letter case, these name a device in every folder.
const DEVICES: [&str; 6] = ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"];
/// So do these, with one digit after them.
const PORTS: [&str; 2] = ["COM", "LPT"];

/// Whether `name`, joined to a folder, can only mean that folder's entry of that name.
pub fn is_plain(name: &[u8]) -> bool {
    let Ok(name) = str::from_utf8(name) else { return false };
    // A backslash divides a path, a colon starts a stream or ends a drive, and the rest are
    // wildcards or forbidden.
    let is_special = |c: char| c < ' ' || r#"\:*?"<>|"#.contains(c);
    // Dots and spaces at the end are dropped, so `secret.` opens `secret`.
    !name.contains(is_special) && !name.ends_with(['.', ' ']) && !is_device(name) && !is_short(name)
}

fn is_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name).trim_end_matches(' ');
    let port = stem.strip_suffix(|c: char| c.is_ascii_digit() || "¹²³".contains(c));
    DEVICES.iter().any(|device| device.eq_ignore_ascii_case(stem))
        || port.is_some_and(|port| PORTS.iter().any(|known| known.eq_ignore_ascii_case(port)))
}

/// Whether it has the form of the second name that Windows makes up for a file: `GIT~1` for `.git`.
fn is_short(name: &str) -> bool {
    let (stem, extension) = name.split_once('.').unwrap_or((name, ""));
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    stem.chars().count() <= 8
        && extension.chars().count() <= 3
        && stem.rsplit_once('~').is_some_and(|(_, number)| is_number(number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_windows_reads_as_another_is_refused() {
        let paths = [r"..\secret", r"a\b", r"\\host\share", r"\\?\C:", "C:", "C:secret"];
        let streams = ["a.txt:hidden", "a.txt::$DATA", "folder::$INDEX_ALLOCATION"];
        let endings = ["secret.", "secret ", "secret. .", "...", ".. "];
        let devices = ["NUL", "con", "Aux.txt", "prn .tar.gz", "COM1", "lpt9.x", "com²", "CONIN$"];
        let short = ["GIT~1", "env~1", "HTPASS~1", "SERVE~12", "ACCESS~1.LOG", "AB12CD~1.pe"];
        let wild = ["*", "a?", "<", "a>", "a\"b", "a|b", "a\tb"];
        for name in [&paths[..], &streams, &endings, &devices, &short, &wild].concat() {
            assert!(!is_plain(name.as_bytes()), "{name}");
        }
        assert!(!is_plain(b"caf\xe9"));
    }

    #[test]
    fn ordinary_names_that_resemble_those_are_served() {
        let like_devices = ["console", "null.txt", "COM10", "com", "a.con", "conx1", "1"];
        let like_short = ["notes.txt~", "~tmp", "a~b.js", "vendors~1.js", "app~1.html", "a~"];
        let others = [".well-known", "a b.c.d", " a", "café", "100%", "$5 & [more]; #1"];
        for name in [&like_devices[..], &like_short, &others].concat() {
            assert!(is_plain(name.as_bytes()), "{name}");
        }
    }
}
