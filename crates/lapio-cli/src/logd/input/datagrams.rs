//! The event handler of a datagram socket. A datagram is one message, whatever the framing.

use super::{Intake, SharedIntake};
use crate::logd::framing::Frame;
use crate::logd::limits::{DATAGRAMS_PER_READ, DROP_BYTES, REPORT_INTERVAL, UDP_BUFFER_BYTES};
use crate::logd::metrics::Listener;
use crate::logd::os;
use crate::logd::record::Peer;
use crate::logd::sink::Origin;
use lapio::reactor::{Context, EventHandler, Interest, Reactor, Source};
use socket2::SockRef;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::{io, mem};

/// The least that a datagram costs the kernel's buffer, bookkeeping included.
const DATAGRAM_OVERHEAD: usize = 256;

pub trait DatagramSocket: 'static {
    fn source(&self) -> Source<'_>;

    fn receive(&self, buffer: &mut [u8]) -> io::Result<(usize, Option<SocketAddr>)>;

    /// Whether senders wait, rather than lose messages, while this is not read.
    fn senders_wait(&self) -> bool;

    /// The most that the kernel may hold for it.
    fn capacity(&self) -> usize {
        2 * UDP_BUFFER_BYTES
    }

    /// How many datagrams the kernel has dropped, if it tells.
    fn overflows(&self) -> Option<u64> {
        None
    }
}

impl DatagramSocket for UdpSocket {
    fn source(&self) -> Source<'_> {
        Source::from(self)
    }

    fn receive(&self, buffer: &mut [u8]) -> io::Result<(usize, Option<SocketAddr>)> {
        self.recv_from(buffer).map(|(len, peer)| (len, Some(peer)))
    }

    fn senders_wait(&self) -> bool {
        false
    }

    fn capacity(&self) -> usize {
        SockRef::from(self).recv_buffer_size().unwrap_or(0).max(2 * UDP_BUFFER_BYTES)
    }

    fn overflows(&self) -> Option<u64> {
        os::udp_overflows(self)
    }
}

pub struct Datagrams {
    socket: Box<dyn DatagramSocket>,
    origin: Origin,
    max_frame: usize,
    intake: SharedIntake,
    is_waiting: bool,
    /// Set once the server is stopping.
    reads_left: Option<usize>,
    /// Read, and dropped because the output was behind.
    shed: u64,
    /// What `shed` and the kernel's count were at the last report.
    reported: (u64, u64),
    report_is_due: bool,
}

impl Datagrams {
    pub(super) fn register(
        socket: Box<dyn DatagramSocket>,
        listener: Arc<Listener>,
        max_frame: usize,
        intake: &SharedIntake,
        reactor: &mut Reactor,
    ) -> io::Result<()> {
        let datagrams = Datagrams {
            socket,
            origin: Origin { listener, peer: Peer::new(None) },
            max_frame,
            intake: intake.clone(),
            is_waiting: false,
            reads_left: None,
            shed: 0,
            reported: (0, 0),
            report_is_due: false,
        };
        reactor.register(datagrams, Interest::READ).map(drop)
    }

    pub(super) fn drain(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        self.reads_left
            .get_or_insert(self.socket.capacity() / DATAGRAM_OVERHEAD / DATAGRAMS_PER_READ);
        self.wait_for_room(cx)
    }

    /// There is room in the spool, and it is first in the queue.
    pub(super) fn take_turn(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        self.is_waiting = false;
        cx.set_interest(Interest::READ)?;
        let read = self.read();
        match (&read, self.reads_left) {
            (_, None) => {}
            (Ok(()), Some(left @ 1..)) => {
                self.reads_left = Some(left - 1);
                self.wait_for_room(cx)?;
            }
            (_, Some(_)) => cx.close(),
        }
        read
    }

    fn wait_for_room(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        if !mem::replace(&mut self.is_waiting, true) {
            self.intake.borrow_mut().waiting.push_back(cx.id());
        }
        cx.set_interest(Interest::NONE)
    }

    /// Records a bounded number. Fails with `WouldBlock` once nothing is waiting.
    fn read(&mut self) -> io::Result<()> {
        let Intake { buffer, sink, pace, .. } = &mut *self.intake.borrow_mut();
        pace.note_datagram();
        for _ in 0..DATAGRAMS_PER_READ {
            let (len, peer) = self.socket.receive(buffer)?;
            let Some(frame) = Frame::new(&buffer[..len], self.max_frame) else { continue };
            if self.socket.senders_wait() || sink.spool.unwritten() < DROP_BYTES {
                self.origin.peer.set_address(peer);
                sink.arrived();
                sink.record(frame, &self.origin);
            } else {
                self.shed += 1;
            }
        }
        Ok(())
    }

    fn report_losses(&mut self) {
        let (shed, overflowed) = (self.shed, self.socket.overflows().unwrap_or(self.reported.1));
        let before = mem::replace(&mut self.reported, (shed, overflowed));
        if before != self.reported {
            let listener = &self.origin.listener;
            let new = (shed + overflowed).saturating_sub(before.0 + before.1);
            listener.received.add(new);
            listener.dropped.add(new);
            tracing::warn!(
                "{listener} has dropped {} datagrams in all: {shed} because the output was behind, \
                 {overflowed} because the socket's buffer was full",
                shed + overflowed,
            );
        }
    }
}

impl EventHandler for Datagrams {
    fn source(&self) -> Source<'_> {
        self.socket.source()
    }

    fn on_readable(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        if self.socket.senders_wait() {
            if self.intake.borrow().must_wait() {
                return self.wait_for_room(cx);
            }
        } else if !mem::replace(&mut self.report_is_due, true) {
            // Only traffic can cause drops, so an idle server sets no timer.
            cx.set_timeout(Some(REPORT_INTERVAL));
        }
        self.read()
    }

    fn on_timeout(&mut self, _: &mut Context<'_>) -> io::Result<()> {
        self.report_is_due = false;
        self.report_losses();
        Ok(())
    }

    fn on_close(mut self: Box<Self>, _: &mut Reactor, error: Option<io::Error>) {
        self.report_losses();
        if let Some(error) = error {
            tracing::error!("stopped reading from {}: {error}", self.origin.listener);
        }
    }
}
