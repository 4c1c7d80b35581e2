//! Responses to the host's `before_install` and `skill_proposal_evaluate` hooks. Each is a signed entry.

use std::path::PathBuf;

use aegis_common::error::{Error, Result};
use aegis_detect::Skill;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::gate::{GatePolicy, GateResponse};
use super::read::read_skill;
use super::settings::SkillSettings;
use crate::app::App;

pub enum Source {
    /// The path that the host has staged.
    Install(PathBuf),
    Proposal(Vec<ProposalFile>),
}

pub struct ProposalFile {
    pub path: String,
    pub content: String,
    pub encoding: String,
}

pub fn evaluate_candidate(app: &App, name: &str, source: Source) -> GateResponse {
    let is_proposal = matches!(source, Source::Proposal(_));
    let response = GateResponse::from_check(name, || {
        let settings = SkillSettings::load(app)?;
        let policy = GatePolicy { block_on: settings.parse_block_level()?, warn_on: None };
        Ok(policy.evaluate_skill(&source.into_skill(name)?, &settings.load_rules(None)?))
    });
    response.record_decision(app, is_proposal, "gateway");
    response
}

impl Source {
    fn into_skill(self, name: &str) -> Result<Skill> {
        match self {
            Self::Install(path) => read_skill(&path),
            Self::Proposal(files) => {
                let files = files.into_iter().map(ProposalFile::decode_content).collect::<Result<Vec<_>>>()?;
                Ok(Skill::from_files(name.into(), files))
            }
        }
    }
}

impl ProposalFile {
    fn decode_content(self) -> Result<(String, Vec<u8>)> {
        let bytes =
            if self.encoding == "base64" { BASE64_STANDARD.decode(self.content) } else { Ok(self.content.into()) };
        let bytes = bytes
            .map_err(|error| Error::Invalid(format!("the content of {:?} is not valid base64: {error}", self.path)))?;
        Ok((self.path, bytes))
    }
}
