//! What the connections of one loop share: the clock, the lists they wait on, and their memory.

use std::cell::Cell;
use std::rc::Rc;
use std::time::UNIX_EPOCH;

use super::record::Recorder;
use super::waiting::Waits;
use crate::limits::Limits;
use crate::message::Budget;
use crate::proto::Date;

pub struct Resources {
    pub limits: Limits,
    pub waits: Waits,
    pub budget: Rc<Budget>,
    pub recorder: Rc<Recorder>,
    pub calendar: Calendar,
}

/// The `Date` header, formatted once for each second in which it is needed.
#[derive(Default)]
pub struct Calendar(Cell<Option<(u64, Date)>>);

impl Calendar {
    pub fn date(&self) -> Date {
        let now = lapio::time::system_time().max(UNIX_EPOCH);
        let second = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        match self.0.get() {
            Some((known, date)) if known == second => date,
            _ => {
                let date = httpdate::fmt_http_date(now);
                let date = date.as_bytes().try_into().expect("a date has one length");
                self.0.set(Some((second, date)));
                date
            }
        }
    }
}
