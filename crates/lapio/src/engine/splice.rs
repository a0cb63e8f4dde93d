//! Passing a stream's input to another stream inside the kernel.
//!
//! It is done only while the one's inbox and the other's outbox are empty, so the order holds, and
//! what the destination has no room for becomes an ordinary send.

use super::inbox::Feed;
use super::outbox::Content;
use super::{Begun, Engine, duplicate, limits};
use lapio_driver::proactor::Spliced;
use lapio_driver::slots::Key;

impl Engine {
    /// Whether splicing is possible, and worth its system calls: `from` is in bulk.
    pub fn may_splice(&self, from: Key, to: Key) -> bool {
        let (source, inbox) = (&self.endpoints[from], &self.endpoints[from].inbox);
        inbox.intake.is_bulk()
            && self.proactor.can_splice()
            && source.is_open()
            && source.cipher.is_none()
            && inbox.bytes.is_empty()
            && inbox.error.is_none()
            && inbox.feed == Feed::Idle
            && inbox.last.is_none()
            && self.endpoints[to].sends_directly()
    }

    /// Passes on what it can, which may be nothing, and adds that to `moved`. It is done once `to`
    /// can take more.
    pub fn splice(&mut self, from: Key, to: Key, moved: &mut u64) -> Begun {
        if !self.may_splice(from, to) {
            return Begun::OK;
        }
        let [source, sink] = [from, to].map(|key| self.endpoints[key].live_handle());
        let spliced = self.proactor.splice(source, sink, limits::SPLICED_AT_ONCE);
        let intake = &mut self.endpoints[from].inbox.intake;
        match spliced {
            Spliced::Moved { count, unsent } => {
                intake.note_read(count, limits::SPLICED_AT_ONCE);
                *moved += count as u64;
                let sink = &mut self.endpoints[to];
                (sink.sent_a_file, sink.is_unused) = (true, false);
                match unsent {
                    Ok(unsent) if unsent.is_empty() => {}
                    Ok(unsent) => return self.send(to, unsent),
                    Err(error) => {
                        self.fail_sending(to, duplicate(&error));
                        return Begun::failed(error);
                    }
                }
            }
            Spliced::NoInput => intake.note_drained(),
            Spliced::NoRoom => return self.send_all(to, &mut [Some(Content::Room)]),
            Spliced::SourceFailed(error) => self.store(from, Err(error)),
            Spliced::Declined => *intake = Default::default(),
        }
        Begun::OK
    }

    /// A number that changes whenever the peer takes any of a stream's output.
    pub fn output_backlog(&mut self, key: Key) -> usize {
        self.queued_bytes(key) + self.unacknowledged(key).unwrap_or(0)
    }
}
