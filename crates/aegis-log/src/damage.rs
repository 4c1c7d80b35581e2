//! The reasons that a `break` entry can give.

/// The `reason` of a `break` entry.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum BreakReason {
    TailTruncated,
    Rewritten,
    CorruptEntries,
    KeyChanged,
    CheckpointMissing,
    CheckpointInvalid,
}

impl BreakReason {
    const NAMES: [(Self, &'static str); 6] = [
        (Self::TailTruncated, "tail_cut"),
        (Self::Rewritten, "rewritten"),
        (Self::CorruptEntries, "damaged"),
        (Self::KeyChanged, "key_changed"),
        (Self::CheckpointMissing, "checkpoint_missing"),
        (Self::CheckpointInvalid, "checkpoint_invalid"),
    ];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::NAMES.into_iter().find_map(|(reason, reason_name)| (reason_name == name).then_some(reason))
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }
}
