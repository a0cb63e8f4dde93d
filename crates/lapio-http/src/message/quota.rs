//! Places that all clients share, such as open files, of which one connection gets only a part.
//!
//! An HTTP/2 connection can ask for a hundred at once. It may have them while they are plenty. As
//! they run short it is cut down to what a browser takes with HTTP/1, and at last to one, so that
//! it takes as many connections to use them up as it would with HTTP/1.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use http::Version;
use lapio::time;
use tokio::sync::Notify;

use super::Request;
use crate::limits::http2::{SCARCE_SHARE, SHARE_RECHECK, SHARE_WAIT};

pub struct Quota {
    limit: usize,
    used: AtomicUsize,
}

/// One place, which is freed when this is dropped.
pub struct Share {
    quota: Arc<Quota>,
    account: Option<Rc<Account>>,
}

/// What one connection holds of one quota.
struct Account {
    quota: Arc<Quota>,
    held: Cell<usize>,
    has_room: Notify,
}

#[derive(Default)]
struct Accounts(RefCell<Vec<Rc<Account>>>);

impl Quota {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Quota { limit, used: AtomicUsize::new(0) })
    }

    /// A connection gets its first place even then, so it is for the caller to refuse.
    pub fn is_spent(&self) -> bool {
        self.used.load(Relaxed) >= self.limit
    }

    /// Whether a connection may take as many as it likes.
    pub fn is_ample(&self) -> bool {
        self.share() == usize::MAX
    }

    /// `None` if the request's connection holds its share already.
    pub fn try_take(self: &Arc<Self>, request: &Request) -> Option<Share> {
        let account = self.account(request);
        if let Some(account) = &account {
            account.held.set(Some(account.held.get() + 1).filter(|&held| held <= self.share())?);
        }
        self.used.fetch_add(1, Relaxed);
        Some(Share { quota: self.clone(), account })
    }

    /// Waits for the connection to free one of its places, or for its share to grow. `None` if that
    /// takes too long.
    pub async fn take(self: &Arc<Self>, request: &Request) -> Option<Share> {
        let Some(account) = self.account(request) else { return self.try_take(request) };
        let waiting = async {
            loop {
                if let Some(share) = self.try_take(request) {
                    return share;
                }
                // Other connections, on any loop, free places without telling this one.
                let _ = time::timeout(SHARE_RECHECK, account.has_room.notified()).await;
            }
        };
        time::timeout(SHARE_WAIT, waiting).await.ok()
    }

    fn share(&self) -> usize {
        match self.used.load(Relaxed) {
            used if used < self.limit / 2 => usize::MAX,
            used if used < self.limit / 4 * 3 => SCARCE_SHARE,
            _ => 1,
        }
    }

    /// HTTP/1 has one request at a time, and so needs none.
    fn account(self: &Arc<Self>, request: &Request) -> Option<Rc<Account>> {
        if request.version < Version::HTTP_2 {
            return None;
        }
        let accounts = request.connection_state::<Accounts>();
        let mut accounts = accounts.0.borrow_mut();
        let known = accounts.iter().find(|it| Arc::ptr_eq(&it.quota, self)).cloned();
        known.or_else(|| {
            accounts.retain(|account| Rc::strong_count(account) > 1);
            let (quota, held, has_room) = (self.clone(), Cell::new(0), Notify::new());
            accounts.push(Rc::new(Account { quota, held, has_room }));
            accounts.last().cloned()
        })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.quota.used.fetch_sub(1, Relaxed);
        if let Some(account) = &self.account {
            account.held.update(|held| held - 1);
            account.has_room.notify_one();
        }
    }
}

impl fmt::Debug for Share {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Share").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connection() -> Request {
        Request { version: Version::HTTP_2, ..Request::default() }
    }

    #[test]
    fn greedy_connections_get_less_and_less_but_each_gets_one() {
        let (quota, mut held) = (Quota::new(400), Vec::new());
        let counts: Vec<_> = (0..119)
            .map(|_| {
                let (request, before) = (connection(), held.len());
                held.extend((0..100).map_while(|_| quota.try_take(&request)));
                held.len() - before
            })
            .collect();
        assert_eq!(counts, [&[100; 2][..], &[6; 16], &[4], &[1; 100]].concat());
        assert!(quota.is_spent() && quota.try_take(&Request::default()).is_some());
        held.clear();
        assert_eq!(quota.used.load(Relaxed), 0);
    }

    #[test]
    fn a_request_waits_for_its_own_connection_or_for_plenty_but_not_for_ever() {
        lapio::sim::Simulator::new().check(0..1, async || {
            let (quota, request) = (Quota::new(8), connection());
            let others: Vec<_> = (0..6).map(|_| quota.try_take(&Request::default())).collect();
            let (first, began) = (quota.take(&request).await, time::now());
            lapio::spawn(async move { drop(first) });
            let second = quota.take(&request).await;
            assert!(second.is_some() && time::now() < began + SHARE_RECHECK);
            assert!(quota.take(&request).await.is_none());
            lapio::spawn(async move { drop(others) });
            assert!(quota.take(&request).await.is_some());
        });
    }
}
