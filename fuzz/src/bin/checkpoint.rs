//! A checkpoint round-trips through its text form, and only the signed origin, size and root verify.
#![no_main]

use aegis_fuzz::KEY;
use aegis_log::checkpoint::{Checkpoint, WitnessKey};

const SIGNED_CHECKPOINT: &str = include_str!("../../../__test__/log/format-1/audit-log.jsonl.checkpoint");

libfuzzer_sys::fuzz_target!(|text: &str| {
    _ = (text.parse::<WitnessKey>(), Checkpoint::parse_saved_checkpoints(text));
    let Ok(checkpoint) = Checkpoint::parse(text) else { return };
    assert_eq!(Checkpoint::parse(&checkpoint.to_string()).as_ref(), Ok(&checkpoint));
    assert_eq!(checkpoint.find_cosignature_time(&WitnessKey { name: checkpoint.origin.clone(), key: *KEY }), None);
    if checkpoint.is_signed_by(&KEY) {
        let expected = Checkpoint::parse(SIGNED_CHECKPOINT).unwrap();
        assert_eq!(
            (checkpoint.origin, checkpoint.size, checkpoint.root),
            (expected.origin, expected.size, expected.root)
        );
    }
});
