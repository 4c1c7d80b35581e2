//! Validates the arguments of `aegis_check_claim`.

use aegis_common::error::{Error, Result};
use serde::Deserialize;

use crate::shell;
use crate::shell::program::Words;

const MAX_PARAMETER_BYTES: usize = 4096;

/// The unvalidated tool arguments.
#[derive(Default, Deserialize)]
pub struct ClaimRequest {
    pub command: Option<String>,
    pub file: Option<String>,
    pub tool: Option<String>,
    pub containing: Option<String>,
}

pub enum Claim {
    /// This command ran and succeeded.
    Command { words: Words },
    /// This file was written.
    File(String),
    /// A call to this tool succeeded, with `containing` in its arguments.
    Tool { name: String, containing: Option<String> },
}

impl Claim {
    pub fn parse(request: &ClaimRequest) -> Result<Self> {
        let parameters = [&request.command, &request.file, &request.tool, &request.containing];
        for (name, value) in ["command", "file", "tool", "containing"].into_iter().zip(parameters) {
            if let Some(length) = value.as_ref().map(String::len).filter(|length| *length > MAX_PARAMETER_BYTES) {
                return Err(Error::Limit(format!(
                    "parameter `{name}` is {length} bytes; the maximum is {MAX_PARAMETER_BYTES}"
                )));
            }
        }
        match parameters.map(|text| text.as_deref().map(str::trim).filter(|text| !text.is_empty())) {
            [Some(command), None, None, None] => match shell::parse_steps(command).as_deref() {
                Some([step]) if !step.words.0.is_empty() => Ok(Self::Command { words: step.words.clone() }),
                _ => Err(Error::Invalid(
                    "parameter `command` must be one simple command, such as npm test; check each command separately"
                        .into(),
                )),
            },
            [None, Some(file), None, None] => Ok(Self::File(file.into())),
            [None, None, Some(name), containing] => {
                Ok(Self::Tool { name: name.into(), containing: containing.map(Into::into) })
            }
            _ => Err(Error::Invalid(
                "pass exactly one of `command`, `file` and `tool`; `containing` requires `tool`".into(),
            )),
        }
    }

    pub fn get_tool_name(&self) -> Option<&str> {
        if let Self::Tool { name, .. } = self { Some(name) } else { None }
    }
}
