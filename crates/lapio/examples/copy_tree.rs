//! Copies a tree with its modes, times, symbolic links and hard links, as `cp -a` does, but with many
//! files under way at once. Owners and extended attributes are not copied.
//!
//! ```sh
//! cargo run --release --example copy_tree -- FROM TO
//! ```

use lapio::fs::{self, Metadata};
use lapio::task::JoinSet;
use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;

/// Enough to keep every thread that lapio gives a disk busy.
const AT_ONCE: usize = 128;

struct Pair {
    from: PathBuf,
    to: PathBuf,
}

/// What has to wait until all else is copied.
#[derive(Default)]
struct Later {
    /// The first copy of each file that has several names.
    copies: HashMap<(u64, u64), PathBuf>,
    /// A copy, and another name for it.
    hard_links: Vec<(PathBuf, PathBuf)>,
    /// Filling a folder moves its time, and its mode may forbid that. Parents come first.
    folders: Vec<(PathBuf, Metadata)>,
}

impl Later {
    /// Whether the file has been met under another name, in which case this one will be a link.
    fn is_link(&mut self, found: &Metadata, to: &Path) -> bool {
        let first = self.copies.entry(found.id()).or_insert_with(|| to.to_owned());
        self.hard_links.extend((first != to).then(|| (first.clone(), to.to_owned())));
        first != to
    }
}

/// Copies one name. For a folder, it gives the names within.
async fn copy_one(Pair { from, to }: &Pair, later: &RefCell<Later>) -> io::Result<Vec<Pair>> {
    let (found, mut within) = (fs::symlink_metadata(from).await?, Vec::new());
    if found.is_dir() {
        // Nobody else may look in until the folder has its own mode.
        fs::DirBuilder::new().mode(0o700).create(to).await?;
        later.borrow_mut().folders.push((to.clone(), found));
        let mut names = fs::scan_dir(from);
        while let Some(entry) = names.next_entry().await? {
            within.push(Pair { from: from.join(entry.name()), to: to.join(entry.name()) });
        }
    } else if found.is_symlink() {
        fs::symlink(fs::read_link(from).await?, to).await?;
        fs::set_symlink_times(to, (&found).into()).await?;
    } else if found.links() == 1 || !later.borrow_mut().is_link(&found, to) {
        fs::copy(from, to).await?;
        fs::set_times(to, (&found).into()).await?;
    }
    Ok(within)
}

/// Copies all that it can, and has `report` told of each failure.
async fn copy_tree(top: Pair, mut report: impl FnMut(&Path, io::Error)) {
    let (mut waiting, mut running) = (vec![top], JoinSet::new());
    let later = Rc::new(RefCell::default());
    loop {
        while running.len() < AT_ONCE
            && let Some(pair) = waiting.pop()
        {
            let later = later.clone();
            running.spawn(async move { (copy_one(&pair, &later).await, pair) });
        }
        match running.join_next().await.map(|ended| ended.expect("a copy does not panic")) {
            Some((Ok(within), _)) => waiting.extend(within),
            Some((Err(error), pair)) => report(&pair.from, error),
            None => break,
        }
    }
    let Later { hard_links, folders, .. } = later.take();
    for (copy, link) in hard_links {
        fs::hard_link(copy, &link).await.unwrap_or_else(|error| report(&link, error));
    }
    for (folder, found) in folders.iter().rev() {
        let both = [fs::set_times(folder, found.into()), fs::set_permissions(folder, found.mode())];
        for change in both {
            change.await.unwrap_or_else(|error| report(folder, error));
        }
    }
}

/// `to` must be new, and not within `from`, where the copy would have no end.
async fn check(Pair { from, to }: &Pair) -> io::Result<()> {
    if fs::symlink_metadata(to).await.is_ok() {
        return Err(io::Error::other("it exists already"));
    }
    let above = fs::canonicalize(std::path::absolute(to)?.parent().unwrap_or(to)).await?;
    match fs::canonicalize(from).await.is_ok_and(|from| above.starts_with(from)) {
        true => Err(io::Error::other("it is within the tree that is to be copied")),
        false => Ok(()),
    }
}

fn main() -> ExitCode {
    let Ok([from, to]) = <[_; 2]>::try_from(Vec::from_iter(std::env::args_os().skip(1))) else {
        eprintln!("usage: copy_tree FROM TO");
        return ExitCode::from(2);
    };
    let (top, mut status) = (Pair { from: from.into(), to: to.into() }, ExitCode::SUCCESS);
    let mut report = |path: &Path, error: io::Error| {
        eprintln!("copy_tree: {}: {error}", path.display());
        status = ExitCode::FAILURE;
    };
    lapio::run(async {
        match check(&top).await {
            Ok(()) => copy_tree(top, report).await,
            Err(error) => report(&top.to, error),
        }
    });
    status
}
