//! Lists a folder, whole, in bounded memory. Nothing is read once the client has left.

mod order;
mod page;
mod rows;

use std::io;
use std::path::Path;
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use lapio::time;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::order::Order;
use self::page::Page;
use self::rows::{Row, Rows};
use super::Site;
use crate::limits::{self, LISTING_BATCH, SORTED_ROWS};
use crate::message::Body;
use crate::off_loop::off_loop;

/// The listings of one loop.
pub struct Listings {
    admitted: Semaphore,
    /// For the first batch of a folder, which for most is all there is.
    short: Arc<Semaphore>,
    /// For a longer listing, until it has been sent.
    long: Arc<Semaphore>,
}

impl Listings {
    pub fn new() -> Self {
        Listings {
            admitted: Semaphore::new(limits::QUEUED_JOBS),
            short: Semaphore::new(limits::LISTINGS).into(),
            long: Semaphore::new(limits::LISTINGS).into(),
        }
    }

    /// The HTML for the folder `key`, which is at `real`.
    pub async fn list(
        &self,
        site: &Arc<Site>,
        key: &[u8],
        real: &Arc<Path>,
        query: &str,
    ) -> io::Result<Body> {
        let _admitted = self.admitted.try_acquire().map_err(|_| too_many())?;
        let order = Order::from_query(query);
        let mut page = Page::new(site.settings.base_path.as_bytes(), key, order);

        let place = wait_for(&self.short).await?;
        let mut unread = Rows::scan(site, key, real).await?;
        let mut rows = unread.next_batch().await?;
        if unread.is_finished() {
            let rows = sorted(rows, order);
            return Ok((page.start(Some(&rows)) + &page.rows(&rows) + page.end()).into());
        }
        drop(place);
        let place = match self.long.clone().try_acquire_owned() {
            Ok(long) => long,
            Err(_) => {
                // While it waits it holds nothing, and then it starts again.
                drop((unread, std::mem::take(&mut rows)));
                let long = wait_for(&self.long).await?;
                unread = Rows::scan(site, key, real).await?;
                long
            }
        };
        while !unread.is_finished() && rows.len() <= SORTED_ROWS {
            rows.extend(unread.next_batch().await?);
        }
        let is_sorted = unread.is_finished();
        if is_sorted {
            rows = off_loop(move || sorted(rows, order)).await?;
        }
        let start = page.start(is_sorted.then_some(&rows));
        let rest = Rest { page, read: rows.into_iter(), unread, _place: place };
        let rest = stream::try_unfold(Some(rest), async |rest| match rest {
            Some(rest) => rest.next().await.map(Some),
            None => Ok(None),
        });
        Ok(Body::stream(stream::iter([Ok(start)]).chain(rest)))
    }
}

/// What is still to be sent of a long listing.
struct Rest {
    page: Page,
    read: std::vec::IntoIter<Row>,
    unread: Rows,
    _place: OwnedSemaphorePermit,
}

impl Rest {
    async fn next(mut self) -> io::Result<(String, Option<Self>)> {
        lapio::task::yield_now().await;
        let rows: Vec<_> = match self.read.len() {
            0 if self.unread.is_finished() => return Ok((self.page.end().into(), None)),
            0 => self.unread.next_batch().await?,
            _ => self.read.by_ref().take(LISTING_BATCH).collect(),
        };
        Ok((self.page.rows(&rows), Some(self)))
    }
}

fn sorted(mut rows: Vec<Row>, order: Order) -> Vec<Row> {
    rows.sort_unstable_by(|a, b| order.compare(a, b));
    rows
}

async fn wait_for(places: &Arc<Semaphore>) -> io::Result<OwnedSemaphorePermit> {
    let place = time::timeout(limits::LISTING_WAIT, places.clone().acquire_owned()).await;
    place.ok().and_then(Result::ok).ok_or_else(too_many)
}

fn too_many() -> io::Error {
    io::Error::new(io::ErrorKind::QuotaExceeded, "too many folders are being listed")
}
