//! All that version control needs of the host beyond the workspace.

use std::path::PathBuf;

use hotcell_places::Places;

use super::outline::{self, Line};
use super::user::UserFiles;
use super::{alternates, carried, commands, hooks, jujutsu, layout};

/// The host's folders and programs that a cell needs for git or Jujutsu to work as outside.
#[derive(Clone, Default)]
pub struct Outside {
    /// The real paths of the repository's own folders, which are as writable as the workspace.
    pub own: Vec<PathBuf>,
    /// The folders of borrowed objects, by the paths that git uses. A cell only reads them.
    pub objects: Vec<PathBuf>,
    /// The folders of hooks, by the paths that git uses. A cell only reads them, and gets neither
    /// their private files nor their history.
    pub hooks: Vec<PathBuf>,
    /// The files to which hooks are symlinks, likewise. Some may be private.
    pub hook_files: Vec<PathBuf>,
    /// The programs and scripts that the user's filters, drivers and viewers name by their paths.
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
        let folder = layout::folder_of(&places.workspace);
        let common = folder.as_deref().map(layout::common_folder);
        let common =
            common.filter(|it| it.starts_with(&places.workspace) || outside.own.contains(it));
        if let Some(common) = &common {
            outside.objects = alternates::stores(common, places, &mut outside.notes);
            files.push(common.join("config"));
            files.extend(folder.map(|it| it.join("config.worktree")));
        }
        match jujutsu::folders(places) {
            Ok(more) => {
                outside.own.extend(more.into_iter().filter(|it| Some(it) != common.as_ref()))
            }
            Err(note) => outside.notes.push(note),
        }
        let default = common.map(|it| it.join("hooks"));
        let (mut named, mut is_default_used) = (Vec::new(), true);
        for line in outline::lines(&files, places).lines {
            if line.setting.is("core", "hookspath") {
                let folder = line.path(places).map(|it| places.workspace.join(it));
                named.extend(folder.map(|it| (it, line.is_of_a_project(places))));
                is_default_used &= !line.conditions.is_empty();
            } else {
                outside.programs.extend(programs(&line, places));
            }
        }
        named.extend(default.clone().filter(|_| is_default_used).map(|it| (it, true)));
        let finder = hooks::Finder { places, own: &outside.own, default };
        for (folder, is_of_a_project) in named {
            finder.add(&folder, is_of_a_project, &mut outside.hooks, &mut outside.hook_files);
        }
        outside
    }

    /// The folders that a cell only reads, each with its real path and the path at which a cell
    /// that lacks the host's symlinks needs it.
    pub fn read_only(&self) -> Vec<(PathBuf, PathBuf)> {
        placed(self.objects.iter().chain(&self.hooks))
    }

    /// As [`Self::read_only`], for the files to which hooks are symlinks.
    pub fn read_only_files(&self) -> Vec<(PathBuf, PathBuf)> {
        placed(self.hook_files.iter())
    }
}

fn placed<'a>(all: impl Iterator<Item = &'a PathBuf>) -> Vec<(PathBuf, PathBuf)> {
    let place = |named: &PathBuf| {
        let trace = hotcell_fs::trace(named);
        let guest = if trace.detours.is_empty() { named } else { &trace.end };
        (trace.end.clone(), guest.components().collect())
    };
    let mut all: Vec<_> = all.map(place).collect();
    all.sort();
    all.dedup();
    all
}

/// What `line` runs, if it is the user's own and names that by an absolute path.
fn programs(line: &Line, places: &Places) -> Vec<PathBuf> {
    let setting = &line.setting;
    let runs = matches!(&*setting.section, "filter" | "merge" | "diff" | "pager" | "interactive")
        || setting.is("core", "pager");
    if !runs || !carried::is_wanted(setting, true) || carried::names_a_file(setting) {
        return Vec::new();
    }
    let command = String::from_utf8_lossy(setting.value.as_deref().unwrap_or_default());
    let first = places.path_in_shell(&command);
    let mut files = commands::files_in(&command, places);
    files.retain(|file| {
        (Some(file) == first.as_ref() || commands::is_code(file) || commands::is_script(file))
            && !line.is_of_a_project(places)
    });
    files
}
