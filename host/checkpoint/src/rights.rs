//! Which steps of an undo a person or an agent may have, and which paths an agent may see.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_guard::PathClass;
use hotcell_guard::quarantine::Quarantine;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::NodeKind;
use hotcell_store::{Checkpoint, Difference, Entry, Id};

use super::plan::{Requester, RevertRequest};
use super::settings::Settings;
use super::tracker::Tracker;
use super::visible::Withdrawn;

/// What the requester of one undo or restore may write.
pub(super) struct Rights<'a> {
    workspace: &'a Path,
    settings: &'a Settings,
    request: &'a RevertRequest,
    requester: Requester,
    quarantined: Vec<PathBuf>,
    withdrawn: Withdrawn<'a>,
    /// Whether the guard had taken all that work made before the wanted checkpoint was taken, and
    /// no work is running that could write to a file on its way.
    is_settled: bool,
}

impl<'a> Rights<'a> {
    pub fn new(
        tracker: &'a Tracker,
        settings: &'a Settings,
        request: &'a RevertRequest,
        requester: Requester,
        wanted: &Checkpoint,
        withdrawn: Withdrawn<'a>,
    ) -> Result<Self> {
        let (entries, _) = Quarantine::of(&tracker.places).entries()?;
        Ok(Self {
            workspace: &tracker.places.workspace,
            settings,
            request,
            requester,
            quarantined: entries.into_iter().map(|entry| entry.path).collect(),
            withdrawn,
            is_settled: wanted
                .work
                .iter()
                .chain(&tracker.work_list.snapshot().work)
                .all(|it| !it.running),
        })
    }

    /// Says why the step must not be made, as [`NotRestored::why`](crate::NotRestored::why) words
    /// it.
    pub fn refusal(&self, step: &Difference) -> Option<&'static str> {
        if let Some(why) = step.left_out() {
            return Some(why.name());
        }
        let is_refused = if self.requester == Requester::Person {
            let is_suspect =
                || self.is_quarantined(step) || !self.is_settled && self.is_protected(step);
            !self.request.protected && step.after.is_some() && is_suspect()
        } else if is_private(self.settings, self.workspace, step) {
            return Some("private");
        } else {
            self.is_protected(step) || self.is_quarantined(step)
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
