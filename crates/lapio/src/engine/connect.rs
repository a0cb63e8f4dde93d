//! Connecting: a name lookup if need be, then a race among the addresses (RFC 8305).
//!
//! Each address gets a head start on the next, which ends early if it fails. The first to connect
//! wins. The others are cancelled, and any that connect all the same are closed.

use super::waiter::Slot;
use super::{Alarm, Begun, Engine, Poller, Purpose, Ticket, limits};
use lapio_driver::proactor::{Address, Outcome, Request, Source, Started};
use lapio_driver::slots::Key;
use smallvec::SmallVec;
use std::io::{self, ErrorKind};
use std::mem;
use std::net::SocketAddr;
use std::task::{Poll, ready};
use std::time::Duration;

/// What to connect or bind to. It is `pub` only to appear in a sealed trait.
#[derive(Debug)]
pub enum Target {
    Address(Address),
    AnyOf(Vec<SocketAddr>),
    Name { host: String, port: u16 },
}

/// It lasts until its operation has gone and all its attempts have ended.
pub(super) struct Connect {
    /// `None` once the operation has returned or been dropped.
    slot: Option<Slot>,
    /// Whether it has yet to succeed, fail or be dropped.
    is_racing: bool,
    source: Option<Box<Source>>,
    untried: std::vec::IntoIter<SocketAddr>,
    /// Unfinished attempts, oldest first: each one's number, and its request once that is in flight.
    attempts: SmallVec<[(u32, Option<Key>); 2]>,
    attempts_begun: u32,
    /// Begins the next attempt.
    alarm: Option<Key>,
    error: Option<io::Error>,
    /// A Unix listener's address, and how long to wait if its backlog is full.
    retry: Option<(Address, Duration)>,
}

/// One request of a connect: its lookup, or a try at one address.
#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    connect: Key,
    number: u32,
}

impl Engine {
    pub fn connect(&mut self, target: Target, source: Option<Box<Source>>) -> Begun {
        if self.is_full() || self.connects.len() >= limits::OPERATIONS {
            return Begun::failed(limits::too_many_operations());
        }
        let key = self.connects.insert(Connect {
            slot: Some(Slot::Empty(None)),
            is_racing: true,
            source,
            untried: Default::default(),
            attempts: SmallVec::new(),
            attempts_begun: 0,
            alarm: None,
            error: None,
            retry: None,
        });
        match target {
            Target::Address(unix @ Address::Unix(_)) => {
                self.connects[key].retry = Some((unix.clone(), limits::CONNECT_RETRIES.0));
                self.try_address(key, unix);
            }
            Target::Address(Address::Inet(address)) if self.connects[key].source.is_some() => {
                self.begin_race(key, vec![address]);
            }
            Target::Address(address) => self.try_address(key, address),
            Target::AnyOf(addresses) => self.begin_race(key, addresses),
            Target::Name { host, port } => self.queue_attempt(key, Request::Resolve { host, port }),
        }
        self.start_queued();
        Begun::Pending(Ticket::Connect(key))
    }

    fn begin_race(&mut self, key: Key, mut addresses: Vec<SocketAddr>) {
        let connect = &mut self.connects[key];
        if let Some(source) = &connect.source {
            addresses.retain(|address| address.is_ipv4() == source.address.is_ipv4());
        }
        connect.untried = addresses.into_iter();
        self.try_next_address(key);
    }

    /// With none left, the connect fails once the attempts under way have.
    fn try_next_address(&mut self, key: Key) {
        self.clear_connect_alarm(key);
        let connect = &mut self.connects[key];
        let Some(address) = connect.untried.next() else {
            if connect.attempts.is_empty() {
                let error = connect.error.take().unwrap_or_else(|| no_address(connect));
                self.end_race(key, Some(Err(error)));
            }
            return;
        };
        if connect.untried.len() > 0 {
            let alarm = self.set_alarm(limits::CONNECT_HEAD_START, Alarm::RetryConnect(key));
            self.connects[key].alarm = Some(alarm);
        }
        self.try_address(key, Address::Inet(address));
    }

    fn try_address(&mut self, key: Key, address: Address) {
        let source = self.connects[key].source.clone();
        self.queue_attempt(key, Request::Connect { address, source, socket: None });
    }

    fn queue_attempt(&mut self, key: Key, request: Request) {
        let connect = &mut self.connects[key];
        let number = connect.attempts_begun;
        connect.attempts_begun = number.wrapping_add(1);
        connect.attempts.push((number, None));
        self.queued.push_back((request, Purpose::Connect(Attempt { connect: key, number })));
    }

    /// Starts a queued attempt, unless the race has ended meanwhile.
    pub(super) fn start_attempt(&mut self, request: Request, attempt: Attempt) {
        if !self.connects[attempt.connect].is_racing {
            return self.on_attempt_ended(attempt, Err(ErrorKind::Interrupted.into()));
        }
        match self.proactor.start(request, || Purpose::Connect(attempt)) {
            Started::Done(result) => self.on_attempt_ended(attempt, result),
            Started::InFlight(request) => {
                let mut attempts = self.connects[attempt.connect].attempts.iter_mut();
                attempts.find(|it| it.0 == attempt.number).expect("it was queued").1 =
                    Some(request);
            }
        }
    }

    /// A head start is over, or the pause before a Unix listener is tried again.
    pub(super) fn retry_connect(&mut self, key: Key) {
        let connect = &mut self.connects[key];
        connect.alarm = None;
        match (&connect.retry, connect.attempts.first()) {
            (Some((address, _)), _) => {
                let address = address.clone();
                self.try_address(key, address);
            }
            // The end of the oldest begins the next.
            (_, Some(&(_, Some(oldest)))) if connect.attempts.len() >= limits::CONNECT_ATTEMPTS => {
                self.proactor.cancel(oldest);
            }
            _ => self.try_next_address(key),
        }
        self.start_queued();
    }

    pub(super) fn on_attempt_ended(&mut self, attempt: Attempt, result: io::Result<Outcome>) {
        let key = attempt.connect;
        let connect = &mut self.connects[key];
        connect.attempts.retain(|it| it.0 != attempt.number);
        if !connect.is_racing {
            // Dropping the result closes what it made.
            self.abandoned -= 1;
            return self.remove_connect_if_done(key);
        }
        match (result, &mut connect.retry) {
            (Ok(Outcome::Addresses(found)), _) => self.begin_race(key, alternate_families(found)),
            (Ok(stream), _) => self.end_race(key, Some(Ok(stream))),
            (Err(error), Some((_, pause))) if error.kind() == ErrorKind::ResourceBusy => {
                let pause = mem::replace(pause, (*pause * 2).min(limits::CONNECT_RETRIES.1));
                self.connects[key].alarm = Some(self.set_alarm(pause, Alarm::RetryConnect(key)));
            }
            (Err(error), _) => {
                if connect.error.is_none() || !says_nothing_of_the_peer(&error) {
                    connect.error = Some(error);
                }
                self.try_next_address(key);
            }
        }
    }

    /// `result` is `None` if the operation was dropped.
    fn end_race(&mut self, key: Key, result: Option<io::Result<Outcome>>) {
        self.clear_connect_alarm(key);
        let connect = &mut self.connects[key];
        assert!(mem::take(&mut connect.is_racing), "a race ends once");
        self.abandoned += connect.attempts.len();
        connect.attempts.iter().filter_map(|it| it.1).for_each(|it| self.proactor.cancel(it));
        if let Some((slot, result)) = connect.slot.as_mut().zip(result) {
            slot.fill(result, &mut self.woken);
        }
    }

    fn clear_connect_alarm(&mut self, key: Key) {
        if let Some(alarm) = self.connects[key].alarm.take() {
            self.timers.remove(alarm);
        }
    }

    pub(super) fn poll_connect(
        &mut self,
        key: Key,
        poller: Poller<'_>,
    ) -> Poll<io::Result<Outcome>> {
        let slot = self.connects[key].slot.as_mut().expect("a ticket is used once");
        let result = ready!(slot.poll(poller));
        self.abandon_connect(key);
        Poll::Ready(result)
    }

    pub(super) fn abandon_connect(&mut self, key: Key) {
        self.connects[key].slot = None;
        if self.connects[key].is_racing {
            self.end_race(key, None);
        }
        self.remove_connect_if_done(key);
    }

    fn remove_connect_if_done(&mut self, key: Key) {
        if self.connects[key].slot.is_none() && self.connects[key].attempts.is_empty() {
            self.connects.remove(key);
        }
    }
}

/// So that a family that is broken here costs one head start, however many addresses it has. The
/// resolver's order is kept within each, and its first address stays first.
fn alternate_families(addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let first_is_v4 = addresses.first().is_some_and(SocketAddr::is_ipv4);
    let (preferred, others): (Vec<_>, Vec<_>) =
        addresses.iter().partition(|address| address.is_ipv4() == first_is_v4);
    let pairs = (0..addresses.len()).flat_map(|index| [preferred.get(index), others.get(index)]);
    pairs.flatten().copied().collect()
}

/// Such an error must not hide another address's: a host with no IPv6 gets one for each name.
fn says_nothing_of_the_peer(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), NetworkUnreachable | AddrNotAvailable | Interrupted)
}

fn no_address(connect: &Connect) -> io::Error {
    let message = match &connect.source {
        Some(source) => {
            let (from, family) = (source.address, if source.address.is_ipv4() { 4 } else { 6 });
            format!("there is no IPv{family} address to connect to from {from}")
        }
        None => "there is no address to connect to".into(),
    };
    io::Error::new(ErrorKind::InvalidInput, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn families_take_turns_and_each_keeps_its_order() {
        let all = |hosts: &str| -> Vec<SocketAddr> {
            hosts.split_whitespace().map(|it| SocketAddr::new(it.parse().unwrap(), 80)).collect()
        };
        for (found, tried) in [
            ("::1 ::2 ::3 0.0.0.1 0.0.0.2", "::1 0.0.0.1 ::2 0.0.0.2 ::3"),
            ("0.0.0.1 ::2 ::1 ::3", "0.0.0.1 ::2 ::1 ::3"),
            ("", ""),
        ] {
            assert_eq!(alternate_families(all(found)), all(tried));
        }
    }
}
