//! Imports point down only.

use std::fs;
use std::path::{Path, PathBuf};

/// Each top-level module, and those that it may use. What they may use, it may use too.
const LAYERS: &[(&str, &[&str])] = &[
    ("server", &["conn", "handlers"]),
    ("handlers", &["handler", "cache"]),
    ("conn", &["handler", "proto", "reload", "off_loop"]),
    ("handler", &["message"]),
    ("proto", &["message"]),
    ("cache", &["message", "reload", "off_loop"]),
    ("message", &["buffers", "clients", "counters", "error", "os"]),
    ("clients", &["error"]),
    ("reload", &["error"]),
    ("error", &["limits"]),
    ("buffers", &[]),
    ("counters", &[]),
    ("limits", &[]),
    ("off_loop", &[]),
    ("os", &[]),
];

/// What the modules that do no I/O must not name.
const IO: [&str; 4] = ["lapio::net", "lapio::fs", "lapio::time", "lapio::spawn"];

fn may_use(user: &str, used: &str) -> bool {
    let (_, below) = LAYERS.iter().find(|(name, _)| *name == user).expect("it has no layer");
    user == used || below.iter().any(|lower| may_use(lower, used))
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

/// The top-level modules that `code` names, where that is `depth` modules down from the crate.
fn modules_named(code: &str, depth: usize) -> Vec<String> {
    let word = |text: &str| text.chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect();
    let code = code.replace(&"super::".repeat(depth), "crate::");
    let mut names = Vec::new();
    for path in code.split("crate::").skip(1) {
        let Some(group) = path.strip_prefix('{') else {
            names.push(word(path));
            continue;
        };
        let (mut nesting, mut rest) = (0, group);
        names.push(word(rest.trim_start()));
        while let Some(at) = rest.find(['{', '}', ',']).filter(|_| nesting >= 0) {
            let mark = &rest[at..=at];
            rest = &rest[at + 1..];
            nesting += i32::from(mark == "{") - i32::from(mark == "}");
            names.extend((mark == "," && nesting == 0).then(|| word(rest.trim_start())));
        }
    }
    names.retain(|name: &String| !name.is_empty());
    names
}

fn faults(file: &Path, text: &str) -> Vec<String> {
    let module = file.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
    let depth = file.iter().count() - usize::from(file.ends_with("mod.rs"));
    let (product, tests) = text.split_once("#[cfg(test)]\nmod tests {").unwrap_or((text, ""));
    let code = |text: &str| -> String {
        text.lines().filter(|line| !line.trim_start().starts_with("//")).collect()
    };
    let used =
        [modules_named(&code(product), depth), modules_named(&code(tests), depth + 1)].concat();
    let mut wrong: Vec<_> = used.into_iter().filter(|used| !may_use(module, used)).collect();
    let forbidden = match module {
        "proto" => &IO[..],
        "handlers" => &IO[..1],
        _ => &[],
    };
    wrong
        .extend(forbidden.iter().filter(|&name| code(product).contains(name)).map(|&it| it.into()));
    wrong.iter().map(|used| format!("{} uses {used}", file.display())).collect()
}

#[test]
fn imports_point_down_only() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = sources(&root);
    let modules = files.iter().filter(|file| file.extension().is_some_and(|it| it == "rs"));
    let faults: Vec<_> = modules
        .filter(|file| !file.ends_with("lib.rs"))
        .flat_map(|file| {
            faults(file.strip_prefix(&root).unwrap(), &fs::read_to_string(file).unwrap())
        })
        .collect();
    assert!(files.len() > 50 && faults.is_empty(), "{faults:#?}");
}

#[test]
fn an_import_that_points_up_is_found_however_it_is_written() {
    for (file, code) in [
        ("conn/h1/mod.rs", "use crate::handlers::files;"),
        ("conn/h1/mod.rs", "use super::super::server;"),
        ("handlers/cors.rs", "use crate::{limits::{self, A}, proto};"),
        ("handlers/cors.rs", "fn f(_: lapio::net::TcpStream) {}"),
        ("message/body.rs", "use crate::FileServer;"),
        ("proto/mod.rs", "fn f() { lapio::time::now(); }"),
    ] {
        assert_eq!(faults(Path::new(file), code).len(), 1, "{code}");
    }
}
