//! Tells which parts of a policy came from grants, live or saved.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_places::{Places, resolved};
use hotcell_text::escaped_path;

use super::access::GRANT;
use super::layer::{Layer, Sourced, entries};
use super::pattern::{Pattern, literal_start};
use super::stack::grants_files;
use super::{Mount, PathRules, Policy, source};

/// The private files of the workspace that a grant has opened. They are secrets all the same.
pub struct GrantedFiles(Vec<Pattern>);

pub(super) fn is_of_grant(origin: &str, places: &Places) -> bool {
    // Most rules are shipped ones, whose origin is a plain word.
    origin == GRANT
        || origin.starts_with('/')
            && grants_files(places)
                .iter()
                .any(|it| origin.starts_with(&escaped_path(&resolved(it))))
}

/// The host paths of the mounts that are grants.
pub(super) fn mounts(settings: &Layer, places: &Places) -> Vec<PathBuf> {
    let granted = entries(&settings.mounts).iter().filter(|set| is_of_grant(&set.origin, places));
    let hosts = granted.map(|set| &set.value.host);
    hosts.filter(|host| !host.starts_with(&places.workspace)).cloned().collect()
}

/// Takes out the granted mounts that are no longer there, and returns a note for each.
pub(super) fn pass_over_lost(settings: &mut Layer, places: &Places) -> Vec<String> {
    let mut notes = Vec::new();
    let mut is_kept = |Sourced { value: mount, origin }: &Sourced<Mount>| {
        let fault = match is_of_grant(origin, places) {
            // A grant is of a canonical path, and a cell with a wider one may have put a link there.
            true if mount.is_by_symlink() || resolved(&mount.host) != mount.host => {
                "a symlink leads elsewhere from there"
            }
            true if source::is_present(&mount.host).is_ok_and(|found| !found) => {
                "it does not exist"
            }
            _ => return true,
        };
        notes.push(format!(
            "The saved grant of {} is passed over, because {fault}. A person can remove it with \
             `hotcell revoke`.",
            escaped_path(&mount.guest)
        ));
        false
    };
    settings.mounts.iter_mut().for_each(|mounts| mounts.retain(&mut is_kept));
    notes
}

impl Policy {
    /// Leaves out the granted mounts that are gone, for a cell that starts some time after the
    /// policy was read. Gives `None` if no mount is a grant.
    pub fn without_lost_grants(&self, places: &Places) -> Result<Option<Self>> {
        if self.granted.is_empty() {
            return Ok(None);
        }
        let mut settings = self.settings.clone();
        let notes = pass_over_lost(&mut settings, places);
        let mut policy = self.with_settings(settings, places)?;
        policy.passed_over.extend(notes);
        Ok(Some(policy))
    }
}

impl PathRules {
    /// Collects the private files of the workspace that grants have opened.
    pub fn granted_files(&self, places: &Places) -> GrantedFiles {
        let is_grant =
            |Pattern { lifts, rule, .. }: &&Pattern| *lifts && is_of_grant(&rule.origin, places);
        GrantedFiles(self.private.layered.patterns.iter().filter(is_grant).cloned().collect())
    }

    /// Whether [`Self::private_by_host_rule`], which is slow, can hold for anything in `folder`.
    pub fn host_rules_reach(&self, folder: &Path) -> bool {
        let mut starts = self.private_on_host().iter().map(|rule| literal_start(&rule.path));
        starts.any(|start| start.starts_with(folder) || folder.starts_with(start))
    }
}

impl GrantedFiles {
    /// Goes through the paths that grants name, from the top of the workspace.
    pub fn named(&self) -> impl Iterator<Item = PathBuf> {
        self.0.iter().filter_map(|pattern| Some(pattern.in_workspace.as_ref()?.literal_start()))
    }

    /// Whether a grant has opened the file at `path`, which is relative to the workspace.
    pub fn holds(&self, path: &Path) -> bool {
        let name = || path.file_name().unwrap_or_default().as_bytes();
        let mut globs = self.0.iter().filter_map(|pattern| pattern.in_workspace.as_ref());
        globs.any(|glob| glob.matches(path.as_os_str().as_bytes(), name(), false))
    }
}
