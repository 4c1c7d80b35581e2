//! Names of fields, and the version that the `v` field holds.

pub const FORMAT_VERSION: i64 = 1;

pub const AGENT: &str = "agent";
pub const ARGS_HASH: &str = "args_hash";
pub const KIND: &str = "kind";
pub const PREV_HASH: &str = "prev_hash";
pub const RESULT_HASH: &str = "result_hash";
pub const SALT: &str = "salt";
pub const SEQ: &str = "seq";
pub const TOOL: &str = "tool";
pub const TS: &str = "ts";
pub const VERSION: &str = "v";

pub const CALL: &str = "call";
pub const CONVERSATION: &str = "conversation";
pub const DURATION_MS: &str = "duration_ms";
pub const EXIT_CODE: &str = "exit_code";
pub const OUTCOME: &str = "outcome";
pub const RUN: &str = "run";
pub const SESSION: &str = "session";

pub const ANCHOR: &str = "anchor";
pub const ANCHOR_STATE: &str = "anchor_state";
pub const ARCHIVE: &str = "archive";
pub const BEFORE: &str = "before";
pub const COUNT: &str = "count";
pub const HANDOVERS: &str = "handovers";
pub const REASON: &str = "reason";

pub const MARK_ANCHORS: &str = "mark_anchors";
pub const MARK_BROKEN: &str = "mark_broken";
pub const MARK_HANDOVERS: &str = "mark_handovers";
pub const MARK_KEY: &str = "mark_key";
pub const MARK_LATEST: &str = "mark_latest";
pub const MARK_ORIGIN: &str = "mark_origin";
pub const MARK_SIZE: &str = "mark_size";
pub const MARK_TREE: &str = "mark_tree";
pub const ROW_MS: &str = "row_ms";
pub const EARLIER: &str = "earlier";
pub const SHORTENS: &str = "shortens";
