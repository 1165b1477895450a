//! The private files of the workspace that a grant has opened. They are secrets all the same.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::access::GRANT;
use super::pattern::{Pattern, literal_start};
use super::{PathRules, grants_file};
use crate::places::Places;
use crate::text::escaped_path;

pub struct GrantedFiles(Vec<Pattern>);

impl PathRules {
    pub fn granted_files(&self, places: &Places) -> GrantedFiles {
        let saved = escaped_path(&grants_file(places));
        let is_grant = |Pattern { lifts, rule, .. }: &&Pattern| {
            *lifts && (rule.origin == GRANT || rule.origin.starts_with(&saved))
        };
        GrantedFiles(self.private.layered.patterns.iter().filter(is_grant).cloned().collect())
    }

    /// Whether [`Self::private_by_host_rule`], which is slow, can hold for anything in `folder`.
    pub fn host_rules_reach(&self, folder: &Path) -> bool {
        let mut starts = self.private_on_host().iter().map(|rule| literal_start(&rule.path));
        starts.any(|start| start.starts_with(folder) || folder.starts_with(start))
    }
}

impl GrantedFiles {
    /// `path` is relative to the workspace.
    pub fn holds(&self, path: &Path) -> bool {
        let name = || path.file_name().unwrap_or_default().as_bytes();
        let mut globs = self.0.iter().filter_map(|pattern| pattern.in_workspace.as_ref());
        globs.any(|glob| glob.matches(path.as_os_str().as_bytes(), name(), false))
    }
}
