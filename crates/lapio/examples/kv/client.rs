//! One connection: its commands, and the messages that it has subscribed to.

use crate::resp::{self, Reply, Reply::*, Unparsed};
use crate::store::{Message, Store};
use async_channel::{Receiver, Sender};
use futures_lite::FutureExt;
use lapio::framing::FrameReader;
use lapio::net::TcpStream;
use lapio::server::Shutdown;
use lapio::{Buf, BufMut};
use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::{future, io, iter, mem};

/// A subscriber that falls this many bytes behind is cut off.
const MAX_BEHIND: usize = 32 << 20;
/// Messages on their way to a subscriber's loop. Past this, publishers wait for that loop.
const IN_TRANSIT: usize = 256;
const MAX_CHANNELS: usize = 1024;

enum Event {
    Input(io::Result<bool>),
    Message(Message),
    Shutdown,
}

pub struct Client {
    stream: TcpStream,
    store: Arc<Store>,
    /// To the command in hand.
    replies: BufMut,
    channels: BTreeSet<Vec<u8>>,
    /// Only while it has channels.
    inbox: Option<(Sender<Message>, Receiver<Message>)>,
}

impl Client {
    pub fn new(stream: TcpStream, store: Arc<Store>) -> Client {
        let (replies, channels) = (BufMut::with_capacity(0), BTreeSet::new());
        Client { stream, store, replies, channels, inbox: None }
    }

    pub async fn serve(mut self, shutdown: Shutdown) -> io::Result<()> {
        self.stream.set_nodelay(true)?;
        self.stream.set_max_queued_bytes(MAX_BEHIND);
        // The replies to pipelined commands leave in one call.
        self.stream.set_coalescing(true);
        // The parser refuses a command that is too long, and says so, before the reader would.
        let mut input = FrameReader::new(self.stream.clone(), 2 * resp::MAX_COMMAND);
        let mut stopping = pin!(shutdown.triggered());
        loop {
            let is_between_commands = input.buffered().is_empty();
            let message = async {
                let Some((_, inbox)) = &self.inbox else { return future::pending().await };
                Event::Message(inbox.recv().await.expect("it holds a sender"))
            };
            let stop = async {
                // A command that has begun to arrive is still answered.
                if is_between_commands {
                    stopping.as_mut().await
                } else {
                    future::pending().await
                }
                Event::Shutdown
            };
            // A read that loses this race loses no bytes.
            match async { Event::Input(input.fill().await) }.or(message).or(stop).await {
                Event::Message(first) => self.deliver(Some(first)),
                Event::Input(Ok(true)) => {
                    self.deliver(None);
                    let Some(used) = self.answer(input.buffered()).await? else { break };
                    input.consume(used);
                }
                Event::Input(Err(error)) => return Err(error),
                Event::Input(Ok(false)) | Event::Shutdown => break,
            }
        }
        self.deliver(None);
        self.stream.clone().close().await
    }

    /// Sends the waiting messages in one call. Nothing awaits the sends, so a slow subscriber holds
    /// up no publisher: it reaches `MAX_BEHIND`, which resets its stream.
    fn deliver(&self, first: Option<Message>) {
        let Some((_, inbox)) = &self.inbox else { return };
        let waiting = iter::from_fn(|| inbox.try_recv().ok()).take(IN_TRANSIT);
        let wanted = first.into_iter().chain(waiting).filter(|m| self.channels.contains(&*m.0));
        drop(self.stream.send_vectored(wanted.map(|(_, encoded)| encoded)));
    }

    /// Answers every whole command, and says how many bytes they took, or `None` to hang up.
    async fn answer(&mut self, input: &[u8]) -> io::Result<Option<usize>> {
        let (mut rest, mut words) = (input, Vec::new());
        loop {
            match resp::parse(rest, &mut words) {
                Ok(after) => rest = after,
                Err(Unparsed::Incomplete) => return Ok(Some(input.len() - rest.len())),
                Err(Unparsed::Invalid(why)) => {
                    break self.reply(Error(&format!("Protocol error: {why}")));
                }
            }
            match &words[..] {
                [] => continue,
                [name] if name.eq_ignore_ascii_case(b"QUIT") => break self.reply(Status("OK")),
                [name, arguments @ ..] => self.execute(name, arguments).await,
            }
            self.send_replies().await?;
        }
        self.send_replies().await.map(|()| None)
    }

    async fn send_replies(&mut self) -> io::Result<()> {
        let sent = self.stream.send(mem::replace(&mut self.replies, BufMut::with_capacity(0)));
        // Waiting is the back-pressure, but a subscriber must get back to its inbox.
        if self.inbox.is_some() { Ok(()) } else { sent.await }
    }

    fn reply(&mut self, reply: Reply<'_>) {
        reply.write(&mut self.replies);
    }

    async fn execute(&mut self, name: &[u8], arguments: &[&[u8]]) {
        let is = |command: &str| name.eq_ignore_ascii_case(command.as_bytes());
        let is_subscribed = self.inbox.is_some();
        match *arguments {
            [_, ..] if is("SUBSCRIBE") => arguments.iter().for_each(|name| self.subscribe(name)),
            [_, ..] if is("UNSUBSCRIBE") => {
                arguments.iter().for_each(|name| self.unsubscribe(name))
            }
            [] if is("UNSUBSCRIBE") && is_subscribed => self.unsubscribe_from_all(),
            [] if is("UNSUBSCRIBE") => self.reply(List(&[Bytes(b"unsubscribe"), Nil, Count(0)])),
            [] if is("PING") && is_subscribed => self.reply(List(&[Bytes(b"pong"), Bytes(b"")])),
            _ if is_subscribed => {
                self.reply(Error("a subscriber can only SUBSCRIBE, UNSUBSCRIBE, PING or QUIT"));
            }
            [key] if is("GET") => {
                self.store.get(key, |value| value.map_or(Nil, Bytes).write(&mut self.replies));
            }
            [key, value] if is("SET") => match self.store.set(key, value) {
                true => self.reply(Status("OK")),
                false => self.reply(Error("the store is full")),
            },
            [channel, text] if is("PUBLISH") => {
                let reached = self.publish(channel, text).await;
                self.reply(Count(reached));
            }
            [] if is("PING") => self.reply(Status("PONG")),
            _ => self.reply(Error(
                "unknown command or wrong arguments: try GET key, SET key value, \
                 PUBLISH channel message, SUBSCRIBE channel.., UNSUBSCRIBE, PING or QUIT",
            )),
        }
    }

    async fn publish(&self, channel: &[u8], text: &[u8]) -> usize {
        let mut encoded = BufMut::with_capacity(channel.len() + text.len() + 48);
        List(&[Bytes(b"message"), Bytes(channel), Bytes(text)]).write(&mut encoded);
        // Every subscriber, on whatever loop, sends from this one buffer.
        let (message, mut reached) = ((Buf::copy_from_slice(channel), encoded.freeze()), 0);
        for subscriber in self.store.subscribers(channel) {
            reached += usize::from(subscriber.send(message.clone()).await.is_ok());
        }
        reached
    }

    fn subscribe(&mut self, channel: &[u8]) {
        if self.channels.len() == MAX_CHANNELS {
            return self.reply(Error("a connection can have at most 1024 channels"));
        }
        let (inbox, _) = self.inbox.get_or_insert_with(|| async_channel::bounded(IN_TRANSIT));
        if self.channels.insert(channel.into()) {
            self.store.subscribe(channel, inbox);
        }
        self.reply(List(&[Bytes(b"subscribe"), Bytes(channel), Count(self.channels.len())]));
    }

    fn unsubscribe(&mut self, channel: &[u8]) {
        if let (true, Some((inbox, _))) = (self.channels.remove(channel), &self.inbox) {
            self.store.unsubscribe(channel, inbox);
        }
        self.inbox.take_if(|_| self.channels.is_empty());
        self.reply(List(&[Bytes(b"unsubscribe"), Bytes(channel), Count(self.channels.len())]));
    }

    fn unsubscribe_from_all(&mut self) {
        self.channels.clone().iter().for_each(|channel| self.unsubscribe(channel));
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.unsubscribe_from_all();
    }
}
