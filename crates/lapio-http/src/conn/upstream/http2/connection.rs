//! An HTTP/2 connection to a server. One task reads its frames, and sends all that a turn has written.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::FutureExt;
use lapio::time::{self, Sleep};
use lapio::{Buf, Op};

use crate::conn::upstream::socket::Socket;
use crate::limits::client::OUTPUT_BYTES;
use crate::proto::h2::client::{self, Failure};
use crate::proto::h2::{Code, Fault, LARGEST_PAYLOAD};

pub struct Connection {
    protocol: RefCell<client::Connection>,
    socket: Socket,
    driver: Cell<Option<Waker>>,
    /// How often bytes have arrived.
    receives: Cell<u64>,
}

struct Driver {
    connection: Rc<Connection>,
    receiving: Option<Op<Buf>>,
    sending: Option<Op<()>>,
    idle_time: Duration,
    /// Runs all the time, so that no request has to touch it. With it, the next id when it began.
    idle_timer: (Sleep, u32),
}

impl Connection {
    /// Waits for the server's settings, so that no request is sent only to be refused. The connection
    /// closes once it has had no request for at most `idle_time`.
    pub async fn open(socket: Socket, window: u32, idle_time: Duration) -> io::Result<Rc<Self>> {
        let protocol = RefCell::new(client::Connection::new(window));
        let connection =
            Rc::new(Connection { protocol, socket, driver: None.into(), receives: 0.into() });
        let mut driver = Driver {
            connection: connection.clone(),
            receiving: None,
            sending: None,
            idle_time,
            idle_timer: (time::sleep(idle_time / 2), 0),
        };
        let early_end = poll_fn(|cx| match driver.poll(cx) {
            Poll::Pending if connection.protocol.borrow().has_settings() => Poll::Ready(None),
            polled => polled.map(Some),
        });
        let why = match early_end.await {
            Some(Err(error)) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
            Some(Err(_)) => "it closed the connection, and may not speak HTTP/2",
            Some(Ok(Fault(code, why))) if code != Code::NoError => why,
            _ if !connection.protocol.borrow().has_room() => "it takes no requests",
            _ => {
                lapio::spawn(async move {
                    let end = poll_fn(|cx| driver.poll(cx)).await;
                    driver.end(end);
                });
                return Ok(connection);
            }
        };
        Err(io::Error::new(io::ErrorKind::InvalidData, why))
    }

    /// Whatever `action` writes goes out once the turn's other tasks have run.
    #[inline]
    pub fn with<T>(&self, action: impl FnOnce(&mut client::Connection) -> T) -> T {
        let mut protocol = self.protocol.borrow_mut();
        let output = action(&mut protocol);
        if protocol.output_len() > 0 || (protocol.is_retired() && protocol.is_idle()) {
            self.driver.take().into_iter().for_each(Waker::wake);
        }
        output
    }

    /// Sends what has been written, without waiting for the turn's end.
    pub fn flush(&self) {
        if self.socket.queued_bytes() == 0 {
            let mut protocol = self.protocol.borrow_mut();
            // If this fails, so does the receive.
            drop(protocol.take_output().map(|output| self.socket.send(output)));
            protocol.wake_writers();
        }
    }

    pub fn receives(&self) -> u64 {
        self.receives.get()
    }
}

impl Driver {
    fn poll(&mut self, cx: &mut Context) -> Poll<io::Result<Fault>> {
        let Connection { protocol, socket, driver, receives } = &*self.connection;
        let mut protocol = protocol.borrow_mut();
        driver.set(Some(cx.waker().clone()));
        while let Poll::Ready(received) =
            self.receiving.get_or_insert_with(|| socket.recv()).poll_unpin(cx)
        {
            self.receiving = None;
            let received = Some(received?).filter(|it| !it.is_empty());
            let is_bulk = received.as_ref().is_some_and(|it| it.len() > LARGEST_PAYLOAD);
            receives.update(|count| count + 1);
            if let Err(fault) = protocol.receive(received.ok_or(io::ErrorKind::UnexpectedEof)?) {
                return Poll::Ready(Ok(fault));
            } else if is_bulk {
                // Its readers go first, while the bytes are in the processor's cache.
                cx.waker().wake_by_ref();
                break;
            }
        }
        // A failed send is left for the receive to report, behind the responses that came before it.
        while self.sending.as_mut().is_none_or(|sending| sending.poll_unpin(cx).is_ready()) {
            self.sending = None;
            let Some(output) = protocol.take_output() else { break };
            if output.len() >= OUTPUT_BYTES {
                protocol.wake_writers();
            }
            self.sending = Some(socket.send(output));
        }
        while !(protocol.is_retired() && protocol.is_idle()) {
            ready!(self.idle_timer.0.poll_unpin(cx));
            if protocol.is_idle() && protocol.next_id() == self.idle_timer.1 {
                protocol.retire();
            }
            self.idle_timer = (time::sleep(self.idle_time / 2), protocol.next_id());
        }
        Poll::Ready(Ok(Fault(Code::NoError, "")))
    }

    fn end(&self, end: io::Result<Fault>) {
        let mut protocol = self.connection.protocol.borrow_mut();
        let (kind, message) = match end {
            Ok(fault) => {
                protocol.go_away(fault);
                drop(protocol.take_output().map(|output| self.connection.socket.send(output)));
                (io::ErrorKind::InvalidData, format!("its response cannot be used: {}", fault.1))
            }
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                (error.kind(), "it closed the connection before its response had ended".into())
            }
            Err(error) => (error.kind(), format!("the connection failed: {error}")),
        };
        protocol.fail(&Failure::Lost(kind, message.into()));
    }
}

/// Also when the loop stops, and takes the task with it.
impl Drop for Driver {
    fn drop(&mut self) {
        self.connection.protocol.borrow_mut().fail(&Failure::Cancelled);
        self.connection.socket.close();
    }
}
