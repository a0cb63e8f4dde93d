//! A replicated key-value store: `openraft`, as published, on lapio's tasks, sockets and files.
//!
//! A write is acknowledged once most nodes have synced it. The store goes on while most nodes can
//! reach each other. Like Raft itself, it trusts a disk to keep what was synced: a node that finds
//! its files damaged refuses to start.

mod client;
mod log;
mod machine;
mod node;
mod peers;
mod records;
mod runtime;
mod wire;

pub use client::Client;
pub use node::{Settings, run_node};

openraft::declare_raft_types!(
    Types:
        D = machine::Put,
        R = Result<(), String>,
        Node = openraft::EmptyNode,
        AsyncRuntime = runtime::Lapio,
);
