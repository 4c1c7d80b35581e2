//! Reads call entries from a suffix of the log, which is verified to its end.

use aegis_common::error::Result;
use aegis_log::query::{LogRange, Query, VerificationLevel};
use aegis_transcript::signed::{IdTranslator, SignedEntry};
use jiff::Timestamp;

use super::error::ReplayError;
use crate::app::App;

pub struct LogWindow {
    /// In log order.
    pub entries: Vec<SignedEntry>,
    /// The `seq` of the first verified entry, or `None` if the whole log was verified.
    pub first_seq: Option<u64>,
}

impl LogWindow {
    pub fn read(
        app: &App,
        translator: &IdTranslator,
        range: &LogRange,
        filter: impl Fn(&[u8]) -> bool + Sync,
    ) -> Result<Self, ReplayError> {
        let query =
            Query { level: VerificationLevel::Hashes, range: range.clone(), filter: Some(&filter), ..Query::default() };
        let result = app.query(&query, Vec::new())?;
        let first_seq = result.first_seq;
        let entries = result.into_verified().map_err(ReplayError::VerificationFailed)?;
        let entries = entries.iter().filter_map(|entry| translator.read_entry(entry).transpose());
        Ok(Self { entries: entries.collect::<Result<_>>()?, first_seq })
    }
}

/// The range that starts at `since_ms` (Unix milliseconds), or the whole log for `None`.
pub fn to_log_range(since_ms: Option<i64>) -> LogRange {
    since_ms.and_then(|since_ms| Timestamp::from_millisecond(since_ms).ok()).map_or(LogRange::Full, LogRange::Since)
}

/// Calls `try_range` with `range`, then with wider ranges, until it returns `Some`. It must for `LogRange::Whole`.
pub fn search_expanding_ranges<T>(
    mut range: LogRange,
    mut try_range: impl FnMut(&LogRange) -> Result<Option<T>, ReplayError>,
) -> Result<T, ReplayError> {
    loop {
        range = match (try_range(&range)?, range) {
            (Some(value), _) => return Ok(value),
            (None, LogRange::LastBytes(byte_count)) => LogRange::LastBytes(byte_count.saturating_mul(8)),
            (None, _) => LogRange::Full,
        };
    }
}

/// A log up to this size is always verified in full. The search for call records starts with a suffix of this size.
pub const INITIAL_WINDOW_BYTES: u64 = 4 << 20;
