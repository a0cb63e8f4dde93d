//! The task of a datagram socket. A datagram is one message, whatever the framing.

use super::intake::Intake;
use crate::logd::framing::Frame;
use crate::logd::limits::{REPORT_INTERVAL, STOP_DATAGRAMS, STOP_GLANCE};
use crate::logd::metrics::{Listener, Tally};
use crate::logd::record::Peer;
use crate::logd::sink::{Delivery, Origin};
use crate::logd::{os, until};
use futures_lite::FutureExt;
use lapio::Buf;
use lapio::net::UdpSocket;
use lapio::time::{now, timeout};
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use tokio::sync::watch;

pub enum DatagramSocket {
    Udp(UdpSocket),
    Local(os::LocalSocket),
}

type Arrivals = Vec<(Buf, Option<SocketAddr>)>;

impl DatagramSocket {
    async fn receive(&self) -> io::Result<Arrivals> {
        Ok(match self {
            Self::Udp(socket) => {
                socket.recv_many().await?.into_iter().map(|it| (it.data, Some(it.peer))).collect()
            }
            Self::Local(socket) => vec![(socket.recv().await?, None)],
        })
    }
}

struct Reader {
    socket: DatagramSocket,
    origin: Origin,
    intake: Rc<Intake>,
    /// Datagrams that the kernel has dropped, and all that have been, at the last report.
    reported: (u64, u64),
}

/// Reads until `drain`, and then what the kernel still holds.
pub async fn serve(
    socket: DatagramSocket,
    listener: Arc<Listener>,
    intake: Rc<Intake>,
    mut drain: watch::Receiver<bool>,
) {
    let delivery =
        if matches!(socket, DatagramSocket::Udp(_)) { Delivery::Lossy } else { Delivery::Patient };
    let origin = Origin { listener, peer: Peer::new(None), delivery };
    let mut reader = Reader { socket, origin, intake, reported: (0, 0) };
    let (mut drain, mut report_due) = (pin!(drain.wait_for(|&now| now)), None);
    loop {
        let stop = async {
            drop(drain.as_mut().await);
            None
        };
        let timer = async {
            until(report_due).await;
            Some(None)
        };
        match stop.or(timer).or(async { Some(Some(reader.socket.receive().await)) }).await {
            Some(Some(arrivals)) => {
                reader.record(arrivals).await;
                // Only traffic can cause drops, so an idle server sets no timer.
                report_due.get_or_insert_with(|| now() + REPORT_INTERVAL);
            }
            Some(None) => {
                report_due = None;
                reader.report_losses();
            }
            None => break,
        }
    }
    // Nothing is dropped now: these few can wait.
    reader.origin.delivery = Delivery::Patient;
    let (mut left, began) = (STOP_DATAGRAMS, now());
    while left > 0
        && now() - began < REPORT_INTERVAL
        && let Ok(arrivals) = timeout(STOP_GLANCE, reader.socket.receive()).await
    {
        left = left.saturating_sub(arrivals.as_ref().map_or(1, Vec::len));
        reader.take(arrivals);
    }
    reader.report_losses();
}

impl Reader {
    async fn record(&mut self, arrivals: io::Result<Arrivals>) {
        if self.origin.delivery == Delivery::Patient {
            self.intake.room().await;
        }
        self.take(arrivals);
    }

    fn take(&mut self, arrivals: io::Result<Arrivals>) {
        let (listener, Reader { origin, intake, .. }) = (self.origin.listener.clone(), &mut *self);
        let dropped = listener.dropped.get();
        intake.pace.borrow_mut().note_datagram();
        match arrivals {
            Ok(arrivals) => {
                intake
                    .read(&listener, |sink| {
                        for (bytes, peer) in &arrivals {
                            origin.peer.set_address(*peer);
                            Frame::new(bytes, intake.shared.max_frame)
                                .into_iter()
                                .for_each(|frame| sink.record(frame, origin));
                        }
                    })
                    .0
            }
            Err(error) => intake.shared.report_fault(format_args!("{listener}: {error}")),
        }
        if listener.dropped.get() > dropped {
            intake.shared.last_drop.send_replace(Some(now()));
        }
    }

    fn report_losses(&mut self) {
        let DatagramSocket::Udp(socket) = &self.socket else { return };
        let (listener, overflowed) =
            (&self.origin.listener, os::udp_overflows(socket).unwrap_or(self.reported.0));
        let new = overflowed.saturating_sub(self.reported.0);
        listener.add(Tally { received: new, dropped: new, ..Tally::default() });
        let all = listener.dropped.get();
        if std::mem::replace(&mut self.reported, (overflowed, all)).1 != all {
            self.intake.shared.last_drop.send_replace(Some(now()));
            tracing::warn!(
                "{listener} has dropped {all} datagrams in all: {} because the output was behind, \
                 {overflowed} because the socket's buffer was full",
                all - overflowed,
            );
        }
    }
}
