//! The Reactor and the Proactor under lapio, with no futures.
//!
//! This crate is internal and changes without notice. Depend on `lapio`.

pub mod buf;
pub mod mailbox;
pub mod os;
mod parker;
pub mod proactor;
pub mod reactor;
pub mod slots;
mod spin;
pub mod sync;
pub mod threads;
pub mod timers;
