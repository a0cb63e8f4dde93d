//! The UDP sockets of a server, which all of its loops share the list of.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use lapio::net::{BindOptions, Datagram};
use lapio::server::Shutdown;
use tokio::sync::{mpsc, watch};

use super::ids::{Key, Owner};
use super::succession::Succession;
use crate::limits::http3::PASSED_DATAGRAMS;
use crate::off_loop::off_loop;
use crate::os;

pub struct Ports {
    /// Made when it is first needed, so that plain HTTP sets up no cryptography.
    key: OnceLock<Arc<Key>>,
    state: Mutex<State>,
    /// Held while sockets are being opened.
    arranging: tokio::sync::Mutex<()>,
    changed: watch::Sender<()>,
    /// On all loops.
    pub(super) connections: AtomicUsize,
    pub(super) succession: Succession,
    pub(super) shutdown: Shutdown,
    is_handing_over: Arc<AtomicBool>,
}

#[derive(Default)]
struct State {
    /// Where the server listens on TCP.
    addresses: Option<Vec<SocketAddr>>,
    /// Those that could not be had, of which the operator has been told.
    failed: Vec<SocketAddr>,
    loops: usize,
    sockets: Vec<Entry>,
    next_number: u16,
}

struct Entry {
    socket: Arc<Socket>,
    /// Its place among those at its address, which gives it its loop.
    rank: usize,
    /// Until that loop takes it.
    inbox: Option<Inbox>,
}

pub(super) struct Socket {
    pub number: u16,
    pub address: SocketAddr,
    /// `None` in the simulator, where only a loop can bind one.
    handle: Option<UdpSocket>,
    /// Its address is no longer wanted, so it takes no new connections.
    is_retired: AtomicBool,
    mail: mpsc::Sender<Option<Datagram>>,
}

/// Datagrams that landed elsewhere. `None` only says to look at the socket's state.
pub(super) type Inbox = mpsc::Receiver<Option<Datagram>>;

impl Ports {
    pub fn new(shutdown: Shutdown, is_handing_over: Arc<AtomicBool>) -> Arc<Self> {
        Arc::new(Ports {
            key: OnceLock::new(),
            state: Mutex::new(State { loops: 1, ..State::default() }),
            arranging: Default::default(),
            changed: watch::Sender::new(()),
            connections: AtomicUsize::new(0),
            succession: Succession::default(),
            shutdown,
            is_handing_over,
        })
    }

    /// Takes effect with the next [`arrange`](Self::arrange).
    pub fn set_addresses(&self, addresses: &[SocketAddr]) {
        self.state().addresses = Some(addresses.into());
    }

    /// Before any loop serves. Addresses that have been set stay.
    pub fn begin(&self, addresses: &[SocketAddr], loops: usize) {
        let mut state = self.state();
        state.addresses.get_or_insert_with(|| addresses.into());
        state.loops = loops;
    }

    /// Opens the sockets that are missing, and retires those that are not wanted. An address that
    /// cannot be had is reported once, and tried again each time.
    pub async fn arrange(&self, is_on: impl Fn() -> bool) {
        let _alone = self.arranging.lock().await;
        let Some(mut wanted) = self.state().addresses.clone() else { return };
        // Every listener takes TLS, but no client looks for it on the port of plain HTTP.
        wanted.retain(|address| is_on() && address.port() != 80);
        for Entry { socket, .. } in &self.state().sockets {
            socket.is_retired.store(!wanted.contains(&socket.address), Release);
            let _ = socket.mail.try_send(None);
        }
        for &address in wanted.iter().filter(|_| !self.shutdown.is_triggered()) {
            let outcome = self.complete(address, &wanted).await;
            let mut state = self.state();
            let had_failed = state.failed.contains(&address);
            state.failed.retain(|&other| other != address);
            if let (Err(error), 0) = (outcome, state.at(address).count()) {
                state.failed.push(address);
                if !had_failed {
                    tracing::warn!(
                        "HTTP/3 is off at {address}, whose UDP port cannot be had: {error} \
                         (free the port and reload, or set --no-http3)"
                    );
                }
            }
        }
        self.changed.send_replace(());
    }

    /// Gives `address` a socket for each loop, where the system spreads datagrams over several.
    async fn complete(&self, address: SocketAddr, all: &[SocketAddr]) -> io::Result<()> {
        let is_simulated = lapio::runtime::backend() == lapio::runtime::Backend::Sim;
        let wanted = if os::udp::CAN_SHARE_PORT || is_simulated { self.state().loops } else { 1 };
        while self.state().at(address).count() < wanted {
            let (first, all) = (self.state().at(address).next().cloned(), all.to_vec());
            let bind = move || {
                let mut options = BindOptions::new();
                // The first is bound alone, or it could join the sockets of another program.
                if let Some(first) = first.as_ref().and_then(|first| first.handle.as_ref()) {
                    os::udp::share_port(first)?;
                    options.reuse_port(true);
                }
                options.beside(&all).udp_std(address)
            };
            let handle = if is_simulated { None } else { Some(off_loop(bind).await??) };
            self.state().add(address, handle);
        }
        Ok(())
    }

    /// Whether HTTP/3 is on offer where a TCP connection has arrived.
    pub fn is_open_at(&self, local: impl FnOnce() -> io::Result<SocketAddr>) -> bool {
        let is_empty = self.state().sockets.is_empty();
        let Some(Ok(local)) = (!is_empty).then(local) else { return false };
        self.state().sockets.iter().any(|Entry { socket, .. }| {
            let ip = socket.address.ip();
            let takes =
                ip == local.ip() || (ip.is_unspecified() && ip.is_ipv4() == local.is_ipv4());
            takes && socket.address.port() == local.port() && !socket.is_retired()
        })
    }

    /// Takes what [`bequeath`](Self::bequeath) gave another process, or UDP sockets from anywhere.
    #[cfg(unix)]
    pub fn inherit(&self, descriptor: std::os::fd::OwnedFd) -> io::Result<()> {
        let handle = UdpSocket::from(descriptor);
        match handle.local_addr() {
            Ok(address) => self.state().add(address, Some(handle)),
            Err(_) => self.succession.add_predecessor(handle.into())?,
        }
        Ok(())
    }

    /// Copies of the sockets, and of the channels on which this process and those before it get the
    /// packets of their connections.
    #[cfg(unix)]
    pub fn bequeath(&self) -> io::Result<Vec<std::os::fd::OwnedFd>> {
        let state = self.state();
        let handles = state.sockets.iter().filter_map(|entry| entry.socket.handle.as_ref());
        let mut all =
            handles.map(|it| it.try_clone().map(Into::into)).collect::<io::Result<Vec<_>>>()?;
        if !all.is_empty() {
            all.extend(self.succession.channels()?);
        }
        Ok(all)
    }

    /// Whether another process has taken over the sockets.
    pub(super) fn has_successor(&self) -> bool {
        self.is_handing_over.load(Acquire) && self.succession.has_channel()
    }

    pub(super) fn key(&self) -> &Arc<Key> {
        self.key.get_or_init(|| Key::new().into())
    }

    pub(super) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// The sockets for the loop with this index that it does not have yet.
    pub(super) fn take_sockets(&self, index: usize) -> Vec<(Arc<Socket>, Inbox)> {
        let State { sockets, loops, .. } = &mut *self.state();
        let own = sockets.iter_mut().filter(|entry| entry.rank % *loops == index);
        own.filter_map(|entry| Some((entry.socket.clone(), entry.inbox.take()?))).collect()
    }

    pub(super) fn is_serving(&self) -> bool {
        self.state().sockets.iter().any(|entry| entry.inbox.is_none())
    }

    /// Takes `socket` off the list, if `is_done` still holds once nobody can change that.
    pub(super) fn release(&self, socket: &Arc<Socket>, is_done: impl FnOnce() -> bool) -> bool {
        let mut state = self.state();
        let is_done = is_done();
        state.sockets.retain(|entry| !is_done || !Arc::ptr_eq(&entry.socket, socket));
        self.changed.send_replace(());
        is_done
    }

    /// If the socket is gone or far behind, the datagram is lost, which QUIC makes up for.
    ///
    /// It must have arrived `at` that socket's address. Anyone can change the number in an ID, and would
    /// otherwise reach an address that a firewall keeps them from.
    pub(super) fn pass_on(&self, number: u16, at: SocketAddr, datagram: Datagram) {
        let state = self.state();
        let mail =
            state.at(at).find(|socket| socket.number == number).map(|socket| socket.mail.clone());
        drop(state);
        drop(mail.map(|mail| mail.try_send(Some(datagram))));
    }

    /// A datagram from the successor, which sends each to all of the processes before it.
    pub(super) fn deliver(&self, at: SocketAddr, datagram: Datagram) {
        if let Owner::Socket(number) = self.key().owner(&datagram.data) {
            self.pass_on(number, at, datagram);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn at(&self, address: SocketAddr) -> impl Iterator<Item = &Arc<Socket>> {
        self.sockets.iter().map(|entry| &entry.socket).filter(move |it| it.address == address)
    }

    fn add(&mut self, address: SocketAddr, handle: Option<UdpSocket>) {
        // A new number each time, since a socket's IDs are made from it.
        let mut numbers =
            std::iter::successors(Some(self.next_number), |it| Some(it.wrapping_add(1)));
        let is_free = |&number: &u16| self.sockets.iter().all(|it| it.socket.number != number);
        let (number, rank) =
            (numbers.find(is_free).expect("they never end"), self.at(address).count());
        self.next_number = number.wrapping_add(1);
        let ((mail, inbox), is_retired) = (mpsc::channel(PASSED_DATAGRAMS), false.into());
        let socket = Arc::new(Socket { number, address, handle, is_retired, mail });
        self.sockets.push(Entry { socket, rank, inbox: Some(inbox) });
    }
}

impl Socket {
    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Acquire)
    }

    /// A handle to it for the current loop.
    pub fn open(&self) -> io::Result<lapio::net::UdpSocket> {
        match &self.handle {
            Some(handle) => lapio::net::UdpSocket::from_std(handle.try_clone()?),
            None => BindOptions::new().reuse_port(true).udp(self.address),
        }
    }

    /// Says whether that worked, so that the path's MTU can be found by trying.
    pub fn forbid_fragments(&self) -> bool {
        self.handle.as_ref().is_none_or(|handle| os::udp::forbid_fragments(handle).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_datagram_is_passed_on_only_to_a_socket_at_the_address_that_it_came_to() {
        let [public, internal] = ["0.0.0.0:443", "0.0.0.0:8443"].map(|it| it.parse().unwrap());
        let ports = Ports::new(Shutdown::new(), Arc::default());
        [public, internal].into_iter().for_each(|address| ports.state().add(address, None));
        for (socket, mut inbox) in ports.take_sockets(0) {
            ports.pass_on(socket.number, public, Datagram::new("hello", public));
            assert_eq!(inbox.try_recv().is_ok(), socket.address == public);
        }
    }
}
