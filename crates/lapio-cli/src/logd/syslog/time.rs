//! The dates, times and zones that senders write.

use super::{digits, split_while};
use jiff::civil::Time;
use jiff::tz::Offset;

const MONTHS: &[[u8; 3]] = b"janfebmaraprmayjunjulaugsepoctnovdec".as_chunks().0;
const WEEKDAYS: &[[u8; 4]] = b"Mon Tue Wed Thu Fri Sat Sun ".as_chunks().0;

/// A time as it was written, which may lack its year and its zone.
#[derive(Clone, Copy)]
pub struct Written<'a> {
    pub year: Option<i16>,
    pub month: i8,
    pub day: i8,
    pub time: Time,
    pub zone: Zone<'a>,
    /// The text, if it is RFC 3339 to the letter.
    pub rfc3339: Option<&'a str>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Zone<'a> {
    Unsaid,
    Offset(Offset),
    /// An abbreviation, and what it stands for unless it is used for several zones.
    Named(&'a str, Option<Offset>),
}

/// Reads a date, a time of day and any offset joined to it, and returns what follows.
pub fn read(input: &str) -> Option<(Written<'_>, &str)> {
    let ((year, month, day), rest) = numeric_date(input).or_else(|| named_date(input))?;
    let (time, rest) = time_of_day(rest)?;
    let (time, rest) = half_of_day(time, rest).unwrap_or((time, rest));
    let (zone, after) = match rest.as_bytes() {
        [b'Z' | b'z', ..] => (Zone::Offset(Offset::UTC), &rest[1..]),
        [b'+' | b'-', ..] => offset(rest).map(|(offset, after)| (Zone::Offset(offset), after))?,
        _ => (Zone::Unsaid, rest),
    };
    let text = &input[..input.len() - after.len()];
    let is_rfc3339 = matches!(
        (text.as_bytes(), &rest.as_bytes()[..rest.len() - after.len()]),
        (
            [
                _,
                _,
                _,
                _,
                b'-',
                _,
                _,
                b'-',
                _,
                _,
                b'T',
                _,
                _,
                _,
                _,
                _,
                _,
                _,
                _,
                b'.' | b'Z' | b'+' | b'-',
                ..
            ],
            b"Z" | [_, _, _, b':', _, _],
        )
    );
    let rfc3339 = is_rfc3339.then_some(text);
    Some((Written { year, month, day, time, zone, rfc3339 }, after))
}

/// The year if it is given, the month and the day.
type Day = (Option<i16>, i8, i8);

/// `2026-10-01T`, where `/` or `:` may divide the date, and a space or `-` may end it.
fn numeric_date(input: &str) -> Option<(Day, &str)> {
    let &[_, _, _, _, a @ (b'-' | b'/' | b':'), _, _, b, _, _, b'T' | b't' | b' ' | b'-', ..] =
        input.as_bytes()
    else {
        return None;
    };
    let part = |start: usize, end: usize| number(&input.as_bytes()[start..end]);
    let day = (Some(part(0, 4)?), part(5, 7)? as i8, part(8, 10)? as i8);
    (a == b).then(|| (day, &input[11..]))
}

/// `Oct  1 `, with a weekday or a year before it, or a year after it.
fn named_date(input: &str) -> Option<(Day, &str)> {
    let has_weekday = input.as_bytes().first_chunk().is_some_and(|word| WEEKDAYS.contains(word));
    let input = if has_weekday { &input[4..] } else { input };
    let (year_before, rest) = year_and_space(input);
    let (name, rest) = rest.split_at_checked(3)?;
    let name = name.as_bytes().first_chunk::<3>()?.map(|letter| letter.to_ascii_lowercase());
    let month = MONTHS.iter().position(|month| *month == name)? as i8 + 1;
    let (day, rest) = digits(rest.strip_prefix(' ')?.trim_ascii_start());
    let day = (1..=2).contains(&day.len()).then(|| number(day.as_bytes()))?? as i8;
    let rest = rest.strip_prefix(' ')?;
    let (year, rest) =
        if year_before.is_some() { (year_before, rest) } else { year_and_space(rest) };
    Some(((year, month, day), rest))
}

fn year_and_space(input: &str) -> (Option<i16>, &str) {
    let found = year(input).and_then(|(year, rest)| Some((Some(year), rest.strip_prefix(' ')?)));
    found.unwrap_or((None, input))
}

/// Reads exactly four digits.
pub fn year(input: &str) -> Option<(i16, &str)> {
    let (year, rest) = digits(input);
    Some(((year.len() == 4).then(|| number(year.as_bytes()))??, rest))
}

/// `22:14:15`, with a fraction after a point or a comma.
fn time_of_day(input: &str) -> Option<(Time, &str)> {
    let &[h1, h2, b':', m1, m2, b':', s1, s2, ..] = input.as_bytes() else { return None };
    let (hour, minute, second) = (number(&[h1, h2])?, number(&[m1, m2])?, number(&[s1, s2])?);
    let (fraction, rest) = match &input.as_bytes()[8..] {
        [b'.' | b',', b'0'..=b'9', ..] => digits(&input[9..]),
        _ => ("", &input[8..]),
    };
    let scales = [100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1000, 100, 10, 1];
    let nanos = fraction.bytes().zip(scales).map(|(digit, scale)| i32::from(digit - b'0') * scale);
    // A leap second is read as the one before it.
    let second = if second == 60 { 59 } else { second };
    Some((Time::new(hour as i8, minute as i8, second as i8, nanos.sum()).ok()?, rest))
}

/// Reads ` AM` or ` PM` after a `time` that a twelve-hour clock can show.
fn half_of_day(time: Time, input: &str) -> Option<(Time, &str)> {
    let &[b' ', half @ (b'A' | b'P'), b'M', b' ' | b':', ..] = input.as_bytes() else {
        return None;
    };
    let hour = time.hour() % 12 + if half == b'P' { 12 } else { 0 };
    (1..=12).contains(&time.hour()).then_some((time.with().hour(hour).build().ok()?, &input[3..]))
}

/// `+02:00`, `+0200`, `+02` or `+2`. RFC 3339 stops at 23:59.
fn offset(input: &str) -> Option<(Offset, &str)> {
    let (sign, rest) = input.split_at_checked(1).filter(|(sign, _)| matches!(*sign, "+" | "-"))?;
    let (hours, minutes, rest) = match digits(rest) {
        (both, rest) if both.len() == 4 => (&both[..2], &both[2..], rest),
        (hours, _) if !(1..=2).contains(&hours.len()) => return None,
        (hours, rest) => match rest.strip_prefix(':').map(digits) {
            Some((minutes, rest)) if minutes.len() == 2 => (hours, minutes, rest),
            _ => (hours, "0", rest),
        },
    };
    let (hours, minutes) = (number(hours.as_bytes())?, number(minutes.as_bytes())?);
    let total = (hours < 24 && minutes < 60).then_some(hours * 60 + minutes)?;
    Some((minutes_east(if sign == "-" { -total } else { total }), rest))
}

/// Reads a zone that stands as a word of its own: `UTC`, `GMT+2`, `+0200` or a known abbreviation.
pub fn zone(input: &str) -> Option<(Zone<'_>, &str)> {
    let (name, rest) = split_while(input, |byte| byte.is_ascii_uppercase());
    let usual = match name {
        "" => {
            // Only what some place really uses, as `-1234 bytes` is text.
            let (offset, rest) = offset(input)?;
            let is_real =
                offset.seconds() % 900 == 0 && (-12..=14).contains(&(offset.seconds() / 3600));
            return (is_real && input.len() - rest.len() >= 5)
                .then_some((Zone::Offset(offset), rest));
        }
        "UTC" | "GMT" => {
            let (offset, rest) = offset(rest).unwrap_or((Offset::UTC, rest));
            return Some((Zone::Offset(offset), rest));
        }
        "HST" => -10,
        "AKST" => -9,
        "AKDT" | "PST" => -8,
        "PDT" | "MST" => -7,
        "MDT" => -6,
        "CDT" | "EST" => -5,
        "EDT" => -4,
        "BRT" => -3,
        "CET" => 1,
        "CEST" | "EET" | "SAST" => 2,
        "EEST" | "MSK" => 3,
        "AWST" | "HKT" | "SGT" => 8,
        "JST" | "KST" => 9,
        "AEST" => 10,
        "AEDT" => 11,
        "NZST" => 12,
        "NZDT" => 13,
        // Each is used for several zones, hours apart.
        "AST" | "BST" | "CST" | "IST" => return Some((Zone::Named(name, None), rest)),
        _ => return None,
    };
    Some((Zone::Named(name, Some(minutes_east(usual * 60))), rest))
}

fn minutes_east(minutes: i16) -> Offset {
    Offset::from_seconds(i32::from(minutes) * 60).expect("it is less than a day")
}

/// The value of up to four digits.
fn number(digits: &[u8]) -> Option<i16> {
    digits.iter().try_fold(0, |value, byte| {
        byte.is_ascii_digit().then(|| value * 10 + i16::from(byte - b'0'))
    })
}
