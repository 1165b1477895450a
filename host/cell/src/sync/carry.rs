//! Moving changes from one side to the other, in batches that leave room for other frames.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use hotcell_guard::Intake;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Miss, Node, Piece, Step};
use hotcell_sync::{LARGEST_PIECE, Ready, Tree, database_of, is_file, is_folder};

use super::bar::Bar;
use super::configs::Rebase;
use super::far::Far;
use super::substitute::Substitute;

/// What a change counts for besides its bytes, in a batch and on the bar.
const OVERHEAD: u64 = 1024;
const UNREPLACED: &str = "what replaces it may not have come back";

/// The host's side. Slow work on it has a thread, so that the heartbeat goes on.
#[derive(Clone)]
pub struct Near(Arc<Mutex<Tree>>);

impl Near {
    pub fn new(tree: Tree) -> Self {
        Self(Arc::new(Mutex::new(tree)))
    }

    pub fn tree(&self) -> MutexGuard<'_, Tree> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tree) -> T + Send + 'static,
    ) -> Result<T> {
        let near = self.clone();
        Ok(tokio::task::spawn_blocking(move || work(&mut near.tree())).await?)
    }
}

pub struct Move {
    pub path: PathBuf,
    /// What the source has.
    pub node: Option<Node>,
    /// What the destination has.
    pub over: Option<Node>,
    /// A new name to land under instead, unless the two files turn out alike.
    pub aside: Option<PathBuf>,
    /// What is sent in the place of the host's file.
    pub substitute: Option<Substitute>,
    /// For a configuration that the host has changed too.
    pub rebase: Option<Rebase>,
    /// How it may land on the host.
    pub intake: Intake,
    /// Absent until it is over.
    pub outcome: Option<Result<Landed, Miss>>,
}

pub enum Landed {
    /// What the destination has now.
    Now(Option<Node>),
    /// It had these bytes already.
    Needless,
}

/// Some bytes of the move with this index.
#[derive(Clone, Copy)]
struct Part {
    index: usize,
    offset: u64,
    length: u64,
}

impl Move {
    pub fn new(path: PathBuf, node: Option<Node>, over: Option<Node>) -> Self {
        Self {
            path,
            node,
            over,
            aside: None,
            substitute: None,
            rebase: None,
            intake: Intake::Plain,
            outcome: None,
        }
    }

    pub fn size(&self) -> u64 {
        self.carried().filter(|node| is_file(Some(node))).map_or(0, |node| node.size)
    }

    pub fn fail(&mut self, why: &str) {
        self.outcome = Some(Err(Miss::Failed(why.into())));
    }

    fn carried(&self) -> Option<&Node> {
        self.substitute.as_ref().map(|it| &it.node).or(self.node.as_ref())
    }

    /// Wherever the link is cut, git has the objects that its other files name, and nothing was
    /// deleted whose successor has not come.
    fn turn(&self) -> u8 {
        match &self.node {
            node if is_folder(node.as_ref()) => 0,
            None => 3,
            _ if is_folder(self.over.as_ref()) => 4,
            _ if self.path.iter().any(|name| name == "objects") => 1,
            _ => 2,
        }
    }

    fn piece(&self, part: Part) -> Option<Piece> {
        let node = self.node.clone().filter(|_| part.length > 0 && self.substitute.is_none())?;
        Some(Piece {
            path: WirePath::new(&self.path),
            node,
            offset: part.offset,
            length: part.length as u32,
        })
    }

    fn step(&self, part: Part, bytes: Vec<u8>) -> Step {
        let (path, over) =
            self.aside.as_ref().map_or((&self.path, self.over.clone()), |aside| (aside, None));
        Step {
            path: WirePath::new(path),
            over,
            to: self.carried().cloned(),
            offset: part.offset,
            bytes,
        }
    }
}

struct Batches {
    next: (usize, u64),
    bar: Bar,
}

impl Batches {
    fn of(moves: &[Move], label: &'static str, awaited: bool) -> Self {
        let total = moves
            .iter()
            .fold(0, |sum: u64, one| sum.saturating_add(one.size()).saturating_add(OVERHEAD));
        Self { next: (0, 0), bar: Bar::new(label, total, awaited) }
    }

    fn next(&mut self, moves: &[Move]) -> Option<Vec<Part>> {
        let (mut parts, mut room) = (Vec::new(), u64::from(LARGEST_PIECE));
        while let Some(one) = moves.get(self.next.0).filter(|_| room > 0) {
            let (index, offset) = self.next;
            let rest = one.size() - offset;
            let length = if one.outcome.is_none() { rest.min(room) } else { rest };
            self.next = if length == rest { (index + 1, 0) } else { (index, offset + length) };
            self.bar.advance(length.saturating_add(OVERHEAD));
            if one.outcome.is_none() {
                parts.push(Part { index, offset, length });
                room = room.saturating_sub(length + OVERHEAD);
            }
        }
        Some(parts).filter(|parts| !parts.is_empty())
    }
}

/// Puts a folder before what is made in it, and after what is deleted from it.
pub fn sort(moves: &mut [Move]) {
    moves.sort_by(|a, b| {
        let by_path = if a.node.is_none() { b.path.cmp(&a.path) } else { a.path.cmp(&b.path) };
        a.turn().cmp(&b.turn()).then(by_path)
    });
}

fn pieces(moves: &[Move], parts: &[Part]) -> Vec<Piece> {
    parts.iter().filter_map(|&part| moves[part.index].piece(part)).collect()
}

/// The steps for the parts whose bytes could be read. `read` has an item for each of their pieces.
fn steps(
    moves: &mut [Move],
    parts: Vec<Part>,
    read: Vec<Result<Vec<u8>, Miss>>,
) -> (Vec<Part>, Vec<Step>) {
    let mut read = read.into_iter();
    let step = |part: Part| {
        let one = &mut moves[part.index];
        let bytes = match &one.substitute {
            _ if part.length == 0 => Ok(Vec::new()),
            Some(it) => Ok(it.bytes[part.offset as usize..][..part.length as usize].to_vec()),
            None => read.next()?,
        };
        match bytes {
            Ok(bytes) => return Some((part, one.step(part, bytes))),
            Err(miss) => one.outcome = Some(Err(miss)),
        }
        None
    };
    parts.into_iter().filter_map(step).unzip()
}

/// After an error, the moves that have an outcome were made all the same.
pub async fn send(moves: &mut [Move], near: &Near, far: &Far, awaited: bool) -> Result<()> {
    sort(moves);
    let mut batches = Batches::of(moves, "copying in", awaited);
    while let Some(parts) = batches.next(moves) {
        let pieces = pieces(moves, &parts);
        let read =
            near.with(move |tree| pieces.iter().map(|piece| tree.read(piece)).collect()).await?;
        let (parts, steps) = steps(moves, parts, read);
        for (part, applied) in parts.into_iter().zip(far.apply(steps).await?) {
            let one = &mut moves[part.index];
            if applied.is_err() || part.offset + part.length == one.size() {
                one.outcome = Some(applied.map(Landed::Now));
            }
        }
    }
    Ok(())
}

/// Fails the files that the host's disk has no room for, and then every deletion too.
pub fn require_room(moves: &mut [Move], near: &Near) {
    let (mut room, mut is_short) = (near.tree().room().unwrap_or(u64::MAX), false);
    for one in moves.iter_mut() {
        match room.checked_sub(one.size()) {
            Some(left) => room = left,
            None => {
                one.fail("the host's disk has no room for it");
                is_short = true;
            }
        }
    }
    moves
        .iter_mut()
        .filter(|one| is_short && one.node.is_none())
        .for_each(|it| it.fail(UNREPLACED));
}

/// Adds the bytes of `step` to those `so_far`, and returns them all if it is the last of its file.
fn completed(so_far: &mut Vec<u8>, step: &Step, size: u64) -> Option<Vec<u8>> {
    so_far.truncate(step.offset as usize);
    so_far.extend(&step.bytes);
    (so_far.len() as u64 == size).then(|| std::mem::take(so_far))
}

/// Reads each file whole and in order, and has `take` settle it. Nothing is written to the host.
pub async fn gather(
    moves: &mut [Move],
    far: &Far,
    awaited: bool,
    mut take: impl FnMut(&Move, Vec<u8>) -> Result<Result<Landed, Miss>>,
) -> Result<()> {
    let (mut batches, mut so_far) = (Batches::of(moves, "bringing back", awaited), Vec::new());
    while let Some(parts) = batches.next(moves) {
        let read = far.read(pieces(moves, &parts)).await?;
        let (parts, steps) = steps(moves, parts, read);
        for (part, step) in parts.into_iter().zip(steps) {
            let one = &mut moves[part.index];
            if let Some(bytes) = completed(&mut so_far, &step, one.size()) {
                one.outcome = Some(take(one, bytes)?);
                tokio::task::yield_now().await;
            }
        }
    }
    Ok(())
}

/// As [`send`], but in the order given. State lands only once all of it is here, and a database
/// with all its files or none.
pub async fn fetch(
    moves: &mut [Move],
    near: &Near,
    far: &Far,
    awaited: bool,
    mut announce: impl FnMut(&Path, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut batches = Batches::of(moves, "bringing back", awaited);
    let (mut held, mut so_far) = (Vec::new(), Vec::new());
    let at_once = !far.scope.is_state();
    while let Some(parts) = batches.next(moves) {
        let read = far.read(pieces(moves, &parts)).await?;
        let (parts, steps) = steps(moves, parts, read);
        for (one, step) in parts.iter().map(|part| &moves[part.index]).zip(&steps) {
            if one.intake == Intake::Announced
                && one.size() > 0
                && let Some(bytes) = completed(&mut so_far, step, one.size())
            {
                announce(step.path.as_path(), &bytes)?;
            }
        }
        let rivals: Vec<_> = parts.iter().map(|part| rival(&moves[part.index])).collect();
        let take = |tree: &mut Tree, step: &Step, rival: Option<PathBuf>, at_once| match tree
            .stage(step)
        {
            Ok(Some(ready)) if at_once => (Some(land(tree, ready, rival.as_deref())), None),
            Ok(ready) => (None, ready),
            Err(miss) => (Some(Err(miss)), None),
        };
        let taken: Vec<_> = near
            .with(move |tree| {
                steps
                    .iter()
                    .zip(rivals)
                    .map(|(step, rival)| take(tree, step, rival, at_once))
                    .collect()
            })
            .await?;
        for (part, (outcome, ready)) in parts.into_iter().zip(taken) {
            moves[part.index].outcome = outcome;
            held.extend(ready.map(|ready| (part.index, ready)));
        }
    }
    if at_once {
        return Ok(());
    }
    hold_sources(moves);
    let missed = moves.iter().filter(|one| matches!(one.outcome, Some(Err(_))));
    let broken: HashSet<_> = missed.map(|one| database_of(&one.path)).collect();
    held.retain(|(index, _)| !broken.contains(&database_of(&moves[*index].path)));
    let held: Vec<_> =
        held.into_iter().map(|(index, ready)| (index, ready, rival(&moves[index]))).collect();
    let land_all = |tree: &mut Tree| -> Vec<_> {
        held.into_iter()
            .map(|(index, ready, rival)| (index, land(tree, ready, rival.as_deref())))
            .collect()
    };
    for (index, outcome) in near.with(land_all).await? {
        moves[index].outcome = Some(outcome);
    }
    Ok(())
}

/// Fails the deletion of each file that was renamed to one which has not arrived. A rename keeps
/// the size and the time.
pub fn hold_sources(moves: &mut [Move]) {
    let stamp = |node: &Option<Node>| {
        node.as_ref().filter(|node| is_file(Some(node))).map(|node| (node.size, node.mtime))
    };
    let missed = moves.iter().filter(|one| matches!(one.outcome, Some(Err(_))));
    let missed: HashSet<_> = missed.filter_map(|one| stamp(&one.node)).collect();
    for deletion in moves.iter_mut().filter(|one| one.node.is_none()) {
        if stamp(&deletion.over).is_some_and(|stamp| missed.contains(&stamp)) {
            deletion.fail(UNREPLACED);
        }
    }
}

/// The host's file that a conflicting one is compared with.
fn rival(one: &Move) -> Option<PathBuf> {
    one.aside.as_ref().map(|_| one.path.clone())
}

fn land(tree: &mut Tree, ready: Ready, rival: Option<&Path>) -> Result<Landed, Miss> {
    if rival.is_some_and(|rival| tree.has_bytes_of(rival, &ready)) {
        return Ok(Landed::Needless);
    }
    tree.land(ready).map(Landed::Now)
}
