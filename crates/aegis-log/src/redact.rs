//! Masks secrets in canonical JSON before it is digested. These rules are part of format 1 (`docs/format.md`):
//! changing them makes old entries fail to replay.
//!
//! A masked value is one word with no space, quote, slash, dot or shell operator, so no command or path fits in it.

use std::ops::Range;
use std::sync::LazyLock;

use aegis_common::digest::Digest;
use aho_corasick::{AhoCorasick, MatchKind};
use sha2::{Digest as _, Sha256};

use crate::canonical;
use crate::canonical::SyntaxError;

const MASK: &[u8] = b"***";

/// Issuers' prefixes: at the start of a word, the 16 or more characters after one are masked.
const SECRET_PREFIXES: &[&str] = &[
    "sk-",
    "sk_live_",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "AIza",
    "Bearer ",
];

/// Name suffixes: after one and a `:` or `=`, a value of 8 or more characters is masked.
const SECRET_NAME_SUFFIXES: &[&str] = &[
    "password", "Password", "PASSWORD", "secret", "Secret", "SECRET", "token", "Token", "TOKEN", "api_key", "api-key",
    "apiKey", "API_KEY",
];

static KEYWORD_FINDER: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let mut builder = AhoCorasick::builder();
    builder
        .match_kind(MatchKind::LeftmostFirst)
        .build(SECRET_PREFIXES.iter().chain(SECRET_NAME_SUFFIXES))
        .expect("the patterns are constant")
});

/// The unsalted digest of a value, from its canonical form.
pub fn hash_canonical_json(canonical_json: &[u8]) -> Digest {
    let mut hasher = Sha256::new();
    mask_secrets(canonical_json, |chunk| hasher.update(chunk));
    hasher.into()
}

/// The unsalted digest of a value, from any JSON encoding of it.
pub fn hash_json(text: &str) -> Result<Digest, SyntaxError> {
    Ok(hash_canonical_json(&canonical::from_json(text)?))
}

/// Passes the masked text to `write` in chunks.
pub fn mask_secrets(canonical_json: &[u8], mut write: impl FnMut(&[u8])) {
    let (mut written_offset, mut offset) = (0, 0);
    while let Some(keyword_match) = KEYWORD_FINDER.find(aho_corasick::Input::new(canonical_json).range(offset..)) {
        let secret = match keyword_match.pattern().as_usize() < SECRET_PREFIXES.len() {
            true => find_secret_after_prefix(canonical_json, keyword_match.range()),
            false => find_secret_after_name(canonical_json, keyword_match.end()),
        };
        offset = keyword_match.end();
        if let Some(secret) = secret {
            write(&canonical_json[written_offset..secret.start]);
            write(MASK);
            (written_offset, offset) = (secret.end, secret.end);
        }
    }
    write(&canonical_json[written_offset..]);
}

fn find_secret_after_prefix(text: &[u8], prefix: Range<usize>) -> Option<Range<usize>> {
    let is_word_start = match text[..prefix.start] {
        [.., b'\\', b'n' | b'r' | b't'] | [] => true,
        [.., previous_byte] => !previous_byte.is_ascii_alphanumeric(),
    };
    is_word_start.then(|| find_word(text, prefix.end, 16))?
}

fn find_secret_after_name(text: &[u8], name_end: usize) -> Option<Range<usize>> {
    let skip_padding =
        |offset: usize| offset + text[offset..].iter().take(4).take_while(|byte| b"\\\"' ".contains(byte)).count();
    let separator_offset = skip_padding(name_end);
    matches!(text.get(separator_offset), Some(b':' | b'='))
        .then(|| find_word(text, skip_padding(separator_offset + 1), 8))?
}

fn find_word(text: &[u8], start: usize, min_length: usize) -> Option<Range<usize>> {
    let length =
        text[start..].iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"_-+=@!%".contains(byte)).count();
    (length >= min_length).then_some(start..start + length)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn mask_text(text: &str) -> String {
        let mut output = Vec::new();
        mask_secrets(text.as_bytes(), |chunk| output.extend_from_slice(chunk));
        String::from_utf8(output).unwrap()
    }

    #[test]
    fn masks_secrets() {
        for (text, expected) in [
            (r#"{"password":"not-a-real-one"}"#, r#"{"password":"***"}"#),
            (r#""db_password: \"not-a-real-one\"\n""#, r#""db_password: \"***\"\n""#),
            (r#""GH_TOKEN=abcd1234efgh npm test""#, r#""GH_TOKEN=*** npm test""#),
            (r#""keys:\nsk-0000000000000000000 end""#, r#""keys:\nsk-*** end""#),
            (r#""Authorization: Bearer 0000000000000000""#, r#""Authorization: Bearer ***""#),
        ] {
            assert_eq!(mask_text(text), expected);
        }
    }

    #[test]
    fn preserves_commands_and_ordinary_words() {
        for text in ["TOKEN=$(rm -r project)", "TOKEN=/usr/bin/uptime; $TOKEN", "task-0000000000000000000", "token: 5"]
        {
            assert_eq!(mask_text(text), text);
        }
        assert_eq!(mask_text("secret=abcd1234efgh;rm -r project"), "secret=***;rm -r project");
    }

    proptest! {
        #![proptest_config(aegis_common::testing::create_seeded_config(2000))]
        #[test]
        fn masking_is_idempotent(text in r#"(sk-|ghp_|Bearer |token|API_KEY|[:="' ;]|\\n|abcd1234|x){0,16}"#) {
            prop_assert_eq!(mask_text(&mask_text(&text)), mask_text(&text));
        }
    }
}
