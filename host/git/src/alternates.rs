//! The other repositories' objects that a repository borrows, as after `git clone --shared`.
//!
//! A cell gets them, so no cell may have chosen them. The guard lets work name only its own
//! workspace's folders in an alternates file. What such a line can come to mean for a later cell is
//! refused here.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hotcell_fs::Stat;
use hotcell_places::Places;
use hotcell_text::{escaped_path, shell_word};

use super::layout;

/// The file within a git folder that lists them.
pub const FILE: &str = "objects/info/alternates";
const LARGEST: u64 = 64 << 10;
/// Git itself follows six levels. This also bounds the mounts.
const MOST_STORES: usize = 64;
/// How many folders are looked through for the repositories of submodules.
const MOST_MODULES: usize = 1024;

/// The lines of an alternates file that name a folder.
pub fn entries(content: &[u8]) -> impl Iterator<Item = &Path> {
    let lines = content.split(|&byte| byte == b'\n');
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with(b"#"));
    lines.map(|line| Path::new(OsStr::from_bytes(line)))
}

/// The folders of objects that the git folder `common` borrows from outside, by the paths that git
/// will use. `notes` gets one for each that is refused.
pub(crate) fn stores(common: &Path, places: &Places, notes: &mut Vec<String>) -> Vec<PathBuf> {
    if !hotcell_fs::exists(&common.join(FILE)) {
        return Vec::new();
    }
    let mut due: Vec<_> = with_modules(common).iter().map(|it| it.join("objects")).collect();
    let (mut named, mut known) = (Vec::new(), Vec::new());
    while let Some(objects) = due.pop() {
        let file = objects.join("info/alternates");
        let content = hotcell_fs::read(&file, LARGEST).ok().filter(|_| is_store(&objects));
        let Some(content) = content else { continue };
        for entry in entries(&content).map(|entry| objects.join(entry)) {
            let trace = hotcell_fs::trace(&entry);
            if known.len() == MOST_STORES || known.contains(&trace.end) || !trace.end.is_dir() {
                continue;
            }
            known.push(trace.end.clone());
            let is_own = trace.end.starts_with(&places.workspace) || trace.end.starts_with(common);
            match objection(&file, &trace, places).filter(|_| !is_own) {
                Some(why) => notes.push(format!(
                    "{} borrows git's objects from {}, which the cell does not get, because {why}. \
                     If git misses them, ask for that folder with `sandbox_request`, or a person \
                     can run `hotcell grant {}`.",
                    escaped_path(&file),
                    escaped_path(&trace.end),
                    shell_word(&trace.end.to_string_lossy())
                )),
                None => {
                    named.extend((!is_own).then_some(entry));
                    due.push(trace.end);
                }
            }
        }
    }
    named
}

/// Why the alternates `file` does not bring in the folder at the end of `trace`.
fn objection(file: &Path, trace: &hotcell_fs::Trace, places: &Places) -> Option<&'static str> {
    let store = &trace.end;
    let mut steps = trace.links.iter().chain([store]);
    let shares_a_workspace = |step: &PathBuf| {
        places.workspaces_above(file).any(|top| {
            let outer = layout::git_folders(&places.at(top)).0;
            outer.iter().map(|it| &**it).chain([top]).any(|had| step.starts_with(had))
        })
    };
    if !is_store(store) {
        Some("that is no repository's folder of objects")
    } else if trace.links.iter().any(|link| places.is_in_a_workspace(link)) {
        Some("a cell could have made a symlink on the way")
    } else if steps.any(shares_a_workspace) {
        Some("a cell that had both could have written that line")
    } else if !hotcell_fs::stat(file).is_some_and(|stat| was_written_in_place(&stat)) {
        Some("that file was unpacked, copied or linked, and could name any repository")
    } else {
        None
    }
}

/// Whether `folder` has the objects of a git folder whose files the guard judges.
fn is_store(folder: &Path) -> bool {
    let head = hotcell_fs::stat(&folder.with_file_name("HEAD"));
    folder.ends_with("objects")
        && head.is_some_and(|it| it.size > 0 && (it.kind.is_file() || it.kind.is_symlink()))
}

/// An archive gives a file the time that it had elsewhere.
pub(crate) fn was_written_in_place(stat: &Stat) -> bool {
    let since = stat.identity.born.unwrap_or(stat.modified);
    !stat.has_other_names() && (since..=stat.changed).contains(&stat.modified)
}

/// `common` and the git folders of its submodules, which borrow when it does.
fn with_modules(common: &Path) -> Vec<PathBuf> {
    let (mut all, mut due) = (vec![common.to_owned()], vec![common.join("modules")]);
    for _ in 0..MOST_MODULES {
        let Some(folder) = due.pop() else { break };
        let entries = folder.read_dir().into_iter().flatten().flatten();
        for entry in entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())) {
            let is_repository = layout::is_git_folder(&entry.path());
            all.extend(is_repository.then(|| entry.path()));
            due.push(if is_repository { entry.path().join("modules") } else { entry.path() });
        }
    }
    all
}
