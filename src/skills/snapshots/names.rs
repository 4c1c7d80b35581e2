//! File names that git would interpret or reject, such as `.git` and `.gitattributes`, are percent-encoded in a
//! snapshot. Otherwise a skill could hide its diff, or make `git fsck` fail.

use aegis_common::text::is_invisible;

const ESCAPES: [(&str, &str); 4] = [("%", "%25"), ("\\", "%5C"), (".", "%2E"), ("~", "%7E")];

/// Returns the encoded components of `path`.
pub fn encode_name(path: &str, is_link: bool) -> impl Iterator<Item = String> {
    path.split('/').map(move |name| {
        let escapes = if is_reserved_by_git(name, is_link) { &ESCAPES[..] } else { &ESCAPES[..2] };
        escapes.iter().fold(name.to_owned(), |name, (literal, escaped)| name.replace(literal, escaped))
    })
}

pub fn decode_name(encoded_name: &str) -> String {
    ESCAPES.iter().rev().fold(encoded_name.to_owned(), |name, (literal, escaped)| name.replace(escaped, literal))
}

/// Git also reserves the HFS+ and NTFS equivalents of these names.
fn is_reserved_by_git(name: &str, is_link: bool) -> bool {
    let normalized_name = name.replace(is_invisible, "").to_ascii_lowercase();
    let stem = normalized_name.split(':').next().unwrap_or_default().trim_end_matches(['.', ' ']);
    let is_short_name =
        stem.len() <= 8 && stem.split_once('~').is_some_and(|(_, number)| number.parse::<u32>().is_ok());
    matches!(stem, "" | ".git" | ".gitmodules" | ".gitattributes")
        || (is_link && matches!(stem, ".gitignore" | ".mailmap"))
        || is_short_name
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(aegis_common::testing::create_seeded_config(512))]

        #[test]
        fn every_name_round_trips(name in r"(\.git|%|2E|25|5C|~|1|\\|\.| |a){1,6}", is_link: bool) {
            let encoded_name: String = encode_name(&name, is_link).collect();
            prop_assert!(!encoded_name.contains('\\') && ![".", "..", ".git"].contains(&encoded_name.as_str()));
            prop_assert_eq!(decode_name(&encoded_name), name);
        }
    }
}
