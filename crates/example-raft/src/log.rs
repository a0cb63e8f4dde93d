//! A node's vote and log entries: in memory, and as a file of the changes to them.

use crate::{Types, records};
use lapio::Op;
use lapio::fs::{self, File, OpenOptions};
use lapio::testing::sometimes;
use openraft::EntryPayload::Normal;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::rc::Rc;

#[derive(Serialize, Deserialize)]
enum Change {
    Vote(VoteOf<Types>),
    Append(EntryOf<Types>),
    TruncateAfter(Option<LogIdOf<Types>>),
    PurgeThrough(LogIdOf<Types>),
}

#[derive(Default)]
struct Contents {
    vote: Option<VoteOf<Types>>,
    purged: Option<LogIdOf<Types>>,
    entries: BTreeMap<u64, EntryOf<Types>>,
}

impl Contents {
    fn apply(&mut self, change: Change) {
        match change {
            Change::Vote(vote) => self.vote = Some(vote),
            Change::Append(entry) => drop(self.entries.insert(entry.log_id.index, entry)),
            Change::TruncateAfter(last) => drop(self.entries.split_off(&last.next_index())),
            Change::PurgeThrough(last) => {
                self.entries = self.entries.split_off(&(last.index + 1));
                self.purged = Some(last);
            }
        }
    }

    /// The shortest file that gives these contents.
    fn encode(&self) -> Vec<u8> {
        let head = [self.vote.map(Change::Vote), self.purged.map(Change::PurgeThrough)];
        let entries = self.entries.values().cloned().map(Change::Append);
        records::encode(head.into_iter().flatten().chain(entries))
    }
}

pub struct Log {
    contents: Rc<RefCell<Contents>>,
    path: PathBuf,
    file: File,
    syncs: bool,
}

impl Log {
    pub async fn open(path: PathBuf, syncs: bool) -> io::Result<Log> {
        let mut contents = Contents::default();
        records::read(&path).await?.into_iter().for_each(|change| contents.apply(change));
        let file = rewrite(&path, contents.encode()).await?;
        Ok(Log { contents: Rc::new(RefCell::new(contents)), path, file, syncs })
    }

    /// Starts to save `changes`. They land in the order of the calls, awaited or not.
    fn record(&self, changes: Vec<Change>) -> Op<()> {
        let write = self.file.append(records::encode(&changes));
        changes.into_iter().for_each(|change| self.contents.borrow_mut().apply(change));
        // The sync waits for the write, and fails if this or any earlier one did.
        if self.syncs { self.file.sync_data() } else { write }
    }
}

async fn rewrite(path: &Path, bytes: Vec<u8>) -> io::Result<File> {
    fs::replace(path, bytes).await?;
    OpenOptions::new().append(true).open(path).await
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Reader;

    async fn get_log_reader(&mut self) -> Reader {
        Reader(self.contents.clone())
    }

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let Contents { purged, entries, .. } = &*self.contents.borrow();
        let last_log_id = entries.values().next_back().map(|entry| entry.log_id).or(*purged);
        Ok(LogState { last_purged_log_id: *purged, last_log_id })
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.record(vec![Change::Vote(*vote)]).await
    }

    async fn append<I>(&mut self, entries: I, done: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>>,
    {
        let saved = self.record(entries.into_iter().map(Change::Append).collect());
        lapio::spawn(async { done.io_completed(saved.await) });
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let is_write = |(_, entry): (_, &EntryOf<Types>)| matches!(entry.payload, Normal(_));
        let drops_write = self.contents.borrow().entries.range(last.next_index()..).any(is_write);
        sometimes("a new leader overrules a write", drops_write);
        self.record(vec![Change::TruncateAfter(last)]).await
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.contents.borrow_mut().apply(Change::PurgeThrough(last));
        let bytes = self.contents.borrow().encode();
        self.file = rewrite(&self.path, bytes).await?;
        Ok(())
    }
}

pub struct Reader(Rc<RefCell<Contents>>);

impl RaftLogReader<Types> for Reader {
    async fn try_get_log_entries<R: RangeBounds<u64>>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        Ok(self.0.borrow().entries.range(range).map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.0.borrow().vote)
    }
}
