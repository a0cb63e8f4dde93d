//! A stream's queue of sends, which go out whole and in call order.
//!
//! An outbox is either [held](super::holding), or has one request in flight to move it along.

use super::datagram::Queued;
use super::endpoint::{EndpointKind, Phase, closed};
use super::joining::Joined;
use super::progress::Progress;
use super::{Engine, Purpose, cipher, duplicate, limits};
use lapio_driver::buf::{Buf, BufMut};
use lapio_driver::proactor::{Handle, HandleKind, Outcome, Request, Started};
use lapio_driver::reactor::Interest;
use lapio_driver::slots::Key;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};

pub(crate) enum Content {
    Bytes(Buf),
    /// Bytes that the cipher has yet to encrypt.
    Plaintext(Buf),
    File {
        file: Handle,
        offset: u64,
        len: u64,
    },
    Datagram(Box<Queued>),
    /// Nothing, once the socket is writable.
    Room,
    Shutdown,
}

impl Content {
    #[inline]
    pub fn memory(&self) -> usize {
        match self {
            Content::Bytes(data) | Content::Plaintext(data) => data.len(),
            Content::Datagram(queued) => queued.datagram.data.len(),
            Content::File { .. } | Content::Room | Content::Shutdown => 0,
        }
    }
}

pub(super) struct Parcel {
    pub content: Content,
    pub waiter: Option<Key>,
}

#[derive(Default)]
pub(super) struct Outbox {
    pub queue: VecDeque<Parcel>,
    pub joined: Joined,
    pub bytes: usize,
    pub is_held: bool,
    pub request: Option<Key>,
    pub progress: Progress,
}

impl Outbox {
    pub fn sends(&self) -> usize {
        self.queue.len() + self.joined.waiters.len()
    }

    /// A long queue is taken on trust, or checking would take quadratic time.
    fn counts_its_bytes(&self) -> bool {
        let queued = self.queue.iter().map(|parcel| parcel.content.memory());
        self.queue.len() > 64 || queued.sum::<usize>() == self.bytes
    }
}

impl Engine {
    #[inline]
    pub(super) fn enqueue(&mut self, key: Key, content: Content, waiter: Option<Key>) {
        self.seal_joined(key);
        let endpoint = &mut self.endpoints[key];
        endpoint.sent_a_file |= matches!(content, Content::File { .. });
        let content = match content {
            Content::Bytes(data) if endpoint.cipher.is_some() => Content::Plaintext(data),
            other => other,
        };
        let outbox = self.outbox_or_new(key);
        outbox.bytes += content.memory();
        outbox.queue.push_back(Parcel { content, waiter });
    }

    /// Sends from the front of the queue until it is empty or a request is in flight. `blocked`
    /// says that the socket has just refused bytes, so offering more would be a wasted call.
    pub(super) fn pump(&mut self, key: Key, mut blocked: bool) {
        let Some(outbox) = self.endpoints.get_mut(key).and_then(|e| e.outbox.as_mut()) else {
            return;
        };
        assert!(outbox.request.is_none(), "two requests at once would mix a stream's sends");
        outbox.is_held = false;
        self.seal_joined(key);
        debug_assert!(self.outbox(key).counts_its_bytes());
        let mut allowance = limits::INLINE_SEND;
        while let Some(endpoint) = self.endpoints.get_mut(key)
            && let Some(outbox) = &mut endpoint.outbox
        {
            let stream = endpoint.handle.as_ref().expect("closing ends all work");
            let must_wait = blocked || allowance == 0;
            let request = match outbox.queue.front().map(|parcel| &parcel.content) {
                None => return self.on_all_sent(key),
                Some(content) if cipher::goes_first(&endpoint.cipher, content) => {
                    self.encrypt_front(key);
                    continue;
                }
                Some(Content::Plaintext(_)) => unreachable!("the cipher goes first"),
                Some(Content::Shutdown) => {
                    self.send_fin(key);
                    continue;
                }
                Some(Content::Bytes(data)) if data.is_empty() => {
                    self.finish_parcel(key);
                    continue;
                }
                Some(Content::File { len: 0, .. }) => {
                    self.finish_parcel(key);
                    continue;
                }
                Some(Content::Datagram(_)) => {
                    if self.pump_datagrams(key, &mut allowance) {
                        continue;
                    } else {
                        return;
                    }
                }
                // Each write is a trip to a thread, which costs more than a copy.
                Some(Content::Bytes(data))
                    if stream.kind() == HandleKind::Blocking
                        && data.len() < limits::JOINED_SENDS =>
                {
                    let mut pieces = Pieces::new();
                    let (total, _) = gather(&outbox.queue, limits::JOINED_SENDS, &mut pieces);
                    let mut joined = BufMut::with_capacity(total);
                    pieces.iter().for_each(|piece| joined.extend_from_slice(piece));
                    Request::Send { stream: stream.clone(), data: joined.freeze() }
                }
                Some(Content::Bytes(data)) if must_wait => {
                    Request::Send { stream: stream.clone(), data: data.clone() }
                }
                Some(Content::Bytes(_)) => {
                    let (offered, result) = {
                        let mut pieces = Pieces::new();
                        let (offered, more) = gather(&outbox.queue, allowance, &mut pieces);
                        (offered, self.proactor.try_send(stream, &pieces, more))
                    };
                    blocked = !matches!(result, Ok(count) if count == offered);
                    allowance -= offered;
                    self.account(key, result.map(Outcome::Count));
                    continue;
                }
                Some(Content::Room) => {
                    Request::Ready { handle: stream.clone(), interest: Interest::WRITE }
                }
                Some(Content::File { .. }) if must_wait => {
                    Request::Ready { handle: stream.clone(), interest: Interest::WRITE }
                }
                Some(&Content::File { ref file, offset, len }) if endpoint.cipher.is_some() => {
                    cipher::read_request(file, offset, len)
                }
                Some(&Content::File { ref file, offset, len }) => {
                    Request::SendFile { stream: stream.clone(), file: file.clone(), offset, len }
                }
            };
            let is_blocking = stream.kind() == HandleKind::Blocking;
            match self.proactor.start(request, || Purpose::Outbox(key)) {
                Started::InFlight(request) => {
                    outbox.request = Some(request);
                    if outbox.progress.check.is_none() && !is_blocking {
                        self.watch_progress(key);
                    }
                    return;
                }
                Started::Done(result) => {
                    if let Ok(Outcome::Count(count)) = result {
                        allowance = allowance.saturating_sub(count);
                    }
                    blocked = !self.account(key, result);
                }
            }
        }
    }

    pub(super) fn on_sent(&mut self, key: Key, result: io::Result<Outcome>) {
        let Some(outbox) = self.endpoints.get_mut(key).and_then(|e| e.outbox.as_mut()) else {
            return;
        };
        outbox.request = None;
        if matches!(self.endpoints[key].kind, EndpointKind::Udp | EndpointKind::Datagram) {
            if self.follow_datagrams(key, Started::Done(result)) {
                self.pump(key, false);
            }
            return;
        }
        let has_room = self.account(key, result);
        self.pump(key, !has_room);
    }

    /// Takes what was sent off the queue, and says whether the socket may have room for more.
    pub(super) fn account(&mut self, key: Key, result: io::Result<Outcome>) -> bool {
        let mut count = match result {
            Ok(Outcome::Count(0)) => {
                let message = "the file ended before the range that was to be sent";
                self.fail_sending(key, io::Error::new(ErrorKind::UnexpectedEof, message));
                return false;
            }
            Ok(Outcome::Count(count)) => count,
            Ok(Outcome::Filled(part)) if part.is_empty() => {
                return self.account(key, Ok(Outcome::Count(0)));
            }
            Ok(Outcome::Filled(part)) => {
                self.outbox(key).take_file_part(part.freeze());
                return true;
            }
            Ok(_ready) => {
                if matches!(self.outbox(key).queue[0].content, Content::Room) {
                    self.finish_parcel(key);
                }
                return true;
            }
            Err(error) => {
                if error.kind() != ErrorKind::WouldBlock {
                    self.fail_sending(key, error);
                }
                return false;
            }
        };
        while count > 0 {
            let outbox = self.outbox(key);
            outbox.progress.note();
            let left = match &mut outbox.queue[0].content {
                Content::Bytes(data) => {
                    let step = count.min(data.len());
                    data.advance(step);
                    outbox.bytes -= step;
                    count -= step;
                    data.len() as u64
                }
                Content::File { offset, len, .. } => {
                    *offset += count as u64;
                    *len -= std::mem::take(&mut count) as u64;
                    *len
                }
                _ => unreachable!("only bytes are counted"),
            };
            if left > 0 {
                return false;
            }
            self.finish_parcel(key);
        }
        true
    }

    #[inline]
    pub(super) fn outbox_or_new(&mut self, key: Key) -> &mut Outbox {
        let endpoint = &mut self.endpoints[key];
        endpoint.outbox.get_or_insert_with(|| {
            endpoint.is_unused = false;
            self.owed += 1;
            self.spare_outboxes.pop().unwrap_or_default()
        })
    }

    #[inline]
    pub(super) fn outbox(&mut self, key: Key) -> &mut Outbox {
        self.endpoints[key].outbox.as_mut().expect("something is queued")
    }

    fn finish_parcel(&mut self, key: Key) {
        self.end_parcel(key, Ok(Outcome::Done));
    }

    /// Takes the first send off the queue, with this result.
    pub(super) fn end_parcel(&mut self, key: Key, result: io::Result<Outcome>) {
        let outbox = self.outbox(key);
        let Some(Parcel { content, waiter }) = outbox.queue.pop_front() else { return };
        outbox.bytes -= content.memory();
        outbox.progress.note();
        if let Some(waiter) = waiter {
            self.resolve(waiter, result);
        }
    }

    fn send_fin(&mut self, key: Key) {
        let endpoint = &self.endpoints[key];
        if !endpoint.fin_sent && endpoint.kind.is_connection() {
            match self.call_on(key, |socket| Request::ShutdownWrite { socket }) {
                Ok(_) => self.endpoints[key].fin_sent = true,
                // The peer has gone, and every byte had been accepted. A receive will tell how.
                Err(error) if error.kind() == ErrorKind::NotConnected => {}
                Err(error) => return self.fail_sending(key, error),
            }
        }
        self.finish_parcel(key);
    }

    fn on_all_sent(&mut self, key: Key) {
        self.remove_outbox(key, None);
        self.wake_detacher(key);
        if matches!(self.endpoints[key].phase, Phase::Flushing) {
            self.linger(key);
        }
    }

    /// Fails this send and all later ones.
    pub(super) fn fail_sending(&mut self, key: Key, error: io::Error) {
        use ErrorKind::*;
        let peer_is_gone = match error.kind() {
            BrokenPipe => true,
            // A file on a network fails in these ways too.
            ConnectionReset | ConnectionAborted | NotConnected | TimedOut => {
                self.endpoints[key].kind != EndpointKind::Tcp || !self.is_connected(key)
            }
            _ => false,
        };
        // A peer that is still there must not take what it got for the whole.
        if !peer_is_gone || !self.endpoints[key].is_open() {
            return self.abort(key, error);
        }
        // The socket stays, since what the peer sent first can still be received.
        self.remove_outbox(key, Some(&error));
        self.endpoints[key].send_error.get_or_insert(error);
    }

    /// Ends the outbox, failing what is left in it with `error`.
    pub(super) fn remove_outbox(&mut self, key: Key, error: Option<&io::Error>) {
        self.seal_joined(key);
        let Some(mut outbox) = self.endpoints[key].outbox.take() else { return };
        self.owed -= 1;
        if let Some(check) = outbox.progress.check {
            self.timers.remove(check);
        }
        debug_assert!(outbox.queue.is_empty() || error.is_some() || !self.endpoints[key].is_open());
        while let Some(Parcel { waiter, .. }) = outbox.queue.pop_front() {
            if let Some(waiter) = waiter {
                self.resolve(waiter, Err(error.map_or_else(closed, duplicate)));
            }
        }
        let room = outbox.queue.capacity().max(outbox.joined.waiters.capacity());
        let spares = self.spare_outboxes.len();
        if limits::SPARE_OUTBOXES.iter().any(|most| spares < most.0 && room <= most.1) {
            (outbox.bytes, outbox.is_held, outbox.request, outbox.progress) = Default::default();
            self.spare_outboxes.push(outbox);
        }
    }
}

/// It is filled in place, since moving it would copy a kilobyte.
type Pieces<'a> = SmallVec<[IoSlice<'a>; 64]>;

/// Lists the bytes at the front of the queue. It gives their total, and whether a file or a FIN comes
/// right after.
#[inline]
pub(super) fn gather<'a>(
    queue: &'a VecDeque<Parcel>,
    most: usize,
    pieces: &mut SmallVec<impl smallvec::Array<Item = IoSlice<'a>>>,
) -> (usize, bool) {
    let mut total = 0;
    for (seen, parcel) in queue.iter().enumerate() {
        match &parcel.content {
            _ if seen == limits::PIECES || total == most => break,
            Content::Bytes(data) if data.is_empty() => {}
            Content::Bytes(data) => {
                let piece = &data[..data.len().min(most - total)];
                pieces.push(IoSlice::new(piece));
                total += piece.len();
            }
            Content::File { len: 1.., .. } | Content::Shutdown => return (total, true),
            _ => break,
        }
    }
    (total, false)
}
