//! RFC 8785 JSON, extended to every string that JavaScript can hold: a lone surrogate stays a `\udxxx` escape.
//!
//! `serde_json::Value` cannot carry such strings, so arguments and results never pass through it.

mod encoder;
mod parse;

pub use encoder::{Encoder, write_string};
pub use parse::{MAX_DEPTH, SyntaxError};

/// The canonical form of a JSON text.
pub fn from_json(text: &str) -> Result<Vec<u8>, SyntaxError> {
    let mut encoder = Encoder::default();
    encoder.output.reserve(text.len());
    encoder.write_json(text, 0)?;
    Ok(encoder.output)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::encoder::ESCAPE_CHUNK_BYTES;
    use super::*;

    fn canonicalize_json(text: &str) -> String {
        String::from_utf8(from_json(text).unwrap()).unwrap()
    }

    #[test]
    fn orders_names_by_utf16() {
        assert_eq!(
            canonicalize_json(r#"{"￥":1,"😀":2,"9":3,"10":4,"\n":5,"":6}"#),
            r#"{"":6,"\n":5,"10":4,"9":3,"😀":2,"￥":1}"#
        );
    }

    #[test]
    fn gives_each_value_one_encoding() {
        let text = r#" [1.0, -0, 1E21, 1e-7, 9007199254740993, "\u00e9\/\u000A\u001F\uD83D\uDE00", {"b":{"d":1,"c":2},"a":[]}] "#;
        let expected = r#"[1,0,1e+21,1e-7,9007199254740992,"é/\n\u001f😀",{"a":[],"b":{"c":2,"d":1}}]"#;
        assert_eq!(canonicalize_json(text), expected);
    }

    #[test]
    fn chunked_escaping_matches_serde_json() {
        let (text, mut output) = ("\"é😀\n.".repeat(ESCAPE_CHUNK_BYTES / 2), Vec::new());
        write_string(&mut output, &text);
        assert!(output == serde_json::to_vec(&text).unwrap());
    }

    #[test]
    fn preserves_lone_surrogates() {
        assert_eq!(canonicalize_json(r#"["\uD83D","\uDE00x","\ufffd"]"#), "[\"\\ud83d\",\"\\ude00x\",\"\u{fffd}\"]");
    }

    #[test]
    fn rejects_invalid_json() {
        let nest_arrays = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(from_json(&nest_arrays(MAX_DEPTH)).is_ok());
        let too_deep_json = nest_arrays(MAX_DEPTH + 1);
        for text in [
            "",
            "01",
            "1.",
            "-",
            "1e400",
            "[1,]",
            "{\"a\":1,\"a\":2}",
            "\"\n\"",
            "\"\\x\"",
            "\"a",
            "1 2",
            &too_deep_json,
        ] {
            assert!(from_json(text).is_err(), "{text}");
        }
    }

    fn generate_value() -> impl Strategy<Value = Value> {
        let generate_text = || prop::collection::vec(any::<char>(), 0..6).prop_map(String::from_iter);
        let leaf =
            prop_oneof![generate_text().prop_map(Value::from), any::<i32>().prop_map(Value::from), Just(Value::Null)];
        leaf.prop_recursive(4, 32, 6, move |inner_strategy| {
            prop_oneof![
                prop::collection::vec(inner_strategy.clone(), 0..6).prop_map(Value::from),
                prop::collection::vec((generate_text(), inner_strategy), 0..6).prop_map(Value::from_iter),
            ]
        })
    }

    fn sort_members(value: &Value) -> Value {
        match value {
            Value::Array(items) => items.iter().map(sort_members).collect(),
            Value::Object(members) => {
                let mut members: Vec<_> =
                    members.iter().map(|(name, value)| (name.clone(), sort_members(value))).collect();
                members.sort_by(|left, right| left.0.encode_utf16().cmp(right.0.encode_utf16()));
                members.into_iter().collect()
            }
            leaf => leaf.clone(),
        }
    }

    proptest! {
        #![proptest_config(aegis_common::testing::create_seeded_config(256))]
        #[test]
        fn matches_a_parsed_value_with_sorted_members(value in generate_value()) {
            prop_assert_eq!(canonicalize_json(&format!("{value:#}")), sort_members(&value).to_string());
        }
    }
}
