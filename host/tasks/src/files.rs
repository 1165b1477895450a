//! The workspace's side of an attempt: its checkpoints, its patch, and the way back.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hotcell_checkpoint::{RevertPlan, RevertRequest, wording};
use hotcell_session::Checkpoints;
use hotcell_store::{Difference, Id, Patch, Store};
use hotcell_text::escaped_path;
use rustix::fs::OFlags;
use tokio::task::spawn_blocking;

use super::prompts::LONGEST_PATCH;
use super::state::Attempt;

/// How many paths a note names.
const MOST_NAMED: usize = 10;
/// How many bytes of a prompt name the paths whose patches do not fit.
const LONGEST_LIST: usize = 4 << 10;

pub struct Files(pub Checkpoints);

impl Files {
    /// A checkpoint of the workspace as it is, which would outlast a power cut.
    pub async fn mark(&self, label: Option<String>) -> Result<Id> {
        let checkpoint = match label {
            Some(_) => self.0.checkpoint(label).await?,
            None => self.0.present_checkpoint().await?,
        };
        self.0.sync_checkpoints().await.map(|()| checkpoint.id)
    }

    pub async fn changed(&self, from: Id, to: Id) -> Result<Vec<Difference>> {
        let store = self.store()?;
        spawn_blocking(move || store.changed(from, to)).await?
    }

    /// What the attempt has changed, for an agent. A file's patch is there whole or not at all.
    pub async fn patch(&self, attempt: &Attempt) -> Result<String> {
        let mut changed = self.changed(attempt.checkpoint, attempt.latest).await?;
        let mut deleted = BTreeSet::new();
        for &(from, to) in &attempt.edits {
            let edits = self.changed(from, to).await?.into_iter();
            deleted.extend(edits.filter(|it| it.after.is_none()).map(|it| it.path));
        }
        // What a person has deleted is not for the agent to read.
        changed.retain(|it| !self.0.withholds(it) && !deleted.contains(&it.path));
        let store = self.store()?;
        spawn_blocking(move || {
            let (reader, mut patch, mut others) = (store.read()?, String::new(), String::new());
            for difference in &changed {
                if others.len() > LONGEST_LIST {
                    others += "and more\n";
                    break;
                }
                let lines = Patch::of(difference, &reader.objects)?.lines;
                let text: String = lines.into_iter().map(|(_, line)| line + "\n").collect();
                if patch.len() + text.len() + LONGEST_LIST <= LONGEST_PATCH {
                    patch += &text;
                } else {
                    others += &format!("{} {}\n", difference.name(), wording::name(difference));
                }
            }
            if !others.is_empty() {
                patch += &format!("\nThese do not fit here. Read them in the workspace:\n{others}");
            }
            Ok(patch)
        })
        .await?
    }

    /// Puts what changed on the disk, so that no reboot takes back what the record calls done.
    pub async fn sync(&self, from: Id, to: Id) -> Result<()> {
        let (changed, workspace) =
            (self.changed(from, to).await?, self.0.places().workspace.clone());
        spawn_blocking(move || {
            let top = File::open(&workspace)?;
            let paths = changed.iter().flat_map(|it| it.path.ancestors().take(2));
            for path in paths.collect::<BTreeSet<_>>() {
                // What was deleted, and a symlink, are synced with their folder.
                let path = Path::new(".").join(path);
                if let Ok(file) = hotcell_fs::open_beneath(&top, &path, OFlags::RDONLY) {
                    match rustix::fs::fsync(file) {
                        Ok(()) | Err(rustix::io::Errno::INVAL) => {}
                        Err(cause) => {
                            bail!("cannot write {} to disk: {cause}", escaped_path(&path))
                        }
                    }
                }
            }
            Ok(())
        })
        .await?
    }

    /// Returns each path to what it was before the task, or else to what a person last made of it.
    /// A path is written once, so this can be killed and run again. Gives notes on what stays.
    pub async fn roll_back(&self, attempt: &Attempt) -> Result<Vec<String>> {
        let mut edited = BTreeMap::new();
        for &(from, to) in &attempt.edits {
            edited.extend(self.changed(from, to).await?.into_iter().map(|it| (it.path, to)));
        }
        let mut sources: Vec<_> = edited.values().copied().chain([attempt.checkpoint]).collect();
        sources.sort_unstable();
        sources.dedup();
        let mut notes = Vec::new();
        for source in sources {
            let mut order =
                RevertRequest { restore: Some(source.to_string()), ..RevertRequest::default() };
            if !edited.is_empty() {
                let source_of =
                    |path: &PathBuf| edited.get(path).copied().unwrap_or(attempt.checkpoint);
                // To name a folder is to name all that is in it.
                let holds_other = |path: &PathBuf| {
                    let mut within =
                        edited.range(path.clone()..).take_while(|(it, _)| it.starts_with(path));
                    within.any(|(_, other)| *other != source)
                };
                let changed = self.changed(source, attempt.latest).await?.into_iter();
                let paths = changed.map(|it| it.path);
                order.paths =
                    paths.filter(|it| source_of(it) == source && !holds_other(it)).collect();
                if order.paths.is_empty() {
                    continue;
                }
            }
            notes.extend(left_alone(&self.0.revert(order).await?.plan)?);
        }
        let now = self.mark(None).await?;
        self.sync(attempt.latest, now).await?;
        let stay = self.changed(attempt.checkpoint, now).await?;
        let stay = stay.iter().filter(|it| edited.contains_key(&it.path));
        notes.extend(listed(
            "These stay, because they changed while the task was not known to be writing",
            stay.map(wording::name).collect(),
        ));
        let store = self.store()?;
        let (before, after) = (store.checkpoint(attempt.checkpoint)?, store.checkpoint(now)?);
        notes.extend(wording::git_command(&before, &after).map(|command| {
            format!("Commits that were made during the task stay. To drop them now: {command}")
        }));
        Ok(notes)
    }

    fn store(&self) -> Result<Store> {
        Store::open(self.0.places()).context("cannot use the loop's checkpoints")
    }
}

fn left_alone(plan: &RevertPlan) -> Result<Option<String>> {
    if let Some(failure) = plan.not_restored.iter().find(|it| it.is_failure()) {
        bail!("cannot roll back {}", failure.line());
    }
    let differing = plan.not_restored.iter().filter(|it| it.differs);
    Ok(listed("Not rolled back", differing.map(|it| it.line()).collect()))
}

fn listed(heading: &str, names: Vec<String>) -> Option<String> {
    let names = wording::shortened(names.into_iter(), MOST_NAMED);
    (!names.is_empty()).then(|| format!("{heading}: {}", names.join(", ")))
}
