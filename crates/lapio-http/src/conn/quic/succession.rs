//! Carries datagrams from the process that reads the sockets to those that it has replaced.
//!
//! Each goes over a Unix socket as a line, and then its bytes. The line has its socket's address, its
//! sender's, its ECN bits and the IP address that it came to, if that is known, with spaces between.
//! The two ends may be different releases, so that must not change.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::sync::{OnceLock, PoisonError, RwLock};

use lapio::Buf;
use lapio::net::{Datagram, Ecn};
use rustix::net::sockopt;

use crate::limits::http3::SOCKET_BUFFER_BYTES;

#[derive(Default)]
pub struct Succession {
    predecessors: RwLock<Vec<UnixDatagram>>,
    /// The end that this process receives at, and the one that its successor gets.
    channel: OnceLock<(UnixDatagram, UnixDatagram)>,
}

impl Succession {
    pub fn add_predecessor(&self, channel: OwnedFd) -> io::Result<()> {
        // With less, more is lost in a burst.
        let _ = sockopt::set_socket_send_buffer_size(&channel, SOCKET_BUFFER_BYTES);
        let channel = UnixDatagram::from(channel);
        channel.set_nonblocking(true)?;
        self.predecessors.write().unwrap_or_else(PoisonError::into_inner).push(channel);
        Ok(())
    }

    /// The ways to this process and to those before it, which may well outlive it.
    pub fn channels(&self) -> io::Result<Vec<OwnedFd>> {
        let pair = UnixDatagram::pair()?;
        let (_, own) = self.channel.get_or_init(|| pair);
        self.has_predecessors();
        let earlier = self.predecessors.read().unwrap_or_else(PoisonError::into_inner);
        earlier.iter().chain([own]).map(|it| it.try_clone().map(Into::into)).collect()
    }

    pub fn has_channel(&self) -> bool {
        self.channel.get().is_some()
    }

    /// Whether any of them is still running.
    pub fn has_predecessors(&self) -> bool {
        self.send(Vec::new)
    }

    /// Says whether there was a process to send it to.
    pub fn pass_back(&self, at: SocketAddr, datagram: &Datagram, bytes: &[u8]) -> bool {
        self.send(|| {
            let ecn = datagram.ecn.map_or(0, |ecn| ecn as u8);
            let local = datagram.local.map(|local| local.to_string()).unwrap_or_default();
            [format!("{at} {} {ecn} {local}\n", datagram.peer).as_bytes(), bytes].concat()
        })
    }

    fn send(&self, message: impl FnOnce() -> Vec<u8>) -> bool {
        let all = self.predecessors.read().unwrap_or_else(PoisonError::into_inner);
        if all.is_empty() {
            return false;
        }
        let message = message();
        let is_there = |channel: &UnixDatagram, message: &[u8]| {
            use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotConnected};
            let kind = channel.send(message).map_err(|error| error.kind());
            // A socket whose other end has closed loses its peer at the first send.
            !matches!(kind, Err(BrokenPipe | ConnectionRefused | ConnectionReset | NotConnected))
                && (kind.is_ok() || channel.peer_addr().is_ok())
        };
        let reached = all.iter().filter(|channel| is_there(channel, &message)).count();
        if reached < all.len() {
            drop(all);
            let mut all = self.predecessors.write().unwrap_or_else(PoisonError::into_inner);
            all.retain(|channel| is_there(channel, &[]));
        }
        reached > 0
    }

    /// Hands over what the successor sends, for ever.
    pub async fn receive(&self, deliver: impl Fn(SocketAddr, Datagram)) {
        let Some((channel, _)) = self.channel.get() else { return };
        let receiving = async {
            let channel = lapio::net::UnixDatagram::from_std(channel.try_clone()?)?;
            loop {
                decode(channel.recv().await?).into_iter().for_each(|(at, it)| deliver(at, it));
            }
        };
        let Err(error): io::Result<std::convert::Infallible> = receiving.await;
        tracing::error!("the HTTP/3 connections of this process get no more packets: {error}");
    }
}

fn decode(mut message: Buf) -> Option<(SocketAddr, Datagram)> {
    let line = message.split_to(memchr::memchr(b'\n', &message)? + 1);
    let mut words = str::from_utf8(&line).ok()?.split_ascii_whitespace();
    let (at, peer) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
    let (mut datagram, bits) = (Datagram::new(message, peer), words.next()?.parse::<u8>().ok()?);
    datagram.ecn = [Ecn::Ect1, Ecn::Ect0, Ecn::Ce].into_iter().find(|&ecn| ecn as u8 == bits);
    datagram.local = words.next().and_then(|local| local.parse().ok());
    Some((at, datagram))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_datagram_reaches_each_earlier_process_for_as_long_as_that_runs() {
        let inherit = |from: &Succession| {
            let heir = Succession::default();
            from.channels().unwrap().into_iter().for_each(|it| heir.add_predecessor(it).unwrap());
            heir
        };
        let first = Succession::default();
        let second = inherit(&first);
        let third = inherit(&second);
        drop(second);

        let mut sent = Datagram::new("two\nlines", "[fe80::1%2]:443".parse().unwrap());
        (sent.ecn, sent.local) = (Some(Ecn::Ce), "fe80::2".parse().ok());
        let at = "[::]:8443".parse().unwrap();
        assert!(third.pass_back(at, &sent, &sent.data));
        let messages = std::iter::repeat_with(|| {
            let mut message = [0; 100];
            let len = first.channel.get().unwrap().0.recv(&mut message).unwrap();
            Buf::copy_from_slice(&message[..len])
        });
        let message = messages.into_iter().find(|message| !message.is_empty()).unwrap();
        assert_eq!(message, "[::]:8443 [fe80::1%2]:443 3 fe80::2\ntwo\nlines");
        assert_eq!(decode(message), Some((at, sent)));
    }
}
