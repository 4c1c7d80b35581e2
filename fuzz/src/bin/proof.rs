//! A proof verifies only for an entry of the signed log, with its index in that log.
#![no_main]

use aegis_common::digest::Digest;
use aegis_fuzz::{KEY, LOG};
use aegis_log::field;
use aegis_log::proof::Proof;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(proof) = serde_json::from_slice::<Proof>(data) else { return };
    if let Ok(entry) = proof.verify(&KEY) {
        assert_eq!(LOG.lines().nth(proof.index as usize), Some(entry.line()));
        assert!(!proof.matches_digest(&entry, field::ARGS_HASH, &Digest::hash(data)).unwrap_or(false));
    }
});
