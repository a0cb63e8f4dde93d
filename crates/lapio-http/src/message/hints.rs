//! Early hints (RFC 8297), on their way from a handler to its connection.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::task::{Context, Waker};

use super::Headers;
use super::syntax::may_be_trailer;
use crate::limits::EARLY_HINTS;

/// A request keeps one for all of its uses, so that none allocates.
#[derive(Default)]
pub struct Hints {
    waiting: RefCell<Vec<Headers>>,
    /// How many this request has had.
    count: Cell<usize>,
    connection: Cell<Option<Waker>>,
}

impl Hints {
    pub(super) fn push(&self, mut headers: Headers) {
        if self.count.get() < EARLY_HINTS && !headers.has_refused() {
            self.count.update(|count| count + 1);
            // Like trailers, they say nothing about the connection or the body's length.
            headers.retain(|name, _| may_be_trailer(name));
            self.waiting.borrow_mut().push(headers);
            self.connection.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Those not yet sent. The task is woken for the next.
    pub fn take(&self, cx: &Context) -> Vec<Headers> {
        let waker = self.connection.take().filter(|waker| waker.will_wake(cx.waker()));
        self.connection.set(waker.or_else(|| Some(cx.waker().clone())));
        self.waiting.take()
    }

    /// The last ones, now that the handler has answered.
    #[inline]
    pub fn finish(&self) -> Option<Vec<Headers>> {
        self.connection.take();
        (self.count.take() > 0).then(|| self.waiting.take())
    }
}

impl fmt::Debug for Hints {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Hints").finish_non_exhaustive()
    }
}
