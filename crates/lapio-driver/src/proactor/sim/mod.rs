//! A virtual clock, network and disks, driven by a seed.
//!
//! A `World` holds all of them, for any number of hosts. Each host has a loop of its own, whose
//! backend is a view of the world. Nothing here reads the real clock after the start, hashes, or
//! depends on an address in memory, so one seed always gives one history.

mod backend;
mod clock;
mod disk;
mod faults;
pub mod fiber;
mod host;
mod limits;
mod net;
mod perform;
pub mod process;
mod random;
mod requests;
mod simulation;
mod strikes;
mod token;
mod trace;
mod world;

pub(super) use backend::open;
pub use faults::Faults;
pub use random::Random;
pub use simulation::{Simulation, number_from_environment};
pub use strikes::{FaultId, Plan, Story};
pub use trace::Tracer;
pub use world::HostId;
