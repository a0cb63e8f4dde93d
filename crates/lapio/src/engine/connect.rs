//! Connecting: a name lookup if need be, then each address in turn.

use super::waiter::Waiter;
use super::{Alarm, Begun, Engine, Purpose, Ticket, limits};
use lapio_driver::proactor::{Address, Outcome, Request};
use lapio_driver::slots::Key;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

/// What to connect or bind to. It is `pub` only to appear in a sealed trait.
#[derive(Debug)]
pub enum Target {
    Address(Address),
    AnyOf(Vec<SocketAddr>),
    Name { host: String, port: u16 },
}

pub(super) struct Connect {
    pub waiter: Key,
    untried: std::vec::IntoIter<SocketAddr>,
    /// A Unix listener's address, and how long to wait if its backlog is full.
    retry: Option<(Address, Duration)>,
}

impl Engine {
    pub fn connect(&mut self, target: Target) -> Begun {
        if self.is_full() {
            return Begun::failed(limits::too_many_operations());
        }
        let waiter = self.waiters.insert(Waiter::CANCELLING);
        let retry = match &target {
            Target::Address(unix @ Address::Unix(_)) => {
                Some((unix.clone(), limits::CONNECT_RETRIES.0))
            }
            _ => None,
        };
        let key = self.connects.insert(Connect { waiter, untried: Default::default(), retry });
        match target {
            Target::Address(address) => self.try_address(key, address),
            Target::AnyOf(all) => self.on_connect_step(key, Ok(Outcome::Addresses(all))),
            Target::Name { host, port } => {
                self.queued.push_back((Request::Resolve { host, port }, Purpose::Connect(key)));
            }
        }
        self.start_queued();
        Begun::Pending(Ticket::OpenEnded(waiter))
    }

    fn try_address(&mut self, key: Key, address: Address) {
        self.queued.push_back((Request::Connect { address, socket: None }, Purpose::Connect(key)));
    }

    pub(super) fn retry_connect(&mut self, key: Key) {
        let (address, _) = self.connects[key].retry.clone().expect("it has the alarm");
        self.try_address(key, address);
        self.start_queued();
    }

    pub(super) fn on_connect_step(&mut self, key: Key, result: io::Result<Outcome>) {
        let connect = &mut self.connects[key];
        let waiter = connect.waiter;
        if let (Err(error), Some((_, pause))) = (&result, &mut connect.retry)
            && error.kind() == io::ErrorKind::ResourceBusy
        {
            let pause = std::mem::replace(pause, (*pause * 2).min(limits::CONNECT_RETRIES.1));
            self.set_alarm(pause, Alarm::RetryConnect(key));
            return;
        }
        let result = match result {
            Ok(Outcome::Addresses(addresses)) => {
                connect.untried = addresses.into_iter();
                Err(io::Error::new(
                    io::ErrorKind::InvalidInput,
                    "there is no address to connect to",
                ))
            }
            result => result,
        };
        if result.is_err()
            && let Some(next) = connect.untried.next()
        {
            return self.try_address(key, Address::Inet(next));
        }
        self.connects.remove(key);
        self.abandoned -= usize::from(self.waiters.get(waiter).is_none());
        self.resolve(waiter, result);
    }
}
