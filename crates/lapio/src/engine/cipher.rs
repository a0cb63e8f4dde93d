//! Encryption between a stream's queues and its socket.
//!
//! Input is decrypted on its way into the inbox, and output as it reaches the front of the outbox.
//! So both queues hold plaintext, and keep their promises without knowing of the cipher.

#![cfg_attr(not(feature = "tls"), expect(dead_code, reason = "only TLS starts a cipher"))]

use super::endpoint::{Endpoint, Phase};
use super::inbox::Feed;
use super::outbox::{Content, Outbox, Parcel};
use super::{Engine, duplicate, limits};
use lapio_driver::buf::{Buf, BufMut, join};
use lapio_driver::proactor::{Handle, Outcome, Request};
use lapio_driver::slots::Key;
use smallvec::SmallVec;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::{error, fmt, mem};

/// Both directions of an encrypted stream.
pub(crate) trait Cipher: Send {
    /// The plaintext that `received` completes, and the end of the input if that follows. It is
    /// not called again after an end.
    fn decrypt(&mut self, received: Buf) -> (Buf, Option<Ending>);

    /// What to send for `pieces`. If they are the `last`, it includes the notice that ends the
    /// output, if that is still owed.
    fn encrypt(&mut self, pieces: &[&[u8]], last: bool) -> io::Result<Buf>;

    /// Whether the peer has yet to be told why the output ends.
    fn owes_ending(&self) -> bool;
}

/// How an encrypted input ends.
pub(crate) enum Ending {
    /// The peer has said that it will send no more.
    Clean,
    /// What carries it has ended, and the peer has not said so.
    CutShort,
    /// Neither direction can go on.
    Failed(io::Error),
}

/// Why a cipher failed, in a form that each copy of the error keeps.
#[derive(Clone, Debug)]
pub(crate) struct Cause(pub Arc<dyn error::Error + Send + Sync>);

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl error::Error for Cause {}

/// One cipher whose stream is the plaintext of another.
struct Nested {
    outer: Box<dyn Cipher>,
    inner: Box<dyn Cipher>,
    outer_has_failed: bool,
}

impl Cipher for Nested {
    fn decrypt(&mut self, received: Buf) -> (Buf, Option<Ending>) {
        let (carried, outer_ending) = self.outer.decrypt(received);
        let (plaintext, ending) = self.inner.decrypt(carried);
        self.outer_has_failed = matches!(outer_ending, Some(Ending::Failed(_)));
        let outer_ending = outer_ending.map(|ending| match ending {
            Ending::Clean => Ending::CutShort,
            ending => ending,
        });
        (plaintext, ending.or(outer_ending))
    }

    fn encrypt(&mut self, pieces: &[&[u8]], last: bool) -> io::Result<Buf> {
        // After the outer has failed, the inner must not tell the peer of a clean end.
        let carried = self.inner.encrypt(pieces, last && !self.outer_has_failed)?;
        self.outer.encrypt(&[&carried], last)
    }

    fn owes_ending(&self) -> bool {
        self.outer.owes_ending()
    }
}

impl Endpoint {
    pub(super) fn owes_ending(&self) -> bool {
        self.send_error.is_none() && self.cipher.as_ref().is_some_and(|c| c.owes_ending())
    }
}

/// Whether `content`, at the front of the queue, has to pass through the cipher.
#[inline]
pub(super) fn goes_first(cipher: &Option<Box<dyn Cipher>>, content: &Content) -> bool {
    cipher.as_ref().is_some_and(|cipher| match content {
        Content::Plaintext(_) => true,
        Content::Shutdown => cipher.owes_ending(),
        _ => false,
    })
}

/// Reads the next part of a range that the kernel cannot send by itself.
pub(super) fn read_request(file: &Handle, offset: u64, len: u64) -> Request {
    let len = len.min(limits::ENCRYPTED_AT_ONCE as u64) as usize;
    Request::Read { file: file.clone(), offset, len, buffer: Some(BufMut::with_capacity(len)) }
}

impl Outbox {
    /// Takes `part` off the range at the front of the queue, to be sent before the rest of it.
    pub(super) fn take_file_part(&mut self, part: Buf) {
        let front = &mut self.queue[0];
        let Content::File { offset, len, .. } = &mut front.content else {
            unreachable!("a file was read")
        };
        *offset += part.len() as u64;
        *len -= part.len() as u64;
        self.bytes += part.len();
        self.progress.note();
        match len {
            0 => front.content = Content::Plaintext(part),
            _ => self.queue.push_front(Parcel { content: Content::Plaintext(part), waiter: None }),
        }
    }

    /// The plaintext at the front of the queue, and whether the end of the stream comes right after.
    fn plaintext(&self) -> (SmallVec<[&[u8]; 64]>, bool) {
        let (mut pieces, mut room) = (SmallVec::new(), limits::ENCRYPTED_AT_ONCE);
        for parcel in &self.queue {
            match &parcel.content {
                Content::Shutdown => return (pieces, true),
                Content::Plaintext(data) if room > 0 && pieces.len() < limits::PIECES => {
                    pieces.push(&data[..data.len().min(room)]);
                    let Some(left) = room.checked_sub(data.len()) else { break };
                    room = left;
                }
                _ => break,
            }
        }
        (pieces, false)
    }

    /// Puts `encrypted` in place of the `len` bytes of the first `count` parcels. Those that it
    /// empties stay behind it, so that their sends are done once it has gone out.
    fn replace_plaintext(&mut self, count: usize, mut len: usize, encrypted: Buf) {
        self.bytes = self.bytes - len + encrypted.len();
        for parcel in self.queue.iter_mut().take(count) {
            let Content::Plaintext(data) = &mut parcel.content else { unreachable!("it was read") };
            match len.checked_sub(data.len()) {
                Some(left) => (parcel.content, len) = (Content::Bytes(Buf::new()), left),
                None => data.advance(len),
            }
        }
        self.queue.push_front(Parcel { content: Content::Bytes(encrypted), waiter: None });
    }

    /// Encrypts all the plaintext that is queued, so that a cipher which starts now gets none of it.
    fn encrypt_all(&mut self, cipher: &mut dyn Cipher) -> io::Result<()> {
        for parcel in &mut self.queue {
            if let Content::Plaintext(data) = &parcel.content {
                let encrypted = cipher.encrypt(&[data], false)?;
                self.bytes += encrypted.len() - data.len();
                parcel.content = Content::Bytes(encrypted);
            }
        }
        Ok(())
    }
}

impl Engine {
    pub fn is_encrypted(&self, key: Key) -> bool {
        self.endpoints[key].cipher.is_some()
    }

    /// Encrypts the stream from here on: what is sent next, and all that has not been returned. A
    /// cipher that it already has carries the new one.
    pub fn start_cipher(&mut self, key: Key, mut cipher: Box<dyn Cipher>) -> io::Result<()> {
        self.seal_joined(key);
        let endpoint = &mut self.endpoints[key];
        if let Some((outer, outbox)) = endpoint.cipher.as_mut().zip(endpoint.outbox.as_mut()) {
            outbox.encrypt_all(&mut **outer)?;
        }
        self.unserve(key, self.endpoints[key].inbox.returned);
        let endpoint = &mut self.endpoints[key];
        // An end that has arrived comes after the bytes, which may hold an ending of their own.
        let inbox = &mut endpoint.inbox;
        let has_ended = mem::take(&mut inbox.is_complete) || inbox.feed == Feed::Ended;
        let (error, decrypted) = (inbox.error.take(), cipher.decrypt(mem::take(&mut inbox.bytes)));
        let outer_has_failed = endpoint.send_error.is_some();
        endpoint.cipher = Some(match endpoint.cipher.take() {
            Some(outer) => Box::new(Nested { outer, inner: cipher, outer_has_failed }),
            None => cipher,
        });
        self.store_decrypted(key, decrypted);
        let inbox = &mut self.endpoints[key].inbox;
        if !inbox.is_complete && (error.is_some() || has_ended) {
            inbox.fail(error.unwrap_or_else(cut_short));
        }
        self.serve(key);
        Ok(())
    }

    pub(super) fn store_encrypted(&mut self, key: Key, result: io::Result<Outcome>) {
        let endpoint = &mut self.endpoints[key];
        let is_heard = matches!(endpoint.phase, Phase::Open | Phase::Detaching(_))
            && endpoint.inbox.error.is_none()
            && !endpoint.inbox.is_complete;
        match result {
            Ok(Outcome::Data(received)) if !received.is_empty() => {
                if is_heard {
                    let cipher = endpoint.cipher.as_mut().expect("the stream is encrypted");
                    let decrypted = cipher.decrypt(received);
                    self.store_decrypted(key, decrypted);
                }
            }
            // A detach cancelled the request.
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            _ if !is_heard => endpoint.inbox.feed = Feed::Ended,
            end => {
                self.store_plain(key, end);
                self.endpoints[key].inbox.fail(cut_short());
            }
        }
    }

    fn store_decrypted(&mut self, key: Key, (plaintext, ending): (Buf, Option<Ending>)) {
        let endpoint = &mut self.endpoints[key];
        endpoint.inbox.bytes = join(mem::take(&mut endpoint.inbox.bytes), plaintext);
        match ending {
            None => {}
            Some(Ending::Clean) => endpoint.inbox.is_complete = true,
            Some(Ending::CutShort) => endpoint.inbox.fail(cut_short()),
            Some(Ending::Failed(error)) => {
                endpoint.inbox.fail(duplicate(&error));
                if endpoint.send_error.is_none() {
                    endpoint.send_error = Some(error);
                    // It takes the cipher's notice of the failure along.
                    self.queue_shutdown(key, None);
                }
            }
        }
    }

    /// Encrypts the front of the queue into one buffer.
    pub(super) fn encrypt_front(&mut self, key: Key) {
        let endpoint = &mut self.endpoints[key];
        let cipher = endpoint.cipher.as_mut().expect("the stream is encrypted");
        let outbox = endpoint.outbox.as_mut().expect("something is queued");
        let (pieces, last) = outbox.plaintext();
        let (count, len) = (pieces.len(), pieces.iter().map(|piece| piece.len()).sum());
        let encrypted = cipher.encrypt(&pieces, last);
        drop(pieces);
        match encrypted {
            Ok(encrypted) => outbox.replace_plaintext(count, len, encrypted),
            Err(error) => self.abort(key, error),
        }
    }
}

/// Anyone on the path can forge a FIN, so it does not show that all has arrived.
fn cut_short() -> io::Error {
    let message = "the connection ended without TLS's close_notify, so data may be missing";
    io::Error::new(ErrorKind::UnexpectedEof, message)
}
