//! A file's `Content-Type`, from its extension.

use crate::handlers::path;

pub fn of(key: &[u8], charset: Option<&str>) -> String {
    let extension = String::from_utf8_lossy(path::extension(key).unwrap_or_default());
    let essence = match extension.to_ascii_lowercase().as_str() {
        // Where the library's table is not what browsers and players expect.
        "js" | "mjs" | "cjs" => "text/javascript",
        "map" => "application/json",
        "m3u8" => "application/vnd.apple.mpegurl",
        "ts" => "video/mp2t",
        "woff" => "font/woff",
        "otf" => "font/otf",
        "zst" => "application/zstd",
        other => mime_guess::from_ext(other).first_raw().unwrap_or("application/octet-stream"),
    };
    match charset.filter(|_| essence.starts_with("text/")) {
        Some(charset) => format!("{essence}; charset={charset}"),
        None => essence.into(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn modern_types_are_known_in_any_letter_case() {
        for (key, expected) in [
            ("/a.mjs", "text/javascript; charset=utf-8"),
            ("/a.HTML", "text/html; charset=utf-8"),
            ("/a.min.css", "text/css; charset=utf-8"),
            ("/a.wasm", "application/wasm"),
            ("/a.webmanifest", "application/manifest+json"),
            ("/a.avif", "image/avif"),
            ("/a.svg", "image/svg+xml"),
            ("/a.woff2", "font/woff2"),
            ("/a.tar.gz", "application/gzip"),
            ("/a.html/LICENSE", "application/octet-stream"),
        ] {
            assert_eq!(super::of(key.as_bytes(), Some("utf-8")), expected, "{key}");
        }
    }
}
