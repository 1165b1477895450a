//! Decides what becomes of work's changes to guarded paths, before any of them is made.
//!
//! `class` says what kind of path it is, and `verdict` what a version there may do: land on the
//! host, or wait as a proposal. That rests on what `vouching` knows of the host's side. `landing`
//! carries a verdict out. `questions` and `folders` answer the gates with these, and `upkeep` keeps
//! the cell's drafts in step with the host's files and with the person's answers.

mod alternates;
mod class;
mod folders;
mod git_files;
mod landing;
mod questions;
mod restoring;
mod unshared;
mod upkeep;
mod verdict;
mod vouching;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};

use hotcell_places::Places;
use hotcell_protocol::message::Cover;
use rustix::io::Errno;

pub use self::class::{Class, Classifier, GitPart, OLD_REMOTES};
pub use self::landing::Outcome;
use self::vouching::Vouching;
pub use self::vouching::history_logs;
use crate::enforcers::Enforcers;
use crate::explain::Explainer;
use crate::pass::Pass;
use crate::proposals::{Proposal, Proposals};
use crate::version::Version;
use crate::watch::Trigger;

/// What the rulings remember from one pass to the next.
pub struct Ledger {
    pub places: Places,
    pub proposals: Proposals,
    /// The workspace's proposals as they were last read, whichever cell made them.
    pub waiting: BTreeMap<PathBuf, Proposal>,
    /// How many bytes those that this cell made have.
    sizes: BTreeMap<PathBuf, usize>,
    /// The paths whose news no note has told yet.
    untold: BTreeSet<PathBuf>,
    /// The person's files that work has just removed, as git does before it writes another version.
    removed: VecDeque<(PathBuf, Version)>,
    /// The digests of the files that could go when their work tree lost its `.git`.
    may_go: BTreeMap<PathBuf, String>,
    /// The paths whose proposal has come or gone by another's hand, for a cell that has no drafts.
    pub answered: BTreeSet<PathBuf>,
    vouching: Vouching,
    /// Whether the proposals for removals changed since this was last cleared.
    pub changed: bool,
}

impl Ledger {
    pub fn new(places: &Places) -> Self {
        let (waiting, sizes, untold, removed, may_go, answered) = Default::default();
        let (proposals, vouching) = (Proposals::of(places), Vouching::new(places));
        let places = places.clone();
        Self {
            places,
            proposals,
            waiting,
            sizes,
            untold,
            removed,
            may_go,
            answered,
            vouching,
            changed: false,
        }
    }
}

/// Why a call fails.
pub struct Refusal {
    pub errno: Errno,
    /// The rule and the way on, unless the call would fail outside a cell too.
    pub note: Option<String>,
}

impl From<Errno> for Refusal {
    fn from(errno: Errno) -> Self {
        Self { errno, note: None }
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Errno::from_io_error(&error)
            .unwrap_or(match error.kind() {
                io::ErrorKind::IsADirectory => Errno::ISDIR,
                io::ErrorKind::FileTooLarge => Errno::FBIG,
                io::ErrorKind::NotFound => Errno::NOENT,
                _ => Errno::IO,
            })
            .into()
    }
}

type Ruled<T> = Result<T, Refusal>;

/// The host's file at one path.
#[derive(Default)]
struct Looked {
    host: Option<Version>,
    /// The copy without credentials that the cell has in its place.
    cleaned: Option<Version>,
}

impl Looked {
    /// What the cell sees of it, drafts aside.
    fn seen(&self) -> Option<&Version> {
        self.cleaned.as_ref().or(self.host.as_ref())
    }
}

/// The parts of the guard, for the rulings of one pass.
pub struct Judge<'a, 'b> {
    pub enforcers: &'a mut Enforcers,
    pub ledger: &'a mut Ledger,
    pub pass: &'a mut Pass<'b>,
}

impl Judge<'_, '_> {
    fn classifier(&self) -> Classifier<'_> {
        Classifier { enforcers: self.enforcers, search: &self.pass.state.search }
    }

    fn shown(&self, path: &Path) -> String {
        self.pass.state.search.mounts.shown(path)
    }

    /// A refusal whose note is `path` and then `rest`.
    fn refusal(&self, errno: Errno, path: &Path, rest: &str) -> Refusal {
        Refusal { errno, note: Some(format!("{} {rest}", self.shown(path))) }
    }

    /// The refusal for a path that a mask covers.
    fn masked(&self, errno: Errno, path: &Path) -> Refusal {
        let explainer = Explainer { enforcers: self.enforcers, search: &self.pass.state.search };
        Refusal { errno, note: explainer.mask(path) }
    }

    /// Has the masks judge the file at `path` now. Its event may still be on its way.
    fn judge_masks(&mut self, path: &Path) {
        if self.enforcers.may_be_private(path, &self.pass.state.search) {
            self.pass.visit(path.to_owned(), Trigger::Seen);
            self.enforcers.run_queue(self.pass);
        }
    }

    /// The cover that the masks have on `path` or above it. A stand-in's mask hides nothing.
    fn mask_on(&self, path: &Path) -> Option<&Cover> {
        let masks = &self.enforcers.masks;
        masks.hiding(path).map(|(hidden, _)| &masks.hidden()[hidden].cover)
    }

    fn refuse_if_hidden(&self, errno: Errno, path: &Path) -> Ruled<()> {
        let is_persons_lock = || {
            self.enforcers.masks.has_lock(path)
                && hotcell_fs::stat(path).is_some_and(|it| !self.enforcers.suspects.claims.has(&it))
        };
        match self.mask_on(path) {
            Some(Cover::StandIn { .. }) => Ok(()),
            Some(_) if !self.pass.state.drafts.has(path) => Err(self.masked(errno, path)),
            _ if is_persons_lock() => Err(errno.into()),
            _ => Ok(()),
        }
    }

    /// Reads the host's file at `path`, unless the cell may know nothing of it.
    fn look(&mut self, path: &Path) -> Ruled<Looked> {
        const TRIES: usize = 8;
        for _ in 0..TRIES {
            let before = hotcell_fs::stat(path);
            self.judge_masks(path);
            self.refuse_if_hidden(Errno::ACCESS, path)?;
            let host = Version::at(path)?;
            if hotcell_fs::stat(path) != before {
                continue;
            }
            let cleaned = match (self.mask_on(path), &host) {
                (Some(Cover::StandIn { content, .. }), Some(host)) if *content != host.bytes => {
                    Some(host.with_bytes(content.clone()))
                }
                (Some(Cover::StandIn { .. }) | None, _) => None,
                _ => return Err(self.masked(Errno::ACCESS, path)),
            };
            return Ok(Looked { host, cleaned });
        }
        Err(Errno::BUSY.into())
    }
}
