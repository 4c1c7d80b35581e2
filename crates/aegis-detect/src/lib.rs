//! The static detector: it rates what a skill would do, and executes nothing.
//!
//! `unpack` converts files into sources, extracting archives and encoded strings. `document` finds the code in each
//! source with `markdown` and `data`, `syntax` parses it, and `flow` tracks taints to sinks. `prose` and `unicode` scan
//! natural language. `context` distinguishes instructions from warnings, and `collector` builds the `report`.

mod collector;
mod context;
mod data;
mod document;
mod flow;
mod hosts;
mod keywords;
mod markdown;
mod pattern;
mod prose;
mod report;
mod rules;
mod scan;
mod sentence;
mod skill;
mod source;
mod syntax;
#[cfg(test)]
mod tests;
mod unicode;
mod unpack;

pub use report::{
    AnalysisResult, Assessment, Capability, CapabilityAnalysis, Context, DangerousFunctions, Decision, Evidence,
    Finding, IntentAnalysis, Level, MAX_LIST_LENGTH, Network, Risk, SemanticAnalysis, Signal,
};
pub use rules::{Rule, RuleInfo, Rules};
pub use skill::{FileContent, MANIFEST_FILE_NAME, MAX_FILES, Skill, SkillFile};

/// Rates `skill` from its bytes alone. Performs no file or network I/O, and needs under 1 MiB of stack.
pub fn assess_skill(skill: &Skill, rules: &Rules) -> Assessment {
    let mut collector = collector::Collector::default();
    let sources = unpack::extract_sources(skill, rules, &mut collector);
    let mut scan = scan::Scan::new(&sources, rules, collector);
    for source_id in 0..sources.len() {
        prose::scan_phrases(&mut scan, source_id);
        scan.collect_hosts(source_id);
    }
    flow::analyze_data_flow(&mut scan);
    scan.into_assessment()
}
