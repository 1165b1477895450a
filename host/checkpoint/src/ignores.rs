//! What git would ignore: the ignore files' matches, less what an index tracks.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gix_glob::pattern::{Case, Mode};
use gix_glob::{Pattern, wildmatch};
use hotcell_git::RepositoryReader;

use super::watch::{DirtyPaths, Watch};

pub const LARGEST_IGNORE_FILE: u64 = 1 << 20;
/// An index that work wrote must not fill our memory. A test could not afford so large a one.
const MOST_TRACKED_BYTES: usize = if cfg!(test) { 1000 } else { 256 << 20 };

/// The lines of one ignore file.
#[derive(Default)]
pub struct Patterns(Vec<Pattern>);

impl Patterns {
    /// Reads a file in the syntax of `.gitignore`.
    pub fn parse(text: &[u8]) -> Self {
        let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
        let pattern = |line: &[u8]| {
            let mut line = line.strip_suffix(b"\r").unwrap_or(line);
            while line.ends_with(b" ") && !line.ends_with(b"\\ ") {
                line = &line[..line.len() - 1];
            }
            Pattern::from_bytes(line).filter(|_| !line.starts_with(b"#"))
        };
        Self(text.split(|&byte| byte == b'\n').filter_map(pattern).collect())
    }

    /// What the last line that matches says. `path` starts at the file's folder.
    pub fn verdict(&self, path: &[u8], is_dir: bool) -> Option<bool> {
        let name = memchr::memrchr(b'/', path).map(|slash| slash + 1);
        let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
        let matches = |it: &&Pattern| {
            it.matches_repo_relative_path(path.into(), name, Some(is_dir), Case::Sensitive, mode)
        };
        self.0.iter().rfind(matches).map(|pattern| !pattern.is_negative())
    }

    /// Whether a line could match beneath `folder`. One that holds at any depth counts if `anywhere`.
    pub fn may_match_beneath(&self, folder: &[u8], anywhere: &dyn Fn() -> bool) -> bool {
        self.0.iter().filter(|pattern| !pattern.is_negative()).any(|pattern| {
            if pattern.mode.contains(Mode::NO_SUB_DIR) && !pattern.mode.contains(Mode::ABSOLUTE) {
                return anywhere();
            }
            let mut globs = pattern.text.split(|&byte| byte == b'/');
            for name in folder.split(|&byte| byte == b'/') {
                let Some(glob) = globs.next() else { return false };
                if glob.len() > 1 && glob.iter().all(|&byte| byte == b'*') {
                    return anywhere();
                }
                if !wildmatch(glob.into(), name.into(), wildmatch::Mode::empty()) {
                    // The slash that ended it may be escaped, or stand in brackets.
                    let is_torn = glob.ends_with(b"\\")
                        || glob.contains(&b'[') && globs.any(|later| later.contains(&b']'));
                    return is_torn && anywhere();
                }
            }
            globs.next().is_some()
        })
    }
}

/// The ignore files that hold in a folder.
#[derive(Clone, Default)]
pub struct Ignores {
    innermost: Option<Arc<Level>>,
    /// The top of the work tree that the folder is in.
    pub top: Option<Arc<Path>>,
}

struct Level {
    /// How much of a path from the workspace leads to the file's folder.
    skip: usize,
    patterns: Patterns,
    outer: Option<Arc<Level>>,
}

impl Ignores {
    pub fn with(mut self, folder: &Path, text: &[u8]) -> Self {
        let patterns = Patterns::parse(text);
        if !patterns.0.is_empty() {
            let outer = self.innermost.take();
            self.innermost = Some(Arc::new(Level { skip: skip(folder), patterns, outer }));
        }
        self
    }

    pub fn matches(&self, path: &[u8], is_dir: bool) -> bool {
        let mut levels = std::iter::successors(self.innermost.as_ref(), |it| it.outer.as_ref());
        levels.find_map(|level| level.patterns.verdict(&path[level.skip..], is_dir)) == Some(true)
    }
}

fn skip(folder: &Path) -> usize {
    if folder.as_os_str().is_empty() { 0 } else { folder.as_os_str().len() + 1 }
}

/// The repositories in the workspace, by the tops of their work trees.
#[derive(Default)]
pub struct Repositories(BTreeMap<PathBuf, Repository>);

struct Repository {
    facts: RepositoryReader,
    excludes: Vec<u8>,
    /// Read when it is first asked for.
    tracked: Option<Tracked>,
}

/// Sorted paths, end to end.
struct Tracked {
    index: Option<hotcell_fs::Stat>,
    bytes: Vec<u8>,
    paths: Vec<Range<usize>>,
}

impl Repositories {
    /// The ignores that start afresh in `top`, if that is a work tree's.
    pub fn enter(
        &mut self,
        workspace: &Path,
        top: &Path,
        users: &[u8],
        watch: &Watch,
    ) -> Option<Ignores> {
        let facts = RepositoryReader::of(&workspace.join(top))?;
        let known = self.0.remove(top).filter(|known| known.facts == facts);
        let tracked = known.and_then(|it| it.tracked).filter(|it| it.index == facts.index_stat());
        facts.folders().iter().for_each(|folder| watch.wake_for(folder));
        let excludes = facts.excludes();
        let ignores = Ignores { innermost: None, top: Some(top.into()) };
        let ignores = ignores.with(top, users).with(top, &excludes);
        self.0.insert(top.to_owned(), Repository { facts, excludes, tracked });
        Some(ignores)
    }

    /// Whether the index has `path`, or something beneath it.
    pub fn tracks(&mut self, top: &Path, path: &[u8]) -> bool {
        let Some(Repository { facts, tracked, .. }) = self.0.get_mut(top) else { return false };
        let (tracked, path) =
            (tracked.get_or_insert_with(|| Tracked::of(facts)), &path[skip(top)..]);
        let folder = [path, b"/"].concat();
        tracked.first_from(path) == Some(path)
            || tracked.first_from(&folder).is_some_and(|found| found.starts_with(&folder))
    }

    /// Puts in doubt what a change within a git folder bears on.
    pub fn recheck(&mut self, workspace: &Path, dirty: &mut DirtyPaths) {
        self.0.retain(|top, Repository { facts, excludes, tracked }| {
            if RepositoryReader::of(&workspace.join(top)).as_ref() != Some(facts)
                || facts.excludes() != *excludes
            {
                dirty.at(top).whole = true;
                return false;
            }
            if let Some(old) = tracked.as_mut().filter(|old| old.index != facts.index_stat()) {
                let new = Tracked::of(facts);
                if new.bytes != old.bytes {
                    let differing = old.not_in(&new).chain(new.not_in(old));
                    differing
                        .for_each(|path| _ = dirty.at(top).at(OsStr::from_bytes(path).as_ref()));
                }
                *old = new;
            }
            true
        });
    }
}

impl Tracked {
    fn of(facts: &RepositoryReader) -> Self {
        let (index, mut bytes, mut paths) = (facts.index_stat(), Vec::new(), Vec::new());
        facts.tracked(|path| {
            let mut names = path.split(|&byte| byte == b'/');
            let is_plain = names.all(|name| !matches!(name, b"" | b"." | b".."));
            if is_plain
                && bytes.len() + paths.len() * size_of::<Range<usize>>() < MOST_TRACKED_BYTES
            {
                paths.push(bytes.len()..bytes.len() + path.len());
                bytes.extend_from_slice(path);
            }
        });
        paths.sort_by_key(|path| &bytes[path.clone()]);
        Self { index, bytes, paths }
    }

    fn first_from(&self, path: &[u8]) -> Option<&[u8]> {
        let place = self.paths.partition_point(|other| &self.bytes[other.clone()] < path);
        Some(&self.bytes[self.paths.get(place)?.clone()])
    }

    fn all(&self) -> impl Iterator<Item = &[u8]> {
        self.paths.iter().map(|path| &self.bytes[path.clone()])
    }

    fn not_in<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a [u8]> {
        let mut others = other.all().peekable();
        self.all().filter(move |path| {
            while others.next_if(|other| other < path).is_some() {}
            others.peek() != Some(path)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_folder_is_ruled_out_that_a_line_matches_beneath() {
        for line in ["/a/***", "a/**/c", r"a\/b/c", "a/[!/]/c", "a/[b/]/c", "*/[a-c]/c"] {
            let patterns = Patterns::parse(line.as_bytes());
            assert_eq!(patterns.verdict(b"a/b/c", false), Some(true), "{line}");
            let may_match = |folder: &str| patterns.may_match_beneath(folder.as_bytes(), &|| true);
            assert!(may_match("a") && may_match("a/b"), "{line}");
        }
        assert!(!Patterns::parse(b"a/[xy]/c").may_match_beneath(b"a/b", &|| true));
    }

    #[test]
    fn only_so_many_tracked_paths_are_kept() {
        let scratch = tempfile::tempdir().unwrap();
        let mut git = std::process::Command::new("bash");
        git.args(["-c", "git init -q && touch {1000..1099} && git add ."]).current_dir(&scratch);
        assert!(git.env_clear().env("PATH", "/usr/bin:/bin").status().unwrap().success());
        let tracked = Tracked::of(&RepositoryReader::of(scratch.path()).unwrap());
        assert_eq!(tracked.all().count(), MOST_TRACKED_BYTES / (4 + size_of::<Range<usize>>()));
    }
}
