//! A file's `Content-Type`, from its name.

use smallvec::SmallVec;

use crate::handlers::path;

const UNKNOWN: &str = "application/octet-stream";
/// Browsers show only a few types of text, and save the others. So source code goes as this one.
const TEXT: &str = "text/plain";

/// The type, without parameters.
pub fn of(key: &[u8]) -> &'static str {
    let name = lower_case(path::names(key).next_back().unwrap_or_default());
    let name = str::from_utf8(&name).unwrap_or_default();
    let by_extension =
        name.rsplit_once('.').map_or(UNKNOWN, |(_, extension)| of_extension(extension));
    if is_known_as_text(name, by_extension == UNKNOWN) { TEXT } else { by_extension }
}

/// The `Content-Encoding` that is part of a file's format.
pub fn own_encoding(key: &[u8]) -> Option<&'static str> {
    path::extension(key).filter(|extension| extension.eq_ignore_ascii_case(b"svgz")).map(|_| "gzip")
}

fn lower_case(name: &[u8]) -> SmallVec<[u8; 64]> {
    // A name that is not UTF-8 keeps its extension.
    name.iter().map(|byte| if byte.is_ascii() { byte.to_ascii_lowercase() } else { b'?' }).collect()
}

#[rustfmt::skip]
fn is_known_as_text(name: &str, is_unknown: bool) -> bool {
    let stem = name.split(['.', '-']).next().unwrap_or_default();
    // `LICENSE-MIT` and `README.Debian` are text, but `readme-1.0-linux` need not be.
    let is_document = matches!(stem, "readme" | "license" | "licence" | "copying" | "changelog")
        && is_unknown && !name.ends_with(".bin") && !name.ends_with(".exe")
        && !name.contains(|c: char| c.is_ascii_digit());
    is_document || matches!(
        name,
        "authors" | "changes" | "codeowners" | "contributors" | "copyright" | "dockerfile" | "gemfile"
            | "go.mod" | "go.sum" | "install" | "maintainers" | "makefile" | "md5sums" | "news"
            | "notice" | "sha1sums" | "sha256sums" | "sha512sums" | "todo" | "version"
    )
}

/// The library's table, but for where it differs from what browsers, players and IANA expect.
#[rustfmt::skip]
fn of_extension(extension: &str) -> &'static str {
    match extension {
        "js" | "mjs" | "cjs" => "text/javascript",
        "map" => "application/json",
        "ndjson" | "jsonl" => "application/x-ndjson",
        // As text it would get a charset, which overrules the one that the document declares.
        "xml" | "xsl" | "xslt" => "application/xml",
        "woff" => "font/woff",
        "otf" => "font/otf",
        "svgz" => "image/svg+xml",
        "emf" => "image/emf",
        "wmf" => "image/wmf",
        "psd" => "image/vnd.adobe.photoshop",
        "ktx2" => "image/ktx2",
        "jxr" => "image/jxr",
        "m4a" | "m4b" => "audio/mp4",
        "mid" | "midi" => "audio/midi",
        "amr" => "audio/amr",
        "pls" => "audio/x-scpls",
        "m3u8" => "application/vnd.apple.mpegurl",
        "m4v" => "video/mp4",
        "m4s" => "video/iso.segment",
        "ts" | "mts" | "m2ts" => "video/mp2t",
        "obj" => "model/obj",
        "stl" => "model/stl",
        "step" | "stp" => "model/step",
        "wrl" => "model/vrml",
        "vcf" => "text/vcard",
        "rpm" => "application/x-rpm",
        "deb" | "udeb" => "application/vnd.debian.binary-package",
        "iso" => "application/x-iso9660-image",
        "dmg" => "application/x-apple-diskimage",
        "msi" => "application/x-msi",
        "class" => "application/java-vm",
        "cbr" => "application/vnd.comicbook-rar",
        "cbz" => "application/vnd.comicbook+zip",
        "rar" => "application/vnd.rar",
        "tgz" => "application/gzip",
        "zst" => "application/zstd",
        "cer" => "application/pkix-cert",
        "p12" | "pfx" => "application/pkcs12",
        // The library takes these for text or for one program's files, and mostly they are not.
        "scr" | "mod" | "org" | "dump" => UNKNOWN,
        "adoc" | "asc" | "bash" | "bat" | "bib" | "c++" | "cfg" | "clj" | "cmake" | "conf" | "cs"
        | "d" | "dart" | "diff" | "dsc" | "el" | "erl" | "ex" | "exs" | "f" | "f90" | "fish" | "go"
        | "gradle" | "h++" | "hs" | "ini" | "java" | "jl" | "kt" | "less" | "lisp" | "lock" | "log"
        | "lua" | "md5" | "mk" | "ml" | "nfo" | "nix" | "pas" | "patch" | "php" | "pl" | "pm"
        | "proto" | "ps1" | "pub" | "r" | "rb" | "rs" | "rst" | "sass" | "scala" | "scss" | "sfv"
        | "sh" | "sha1" | "sha256" | "sha512" | "sql" | "srt" | "sty" | "swift" | "tcl" | "tex"
        | "tf" | "toml" | "tsx" | "wgsl" | "yaml" | "yml" | "zig" | "zsh" => TEXT,
        other => mime_guess::from_ext(other).first_raw().unwrap_or(UNKNOWN),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everyday_types_are_known_in_any_letter_case() {
        for (expected, names) in [
            ("text/javascript", "a.mjs"),
            ("text/html", "a.HTML README.html caf\u{e9}.html"),
            ("text/css", "a.min.css"),
            ("application/wasm", "a.wasm"),
            ("application/manifest+json", "a.webmanifest"),
            ("image/avif", "a.avif"),
            ("image/svg+xml", "a.svg a.svgz"),
            ("font/woff2", "a.woff2"),
            ("audio/mp4", "a.m4a"),
            ("application/x-rpm", "a.rpm"),
            ("application/gzip", "a.tar.gz changelog.gz"),
            (TEXT, "README a.html/LICENSE LICENSE-MIT a.go a.sh a.patch go.mod id_ed25519.pub"),
            (UNKNOWN, "a.html/program readme-1.0-linux license.exe a.unheard"),
        ] {
            for name in names.split(' ') {
                assert_eq!(of(format!("/{name}").as_bytes()), expected, "{name}");
            }
        }
    }
}
