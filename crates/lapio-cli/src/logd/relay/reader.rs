//! Reading a queue's messages in order, past whatever is damaged.

use super::entry::{self, Found};
use super::queue::{Position, Queue, Segment};
use crate::logd::failed;
use crate::logd::limits::FORWARD_BYTES;
use lapio::fs::File;
use std::cell::Cell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};

pub struct Reader<'a> {
    queue: &'a Queue,
    position: Position,
    file: Option<(u64, File)>,
    /// How much the next read must bring, for an entry that is longer than most.
    needed: usize,
    /// The end of the last damage that was reported, which a later reader meets again.
    reported: &'a Cell<Position>,
}

impl<'a> Reader<'a> {
    /// Starts at the first message that the next server lacks.
    pub fn new(queue: &'a Queue, reported: &'a Cell<Position>) -> Reader<'a> {
        Reader { queue, position: queue.released(), file: None, needed: 0, reported }
    }

    /// Waits for more, and gives `take` each message with where it ends. Returns how far it has got,
    /// which may be past damage or the end of a file, and with no message.
    pub async fn next(&mut self, mut take: impl FnMut(&[u8], Position)) -> io::Result<Position> {
        let Position(number, offset) = self.position;
        let unread = |segments: &VecDeque<Segment>| {
            let is_read = |it: &&Segment| {
                it.number < number || (it.number == number && it.len <= offset && it.may_grow)
            };
            segments.iter().find(|it| !is_read(it)).copied()
        };
        let mut segments = self.queue.segments.subscribe();
        let segment =
            segments.wait_for(|all| unread(all).is_some()).await.ok().and_then(|all| unread(&all));
        let Segment { number, len, .. } = segment.expect("the queue outlives its reader");
        let start = if number == self.position.0 { offset } else { 0 };
        if start >= len {
            self.position = Position(number + 1, 0);
            return Ok(self.position);
        }

        let wanted = (len - start).min(FORWARD_BYTES.max(self.needed) as u64) as usize;
        let bytes = match self.read(number, start, wanted).await {
            Err(error) if error.kind() == ErrorKind::NotFound => lapio::Buf::new(),
            read => read.map_err(|error| {
                failed(format_args!("read {}", self.queue.path_of(number).display()), error)
            })?,
        };
        let (is_cut_short, mut used) = (bytes.len() < wanted, 0);
        let is_all = is_cut_short || start + wanted as u64 == len;
        self.needed = 0;
        while used < bytes.len() {
            match entry::scan(&bytes[used..], is_all) {
                Found::Message(range) => {
                    take(
                        &bytes[used..][range.clone()],
                        Position(number, start + (used + range.end) as u64),
                    );
                    used += range.end;
                }
                Found::Damage(len) => {
                    self.report(Position(number, start + used as u64), len as u64);
                    used += len;
                }
                Found::Short(len) => {
                    self.needed = len;
                    break;
                }
            }
        }
        self.position = Position(number, start + used as u64);
        if is_cut_short {
            self.report(self.position, len - self.position.1);
            self.position.1 = len;
        }
        Ok(self.position)
    }

    async fn read(&mut self, number: u64, offset: u64, len: usize) -> io::Result<lapio::Buf> {
        let file = match self.file.take().filter(|(open, _)| *open == number) {
            Some((_, file)) => file,
            None => File::open(self.queue.path_of(number)).await?,
        };
        self.file.insert((number, file)).1.read_at(offset, len).await
    }

    fn report(&self, start @ Position(number, offset): Position, len: u64) {
        if start >= self.reported.get() {
            self.reported.set(Position(number, offset + len));
            self.queue.status.damaged.add(1);
            tracing::error!(
                "{} is torn or corrupt at byte {offset}, so {len} bytes of it are skipped",
                self.queue.path_of(number).display()
            );
        }
    }
}
