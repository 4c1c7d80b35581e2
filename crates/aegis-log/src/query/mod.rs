//! The verified query: the one way to get entries together with the verdict on them.

mod checkpoints;

use aegis_common::error::{Error, Result};
use checkpoints::RequiredCheckpoints;
pub use checkpoints::VerifyRequirements;
use jiff::Timestamp;

use crate::chain::Chain;
use crate::checkpoint::{Checkpoint, WitnessKey};
use crate::keys::PublicKey;
use crate::verify::{Failure, Verdict, VerifyParameters, verify_log, verify_range_parallel};
use crate::{Entry, LogPath, Position, Reader};

/// A log, and what its reader trusts.
pub struct LogSource {
    pub path: LogPath,
    /// Any key that the chain has had.
    pub key: PublicKey,
    /// The configured witnesses.
    pub witnesses: Vec<WitnessKey>,
    /// True for the log that this machine writes, which always has a checkpoint. A copy may have none.
    pub requires_checkpoint: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum VerificationLevel {
    /// Every signature.
    #[default]
    Signatures,
    /// The hashes up to a signed checkpoint, and the signatures of later entries.
    Hashes,
}

#[derive(Clone, Default)]
pub enum LogRange {
    #[default]
    Full,
    /// Every entry dated at or after this time.
    Since(Timestamp),
    /// From the first mark in this many bytes at the end.
    LastBytes(u64),
    /// The entries after a checkpoint that was verified earlier, which the log must extend. The range starts at the
    /// last mark that every checkpoint covers, so an accumulator that resumes must skip the entries that it already
    /// has.
    After(Checkpoint),
    /// The entries before this index. No checkpoint applies, so every signature is checked.
    Before(u64),
}

/// Selects entries by their unparsed line.
pub type LineFilter<'a> = &'a (dyn Fn(&[u8]) -> bool + Sync);

/// The default is every signature of the whole log. A range starts at a mark, so it may include earlier entries.
#[derive(Default)]
pub struct Query<'a> {
    pub level: VerificationLevel,
    pub range: LogRange,
    pub requirements: VerifyRequirements,
    /// Only matching entries reach the accumulator. At the level `Hashes`, most other lines are hashed and not parsed.
    pub filter: Option<LineFilter<'a>>,
    /// Receives the position of every 4,096th entry.
    pub on_progress: Option<&'a dyn Fn(Position)>,
}

/// Folds entries into a value. The query owns it, and returns it only if every entry verified.
pub trait Accumulator {
    fn add_entry(&mut self, entry: &Entry);
}

pub struct QueryResult<A> {
    pub verdict: Verdict,
    /// The first entry of the range, unless that is the log's first.
    pub first_seq: Option<u64>,
    accumulator: A,
}

impl<A> QueryResult<A> {
    pub fn into_verified(self) -> Result<A, Failure> {
        self.verdict.failure.map_or(Ok(self.accumulator), Err)
    }

    /// The accumulator is `None` if the verdict is a failure.
    pub fn into_parts(self) -> (Verdict, Option<A>) {
        let accumulator = self.verdict.ok.then_some(self.accumulator);
        (self.verdict, accumulator)
    }
}

impl LogSource {
    pub fn run_query<A: Accumulator>(&self, query: &Query, mut accumulator: A) -> Result<QueryResult<A>> {
        let (verdict, first_seq) = self.verify_range(query, &mut accumulator)?;
        Ok(QueryResult { verdict, first_seq, accumulator })
    }

    fn verify_range(&self, query: &Query, accumulator: &mut dyn Accumulator) -> Result<(Verdict, Option<u64>)> {
        let mut required_checkpoints = RequiredCheckpoints::read(&self.path, &self.witnesses, &query.requirements)?;
        let mut end_index = None;
        match &query.range {
            LogRange::After(checkpoint) => {
                required_checkpoints.named_checkpoints.push(("the checkpoint verified last".into(), checkpoint.clone()))
            }
            LogRange::Before(index) => (end_index, required_checkpoints.named_checkpoints) = (Some(*index), Vec::new()),
            _ => {}
        }
        let reader = Reader::open(&self.path)?;
        let start = query.range.find_start(&reader)?;
        let first_seq = if start > 0 { reader.read_entry_at(start)?.map(|entry| entry.seq) } else { None };
        let verify_from_position = |start, first_signature_index, visit: &mut dyn FnMut(&Entry, Position)| {
            let parameters = VerifyParameters {
                key: self.key,
                start_position: required_checkpoints.find_covering_start(&reader, start)?,
                checkpoints: &required_checkpoints.named_checkpoints,
                first_signature_index,
                end_index,
            };
            let mut verdict = verify_log(&reader, &parameters, visit)?;
            if end_index.is_none() {
                required_checkpoints.finalize_verdict(&mut verdict, &self.path, self.requires_checkpoint);
            }
            Ok::<_, Error>(verdict)
        };

        let covered_size = required_checkpoints.find_max_size().filter(|_| query.level == VerificationLevel::Hashes);
        // The lines before the last mark are hashed in parallel. They count only if the rest verifies from that mark.
        let mut last_mark = None;
        if let Some(filter) = query.filter.filter(|_| query.level == VerificationLevel::Hashes && end_index.is_none())
            && let Some(prefix) = verify_range_parallel(&reader, start, &filter)?
        {
            prefix.entries.iter().for_each(|entry| accumulator.add_entry(entry));
            last_mark = Some(prefix.chain);
        }
        let resume_seq = last_mark.as_ref().map_or(0, |chain| chain.next_seq);
        let resume_position = if last_mark.is_some() { reader.find_position_by_seq(resume_seq)? } else { start };
        let verdict = verify_from_position(resume_position, covered_size.unwrap_or(0), &mut |entry, position| {
            last_mark.take_if(|mark| Chain::from_mark(entry).is_some_and(|mark_state| mark_state.tree == mark.tree));
            if entry.seq >= resume_seq && query.filter.is_none_or(|matches| matches(entry.line().as_bytes())) {
                accumulator.add_entry(entry);
            }
            if let Some(on_progress) = query.on_progress.filter(|_| entry.seq % 4096 == 4095) {
                on_progress(position);
            }
        })?;
        if (verdict.ok && last_mark.is_none()) || (covered_size.is_none() && resume_seq == 0) {
            return Ok((verdict, first_seq));
        }

        // Only the signatures show which entry is the first invalid one.
        let verdict = verify_from_position(start, 0, &mut |_, _| ())?;
        if verdict.ok {
            return Err(Error::Refused(format!(
                "{} changed while it was read; try again",
                self.path.active_path().display()
            )));
        }
        Ok((verdict, first_seq))
    }
}

impl LogRange {
    /// The position of a mark, the log's start, or its end.
    pub fn find_start(&self, reader: &Reader) -> Result<Position> {
        match *self {
            Self::Since(since) => reader.find_position_by_time(since),
            Self::LastBytes(byte_count) if byte_count < reader.end_position() => {
                Ok(reader.find_first_mark(reader.end_position() - byte_count)?.map_or(0, |mark| mark.position))
            }
            Self::After(_) => Ok(reader.end_position()),
            _ => Ok(0),
        }
    }
}

impl Accumulator for () {
    fn add_entry(&mut self, _: &Entry) {}
}

impl Accumulator for Vec<Entry<'static>> {
    fn add_entry(&mut self, entry: &Entry) {
        self.push(entry.clone().into_owned());
    }
}
