//! `ScanDir`.

use super::{ScanEntry, query};
use crate::op::{Op, outcome};
use lapio_driver::proactor::{DirCursor, Outcome, Request};
use std::path::Path;
use std::sync::Arc;
use std::{io, vec};

type Batch = (Vec<ScanEntry>, Option<Box<DirCursor>>);

/// A folder's names and kinds, in no order, as they are read. Unlike [`read_dir`](super::read_dir)
/// it fetches no metadata, and holds 2,048 names at most however large the folder is.
///
/// ```
/// let mut names = lapio::fs::scan_dir("src");
/// lapio::run(async {
///     while let Some(entry) = names.next_entry().await? {
///         println!("{:?} is a folder: {}", entry.name(), entry.is_dir());
///     }
///     std::io::Result::Ok(())
/// })?;
/// # std::io::Result::Ok(())
/// ```
pub fn scan_dir(path: impl AsRef<Path>) -> ScanDir {
    let path = path.as_ref().into();
    let reading = Some(read_batch(&path, None));
    ScanDir { path, entries: vec::IntoIter::default(), reading }
}

fn read_batch(path: &Arc<Path>, cursor: Option<Box<DirCursor>>) -> Op<Batch> {
    let request = Request::ScanDir { path: path.clone(), cursor };
    query(request, outcome!(Outcome::Scanned(entries, cursor) => (entries, cursor)))
}

/// The names in a folder, from [`scan_dir`]. One batch is read ahead of the caller, and dropping
/// this stops the scan there. A name that is made or removed meanwhile may or may not be given.
///
/// In a task, await [`next_entry`](Self::next_entry). Outside one it is an iterator, which blocks.
#[derive(Debug)]
#[must_use = "the scan has started, but nothing is returned unless it is read"]
pub struct ScanDir {
    path: Arc<Path>,
    entries: vec::IntoIter<ScanEntry>,
    reading: Option<Op<Batch>>,
}

impl ScanDir {
    /// The next entry, or `None` after the last one or after an error. Dropping the future loses
    /// nothing.
    pub async fn next_entry(&mut self) -> io::Result<Option<ScanEntry>> {
        while let (0, Some(reading)) = (self.entries.len(), &mut self.reading) {
            let batch = reading.await;
            self.accept(batch)?;
        }
        Ok(self.entries.next())
    }

    fn accept(&mut self, batch: io::Result<Batch>) -> io::Result<()> {
        self.reading = None;
        let (entries, cursor) = batch?;
        self.entries = entries.into_iter();
        self.reading = cursor.map(|cursor| read_batch(&self.path, Some(cursor)));
        Ok(())
    }
}

/// Blocks for each batch, as [`Op::wait`] does, and so panics inside a task.
impl Iterator for ScanDir {
    type Item = io::Result<ScanEntry>;

    #[track_caller]
    fn next(&mut self) -> Option<io::Result<ScanEntry>> {
        while let Some(reading) = self.reading.take_if(|_| self.entries.len() == 0) {
            let instead = "use `.next_entry().await` instead";
            crate::runtime::current::assert_outside_loop("ScanDir::next", instead);
            if let Err(error) = self.accept(reading.wait()) {
                return Some(Err(error));
            }
        }
        self.entries.next().map(Ok)
    }
}
