//! The settings of a writer.

use std::sync::Arc;

use aegis_log::{DigestMode, LogPath};

use crate::key_files::KeyFiles;

#[derive(Clone)]
pub struct WriterConfig {
    pub path: LogPath,
    pub keys: KeyFiles,
    pub digest_mode: DigestMode,
    /// The length at which the active file becomes a segment.
    pub segment_bytes: u64,
}

/// Receives warnings for the owner, on any thread.
pub type WarningHandler = Arc<dyn Fn(String) + Send + Sync>;
