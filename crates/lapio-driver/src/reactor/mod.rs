//! The Reactor: "tell me when I can read".

mod acceptor;
mod demux;
mod dispatcher;
mod event;
mod handler;
mod os;
mod remote;

pub use acceptor::{ACCEPT_PAUSE, Acceptor};
pub use demux::{Demultiplexer, Mechanism};
pub use dispatcher::{HandlerId, Reactor, TimerId};
pub use event::{Event, Interest};
pub use handler::{Context, EventHandler};
pub use os::Source;
pub use remote::Remote;
