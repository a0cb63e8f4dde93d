//! One loop's connections: counted for the acceptor, and awaited at a shutdown.

use crate::engine::{Closing, Load, Place};
use crate::runtime::current;
use lapio_driver::slots::{Key, Slots};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

/// How many closing streams are looked at for one newcomer. Each look is a system call.
const LOOKS: usize = 16;
/// Refused connections that may be open on one loop.
const REFUSALS: usize = 32;

#[derive(Default)]
struct Roster {
    /// Each connection's task, once it has one.
    tasks: Slots<Option<Key>>,
    waiting_for_all: Option<Waker>,
    /// Streams that have outlived their tasks and still count against the limit. Some have closed since.
    closing: VecDeque<Key>,
    closing_load: Load,
    /// The streams that were refused last, oldest first.
    refused: VecDeque<Key>,
}

/// Dropping it aborts the connections' tasks.
pub(super) struct Connections(Rc<RefCell<Roster>>);

impl Connections {
    /// `closing_load` is to count the streams that outlive their tasks.
    pub fn new(closing_load: Load) -> Connections {
        Connections(Rc::new(RefCell::new(Roster { closing_load, ..Roster::default() })))
    }

    pub fn spawn(&self, serving: impl Future<Output = ()> + 'static, stream: Key, place: Place) {
        let entry = self.0.borrow_mut().tasks.insert(None);
        let listing = Listing { roster: self.0.clone(), entry, stream, _place: place };
        let task = crate::task::spawn_detached(Listed { serving, listing });
        self.0.borrow_mut().tasks[entry] = Some(task);
    }

    /// Closes a lingering stream whose peer has all that was sent, and says whether there was one.
    pub fn close_a_delivered_one(&self) -> bool {
        let closing = &mut self.0.borrow_mut().closing;
        let mut looks = LOOKS.min(closing.len());
        while looks > 0
            && let Some(stream) = closing.pop_front()
        {
            match current::engine(|engine| engine.close_if_delivered(stream)) {
                Closing::ClosedNow => return true,
                Closing::ClosedEarlier => {}
                Closing::StillWaiting => {
                    closing.push_back(stream);
                    looks -= 1;
                }
            }
        }
        false
    }

    pub fn note_refused(&self, stream: Key) {
        let mut roster = self.0.borrow_mut();
        roster.refused.push_back(stream);
        let oldest = (roster.refused.len() > REFUSALS).then(|| roster.refused.pop_front());
        drop(roster);
        if let Some(oldest) = oldest.flatten() {
            current::engine(|engine| engine.give_up_on(oldest, "the server is full"));
        }
    }

    pub async fn all_ended(&self) {
        std::future::poll_fn(|cx| {
            let mut roster = self.0.borrow_mut();
            roster.waiting_for_all = Some(cx.waker().clone());
            if roster.tasks.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await
    }
}

impl Drop for Connections {
    fn drop(&mut self) {
        for task in self.0.borrow().tasks.iter().filter_map(|(_, &task)| task) {
            current::if_running(|runtime| runtime.scheduler.abort(task));
        }
    }
}

/// Takes a connection off the roster on drop.
struct Listing {
    roster: Rc<RefCell<Roster>>,
    entry: Key,
    stream: Key,
    _place: Place,
}

impl Drop for Listing {
    fn drop(&mut self) {
        let mut roster = self.roster.borrow_mut();
        roster.tasks.remove(self.entry);
        current::tidy_up(|engine| {
            if engine.is_closing(self.stream) {
                engine.keep_place(self.stream, roster.closing_load.take_place());
                let closing = &mut roster.closing;
                // Each time that it would have to grow, which keeps the cost per stream constant.
                if closing.len() == closing.capacity() {
                    closing.retain(|&stream| engine.is_closing(stream));
                    closing.reserve(closing.len());
                }
                closing.push_back(self.stream);
            }
        });
        let waker = roster.tasks.is_empty().then(|| roster.waiting_for_all.take());
        drop(roster);
        waker.flatten().into_iter().for_each(Waker::wake);
    }
}

pin_project_lite::pin_project! {
    /// Unlike an `async` block, this holds the future once rather than twice.
    struct Listed<F> {
        #[pin]
        serving: F,
        listing: Listing,
    }
}

impl<F: Future> Future for Listed<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        self.project().serving.poll(cx)
    }
}
