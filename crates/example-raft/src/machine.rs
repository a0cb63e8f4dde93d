//! The keys and values that the log adds up to, and the snapshot that lets the log be cut.

use crate::{Types, records};
use futures_lite::{Stream, StreamExt};
use lapio::fs;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::{fmt, io};
use tokio::sync::Mutex;

/// A snapshot travels as one message, so these keep it under `wire::MAX_MESSAGE`, however its text
/// is escaped.
const MAX_KEYS: usize = 10_000;
pub const MAX_PAIR: usize = 1024;

pub type Pairs = HashMap<String, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Put {
    pub key: String,
    pub value: String,
}

impl fmt::Display for Put {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "put {:?}", self.key)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    pub meta: SnapshotMetaOf<Types>,
    pub pairs: Pairs,
}

impl State {
    fn put(&mut self, Put { key, value }: Put) -> Result<(), String> {
        if self.pairs.len() >= MAX_KEYS && !self.pairs.contains_key(&key) {
            return Err(format!("the store is full: it holds {MAX_KEYS} keys"));
        }
        self.pairs.insert(key, value);
        Ok(())
    }

    pub fn into_snapshot(self) -> SnapshotOf<Types, Pairs> {
        Snapshot { meta: self.meta, snapshot: self.pairs }
    }
}

#[derive(Clone)]
pub struct Machine {
    live: Rc<RefCell<State>>,
    /// What the file holds. The lock is held while that is written.
    saved: Rc<Mutex<Option<State>>>,
    path: PathBuf,
}

impl Machine {
    pub async fn open(path: PathBuf) -> io::Result<Machine> {
        let saved: Option<State> = records::read(&path).await?.pop();
        let live = Rc::new(RefCell::new(saved.clone().unwrap_or_default()));
        let machine = Machine { live, saved: Rc::default(), path };
        if let Some(state) = saved {
            machine.save(state).await?;
        }
        Ok(machine)
    }

    pub fn get(&self, key: &str) -> Option<String> {
        self.live.borrow().pairs.get(key).cloned()
    }

    async fn save(&self, state: State) -> io::Result<()> {
        let mut saved = self.saved.lock().await;
        // The leader's snapshot may overtake one that this node is making.
        if saved.as_ref().is_none_or(|saved| saved.meta.last_log_id < state.meta.last_log_id) {
            fs::replace(&self.path, records::encode([&state])).await?;
            *saved = Some(state);
        }
        Ok(())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Pairs;
    type SnapshotBuilder = Machine;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let meta = self.live.borrow().meta.clone();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut state = self.live.borrow_mut();
            state.meta.last_log_id = Some(entry.log_id);
            let outcome = match entry.payload {
                EntryPayload::Blank => Ok(()),
                EntryPayload::Normal(put) => state.put(put),
                EntryPayload::Membership(members) => {
                    state.meta.last_membership = StoredMembership::new(Some(entry.log_id), members);
                    Ok(())
                }
            };
            if let Some(responder) = responder {
                responder.send(outcome);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Machine {
        Machine { live: Rc::new(RefCell::clone(&self.live)), ..self.clone() }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        pairs: Pairs,
    ) -> io::Result<()> {
        let state = State { meta: meta.clone(), pairs };
        self.save(state.clone()).await?;
        self.live.replace(state);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Pairs>>> {
        Ok(self.saved.lock().await.clone().map(State::into_snapshot))
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Pairs;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Pairs>> {
        let state = self.live.borrow().clone();
        self.save(state.clone()).await?;
        Ok(state.into_snapshot())
    }
}
