//! The task of an output that writes lines. One sync covers all that has been written, and the next
//! records are written while it runs.

use super::chunk::{Chunk, Promise};
use super::files::{Files, Pending};
use super::stream::Stream;
use super::{Destination, FileSettings, Inbox, Retry, Status};
use crate::logd::limits::CHUNK_BYTES;
use crate::logd::until;
use futures_lite::FutureExt;
use futures_lite::future::BoxedLocal;
use lapio::task::JoinHandle;
use lapio::time::now;
use std::cell::{Cell, RefCell};
use std::future::pending;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;
use tokio::sync::watch;

/// The record of syncs that failed. The kernel reports a lost write once, so a later sync that
/// succeeds vouches only for what was written after the report.
pub struct Doubts {
    pub status: Arc<Status>,
    count: Cell<u64>,
    first: RefCell<Option<io::Error>>,
}

impl Doubts {
    /// What has been written and not yet synced may never reach the disk.
    pub fn raise(&self, error: io::Error) {
        tracing::error!("{error}");
        self.count.set(self.count.get() + 1);
        self.status.note_sync(true);
        self.first.borrow_mut().get_or_insert(error);
    }

    pub fn count(&self) -> u64 {
        self.count.get()
    }
}

enum Medium {
    Files(Box<Files>),
    /// What is not lapio's to open, or is no file on a disk.
    Stream(Stream),
}

pub struct Writer {
    inbox: Inbox,
    settings: watch::Receiver<FileSettings>,
    medium: Medium,
    doubts: Rc<Doubts>,
    /// For the next sync to keep, each with the count of doubts before its chunk was written.
    promises: Vec<(Promise, u64)>,
    unsynced_since: Option<Instant>,
    syncing: Option<JoinHandle<()>>,
}

impl Writer {
    pub async fn open(inbox: Inbox, settings: watch::Receiver<FileSettings>) -> io::Result<Writer> {
        let doubts = Rc::new(Doubts {
            status: inbox.status.clone(),
            count: Cell::new(0),
            first: RefCell::new(None),
        });
        let first = settings.borrow().clone();
        let medium = match &first.destination {
            Destination::Stdout => Medium::Stream(Stream::open(None).await?),
            Destination::File(path)
                if lapio::fs::metadata(path).await.is_ok_and(|found| !found.is_file()) =>
            {
                if first.rotation.is_wanted() {
                    let path = path.display();
                    return Err(io::Error::other(format!(
                        "cannot rotate {path} (give --output a regular file)"
                    )));
                }
                Medium::Stream(Stream::open(Some(path.clone())).await?)
            }
            _ => Medium::Files(Box::new(Files::open(first, doubts.clone()).await?)),
        };
        Ok(Writer {
            inbox,
            settings,
            medium,
            doubts,
            promises: Vec::new(),
            unsynced_since: None,
            syncing: None,
        })
    }

    pub fn can_sync(&self) -> bool {
        !matches!(&self.medium, Medium::Stream(stream) if !stream.can_sync)
    }

    /// Fails if no write can ever succeed, or at its end if any sync has failed.
    pub async fn run(mut self) -> io::Result<()> {
        loop {
            self.attend().await;
            self.inbox.status.set_busy(self.syncing.is_some());
            let (due, mut settings) = (self.sync_due(), self.settings.clone());
            let Writer { inbox, syncing, .. } = &mut self;
            let other = async {
                let synced = async {
                    match syncing {
                        Some(sync) => drop(sync.await),
                        None => return until(due).await,
                    }
                    *syncing = None;
                };
                synced
                    .or(async {
                        if settings.changed().await.is_err() {
                            pending().await
                        }
                    })
                    .await;
                None
            };
            match other.or(async { Some(inbox.next().await) }).await {
                Some(chunks) if chunks.is_empty() => break,
                Some(chunks) => self.write(chunks).await?,
                None => {}
            }
        }
        self.sync_now().await;
        self.doubts.first.take().map_or(Ok(()), Err)
    }

    async fn write(&mut self, mut chunks: Vec<Chunk>) -> io::Result<()> {
        self.inbox.status.set_busy(true);
        // A few records that wait for the next sync gain nothing by being written before this one ends.
        if let [only] = &chunks[..]
            && only.label.promise.is_some()
            && only.bytes.len() < CHUNK_BYTES
            && let Some(sync) = self.syncing.take()
        {
            drop(sync.await);
            self.inbox.top_up(&mut chunks);
        }
        while !chunks.is_empty() {
            let doubts = self.doubts.count();
            let (count, mut pending) = match &mut self.medium {
                Medium::Files(files) => files.sort(&chunks).await,
                Medium::Stream(_) => Pending::joined(&chunks),
            };
            let mut retry = Retry::default();
            loop {
                self.unsynced_since.get_or_insert_with(now);
                let written = match &mut self.medium {
                    Medium::Files(files) => files.write(&mut pending).await,
                    Medium::Stream(stream) => {
                        stream.write(&mut pending[0].lines, &self.inbox.status).await?
                    }
                };
                let Err(error) = written else { break };
                retry.after(&error, &self.inbox.status).await;
                self.attend().await;
            }
            retry.succeeded(&self.inbox.status);
            let promises = chunks.drain(..count).filter_map(|chunk| self.inbox.release(chunk));
            self.promises.extend(promises.map(|promise| (promise, doubts)));
        }
        Ok(())
    }

    fn sync_due(&self) -> Option<Instant> {
        // `off` is a time that no clock can hold.
        self.unsynced_since?.checked_add(self.settings.borrow().sync_interval)
    }

    /// Syncs and reopens, where those are due.
    async fn attend(&mut self) {
        self.syncing.take_if(|sync| sync.is_finished());
        if self.settings.has_changed().unwrap_or(false) {
            let settings = self.settings.borrow_and_update().clone();
            self.sync_now().await;
            match &mut self.medium {
                Medium::Files(files) => files.reopen(settings).await,
                Medium::Stream(stream) => stream.reopen().await,
            }
        } else if self.syncing.is_none()
            && (!self.promises.is_empty() || self.sync_due().is_some_and(|due| due <= now()))
        {
            self.syncing = Some(lapio::spawn(self.sync()));
        }
    }

    async fn sync_now(&mut self) {
        self.inbox.status.set_busy(true);
        if let Some(earlier) = self.syncing.take() {
            drop(earlier.await);
        }
        self.sync().await;
    }

    /// Covers what has been written until now.
    fn sync(&mut self) -> BoxedLocal<()> {
        self.unsynced_since = None;
        let (promises, doubts) = (std::mem::take(&mut self.promises), self.doubts.clone());
        let (before, synced) = (
            doubts.count(),
            match &mut self.medium {
                Medium::Files(files) => files.sync().boxed_local(),
                Medium::Stream(stream) => stream.sync().boxed_local(),
            },
        );
        Box::pin(async move {
            synced.await.unwrap_or_else(|error| doubts.raise(error));
            doubts.status.note_sync(doubts.count() > before);
            let undoubted = promises.into_iter().filter(|&(_, count)| count == doubts.count());
            undoubted.for_each(|(promise, _)| promise.keep());
        })
    }
}
