//! One folder and its copy.

mod harvest;
mod plan;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hotcell_backend::{CopiedFolder, CopySlot};
use hotcell_places::make_private_folder;
use hotcell_protocol::message::{Cover, Miss, Node, NodeKind};
use hotcell_sync::{Found, Tree};
use hotcell_text::{escaped, escaped_path};

use self::plan::Plan;
use super::carry::{self, Landed, Move, Near};
use super::configs::Configs;
use super::far::{Far, Page};
use super::ledger::{Ledger, Pair};
use super::substitute::is_mark;
use super::{SyncExtent, Worker};

/// A pass can call for another: the guard kept the host's version, or a file changed as it was read.
const MOST_PASSES: usize = 3;
/// The most memory that the other side may make us spend on its paths.
const HEAVIEST: usize = 1 << 30;
const TOO_MANY: &str = "the cell has too many files";

pub struct Area {
    root: PathBuf,
    is_one_way: bool,
    near: Near,
    far: Far,
    ledger: Ledger,
    configs: Configs,
    /// What the other side reported, until it is in the ledger.
    reported: Found,
    /// No less than the weight of those two.
    weight: usize,
    /// Paths for the next pass.
    due: BTreeSet<PathBuf>,
    /// Paths that could not be copied, with what was to be. They are noted once, and tried again at
    /// each harvest.
    stuck: Found,
    /// What the guard had hidden at the last pass.
    masked: BTreeMap<PathBuf, Cover>,
}

impl Area {
    pub async fn open(
        CopiedFolder { area, root, scope, is_one_way }: CopiedFolder,
        slot: &CopySlot,
        worker: &Worker,
    ) -> Result<Self> {
        // An earlier cell may have closed its home.
        if scope.is_state()
            && std::fs::set_permissions(&root, PermissionsExt::from_mode(0o700)).is_err()
        {
            make_private_folder(&root)?;
        }
        let tree = Tree::open(&root, scope.clone())
            .with_context(|| format!("cannot open {}", escaped_path(&root)))?;
        let mut ledger = Ledger::load(slot.ledger(&area));
        let far = Far { link: worker.link.clone(), area, scope };
        ledger.describe(far.open(ledger.token.clone()).await?);
        // Each side's first report has all that it holds, so the rest is gone.
        let reported = ledger.pairs().keys().map(|path| (path.clone(), None)).collect();
        let due = ledger.pairs().keys().cloned().collect();
        let (stuck, masked) = Default::default();
        Ok(Self {
            root,
            is_one_way,
            near: Near::new(tree),
            far,
            ledger,
            configs: Configs::default(),
            reported,
            weight: 0,
            due,
            stuck,
            masked,
        })
    }

    pub async fn save(&mut self) -> Result<()> {
        self.ledger.save().await
    }

    pub async fn run(&mut self, extent: SyncExtent, worker: &mut Worker) -> Result<()> {
        if self.is_state() && extent != SyncExtent::Everything {
            return Ok(());
        }
        if extent != SyncExtent::Deliver {
            self.due.extend(self.stuck.keys().cloned());
        }
        for pass in 0..MOST_PASSES {
            self.look_here(worker).await?;
            if self.due.is_empty() && (extent == SyncExtent::Deliver || self.is_one_way || pass > 0)
            {
                break;
            }
            self.look_there().await?;
            if self.due.is_empty() {
                break;
            }
            let plan = self.plan(worker)?;
            self.carry_out(plan, worker).await?;
        }
        Ok(())
    }

    fn is_state(&self) -> bool {
        self.far.scope.is_state()
    }

    /// State has no rules, and neither has what hotcell alone writes.
    fn is_guarded(&self) -> bool {
        !self.is_state() && !self.is_one_way
    }

    async fn look_here(&mut self, worker: &Worker) -> Result<()> {
        let searching = || format!("cannot search {}", escaped_path(&self.root));
        let found = self.near.with(Tree::changes).await?.with_context(searching)?;
        self.due.extend(found.into_keys());
        if !self.is_guarded() {
            return Ok(());
        }
        // After that look, so the guard has judged each file as it was found, and no other version is read.
        worker.walls.settle();
        // The tree has followed its folder, and the guard has not.
        if let Some(why) = worker.walls.lost_folder() {
            bail!(why);
        }
        let within = |path: &PathBuf| Some(path.strip_prefix(&self.root).ok()?.to_owned());
        self.due.extend(worker.walls.take_answered(&self.root).iter().filter_map(within));
        let masked: BTreeMap<_, _> = worker.walls.consult(|guard| {
            guard
                .covers()
                .filter_map(|(path, cover)| Some((within(path)?, cover.clone())))
                .collect()
        });
        let tops = masked.keys().chain(self.masked.keys());
        let changed = tops.filter(|top| masked.get(*top) != self.masked.get(*top));
        let tree = self.near.tree();
        self.due.extend(changed.flat_map(|top| tree.beneath(top)).cloned());
        self.masked = masked;
        Ok(())
    }

    async fn look_there(&mut self) -> Result<()> {
        let mut heard = 0;
        loop {
            let Page { found, more } = self.far.changes().await?;
            let page: usize = found.iter().map(|(path, node)| weight(path, node)).sum();
            heard = with_page(heard, page)?;
            self.weight += page;
            self.due.extend(found.keys().cloned());
            self.reported.extend(found);
            if self.weight > HEAVIEST {
                let settled = self.ledger.pairs().iter().map(|(path, pair)| (path, &pair.there));
                self.weight =
                    settled.chain(&self.reported).map(|(path, node)| weight(path, node)).sum();
            }
            ensure!(self.weight <= HEAVIEST, TOO_MANY);
            if !more {
                return Ok(());
            }
        }
    }

    async fn carry_out(&mut self, plan: Plan, worker: &mut Worker) -> Result<()> {
        let Plan { mut fetch, mut send, mut substitutes } = plan;
        if !fetch.is_empty() {
            let fetched = self.harvest_on_record(&mut fetch, worker).await;
            for one in fetch {
                send.extend(self.fetched(one, worker));
            }
            fetched?;
        }
        send.iter_mut().for_each(|one| one.substitute = substitutes.remove(&one.path));
        let sent = carry::send(&mut send, &self.near, &self.far, worker.awaited).await;
        let mut arrived: Vec<_> = send.iter().map(|one| self.root.join(&one.path)).collect();
        for Move { path, node, outcome, .. } in send {
            match outcome {
                Some(Ok(Landed::Now(there))) => self.settle(&path, Pair { here: node, there }),
                unfinished => self.missed(path, node, unfinished, "copied to the cell", worker),
            }
        }
        if self.is_guarded() {
            // A shield goes with the file that is replaced, and none could be raised on what was not there.
            arrived.sort();
            worker.walls.raise_again(&arrived);
        }
        sent
    }

    /// Returns the move that ends a conflict.
    fn fetched(
        &mut self,
        Move { path, node: there, over, aside, outcome, .. }: Move,
        worker: &mut Worker,
    ) -> Option<Move> {
        match (outcome, aside) {
            (Some(Ok(Landed::Now(here))), None) => {
                // The next pass compares that with what the guard has made of it.
                self.due.extend(is_mark(here.as_ref()).then(|| path.clone()));
                self.settle(&path, Pair { here, there });
            }
            (Some(Ok(Landed::Needless)), _)
                if over.as_ref().map(|it| it.mode) == there.as_ref().map(|it| it.mode) =>
            {
                self.settle(&path, Pair { here: over, there });
            }
            (Some(Ok(landed)), Some(aside)) => {
                if matches!(landed, Landed::Now(_)) {
                    worker.notes.push(format!(
                        "{} is in conflict: both the host and the cell changed it. It has the \
                         host's version, and the cell's is in {}.",
                        self.shown(&path),
                        self.shown(&aside)
                    ));
                    self.due.insert(aside);
                }
                // The cell's version is safe now. The host's counts as changed until it is sent.
                self.settle(&path, Pair { here: None, there: there.clone() });
                return Some(Move::new(path, over, there));
            }
            (unfinished, _) => {
                self.missed(path, there, unfinished, "brought back from the cell", worker)
            }
        }
        None
    }

    fn missed(
        &mut self,
        path: PathBuf,
        node: Option<Node>,
        outcome: Option<Result<Landed, Miss>>,
        what: &str,
        worker: &mut Worker,
    ) {
        let Some(Err(Miss::Failed(why))) = outcome else {
            self.due.insert(path);
            return;
        };
        let note = format!("{} was not {what}: {}.", self.shown(&path), escaped(&why));
        worker.notes.extend(self.stuck.insert(path, node).is_none().then_some(note));
    }

    fn settle(&mut self, path: &Path, pair: Pair) {
        self.ledger.set(path, pair);
        self.reported.remove(path);
        self.stuck.remove(path);
    }

    fn shown(&self, path: &Path) -> String {
        if self.is_state() { escaped_path(&self.root.join(path)) } else { escaped_path(path) }
    }
}

/// Roughly what it takes to keep one path of the other side.
fn weight(path: &Path, node: &Option<Node>) -> usize {
    let target = match node {
        Some(Node { kind: NodeKind::Symlink(to), .. }) => to.as_path().as_os_str().len(),
        _ => 0,
    };
    256 + path.as_os_str().len() + target
}

/// The weight of one report. An empty page counts too, so that no report is endless.
fn with_page(heard: usize, page: usize) -> Result<usize> {
    Some(heard + page.max(1 << 16)).filter(|&all| all <= HEAVIEST).context(TOO_MANY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_ends_at_1_gib_even_if_its_pages_are_empty() {
        let pages = |count, page| (0..count).try_fold(0, |heard, _| with_page(heard, page));
        assert!(pages(1024, 1 << 20).is_ok() && pages(1025, 1 << 20).is_err());
        assert!(pages(16_384, 0).is_ok() && pages(16_385, 0).is_err());
    }
}
