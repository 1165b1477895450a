//! How Jujutsu finds a repository's folders.

use std::path::{Path, PathBuf};

use hotcell_places::Places;
use hotcell_text::{escaped_path, hex};

use super::layout::{is_git_folder, pointer};

/// How `.jj/working_copy/checkout` begins: the tag of the operation's id, and its length.
const OPERATION: [u8; 2] = [0x12, 64];

/// The folder of the repository that the Jujutsu workspace at `top` belongs to.
pub fn repository_of(top: &Path) -> Option<PathBuf> {
    let own = top.join(".jj/repo");
    if hotcell_fs::stat(&own)?.kind.is_dir() {
        return Some(own);
    }
    Some(hotcell_fs::trace(&pointer(&own, "")?).end)
}

/// The folders outside a second workspace that its repository needs, or the note for one that is
/// refused. The pointer can come with an archive and name any repository. Only the newest versions
/// point back, so the workspace must know the id of one of that repository's operations.
pub(crate) fn folders(places: &Places) -> Result<Vec<PathBuf>, String> {
    let workspace = &places.workspace;
    let Some(repository) = repository_of(workspace) else { return Ok(Vec::new()) };
    let refusal = |folder: &Path, why: &str| {
        format!(
            "The workspace's .jj leads to {}, which {why}, so the cell does not get it and jj will \
             not work there. A person can add that folder to the policy as a [[mount]] with mode = \
             \"rw\".",
            escaped_path(folder)
        )
    };
    if repository.starts_with(workspace) {
        return Ok(Vec::new());
    }
    if !repository.ends_with(".jj/repo") || !is_known_to(workspace, &repository) {
        return Err(refusal(&repository, "does not have the workspace's last operation"));
    }
    let Some(target) = pointer(&repository.join("store/git_target"), "") else {
        return Ok(vec![repository]);
    };
    let trace = hotcell_fs::trace(&target);
    let beside = repository.ancestors().nth(2).map(|top| top.join(".git"));
    let is_its_own =
        trace.end == repository.join("store/git") || Some(&trace.end) == beside.as_ref();
    if !is_its_own || !trace.end.is_dir() || !is_git_folder(&trace.end) {
        return Err(refusal(&trace.end, "is not that repository's own git folder"));
    }
    let outer = Some(trace.end).filter(|git| !git.starts_with(&repository));
    Ok(outer.into_iter().chain([repository]).collect())
}

fn is_known_to(workspace: &Path, repository: &Path) -> bool {
    let checkout = hotcell_fs::read(&workspace.join(".jj/working_copy/checkout"), 4096);
    let checkout = checkout.unwrap_or_default();
    let id = checkout.strip_prefix(&OPERATION).and_then(|rest| rest.first_chunk::<64>());
    // Every repository has the operation whose id is all zeros.
    id.filter(|id| **id != [0; 64])
        .is_some_and(|id| hotcell_fs::exists(&repository.join("op_store/operations").join(hex(id))))
}
