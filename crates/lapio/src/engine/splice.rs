//! Passing a stream's input to another stream inside the kernel.
//!
//! It is done only while the one's inbox and the other's outbox are empty, so the order holds, and
//! what the destination has no room for becomes an ordinary send.

use super::inbox::{Feed, Want};
use super::outbox::Content;
use super::{Begun, Engine, limits};
use lapio_driver::proactor::Spliced;
use lapio_driver::slots::Key;

/// What a call of [`Engine::splice`] did, or what its operation waits for.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    Moved { count: usize, queued: usize },
    AwaitsInput,
    AwaitsRoom,
    Declined,
}

impl Engine {
    /// Whether so much arrives on a stream that splicing it is worth the system calls.
    pub fn is_in_bulk(&self, key: Key) -> bool {
        self.endpoints[key].inbox.intake.is_bulk()
    }

    /// Passes on up to `most` bytes, or begins the wait that has to come first.
    pub fn splice(&mut self, from: Key, to: Key, most: usize) -> (Step, Begun) {
        let (source, sink) = (&self.endpoints[from], &self.endpoints[to]);
        let inbox = &source.inbox;
        let is_possible = self.proactor.can_splice()
            && most > 0
            && source.is_open()
            && source.cipher.is_none()
            && sink.cipher.is_none()
            && inbox.bytes.is_empty()
            && inbox.error.is_none()
            && inbox.feed == Feed::Idle
            && inbox.last.is_none();
        if !is_possible {
            return (Step::Declined, Begun::OK);
        }
        let len = most.min(limits::SPLICED_AT_ONCE);
        let spliced = if !sink.sends_directly() {
            Spliced::NoRoom
        } else if !inbox.intake.seems_readable() {
            Spliced::NoInput
        } else {
            self.proactor.splice(source.live_handle(), sink.live_handle(), len)
        };
        let intake = &mut self.endpoints[from].inbox.intake;
        match spliced {
            Spliced::Moved { count, unsent } => {
                intake.note_read(count, len);
                if count == most {
                    // What follows a message is likely to be the short head of the next.
                    *intake = Default::default();
                }
                let sink = &mut self.endpoints[to];
                (sink.sent_a_file, sink.is_unused) = (true, false);
                let (queued, begun) = match unsent {
                    Ok(unsent) if unsent.is_empty() => (0, Begun::OK),
                    Ok(unsent) => (unsent.len(), self.send(to, unsent)),
                    Err(error) => {
                        self.fail_sending(to, error);
                        (0, Begun::OK)
                    }
                };
                return (Step::Moved { count, queued }, begun);
            }
            Spliced::NoInput => {
                intake.note_drained();
                return (Step::AwaitsInput, self.receive(from, Want::Readable));
            }
            Spliced::NoRoom => {
                return (Step::AwaitsRoom, self.send_all(to, &mut [Some(Content::Room)]));
            }
            Spliced::SourceFailed(error) => self.store(from, Err(error)),
            Spliced::Declined => *intake = Default::default(),
        }
        (Step::Declined, Begun::OK)
    }

    /// A number that changes whenever the peer takes any of a stream's output.
    pub fn output_backlog(&mut self, key: Key) -> usize {
        self.queued_bytes(key) + self.unacknowledged(key).unwrap_or(0)
    }
}
