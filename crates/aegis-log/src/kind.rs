//! The values of an entry's `kind` field.

macro_rules! define_kinds {
    ($($variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, PartialEq, Debug)]
        pub enum EntryKind {
            $($variant,)*
        }

        impl EntryKind {
            /// `None` for a kind that this version does not write.
            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

define_kinds! {
    Start = "start",
    Tool = "tool",
    Stored = "stored",
    Recovery = "recovery",
    Lost = "lost",
    Break = "break",
    Chain = "chain",
    Rotate = "rotate",
    Key = "key",
    Prune = "prune",
    Inherited = "inherited",
    Observations = "observations",
    Migration = "migration",
    Baseline = "baseline",
    Drift = "drift",
    Revert = "revert",
    Restore = "restore",
    Approve = "approve",
    Policy = "policy",
    Workspace = "workspace",
    FirstRun = "first-run",
    Import = "import",
    Forget = "forget",
    GuardDamage = "guard-damage",
    SkillAdded = "skill-added",
    SkillChanged = "skill-changed",
    SkillRemoved = "skill-removed",
    SkillRerated = "skill-rerated",
    SkillReview = "skill-review",
    SkillInstall = "skill-install",
    SkillProposal = "skill-proposal",
    SkillApprove = "skill-approve",
    SkillRevoke = "skill-revoke",
    SkillsScan = "skills-scan",
    SkillsInit = "skills-init",
    SkillsImport = "skills-import",
    SkillsReset = "skills-reset",
}
