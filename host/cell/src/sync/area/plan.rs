//! Decides what is to be done about each path that is due.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_fs::random_name;
use hotcell_guard::proposals::Version;
use hotcell_guard::{Guard, Intake, Shown};
use hotcell_protocol::message::{Node, NodeKind};
use hotcell_sync::{alike, bare, database_files, database_of, is_file, is_folder};

use super::Area;
use crate::sync::carry::Move;
use crate::sync::ledger::Pair;
use crate::sync::substitute::{Substitute, has_content_of, is_mark, mark, read_whole, stamp};
use crate::sync::verdict::{Verdict, verdict};
use crate::sync::{Worker, configs};

#[derive(Default)]
pub struct Plan {
    pub fetch: Vec<Move>,
    pub send: Vec<Move>,
    /// For the paths that are sent, now or at the end of a conflict.
    pub substitutes: BTreeMap<PathBuf, Substitute>,
}

/// What the copy is to have at one path.
struct Here {
    /// As the ledger notes it.
    node: Option<Node>,
    substitute: Option<Substitute>,
    is_withheld: bool,
}

impl Area {
    pub(super) fn plan(&mut self, worker: &mut Worker) -> Result<Plan> {
        let (mut plan, due) = (Plan::default(), std::mem::take(&mut self.due));
        // One for all, so that the files of a database keep together.
        let suffix = format!("conflict-{}", &random_name()?[..6]);
        let Worker { walls, notes, .. } = worker;
        let waiting: Vec<_> = walls.consult(|guard| {
            let waits = |path: &&PathBuf| guard.has_proposal(&self.root.join(path));
            due.iter().filter(waits).cloned().collect()
        });
        let mut proposed = BTreeMap::new();
        for path in waiting {
            let version = walls.act(|guard| guard.proposed_version(&self.root.join(&path)))?;
            proposed.extend(version.map(|version| (path, version)));
        }
        walls.consult(|guard| {
            for path in due {
                let here = self.here(&path, proposed.remove(&path), guard);
                notes.extend(self.decide(path, here, &suffix, guard, &mut plan));
            }
        });
        Ok(plan)
    }

    /// Returns a note, if the path deserves one.
    fn decide(
        &mut self,
        path: PathBuf,
        Here { node: here, substitute, is_withheld }: Here,
        suffix: &str,
        guard: &Guard,
        plan: &mut Plan,
    ) -> Option<String> {
        let mut before = self.ledger.get(&path);
        let there = self.reported.get(&path).unwrap_or(&before.there).clone();
        let now = Pair { here, there };
        if !is_withheld && self.is_as_before_here(&path, &before, &now) {
            before.here.clone_from(&now.here);
        }
        let (mut is_closed, mut entangled) = (false, false);
        if !alike(now.there.as_ref(), before.there.as_ref()) {
            let is_barred = |node: &Node| {
                self.is_guarded() && guard.intake(&self.root.join(&path), node) == Intake::Barred
            };
            is_closed = is_withheld || self.is_one_way || now.here.as_ref().is_some_and(is_barred);
            entangled = self.is_entangled(&path, guard);
        }
        let is_folder = is_folder(now.here.as_ref().or(now.there.as_ref()));
        // A lock of git's means nothing on another machine, and would be left behind by a cut.
        let is_lock = path.extension().is_some_and(|end| end == "lock")
            && !is_folder
            && (self.root.ends_with(".git") || path.iter().any(|name| name == ".git"));
        let verdict = match verdict(&before, &now, is_closed, entangled) {
            _ if is_lock => Verdict::Agreed,
            Verdict::Fetch if self.displaces_a_mask(&path, &now) => Verdict::KeepBoth,
            verdict => verdict,
        };

        let note = match verdict {
            _ if is_folder || self.stuck.contains_key(&path) => None,
            Verdict::Undo if is_withheld => {
                Some("is private, so the cell's change to it was undone")
            }
            Verdict::Undo => Some("is protected, so the cell's change to it was undone"),
            Verdict::Revive => {
                Some("is in conflict: the host deleted it and the cell changed it, so it is kept")
            }
            Verdict::Retain => {
                Some("is in conflict: the cell deleted it and the host changed it, so it is kept")
            }
            _ => None,
        };
        let note = note.map(|what| format!("{} {what}.", self.shown(&path)));
        let text = (!is_withheld).then(|| self.config(&path, &now, substitute.as_ref(), guard));
        let rebase = self.configs.note(&path, before.here.as_ref(), text.flatten());
        plan.substitutes.extend(substitute.map(|it| (path.clone(), it)));
        match verdict {
            Verdict::Unchanged | Verdict::Agreed => self.settle(&path, now),
            Verdict::Send | Verdict::Undo | Verdict::Retain => {
                plan.send.push(Move::new(path, now.here, now.there))
            }
            Verdict::Fetch | Verdict::Revive => {
                plan.fetch.push(Move::new(path, now.there, now.here))
            }
            Verdict::KeepBoth if rebase.is_some() && is_file(now.there.as_ref()) => {
                plan.fetch.push(Move { rebase, ..Move::new(path, now.there, now.here) })
            }
            Verdict::KeepBoth => plan.fetch.push(Move {
                aside: Some(path.with_added_extension(suffix)),
                ..Move::new(path, now.there, now.here)
            }),
        }
        note
    }

    /// What the copy is to have at `path`, if that is a configuration of git's.
    fn config(
        &self,
        path: &Path,
        now: &Pair,
        substitute: Option<&Substitute>,
        guard: &Guard,
    ) -> Option<(Node, Vec<u8>)> {
        let node = now.here.as_ref().filter(|it| is_file(Some(it)) && it.size <= configs::LARGEST);
        let node =
            node.filter(|_| self.is_guarded() && guard.is_git_config(&self.root.join(path)))?;
        let text = substitute.map(|it| it.bytes.clone());
        Some((node.clone(), text.or_else(|| read_whole(node, path, &mut self.near.tree()))?))
    }

    /// Whether a mark that came, went or changed is no change on the host's side. The host may have
    /// got the marked version. And a cell's newer version takes the place of a mere proposal.
    fn is_as_before_here(&self, path: &Path, before: &Pair, now: &Pair) -> bool {
        let (old, new) = (before.here.as_ref(), now.here.as_ref());
        let is_overtaken = (is_mark(old) || is_mark(new))
            && stamp(old) == stamp(new)
            && !alike(now.there.as_ref(), before.there.as_ref());
        let is_there = |marked| has_content_of(marked, new, path, &mut self.near.tree());
        is_overtaken || old.filter(|_| is_mark(old)).is_some_and(is_there)
    }

    /// Whether the cell has put a file or a symlink in the place of a folder with something private.
    /// The copy needs that folder, or no later container could mount the mask.
    fn displaces_a_mask(&self, path: &Path, Pair { here, there }: &Pair) -> bool {
        is_folder(here.as_ref())
            && there.as_ref().is_some_and(|it| it.kind != NodeKind::Folder)
            && hotcell_fs::beneath(&self.masked, path).next().is_some()
    }

    /// Whether the host changed another file of the database that `path` may belong to.
    fn is_entangled(&self, path: &Path, guard: &Guard) -> bool {
        database_files(&database_of(path)).iter().filter(|other| *other != path).any(|other| {
            let (before, now) = (self.ledger.get(other).here, self.here(other, None, guard).node);
            !is_mark(before.as_ref()) && !alike(before.as_ref(), now.as_ref())
        })
    }

    fn here(&self, path: &Path, proposed: Option<Version>, guard: &Guard) -> Here {
        let host = self.near.tree().get(path).cloned();
        let judged = host.as_ref().filter(|_| self.is_guarded());
        let shown = judged.map_or(Shown::Whole, |node| guard.shown(&self.root.join(path), node));
        let (version, host) = match shown {
            Shown::Withheld(_) if is_folder(host.as_ref()) => {
                let node = Some(bare(NodeKind::Folder, 0o700));
                return Here { node, substitute: None, is_withheld: true };
            }
            Shown::Withheld(mask) => {
                let blank = Substitute::blank(mask);
                let node = Some(blank.node.clone());
                return Here { node, substitute: Some(blank), is_withheld: true };
            }
            Shown::Nothing => (proposed, None),
            Shown::Cleaned(cleaned) => (proposed.or(Some(cleaned)), host),
            Shown::Whole => (proposed, host),
        };
        let node = version.as_ref().map(|it| mark(Some(it), host.as_ref())).or(host);
        Here { node, substitute: version.map(Substitute::of), is_withheld: false }
    }
}
