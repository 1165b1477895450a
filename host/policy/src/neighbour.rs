//! What another project, which a grant lets a cell see, keeps private by its own `hotcell.toml`.
//!
//! Only its private paths count, and its `!` entries lift only those. So it needs no trust.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hotcell_places::{Places, resolved};
use hotcell_text::escaped_path;

use super::document::Document;
use super::paths::List;
use super::pattern::{Pattern, Rule};
use super::{keys, shipped, source};

/// The name of a project's own policy file, at its top.
pub const POLICY_NAME: &str = "hotcell.toml";
const MOST_FILES: usize = 32;

/// The private paths of another project, which the guard hides inside a granted folder.
pub struct Neighbour {
    top: PathBuf,
    private: List,
}

impl Neighbour {
    /// Reads the project at `top`, if that has a policy. Where the policy cannot be read, nobody
    /// knows what it was to hide, so everything in the project is private.
    pub fn read(top: &Path, places: &Places) -> Option<Self> {
        let file = top.join(POLICY_NAME);
        if top == places.workspace || file.symlink_metadata().is_err() {
            return None;
        }
        let mut patterns = Vec::new();
        if gather(&file, top, places, &mut 0, &mut patterns).is_err() {
            // The error could quote a secret.
            let origin = format!("{} is not a valid policy", escaped_path(&file));
            let everything = Rule { pattern: "*".into(), origin, shipped: false };
            patterns = Pattern::parse(everything, &places.home).into_iter().collect();
        }
        Some(Self { top: top.to_owned(), private: List::new(patterns) })
    }

    /// The rule by which a project around `path` makes it, or a folder above it, private.
    pub fn covering(path: &Path, places: &Places) -> Option<Rule> {
        let mut around = path.ancestors().skip(1).filter_map(|top| Self::read(top, places));
        around.find_map(|project| project.private.covering(path, &project.top).cloned())
    }

    /// Finds the rule that makes the absolute `path` private. The folders above it are not judged:
    /// callers walk down.
    pub fn private(&self, path: &Path, is_dir: bool) -> Option<&Rule> {
        self.private.naming(path, path.strip_prefix(&self.top).ok()?, is_dir)
    }

    /// As [`crate::PathRules::name_globs`].
    pub fn name_globs(&self) -> Vec<hotcell_protocol::message::NameGlob> {
        self.private.name_globs(true)
    }

    /// Lists the absolute paths that the anchored rules spell out, up to their first wildcard.
    pub fn spelled_out(&self) -> impl Iterator<Item = PathBuf> {
        let holding = self.private.patterns.iter().filter(|pattern| !pattern.lifts);
        holding.filter_map(|pattern| Some(self.top.join(pattern.in_workspace.as_ref()?.start()?)))
    }
}

/// Adds the private paths of the files that `named` extends, and then its own.
fn gather(
    named: &Path,
    top: &Path,
    places: &Places,
    files: &mut usize,
    patterns: &mut Vec<Pattern>,
) -> Result<()> {
    *files += 1;
    ensure!(*files <= MOST_FILES, "too many files");
    let (file, folder) = (resolved(named), named.parent().unwrap_or(top));
    let text = source::read_text(&file, top)?;
    let layer =
        Document::new(&escaped_path(&file), Some(folder), &text, places).read(keys::read)?;
    for base in layer.extends.iter().filter(|base| shipped::find(&base.value).is_none()) {
        gather(&source::expand(&base.value, folder, places)?, top, places, files, patterns)?;
    }
    let of_secrets =
        layer.secrets.files().map(|(it, origin)| Pattern::exact(&it.path, origin, top));
    patterns.extend(layer.private.iter().cloned().chain(of_secrets));
    Ok(())
}
