//! What the server's own handlers note of a request, for each other and for the log.

use std::rc::Rc;
use std::time::Duration;

use super::Headers;

#[derive(Debug, Default)]
pub struct Routing {
    /// Set with a new target, by a handler that has left the answer to that target's rule.
    pub detour: Option<Detour>,
    /// Whether a backend named its target, with `X-Accel-Redirect`.
    pub is_handed_over: bool,
    /// The address of the rate limit that it has been counted against, so that a detour costs nothing more.
    pub allowance: usize,
    /// Headers that the server vouches for. They are added after those that a client may not send are dropped.
    pub vouched: Option<Box<Headers>>,
    /// Made when something first asks for it.
    pub id: Option<[u64; 2]>,
    pub backend: Option<BackendUse>,
}

#[derive(Debug)]
pub enum Detour {
    Rewrite,
    /// With the headers of the backend's response that the file is to have.
    Handover(Box<Headers>),
}

/// The backend that was asked last, and how long it was until the head of its response or its failure.
#[derive(Clone, Debug)]
pub struct BackendUse {
    pub address: Rc<str>,
    pub time: Duration,
}
