//! What the server has been asked to do, for every task on every loop to see.

use tokio::sync::{Notify, watch};

/// How far a stop has got.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Phase {
    #[default]
    Serving,
    /// Each connection is read until it falls silent.
    Stopping,
    /// Each has only a moment left.
    Hurrying,
}

#[derive(Default)]
pub struct Control {
    /// Open the outputs' files again.
    pub reopen: Notify,
    /// Read the settings and the certificates again.
    pub reload: Notify,
    phase: watch::Sender<Phase>,
}

impl Control {
    pub fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    /// Asking again makes it hurry.
    pub fn ask_to_stop(&self) {
        self.enter(if self.phase() == Phase::Serving { Phase::Stopping } else { Phase::Hurrying });
    }

    pub fn enter(&self, phase: Phase) {
        self.phase.send_replace(phase);
    }

    /// Waits for a phase that is later than `phase`.
    pub fn past(&self, phase: Phase) -> impl Future<Output = Phase> + use<> {
        let mut phases = self.phase.subscribe();
        async move { phases.wait_for(|&now| now > phase).await.map_or(Phase::Hurrying, |now| *now) }
    }
}
