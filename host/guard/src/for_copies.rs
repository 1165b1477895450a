//! Says what a cell's copy of the workspace may hold, and takes what the cell has changed there.
//!
//! Such a cell has no gates and no drafts, since nothing that it does reaches the host by itself.
//! Each path has the same name on both sides.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_places::Places;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Cover, Node, NodeKind, Shield};

use crate::masks::LARGEST_COMPARED;
use crate::rulings::{Class, Classifier, GitPart, Outcome};
use crate::version::{Form, LARGEST, Version, is_stand_in};
use crate::{Activity, Changes, Guard, PathClass};

/// What a copy gets of something that the host has.
#[derive(Debug)]
pub enum Shown<'a> {
    /// All of it.
    Whole,
    /// This version, which lacks the person's credentials.
    Cleaned(Version),
    /// Its name alone. This is the mask on it, if a search has come upon it.
    Withheld(Option<&'a Cover>),
    /// Nothing: it lies in a private folder, or only holds the place of another cell's draft.
    Nothing,
}

/// How a change in a copy may reach the host, from the least strict way to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Intake {
    /// The caller writes it.
    Plain,
    /// The caller writes it after [`Guard::expect`], as it may hold a secret of the cell's own.
    Announced,
    /// It goes through [`Guard::receive`].
    Judged,
    /// It stays in the copy.
    Barred,
}

impl Guard {
    /// The size of the largest version that [`Self::receive`] is to be given.
    pub const LARGEST_RECEIVED: u64 = LARGEST;

    /// What a copy gets of the host's `node` at `path`, as of the last refresh.
    pub fn shown(&self, path: &Path, node: &Node) -> Shown<'_> {
        let (masks, class) = (&self.enforcers.masks, self.classify(path, &node.kind));
        let is_file = node.kind == NodeKind::File;
        let holds_place = || hotcell_fs::stat(path).is_some_and(|it| is_stand_in(&it));
        match (class, masks.hidden().get(path).map(|mask| &mask.cover)) {
            (PathClass::Open, _) => Shown::Whole,
            (PathClass::Unseen, _) => Shown::Nothing,
            _ if is_file && node.size == 0 && holds_place() => Shown::Nothing,
            (PathClass::Withheld, Some(cover @ Cover::StandIn { content, .. })) if is_file => {
                let kept = if self.is_writable_copy(path, cover) { 0o777 } else { 0o555 };
                Shown::Cleaned(Version {
                    form: Form::File(node.mode & kept),
                    bytes: content.clone(),
                })
            }
            // No search judges a file among dependencies.
            (PathClass::Withheld, None) if is_file && masks.is_as_written(path) => Shown::Whole,
            (PathClass::Withheld, cover) => Shown::Withheld(cover),
            _ => Shown::Whole,
        }
    }

    /// How something like `node` may come to `path` on the host, or go from there. The answer
    /// depends on what the host has, so it holds only until another guarded path has changed.
    pub fn intake(&self, path: &Path, node: &Node) -> Intake {
        let (search, is_dir) = (&self.state.search, node.kind == NodeKind::Folder);
        match self.classify(path, &node.kind) {
            PathClass::Unseen => Intake::Barred,
            PathClass::Withheld if is_dir || search.private_by_host_rule(path) => Intake::Barred,
            _ if !search.mounts.writes(path) || self.enforcers.masks.leads_to_one(path, search) => {
                Intake::Barred
            }
            _ if self.lies_in_place_of_a_file(path, is_dir) => Intake::Barred,
            _ if is_dir => Intake::Plain,
            PathClass::Open if self.has_proposal(path) => Intake::Judged,
            PathClass::Open
                if node.size <= LARGEST_COMPARED && self.enforcers.may_be_private(path, search) =>
            {
                Intake::Announced
            }
            PathClass::Open => Intake::Plain,
            _ => Intake::Judged,
        }
    }

    /// Whether `path` is a folder where the host reads a file, or would make one there.
    fn lies_in_place_of_a_file(&self, path: &Path, is_dir: bool) -> bool {
        let mut folders = path.ancestors().skip(usize::from(!is_dir));
        folders.any(|folder| {
            self.classifier().must_be_a_file(folder)
                && !hotcell_fs::stat(folder).is_some_and(|it| it.kind.is_dir())
        })
    }

    /// Whether the file at `path` is judged by key.
    pub fn is_git_config(&self, path: &Path) -> bool {
        (path.ends_with("config") || path.ends_with("config.worktree"))
            && matches!(self.classifier().of(path, false), Class::Git(GitPart::Config, _))
    }

    /// The cell's own `content` is about to be written to `path`, where it must not be hidden.
    pub fn expect(&mut self, path: &Path, content: &[u8]) -> Result<((), Changes)> {
        self.refresh_and(Activity::Working, |judge| {
            judge.enforcers.take_for_cells(path, content, judge.pass)
        })
    }

    /// Judges the version that a cell has at `path` in its copy, or the lack of one, and acts on
    /// the host. The inner error is a sentence that says why nothing was done.
    pub fn receive(
        &mut self,
        path: &Path,
        version: Option<&Version>,
    ) -> Result<(Result<Outcome, String>, Changes)> {
        let name = self.state.search.mounts.shown(path);
        self.refresh_and(Activity::Working, |judge| {
            let outcome = judge.submit(path, version);
            outcome.map_err(|it| {
                it.note.unwrap_or_else(|| format!("{name} was not changed: {}.", it.errno))
            })
        })
    }

    /// The places of the workspace, for [`NamesLocked`](crate::NamesLocked).
    pub fn places(&self) -> &Places {
        &self.ledger.places
    }

    /// Whether a proposal waits for `path`.
    pub fn has_proposal(&self, path: &Path) -> bool {
        self.ledger.waiting.contains_key(path)
    }

    /// The version that waits as a proposal for `path`, which a cell is to see in the host's stead.
    pub fn proposed_version(&mut self, path: &Path) -> Result<(Option<Version>, Changes)> {
        self.refresh_and(Activity::Working, |judge| judge.proposed_version(path))
    }

    /// The paths in `top` whose proposal has come or gone by another's hand since the last call.
    pub fn take_answered(&mut self, top: &Path) -> Vec<PathBuf> {
        self.ledger.answered.extract_if(.., |path| path.starts_with(top)).collect()
    }

    /// The host paths that have a mask on them, each with its cover.
    pub fn covers(&self) -> impl Iterator<Item = (&PathBuf, &Cover)> {
        self.enforcers.masks.hidden().iter().map(|(path, mask)| (path, &mask.cover))
    }

    /// The shields that belong on `path` in a copy.
    pub fn shields_on(&self, path: &Path) -> impl Iterator<Item = Shield> + use<> {
        let (masks, mounts) = (&self.enforcers.masks, &self.state.search.mounts);
        let is_own_repository = path.ends_with(".git")
            && path.parent() == Some(&mounts.workspace)
            && mounts.writes(path)
            && hotcell_fs::exists(path);
        let mask = masks.hidden().get(path).map(|mask| &mask.cover);
        let covers = [
            (is_own_repository || masks.leads_to_one(path, &self.state.search))
                .then_some(Cover::Pin),
            mask.filter(|cover| !self.is_writable_copy(path, cover)).cloned(),
        ];
        let path = WirePath::new(path);
        covers.into_iter().flatten().map(move |cover| Shield { path: path.clone(), cover })
    }

    /// Whether `cover` shows a version that the cell may change. A copy holds that as a file, and
    /// needs no mount on it.
    pub(crate) fn is_writable_copy(&self, path: &Path, cover: &Cover) -> bool {
        matches!(cover, Cover::StandIn { .. })
            && (hotcell_fs::stat(path).is_some_and(|it| it.size == 0)
                || !matches!(self.classifier().of(path, false), Class::Free | Class::Private))
    }

    fn classifier(&self) -> Classifier<'_> {
        Classifier { enforcers: &self.enforcers, search: &self.state.search }
    }
}
