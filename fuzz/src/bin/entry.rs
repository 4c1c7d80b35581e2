//! An entry has one valid encoding, and only entries of the signed log verify.
#![no_main]

use aegis_common::digest::Digest;
use aegis_fuzz::{KEY, LOG, write_input_files};
use aegis_log::chain::Chain;
use aegis_log::query::{LogSource, Query};
use aegis_log::{Entry, LogPath, Reader, canonical, field};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut rehashed = String::new();
    for line in data.split(|byte| *byte == b'\n') {
        let Some(entry) = Entry::parse(line) else { continue };
        assert!(entry.get_raw_value(field::VERSION).is_none() || entry.line().as_bytes() == line);
        assert_eq!(canonical::from_json(str::from_utf8(&entry.to_body()).unwrap()).ok(), Some(entry.to_body()));
        // An attacker can recompute `this_hash`, and the fuzzer's mutations cannot.
        let hash = Digest::hash_parts(&[entry.prev_hash.to_string().as_bytes(), &entry.to_body()]);
        rehashed += &(entry.line().replace(&entry.this_hash.to_hex(), &hash.to_hex()) + "\n");
        _ = Chain::from_mark(&entry).map(|mut chain| chain.accept_entry(&entry));
    }
    let text = if data.len().is_multiple_of(2) { data } else { rehashed.as_bytes() };
    let path = LogPath(write_input_files(&["log"], text).join("log"));
    let source = LogSource { path, key: *KEY, witnesses: Vec::new(), requires_checkpoint: false };
    if let Ok(Ok(entries)) = source.run_query(&Query::default(), Vec::new()).map(|result| result.into_verified()) {
        assert!(entries.iter().all(|entry| LOG.lines().any(|line| line == entry.line())));
    }
    let reader = Reader::open(&source.path).unwrap();
    _ = (reader.read_key_history(), reader.find_entry(2), reader.read_leaf(1));
});
