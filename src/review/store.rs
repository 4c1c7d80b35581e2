//! State that is valid only while the log anchors its digests.
//!
//! A state is two documents, its observations and its approvals, each stored under its digest. A commit writes the
//! documents first and then signs entries that anchor those digests. The entries are the commit point: a crash before
//! them leaves the old state, and a document edited by hand matches no anchor.

use std::path::{Path, PathBuf};
use std::time::Duration;

use aegis_common::digest::Digest;
use aegis_common::error::{Error, IoContext, NotFoundAsNone, Result};
use aegis_common::fs;
use aegis_common::fs::LockFile;
use aegis_log::anchors::Subject;
use aegis_log::event::{ApprovalChange, Decision, Event, Observation};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::app::App;
use crate::host::authorization::Authorization;

/// The version of both documents. Version 1 held observations and approvals in one.
pub const FORMAT_VERSION: u32 = 2;
const MAX_DOCUMENT_BYTES: u64 = 1 << 30;

/// A state in memory. An empty half encodes as `None`, and has no document and no anchor.
pub trait AnchoredDocument: Sized {
    fn encode_observations(&self) -> Option<Vec<u8>>;
    fn encode_approvals(&self) -> Option<Vec<u8>>;
    /// Must take no approval from `observations`.
    fn decode(observations: Option<&[u8]>, approvals: Option<&[u8]>) -> Result<Self>;
    fn decode_version_1(bytes: &[u8]) -> Result<Self>;

    /// The state at `revision`, if this process has already parsed it.
    fn take_cached_document(_revision: Revision) -> Option<Self> {
        None
    }
}

pub struct AnchoredStore<'a> {
    pub app: &'a App,
    pub subject: Subject,
    /// Holds each document as `DIGEST.json`, and the journal.
    pub directory: PathBuf,
    /// A second copy of the approvals, or of a version 1 document. Either copy is enough to load them.
    pub copy_path: Option<PathBuf>,
    /// Another directory, which holds a version 1 document as `DIGEST`.
    pub version_1_directory: Option<PathBuf>,
}

/// The anchors of one state.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Revision {
    pub observations: Option<Digest>,
    approvals: Option<Digest>,
    version_1: Option<Digest>,
}

pub enum AnchoredState<D> {
    Uninitialized,
    Verified(Box<LoadedState<D>>),
    /// The approvals that the log anchors are missing or were edited.
    Corrupt(Revision),
}

pub struct LoadedState<D> {
    pub document: D,
    pub revision: Revision,
    /// The observations are missing or were edited, so `document` has only the approvals.
    pub has_lost_observations: bool,
    /// Whether the file at `copy_path` is the anchored one.
    pub has_valid_copy: bool,
}

/// The entries of one commit.
#[derive(Default)]
pub struct Changes {
    pub events: Vec<Event>,
    /// The approvals are stored only if there is one of these.
    pub approvals: Vec<ApprovalChange>,
    pub authorization: Option<Authorization>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.events.is_empty() && self.approvals.is_empty()
    }
}

impl Revision {
    /// One digest for the whole state.
    pub fn id(&self) -> Digest {
        let [observations, approvals] = [self.observations, self.approvals].map(Option::unwrap_or_default);
        self.version_1.unwrap_or_else(|| Digest::hash_parts(&[&observations.0, &approvals.0]))
    }
}

impl AnchoredStore<'_> {
    /// Runs `action` under the lock at `lock_path`, which every commit requires.
    pub fn with_lock<T>(&self, lock_path: &Path, timeout: Duration, action: impl FnOnce() -> Result<T>) -> Result<T> {
        let lock_file = LockFile::open(lock_path)?;
        let _lock = lock_file.lock(timeout)?;
        if fs::path_exists(&self.app.log_path.get_next_chain_path())? {
            self.app.flush()?;
        }
        self.app.inherit_anchors()?;
        action()
    }

    pub fn read_revision(&self) -> Result<Revision> {
        let anchors = self.app.read_anchors()?;
        let formatters =
            [Subject::format_observations_anchor, Subject::format_approvals_anchor, Subject::format_version_1_anchor];
        let [observations, approvals, version_1] =
            formatters.map(|format_name| anchors.get(&format_name(&self.subject)).copied());
        Ok(Revision { observations, approvals, version_1 })
    }

    /// Takes no lock and writes nothing. It retries if a concurrent commit has replaced a document.
    pub fn load<D: AnchoredDocument>(&self) -> Result<AnchoredState<D>> {
        let mut revision = self.read_revision()?;
        while revision != Revision::default() {
            let state = self.load_revision(revision)?;
            let is_complete =
                matches!(&state, AnchoredState::Verified(loaded_state) if !loaded_state.has_lost_observations);
            if is_complete || std::mem::replace(&mut revision, self.read_revision()?) == revision {
                return Ok(state);
            }
        }
        Ok(AnchoredState::Uninitialized)
    }

    fn load_revision<D: AnchoredDocument>(&self, revision: Revision) -> Result<AnchoredState<D>> {
        let (mut approvals, mut has_valid_copy) = (None, false);
        if let Some(digest) = revision.approvals.or(revision.version_1) {
            let copy = self.copy_path.as_deref().map_or(Ok(None), |path| read_intact(path, digest));
            has_valid_copy = matches!(copy, Ok(Some(_)));
            // An unreadable copy is an error only if the document is not intact either.
            approvals = if has_valid_copy {
                copy?
            } else {
                self.read_document(digest)?.map_or(copy, |bytes| Ok(Some(bytes)))?
            };
            if approvals.is_none() {
                return Ok(AnchoredState::Corrupt(revision));
            }
        }
        let observations = revision.observations.map(|digest| self.read_document(digest)).transpose()?.flatten();
        let has_lost_observations = revision.observations.is_some() && observations.is_none();

        let cached_document = D::take_cached_document(revision).filter(|_| !has_lost_observations);
        let document = match (cached_document, &approvals) {
            (Some(document), _) => document,
            // A migration anchors the approvals last, so until then the version 1 document is the whole state.
            (None, Some(bytes)) if revision.approvals.is_none() => {
                let document = D::decode_version_1(bytes)?;
                let observations = observations.or_else(|| document.encode_observations());
                D::decode(observations.as_deref(), document.encode_approvals().as_deref())?
            }
            (None, _) => D::decode(observations.as_deref(), approvals.as_deref())?,
        };
        Ok(AnchoredState::Verified(Box::new(LoadedState { document, revision, has_lost_observations, has_valid_copy })))
    }

    /// Stores and anchors `document`. `journal` is kept until [`Self::remove_journal`], for work that must follow the commit.
    pub fn commit(
        &self,
        document: &impl AnchoredDocument,
        changes: Changes,
        journal: Option<&[u8]>,
    ) -> Result<Revision> {
        let previous_revision = self.read_revision()?;
        let write_document = |bytes: &Vec<u8>| {
            let digest = Digest::hash(bytes);
            fs::write_file_atomic(&self.get_document_path(digest), bytes).map(|()| digest)
        };
        let mut revision = Revision {
            observations: document.encode_observations().as_ref().map(write_document).transpose()?,
            ..previous_revision
        };
        let mut staged_copy = None;
        if !changes.approvals.is_empty() {
            let approvals = document.encode_approvals();
            (revision.approvals, revision.version_1) = (approvals.as_ref().map(write_document).transpose()?, None);
            if let Some((path, bytes)) = self.copy_path.as_ref().zip(approvals) {
                fs::write_file_atomic(&get_staged_path(path), &bytes)?;
                staged_copy = Some(path);
            }
        }
        journal.map(|bytes| fs::write_file_atomic(&self.get_journal_path(revision), bytes)).transpose()?;

        self.sign_revision(previous_revision, revision, changes)?;
        // Updates the anchor reader's cache, which retains this commit if the log is later truncated.
        self.read_revision()?;
        staged_copy
            .map(|path| std::fs::rename(get_staged_path(path), path).with_io_context("replace", path))
            .transpose()?;
        self.remove_stale_files(previous_revision, revision);
        Ok(revision)
    }

    /// Removes the anchors. The documents stay.
    pub fn clear(&self, changes: Changes) -> Result<()> {
        self.sign_revision(self.read_revision()?, Revision::default(), changes)
    }

    /// Rewrites a version 1 state as two documents, and restores approvals that exist only as the copy.
    pub fn upgrade(&self, document: &impl AnchoredDocument, revision: Revision) -> Result<Revision> {
        if revision.version_1.is_some() {
            return self.commit(
                document,
                Changes { approvals: vec![ApprovalChange::Migration], ..Changes::default() },
                None,
            );
        }
        if let Some((digest, copy_path)) = revision.approvals.zip(self.copy_path.as_ref())
            && read_intact(&self.get_document_path(digest), digest)?.is_none()
            && let Some(bytes) = read_intact(copy_path, digest)?
        {
            fs::write_file_atomic(&self.get_document_path(digest), &bytes)?;
        }
        Ok(revision)
    }

    /// Replaces an invalid copy with the anchored document. Calls `report_edit` first, unless a staged copy shows that
    /// a commit was interrupted.
    pub fn repair_copy(&self, revision: Revision, report_edit: impl FnOnce() -> Result<()>) -> Result<()> {
        let Some((path, digest)) = self.copy_path.as_ref().zip(revision.approvals.or(revision.version_1)) else {
            return Ok(());
        };
        if read_intact(&get_staged_path(path), digest)?.is_some() {
            return std::fs::rename(get_staged_path(path), path).with_io_context("replace", path);
        }
        report_edit()?;
        self.read_document(digest)?.map_or(Ok(()), |bytes| fs::write_file_atomic(path, &bytes))
    }

    pub fn read_journal(&self, revision: Revision) -> Result<Option<Vec<u8>>> {
        fs::read_file(&self.get_journal_path(revision), MAX_DOCUMENT_BYTES).ignore_not_found()
    }

    pub fn remove_journal(&self, revision: Revision) -> Result<()> {
        let path = self.get_journal_path(revision);
        std::fs::remove_file(&path).with_io_context("remove", &path)
    }

    fn sign_revision(&self, previous_revision: Revision, revision: Revision, changes: Changes) -> Result<()> {
        let digest = (revision.observations != previous_revision.observations)
            .then(|| revision.observations.unwrap_or_default());
        let observation = Observation { subject: self.subject.clone(), events: changes.events, digest };
        if changes.approvals.is_empty() {
            return self.app.record_observation(observation);
        }
        let decision = Decision::Approve {
            observation,
            changes: changes.approvals,
            digest: revision.approvals.unwrap_or_default(),
        };
        self.app.record_decision(decision, changes.authorization).map(drop)
    }

    /// The next commit retries whatever cannot be removed.
    fn remove_stale_files(&self, previous_revision: Revision, revision: Revision) {
        let digests = [revision.observations, revision.approvals, revision.version_1].into_iter().flatten();
        let current_paths: Vec<_> =
            digests.map(|digest| self.get_document_path(digest)).chain([self.get_journal_path(revision)]).collect();
        let paths = std::fs::read_dir(&self.directory).into_iter().flatten().flatten().map(|entry| entry.path());
        let migrated_path = previous_revision
            .version_1
            .filter(|_| revision.version_1.is_none())
            .and_then(|digest| self.get_version_1_path(digest));
        paths
            .filter(|path| !current_paths.contains(path))
            .chain(migrated_path)
            .for_each(|path| _ = std::fs::remove_file(path));
    }

    fn read_document(&self, digest: Digest) -> Result<Option<Vec<u8>>> {
        let paths = [Some(self.get_document_path(digest)), self.get_version_1_path(digest)];
        paths.iter().flatten().find_map(|path| read_intact(path, digest).transpose()).transpose()
    }

    fn get_document_path(&self, digest: Digest) -> PathBuf {
        self.directory.join(digest.to_hex()).with_extension("json")
    }

    fn get_journal_path(&self, revision: Revision) -> PathBuf {
        self.get_document_path(revision.id()).with_extension("ndjson")
    }

    fn get_version_1_path(&self, digest: Digest) -> Option<PathBuf> {
        Some(self.version_1_directory.as_ref()?.join(digest.to_hex()))
    }
}

/// Parses a document, if its `version` field has the `expected_version`.
pub fn parse_document<T: DeserializeOwned>(
    bytes: &[u8],
    expected_version: u32,
    get_version: fn(&T) -> u32,
) -> Result<T> {
    let document = serde_json::from_slice(bytes).ok().filter(|document| get_version(document) == expected_version);
    document.ok_or_else(|| {
        Error::Invalid(format!(
            "the signed state is not in format {expected_version}; a newer version of aegis wrote it, so upgrade"
        ))
    })
}

pub fn encode_document(document: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(document).expect("map keys are strings, and stored paths are UTF-8")
}

/// Returns `None` unless `path` is a regular file with this `digest`. Other I/O failures are errors.
fn read_intact(path: &Path, digest: Digest) -> Result<Option<Vec<u8>>> {
    let metadata = path.metadata().with_io_context("read", path).ignore_not_found()?;
    if metadata.is_none_or(|metadata| !metadata.is_file() || metadata.len() > MAX_DOCUMENT_BYTES) {
        return Ok(None);
    }
    Ok(fs::read_file(path, MAX_DOCUMENT_BYTES).ignore_not_found()?.filter(|bytes| Digest::hash(bytes) == digest))
}

fn get_staged_path(copy_path: &Path) -> PathBuf {
    copy_path.with_extension("next")
}
