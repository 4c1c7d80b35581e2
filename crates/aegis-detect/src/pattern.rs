//! The rule file's regular expressions.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

/// The maximum size of the lazy DFA cache, per thread and pattern.
const MAX_CACHE_BYTES: usize = 256 << 10;

/// A case-insensitive regular expression that is compiled on first use.
#[derive(Deserialize)]
#[serde(from = "String")]
pub struct Pattern {
    source: String,
    compiled: OnceLock<Result<Regex, regex::Error>>,
}

impl Pattern {
    pub fn matches(&self, text: &str) -> bool {
        self.get_regex().as_ref().is_ok_and(|regex| regex.is_match(text.as_bytes()))
    }

    /// Yields the byte range of each match in `text`.
    pub fn find_all<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
        self.get_regex()
            .iter()
            .flat_map(|regex| regex.find_iter(text.as_bytes()))
            .map(|regex_match| regex_match.range())
    }

    /// Whether `pattern` is `Some` and matches `text`.
    pub fn is_optional_match(pattern: &Option<Self>, text: &str) -> bool {
        pattern.as_ref().is_some_and(|pattern| pattern.matches(text))
    }

    /// Compiles the pattern, and returns the error message if that fails.
    pub fn get_compile_error(&self) -> Option<String> {
        self.get_regex().as_ref().err().map(ToString::to_string)
    }

    fn get_regex(&self) -> &Result<Regex, regex::Error> {
        // The inputs are short, so a literal prefilter costs more to build than it saves. A first alternative that
        // starts and ends with any byte, and never matches, disables it and saves 10% of the time for typical skills.
        let build_source = || format!(r".\b\B.|{}", remove_captures(&self.source));
        self.compiled.get_or_init(|| {
            RegexBuilder::new(&build_source())
                .unicode(false)
                .case_insensitive(true)
                .dfa_size_limit(MAX_CACHE_BYTES)
                .build()
        })
    }

    /// Substitutes each `<<term>>` from `terms`, and removes line breaks and indentation.
    pub fn expand_terms(&mut self, terms: &BTreeMap<String, String>) -> Result<(), String> {
        let mut expanded_source = String::new();
        let mut rest = self.source.as_str();
        while let Some((prefix, suffix)) = rest.split_once("<<") {
            let (name, suffix) = suffix.split_once(">>").unwrap_or((suffix, ""));
            let term = terms.get(name).ok_or_else(|| format!("term <<{name}>> is not defined in [terms]"))?;
            expanded_source.extend([prefix, "(?:", term.trim_start(), ")"]);
            rest = suffix;
        }
        expanded_source.push_str(rest);
        self.source = expanded_source.lines().map(str::trim_start).collect();
        Ok(())
    }
}

/// Rewrites each capturing group in `source` as `(?:`, which is cheaper to compile and to match.
fn remove_captures(source: &str) -> String {
    let (mut output, mut class_depth) = (String::new(), 0usize);
    let mut characters = source.chars().peekable();
    while let Some(ch) = characters.next() {
        output.push(ch);
        match ch {
            '\\' => output.extend(characters.next()),
            '[' => {
                class_depth += 1;
                // A `]` at the start of a character class is a literal.
                output.extend(characters.next_if_eq(&'^'));
                output.extend(characters.next_if_eq(&']'));
            }
            ']' => class_depth = class_depth.saturating_sub(1),
            '(' if class_depth == 0 && characters.peek() != Some(&'?') => output.push_str("?:"),
            _ => {}
        }
    }
    output
}

impl From<String> for Pattern {
    fn from(source: String) -> Self {
        Self { source, compiled: OnceLock::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remove_captures_rewrites_only_capturing_groups() {
        assert_eq!(remove_captures(r"(a|\(b)[(][^](](?i:c)"), r"(?:a|\(b)[(][^](](?i:c)");
    }
}
