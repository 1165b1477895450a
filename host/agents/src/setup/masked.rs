//! Asks the guard what a workspace hides from its own cells.
//!
//! A rule alone does not say that: the target of a private symlink and the hard links of a private
//! file are hidden too. A cell knows their names, and could link to them from a skill.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_guard::preview_masks;
use hotcell_places::Places;
use hotcell_policy::{Policy, Request};

/// The masks of each workspace that a part of the set-up lies in. Each is searched once.
pub struct Masked<'a> {
    policy: &'a Policy,
    places: &'a Places,
    /// `None` stands for a workspace that could not be searched.
    by_workspace: HashMap<PathBuf, Option<Vec<PathBuf>>>,
}

impl<'a> Masked<'a> {
    pub fn new(policy: &'a Policy, places: &'a Places) -> Self {
        Self { policy, places, by_workspace: HashMap::new() }
    }

    /// Says why the real `path` must stay outside, as a clause.
    pub fn bars(&mut self, path: &Path) -> Option<&'static str> {
        let (policy, places) = (self.policy, self.places);
        let own = &*places.workspace;
        let is_seen = path.starts_with(own) || policy.granted.iter().any(|it| path.starts_with(it));
        let others = places.workspaces_above(path).filter(|it| *it != own);
        others.chain(is_seen.then_some(own)).find_map(|workspace| {
            let masks = self.by_workspace.entry(workspace.to_owned());
            match masks.or_insert_with(|| search(workspace, policy, places).ok()) {
                Some(masks) => {
                    masks.iter().any(|it| path.starts_with(it)).then_some("it is private")
                }
                None => Some("the private files of the workspace that has it cannot be found"),
            }
        })
    }
}

fn search(workspace: &Path, policy: &Policy, places: &Places) -> Result<Vec<PathBuf>> {
    if workspace == places.workspace {
        return preview_masks(places, policy);
    }
    // No cell starts with this policy, so it needs no trust.
    let places = Places { reached_by: Vec::new(), ..places.at(workspace) };
    preview_masks(&places, &hotcell_policy::review(&places, &Request::default())?.policy)
}
