//! Locates a workspace's state directory, and loads the state if the log anchors it.

use std::path::{Path, PathBuf};

use aegis_common::digest::Digest;
use aegis_common::error::{Error, IoContext, Result};
use aegis_common::fs;
use aegis_common::text::quote_shell_word;
use aegis_log::anchors::Subject;
use serde::{Deserialize, Serialize};

use super::manifest::{Manifest, POLICY_KEY};
use super::policy;
use super::policy::Policy;
use super::scan::WorkspacePaths;
use super::store::ObjectStore;
use crate::app::App;
use crate::host::agents;
use crate::review::actor::Actor;
use crate::review::store::{AnchoredState, AnchoredStore, LoadedState, Revision};

pub const BINDING_FILE_NAME: &str = "binding.json";
const MAX_STATE_FILE_BYTES: u64 = 512 << 20;

/// The values of `--workspace` and `--state-dir`.
#[derive(Default)]
pub struct WorkspaceLocation {
    /// By default the one that `state_dir` is bound to, or else the current directory.
    pub workspace: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Workspace<'a> {
    pub app: &'a App,
    /// The directory's name and a digest of its real path.
    pub id: String,
    pub paths: WorkspacePaths,
}

/// Maps a workspace to its state directory and back. It is untrusted: the anchors are named after the workspace's path,
/// so the state behind a wrong binding fails verification.
#[derive(Deserialize, Serialize)]
pub struct Binding {
    version: u32,
    pub workspace: PathBuf,
    state: Option<PathBuf>,
    pub imported_from: Option<PathBuf>,
}

pub enum WorkspaceState {
    Uninitialized,
    /// A baseline existed and is missing or unverifiable, so nothing is approved. Holds the error message.
    Corrupt(String),
    Verified(Box<LoadedManifest>),
}

pub struct LoadedManifest {
    pub manifest: Manifest,
    pub revision: Revision,
    pub policy: Policy,
    /// Whether `baselines.json` is the signed copy of the approvals.
    pub has_valid_copy: bool,
    pub has_lost_observations: bool,
}

impl<'a> Workspace<'a> {
    /// `directory` must exist, unless it was guarded before it was deleted.
    pub fn open(app: &'a App, directory: &Path) -> Result<Self> {
        if !directory.exists()
            && let deleted_workspace = Self::from_real_path(app, fs::canonicalize_existing_prefix(directory))
            && deleted_workspace.default_state_directory().exists()
        {
            return Ok(deleted_workspace);
        }
        let real_path = directory.canonicalize().with_io_context("open the workspace", directory)?;
        if !real_path.is_dir() || real_path.to_str().is_none() {
            return Err(Error::Invalid(format!("{} is not a directory with a UTF-8 name", directory.display())));
        }
        Ok(Self::from_real_path(app, real_path))
    }

    pub fn from_real_path(app: &'a App, workspace: PathBuf) -> Self {
        let name = sanitize_file_name(&workspace.file_name().unwrap_or_default().to_string_lossy());
        let id = format!("{name}-{}", &Digest::hash(workspace.as_os_str().as_encoded_bytes()).to_hex()[..16]);
        let default_directory = get_guard_directory(app).join(&id);
        let state = Binding::read(&default_directory).and_then(|binding| binding.state).unwrap_or(default_directory);
        Self { app, id, paths: WorkspacePaths { workspace, state } }
    }

    /// Every workspace that has state, whether or not its directory still exists.
    pub fn list_all(app: &'a App) -> Vec<Self> {
        let mut workspaces: Vec<_> =
            Binding::list_all(app).map(|binding| Self::from_real_path(app, binding.workspace)).collect();
        workspaces.sort_by(|left, right| left.id.cmp(&right.id));
        workspaces.dedup_by(|left, right| left.id == right.id);
        workspaces
    }

    /// Resolves `location`. A bound `state_dir` determines the workspace, so that a command run in another project does
    /// not modify that project. A soul-guardian state directory is imported if the workspace is uninitialized.
    pub fn locate(app: &'a App, location: &WorkspaceLocation, actor: &Actor) -> Result<Self> {
        let explicit_workspace = location.workspace.as_deref();
        let Some(directory) = location.state_dir.as_deref().map(fs::canonicalize_existing_prefix) else {
            return Self::open(app, explicit_workspace.unwrap_or(Path::new(".")));
        };
        let find_imported_binding =
            || Binding::list_all(app).find(|binding| binding.imported_from.as_ref() == Some(&directory));
        if let Some(binding) = Binding::read(&directory).or_else(find_imported_binding) {
            let mut workspace = Self::from_real_path(app, binding.workspace);
            if explicit_workspace
                .is_some_and(|path| path.canonicalize().ok().as_ref() != Some(&workspace.paths.workspace))
            {
                let (directory, bound_workspace) = (directory.display(), workspace.paths.workspace.display());
                return Err(Error::Refused(format!(
                    "{directory} belongs to {bound_workspace}; give each workspace its own --state-dir"
                )));
            }
            if ObjectStore::new(&directory).directory().is_dir() {
                workspace.paths.state = directory;
            }
            return Ok(workspace);
        }
        if let Some(workspace) = Self::from_legacy_state(app, &directory, explicit_workspace)? {
            workspace.import_state_if_uninitialized(&directory, actor)?;
            workspace.warn_about_unimported_state(&directory)?;
            return Ok(workspace);
        }
        let mut workspace = Self::open(app, explicit_workspace.unwrap_or(Path::new(".")))?;
        if directory.starts_with(&workspace.paths.workspace) {
            let directory = directory.display();
            return Err(Error::Refused(format!(
                "{directory} is inside the workspace, where the agent can write; pass another --state-dir"
            )));
        }
        if matches!(workspace.load()?, WorkspaceState::Uninitialized) {
            workspace.paths.state = directory;
        }
        Ok(workspace)
    }

    /// Writes a binding to this workspace in `directory`, unless it already contains guard state.
    pub fn write_state_pointer(&self, directory: &Path) -> Result<()> {
        let directory = fs::canonicalize_existing_prefix(directory);
        let contains_entry = |name| fs::path_exists(&directory.join(name));
        if contains_entry(BINDING_FILE_NAME)? || contains_entry("baselines.json")? || contains_entry("approved")? {
            return Ok(());
        }
        self.write_binding(&directory, None)
    }

    pub fn write_bindings(&self, imported_from: Option<&Path>) -> Result<()> {
        self.write_binding(&self.default_state_directory(), imported_from.or(self.read_import_source().as_deref()))?;
        if self.paths.state == self.default_state_directory() {
            Ok(())
        } else {
            self.write_binding(&self.paths.state, None)
        }
    }

    pub fn read_import_source(&self) -> Option<PathBuf> {
        Binding::read(&self.default_state_directory())?.imported_from
    }

    fn write_binding(&self, directory: &Path, imported_from: Option<&Path>) -> Result<()> {
        let binding = Binding {
            version: 1,
            workspace: self.paths.workspace.clone(),
            state: Some(self.paths.state.clone()).filter(|state| *state != self.default_state_directory()),
            imported_from: imported_from.map(Path::to_owned),
        };
        let text = serde_json::to_vec(&binding)
            .map_err(|error| Error::Invalid(format!("{}: {error}", directory.display())))?;
        fs::write_file_atomic(&directory.join(BINDING_FILE_NAME), &text)
    }

    pub fn default_state_directory(&self) -> PathBuf {
        get_guard_directory(self.app).join(&self.id)
    }

    pub fn baselines_path(&self) -> PathBuf {
        self.paths.state.join("baselines.json")
    }

    pub fn open_object_store(&self) -> ObjectStore {
        ObjectStore::new(&self.paths.state)
    }

    /// The id of an agent that uses this workspace, or else the workspace id.
    pub fn find_label(&self) -> String {
        let uses_workspace =
            |agent: &agents::Agent| agent.workspace.canonicalize().is_ok_and(|path| path == self.paths.workspace);
        let agent = agents::list_agents(&self.app.settings).unwrap_or_default().into_iter().find(uses_workspace);
        agent.map_or_else(|| self.id.clone(), |agent| agent.id)
    }

    /// The `aegis guard` command prefix, with `--workspace`.
    pub fn format_command(&self) -> String {
        format!("aegis guard --workspace {}", quote_shell_word(&self.paths.workspace.to_string_lossy()))
    }

    pub fn open_manifest_store(&self) -> AnchoredStore<'a> {
        AnchoredStore {
            app: self.app,
            subject: Subject::Workspace(self.id.clone()),
            directory: self.paths.state.join("manifest"),
            copy_path: Some(self.baselines_path()),
            version_1_directory: Some(self.open_object_store().directory().into()),
        }
    }

    /// Takes no lock and writes nothing.
    pub fn load(&self) -> Result<WorkspaceState> {
        let build_corrupt_state = |reason: &str| {
            let (state, command) = (self.paths.state.display(), self.format_command());
            Ok(WorkspaceState::Corrupt(format!(
                "{reason}, so nothing counts as approved; undo any change of auditLogPath, restore {state} and the log \
             from a backup, or read the guarded files and run: {command} init --reset"
            )))
        };
        let store = self.open_manifest_store();
        let LoadedState { document: manifest, revision, has_valid_copy, has_lost_observations } = match store
            .load::<Manifest>()?
        {
            AnchoredState::Verified(loaded_state) => *loaded_state,
            AnchoredState::Corrupt(_) => return build_corrupt_state("the signed baselines are missing or were edited"),
            AnchoredState::Uninitialized
                if !fs::path_exists(&self.paths.state.join(BINDING_FILE_NAME))?
                    || !fs::path_exists(&self.baselines_path())? =>
            {
                return Ok(WorkspaceState::Uninitialized);
            }
            // Another process may have committed the first baseline since the anchors were read.
            AnchoredState::Uninitialized if store.read_revision()? != Revision::default() => return self.load(),
            AnchoredState::Uninitialized => return build_corrupt_state("the log does not anchor the baselines"),
        };

        // The policy exists twice, and either copy is enough.
        let read_verified_file = |path: &Path, sha| read_regular_file(path).filter(|bytes| Digest::hash(bytes) == sha);
        let path = self.paths.resolve_key(POLICY_KEY);
        let Some(bytes) = manifest.get_file(POLICY_KEY).baseline().and_then(|policy| {
            read_verified_file(&self.open_object_store().get_object_path(policy.sha), policy.sha)
                .or_else(|| read_verified_file(&path, policy.sha))
        }) else {
            return build_corrupt_state("the approved policy is missing or was edited");
        };
        let policy = Policy::parse(&bytes, &path, &self.paths.workspace)?;
        Ok(WorkspaceState::Verified(Box::new(LoadedManifest {
            manifest,
            revision,
            policy,
            has_valid_copy,
            has_lost_observations,
        })))
    }

    pub fn load_verified_manifest(&self) -> Result<LoadedManifest> {
        match self.load()? {
            WorkspaceState::Verified(loaded_state) => Ok(*loaded_state),
            WorkspaceState::Corrupt(reason) => Err(Error::Refused(reason)),
            WorkspaceState::Uninitialized => Err(Error::Refused(format!(
                "{} has no baseline; run: {} init",
                self.paths.workspace.display(),
                self.format_command()
            ))),
        }
    }

    pub fn load_default_policy(&self) -> Result<Policy> {
        Policy::parse(policy::DEFAULT_POLICY.as_bytes(), Path::new("the default policy"), &self.paths.workspace)
    }

    /// The key of the user-supplied path `input`, which may reach the workspace through a symlink.
    pub fn to_key(&self, input: &str) -> String {
        let workspace = &self.paths.workspace;
        let path = workspace.join(input.trim());
        let alias = path
            .ancestors()
            .filter(|directory| directory.canonicalize().is_ok_and(|real_path| real_path == *workspace))
            .last();
        policy::to_key(workspace, alias.and_then(|alias| path.strip_prefix(alias).ok()).unwrap_or(&path))
    }
}

impl Binding {
    fn read(directory: &Path) -> Option<Self> {
        serde_json::from_slice::<Self>(&read_regular_file(&directory.join(BINDING_FILE_NAME))?)
            .ok()
            .filter(|binding| binding.version == 1)
    }

    fn list_all(app: &App) -> impl Iterator<Item = Self> {
        std::fs::read_dir(get_guard_directory(app))
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| Self::read(&entry.path()))
    }
}

/// Returns `None` unless `path` is a readable regular file. A state directory may contain any file type.
pub fn read_regular_file(path: &Path) -> Option<Vec<u8>> {
    path.is_file().then(|| fs::read_file(path, MAX_STATE_FILE_BYTES).ok())?
}

/// Holds every workspace's state, and must not be guarded itself.
pub fn get_guard_directory(app: &App) -> PathBuf {
    fs::canonicalize_existing_prefix(&app.settings.state_dir.join("aegis/guard"))
}

/// A prefix of `name` with only characters that are safe in a file name. It is not unique.
pub fn sanitize_file_name(name: &str) -> String {
    name.chars()
        .map(|character| if character.is_ascii_alphanumeric() || character == '-' { character } else { '_' })
        .take(40)
        .collect()
}
