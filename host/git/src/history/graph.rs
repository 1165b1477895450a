//! Walks the commits from the logged tips, newest first, and keeps its progress between questions.
//!
//! A commit's label is the index of the earliest log entry that is known to reach it. Labels only
//! fall, and a commit whose label fell waits in the queue to pass it on to its parents. So a
//! host's label is final enough once no commit with an earlier label of a cell's waits. That holds
//! whatever dates a cell gave its commits.

use std::collections::{BTreeSet, BinaryHeap, HashMap};
use std::time::Instant;

use gix_hash::ObjectId;

use super::formats;
use super::log::{Entry, Side};
use super::trees::{Trees, Version};
use crate::objects::{Kind, Store};

/// How many commits are read besides the tips.
const MOST_COMMITS: usize = 20_000;
/// A walk that has reached that bound starts anew once the log has grown by so many entries.
const ENTRIES_UNTIL_RESTART: usize = 16;
/// How many it may read for each entry until then, so that new tips are still followed.
const COMMITS_FOR_AN_ENTRY: usize = 256;
/// A commit with more is taken for unreadable.
const MOST_PARENTS: usize = 128;

#[derive(Default)]
pub struct Graph {
    /// In the order in which they were found.
    nodes: Vec<Node>,
    numbers: HashMap<ObjectId, usize>,
    /// The dates and numbers of the nodes that wait.
    queue: BinaryHeap<(i64, usize)>,
    /// The labels and numbers of those among them whose label is a cell's.
    waiting_cells: BTreeSet<(usize, usize)>,
    /// The nodes that could not be read, and those of them to try again.
    missing: Vec<usize>,
    retries: Vec<usize>,
    /// How many entries of the log have a node, and how many it had at the last question.
    entered: usize,
    known: usize,
    first_cell: Option<usize>,
    /// How many nodes are no tips, and the log's length when they became too many.
    ancestors: usize,
    full_at: Option<usize>,
    trees: Trees,
}

struct Node {
    id: ObjectId,
    label: usize,
    waits: bool,
    /// None for an object that cannot be read, and for a tag, whose target is its parent.
    tree: Option<ObjectId>,
    parents: Vec<ObjectId>,
    time: i64,
}

impl Graph {
    /// Whether a commit of the host's side vouches for `version`. `log` only ever grows.
    pub fn vouches(
        &mut self,
        log: &[Entry],
        store: &mut Store,
        version: &Version<'_>,
        deadline: Instant,
    ) -> bool {
        if !self.enter(log, store, deadline) {
            return false;
        }
        // The labels and numbers of later commits that brought the version in.
        let mut candidates = BTreeSet::new();
        let mut unexamined: Vec<_> = (0..self.nodes.len()).rev().collect();
        while Instant::now() < deadline {
            if let Some(number) = unexamined.pop() {
                let Node { label, tree, .. } = self.nodes[number];
                let has = |tree| self.trees.has(store, tree, version) == Some(true);
                if log[label].1 == Side::Cell || !tree.is_some_and(has) {
                    continue;
                }
                if self.first_cell.is_none_or(|first| label < first) {
                    return true;
                }
                if !self.inherits(number, store, version) {
                    candidates.insert((label, number));
                }
                continue;
            }
            // One whose label has fallen was examined again, and has a new place if it deserves one.
            while candidates.first().is_some_and(|&(label, at)| self.nodes[at].label != label) {
                candidates.pop_first();
            }
            let earliest_cell = self.waiting_cells.first().map_or(usize::MAX, |(label, _)| *label);
            if candidates.first().is_some_and(|(label, _)| *label < earliest_cell) {
                return true;
            }
            if !self.step(log, store, &mut unexamined) {
                break;
            }
        }
        false
    }

    /// Gives each entry of the log a node. False if there was no time for all.
    fn enter(&mut self, log: &[Entry], store: &mut Store, deadline: Instant) -> bool {
        if self.full_at.is_some_and(|length| log.len() >= length + ENTRIES_UNTIL_RESTART) {
            *self = Self { trees: std::mem::take(&mut self.trees), ..Self::default() };
        }
        // A ref can be written before its commit is.
        if std::mem::replace(&mut self.known, log.len()) != log.len() {
            self.retries.append(&mut self.missing);
        }
        while Instant::now() < deadline {
            if let Some(number) = self.retries.pop() {
                self.read(number, store);
                self.enqueue(number, log);
            } else if let Some(&(id, side)) = log.get(self.entered) {
                self.first_cell = self.first_cell.or((side == Side::Cell).then_some(self.entered));
                self.reach(id, self.entered, log, store);
                self.entered += 1;
            } else {
                return true;
            }
        }
        false
    }

    /// Passes on the label of the newest commit that waits. False if the walk is at its end.
    fn step(&mut self, log: &[Entry], store: &mut Store, changed: &mut Vec<usize>) -> bool {
        if self.ancestors >= MOST_COMMITS {
            let growth = log.len() - *self.full_at.get_or_insert(log.len());
            if self.ancestors >= MOST_COMMITS + growth * COMMITS_FOR_AN_ENTRY {
                return false;
            }
        }
        let Some((_, number)) = self.queue.pop() else { return false };
        self.nodes[number].waits = false;
        self.waiting_cells.remove(&(self.nodes[number].label, number));
        let (label, count) = (self.nodes[number].label, self.nodes.len());
        for parent in self.nodes[number].parents.clone() {
            changed.extend(self.reach(parent, label, log, store));
        }
        self.ancestors += self.nodes.len() - count;
        true
    }

    /// Notes that the entry `label` reaches `id`. Gives the node's number if that is news.
    fn reach(
        &mut self,
        id: ObjectId,
        label: usize,
        log: &[Entry],
        store: &mut Store,
    ) -> Option<usize> {
        let number = *self.numbers.entry(id).or_insert(self.nodes.len());
        match self.nodes.get_mut(number) {
            Some(node) if node.label <= label => return None,
            Some(node) => {
                self.waiting_cells.remove(&(std::mem::replace(&mut node.label, label), number));
            }
            None => {
                self.nodes.push(Node {
                    id,
                    label,
                    waits: false,
                    tree: None,
                    parents: vec![],
                    time: 0,
                });
                self.read(number, store);
            }
        }
        self.enqueue(number, log);
        Some(number)
    }

    fn enqueue(&mut self, number: usize, log: &[Entry]) {
        let node = &mut self.nodes[number];
        if node.parents.is_empty() {
            return;
        }
        if !std::mem::replace(&mut node.waits, true) {
            self.queue.push((node.time, number));
        }
        if log[node.label].1 == Side::Cell {
            self.waiting_cells.insert((node.label, number));
        }
    }

    fn read(&mut self, number: usize, store: &mut Store) {
        let node = &mut self.nodes[number];
        let Some(object) = store.read(&node.id) else { return self.missing.push(number) };
        if object.kind == Kind::Tag {
            (node.parents, node.time) =
                (Vec::from_iter(formats::tagged(&object.content)), i64::MAX);
        } else if object.kind == Kind::Commit
            && let Some(commit) = formats::commit(&object.content)
            && commit.parents.len() <= MOST_PARENTS
        {
            (node.tree, node.parents, node.time) = (Some(commit.tree), commit.parents, commit.time);
        }
    }

    /// Whether a parent of this commit may have the version. One that cannot be read may, or else a
    /// cell could make its version the host's by removing an object.
    fn inherits(&mut self, number: usize, store: &mut Store, version: &Version<'_>) -> bool {
        self.nodes[number].parents.iter().any(|parent| {
            let tree = match self.numbers.get(parent) {
                Some(&known) => self.nodes[known].tree,
                None => {
                    let commit = store.read(parent).filter(|object| object.kind == Kind::Commit);
                    commit.and_then(|it| formats::commit(&it.content)).map(|it| it.tree)
                }
            };
            tree.and_then(|tree| self.trees.has(store, tree, version)) != Some(false)
        })
    }
}
