//! Where one loop's frames go. Each is parsed once, and formatted for every output that takes it.
//! They gather in chunks, so that the disk and the outputs' tasks are met once in a thousand records.

use super::filter::Filter;
use super::framing::{Frame, SLACK};
use super::limits::CHUNK_BYTES;
use super::metrics::{Listener, Tally};
use super::output::{Draft, Feed, Receipt, Template};
use super::record::{Peer, Record, Recorder, Text};
use super::{relay, text, zlib};
use jiff::Timestamp;
use jiff::civil::Date;
use std::mem;
use std::sync::Arc;

/// How an output wants its records.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Json,
    Text,
    /// As entries of a relay's queue.
    #[value(skip)]
    Queued,
}

/// The way to one output.
#[derive(Clone)]
pub struct Route {
    pub filter: Filter,
    pub format: Format,
    pub template: Option<Template>,
    pub feed: Feed,
}

/// What becomes of a sender's messages when an output is behind.
#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    /// They are dropped, since it cannot be made to wait.
    Lossy,
    /// It waits.
    Patient,
    /// It waits, and is told when they are on the disk.
    Acknowledged,
}

/// Who a frame came from, and by which listener.
pub struct Origin {
    pub listener: Arc<Listener>,
    pub peer: Peer,
    pub delivery: Delivery,
}

struct Lane {
    route: Route,
    draft: Draft,
    /// The receipt for `draft` is among those of the current read.
    is_noted: bool,
}

/// Takes whatever it is given: the inputs stay within the limits by asking for [`Self::has_room`].
pub struct Sink {
    recorder: Recorder,
    max_frame: usize,
    lanes: Vec<Lane>,
    day: Date,
    /// Of the current read.
    tally: Tally,
    receipts: Vec<Receipt>,
}

impl Sink {
    pub fn new(recorder: Recorder, max_frame: usize) -> Sink {
        let (lanes, day, tally, receipts) = Default::default();
        Sink { recorder, max_frame, lanes, day, tally, receipts }
    }

    pub fn set_routes(&mut self, routes: &[Route]) {
        self.flush();
        let lane =
            |route: &Route| Lane { route: route.clone(), draft: Draft::default(), is_noted: false };
        self.lanes = routes.iter().map(lane).collect();
    }

    pub fn has_room(&self) -> bool {
        self.lanes.iter().all(|lane| lane.route.feed.has_room())
    }

    /// Has `record` record what one read of `listener` brought. Gives a receipt for each chunk that
    /// got a message which is to be acknowledged.
    pub fn read<T>(
        &mut self,
        listener: &Listener,
        record: impl FnOnce(&mut Sink) -> T,
    ) -> (T, Vec<Receipt>) {
        self.recorder.arrived(Timestamp::try_from(lapio::time::system_time()).unwrap_or_default());
        if self.recorder.today() != self.day {
            self.flush();
            self.day = self.recorder.today();
        }
        let result = record(self);
        listener.add(mem::take(&mut self.tally));
        self.lanes.iter_mut().for_each(|lane| lane.is_noted = false);
        (result, mem::take(&mut self.receipts))
    }

    pub fn record(&mut self, frame: Frame<'_>, Origin { listener, peer, delivery }: &Origin) {
        let unpacked = zlib::unpack_message(frame.bytes, self.max_frame + SLACK);
        let frame = match unpacked.as_ref().and_then(|text| Frame::new(text, self.max_frame)) {
            Some(inner) => Frame { cut: inner.cut || frame.cut, ..inner },
            None => frame,
        };
        let text = Text::decode(frame);
        let message = self.recorder.parse(&text);
        let record = Record { recorder: &self.recorder, text: &text, message: &message, peer };
        let (mut is_taken, mut is_dropped) = (false, false);
        for Lane { route, draft, is_noted } in &mut self.lanes {
            if !route.filter.admits(&message, peer) {
                continue;
            } else if *delivery == Delivery::Lossy && route.feed.sheds() {
                is_dropped = true;
                continue;
            }
            match route.format {
                Format::Json => self.recorder.write(&text, &message, peer, &mut draft.bytes),
                Format::Text => text::write(&record, &mut draft.bytes),
                Format::Queued => relay::write_entry(&record, &mut draft.bytes),
            }
            // A listener's count of what is written is of messages, however many outputs take them.
            draft.count((!mem::replace(&mut is_taken, true)).then_some(listener.index));
            if let Some(template) = &route.template {
                draft.name_last(|name| template.render((&message, peer), self.day, name));
            }
            if *delivery == Delivery::Acknowledged && !mem::replace(is_noted, true) {
                self.receipts.push(draft.receipt());
            }
            if draft.bytes.len() >= CHUNK_BYTES {
                route.feed.send(draft, self.day);
                *is_noted = false;
            }
        }
        self.tally.received += 1;
        self.tally.filtered += u64::from(!is_taken && !is_dropped);
        self.tally.dropped += u64::from(is_dropped);
        self.tally.cut += u64::from(is_taken && frame.cut);
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.iter().all(|lane| lane.draft.bytes.is_empty())
    }

    /// Whether a sender waits for something that has not been handed over.
    pub fn is_awaited(&self) -> bool {
        self.lanes.iter().any(|lane| lane.draft.is_awaited())
    }

    /// Whether an output is still writing or syncing what it was given before.
    pub fn is_busy(&self) -> bool {
        self.lanes.iter().any(|lane| lane.route.feed.is_busy())
    }

    pub fn flush(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.route.feed.send(&mut lane.draft, self.day));
    }
}
