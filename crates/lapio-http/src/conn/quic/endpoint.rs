//! One socket on its loop: it sorts the datagrams that arrive, and lets new connections in.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::BytesMut;
use futures_util::FutureExt;
use lapio::net::{Datagram, UdpSocket};
use lapio::task::{JoinSet, yield_now};
use lapio::time::{self, Sleep};
use lapio::{Buf, Op};
use quinn_proto::{DatagramEvent, EcnCodepoint, Incoming, ServerConfig};

use super::connection::{self, Connection, Shared};
use super::ids::Owner;
use super::ports::{Inbox, Ports, Socket};
use super::resets::Resets;
use super::{Application, Newest, settings};
use crate::counters::Metric;
use crate::limits::DAWDLING;
use crate::limits::http3::{
    DATAGRAM_BYTES, DATAGRAMS_A_TURN, HANDSHAKE_DATAGRAMS, HANDSHAKES, HANDSHAKES_WITHOUT_RETRY,
    PREDECESSOR_CHECK, QUEUED_BYTES, SOCKET_BUFFER_BYTES,
};

pub struct Endpoint {
    shared: Rc<Shared>,
    socket: Arc<Socket>,
    inbox: Inbox,
    newest: Newest,
    current: Option<Current>,
    /// `None` once another process reads the socket.
    receiving: Option<Op<Vec<Datagram>>>,
    connections: JoinSet<()>,
    resets: Resets,
    /// While it is retired, the next look at whether earlier processes still need it.
    next_look: Option<Sleep>,
    /// The datagrams of this turn, or work that costs as much.
    work: usize,
}

/// What new connections get.
struct Current {
    application: Rc<dyn Application>,
    certificates: u64,
    config: Arc<ServerConfig>,
}

enum Arrival {
    Received(Vec<Datagram>),
    PassedOn(Vec<Datagram>),
}

impl Endpoint {
    pub async fn run(ports: Arc<Ports>, socket: Arc<Socket>, inbox: Inbox, newest: Newest) {
        let udp = match open(&socket) {
            Ok(udp) => udp,
            Err(error) => {
                tracing::warn!("a loop cannot serve HTTP/3 at {}: {error}", socket.address);
                ports.release(&socket, || true);
                return;
            }
        };
        let config = settings::endpoint(ports.key().clone(), socket.number).into();
        let quic = quinn_proto::Endpoint::new(config, None, socket.forbid_fragments(), None);
        let (receiving, shutdown) = (Some(udp.recv_many()), ports.shutdown.clone());
        let shared = Rc::new(Shared {
            ports,
            address: socket.address,
            udp: udp.into(),
            quic: quic.into(),
            links: RefCell::default(),
            handshakes: Cell::new(0),
            packets: Cell::default(),
        });
        let (current, connections, next_look) = (None, JoinSet::new(), None);
        let mut endpoint = Endpoint {
            shared,
            socket,
            inbox,
            newest,
            current,
            receiving,
            connections,
            resets: Resets::default(),
            next_look,
            work: 0,
        };
        let mut stopping = pin!(shutdown.triggered());
        while let Some(arrival) = poll_fn(|cx| {
            let is_stopping = shutdown.is_triggered() || stopping.poll_unpin(cx).is_ready();
            endpoint.poll_arrival(is_stopping, cx)
        })
        .await
        {
            endpoint.take(arrival).await;
        }
    }

    /// `None` once it has no more to do.
    fn poll_arrival(&mut self, is_stopping: bool, cx: &mut Context) -> Poll<Option<Arrival>> {
        if is_stopping && self.receiving.is_some() && self.shared.ports.has_successor() {
            self.stop_receiving();
        }
        let mut mail = Vec::new();
        if self.inbox.poll_recv_many(cx, &mut mail, DATAGRAMS_A_TURN).is_ready() {
            return Poll::Ready(Some(Arrival::PassedOn(mail.into_iter().flatten().collect())));
        }
        while let Poll::Ready(Some(_)) = self.connections.poll_join_next(cx) {}
        if self.connections.is_empty() && (is_stopping || self.is_obsolete(cx)) {
            return Poll::Ready(None);
        }
        let Some(Poll::Ready(received)) = self.receiving.as_mut().map(|op| op.poll_unpin(cx))
        else {
            self.work = 0;
            return Poll::Pending;
        };
        self.receiving = Some(self.shared.udp.borrow().recv_many());
        // An error is about one datagram, such as one that was sent and refused.
        Poll::Ready(Some(Arrival::Received(received.unwrap_or_default())))
    }

    /// A socket that is retired still brings the packets of earlier processes, so it stays for them.
    fn is_obsolete(&mut self, cx: &mut Context) -> bool {
        let (ports, socket) = (&self.shared.ports, &self.socket);
        while socket.is_retired()
            && self.next_look.as_mut().is_none_or(|timer| timer.poll_unpin(cx).is_ready())
        {
            if !ports.succession.has_predecessors() && ports.release(socket, || socket.is_retired())
            {
                return true;
            }
            self.next_look = Some(time::sleep(PREDECESSOR_CHECK));
        }
        false
    }

    /// A receive that is dropped would still take the next datagrams, so its handle is replaced.
    fn stop_receiving(&mut self) {
        self.receiving = None;
        if let Ok(udp) = open(&self.socket) {
            self.shared.udp.replace(udp);
        }
    }

    async fn take(&mut self, arrival: Arrival) {
        let datagrams = match arrival {
            Arrival::Received(datagrams) => datagrams,
            Arrival::PassedOn(datagrams) => {
                // They may have been sent after this turn's look at the cached files.
                yield_now().await;
                datagrams
            }
        };
        let now = time::now();
        self.work += 1;
        for datagram in &datagrams {
            for bytes in datagram.segments().filter(|bytes| bytes.len() <= DATAGRAM_BYTES) {
                // The panic hook has reported it, and the other connections go on.
                let _ = panic::catch_unwind(AssertUnwindSafe(|| self.sort(datagram, bytes, now)));
                self.work += 1;
            }
        }
        if self.work >= DATAGRAMS_A_TURN {
            self.work = 0;
            yield_now().await;
        }
    }

    #[inline]
    fn sort(&mut self, datagram: &Datagram, bytes: &[u8], now: Instant) {
        let (ports, at) = (&self.shared.ports, self.socket.address);
        match ports.key().owner(bytes) {
            Owner::Socket(number) if number != self.socket.number => {
                let mut single = datagram.reply(Buf::copy_from_slice(bytes));
                single.ecn = datagram.ecn;
                return ports.pass_on(number, at, single);
            }
            Owner::Stranger if ports.succession.pass_back(at, datagram, bytes) => return,
            Owner::Unclear => drop(ports.succession.pass_back(at, datagram, bytes)),
            _ => {}
        }
        if bytes.first().is_some_and(|first| first & 0x80 != 0) {
            self.catch_up();
        }
        let ecn = datagram.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8));
        let (copy, mut reply) = (BytesMut::from(bytes), Vec::new());
        let mut quic = self.shared.quic.borrow_mut();
        let event = quic.handle(now, datagram.peer, datagram.local, ecn, copy, &mut reply);
        drop(quic);
        let transmit = match event {
            Some(DatagramEvent::ConnectionEvent(handle, event)) => {
                return self.shared.dispatch(handle, event);
            }
            Some(DatagramEvent::NewConnection(incoming)) => self.admit(incoming, now, &mut reply),
            Some(DatagramEvent::Response(transmit)) => {
                self.resets.may_answer(bytes, now).then_some(transmit)
            }
            None => None,
        };
        if let Some(transmit) = transmit {
            self.shared.send(&transmit, reply.into());
        }
    }

    /// Follows a change of the settings or of the certificates.
    fn catch_up(&mut self) {
        let application = (self.newest)();
        let Some(tls) = application.tls() else { return };
        let (certificates, earlier) = (tls.version(), self.current.as_ref());
        if earlier.is_none_or(|earlier| {
            earlier.certificates != certificates || !Rc::ptr_eq(&earlier.application, &application)
        }) {
            let (limits, earlier) =
                (&application.resources().limits, earlier.map(|it| &*it.config));
            let config = Arc::new(settings::server(&tls.get(), limits, earlier));
            self.shared.quic.borrow_mut().set_server_config(Some(config.clone()));
            self.current = Some(Current { application, certificates, config });
        }
    }

    /// Gives what to answer, unless a connection does that.
    fn admit(
        &mut self,
        incoming: Incoming,
        now: Instant,
        reply: &mut Vec<u8>,
    ) -> Option<quinn_proto::Transmit> {
        let application =
            self.current.as_ref().expect("it has a configuration").application.clone();
        let (resources, ports) = (application.resources(), &self.shared.ports);
        let (waits, counters) = (&resources.waits, &resources.recorder.counters);
        let mut quic = self.shared.quic.borrow_mut();
        self.work += HANDSHAKE_DATAGRAMS;
        if self.socket.is_retired() || (ports.shutdown.is_triggered() && !ports.has_successor()) {
            return Some(quic.refuse(incoming, reply));
        }
        let is_full = ports.connections.load(Relaxed) >= resources.limits.connections;
        // Nobody loses a place to an address that may be forged.
        if (is_full || self.shared.handshakes.get() >= HANDSHAKES_WITHOUT_RETRY)
            && !incoming.remote_address_validated()
        {
            counters.add(Metric::Retries, 1);
            return quic.retry(incoming, reply).map_err(|it| quic.ignore(it.into_incoming())).ok();
        }
        let is_flooded = self.shared.handshakes.get() >= HANDSHAKES;
        if is_full || is_flooded {
            let made_room = if is_flooded {
                waits.handshakes.end_oldest(DAWDLING)
            } else {
                application.make_room()
            };
            counters.add(if made_room { Metric::Evicted } else { Metric::Refused }, 1);
            if !made_room {
                return Some(quic.refuse(incoming, reply));
            }
        }
        match quic.accept(incoming, now, reply, None) {
            Ok((handle, accepted)) => {
                let connection = Connection::new(self.shared.clone(), handle, accepted, now);
                self.connections.spawn(application.clone().serve(connection));
                None
            }
            Err(error) => {
                counters.add(Metric::TlsFailures, connection::is_tls_failure(&error.cause).into());
                error.response
            }
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.shared.ports.release(&self.socket, || true);
    }
}

fn open(socket: &Socket) -> io::Result<UdpSocket> {
    let udp = socket.open()?;
    udp.set_coalescing(true)?;
    udp.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    udp.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    udp.set_max_queued_bytes(QUEUED_BYTES);
    Ok(udp)
}
