//! Which bytes the host's side had in its commits.
//!
//! Each write of a cell to a ref is announced before it lands, so a tip that is not on record as a
//! cell's is the host's. [`log`] keeps that record, [`tips`] reads the refs, [`graph`] follows the
//! commits from there, and [`trees`] finds a path in each. [`lineage`] hands the record on to a git
//! folder that an undo makes anew.

mod formats;
mod graph;
mod lineage;
mod log;
mod remotes;
#[cfg(test)]
mod tests;
mod tips;
mod trees;

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gix_hash::ObjectId;
use hotcell_fs::Identity;
use hotcell_text::escaped_path;

use self::graph::Graph;
use self::lineage::Lineage;
use self::log::{Log, Side};
pub use self::remotes::Choice;
use self::tips::Tips;
use self::trees::Version;
use crate::objects::{Kind, Store};

const LONGEST_SEARCH: Duration = Duration::from_secs(1);

/// What a tree says that a blob is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum BlobKind {
    /// A regular file.
    File,
    /// A regular file that its owner may execute.
    Executable,
    /// A symlink, whose content is its target.
    Symlink,
}

/// The commits of one repository, each known as the host's or a cell's.
///
/// A repository with a reftable never vouches, nor do objects in alternates. A commit that a cell
/// put only under a ref that is not announced, such as a tag, becomes the host's once the host's
/// side merges it or branches from it.
pub struct History {
    common: PathBuf,
    identity: Identity,
    log: Log,
    lineage: Lineage,
    tips: Tips,
    store: Store,
    graph: Graph,
}

impl History {
    /// `logs` is a folder in hotcell's state that all workspaces share. It is made when it is first
    /// needed. `common` is a repository's common git folder, with no symlink in its path. This
    /// reads nothing but one stat.
    pub fn open(logs: &Path, common: &Path) -> Option<Self> {
        let identity = hotcell_fs::stat(common).filter(|stat| stat.kind.is_dir())?.identity;
        // A repository may move, and a device's number may differ after a restart.
        let (seconds, nanoseconds) = identity.born.unwrap_or_default();
        let name = format!("{}-{seconds}.{nanoseconds:09}", identity.inode);
        Some(Self {
            common: common.to_owned(),
            identity,
            log: Log::new(logs.join(&name)),
            lineage: Lineage::new(logs, common, name),
            tips: Tips::default(),
            store: Store::new(common.join("objects")),
            graph: Graph::default(),
        })
    }

    /// An undo calls this after it has made the git folder `common` anew, and before it restores
    /// any ref there. After an error it must restore none.
    ///
    /// The undo may bring back any folder that was ever at this path, so what the logs of all of
    /// them knew holds for the new one. It never vouches if one of them was distrusted, if a log is
    /// lost, or if no earlier folder is on record.
    pub fn inherit(logs: &Path, common: &Path) -> io::Result<()> {
        let missing = || {
            let text = format!("there is no git folder at {}", escaped_path(common));
            io::Error::new(io::ErrorKind::NotFound, text)
        };
        let Self { mut log, mut lineage, identity, .. } =
            Self::open(logs, common).ok_or_else(missing)?;
        // Without a time of birth, a new folder can have the inode and so the log of an old one.
        let legacy = lineage.legacy(identity.born.is_none());
        let mut log = log.lock()?;
        match &legacy {
            Ok(Some(legacy)) => legacy.hand_to(&mut log)?,
            _ => log.distrust()?,
        }
        legacy.and_then(|_| lineage.join())
    }

    /// Whether the folder that was opened is still at its path. If not, the caller must open the
    /// history anew: this one vouches for nothing and refuses writes.
    pub fn is_current(&self) -> bool {
        hotcell_fs::stat(&self.common).is_some_and(|stat| stat.identity == self.identity)
    }

    /// A cell made this repository, so none of its commits ever vouches.
    pub fn mark_made_by_a_cell(&mut self) -> io::Result<()> {
        self.log.lock()?.distrust()?;
        self.lineage.join()
    }

    /// Must be called before a cell's write to `HEAD` (of any work tree), a loose ref under
    /// `refs/heads` or `refs/remotes`, `refs/stash`, `logs/refs/stash` or `packed-refs` lands, and
    /// with an empty `new` before one is removed. `old` and `new` are that file's content. After an
    /// error the write must not land.
    pub fn before_cell_writes(&mut self, old: &[u8], new: &[u8]) -> io::Result<()> {
        self.check_current()?;
        let mut log = self.log.lock()?;
        self.lineage.join()?;
        let (mut hosts, mut cells) = (tips::surely_in(old, log.doubted()), tips::possibly_in(new));
        cells.retain(|id| !log.has(id));
        // Several ids at once are refs being packed, which may well be the host's.
        if cells.len() > 1 || (cells.len() == 1 && self.tips.are_due()) {
            hosts.extend(self.tips.read(&self.common, self.identity, log.doubted()));
        }
        let with = |ids: Vec<ObjectId>, side| ids.into_iter().map(move |id| (id, side));
        log.append(with(hosts, Side::Host).chain(with(cells, Side::Cell)))
    }

    /// Must be called before a cell's write to the configuration lands. What the host's side fetches
    /// from a place that a cell chose vouches for nothing, until the host's side branches from it.
    pub fn before_cell_configures(&mut self, old: &[u8], new: &[u8]) -> io::Result<()> {
        let starts = [remotes::redirected(old, new), remotes::chosen(old, new)].concat();
        if !starts.is_empty() {
            // What was fetched until now is the host's still.
            self.record_tips()?;
            let mut log = self.log.lock()?;
            starts.iter().try_for_each(|start| log.doubt(start))?;
        }
        Ok(())
    }

    /// Whether the ref of this `name` may hold what was fetched from such a place.
    pub fn doubts(&mut self, name: &Path) -> io::Result<bool> {
        Ok(self.log.lock()?.doubted().has(name.as_os_str().as_encoded_bytes()))
    }

    /// Whether a cell has ever had a say in this.
    pub fn was_left_to_a_cell(&mut self, choice: Choice) -> io::Result<bool> {
        let log = self.log.lock()?;
        Ok(log.is_distrusted() || log.doubted().0.contains(&choice.mark()))
    }

    /// Whether a cell made this repository, so that none of its settings is the person's word.
    pub fn is_made_by_a_cell(&mut self) -> io::Result<bool> {
        Ok(self.log.lock()?.is_distrusted())
    }

    /// Whether a commit of the host's side has this content at `relative`, and did not just inherit
    /// it from a cell's. A file's content may also have CRLF where the commit has LF. The answer is
    /// false if it takes more than about 20,000 commits or one second.
    pub fn vouches(&mut self, relative: &Path, kind: BlobKind, content: &[u8]) -> bool {
        if !self.can_vouch() {
            return false;
        }
        let with_lf = (kind != BlobKind::Symlink).then(|| without_carriage_returns(content));
        let contents = [Some(content), with_lf.as_deref().filter(|it| *it != content)];
        // The ids tell the repository's hash.
        let is_used = |hash: &gix_hash::Kind| {
            self.log.entries().iter().any(|(id, side)| *side == Side::Host && id.kind() == *hash)
        };
        let hashes = [gix_hash::Kind::Sha1, gix_hash::Kind::Sha256].into_iter().filter(is_used);
        let ids = hashes.flat_map(|hash| {
            contents.into_iter().flatten().filter_map(move |content| Kind::Blob.id(hash, content))
        });
        self.store.expect_new_packs();
        let blobs: Vec<_> = ids.filter(|id| self.store.has(id)).collect();
        !blobs.is_empty() && self.search(&Version { relative, content: Some((kind, blobs)) })
    }

    /// As [`Self::vouches`], for a file of any content.
    pub fn has(&mut self, relative: &Path) -> bool {
        self.store.expect_new_packs();
        self.can_vouch() && self.search(&Version { relative, content: None })
    }

    /// Whether any tip is the host's.
    pub fn has_hosts_commits(&mut self) -> bool {
        self.can_vouch() && self.log.entries().iter().any(|(_, side)| *side == Side::Host)
    }

    /// Brings the log up to date, and says whether it can be believed.
    fn can_vouch(&mut self) -> bool {
        self.record_tips().is_ok() && !self.log.is_distrusted()
    }

    fn search(&mut self, version: &Version<'_>) -> bool {
        let deadline = Instant::now() + LONGEST_SEARCH;
        self.graph.vouches(self.log.entries(), &mut self.store, version, deadline)
    }

    fn record_tips(&mut self) -> io::Result<()> {
        self.check_current()?;
        // With the lock held, no cell's tip can land that the log does not have yet.
        let mut log = self.log.lock()?;
        self.lineage.join()?;
        let tips = self.tips.read(&self.common, self.identity, log.doubted());
        log.append(tips.into_iter().map(|id| (id, Side::Host)))
    }

    fn check_current(&self) -> io::Result<()> {
        let moved = || format!("the git folder {} has moved", escaped_path(&self.common));
        self.is_current().then_some(()).ok_or_else(|| io::Error::other(moved()))
    }
}

fn without_carriage_returns(content: &[u8]) -> Vec<u8> {
    let kept = (0..content.len()).filter(|&at| !content[at..].starts_with(b"\r\n"));
    kept.map(|at| content[at]).collect()
}
