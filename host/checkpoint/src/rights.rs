//! Which steps of an undo a person or an agent may have, and which paths an agent may see.
//!
//! [`Rights`] judges a plan. A step can change what the host makes of the next, as a `HEAD` does of
//! the `config` beside it, so an [`Admission`] asks the guard once more before each is made.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_git::layout::Tops;
use hotcell_git::undo::{Part, part_of};
use hotcell_guard::proposals::{Form, Version};
use hotcell_guard::quarantine::Quarantine;
use hotcell_guard::{Guard, PathClass, Restorer};
use hotcell_places::Places;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::NodeKind;
use hotcell_store::{Cause, Difference, Entry, Id, Move, Objects, Store};

use super::changes::is_gits;
use super::plan::{Requester, RevertPlan, RevertRequest, Write};
use super::planted::Planted;
use super::settings::{Settings, SharedGuard};
use super::visible::Withdrawn;

/// What the requester of one undo or restore may write.
pub(super) struct Rights<'a> {
    tops: Tops,
    objects: &'a Objects,
    settings: &'a Settings,
    request: &'a RevertRequest,
    /// An agent's. A person needs none.
    guard: Option<&'a dyn SharedGuard>,
    quarantined: Vec<PathBuf>,
    withdrawn: Withdrawn<'a>,
}

impl<'a> Rights<'a> {
    pub fn new(
        places: &'a Places,
        objects: &'a Objects,
        settings: &'a Settings,
        request: &'a RevertRequest,
        requester: Requester,
        withdrawn: Withdrawn<'a>,
    ) -> Result<Self> {
        let (entries, _) = Quarantine::of(places).entries()?;
        Ok(Self {
            tops: Tops::of(places),
            objects,
            settings,
            request,
            guard: (requester != Requester::Person)
                .then(|| settings.guard.started())
                .transpose()?,
            quarantined: entries.into_iter().map(|entry| entry.path).collect(),
            withdrawn,
        })
    }

    /// Says why the step must not be made, as [`NotRestored::why`](crate::NotRestored::why) words
    /// it.
    pub fn refusal(&self, step: &Difference) -> Option<&'static str> {
        let is_refused = match self.guard {
            None => !self.request.protected && step.after.is_some() && self.is_quarantined(step),
            Some(guard) if is_private(guard, &self.tops, step) => return Some("private"),
            Some(guard) => self.is_quarantined(step) || self.is_closed_to_work(guard, step),
        };
        let is_withdrawn =
            step.after.as_ref().is_some_and(|it| self.withdrawn.holds(&step.path, it));
        is_refused.then_some("protected").or(is_withdrawn.then_some("deleted"))
    }

    /// The change that withdrew what `step` would write.
    pub fn deletion(&self, step: &Difference) -> Option<Id> {
        self.withdrawn.change_of(&step.path, step.after.as_ref()?)
    }

    fn is_quarantined(&self, step: &Difference) -> bool {
        self.quarantined.iter().any(|path| self.tops.join(&step.path).starts_with(path))
    }

    /// Whether the guard would keep a command from this step on a protected path. That a checkpoint
    /// holds the bytes is not enough, since work may have written them while the path was free.
    /// What git's own files may be depends on the steps before, so those wait for their admission.
    fn is_closed_to_work(&self, guard: &dyn SharedGuard, step: &Difference) -> bool {
        let leads_on = matches!(step.after, Some(Entry::Symlink { .. }))
            && self.settings.policy.paths.protected_beyond(&step.path).next().is_some();
        let is_protected =
            leads_on || classes(guard, &self.tops, step).contains(&PathClass::Protected);
        if !is_protected || is_gits(&step.path) || step.path.ends_with(".git") {
            return false;
        }
        let path = self.tops.join(&step.path);
        match (&step.before, &step.after) {
            (Some(Entry::Folder { .. }), None) | (None, Some(Entry::Folder { .. })) => {
                !guard.ask(|guard| guard.may_restore_folder(&path))
            }
            (Some(Entry::File { .. }) | None, Some(Entry::File { .. }) | None) => {
                version_of(&step.after, self.objects).is_none_or(|wanted| {
                    !guard.ask(|guard| guard.may_restore_file(&path, wanted.as_ref()))
                })
            }
            _ => true,
        }
    }
}

/// Asks the guard about each step that could give the host something to obey.
pub(super) struct Admission<'a> {
    tops: Tops,
    settings: &'a Settings,
    is_person: bool,
    /// Whether a person has asked for all of it.
    is_unjudged: bool,
    /// Whether a person returns to a whole checkpoint, so that only what work planted is judged.
    is_own: bool,
    /// It is read when it is first needed.
    planted: Option<Planted>,
    store: Store,
    /// Whether a step has been made since the guard last looked that could change its verdicts.
    is_stale: bool,
}

impl<'a> Admission<'a> {
    pub fn new(
        (places, store): (&Places, &Store),
        settings: &'a Settings,
        request: &RevertRequest,
        requester: Requester,
        plan: &RevertPlan,
    ) -> Self {
        let is_person = requester == Requester::Person;
        let is_own = plan.target.work.is_empty()
            || (plan.cause == Cause::Restore && plan.target.tree.is_some());
        Self {
            tops: Tops::of(places),
            settings,
            is_person,
            is_unjudged: is_person && request.protected,
            is_own: is_person && is_own,
            planted: None,
            store: store.clone(),
            // A person's command has just started its guard, or has had it look again.
            is_stale: !is_person,
        }
    }

    /// Whether `write` may be made now.
    pub fn admits(&mut self, write: &Write, objects: &Objects) -> Result<bool> {
        let Write { step, obeyed, .. } = write;
        let is_new = step.before.is_none();
        let leads_on = matches!(step.after, Some(Entry::Symlink { .. }))
            || is_new && (step.path.ends_with("HEAD") || step.path.ends_with(".git"));
        let is_due = leads_on
            || !step.is_of_folders() && (!self.is_person || !obeyed && step.after.is_some());
        if self.is_unjudged || !is_due || (self.is_own && step.is_of_folders()) {
            let is_ref = matches!(part_of(&step.path), Some((_, Part::Ref)));
            self.is_stale |= *obeyed && !is_ref && self.settings.guard.is_started();
            return Ok(true);
        }
        let (guard, path) = (self.settings.guard.started()?, self.tops.join(&step.path));
        if step.is_of_folders() {
            self.is_stale = true;
            return guard.decide(|guard| guard.admit_folder(&path));
        }
        if std::mem::take(&mut self.is_stale) {
            guard.refresh()?;
        }
        let is_symlink = step.ends().any(|end| matches!(end, Entry::Symlink { .. }));
        if !guard.ask(|guard| guard.would_obey(&path, is_symlink)) {
            self.is_stale = is_symlink;
            return Ok(true);
        }
        self.is_stale = true;
        if self.is_own && !self.is_planted(step, objects)? {
            return Ok(true);
        }
        let Some(wanted) = version_of(&step.after, objects) else { return Ok(false) };
        let restorer = Restorer { is_person: self.is_person, was_obeyed: *obeyed };
        guard.decide(|guard| guard.admit_restore(&path, wanted.as_ref(), restorer))
    }

    fn is_planted(&mut self, step: &Difference, objects: &Objects) -> Result<bool> {
        let planted = match &mut self.planted {
            Some(planted) => planted,
            none => none.insert(Planted::in_log(&self.store, objects)?),
        };
        Ok(step.after.as_ref().is_some_and(|it| planted.has(&step.path, it)))
    }

    pub fn admits_rename(&mut self, Move { from, to }: &Move) -> Result<bool> {
        if self.is_unjudged {
            return Ok(true);
        }
        let (from, to) = (self.tops.join(from), self.tops.join(to));
        self.is_stale = true;
        self.settings.guard.started()?.decide(|guard| guard.admit_rename(&from, &to))
    }

    /// An agent's undo has written `path`, so it is no untracked file of the person's.
    pub fn note_written(&self, path: &Path) -> Result<()> {
        if !self.is_person {
            self.settings.guard.started()?.ask(|guard| guard.note_restored(&self.tops.join(path)));
        }
        Ok(())
    }
}

/// The outer `None` is for what cannot be judged.
fn version_of(entry: &Option<Entry>, objects: &Objects) -> Option<Option<Version>> {
    Some(match *entry {
        Some(Entry::File { size, .. }) if size > Guard::LARGEST_RECEIVED => return None,
        Some(Entry::File { mode, content, .. }) => {
            Some(Version { form: Form::File(mode), bytes: objects.read(content).ok()? })
        }
        Some(Entry::Symlink { ref target }) => {
            Some(Version { form: Form::Symlink, bytes: target.as_encoded_bytes().to_vec() })
        }
        _ => None,
    })
}

/// Whether the path is private now, whatever it was when it was stored.
pub fn is_private(guard: &dyn SharedGuard, tops: &Tops, difference: &Difference) -> bool {
    let is_open = |class: &PathClass| matches!(class, PathClass::Open | PathClass::Protected);
    !classes(guard, tops, difference).iter().all(is_open)
}

fn classes(guard: &dyn SharedGuard, tops: &Tops, difference: &Difference) -> Vec<PathClass> {
    let path = tops.join(&difference.path);
    let kind = |entry: &Entry| match entry {
        Entry::Folder { .. } => NodeKind::Folder,
        Entry::Symlink { target } => NodeKind::Symlink(WirePath::new(target)),
        Entry::File { .. } | Entry::LeftOut(_) => NodeKind::File,
    };
    guard.ask(|guard| difference.ends().map(|end| guard.classify(&path, &kind(end))).collect())
}
