//! Boxes for large futures. An idle connection holds none, and one that wakes takes a box that
//! another has finished with, so it allocates nothing.

use std::any::Any;
use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use crate::limits;

/// For futures of one type, which is erased here only because it has no name.
#[derive(Clone, Default)]
pub struct Spares(Rc<RefCell<Option<Box<dyn Any>>>>);

/// A future in a box that can be used again.
pub struct Boxed<F>(Pin<Box<Option<F>>>);

impl Spares {
    /// Makes a future on the heap.
    #[inline]
    pub fn fill<F: 'static>(&self, make: impl FnOnce() -> F) -> Boxed<F> {
        let mut boxed = self.with_stack(Vec::pop).unwrap_or_else(|| Boxed(Box::pin(None)));
        // With nothing to drop, the compiler can build it in place.
        assert!(boxed.0.is_none());
        boxed.0.set(Some(make()));
        boxed
    }

    /// Drops a future, and keeps its box.
    #[inline]
    pub fn keep<F: 'static>(&self, mut boxed: Boxed<F>) {
        boxed.0.set(None);
        self.with_stack(|stack| (stack.len() < limits::SPARE_BOXES).then(|| stack.push(boxed)));
    }

    /// A small future that runs a large one, and then keeps its box.
    pub fn run<F: Future + 'static>(&self, boxed: Boxed<F>) -> impl Future<Output = F::Output> {
        let mut running = Some(boxed);
        std::future::poll_fn(move |cx| {
            let output = ready!(running.as_mut().expect("polled after it finished").poll(cx));
            running.take().into_iter().for_each(|boxed| self.keep(boxed));
            Poll::Ready(output)
        })
    }

    #[inline]
    fn with_stack<F: 'static, T>(&self, action: impl FnOnce(&mut Vec<Boxed<F>>) -> T) -> T {
        let mut stack = self.0.borrow_mut();
        let stack = stack.get_or_insert_with(|| Box::new(Vec::<Boxed<F>>::new()));
        action(stack.downcast_mut().expect("spares hold futures of one type"))
    }
}

impl<F: Future> Boxed<F> {
    #[inline]
    pub fn poll(&mut self, cx: &mut Context) -> Poll<F::Output> {
        self.0.as_mut().as_pin_mut().expect("it was filled").poll(cx)
    }
}
