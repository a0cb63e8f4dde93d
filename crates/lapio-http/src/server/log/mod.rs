//! The access log. Each loop gathers lines in a batch, and one thread for each log writes them.

mod line;
mod set;
mod writer;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use self::line::Formatter;
pub use self::set::{Logs, Targets, Writers};
use self::writer::Writer;
use crate::config::LogFormat;
use crate::conn::Entry;
use crate::limits;

/// One loop's end of the log.
struct Log {
    writer: Arc<Writer>,
    formatter: RefCell<Formatter>,
    batch: RefCell<Vec<u8>>,
    timer_running: Cell<bool>,
}

impl Log {
    fn new(writer: Arc<Writer>, format: LogFormat) -> Rc<Self> {
        let formatter = RefCell::new(Formatter::new(format));
        Rc::new(Log {
            writer,
            formatter,
            batch: RefCell::default(),
            timer_running: Cell::new(false),
        })
    }

    fn flush(&self) {
        let mut batch = self.batch.borrow_mut();
        if !batch.is_empty() {
            self.writer.offer(&batch);
            batch.clear();
        }
    }

    fn write(self: &Rc<Self>, entry: &Entry) {
        let (time, ended) = (lapio::time::system_time(), lapio::time::now());
        self.formatter.borrow_mut().append(entry, time, ended, &mut self.batch.borrow_mut());
        if self.batch.borrow().len() >= limits::LOG_BATCH_BYTES {
            self.flush();
        } else if !self.timer_running.replace(true) {
            let log = self.clone();
            lapio::spawn(async move {
                lapio::time::sleep(limits::LOG_DELAY).await;
                log.timer_running.set(false);
                log.flush();
            });
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.flush();
    }
}
