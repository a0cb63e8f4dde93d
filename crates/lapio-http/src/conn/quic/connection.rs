//! One QUIC connection: its timer, and the packets that it sends.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use bytes::Bytes;
use futures_util::FutureExt;
use lapio::Buf;
use lapio::net::{Datagram, Ecn, UdpSocket};
use lapio::time::{self, Sleep};
use quinn_proto::{
    ConnectionError, ConnectionEvent, ConnectionHandle, EndpointEvent, Transmit, VarInt,
};

use super::congestion;
use super::ports::Ports;
use crate::limits::http3::{CLOSING, RUN_DATAGRAMS, RUNS_A_TURN};

/// What a socket's connections share with its endpoint.
pub(super) struct Shared {
    pub ports: Arc<Ports>,
    pub address: SocketAddr,
    pub udp: RefCell<UdpSocket>,
    pub quic: RefCell<quinn_proto::Endpoint>,
    /// By the connections' handles.
    pub links: RefCell<Vec<Option<Link>>>,
    /// Those that are under way.
    pub handshakes: Cell<usize>,
    /// Where packets are made. It is kept for its memory.
    pub packets: Cell<Vec<u8>>,
}

pub(super) struct Link {
    quic: Rc<RefCell<quinn_proto::Connection>>,
    /// Taken by the first packet since the connection's task was last polled.
    waker: Option<Waker>,
}

/// Dropping it forgets the connection, whose client gets a stateless reset for any further packet.
pub struct Connection {
    quic: Rc<RefCell<quinn_proto::Connection>>,
    shared: Rc<Shared>,
    handle: ConnectionHandle,
    timer: Sleep,
    is_counted_as_handshake: bool,
    /// Until then, a client that has not had the server's close is sent it again.
    closing: Option<Instant>,
}

impl Shared {
    #[inline]
    pub fn dispatch(&self, handle: ConnectionHandle, event: ConnectionEvent) {
        if let Some(link) = &mut self.links.borrow_mut()[handle.0] {
            link.waker.take().into_iter().for_each(Waker::wake);
            link.quic.borrow_mut().handle_event(event);
        }
    }

    fn send_run(&self, quic: &mut quinn_proto::Connection, now: Instant) -> bool {
        let mut packets = self.packets.take();
        let transmit = quic.poll_transmit(now, RUN_DATAGRAMS, &mut packets);
        if let Some(transmit) = &transmit {
            // The kernel nearly always takes them at once, and then their memory comes back.
            let bytes = Bytes::from(packets);
            self.send(transmit, bytes.clone().into());
            packets = bytes.try_into_mut().map(Vec::from).unwrap_or_default();
        }
        packets.clear();
        self.packets.set(packets);
        transmit.is_some()
    }

    /// A datagram that cannot be sent is as one that is lost on the way.
    pub fn send(&self, transmit: &Transmit, bytes: Buf) {
        let mut datagram = Datagram::new(bytes, transmit.destination);
        datagram.local = transmit.src_ip.filter(|_| self.address.ip().is_unspecified());
        // No other mark is ever asked for.
        datagram.ecn = transmit.ecn.map(|_| Ecn::Ect0);
        datagram.segment_size = transmit.segment_size.map(|size| size as u16);
        drop(self.udp.borrow().send_many([datagram]));
    }
}

impl Connection {
    pub(super) fn new(
        shared: Rc<Shared>,
        handle: ConnectionHandle,
        quic: quinn_proto::Connection,
        now: Instant,
    ) -> Self {
        let (quic, mut links) = (Rc::new(RefCell::new(quic)), shared.links.borrow_mut());
        let len = links.len().max(handle.0 + 1);
        links.resize_with(len, || None);
        links[handle.0] = Some(Link { quic: quic.clone(), waker: None });
        drop(links);
        shared.handshakes.update(|count| count + 1);
        shared.ports.connections.fetch_add(1, Relaxed);
        let timer = time::sleep_until(now);
        Connection { quic, shared, handle, timer, is_counted_as_handshake: true, closing: None }
    }

    /// The protocol's state. Whoever changes it calls [`flush`](Self::flush).
    pub fn quic(&self) -> &RefCell<quinn_proto::Connection> {
        &self.quic
    }

    pub fn local_addr(&self) -> SocketAddr {
        let address = self.shared.address;
        SocketAddr::new(self.quic.borrow().local_ip().unwrap_or(address.ip()), address.port())
    }

    /// Acts on the timers that are due, and has the task woken by the next packet.
    pub fn catch_up(&mut self, now: Instant, cx: &Context) {
        let mut quic = self.quic.borrow_mut();
        if quic.poll_timeout().is_some_and(|due| due <= now) {
            quic.handle_timeout(now);
        }
        if self.is_counted_as_handshake && !quic.is_handshaking() {
            self.is_counted_as_handshake = false;
            self.shared.handshakes.update(|count| count - 1);
        }
        if let Some(link) = &mut self.shared.links.borrow_mut()[self.handle.0] {
            link.waker.get_or_insert_with(|| cx.waker().clone());
        }
    }

    /// Sends what can be sent, and has the task woken when there is more to do, or at `deadline`.
    pub fn flush(&mut self, deadline: Option<Instant>, cx: &mut Context) {
        let mut has_more = self.transmit();
        if let Some(due) = self.quic.borrow_mut().poll_timeout().into_iter().chain(deadline).min() {
            self.timer.reset(due);
            has_more |= self.timer.poll_unpin(cx).is_ready();
        }
        if has_more {
            cx.waker().wake_by_ref();
        }
    }

    /// Sends what is still to be sent, and then the close, unless the connection has ended already.
    pub fn close(&mut self, code: VarInt, reason: &'static str) {
        self.transmit();
        let (mut quic, now) = (self.quic.borrow_mut(), time::now());
        let is_established = !quic.is_closed() && !quic.is_handshaking();
        self.closing = is_established.then(|| now + CLOSING);
        quic.close(now, code, reason.into());
        drop(quic);
        self.transmit();
    }

    /// Waits out the closing period (RFC 9000, section 10.2). Without it, a client whose packets cross
    /// the close would get a stateless reset, and could take that for a failure.
    pub fn poll_closing(&mut self, cx: &mut Context) -> Poll<()> {
        let now = time::now();
        let Some(end) = self.closing.filter(|&end| now < end) else { return Poll::Ready(()) };
        self.catch_up(now, cx);
        self.flush(Some(end), cx);
        if self.quic.borrow().is_drained() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Says whether it stopped only to give others a turn.
    fn transmit(&mut self) -> bool {
        let (mut quic, now) = (self.quic.borrow_mut(), time::now());
        while let Some(event) = quic.poll_endpoint_events().filter(|event| !event.is_drained()) {
            let answer = self.shared.quic.borrow_mut().handle_event(self.handle, event);
            answer.into_iter().for_each(|answer| quic.handle_event(answer));
        }
        if quic.is_closed() {
            return congestion::lifted(|| self.shared.send_run(&mut quic, now));
        }
        (0..RUNS_A_TURN).all(|_| self.shared.send_run(&mut quic, now))
    }

    pub fn wire(&self) -> Wire {
        Wire(self.shared.clone())
    }
}

/// The way out, for an application that sends in the middle of its work.
pub struct Wire(Rc<Shared>);

impl Wire {
    /// Sends as many packets as one system call takes, and says whether there were any that may go.
    pub fn send_run(&self, quic: &mut quinn_proto::Connection) -> bool {
        self.0.send_run(quic, time::now())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Connection { shared, handle, .. } = &*self;
        shared.links.borrow_mut()[handle.0] = None;
        shared.quic.borrow_mut().handle_event(*handle, EndpointEvent::drained());
        shared.handshakes.update(|count| count - usize::from(self.is_counted_as_handshake));
        shared.ports.connections.fetch_sub(1, Relaxed);
    }
}

/// Whether either side has sent a TLS alert (RFC 9001, section 4.8).
pub fn is_tls_failure(error: &ConnectionError) -> bool {
    let code = match error {
        ConnectionError::TransportError(error) => error.code,
        ConnectionError::ConnectionClosed(close) => close.error_code,
        _ => return false,
    };
    u64::from(code) >> 8 == 1
}
