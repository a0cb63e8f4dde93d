//! Completing a sender's time with the year and the zone that it left out.

use super::time::{Written, Zone};
use jiff::civil::{Date, DateTime};
use jiff::fmt::temporal::{DateTimePrinter, Pieces};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use std::cell::{Cell, RefCell};

/// A date with no year is the latest one that is at most this far in the future.
const LEAD: SignedDuration = SignedDuration::from_hours(31 * 24);
/// The longest time between two leap days.
const LEAP_GAP: i16 = 8;

type Completed = (DateTime, Offset);

/// When a message arrived, and the server's time zone.
pub struct Clock {
    zone: TimeZone,
    now: Timestamp,
    local: DateTime,
    /// The latest local time that a date with no year can mean.
    horizon: DateTime,
    /// Under load, most messages in a row have one time. These are the last that was looked up in the
    /// zone, and the last that was printed.
    looked_up: Cell<Option<Completed>>,
    printed: RefCell<(Option<Completed>, Vec<u8>)>,
}

impl Clock {
    pub fn new(zone: TimeZone, now: Timestamp) -> Self {
        let (local, horizon, looked_up, printed) = Default::default();
        let mut clock = Clock { zone, now, local, horizon, looked_up, printed };
        clock.set(now);
        clock
    }

    pub fn set(&mut self, now: Timestamp) {
        self.now = now;
        self.looked_up.take();
        self.local = self.zone.to_datetime(now);
        self.horizon = self.local.saturating_add(LEAD);
    }

    pub fn today(&self) -> Date {
        self.local.date()
    }

    /// `None` if there is no such date, and `Some(None)` if its zone is not known.
    pub fn complete<'a>(&self, written: &Written<'a>) -> Option<Option<Stamp<'a>>> {
        let in_year = |year| {
            Date::new(year, written.month, written.day).ok().map(|d| d.to_datetime(written.time))
        };
        let time = match written.year {
            Some(year) => in_year(year)?,
            None => (0..=LEAP_GAP)
                .filter_map(|ago| in_year(self.horizon.year() - ago))
                .find(|&candidate| candidate <= self.horizon)?,
        };
        if let Some(text) = written.rfc3339 {
            return Some(Some(Stamp::AsSent(text)));
        }
        let offset = match written.zone {
            Zone::Unsaid => Some(self.offset_at(time)),
            Zone::Offset(offset) => Some(offset),
            Zone::Named(name, usual) => self.offset_named(name, time).or(usual),
        };
        Some(offset.map(|offset| Stamp::Completed(time, offset)))
    }

    /// Appends `stamp` as RFC 3339.
    pub fn write(&self, stamp: &Stamp<'_>, out: &mut Vec<u8>) {
        match *stamp {
            Stamp::AsSent(text) => out.extend(text.as_bytes()),
            Stamp::Completed(time, offset) => {
                let (last, text) = &mut *self.printed.borrow_mut();
                if last.replace((time, offset)) != Some((time, offset)) {
                    text.clear();
                    DateTimePrinter::new()
                        .print_pieces(&Pieces::from(time).with_offset(offset), &mut *text)
                        .expect("writing to memory cannot fail");
                }
                out.extend_from_slice(text);
            }
        }
    }

    fn offset_at(&self, time: DateTime) -> Offset {
        let known = self.looked_up.get().filter(|&(last, _)| last == time);
        let offset = known.map_or_else(|| self.look_up(time), |(_, offset)| offset);
        self.looked_up.set(Some((time, offset)));
        offset
    }

    fn look_up(&self, time: DateTime) -> Offset {
        match self.zone.to_ambiguous_timestamp(time).offset() {
            AmbiguousOffset::Unambiguous { offset } => offset,
            AmbiguousOffset::Gap { before, .. } => before,
            // This time occurs twice as the clocks go back: take the one nearer to now.
            AmbiguousOffset::Fold { before, after } => {
                let distance = |offset: &Offset| offset.to_datetime(self.now).duration_since(time);
                std::cmp::min_by_key(before, after, |offset| distance(offset).abs())
            }
        }
    }

    /// What `name` means, if the server's own zone goes by it at that time.
    fn offset_named(&self, name: &str, time: DateTime) -> Option<Offset> {
        let ambiguous = self.zone.to_ambiguous_timestamp(time);
        let instants = [ambiguous.earlier(), ambiguous.later()].into_iter().flatten();
        let mut readings = instants.map(|instant| self.zone.to_offset_info(instant));
        readings.find(|info| info.abbreviation() == name).map(|info| info.offset())
    }
}

/// A sender's time.
#[derive(Debug, PartialEq)]
pub enum Stamp<'a> {
    /// It was RFC 3339 already.
    AsSent(&'a str),
    Completed(DateTime, Offset),
}

#[cfg(test)]
mod tests {
    use super::super::parse;
    use super::*;

    #[test]
    fn no_time_is_completed_or_printed_as_the_one_before() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let mut clock = Clock::new(zone, Timestamp::UNIX_EPOCH);
        // Half past two comes twice that night.
        for (now, sent, expected) in [
            ("00:30", "Oct 25 02:30:00", "02:30:00+02:00"),
            ("01:30", "Oct 25 02:30:00", "02:30:00+01:00"),
            ("01:30", "Oct 25 01:30:00", "01:30:00+02:00"),
            ("01:30", "Oct 25 01:30:00 UTC", "01:30:00+00:00"),
        ] {
            let now = format!("2026-10-25T{now}Z").parse().unwrap();
            if clock.now != now {
                clock.set(now);
            }
            let (frame, mut text) = (format!("<14>{sent} web1 shop: hi"), Vec::new());
            clock.write(&parse(&frame, &clock).timestamp.unwrap(), &mut text);
            assert_eq!(text, format!("2026-10-25T{expected}").as_bytes());
        }
    }
}
