//! A log in a temporary directory. It is written without the background thread, so its files change only on request.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use aegis_common::digest::Digest;
use aegis_log::chain::Chain;
use aegis_log::event::Decision;
use aegis_log::keys::PublicKey;
use aegis_log::query::{LineFilter, LogRange, LogSource, Query, VerificationLevel};
use aegis_log::verify::{Reason, Verdict};
use aegis_log::{DigestMode, Entry, EntryKind, LogPath, Reader, Record, field};
use jiff::Timestamp;
use tempfile::TempDir;

use crate::sign::{sign_checkpoint, sign_next_entry};
use crate::tail::{ScanLimit, Tail};
use crate::{KeyFiles, PrivateKey, Writer, WriterConfig};

pub const OWNER_SEED: u8 = 1;
pub const OTHER_SEED: u8 = 9;
pub const LEVELS: [VerificationLevel; 2] = [VerificationLevel::Signatures, VerificationLevel::Hashes];
pub const FILTERS: [Option<LineFilter>; 2] = [None, Some(&is_exec_line)];

pub struct TestLog {
    pub config: WriterConfig,
    /// The key that queries trust: the first one, unless a test replaces it.
    pub trusted_key: PublicKey,
    _directory: TempDir,
}

impl TestLog {
    /// A log of `entry_count` calls, all under its checkpoint.
    pub fn new(entry_count: u64) -> Self {
        Self::with_seed(OWNER_SEED, entry_count)
    }

    pub fn with_seed(seed: u8, entry_count: u64) -> Self {
        let directory = TempDir::new().unwrap();
        let [log, private_key, public_key, replay_key] =
            ["log", "private.key", "public.key", "replay.key"].map(|name| directory.path().join(name));
        fs::write(&private_key, [seed; 32]).unwrap();
        fs::write(&replay_key, [2; 32]).unwrap();
        let keys = KeyFiles { private_key, public_key, replay_key, missing_configured_key: None };
        let config =
            WriterConfig { path: LogPath(log), keys, digest_mode: DigestMode::Salted, segment_bytes: u64::MAX };
        let log = Self { config, trusted_key: create_key(seed).public_key(), _directory: directory };
        log.append_calls(entry_count);
        log
    }

    pub fn open_tail(&self) -> Tail {
        Tail::open(&self.config, ScanLimit::Unbounded, None, &drop).unwrap()
    }

    pub fn create_writer(&self) -> Writer {
        Writer::new(self.config.clone(), Arc::new(drop))
    }

    /// Appends `records`, and signs no checkpoint.
    pub fn append_records(&self, records: impl IntoIterator<Item = Record>) {
        self.open_tail().append(records, &self.config).unwrap();
    }

    /// Appends `count` calls and signs a checkpoint.
    pub fn append_calls(&self, count: u64) {
        let mut tail = self.open_tail();
        let first_seq = tail.chain.next_seq;
        tail.append((first_seq..first_seq + count).map(create_call), &self.config).unwrap();
        self.create_writer().flush().unwrap();
    }

    /// Appends `count` calls in a new active file, after the current one has become a segment.
    pub fn append_segment(&mut self, count: u64) {
        self.config.segment_bytes = 1;
        self.append_calls(count);
        self.config.segment_bytes = u64::MAX;
    }

    pub fn apply_decision(&self, decision: Decision) {
        self.create_writer().apply_decision(decision).unwrap();
    }

    /// Appends `records` after `chain`, correctly hashed and linked, but signed by the key of `seed`.
    pub fn append_records_signed_by(&self, seed: u8, chain: &mut Chain, records: impl IntoIterator<Item = Record>) {
        let mut keys = self.config.keys.open().unwrap();
        keys.private_key = create_key(seed);
        let mut bytes = self.read_bytes();
        for record in records {
            sign_next_entry(chain, record, &keys, self.config.digest_mode, &mut bytes).unwrap();
        }
        self.write_bytes(bytes);
    }

    pub fn write_checkpoint(&self, chain: &Chain, seed: u8) {
        fs::write(self.get_checkpoint_path(), sign_checkpoint(chain, &create_key(seed)).to_string()).unwrap();
    }

    pub fn get_checkpoint_path(&self) -> PathBuf {
        self.config.path.get_checkpoint_path()
    }

    /// The active file.
    pub fn read_bytes(&self) -> Vec<u8> {
        fs::read(self.config.path.active_path()).unwrap()
    }

    pub fn write_bytes(&self, bytes: impl AsRef<[u8]>) {
        fs::write(self.config.path.active_path(), bytes).unwrap();
    }

    /// The lines of the active file, each with its newline.
    pub fn read_lines(&self) -> Vec<String> {
        String::from_utf8(self.read_bytes()).unwrap().split_inclusive('\n').map(String::from).collect()
    }

    /// The entries of all files, unverified.
    pub fn read_entries(&self) -> Vec<Entry<'static>> {
        let (reader, mut entries) = (Reader::open(&self.config.path).unwrap(), Vec::new());
        let mut lines = reader.read_lines(0);
        while let Some(line) = lines.next_line().unwrap() {
            entries.extend(Entry::parse(line.bytes).map(Entry::into_owned));
        }
        entries
    }

    pub fn to_source(&self) -> LogSource {
        let path = self.config.path.clone();
        LogSource { path, key: self.trusted_key, witnesses: Vec::new(), requires_checkpoint: true }
    }

    /// The verdict, and the `seq` of each entry in the accumulator if the query returned that.
    pub fn run_query(&self, query: &Query) -> (Verdict, Option<Vec<u64>>) {
        let (verdict, entries) = self.to_source().run_query(query, Vec::new()).unwrap().into_parts();
        (verdict, entries.map(|entries: Vec<Entry>| entries.iter().map(|entry| entry.seq).collect()))
    }

    /// Asserts that every level and filter verifies the whole log, and returns exactly its matching entries.
    #[track_caller]
    pub fn assert_log_verifies(&self, entry_count: usize) {
        let entries = self.read_entries();
        assert_eq!(entries.len(), entry_count);
        for query in list_queries(&LogRange::Full) {
            let is_match = |entry: &&Entry| query.filter.is_none_or(|filter| filter(entry.line().as_bytes()));
            let expected_seqs = entries.iter().filter(is_match).map(|entry| entry.seq).collect();
            let (verdict, seqs) = self.run_query(&query);
            assert_eq!(seqs, Some(expected_seqs), "{}: {:?}", describe_query(&query), verdict.failure);
        }
    }

    #[track_caller]
    pub fn assert_verification_fails(&self, reason: Reason, index: usize) {
        self.assert_range_fails(&LogRange::Full, reason, index);
    }

    /// Asserts that every level and filter fails with `reason` at `index`, and returns no accumulator.
    #[track_caller]
    pub fn assert_range_fails(&self, range: &LogRange, reason: Reason, index: usize) {
        for query in list_queries(range) {
            let (verdict, seqs) = self.run_query(&query);
            let actual = verdict.failure.as_ref().map(|failure| (failure.reason, failure.index as usize));
            let expected = (Some((reason, index)), None);
            assert_eq!((actual, seqs), expected, "{}: {:?}", describe_query(&query), verdict.failure);
        }
    }
}

pub fn create_key(seed: u8) -> PrivateKey {
    PrivateKey::from_seed(&[seed; 32])
}

/// A call of `exec` if `seq` is a multiple of 3, and otherwise of `read`.
pub fn create_call(seq: u64) -> Record {
    let record = Record::new(EntryKind::Tool).with_text(field::AGENT, "main");
    let record = record.with_text(field::TOOL, if seq.is_multiple_of(3) { "exec" } else { "read" });
    Record { timestamp: get_timestamp(seq), ..record }
}

pub fn get_timestamp(seq: u64) -> Timestamp {
    Timestamp::from_second(1_700_000_000 + seq as i64).unwrap()
}

pub fn list_queries(range: &LogRange) -> impl Iterator<Item = Query<'static>> {
    let create_query = |level, filter| Query { level, filter, range: range.clone(), ..Query::default() };
    LEVELS.into_iter().flat_map(move |level| FILTERS.map(|filter| create_query(level, filter)))
}

/// Changes the `agent` of an entry, and leaves its hash and signature.
pub fn edit_line(line: &str) -> String {
    line.replace(r#""agent":""#, r#""agent":"x"#)
}

/// Recomputes `this_hash`, which needs no key.
pub fn rehash_line(line: &str) -> String {
    let entry = Entry::parse(line.trim_end().as_bytes()).unwrap();
    let hash = Digest::hash_parts(&[entry.prev_hash.to_string().as_bytes(), &entry.to_body()]);
    line.replace(&entry.this_hash.to_hex(), &hash.to_hex())
}

/// Changes the first digit of the signature, which `this_hash` does not cover.
pub fn corrupt_signature(line: &str) -> String {
    let (prefix, signature) = line.split_once("ed25519:").unwrap();
    format!("{prefix}ed25519:{}{}", u8::from(signature.starts_with('0')), &signature[1..])
}

fn is_exec_line(line: &[u8]) -> bool {
    str::from_utf8(line).is_ok_and(|line| line.contains(r#""tool":"exec""#))
}

fn describe_query(query: &Query) -> String {
    format!("level {:?}, filter {}", query.level, query.filter.is_some())
}
