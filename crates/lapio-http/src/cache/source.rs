//! Tells PHP's source, which a folder with scripts must never send, from its other files.

/// What PHP is commonly set to run or to include. A number may follow, as in `php5`.
const SOURCES: [&str; 6] = ["php", "phtml", "pht", "phps", "phar", "inc"];
/// A name with one of these last is no copy of a script, whatever comes before: `mode.php.js`.
const ASSETS: [&str; 8] = ["css", "gif", "jpg", "js", "map", "png", "svg", "webp"];

fn is_among(extension: &[u8], all: &[&str]) -> bool {
    let letters = extension.split(|byte| !byte.is_ascii_alphabetic()).next().unwrap_or_default();
    all.iter().any(|known| known.as_bytes().eq_ignore_ascii_case(letters))
}

/// Whether a file with this name is run.
pub fn is_script(name: &[u8]) -> bool {
    name.ends_with(b".php")
}

/// Whether the name is that of a script, or of a copy such as `config.php~` or `config.php.bak`.
pub fn is_named_as_source(name: &[u8]) -> bool {
    let extensions = || name.split(|&byte| byte == b'.').skip(1);
    extensions().any(|it| is_among(it, &SOURCES))
        && !extensions().last().is_some_and(|last| is_among(last, &ASSETS))
}

/// Whether a file that begins with `start` is a script under another name, such as `node.module`.
pub fn starts_as_source(start: &[u8]) -> bool {
    let mut text = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start);
    if text.starts_with(b"#!") {
        text = &text[memchr::memchr(b'\n', text).unwrap_or(0)..];
    }
    text.trim_ascii_start().get(..5).is_some_and(|tag| tag.eq_ignore_ascii_case(b"<?php"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scripts_and_their_copies_are_source_and_assets_are_not() {
        for name in "a.php a.PHP a.php5 a.phtml a.php~ #a.php# a.php.bak a.php.gz a.php_old a.inc"
            .split(' ')
        {
            assert!(is_named_as_source(name.as_bytes()), "{name}");
        }
        for name in "php php.html mode.php.js a.phpunit a.include.txt logo.php.png".split(' ') {
            assert!(!is_named_as_source(name.as_bytes()), "{name}");
        }
        for start in ["<?php", "\u{feff}\n<?PHP ", "#!/usr/bin/php\n<?php"] {
            assert!(starts_as_source(start.as_bytes()), "{start}");
        }
        assert!(!["", "<?xml", "Write <?php"].iter().any(|it| starts_as_source(it.as_bytes())));
    }
}
