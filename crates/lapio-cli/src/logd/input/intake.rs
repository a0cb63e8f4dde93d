//! One loop's way into its sink: whose turn it is while the outputs are behind, and when what has
//! gathered is handed over.

use super::Shared;
use super::pace::Pace;
use crate::logd::limits::CHUNK_DELAY;
use crate::logd::metrics::Listener;
use crate::logd::output::Receipt;
use crate::logd::sink::Sink;
use crate::logd::until;
use futures_lite::FutureExt;
use lapio::time::now;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use tokio::sync::{Mutex, Notify};

pub struct Intake {
    pub shared: Arc<Shared>,
    pub pace: RefCell<Pace>,
    sink: RefCell<Sink>,
    /// Inputs that wait for room take this in order, so none starves.
    turnstile: Mutex<()>,
    /// Something has been read since `hand_over` last looked.
    is_stirred: Cell<bool>,
    stirred: Notify,
}

impl Intake {
    pub fn start(shared: Arc<Shared>) -> Rc<Intake> {
        let sink = RefCell::new(Sink::new(shared.recorder(), shared.max_frame));
        let (pace, turnstile, is_stirred, stirred) = Default::default();
        let intake = Rc::new(Intake { shared, pace, sink, turnstile, is_stirred, stirred });
        let mut routes = intake.shared.routes.subscribe();
        intake.sink.borrow_mut().set_routes(&routes.borrow_and_update());
        let this = intake.clone();
        lapio::spawn(async move {
            while routes.changed().await.is_ok() {
                this.sink.borrow_mut().set_routes(&routes.borrow_and_update());
                this.shared.room.notify_waiters();
            }
        });
        lapio::spawn(intake.clone().hand_over());
        intake
    }

    /// Whether [`Self::room`] would not wait.
    pub fn has_room(&self) -> bool {
        self.sink.borrow().has_room() && self.turnstile.try_lock().is_ok()
    }

    /// Waits until every output has room, and those that came first have had their turn.
    pub async fn room(&self) {
        if self.has_room() {
            return;
        }
        let _turn = self.turnstile.lock().await;
        loop {
            let made = self.shared.room.notified();
            if self.sink.borrow().has_room() {
                return;
            }
            made.await;
        }
    }

    /// As [`Sink::read`].
    pub fn read<T>(
        &self,
        listener: &Listener,
        record: impl FnOnce(&mut Sink) -> T,
    ) -> (T, Vec<Receipt>) {
        if !self.is_stirred.replace(true) {
            self.stirred.notify_one();
        }
        self.sink.borrow_mut().read(listener, record)
    }

    /// Runs after the turn's reads, since it is woken behind the tasks that do them.
    async fn hand_over(self: Rc<Self>) {
        let mut due = None;
        loop {
            self.stirred.notified().or(until(due)).await;
            self.is_stirred.set(false);
            let mut sink = self.sink.borrow_mut();
            // A sender that waits for an idle output would wait for the rest too.
            let may_rest = !sink.is_awaited() || sink.is_busy();
            if sink.is_awaited() || due.is_some_and(|due| due <= now()) {
                sink.flush();
            }
            due = (!sink.is_empty()).then(|| due.unwrap_or_else(|| now() + CHUNK_DELAY));
            if let Some(rest) = self.pace.borrow_mut().rest(now()).filter(|_| may_rest) {
                // A timer would let each message wake the loop, which is what the rest is to spare.
                std::thread::sleep(rest);
            }
        }
    }
}
