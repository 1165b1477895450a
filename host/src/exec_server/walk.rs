//! `fs/walk`, with which Codex finds a project's skills.

use std::collections::{HashSet, VecDeque};
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;

use super::Answer;
use super::files::Fenced;
use super::uri::FileUri;

/// A walk is cut here, whatever its options say.
const MOST_FOLDERS: usize = 10_000;
const MOST_ENTRIES: usize = 50_000;
const MOST_BYTES: usize = 4 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WalkOptions {
    max_depth: usize,
    max_directories: usize,
    max_entries: usize,
    follow_directory_symlinks: bool,
    #[serde(default)]
    prune_hidden_directories: bool,
}

/// Goes level by level, and into no folder twice. A symlink to a file is left out.
pub async fn walk(cell: &Fenced<'_>, top: PathBuf, options: WalkOptions) -> Answer {
    let (about, follows) = (cell.examine(&top).await?, options.follow_directory_symlinks);
    let is_walked = about.is_folder && (follows || !about.is_symlink);
    let mut folders = VecDeque::from_iter(is_walked.then_some((top, 0)));
    let mut seen = HashSet::from([about.real]);
    let (mut entries, mut errors, mut is_cut) = (Vec::new(), Vec::new(), false);
    let (mut examined, mut size) = (0, 0);
    'walk: while let Some((folder, depth)) = folders.pop_front() {
        let names = cell.names(&folder).await.unwrap_or_else(|failure| {
            errors.push(json!({"path": FileUri(folder.clone()), "message": failure.message}));
            Vec::new()
        });
        for name in names {
            let path = folder.join(name.name.as_path());
            (examined, size) = (examined + 1, size + path.as_os_str().len());
            if examined > options.max_entries.min(MOST_ENTRIES) || size > MOST_BYTES {
                is_cut = true;
                break 'walk;
            }
            let kind = match name {
                _ if name.is_folder && (follows || !name.is_symlink) => "directory",
                _ if name.is_file && !name.is_symlink => "file",
                _ => continue,
            };
            entries.push(json!({"path": FileUri(path.clone()), "kind": kind}));
            let is_hidden = name.name.as_path().as_os_str().as_encoded_bytes().starts_with(b".");
            if !name.is_folder
                || depth >= options.max_depth
                || (is_hidden && options.prune_hidden_directories)
            {
                continue;
            }
            if seen.len() >= options.max_directories.min(MOST_FOLDERS) {
                is_cut = true;
            } else if cell.examine(&path).await.is_ok_and(|about| seen.insert(about.real)) {
                folders.push_back((path, depth + 1));
            }
        }
    }
    Ok(json!({"entries": entries, "errors": errors, "truncated": is_cut}))
}
