//! Brings the cell's changes to the host, and hands those to guarded paths to the guard.
//!
//! What the guard makes of a path depends on what the host has by then: a `config` is git's only
//! beside a `HEAD`. So the changes come in stages, and the guard is asked anew before each. Safety
//! rests on that, and the order only sees to it that git's work arrives whole.

use std::cmp::Reverse;
use std::path::Path;

use anyhow::Result;
use hotcell_guard::{Guard, Intake, NamesLocked, Outcome};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Miss, Node, NodeKind, Step};
use hotcell_sync::is_folder;
use tokio::task::spawn_blocking;

use super::Area;
use crate::sync::Worker;
use crate::sync::carry::{self, Landed, Move};
use crate::sync::substitute::{has_content_of, is_mark, mark, version_of};
use crate::walls::Walls;

/// The files that make a git folder or lead to one. Each can change the class of the next.
const POINTERS: [&str; 4] = ["HEAD", "commondir", "gitdir", ".git"];

/// Of the versions that the guard has refused before, in one stage. A flood can leave thousands.
const MOST_RETRIED: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// Wherever the link is cut, git has the objects that its other files name.
    FoldersAndObjects,
    Pointers,
    /// It can name more that is protected.
    Configs,
    /// The plain ones come first, for the guard consults the index and the targets of symlinks.
    Files,
    /// The stash or the branch that vouches for a file may be the one that the cell has dropped.
    Refs,
    /// Nothing is deleted whose successor has not come. The guarded ones go while the index is there.
    Deletions,
    DeletedPointers,
    DeletedFolders,
    FilesOverFolders,
}

impl Stage {
    fn of(Move { path, node, over, .. }: &Move) -> Self {
        let is_config = path.ends_with("config") || path.ends_with("config.worktree");
        let is_ref = path.ends_with("packed-refs") || path.iter().any(|name| name == "refs");
        let is_object = path.iter().rev().nth(2).is_some_and(|name| name == "objects")
            && path.iter().rev().nth(1).is_some_and(|name| name.len() == 2 || name == "pack");
        match (node, is_folder(over.as_ref())) {
            (None, true) => Self::DeletedFolders,
            (None, false) if is_pointer(path) => Self::DeletedPointers,
            (None, false) => Self::Deletions,
            _ if is_folder(node.as_ref()) => Self::FoldersAndObjects,
            (_, true) => Self::FilesOverFolders,
            _ if path.ends_with("HEAD") && over.is_some() => Self::Refs,
            _ if is_pointer(path) => Self::Pointers,
            _ if is_config => Self::Configs,
            _ if is_ref => Self::Refs,
            _ if is_object => Self::FoldersAndObjects,
            _ => Self::Files,
        }
    }
}

fn is_pointer(path: &Path) -> bool {
    POINTERS.iter().any(|name| path.ends_with(name))
}

/// An outer git folder comes before those in it, and all before the `.git` that leads there. The
/// `HEAD` of a linked work tree counts in the repository that its `commondir` names.
fn turn_of_pointer(path: &Path) -> impl Ord + use<> {
    let is_linked = path.iter().rev().nth(2).is_some_and(|name| name == "worktrees");
    (path.ends_with(".git"), path.iter().count(), path.ends_with("HEAD") == is_linked)
}

impl Area {
    /// As [`Self::harvest`], and the journal keeps what the workspace had.
    pub(super) async fn harvest_on_record(
        &self,
        moves: &mut [Move],
        worker: &mut Worker,
    ) -> Result<()> {
        let is_workspace = worker.walls.consult(|guard| guard.places().workspace == self.root);
        let Some(errands) = worker.walls.errands().filter(|_| is_workspace) else {
            return self.harvest(moves, worker).await;
        };
        let paths = moves.iter().map(|one| one.aside.as_ref().unwrap_or(&one.path).clone());
        let (harvesting, note) = errands.before_harvest(paths.collect()).await;
        worker.notes.extend(note);
        let harvested = self.harvest(moves, worker).await;
        errands.after_harvest(harvesting).await;
        harvested
    }

    /// After an error, the moves that have an outcome were made all the same.
    async fn harvest(&self, moves: &mut [Move], worker: &mut Worker) -> Result<()> {
        carry::require_room(moves, &self.near);
        carry::sort(moves);
        if !self.is_guarded() {
            return carry::fetch(moves, &self.near, &self.far, worker.awaited, |_, _| Ok(())).await;
        }
        // The record is to take what lands for the cell's doing.
        let _work = worker.walls.begin_work();
        moves.sort_by_cached_key(Stage::of);
        let mut begin = 0;
        while let Some(stage) = moves.get(begin).map(Stage::of) {
            let end = moves.partition_point(|one| Stage::of(one) <= stage);
            if stage >= Stage::Deletions {
                carry::hold_sources(moves);
            }
            let these = &mut moves[std::mem::replace(&mut begin, end)..end];
            match stage {
                Stage::Pointers => these.sort_by_key(|one| turn_of_pointer(&one.path)),
                Stage::DeletedPointers => these.sort_by_key(|one| {
                    Reverse((one.path.ends_with(".git"), one.path.iter().count()))
                }),
                _ => {}
            }
            self.take_stage(stage, these, worker).await?;
        }
        Ok(())
    }

    async fn take_stage(
        &self,
        stage: Stage,
        moves: &mut [Move],
        worker: &mut Worker,
    ) -> Result<()> {
        let Worker { walls, notes, awaited, .. } = worker;
        // These make other paths protected, which an undo or another cell may be about to write.
        let is_link = |one: &Move| {
            one.node.as_ref().is_some_and(|it| matches!(it.kind, NodeKind::Symlink(_)))
        };
        let _names = if stage == Stage::Pointers || moves.iter().any(is_link) {
            let places = walls.consult(|guard| guard.places().clone());
            Some(spawn_blocking(move || NamesLocked::wait(&places)).await??)
        } else {
            None
        };
        walls.settle();
        moves.iter_mut().try_for_each(|one| self.prepare(one, walls, notes))?;
        moves.sort_by_key(|one| one.intake == Intake::Judged);
        let (plain, judged) =
            moves.split_at_mut(moves.partition_point(|one| one.intake != Intake::Judged));
        let is_retried = |one: &&mut Move| self.stuck.get(&one.path) == Some(&one.node);
        let surplus = judged.iter_mut().filter(is_retried).skip(MOST_RETRIED);
        surplus.for_each(|one| one.fail("the guard has refused it"));
        let announce = |path: &Path, bytes: &[u8]| {
            walls.act(|guard| guard.expect(&self.root.join(path), bytes))
        };
        let take = |one: &Move, bytes| self.receive(one, bytes, walls, notes);
        if stage == Stage::Deletions {
            carry::gather(judged, &self.far, *awaited, take).await?;
            return carry::fetch(plain, &self.near, &self.far, *awaited, announce).await;
        }
        carry::fetch(plain, &self.near, &self.far, *awaited, announce).await?;
        if !plain.is_empty() && !judged.is_empty() {
            walls.settle();
        }
        carry::gather(judged, &self.far, *awaited, take).await
    }

    /// Finds how `one` is to land, and fails it if it cannot.
    fn prepare(&self, one: &mut Move, walls: &Walls, notes: &mut Vec<String>) -> Result<()> {
        one.intake = walls.consult(|guard| self.intake(one, guard));
        match one.intake {
            _ if one.outcome.is_some() => {}
            Intake::Barred => one.fail("the host takes nothing of its kind at that path"),
            Intake::Judged if one.size() > Guard::LARGEST_RECEIVED => {
                let most = Guard::LARGEST_RECEIVED >> 20;
                one.fail(&format!("its path is private or protected, and it is over {most} MiB"));
            }
            // The guard has the say on the file that a folder replaces.
            Intake::Judged if is_folder(one.node.as_ref()) => {
                let removal = Move::new(one.path.clone(), None, one.over.take());
                let removed = self.receive(&removal, Vec::new(), walls, notes)?;
                one.outcome = removed.err().map(Err);
                if self.near.tree().get(&one.path).is_some() {
                    one.fail("the host has a protected file in its place");
                }
                one.intake = Intake::Plain;
            }
            _ => {}
        }
        Ok(())
    }

    fn intake(&self, Move { path, node, over, aside, .. }: &Move, guard: &Guard) -> Intake {
        let of = |path: &Path, node: &Node| match guard.intake(&self.root.join(path), node) {
            Intake::Plain | Intake::Announced if is_pointer(path) && !is_folder(Some(node)) => {
                Intake::Judged
            }
            intake if is_mark(Some(node)) => intake.max(Intake::Judged),
            intake => intake,
        };
        let new =
            node.iter().flat_map(|it| aside.iter().chain([path]).map(move |path| of(path, it)));
        // What the host's file holds is of no account.
        let old = over.iter().map(|it| of(path, it)).filter(|it| *it != Intake::Announced);
        new.chain(old).max().unwrap_or(Intake::Plain)
    }

    /// Hands one change to the guard. The outer error ends the cell.
    fn receive(
        &self,
        one: &Move,
        bytes: Vec<u8>,
        walls: &Walls,
        notes: &mut Vec<String>,
    ) -> Result<Result<Landed, Miss>> {
        let merged = one.rebase.as_ref().and_then(|rebase| rebase.apply(&bytes));
        let merged = one.node.as_ref().zip(merged).map(|(node, text)| version_of(node, text));
        let version = one.node.as_ref().map(|node| version_of(node, bytes));
        let is_needless = || {
            let marked = mark(version.as_ref(), None);
            has_content_of(&marked, one.over.as_ref(), &one.path, &mut self.near.tree())
        };
        if one.aside.is_some() && is_needless() {
            return Ok(Ok(Landed::Needless));
        }
        let path = one.aside.as_ref().unwrap_or(&one.path);
        if let Err(miss) = self.make_way(path) {
            return Ok(Err(miss));
        }
        let wanted = merged.as_ref().or(version.as_ref());
        let outcome = walls.act(|guard| guard.receive(&self.root.join(path), wanted))?;
        let host = self.near.tree().look_again(path);
        Ok(match outcome {
            Err(why) if version.is_some() => Err(Miss::Failed(why.trim_end_matches('.').into())),
            Ok(Outcome::CellOnly) => host.map(Landed::Now),
            // Where the host keeps a file that the cell has removed, the copy gets it back.
            outcome => {
                notes.extend(outcome.err());
                host.map(|host| Landed::Now(Some(mark(version.as_ref(), host.as_ref()))))
            }
        })
    }

    /// Fails if the host's side has changed `path` since the plan, and removes an empty folder there.
    fn make_way(&self, path: &Path) -> Result<(), Miss> {
        let mut tree = self.near.tree();
        tree.require_unchanged(path)?;
        let Some(folder) = tree.get(path).filter(|it| is_folder(Some(it))).cloned() else {
            return Ok(());
        };
        let (path, over) = (WirePath::new(path), Some(folder));
        match tree.apply(&Step { path, over, to: None, offset: 0, bytes: Vec::new() })? {
            Some(_) => Err(Miss::Failed("the host has a folder in its place".into())),
            None => Ok(()),
        }
    }
}
