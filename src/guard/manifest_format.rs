//! The manifest as two anchored documents. `docs/guard.md` defines them.

use std::collections::BTreeMap;

use aegis_common::digest::Digest;
use aegis_common::error::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, Serializer};

use super::manifest::{ApprovedVersion, FileChange, FirstRun, HistoryEntry, Manifest, TrackedFile};
use crate::review::store::{AnchoredDocument, FORMAT_VERSION, Revision, encode_document, parse_document};

/// The manifest that the last transaction ended with. Parsing a large one takes a fifth of a check's time.
static CACHED_MANIFEST: Mutex<Option<(Revision, Manifest)>> = Mutex::new(None);

#[derive(Serialize)]
struct ApprovalsDocument<'a> {
    version: u32,
    workspace: &'a str,
    created_at: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_run: Option<&'a FirstRun>,
    files: FileTable<'a>,
}

#[derive(Deserialize, Serialize)]
struct ObservationsDocument<Files> {
    version: u32,
    previous: Option<Digest>,
    files: Files,
}

/// Serializes each file of the manifest as the row that the function returns, omitting empty rows.
struct FileTable<'a>(&'a Manifest, fn(&TrackedFile) -> FileRow);

#[derive(Default, Serialize)]
struct FileRow<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    approved: Option<&'a ApprovedVersion>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pending: Option<&'a FileChange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    displaced: Option<&'a FileChange>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    history: Vec<&'a HistoryEntry>,
}

impl FileTable<'_> {
    fn iter_rows(&self) -> impl Iterator<Item = (&String, FileRow<'_>)> {
        let rows = self.0.files.iter().map(|(key, file)| (key, self.1(file)));
        rows.filter(|(_, row)| {
            row.approved.is_some() || row.pending.or(row.displaced).is_some() || !row.history.is_empty()
        })
    }
}

impl Serialize for FileTable<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter_rows())
    }
}

impl AnchoredDocument for Manifest {
    fn encode_observations(&self) -> Option<Vec<u8>> {
        let files = FileTable(self, |file| FileRow {
            approved: None,
            pending: file.pending.as_deref(),
            displaced: file.displaced.as_deref(),
            history: file.history.iter().collect(),
        });
        let is_empty = self.previous.is_none() && files.iter_rows().next().is_none();
        (!is_empty)
            .then(|| encode_document(&ObservationsDocument { version: FORMAT_VERSION, previous: self.previous, files }))
    }

    fn encode_approvals(&self) -> Option<Vec<u8>> {
        Some(encode_document(&ApprovalsDocument {
            version: FORMAT_VERSION,
            workspace: &self.workspace,
            created_at: &self.created_at,
            first_run: self.first_run.as_ref(),
            files: FileTable(self, |file| FileRow {
                approved: file.approved.as_ref(),
                history: file.history.iter().filter(|entry| entry.was_approved).collect(),
                ..FileRow::default()
            }),
        }))
    }

    fn decode(observations: Option<&[u8]>, approvals: Option<&[u8]>) -> Result<Self> {
        // Without approvals there is no policy, which the caller reports.
        let Some(approvals) = approvals else { return Ok(Self::default()) };
        let mut manifest: Self = parse_document(approvals, FORMAT_VERSION, |manifest: &Self| manifest.version)?;
        let Some(observations) = observations else { return Ok(manifest) };
        let observations: ObservationsDocument<BTreeMap<String, TrackedFile>> =
            parse_document(observations, FORMAT_VERSION, |document: &ObservationsDocument<_>| document.version)?;
        manifest.previous = observations.previous;
        for (key, observed_file) in observations.files {
            let file = manifest.files.entry(key).or_default();
            (file.pending, file.displaced) = (observed_file.pending, observed_file.displaced);
            observed_file
                .history
                .into_iter()
                .for_each(|entry| file.add_history_entry(HistoryEntry { was_approved: false, ..entry }));
        }
        Ok(manifest)
    }

    fn decode_version_1(bytes: &[u8]) -> Result<Self> {
        parse_document(bytes, 1, |manifest: &Self| manifest.version)
    }

    fn take_cached_document(revision: Revision) -> Option<Self> {
        CACHED_MANIFEST
            .lock()
            .take_if(|(cached_revision, _)| *cached_revision == revision)
            .map(|(_, manifest)| manifest)
    }
}

/// `manifest` must be the state at `revision`.
pub fn cache_manifest(revision: Revision, manifest: Manifest) {
    *CACHED_MANIFEST.lock() = Some((revision, manifest));
}
