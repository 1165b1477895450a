//! Files that the cell moved to a path which does not come back.
//!
//! To a copy, a move is an arrival and a deletion. If only the deletion were carried out, the host
//! would have the bytes under neither name. Other deletions must go through all the same, so each
//! is matched with its arrival: by the renames that the other side heard of, or else by content.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_guard::{Guard, PathClass};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Node, Piece};
use hotcell_sync::{alike, is_folder};

use super::Area;
use crate::sync::Worker;
use crate::sync::ledger::Pair;

/// How much of two files is compared.
const HEAD: u64 = 64 << 10;
/// How many renames in a row one file is followed through.
const MOST_FOLLOWED: usize = 16;

/// The renames in the copy since the last plan. Each old name has its new ones, with their turns.
#[derive(Default)]
pub struct Renames {
    by_old_name: HashMap<PathBuf, Vec<(usize, PathBuf)>>,
    count: usize,
}

impl Renames {
    pub fn add(&mut self, from: PathBuf, to: PathBuf) {
        self.count += 1;
        self.by_old_name.entry(from).or_default().push((self.count, to));
    }

    /// Where the file that was at `path` is now, if it or a folder above it was renamed.
    fn follow(&self, path: &Path) -> Option<PathBuf> {
        let next = |(turn, path): &(usize, PathBuf)| {
            let renamed = |from: &Path| {
                let all = self.by_old_name.get(from)?;
                let (turn, to) = all.get(all.partition_point(|(its, _)| its <= turn))?;
                Some((*turn, to.iter().chain(path.strip_prefix(from).ok()?).collect()))
            };
            path.ancestors().filter_map(renamed).min()
        };
        let way = std::iter::successors(next(&(0, path.to_owned())), next);
        way.take(MOST_FOLLOWED).last().map(|(_, path)| path)
    }
}

impl Area {
    /// Makes the host's version of each such file count as changed, so that it is kept as in a
    /// conflict. Returns their paths, each with where the cell moved it.
    pub(super) async fn keep_stranded(
        &mut self,
        refused: Vec<(PathBuf, Node)>,
        worker: &Worker,
    ) -> Result<BTreeMap<PathBuf, PathBuf>> {
        let renames = std::mem::take(&mut self.renames);
        let (mut stranded, mut deleted) = (BTreeMap::new(), Vec::new());
        worker.walls.consult(|guard| {
            for (path, now) in &self.reported {
                let Pair { here: Some(here), there: Some(there) } = self.ledger.get(path) else {
                    continue;
                };
                if is_folder(Some(&here)) || alike(now.as_ref(), Some(&there)) {
                    continue;
                }
                match renames.follow(path) {
                    Some(to) if to != *path && self.is_refused(&to, guard) => {
                        stranded.insert(path.clone(), to);
                    }
                    _ if now.is_none() && here.size > 0 => {
                        deleted.push((path.clone(), here, there.inode))
                    }
                    _ => {}
                }
            }
        });
        if !deleted.is_empty() {
            stranded.extend(self.match_contents(deleted, refused).await?);
        }
        for path in stranded.keys() {
            self.ledger.set(path, Pair { here: None, ..self.ledger.get(path) });
        }
        Ok(stranded)
    }

    /// Finds moves that were no rename, or that nobody heard of. `deleted` has the host's file,
    /// and the inode that its copy had. An inode alone is no proof, as the next file often gets it.
    async fn match_contents(
        &self,
        deleted: Vec<(PathBuf, Node, u64)>,
        refused: Vec<(PathBuf, Node)>,
    ) -> Result<Vec<(PathBuf, PathBuf)>> {
        let head = |path: &Path, node: &Node| Piece {
            path: WirePath::new(path),
            node: node.clone(),
            offset: 0,
            length: node.size.min(HEAD) as u32,
        };
        let mut matched = Vec::new();
        for (to, arrived) in refused {
            let may_be_source = |(_, node, inode): &&(PathBuf, Node, u64)| {
                node.size == arrived.size || node.size < arrived.size && *inode == arrived.inode
            };
            let sources = deleted.iter().filter(may_be_source);
            let sources: Vec<_> = sources.map(|(path, node, _)| head(path, node)).collect();
            if sources.is_empty() {
                continue;
            }
            // If it cannot be read, it may be any of them.
            let theirs = self.far.read(vec![head(&to, &arrived)]).await?.pop().and_then(Result::ok);
            let comparing = self.near.with(move |tree| {
                let is_source = |piece: &&Piece| {
                    let ours = tree.read(piece);
                    ours.is_ok_and(|ours| theirs.as_ref().is_none_or(|it| it.starts_with(&ours)))
                };
                let found = sources.iter().filter(is_source);
                found.map(|it| (it.path.as_path().to_owned(), to.clone())).collect::<Vec<_>>()
            });
            matched.extend(comparing.await?);
        }
        Ok(matched)
    }

    /// Whether the copy has something at `path` that may not come back.
    pub(super) fn is_refused(&self, path: &Path, guard: &Guard) -> bool {
        let there = self.reported.get(path).cloned().unwrap_or_else(|| self.ledger.get(path).there);
        self.classify(path, there.as_ref(), guard) != PathClass::Open
    }
}
