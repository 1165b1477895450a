//! All that version control needs of the host beyond the workspace.

use std::fs::DirEntry;
use std::path::{Path, PathBuf};

use hotcell_places::Places;

use super::allowed::LISTS;
use super::outline::{self, Line};
use super::user::UserFiles;
use super::{alternates, carried, jujutsu, layout};

/// The host's folders and programs that a cell needs for git or Jujutsu to work as outside.
#[derive(Default)]
pub struct Outside {
    /// The real paths of the repository's own folders, which are as writable as the workspace.
    pub own: Vec<PathBuf>,
    /// The folders of borrowed objects, by the paths that git uses. A cell only reads them.
    pub objects: Vec<PathBuf>,
    /// The real paths of the folders that `core.hooksPath` names. A cell only reads them.
    pub hooks: Vec<PathBuf>,
    /// The programs that the user's filters, drivers and viewers name by their paths.
    pub programs: Vec<PathBuf>,
    /// What was refused, and why.
    pub notes: Vec<String>,
}

impl Outside {
    /// Reads the workspace's pointers and the user's settings.
    pub fn find(places: &Places) -> Self {
        let (own, notes) = layout::git_folders(places);
        let mut outside = Self { own, notes, ..Self::default() };
        let mut files = UserFiles::find(places).all();
        let common = layout::folder_of(&places.workspace).map(|it| layout::common_folder(&it));
        let common =
            common.filter(|it| it.starts_with(&places.workspace) || outside.own.contains(it));
        if let Some(common) = &common {
            outside.objects = alternates::stores(common, places, &mut outside.notes);
            files.push(common.join("config"));
        }
        match jujutsu::folders(places) {
            Ok(more) => {
                outside.own.extend(more.into_iter().filter(|it| Some(it) != common.as_ref()))
            }
            Err(note) => outside.notes.push(note),
        }
        for line in outline::lines(&files, places).lines {
            if line.setting.is("core", "hookspath") {
                let folder = hooks_folder(&line, places);
                outside
                    .hooks
                    .extend(folder.filter(|it| !outside.own.iter().any(|own| it.starts_with(own))));
            } else if let Some(program) = program(&line, places)
                && !line.is_of_a_project(places)
            {
                outside.programs.push(program);
            }
        }
        outside
    }

    /// The folders that a cell only reads, each with its real path and the path at which a cell
    /// that lacks the host's symlinks needs it.
    pub fn read_only(&self) -> Vec<(PathBuf, PathBuf)> {
        let place = |named: &PathBuf| {
            let trace = hotcell_fs::trace(named);
            let guest = if trace.detours.is_empty() { named } else { &trace.end };
            (trace.end.clone(), guest.components().collect())
        };
        let mut all: Vec<_> = self.objects.iter().chain(&self.hooks).map(place).collect();
        all.sort();
        all.dedup();
        all
    }
}

/// The folder that `line` names outside the workspace, if hooks are what it is for.
fn hooks_folder(line: &Line, places: &Places) -> Option<PathBuf> {
    let named = line.path(places).filter(|path| path.is_absolute())?;
    let trace = hotcell_fs::trace(&named);
    let folder = trace.end;
    let is_fit = folder.is_dir()
        && !folder.starts_with(&places.workspace)
        && ![&places.workspace, &places.home].iter().any(|it| it.starts_with(&folder))
        && !places.own_folders().iter().any(|own| folder.starts_with(own))
        && !trace.links.iter().any(|link| places.is_in_a_workspace(link))
        && carried::may_name(line, &named, places)
        && is_for_hooks(&folder);
    is_fit.then_some(folder)
}

/// Whether `folder` has nothing but hooks, or has one and is named for them.
fn is_for_hooks(folder: &Path) -> bool {
    let Ok(entries) = folder.read_dir() else { return false };
    let is_hook = |entry: DirEntry| LISTS.hooks.iter().any(|hook| entry.file_name() == **hook);
    let are_hooks: Vec<_> = entries.flatten().map(is_hook).collect();
    let name = folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    !are_hooks.contains(&false) || (are_hooks.contains(&true) && name.contains("hook"))
}

/// The program that `line` runs, if it names one by an absolute path.
fn program(line: &Line, places: &Places) -> Option<PathBuf> {
    let setting = &line.setting;
    let runs = matches!(&*setting.section, "filter" | "merge" | "diff" | "pager" | "interactive")
        || setting.is("core", "pager");
    let command = str::from_utf8(setting.value.as_deref().filter(|_| runs)?).ok()?;
    let program = places.path_in_shell(command)?;
    (carried::is_wanted(setting, true) && !carried::names_a_file(setting)).then_some(program)
}
