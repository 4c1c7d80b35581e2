//! The files in `skills-audit`.

use std::path::PathBuf;

use crate::app::App;
use crate::compat::skill_auditor;

pub const DEFAULT_TEMPLATE: &str = include_str!("notify.txt");

pub struct AuditPaths {
    pub directory: PathBuf,
}

impl AuditPaths {
    pub fn new(app: &App) -> Self {
        Self { directory: app.settings.state_dir.join("skills-audit") }
    }

    pub fn get_records_path(&self) -> PathBuf {
        self.directory.join("logs.ndjson")
    }

    pub fn get_state_path(&self) -> PathBuf {
        self.directory.join(skill_auditor::STATE_FILE_NAME)
    }

    pub fn get_snapshots_directory(&self) -> PathBuf {
        self.directory.join("snapshots")
    }

    pub fn get_template_path(&self) -> PathBuf {
        self.directory.join("notify.txt")
    }

    pub fn get_reported_id_path(&self) -> PathBuf {
        self.directory.join("reported")
    }
}
