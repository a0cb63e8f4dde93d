//! The orders, which one task keeps in a write-ahead log, and every loop reaches through channels.

#[path = "../../lapio/examples/wal/log.rs"]
#[allow(dead_code)]
mod log;

use log::Log;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use tokio::sync::{broadcast, mpsc, oneshot};

/// Requests that may wait for the ledger. All that do share one sync.
const QUEUE: usize = 1024;
/// Events that a subscriber may fall behind by.
const BACKLOG: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub id: u64,
    pub item: String,
    pub price: u64,
}

/// Asks for the order with an id. If there is none, `new` becomes it.
struct Query {
    id: u64,
    new: Option<Order>,
    reply: oneshot::Sender<Option<Order>>,
}

/// A handle for any loop.
#[derive(Clone)]
pub struct Ledger {
    queries: mpsc::Sender<Query>,
    events: broadcast::Sender<Order>,
}

pub struct Keeper {
    queries: mpsc::Receiver<Query>,
    events: broadcast::Sender<Order>,
}

impl Ledger {
    pub fn new() -> (Ledger, Keeper) {
        let ((sender, queries), events) = (mpsc::channel(QUEUE), broadcast::Sender::new(BACKLOG));
        (Ledger { queries: sender, events: events.clone() }, Keeper { queries, events })
    }

    /// The order that is durably stored under `id`, which is `new` if there was none.
    pub async fn get_or_add(&self, id: u64, new: Option<Order>) -> io::Result<Option<Order>> {
        let (reply, answer) = oneshot::channel();
        // If the keeper has stopped, the reply is dropped.
        drop(self.queries.send(Query { id, new, reply }).await);
        answer.await.map_err(|_| io::Error::other("the ledger has stopped"))
    }

    /// Each order that becomes durable from now on.
    pub fn subscribe(&self) -> broadcast::Receiver<Order> {
        self.events.subscribe()
    }
}

impl Keeper {
    /// Answers queries until the disk fails, after which only a new start can tell what it holds.
    pub async fn run(mut self, path: &Path) -> io::Result<()> {
        let (log, records) = Log::open(path).await?;
        let stored = records.iter().map(|record| serde_json::from_slice::<Order>(record));
        let mut orders: BTreeMap<_, _> =
            stored.map(|order| order.map(|it| (it.id, it))).collect::<Result<_, _>>()?;
        let mut queries = Vec::new();
        while self.queries.recv_many(&mut queries, QUEUE).await > 0 {
            let mut added = Vec::new();
            for order in queries.iter_mut().filter_map(|query| query.new.take()) {
                orders.entry(order.id).or_insert_with(|| added.push_mut(order).clone());
            }
            if !added.is_empty() {
                let records: Result<Vec<_>, _> = added.iter().map(serde_json::to_vec).collect();
                log.commit(&Vec::from_iter(records?.iter().map(Vec::as_slice)))?.await?;
            }
            added.into_iter().for_each(|order| drop(self.events.send(order)));
            queries
                .drain(..)
                .for_each(|query| drop(query.reply.send(orders.get(&query.id).cloned())));
        }
        Ok(())
    }
}
