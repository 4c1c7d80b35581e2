//! Pairs the start of each call with its end, in memory that does not grow with the log.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use indexmap::IndexMap;

use crate::{Entry, field};

/// When this many calls are open, the older half are evicted as unfinished.
const MAX_OPEN_CALLS: usize = 4096;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// The fields that the entries of one call share. A runtime may omit the session or the run in either entry.
#[derive(Clone, Copy)]
pub struct CallKey {
    id_and_tool: u64,
    session_and_run: [Option<u64>; 2],
}

impl CallKey {
    pub fn from_entry(entry: &Entry) -> Self {
        Self {
            id_and_tool: HASHER.hash_one([field::CALL, field::TOOL].map(|name| entry.get_raw_value(name))),
            session_and_run: [field::SESSION, field::RUN].map(|name| Some(HASHER.hash_one(entry.get_raw_value(name)?))),
        }
    }

    fn has_compatible_scope(&self, other: &Self) -> bool {
        let mut pairs = self.session_and_run.iter().zip(&other.session_and_run);
        pairs.all(|(left, right)| left.is_none() || right.is_none() || left == right)
    }
}

/// Holds a `T` for each call that has started and not ended.
pub struct OpenCallTracker<T> {
    /// By `CallKey::id_and_tool`, oldest first. A model can give several calls the same id.
    starts_by_key: IndexMap<u64, Vec<(u64, CallKey, T)>>,
    open_count: usize,
    evicted_count: usize,
}

impl<T> Default for OpenCallTracker<T> {
    fn default() -> Self {
        Self { starts_by_key: IndexMap::new(), open_count: 0, evicted_count: 0 }
    }
}

impl<T> OpenCallTracker<T> {
    /// Adds the start entry `seq`. Returns the values of the calls that this evicts, oldest first.
    pub fn start_call(&mut self, seq: u64, key: CallKey, value: T) -> Vec<T> {
        self.starts_by_key.entry(key.id_and_tool).or_default().push((seq, key, value));
        self.open_count += 1;
        if self.open_count < MAX_OPEN_CALLS { Vec::new() } else { self.evict_oldest_calls(MAX_OPEN_CALLS / 2) }
    }

    /// Returns the value of the latest open call with this `key`, if there is one.
    pub fn end_call(&mut self, key: CallKey) -> Option<T> {
        let indexmap::map::Entry::Occupied(mut starts_by_key) = self.starts_by_key.entry(key.id_and_tool) else {
            return None;
        };
        let index = starts_by_key.get().iter().rposition(|(_, start, _)| start.has_compatible_scope(&key))?;
        let (.., value) = starts_by_key.get_mut().remove(index);
        self.open_count -= 1;
        if starts_by_key.get().is_empty() {
            starts_by_key.swap_remove();
        }
        Some(value)
    }

    /// The number of calls with a start and no end, including evicted ones.
    pub fn count_unfinished_calls(&self) -> u64 {
        (self.open_count + self.evicted_count) as u64
    }

    /// The values of the calls that are still open, oldest first.
    pub fn into_open_calls(mut self) -> Vec<T> {
        self.evict_oldest_calls(self.open_count)
    }

    fn evict_oldest_calls(&mut self, count: usize) -> Vec<T> {
        let mut starts_by_key: Vec<_> =
            self.starts_by_key.drain(..).flat_map(|(_, starts_by_key)| starts_by_key).collect();
        starts_by_key.sort_unstable_by_key(|(seq, ..)| *seq);
        for start in starts_by_key.split_off(count) {
            self.starts_by_key.entry(start.1.id_and_tool).or_default().push(start);
        }
        (self.open_count, self.evicted_count) = (self.open_count - count, self.evicted_count + count);
        starts_by_key.into_iter().map(|(.., value)| value).collect()
    }
}
