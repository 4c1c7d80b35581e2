//! Reads the snapshots: revision syntax, and the differences between two trees.

use std::collections::BTreeMap;

use aegis_common::error::{Error, Result};
use gix_object::tree::EntryMode;
use gix_object::{CommitRef, TreeRef};

use super::{HASH_KIND, ObjectId, Snapshots, names};
use crate::diff::Diff;
use crate::skills::ledger::FileChangeKind;

/// Greater than the depth of any skill below any root.
const MAX_DEPTH: usize = 128;

pub struct FileDifference {
    pub path: String,
    pub status: FileChangeKind,
    /// Whether it became or stopped being executable, or a link.
    pub mode_changed: bool,
    pub diff: Diff,
}

type TreeEntry = (EntryMode, ObjectId);

impl Snapshots {
    /// Returns the commit of the current branch. `None` before the first commit.
    pub fn read_head(&self) -> Result<Option<ObjectId>> {
        let head = self.with_git_context(self.open_references().find("HEAD"))?;
        match head.target.try_name() {
            Some(branch) => self.resolve_reference(&branch.as_bstr().to_string()),
            None => Ok(head.target.try_id().map(ToOwned::to_owned)),
        }
    }

    /// Resolves `HEAD`, a branch or a commit id, followed by any of `~N` and `^`. `None` is the empty state before the
    /// first commit.
    pub fn resolve_revision(&self, revision: &str, head: ObjectId) -> Result<Option<ObjectId>> {
        let build_error = || {
            Error::Invalid(format!("the snapshots have no revision {revision:?}; write a range such as HEAD~2..HEAD~1"))
        };
        let (base, suffix) = revision.split_at(revision.find(['~', '^']).unwrap_or(revision.len()));
        let mut commit = match base.to_ascii_lowercase().as_str() {
            "" | "@" | "head" => Some(head),
            hex => Some(
                self.find_object_by_prefix(hex)
                    .or_else(|| self.resolve_reference(base).ok()?)
                    .ok_or_else(build_error)?,
            ),
        };
        for (operator, number) in suffix.matches(['~', '^']).zip(suffix.split(['~', '^']).skip(1)) {
            let count = if number.is_empty() { Some(1) } else { number.parse::<u64>().ok() };
            for _ in 0..count.filter(|&count| operator == "~" || count <= 1).ok_or_else(build_error)? {
                commit = self.read_parent(commit.ok_or_else(build_error)?)?;
            }
        }
        Ok(commit)
    }

    pub fn read_parent(&self, commit: ObjectId) -> Result<Option<ObjectId>> {
        Ok(self.with_git_context(CommitRef::from_bytes(&self.read_object(commit)?, HASH_KIND))?.parents().next())
    }

    /// The tree at `path` in a commit; its root if `path` is empty.
    pub fn find_tree(&self, commit: ObjectId, path: &str) -> Result<Option<ObjectId>> {
        let mut tree =
            Some(self.with_git_context(CommitRef::from_bytes(&self.read_object(commit)?, HASH_KIND))?.tree());
        for name in path.split_terminator('/') {
            tree = self.read_tree_entries(tree)?.remove(name).filter(|(mode, _)| mode.is_tree()).map(|(_, id)| id);
        }
        Ok(tree)
    }

    /// Visits the files that differ between two trees, one at a time. Their paths start with `prefix`.
    pub fn compare_trees(
        &self,
        trees: [Option<ObjectId>; 2],
        prefix: &str,
        on_difference: &mut dyn FnMut(FileDifference),
    ) -> Result<()> {
        if trees[0] == trees[1] {
            return Ok(());
        }
        if prefix.matches('/').count() > MAX_DEPTH {
            return Err(Error::Limit(format!("a snapshot is over {MAX_DEPTH} directories deep")));
        }
        let mut pairs = BTreeMap::<String, [Option<TreeEntry>; 2]>::new();
        for (side, tree) in trees.into_iter().enumerate() {
            for (name, entry) in self.read_tree_entries(tree)? {
                pairs.entry(name).or_default()[side] = Some(entry);
            }
        }
        for (name, pair) in pairs.into_iter().filter(|(_, [old_entry, new_entry])| old_entry != new_entry) {
            let path = format!("{prefix}{name}");
            let subtrees = pair.map(|entry| entry.filter(|(mode, _)| mode.is_tree()).map(|(_, id)| id));
            self.compare_trees(subtrees, &format!("{path}/"), on_difference)?;
            let [old_entry, new_entry] = pair.map(|entry| entry.filter(|(mode, _)| mode.is_blob_or_symlink()));
            let (status, mode_changed) = match (old_entry, new_entry) {
                (Some(old_entry), Some(new_entry)) => (FileChangeKind::Modified, old_entry.0 != new_entry.0),
                (None, Some(_)) => (FileChangeKind::Added, false),
                (Some(_), None) => (FileChangeKind::Deleted, false),
                (None, None) => continue,
            };
            let read_content = |entry: Option<TreeEntry>| entry.map_or(Ok(Vec::new()), |(_, id)| self.read_object(id));
            let diff = Diff::from_bytes(
                &read_content(old_entry)?,
                &read_content(new_entry)?,
                [&format!("a/{path}"), &format!("b/{path}")],
            );
            on_difference(FileDifference { path, status, mode_changed, diff });
        }
        Ok(())
    }

    fn read_tree_entries(&self, tree: Option<ObjectId>) -> Result<BTreeMap<String, TreeEntry>> {
        let Some(tree) = tree.filter(|tree| !tree.is_empty_tree()) else { return Ok(BTreeMap::new()) };
        let bytes = self.read_object(tree)?;
        let entries = self.with_git_context(TreeRef::from_bytes(&bytes, HASH_KIND))?.entries.into_iter();
        Ok(entries
            .map(|entry| (names::decode_name(&entry.filename.to_string()), (entry.mode, entry.oid.into())))
            .collect())
    }

    fn read_object(&self, id: ObjectId) -> Result<Vec<u8>> {
        self.with_git_context(self.try_read_object(id)?.ok_or_else(|| format!("object {id} is missing")))
    }

    fn resolve_reference(&self, name: &str) -> Result<Option<ObjectId>> {
        let reference = self.with_git_context(self.open_references().try_find(name))?;
        Ok(reference.and_then(|reference| reference.target.try_id().map(ToOwned::to_owned)))
    }

    fn find_object_by_prefix(&self, hex: &str) -> Option<ObjectId> {
        self.objects.lookup_prefix(gix_hash::Prefix::from_hex(hex).ok()?, None).ok()??.ok()
    }
}
