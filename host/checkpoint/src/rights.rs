//! Which steps of an undo a person or an agent may have, and which paths an agent may see.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_guard::PathClass;
use hotcell_guard::proposals::{Form, Version};
use hotcell_guard::quarantine::Quarantine;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::NodeKind;
use hotcell_store::{Difference, Entry, Id, Objects};

use super::plan::{Requester, RevertRequest};
use super::settings::Settings;
use super::tracker::Tracker;
use super::visible::Withdrawn;

/// An agent restores no larger protected file, which would have to be judged in memory.
const LARGEST_JUDGED: u64 = 64 << 20;

/// What the requester of one undo or restore may write.
pub(super) struct Rights<'a> {
    workspace: &'a Path,
    objects: &'a Objects,
    settings: &'a Settings,
    request: &'a RevertRequest,
    requester: Requester,
    quarantined: Vec<PathBuf>,
    withdrawn: Withdrawn<'a>,
}

impl<'a> Rights<'a> {
    pub fn new(
        tracker: &'a Tracker,
        settings: &'a Settings,
        request: &'a RevertRequest,
        requester: Requester,
        withdrawn: Withdrawn<'a>,
    ) -> Result<Self> {
        let (entries, _) = Quarantine::of(&tracker.places).entries()?;
        Ok(Self {
            workspace: &tracker.places.workspace,
            objects: tracker.writer.objects(),
            settings,
            request,
            requester,
            quarantined: entries.into_iter().map(|entry| entry.path).collect(),
            withdrawn,
        })
    }

    /// Says why the step must not be made, as [`NotRestored::why`](crate::NotRestored::why) words
    /// it.
    pub fn refusal(&self, step: &Difference) -> Option<&'static str> {
        if let Some(why) = step.left_out() {
            return Some(why.name());
        }
        let is_refused = if self.requester == Requester::Person {
            !self.request.protected && step.after.is_some() && self.is_quarantined(step)
        } else if is_private(self.settings, self.workspace, step) {
            return Some("private");
        } else {
            self.is_quarantined(step) || self.is_protected(step) && !self.is_open_to_work(step)
        };
        is_refused.then_some("protected").or(self.deletion(step).map(|_| "deleted"))
    }

    /// The change that withdrew what `step` would write.
    pub fn deletion(&self, step: &Difference) -> Option<Id> {
        self.withdrawn.change_of(&step.path, step.after.as_ref()?)
    }

    fn is_quarantined(&self, step: &Difference) -> bool {
        self.quarantined.iter().any(|path| self.workspace.join(&step.path).starts_with(path))
    }

    /// Whether the guard would let a command make this step on a protected path. That a checkpoint
    /// holds the bytes is not enough, since work may have written them while the path was free.
    fn is_open_to_work(&self, step: &Difference) -> bool {
        let (path, guard) = (self.workspace.join(&step.path), &self.settings.guard);
        match (&step.before, &step.after) {
            (Some(Entry::Folder { .. }), None) | (None, Some(Entry::Folder { .. })) => {
                guard.ask(|guard| guard.may_restore_folder(&path))
            }
            (Some(Entry::File { .. }), None) => {
                guard.ask(|guard| guard.may_restore_file(&path, None))
            }
            (Some(Entry::File { .. }) | None, &Some(Entry::File { mode, size, content })) => {
                let mut wanted = Version { form: Form::File(mode), bytes: Vec::new() };
                size <= LARGEST_JUDGED
                    && self.objects.copy(content, &mut wanted.bytes).is_ok()
                    && guard.ask(|guard| guard.may_restore_file(&path, Some(&wanted)))
            }
            _ => false,
        }
    }

    pub fn is_protected(&self, step: &Difference) -> bool {
        let leads_on = matches!(step.after, Some(Entry::Symlink { .. }))
            && self.settings.policy.paths.protected_beyond(&step.path).next().is_some();
        leads_on || classes(self.settings, self.workspace, step).contains(&PathClass::Protected)
    }
}

/// Whether the path is private now, whatever it was when it was stored.
pub fn is_private(settings: &Settings, workspace: &Path, difference: &Difference) -> bool {
    let is_open = |class: &PathClass| matches!(class, PathClass::Open | PathClass::Protected);
    !classes(settings, workspace, difference).iter().all(is_open)
}

fn classes(settings: &Settings, workspace: &Path, difference: &Difference) -> Vec<PathClass> {
    let path = workspace.join(&difference.path);
    let kind = |entry: &Entry| match entry {
        Entry::Folder { .. } => NodeKind::Folder,
        Entry::Symlink { target } => NodeKind::Symlink(WirePath::new(target)),
        Entry::File { .. } | Entry::LeftOut(_) => NodeKind::File,
    };
    settings
        .guard
        .ask(|guard| difference.ends().map(|end| guard.classify(&path, &kind(end))).collect())
}
