//! Connections that wait for their client, in the order they began to.
//!
//! All on one list have the same timeout, so the first is both the next to expire and the best to
//! close when room is needed. One timer serves the list, and a request never touches it.

use std::cell::{Cell, RefCell};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;
use lapio::server::Shutdown;
use lapio::task::JoinHandle;
use lapio::time;

use crate::limits::{self, Limits};

/// One loop's lists. Dropping it ends the tasks that serve them.
pub struct Waits {
    /// Connections between requests.
    pub idle: Rc<WaitList>,
    /// Connections that are new, or in the middle of a request's head.
    pub heads: Rc<WaitList>,
    pub handshakes: Rc<WaitList>,
    /// Busy connections that have to tell their client of a stop. Nothing else ends their wait.
    pub busy: Rc<WaitList>,
    pub shutdown: Option<Shutdown>,
    pub is_handing_over: Arc<AtomicBool>,
    stopper: Option<JoinHandle<()>>,
}

impl Waits {
    pub fn new(
        limits: &Limits,
        shutdown: Option<Shutdown>,
        is_handing_over: Arc<AtomicBool>,
    ) -> Self {
        let timeouts = [limits.idle_timeout, limits.head_timeout, limits.handshake_timeout];
        let [idle, heads, handshakes] = timeouts.map(Some).map(WaitList::new);
        let busy = WaitList::new(None);
        let (first, then) = (busy.clone(), idle.clone());
        let later = [heads.clone(), handshakes.clone()];
        let stopper = shutdown.clone().map(|shutdown| {
            let is_handing_over = is_handing_over.clone();
            lapio::spawn(async move {
                shutdown.triggered().await;
                first.close();
                // Closing an idle connection would fail a request that is on its way. So where another
                // process takes over, each client is told with its next response to connect again.
                if is_handing_over.load(Ordering::Acquire) {
                    return;
                }
                then.close();
                // A client that has only just connected gets a moment to ask.
                time::sleep(limits::DAWDLING).await;
                later.iter().for_each(|list| list.close());
            })
        });
        Waits { idle, heads, handshakes, busy, shutdown, is_handing_over, stopper }
    }

    pub fn is_stopping(&self) -> bool {
        self.busy.closed.get()
    }

    /// Ends the wait of a connection that can be spared, and says whether there was one.
    pub fn make_room(&self) -> bool {
        self.idle.end_oldest(Duration::ZERO)
            || self.heads.end_oldest(limits::DAWDLING)
            || self.handshakes.end_oldest(limits::DAWDLING)
    }
}

impl Drop for Waits {
    fn drop(&mut self) {
        let timers = [&self.idle, &self.heads, &self.handshakes].map(|list| list.timer.take());
        timers.iter().chain([&self.stopper]).flatten().for_each(JoinHandle::abort);
    }
}

pub struct WaitList {
    timeout: Option<Duration>,
    waiters: RefCell<LinkedHashMap<u64, (Instant, Waker)>>,
    last_id: Cell<u64>,
    timer: RefCell<Option<JoinHandle<()>>>,
    closed: Cell<bool>,
}

/// A place on a list, taken when first polled and given up when dropped. It is ready once the wait
/// is over: the time ran out, room was needed, or the server is stopping.
pub struct Ticket<'a> {
    list: &'a Rc<WaitList>,
    /// Zero until it is on the list.
    id: u64,
}

impl WaitList {
    fn new(timeout: Option<Duration>) -> Rc<Self> {
        Rc::new(WaitList {
            timeout,
            waiters: RefCell::default(),
            last_id: Cell::new(0),
            timer: RefCell::default(),
            closed: Cell::new(false),
        })
    }

    pub fn ticket(self: &Rc<Self>) -> Ticket<'_> {
        Ticket { list: self, id: 0 }
    }

    /// Waits for `future` on this list. `None` if the wait is ended first.
    pub async fn limit<T>(self: &Rc<Self>, future: impl Future<Output = T>) -> Option<T> {
        self.ticket().or(pin!(future)).await
    }

    /// Ends the longest wait, if it has lasted `at_least` this long.
    pub fn end_oldest(&self, at_least: Duration) -> bool {
        let mut waiters = self.waiters.borrow_mut();
        let is_due =
            waiters.front().is_some_and(|(_, (since, _))| *since + at_least <= time::now());
        let oldest = is_due.then(|| waiters.pop_front()).flatten();
        drop(waiters);
        oldest.map(|(_, (_, waker))| waker.wake()).is_some()
    }

    /// Ends every wait, and all later ones at once.
    fn close(&self) {
        self.closed.set(true);
        while self.end_oldest(Duration::ZERO) {}
    }

    async fn run_timer(self: Rc<Self>, timeout: Duration) {
        let oldest = || self.waiters.borrow().front().map(|(_, (since, _))| *since);
        while let Some(since) = oldest() {
            time::sleep_until(since + timeout).await;
            while self.end_oldest(timeout) {}
        }
        self.timer.take();
    }
}

impl Ticket<'_> {
    pub fn is_on(&self, list: &Rc<WaitList>) -> bool {
        Rc::ptr_eq(self.list, list)
    }

    /// The output of `future`, unless the wait ends first.
    pub fn or<F: Future + Unpin>(
        mut self,
        mut future: F,
    ) -> impl Future<Output = Option<F::Output>> {
        std::future::poll_fn(move |cx| match Pin::new(&mut future).poll(cx) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => self.poll_ended(cx).map(|()| None),
        })
    }

    pub fn poll_ended(&mut self, cx: &Context) -> Poll<()> {
        let list = self.list;
        let mut waiters = list.waiters.borrow_mut();
        if self.id != 0 {
            let Some((_, waker)) = waiters.get_mut(&self.id) else { return Poll::Ready(()) };
            waker.clone_from(cx.waker());
            return Poll::Pending;
        }
        if list.closed.get() {
            return Poll::Ready(());
        }
        self.id = list.last_id.get() + 1;
        list.last_id.set(self.id);
        waiters.insert(self.id, (time::now(), cx.waker().clone()));
        if let Some(timeout) = list.timeout {
            let start = || lapio::spawn(list.clone().run_timer(timeout));
            list.timer.borrow_mut().get_or_insert_with(start);
        }
        Poll::Pending
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        if self.id != 0 {
            self.list.waiters.borrow_mut().remove(&self.id);
        }
    }
}
