//! Moving changes from one side to the other, in batches that leave room for other frames.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Miss, Node, Piece, Step};
use hotcell_sync::{LARGEST_PIECE, Ready, Tree, database_of, is_file, is_folder};

use super::bar::Bar;
use super::far::Far;

/// What a change counts for besides its bytes, in a batch and on the bar.
const OVERHEAD: u64 = 1024;
/// The turn of deletions among the moves.
const DELETION: u8 = 3;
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
        Self { path, node, over, aside: None, outcome: None }
    }

    fn size(&self) -> u64 {
        self.node.as_ref().filter(|node| is_file(Some(node))).map_or(0, |node| node.size)
    }

    /// Wherever the link is cut, git has the objects that its other files name, and nothing was
    /// deleted whose successor has not come.
    fn turn(&self) -> u8 {
        match &self.node {
            node if is_folder(node.as_ref()) => 0,
            None => DELETION,
            _ if is_folder(self.over.as_ref()) => 4,
            _ if self.path.iter().any(|name| name == "objects") => 1,
            _ => 2,
        }
    }

    fn piece(&self, part: Part) -> Option<Piece> {
        let node = self.node.clone().filter(|_| part.length > 0)?;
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
        Step { path: WirePath::new(path), over, to: self.node.clone(), offset: part.offset, bytes }
    }
}

struct Batches {
    next: (usize, u64),
    bar: Bar,
}

impl Batches {
    fn of(moves: &mut [Move], label: &'static str, awaited: bool) -> Self {
        moves.sort_by(|a, b| {
            let by_path = if a.node.is_none() { b.path.cmp(&a.path) } else { a.path.cmp(&b.path) };
            a.turn().cmp(&b.turn()).then(by_path)
        });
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
        match if part.length > 0 { read.next()? } else { Ok(Vec::new()) } {
            Ok(bytes) => return Some((part, one.step(part, bytes))),
            Err(miss) => one.outcome = Some(Err(miss)),
        }
        None
    };
    parts.into_iter().filter_map(step).unzip()
}

/// After an error, the moves that have an outcome were made all the same.
pub async fn send(moves: &mut [Move], near: &Near, far: &Far, awaited: bool) -> Result<()> {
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

/// As [`send`]. State lands only once all of it is here, and a database with all its files or none.
pub async fn fetch(moves: &mut [Move], near: &Near, far: &Far, awaited: bool) -> Result<()> {
    let mut room = near.tree().room().unwrap_or(u64::MAX);
    for one in moves.iter_mut() {
        match room.checked_sub(one.size()) {
            Some(left) => room = left,
            None => {
                one.outcome = Some(Err(Miss::Failed("the host's disk has no room for it".into())))
            }
        }
    }
    if moves.iter().any(|one| matches!(one.outcome, Some(Err(_)))) {
        for deletion in moves.iter_mut().filter(|one| one.node.is_none()) {
            deletion.outcome = Some(Err(Miss::Failed(UNREPLACED.into())));
        }
    }
    let mut batches = Batches::of(moves, "bringing back", awaited);
    let mut held = Vec::new();
    let at_once = !far.scope.is_state();
    // The deletions wait until it is known what has arrived.
    let mut end = moves.partition_point(|one| one.turn() < DELETION);
    loop {
        let Some(parts) = batches.next(&moves[..end]) else {
            if std::mem::replace(&mut end, moves.len()) == moves.len() {
                break;
            }
            hold_sources(moves);
            continue;
        };
        let read = far.read(pieces(moves, &parts)).await?;
        let (parts, steps) = steps(moves, parts, read);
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
fn hold_sources(moves: &mut [Move]) {
    let stamp = |node: &Option<Node>| {
        node.as_ref().filter(|node| is_file(Some(node))).map(|node| (node.size, node.mtime))
    };
    let missed = moves.iter().filter(|one| matches!(one.outcome, Some(Err(_))));
    let missed: HashSet<_> = missed.filter_map(|one| stamp(&one.node)).collect();
    for deletion in moves.iter_mut().filter(|one| one.node.is_none()) {
        if stamp(&deletion.over).is_some_and(|stamp| missed.contains(&stamp)) {
            deletion.outcome = Some(Err(Miss::Failed(UNREPLACED.into())));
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
