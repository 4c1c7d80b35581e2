//! Problems that the owner is warned about.

use std::collections::HashMap;
use std::fmt;

use serde::Serialize;

use crate::error::{Result, catch_panic};

/// A cause and its remedy. It displays as one line.
#[derive(Serialize)]
pub struct Problem {
    pub message: String,
    pub fix: String,
    #[serde(skip)]
    is_command: bool,
}

impl Problem {
    pub fn new(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { message: message.into(), fix: fix.into(), is_command: false }
    }

    /// A problem whose remedy is the shell command `command`.
    pub fn with_command(message: impl Into<String>, command: impl Into<String>) -> Self {
        Self { is_command: true, ..Self::new(message, command) }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}; {}{}", self.message, if self.is_command { "run: " } else { "" }, self.fix)
    }
}

/// For `serialize_with`: each problem as one line.
pub fn serialize_as_lines<S: serde::Serializer>(problems: &[Problem], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(problems.iter().map(Problem::to_string))
}

/// The current warning of each subject, so that a loop reports a warning once and not in every iteration.
#[derive(Default)]
pub struct ActiveWarnings(HashMap<String, String>);

impl ActiveWarnings {
    /// Sets or clears the warning of `subject`. Returns `warning` if it differs from the previous one.
    pub fn update_warning(&mut self, subject: &str, warning: Option<String>) -> Option<String> {
        let Some(warning) = warning else {
            self.clear_warning(subject);
            return None;
        };
        (self.0.insert(subject.into(), warning.clone()).as_ref() != Some(&warning)).then_some(warning)
    }

    /// Runs `operation`, and passes its error or panic to `warn` unless that is the current warning of `subject`.
    pub fn run_operation_or_warn<T>(
        &mut self,
        subject: &str,
        warn: &dyn Fn(String),
        operation: impl FnOnce() -> Result<T>,
    ) -> Option<T> {
        let result = catch_panic(operation);
        self.update_warning(subject, result.as_ref().err().map(|error| format!("{subject}: {error}")))
            .into_iter()
            .for_each(warn);
        result.ok()
    }

    /// Returns whether `subject` had a warning.
    pub fn clear_warning(&mut self, subject: &str) -> bool {
        self.0.remove(subject).is_some()
    }
}
