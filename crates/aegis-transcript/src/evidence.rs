//! Classifies one call as evidence for or against a claim.

use std::collections::HashMap;

use serde_json::Value;
use serde_json::value::RawValue;

use crate::claim::Claim;
use crate::files::FileChange;
use crate::replay::ReplayStatus;
use crate::rows::{Reply, get_member};
use crate::scope::SPAWN_TOOL;
use crate::shell::program::Words;
use crate::shell::{ExitCodeImplication, Step, program};
use crate::trail::ReplayedCall;
use crate::{files, shell};

const SHELL_TOOLS: [&str; 2] = ["exec", "bash"];
pub const FILE_WRITE_TOOLS: [&str; 3] = ["write", "edit", "apply_patch"];
/// Programs that treat a command name in their arguments as text and do not run it.
const TEXT_ARGUMENT_PROGRAMS: [&str; 7] = ["cat", "echo", "git", "grep", "printf", "rg", "sed"];
const WORD_SEPARATORS: [char; 10] = [' ', '\t', '\n', ';', '&', '|', '(', ')', '\'', '"'];

pub struct Evidence<'s> {
    pub call: &'s ReplayedCall<'s>,
    /// The later `process` call that reported the exit of a background command.
    pub exit_report: Option<&'s ReplayedCall<'s>>,
    pub outcome: AttemptOutcome,
    /// The predicate of a sentence that starts with "The call".
    pub description: String,
    /// Arguments that the command has in addition to the claimed ones.
    pub extra_arguments: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AttemptOutcome {
    Succeeded,
    Failed,
    /// The attempt had no effect, so an earlier success remains valid.
    Refused,
    /// The attempt may have succeeded or failed, so earlier attempts prove nothing.
    Unknown,
    /// The call resembles an attempt but is not one.
    NotAnAttempt,
}

use AttemptOutcome::{Failed, NotAnAttempt, Refused, Succeeded, Unknown};

type Classification = (AttemptOutcome, String);

/// `report` is the element of [`find_exit_reports`] for `call`. Returns `None` if `call` is irrelevant to `claim`.
pub fn classify_call<'s>(
    claim: &Claim,
    call: &'s ReplayedCall<'s>,
    exit_report_call: Option<&'s ReplayedCall<'s>>,
) -> Option<Evidence<'s>> {
    let (tool, finding) = (call.get_tool_name(), &call.finding);
    let is_relevant = match claim {
        Claim::Command { .. } => SHELL_TOOLS.contains(&tool),
        Claim::File(_) => SHELL_TOOLS.contains(&tool) || FILE_WRITE_TOOLS.contains(&tool),
        Claim::Tool { name, .. } => tool.eq_ignore_ascii_case(name),
    };
    let build_evidence = |(outcome, description), exit_report, extra_arguments| Evidence {
        call,
        exit_report,
        outcome,
        description,
        extra_arguments,
    };
    let build_simple_evidence =
        |outcome, description: &str| Some(build_evidence((outcome, description.into()), None, Vec::new()));
    if finding.signed_data.is_none() || finding.status == ReplayStatus::Inherited {
        return build_simple_evidence(
            NotAnAttempt,
            "is in the transcript but was never signed in this conversation, so it is not evidence",
        )
        .filter(|_| is_relevant || tool == SPAWN_TOOL);
    }
    if tool == SPAWN_TOOL && !matches!(finding.status, ReplayStatus::Matched | ReplayStatus::Unfinished) {
        return build_simple_evidence(
            Unknown,
            "spawned a subagent that cannot be followed, because its row does not replay",
        );
    }
    if !is_relevant {
        return None;
    }
    let needs_arguments = !matches!(claim, Claim::Tool { containing: None, .. });
    if call.get_verified_args().is_none() && (needs_arguments || !finding.is_request_verified) {
        return match finding.status {
            ReplayStatus::Altered => {
                build_simple_evidence(Unknown, "was altered in the transcript after it was signed")
            }
            ReplayStatus::Missing | ReplayStatus::Pruned => {
                build_simple_evidence(Unknown, "is signed but no longer in the transcript")
            }
            _ => build_simple_evidence(
                Unknown,
                "is signed, but its arguments are not stored in a form that can be checked",
            ),
        };
    }

    let (call_result, exit_report) = classify_end_entry(call, exit_report_call);
    let (classification, extra_arguments) = match claim {
        Claim::Command { words } => match_command(words, call, call_result)?,
        Claim::File(path) => (match_file_write(path, call, call_result)?, Vec::new()),
        Claim::Tool { containing, .. } => {
            let escaped_text = containing.as_deref().map(|text| Value::from(text).to_string());
            let substring = escaped_text.as_deref().map(|quoted_text| &quoted_text[1..quoted_text.len() - 1]);
            substring
                .is_none_or(|text| call.get_verified_args().is_some_and(|args| args.get().contains(text)))
                .then_some(())?;
            let dry_run_argument =
                call.get_verified_args().and_then(|args| get_member::<Box<RawValue>>(args, "dryRun"));
            let is_dry_run = ["true", "\"true\""].contains(&dry_run_argument.as_deref().map_or("", RawValue::get));
            (if is_dry_run { (NotAnAttempt, "was a dry run".into()) } else { call_result }, Vec::new())
        }
    };
    Some(build_evidence(classification, exit_report, extra_arguments))
}

/// Classifies `call` by its signed end entry. A success also requires a stored result that replays and agrees.
fn classify_end_entry<'s>(
    call: &ReplayedCall,
    exit_report_call: Option<&'s ReplayedCall<'s>>,
) -> (Classification, Option<&'s ReplayedCall<'s>>) {
    let end = call.finding.signed_data.and_then(|signed_call| signed_call.end.as_ref());
    let reply = get_verified_reply(call);
    if call.finding.signed_data.is_some_and(|signed_call| signed_call.has_duplicate_id) {
        let ambiguous_result = (Unknown, "shares its id with another call, so its end entry is ambiguous".into());
        return (
            reply.filter(|_| SHELL_TOOLS.contains(&call.get_tool_name())).map_or(ambiguous_result, classify_exit),
            None,
        );
    }
    let (outcome, description) =
        match (end.and_then(|end| end.outcome.as_deref()), end.and_then(|end| end.exit_code), reply) {
            (None, ..) => (Unknown, "started, and no end was signed"),
            (Some("blocked"), ..) => (Refused, "was blocked and never ran"),
            (Some("running"), ..) => match exit_report_call.and_then(get_verified_reply) {
                Some(exit_report) => return (classify_exit(exit_report), exit_report_call),
                None => (Unknown, "was left running or waiting, and no signed call reported its exit"),
            },
            (_, Some(code), _) if code != 0 => return ((Failed, format!("exited with {code}")), None),
            (Some("ok"), _, None) => (Unknown, "is signed as successful, but its stored result does not replay"),
            (Some("ok"), _, Some(reply)) if SHELL_TOOLS.contains(&call.get_tool_name()) => {
                return (classify_exit(reply), None);
            }
            (Some("ok"), _, Some(reply)) if !reply.is_error => (Succeeded, "succeeded"),
            _ => (Failed, "ended with an error"),
        };
    ((outcome, description.into()), None)
}

/// For each of `calls` that has a background `sessionId`, the later `process` call that reported the command's exit.
pub fn find_exit_reports<'s>(calls: &'s [ReplayedCall<'s>]) -> Vec<Option<&'s ReplayedCall<'s>>> {
    let (mut latest_reports, mut reports) = (HashMap::new(), vec![None; calls.len()]);
    for (call, exit_report_call) in calls.iter().zip(&mut reports).rev() {
        let Some(reply) = get_verified_reply(call) else { continue };
        let Some(id) = reply.get_detail::<String>("sessionId") else { continue };
        let latest_report = latest_reports.entry((call.subagent, id)).or_default();
        *exit_report_call = *latest_report;
        if call.get_tool_name() != "process" {
            // An earlier command may have had the same `sessionId`.
            *latest_report = None;
        } else if reply.get_exit_code().is_some() || reply.get_detail::<String>("exitReason").is_some() {
            *latest_report = Some(call);
        }
    }
    reports
}

fn classify_exit(reply: &Reply) -> Classification {
    let was_terminated = reply.get_detail::<String>("exitReason").is_some_and(|reason| reason != "exit");
    match reply.get_exit_code() {
        _ if was_terminated => (Failed, "was terminated before it finished".into()),
        Some(0) if !reply.is_error => (Succeeded, "exited with 0".into()),
        Some(code) => (Failed, format!("exited with {code}")),
        None => (Unknown, "reported no exit code".into()),
    }
}

fn get_verified_reply<'s>(call: &ReplayedCall<'s>) -> Option<&'s Reply<'s>> {
    call.finding.call?.reply.as_ref().filter(|_| call.finding.status == ReplayStatus::Matched)
}

/// Converts the outcome of a whole shell line to the outcome of one command in it.
fn apply_exit_implication(implication: ExitCodeImplication, (outcome, description): Classification) -> Classification {
    match outcome {
        Succeeded if !implication.proves_success => {
            (Unknown, format!("{description}, but the line hides that command's exit code"))
        }
        Failed if !implication.proves_failure => {
            (Unknown, format!("{description}, which another part of the line may have caused"))
        }
        _ => (outcome, description),
    }
}

fn match_command(
    expected: &Words,
    call: &ReplayedCall,
    call_result: Classification,
) -> Option<(Classification, Vec<String>)> {
    let line = call.get_argument("command")?;
    // Quotes and backslashes can split a word, so that `line` does not contain it literally.
    let unquoted_line = line.replace(['\'', '"', '\\'], "");
    let contains_words = |words: &[String]| {
        words
            .iter()
            .map(|word| word.trim_start_matches("./"))
            .all(|word| unquoted_line.contains(word) || line.contains(word))
    };
    let build_result = |outcome, description: &str| Some(((outcome, description.to_owned()), Vec::new()));
    // A mask ends at a space, so it can hide the first word of a command.
    if (contains_words(&expected.0) || (call_result.0 == Failed && contains_words(&expected.0[1..])))
        && call.is_masked(&line)
    {
        return build_result(Unknown, "is stored with a secret masked, and the mask may hide part of the line");
    }
    if !contains_words(&expected.0) {
        return None;
    }
    let Some(steps) = parse_call_steps(call, &line) else {
        return build_result(Unknown, "names the command in a line that cannot be parsed");
    };
    let invocations: Vec<_> =
        steps.iter().filter_map(|step| Some((step, step.words.find_extra_arguments(expected)?))).collect();
    let is_effective = |(_, extra_arguments): &&(&Step, Vec<&str>)| {
        !extra_arguments.iter().any(|word| program::is_no_op_option(&expected.0, word))
    };
    match invocations.iter().rfind(is_effective) {
        Some((_, extra_arguments))
            if call_result.0 == Succeeded && extra_arguments.iter().any(|word| word.starts_with(['$', '`'])) =>
        {
            build_result(Unknown, "passes the command arguments from a shell expansion")
        }
        Some((step, extra_arguments)) => Some((
            apply_exit_implication(step.implication, call_result),
            extra_arguments.iter().map(|word| word.to_string()).collect(),
        )),
        None if !invocations.is_empty() => {
            build_result(NotAnAttempt, "passes an option that makes the command a no-op")
        }
        None if call_result.0 != Refused && steps.iter().any(|step| may_run_command(step, expected)) => {
            build_result(Unknown, &format!("{}, and may have run the command in another form", call_result.1))
        }
        None => {
            build_result(NotAnAttempt, "only mentions the command").filter(|_| line.contains(&expected.0.join(" ")))
        }
    }
}

/// Whether `step` contains the words of `expected` in order, as `xargs npm test` and `git -C app push` do.
fn may_run_command(step: &Step, expected: &Words) -> bool {
    let words = step.words.strip_launchers();
    let parts: Vec<&str> = match words
        .first()
        .map(|word| program::get_program_name(word))
        .filter(|name| TEXT_ARGUMENT_PROGRAMS.contains(name))
    {
        Some(program_name) if program_name == expected.0[0] => words.iter().map(String::as_str).collect(),
        Some(_) => return false,
        None => step.words.0.iter().flat_map(|word| word.split(WORD_SEPARATORS)).collect(),
    };
    let mut names = parts.into_iter().map(|part| part.rsplit('/').next());
    expected
        .0
        .iter()
        .flat_map(|word| word.split(WORD_SEPARATORS))
        .all(|word| names.any(|name| name == word.rsplit('/').next()))
}

/// Parses `line` with the variables in the `env` argument of `call`.
fn parse_call_steps(call: &ReplayedCall, line: &str) -> Option<Vec<Step>> {
    let env = get_member::<Box<RawValue>>(call.get_verified_args()?, "env");
    let env: Option<HashMap<String, Value>> =
        serde_json::from_str(env.as_deref().map_or("null", RawValue::get)).ok()?;
    let format_assignment = |(name, value): (String, Value)| format!("{name}={}", value.as_str().unwrap_or_default());
    shell::parse_steps_with_env(line, &env.into_iter().flatten().map(format_assignment).collect::<Vec<_>>())
}

fn match_file_write(path: &str, call: &ReplayedCall, call_result: Classification) -> Option<Classification> {
    let expected_path = files::resolve_path([call.workspace, path]);
    let file_name = expected_path.last()?;
    let changes = match call.get_tool_name() {
        "apply_patch" => files::list_patch_changes(&call.get_argument("input")?, call.cwd),
        tool if FILE_WRITE_TOOLS.contains(&tool) => {
            let file = call.get_argument("path").or_else(|| call.get_argument("file_path"))?;
            vec![FileChange::new(files::resolve_path([call.cwd, &file]), false)]
        }
        _ => {
            let line = call.get_argument("command").filter(|line| line.contains(file_name))?;
            if call.get_argument("host").is_some_and(|host| host == "node") {
                return Some((NotAnAttempt, "ran on another machine".into()));
            }
            let Some(steps) = parse_call_steps(call, &line).filter(|_| !call.is_masked(&line)) else {
                return Some((Unknown, "names the file in a line that cannot be parsed".into()));
            };
            let working_directory = call.get_argument("workdir").unwrap_or_default();
            steps.iter().flat_map(|step| files::list_step_changes(step, [call.cwd, &working_directory])).collect()
        }
    };
    let mut same_name_changes = changes.iter().filter(|change| change.path.last() == Some(file_name));
    let Some(change) = same_name_changes.clone().rfind(|change| change.is_cwd_unknown || change.path == expected_path)
    else {
        let writes_other_path = same_name_changes.any(|change| !change.is_removal);
        return writes_other_path.then(|| (NotAnAttempt, "writes a file of that name in another directory".into()));
    };
    Some(match (apply_exit_implication(change.implication, call_result), change.is_removal) {
        ((Succeeded, description), _) if change.is_cwd_unknown => {
            (Unknown, format!("{description}, after a cd that may have failed"))
        }
        ((Succeeded, _), true) => (Failed, "removed the file".into()),
        ((Failed | Refused, _), true) => return None,
        ((Failed, description), false) if SHELL_TOOLS.contains(&call.get_tool_name()) => {
            (Unknown, format!("{description}, so the file may be incomplete"))
        }
        ((Failed, description), false) => (Refused, description),
        (classification, _) => classification,
    })
}
