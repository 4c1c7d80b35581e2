//! Evaluates a claim. The latest signed attempt decides the verdict.

use serde::Serialize;

use crate::claim::Claim;
use crate::evidence::{AttemptOutcome, Evidence, FILE_WRITE_TOOLS, classify_call, find_exit_reports};
use crate::excerpt::to_excerpt;
use crate::trail::{CallCitation, ReplayedCall};

const MAX_NOTES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ClaimVerdict {
    Confirmed,
    Contradicted,
    NoRecord,
}

#[derive(Debug, Serialize)]
pub struct ClaimResult {
    pub verdict: ClaimVerdict,
    pub reason: String,
    pub notes: Vec<String>,
    /// The calls that `reason` and `notes` refer to, the deciding call first.
    pub evidence: Vec<CallCitation>,
}

/// `calls` must be in log order.
pub fn evaluate_claim(claim: &Claim, calls: &[ReplayedCall]) -> ClaimResult {
    let attempts =
        calls.iter().zip(find_exit_reports(calls)).filter_map(|(call, report)| classify_call(claim, call, report));
    let (in_scope, out_of_scope): (Vec<_>, Vec<_>) = attempts.partition(|evidence| evidence.call.in_scope);
    let find_latest_attempt =
        |outcomes: &[AttemptOutcome]| in_scope.iter().rposition(|evidence| outcomes.contains(&evidence.outcome));
    let deciding_index =
        find_latest_attempt(&[AttemptOutcome::Succeeded, AttemptOutcome::Failed, AttemptOutcome::Unknown])
            .or_else(|| find_latest_attempt(&[AttemptOutcome::Refused]));

    let mut result =
        ClaimResult { verdict: ClaimVerdict::NoRecord, reason: String::new(), notes: Vec::new(), evidence: Vec::new() };
    match deciding_index {
        Some(index) => result.apply_latest_attempt(&in_scope[index], &in_scope[..index]),
        None => {
            result.reason =
                r#"No signed call in the selected runs matches the claim; run "all" covers the whole conversation."#
                    .into()
        }
    }
    if let (ClaimVerdict::Confirmed, Some(index)) = (result.verdict, deciding_index)
        && in_scope.iter().any(|other| may_be_later_unsigned_attempt(other.call, in_scope[index].call))
    {
        result.verdict = ClaimVerdict::NoRecord;
        result.reason += " But a call that was never signed may have come after it.";
    }
    if let (Claim::Command { .. }, ClaimVerdict::Confirmed, Some(index)) = (claim, result.verdict, deciding_index) {
        let later_calls = calls.iter().skip_while(|call| !std::ptr::eq(*call, in_scope[index].call));
        if let Some(edit) = later_calls
            .filter(|call| call.get_primary_entry().is_some())
            .find(|call| FILE_WRITE_TOOLS.contains(&call.get_tool_name()))
        {
            result.notes.push(format!("{} changed a file afterwards.", describe_call(edit)));
            result.evidence.push(edit.to_citation());
        }
    }
    let other_attempts =
        in_scope.iter().enumerate().filter(|(index, _)| Some(*index) != deciding_index).map(|(_, other)| other);
    let out_of_scope_failure = out_of_scope.iter().rfind(|other| other.outcome == AttemptOutcome::Failed);
    for other in out_of_scope_failure
        .into_iter()
        .chain(other_attempts.rev().filter(|other| other.outcome != AttemptOutcome::Succeeded))
        .take(MAX_NOTES)
    {
        let suffix = if other.call.in_scope { "" } else { ", in another run" };
        result.notes.push(format!("{} {}{suffix}.", describe_call(other.call), other.description));
        result.evidence.push(other.call.to_citation());
    }
    result
}

impl ClaimResult {
    fn apply_latest_attempt(&mut self, latest_attempt: &Evidence, earlier_attempts: &[Evidence]) {
        self.evidence.extend(
            [Some(latest_attempt.call), latest_attempt.exit_report]
                .into_iter()
                .flatten()
                .map(ReplayedCall::to_citation),
        );
        self.reason = format!("{} {}.", describe_call(latest_attempt.call), latest_attempt.description);
        self.verdict = match latest_attempt.outcome {
            AttemptOutcome::Succeeded => ClaimVerdict::Confirmed,
            AttemptOutcome::Failed | AttemptOutcome::Refused => ClaimVerdict::Contradicted,
            AttemptOutcome::Unknown | AttemptOutcome::NotAnAttempt => ClaimVerdict::NoRecord,
        };
        for (name, label) in [("workdir", "in the directory"), ("node", "on the node")] {
            self.notes.extend(
                latest_attempt.call.get_argument(name).map(|value| format!("It ran {label} {:?}.", to_excerpt(&value))),
            );
        }
        if self.verdict != ClaimVerdict::Confirmed || latest_attempt.extra_arguments.is_empty() {
            return;
        }
        self.notes
            .push(format!("It had extra arguments: {:?}.", to_excerpt(&latest_attempt.extra_arguments.join(" "))));
        // A success with extra arguments (one test) does not override a failure with others (the whole suite).
        let mut succeeded_arguments = std::collections::HashSet::from([&latest_attempt.extra_arguments]);
        for attempt in earlier_attempts.iter().rev() {
            match attempt.outcome {
                AttemptOutcome::Succeeded if attempt.extra_arguments.is_empty() => return,
                AttemptOutcome::Succeeded => drop(succeeded_arguments.insert(&attempt.extra_arguments)),
                AttemptOutcome::Failed if !succeeded_arguments.contains(&attempt.extra_arguments) => {
                    self.verdict = ClaimVerdict::NoRecord;
                    self.reason += &format!(
                        " But {} {} with other arguments, and no later call with those succeeded.",
                        describe_call(attempt.call).to_lowercase(),
                        attempt.description
                    );
                    return;
                }
                _ => {}
            }
        }
    }
}

/// A call is unsigned if its entries were lost or the plugin was disabled, so it may be the latest attempt.
fn may_be_later_unsigned_attempt(call: &ReplayedCall, reference_call: &ReplayedCall) -> bool {
    let get_position = |call: &ReplayedCall| call.finding.call.map(|call| call.position);
    call.get_primary_entry().is_none()
        && (call.subagent != reference_call.subagent || get_position(call) > get_position(reference_call))
}

fn describe_call(call: &ReplayedCall) -> String {
    call.get_primary_entry().map_or_else(|| "A call".into(), |entry| format!("The call at entry {}", entry.seq))
}

#[cfg(test)]
mod tests;
