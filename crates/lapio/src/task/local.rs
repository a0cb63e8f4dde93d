//! Values that belong to a future, and that any code which it runs can reach.

use std::cell::RefCell;
use std::pin::pin;
use std::{fmt, future, thread};

/// Declares a [`LocalKey`](crate::task::LocalKey).
///
/// ```
/// lapio::task_local! {
///     static REQUEST_ID: u64;
/// }
///
/// lapio::run(REQUEST_ID.scope(7, async {
///     lapio::task::yield_now().await;
///     assert_eq!(REQUEST_ID.get(), 7);
/// }));
/// assert_eq!(REQUEST_ID.try_with(|id| *id), None);
/// ```
#[macro_export]
macro_rules! task_local {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty;)*) => {$(
        $(#[$attribute])*
        $visibility static $name: $crate::task::LocalKey<$type> = {
            ::std::thread_local! {
                static SLOT: ::std::cell::RefCell<::std::option::Option<$type>> =
                    const { ::std::cell::RefCell::new(::std::option::Option::None) };
            }
            $crate::task::LocalKey::new(&SLOT)
        };
    )*};
}

type Slot<T> = thread::LocalKey<RefCell<Option<T>>>;

/// The key to a value that a [`scope`](Self::scope) sets. [`task_local!`](crate::task_local) makes one.
///
/// A task that is spawned within a scope does not inherit the value, and a destructor that runs
/// because the scope is dropped does not see it.
pub struct LocalKey<T: 'static>(&'static Slot<T>);

/// Has a value in its slot until it is dropped, as it also is by a panic.
struct Entered<'a, T: 'static>(&'static Slot<T>, &'a mut Option<T>);

impl<T> LocalKey<T> {
    #[doc(hidden)]
    pub const fn new(slot: &'static Slot<T>) -> Self {
        LocalKey(slot)
    }

    /// Runs `future` with the key set to `value`. Scopes may be nested.
    pub async fn scope<F: Future>(&self, value: T, future: F) -> F::Output {
        let (mut value, mut future) = (Some(value), pin!(future));
        future::poll_fn(|cx| {
            let mut entered = Entered(self.0, &mut value);
            entered.swap();
            future.as_mut().poll(cx)
        })
        .await
    }

    /// Calls `action` with the value, or gives `None` outside a scope.
    pub fn try_with<R>(&self, action: impl FnOnce(&T) -> R) -> Option<R> {
        self.0.try_with(|slot| slot.borrow().as_ref().map(action)).ok()?
    }

    /// Calls `action` with the value.
    ///
    /// # Panics
    ///
    /// Outside a scope.
    #[track_caller]
    pub fn with<R>(&self, action: impl FnOnce(&T) -> R) -> R {
        self.try_with(action).expect("a task-local has no value here: run this within its `scope`")
    }

    /// A clone of the value. It panics outside a scope.
    #[track_caller]
    pub fn get(&self) -> T
    where
        T: Clone,
    {
        self.with(T::clone)
    }
}

impl<T> Entered<'_, T> {
    fn swap(&mut self) {
        *self.1 = self.0.replace(self.1.take());
    }
}

impl<T> Drop for Entered<'_, T> {
    fn drop(&mut self) {
        self.swap();
    }
}

impl<T> fmt::Debug for LocalKey<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("LocalKey").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use crate::task::yield_now;

    task_local! {
        static NUMBER: u8;
    }

    #[test]
    fn each_task_sees_its_own_value_through_nesting_and_panics() {
        let check = async |number| {
            NUMBER.scope(0, yield_now()).await;
            assert_eq!(NUMBER.get(), number);
            assert!(number != 2, "on purpose");
        };
        crate::run(async {
            let tasks = [1, 2, 3].map(|number| crate::spawn(NUMBER.scope(number, check(number))));
            for (task, ends_well) in tasks.into_iter().zip([true, false, true]) {
                assert_eq!(task.await.is_ok(), ends_well);
                assert_eq!(NUMBER.try_with(|number| *number), None);
            }
        });
    }
}
