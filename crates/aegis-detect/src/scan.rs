//! The state shared by all analysis passes over one skill: its sources, the rules and the findings.

use std::collections::HashSet;
use std::net::IpAddr;

use aegis_common::text::escape_unprintable_chars;

use crate::collector::Collector;
use crate::context::{MatchKind, classify_context};
use crate::hosts;
use crate::report::{Assessment, Capability, Context, Level, MAX_LIST_LENGTH, Signal};
use crate::rules::{Rule, Rules};
use crate::skill::MANIFEST_FILE_NAME;
use crate::source::{Location, Source};

/// Later findings are dropped, and exceeding this limit is itself reported as `unread-file`.
const MAX_FINDINGS: usize = 20_000;

pub struct Scan<'a> {
    pub sources: &'a [Source<'a>],
    pub rules: &'a Rules,
    manifest: Option<&'a Source<'a>>,
    collector: Collector,
    reported_findings: HashSet<(Location, Rule, MatchKind)>,
    dangerous_calls: HashSet<Location>,
}

impl<'a> Scan<'a> {
    pub fn new(sources: &'a [Source<'a>], rules: &'a Rules, collector: Collector) -> Self {
        let manifest = sources.iter().find(|source| source.path == MANIFEST_FILE_NAME);
        Self { sources, rules, manifest, collector, reported_findings: HashSet::new(), dangerous_calls: HashSet::new() }
    }

    pub fn report_finding(&mut self, location: Location, match_kind: MatchKind, rule: Rule, detail: &str) {
        if self.reported_findings.len() > MAX_FINDINGS || !self.reported_findings.insert((location, rule, match_kind)) {
            return;
        }
        let (rule, match_kind, detail) = match self.reported_findings.len() {
            ..=MAX_FINDINGS => (rule, match_kind, detail),
            _ => (Rule::UnreadFile, MatchKind::Executed, "there are too many findings to go on"),
        };
        let classify_location = |Location { source_id, offset }, match_kind| {
            classify_context(&self.sources[source_id], offset, match_kind, self.manifest, &self.rules.data.cues)
        };
        let mut context = classify_location(location, match_kind);
        let origin = self.resolve_origin(location);
        if origin != location && context == Context::RealExecution && match_kind != MatchKind::Executed {
            context = classify_location(origin, MatchKind::Command);
        }
        if self.is_git_data(location) && self.rules.get_rule_info(rule).severity < Level::High {
            return;
        }
        let detail: String = detail.chars().take(120).collect();
        let evidence = self.sources[origin.source_id].build_evidence(origin.offset);
        self.collector.add_finding(self.rules, rule, context, &escape_unprintable_chars(&detail), evidence);
    }

    pub fn add_capability(&mut self, location: Location, capability: Capability) {
        if !self.is_git_data(location) {
            self.collector.capabilities.insert(capability);
        }
    }

    /// Records a call of `eval`, a shell or similar. The call alone is a capability, not a finding.
    pub fn add_dangerous_function(&mut self, location: Location, name: &str, capability: Capability) {
        self.add_capability(location, capability);
        let location = self.resolve_origin(location);
        if self.dangerous_calls.len() < MAX_LIST_LENGTH
            && !self.is_git_data(location)
            && self.dangerous_calls.insert(location)
        {
            let evidence = self.sources[location.source_id].build_evidence(location.offset);
            let signal = Signal { name: escape_unprintable_chars(name).into_owned(), severity: Level::Low, evidence };
            self.collector.dangerous_calls.push(signal);
        }
    }

    pub fn collect_hosts(&mut self, source_id: usize) {
        if self.is_git_data(Location { source_id, offset: 0 }) {
            return;
        }
        let (source, network) = (&self.sources[source_id], &mut self.collector.network);
        for host in hosts::find_url_hosts(&source.text) {
            let host_set = if host.parse::<IpAddr>().is_ok() { &mut network.ips } else { &mut network.domains };
            if host_set.len() < MAX_LIST_LENGTH {
                host_set.insert(host);
            }
            if network.evidence_files.len() < MAX_LIST_LENGTH && !network.evidence_files.contains(&source.path) {
                network.evidence_files.insert(source.path.clone());
            }
        }
    }

    pub fn into_assessment(self) -> Assessment {
        self.collector.into_assessment()
    }

    /// Maps a `location` in a decoded string to the location of the encoded string in its file.
    fn resolve_origin(&self, mut location: Location) -> Location {
        while let Some((source_id, offset)) = self.sources[location.source_id].origin {
            location = Location { source_id, offset };
        }
        location
    }

    /// Files under `.git/` are scanned for attacks, but the capabilities of Git's sample hooks are not the skill's.
    fn is_git_data(&self, location: Location) -> bool {
        self.sources[location.source_id].path.starts_with(".git/")
    }
}
