//! When a conversation exceeds the model's context, the host appends truncated copies of old results. A copy is valid
//! only if it adds nothing to its original but the host's notice.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::value::RawValue;

use crate::rows::{LossyString, Reply, get_member};

const OMISSION_MARKER: &str = "\n\n⚠️ [... middle content omitted — showing head and tail ...]\n\n";
const ELISION_NOTICE: &str =
    "[tool result elided: aggregate tool-result budget exceeded; rerun the command if the output is needed]";

/// Matches the host's notices, and captures the path of the full output if the notice has one.
static TRUNCATION_NOTICE: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"\[\.\.\. [0-9]+ more characters truncated; rerun with narrower args if needed\]",
        r"\[\.\.\. [0-9]+ chars truncated; (?:narrow args|(?:full|partial) output at ([^\n]+))\]",
        r"\[tool result elided: (?:full|partial) output preserved at ([^\n]+?)(?: \((?:capped content|first [0-9]+ chars)\))?; read it if the output is needed\]",
        r"\[(?:partial:|read) ([^\n]+)\]",
    ];
    Regex::new(&format!("(?:{})$", patterns.join("|"))).expect("the pattern is fixed")
});

pub fn is_truncated_copy(copy: &Reply, original: &Reply) -> bool {
    let parse_blocks = |reply: &Reply| serde_json::from_str::<Vec<Box<RawValue>>>(reply.content.get()).ok();
    let are_other_fields_equal =
        Reply { content: original.content, ..copy.clone() }.to_stored_form() == original.to_stored_form();
    let Some((copy_blocks, original_blocks)) = parse_blocks(copy).zip(parse_blocks(original)) else { return false };
    let original_json = original.to_stored_form();
    are_other_fields_equal
        && copy_blocks.len() == original_blocks.len()
        && copy_blocks
            .iter()
            .zip(&original_blocks)
            .all(|(copy, original)| is_truncated_block(copy, original, &original_json))
}

fn is_truncated_block(copy: &RawValue, original: &RawValue, original_json: &str) -> bool {
    let is_truncated_member =
        |name| match (get_member::<LossyString>(copy, name), get_member::<LossyString>(original, name)) {
            (Some(copy), Some(original)) => is_truncated_text(&copy.0, &original.0, original_json),
            (copy, original) => copy == original,
        };
    let is_same_type = get_member::<LossyString>(copy, "type") == get_member(original, "type");
    let has_text = get_member::<LossyString>(original, "text").is_some();
    copy.get() == original.get()
        || (has_text && is_same_type && is_truncated_member("text") && is_truncated_member("content"))
}

fn is_truncated_text(copy: &str, original: &str, original_json: &str) -> bool {
    if copy == original || ELISION_NOTICE.starts_with(copy) {
        return true;
    }
    let Some(notice) = TRUNCATION_NOTICE.captures(copy) else { return false };
    let retained_text = &copy[..copy.len() - notice[0].len()];
    let (head, tail) = retained_text.split_once(OMISSION_MARKER).unwrap_or((retained_text, ""));
    let is_path_in_original = notice.iter().skip(1).flatten().all(|path| original_json.contains(path.as_str()));
    is_path_in_original && original.starts_with(head) && original[head.len()..].contains(tail)
}
