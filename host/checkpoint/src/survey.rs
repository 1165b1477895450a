//! Looks at each path that is in doubt, and decides whether a checkpoint holds it.
//!
//! It goes by what is on disk now, never by an event, so a needless doubt does no harm. It reads no
//! content: that is left for `reading`, once all that is private has been seen.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hotcell_fs::{Stat, Unlocked};
use hotcell_guard::is_stand_in;
use hotcell_store::{Digest, LONGEST_PATH, MOST_DEPTH, Objects, Why};
use hotcell_text::escaped_path;
use rustix::fs::{AtFlags, FileType};

use super::ignores::{Ignores, LARGEST_IGNORE_FILE, Patterns, Repositories};
use super::nodes::{Content, Folder, Inherited, Node};
use super::privacy::{Privacy, Verdict};
use super::reading::Unread;
use super::settings::SharedGuard;
use super::stamp::{Stamp, file_id};
use super::watch::{DirtyPaths, Watch};

/// What an undo writes a file under, before the file takes its own name.
pub const STAGED: &str = ".hotcell-undo.sample";
/// One survey looks at no more.
const MOST_PATHS: usize = 2_000_000;

/// What a policy says that checkpoints hold.
pub struct Scope {
    pub privacy: Privacy,
    pub include: Patterns,
    pub max_file: u64,
    /// It is read for the first whole checkpoint.
    pub user_excludes: Vec<u8>,
}

impl Scope {
    /// Whether the policy includes the file at `path`, or a folder above it.
    pub fn includes(&self, path: &Path) -> bool {
        let verdict = |at: &Path| self.include.verdict(at.as_os_str().as_bytes(), at != path);
        path.ancestors().find_map(verdict) == Some(true)
    }
}

pub struct Survey<'a> {
    pub workspace: &'a Path,
    pub guard: &'a dyn SharedGuard,
    pub scope: &'a mut Scope,
    pub repositories: &'a mut Repositories,
    pub watch: &'a mut Watch,
    pub objects: &'a Objects,
    /// What earlier processes have read.
    pub cache: &'a HashMap<Stamp, Digest>,
    pub unlocked: &'a mut Unlocked,
    pub found: SurveyResult,
}

#[derive(Default)]
pub struct SurveyResult {
    pub unread: Vec<Unread>,
    /// Files with other names, through which they can change with no event.
    pub linked: BTreeSet<PathBuf>,
    looked_at: usize,
}

impl SurveyResult {
    fn count(&mut self, paths: usize) -> Result<()> {
        self.looked_at += paths;
        ensure!(
            self.looked_at <= MOST_PATHS,
            "the workspace has over {MOST_PATHS} paths that are not ignored"
        );
        Ok(())
    }
}

/// One name in a folder that is being surveyed.
struct Spot<'a> {
    folder: &'a OwnedFd,
    name: &'a OsStr,
    path: &'a Path,
    ignores: &'a Ignores,
    inherited: Inherited,
}

impl Survey<'_> {
    pub fn run(
        mut self,
        root: &mut Folder,
        handle: &OwnedFd,
        dirty: &DirtyPaths,
    ) -> Result<SurveyResult> {
        let ignores = Ignores::default().with(Path::new(""), &self.scope.user_excludes);
        self.folder(root, handle, Path::new(""), &ignores, dirty, dirty.whole)?;
        Ok(self.found)
    }

    fn folder(
        &mut self,
        folder: &mut Folder,
        handle: &OwnedFd,
        path: &Path,
        outer: &Ignores,
        dirty: &DirtyPaths,
        whole: bool,
    ) -> Result<()> {
        let is_dirty = |name: &str| dirty.within.contains_key(OsStr::new(name));
        let whole = whole || is_dirty(".gitignore") || is_dirty(".git");
        let (names, mut former) = if whole {
            self.watch.add(handle, path);
            let names = hotcell_fs::names_in(handle)?;
            folder.ignores = self.ignores_in(handle, path, &names, outer);
            (names, Some(folder.take_all()))
        } else {
            (dirty.within.keys().cloned().collect(), None)
        };
        self.found.count(names.len())?;
        let (ignores, inherited, none) =
            (folder.ignores.clone(), folder.inherited, DirtyPaths::default());
        for name in names {
            let old = former.as_mut().unwrap_or(folder).take(&name);
            let path = path.join(&name);
            let spot =
                Spot { folder: handle, name: &name, path: &path, ignores: &ignores, inherited };
            let node = match self.node(&spot, old, dirty.within.get(&name).unwrap_or(&none), whole)
            {
                Ok(node) => node,
                Err(error) => match error.downcast::<io::Error>()? {
                    error if hotcell_fs::is_absence(&error) => None,
                    error if hotcell_fs::is_refusal(&error) => Some(Node::LeftOut(Why::Unreadable)),
                    error => {
                        let error = anyhow::anyhow!("{error}");
                        return Err(error).context(format!("cannot read {}", escaped_path(&path)));
                    }
                },
            };
            if let Some(node) = node {
                folder.put(name, node);
            }
        }
        Ok(())
    }

    fn ignores_in(
        &mut self,
        handle: &OwnedFd,
        path: &Path,
        names: &[OsString],
        outer: &Ignores,
    ) -> Ignores {
        let has = |name: &str| names.iter().any(|other| other == name);
        let users = &self.scope.user_excludes;
        let own =
            has(".git").then(|| self.repositories.enter(self.workspace, path, users, self.watch));
        let mut text = Vec::new();
        if has(".gitignore")
            && let Ok(Some(file)) = hotcell_fs::open_own_file(handle, Path::new(".gitignore"))
        {
            let _ = file.take(LARGEST_IGNORE_FILE).read_to_end(&mut text);
        }
        own.flatten().unwrap_or_else(|| outer.clone()).with(path, &text)
    }

    fn node(
        &mut self,
        spot: &Spot,
        old: Option<Node>,
        dirty: &DirtyPaths,
        whole: bool,
    ) -> Result<Option<Node>> {
        let left_out = |why| Ok(Some(Node::LeftOut(why)));
        // We hold the store's lock, so an undo that was killed left this.
        if spot.name == STAGED
            && rustix::fs::unlinkat(spot.folder, STAGED, AtFlags::empty()).is_ok()
        {
            return Ok(None);
        }
        let stat = Stat::at(spot.folder, spot.name)?;
        if is_stand_in(&stat) {
            return Ok(None);
        }
        if spot.name == ".git" {
            return left_out(Why::Git);
        }
        let (is_dir, bytes) = (stat.kind.is_dir(), spot.path.as_os_str().as_bytes());
        let included = self.scope.include.verdict(bytes, is_dir).unwrap_or(spot.inherited.included);
        let known = match self.scope.privacy.judge(spot.path, &stat) {
            Verdict::Private => return left_out(Why::Private),
            Verdict::Open if !included && self.scope.privacy.was_private(&stat) => {
                return left_out(Why::Private);
            }
            Verdict::Open => None,
            Verdict::Known(known) => Some(known),
        };
        let ignored = spot.inherited.ignored || spot.ignores.matches(bytes, is_dir);
        if ignored && !included && !self.is_wanted(spot, is_dir) {
            return left_out(Why::Ignored);
        }
        if bytes.len() > LONGEST_PATH || is_dir && spot.path.iter().count() > MOST_DEPTH {
            return left_out(Why::TooDeep);
        }
        Ok(Some(match stat.kind {
            FileType::Directory => {
                let inherited = Inherited { ignored, included };
                let same =
                    |old: &Folder| (old.identity, old.inherited) == (file_id(&stat), inherited);
                let (mut folder, is_new) = match old {
                    Some(Node::Folder(old)) if same(&old) => (old, false),
                    Some(Node::Folder(old)) => (old, true),
                    _ => (Box::default(), true),
                };
                (folder.mode, folder.identity, folder.inherited) =
                    (stat.mode, file_id(&stat), inherited);
                let whole = whole || is_new || dirty.whole;
                if whole || !dirty.within.is_empty() {
                    let handle = self.unlocked.folder(spot.folder, spot.name.as_ref(), 0o500)?;
                    self.folder(&mut folder, &handle, spot.path, spot.ignores, dirty, whole)?;
                }
                Node::Folder(folder)
            }
            FileType::Symlink => match rustix::fs::readlinkat(spot.folder, spot.name, Vec::new()) {
                Err(rustix::io::Errno::INVAL) => Node::LeftOut(Why::Unstable),
                target => {
                    Node::Symlink(OsString::from_vec(target.map_err(io::Error::from)?.into_bytes()))
                }
            },
            FileType::RegularFile if stat.size > self.scope.max_file => {
                Node::LeftOut(Why::TooLarge)
            }
            FileType::RegularFile => {
                if stat.links > 1 {
                    self.found.linked.insert(spot.path.to_owned());
                }
                self.unchanged(&stat, old).filter(|_| !dirty.written).unwrap_or_else(|| {
                    let (path, size) = (spot.path.to_owned(), stat.size);
                    self.found.unread.push(Unread { path, size, known, included });
                    Node::LeftOut(Why::Unstable)
                })
            }
            _ => Node::LeftOut(Why::Special),
        }))
    }

    /// Whether git tracks something there although it is ignored, or the policy may include some.
    fn is_wanted(&mut self, spot: &Spot, is_dir: bool) -> bool {
        let bytes = spot.path.as_os_str().as_bytes();
        let is_source = || !self.guard.ask(|guard| guard.skips(&self.workspace.join(spot.path)));
        is_dir && self.scope.include.may_match_beneath(bytes, &is_source)
            || spot.ignores.top.as_ref().is_some_and(|top| self.repositories.tracks(top, bytes))
    }

    fn unchanged(&self, stat: &Stat, old: Option<Node>) -> Option<Node> {
        let stamp = Stamp::of(stat);
        let digest = match old {
            Some(Node::File(old)) if old.stamp == stamp && !old.is_racy => old.digest,
            _ => *self.cache.get(&stamp)?,
        };
        let content = Content { mode: stat.mode & 0o777, digest, stamp, is_racy: false };
        self.objects.has(&digest).then_some(Node::File(content))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_paths_of_all_folders_count_together() {
        let mut found = SurveyResult::default();
        (0..4).try_for_each(|_| found.count(500_000)).unwrap();
        assert!(found.count(1).unwrap_err().to_string().contains("over 2000000 paths"));
    }
}
