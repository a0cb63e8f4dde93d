//! A slab addressed by index and generation, so that a stale key never reaches a slot's next
//! tenant.

use std::num::{NonZeroU32, NonZeroU64};
use std::ops::{Index, IndexMut};

/// A user can bring about the second in the simulator, where one thread has many loops.
const NO_SUCH_KEY: &str = "a key is stale, or a handle is used on a loop that did not make it";

/// Names one value in [`Slots`], for as long as that value is there.
///
/// It is one word, so that it moves in one register: the generation, and below it the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(NonZeroU64);

impl Key {
    #[inline]
    fn new(index: u32, generation: NonZeroU32) -> Key {
        let bits = u64::from(generation.get()) << 32 | u64::from(index);
        Key(NonZeroU64::new(bits).expect("a generation is not zero"))
    }

    /// The slot's position: small, dense, and reused once the value is removed.
    #[inline]
    pub fn index(self) -> usize {
        self.0.get() as u32 as usize
    }

    /// The key as a number of at least 2³², for the kernel to hand back.
    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0.get()
    }

    /// Undoes [`to_bits`](Self::to_bits). Numbers below 2³² are no key, and free for other uses.
    #[inline]
    pub fn from_bits(bits: u64) -> Option<Key> {
        Some(Key::new(bits as u32, NonZeroU32::new((bits >> 32) as u32)?))
    }

    #[inline]
    fn names<T>(self, slot: &Slot<T>) -> bool {
        u64::from(slot.generation.get()) == self.0.get() >> 32
    }
}

struct Slot<T> {
    generation: NonZeroU32,
    value: Option<T>,
}

/// Values with stable keys. Once it has grown, nothing allocates or hashes.
pub struct Slots<T> {
    slots: Vec<Slot<T>>,
    vacant: Vec<u32>,
    first_generation: NonZeroU32,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Slots::starting_at(NonZeroU32::MIN)
    }
}

impl<T> Slots<T> {
    /// Slabs that start far apart do not take each other's keys for their own.
    pub fn starting_at(first_generation: NonZeroU32) -> Self {
        Slots { slots: Vec::new(), vacant: Vec::new(), first_generation }
    }

    /// Stores `value`.
    #[inline]
    pub fn insert(&mut self, value: T) -> Key {
        self.insert_with(|_| value)
    }

    /// Stores a value that needs to know its own key.
    #[inline(always)]
    pub fn insert_with(&mut self, make: impl FnOnce(Key) -> T) -> Key {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(Slot { generation: self.first_generation, value: None });
            u32::try_from(self.slots.len() - 1).expect("fewer than 2³² slots")
        });
        let slot = &mut self.slots[index as usize];
        let key = Key::new(index, slot.generation);
        // It is `None`, which need not be dropped.
        std::mem::forget(slot.value.replace(make(key)));
        key
    }

    /// Takes the value out, unless `key` is stale.
    #[inline]
    pub fn remove(&mut self, key: Key) -> Option<T> {
        let slot = self.slots.get_mut(key.index()).filter(|s| key.names(s))?;
        let value = slot.value.take()?;
        slot.generation = slot.generation.checked_add(1).unwrap_or(NonZeroU32::MIN);
        self.vacant.push(key.index() as u32);
        Some(value)
    }

    /// Drops the value where it is, which for a large one is cheaper than taking it out.
    #[inline(always)]
    #[track_caller]
    pub fn discard(&mut self, key: Key) {
        let slot = &mut self.slots[key.index()];
        assert!(key.names(slot) && slot.value.is_some(), "{NO_SUCH_KEY}");
        slot.generation = slot.generation.checked_add(1).unwrap_or(NonZeroU32::MIN);
        slot.value = None;
        self.vacant.push(key.index() as u32);
    }

    /// The value, unless `key` is stale.
    #[inline]
    pub fn get(&self, key: Key) -> Option<&T> {
        self.slots.get(key.index()).filter(|s| key.names(s))?.value.as_ref()
    }

    /// The value, unless `key` is stale.
    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.slots.get_mut(key.index()).filter(|s| key.names(s))?.value.as_mut()
    }

    /// How many values are stored.
    #[inline]
    pub fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    /// Whether nothing is stored.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Every value with its key, by index.
    pub fn iter(&self) -> impl Iterator<Item = (Key, &T)> {
        (0..).zip(&self.slots).filter_map(|(index, slot)| {
            Some((Key::new(index, slot.generation), slot.value.as_ref()?))
        })
    }
}

impl<T> Index<Key> for Slots<T> {
    type Output = T;

    #[inline]
    #[track_caller]
    fn index(&self, key: Key) -> &T {
        self.get(key).expect(NO_SUCH_KEY)
    }
}

impl<T> IndexMut<Key> for Slots<T> {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, key: Key) -> &mut T {
        self.get_mut(key).expect(NO_SUCH_KEY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stale_key_misses_the_next_tenant() {
        let mut slots = Slots::default();
        let old = slots.insert("old");
        assert_eq!(slots.remove(old), Some("old"));
        let new = slots.insert("new");
        assert_eq!(new.index(), old.index());
        assert_eq!(slots.get(old), None);
        assert_eq!(slots.remove(old), None);
        assert_eq!(slots.iter().collect::<Vec<_>>(), [(new, &"new")]);
    }

    #[test]
    fn key_survives_the_trip_through_the_kernel() {
        let key = Slots::default().insert(());
        assert_eq!(Key::from_bits(key.to_bits()), Some(key));
        assert_eq!(Key::from_bits(u64::from(u32::MAX)), None);
    }
}
