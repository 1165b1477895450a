//! Tells of the hooks and filters that the host's git runs and the cell's cannot. Git itself passes
//! over a missing hook, and stores a file as it is when its filter fails.

use std::path::{Path, PathBuf};

use hotcell_git::outline::Line;
use hotcell_git::{carried, commands, hooks};
use hotcell_text::{escaped, escaped_path, shell_word};

use super::NamedFiles;

/// An image or another machine has its own files in these.
const SYSTEM: [&str; 5] = ["/usr", "/bin", "/sbin", "/lib", "/etc"];

impl NamedFiles<'_> {
    /// Notes the hooks that are skipped in the work tree at `top`, whose git folder is `folder`.
    pub fn note_absent_hooks(&mut self, top: &Path, folder: &Path) {
        let Some(named) = hooks::folder_in_force(top, folder, self.places) else { return };
        for hook in hooks::all_in(&named) {
            let (what, absent) = match self.absent(&named) {
                Some(absent) => (format!("the hooks in {}", escaped_path(&named)), Some(absent)),
                None => (format!("the hook {}", escaped_path(&hook)), self.absent(&hook)),
            };
            if let Some(absent) = absent {
                self.note_absent(&format!("does not run {what}"), &absent);
            }
        }
    }

    /// Notes the files that the cell lacks for the filter or merge driver of `line`.
    pub fn note_absent_files(&mut self, line: &Line) {
        let outcome = match (&*line.setting.section, &*line.setting.key) {
            ("filter", "clean" | "smudge" | "process") => ", and may leave files unfiltered",
            ("merge", "driver") => "",
            _ => return,
        };
        if carried::without_credential(&line.setting).is_none() {
            return;
        }
        let command = String::from_utf8_lossy(line.setting.value.as_deref().unwrap_or_default());
        for file in commands::files_in(&command, self.places) {
            if let Some(absent) = self.absent_virtualenv(&file).or_else(|| self.absent(&file)) {
                let name = escaped(&line.setting.name());
                self.note_absent(&format!("cannot run {name}{outcome}"), &absent);
            }
        }
    }

    /// The interpreter of a virtualenv is only a symlink to one that the cell may well have.
    fn absent_virtualenv(&self, program: &Path) -> Option<PathBuf> {
        let programs = hotcell_fs::trace(program.parent()?).end;
        let is_absent = !self.has(&programs) && programs.with_file_name("pyvenv.cfg").is_file();
        programs.parent().filter(|_| is_absent).map(Path::to_owned)
    }

    /// What the cell lacks on the way to `path`. A symlink in a workspace is not repeated for it.
    fn absent(&self, path: &Path) -> Option<PathBuf> {
        let trace = hotcell_fs::trace(path);
        if !self.has(&trace.end) {
            return Some(trace.end);
        }
        let is_absent = |link: &&PathBuf| !self.has(link) && self.places.is_in_a_workspace(link);
        trace.links.iter().find(is_absent)?.parent().map(Path::to_owned)
    }

    fn has(&self, real: &Path) -> bool {
        self.search.mounts.sees(real) || SYSTEM.iter().any(|top| real.starts_with(top))
    }

    fn note_absent(&mut self, what: &str, absent: &Path) {
        self.notes.push(format!(
            "The cell's git {what}, because {} is not in the cell. Ask for it with \
             `sandbox_request`, or a person can run `hotcell grant {}`.",
            escaped_path(absent),
            shell_word(&absent.to_string_lossy())
        ));
    }
}
