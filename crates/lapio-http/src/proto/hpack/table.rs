//! The tables that an index refers to: the fixed one, and the one that the client fills.

use std::collections::VecDeque;

use crate::proto::coding::FIELD_OVERHEAD;

/// The size of the client's table unless a setting changes it, which ours do not.
pub const LARGEST: usize = 4096;

/// RFC 7541, appendix A. Indices start at 1.
pub static FIXED: [(&str, &str); 61] = [
    (":authority", ""),
    (":method", "GET"),
    (":method", "POST"),
    (":path", "/"),
    (":path", "/index.html"),
    (":scheme", "http"),
    (":scheme", "https"),
    (":status", "200"),
    (":status", "204"),
    (":status", "206"),
    (":status", "304"),
    (":status", "400"),
    (":status", "404"),
    (":status", "500"),
    ("accept-charset", ""),
    ("accept-encoding", "gzip, deflate"),
    ("accept-language", ""),
    ("accept-ranges", ""),
    ("accept", ""),
    ("access-control-allow-origin", ""),
    ("age", ""),
    ("allow", ""),
    ("authorization", ""),
    ("cache-control", ""),
    ("content-disposition", ""),
    ("content-encoding", ""),
    ("content-language", ""),
    ("content-length", ""),
    ("content-location", ""),
    ("content-range", ""),
    ("content-type", ""),
    ("cookie", ""),
    ("date", ""),
    ("etag", ""),
    ("expect", ""),
    ("expires", ""),
    ("from", ""),
    ("host", ""),
    ("if-match", ""),
    ("if-modified-since", ""),
    ("if-none-match", ""),
    ("if-range", ""),
    ("if-unmodified-since", ""),
    ("last-modified", ""),
    ("link", ""),
    ("location", ""),
    ("max-forwards", ""),
    ("proxy-authenticate", ""),
    ("proxy-authorization", ""),
    ("range", ""),
    ("referer", ""),
    ("refresh", ""),
    ("retry-after", ""),
    ("server", ""),
    ("set-cookie", ""),
    ("strict-transport-security", ""),
    ("transfer-encoding", ""),
    ("user-agent", ""),
    ("vary", ""),
    ("via", ""),
    ("www-authenticate", ""),
];

pub struct Table {
    /// The names and values of the entries, oldest first, behind what is left of evicted ones.
    text: Vec<u8>,
    /// Newest first.
    entries: VecDeque<Entry>,
    size: usize,
    limit: usize,
}

struct Entry {
    start: u16,
    name_len: u16,
    len: u16,
}

impl Table {
    pub fn new() -> Self {
        Table { text: Vec::new(), entries: VecDeque::new(), size: 0, limit: LARGEST }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<(&[u8], &[u8])> {
        if let Some((name, value)) = FIXED.get(index.checked_sub(1)?) {
            return Some((name.as_bytes(), value.as_bytes()));
        }
        let entry = self.entries.get(index - FIXED.len() - 1)?;
        Some(self.text[entry.start.into()..][..entry.len.into()].split_at(entry.name_len.into()))
    }

    /// Adds a field, given as its name followed by its value. One that is too large empties the table.
    pub fn insert(&mut self, field: &[u8], name_len: usize) {
        let size = field.len() + FIELD_OVERHEAD;
        self.evict_to(self.limit.saturating_sub(size));
        if size > self.limit {
            return;
        }
        if self.text.len() + field.len() > self.text.capacity() {
            let evicted = self.entries.back().map_or(self.text.len() as u16, |oldest| oldest.start);
            self.text.drain(..usize::from(evicted));
            self.entries.iter_mut().for_each(|entry| entry.start -= evicted);
            // This is most of what an idle connection keeps, so it grows in small steps.
            let needed = (self.text.len() + field.len()).next_multiple_of(128);
            self.text.reserve_exact(needed - self.text.len());
        }
        let (start, len) = (self.text.len() as u16, field.len() as u16);
        self.entries.push_front(Entry { start, name_len: name_len as u16, len });
        self.text.extend_from_slice(field);
        self.size += size;
    }

    /// `limit` is at most [`LARGEST`].
    pub fn resize(&mut self, limit: usize) {
        self.limit = limit;
        self.evict_to(limit);
    }

    fn evict_to(&mut self, size: usize) {
        while self.size > size
            && let Some(oldest) = self.entries.pop_back()
        {
            self.size -= usize::from(oldest.len) + FIELD_OVERHEAD;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::message::syntax::seeded())]

        #[test]
        fn it_holds_the_newest_fields_that_fit_in_bounded_memory(
            steps in prop::collection::vec((0..8, 0..1500_usize, 0..=LARGEST), 0..40),
        ) {
            let (mut table, mut model, mut limit) = (Table::new(), VecDeque::new(), LARGEST);
            for (number, (step, len, new_limit)) in steps.into_iter().enumerate() {
                if step == 0 {
                    limit = new_limit;
                    table.resize(limit);
                } else {
                    model.push_front(vec![number as u8; len]);
                    table.insert(&model[0], len / 3);
                }
                while model.iter().map(|it| it.len() + FIELD_OVERHEAD).sum::<usize>() > limit {
                    model.pop_back();
                }
                for (index, field) in (FIXED.len() + 1..).zip(&model) {
                    prop_assert_eq!(table.get(index), Some(field.split_at(field.len() / 3)));
                }
                prop_assert_eq!(table.get(FIXED.len() + 1 + model.len()), None);
                prop_assert!(table.text.capacity() <= LARGEST);
            }
        }
    }
}
