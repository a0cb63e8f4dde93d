//! The check, for each crate's tests, that imports point down.

use std::fs;
use std::path::{Path, PathBuf};

/// What a crate's top-level modules may name. Its root may name anything.
pub struct Layers<'a> {
    /// Each module, and those that it may use. What they may use, it may use too.
    pub modules: &'a [(&'a str, &'a [&'a str])],
    /// Each name that the root exports and modules use, with the module that it stands for.
    pub exports: &'a [(&'a str, &'a str)],
    /// Modules, and paths in other crates that they must not name.
    pub forbidden: &'a [(&'a str, &'a [&'a str])],
}

impl Layers<'_> {
    /// Panics with a list of the imports in the package at `folder` that point up.
    #[track_caller]
    pub fn check(&self, folder: &str) {
        let root = Path::new(folder).join("src");
        let mut files = sources(&root);
        files.retain(|file| file.extension().is_some_and(|it| it == "rs"));
        // A file of loom's models is all tests.
        files.retain(|file| !file.ends_with("models.rs"));
        files.retain(|file| *file != root.join("lib.rs") && *file != root.join("main.rs"));
        assert!(!files.is_empty(), "{} has no modules", root.display());
        let faults_of = |file: &PathBuf| {
            self.faults(file.strip_prefix(&root).unwrap(), &fs::read_to_string(file).unwrap())
        };
        let faults: Vec<_> = files.iter().flat_map(faults_of).collect();
        assert!(faults.is_empty(), "{faults:#?}");
    }

    fn may_use(&self, user: &str, used: &str) -> bool {
        let Some((_, below)) = self.modules.iter().find(|(name, _)| *name == user) else {
            panic!("the module `{user}` has no layer");
        };
        user == used || below.iter().any(|lower| self.may_use(lower, used))
    }

    fn faults(&self, file: &Path, text: &str) -> Vec<String> {
        let module = file.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        let depth = file.iter().count() - usize::from(file.ends_with("mod.rs"));
        let (mut code, mut inner_code, mut is_inner) = (String::new(), String::new(), false);
        for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
            // In a module within the file, `super` is the file's own.
            let opens = !line.starts_with(' ') && line.contains("mod ") && line.ends_with('{');
            is_inner = opens || (is_inner && line != "}");
            if is_inner { &mut inner_code } else { &mut code }.push_str(line);
        }
        let mut wrong = modules_named(&code, depth);
        wrong.extend(modules_named(&inner_code, depth + 1));
        wrong.retain(|used| {
            let export = self.exports.iter().find(|(name, _)| name == used);
            !self.may_use(module, export.map_or(used, |(_, home)| home))
        });
        let forbidden = self.forbidden.iter().filter(|(name, _)| *name == module);
        let paths = forbidden.flat_map(|(_, paths)| *paths);
        wrong.extend(paths.filter(|&path| code.contains(path)).map(|&path| path.into()));
        wrong.iter().map(|used| format!("{} uses {used}", file.display())).collect()
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_import_that_points_up_is_found_however_it_is_written() {
        let layers = Layers {
            modules: &[("high", &["middle"]), ("middle", &["low"]), ("low", &[])],
            exports: &[("Server", "high"), ("Buf", "low")],
            forbidden: &[("middle", &["lapio::net"])],
        };
        for (file, code, faults) in [
            ("middle/h1/mod.rs", "use crate::high::files;", 1),
            ("middle/h1/mod.rs", "use super::super::high;", 1),
            ("middle/cors.rs", "use crate::{low::{self, A}, high};", 1),
            ("middle/cors.rs", "fn f(_: lapio::net::TcpStream) {}", 1),
            ("low/body.rs", "use crate::Server;", 1),
            ("low.rs", "use crate::Unlisted;", 1),
            ("low.rs", "mod unix {\n    use super::high;\n}\nuse super::middle;", 1),
            ("high/mod.rs", "use crate::{Buf, low::A};", 0),
        ] {
            assert_eq!(layers.faults(Path::new(file), code).len(), faults, "{code}");
        }
    }
}
