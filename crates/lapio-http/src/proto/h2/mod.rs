//! The server's side of an HTTP/2 connection (RFC 9113), as a state machine.
//!
//! [`Connection::receive`] takes frames, and the methods in `send` make them. Both append what is to
//! go out to a buffer that the caller owns, so a connection with no streams holds only its settings and
//! the client's header table. Each stream carries a value of the caller's, which is dropped when the
//! stream closes, whatever the reason.

pub mod client;
mod frame;
mod receive;
mod send;
mod streams;
#[cfg(test)]
mod tests;
mod upload;

use std::time::Instant;

use lapio::BufMut;

pub use self::frame::{Code, LARGEST_PAYLOAD};
use self::frame::{INITIAL_WINDOW, LAST_STREAM_ID, setting};
pub use self::receive::{Step, reset_streams};
pub use self::streams::Spare;
use self::streams::Streams;
use self::upload::Window;
use super::allowance::{Allowance, Excess};
use super::hpack;
pub use super::request::Opened;
use crate::limits;
use crate::message::Headers;

/// What the caller keeps for each stream.
pub trait Receiver: Default {
    /// Takes bytes of the request's body. The caller reports those that its handler has read with
    /// [`Connection::consumed`].
    fn receive(&mut self, bytes: &[u8], is_last: bool);

    /// Takes the trailers, just before the body's end.
    fn receive_trailers(&mut self, _: Headers) {}
}

/// A fault that ends the connection. The client is sent both parts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault(pub Code, pub &'static str);

const fn calm_down(why: &'static str) -> Fault {
    Fault(Code::EnhanceYourCalm, why)
}

impl From<Excess> for Fault {
    fn from(Excess(why): Excess) -> Self {
        calm_down(why)
    }
}

pub struct Connection<T> {
    expecting: Expecting,
    streams: Streams<T>,
    decoder: hpack::Decoder,
    /// Whether the next header block must answer a change to the size of the client's table.
    owes_table_size: bool,
    send_window: i32,
    /// The send window that each stream starts with.
    initial_window: i32,
    receive_window: Window,
    allowance: Allowance,
    leaving: Leaving,
    /// Progress checks since data was last sent.
    quiet_checks: u8,
    /// Whether a stream may have been answered while its client is still sending.
    is_lingering: bool,
}

enum Expecting {
    Preface,
    Settings,
    Continuation(Box<receive::PartialBlock>),
    Anything,
}

#[derive(Clone, Copy, PartialEq)]
enum Leaving {
    No,
    /// The client has been told to stop asking, but its requests may be on the way.
    Announced,
    /// The client knows that this is the last stream to be answered.
    After(u32),
}

impl<T: Receiver> Connection<T> {
    /// Writes the server's settings, which open its side of the connection.
    pub fn new(now: Instant, offers_websockets: bool, out: &mut BufMut) -> Self {
        frame::write_settings(
            &[
                (setting::MAX_CONCURRENT_STREAMS, limits::http2::STREAMS as u32),
                (setting::INITIAL_WINDOW_SIZE, limits::http2::FIRST_WINDOW),
                (setting::MAX_HEADER_LIST_SIZE, limits::HEAD_BYTES as u32),
                (setting::ENABLE_CONNECT_PROTOCOL, offers_websockets.into()),
                (setting::NO_RFC7540_PRIORITIES, 1),
            ],
            out,
        );
        Connection {
            expecting: Expecting::Preface,
            streams: Streams::new(),
            decoder: hpack::Decoder::new(),
            owes_table_size: false,
            send_window: INITIAL_WINDOW as i32,
            initial_window: INITIAL_WINDOW as i32,
            receive_window: Window::open(out),
            allowance: Allowance::new(now),
            leaving: Leaving::No,
            quiet_checks: 0,
            is_lingering: false,
        }
    }

    /// Whether the client's preface and settings have arrived.
    pub fn is_established(&self) -> bool {
        !matches!(self.expecting, Expecting::Preface | Expecting::Settings)
    }

    pub fn is_within_head(&self) -> bool {
        matches!(self.expecting, Expecting::Continuation(_))
    }

    /// The open streams, oldest first.
    pub fn streams(&mut self) -> &mut Streams<T> {
        &mut self.streams
    }

    pub fn is_idle(&self) -> bool {
        self.streams.is_empty()
    }

    /// Whether the last stream has been named, and all up to it are closed.
    pub fn is_finished(&self) -> bool {
        matches!(self.leaving, Leaving::After(_)) && self.is_idle()
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving != Leaving::No
    }

    /// Whether a stop has been announced, and the client has yet to show that it knows.
    pub fn awaits_acknowledgement(&self) -> bool {
        self.leaving == Leaving::Announced
    }

    /// Begins a graceful stop. Requests that cross this notice are still answered: the last stream is
    /// named only when the ping behind it comes back, or by [`go_away`](Self::go_away).
    pub fn announce_stop(&mut self, out: &mut BufMut) {
        if self.leaving == Leaving::No {
            self.leaving = Leaving::Announced;
            frame::write_goaway(LAST_STREAM_ID, Fault(Code::NoError, ""), out);
            frame::write(frame::PING, 0, 0, frame::STOP_PING, out);
        }
    }

    /// Names the last stream that will be answered.
    pub fn go_away(&mut self, out: &mut BufMut) {
        if !matches!(self.leaving, Leaving::After(_)) {
            self.fail(Fault(Code::NoError, ""), out);
        }
    }

    /// Tells the client why the connection ends.
    pub fn fail(&mut self, fault: Fault, out: &mut BufMut) {
        let last = match self.leaving {
            Leaving::After(last) => last,
            _ => self.streams.last_id(),
        };
        self.leaving = Leaving::After(last);
        frame::write_goaway(last, fault, out);
    }
}
