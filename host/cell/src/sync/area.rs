//! One folder and its copy.

mod refused;
mod stranded;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hotcell_backend::{CopiedFolder, CopySlot};
use hotcell_fs::random_name;
use hotcell_guard::{Guard, PathClass};
use hotcell_places::make_private_folder;
use hotcell_protocol::message::{Miss, Node, NodeKind};
use hotcell_sync::{Found, Tree, alike, database_files, database_of, is_folder};
use hotcell_text::{escaped, escaped_path};

use self::stranded::Renames;
use super::carry::{self, Landed, Move, Near};
use super::far::{Far, Page};
use super::ledger::{Ledger, Pair};
use super::verdict::{Verdict, outward, verdict};
use super::{SyncExtent, Worker};

/// A pass can call for another: the guard mends what landed, or a file changed as it was read.
const MOST_PASSES: usize = 3;
/// The most memory that the other side may make us spend on its paths.
const HEAVIEST: usize = 1 << 30;
const TOO_MANY: &str = "the cell has too many files";

pub struct Area {
    root: PathBuf,
    near: Near,
    far: Far,
    ledger: Ledger,
    /// What the other side reported, until it is in the ledger.
    reported: Found,
    /// No less than the weight of those two.
    weight: usize,
    renames: Renames,
    /// Paths for the next pass.
    due: BTreeSet<PathBuf>,
    /// Paths that could not be copied. They are noted once, and tried again at each harvest.
    stuck: BTreeSet<PathBuf>,
    /// What the guard had hidden at the last pass.
    masked: BTreeSet<PathBuf>,
}

#[derive(Default)]
struct Plan {
    fetch: Vec<Move>,
    send: Vec<Move>,
}

impl Area {
    pub async fn open(
        CopiedFolder { area, root, scope }: CopiedFolder,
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
            near: Near::new(tree),
            far,
            ledger,
            reported,
            weight: 0,
            renames: Renames::default(),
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
            self.due.extend(self.stuck.iter().cloned());
        }
        for pass in 0..MOST_PASSES {
            self.look_here(worker).await?;
            if self.due.is_empty() && (extent == SyncExtent::Deliver || pass > 0) {
                break;
            }
            self.look_there().await?;
            if self.due.is_empty() {
                break;
            }
            let refused = self.refused_files(worker);
            let copied = self.copy_refused(&refused, worker).await?;
            let stranded = self.keep_stranded(refused, worker).await?;
            let plan = self.plan(&stranded, &copied, worker)?;
            self.carry_out(plan, worker).await?;
        }
        Ok(())
    }

    fn is_state(&self) -> bool {
        self.far.scope.is_state()
    }

    async fn look_here(&mut self, worker: &Worker) -> Result<()> {
        let searching = || format!("cannot search {}", escaped_path(&self.root));
        let found = self.near.with(Tree::changes).await?.with_context(searching)?;
        self.due.extend(found.into_keys());
        if self.is_state() {
            return Ok(());
        }
        // After that look, so the guard has judged each file as it was found, and no other version is read.
        worker.walls.settle();
        // The tree has followed its folder, and the guard has not.
        if let Some(why) = worker.walls.lost_folder() {
            bail!(why);
        }
        let within = |path: &PathBuf| Some(path.strip_prefix(&self.root).ok()?.to_owned());
        let masked: BTreeSet<_> =
            worker.walls.consult(|guard| guard.masked().filter_map(within).collect());
        let tree = self.near.tree();
        self.due.extend(
            masked.symmetric_difference(&self.masked).flat_map(|top| tree.beneath(top)).cloned(),
        );
        self.masked = masked;
        Ok(())
    }

    async fn look_there(&mut self) -> Result<()> {
        let mut heard = 0;
        loop {
            let Page { found, renames, more } = self.far.changes().await?;
            let page: usize = found.iter().map(|(path, node)| weight(path, node)).sum();
            let names = renames.iter().map(|(from, to)| weight(from, &None) + weight(to, &None));
            heard = with_page(heard, page + names.sum::<usize>())?;
            renames.into_iter().for_each(|(from, to)| self.renames.add(from, to));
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

    fn plan(
        &mut self,
        stranded: &BTreeMap<PathBuf, PathBuf>,
        copied: &BTreeMap<PathBuf, String>,
        worker: &mut Worker,
    ) -> Result<Plan> {
        let mut plan = Plan::default();
        // One for all, so that the files of a database keep together.
        let suffix = format!("conflict-{}", &random_name()?[..6]);
        let Worker { walls, notes, .. } = worker;
        walls.consult(|guard| {
            for path in std::mem::take(&mut self.due) {
                let kept = stranded.get(&path).map(|to| {
                    let (path, to) = (self.shown(&path), self.shown(to));
                    format!("{path} is kept, because the cell moved it to {to}, which is not brought back.")
                });
                let copy = copied.get(&path).map_or(String::new(), |it| format!(" {it}"));
                let note = kept.or(self.decide(path, &suffix, guard, &mut plan));
                notes.extend(note.map(|note| note + &copy));
            }
        });
        Ok(plan)
    }

    /// Returns a note, if the path deserves one.
    fn decide(
        &mut self,
        path: PathBuf,
        suffix: &str,
        guard: &Guard,
        plan: &mut Plan,
    ) -> Option<String> {
        let before = self.ledger.get(&path);
        let there = self.reported.get(&path).unwrap_or(&before.there).clone();
        let (here, class) = self.here(&path, guard);
        let changed_there = !alike(there.as_ref(), before.there.as_ref());
        let (mut class, mut entangled) = (class, false);
        if changed_there {
            class = class.max(self.classify(&path, there.as_ref(), guard));
            let is_changed = |other: &PathBuf| {
                *other != path
                    && !alike(
                        self.here(other, guard).0.as_ref(),
                        self.ledger.get(other).here.as_ref(),
                    )
            };
            entangled = database_files(&database_of(&path)).iter().any(is_changed);
        }
        // A lock of git's means nothing on another machine, and would be left behind by a cut.
        let is_lock = path.extension().is_some_and(|end| end == "lock")
            && !is_folder(here.as_ref().or(there.as_ref()))
            && (self.root.ends_with(".git") || path.iter().any(|name| name == ".git"));
        let now = Pair { here, there };
        let verdict =
            if is_lock { Verdict::Agreed } else { verdict(&before, &now, class, entangled) };

        let rule = if class == PathClass::Protected { "protected" } else { "private" };
        let is_folder = is_folder(now.here.as_ref().or(now.there.as_ref()));
        let note = match verdict {
            Verdict::Undo if !is_folder => {
                Some(format!("is {rule}, so the cell's change to it was undone"))
            }
            Verdict::Leave if !is_folder => Some(format!(
                "is {rule}, so the cell's version stays on the other machine and is not brought back"
            )),
            Verdict::Revive if !is_folder => Some(
                "is in conflict: the host deleted it and the cell changed it, so it is kept".into(),
            ),
            Verdict::Retain if !is_folder => Some(
                "is in conflict: the cell deleted it and the host changed it, so it is kept".into(),
            ),
            _ => None,
        };
        let note = note
            .filter(|_| !self.stuck.contains(&path))
            .map(|what| format!("{} {what}.", self.shown(&path)));
        match verdict {
            Verdict::Unchanged | Verdict::Agreed | Verdict::Leave => self.settle(&path, now),
            Verdict::Send | Verdict::Undo | Verdict::Retain => {
                plan.send.push(Move::new(path, now.here, now.there))
            }
            Verdict::Fetch | Verdict::Revive => {
                plan.fetch.push(Move::new(path, now.there, now.here))
            }
            Verdict::KeepBoth => {
                let aside = path.with_added_extension(suffix);
                let is_open = self.classify(&aside, now.there.as_ref(), guard) == PathClass::Open;
                let outcome = (!is_open).then(|| Err(Miss::Failed("it is in conflict".into())));
                plan.fetch.push(Move {
                    aside: Some(aside),
                    outcome,
                    ..Move::new(path, now.there, now.here)
                });
            }
        }
        note
    }

    /// What the copy is to have of the host's `path`.
    fn here(&self, path: &Path, guard: &Guard) -> (Option<Node>, PathClass) {
        let tree = self.near.tree();
        let class = self.classify(path, tree.get(path), guard);
        (outward(tree.get(path), class), class)
    }

    /// Nothing is always open, and so is state: the cell's home has no rules.
    fn classify(&self, path: &Path, node: Option<&Node>, guard: &Guard) -> PathClass {
        let node = node.filter(|_| !self.is_state());
        node.map_or(PathClass::Open, |node| guard.classify(&self.root.join(path), &node.kind))
    }

    async fn carry_out(
        &mut self,
        Plan { mut fetch, mut send }: Plan,
        worker: &mut Worker,
    ) -> Result<()> {
        if !fetch.is_empty() {
            // What lands is the cell's doing, and the guard must take it for that.
            let work = (!self.is_state()).then(|| worker.walls.begin_work());
            let fetched = carry::fetch(&mut fetch, &self.near, &self.far, worker.awaited).await;
            drop(work);
            for one in fetch {
                send.extend(self.fetched(one, worker));
            }
            fetched?;
        }
        let sent = carry::send(&mut send, &self.near, &self.far, worker.awaited).await;
        let mut arrived: Vec<_> = send.iter().map(|one| self.root.join(&one.path)).collect();
        for Move { path, node, outcome, .. } in send {
            match outcome {
                Some(Ok(Landed::Now(there))) => self.settle(&path, Pair { here: node, there }),
                unfinished => self.missed(path, unfinished, "copied to the cell", worker),
            }
        }
        if !self.is_state() {
            // A shield goes with the file that is replaced, and none could be raised on what was not there.
            arrived.sort();
            worker.walls.raise_again(&arrived);
        }
        sent
    }

    /// Returns the move that ends a conflict.
    fn fetched(
        &mut self,
        Move { path, node: there, over, aside, outcome }: Move,
        worker: &mut Worker,
    ) -> Option<Move> {
        match (outcome, aside) {
            (Some(Ok(Landed::Now(here))), None) => self.settle(&path, Pair { here, there }),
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
            (unfinished, _) => self.missed(path, unfinished, "brought back from the cell", worker),
        }
        None
    }

    fn missed(
        &mut self,
        path: PathBuf,
        outcome: Option<Result<Landed, Miss>>,
        what: &str,
        worker: &mut Worker,
    ) {
        match outcome {
            Some(Err(Miss::Failed(why))) if !self.stuck.contains(&path) => {
                worker.notes.push(format!(
                    "{} was not {what}: {}.",
                    self.shown(&path),
                    escaped(&why)
                ));
                self.stuck.insert(path);
            }
            Some(Err(Miss::Failed(_))) => {}
            _ => drop(self.due.insert(path)),
        }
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
