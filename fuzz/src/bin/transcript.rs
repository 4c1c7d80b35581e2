//! Transcripts, their JSON and their command lines are parsed or rejected, without a panic.
#![no_main]

use aegis_log::canonical;
use aegis_transcript::{shell, transcript};
use serde_json::value::RawValue;

libfuzzer_sys::fuzz_target!(|text: &str| {
    _ = transcript::parse(text, "input");
    _ = shell::parse_steps(text);
    if let Ok(bytes) = canonical::from_json(text) {
        assert!(serde_json::from_str::<&RawValue>(text).is_ok());
        assert_eq!(canonical::from_json(str::from_utf8(&bytes).unwrap()).ok(), Some(bytes));
    }
});
