//! An output that passes messages on to another server.
//!
//! Each is put in its `wire` form, and stored as an `entry` of the `queue`. It is acknowledged to its
//! sender once that is synced. A `reader` takes it from there to the `forwarder`, and it leaves the
//! queue once the next server has it.

mod entry;
mod forwarder;
mod queue;
mod reader;
mod replies;
mod target;
mod wire;

pub use target::Target;

use self::forwarder::Forwarder;
use self::queue::Queue;
use super::failed;
use super::output::{Chunk, Inbox, Retry};
use super::record::Record;
use futures_lite::FutureExt;
use lapio::tls::rustls::ClientConfig;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use tokio::sync::{Notify, watch};

#[derive(Clone)]
pub struct Forwarding {
    pub target: Target,
    pub queue: PathBuf,
    pub queue_size: u64,
    pub ca: Option<PathBuf>,
    /// A certificate's file, and its key's.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// The settings, with the certificates that they name.
#[derive(Clone)]
pub struct Link {
    pub forwarding: Forwarding,
    pub tls: Option<Arc<ClientConfig>>,
}

pub fn write_entry(record: &Record<'_>, out: &mut Vec<u8>) {
    entry::write(out, |out| wire::write(record, out));
}

pub struct Relay {
    inbox: Inbox,
    link: watch::Receiver<Link>,
    queue: Queue,
}

impl Relay {
    pub async fn open(inbox: Inbox, link: watch::Receiver<Link>) -> io::Result<Relay> {
        let folder = link.borrow().forwarding.queue.clone();
        let opened = Queue::open(folder.clone(), inbox.status.clone()).await;
        let queue = opened
            .map_err(|error| failed(format_args!("open {} (--queue)", folder.display()), error))?;
        Ok(Relay { inbox, link, queue })
    }

    pub async fn run(self) -> io::Result<()> {
        let Relay { mut inbox, link, queue } = self;
        let stored = Notify::new();
        let storing = async {
            store(&mut inbox, &queue, link.clone()).await;
            stored.notify_one();
            std::future::pending().await
        };
        let forwarding = Forwarder::new(&queue, link.clone()).run(stored.notified());
        forwarding.or(storing).or(async { match queue.tidy().await {} }).await;
        queue.close().await;
        Ok(())
    }
}

/// Moves chunks from memory to the queue, until there are no more.
async fn store(inbox: &mut Inbox, queue: &Queue, mut link: watch::Receiver<Link>) {
    let (status, mut tail) = (inbox.status.clone(), None);
    loop {
        status.set_busy(false);
        let mut chunks = inbox.next().await;
        if chunks.is_empty() {
            return;
        }
        while !chunks.is_empty() {
            let size = link.borrow_and_update().forwarding.queue_size;
            queue.limit_tail(&mut tail, size);
            if queue.bytes() >= size {
                let is_stopping = async {
                    status.stopping().await;
                    true
                };
                let has_changed = async {
                    queue.note_full();
                    queue
                        .shrunk_below(size)
                        .or(async { link.changed().await.unwrap_or_default() })
                        .await;
                    false
                };
                // What is in memory at a stop has nowhere else to go, so it may pass the limit.
                status.set_busy(false);
                let may_pass = is_stopping.or(has_changed).await;
                status.set_obstacle(None);
                if !may_pass {
                    continue;
                }
            }
            status.set_busy(true);
            let room = size.saturating_sub(queue.bytes()).min(queue::segment_bytes(size));
            let count = Chunk::count_within(&chunks, room);
            let mut retry = Retry::default();
            while let Err(error) = queue.append(&mut tail, &chunks[..count], size).await {
                retry
                    .after(&failed(format_args!("write to {}", status.name), error), &status)
                    .await;
            }
            retry.succeeded(&status);
            chunks
                .drain(..count)
                .filter_map(|chunk| inbox.release(chunk))
                .for_each(|promise| promise.keep());
        }
    }
}
