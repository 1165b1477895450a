//! Does for the journal what a cell's gates cannot, and stands in for them where it has none.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use hotcell_protocol::message::Ruling;
use hotcell_protocol::message::journal::{Author, Errand};
use hotcell_store::is_top;
use hotcell_text::escaped_path;

use super::running::{RunningTracker, joined};
use crate::journal::notes::is_fit;
use crate::recording::Due;
use crate::settings::Settings;
use crate::tracker::{TakeOptions, Tracker};
use crate::work_list::is_call;

const MOST_UNKEPT_NAMED: usize = 3;
const UNNOTED: &str = "The disk of hotcell's state folder took no more notes, so `undo` may not take \
                       back what this work has made or renamed since.";

/// The journal of one cell, for whoever outlives the borrow of its [`Owner`](super::Owner).
#[derive(Clone)]
pub struct Errands {
    pub(super) tracker: Arc<RunningTracker>,
    pub(super) settings: Arc<Settings>,
}

/// Paths that a harvest is about to change, each with the work that it is put down to.
pub struct Harvesting(Vec<(Author, PathBuf)>);

impl Errands {
    /// Runs a gate's errand. Returns its ruling, and a note if something could not be kept.
    pub async fn run(&self, errand: Errand) -> (Ruling, Option<String>) {
        let (author, path, is_before) = match errand {
            Errand::Before(author, path) => (author, path, true),
            Errand::After(author, path) => (author, path, false),
            Errand::Collect => {
                // The notes stay where they are, and the call's own checkpoint tells of the trouble.
                let _ = self.on_thread(|tracker, settings| tracker.collect(settings)).await;
                return (Ruling::Go, None);
            }
            Errand::Unnoted => return (Ruling::Go, Some(UNNOTED.to_owned())),
            Errand::IsLeftOut(folder) => {
                let folder = folder.as_path().to_owned();
                let asking = self.on_thread(move |it, settings| {
                    Ok(is_fit(&folder) && it.leaves_out(settings, &folder)?)
                });
                return (
                    if asking.await.unwrap_or(false) { Ruling::Done } else { Ruling::Go },
                    None,
                );
            }
        };
        let is_taken = is_fit(path.as_path()) || is_top(path.as_path());
        if !is_taken || !self.tracker.work.make_known(author) {
            return (Ruling::Go, None);
        }
        (Ruling::Go, self.mark(vec![(author, path.as_path().to_owned())], is_before).await)
    }

    /// Keeps what the host has at `paths`, which a harvest is about to change. A copy has no gates.
    /// So each is put down to the job that wrote it last, or else to the newest call or job.
    pub async fn before_harvest(&self, paths: BTreeSet<PathBuf>) -> (Harvesting, Option<String>) {
        let work = self.tracker.work.own();
        let newest = work
            .iter()
            .rfind(|it| is_call(it) && it.tool != crate::work_list::OVERDUE)
            .or(work.last());
        let Some(newest) = newest.and_then(|it| it.began_us) else {
            return (Harvesting(Vec::new()), None);
        };
        let choosing = self.on_thread(move |tracker, settings| {
            let (mut chosen, mut last) = (Vec::new(), (PathBuf::new(), false));
            let mut renamed: Option<PathBuf> = None;
            for path in paths.iter().filter(|path| is_fit(path)).cloned() {
                let is_folder = hotcell_fs::stat(&tracker.places.workspace.join(&path))
                    .is_none_or(|it| it.kind.is_dir());
                let folder = if is_folder && path.file_name().is_some_and(hotcell_guard::is_rebuilt)
                {
                    &path
                } else {
                    path.parent().unwrap_or(&path)
                };
                if renamed.as_ref().is_some_and(|top| path.starts_with(top)) {
                    last = Default::default();
                } else if folder != last.0
                    && !(last.1 && is_plainly_within(&tracker.places.workspace, folder, &last.0))
                {
                    last = (folder.to_owned(), tracker.leaves_out(settings, folder)?);
                    if last.1
                        && folder == path
                        && seems_renamed(&tracker.places.workspace, &path, &paths)
                    {
                        (renamed, last) = (Some(path.clone()), Default::default());
                    }
                }
                let is_job = |author: &Author| {
                    work.iter()
                        .any(|it| it.began_us == Some(*author) && it.tool == crate::work_list::JOB)
                };
                let author =
                    tracker.journal.table.last_author(&path).filter(is_job).unwrap_or(newest);
                chosen.extend((!last.1).then_some((author, path)));
            }
            Ok(chosen)
        });
        let chosen = choosing.await.unwrap_or_default();
        chosen.iter().for_each(|(author, _)| _ = self.tracker.work.make_known(*author));
        (Harvesting(chosen.clone()), self.mark(chosen, true).await)
    }

    /// The harvest has changed those paths, as far as it could.
    pub async fn after_harvest(&self, Harvesting(paths): Harvesting) {
        self.mark(paths, false).await;
    }

    async fn mark(&self, paths: Vec<(Author, PathBuf)>, is_before: bool) -> Option<String> {
        let names: Vec<_> =
            paths.iter().take(MOST_UNKEPT_NAMED).map(|(_, it)| escaped_path(it)).collect();
        let more = if paths.len() > names.len() { " and others" } else { "" };
        let names = Some(names.join(", ")).filter(|it| !it.is_empty())?;
        let marked = self
            .on_thread(move |tracker, settings| tracker.mark(settings, &paths, is_before))
            .await;
        let error = marked.err().filter(|_| is_before)?;
        Some(format!(
            "The old bytes of {names}{more} could not be kept, so `undo` cannot bring them back: {error:#}."
        ))
    }

    async fn on_thread<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Tracker, &Settings) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (this, settings) = (Arc::clone(&self.tracker), Arc::clone(&self.settings));
        let running = self.tracker.run(move |tracker| {
            let outcome = task(tracker, &settings);
            for author in tracker.churning() {
                let options = TakeOptions { due: Due::Author(author), ..TakeOptions::default() };
                // The rows stay if this fails, and the checkpoint at the work's end tells why.
                let _ = this.checkpoint(tracker, &settings, options);
            }
            outcome
        });
        let outcome = joined(running).await;
        self.tracker.sync_later();
        outcome
    }
}

/// Whether `folder` lies in `top`, and in no repository there.
fn is_plainly_within(workspace: &Path, folder: &Path, top: &Path) -> bool {
    let mut between = folder.ancestors().take_while(|it| *it != top);
    folder.starts_with(top)
        && !between.any(|it| hotcell_fs::exists(&workspace.join(it).join(".git")))
}

/// Whether the harvest of `paths` brings a file of the host's `folder` to a new place. A harvest
/// knows no renames, so the folder must be kept if an undo is to put it back.
fn seems_renamed(workspace: &Path, folder: &Path, paths: &BTreeSet<PathBuf>) -> bool {
    let is_there = |path: &Path| hotcell_fs::exists(&workspace.join(path));
    let within = paths.range(folder.to_owned()..).map_while(|it| it.strip_prefix(folder).ok());
    within.last().is_some_and(|rest| {
        !rest.as_os_str().is_empty()
            && is_there(&folder.join(rest))
            && paths.iter().any(|it| it.ends_with(rest) && !it.starts_with(folder) && !is_there(it))
    })
}
