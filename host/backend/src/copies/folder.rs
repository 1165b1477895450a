//! The folders of this machine that have a copy on another.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_sync::Scope;

use super::slot::short_hash;

pub const HOME: &str = "home";
pub const WORKFLOW: &str = "workflow";
/// The rest of the workflow state is locks, which mean nothing on another machine.
const RECORDS: [&str; 3] = ["documents", "memories", "todos"];

/// A folder of this machine that has a copy on another.
#[derive(Clone)]
pub struct CopiedFolder {
    /// The copy's name among those of its cell, which the next cell gives it too.
    pub area: String,
    /// Where the folder is on this machine.
    pub root: PathBuf,
    /// Which part of the folder is copied.
    pub scope: Scope,
    /// Whether hotcell alone writes it, so that nothing in it is private and nothing comes back.
    pub is_one_way: bool,
}

impl CopiedFolder {
    /// The workspace, or one of its git folders.
    pub(crate) fn tree(root: &Path) -> Result<Self> {
        hotcell_places::case::require_exact_names(root)?;
        Ok(Self {
            area: area_of(root),
            root: root.to_owned(),
            scope: Scope::Whole,
            is_one_way: false,
        })
    }

    /// The files that hotcell publishes to a container, which it keeps in `root`.
    pub(crate) fn published(root: PathBuf) -> Self {
        Self { area: "published".into(), root, scope: Scope::Whole, is_one_way: true }
    }

    /// The workflow state, and what is to `persist` of the cell's home.
    pub(crate) fn state(workflow: PathBuf, home: PathBuf, persist: Vec<PathBuf>) -> [Self; 2] {
        [(WORKFLOW, workflow, RECORDS.map(PathBuf::from).into()), (HOME, home, persist)].map(
            |(area, root, only)| Self {
                area: area.into(),
                root,
                scope: Scope::State(only),
                is_one_way: false,
            },
        )
    }

    pub(crate) fn holds_anything(&self) -> bool {
        !matches!(&self.scope, Scope::State(only) if only.is_empty())
    }
}

pub fn area_of(tree: &Path) -> String {
    format!("tree-{}", short_hash(tree.as_os_str().as_bytes()))
}
