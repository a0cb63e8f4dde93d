//! Records on their way to an output, and the way to learn that they are on its disk.

use jiff::civil::Date;
use lapio::Buf;
use std::mem;
use std::ops::Range;
use tokio::sync::watch;

/// Owed to the senders that wait for a chunk. Dropping it breaks it, so nothing that goes wrong can
/// pass for success.
pub struct Promise(watch::Sender<bool>);

impl Promise {
    /// The chunk is on the disk.
    pub fn keep(self) {
        self.0.send_replace(true);
    }
}

pub struct Receipt(watch::Receiver<bool>);

impl Receipt {
    pub fn is_kept(&self) -> bool {
        *self.0.borrow()
    }

    /// Waits until its promise is kept or broken, and says which.
    pub async fn outcome(&mut self) -> bool {
        self.0.wait_for(|&is_kept| is_kept).await.is_ok()
    }
}

/// All of a chunk but its bytes.
#[derive(Default)]
pub struct Label {
    pub records: u64,
    /// How many of them count for each listener.
    pub counts: Vec<u64>,
    pub promise: Option<Promise>,
    /// With a template: the names of their files, joined...
    names: String,
    /// ...and for each run of lines with one name, that name and where the run ends.
    runs: Vec<(Range<usize>, usize)>,
}

/// A chunk that is being gathered.
#[derive(Default)]
pub struct Draft {
    pub bytes: Vec<u8>,
    label: Label,
}

impl Draft {
    /// Counts the record that has been appended.
    #[inline]
    pub fn count(&mut self, listener: Option<usize>) {
        let Label { records, counts, .. } = &mut self.label;
        *records += 1;
        if let Some(listener) = listener {
            counts.resize(counts.len().max(listener + 1), 0);
            counts[listener] += 1;
        }
    }

    /// Has `write` append the name of that record's file.
    pub fn name_last(&mut self, write: impl FnOnce(&mut String)) {
        let Label { names, runs, .. } = &mut self.label;
        let start = names.len();
        write(names);
        match runs.last_mut() {
            Some((last, end)) if names[last.clone()] == names[start..] => {
                names.truncate(start);
                *end = self.bytes.len();
            }
            _ => runs.push((start..names.len(), self.bytes.len())),
        }
    }

    /// Has it synced soon.
    pub fn receipt(&mut self) -> Receipt {
        Receipt(
            self.label
                .promise
                .get_or_insert_with(|| Promise(watch::Sender::new(false)))
                .0
                .subscribe(),
        )
    }

    pub fn is_awaited(&self) -> bool {
        self.label.promise.is_some()
    }

    /// The bytes are copied, so a trickle of records to a stalled output holds no more than its size.
    pub(super) fn finish(&mut self, day: Date) -> Chunk {
        let bytes = Buf::copy_from_slice(&self.bytes);
        self.bytes.clear();
        Chunk { day, bytes, label: mem::take(&mut self.label) }
    }
}

pub struct Chunk {
    /// The day on which all of them were received.
    pub day: Date,
    pub bytes: Buf,
    pub label: Label,
}

impl Chunk {
    /// How many of the first fit in `room` bytes, and at least one.
    pub fn count_within(chunks: &[Chunk], room: u64) -> usize {
        let totals = chunks.iter().scan(0, |total, chunk| {
            *total += chunk.bytes.len() as u64;
            Some(*total)
        });
        totals.take_while(|&total| total <= room).count().max(1)
    }

    /// Each run of lines, with the name that the template gave it.
    pub fn runs(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let Label { names, runs, .. } = &self.label;
        let starts = std::iter::once(0).chain(runs.iter().map(|&(_, end)| end));
        runs.iter()
            .zip(starts)
            .map(|((name, end), start)| (&names[name.clone()], &self.bytes[start..*end]))
    }
}
