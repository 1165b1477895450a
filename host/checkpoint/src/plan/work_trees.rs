//! A whole checkpoint has every work tree in the workspace, and each may be another agent's.

use std::path::{Path, PathBuf};

use hotcell_git::layout;

use super::RevertRequest;

impl RevertRequest {
    /// Keeps the request to the work tree that holds its path or, without one, the caller's `folder`.
    pub fn in_one_work_tree(mut self, workspace: &Path, folder: &Path) -> Self {
        let folder = folder.strip_prefix(workspace).unwrap_or(folder);
        let here = self.paths.first().map_or(folder, |path| path);
        let (around, others): (Vec<_>, Vec<_>) =
            linked_tops(workspace).into_iter().partition(|top| here.starts_with(top));
        if self.paths.is_empty() {
            // The innermost one sorts last.
            self.paths.extend(around.into_iter().max());
        }
        Self { except: others, ..self }
    }
}

/// The linked work trees that lie beneath the workspace, from its top.
fn linked_tops(workspace: &Path) -> Vec<PathBuf> {
    let Some(own) = layout::folder_of(workspace) else { return Vec::new() };
    let tops = layout::linked_to(&layout::common_folder(&own));
    let tops = tops.filter_map(|linked| layout::linked_top(&linked)).filter(|top| top != workspace);
    tops.filter_map(|top| Some(top.strip_prefix(workspace).ok()?.to_owned())).collect()
}
