//! openraft's calls to the other nodes.

use crate::Types;
use crate::machine::{Pairs, State};
use crate::wire::{Link, Request};
use futures_lite::future;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendError, VoteRequest,
    VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;

/// The address of each node, by its number.
pub struct Peers(pub Vec<String>);

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    async fn new_client(&mut self, node: u64, _: &EmptyNode) -> Peer {
        Peer(Link::new(&self.0[node as usize]))
    }
}

pub struct Peer(Link);

impl Peer {
    async fn call<T: DeserializeOwned>(
        &mut self,
        request: Request,
        option: RPCOption,
    ) -> Result<T, Unreachable<Types>> {
        self.0.call(&request, option.soft_ttl()).await.map_err(|error| Unreachable::new(&error))
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Pairs;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let reply: Result<_, StreamAppendError<Types>> =
            self.call(Request::Append(request), option).await?;
        Ok(reply.map_err(Into::into))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Request::Vote(request), option).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Pairs>,
        cancel: impl Future<Output = ReplicationClosed>,
        option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let state = State { meta: snapshot.meta, pairs: snapshot.snapshot };
        let sent = async { Ok(self.call(Request::Snapshot(vote, state), option).await?) };
        future::or(sent, async { Err(cancel.await.into()) }).await
    }
}
