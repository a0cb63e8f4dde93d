//! One node: starting it, and answering clients and the other nodes.

use crate::Types;
use crate::log::Log;
use crate::machine::{MAX_PAIR, Machine, Put};
use crate::peers::Peers;
use crate::wire::{self, Answer, Request};
use futures_lite::future;
use lapio::fs;
use lapio::net::TcpStream;
use lapio::server::Server;
use lapio::testing::sometimes;
use lapio::time::timeout;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{InitializeError, RaftError};
use openraft::raft::StreamAppendError;
use openraft::{Config, Raft, ReadPolicy, SnapshotPolicy};
use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

/// How long a connection may take over a request and its reply, with the wait before them.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Settings {
    /// Where each node is reached. All nodes and clients have the same list.
    pub addresses: Vec<String>,
    /// This node's place in the list.
    pub id: u64,
    pub listen: String,
    /// For this node alone. It is made if it is missing.
    pub folder: PathBuf,
    /// The log is cut after this many entries.
    pub snapshot_every: u64,
    /// Whether the log is synced. Only a test of what a crash then loses turns it off.
    pub syncs: bool,
}

/// Runs a node until it is told to stop, or its disk fails. After an error, start the program again.
pub fn run_node(settings: Settings) -> Pin<Box<dyn Future<Output = io::Result<()>>>> {
    // In a box, openraft's code is compiled once, and not again for the program and for each test.
    Box::pin(run(settings))
}

async fn run(settings: Settings) -> io::Result<()> {
    let server = Server::new().listen(&settings.listen)?;
    let node = Node::start(settings).await?;
    let failure = node.clone().failure();
    let serving = server.serve(move |stream, _| node.clone().converse(stream));
    future::or(serving, async { Err(failure.await) }).await
}

#[derive(Clone)]
struct Node {
    raft: Raft<Types, Machine>,
    machine: Machine,
}

impl Node {
    async fn start(settings: Settings) -> io::Result<Node> {
        let Settings { addresses, id, folder, snapshot_every, syncs, .. } = settings;
        let config = Arc::new(Config {
            heartbeat_interval: 150,
            election_timeout_min: 500,
            election_timeout_max: 1000,
            install_snapshot_timeout: 10_000,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(snapshot_every),
            max_in_snapshot_log_to_keep: snapshot_every / 4,
            ..Config::default()
        });
        fs::create_dir_all(&folder).await?;
        fs::sync_dir(folder.join("..")).await?;
        let log = Log::open(folder.join("log"), syncs).await?;
        let machine = Machine::open(folder.join("snapshot")).await?;
        let members = BTreeSet::from_iter(0..addresses.len() as u64);
        let raft = Raft::new(id, config, Peers(addresses), log, machine.clone());
        let raft = raft.await.map_err(io::Error::other)?;
        match raft.initialize(members).await {
            // It has been a member since an earlier start.
            Ok(()) | Err(RaftError::APIError(InitializeError::NotAllowed(_))) => {}
            Err(error) => return Err(io::Error::other(error)),
        }
        Ok(Node { raft, machine })
    }

    /// Waits until openraft has stopped.
    async fn failure(self) -> io::Error {
        let mut metrics = self.raft.metrics();
        while metrics.borrow_watched().running_state.is_ok() && metrics.changed().await.is_ok() {}
        let state = metrics.borrow_watched().running_state.clone();
        state.map_or_else(io::Error::other, |()| io::Error::other("openraft has stopped"))
    }

    async fn converse(self, stream: TcpStream) {
        while let Ok(Ok(())) = timeout(PATIENCE, self.answer_one(&stream)).await {}
    }

    async fn answer_one(&self, stream: &TcpStream) -> io::Result<()> {
        match wire::receive(stream).await? {
            Request::Put(put) => wire::send(stream, &self.put(put).await).await,
            Request::Get(key) => wire::send(stream, &self.get(&key).await).await,
            Request::Append(request) => {
                let reply = self.raft.append_entries(request).await.map_err(io::Error::other)?;
                wire::send(stream, &reply.map_err(StreamAppendError::from)).await
            }
            Request::Vote(request) => {
                let reply = self.raft.vote(request).await;
                wire::send(stream, &reply.map_err(io::Error::other)?).await
            }
            Request::Snapshot(vote, state) => {
                sometimes("a node catches up by a snapshot", true);
                let reply = self.raft.install_full_snapshot(vote, state.into_snapshot()).await;
                wire::send(stream, &reply.map_err(io::Error::other)?).await
            }
        }
    }

    async fn put(&self, put: Put) -> Answer<()> {
        if put.key.len() + put.value.len() > MAX_PAIR {
            return Answer::Refused(format!(
                "a key and its value may have {MAX_PAIR} bytes in all"
            ));
        }
        match self.raft.client_write(put).await {
            Ok(applied) => applied.data.map_or_else(Answer::Refused, Answer::Done),
            Err(error) => {
                Answer::AskElsewhere(error.forward_to_leader().and_then(|to| to.leader_id))
            }
        }
    }

    async fn get(&self, key: &str) -> Answer<Option<String>> {
        // It asks the others whether it still leads. A lease would trust the clocks instead.
        match self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await {
            Ok(_) => Answer::Done(self.machine.get(key)),
            Err(error) => {
                Answer::AskElsewhere(error.forward_to_leader().and_then(|to| to.leader_id))
            }
        }
    }
}
