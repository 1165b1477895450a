//! Finds the programs that the brain runs on the host, where no cell could have changed them.

use std::env;
use std::path::{Path, PathBuf};

use hotcell_text::{escaped, escaped_path};

use super::{Places, resolved};

impl Places {
    /// Gives `PATH` without the folders of this and other workspaces, for the programs that the
    /// brain runs on the host and for those that they run.
    pub fn host_path(&self) -> std::ffi::OsString {
        let path = env::var_os("PATH").unwrap_or_default();
        let is_safe = |folder: &PathBuf| {
            folder.is_absolute()
                && !self.is_in_a_workspace(folder)
                && !self.is_in_a_workspace(&resolved(folder))
        };
        // An empty one would mean the current folder.
        env::join_paths(env::split_paths(&path).filter(is_safe))
            .ok()
            .filter(|safe| !safe.is_empty())
            .unwrap_or_else(|| "/nonexistent".into())
    }

    /// Finds a program for the host, by its path or in [`Self::host_path`]. It is never one in the
    /// workspace, where a cell could have left it.
    pub fn host_program(&self, name: &str) -> Option<PathBuf> {
        let candidates: Vec<PathBuf> = match name.contains('/') {
            true => vec![name.into()],
            false => env::split_paths(&self.host_path()).map(|folder| folder.join(name)).collect(),
        };
        let is_safe = |path: &Path| path.is_absolute() && !path.starts_with(&self.workspace);
        candidates
            .into_iter()
            .find(|program| program.is_file() && is_safe(program) && is_safe(&resolved(program)))
    }

    /// The first word of the shell's `line`, if that is a path from the root or the home folder.
    pub fn path_in_shell(&self, line: &str) -> Option<PathBuf> {
        let line = line.trim_start();
        let word = match line.strip_prefix(['"', '\'']) {
            Some(rest) => rest.split(&line[..1]).next()?,
            None => line.split(|c: char| c.is_whitespace() || ";&|)".contains(c)).next()?,
        };
        match ["~/", "$HOME/", "${HOME}/"].iter().find_map(|home| word.strip_prefix(home)) {
            Some(rest) => Some(self.home_as_named.join(rest)),
            None => word.starts_with('/').then(|| word.into()),
        }
    }

    /// Says why [`Self::host_program`] found no `name` for the policy's `key`, and what to do.
    pub fn no_host_program(&self, name: &str, key: &str) -> String {
        let path = env::var_os("PATH").filter(|_| !name.contains('/')).unwrap_or_default();
        let passed_over = env::split_paths(&path).find(|folder| {
            folder.join(name).to_str().is_some_and(|path| self.host_program(path).is_some())
                && folder.is_absolute()
        });
        let name = escaped(name);
        match passed_over {
            Some(folder) => format!(
                "hotcell runs no `{name}` from {} for {key}: that folder of PATH is in a workspace \
                 that has had a cell, which could have changed the program\n\
                 If you trust it, name it by its absolute path.",
                escaped_path(&folder)
            ),
            None => format!(
                "there is no `{name}` for {key}\n\
                 Name a program on PATH or by its absolute path, outside the workspace."
            ),
        }
    }
}
