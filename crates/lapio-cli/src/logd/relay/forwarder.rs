//! Keeping a connection to the next server, and sending it the queue. After any failure it starts
//! again at the oldest message that was not acknowledged, so order is kept and nothing is lost.

use super::queue::{Position, Queue};
use super::reader::Reader;
use super::{Link, replies};
use crate::logd::limits::*;
use crate::logd::relp::LARGEST_NUMBER;
use futures_lite::FutureExt;
use lapio::net::{Keepalive, TcpStream};
use lapio::time::{now, sleep, timeout};
use lapio::tls::TlsStream;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::time::Instant;
use tokio::sync::{Notify, watch};

const OPEN: &str = "1 open 50 relp_version=0\nrelp_software=lapio\ncommands=syslog\n";

/// What has been sent and not acknowledged: one message by RELP, or else those of one send.
struct Sent {
    end: Position,
    messages: u64,
    is_acknowledged: bool,
    /// Without RELP: all the connection's bytes until its end, and when TCP was seen to have delivered it.
    total: u64,
    delivered: Option<Instant>,
}

pub struct Forwarder<'a> {
    queue: &'a Queue,
    link: watch::Receiver<Link>,
    reported: Cell<Position>,
    is_stopping: Cell<bool>,
    /// When a failure that still lasts was last reported.
    complained: Cell<Option<Instant>>,
}

impl<'a> Forwarder<'a> {
    pub fn new(queue: &'a Queue, link: watch::Receiver<Link>) -> Forwarder<'a> {
        let (reported, is_stopping, complained) = Default::default();
        Forwarder { queue, link, reported, is_stopping, complained }
    }

    /// Ends a moment after `stop`, or as soon as it has nothing to send or no way to.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let goodbye = async {
            stop.await;
            self.is_stopping.set(true);
            if self.complained.get().is_none() || self.queue.status.connected.get() > 0 {
                let _ = timeout(FORWARD_GOODBYE, self.queue.emptied()).await;
            }
        };
        goodbye.or(self.persist()).await;
        self.queue.status.connected.set(0);
    }

    async fn persist(&self) {
        let (mut link, mut delay, status) = (self.link.clone(), RETRY_DELAY, &self.queue.status);
        loop {
            let (current, before) = (link.borrow_and_update().clone(), status.forwarded.get());
            let target = &current.forwarding.target;
            let redirected = async {
                if link.wait_for(|new| new.forwarding.target != *target).await.is_err() {
                    pending().await
                }
                None
            };
            let failure = async { self.forward(&current).await.err() }.or(redirected).await;
            status.connected.set(0);
            let Some(error) = failure else { continue };
            if self.complained.get().is_none_or(|when| now() - when >= COMPLAINT_INTERVAL) {
                self.complained.set(Some(now()));
                tracing::warn!(
                    "cannot forward to {target}: {error}. Messages wait in {}",
                    status.name
                );
            }
            if self.is_stopping.get() {
                return;
            }
            delay = if status.forwarded.get() > before {
                RETRY_DELAY
            } else {
                FORWARD_RETRY.min(delay * 2)
            };
            sleep(delay).await;
        }
    }

    async fn forward(&self, link: &Link) -> io::Result<Infallible> {
        let connected = timeout(FORWARD_CONNECT_TIMEOUT, connect(link)).await;
        let stream = connected
            .map_err(|_| io::Error::other(format!("no answer in {FORWARD_CONNECT_TIMEOUT:?}")))??;
        self.queue.status.connected.set(1);
        let (window, moved, total) = Default::default();
        let is_relp = link.forwarding.target.is_relp;
        let session = Session {
            forwarder: self,
            stream,
            is_relp,
            first_number: Cell::new(2),
            window,
            moved,
            total,
        };
        let acknowledged = async {
            if is_relp { session.read_replies().await } else { session.watch_delivery().await }
        };
        acknowledged.or(session.send()).await
    }
}

async fn connect(Link { forwarding, tls }: &Link) -> io::Result<TcpStream> {
    let target = &forwarding.target;
    let stream = TcpStream::connect(format!("{}:{}", target.host, target.port)).await?;
    stream.set_nodelay(true)?;
    let _ = stream.set_keepalive(Some(Keepalive {
        idle: KEEPALIVE / 5,
        interval: KEEPALIVE / 20,
        probes: 4,
    }));
    stream.set_send_timeout(Some(FORWARD_TIMEOUT));
    stream.set_linger(GOODBYE_PATIENCE);
    if let Some(config) = tls {
        TlsStream::connect(stream.clone(), &target.host, config.clone()).await?;
    }
    if target.is_relp {
        stream.send(OPEN).await?;
        let mut held = Vec::new();
        loop {
            held.extend_from_slice(&receive(&stream).await?);
            if let Some(reply) = replies::next(&mut &held[..]).map_err(io::Error::other)? {
                reply.check().map_err(io::Error::other)?;
                break;
            }
        }
    }
    Ok(stream)
}

async fn receive(stream: &TcpStream) -> io::Result<lapio::Buf> {
    Some(stream.recv().await?)
        .filter(|bytes| !bytes.is_empty())
        .ok_or_else(|| io::Error::other("it closed the connection"))
}

struct Session<'a> {
    forwarder: &'a Forwarder<'a>,
    stream: TcpStream,
    is_relp: bool,
    window: RefCell<VecDeque<Sent>>,
    /// The RELP number of the first in the window.
    first_number: Cell<u32>,
    /// Told when the window has grown or shrunk.
    moved: Notify,
    /// The bytes that have been sent.
    total: Cell<u64>,
}

/// The number of the command that comes `count` after `number`.
fn after(number: u32, count: usize) -> u32 {
    ((number as usize - 1 + count) % LARGEST_NUMBER as usize) as u32 + 1
}

impl Session<'_> {
    async fn window_is(&self, wanted: impl Fn(usize) -> bool) {
        while !wanted(self.window.borrow().len()) {
            self.moved.notified().await;
        }
    }

    async fn send(&self) -> io::Result<Infallible> {
        let mut reader = Reader::new(self.forwarder.queue, &self.forwarder.reported);
        let (mut frames, mut digits) = (Vec::new(), itoa::Buffer::new());
        loop {
            self.window_is(|len| len < FORWARD_WINDOW).await;
            let mut messages = 0;
            let read = reader.next(|message, end| {
                if self.is_relp {
                    let mut window = self.window.borrow_mut();
                    frames.extend(
                        digits.format(after(self.first_number.get(), window.len())).as_bytes(),
                    );
                    frames.extend(b" syslog ");
                    window.push_back(Sent {
                        end,
                        messages: 1,
                        is_acknowledged: false,
                        total: 0,
                        delivered: None,
                    });
                }
                frames.extend(digits.format(message.len()).as_bytes());
                frames.push(b' ');
                frames.extend(message);
                frames.extend(self.is_relp.then_some(b'\n'));
                messages += 1;
            });
            let end = read.await?;
            self.total.set(self.total.get() + frames.len() as u64);
            if !self.is_relp && messages > 0 {
                let (total, delivered) = (self.total.get(), None);
                self.window.borrow_mut().push_back(Sent {
                    end,
                    messages,
                    is_acknowledged: false,
                    total,
                    delivered,
                });
            }
            // What was skipped goes with the message before it.
            match self.window.borrow_mut().back_mut() {
                Some(last) => last.end = end,
                None => self.forwarder.queue.release(end, 0),
            }
            self.moved.notify_waiters();
            if messages > 0 {
                self.stream.send(lapio::Buf::copy_from_slice(&frames)).await?;
            }
            frames.clear();
        }
    }

    /// Releases the oldest, as far as they are acknowledged.
    fn release(&self) {
        let (mut window, mut released) = (self.window.borrow_mut(), None);
        while let Some(sent) = window.pop_front_if(|sent| sent.is_acknowledged) {
            self.first_number.set(after(self.first_number.get(), 1));
            released = Some((sent.end, sent.messages + released.map_or(0, |(_, earlier)| earlier)));
        }
        if let Some((end, messages)) = released {
            self.forwarder.queue.release(end, messages);
            self.moved.notify_waiters();
            if self.forwarder.complained.take().is_some() {
                tracing::warn!(
                    "forwarding to {} again",
                    self.forwarder.link.borrow().forwarding.target
                );
            }
        }
    }

    async fn read_replies(&self) -> io::Result<Infallible> {
        let mut held = Vec::new();
        loop {
            let silence = async {
                self.window_is(|len| len > 0).await;
                sleep(FORWARD_TIMEOUT).await;
                Err(io::Error::other(format!("it acknowledged nothing for {FORWARD_TIMEOUT:?}")))
            };
            held.extend_from_slice(&receive(&self.stream).or(silence).await?);
            let mut rest = &held[..];
            let outcome = self.note_replies(&mut rest);
            self.release();
            outcome.map_err(io::Error::other)?;
            held.drain(..held.len() - rest.len());
        }
    }

    fn note_replies(&self, bytes: &mut &[u8]) -> Result<(), String> {
        let mut window = self.window.borrow_mut();
        while let Some(reply) = replies::next(bytes)? {
            let index = (u64::from(reply.number)
                + u64::from(LARGEST_NUMBER - self.first_number.get()))
                % u64::from(LARGEST_NUMBER);
            let sent =
                window.get_mut(index as usize).ok_or("it answered a message that was not sent")?;
            reply.check()?;
            sent.is_acknowledged = true;
        }
        Ok(())
    }

    /// Plain syslog has no replies, so this goes by what the server's TCP has acknowledged.
    async fn watch_delivery(&self) -> io::Result<Infallible> {
        let closed = async {
            loop {
                receive(&self.stream).await?;
            }
        };
        let delivered = async {
            loop {
                self.window_is(|len| len > 0).await;
                sleep(CURSOR_INTERVAL).await;
                // TLS makes what is outstanding seem more, which errs on the safe side.
                let outstanding =
                    self.stream.queued_bytes() + self.stream.unacknowledged_bytes().unwrap_or(0);
                let arrived = self.total.get().saturating_sub(outstanding as u64);
                let grace =
                    if self.forwarder.is_stopping.get() { CURSOR_INTERVAL } else { FORWARD_GRACE };
                for sent in
                    self.window.borrow_mut().iter_mut().take_while(|sent| sent.total <= arrived)
                {
                    sent.is_acknowledged = now() - *sent.delivered.get_or_insert_with(now) >= grace;
                }
                self.release();
            }
        };
        closed.or(delivered).await
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        // A server logs an end with no `close` as a fault.
        if self.is_relp && self.window.borrow().is_empty() {
            drop(self.stream.send(format!("{} close 0\n", self.first_number.get())));
        } else if !self.window.borrow().is_empty() {
            // What it has yet to take will be sent again, and must not arrive after that.
            self.stream.abort();
        }
    }
}
