//! The git repository of snapshots. It has no working tree, and git is never started.

mod history;
mod names;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use aegis_common::error::{Error, IoContext, Result};
use aegis_common::fs;
use aegis_detect::{FileContent, Skill};
pub use gix_hash::ObjectId;
use gix_object::tree::{Editor, EntryKind};
use gix_object::{Find, Kind, Tree, Write, WriteTo};
pub use history::FileDifference;
use jiff::Timestamp;

const HASH_KIND: gix_hash::Kind = gix_hash::Kind::Sha1;
const GIT_CONFIG: &str = "[core]\n\trepositoryformatversion = 0\n\tbare = true\n";

/// One thread's handle on the repository.
pub struct Snapshots {
    git_directory: PathBuf,
    objects: gix_odb::Handle,
}

/// Objects that were stored, and are not durable until [`Snapshots::sync_objects`].
pub type UnsyncedObjects = Vec<ObjectId>;

impl Snapshots {
    /// Creates the repository in `dir`, or its missing parts.
    pub fn create(directory: &Path) -> Result<Self> {
        let git_directory = directory.join(".git");
        for subdirectory in ["objects", "refs/heads"] {
            fs::create_private_directory(&git_directory.join(subdirectory))?;
        }
        for (name, content) in [("config", GIT_CONFIG), ("HEAD", "ref: refs/heads/main\n")] {
            if !git_directory.join(name).exists() {
                fs::write_new_file(&git_directory.join(name), content.as_bytes())?;
            }
        }
        Self::open(directory)
    }

    pub fn open(directory: &Path) -> Result<Self> {
        let git_directory = directory.join(".git");
        let objects = gix_odb::at(git_directory.join("objects"), HASH_KIND).with_io_context("open", &git_directory)?;
        Ok(Self { git_directory, objects })
    }

    /// Stores the files of `skill`, and returns their tree. A symlink is stored as a symlink, never as its target.
    pub fn store_skill(&self, skill: &Skill, unsynced_objects: &mut UnsyncedObjects) -> Result<ObjectId> {
        let mut editor = Editor::new(Tree::empty(), &self.objects, HASH_KIND);
        for file in &skill.files {
            let placeholder;
            let (kind, bytes) = match &file.content {
                FileContent::Bytes(bytes) if file.mode & 0o100 != 0 => (EntryKind::BlobExecutable, &bytes[..]),
                FileContent::Bytes(bytes) => (EntryKind::Blob, &bytes[..]),
                FileContent::Link { target, .. } => (EntryKind::Link, target.as_bytes()),
                FileContent::Unread { reason, size, .. } => {
                    placeholder = format!("aegis did not read these {size} bytes: {reason}\n");
                    (EntryKind::Blob, placeholder.as_bytes())
                }
            };
            let id = self.store_object(Kind::Blob, bytes, unsynced_objects)?;
            let path: Vec<_> = names::encode_name(&file.path, kind == EntryKind::Link).collect();
            self.with_git_context(editor.upsert(path.iter().map(String::as_str), kind, id))?;
        }
        self.store_trees(editor, unsynced_objects)
    }

    /// Stores the tree that has each of `trees` at its path.
    pub fn store_root(
        &self,
        trees: impl Iterator<Item = (String, ObjectId)>,
        unsynced_objects: &mut UnsyncedObjects,
    ) -> Result<ObjectId> {
        let mut editor = Editor::new(Tree::empty(), &self.objects, HASH_KIND);
        for (path, id) in trees {
            let path: Vec<_> = names::encode_name(&path, false).collect();
            self.with_git_context(editor.upsert(path.iter().map(String::as_str), EntryKind::Tree, id))?;
        }
        self.store_trees(editor, unsynced_objects)
    }

    /// Stores a commit. No branch points at it before [`Self::advance_branch`].
    pub fn store_commit(
        &self,
        tree: ObjectId,
        parents: &[ObjectId],
        message: &str,
        unsynced_objects: &mut UnsyncedObjects,
    ) -> Result<ObjectId> {
        let parents: String = parents.iter().map(|parent| format!("parent {parent}\n")).collect();
        let signature = format!("aegis <aegis@localhost> {} +0000", Timestamp::now().as_second().max(0));
        let text = format!("tree {tree}\n{parents}author {signature}\ncommitter {signature}\n\n{message}\n");
        self.store_object(Kind::Commit, text.as_bytes(), unsynced_objects)
    }

    /// The first commit is empty, so that the first scan's changes show in `git diff HEAD~1 HEAD`.
    pub fn store_first_commit(&self, unsynced_objects: &mut UnsyncedObjects) -> Result<ObjectId> {
        let empty_tree = self.store_object(Kind::Tree, &[], unsynced_objects)?;
        self.store_commit(empty_tree, &[], "init", unsynced_objects)
    }

    pub fn sync_objects(&self, unsynced_objects: UnsyncedObjects) -> Result<()> {
        // An object that is packed has no file of its own.
        let files = unsynced_objects
            .iter()
            .map(|id| self.get_loose_object_path(id))
            .filter(|file| file.try_exists().unwrap_or(true));
        let paths: BTreeSet<_> = files.flat_map(|file| [fs::get_parent(&file).to_owned(), file]).collect();
        fs::sync_files(&self.git_directory.join("objects"), &Vec::from_iter(paths))
    }

    /// Moves the current branch to `commit`, unless third-party commits already descend from it. A loose reference
    /// overrides a packed one, and needs no lock file that a crash could leave behind.
    pub fn advance_branch(&self, commit: ObjectId) -> Result<()> {
        let ancestors = std::iter::successors(self.read_head()?, |&descendant| self.read_parent(descendant).ok()?);
        let parent = self.read_parent(commit)?;
        if ancestors.take_while(|&ancestor| Some(ancestor) != parent).any(|ancestor| ancestor == commit) {
            return Ok(());
        }
        let head = self.with_git_context(self.open_references().find("HEAD"))?;
        let name = head.target.try_name().map_or("HEAD".into(), |name| name.as_bstr().to_string());
        fs::write_file_atomic(&self.git_directory.join(name), format!("{commit}\n").as_bytes())
    }

    pub fn has_object(&self, id: ObjectId) -> Result<bool> {
        // gix reports a file that it cannot stat as missing.
        Ok(self.try_read_object(id)?.is_some() || fs::path_exists(&self.get_loose_object_path(&id))?)
    }

    fn get_loose_object_path(&self, id: &ObjectId) -> PathBuf {
        gix_odb::loose::Store::at(self.git_directory.join("objects"), HASH_KIND).object_path(id)
    }

    fn store_trees(&self, mut editor: Editor, unsynced_objects: &mut UnsyncedObjects) -> Result<ObjectId> {
        editor.write(|tree| {
            let mut bytes = Vec::new();
            self.with_git_context(tree.write_to(&mut bytes))?;
            self.store_object(Kind::Tree, &bytes, unsynced_objects)
        })
    }

    /// An object that a power failure corrupted is written again.
    fn store_object(&self, kind: Kind, bytes: &[u8], unsynced_objects: &mut UnsyncedObjects) -> Result<ObjectId> {
        let id = self.with_git_context(gix_object::compute_hash(HASH_KIND, kind, bytes))?;
        if !matches!(self.objects.try_find(&id, &mut Vec::new()), Ok(Some(object)) if object.data == bytes) {
            let result = self.objects.write_buf_with_known_id(kind, bytes, id);
            result
                .map_err(|error| std::io::Error::other(format!("{error:#}")))
                .with_io_context("write to", &self.git_directory)?;
        }
        unsynced_objects.push(id);
        Ok(id)
    }

    /// Verifies the object's checksum. `None` if it is missing.
    fn try_read_object(&self, id: ObjectId) -> Result<Option<Vec<u8>>> {
        let mut buffer = Vec::new();
        let Some(object) = self.with_git_context(self.objects.try_find(&id, &mut buffer))? else { return Ok(None) };
        self.with_git_context(object.verify_checksum(&id))?;
        Ok(Some(object.data.to_vec()))
    }

    fn open_references(&self) -> gix_ref::file::Store {
        gix_ref::file::Store::at(self.git_directory.clone(), HASH_KIND)
    }

    fn with_git_context<T>(&self, result: Result<T, impl Display>) -> Result<T> {
        result.map_err(|error| {
            let (directory, hint) = (
                fs::get_parent(&self.git_directory).display(),
                "if the error persists, rename the directory and scan again",
            );
            Error::Invalid(format!("cannot use the snapshots in {directory}: {error:#}; {hint}"))
        })
    }
}

pub fn parse_id(hex: &str) -> Option<ObjectId> {
    ObjectId::from_hex(hex.as_bytes()).ok()
}
