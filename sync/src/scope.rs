//! Which paths belong to a tree.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Starts the name of a file that is not in its place yet. No such name belongs to a tree.
pub(crate) const STAGED_PREFIX: &str = ".hotcell-staged-";
/// Leaves room below `PATH_MAX` for the root's own path.
const LONGEST_PATH: usize = 3000;

/// The part of a folder that is kept alike on both machines.
#[derive(Debug, Clone)]
pub enum Scope {
    /// All of the folder, as for a workspace.
    Whole,
    /// Programs' state: these paths and what lies beneath them, with care for SQLite's databases.
    State(Vec<PathBuf>),
}

impl Scope {
    /// Whether this is programs' state, whose changes land all at once.
    pub fn is_state(&self) -> bool {
        matches!(self, Self::State(_))
    }

    /// Whether `path` belongs to the tree. Only a relative path in its plainest form can, since
    /// rules judge a path by its bytes.
    pub fn holds(&self, path: &Path) -> bool {
        let bytes = path.as_os_str().as_bytes();
        let is_plain = |name: &[u8]| {
            !matches!(name, b"" | b"." | b"..")
                && !name.contains(&0)
                && !name.starts_with(STAGED_PREFIX.as_bytes())
        };
        bytes.len() <= LONGEST_PATH
            && bytes.split(|&byte| byte == b'/').all(is_plain)
            && match self {
                Self::Whole => true,
                // SQLite rebuilds its shared memory from the log.
                Self::State(_) if bytes.ends_with(b"-shm") => false,
                Self::State(tops) => {
                    let database = crate::database_of(path);
                    tops.iter().any(|top| path.starts_with(top) || database == *top)
                }
            }
    }

    /// Whether something beneath `folder` may belong.
    pub(crate) fn leads_through(&self, folder: &Path) -> bool {
        self.holds(folder)
            || matches!(self, Self::State(tops) if tops.iter().any(|top| top.starts_with(folder)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_relative_paths_belong() {
        assert!(Scope::Whole.holds(Path::new("a/.b/..c")));
        for odd in ["", "/a", "../a", "a/../b", "./a", "a//b", "a/", "a/.", "a\0b"] {
            assert!(!Scope::Whole.holds(Path::new(odd)), "{odd:?}");
        }
    }

    #[test]
    fn state_is_what_was_named_with_the_log_of_a_database() {
        let scope = Scope::State(vec![".a/b".into(), "c.db".into()]);
        for (path, belongs) in [
            (".a/b/x", true),
            ("c.db-wal", true),
            (".a", false),
            (".a/bb", false),
            ("c.db-shm", false),
        ] {
            assert_eq!(scope.holds(Path::new(path)), belongs, "{path}");
        }
    }
}
