//! What `review` shows, and what its keys do.

use std::path::PathBuf;

use anyhow::Result;
use hotcell_checkpoint::changes::Shown;
use hotcell_checkpoint::wording;
use hotcell_checkpoint::{OfflineCheckpoints, RevertPlan, RevertRequest};
use hotcell_places::Places;
use hotcell_record::Chain;
use hotcell_store::{Checkpoint, Difference, LineKind, Patch};
use hotcell_text::escaped;

use super::calls::{self, Call};
use crate::cli::full_screen::Key;
use crate::cli::pager::Pager;
use crate::cli::undo::end_jobs;

/// The diff of all of a call's files ends after the file that reaches so many lines.
const MOST_LINES: usize = 5000;
const MOST_LISTED: usize = 200;

pub struct View {
    places: Places,
    offline: OfflineCheckpoints,
    pub chain: Chain,
    pub calls: Vec<Call>,
    /// Whether the commands that changed nothing are listed too.
    pub lists_all: bool,
    /// Among those that are listed, from 1. Zero stands for all that the run did.
    pub row: usize,
    pub shown: Shown,
    /// Among the renames and then the differences. Without one, the diff has them all.
    pub file: Option<usize>,
    pub pager: Pager,
    /// The undo that waits for an answer, whose plan the pager has.
    pub question: Option<(RevertRequest, RevertPlan)>,
    /// What came of the last key, safe to show.
    pub outcome: Option<String>,
}

impl View {
    pub fn new(places: Places, offline: OfflineCheckpoints, chain: Chain) -> Result<Self> {
        let (calls, lists_all, row, shown, file, pager, question, outcome) = Default::default();
        let mut view = Self {
            places,
            offline,
            chain,
            calls,
            lists_all,
            row,
            shown,
            file,
            pager,
            question,
            outcome,
        };
        view.load().map(|()| view)
    }

    pub fn listed(&self) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(|call| self.lists_all || !call.parts.is_empty())
    }

    fn call(&self) -> Option<&Call> {
        self.listed().nth(self.row.checked_sub(1)?)
    }

    pub async fn press(&mut self, key: Key) {
        self.outcome = None;
        let done = match (key, self.question.take()) {
            (Key::Other(b'y'), Some((request, plan))) if !plan.is_blocked() => self.undo(&request),
            (Key::Other(b'e'), Some((request, plan))) if plan.waits_for_jobs() => {
                end_jobs(&self.places, &plan).await.and_then(|()| self.ask(request))
            }
            (Key::Other(b'n') | Key::Escape, Some(_)) => self.show_diff(),
            (key, question @ Some(_)) => {
                self.question = question;
                self.scroll(key);
                Ok(())
            }
            (key, None) => self.browse(key),
        };
        if let Err(error) = done {
            self.outcome = Some(escaped(&format!("{error:#}").replace('\n', ". ")));
        }
    }

    fn scroll(&mut self, key: Key) {
        match key {
            Key::Row(rows) => self.pager.scroll(rows),
            Key::Page(pages) => self.pager.turn(pages),
            _ => {}
        }
    }

    fn browse(&mut self, key: Key) -> Result<()> {
        match key {
            Key::Row(rows) => {
                (self.row, self.file) =
                    (self.row.saturating_add_signed(rows).min(self.listed().count()), None);
                self.show_call()
            }
            Key::Column(step) => {
                let files = self.shown.moves.len() + self.shown.differences.len();
                let place =
                    self.file.map_or(0, |file| file + 1).saturating_add_signed(step).min(files);
                self.file = place.checked_sub(1);
                self.show_diff()
            }
            Key::Other(b'a') => {
                (self.lists_all, self.row, self.file) = (!self.lists_all, 0, None);
                self.show_call()
            }
            Key::Other(b'u') => self.ask(self.request()?),
            key => {
                self.scroll(key);
                Ok(())
            }
        }
    }

    fn load(&mut self) -> Result<()> {
        self.offline.catch_up()?;
        let store = self.offline.store();
        self.calls = calls::of_run(&self.chain, store, &store.read()?.objects)?;
        self.show_call()
    }

    fn show_call(&mut self) -> Result<()> {
        let mut parts: Vec<Checkpoint> = match self.call() {
            Some(call) => call.parts.clone(),
            None => {
                let is_undo = |call: &Call| {
                    call.parts.iter().any(|it| it.cause == hotcell_store::Cause::Undo)
                };
                let standing = self.calls.iter().filter(|call| !call.is_undone && !is_undo(call));
                standing.flat_map(|call| call.parts.clone()).collect()
            }
        };
        parts.sort_by_key(|part| part.id);
        let store = self.offline.store();
        (self.shown, self.pager) = Default::default();
        self.shown = Shown::of_parts(store, &store.read()?.objects, &parts, &[])?;
        self.show_diff()
    }

    fn show_diff(&mut self) -> Result<()> {
        let Shown { moves, differences, .. } = &self.shown;
        let chosen: &[Difference] = match self.file.map(|file| file.checked_sub(moves.len())) {
            None => differences,
            Some(at) => at.and_then(|at| differences.get(at..=at)).unwrap_or_default(),
        };
        let whole = self.call().map(|call| call.what.clone());
        let remarks =
            self.shown.remarks().filter(|_| self.file.is_none_or(|file| file < moves.len()));
        let mut lines =
            Vec::from_iter(whole.into_iter().chain(remarks).map(|it| (LineKind::Heading, it)));
        let reader = self.offline.store().read()?;
        for difference in chosen.iter().filter(|it| chosen.len() == 1 || !it.is_of_folders()) {
            if lines.len() >= MOST_LINES {
                lines.push((LineKind::Heading, "Choose a file to see more.".into()));
                break;
            }
            let patch = Patch::of(difference, &reader.objects)?.lines.into_iter();
            lines.extend(patch.map(|(kind, line)| (kind, escaped(&line.replace('\t', "    ")))));
        }
        self.pager = Pager::new(lines);
        Ok(())
    }

    /// For the chosen file of the chosen call, or else for all of that call.
    fn request(&self) -> Result<RevertRequest> {
        let change = self.call().and_then(|call| call.parts.last());
        let change =
            change.ok_or_else(|| anyhow::anyhow!("Choose a call that has changed something."))?;
        let renamed = self.shown.moves.iter().map(|it| &it.to);
        let mut paths = renamed.chain(self.shown.differences.iter().map(|it| &it.path));
        let paths: Vec<PathBuf> =
            self.file.and_then(|file| paths.nth(file)).cloned().into_iter().collect();
        Ok(RevertRequest { undo: Some(change.id.to_string()), paths, ..RevertRequest::default() })
    }

    fn ask(&mut self, request: RevertRequest) -> Result<()> {
        let plan = self.offline.propose(&request)?;
        let conflict = |line| format!("changed again since, and cannot be merged: {line}");
        let lines = match plan.is_blocked() {
            true => [
                plan.conflict_lines(MOST_LISTED).into_iter().map(conflict).collect(),
                plan.in_use_lines(MOST_LISTED),
            ],
            false => [plan.lines(MOST_LISTED), plan.not_restored_lines(MOST_LISTED)],
        };
        let heading = (
            LineKind::Heading,
            format!("Undo change {}: {}", plan.target.id, wording::origin(&plan.target)),
        );
        let lines = lines.concat().into_iter().map(|line| (LineKind::Kept, line));
        self.pager = Pager::new([heading].into_iter().chain(lines).collect());
        self.question = Some((request, plan));
        Ok(())
    }

    fn undo(&mut self, request: &RevertRequest) -> Result<()> {
        let report = self.offline.revert(request)?;
        let Some(after) = report.after else { return self.ask(request.clone()) };
        let (plan, after) = (report.plan, after?);
        self.load()?;
        let told = [plan.outcome(Some(&after)), plan.not_restored_lines(1), plan.notes()];
        self.outcome = Some(told.concat().join(" "));
        Ok(())
    }
}
