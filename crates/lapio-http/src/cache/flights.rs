//! The loads that are under way, so that those who miss one key together share a load.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use hashbrown::HashMap;
use tokio::sync::Semaphore;

pub struct Flights<R>(RefCell<ByKey<Rc<Flight<R>>>>);

type ByKey<T> = HashMap<Box<[u8]>, T>;

pub struct Flight<R> {
    /// The turn in which it began. Its result will do for any request that had come by then.
    pub turn: u64,
    result: OnceCell<R>,
    /// It has no permits, and is closed at the end.
    ended: Semaphore,
}

/// Ends a flight when dropped, so also one whose client has left.
struct Landing<'a, R>(&'a Flights<R>, &'a [u8]);

impl<R: Clone> Flights<R> {
    pub fn new() -> Self {
        Flights(RefCell::default())
    }

    pub fn get(&self, key: &[u8]) -> Option<Rc<Flight<R>>> {
        self.0.borrow().get(key).cloned()
    }

    /// Runs `load` for all who ask meanwhile. There must be no flight for `key`.
    pub async fn lead(&self, key: &[u8], load: impl Future<Output = R>) -> R {
        let (turn, ended) = (lapio::runtime::turn(), Semaphore::new(0));
        let flight = Rc::new(Flight { turn, result: OnceCell::new(), ended });
        self.0.borrow_mut().insert(key.into(), flight.clone());
        let _landing = Landing(self, key);
        let result = load.await;
        flight.result.get_or_init(|| result).clone()
    }
}

impl<R: Clone> Flight<R> {
    /// `None` if the load was given up.
    pub async fn result(&self) -> Option<R> {
        drop(self.ended.acquire().await);
        self.result.get().cloned()
    }
}

impl<R> Drop for Landing<'_, R> {
    fn drop(&mut self) {
        let flight = self.0.0.borrow_mut().remove(self.1);
        flight.inspect(|flight| flight.ended.close());
    }
}
