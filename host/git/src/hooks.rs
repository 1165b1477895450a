//! The hooks that lie outside the workspace, and which of them a cell gets.
//!
//! A project's settings and symlinks can come with an archive. So what they lead to must look like
//! hooks, and must not be another repository's own.

use std::fs::{self, DirEntry};
use std::path::{Path, PathBuf};

use hotcell_fs::Trace;
use hotcell_places::Places;

use super::allowed::LISTS;
use super::alternates::was_written_in_place;
use super::commands::is_script;
use super::{Effective, layout, paths};

/// The folder from which git runs hooks in the work tree at `top`, whose git folder is `folder`.
pub fn folder_in_force(top: &Path, folder: &Path, places: &Places) -> Option<PathBuf> {
    let settings = Effective::read(places, Some(folder)).ok()?.0;
    let Some(setting) = settings.iter().rfind(|it| it.is("core", "hookspath")) else {
        return Some(layout::common_folder(folder).join("hooks"));
    };
    let path = setting.path(&places.home_as_named)?;
    Some(top.join(paths::expanded(&path, &places.home_as_named).unwrap_or(path)))
}

/// The entries of `folder` that git would run.
pub fn all_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().filter(is_hook);
    entries.map(|entry| entry.path()).filter(|path| super::commands::is_executable(path))
}

fn is_hook(entry: &DirEntry) -> bool {
    LISTS.hooks.iter().any(|hook| entry.file_name() == **hook)
}

/// Finds what a cell needs in order to run the hooks of its workspace.
pub(crate) struct Finder<'a> {
    pub places: &'a Places,
    /// The repository's folders outside the workspace.
    pub own: &'a [PathBuf],
    /// The `hooks` of its git folder. Work can make no symlink there.
    pub default: Option<PathBuf>,
}

impl Finder<'_> {
    /// Adds the hooks folder `named` to `folders`, and what its symlinks lead to to `files`, as far
    /// as they are outside and fit for a cell. Each is added by the path at which git will look.
    pub fn add(
        &self,
        named: &Path,
        is_of_a_project: bool,
        folders: &mut Vec<PathBuf>,
        files: &mut Vec<PathBuf>,
    ) {
        let trace = hotcell_fs::trace(named);
        let folder = &trace.end;
        if !self.is_own(folder) {
            if !self.is_fit_folder(&trace, is_of_a_project) {
                return;
            }
            let is_linked = trace.links.iter().any(|link| self.is_own(link));
            let is_by_default = is_linked || self.default.as_deref() == Some(named);
            folders.push(if is_by_default { self.beyond(named, folder) } else { folder.clone() });
        }
        for hook in all_in(folder) {
            let trace = hotcell_fs::trace(&hook);
            let is_outside = !self.is_own(&trace.end) && !trace.end.starts_with(folder);
            if is_outside && self.is_fit_file(&hook, &trace) {
                files.push(self.beyond(&hook, folder));
            }
        }
    }

    fn is_fit_folder(&self, trace: &Trace, is_of_a_project: bool) -> bool {
        let (places, folder) = (self.places, &trace.end);
        folder.is_dir()
            && ![&places.workspace, &places.home].iter().any(|it| it.starts_with(folder))
            && !self.is_hotcells(folder)
            && trace.links.iter().all(|link| self.is_persons(link))
            && (!is_of_a_project || (is_named_for_hooks(folder) && !is_in_git_folder(folder)))
            && is_for_hooks(folder)
    }

    fn is_fit_file(&self, hook: &Path, trace: &Trace) -> bool {
        let file = &trace.end;
        // The cell that could have made this symlink had the file itself.
        let stays_in_its_workspace = |link: &Path| {
            let innermost = self.places.workspaces_above(link).next();
            link == hook && !self.is_own(link) && innermost.is_some_and(|it| file.starts_with(it))
        };
        let is_named_so = || {
            LISTS.hooks.iter().any(|name| file.file_stem().is_some_and(|stem| stem == &**name))
                || file.ancestors().take(2).any(is_named_for_hooks)
        };
        trace.links.iter().all(|link| self.is_persons(link) || stays_in_its_workspace(link))
            && (!self.is_own(hook) || is_named_so())
            && !is_in_git_folder(file)
            && !self.is_hotcells(file)
            && is_script(file)
    }

    /// Whether neither a cell nor an archive seems to have made `link`.
    fn is_persons(&self, link: &Path) -> bool {
        if link.ancestors().take(2).any(|it| Some(it) == self.default.as_deref()) {
            return hotcell_fs::stat(link).is_some_and(|stat| was_written_in_place(&stat));
        }
        !self.is_own(link) && !self.places.is_in_a_workspace(link)
    }

    /// Where `named` leads by the symlinks that a cell has anyway, with those in `folder`.
    fn beyond(&self, named: &Path, folder: &Path) -> PathBuf {
        let is_had = |step: &Path| self.is_own(step) || step.starts_with(folder);
        let read_link = |step: &Path| is_had(step).then(|| fs::read_link(step).ok())?;
        let (way, end) =
            (hotcell_fs::follow_links(named, read_link).end, hotcell_fs::trace(named).end);
        // The two differ where `..` follows one of the host's symlinks.
        if hotcell_fs::trace(&way).end == end { way } else { end }
    }

    fn is_own(&self, path: &Path) -> bool {
        self.own.iter().chain([&self.places.workspace]).any(|top| path.starts_with(top))
    }

    fn is_hotcells(&self, path: &Path) -> bool {
        self.places.own_folders().iter().any(|own| path.starts_with(own))
    }
}

fn is_in_git_folder(path: &Path) -> bool {
    path.ancestors().any(layout::is_git_folder)
}

fn is_named_for_hooks(path: &Path) -> bool {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase().contains("hook")
}

/// Whether `folder` has nothing but hooks, or has one and is named for them.
fn is_for_hooks(folder: &Path) -> bool {
    let Ok(entries) = folder.read_dir() else { return false };
    let are_hooks: Vec<_> = entries.flatten().map(|entry| is_hook(&entry)).collect();
    !are_hooks.contains(&false) || (are_hooks.contains(&true) && is_named_for_hooks(folder))
}
