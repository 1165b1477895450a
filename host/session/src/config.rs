//! The choices that a new cell is made from.

use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::Result;
use hotcell_places::Places;
use hotcell_policy::{Policy, Request};

/// A cell as a command line describes it. The policy files supply all that is not given here.
#[derive(Debug, Clone)]
pub struct CellConfig {
    /// The folder that the cell works on. Without one, it is found from the current folder.
    pub workspace: Option<PathBuf>,
    /// A policy file, or the name of a shipped policy, to lay over the others.
    pub policy: Option<PathBuf>,
    /// The name of what builds the cell.
    pub backend: Option<String>,
    /// The image of a container backend.
    pub image: Option<String>,
}

impl CellConfig {
    /// Finds the workspace, and refuses an unfit one that nobody named.
    pub fn places(&self) -> Result<Places> {
        let places = Places::find(self.workspace.as_deref())?;
        if self.workspace.is_none() {
            hotcell_policy::check_found_workspace(&places)?;
        }
        Ok(places)
    }

    /// Finds the workspace, and reads the policy files as they are now.
    pub fn load(&self) -> Result<(Places, Policy)> {
        let places = self.places()?;
        let policy = self.policy_for(&places)?;
        Ok((places, policy))
    }

    /// A function that gives `first`, and from then on reads the files again, as a reload needs.
    pub fn loader(self, first: (Places, Policy)) -> impl Fn() -> Result<(Places, Policy)> {
        let first = Mutex::new(Some(first));
        move || first.lock().ok().and_then(|mut it| it.take()).map_or_else(|| self.load(), Ok)
    }

    pub(crate) fn policy_for(&self, places: &Places) -> Result<Policy> {
        let (backend, image) = (self.backend.as_deref(), self.image.as_deref());
        hotcell_policy::load(places, &Request { file: self.policy.as_deref(), backend, image })
    }
}
