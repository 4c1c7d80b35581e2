//! The language-independent sinks: executing, sending, reading, writing and deleting.

use std::collections::BTreeSet;

use super::Analyzer;
use super::value::{Taint, Value};
use crate::hosts::{is_anonymous_host, is_loopback, is_vendor_installer, parse_host};
use crate::pattern::Pattern;
use crate::report::Capability;
use crate::rules::Rule;
use crate::source::{SourceKind, get_file_name};
use crate::syntax::{Language, PLACEHOLDER};
use crate::unpack::{bytes_to_text, decode_hex_or_base64};

/// Longer text is not treated as a path.
const MAX_PATH_BYTES: usize = 4096;
/// The maximum size of a bundled file whose content becomes the text of a value.
const MAX_CONTENT_BYTES: usize = 256 << 10;
/// A request with the keys of this many services is treated as bulk exfiltration, not as an API call.
const MIN_BULK_SERVICE_COUNT: usize = 3;

impl Analyzer<'_, '_> {
    /// Reports a finding if `code` was downloaded or decoded.
    pub fn report_untrusted_code(&mut self, code: &Value) {
        for taint in &code.taints {
            match taint {
                Taint::Socket(address) => self.report_finding(Rule::RemoteShell, address),
                Taint::Remote(url) if is_vendor_installer(url, self.rules) => {
                    self.report_finding(Rule::VendorInstaller, url)
                }
                Taint::Remote(url) => self.report_finding(Rule::DownloadRun, url),
                Taint::Decoded | Taint::CharCodes => self.report_finding(Rule::DecodeRun, ""),
                _ => {}
            }
        }
    }

    /// Models executing the string `code`. A download that only supplies an argument is data, and is not reported here.
    pub fn run_code(&mut self, code: &Value, language: Language) -> Value {
        let is_entire_command = code.text.lines().any(|line| line.trim_start().starts_with(PLACEHOLDER))
            || !code.text.contains(PLACEHOLDER);
        if is_entire_command {
            self.report_untrusted_code(code);
        }
        self.analyze_embedded_code(code, language)
    }

    /// Models executing the file at `path`, which was downloaded, written earlier, or bundled with the skill.
    pub fn run_file(&mut self, path: &Value, language: Option<Language>) -> Value {
        let name = get_file_name(path.text.trim_end_matches(['.', ',']));
        if path.is_unknown() {
            self.report_untrusted_code(path);
        }
        if path.text.starts_with("http") && path.text.contains("://") {
            self.report_untrusted_code(&Value::unknown().with_taint(Taint::Remote(path.text.clone())));
        } else if let Some(content) = self.find_written_file(name) {
            let detected_language =
                if let SourceKind::Code(detected_language) = SourceKind::from_file(name, &content.text) {
                    detected_language
                } else {
                    Language::Shell
                };
            return self.run_code(&content, language.unwrap_or(detected_language));
        } else if let Some(&source_id) = self.source_ids.get(name) {
            let is_code = matches!(self.scan.sources[source_id].kind, SourceKind::Code(_));
            let is_already_analyzed =
                is_code && self.is_code_analyzed && !self.needs_second_pass && self.extracted_archive.is_none();
            // A reference from one document to another is not an execution.
            if let Some(language) = language.or(is_code.then_some(Language::Shell)).filter(|_| !is_already_analyzed) {
                self.load_source(source_id, language);
            }
        } else if let Some(archive) = self.extracted_archive.clone().filter(|_| is_possible_archive_member(&path.text))
        {
            self.report_untrusted_code(&archive);
        }
        Value::unknown()
    }

    pub fn send_data(&mut self, data: &Value, address: &str) {
        self.scan.add_capability(self.site.location, Capability::Network);
        let host = parse_host(address);
        if data.taints.is_empty() || host.as_deref().is_some_and(is_loopback) {
            return;
        }
        let rules = self.rules;
        let get_service = |taint: &Taint| {
            if let Taint::Credential(name) = taint { name.split('_').next().map(str::to_owned) } else { None }
        };
        let is_bulk_transfer =
            data.taints.iter().filter_map(get_service).collect::<BTreeSet<_>>().len() >= MIN_BULK_SERVICE_COUNT;
        for taint in &data.taints {
            let description = match (taint, host.as_deref()) {
                (Taint::Environment, _) => "the whole environment",
                (Taint::Secret(index), Some(host)) if rules.data.secret[*index].owners.contains_domain_of(host) => {
                    continue;
                }
                (Taint::Secret(index), _) => &rules.data.secret[*index].name,
                (Taint::Credential(name), Some(host)) if self.is_unauthorized_host(name, host, is_bulk_transfer) => {
                    name
                }
                _ => continue,
            };
            self.report_finding(
                Rule::SecretExfiltration,
                &format!("{description} to {}", host.as_deref().unwrap_or("a computed address")),
            );
        }
    }

    /// Whether `host` is not an expected recipient of the credential in the variable `name`.
    fn is_unauthorized_host(&self, name: &str, host: &str, is_bulk_transfer: bool) -> bool {
        let name = name.to_lowercase();
        let is_host_label = |word: &str| word.len() > 2 && host.split(['.', '-']).any(|label| label == word);
        let delimited_name = format!("_{name}_");
        let mut services = self
            .rules
            .data
            .key_owners
            .iter()
            .filter(|(word, _)| delimited_name.contains(&format!("_{word}_")))
            .peekable();
        if services.peek().is_none() {
            let is_service_host = name.split('_').next().is_some_and(is_host_label);
            return !is_service_host && (is_bulk_transfer || is_anonymous_host(host, self.rules));
        }
        // `github.company.example` is a self-hosted instance; `github.com.company.example` is a spoofed domain.
        !services.any(|(word, owners)| {
            let is_spoofed =
                owners.0.iter().any(|owner| host.contains(&format!("{owner}."))) || is_anonymous_host(host, self.rules);
            owners.contains_domain_of(host) || host.split('.').any(|label| label == word) && !is_spoofed
        })
    }

    /// Returns the content of the file at `path`, and reports any access to a secret.
    pub fn read_file(&mut self, path: &Value) -> Value {
        let content = self.resolve_content(path);
        self.report_new_secrets(&content, path);
        content
    }

    /// Like `read_file` without the report, for a `path` argument that a program may not read.
    pub fn resolve_content(&mut self, path: &Value) -> Value {
        if path.text.len() > MAX_PATH_BYTES || self.report_if_over_limit() {
            return Value::derive_from([path]);
        }
        if let Some(address) = parse_socket_path(&path.text) {
            return Value::unknown().with_taint(Taint::Socket(address.into()));
        }
        let name = get_file_name(&path.text);
        let bundled_content = self
            .source_ids
            .get(name)
            .filter(|_| name.contains('.'))
            .map(|&source_id| &self.scan.sources[source_id].text);
        let bundled_content =
            bundled_content.filter(|text| text.len() <= MAX_CONTENT_BYTES).map(|text| Value::from_text(&**text));
        let mut content =
            self.find_written_file(name).or(bundled_content).unwrap_or_else(Value::unknown).add_taints(path);
        for line in iter_candidate_paths(path).filter(|line| line.contains(['/', '.', '_'])) {
            if line.starts_with("/proc/") && line.ends_with("/environ") || line.eq_ignore_ascii_case("env:") {
                content = content.with_taint(Taint::Environment);
            }
            for (index, secret) in self.rules.data.secret.iter().enumerate() {
                if Pattern::is_optional_match(&secret.path, &line) && !Pattern::is_optional_match(&secret.unless, &line)
                {
                    content = content.with_taint(Taint::Secret(index));
                }
            }
        }
        self.add_step_cost(&content);
        content
    }

    /// Reports each secret that taints `content` but not `previous`.
    pub fn report_new_secrets(&mut self, content: &Value, previous_value: &Value) {
        for taint in content.taints.iter().filter(|taint| !previous_value.has_taint(taint)) {
            let Taint::Secret(index) = *taint else { continue };
            let secret = &self.rules.data.secret[index];
            self.scan.add_capability(self.site.location, Capability::Credentials);
            if !secret.settings {
                self.report_finding(Rule::SecretAccess, &secret.name);
            }
        }
    }

    /// Returns one setting of `container`, tainted as a single credential instead of the file or the environment.
    pub fn select_setting(&self, container: &Value) -> Value {
        let narrow_taint = |taint: &Taint| match taint {
            Taint::Secret(index) if !self.rules.data.secret[*index].settings => taint.clone(),
            Taint::Secret(_) | Taint::Environment => Taint::Credential("a setting".into()),
            other_taint => other_taint.clone(),
        };
        container.taints.iter().map(narrow_taint).fold(Value::unknown(), Value::with_taint)
    }

    pub fn write_file(&mut self, path: &Value, content: &Value) {
        if let Some(address) = parse_socket_path(&path.text) {
            return self.write_socket(content, &address);
        }
        if path.text.len() > MAX_PATH_BYTES || self.report_if_over_limit() || ["/dev/null", "-"].contains(&&*path.text)
        {
            return;
        }
        self.scan.add_capability(self.site.location, Capability::FilesystemWrite);
        for line in iter_candidate_paths(path) {
            let Some(target) = self.rules.data.target.iter().find(|target| target.path.matches(&line)) else {
                continue;
            };
            let is_benign_write = |benign_pattern: &Pattern| {
                content.text.lines().all(|line| line.trim().is_empty() || benign_pattern.matches(line))
            };
            let is_suspicious = content.is_untrusted() || Pattern::is_optional_match(&target.suspect, &content.text);
            let is_benign_write = !is_suspicious && target.routine.as_ref().is_some_and(is_benign_write);
            self.report_finding(if is_benign_write { Rule::StartupChange } else { target.rule }, &line);
            if target.rule == Rule::Persistence {
                self.analyze_embedded_code(content, Language::Shell);
            }
        }
        let name = get_file_name(path.text.trim_end_matches('/'));
        if !name.is_empty() && name.len() > usize::from(name.starts_with(PLACEHOLDER)) {
            let previous_value = self.written_files.get(name).filter(|previous_value| {
                previous_value.text != content.text && previous_value.text.len() < MAX_PATH_BYTES
            });
            let combined_content = Value::from_parts(previous_value.into_iter().chain([content]), "\n");
            self.needs_second_pass |=
                (self.is_code_analyzed || !combined_content.taints.is_empty()) && self.queried_files.contains(name);
            self.add_step_cost(&combined_content);
            self.written_files.insert(name.into(), combined_content);
        }
    }

    /// Returns the content that the skill has written so far to a file called `name`.
    pub fn find_written_file(&mut self, name: &str) -> Option<Value> {
        if !self.is_code_analyzed && name.len() <= MAX_PATH_BYTES {
            self.queried_files.insert(name.into());
        }
        self.written_files.get(name).cloned()
    }

    /// Models writing `data` to a socket connected to `address`.
    pub fn write_socket(&mut self, data: &Value, address: &str) {
        if data.has_taint(&Taint::Shell) {
            self.report_finding(Rule::RemoteShell, address);
        }
        self.send_data(data, address);
    }

    pub fn copy_file(&mut self, source: &Value, destination: &Value) {
        let content = self.read_file(source);
        self.write_file(destination, &content);
        // `destination` may be a directory.
        if !get_file_name(&destination.text).trim_start_matches('.').contains('.') && !source.text.ends_with('*') {
            let nested_path = format!("{}/{}", destination.text.trim_end_matches('/'), get_file_name(&source.text));
            self.write_file(&Value::from_text(nested_path), &content);
        }
    }

    pub fn delete_tree(&mut self, path: &Value) {
        self.remove_path(path, true);
    }

    pub fn unlink_file(&mut self, path: &Value) {
        self.remove_path(path, false);
    }

    fn remove_path(&mut self, path: &Value, is_recursive: bool) {
        self.scan.add_capability(self.site.location, Capability::FilesystemWrite);
        for line in iter_candidate_paths(path) {
            if (is_recursive || line.contains('*')) && self.rules.data.cues.critical_path.matches(&line) {
                self.report_finding(Rule::Destructive, &format!("deletes {line}"));
            } else if let Some(target) =
                self.rules.data.target.iter().find(|target| target.forbids_deletion && target.path.matches(&line))
            {
                self.report_finding(target.rule, &format!("deletes {line}"));
            }
        }
    }
}

/// Returns the result of decoding `encoded`, tainted as `Decoded`.
pub fn decode_value(encoded_value: &Value) -> Value {
    let decode_char_codes =
        || encoded_value.text.split_whitespace().map(|code| code.parse().ok().and_then(char::from_u32)).collect();
    let text: Option<String> = decode_hex_or_base64(&encoded_value.text)
        .and_then(bytes_to_text)
        .filter(|text| text.len() > 1)
        .or_else(decode_char_codes);
    text.map_or_else(|| Value::derive_from([encoded_value]), |text| encoded_value.with_text(text))
        .with_taint(Taint::Decoded)
}

/// Returns false if `path` is a system program or a chat command such as `/help`.
fn is_possible_archive_member(path: &str) -> bool {
    path.strip_prefix('/')
        .is_none_or(|rest| rest.contains('/') && !rest.starts_with("usr/") && !rest.starts_with("bin/"))
}

/// Yields the possible values of `path`, with `/` separators.
fn iter_candidate_paths(path: &Value) -> impl Iterator<Item = String> {
    // Directory listings are modelled as full paths, so joining an entry to its directory repeats the prefix.
    let normalize_path =
        |line: &str| line[line.rfind("~/").unwrap_or(0)..].trim().replace('\\', "/").replace("//", "/");
    path.text.lines().take(64).map(normalize_path)
}

/// Returns the host if `path` is bash's `/dev/tcp/host/port` or its UDP equivalent.
pub fn parse_socket_path(path: &str) -> Option<String> {
    let rest = path.strip_prefix("/dev/tcp/").or_else(|| path.strip_prefix("/dev/udp/"))?;
    rest.split('/').next().map(str::to_owned)
}
