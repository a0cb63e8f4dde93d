//! The outputs that are running: starting them, changing them at a reload, and ending them.

use super::certificates::{self, Expiry};
use super::control::Phase;
use super::input::Shared;
use super::limits::{QUEUE_DESCRIPTORS, STOP_QUIET, STOP_STALL, STOP_STALL_HURRIED};
use super::metrics::Listeners;
use super::output::{self, Destination, Feed, FileSettings, Status, Writer};
use super::relay::{Link, Relay};
use super::settings::{Kind, OutputSettings};
use super::sink::{Format, Route};
use futures_lite::FutureExt;
use lapio::task::JoinHandle;
use lapio::time;
use std::cell::RefCell;
use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use tokio::sync::{Notify, watch};

/// What an output's task is told at a reload.
enum Orders {
    Files(watch::Sender<FileSettings>),
    Relay(watch::Sender<Link>),
}

type Work = Pin<Box<dyn Future<Output = io::Result<()>>>>;

struct Running {
    /// `None` once it is to end, which it does when every loop has let go of it too.
    feed: Option<Feed>,
    status: Arc<Status>,
    orders: Orders,
    expiry: Option<Expiry>,
    can_sync: bool,
    task: Option<JoinHandle<()>>,
}

pub struct Outputs {
    shared: Arc<Shared>,
    listeners: Listeners,
    descriptors: usize,
    running: RefCell<Vec<Running>>,
    /// Why the exit is to fail.
    errors: Rc<RefCell<Vec<io::Error>>>,
    ended: Rc<Notify>,
}

impl Outputs {
    pub fn new(shared: Arc<Shared>, listeners: Listeners, descriptors: usize) -> Outputs {
        let (running, errors, ended) = Default::default();
        Outputs { shared, listeners, descriptors, running, errors, ended }
    }

    /// Makes these the outputs. A failure changes nothing.
    pub async fn apply(&self, all: &[OutputSettings]) -> io::Result<()> {
        // Most descriptors are left for connections.
        let share =
            (self.descriptors / 4 / all.iter().filter_map(template_of).count().max(1)).max(1);
        let mut prepared = Vec::new();
        for settings in all {
            let name = settings.kind.name();
            let (orders, expiry) = match &settings.kind {
                Kind::Files(files) => {
                    let max_open = files.max_open.min(share).min(files.max_files + 1);
                    (
                        Orders::Files(watch::Sender::new(FileSettings {
                            max_open,
                            ..files.clone()
                        })),
                        None,
                    )
                }
                Kind::Relay(forwarding) => {
                    let (tls, expiry) = certificates::for_relay(forwarding).await?;
                    (
                        Orders::Relay(watch::Sender::new(Link {
                            forwarding: forwarding.clone(),
                            tls,
                        })),
                        expiry,
                    )
                }
            };
            let is_relay = matches!(orders, Orders::Relay(_));
            let is_kept = self
                .running
                .borrow()
                .iter()
                .find(|it| it.status.name == name && !it.status.has_ended())
                .map(|it| it.feed.is_some() && it.status.is_relay == is_relay);
            prepared.push(match is_kept {
                Some(true) => Err((orders, expiry)),
                Some(false) => {
                    return Err(io::Error::other(format!(
                        "{name} is still in use by an earlier output"
                    )));
                }
                None => Ok(self.open(name, orders, expiry).await?),
            });
        }

        let mut running = self.running.borrow_mut();
        running.retain(|it| !it.status.has_ended());
        let (mut routes, mut feeds) = (Vec::new(), Vec::new());
        for (settings, prepared) in all.iter().zip(prepared) {
            let name = settings.kind.name();
            match prepared {
                Ok((new, work)) => running.push(Running { task: Some(self.spawn(work)), ..new }),
                Err((orders, expiry)) => {
                    running.iter_mut().filter(|it| it.status.name == name).for_each(|kept| {
                        kept.expiry.clone_from(&expiry);
                        kept.orders.change_to(&orders);
                    })
                }
            }
            let feed =
                running.iter().find(|it| it.status.name == name).and_then(|it| it.feed.clone());
            let format =
                if let Kind::Files(files) = &settings.kind { files.format } else { Format::Queued };
            let (filter, template) = (settings.filter.clone(), template_of(settings).cloned());
            routes.extend(feed.map(|feed| Route { filter, format, template, feed }));
            feeds.push(name);
        }
        running.iter_mut().filter(|it| !feeds.contains(&it.status.name)).for_each(Running::close);
        self.shared.routes.send_replace(routes);
        Ok(())
    }

    async fn open(
        &self,
        name: String,
        orders: Orders,
        expiry: Option<Expiry>,
    ) -> io::Result<(Running, Work)> {
        let (is_relay, has_many_files) = match &orders {
            Orders::Files(settings) => {
                (false, matches!(settings.borrow().destination, Destination::Template(_)))
            }
            Orders::Relay(_) => (true, false),
        };
        let status = Status::new(name, is_relay, has_many_files);
        let (feed, inbox) =
            output::channel(status.clone(), self.listeners.clone(), self.shared.room.clone());
        let (can_sync, work): (_, Work) = match &orders {
            Orders::Files(settings) => {
                let writer = Writer::open(inbox, settings.subscribe()).await?;
                (writer.can_sync(), Box::pin(writer.run()))
            }
            Orders::Relay(link) => {
                (true, Box::pin(Relay::open(inbox, link.subscribe()).await?.run()))
            }
        };
        Ok((Running { feed: Some(feed), status, orders, expiry, can_sync, task: None }, work))
    }

    fn spawn(&self, work: Work) -> JoinHandle<()> {
        let (errors, ended) = (self.errors.clone(), self.ended.clone());
        lapio::spawn(async move {
            // A task of its own, so that a panic in it is an error like any other.
            let mut inner = lapio::task::JoinSet::new();
            inner.insert(lapio::spawn(work));
            let outcome = inner.join_next().await.expect("it has a task");
            errors.borrow_mut().extend(outcome.unwrap_or_else(|panic| Err(panic.into())).err());
            ended.notify_waiters();
        })
    }

    pub fn reopen(&self) {
        for running in self.running.borrow().iter() {
            if let Orders::Files(settings) = &running.orders {
                settings.send_modify(|_| {});
            }
        }
    }

    /// Stops the server if an output ends by itself, and gives up on those that hold up a stop.
    pub async fn supervise(&self) -> Infallible {
        let control = &self.shared.control;
        let is_lost = |it: &Running| it.feed.is_some() && it.status.has_ended();
        let one_is_lost = async {
            while !self.running.borrow().iter().any(is_lost) {
                self.ended.notified().await;
            }
            control.enter(Phase::Hurrying);
            Phase::Hurrying
        };
        control.past(Phase::Serving).or(one_is_lost).await;
        let began = time::now();
        loop {
            let patience =
                if control.phase() == Phase::Hurrying { STOP_STALL_HURRIED } else { STOP_STALL };
            for running in self.running.borrow_mut().iter_mut() {
                running.status.note_stop();
                if running.status.stalled_for().min(time::now() - began) >= patience
                    && let Some(task) = running.task.take()
                {
                    task.abort();
                    let name = &running.status.name;
                    let why = format!(
                        "gave up on {name}, which has taken and synced nothing for {patience:?}"
                    );
                    self.errors.borrow_mut().push(io::Error::other(why));
                    control.enter(Phase::Hurrying);
                }
            }
            time::sleep(STOP_QUIET).await;
            self.ended.notify_waiters();
        }
    }

    /// Has each write the rest, sync and end.
    pub async fn finish(&self) -> io::Result<()> {
        self.shared.routes.send_replace(Vec::new());
        self.running.borrow_mut().iter_mut().for_each(Running::close);
        let is_over = |it: &Running| {
            it.status.has_ended() && it.task.as_ref().is_none_or(JoinHandle::is_finished)
        };
        while !self.running.borrow().iter().all(is_over) {
            self.ended.notified().await;
        }
        let Some(error) = self.errors.take().into_iter().next() else { return Ok(()) };
        // Each loop counts what it still had gathered as it lets go of the outputs.
        time::sleep(STOP_QUIET).await;
        match self.statuses().iter().map(|status| status.unwritten()).sum::<u64>() {
            0 => Err(error),
            lost => Err(io::Error::other(format!("{error}: up to {lost} records are lost"))),
        }
    }

    pub fn statuses(&self) -> Vec<Arc<Status>> {
        self.running.borrow().iter().map(|it| it.status.clone()).collect()
    }

    pub fn expiries(&self) -> Vec<Expiry> {
        self.running.borrow().iter().filter_map(|it| it.expiry.clone()).collect()
    }

    pub fn can_sync(&self) -> bool {
        self.running.borrow().iter().all(|it| it.can_sync)
    }

    /// How many more they may open.
    pub fn descriptors(&self) -> usize {
        let of = |it: &Running| match &it.orders {
            Orders::Files(settings) => match &*settings.borrow() {
                FileSettings { destination: Destination::Template(_), max_open, .. } => *max_open,
                _ => 1,
            },
            Orders::Relay(_) => QUEUE_DESCRIPTORS,
        };
        self.running.borrow().iter().map(of).sum()
    }
}

fn template_of(settings: &OutputSettings) -> Option<&output::Template> {
    match &settings.kind {
        Kind::Files(FileSettings { destination: Destination::Template(template), .. }) => {
            Some(template)
        }
        _ => None,
    }
}

impl Running {
    fn close(&mut self) {
        self.feed = None;
        self.status.note_stop();
    }
}

impl Orders {
    fn change_to(&self, new: &Orders) {
        match (self, new) {
            (Orders::Files(old), Orders::Files(new)) if *old.borrow() == *new.borrow() => {}
            (Orders::Files(old), Orders::Files(new)) => {
                drop(old.send_replace(new.borrow().clone()))
            }
            (Orders::Relay(old), Orders::Relay(new)) => {
                drop(old.send_replace(new.borrow().clone()))
            }
            _ => unreachable!("an output is kept only as what it is"),
        }
    }
}
