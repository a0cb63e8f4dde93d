//! A file that is being sent, and the check that it does not change on the way.

use std::io;
use std::path::Path;
use std::sync::Arc;

use lapio::fs::{self, File};

pub struct OpenFile {
    pub file: File,
    /// Where it was found, if that is known.
    path: Option<Arc<Path>>,
}

impl OpenFile {
    pub fn new(file: File, path: Option<Arc<Path>>) -> Self {
        OpenFile { file, path }
    }

    /// Fails if the file's bytes may differ from those it had when it was opened.
    pub async fn check_unchanged(&self) -> io::Result<()> {
        let (then, now) = (self.file.opened_metadata(), self.file.metadata().await?);
        if (now.len(), now.modified()) != (then.len(), then.modified()) {
            return Err(changed());
        }
        // The change time alone moves when the file is deleted or replaced, which leaves its bytes
        // whole. If it still has its name, a writer may have put the modification time back.
        if now.changed() != then.changed()
            && let Some(path) = &self.path
            && fs::revalidate(path, then).await.is_ok_and(|named| named.id() == then.id())
        {
            return Err(changed());
        }
        Ok(())
    }
}

pub(super) fn changed() -> io::Error {
    io::Error::other("the file changed while it was being sent")
}
