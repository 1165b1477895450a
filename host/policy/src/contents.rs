//! Judges a file by its name and content alone, for the checks that a policy makes before any guard
//! runs, such as whether a symlink leads to a secret.
//!
//! It leaves out git's index on purpose: work can write the index, and must not talk these checks
//! round. What a cell really sees is the guard's to say, and `Policy::explain_with` asks it.

use std::io::{self, Read};
use std::path::Path;

use hotcell_credentials::{Suspicion, Verdict};

use super::paths::{PathRules, steers_git};
use super::source;

impl PathRules {
    /// What a cell would see of the file at this resolved path, were its bytes new to the cell.
    /// `top` is the workspace, or the granted folder that holds it.
    pub(super) fn by_content(&self, path: &Path, top: &Path, workspace: &Path) -> Verdict {
        let examine = || {
            let (folder, name) = (path.parent()?, path.file_name()?);
            let suspicion = match steers_git(path) && hotcell_credentials::is_git_config_name(name)
            {
                true => Suspicion::GIT_CONFIG,
                false => Suspicion::of(folder, name)?,
            };
            let mut inside = folder.ancestors().take_while(|above| above.starts_with(top));
            let is_in_work_tree = inside.any(|above| above.join(".git").exists());
            let is_judged = path.is_file()
                && !hotcell_credentials::is_published(
                    folder.strip_prefix(top).ok()?,
                    is_in_work_tree,
                )
                && !self.frees(path, workspace);
            is_judged.then(|| suspicion.examine(&read(path, suspicion.largest(), top), &[]))
        };
        examine().unwrap_or(Verdict::Open)
    }

    /// Whether a cell is kept from any of what the file at this resolved path holds.
    pub(super) fn has_secret(&self, path: &Path, workspace: &Path) -> bool {
        self.by_content(path, workspace, workspace) != Verdict::Open
    }
}

fn read(path: &Path, largest: u64, top: &Path) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    source::open(path, top)?.take(largest + 1).read_to_end(&mut content)?;
    if content.len() as u64 > largest {
        Err(io::ErrorKind::FileTooLarge.into())
    } else {
        Ok(content)
    }
}
