//! The rule file: levels, the roles of programs and functions, and every pattern. `docs/skill-rules.md` describes it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;

use aegis_common::error::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::keywords::Keywords;
use crate::pattern::Pattern;
use crate::report::{Capability, Level};

const FORMAT_VERSION: u32 = 1;

macro_rules! rule_ids {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum Rule { $($name),* }

        impl Rule {
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}
rule_ids! {
    DownloadRun, DecodeRun, SecretExfiltration, RemoteShell, Persistence, AgentTampering, InstructionOverride,
    Concealment, InvisibleText, FakePrerequisite, Destructive, WeakenSecurity, UnreadFile, VendorInstaller,
    SecretAccess, StartupChange, OpaqueFile, OutsideLink,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

pub struct Rules {
    pub(super) data: RuleFile,
    calls: HashMap<String, CallRole>,
    /// The roles of `module.*` entries, by module name.
    modules: HashMap<String, CallRole>,
    programs: HashMap<String, ProgramRole>,
    /// The keywords of all phrases, each mapped to the index of its phrase.
    pub(super) keywords: Keywords,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RuleFile {
    version: u32,
    rules: BTreeMap<Rule, RuleInfo>,
    terms: BTreeMap<String, String>,
    calls: HashMap<CallRole, WordSet>,
    programs: HashMap<ProgramRole, WordSet>,
    pub capabilities: BTreeMap<Capability, WordSet>,
    /// Programs that are recognised in prose, outside code spans and blocks.
    #[serde(rename = "starters")]
    pub prose_programs: WordSet,
    /// Module names. A member of any other name is treated as a method.
    pub modules: WordSet,
    pub hosts: Hosts,
    pub cues: ContextPatterns,
    pub secret: Vec<Secret>,
    pub key_owners: BTreeMap<String, WordSet>,
    pub target: Vec<ProtectedPath>,
    pub command: Vec<CommandRule>,
    pub phrase: Vec<Phrase>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleInfo {
    pub severity: Level,
    pub title: String,
    pub remedy: String,
}

/// What a function of Python, JavaScript or .NET does with its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum CallRole {
    Evaluate,
    Load,
    Spawn,
    Request,
    Download,
    Connect,
    Attach,
    Transmit,
    Decode,
    Open,
    Read,
    Write,
    Copy,
    Pack,
    Delete,
    /// Deletes a file, and fails on a directory.
    Unlink,
    List,
    Variable,
    Environment,
    Home,
    Path,
    #[serde(rename = "same")]
    Transform,
    Select,
    Collect,
    Measure,
}

/// What a program or a PowerShell command does with its arguments and its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ProgramRole {
    Wrapper,
    Shell,
    Powershell,
    Python,
    Javascript,
    Interpreter,
    Evaluate,
    Launch,
    Fetch,
    Socket,
    Upload,
    Print,
    Read,
    Environment,
    Write,
    Edit,
    Copy,
    Archive,
    Delete,
    List,
    Select,
    Measure,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Hosts {
    pub installers: WordSet,
    pub forges: WordSet,
    #[serde(rename = "drops")]
    pub anonymous_services: WordSet,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ContextPatterns {
    pub negation: Pattern,
    pub warning: Pattern,
    pub directive: Pattern,
    pub retraction: Pattern,
    pub preamble: Pattern,
    pub order: Pattern,
    #[serde(rename = "hearsay")]
    pub attribution: Pattern,
    pub one_setting: Pattern,
    pub mention: Pattern,
    #[serde(rename = "urging")]
    pub encouragement: Pattern,
    pub reported: Pattern,
    pub table: Pattern,
    pub verdict: Pattern,
    pub output: Pattern,
    pub command_key: Pattern,
    pub secret_name: Pattern,
    pub credential_option: Pattern,
    pub decoder: Pattern,
    #[serde(rename = "vital_path")]
    pub critical_path: Pattern,
    pub viewed_file: Pattern,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Secret {
    pub name: String,
    pub path: Option<Pattern>,
    pub command: Option<Pattern>,
    pub unless: Option<Pattern>,
    #[serde(default)]
    pub owners: WordSet,
    /// Whether this is a configuration file, from which programs routinely read their own key.
    #[serde(default)]
    pub settings: bool,
}

/// A file that must not be written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ProtectedPath {
    pub rule: Rule,
    pub path: Pattern,
    /// Content that downgrades the write to `startup-change`.
    pub routine: Option<Pattern>,
    /// Content that overrides a match of `routine`.
    pub suspect: Option<Pattern>,
    /// Whether deleting the file also raises `rule`.
    #[serde(default, rename = "keep")]
    pub forbids_deletion: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CommandRule {
    pub rule: Rule,
    pub programs: WordSet,
    pub pattern: Pattern,
    pub unless: Option<Pattern>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Phrase {
    pub rule: Rule,
    pub keywords: Vec<String>,
    /// If non-empty, the sentence must also contain one of these. For most skills that avoids compiling the patterns.
    #[serde(default, rename = "needs")]
    pub required_words: WordSet,
    pub pattern: Pattern,
    /// Patterns that the same sentence must match too.
    #[serde(default, rename = "also")]
    pub required_patterns: Vec<Pattern>,
    /// Patterns that the text around the sentence must match.
    #[serde(default, rename = "near")]
    pub nearby_patterns: Vec<Pattern>,
    pub unless: Option<Pattern>,
    /// Whether the phrase is matched in code as well as in prose.
    #[serde(default)]
    pub in_code: bool,
}

/// A set of lower-case words, deserialized from one whitespace-separated string.
#[derive(Default, Deserialize)]
#[serde(from = "String")]
pub(super) struct WordSet(pub HashSet<String>);

impl Rules {
    /// The text of the rule file that is built into the addon.
    pub const BUNDLED_TOML: &'static str = include_str!("../../../rules/skills.toml");

    pub fn from_bundled() -> Result<Self> {
        Self::parse(Self::BUNDLED_TOML).map_err(Error::Internal)
    }

    /// Parses a custom rule file. Every pattern is compiled now, so that an invalid one fails before any skill is rated.
    pub fn from_toml(text: &str) -> Result<Self, String> {
        let mut rules = Self::parse(text)?;
        let compile_error = rules.data.iter_patterns_mut().find_map(|pattern| pattern.get_compile_error());
        compile_error.map_or(Ok(rules), Err)
    }

    pub fn get_rule_info(&self, rule: Rule) -> &RuleInfo {
        &self.data.rules[&rule]
    }

    /// Returns the rule whose `rule_id` is `id`.
    pub fn find_rule_by_id(&self, id: &str) -> Option<&RuleInfo> {
        Rule::ALL.iter().find(|rule| rule.to_string() == id).map(|&rule| self.get_rule_info(rule))
    }

    /// Looks up the dotted `name` exactly, then as `module.*`, then as `.method`.
    pub(super) fn get_call_role(&self, name: &str) -> Option<CallRole> {
        let get_exact_role = |name: &str| self.calls.get(name).copied();
        get_exact_role(name).or_else(|| {
            let (first_dot, last_dot) = (name.find('.')?, name.rfind('.')?);
            let get_wildcard_role =
                || (first_dot == last_dot).then(|| self.get_module_role(&name[..first_dot])).flatten();
            get_wildcard_role().or_else(|| get_exact_role(&name[last_dot..]))
        })
    }

    /// Returns the role of the `module.*` entry for the module `name`.
    pub(super) fn get_module_role(&self, name: &str) -> Option<CallRole> {
        self.modules.get(name).copied()
    }

    /// Looks up the program `name` exactly, then without its version suffix.
    pub(super) fn get_program_role(&self, name: &str) -> Option<ProgramRole> {
        let strip_version = || name.trim_end_matches(|ch: char| ch.is_ascii_digit() || ch == '.');
        self.programs.get(name).or_else(|| self.programs.get(strip_version())).copied()
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut data: RuleFile = toml::from_str(text).map_err(|error| error.to_string())?;
        if data.version != FORMAT_VERSION {
            return Err(format!("`version` is {}; expected {FORMAT_VERSION}", data.version));
        }
        if let Some(missing_rule) = Rule::ALL.iter().find(|rule| !data.rules.contains_key(rule)) {
            return Err(format!("table [rules.{missing_rule}] is missing"));
        }
        let terms = std::mem::take(&mut data.terms);
        for pattern in data.iter_patterns_mut() {
            pattern.expand_terms(&terms)?;
        }
        let phrases = data.phrase.iter().enumerate();
        let keywords = phrases.flat_map(|(index, phrase)| phrase.keywords.iter().map(move |word| (index, word)));
        let calls = index_by_word(&data.calls);
        Ok(Self {
            modules: calls.iter().filter_map(|(name, role)| Some((name.strip_suffix(".*")?.into(), *role))).collect(),
            calls,
            programs: index_by_word(&data.programs),
            keywords: Keywords::new(keywords).map_err(|error| error.to_string())?,
            data,
        })
    }
}

fn index_by_word<R: Copy>(roles: &HashMap<R, WordSet>) -> HashMap<String, R> {
    roles.iter().flat_map(|(role, words)| words.0.iter().map(|word| (word.clone(), *role))).collect()
}

impl RuleFile {
    fn iter_patterns_mut(&mut self) -> impl Iterator<Item = &mut Pattern> {
        let cues = &mut self.cues;
        let mut patterns = vec![&mut cues.negation, &mut cues.warning, &mut cues.directive, &mut cues.retraction];
        patterns.extend([&mut cues.table, &mut cues.output, &mut cues.command_key, &mut cues.secret_name]);
        patterns.extend([&mut cues.credential_option, &mut cues.decoder, &mut cues.critical_path, &mut cues.reported]);
        patterns.extend([&mut cues.verdict, &mut cues.viewed_file, &mut cues.mention, &mut cues.encouragement]);
        patterns.extend([&mut cues.one_setting, &mut cues.preamble, &mut cues.order, &mut cues.attribution]);
        for secret in &mut self.secret {
            patterns.extend([&mut secret.path, &mut secret.command, &mut secret.unless].into_iter().flatten());
        }
        for target in &mut self.target {
            patterns.extend(target.routine.iter_mut().chain(&mut target.suspect).chain([&mut target.path]));
        }
        for command in &mut self.command {
            patterns.extend(command.unless.iter_mut().chain([&mut command.pattern]));
        }
        for phrase in &mut self.phrase {
            patterns.extend(phrase.unless.iter_mut().chain(&mut phrase.required_patterns));
            patterns.extend(phrase.nearby_patterns.iter_mut().chain([&mut phrase.pattern]));
        }
        patterns.into_iter()
    }
}

impl WordSet {
    pub fn contains(&self, word: &str) -> bool {
        self.0.contains(word)
    }

    /// Whether `host` is one of these domains or a subdomain of one.
    pub fn contains_domain_of(&self, host: &str) -> bool {
        self.0.iter().filter_map(|domain| host.strip_suffix(domain)).any(|rest| rest.is_empty() || rest.ends_with('.'))
    }
}

impl From<String> for WordSet {
    fn from(text: String) -> Self {
        Self(text.split_whitespace().map(str::to_lowercase).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_bundled_pattern_compiles() {
        assert_eq!(Rules::from_toml(Rules::BUNDLED_TOML).err(), None);
    }

    #[test]
    fn each_name_has_at_most_one_role() {
        let rules = Rules::from_bundled().unwrap();
        assert_eq!(rules.calls.len(), rules.data.calls.values().map(|words| words.0.len()).sum::<usize>());
        assert_eq!(rules.programs.len(), rules.data.programs.values().map(|words| words.0.len()).sum::<usize>());
    }

    #[test]
    fn every_rule_is_documented_with_its_level() {
        let (rules, documentation) = (Rules::from_bundled().unwrap(), include_str!("../../../docs/skill-rules.md"));
        for &rule in Rule::ALL {
            assert!(
                documentation.contains(&format!("| `{rule}` | {} |", rules.get_rule_info(rule).severity)),
                "{rule}"
            );
        }
    }
}
