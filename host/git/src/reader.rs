//! Reads what a checkpoint needs to know of a work tree's repository.

use std::path::{Component, Path, PathBuf};

use hotcell_fs::Stat;
use serde::{Deserialize, Serialize};

use super::index::Index;
use super::layout;

/// No more is read of a loose ref.
pub const LARGEST_REF: u64 = 4 << 10;
/// No larger `packed-refs` is read.
pub const LARGEST_PACKED_REFS: u64 = 64 << 20;
const LARGEST_EXCLUDES: u64 = 1 << 20;

/// What `HEAD` names. Checkpoints store this type, so its fields keep their names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// The whole name of the branch, as in `refs/heads/main`. It is `None` if HEAD is detached.
    pub branch: Option<String>,
    /// The commit's hash. It is `None` before the first commit.
    pub commit: Option<String>,
}

/// The git folders of one work tree. Each method reads their files anew.
#[derive(PartialEq, Eq)]
pub struct RepositoryReader {
    folder: PathBuf,
    common: PathBuf,
}

impl RepositoryReader {
    /// Finds the repository of the work tree whose top is `top`.
    pub fn of(top: &Path) -> Option<Self> {
        let folder = layout::folder_of(top)?;
        Some(Self { common: layout::common_folder(&folder), folder })
    }

    /// The folders to watch for a change to the index, the excludes or `HEAD`.
    pub fn folders(&self) -> [PathBuf; 2] {
        [self.folder.clone(), self.common.join("info")]
    }

    /// The state of the index's file, by which a caller can tell that the tracked paths may have
    /// changed.
    pub fn index_stat(&self) -> Option<Stat> {
        hotcell_fs::stat(&self.folder.join("index"))
    }

    /// Shows `each` the path of every entry of the index.
    pub fn tracked(&self, mut each: impl FnMut(&[u8])) {
        Index::read(&self.folder).each_entry(|entry| each(entry.path));
    }

    /// The content of `info/exclude`, or nothing if that cannot be read.
    pub fn excludes(&self) -> Vec<u8> {
        hotcell_fs::read(&self.common.join("info/exclude"), LARGEST_EXCLUDES).unwrap_or_default()
    }

    /// What `HEAD` names, if that can be told.
    pub fn head(&self) -> Option<Head> {
        let head = text(&self.folder.join("HEAD"))?;
        let Some(branch) = head.strip_prefix("ref: ") else {
            return Some(Head { branch: None, commit: Some(commit(&head)?) });
        };
        let is_plain = Path::new(branch).components().all(|it| matches!(it, Component::Normal(_)));
        // With a reftable, HEAD names `refs/heads/.invalid`.
        if !branch.starts_with("refs/") || !is_plain || branch.contains("/.") {
            return None;
        }
        let named = text(&self.common.join(branch)).or_else(|| self.packed(branch));
        Some(Head { branch: Some(branch.to_owned()), commit: named.and_then(|it| commit(&it)) })
    }

    fn packed(&self, branch: &str) -> Option<String> {
        let refs = hotcell_fs::read(&self.common.join("packed-refs"), LARGEST_PACKED_REFS).ok()?;
        let end = memchr::memmem::find(&refs, format!(" {branch}\n").as_bytes())?;
        String::from_utf8(refs[..end].rsplit(|&byte| byte == b'\n').next()?.to_vec()).ok()
    }
}

fn text(file: &Path) -> Option<String> {
    let content = hotcell_fs::read(file, LARGEST_REF).ok()?;
    Some(str::from_utf8(&content).ok()?.trim_end().to_owned())
}

fn commit(text: &str) -> Option<String> {
    let is_hash = matches!(text.len(), 40 | 64) && text.bytes().all(|it| it.is_ascii_hexdigit());
    is_hash.then(|| text.to_owned())
}
