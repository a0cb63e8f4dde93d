//! A client, which finds the leader.

use crate::machine::Put;
use crate::wire::{Answer, Link, Request};
use lapio::time::sleep;
use serde::de::DeserializeOwned;
use std::io::{self, ErrorKind};
use std::time::Duration;

/// How long one node has to answer, and the pause before the next is asked.
const PATIENCE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(100);

/// A call goes on until a leader answers, so give it a timeout.
pub struct Client {
    nodes: Vec<Link>,
    leader: usize,
}

impl Client {
    /// `addresses` are those of the nodes' `Settings`.
    pub fn new(addresses: &[String]) -> Client {
        Client { nodes: addresses.iter().map(|address| Link::new(address)).collect(), leader: 0 }
    }

    /// Once this has succeeded, no crash loses the write. A write whose reply is lost is sent again,
    /// and so may take effect twice.
    pub async fn put(&mut self, key: &str, value: &str) -> io::Result<()> {
        self.ask(Request::Put(Put { key: key.to_owned(), value: value.to_owned() })).await
    }

    /// Sees every write that was acknowledged before the call.
    pub async fn get(&mut self, key: &str) -> io::Result<Option<String>> {
        self.ask(Request::Get(key.to_owned())).await
    }

    async fn ask<T: DeserializeOwned>(&mut self, request: Request) -> io::Result<T> {
        loop {
            // It moves on first, so that a call which is dropped does not stay with a silent node.
            let node = self.leader % self.nodes.len();
            self.leader = node + 1;
            match self.nodes[node].call(&request, PATIENCE).await {
                Ok(Answer::Done(value)) => {
                    self.leader = node;
                    return Ok(value);
                }
                Ok(Answer::Refused(why)) => {
                    return Err(io::Error::new(ErrorKind::InvalidInput, why));
                }
                Ok(Answer::AskElsewhere(Some(leader))) => self.leader = leader as usize,
                Ok(Answer::AskElsewhere(None)) | Err(_) => {}
            }
            sleep(PAUSE).await;
        }
    }
}
