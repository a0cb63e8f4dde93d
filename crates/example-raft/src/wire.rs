//! What nodes and clients say to each other: a line of JSON, and another in reply.

use crate::Types;
use crate::machine::{Put, State};
use lapio::net::TcpStream;
use lapio::time::timeout;
use openraft::raft::{AppendEntriesRequest, VoteRequest};
use openraft::type_config::alias::VoteOf;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io;
use std::time::Duration;

const MAX_MESSAGE: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Put(Put),
    Get(String),
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    Snapshot(VoteOf<Types>, State),
}

/// The reply to a client.
#[derive(Serialize, Deserialize)]
pub enum Answer<T> {
    Done(T),
    Refused(String),
    /// With the leader, if this node knows of one.
    AskElsewhere(Option<u64>),
}

pub async fn send(stream: &TcpStream, message: &impl Serialize) -> io::Result<()> {
    stream.send(serde_json::to_string(message)? + "\n").await
}

pub async fn receive<T: DeserializeOwned>(stream: &TcpStream) -> io::Result<T> {
    Ok(serde_json::from_slice(&stream.recv_until("\n", MAX_MESSAGE).await?)?)
}

/// The way to one node. It connects when it has to.
pub struct Link {
    address: String,
    idle: Option<TcpStream>,
}

impl Link {
    pub fn new(address: &str) -> Link {
        Link { address: address.to_owned(), idle: None }
    }

    pub async fn call<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        patience: Duration,
    ) -> io::Result<T> {
        // A call that fails or is dropped takes its stream along, so no later one gets its reply.
        let exchange = async {
            let stream = match self.idle.take() {
                Some(stream) => stream,
                None => TcpStream::connect(&self.address).await?,
            };
            send(&stream, request).await?;
            let reply = receive(&stream).await?;
            self.idle = Some(stream);
            Ok(reply)
        };
        timeout(patience, exchange).await?
    }
}
