//! Reads the state directories of soul-guardian and of the NanoClaw integrity monitor. It never writes to them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use aegis_common::digest::Digest;
use aegis_common::error::{Error, IoContext, NotFoundAsNone, Result};
use aegis_common::fs;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const MAX_MANIFEST_BYTES: u64 = 128 << 20;
const MAX_RECORD_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum LegacyTool {
    #[serde(rename = "soul-guardian")]
    SoulGuardian,
    #[serde(rename = "nanoclaw")]
    NanoClaw,
}

impl LegacyTool {
    pub fn name(self) -> &'static str {
        if self == Self::NanoClaw { "nanoclaw" } else { "soul-guardian" }
    }
}

pub struct LegacyState {
    pub tool: LegacyTool,
    pub directory: PathBuf,
    /// Keyed by the path that the legacy tool used.
    pub files: BTreeMap<String, Baseline>,
}

#[derive(Deserialize)]
pub struct Baseline {
    #[serde(deserialize_with = "deserialize_bare_hex")]
    pub sha256: Digest,
    #[serde(alias = "approvedAt")]
    pub approved_at: Option<String>,
    pub approved_by: Option<String>,
    pub mode: Option<String>,
    pub priority: Option<String>,
}

/// The result of verifying the legacy audit log.
#[derive(Default)]
pub struct LegacyChain {
    pub record_count: u64,
    pub head: Digest,
    /// The first verification failure, or the first baseline that contradicts the log.
    pub error: Option<String>,
}

impl LegacyState {
    /// `None` for a directory that holds neither tool's baselines.
    pub fn read(directory: &Path) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Baselines {
            schema_version: Option<Value>,
            files: BTreeMap<String, Baseline>,
        }
        let path = directory.join("baselines.json");
        let text = match fs::read_text(&path, MAX_MANIFEST_BYTES).ignore_not_found()? {
            Some(text) => text,
            // soul-guardian's oldest layout.
            None => match fs::read_text(&directory.join("approved.sha256"), 4096).ignore_not_found()? {
                Some(sha) => serde_json::json!({ "files": { "SOUL.md": { "sha256": sha.trim() } } }).to_string(),
                None => return Ok(None),
            },
        };
        let Baselines { schema_version, files } = serde_json::from_str(&text)
            .map_err(|error| Error::Invalid(format!("{}: {error}; restore it from a backup", path.display())))?;
        let tool = if schema_version.is_some() { LegacyTool::NanoClaw } else { LegacyTool::SoulGuardian };
        Ok(Some(Self { tool, directory: directory.to_owned(), files }))
    }

    /// The `workspaceRoot` of soul-guardian's policy. The workspace may have moved since.
    pub fn read_workspace_root(&self) -> Option<PathBuf> {
        let policy = fs::read_text(&self.directory.join("policy.json"), MAX_MANIFEST_BYTES).ok()?;
        Some(serde_json::from_str::<Value>(&policy).ok()?["workspaceRoot"].as_str()?.into())
    }

    pub fn get_snapshot_path(&self, legacy_path: &str) -> PathBuf {
        let name = Path::new(legacy_path).file_name().filter(|_| self.tool == LegacyTool::NanoClaw);
        self.directory.join("approved").join(name.unwrap_or(legacy_path.as_ref()))
    }

    pub fn verify_chain(&self) -> Result<LegacyChain> {
        let path = self.directory.join("audit.jsonl");
        let mut chain = LegacyChain::default();
        let Some(file) = File::open(&path).with_io_context("read", &path).ignore_not_found()? else { return Ok(chain) };
        let (mut reader, mut line, mut approved_digests) = (BufReader::new(file), Vec::new(), BTreeMap::new());
        for line_number in 1_u64.. {
            line.clear();
            if reader.by_ref().take(MAX_RECORD_BYTES + 1).read_until(b'\n', &mut line).with_io_context("read", &path)?
                == 0
            {
                break;
            }
            if line.len() as u64 > MAX_RECORD_BYTES {
                return Ok(chain.with_error(&path, line_number, "it is over the limit of 16 MiB"));
            }
            let text = aegis_common::text::decode_lossy_utf8(&line);
            if text.trim().is_empty() {
                continue;
            }
            match chain.append_record(&text, self.tool) {
                Ok(record) => approved_digests.extend(parse_approval(&record)),
                Err(error) => return Ok(chain.with_error(&path, line_number, error)),
            }
        }
        let edited_baseline =
            self.files.iter().find(|(path, file)| approved_digests.get(*path).is_some_and(|sha| *sha != file.sha256));
        chain.error =
            edited_baseline.map(|(path, _)| format!("the baseline of {path} is not the one that the old log approved"));
        Ok(chain)
    }
}

impl LegacyChain {
    fn with_error(self, path: &Path, line: u64, error: &str) -> Self {
        Self { error: Some(format!("{}, line {line}: {error}", path.display())), ..self }
    }

    fn append_record(&mut self, line: &str, tool: LegacyTool) -> Result<Map<String, Value>, &'static str> {
        let mut record: Map<String, Value> = serde_json::from_str(line).map_err(|_| "not a JSON record")?;
        let chain_link = record.remove("chain").unwrap_or_default();
        if chain_link["prev"] != self.head.to_hex().as_str() {
            return Err("it does not follow the record before it");
        }
        let body =
            canonicalize_record(&Value::Object(record.clone()), (tool == LegacyTool::NanoClaw).then_some(&record));
        let hash = Digest::hash(format!("{}\n{body}", self.head.to_hex()));
        if chain_link["hash"] != hash.to_hex().as_str() {
            return Err("hash mismatch");
        }
        (self.head, self.record_count) = (hash, self.record_count + 1);
        Ok(record)
    }
}

/// Keys are sorted. The monitor hashes, at every depth, only the names that `root_record` has.
fn canonicalize_record(value: &Value, root_record: Option<&Map<String, Value>>) -> Value {
    match value {
        Value::Object(members) => {
            let hashed_members = members
                .iter()
                .filter(|(name, _)| root_record.is_none_or(|root_record| root_record.contains_key(*name)));
            let sorted_members: BTreeMap<_, _> =
                hashed_members.map(|(name, value)| (name.clone(), canonicalize_record(value, root_record))).collect();
            sorted_members.into_iter().collect()
        }
        Value::Array(items) => items.iter().map(|item| canonicalize_record(item, root_record)).collect(),
        other => other.clone(),
    }
}

/// The path and digest that a record made the baseline.
fn parse_approval(record: &Map<String, Value>) -> Option<(String, Digest)> {
    let get_text = |name: &str| record.get(name)?.as_str();
    let nanoclaw_field = match get_text("event")? {
        "init" => "expected_sha",
        "approve" => "found_sha",
        _ => return None,
    };
    Some((get_text("path")?.to_owned(), Digest::from_hex(get_text("approvedSha").or(get_text(nanoclaw_field))?)?))
}

fn deserialize_bare_hex<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Digest, D::Error> {
    let text = String::deserialize(deserializer)?.to_ascii_lowercase();
    Digest::from_hex(&text).ok_or_else(|| serde::de::Error::custom("expected 64 hex digits"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn record_hashes_match_each_legacy_tool() {
        let flat_json = r#""ts":"T","note":"é日🙂/\"\n\u0001","event":"approve","prevApprovedSha":null"#;
        let nested_json = r#""ts":"T","meta":{"z":1,"a":2,"ts":"x"}"#;
        for (members, tool, hash) in [
            (flat_json, LegacyTool::SoulGuardian, "43dc97b3bfd4c3cb6b5e0ba14eb84cd44b5bd062cacd4c91aeb349cafca3d05e"),
            (flat_json, LegacyTool::NanoClaw, "43dc97b3bfd4c3cb6b5e0ba14eb84cd44b5bd062cacd4c91aeb349cafca3d05e"),
            (nested_json, LegacyTool::SoulGuardian, "39133c532408641961d0879094cf3d3005a180731879c82cc5d16def65584eaa"),
            (nested_json, LegacyTool::NanoClaw, "1201993dfcda8e3f40a92c442803704c0e2e9fafd115cd032276e5dbe27e95bd"),
        ] {
            let line = format!(r#"{{{members},"chain":{{"prev":"{}","hash":"{hash}"}}}}"#, Digest::ZERO.to_hex());
            assert!(LegacyChain::default().append_record(&line, tool).is_ok(), "{line}");
            assert_eq!(
                LegacyChain::default().append_record(&line.replace("\"T\"", "\"U\""), tool),
                Err("hash mismatch")
            );
        }
    }
}
