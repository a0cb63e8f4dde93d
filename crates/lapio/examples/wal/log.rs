//! A write-ahead log: once a commit has ended, its records survive any crash. Any number of commits
//! may be under way. Each is a write and a sync, and lapio has the syncs that wait together share
//! one call to the disk.
//!
//! The file is a block that says what it is, then one *group* of records for each commit:
//!
//! ```text
//! checksum: u64, length: u32, durable: u64, (length: u32, record)*, zeros up to the next block
//! ```
//!
//! A group starts on a block of its own, so a write that a power cut tears cannot touch an earlier
//! one. `durable` is how much of the file had been synced when the group was written, which tells
//! damage from a torn end.

use lapio::fs::{self, File, OpenOptions};
use lapio::{Buf, BufMut};
use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;

const BLOCK: usize = 4096;
const MAGIC: &[u8] = b"lapio example wal, format 2\n";
/// The bytes before a group's records.
const HEAD: usize = 20;
/// The most bytes in one commit.
const MAX_GROUP: usize = 16 << 20;

/// An open log. Only one process may have it open.
pub struct Log {
    file: File,
    /// Where the next group goes.
    end: Cell<u64>,
    /// Where the last commit that has ended ends.
    durable: Rc<Cell<u64>>,
    /// Whether a commit syncs. Only a test of what a crash then loses turns it off.
    pub syncs: bool,
}

impl Log {
    /// Opens or creates the log at `path`, and gives its records.
    pub async fn open(path: &Path) -> io::Result<(Log, Vec<Buf>)> {
        if fs::metadata(path).await.is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            create(path).await?;
        }
        let mut options = OpenOptions::new();
        let file = match options.read(true).write(true).direct(true).open(path).await {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                options.direct(false).open(path).await
            }
            opened => opened,
        }?;
        let (records, end) = scan(&file).await?;
        // Whoever had it before may have died before its syncs, and left part of a group.
        file.set_len(end).await?;
        file.sync_all().await?;
        fs::sync_dir(path.parent().unwrap_or(path)).await?;
        Ok((Log { file, end: end.into(), durable: Rc::new(end.into()), syncs: true }, records))
    }

    /// The records of the log at `path`, which is left as it is.
    pub async fn read(path: &Path) -> io::Result<Vec<Buf>> {
        Ok(scan(&File::open(path).await?).await?.0)
    }

    /// Starts to make `records` durable, and gives a future for the end of that. A crash keeps all
    /// of them or none, and none unless it keeps all earlier commits. If the disk fails one commit,
    /// all later ones fail too.
    pub fn commit(
        &self,
        records: &[&[u8]],
    ) -> io::Result<impl Future<Output = io::Result<()>> + use<>> {
        let len = HEAD + records.iter().map(|record| 4 + record.len()).sum::<usize>();
        if len > MAX_GROUP {
            let message = format!("a commit of {len} bytes is over the limit of {MAX_GROUP}");
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        let mut group = BufMut::with_capacity(len.next_multiple_of(BLOCK));
        group.resize(8, 0);
        group.extend_from_slice(&(len as u32).to_le_bytes());
        group.extend_from_slice(&self.durable.get().to_le_bytes());
        for record in records {
            group.extend_from_slice(&(record.len() as u32).to_le_bytes());
            group.extend_from_slice(record);
        }
        let sum = checksum(self.end.get(), &group[8..]);
        group[..8].copy_from_slice(&sum.to_le_bytes());
        group.resize(group.capacity(), 0);

        let end = self.end.get() + group.len() as u64;
        let write = self.file.write_at(self.end.replace(end), group);
        // The sync waits for the write, and fails if this or any earlier one did.
        let last_step = if self.syncs { self.file.sync_data() } else { write };
        let durable = self.durable.clone();
        Ok(async move { last_step.await.map(|()| durable.set(end.max(durable.get()))) })
    }

    /// Waits for the commits that are under way. Only then may the log be opened again.
    pub async fn close(self) -> io::Result<()> {
        self.file.close().await
    }
}

/// Makes an empty log under another name first, so that a crash leaves a whole one or none.
async fn create(path: &Path) -> io::Result<()> {
    let mut draft = path.as_os_str().to_owned();
    draft.push(".new");
    let mut block = MAGIC.to_vec();
    block.resize(BLOCK, 0);
    let file = File::create(&draft).await?;
    drop(file.write_at(0, block));
    file.sync_all().await?;
    file.close().await?;
    fs::rename(draft, path).await
}

/// The records of the whole groups, and where the last one ends.
async fn scan(file: &File) -> io::Result<(Vec<Buf>, u64)> {
    let size = file.opened_metadata().len() as usize;
    let bytes = file.read_at(0, size.next_multiple_of(BLOCK)).await?;
    if !bytes.starts_with(MAGIC) {
        return Err(io::Error::new(ErrorKind::InvalidData, "it is not a log: name a new file"));
    }
    let (mut records, mut end) = (Vec::new(), BLOCK);
    while let Some((_, mut group)) = group_at(&bytes, end) {
        end += (HEAD + group.len()).next_multiple_of(BLOCK);
        while let Some(&len) = group.first_chunk() {
            group.advance(4);
            records.push(group.split_to(u32::from_le_bytes(len) as usize));
        }
    }
    // No crash does this, and cutting the log here would destroy acknowledged records.
    let mut later = (end..bytes.len()).step_by(BLOCK).filter_map(|at| group_at(&bytes, at));
    if later.any(|(durable, _)| durable > end as u64) {
        let message = format!("it is damaged at byte {end}, before its end: restore a copy");
        return Err(io::Error::new(ErrorKind::InvalidData, message));
    }
    Ok((records, end as u64))
}

/// The `durable` and the records of the group at `offset`, if a whole one is there.
fn group_at(bytes: &Buf, offset: usize) -> Option<(u64, Buf)> {
    let (sum, rest) = bytes.get(offset..)?.split_first_chunk()?;
    let len = u32::from_le_bytes(*rest.first_chunk()?) as usize;
    let covered = rest.get(..len.checked_sub(8)?).filter(|_| (HEAD..=MAX_GROUP).contains(&len))?;
    let durable = u64::from_le_bytes(*covered[4..].first_chunk()?);
    (checksum(offset as u64, covered) == u64::from_le_bytes(*sum))
        .then(|| (durable, bytes.slice(offset + HEAD..offset + len)))
}

/// FNV-1a. It covers the offset, so a record that holds a copy of a group is not taken for one.
fn checksum(offset: u64, bytes: &[u8]) -> u64 {
    let step = |sum: u64, byte: &u8| (sum ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    offset.to_le_bytes().iter().chain(bytes).fold(0xcbf2_9ce4_8422_2325, step)
}
