//! Finds the repositories that a cell sees, and what the host's git obeys in them.

mod absent;
mod attributes;
mod cell_config;
mod named_files;
mod notice_filter;
mod publish;
mod repositories;
mod rerere;
pub mod sequencer;
mod user;
mod work_tree;

use std::path::{Path, PathBuf};

pub use attributes::{Attributes, holds_attributes};
pub use named_files::NamedFiles;
pub use publish::CellGit;
pub use repositories::{Repositories, is_obeyed};
pub use user::UserGit;

/// Where `path` leads, unless a symlink is on the way: one into `/proc` reads differently for git.
pub fn resolve_without_symlinks(path: &Path) -> Option<PathBuf> {
    let trace = hotcell_fs::trace(path);
    trace.links.is_empty().then_some(trace.end)
}
