//! Lists a folder, whole, in bounded memory. Nothing is read once the client has left.

mod order;
mod page;
mod rows;

use std::io;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use lapio::{Buf, time};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::order::Order;
use self::page::Page;
pub use self::rows::Folder;
use self::rows::{Row, Rows};
use crate::cache::Flights;
use crate::limits::{self, LISTING_BATCH};
use crate::message::{Body, Quota, Request};
use crate::off_loop::off_loop;

/// The listings of one loop.
pub struct Listings {
    admitted: Arc<Quota>,
    /// For the first batch of a folder, which for most is all there is.
    short: Arc<Semaphore>,
    /// A permit for each row that longer listings may hold. One takes all that it could need, and
    /// gives back the rest once it knows, so a slow reader keeps few others waiting.
    rows: Arc<Semaphore>,
    most_sorted: usize,
    /// Short pages that are being made.
    flights: Flights<Option<Buf>>,
}

impl Listings {
    pub fn new() -> Self {
        Self::sorting(limits::SORTED_ROWS)
    }

    fn sorting(most_sorted: usize) -> Self {
        Listings {
            admitted: Quota::new(limits::QUEUED_JOBS),
            short: Semaphore::new(limits::LISTINGS).into(),
            rows: Semaphore::new(limits::LISTINGS * most_sorted).into(),
            most_sorted,
            flights: Flights::new(),
        }
    }

    pub async fn list(&self, folder: Folder, request: &Request) -> io::Result<Body> {
        if self.admitted.is_spent() {
            return Err(too_many());
        }
        let _share = self.admitted.take(request).await.ok_or_else(too_many)?;
        let order = Order::from_query(request.query_with_mark());
        if folder.count.get().is_none_or(|count| count >= LISTING_BATCH) {
            return self.make(folder, request, order).await;
        }
        // Those who ask for the same page share the first reading of the folder that begins after.
        let (arrived, key) = (lapio::runtime::turn(), page_key(&folder, request, order));
        while let Some(flight) = self.flights.get(&key) {
            match flight.result().await {
                Some(Some(page)) if flight.turn >= arrived => return Ok(page.into()),
                Some(None) => return self.make(folder, request, order).await,
                _ => {}
            }
        }
        let mut made = Err(too_many());
        let making = async {
            made = self.make(folder, request, order).await;
            made.as_mut().ok()?.take_bytes(usize::MAX)
        };
        self.flights.lead(&key, making).await.map(Body::from).map_or(made, Ok)
    }

    async fn make(&self, folder: Folder, request: &Request, order: Order) -> io::Result<Body> {
        let mut page = Page::new(&folder.url(), folder.top_depth(), request.sent_path(), order);

        let place = wait_for(&self.short, 1).await?;
        let mut unread = Rows::read(folder.clone()).await;
        let mut rows = unread.next_batch().await?;
        if unread.is_finished() {
            let rows = order.sort(rows);
            return Ok((page.start(Some(&rows)) + &page.rows(&rows) + page.end()).into());
        }
        drop(place);
        let mut room = match self.rows.clone().try_acquire_many_owned(self.most_sorted as u32) {
            Ok(room) => room,
            Err(_) => {
                // While it waits it holds nothing, and then it starts again.
                drop((unread, std::mem::take(&mut rows)));
                let room = wait_for(&self.rows, self.most_sorted).await?;
                unread = Rows::read(folder.clone()).await;
                room
            }
        };
        while !unread.is_finished() && rows.len() <= self.most_sorted {
            lapio::task::yield_now().await;
            rows.extend(unread.next_batch().await?);
        }
        let is_sorted = unread.is_finished();
        if is_sorted {
            drop(room.split(self.most_sorted.saturating_sub(rows.len())));
            rows = off_loop(move || order.sort(rows)).await?;
        }
        let start = page.start(is_sorted.then_some(&rows));
        let rest = Rest { page, read: rows.into_iter(), unread, _room: room };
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
    _room: OwnedSemaphorePermit,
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

/// All that a page depends on, but for what is in the folder.
fn page_key(folder: &Folder, request: &Request, order: Order) -> Vec<u8> {
    let place = folder.place.as_ref().map(|place| (Rc::as_ptr(&place.all), place.audience));
    let (site, path) = (Arc::as_ptr(&folder.site), request.sent_path());
    let rest = format!("{site:p}{place:?}{order}\0{path}");
    [&folder.key[..], folder.real.as_os_str().as_encoded_bytes(), rest.as_bytes()].join(&0)
}

async fn wait_for(permits: &Arc<Semaphore>, count: usize) -> io::Result<OwnedSemaphorePermit> {
    let granted = permits.clone().acquire_many_owned(count as u32);
    time::timeout(limits::LISTING_WAIT, granted)
        .await
        .ok()
        .and_then(Result::ok)
        .ok_or_else(too_many)
}

fn too_many() -> io::Error {
    io::Error::new(io::ErrorKind::QuotaExceeded, "too many folders are being listed")
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::super::{Settings, Site};
    use super::*;

    const NAMES: usize = 3500;

    /// Runs `test` with the means to list a folder of `NAMES` files.
    fn with_folder(test: impl AsyncFnOnce(Folder, &Request)) {
        let folder = tempfile::tempdir().unwrap();
        (0..NAMES)
            .for_each(|name| std::fs::write(folder.path().join(name.to_string()), "").unwrap());
        let settings = Settings { root: folder.path().into(), ..Settings::default() };
        lapio::run(async {
            let site = Site::open(settings).await.unwrap().into();
            let (key, real, count) = (Vec::new(), folder.path().into(), Rc::default());
            let folder = Folder { site, place: None, key, real, count };
            test(folder, &Request::default()).await
        });
    }

    #[test]
    fn a_folder_too_large_to_sort_is_streamed_whole_and_read_only_on_demand() {
        with_folder(async |folder, request| {
            let listings = Listings::sorting(LISTING_BATCH);
            let operations = || lapio::runtime::metrics().operations as usize;
            let before = operations();
            let mut body = listings.list(folder, request).await.unwrap();
            assert!(operations() - before < NAMES);
            let mut page = String::new();
            while let Some(chunk) = body.next().await.unwrap() {
                page += str::from_utf8(&chunk).unwrap();
            }
            let names = page.split("<td><a href=\"").skip(1).map(|row| row.split('"').next());
            let mut names: Vec<usize> = names.map(|name| name.unwrap().parse().unwrap()).collect();
            names.sort();
            assert!(names.into_iter().eq(0..NAMES) && page.contains("too many names to sort"));
        });
    }

    #[test]
    fn a_listing_that_is_dropped_reads_no_more_and_frees_its_place() {
        with_folder(async |folder, request| {
            let (listings, metrics) = (Listings::new(), lapio::runtime::metrics);
            let (before, free) = (metrics(), listings.rows.available_permits());
            let mut listing = Box::pin(listings.list(folder, request));
            while listings.rows.available_permits() == free {
                assert!(listing.as_mut().now_or_never().is_none());
                lapio::task::yield_now().await;
            }
            drop(listing);
            let dropped = metrics();
            while metrics().requests_in_flight > before.requests_in_flight {
                lapio::task::yield_now().await;
            }
            assert_eq!((metrics().operations, metrics().tasks), (dropped.operations, before.tasks));
            assert_eq!(listings.rows.available_permits(), free);
        });
    }
}
