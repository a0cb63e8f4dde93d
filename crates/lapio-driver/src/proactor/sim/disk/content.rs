//! A file's bytes: those that a read sees, and those that survive a crash.

use crate::proactor::sim::Random;
use crate::proactor::sim::limits::SECTOR;
use crate::proactor::sim::strikes::{FaultId, Strike, Strikes};
use crate::proactor::sim::world::HostId;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

const PAGE: u64 = 4096;

/// Bytes in pages, so that a hole takes no memory and a copy shares it.
#[derive(Clone, Default)]
pub(super) struct Pages {
    pub len: u64,
    pages: BTreeMap<u64, Rc<[u8; PAGE as usize]>>,
}

/// Cuts `len` bytes at `offset` along multiples of `unit`: each part's offset, and its place
/// among those bytes.
pub(super) fn cut(offset: u64, len: usize, unit: u64) -> impl Iterator<Item = (u64, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (at, start) = (offset + done as u64, done);
        done = len.min(done + (unit - at % unit) as usize);
        (start < done).then_some((at, start..done))
    })
}

fn pages_of(offset: u64, len: u64) -> Range<u64> {
    offset / PAGE..offset.saturating_add(len).div_ceil(PAGE)
}

impl Pages {
    pub fn read(&self, offset: u64, len: usize) -> Vec<u8> {
        let mut data = vec![0; self.len.saturating_sub(offset).min(len as u64) as usize];
        for (at, part) in cut(offset, data.len(), PAGE) {
            if let Some(page) = self.pages.get(&(at / PAGE)) {
                data[part.clone()].copy_from_slice(&page[(at % PAGE) as usize..][..part.len()]);
            }
        }
        data
    }

    fn write(&mut self, offset: u64, data: &[u8]) {
        for (at, part) in cut(offset, data.len(), PAGE) {
            let page = self.pages.entry(at / PAGE).or_insert_with(|| Rc::new([0; _]));
            self.len = self.len.max(at + part.len() as u64);
            Rc::make_mut(page)[(at % PAGE) as usize..][..part.len()].copy_from_slice(&data[part]);
        }
    }

    /// Writes some of the sectors.
    fn write_torn(&mut self, offset: u64, data: &[u8], random: &mut Random) {
        if random.coin() {
            // The new size got there, with zeros where the data did not.
            self.len = self.len.max(offset + data.len() as u64);
        }
        for (at, part) in cut(offset, data.len(), SECTOR).filter(|_| random.coin()) {
            self.write(at, &data[part]);
        }
    }

    fn apply(&mut self, change: &Change) {
        match *change {
            Change::Write(offset, ref data) => self.write(offset, data),
            Change::SetLen(len) => {
                self.pages.split_off(&len.div_ceil(PAGE));
                if let Some(last) = self.pages.get_mut(&(len / PAGE)) {
                    Rc::make_mut(last)[(len % PAGE) as usize..].fill(0);
                }
                self.len = len;
            }
            Change::Allocate(offset, len) => {
                let zeros = Rc::new([0; _]);
                for page in pages_of(offset, len) {
                    self.pages.entry(page).or_insert_with(|| zeros.clone());
                }
                self.len = self.len.max(offset + len);
            }
        }
    }

    pub fn space(&self) -> u64 {
        self.pages.len() as u64 * PAGE
    }

    /// The space that `change` adds.
    pub fn growth(&self, change: &Change) -> u64 {
        let pages = match *change {
            Change::Write(offset, ref data) => pages_of(offset, data.len() as u64),
            Change::Allocate(offset, len) => pages_of(offset, len),
            Change::SetLen(_) => return 0,
        };
        (pages.end - pages.start - self.pages.range(pages).count() as u64).saturating_mul(PAGE)
    }
}

pub(super) enum Change {
    Write(u64, Vec<u8>),
    SetLen(u64),
    Allocate(u64, u64),
}

#[derive(Default)]
pub(super) struct Content {
    /// What it was last opened as for writing, for the trace.
    pub path: Option<Arc<Path>>,
    pub visible: Pages,
    durable: Pages,
    /// With the time of each, oldest first.
    unsynced: Vec<(Instant, Change)>,
}

/// Decides which unsynced changes do not reach a disk. Each of those is a fault.
pub(super) struct Damage<'a> {
    strikes: &'a mut Strikes,
    host: HostId,
    /// With the words for each.
    pub losses: Vec<(FaultId, String)>,
}

impl Damage<'_> {
    pub fn new(strikes: &mut Strikes, host: HostId) -> Damage<'_> {
        Damage { strikes, host, losses: Vec::new() }
    }

    pub fn roll(&mut self, kind: &'static str, chance: f64) -> Option<Strike> {
        self.strikes.roll(self.host, kind, chance)
    }
}

impl Content {
    pub fn already_durable(data: &[u8]) -> Content {
        let mut pages = Pages::default();
        pages.write(0, data);
        Content { visible: pages.clone(), durable: pages, ..Content::default() }
    }

    pub fn change(&mut self, change: Change, now: Instant) {
        self.visible.apply(&change);
        self.unsynced.push((now, change));
    }

    /// A sync covers only what was done by the time that it `started`.
    pub fn sync(&mut self, started: Instant) {
        let covered = self.unsynced.partition_point(|&(at, _)| at <= started);
        self.unsynced.drain(..covered).for_each(|(_, change)| self.durable.apply(&change));
    }

    /// Gives up on the unsynced changes. Each has reached the disk, or not, or for some sectors.
    pub fn abandon_unsynced(&mut self, damage: &mut Damage<'_>) {
        for (_, change) in self.unsynced.drain(..) {
            let Some(Strike { id, mut random }) = damage.roll("unsynced data", 2.0 / 3.0) else {
                self.durable.apply(&change);
                continue;
            };
            let path = self.path.as_deref().unwrap_or(Path::new(""));
            let text = match change {
                Change::Write(offset, data) => {
                    let is_torn = random.coin();
                    if is_torn {
                        self.durable.write_torn(offset, &data, &mut random);
                    }
                    let (fate, len) = (if is_torn { "TORN" } else { "LOST" }, data.len());
                    format!("{fate} unsynced write of {len} bytes to {path:?} at {offset}")
                }
                _ => format!("LOST unsynced change to the size of {path:?}"),
            };
            damage.losses.push((id, text));
        }
    }

    pub fn crash(&mut self, damage: &mut Damage<'_>) {
        self.abandon_unsynced(damage);
        self.visible = self.durable.clone();
    }

    /// Flips a bit of the byte at `at`, in every version of it.
    pub fn flip(&mut self, at: u64) {
        for pages in [&mut self.visible, &mut self.durable] {
            let flipped = Vec::from_iter(pages.read(at, 1).iter().map(|byte| byte ^ 1));
            pages.write(at, &flipped);
        }
        for (_, change) in &mut self.unsynced {
            if let Change::Write(offset, data) = change
                && let Some(byte) = at.checked_sub(*offset).and_then(|at| data.get_mut(at as usize))
            {
                *byte ^= 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default()
        })]

        #[test]
        fn pages_behave_as_one_string_of_bytes(
            steps in prop::collection::vec((0..3u8, 0..20_000usize, 1..9_000usize), 0..12),
            from in 0..20_000usize,
        ) {
            let (mut pages, mut model) = (Pages::default(), Vec::new());
            for (fill, (kind, at, len)) in (1..).zip(steps) {
                model.resize(if kind == 0 { at } else { model.len().max(at + len) }, 0);
                pages.apply(&match kind {
                    0 => Change::SetLen(at as u64),
                    1 => Change::Allocate(at as u64, len as u64),
                    _ => {
                        model[at..at + len].fill(fill);
                        Change::Write(at as u64, vec![fill; len])
                    }
                });
            }
            prop_assert!(pages.read(from as u64, usize::MAX) == model[from.min(model.len())..]);
        }
    }
}
