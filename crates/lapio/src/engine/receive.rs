//! The receives that wait on an inbox, in call order.
//!
//! A receive is *served* when its share is set aside for it, and *returns* when it is polled. Until
//! then, dropping it puts its share back. An endpoint's receivers form a list, oldest first, with
//! the served ones at the front.

use super::detach::detached;
use super::endpoint::{Phase, closed};
use super::inbox::{Feed, Want};
use super::waiter::Slot;
use super::{Begun, Engine, Poller, Ticket, limits};
use lapio_driver::buf::Buf;
use lapio_driver::proactor::Outcome;
use lapio_driver::slots::Key;
use std::io::{self};
use std::mem;
use std::task::Poll;

pub(super) struct Receiver {
    endpoint: Key,
    earlier: Option<Key>,
    later: Option<Key>,
    serial: u64,
    want: Want,
    slot: Slot,
}

impl Engine {
    #[inline]
    pub fn receive(&mut self, key: Key, mut want: Want) -> Begun {
        match self.add_receiver(key, &mut want) {
            Ok(receiver) => Begun::Pending(Ticket::Receive(receiver)),
            Err(error) => Begun::failed(error),
        }
    }

    /// It takes `want`. Here and below, a value goes by reference so that it is written only once:
    /// a copy of what has just been written stalls the processor.
    #[inline(always)]
    pub fn add_receiver(&mut self, key: Key, want: &mut Want) -> io::Result<Key> {
        if self.receivers.len() >= limits::OPERATIONS {
            return Err(limits::too_many_operations());
        }
        self.add_endpoint_user(key);
        self.receives_called += 1;
        let inbox = &mut self.endpoints[key].inbox;
        let (earlier, serial) = (inbox.last, self.receives_called);
        let receiver = self.receivers.insert_with(|_| {
            let (want, slot) = (mem::replace(want, Want::Any), Slot::Empty(None));
            Receiver { endpoint: key, earlier, later: None, serial, want, slot }
        });
        if let Some(earlier) = inbox.last.replace(receiver) {
            self.receivers[earlier].later = Some(receiver);
        }
        inbox.first_waiting.get_or_insert(receiver);
        // Its bytes are likely to be there, and then they are cheapest to take when it is polled.
        if earlier.is_none() && !inbox.bytes.is_empty() {
            self.mark_stale(key)
        } else {
            self.serve(key)
        }
        Ok(receiver)
    }

    /// Ends a receive that is alone on its inbox and has yet to be served, if its bytes are there.
    #[inline(always)]
    pub fn receive_buffered(&mut self, key: Key, result: &mut Poll<io::Result<Buf>>) {
        let receiver = &self.receivers[key];
        let endpoint = &mut self.endpoints[receiver.endpoint];
        let is_alone = receiver.earlier.is_none() && receiver.later.is_none();
        // The last user's going closes the stream, which is left to `poll_receiver`.
        let is_plain = endpoint.inbox.stale && is_alone && endpoint.users > 1 && endpoint.is_open();
        let inbox = &mut endpoint.inbox;
        if !is_plain || inbox.first_waiting.is_none() {
            return;
        }
        let Some(count) = inbox.share(&receiver.want) else { return };
        (inbox.first_waiting, inbox.last, inbox.searched) = (None, None, 0);
        inbox.returned = inbox.returned.max(receiver.serial);
        endpoint.users -= 1;
        self.receivers.discard(key);
        *result = Poll::Ready(Ok(inbox.bytes.split_to(count)));
    }

    /// As `serve`, when bytes have arrived. A lone `recv` is only woken, to take them when polled.
    /// A lone `recv_at_most` even reads only then, so a turn's streams use one block one by one.
    #[inline]
    pub(super) fn announce(&mut self, key: Key) {
        let inbox = &self.endpoints[key].inbox;
        if let Some(first) = inbox.first_waiting
            && let Receiver { earlier: None, later: None, want, slot, .. } =
                &mut self.receivers[first]
            && match want {
                Want::Any => !inbox.bytes.is_empty(),
                Want::AtMost(_) => inbox.intake.seems_readable(),
                _ => false,
            }
        {
            // Its task may not run in this turn, at whose end every such stream would take a block.
            let is_left_to_task = matches!(slot, Slot::Empty(Some(_)))
                && inbox.feed == Feed::Idle
                && inbox.bytes.is_empty();
            slot.wake(&mut self.woken);
            if !is_left_to_task {
                self.mark_stale(key);
            }
            return;
        }
        self.serve(key);
    }

    /// Serves waiting receivers in order, and asks the kernel for more if one is left waiting.
    /// Asking only then is the back-pressure.
    pub(super) fn serve(&mut self, key: Key) {
        loop {
            let endpoint = &mut self.endpoints[key];
            let inbox = &mut endpoint.inbox;
            let Some(receiver) = inbox.first_waiting else { return };
            let receiver = &mut self.receivers[receiver];
            let result = match endpoint.phase {
                Phase::Detaching(_) => Some(Err(detached())),
                _ => inbox.take(&receiver.want),
            };
            if let Some(result) = result {
                (inbox.first_waiting, inbox.searched) = (receiver.later, 0);
                receiver.slot.fill(result, &mut self.woken);
            } else if inbox.feed == Feed::Idle {
                self.feed(key);
            } else {
                return;
            }
        }
    }

    /// What the first receiver that has yet to be served asks for.
    #[inline]
    pub(super) fn first_want(&self, key: Key) -> Option<&Want> {
        self.endpoints[key].inbox.first_waiting.map(|first| &self.receivers[first].want)
    }

    #[inline]
    pub(super) fn poll_receiver(
        &mut self,
        key: Key,
        poller: Poller<'_>,
    ) -> Poll<io::Result<Outcome>> {
        let endpoint = self.receivers[key].endpoint;
        self.serve_if_stale(endpoint);
        let result = std::task::ready!(self.receivers[key].slot.poll(poller));
        let receiver = self.unlink(key);
        if result.is_ok() {
            let returned = &mut self.endpoints[endpoint].inbox.returned;
            *returned = receiver.serial.max(*returned);
        }
        self.remove_endpoint_user(endpoint);
        Poll::Ready(match (result, receiver.want) {
            (Ok(Outcome::Data(data)), Want::Into(mut buffer)) => {
                buffer.extend_from_slice(&data);
                Ok(Outcome::Filled(buffer))
            }
            (result, _) => result,
        })
    }

    pub(super) fn abandon_receiver(&mut self, key: Key) {
        let Receiver { endpoint, serial, slot, .. } = &mut self.receivers[key];
        let (endpoint, serial) = (*endpoint, *serial);
        if matches!(slot, Slot::Full(_)) {
            let state = &mut self.endpoints[endpoint];
            if serial > state.inbox.returned {
                self.unserve(endpoint, serial);
            } else {
                match slot.take().expect("it is full") {
                    Ok(Outcome::Data(lost)) if !lost.is_empty() => self.fail_at_gap(endpoint),
                    overtaken => state.inbox.put_back(overtaken, state.kind),
                }
            }
        }
        self.unlink(key);
        self.mark_stale(endpoint);
        self.remove_endpoint_user(endpoint);
    }

    /// Bytes are missing from before some that were already returned. What was queued to be sent
    /// still goes out.
    fn fail_at_gap(&mut self, key: Key) {
        let gap = || io::Error::other("a receive was dropped after a later one had returned");
        self.unserve(key, self.endpoints[key].inbox.returned);
        let endpoint = &mut self.endpoints[key];
        endpoint.inbox.discard();
        endpoint.inbox.error = Some(gap());
        endpoint.send_error.get_or_insert_with(gap);
    }

    /// Makes `data` the next bytes to be returned.
    pub fn unread(&mut self, key: Key, data: Buf) {
        self.unserve(key, self.endpoints[key].inbox.returned);
        let endpoint = &mut self.endpoints[key];
        endpoint.inbox.put_back(Ok(Outcome::Data(data)), endpoint.kind);
        self.mark_stale(key);
    }

    /// Takes back the shares of the served receivers from serial `from` on.
    pub(super) fn unserve(&mut self, key: Key, from: u64) {
        let endpoint = &mut self.endpoints[key];
        let inbox = &mut endpoint.inbox;
        inbox.searched = 0;
        let mut next = inbox.first_waiting.map_or(inbox.last, |key| self.receivers[key].earlier);
        while let Some(served) = next.filter(|&served| self.receivers[served].serial >= from) {
            let receiver = &mut self.receivers[served];
            inbox.put_back(receiver.slot.take().expect("it is served"), endpoint.kind);
            (inbox.first_waiting, next) = (Some(served), receiver.earlier);
        }
    }

    #[inline]
    fn unlink(&mut self, key: Key) -> Receiver {
        let receiver = self.receivers.remove(key).expect("a ticket is used once");
        let inbox = &mut self.endpoints[receiver.endpoint].inbox;
        if inbox.first_waiting == Some(key) {
            (inbox.first_waiting, inbox.searched) = (receiver.later, 0);
        }
        if let Some(earlier) = receiver.earlier {
            self.receivers[earlier].later = receiver.later;
        }
        match receiver.later {
            Some(later) => self.receivers[later].earlier = receiver.earlier,
            None => inbox.last = receiver.earlier,
        }
        receiver
    }

    /// Has the inbox served later rather than now, or dropping n receives would take n² steps.
    #[inline]
    fn mark_stale(&mut self, key: Key) {
        let inbox = &mut self.endpoints[key].inbox;
        if inbox.first_waiting.is_some() && !mem::replace(&mut inbox.stale, true) {
            self.stale_inboxes.push(key);
        }
    }

    pub(super) fn serve_stale_inboxes(&mut self) {
        while let Some(key) = self.stale_inboxes.pop() {
            if let Some(endpoint) = self.endpoints.get_mut(key) {
                endpoint.inbox.stale = false;
                self.serve(key);
            }
        }
    }

    /// So is one whose read `announce` has left to its task.
    #[inline]
    pub(super) fn serve_if_stale(&mut self, key: Key) {
        let inbox = &self.endpoints[key].inbox;
        if inbox.stale || (inbox.feed == Feed::Idle && inbox.first_waiting.is_some()) {
            self.serve(key);
        }
    }

    /// Fails the unreturned receives of an endpoint that is detaching, and keeps their shares.
    pub(super) fn turn_receivers_away(&mut self, key: Key) {
        self.unserve(key, self.endpoints[key].inbox.returned);
        self.serve(key);
    }

    /// Fails the waiting receives of an endpoint that is being closed, and all later ones.
    pub(super) fn close_inbox(&mut self, key: Key) {
        let endpoint = &mut self.endpoints[key];
        endpoint.inbox.discard();
        if endpoint.users > 0 {
            endpoint.inbox.fail(closed());
            self.serve(key);
        }
    }
}
