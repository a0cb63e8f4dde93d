//! The `copy_tree` example.

use crate::example;
use crate::harness::Case;
use crate::support::*;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::time::{Duration, SystemTime};

pub fn cases() -> Vec<Case> {
    vec![
        Case::plain(copy_keeps_modes_times_and_links),
        Case::plain(what_cannot_be_copied_is_named_and_the_rest_is_copied),
    ]
}

/// A line for `path` and for each name below it.
fn describe(path: &Path) -> io::Result<Vec<String>> {
    let found = fs::symlink_metadata(path)?;
    let mut lines = vec![format!("{:o} {} {:?}", found.mode(), found.nlink(), found.modified()?)];
    if found.is_dir() {
        for entry in fs::read_dir(path)? {
            let name = entry?.file_name();
            lines
                .extend(describe(&path.join(&name))?.iter().map(|line| format!("{name:?} {line}")));
        }
    } else if found.is_symlink() {
        lines.push(format!("{:?}", fs::read_link(path)?));
    } else {
        lines.push(fs::read(path)?.escape_ascii().to_string());
    }
    lines.sort();
    Ok(lines)
}

fn copy_keeps_modes_times_and_links() -> io::Result<()> {
    let folder = Folder::new();
    let path = |name: &str| folder.path("from").join(name);
    fs::create_dir_all(path("many/locked"))?;
    (0..200).try_for_each(|n| fs::write(path(&format!("many/{n}")), pattern(n, n as usize)))?;
    fs::write(path("many/locked/key"), "secret")?;
    fs::hard_link(path("many/locked/key"), path("alias"))?;
    symlink("many/1", path("link"))?;
    symlink("nowhere", path("many/dangling"))?;
    for (name, mode) in [("alias", 0o600), ("many/2", 0o777), ("many/locked", 0o500)] {
        File::open(path(name))?.set_modified(SystemTime::UNIX_EPOCH + Duration::new(9, mode))?;
        fs::set_permissions(path(name), Permissions::from_mode(mode))?;
    }
    assert!(
        example("copy_tree").args([folder.path("from"), folder.path("to")]).status()?.success()
    );
    assert_eq!(describe(&folder.path("to"))?, describe(&folder.path("from"))?);
    // Or else they could not be removed.
    ["from/many/locked", "to/many/locked"]
        .into_iter()
        .try_for_each(|name| fs::set_permissions(folder.path(name), Permissions::from_mode(0o700)))
}

fn what_cannot_be_copied_is_named_and_the_rest_is_copied() -> io::Result<()> {
    let folder = Folder::new();
    fs::create_dir(folder.path("from"))?;
    fs::write(folder.path("from/file"), "text")?;
    let _socket = std::os::unix::net::UnixListener::bind(folder.path("from/socket"))?;
    for (to, says) in [("from/in", "within"), ("to", "socket: only"), ("to", "exists")] {
        let output = example("copy_tree").args([folder.path("from"), folder.path(to)]).output()?;
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains(says), "{output:?}");
    }
    assert_eq!(fs::read(folder.path("to/file"))?, b"text");
    Ok(())
}
