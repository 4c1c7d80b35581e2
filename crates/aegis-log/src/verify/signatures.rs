//! Verifies batches of signatures on other threads while the caller continues to read entries.

use std::collections::VecDeque;
use std::thread;
use std::thread::{Scope, ScopedJoinHandle};

use crate::keys::{PublicKey, SignatureBatch};
use crate::{Entry, Position};

/// Larger batches are hardly faster, and each entry in one takes about 700 bytes. The library adds two terms to a list
/// that grows by doubling.
const BATCH_SIZE: usize = 4096 - 2;
/// One reading thread cannot keep more threads busy.
const MAX_THREADS: usize = 4;

/// An entry's index and position.
type EntryLocation = (u64, Position);

pub struct SignatureChecker<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    batch: SignatureBatch<EntryLocation>,
    running_batches: VecDeque<ScopedJoinHandle<'scope, Option<EntryLocation>>>,
    first_invalid_entry: Option<EntryLocation>,
}

impl SignatureChecker<'_, '_> {
    /// Returns the result of `operation`, and the first entry that it added whose signature is invalid.
    pub fn run_in_scope<T>(operation: impl FnOnce(&mut SignatureChecker) -> T) -> (T, Option<EntryLocation>) {
        thread::scope(|scope| {
            let batch = SignatureBatch::with_capacity(BATCH_SIZE);
            let mut checker =
                SignatureChecker { scope, batch, running_batches: VecDeque::new(), first_invalid_entry: None };
            let result = operation(&mut checker);
            let last_batch_invalid_entry =
                std::mem::replace(&mut checker.batch, SignatureBatch::with_capacity(0)).find_first_invalid_label();
            checker.join_batches(0);
            (result, checker.first_invalid_entry.or(last_batch_invalid_entry))
        })
    }

    /// Returns false once an invalid signature is known.
    pub fn add_entry(&mut self, location: EntryLocation, key: &PublicKey, entry: &Entry) -> bool {
        self.batch.push(location, key, &entry.to_body(), &entry.signature);
        if self.batch.is_full() {
            self.join_batches(thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS) - 1);
            let full_batch = std::mem::replace(&mut self.batch, SignatureBatch::with_capacity(BATCH_SIZE));
            self.running_batches.push_back(self.scope.spawn(|| full_batch.find_first_invalid_label()));
        }
        self.first_invalid_entry.is_none()
    }

    fn join_batches(&mut self, max_batch_count: usize) {
        for batch in self.running_batches.drain(..self.running_batches.len().saturating_sub(max_batch_count)) {
            let invalid_entry = batch.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            self.first_invalid_entry = self.first_invalid_entry.or(invalid_entry);
        }
    }
}
