//! The access log. Each loop gathers lines in a batch, and one thread writes the batches.

mod line;
mod writer;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use self::line::Formatter;
pub use self::writer::Writer;
use crate::config::LogFormat;
use crate::conn::{Entry, Journal};
use crate::limits;

/// One loop's end of the log.
pub struct Log {
    writer: Arc<Writer>,
    formatter: RefCell<Formatter>,
    batch: RefCell<Vec<u8>>,
    timer_running: Cell<bool>,
}

impl Log {
    pub fn new(writer: Arc<Writer>, format: LogFormat) -> Rc<Self> {
        let formatter = RefCell::new(Formatter::new(format));
        Rc::new(Log {
            writer,
            formatter,
            batch: RefCell::default(),
            timer_running: Cell::new(false),
        })
    }

    pub fn flush(&self) {
        let mut batch = self.batch.borrow_mut();
        if !batch.is_empty() {
            self.writer.offer(&batch);
            batch.clear();
        }
    }
}

impl Journal for Log {
    fn write(self: Rc<Self>, entry: &Entry) {
        let (time, ended) = (lapio::time::system_time(), lapio::time::now());
        self.formatter.borrow_mut().append(entry, time, ended, &mut self.batch.borrow_mut());
        if self.batch.borrow().len() >= limits::LOG_BATCH_BYTES {
            self.flush();
        } else if !self.timer_running.replace(true) {
            lapio::spawn(async move {
                lapio::time::sleep(limits::LOG_DELAY).await;
                self.timer_running.set(false);
                self.flush();
            });
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.flush();
    }
}
