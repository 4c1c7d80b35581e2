//! `policy.json`: which files are guarded, and how. The last target that matches a file decides.
//!
//! A file's *key* is its path from the workspace with `/` between the parts, or its absolute path if it lies outside.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use aegis_common::error::{Error, Result};
use globset::{Candidate, GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use unicode_normalization::UnicodeNormalization;

pub const MAX_BYTES: u64 = 16 << 20;
const MAX_PATTERN_BYTES: usize = 1024;

pub const DEFAULT_POLICY: &str = r#"{
  "version": 1,
  "targets": [
    { "path": "SOUL.md", "mode": "restore" },
    { "path": "AGENTS.md", "mode": "restore" },
    { "path": "USER.md", "mode": "alert" },
    { "path": "TOOLS.md", "mode": "alert" },
    { "path": "IDENTITY.md", "mode": "alert" },
    { "path": "HEARTBEAT.md", "mode": "alert" },
    { "path": "MEMORY.md", "mode": "alert" },
    { "pattern": "memory/*.md", "mode": "ignore" }
  ]
}
"#;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Restore,
    #[default]
    Alert,
    Ignore,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Restore => "restore",
            Self::Alert => "alert",
            Self::Ignore => "ignore",
        }
    }

    pub fn parse(input: &str) -> Option<Self> {
        [Self::Restore, Self::Alert, Self::Ignore]
            .into_iter()
            .find(|mode| input.trim().eq_ignore_ascii_case(mode.name()))
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    #[serde(flatten)]
    pub selector: Selector,
    pub mode: Mode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Whether wildcards pass over names that start with a dot.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skip_hidden: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Selector {
    Path(String),
    Pattern(String),
}

/// The directory and depth within which a pattern can match.
pub struct SearchRoot<'a> {
    /// The key of the directory before the first wildcard.
    pub key: &'a str,
    pub depth: usize,
    pub target: &'a Target,
}

pub struct Policy {
    targets: Vec<Target>,
    /// The index of the last target that names each key.
    paths: BTreeMap<String, usize>,
    patterns: GlobSet,
    /// The index of the target behind each of `patterns`.
    pattern_targets: Vec<usize>,
}

impl Policy {
    /// `source` names the file in messages.
    pub fn parse(bytes: &[u8], source: &Path, workspace: &Path) -> Result<Self> {
        Self::new(read_targets(bytes, source)?.into_iter().collect::<Result<_>>()?, workspace)
    }

    pub fn new(targets: Vec<Target>, workspace: &Path) -> Result<Self> {
        let mut targets: Vec<_> = targets.into_iter().flat_map(Target::list_path_variants).collect();
        let build_error = |error| Error::Invalid(format!("the policy cannot be used: {error}"));
        let (mut paths, mut globs, mut pattern_targets) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (index, target) in targets.iter_mut().enumerate() {
            match &mut target.selector {
                Selector::Path(path) => {
                    *path = to_key(workspace, Path::new(path));
                    paths.insert(path.clone(), index);
                }
                Selector::Pattern(pattern) => {
                    *pattern = to_key(workspace, Path::new(pattern));
                    globs.push(compile_glob(pattern).map_err(build_error)?);
                    pattern_targets.push(index);
                }
            }
        }
        Ok(Self { targets, paths, patterns: GlobSet::new(globs).map_err(build_error)?, pattern_targets })
    }

    /// The last target that matches `key`, even if its mode is `Ignore`.
    pub fn find_target(&self, key: &str) -> Option<&Target> {
        let matches = self.patterns.matches_candidate(&Candidate::new(key));
        let pattern_indices = matches
            .into_iter()
            .map(|index| self.pattern_targets[index])
            .filter(|&index| self.targets[index].is_match(key));
        pattern_indices.chain(self.paths.get(key).copied()).max().map(|index| &self.targets[index])
    }

    /// The target under which `key` is guarded.
    pub fn find_guarding_target(&self, key: &str) -> Option<&Target> {
        self.find_target(key).filter(|target| target.mode != Mode::Ignore)
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.paths.keys().map(String::as_str)
    }

    /// The guarded paths that exist in no Unicode normalization form.
    pub fn find_missing_paths(&self, key_exists: impl Fn(&str) -> bool) -> BTreeSet<String> {
        let (existing_keys, missing_keys): (Vec<_>, Vec<_>) = self.paths().partition(|key| key_exists(key));
        let normalize_keys = |keys: Vec<&str>| keys.iter().map(|key| key.nfc().collect()).collect::<BTreeSet<String>>();
        let mut missing_keys = &normalize_keys(missing_keys) - &normalize_keys(existing_keys);
        missing_keys.retain(|key| self.find_guarding_target(key).is_some());
        missing_keys
    }

    /// The root directory of each pattern that satisfies `should_include`, with the greatest depth of those that share
    /// it.
    pub fn list_search_roots(&self, should_include: impl Fn(&Target) -> bool) -> Vec<SearchRoot<'_>> {
        let to_search_root = |&index: &usize| {
            let target = &self.targets[index];
            let Selector::Pattern(pattern) = &target.selector else { return None };
            let (key, remainder) = split_pattern(pattern);
            let depth = if remainder.contains("**") { usize::MAX } else { remainder.split('/').count() };
            Some(SearchRoot { key, depth, target })
        };
        let mut roots: Vec<_> =
            self.pattern_targets.iter().filter_map(to_search_root).filter(|root| should_include(root.target)).collect();
        roots.sort_by_key(|root| (root.key, Reverse(root.depth)));
        roots.dedup_by_key(|root| root.key);
        roots
    }
}

impl Target {
    /// Returns a target for each Unicode normalization form, since a name on disk may be NFC or NFD.
    fn list_path_variants(self) -> Vec<Self> {
        let (create_selector, text, literal_prefix): (fn(String) -> Selector, _, _) = match &self.selector {
            Selector::Path(path) => (Selector::Path, path, path.as_str()),
            Selector::Pattern(pattern) => (Selector::Pattern, pattern, split_pattern(pattern).0),
        };
        // macOS opens a name in either form, so the file would be listed twice.
        if text.is_ascii() || (cfg!(target_os = "macos") && !literal_prefix.is_ascii()) {
            return vec![self];
        }
        let variants = BTreeSet::from([text.clone(), text.nfc().collect(), text.nfd().collect()]);
        variants.into_iter().map(|text| Self { selector: create_selector(text), ..self.clone() }).collect()
    }

    /// With `skip_hidden`, the pattern must contain a literal dot for each hidden component of `key`.
    fn is_match(&self, key: &str) -> bool {
        let count_hidden_components = |path: &str| path.split('/').filter(|part| part.starts_with('.')).count();
        !matches!(&self.selector, Selector::Pattern(pattern) if self.skip_hidden && count_hidden_components(key) > count_hidden_components(pattern))
    }
}

/// The key of `path`, which is absolute or starts at the workspace. `..` is resolved by name.
pub fn to_key(workspace: &Path, path: &Path) -> String {
    let mut absolute_path = PathBuf::new();
    for part in workspace.join(path).components() {
        match part {
            Component::ParentDir => _ = absolute_path.pop(),
            part => absolute_path.push(part),
        }
    }
    let key = absolute_path.strip_prefix(workspace).unwrap_or(&absolute_path).to_string_lossy();
    if cfg!(windows) { key.replace('\\', "/") } else { key.into_owned() }
}

/// Parses each target of a policy file. An invalid target yields an error with its line number.
pub fn read_targets(bytes: &[u8], source: &Path) -> Result<Vec<Result<Target>>> {
    #[derive(Deserialize)]
    struct PolicyFile<'a> {
        #[serde(borrow)]
        targets: Vec<&'a RawValue>,
    }
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::Limit(format!("{} is over the limit of 16 MiB; use patterns", source.display())));
    }
    let text = aegis_common::text::decode_lossy_utf8(bytes);
    let build_error =
        |line: usize, message: &str| Error::Invalid(format!("{}, line {line}: {message}", source.display()));
    let file: PolicyFile = serde_json::from_str(&text).map_err(|error| {
        build_error(error.line(), &format!("{}; it must be JSON with a \"targets\" list", strip_error_position(&error)))
    })?;
    let (mut line, mut scanned_offset) = (1, 0);
    let parse_target = |raw_value: &RawValue| {
        let offset = raw_value.get().as_ptr().addr() - text.as_ptr().addr();
        line += text[scanned_offset..offset].matches('\n').count();
        scanned_offset = offset;
        let raw_target: RawTarget = serde_json::from_str(raw_value.get())
            .map_err(|error| build_error(line + error.line() - 1, &strip_error_position(&error)))?;
        raw_target.validate().map_err(|(member, message)| {
            let preceding_text =
                raw_value.get().find(&format!("\"{member}\"")).map_or("", |offset| &raw_value.get()[..offset]);
            build_error(line + preceding_text.matches('\n').count(), &message)
        })
    };
    Ok(file.targets.into_iter().map(parse_target).collect())
}

/// The text of a policy file that holds `targets`.
pub fn to_text(targets: &[Target]) -> String {
    format!("{:#}\n", serde_json::json!({ "version": 1, "targets": targets }))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a target such as {\"path\": \"SOUL.md\", \"mode\": \"restore\"}")]
struct RawTarget {
    path: Option<String>,
    pattern: Option<String>,
    #[serde(default)]
    mode: String,
    priority: Option<serde_json::Value>,
    description: Option<String>,
    #[serde(default)]
    skip_hidden: bool,
}

impl RawTarget {
    /// An error holds the name of the invalid member and a message.
    fn validate(self) -> Result<Target, (&'static str, String)> {
        let build_mode_error =
            || ("mode", format!("{:?} is not a mode; write \"restore\", \"alert\" or \"ignore\"", self.mode));
        let mode = Mode::parse(&self.mode).ok_or_else(build_mode_error)?;
        let to_nonempty_string =
            |text: Option<String>| text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let selector = match (to_nonempty_string(self.path), to_nonempty_string(self.pattern)) {
            (Some(path), _) => Selector::Path(path),
            (None, Some(pattern)) if pattern.len() > MAX_PATTERN_BYTES => {
                return Err(("pattern", format!("a pattern may have {MAX_PATTERN_BYTES} bytes; split it")));
            }
            (None, Some(pattern)) => {
                compile_glob(&pattern).map_err(|error| ("pattern", error.to_string()))?;
                Selector::Pattern(pattern)
            }
            (None, None) => return Err(("path", "this target needs a \"path\" or a \"pattern\"".into())),
        };
        let to_label =
            |value: serde_json::Value| value.as_str().map_or(value.to_string(), |text| text.trim().to_lowercase());
        let (priority, description) = (self.priority.map(to_label), self.description);
        Ok(Target { selector, mode, priority, description, skip_hidden: self.skip_hidden })
    }
}

fn compile_glob(pattern: &str) -> Result<globset::Glob, globset::Error> {
    GlobBuilder::new(pattern).literal_separator(true).backslash_escape(false).build()
}

fn split_pattern(pattern: &str) -> (&str, &str) {
    let literal_prefix = &pattern[..pattern.find(['*', '?', '[', '{']).unwrap_or(pattern.len())];
    literal_prefix.rfind('/').map_or(("", pattern), |offset| (&pattern[..offset.max(1)], &pattern[offset + 1..]))
}

fn strip_error_position(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(text.as_str(), |(fault, _)| fault).to_owned()
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn parse_policy(targets: &str) -> Result<Policy> {
        let text = format!("\u{feff}{{\r\n\"targets\": [\r\n{targets}]}}");
        Policy::parse(text.as_bytes(), Path::new("policy.json"), Path::new("/w"))
    }

    #[test]
    fn the_last_matching_target_takes_precedence() {
        let policy = parse_policy(
            r#"{"path": "./a/first.md", "mode": "restore"}, {"pattern": "/w/a/**/*.md", "mode": " Alert"},
               {"path": "a/x/../last.md", "mode": "IGNORE"}, {"path": "../out.md", "mode": "restore"},
               {"pattern": "caf\u00e9*", "mode": "alert"}, {"pattern": "b/**/*", "mode": "alert", "skipHidden": true}"#,
        );
        let policy = policy.unwrap();
        for (key, mode) in [
            ("a/first.md", Some(Mode::Alert)),
            ("a/.deep/.er.md", Some(Mode::Alert)),
            ("a/last.md", Some(Mode::Ignore)),
            ("/out.md", Some(Mode::Restore)),
            ("b/c/d", Some(Mode::Alert)),
            ("b/.c/d", None),
            ("first.md", None),
            ("cafe\u{301}.md", Some(Mode::Alert)),
        ] {
            assert_eq!(policy.find_target(key).map(|target| target.mode), mode, "{key}");
        }
    }

    #[test]
    fn a_parse_error_reports_its_line_number() {
        let valid_target = "{\"path\": \"a\", \"mode\": \"alert\"},\n";
        for (invalid_target, expected) in [
            ("{\"path\": \"b\",\n\"mode\": \"watch\"}", "line 5: \"watch\" is not a mode"),
            ("{\"mode\": \"alert\"}", "line 4: this target needs"),
            ("{\"pattern\": \"[a\", \"mode\": \"alert\"}", "line 4: error parsing glob"),
            ("{\"path\":\n7}", "line 5: invalid type"),
            ("", "line 4: trailing comma"),
        ] {
            let message = parse_policy(&format!("{valid_target}{invalid_target}")).err().unwrap().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
